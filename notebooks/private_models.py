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
# # Can a private model be good enough to use?
#
# {cite:t}`suriyakumar2020` conclude that DP-SGD is not suited to health care, and ask for methods
# that learn the tails. [The causes](privacy_causes.ipynb) suggest that no new method is needed: the
# noise hurts because there are too many weights, and clipping hurts because it is too tight. This
# chapter tests a recipe that needs only a target epsilon (ε), and saves the model that it gives.
# Epsilon [bounds what a model tells about one patient](privacy.ipynb): at ε = 1, no conclusion
# becomes over 2.7 times as likely because she is in the cohort.

# %% tags=["parameters"]
data = None
seed = 0
seeds = 5
resamples = 1000
mortality_datasets = ["physionet2012", "nhanes"]
networks = ["grud", "cnn"]
periods = 6
effort = 1.0
epsilon = 1.0
network_epsilon = 3.0
epsilons = [0.25, 0.5, 1.0, 2.0, 4.0, 8.0]
delta = None
private = True
care = None
influence_group = "race"

# %%
from ehrstudy.study import Study

study = Study.open("private_models", globals())
p = study.params

# %%
from importlib.resources import files

import numpy as np
import pandas as pd

from ehrprep.cohorts.cohort import Table
from ehrprep.cohorts.scorable import scorable_splits
from ehrprep.errors import Unsupported
from ehrstudy import Classifier, plots, tables
from ehrstudy.classifiers import default_recipe, paper_level
from ehrstudy.evaluation import compare, fitted
from ehrstudy.metrics import MIN_EVENTS, verdict
from ehrstudy.study import display
from ehrstudy.study.cohorts import labelled, sources

datasets = sources(study, p.mortality_datasets)
tabular = isinstance(datasets[0], Table)
names = [records.name for records in datasets]
all_seeds, one_seed = range(p.seed, p.seed + p.seeds), [p.seed]

# %% [markdown]
# ## The recipe
#
# | Ingredient | Why | Share of the budget |
# |---|---|---|
# | Compact features | Noise falls on every weight, so fewer is better | |
# | Cohort size | Sets the divisor and the rules below | 0.5% |
# | What the patients have | Lets the model refuse records that are unlike its own | 2.75% |
# | Local labs and codes, if any | Names and scales those that many patients share | up to 16% |
# | Follow-up, outside the ICU | Weights the patients who are lost before 36 months | 1% |
# | Centring | A mean that all patients share fills the clip norm and says nothing | 4.5% |
# | A clip that spares deaths | $C = 0.55\,r$, for features of mean length $r$ | 1% |
# | Whole batches, momentum, averaged iterates | Each averages noise away | the rest |
# | Recalibration | Two noisy sums correct the mean risk and the calibration slope | 6% |
#
# The learning rate follows from the budget. Let $\sigma_1$ be the noise multiplier of one statistic
# that would spend the whole budget, $\tilde n$ the noisy number of patients, and
# $s = \tilde n / \sigma_1$. Over $T$ steps with momentum $\beta$, the learning rate $\eta$ solves
#
# $$
# \frac{T \eta\, C}{1 - \beta} = \frac{6000}{r} \cdot \frac{s}{s + 8000} ,
# $$
#
# which keeps the noise in a predicted logit about constant until ordinary overfitting takes over.
# Every quantity that comes from the patients has noise added and counts against the budget. The
# constants were chosen on PhysioNet's sets A and B and on NHANES 1999-2004, none of whose patients
# is tested here. Those data are public, so that tuning is not counted.
#
# A table has no catalogue behind it, so about a quarter of its budget goes on finding each column's
# kind, scale and levels.
# [The manual](../docs/methods/reading.md#reading-a-table-privately) says how.
#
# ## A model to take away
#
# The saved model comes first, and is fitted to all the patients. So whether it exists, whom it
# learns from and what it predicts depend on no exact count, and on no score below. Its folder holds
# the weights, their scaling and a one-page statement. [The manual](../docs/models.md) shows how to
# predict with it.

# %%
chosen, places = Classifier("lr", p.epsilon if p.private else None, p.delta, seed=p.seed), []
for records in datasets:
    care = {} if tabular else {"care": p.care if p.data else records.care}
    model = study.fit(fitted, model=chosen, cohort=records, **care)
    places.append(study.save(f"{records.name}-{model.task_}", model, records))
    study.say(f"Saved as `{places[-1]}`. {display.text(model.about())}")

# %%
if model.statement:
    charges = pd.DataFrame(model.statement.charges).set_index("name").rename_axis("Step")
    charges = charges[["noise", "rate", "steps", "clip"]]
    charges.columns = ["Noise multiplier", "Sampling rate", "Times", "Clip norm"]
    spent = f"ε = {model.statement.epsilon:.3f}, δ = 1 in {1 / model.statement.delta:,.0f}"
    caption = f"Every step that read a patient. Together they spend {spent}."
    study.table(charges, caption, data=records, counts=[], digits=2)

# %% [markdown]
# ## Against the best model without privacy
#
# Where records have true years, each test year is predicted from the years before it and the test
# patients are pooled. The baseline for logistic regression is whichever scores higher of our
# default and the paper's own settings without privacy. GRU-D, which gets large batches, averaging
# and recalibration, is compared with itself.

# %%
try:
    cohorts = {each.name: labelled(study, each, horizons=model.horizons_) for each in datasets}
    tests = {name: (cohort, scorable_splits(cohort, p.periods)) for name, cohort in cohorts.items()}
except Unsupported as reason:
    raise Unsupported(f"{reason} The model is saved, unscored, in {places[0]}.") from None

# %%
plan, setting = {}, {"lr": f"eps{p.epsilon:g}", "grud": f"eps{p.network_epsilon:g}"}
for name, cohort in cohorts.items():
    none = paper_level("lr", "none", cohort.length == 1).but(delta=p.delta).with_effort(p.effort)
    plan[name, "lr", "none"] = Classifier(recipe=none), *tests[name], all_seeds
    plan[name, "lr", "default"] = Classifier(recipe=default_recipe("lr")), *tests[name], one_seed
    plan[name, "lr", "private"] = Classifier("lr", p.epsilon, p.delta), *tests[name], all_seeds
    if "grud" in p.networks and cohort.length > 1:
        for arm, target in {"default": None, "private": p.network_epsilon}.items():
            recipe = default_recipe("grud", target, p.delta).with_effort(p.effort)
            plan[name, "grud", arm] = Classifier(recipe=recipe), *tests[name], all_seeds
arms = compare(plan, p.resamples, grid=study.grid)

# %%
ours, baseline = {key[:2]: arm for key, arm in arms.items() if key[2] == "private"}, {}
for pair in ours:
    plain = [arm for key, arm in arms.items() if key[:2] == pair and key[2] != "private"]
    baseline[pair] = max(plain, key=lambda arm: arm.score("auroc").value)

# %%
METRICS = ["auroc", "auprc", "expected_over_observed", "calibration_slope"]
rows = [row for key, arm in ours.items() for row in arm.rows(METRICS, setting=setting[key[1]])]
rows += [row for arm in baseline.values() for row in arm.rows(METRICS, setting="baseline")]
table = tables.pivot(study.report(rows), ["dataset", "model", "setting"]).sort_index()
study.table(table, f"Scores with and without privacy, over {p.seeds} seed(s).", data=names)

# %% [markdown]
# We call a private model usable if it loses at most 0.02 of AUROC (0.015 on the larger NHANES),
# expects 0.9 to 1.1 times the deaths that occur, and has a calibration slope from 0.8 to 1.25.
# Losses are paired, and [the scorecard](scorecard.ipynb) has the rule for a verdict. These are over
# all patients; groups follow below.

# %%
rows, losses = [], {}
for (name, model), arm in ours.items():
    losses[name, model] = baseline[name, model].score("auroc") - arm.score("auroc")
    most = 0.015 if name == "nhanes" else 0.02
    found = [
        arm.judged("target_auroc_loss", losses[name, model], high=most),
        arm.judged("target_expected_over_observed", arm.score("expected_over_observed"), 0.9, 1.1),
        arm.judged("target_calibration_slope", arm.score("calibration_slope"), 0.8, 1.25),
    ]
    rows += [row | {"setting": setting[model]} for row in found]
judged = study.report(rows)

# %%
judged["result"] = [tables.interval(row) for row in judged.itertuples()]
PLAIN = {"auroc": "AUROC {:.3f}", "expected_over_observed": "{:.2f}", "calibration_slope": "{:.2f}"}
judged["plain"] = [
    spec.format(baseline[pair].score(metric).value)
    for pair in ours
    for metric, spec in PLAIN.items()
]
table = judged.set_index(["dataset", "model", "setting", "metric"])[["plain", "result", "verdict"]]
table.columns = ["Without privacy", "Private", "Verdict over all patients"]
study.table(tables.named(table), "The private models against their targets.", data=names)

# %% [markdown]
# Outside the ICU those scores are at the start of risk, but `ehrstudy predict` reads a patient's
# latest visit. So the models also learn from later visits, and are checked at them.

# %%
rows, RANK_AND_LEVEL = [], ["auroc", "expected_over_observed"]
for name, cohort in cohorts.items():
    later = np.setdiff1d(np.arange(len(cohort.patient)), cohort.scored)
    if len(later):
        for arm, label in {"default": "none", "private": setting["lr"]}.items():
            again = arms[name, "lr", arm].on(cohort.at(later))
            rows += again.rows(RANK_AND_LEVEL, setting=label, group="later visits")
if rows:
    table = tables.pivot(study.report(rows), ["dataset", "setting"])
    study.table(table, "Logistic regression at later visits.", data=names)
else:
    study.say("These records have no later visits.")

# %% [markdown]
# ## The frontier
#
# Three recipes for logistic regression are compared at each ε, with one seed for each point.
#
# - **Ours** is the recipe above.
# - **The paper's recipe** keeps the hourly features, clip norm and batches of High, its strongest
#   setting. Its learning rate follows the same rule as ours.
# - **Adaptive clipping** is the paper's recipe with a clip norm that follows a quantile of the
#   gradient norms {cite:p}`andrew2021`, from TensorFlow Privacy. The usual quantile, the median,
#   would clip away the patients who die. So it gets the quantile that did best on development
#   patients: 0.9 in intensive care, and 0.97 where death is rarer. There it also gets batches of
#   256, because the quantile is estimated with noise.

# %%
plan = {}
for name, cohort in cohorts.items():
    high = paper_level("lr", "high", summary=cohort.length == 1).with_effort(p.effort)
    quantile, batch = (0.97, 256) if cohort.length == 1 else (0.9, 64)
    adaptive = high.at_epsilon(1).adaptive(quantile).but(batch=batch)
    for target in p.epsilons:
        models = {
            "paper": Classifier(recipe=high.at_epsilon(target, p.delta)),
            "adaptive": Classifier(recipe=adaptive.at_epsilon(target, p.delta)),
            "default": Classifier("lr", target, p.delta),
        }
        plan |= {(name, k, target): (model, *tests[name], one_seed) for k, model in models.items()}
frontier = compare(plan, p.resamples, grid=study.grid)

# %% [markdown]
# The figure shows AUROC, expected over observed deaths, and sensitivity. Sensitivity is the share
# of the patients who died whose predicted risk reached 20%, a level at which an alert might fire.


# %%
def followed(arm, **labels):
    flagged = arm.row("deaths_flagged", arm.sensitivity(0.2), **labels)
    return [*arm.rows(RANK_AND_LEVEL, **labels), flagged]


curves = study.report(
    row
    for (_, recipe, target), arm in frontier.items()
    for row in followed(arm, setting=f"{recipe} frontier", group=f"epsilon {target:g}")
)
rows = [row for name in names for row in followed(baseline[name, "lr"])]
lines = study.report(rows, setting="baseline frontier")


# %%
def draw(curves, lines, **layout):
    """A line for each recipe against ε, and in each panel one of the baseline's `lines`."""
    words = {"paper": "The paper's recipe", "adaptive": "Adaptive clipping", "default": "Ours"}
    colours = dict(zip(words.values(), [plots.VERMILION, plots.PURPLE, plots.GREEN], strict=True))
    curves = curves.assign(recipe=curves.setting.str.removesuffix(" frontier").map(words))
    figure, panels = plots.intervals(
        curves, "epsilon", "recipe", colours=colours, log=True, **layout
    )
    for axes, value in zip(panels.flat, lines.value, strict=True):
        axes.axhline(value, color=plots.BLACK, linestyle=":")
    return figure


# %%
caption = "What each recipe gives at each ε, with 95% intervals. The dotted line has no privacy."
alt = "AUROC, expected over observed deaths and deaths flagged against epsilon, a line a recipe."
study.figure(draw(curves, lines, row="dataset", height=2.4), caption, alt=alt, data=names)

# %% [markdown]
# ## Who pays?
#
# Privacy can cost small groups the most {cite:p}`bagdasaryan2019`. A model of records is not told a
# patient's group, so it can be miscalibrated for one even without privacy. We ask what privacy
# adds. In a group with 100 deaths or more it should cost at most 0.02 of AUROC, and move expected
# over observed deaths by at most 0.1. A group whose own ratio is clearly outside 0.9 to 1.1 is
# called miscalibrated, whatever privacy did.

# %%
groups = {}
for name, cohort in cohorts.items():
    labels = cohort.patients.reindex(columns=[p.influence_group]).iloc[:, 0].astype("string")
    sizes = labels[ours[name, "lr"].tested].value_counts()[:8]
    for label in sorted(sizes.index[sizes >= MIN_EVENTS]):
        groups[name, label] = (labels == label).to_numpy(bool, na_value=False)


# %%
def reading(loss, level, plain_level):
    """A group's verdict, in words."""
    if verdict(level, 0.9, 1.1) == "missed":
        too = verdict(plain_level, 0.9, 1.1) == "missed"
        return "miscalibrated, as without privacy" if too else "miscalibrated"
    found = {verdict(loss, at_most=0.02), verdict(level - plain_level, -0.1, 0.1)}
    harm = "privacy does harm" if "missed" in found else "inconclusive"
    return "privacy costs little" if found == {"met"} else harm


# %%
rows, readings = [], {}
for (name, label), members in groups.items():
    arm, plain = ours[name, "lr"].where(members), baseline[name, "lr"].where(members)
    loss, group = plain.score("auroc") - arm.score("auroc"), {"group": f"group {label}"}
    levels = [each.score("expected_over_observed") for each in (arm, plain)]
    rows += plain.rows(RANK_AND_LEVEL, setting="baseline", **group)
    rows += arm.rows(RANK_AND_LEVEL, setting=setting["lr"], **group)
    for metric, change in {"auroc_loss": loss, "change_in_ratio": levels[0] - levels[1]}.items():
        rows.append(arm.row(metric, change, setting=setting["lr"], **group))
    if rows[-1]["events"] >= 100:
        readings[name, label] = reading(loss, *levels)
by_group, large = study.report(rows), list(readings)

# %%
if by_group.empty:
    study.say(f"These data have no column {display.text(p.influence_group)}.")
else:
    shown = by_group.assign(group=by_group.group.str.removeprefix("group "))
    table = tables.pivot(shown, ["dataset", "group", "setting"], counts=True).assign(Reading="")
    for name, label in groups:
        place = plots.DATASETS[name], label, plots.spelled("setting", setting["lr"])
        table.loc[place, "Reading"] = readings.get((name, label), "under 100 deaths")
    caption = "Logistic regression by group, without privacy and with it."
    study.table(table, caption, data=by_group.dataset.unique())

# %%
curves, lines = [], []
for name, label in large:
    members, group = groups[name, label], f"group {label}"
    rows = [
        arm.where(members).row(
            "auroc", setting=f"{recipe} frontier", group=f"epsilon {e:g}, {group}"
        )
        for (dataset, recipe, e), arm in frontier.items()
        if dataset == name
    ]
    curves.append(study.report(rows).assign(panel=f"{plots.DATASETS[name]}\n{label}"))
    lines.append(baseline[name, "lr"].where(members).row("auroc", group=group))

# %%
if large:
    figure = draw(pd.concat(curves), study.report(lines, setting="baseline frontier"), col="panel")
    caption = "The frontier within each group that has 100 deaths, one seed a point."
    alt = "AUROC against epsilon, a panel a group."
    study.figure(figure, caption, alt=alt, data=[name for name, _ in large])

# %% [markdown]
# ## What each ingredient buys
#
# Take one ingredient out at a time, at the same ε. Losses are against the model without privacy.
# The rules adapt the learning rate to each change, and a share of the budget that is freed goes to
# training. A single visit has no hours to summarise, so compact features change nothing there.

# %%
recipe = default_recipe("lr", p.epsilon, p.delta, tabular)
features = {"emphasis": False} if tabular else {"summary": False}
without = {
    "emphasis on faint inputs" if tabular else "compact features": recipe.but(**features),
    "centring": recipe.but(centre=False),
    "the clip rule (a clip norm of 1)": recipe.but(clip=1.0),
    "whole batches (64 patients)": recipe.but(batch=64, epochs=5),
    "momentum": recipe.but(momentum=0.0),
    "averaging": recipe.but(average=0.0),
    "recalibration": recipe.but(recalibrate=False),
}

# %%
WHOLE = "the whole recipe"
models = {WHOLE: Classifier("lr", p.epsilon, p.delta)}
models |= {f"without {part}": Classifier(recipe=recipe) for part, recipe in without.items()}
plan = {(n, part): (models[part], *tests[n], all_seeds[:2]) for n in names for part in models}
ablated = compare(plan, p.resamples, grid=study.grid)

# %%
rows = []
for name in names:
    shown = {"no privacy": baseline[name, "lr"]} | {part: ablated[name, part] for part in models}
    for group, arm in shown.items():
        loss = shown["no privacy"].score("auroc") - arm.score("auroc")
        labels = {"group": group, "setting": setting["lr"] if group in models else "baseline"}
        rows.append(arm.row("auroc_loss", loss, **labels))
        rows += arm.rows(["expected_over_observed", "calibration_slope"], **labels)
table = tables.pivot(study.report(rows), ["dataset", "group"]).rename_axis(["Dataset", "Recipe"])
study.table(table, f"The recipe less one ingredient, over {min(p.seeds, 2)} seed(s).", data=names)

# %% [markdown]
# ## On any table, beside other tools
#
# These figures are stored, from `python -m benchmarks.accuracy private`, and do not follow this
# run's parameters. On eight public cohorts, on which our recipe for tables was developed, each
# model predicts the event by its median time at ε = 1. Scores are means over three folds and five
# draws of noise, and intervals resample both patients and draws.
#
# Our recipe is given either the raw table, or the table with a schema that declares each column's
# bounds and categories. diffprivlib's logistic regression and InterpretML's DP-EBM are given every
# column's exact scale, bounds and categories at no cost in privacy. diffprivlib also gets the best
# of four penalties for each cohort. Its guarantee has no δ, and the others have a δ of 0.00001 or
# less.

# %%
TOOLS = {"plain": "No privacy", "ours": "Ours", "schema": "Ours, with a schema"}
TOOLS |= {"diffprivlib": "diffprivlib", "dp_ebm": "DP-EBM"}
stored = pd.read_csv(files("ehrstudy.study") / "benchmarks" / "private.csv")
cells = stored.set_index(["metric", "cohort", "model"]).value.sort_index()
table = cells["auroc"].unstack()[list(TOOLS)].rename(columns=TOOLS).drop("mean")
for metric in ("expected_over_observed", "calibration_slope"):
    table[f"{plots.spelled('metric', metric)}, ours"] = cells[metric].unstack().ours
caption = "AUROC at ε = 1 on eight public cohorts, and our calibration with no schema."
study.table(table.rename_axis(index="Cohort", columns=None), caption, data=None)

# %%
means = stored.query("cohort == 'mean'").assign(
    cell=lambda t: [*map(tables.interval, t.itertuples())]
)
table = means.pivot(index="model", columns="metric", values="cell").loc[list(TOOLS)].rename(TOOLS)
table = table.set_axis(["Mean AUROC", "Ours less this, paired"], axis=1).rename_axis("Model")
study.table(table, "The mean over those cohorts, with 95% intervals.", data=None)

# %% [markdown]
# ## The answer
#
# The paper's conclusion would be supported if our recipe, too, lost half of the 0.22 in AUROC that
# it reports for logistic regression. The [scorecard](scorecard.ipynb) has that verdict.

# %%
rows = [ours[name, "lr"].judged("claim_unfit", losses[name, "lr"], 0.11) for name in names]
verdicts = study.report(rows, setting=setting["lr"])

# %%
for (name, model), part in judged.groupby(["dataset", "model"], sort=False):
    loss, level, slope = part.itertuples()
    answer = (
        f"it loses {loss.result} of AUROC (**{loss.verdict}**). It expects {level.value:.2f} times "
        f"the deaths that occur (**{level.verdict}**), with a calibration slope of "
        f"{slope.value:.2f} (**{slope.verdict}**)."
    )
    subject = f"{plots.MODEL_NAMES[model]} at ε = {loss.epsilon:.2g} on {plots.DATASETS[name]}"
    study.say(f"{subject}: {answer if pd.notna(loss.value) else 'too few deaths to say.'}")
for (name, label), words in readings.items():
    if "miscalibrated" in words:
        study.say(f"For {display.text(label)} patients on {plots.DATASETS[name]} it is {words}.")
study.close()
