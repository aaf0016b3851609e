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
# # How much privacy did the whole study spend?
#
# Each private model carries its own guarantee. But a patient is in the training set of many of
# them, and whoever sees them all learns from each. The privacy loss of several fits is the sum of
# their losses $L_i$, and the total $\varepsilon$ is the least for which
#
# $$
# \mathbb{E}\Big[\big(1 - e^{\,\varepsilon - \sum_i L_i}\big)_+\Big] \le \delta .
# $$
#
# Losses are random and partly cancel, so the total is less than the sum of the epsilons. Google's
# `dp_accounting` finds it {cite:p}`doroshenko2022`.

# %% tags=["parameters"]
data = None

# %%
from ehrstudy.study import Study

study = Study.open("budget", globals())

# %% [markdown]
# ## How fits add up
#
# Take fits that each spend $\varepsilon = 1$. The odds on any claim about one patient can move by
# a factor of up to $e^\varepsilon$. That is under 3 for one fit, and past a total of 10 it is over
# 20,000, which promises her next to nothing.

# %% tags=["nbval-check-output"]
import pandas as pd

from ehrstudy import plots, tables
from ehrstudy.privacy import Charge, accounting

noise = accounting.calibrate(lambda noise: [Charge("one fit", noise)], 1.0, accounting.DELTA)
added = {
    fits: accounting.epsilon([Charge("one fit", noise)] * fits, accounting.DELTA)[0]
    for fits in (1, 2, 5, 20, 100)
}
added = pd.DataFrame({"Total ε": added}).rename_axis("Fits")
study.table(added, "The total of so many fits at ε = 1, with δ = 1e-5.", data=None, digits=1)

# %% [markdown]
# ## This study
#
# A study compares hundreds of private fits, and some are meant to be weak: the privacy paper's
# level Low adds so little noise that one fit alone has an ε in the hundreds or thousands. So the
# table gives the total without the fits whose own ε is over 10, and then with them. It assumes a
# patient who is in every fit, and counts once a fit that two chapters share.

# %% tags=["nbval-check-output"]
totals = study.results().query("chapter == 'run'")
totals = totals.pivot(index="dataset", columns="metric", values="value")
headings = {
    "strong_fits": "Fits with ε up to 10",
    "strong_epsilon": "Their total ε",
    "private_fits": "All private fits",
    "total_epsilon": "Total ε of all",
}
spent = totals.reindex(columns=list(headings)).dropna(subset="private_fits").fillna(0)
spent = spent.rename(index=plots.DATASETS, columns=headings).rename_axis(index="Data", columns=None)
formats = dict(zip(spent, [",.0f", ",.1f"] * 2, strict=True))
study.table(spent, "Privacy spent by the fits of this run's folder.", data=None, formats=formats)

# %% [markdown]
# Even these totals leave out all that has no guarantee: the baselines, every exact score, table
# and figure, and the experiments that choose patients by outcome or reuse noise. On public data the
# noise is seeded so that the study can be repeated, and the totals say what the same fits would
# spend if it were secret.
#
# ## The answer

# %% tags=["nbval-check-output"]
if spent.empty:
    study.say("This run made no private fit, so it spent nothing.")
else:
    largest = spent["Total ε of all"]
    study.say(
        f"The largest total is ε = {tables.epsilon(largest.max())}, on {largest.idxmax()}"
        + (", which is no guarantee at all. " if largest.max() > 10 else ". ")
        + "**The book is a study of private models, and is not itself a private release.** "
        "A model that is released alone keeps the guarantee in its own statement."
    )
for _, own in totals.filter(like="ledger_").dropna(how="all").dropna().iterrows():
    study.say(
        f"The ledger of your data, which also holds what other runs and commands spent, stands at "
        f"**ε = {tables.epsilon(own.ledger_epsilon)}**, with δ = {own.ledger_delta:.2g}."
    )

# %% [markdown]
# ## Spending little
#
# To publish from your own patients, choose the method on public data. Then make one fit and one
# private evaluation, and let a budget refuse anything more. [The manual](../docs/privacy.md) has
# the details.
#
# ```bash
# ehrstudy fit train.csv --label died --epsilon 1 --ledger ward.json --budget 1.5 --out model
# ehrstudy evaluate model test.csv --epsilon 1 --ledger ward.json --budget 1.5 --out report
# ```

# %%
study.close()
