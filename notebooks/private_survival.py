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
# # Can the survival model be trained privately?
#
# One paper builds a survival model from health records {cite:p}`ranganath2016`. The other finds
# that differential privacy ruins models of rare outcomes {cite:p}`suriyakumar2020`. Heart disease
# is a rare outcome. This chapter trains [Deep Survival Analysis](survival.ipynb) with a guarantee
# for every patient, on the same training step as the [private classifiers](private_models.ipynb),
# and asks whether it still beats the Framingham score. You can skip to [the answer](#the-answer).

# %% tags=["parameters"]
data = None
outcome = None
survival_datasets = ["nafld", "nhanes"]
survival_epsilon = 3.0
survival_epsilons = [0.25, 1.0, 8.0]
delta = None
folds = 3
latents = 25
depth = 2
survival_steps = 1000
seed = 0
seeds = 5
survival_seeds = 3
resamples = 1000

# %%
from ehrstudy.study import Study

study = Study.open("private_survival", globals())
p = study.params

# %%
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd

from ehrprep.cohorts.cohort import Table
from ehrprep.cohorts.scorable import scorable_folds
from ehrprep.errors import Unsupported
from ehrprep.months import monthly_rows
from ehrstudy import Cox, DeepSurvival, SplineHazard, plots, tables
from ehrstudy.evaluation import compare, fitted
from ehrstudy.study.cohorts import sources
from ehrstudy.survival import framingham
from ehrstudy.survival.config import DEFAULT

# %% [markdown]
# ## The recipe
#
# At each step every patient $i$ is drawn with probability $q$, and the weights move by
#
# $$
# \frac{1}{q \tilde n} \Big( \sum_{i \text{ drawn}} g_i \min\big(1, C / \lVert g_i \rVert\big)
#   + \mathcal N(0, \sigma^2 C^2 I) \Big),
# $$
#
# where $g_i$ is the gradient of the patient's evidence lower bound and $\tilde n$ is the number of
# patients with noise added {cite:p}`abadi2016`. The prior is added once, outside the clipping. The
# model is `default` with these changes:
#
# - **Few weights.** It has eight latents and a linear encoder, and reads one row a patient. Its log
#   hazard is therefore linear in the inputs, as in a Cox model.
# - **A clip norm that spares the events.** A patient who fails has a far larger gradient than one
#   who does not, about as long as her inputs. Clipping below that would silence exactly those
#   patients.
# - **A small share for the covariates.** The gradient of their likelihood is scaled down, so that
#   it fits under the clip norm for the many patients who have no event.
# - **Every statistic is counted.** There is no early stopping and no spline regression. Counting
#   the patients, finding and centring their inputs, setting the time scale and recalibrating the
#   hazards all get noise, and all count against the {term}`privacy budget`.
#
# The settings follow by [a rule](../docs/survival.md#the-private-fit) from those noisy statistics
# and $\varepsilon$, the bound on what the model can reveal of any one patient.
#
# ## A model to share
#
# The first fit uses every patient, and is saved with its statement for `ehrstudy predict`. It comes
# first so that whether it exists depends on no exact count of events. Its guarantee is for that
# model alone: each fit below [spends its own budget](budget.ipynb). On the public cohorts the noise
# is seeded so that the book reproduces, which voids the guarantee. On your own records it never is.

# %%
private = partial(DeepSurvival, epsilon=p.survival_epsilon, delta=p.delta)
places = {}
for source in sources(study, p.survival_datasets):
    if (tabular := isinstance(source, Table)) and not p.time:
        raise Unsupported("It needs a time to an event, and this table has a label.")
    c = source if tabular else monthly_rows(source, p.outcome)
    model = study.fit(fitted, model=private(seed=p.seed), cohort=c)
    places[c] = study.save(f"dsa-private-{source.name}", model, source)
study.say("Saved in " + " and ".join(f"`{place}`" for place in places.values()) + ".")

# %% [markdown]
# Scoring it needs enough events in every fold. Without them the chapter ends here.

# %%
splits = {}
for c, place in places.items():
    try:
        if tabular:  # every fit gets the saved model's horizons
            asked = c.question.model_copy(update={"horizons": list(model.horizons_)})
            c = replace(c.by(asked.horizons), question=asked).vetted()
        splits[c] = scorable_folds(c, p.folds)
    except Unsupported as reason:
        refusal = f"{reason} The model is saved, unscored, in {place}."
if not (cohorts := list(splits)):
    raise Unsupported(refusal)

# %% [markdown]
# The same recipe is now cross-validated, at several budgets.

# %%
compared = partial(compare, resamples=p.resamples, seed=p.seed, grid=study.grid, competing=False)
budgets, plan = {f"eps{e:g}": e for e in sorted({p.survival_epsilon, *p.survival_epsilons})}, {}
main = f"eps{p.survival_epsilon:g}"
for c in cohorts:
    for setting, budget in budgets.items():
        repeats = range(p.seed, p.seed + (p.seeds if setting == main else 1))
        plan[c, setting] = private(epsilon=budget), c, splits[c], repeats
models = compared(plan)

# %% [markdown]
# This is everything that one fit learned from its patients. The noise is in units of the clip norm.

# %% tags=["nbval-check-output"]
statement = models[cohorts[0], main].model.statement
charges = pd.DataFrame(statement.charges).set_index("name").rename_axis("Step")
charges = charges[["noise", "rate", "steps", "clip"]]
charges.columns = ["Noise multiplier", "Sampling rate", "Times", "Clip norm"]
study.table(charges, "The steps of one private fit.", data=cohorts[0], counts=[], digits=2)
study.say(f"Together they spend ε = {statement.epsilon:.2f}, δ = 1 in {1 / statement.delta:,.0f}.")

# %% [markdown]
# ## Accuracy at each budget
#
# Four models without privacy serve as references, on the same folds: `default`, its spline
# regression alone, Cox regression, and the Framingham score. The scores themselves are not covered
# by any guarantee.

# %%
default = DEFAULT.but(depth=p.depth, latents=p.latents, steps=p.survival_steps)
repeats = range(p.seed, p.seed + min(p.seeds, p.survival_seeds))
obstacle = {
    c: "these data are a table" if tabular else framingham.obstacle(c, p.folds) for c in cohorts
}
plan = {(c, "default"): (DeepSurvival(default), c, splits[c], repeats) for c in cohorts}
for c in cohorts:
    censored = c if tabular else replace(c, died=np.zeros_like(c.died))  # Cox then needs one fit
    plan[c, "spline"] = SplineHazard(), c, splits[c], repeats
    plan[c, "cox"] = Cox(penalty=(0.001, 0.01, 0.05)), censored, splits[c], [p.seed]
    if not obstacle[c]:
        plan[c, "framingham"] = framingham.Framingham(), c, splits[c], [p.seed]
models |= compared(plan)

# %% [markdown]
# Concordance ranks patients by the event's own hazard. Calibration allows for other deaths, and is
# checked at later visits too.


# %%
def later_visits(found):
    """The same fits from five years on, in at most 20,000 of each fold's months."""
    c = found.cohort
    rows = (np.flatnonzero(split.test[c.patient]) for split in splits[c])
    rows = np.concatenate([each[:: 1 + len(each) // 20_000] for each in rows])
    later = found.on(c.at(rows[c.elapsed[rows] >= 5]), competing=True)
    return later.row("later_calibration", later.score("expected_over_observed"))


# %%
concordance, calibration, rows = {}, {}, []
for (c, setting), found in models.items():
    if setting != "framingham":
        concordance[c, setting] = found.score("concordance")
        rows.append(found.row("concordance", setting=setting))
    if setting not in ("framingham", "cox"):
        calibration[c, setting] = ratio = found.on(competing=True).score("expected_over_observed")
        rows.append(found.row("expected_over_observed", ratio, setting=setting))
        if not tabular and c.elapsed.any():
            rows.append(later_visits(found) | {"setting": setting})
shown = study.report(rows)

# %% [markdown]
# The table scores every test patient. Expected over observed events is at the main horizon, which
# on records is five years, against the Aalen-Johansen estimate. Later calibration is the same
# ratio, for the fewer patients who have visits from five years after their risk starts.

# %%
REFERENCES = {"default": "Default", "spline": "Spline", "cox": "Cox", "framingham": "Framingham"}
names = {setting: f"ε = {e:g}" for setting, e in budgets.items()}
names |= {setting: f"{name}, no privacy" for setting, name in REFERENCES.items()}
shown = shown.assign(model=shown.setting.map(names)).sort_values("dataset", kind="stable")
table = tables.pivot(shown, ["dataset", "model"], spec=".3f", counts=True)
study.table(table, "Accuracy with and without privacy, with 95% intervals.", data=cohorts)

# %% [markdown]
# The Framingham score applies only at ages 30 to 74. Where the figure includes it, every model is
# scored on those ages, so the values can differ from the table's.

# %%
same_patients = {
    (c, setting): found.where(models.get((c, "framingham"), found).tested)
    for (c, setting), found in models.items()
}
rows = [found.row("concordance", setting=setting) for (_, setting), found in same_patients.items()]
ranked = study.report(rows, group="same patients")

# %%
curve = ranked.assign(epsilon=ranked.setting.map(budgets)).dropna(subset="epsilon")
figure, (panels,) = plots.intervals(curve, "epsilon", col="dataset", height=3)
for axes, c in zip(panels, cohorts, strict=True):
    references = ranked[(ranked.dataset == c.name) & ranked.setting.isin(REFERENCES)]
    for row, dashes in zip(references.itertuples(), ["-", "--", "-.", ":"], strict=False):
        colour = plots.BLACK if row.setting == "default" else plots.MODEL_COLOURS[row.model]
        axes.axhline(row.value, color=colour, linestyle=dashes, label=REFERENCES[row.setting])
    title = f"{plots.DATASETS[c.name]}, {references.patients.iloc[0]:,} patients"
    axes.set(title=title, xscale="log", xlabel="ε", xticks=list(budgets.values()))
    axes.xaxis.set_major_formatter("{x:g}")
    axes.minorticks_off()
figure.legend(*panels[0].get_legend_handles_labels(), loc="outside lower center", ncols=4)
alt = "Concordance against epsilon, with a level line for each model without privacy."
caption = "Cross-validated concordance of the private model (dots) and without privacy (lines)."
study.figure(figure, caption, alt=alt, data=cohorts)

# %% [markdown]
# ## The tempting clip norm
#
# A clip norm of 1 is the usual choice, and it adds less noise. It may even leave the ranking much
# as it was, so that concordance raises no alarm. Calibration does: with the events clipped, the
# model learns that they hardly happen. Here it is on the first fold, with and without the private
# recalibration.

# %%
variants = {
    "clip 1": private(clip=1.0, recalibrate=False),
    "clip 1, recalibrated": private(clip=1.0),
    "our clip": private(recalibrate=False),
    "our clip, recalibrated": private(),
}
plan = {(c, v): (variants[v], c, splits[c][:1], [p.seed]) for c in cohorts for v in variants}
rows = []
for (_, name), found in compared(plan).items():
    rows.append(found.row("concordance", group=name))
    rows.append(found.on(competing=True).row("expected_over_observed", group=name))

# %%
shown = study.report(rows, setting=main).rename(columns={"group": "recipe"})
table = tables.pivot(shown, ["dataset", "recipe"], spec=".3f", counts=True)
study.table(table, f"Clipping and recalibration at ε = {p.survival_epsilon:g}.", data=cohorts)

# %% [markdown]
# ## The answer
#
# Differences are paired, and judged by [the book's rule](scorecard.ipynb#how-a-verdict-is-reached).

# %%
rows = []
for c in cohorts:
    found = models[c, main]
    if obstacle[c]:
        study.say(f"Framingham's score is not applicable: {obstacle[c]}.")
    else:
        ours, score = same_patients[c, main], same_patients[c, "framingham"]
        lead = ours.score("concordance") - score.score("concordance")
        rows.append(ours.judged("target_beats_framingham", lead, low=0))
    loss = concordance[c, "default"] - concordance[c, main]
    rows.append(found.judged("target_near_non_private", loss, high=0.015))
    loss = concordance[c, "cox"] - concordance[c, main]
    rows.append(found.judged("target_near_cox", loss, high=0.015))
    rows.append(found.judged("target_expected_over_observed", calibration[c, main], 0.9, 1.1))

# %%
wording = {
    "target_beats_framingham": "Better than Framingham. Lead in concordance",
    "target_near_non_private": "Within 0.015 of `default` without privacy. Loss in concordance",
    "target_near_cox": "Within 0.015 of Cox regression without privacy. Loss in concordance",
    "target_expected_over_observed": "Expected over observed events from 0.9 to 1.1",
}
judged = tables.verdicts(study.report(rows, setting=main), wording)
study.say(f"With ε = {p.survival_epsilon:g} for each patient:\n\n{judged}")
study.close()
