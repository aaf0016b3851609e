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
# # Which of the papers' claims hold?
#
# Neither paper's records are open. So a verdict says whether a claim holds on the data named beside
# it, and not whether the authors' figures are right. In each table, **Published** is the authors'
# own figure and **Ours** is our rerun. Each of ours links to its evidence, and
# <a download href="results.csv">results.csv</a> has every number of the study.
#
# ## How a verdict is reached
#
# Every verdict in this book compares a 95% interval with a bound that is stated beside it.
#
# | The interval lies | A paper's claim is | A target of ours is |
# |---|---|---|
# | Wholly on the right side | supported | met |
# | Wholly on the wrong side | not supported | missed |
# | Across the bound | inconclusive | inconclusive |
#
# So "inconclusive" often means that the test patients are too few to tell. A claim is "not
# testable" where the data lack what it needs, and on simulated patients, who are left out here. Our
# own targets are judged in their chapters.

# %% tags=["parameters", "remove-cell"]
data = None

# %% tags=["remove-cell"]
from ehrstudy.study import Study

study = Study.open("scorecard", globals())

# %% tags=["remove-cell"]
from functools import partial
from importlib.resources import files

import pandas as pd

from ehrstudy import plots, tables
from ehrstudy.study.display import Link

on_real_data = study.results().query("dataset != 'simulated'")
results = on_real_data.query("group == 'all'")
claims = results[results.metric.str.startswith("claim_")]
FACTOR = {"bound": 1, "spec": ".2f"}
NAMES = {"dataset": "Data", "task": "Task", "model": "Model", "setting": "Version"}
EVIDENCE = "the-answer"  # the section of a chapter that gives its verdicts
VERSIONS = {"paper": "The paper's model", "default": "With our changes"}


def card(claim, measure, published=None, by=(), bound=0, spec=".3f", beside=None, why=None):
    """A claim's rows.

    `beside` is the setting without privacy that a loss is measured from, and `why` gives the reason
    for a row's verdict.
    """
    rows = claims[claims.metric == f"claim_{claim}"]
    if rows.empty:
        return study.say("This run did not test it.")
    table = pd.DataFrame(index=rows.index)
    for key in ("dataset", *by):
        table[NAMES[key]] = [VERSIONS.get(it) or plots.spelled(key, it) for it in rows[key]]
    table["Patients"] = rows.patients
    if beside:
        keys, auroc = ["chapter", "dataset", "task", "model"], results.query("metric == 'auroc'")
        before = rows[keys].merge(auroc[auroc.setting == beside], "left").value
        table["AUROC without privacy"] = before.to_numpy()
        table["Published"] = [f"{published(row):.2f}" for row in rows.itertuples()]
    elif published:
        table["Published"] = published
    bounds = [published(row) / 2 if beside else bound for row in rows.itertuples()]
    table["Ours"] = [
        Link(tables.interval(row, spec, limit), row.chapter, EVIDENCE)
        for row, limit in zip(rows.itertuples(), bounds, strict=True)
    ]
    table["Verdict"] = rows.verdict
    if why:
        table["Because"] = [why(row) for row in rows.itertuples()]
    study.table(table.set_index([NAMES[key] for key in ("dataset", *by)]), measure, data=None)


def deciding_bound(claim, rises):
    """Which check decides a claim of over-influence. `rises` has each check's reported rows."""
    rises = rises[rises.dataset == claim.dataset]
    # A claim repeats the rise by the formula for one pair of groups, which identifies that pair.
    pair = rises.group[(rises.metric == "rise_formula") & (rises.value == claim.value)]
    if pair.empty:
        return None
    checks = rises[rises.group == pair.iloc[0]].set_index("metric")
    shuffled, retrained = checks.loc["rise_shuffled"], checks.loc["rise_retrained"]
    in_retraining = f"Retraining gives {tables.interval(retrained, **FACTOR)}"
    median = f"{shuffled.value:.2f}, the median for random groups"
    upper_limit = f"{shuffled.high:.2f}, the upper limit for random groups"
    failures = [
        (claim.high < 1, "The interval is below 1."),
        (claim.high < shuffled.value, f"The interval is below {median}."),
        (retrained.high < 1, f"{in_retraining}, which is below 1."),
        (claim.low <= 1, "The interval includes 1."),
        (claim.value <= shuffled.high, f"The factor does not exceed {upper_limit}."),
        (retrained.low <= 1, f"{in_retraining}, which includes 1."),
    ]
    passed = f"The factor exceeds {upper_limit}. {in_retraining}."
    return next((reason for failed, reason in failures if failed), passed)


printed = pd.read_csv(files("ehrstudy.study") / "papers" / "privacy.csv", keep_default_na=False)
printed = printed.set_index(["task", "model", "setting"]).auroc


def printed_loss(row):
    loss = printed[row.task, row.model, "none"] - printed[row.task, row.model, "high"]
    return round(loss, 2)


# %% [markdown]
# ## Deep Survival Analysis
#
# The claims of {cite:t}`ranganath2016`, for the model as they describe it and with
# [our changes](survival_beyond.ipynb). With those changes the risks come from a spline regression,
# so a verdict on that version is not a verdict on the deep model.
# [What each part buys](survival.ipynb) separates the two.
#
# ### Does it beat the Framingham score?

# %% tags=["remove-input", "nbval-check-output"]
measure = "Its concordance less Framingham's. The claim needs more than 0."
card("beats_framingham", measure, "0.075", by=["setting"])

# %% [markdown]
# ### Do diagnoses predict better than any other type of data?

# %% tags=["remove-input", "nbval-check-output"]
measure = "Log likelihood from diagnoses, less the best other type's. The claim needs more than 0."
card("diagnoses_best", measure, "0.106", by=["setting"])

# %% [markdown]
# ## Private prediction
#
# The claims of {cite:t}`suriyakumar2020`. High is their strongest level of privacy.
#
# ### Does High cost a great deal of accuracy?
#
# The loss is measured from the paper's own recipe without privacy, which it calls None.

# %% tags=["remove-input", "nbval-check-output"]
measure = "AUROC lost. The claim needs at least half of the published loss."
card("utility_falls", measure, printed_loss, by=["task", "model"], beside="none")

# %% [markdown]
# ### Does privacy cost more where the outcome is rare?

# %% tags=["remove-input", "nbval-check-output"]
card("long_tail", "The extra AUROC lost when deaths are rare. The claim needs more than 0.")

# %% [markdown]
# ### Does privacy give a majority too much influence?
#
# Each figure is the factor by which High multiplies the majority's influence, relative to the
# minority's. The published factors come from the paper's Tables 3 and 4. A factor above 1 is not
# enough, because groups of the same sizes that are drawn at random can have one too. The claim also
# needs a factor above that of 97.5% of random groups, and above 1 when the model is retrained
# without each group. The last column names the bound that decides.

# %% tags=["remove-input", "nbval-check-output"]
rises = on_real_data[on_real_data.metric.str.startswith("rise_")]
factor = partial(card, why=partial(deciding_bound, rises=rises), **FACTOR)
factor("majority_outcome", "Survivors against those who died.", "3.3")
factor("majority_group", "The majority group, on the minority's patients.", "4.5")
factor("majority_group_on_itself", "The majority group, on its own patients.", "1.7")

# %% [markdown]
# ### Does clipping bound each patient's influence?

# %% tags=["remove-input", "nbval-check-output"]
measure = "The strongest patients' effect, High over None. The claim needs less than 1."
card("clipping_bounds_influence", measure, **FACTOR)

# %% [markdown]
# ### Does group privacy explain that pattern?

# %% tags=["remove-input", "nbval-check-output"]
measure = "ε for the smallest group. The claim needs a guarantee with δ below 1 at that ε."
card("group_privacy_explains", measure, spec=",.0f")

# %% [markdown]
# ### Is DP-SGD unsuited to health care?

# %% tags=["remove-input", "nbval-check-output"]
measure = "AUROC for death lost by our recipe. The claim needs half of the published loss or more."
card("unfit", measure, printed_loss, beside="baseline")

# %% [markdown]
# ## The answer

# %% tags=["remove-input", "nbval-check-output"]
tally = ", ".join(f"{count} {word}" for word, count in claims.verdict.value_counts().items())
study.say(f"Tests of the papers' claims: {tally or 'none in this run'}.")
study.close()
