# ---
# jupyter:
#   jupytext:
#     formats: ipynb,py:percent
#   kernelspec:
#     display_name: Python 3
#     language: python
#     name: python3
# ---

# %% [markdown]
# # How does it compare on eight more cohorts?
#
# Two cohorts say little about a default. Here `default`, which is `DeepSurvival()`, is compared
# with other models on eight clinical tables from SurvSet {cite:p}`drysdale2022`. Each model has one
# setting for all of them. Read [the comparison on records](../survival_beyond.ipynb) first.
#
# Two of the other models are ours, and show what each part of `default` buys:
#
# - **Spline** is `SplineHazard()`, the regression that gives `default` its risks, without the
#   network.
# - **Cox** is `Cox()`, a linear model.
#
# Five are from other libraries:
#
# - Cox regression with and without splines, and the random survival forest {cite:p}`ishwaran2008`,
#   from scikit-survival (sksurv).
# - SurvivalBoost {cite:p}`alberge2025`, from hazardous.
# - XGBoost {cite:p}`chen2016` with Cox's loss, stopped early.
#
# The settings of `default` and of the spline regression were chosen on these eight cohorts, so the
# figures flatter both a little. The two cohorts with competing events, further down, played no part
# in that. This page shows stored figures, which
# [one command](../../docs/benchmarks.md#accuracy-beside-other-tools) makes again.

# %%
from importlib.resources import files

import pandas as pd

from ehrstudy import plots, tables
from ehrstudy.study.display import show_figure, show_table

stored = pd.read_csv(files("ehrstudy.study") / "benchmarks" / "survival.csv")
RIVALS = {"spline": "Spline", "our_cox": "Cox", "cox": "sksurv Cox"}
RIVALS |= {"cox_splines": "sksurv Cox, splines", "forest": "Forest"}
RIVALS |= {"survival_boost": "SurvivalBoost", "xgboost": "XGBoost"}
NAMES = {"dsa": "Default"} | RIVALS


# %%
def values(test, metric, models=NAMES):
    rows = stored[(stored.test == test) & (stored.metric == metric)]
    table = rows.set_index(["cohort", "model"]).value.unstack().loc[rows.cohort.unique()]
    return table[list(models)].rename(columns=models).rename({"mean": "Mean"}).rename_axis("Cohort")


def with_patients(table):
    sizes = stored.query("metric == 'patients'").set_index("cohort").value.astype(int)
    sizes["Mean"] = sizes.reindex(table.index).sum()
    return table.assign(Patients=sizes.astype(int))[["Patients", *table.columns]]


# %% [markdown]
# ## Whole records
#
# Each third of a cohort is scored by models that were fitted to the other two thirds. Risks are
# predicted at three horizons: the times by which a quarter, half and three quarters of the events
# have happened. Concordance is the share of pairs of patients that the risk by the middle horizon
# puts in the right order. The last row has the mean score and the total of patients.

# %%
show_table(with_patients(values("whole", "concordance")), "Concordance. Higher is better.", {}, 3)

# %% [markdown]
# The scaled Brier score also asks that the risks be the right size. It is the share of the squared
# error of giving everyone the same risk that a model removes, averaged over the three horizons.

# %%
table = with_patients(values("whole", "scaled_brier"))
show_table(table, "Scaled Brier score. Higher is better.", {}, 3)

# %% [markdown]
# The next table gives the lead of `default` over each model, on the same patients, averaged over
# the eight cohorts. Its lead over Spline is all that the network adds. The test is then repeated
# with a third of the test patients' values hidden at random. Each rival gets the better of two ways
# to cope: its own handling of missing values, or medians in their place. None uses multiple
# imputation, which [another chapter](../deep_model.ipynb) tries.

# %%
leads = stored.query("cohort == 'mean' and metric.str.startswith('lead')").copy()
leads["cell"] = [tables.interval(row, "+.3f") for row in leads.itertuples()]
leads["Test"] = leads.test.map({"whole": "Whole records", "hidden": "A third hidden"})
table = leads.assign(Against=leads.model.map(RIVALS)).dropna()
table = table.sort_values("test", ascending=False, kind="stable")
table = table.groupby(["Test", "Against"], sort=False).cell.agg(["first", "last"])
table.columns = ["Lead in concordance", "Lead in scaled Brier"]
total = with_patients(values("whole", "concordance")).Patients["Mean"]
show_table(table, f"The mean lead of the default on {total:,} patients, with 95% intervals.", {}, 3)

# %% [markdown]
# Predicted over observed events should be 1. In `dialysis` the date of entry predicts both the risk
# and the end of follow-up. That lowers the observed figure, for Cox's model as much as for ours.

# %%
quartiles = {f"Quartile {n}": values("whole", f"ratio_{n}").Default for n in (1, 2, 3)}
table = with_patients(pd.DataFrame(quartiles))
show_table(table, "The default's predicted over observed events at each horizon.", {}, 2)

# %% [markdown]
# ## What each change buys
#
# [An earlier chapter](../survival_beyond.ipynb#from-paper-to-default) describes the changes. The
# first three rows of the figure are the network alone, as it gains a learned time scale and then
# four ensemble members. The fourth adds the spline regression, which makes it `default`. The last
# two remove the network, and then the splines. A dot left of zero is behind `default`.

# %%
STAGES = {name: name for name in ("one Weibull", "learned clock", "four members")}
STAGES |= {"dsa": "with spline regression", "spline": "network removed", "our_cox": "Cox"}
stages = leads.assign(value=-leads.value, low=-leads.high, high=-leads.low)
zero = stages.drop_duplicates(["test", "metric"]).assign(model="dsa", value=0, low=0, high=0)
stages = pd.concat([stages, zero]).set_index("model").loc[list(STAGES)]
stages = stages.assign(stage=stages.index.map(STAGES), metric=stages.metric.str[len("lead_") :])
figure, panels = plots.intervals(stages, "stage", "Test", height=3.2)
for axes in panels.flat:
    axes.locator_params("x", nbins=4)
alt = "Concordance and scaled Brier score after each change, less those of the default."
show_figure(figure, f"Each stage less the default, on {total:,} patients (95% intervals).", alt)

# %% [markdown]
# ## Competing events
#
# A competing event is one that rules the outcome out. Our three models allow for it, and of the
# other five only SurvivalBoost does. `mgus2` follows patients until myeloma, and `flchain` until a
# circulatory death. Other deaths compete in both, and the observed risk is Aalen and Johansen's.

# %%
able = {name: NAMES[name] for name in ("dsa", "spline", "our_cox", "survival_boost")}
table = values("competing", "scaled_brier", able).map("{:.3f}".format)
lead = stored.query("test == 'competing' and metric == 'lead_scaled_brier'")
for name in ("spline", "survival_boost"):
    rows = lead[lead.model == name].itertuples()
    table[f"Lead over {NAMES[name]}"] = [tables.interval(row, "+.3f") for row in rows]
ratios = pd.concat([values("competing", f"ratio_{n}", able).Default for n in (1, 2, 3)], axis=1)
table["Predicted / observed"] = ratios.map("{:.2f}".format).agg(", ".join, axis=1)
caption = "Scaled Brier score, and the default's leads and calibration at the three horizons."
show_table(with_patients(table), caption, {}, 3)

# %% [markdown]
# ## With privacy
#
# The [private fit](../private_survival.ipynb) at ε = 3 also learns each column's scale and
# categories within that budget. Its figures are means over five draws of the noise. The other three
# models have no privacy.

# %%
models = {"dsa_private": "Private, ε = 3", "dsa": "Default", "spline": "Spline", "our_cox": "Cox"}
table = values("whole", "concordance", models).map("{:.3f}".format)
ratios = pd.concat([values("whole", f"ratio_{n}", models).iloc[:, 0] for n in (1, 2, 3)], axis=1)
table["Predicted / observed, ε = 3"] = ratios.map("{:.2f}".format).agg(", ".join, axis=1)
caption = "Concordance, and the private model's calibration at the three horizons."
show_table(with_patients(table), caption, {}, 3)
