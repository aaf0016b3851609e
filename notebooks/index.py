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

# %% tags=["remove-input", "nbval-check-output"]
from ehrstudy import plots
from ehrstudy.study.book import headlines

study.say(headlines.findings(study.results()) or "This run has no headline results.")

# %% tags=["remove-input"]
if len(shown := headlines.mortality(study.results())):
    colours = dict(zip(headlines.ARMS, [plots.BLACK, plots.VERMILION, plots.GREEN], strict=True))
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
