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
# # How does the default compare on eight more cohorts?
#
# [An earlier chapter](../survival_beyond.ipynb) tests the default survival model, `DeepSurvival()`,
# on two {term}`cohorts <cohort>`. That is too few to show that it works in general. Here we compare
# it with seven other models on eight clinical tables from the SurvSet collection
# {cite:p}`drysdale2022`. Each model uses the same settings for every cohort.
#
# The default has two parts. A {term}`spline` regression predicts the risks. A neural network gives
# that regression one extra {term}`predictor`, and an estimate of each {term}`missing value`. Two
# simpler models from this library show what each part adds:
#
# - **Spline** is `SplineHazard()`, the same regression without the network.
# - **Cox** is `Cox()`, a Cox regression, which has neither the network nor the splines.
#
# Five models are from other libraries:
#
# - Cox regression with and without splines, and the random survival forest {cite:p}`ishwaran2008`,
#   from scikit-survival (sksurv).
# - SurvivalBoost {cite:p}`alberge2025`, a model of boosted trees from the `hazardous` library.
# - XGBoost {cite:p}`chen2016`, which fits boosted trees to the likelihood of Cox regression. It
#   stops adding trees when they no longer help.
#
# The settings of the default and of Spline were chosen on these eight cohorts, so their scores are
# a little optimistic. The two cohorts with competing events, further down, played no part in that
# choice. This page shows stored results, which [one
# command](../../docs/benchmarks.md#accuracy-beside-other-tools) computes again.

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
# We first use the records as they are, with no values hidden. Each third of a cohort is scored by
# models that were fitted to the other two thirds. Risks are predicted at three
# {term}`horizons <horizon>`: the times by which a quarter, half and three quarters of the events
# have happened.
#
# The {term}`concordance` is the share of pairs of patients in which the one at higher risk has the
# earlier event. Here it uses the risk at the middle horizon. Each row is a cohort, under its name
# in SurvSet. The last row has the mean score and the total number of patients.

# %%
show_table(with_patients(values("whole", "concordance")), "Concordance. Higher is better.", {}, 3)

# %% [markdown]
# The scaled {term}`Brier score` also checks that the risks are the right size. It is 0 for a model
# that gives everyone the average risk, 1 for a perfect model, and negative for a model that does
# worse than the average risk. We average it over the three horizons.

# %%
table = with_patients(values("whole", "scaled_brier"))
show_table(table, "Scaled Brier score. Higher is better.", {}, 3)

# %% [markdown]
# The next table gives the default's *lead*: its score minus another model's on the same patients,
# averaged over the eight cohorts. Brackets hold the 95% {term}`confidence interval`. The default
# has the best mean scores, but its leads are small. Its lead over Spline is what the network adds,
# which is very little on whole records.
#
# The lower half of the table repeats the test with a third of the test patients' values hidden at
# random, and there the network adds more. Each other model either handles the missing values itself
# or has them replaced by medians, whichever scores better. None averages over several guesses at
# each value (multiple imputation), which [another chapter](../deep_model.ipynb) tries.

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
# Next we check the default's {term}`calibration`. The number of predicted events divided by the
# observed number, also called {term}`expected over observed`, should be 1. The columns *Quartile 1*
# to *Quartile 3* are the three horizons.
#
# The ratio is highest in `dialysis`. There, a patient's date of entry predicts both her risk and
# when her follow-up ends. This makes the estimate of the observed events too low, which raises the
# ratio for Cox regression as much as for the default.

# %%
quartiles = {f"Quartile {n}": values("whole", f"ratio_{n}").Default for n in (1, 2, 3)}
table = with_patients(pd.DataFrame(quartiles))
show_table(table, "The default's predicted over observed events at each horizon.", {}, 2)

# %% [markdown]
# ## What each change buys
#
# [An earlier chapter](../survival_beyond.ipynb) builds the default one change
# at a time. Each row of the figure is one stage. A point is that stage's mean score minus the
# default's, so a point left of zero is worse than the default.
#
# In the first three rows the network predicts alone. It starts with a Weibull distribution for the
# time to the event (*one Weibull*). It then learns how the {term}`hazard` changes over time
# (*learned clock*), and then averages four networks (*four members*). The fourth row adds the
# spline regression. That is the default itself, so it lies at zero. The last two rows are Spline
# and Cox.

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
alt = "Concordance and scaled Brier score after each change, minus those of the default."
show_figure(figure, f"Scores minus the default's, on {total:,} patients (95% intervals).", alt)

# %% [markdown]
# The learned clock helps a little, averaging four networks does not help, and the spline regression
# gives the largest gain. Removing the network again costs little, unless values are hidden.
#
# ## Competing events
#
# A {term}`competing event` is one after which the outcome can no longer happen. The default, Spline
# and Cox allow for it, and of the other five models only SurvivalBoost does. We compare these four
# on two more cohorts. The outcome is myeloma in `mgus2`, and death from circulatory disease in
# `flchain`. In both, death from another cause is the competing event. The observed risk is the
# {term}`Aalen-Johansen estimate <Kaplan-Meier estimate>`, which allows for those deaths.

# %%
able = {name: NAMES[name] for name in ("dsa", "spline", "our_cox", "survival_boost")}
table = values("competing", "scaled_brier", able).map("{:.3f}".format)
lead = stored.query("test == 'competing' and metric == 'lead_scaled_brier'")
for name in ("spline", "survival_boost"):
    rows = lead[lead.model == name].itertuples()
    table[f"Lead over {NAMES[name]}"] = [tables.interval(row, "+.3f") for row in rows]
ratios = pd.concat([values("competing", f"ratio_{n}", able).Default for n in (1, 2, 3)], axis=1)
table["Predicted / observed"] = ratios.map("{:.2f}".format).agg(", ".join, axis=1)
caption = "Scaled Brier scores, the default's leads, and its calibration at the three horizons."
show_table(with_patients(table), caption, {}, 3)

# %% [markdown]
# ## With privacy
#
# Finally, we [fit the survival model](../private_survival.ipynb) with {term}`differential privacy`,
# which adds noise to hide each patient. Its {term}`privacy budget` is ε = 3, and that also covers
# learning each column's scale and categories. Its scores are means over five draws of the noise.
# The other three models have no privacy, so the gap to *Default* is what privacy costs.

# %%
models = {"dsa_private": "Private, ε = 3", "dsa": "Default", "spline": "Spline", "our_cox": "Cox"}
table = values("whole", "concordance", models).map("{:.3f}".format)
ratios = pd.concat([values("whole", f"ratio_{n}", models).iloc[:, 0] for n in (1, 2, 3)], axis=1)
table["Predicted / observed, ε = 3"] = ratios.map("{:.2f}".format).agg(", ".join, axis=1)
caption = "Concordance, and the private model's calibration at the three horizons."
show_table(with_patients(table), caption, {}, 3)
