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
# Our default
# : The model that `DeepSurvival()` fits. It is a {term}`spline` regression, to which the paper's
#   kind of deep network gives one extra predictor and an estimate of each missing value.
#
# Deep Survival Analysis, DeepSurv, boosting
# : Deep Survival Analysis is the first paper's model. DeepSurv is an unrelated neural-network form
#   of Cox regression. Boosting adds up many small decision trees.
#
# ε (epsilon)
# : The most that one patient's presence can sway a private model. No result becomes more than about
#   exp(ε) times as likely. Around 1 is strong, and far above 10 promises little.
#
# NAFLD, NHANES, PhysioNet 2012
# : [Open data](../docs/data-sources.md): a Minnesota cohort with and without fatty liver disease, a
#   health survey of the United States, and stays in intensive care.
#
# ## What we found
#
# Every figure is for patients whom the model did not see. "Clearly" means that the 95% interval of
# a difference excludes zero. The intervals are in the tables.

# %% tags=["parameters", "remove-cell"]
data = None

# %% tags=["remove-cell"]
from ehrstudy.study import Study

study = Study.open("index", globals())

# %% tags=["remove-cell"]
import pandas as pd

from ehrstudy import plots, tables

# Each difference in concordance: its label, and its chapter, metric, model and setting.
LEADS = {
    "paper": ("Paper's model over Framingham", "survival claim_beats_framingham dsa paper"),
    "refitted": (
        "Cox on Framingham's inputs over Framingham",
        "survival lead_over_framingham cox refitted",
    ),
    "cox": ("Cox on the whole record over Framingham", "survival lead_over_framingham cox cox"),
    "default": ("Our default over Framingham", "survival claim_beats_framingham dsa default"),
    "rivals": (
        "Our default over the best of Cox, boosting and DeepSurv",
        "survival_beyond target_above_best_baseline dsa default",
    ),
    "spline": (
        "Spline regression over the best of those three",
        "survival_beyond target_spline_above_best_baseline spline default",
    ),
    "network": (
        "Our default over its spline regression alone",
        "survival_beyond target_above_spline dsa default",
    ),
}
# Each model of death: its label, and its chapter and setting.
ARMS = {
    "Paper's recipe, no privacy": ("privacy_causes", "none"),
    "Paper's recipe, private": ("privacy_causes", "high"),
    "Our best, no privacy": ("private_models", "baseline"),
    "Our recipe, private": ("private_models", "eps.*"),
}
NONE, HIGH, BEST, OURS = ARMS
FRACTIONS = ["half", "third", "quarter", "fifth", "sixth", "seventh", "eighth", "ninth", "tenth"]
SMALL_GAIN, SMALL_LOSS = 0.005, 0.05  # of concordance, and of AUROC


def rows_of(results: pd.DataFrame, chapter: str, metric: str, model: str, setting: str):
    wanted = {"chapter": chapter, "metric": metric, "model": model, "group": "all"}
    rows = results[(results[list(wanted)] == pd.Series(wanted)).all(axis=1)].dropna(subset="value")
    return rows[rows.setting.str.fullmatch(setting) & (rows.dataset != "simulated")]


def lead(results: pd.DataFrame, name: str) -> pd.DataFrame:
    return rows_of(results, *LEADS[name][1].split())


def mortality_scores(results: pd.DataFrame) -> pd.DataFrame:
    """Logistic regression's AUROC and expected over observed deaths, in each `arm`."""
    parts = [
        rows_of(results, chapter, metric, "lr", setting)
        .query("task == 'mortality'")
        .assign(arm=arm)
        for arm, (chapter, setting) in ARMS.items()
        for metric in ("auroc", "expected_over_observed")
    ]
    return pd.concat(parts).groupby(["dataset", "arm"]).filter(lambda arm: len(arm) == 2)


def on_each(phrases: pd.Series) -> str:
    """Phrases by dataset as one clause, in which datasets with the same phrase share it."""
    clauses = [
        f"{phrase} on {' and '.join(plots.spelled('dataset', name) for name in same.index)}"
        for phrase, same in phrases.groupby(phrases, sort=False)
    ]
    return ", and ".join(clauses).replace("NAFLD cohort", "NAFLD")


def standing(rows: pd.DataFrame) -> str:
    """A model is called ahead or behind only where its interval excludes zero."""
    rows = rows.set_index("dataset")
    words = pd.Series("not clearly different", rows.index)
    return on_each(words.mask(rows.low > 0, "clearly ahead").mask(rows.high < 0, "clearly behind"))


def yes_or_no(rows: pd.DataFrame) -> str:
    if (rows.low > 0).any():
        return "Yes." if (rows.low > 0).all() else "On some data."
    return "No." if (rows.high < 0).all() else "Not clearly."


def against_framingham(results: pd.DataFrame) -> str:
    paper, ours, cox = (lead(results, name) for name in ("paper", "default", "cox"))
    if paper.empty or ours.empty:
        return ""
    answer = (
        f"{yes_or_no(paper)} Our rerun of the paper's model is {standing(paper)}. Our default "
        f"model is {standing(ours)}."
    )
    clear_leads = ours[ours.low > 0].set_index("dataset").value
    shares = (cox.set_index("dataset").value / clear_leads).dropna().clip(0, 1)
    if len(shares):
        answer += " Most of that lead needs no deep model." * bool(shares.min() > 0.5)
        answer += " An ordinary Cox regression, fitted to the same records, gets "
        answer += f"{on_each(shares.map('{:.0%} of it'.format))}."
    return answer


def against_rivals(results: pd.DataFrame) -> str:
    ours, spline = lead(results, "rivals"), lead(results, "spline")
    if ours.empty or spline.empty:
        return ""
    leads = on_each(ours.set_index("dataset").value.map("{:+z.3f}".format))
    return (
        f"{yes_or_no(ours)} Against the best of the three it is {standing(ours)}. Its lead in "
        f"concordance over that rival is {leads}. Its spline regression alone leads by at most "
        f"{spline.value.max():+z.3f}."
    )


def what_the_network_adds(results: pd.DataFrame) -> str:
    if (gains := lead(results, "network")).empty:
        return ""
    verdict = "Very little." if gains.value.max() < SMALL_GAIN else "It depends on the data."
    changes = on_each(gains.set_index("dataset").value.map("{:+z.3f}".format))
    answer = (
        f"{verdict} Our default model predicts with a spline regression, and adding the network to "
        f"that regression changes concordance by {changes}."
    )
    tests = results.query("chapter == 'deep_model' and dataset != 'simulated'").dropna(
        subset="value"
    )
    if len(over_best := tests.query("metric == 'target_network_helps'")):
        best = (
            tests.query("metric == 'dsa_lead' and model == 'spline'").nlargest(1, "value").iloc[0]
        )
        wins = (over_best.low > 0).sum()
        beats = "it clearly beats" if wins else "does it clearly beat"
        answer += (
            f" With values, codes or outcomes removed, its largest gain is {best.value:+z.3f} "
            f"({plots.spelled('dataset', best.dataset)}, {best.group.lower()}). In "
            f"{wins or 'none'} of {len(over_best)} comparisons "
            f"{beats} the regression both with and without multiple imputation."
        )
    return answer


def deaths_predicted(ratio: float) -> str:
    """Expected over observed deaths, in words."""
    if 0.9 <= ratio <= 1.1:
        return "about the right number of deaths"
    if 0.095 < ratio < 0.55:
        fraction = FRACTIONS[min(round(1 / ratio), 10) - 2]
        return f"only about {'an' if fraction == 'eighth' else 'a'} {fraction} of the deaths"
    return f"{ratio:.2f} times the deaths that occur"


def cost(results: pd.DataFrame, private: str, without: str) -> str:
    """What an arm with privacy loses against one without."""
    points = mortality_scores(results)
    auroc, ratio = (
        points[points.metric == metric].pivot(index="dataset", columns="arm", values="value")
        for metric in ("auroc", "expected_over_observed")
    )
    auroc = auroc.reindex(columns=list(ARMS)).dropna(subset=[private, without])[::-1]
    if auroc.empty:
        return ""
    loss, ratio = auroc[without] - auroc[private], ratio[private][auroc.index]
    is_ranked, is_calibrated = loss.max() < SMALL_LOSS, ratio.between(0.9, 1.1).all()
    ranking = "still ranks patients nearly as well" if is_ranked else "ranks patients much worse"
    answer = (
        f"A model of death {ranking}, {'and' if is_ranked == is_calibrated else 'but'} its risks "
        f"add up to {on_each(ratio.map(deaths_predicted))}. Privacy lowers its AUROC by "
        f"{on_each(loss.map('{:z.3f}'.format))}."
    )
    if len(other := (auroc[BEST] - auroc[without]).loc[lambda gap: gap > 0]):
        answer += (
            " The rest of its distance from our best model is not due to privacy: even without it, "
            f"the paper's recipe is behind by {on_each(other.map('{:.3f}'.format))}."
        )
    return answer


def paper_privacy(results: pd.DataFrame) -> str:
    return cost(results, HIGH, NONE)


def our_privacy(results: pd.DataFrame) -> str:
    return cost(results, OURS, BEST)


def survival_table(results: pd.DataFrame) -> pd.DataFrame:
    """Each of the `LEADS` by dataset, with the patients on whom both models were scored."""
    cells = {}
    for name, (label, _) in LEADS.items():
        for row in lead(results, name).itertuples():
            cell = f"{tables.interval(row, '+.3f', bound=0)}, {row.patients:,} patients"
            cells.setdefault(label, {})[plots.spelled("dataset", row.dataset)] = cell
    return pd.DataFrame.from_dict(cells, orient="index").rename_axis("Lead in concordance")


def privacy_table(results: pd.DataFrame) -> pd.DataFrame:
    """The scores of each of the `ARMS`."""
    if (rows := mortality_scores(results)).empty:
        return pd.DataFrame()
    spent = rows.epsilon.map(lambda epsilon: f"ε = {epsilon:,.1f}")
    models = [arm.replace("private", it) for arm, it in zip(rows.arm, spent, strict=True)]
    rows = rows.assign(model=models).sort_values("dataset", ascending=False, kind="stable")
    headings = {"auroc": "AUROC", "expected_over_observed": "Predicted / observed deaths"}
    table = tables.pivot(rows, ["dataset", "model"], headings=headings, counts=True)
    return table.drop(columns="events").rename(columns={"patients": "Patients"})


# The README has these findings too. Each is a question, its answer, and the chapter behind it.
SURVIVAL_FINDINGS = [
    ("Does Deep Survival Analysis beat the Framingham score?", against_framingham, "survival"),
    ("Does our default beat Cox, boosting and DeepSurv?", against_rivals, "survival_beyond"),
    ("What does the deep network add?", what_the_network_adds, "deep_model"),
]
PRIVACY_FINDINGS = [
    ("What does the privacy paper's High setting cost?", paper_privacy, "privacy_causes"),
    ("What does our own private recipe cost?", our_privacy, "private_models"),
]


def say_answer(finding):
    study.say(finding(study.results()) or "This run did not test it.")


# %% [markdown]
# ### Does Deep Survival Analysis beat the Framingham score?

# %% tags=["remove-input", "nbval-check-output"]
say_answer(against_framingham)

# %% [markdown]
# Read [the comparison with Framingham](survival.ipynb).
#
# ### Does our default beat Cox, boosting and DeepSurv?

# %% tags=["remove-input", "nbval-check-output"]
say_answer(against_rivals)

# %% [markdown]
# Read [the comparison with today's models](survival_beyond.ipynb).
#
# ### What does the deep network add?

# %% tags=["remove-input", "nbval-check-output"]
say_answer(what_the_network_adds)

# %% [markdown]
# Read [when the deep model helps](deep_model.ipynb). The table has the figures behind these three
# answers.

# %% tags=["remove-input", "nbval-check-output"]
if len(table := survival_table(study.results())):
    study.table(table, "Paired differences in concordance, with 95% intervals.", data=None)

# %% [markdown]
# ### What does the privacy paper's High setting cost?
#
# The model here is a logistic regression that predicts death, [trained
# privately](lessons/private_step.ipynb) with the second paper's strongest setting, which it calls
# High.

# %% tags=["remove-input", "nbval-check-output"]
say_answer(paper_privacy)

# %% [markdown]
# Read [why the predicted risks collapse](privacy_causes.ipynb).
#
# ### What does our own private recipe cost?

# %% tags=["remove-input", "nbval-check-output"]
say_answer(our_privacy)

# %% [markdown]
# Read [how the recipe works](private_models.ipynb). The table and the figure show both recipes.
# *Our best* is the best of our logistic regressions without privacy.

# %% tags=["remove-input", "nbval-check-output"]
if len(table := privacy_table(study.results())):
    study.table(table, "Logistic regression for death, with 95% intervals.", data=None)

# %% tags=["remove-input"]
if len(shown := mortality_scores(study.results())):
    colours = dict(zip(ARMS, [plots.GREY, plots.VERMILION, plots.BLACK, plots.GREEN], strict=True))
    figure, panels = plots.intervals(shown, "arm", "arm", "metric", "dataset", colours, height=1.7)
    for axes in panels[:, 1]:
        axes.axvline(1, color=plots.GREY, linewidth=1)
    alt = "AUROC and expected over observed deaths for both recipes, with and without privacy."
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
