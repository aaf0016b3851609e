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

import numpy as np
import seaborn as sns

from ehrprep.sources import breast
from ehrstudy import Cox, evaluate, load, plots, tables
from ehrstudy.privacy.page import page
from ehrstudy.study import disclosure, display

if p.saved_model:
    model = load(p.saved_model)
    cohort = model.cohort(study.data(), p.question(model.question_), options=p.source_options())
    by, times = p.groups, p.horizons or None
else:
    model, cohort = Cox().fit(breast.cohort("rotterdam")), breast.cohort("german")
    by, times = ["menopause"], None
result = evaluate(model, cohort, by, times, p.resamples, p.seed).to_share()
study.note(getattr(cohort, "skipped", ()))
rows = study.report(result.table)
main, *others = list(result.horizons) or [""]

# %% [markdown]
# ## The model and the patients

# %% tags=["nbval-check-output"]
everyone = result.row("auroc")
events = (
    f", of whom {study.count(everyone['events'], cohort)} had the event{' in time' * bool(main)}"
    * ("events" in everyone)
)
study.say(
    f"**{plots.spelled('model', model.name)}.** {display.text(model.about())} "
    f"It is scored here on {study.count(everyone['patients'], cohort)} patients{events}."
    + f" Risks are by {display.text(main)}, unless a table says otherwise."
    * bool(main)
)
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
for remark in result.remarks:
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
# share is of those who have a value, a level or a code; the rest of a number's rows are gaps.
# The shift is the difference of means, in standard deviations of the training patients.

# %%
inputs, few = result.predictors(), 0 if cohort.public else disclosure.SMALLEST
common = inputs[~(inputs.patients < few)]
listed = common.dropna(subset="patients").drop(columns=["patients", "input", "effect"])
sizes = {"": inputs.patients.max() / inputs.share.max(), " in training": model.scope_.size}
formats = {"shift": "+z.1f"}
for where, size in sizes.items():
    share, mean = f"share{where}", f"mean{where}"
    having = (listed[share] * size).round()
    # The mean of a column of 0 and 1, or of 1 and 2, is a share, and may stand for a few patients.
    apart = (listed[mean] - listed[mean].round()).abs() * having
    hidden = (having < few) | (listed[mean].between(0, 2) & (apart < few))
    listed.loc[hidden, [mean, "shift"]] = np.nan
    listed[mean] = listed[mean].map(lambda x: x // 1 if abs(x) > 100 else float(f"{x:.2g}"))
    listed[share] = [1.0 if n == round(size) else study.share(n, size, cohort) for n in having]
    formats |= {share: ".0%", mean: "g"}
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
def scores(caption, headings):
    for horizon in [main, *others]:
        at = "" if horizon == main else f"_at_{horizon.removesuffix('y')}"
        named = {
            metric + at: name
            for metric, name in headings.items()
            if (rows.metric == metric + at).any()
        }
        table = tables.pivot(
            rows.sort_values("metric", key=lambda m: m == "concordance", kind="stable"),
            ["group"],
            headings=named,
            counts=True,
        )
        study.table(table, f"{caption}{f' by {horizon}' * bool(horizon)}.", data=cohort)


ranking = {"concordance": "Harrell's C", "uno_concordance": "Uno's C"}
scores("Discrimination", ranking | {"auroc": "AUROC", "auprc": "AUPRC"})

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
# Each bar is how far the risks move, on average, when the model is not told that input. It shows
# what the model relies on, and not what causes the outcome.

# %%
effects = 100 * common.groupby("input").effect.first().nlargest(15)
figure, axes = plots.panels(height=1 + 0.2 * len(effects))
sns.barplot(x=effects.to_numpy(), y=effects.index.str.replace("$", r"\$"), orient="y", ax=axes)
axes.set(xlabel="Mean change in risk (percentage points)", ylabel="")
alt = f"Horizontal bars, the longest for {', '.join(effects.index[:3])}."
study.figure(figure, "The inputs that move the risks most.", alt=alt, data=cohort)

# %% [markdown]
# ## Privacy

# %% tags=["nbval-check-output"]
statement = Path(p.saved_model, "privacy.md").read_text("utf-8") if p.saved_model else page(None)
study.say(statement.partition("\n")[2].replace("\n#", "\n##"))
if not cohort.public:
    study.say(
        "This report has no formal guarantee for the patients scored in it. It names none of them, "
        "rounds counts, and withholds what rests on fewer than 11. For a guarantee, evaluate with "
        "`--epsilon`."
    )
study.close()
