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
# Two cohorts say little about a default. Here `default` meets five other tools on eight clinical
# tables from SurvSet {cite:p}`drysdale2022`, of 686 to 14,065 patients and 3 to 52 predictors. Each
# tool has one setting for all of them.
#
# - **Cox**, with and without splines, and the **random survival forest** {cite:p}`ishwaran2008`,
#   from scikit-survival.
# - **SurvivalBoost** {cite:p}`alberge2025`, from hazardous.
# - **XGBoost** {cite:p}`chen2016` with Cox's loss, stopped early.
#
# These eight also served to develop `default`, so they flatter it a little. The two cohorts with
# competing events, further down, did not. This page shows stored figures, which
# [one command](../../docs/benchmarks.md#accuracy-beside-other-tools) makes again.

# %%
from importlib.resources import files

import pandas as pd

from ehrstudy import plots, tables
from ehrstudy.study.display import show_figure, show_table

stored = pd.read_csv(files("ehrstudy.study") / "benchmarks" / "survival.csv")
PEERS = {"cox": "Cox", "cox_splines": "Cox, splines", "forest": "Forest"}
PEERS |= {"survival_boost": "SurvivalBoost", "xgboost": "XGBoost"}
NAMES = {"dsa": "Ours"} | PEERS


# %%
def values(test, metric, models=NAMES):
    rows = stored[(stored.test == test) & (stored.metric == metric)]
    table = rows.set_index(["cohort", "model"]).value.unstack().loc[rows.cohort.unique()]
    return table[list(models)].rename(columns=models).rename({"mean": "Mean"}).rename_axis("Cohort")


# %% [markdown]
# ## Whole records
#
# Every patient is scored by a model of the other two thirds. The horizons are the quartiles of the
# event's times. Concordance is the share of pairs that the risk by the middle horizon puts in the
# right order.

# %%
show_table(values("whole", "concordance"), "Concordance. Higher is better.", {}, 3)

# %% [markdown]
# The scaled Brier score also asks that the risks be the right size. It is the share of the squared
# error of giving everyone the same risk that a model removes, averaged over the three horizons.

# %%
show_table(values("whole", "scaled_brier"), "Scaled Brier score. Higher is better.", {}, 3)

# %% [markdown]
# Leads are paired, and averaged over the eight. The second test hides a third of the test patients'
# values, at random. Each other tool then gets the better of its own way with gaps and of medians.

# %%
leads = stored.query("cohort == 'mean' and metric.str.startswith('lead')").copy()
leads["cell"] = [tables.interval(row, "+.3f") for row in leads.itertuples()]
leads["Test"] = leads.test.map({"whole": "Whole records", "hidden": "A third hidden"})
table = leads.assign(Against=leads.model.map(PEERS)).dropna()
table = table.sort_values("test", ascending=False, kind="stable")
table = table.groupby(["Test", "Against"], sort=False).cell.agg(["first", "last"])
table.columns = ["Lead in concordance", "Lead in scaled Brier"]
show_table(table, "Our mean lead, with 95% intervals.", {}, 3)

# %% [markdown]
# Predicted over observed events should be 1. In `dialysis` the date of entry predicts both the risk
# and the end of follow-up. That lowers the observed figure, for Cox's model as much as for ours.

# %%
quartiles = {f"Quartile {n}": values("whole", f"ratio_{n}").Ours for n in (1, 2, 3)}
show_table(pd.DataFrame(quartiles), "Our predicted over observed events at each horizon.", {}, 2)

# %% [markdown]
# ## What each change buys
#
# [The last chapter](../survival_beyond.ipynb) describes the changes. The
# figure starts from one Weibull in plain time, and shows how far each stage is behind the last. The
# members buy nothing alone: they are there to give the last layer scores that it can trust.

# %%
stages = leads[~leads.model.isin([*PEERS, "dsa_private"])].rename(columns={"model": "stage"})
stages = stages.assign(value=-stages.value, low=-stages.high, high=-stages.low)
last = stages.drop_duplicates(["test", "metric"]).assign(stage="exact last layer", value=0)
stages = pd.concat([stages, last.assign(low=0, high=0)])
stages["metric"] = stages.metric.str.removeprefix("lead_")
figure, _ = plots.intervals(stages, "stage", "Test", height=2.6)
alt = "Concordance and scaled Brier score after each change, less those of the last."
show_figure(figure, "Each stage less `default`, with paired 95% intervals.", alt)

# %% [markdown]
# ## Competing events
#
# Of the five, only SurvivalBoost allows for an event that rules the outcome out. `mgus2` follows
# patients until myeloma, and `flchain` until a circulatory death. Other deaths compete in both, and
# the observed risk is Aalen and Johansen's.

# %%
both = {name: NAMES[name] for name in ("dsa", "survival_boost")}
table = values("competing", "scaled_brier", both).map("{:.3f}".format)
lead = stored.query("test == 'competing' and metric == 'lead_scaled_brier'")
table["Our lead"] = [tables.interval(row, "+.3f") for row in lead.itertuples()]
ratios = pd.concat([values("competing", f"ratio_{n}", both).Ours for n in (1, 2, 3)], axis=1)
table["Our predicted / observed"] = ratios.map("{:.2f}".format).agg(", ".join, axis=1)
show_table(table, "Scaled Brier score, and calibration at the three horizons.", {}, 3)

# %% [markdown]
# ## With privacy
#
# The [private fit](../private_survival.ipynb) at ε = 3 learns its scaling, levels and clock within
# that budget too. Its figures are means over five draws of the noise.

# %%
models = {"dsa_private": "Ours, ε = 3", "dsa": "Ours, no privacy", "cox": "Cox, no privacy"}
table = values("whole", "concordance", models).map("{:.3f}".format)
ratios = pd.concat([values("whole", f"ratio_{n}", models).iloc[:, 0] for n in (1, 2, 3)], axis=1)
table["Predicted / observed, ε = 3"] = ratios.map("{:.2f}".format).agg(", ".join, axis=1)
show_table(table, "Concordance, and the private model's calibration at the three horizons.", {}, 3)
