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
# # Survival and privacy in health records
#
# Can a generative model predict heart disease from patchy records better than the score that
# clinics use? And can a model learn from patients without giving any one of them away? This book
# teaches the methods of two papers that ask those questions
# {cite:p}`ranganath2016,suriyakumar2020`, tests their claims on open data, and hands you the tools.
# To try them now, [go from nothing installed to a first result](../docs/start.md).
#
# ## The terms
#
# Concordance, AUROC
# : The chance that a model puts two patients in the right order of risk: 0.5 is a coin toss, and 1
#   is perfect. Concordance is for a time to an event, and AUROC for a yes or no.
#
# ε (epsilon)
# : The most that one patient's presence can sway a private model. No result becomes more than about
#   $e^\varepsilon$ times as likely. Around 1 is strong, and far above 10 promises little.
#
# High
# : The strongest of the privacy paper's three settings for [private
#   training](lessons/private_step.ipynb). The others are Low and None.
#
# NAFLD, NHANES, PhysioNet 2012
# : [Open data](../docs/data-sources.md): a Minnesota cohort with and without fatty liver disease, a
#   health survey of the United States, and stays in intensive care.
#
# ## What we found
#
# All figures are on patients whom the model did not see. Ranges are 95% intervals. The models of
# death are logistic regressions, each set beside our best one without privacy.

# %% tags=["parameters", "remove-cell"]
data = None

# %% tags=["remove-cell"]
from ehrstudy.study import Study

study = Study.open("index", globals())

# %% tags=["remove-cell"]
import pandas as pd

from ehrstudy import plots, tables

# The front page's figure and its text both read these, so they have one baseline.
ARMS = {
    "No privacy": ("private_models", "baseline"),
    "The paper's High": ("privacy_causes", "high"),
    "Our recipe": ("private_models", "eps.*"),
}


def mortality_scores(results: pd.DataFrame) -> pd.DataFrame:
    """Logistic regression's AUROC and expected over observed deaths, in each `arm`."""
    parts = [
        rows_of(results, chapter, metric, "lr", setting)
        .query("task == 'mortality'")
        .assign(arm=arm)
        for arm, (chapter, setting) in ARMS.items()
        for metric in ("auroc", "expected_over_observed")
    ]
    rows = pd.concat(parts).groupby(["dataset", "arm"]).filter(lambda arm: len(arm) == 2)
    return rows.groupby("dataset").filter(lambda data: set(data.arm) > {"No privacy"})


def findings(results: pd.DataFrame) -> str:
    """Markdown with a question and its answer for each finding that the results hold."""
    answers = {
        "Does Deep Survival Analysis rank patients better than the Framingham score?": (
            against_framingham(results)
        ),
        "Is our version better than the best of today's other models?": against_rivals(results),
        "What does the paper's High privacy cost a model of death?": cost(
            results, "The paper's High"
        ),
        "What does our own private recipe cost a model of death?": cost(results, "Our recipe"),
    }
    return "\n\n".join(f"**{question}** {answer}" for question, answer in answers.items() if answer)


def rows_of(
    results: pd.DataFrame, chapter: str, metric: str, model: str, setting: str = ".*"
) -> pd.DataFrame:
    wanted = {"chapter": chapter, "metric": metric, "model": model, "group": "all"}
    rows = results[(results[list(wanted)] == pd.Series(wanted)).all(axis=1)].dropna(subset="value")
    return rows[rows.setting.str.fullmatch(setting) & (rows.dataset != "simulated")]


def against_framingham(results: pd.DataFrame) -> str:
    paper, ours = (
        rows_of(results, "survival", "claim_beats_framingham", "dsa", setting)
        for setting in ("paper", "default")
    )
    if paper.empty or ours.empty:
        return ""
    everywhere = {
        (True, True): "Yes.",
        (False, True): "Only with our changes does it win on every dataset.",
    }
    answer = everywhere.get(
        ((paper.low > 0).all(), (ours.low > 0).all()), "Not clearly everywhere."
    )
    published, changed = "As the paper describes it, its", "With our changes, its"
    return f"{answer} {leads(paper, published)} {leads(ours, changed)}"


def against_rivals(results: pd.DataFrame) -> str:
    rows = rows_of(results, "survival_beyond", "target_above_best_baseline", "dsa")
    if rows.empty:
        return ""
    ahead = rows.low > 0
    answer = "Yes." if ahead.all() else "In part." if ahead.any() else "That is not shown."
    return f"{answer} {leads(rows, 'Its')}"


def leads(rows: pd.DataFrame, whose: str) -> str:
    """A difference is called a lead only where its interval excludes zero."""

    def clause(row) -> str:
        word = "a lead" if row.low > 0 else "a loss" if row.high < 0 else "inconclusive"
        data = plots.spelled("dataset", row.dataset)
        return f"by {tables.interval(row, '+.3f', bound=0)} on {data}, which is {word}"

    clauses = map(clause, rows.itertuples())
    return f"{whose} concordance differs {'; and '.join(clauses)}."


def cost(results: pd.DataFrame, arm: str) -> str:
    sentences, points = [], mortality_scores(results)
    for dataset in points[points.arm == arm].dataset.unique():
        rows = points[points.dataset == dataset]
        found = rows.set_index(["arm", "metric"]).value
        auroc, level = found[:, "auroc"], found[:, "expected_over_observed"]
        epsilon = rows[rows.arm == arm].epsilon.max()
        sentences.append(
            f"On {plots.spelled('dataset', dataset)}, at ε = {epsilon:,.1f}, AUROC goes from "
            f"{auroc['No privacy']:.3f} to {auroc[arm]:.3f}, and the model predicts "
            f"{level[arm]:.2f} times the deaths ({level['No privacy']:.2f} without privacy)."
        )
    return " ".join(sentences)


# %% tags=["remove-input", "nbval-check-output"]
study.say(findings(study.results()) or "This run has no headline results.")

# %% tags=["remove-input"]
if len(shown := mortality_scores(study.results())):
    colours = dict(zip(ARMS, [plots.BLACK, plots.VERMILION, plots.GREEN], strict=True))
    figure, panels = plots.intervals(shown, "dataset", hue="arm", colours=colours, height=2.1)
    panels[0, 1].axvline(1, color=plots.GREY, linewidth=1)
    alt = "AUROC and expected over observed deaths without privacy, under High and with our recipe."
    caption = "Ranking (left) and level (right) of the predicted risk of death, with 95% intervals."
    study.figure(figure, caption, alt=alt, data=list(shown.dataset))

# %% [markdown]
# The [scorecard](scorecard.ipynb) judges each of the papers' claims, and links to its evidence.
#
# ## Four ways in
#
# **Learn.** Three short lessons write each method from scratch: [a deep exponential
# family](lessons/deep_exponential_family.ipynb), [a private step](lessons/private_step.ipynb) and
# [a patient's influence](lessons/influence_by_hand.ipynb).
#
# **Read.** The study starts with [the records](preprocessing.ipynb), then runs through
# [survival](survival.ipynb) and [privacy](privacy.ipynb). [Errata and choices](../docs/errata.md)
# lists where we depart from the papers.
#
# **Use.** See how the survival model [compares on eight cohorts](lessons/eight_cohorts.ipynb), and
# how it [explains a risk](lessons/explain_a_risk.ipynb). Fit a model
# to [your own table](../docs/tables.md),
# [take a private one to a second site](lessons/second_site.ipynb), or
# [ask a new question of records](lessons/new_question.ipynb).
#
# **Check.** [Rerun any chapter](../docs/rerunning.md), with other settings or your own records.
# [The tests](../docs/validation.md) execute the chapters and compare them with the stored results.

# %% tags=["remove-cell"]
study.close()
