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
# # Validation report

# %% [markdown] tags=["book-only"]
# A model is worth what it does for patients whom it has not seen. This chapter is the page that
#
# ```bash
# ehrstudy evaluate MODEL DATA --out DIR --groups COLUMN
# ```
#
# writes, with what TRIPOD+AI asks of a validation {cite:p}`collins2024`. Without a saved model it
# takes a classic pair of cohorts {cite:p}`royston2013`: it fits Cox's model to women treated for
# breast cancer in Rotterdam, and tests it on those of a German trial.

# %% tags=["parameters"]
data = None
saved_model = None
groups = []
resamples = 1000
seed = 0

# %%
from ehrstudy.study import Study

study = Study.open("report", globals())
p = study.params

# %%
from pathlib import Path

import seaborn as sns

from ehrprep.sources import breast
from ehrstudy import Cox, evaluate, load, plots, tables
from ehrstudy.evaluation.scores import named_at
from ehrstudy.privacy.statement import page
from ehrstudy.report import disclosure
from ehrstudy.study import display

if p.saved_model:
    model = load(p.saved_model)
    cohort = model.cohort(study.data(), p.question(model.question_), options=p.source_options())
    by, times = p.groups, p.horizons or None
else:
    model, cohort = Cox().fit(breast.cohort("rotterdam")), breast.cohort("german")
    by, times = ["menopause"], None
result = evaluate(model, cohort, by, times, p.resamples, p.seed).to_share()
study.note(result.reading.lines() if result.reading else ())
study.note(f"Note: {note}" for note in [*getattr(cohort, "skipped", ()), *result.remarks])
rows = study.report(result.table)
main, *others = list(result.horizons) or [""]

# %% tags=["nbval-check-output"]
privacy = f"**{result.privacy}** for the patients scored in it, and nor is `results.csv`."
if not cohort.public:
    privacy += (
        " It names none of them, rounds counts, and withholds what rests on fewer than 11. For a "
        "guarantee, evaluate with `--epsilon`."
    )
study.say(privacy)

# %% [markdown]
# ## The model and the patients

# %% tags=["nbval-check-output"]
everyone = result.row("auroc")
scored = f"It is scored here on {study.count(everyone['patients'], cohort)} patients"
if "events" in everyone:
    scored += f", of whom {study.count(everyone['events'], cohort)} had the event"
if main:
    ever = study.count(result.row("concordance")["events"], cohort)
    scored += (
        f" by {display.text(main)}, and {ever} at any time. Risks are by {display.text(main)}, "
        "unless a table says otherwise"
    )
study.say(f"**{plots.spelled('model', model.name)}.** {display.text(model.about())} {scored}.")
seen = model.has_seen(cohort)
if seen:
    study.say(
        "**These are patients that the model was fitted to**, all or many of them. The figures "
        "below flatter it, and are no validation."
    )
elif seen is None:
    study.say(
        "This model keeps too little of its training patients to tell whether these are "
        "the same. If they are, the figures below flatter it."
    )
understood = result.reading.lines(lambda n: study.count(n, cohort)) if result.reading else []
for remark in [*understood, *result.remarks]:
    study.say(f"- {display.text(remark)}")
steps = cohort.dropped.set_index("step").rename_axis("Step")
study.table(
    steps[(steps.dropped > 0) | (steps.remaining.diff() != 0)],
    "Who was included, and who was dropped.",
    data=cohort,
)

# %% [markdown]
# ## Predictors
#
# A model can fail in a new place because the patients differ, or because the records do. The
# share is of those who have a value, a level or a code; the rest of a number's rows have a
# missing value. The shift is the difference of means, in standard deviations of the training
# patients. A dash stands where a figure does not apply, or would single out a few patients.

# %%
inputs = result.predictors()
listed = disclosure.predictors(inputs, model.population_.size, cohort.public)
formats = {"shift": "+z.1f"}
for side in ("", " in training"):
    formats |= {f"share{side}": ".0%", f"mean{side}": ".10g"}
caption = "The model's inputs, here and in training."
study.table(listed.rename_axis("Predictor"), caption, data=cohort, counts=[], formats=formats)

# %% [markdown]
# ## Discrimination
#
# Does the model rank the patients rightly? Harrell's concordance is the share of pairs in which
# the earlier event had the higher risk. Uno's stops at the horizon and does not depend on
# censoring. AUROC and AUPRC are for the event by the horizon. A coin scores 0.5 on the first
# three. Intervals are 95%, from resampling patients.


# %%
def show(caption, headings):
    table = tables.pivot(rows, ["group"], spec=tables.AS_REPORTED, headings=headings, counts=True)
    study.table(table, caption, data=cohort)


def scores(caption, headings):
    for position, horizon in enumerate([main, *others]):
        named = {named_at(key, result.horizons, position): name for key, name in headings.items()}
        reported = {metric: name for metric, name in named.items() if metric in set(rows.metric)}
        show(f"{caption} by {horizon}." if horizon else f"{caption}.", reported)


scores("Discrimination", {"uno_concordance": "Uno's C", "auroc": "AUROC", "auprc": "AUPRC"})
if main:
    show("Discrimination over all follow-up.", {"concordance": "Harrell's C"})

# %% [markdown]
# ## Accuracy and calibration
#
# Are the risks of the right size? The Brier score is their mean squared error, and the scaled one
# is the share of it that the model saves over one risk for all. Expected over observed is 1 when
# the model predicts as many events as happen. A slope under 1 means that its risks are too
# extreme. Patients who were lost before the horizon are allowed for by weighting the others.

# %%
sizes = {"expected_over_observed": "Expected / observed", "calibration_slope": "Slope"}
scores("Accuracy and calibration", {"brier": "Brier", "scaled_brier": "Scaled Brier"} | sizes)

# %% [markdown]
# Each point below is a band of risk, with at least 11 patients on each side of the outcome. On the
# left, a calibrated model follows the diagonal. On the right, acting on the model is worthwhile at
# the thresholds where its net benefit is above both zero and that of treating everyone.

# %%
if len(result.curves()):
    alt = "Observed against predicted risk, and net benefit against the risk threshold."
    study.figure(result.plot(), "Calibration and decision curves.", alt=alt, data=cohort)
else:
    study.say("Too few patients have the event, or are without it, to draw these curves.")

# %% [markdown]
# ## What drives the risks
#
# Each bar is how far the risks move, on average, when each patient is given another patient's
# value of that input (permutation importance). It shows what the model relies on, and not what
# causes the outcome.

# %%
effects = 100 * disclosure.effects(inputs, cohort.public).nlargest(15)
if len(effects):
    figure, axes = plots.panels(height=1 + 0.2 * len(effects))
    sns.barplot(x=effects.to_numpy(), y=effects.index.str.replace("$", r"\$"), orient="y", ax=axes)
    axes.set(xlabel="Mean change in risk (percentage points)", ylabel="")
    alt = f"Horizontal bars, the longest for {', '.join(effects.index[:3])}."
    study.figure(figure, "The inputs that move the risks most.", alt=alt, data=cohort)
else:
    study.say("Too few patients differ in any input to draw these bars.")

# %% [markdown]
# ## The model's privacy
#
# This section is about the patients that the model was fitted to, and not those scored here.

# %% tags=["nbval-check-output"]
statement = Path(p.saved_model, "privacy.md").read_text("utf-8") if p.saved_model else page(None)
study.say(statement.partition("\n")[2].replace("\n#", "\n##"))
study.close()
