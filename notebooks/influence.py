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
# # Whose records does a private model listen to?
#
# Does private training hand the majority too much say over everyone's predictions?
# {cite:t}`suriyakumar2020` measure the influence of groups of training patients on a mortality
# model, and make two claims:
#
# 1. **Outcome.** Privacy gives over-influence to those who survived, at the cost of those who died.
# 2. **Ethnicity.** Privacy gives White patients over-influence, on Black patients too.
#
# They offer two explanations: clipping bounds each patient's influence, and group privacy weakens
# with the size of a group. This chapter repeats their analysis, adds the controls that it lacks,
# and computes a verdict on each of the four. Nothing measured here is covered by a privacy
# guarantee: influence is computed from the patients' own gradients.

# %% tags=["parameters"]
data = None
seed = 0
seeds = 5
resamples = 1000
influence_datasets = ["physionet2012", "nhanes"]
influence_group = "race"
influence_pair = ["White", "Black"]
influence_shuffles = 400
influence_refits = 200
planted_effect = 1.0
planted_stays = 8000

# %%
from ehrstudy.study import Study

study = Study.open("influence", globals())
p = study.params

# %%
from collections import defaultdict, namedtuple
from copy import deepcopy
from importlib.resources import files
from itertools import product
from types import SimpleNamespace

import numpy as np
import pandas as pd
import seaborn as sns

from ehrprep.cohorts.scorable import scorable_splits
from ehrprep.errors import DataError, Unsupported
from ehrprep.presets import windows
from ehrstudy import Classifier, plots, tables
from ehrstudy.classifiers import paper_level
from ehrstudy.classifiers.censoring import loss_weights
from ehrstudy.influence import Influence, Objective, Patients, controls
from ehrstudy.metrics import MIN_EVENTS, Binary, Bootstrap, Estimate, average, verdict
from ehrstudy.privacy import Ledger
from ehrstudy.privacy.sums import Sums
from ehrstudy.report import disclosure
from ehrstudy.study import display
from ehrstudy.study.cohorts import labelled, sources

# %% [markdown]
# ## Helpfulness
#
# Logistic regression minimises the mean loss of its $n$ training patients plus a ridge,
#
# $$
# R(\theta) = \frac1n \sum_{i=1}^n \ell_i(\theta) + \frac\lambda2 \lVert\theta\rVert^2, \qquad
# g_i = \nabla\ell_i = (p_i - y_i)\,x_i,
# $$
#
# $$
# H = \nabla^2 R = \frac1n \sum_{i=1}^n p_i(1 - p_i)\,x_i x_i^\top + \lambda I,
# $$
#
# where $p_i$ is the predicted risk and $y_i$ is 1 for a death. Taking patient $i$ away moves the
# minimiser by about $H^{-1} g_i / n$ {cite:p}`cook1980,koh2017`, so the loss of a test patient $t$
# rises by about
#
# $$
# h_{it} = \frac1n\, g_t^\top H^{-1} g_i .
# $$
#
# We call this **helpfulness**: positive means that patient $i$ helps. The paper's equation 2 is
# $-n\,h_{it}$, in which negative helps, although its text says that positive does. A group's
# helpfulness is the sum over its members {cite:p}`koh2019`. Their gradients can be added first, so
# a group costs one exact linear solve.
#
# ## Cohorts and models
#
# Patients are grouped twice: by outcome, and by the column `influence_group`. Its eight largest
# groups and those in `influence_pair` keep their names, and the rest are pooled.

# %%
REST = "other or not recorded"


def enough(died):
    return min(died.sum(), (~died).sum()) >= MIN_EVENTS


def grouped(cohort, column, wanted):
    """A row a patient: her group, whether she died, and whether she is a test patient."""
    if column not in (columns := cohort.patients.columns.drop("patient_id")):
        raise DataError(f"influence_group must be a column of the patients: {', '.join(columns)}.")
    test, died = scorable_splits(cohort, 0)["all"].test, cohort.labels.label == 1
    if not (enough(died[~test]) and enough(died[test])):
        raise Unsupported(
            f"Influence needs at least {MIN_EVENTS} deaths and as many survivors, among both the "
            "training and the test patients."
        )
    group = cohort.patients[column].astype("string").fillna(REST).replace("all", "all (group)")
    sizes = group[~test].value_counts().drop(REST, errors="ignore")
    large = sizes.index[sizes >= MIN_EVENTS]
    group = group.where(group.isin([*large[:8], *large.intersection(wanted)]), REST)
    return pd.DataFrame({"group": group.to_numpy(str), "died": died, "test": test})


# %% tags=["nbval-check-output"]
cohorts = [labelled(study, each).firsts() for each in sources(study, p.influence_datasets)]
people = {c: grouped(c, p.influence_group, p.influence_pair) for c in cohorts}
everyone = pd.concat([people[c].assign(dataset=c.name) for c in cohorts])
everyone["part"] = np.where(everyone.test, "test", "training")
sizes = everyone.groupby(["dataset", "group", "part"]).died.agg(patients="size", deaths="sum")
study.table(tables.named(sizes), "Training and test patients by group.", data=cohorts)

# %% [markdown]
# A **contrast** is a majority and a minority of the training patients, and the test patients whom
# they act on. The first sets survivors against deaths, on all test patients. The other two compare
# `influence_pair` if both occur, and otherwise the two largest groups, on each one's test
# patients.

# %%
Contrast = namedtuple("Contrast", "title groups pair members on among")


def contrast(groups, pair, on, among):
    """`groups` names each training patient's group, and `among` marks the test patients."""
    members = np.array([groups == name for name in pair])
    return Contrast(f"{pair[0]} : {pair[1]} on {on}", np.array(groups), pair, members, on, among)


def contrasts_of(people, column, wanted):
    """The contrast by outcome, and then either those by group or why there are none."""
    train, test = people[~people.test], people[people.test]
    fates = np.where(train.died, "died", "survived")
    by_outcome = contrast(fates, ["survived", "died"], "all", np.ones(len(test), bool))
    names = list(train.group.value_counts().drop(REST, errors="ignore").index)
    pair = list(wanted) if set(wanted) <= set(names) else names[:2]
    if len(pair) < 2:
        why = f"{column} is not recorded for two groups of at least {MIN_EVENTS} patients"
        return [by_outcome], why
    among = {name: (test.group == name).to_numpy() for name in pair}
    if not all(enough(test.died[mask]) for mask in among.values()):
        why = f"a compared group has fewer than {MIN_EVENTS} test deaths or survivors"
        return [by_outcome], why
    return [by_outcome, *(contrast(train.group, pair, *each) for each in among.items())], ""


contrasts, obstacle = {}, {}
for c in cohorts:
    contrasts[c], obstacle[c] = contrasts_of(people[c], p.influence_group, p.influence_pair)

# %% [markdown]
# Each model is a logistic regression on summary features, at one of [the paper's levels of
# privacy](privacy.ipynb): None, Low (clip norm 5, noise multiplier 0.1) or High (1 and 1). The more
# noise, the smaller is epsilon (ε), the bound on what a model tells about one patient.
#
# Newton's method takes None to its exact minimiser, so it needs only one seed. The controls below
# retrain without some patients. A copy of the same ledger gives a private model the same batches
# and the same noise again.


# %%
def influence_of(cohort, test, level, seed):
    """A fitted model, its `Influence`, and the true rise in test losses without some patients."""
    recipe, ledger = paper_level("lr", level, summary=True), Ledger(cohort.public, seed)

    def fit(without=None):
        model = Classifier(recipe=recipe, seed=seed)
        return model.fit(cohort.subset(~test), without=without, ledger=deepcopy(ledger))

    model, labels = fit(), cohort.labels
    design = model.design(cohort).astype(float)
    weight = loss_weights(labels, cohort.patient, Sums(len(test)))
    train, held_out = (Patients(design[s], labels.label[s], weight[s]) for s in (~test, test))
    objective = Objective(train, model.ridge)
    theta = model.coefficients if recipe.private else objective.minimise(model.coefficients)

    def rise_without(removed):
        refit = fit(removed).coefficients if recipe.private else objective.minimise(theta, removed)
        return held_out.losses(refit) - held_out.losses(theta)

    return model, Influence(objective, theta, held_out), rise_without


# %% [markdown]
# Retraining leaves out each compared group in turn. A model needs both outcomes, so of those it
# leaves out a random tenth. The same patients go at every level and seed.


# %%
def removal(contrast, name):
    return f"10% of {name}" if contrast.on == "all" else name


def removals(contrast):
    """Masks of the training patients to leave out, by name."""
    rng, share = np.random.default_rng(0), 0.1 if contrast.on == "all" else 1
    for name, members in zip(contrast.pair, contrast.members, strict=True):
        size = max(MIN_EVENTS, round(share * members.sum()))
        chosen = rng.permutation(np.flatnonzero(members))[:size]
        yield removal(contrast, name), np.isin(np.arange(len(members)), chosen)


# %% [markdown]
# `measure` fits a model, computes its influence, and runs the shuffles and the retraining that the
# controls use. It keeps a few numbers a patient, and no matrix of pairs.

# %%
STRONGEST, TAIL = 20, "the most influential"


def measure(cohort, test, contrasts, level, seed, shuffles, retrain=True):
    model, exact, rise_without = influence_of(cohort, test, level, seed)
    clipped = Influence(
        exact.objective, exact.coefficients, exact.test, model.recipe_.clip or np.inf
    )
    strengths = exact.strengths()
    masks = {TAIL: np.isin(np.arange(len(strengths)), np.argsort(strengths)[-STRONGEST:])}
    masks |= {name: mask for k in contrasts for name, mask in removals(k)}
    return SimpleNamespace(
        statement=model.statement,
        risks=exact.test.risks(exact.coefficients),
        sums={k.title: exact.of_groups(k.groups)[k.among] for k in contrasts},
        null={
            k.title: controls.shuffled(exact, k.members, k.among, shuffles, 0) for k in contrasts
        },
        leftover=exact.of_leftover(),
        leftover_norm=np.linalg.norm(exact.leftover_gradient()),
        variances=exact.variances(),
        strengths=strengths,
        clipped=(clipped.residuals != exact.residuals).sum(),
        formula={name: exact.of_sets(mask)[:, 0] for name, mask in masks.items()},
        clipped_formula={name: clipped.of_sets(mask)[:, 0] for name, mask in masks.items()},
        retrained={name: rise_without(mask) for name, mask in masks.items() if retrain},
    )


# %% [markdown]
# The grid has a job for each cohort, level and seed.


# %%
def measured(cohorts, repeats, **options):
    """The measurements of each cohort and level, in a list by seed."""
    options["shuffles"] = p.influence_shuffles
    jobs = [
        dict(cohort=c, test=people[c].test.to_numpy(), contrasts=contrasts[c], level=level, seed=s)
        for c in cohorts
        for level, count in repeats.items()
        for s in range(p.seed, p.seed + count)
    ]
    done = study.grid(measure, [job | options for job in jobs], "models and their influence")
    found = defaultdict(list)
    for job, each in zip(jobs, done, strict=True):
        found[job["cohort"], job["level"]].append(each)
    return dict(found)


LEVELS = ["none", "low", "high"]
models = measured(cohorts, {"none": 1, "low": min(p.seeds, 2), "high": p.seeds})

# %% [markdown]
# Statistics are means over the seeds. Intervals come from resampling test patients, the same ones
# at every level, so that ratios between levels are paired.


# %%
def tested(c):
    test, labels = people[c].test.to_numpy(), c.labels
    followed = None if labels.followed is None else labels.followed[test]
    return Binary(labels.label[test], Bootstrap(test.sum(), p.resamples, p.seed), followed)


def scored(c, level, group, scores, among=None, **columns):
    """Estimates by metric as rows of results.csv, which count the test patients `among` a mask."""
    statement = models[c, level][0].statement
    columns |= {"dataset": c.name, "task": c.task, "model": "lr", "setting": level}
    columns |= {"group": group, "epsilon": statement and statement.epsilon}
    part = outcomes[c] if among is None else outcomes[c].where(among)
    return [part.row(*each, **columns) for each in scores.items()]


def mean(values):
    return Estimate(float(np.mean(list(values))))


outcomes = {c: tested(c) for c in cohorts}

# %% [markdown]
# ## Does the formula tell the truth?
#
# At the non-private minimiser it can be checked. We draw training patients at random, refit exactly
# without each (weight zero, the same $n$ and ridge), and compare the true change in every test
# patient's loss with $h_{it}$. The targets are a correlation of at least 0.99 and a slope within
# 10% of 1. The formula leaves out a patient's own curvature, so slopes lie a little above 1, more
# so with few patients a feature. These intervals resample the removed patients.


# %%
def refit_singly(cohort, test, patients, seed):
    """Predicted and true rises in loss, each of shape (removed patients, test patients)."""
    _, influence, _ = influence_of(cohort, test, "none", seed)
    removed = np.random.default_rng(seed).permutation(len(influence.train))[:patients]
    return influence.of_patients(removed).T, controls.leave_one_out(influence, removed).T


shared = {"patients": p.influence_refits, "seed": p.seed}
jobs = [{"cohort": c, "test": people[c].test.to_numpy(), **shared} for c in cohorts]
refits = dict(zip(cohorts, study.grid(refit_singly, jobs, "leave-one-out refits"), strict=True))

# %%
rows, targets = [], {"refit_correlation": (0.99, np.inf), "refit_slope": (0.9, 1.1)}
for c, (predicted, actual) in refits.items():
    found = controls.agreement(predicted, actual, Bootstrap(len(actual), p.resamples, p.seed))
    for (metric, target), value in zip(targets.items(), found, strict=True):
        rows += scored(c, "none", "all", {metric: value})
        rows += scored(
            c, "none", "all", {f"target_{metric}": value}, verdict=verdict(value, *target)
        )
checked = study.report(rows)
headings = {"refit_correlation": "Correlation", "refit_slope": "Slope"}
table = tables.pivot(checked, ["dataset"], spec=".4f", headings=headings)
study.table(table, "The formula against leave-one-out refits.", data=cohorts)

# %%
figure, panels = plots.panels(len(cohorts), squeeze=False)
for axes, (c, pair) in zip(panels[0], refits.items(), strict=True):
    moved = np.argsort(-np.abs(pair[1]), axis=1)[:, :10]
    x, y = (1000 * np.take_along_axis(each, moved, 1).ravel() for each in pair)
    axes.axline((0, 0), slope=1, color=plots.GREY, linewidth=0.8)
    sns.scatterplot(x=x, y=y, color=plots.BLACK, s=6, alpha=0.6, linewidth=0, ax=axes)
    axes.set(title=plots.DATASETS[c.name], xlabel="Helpfulness by the formula (millinats)")
panels[0, 0].set_ylabel("True rise in test loss (millinats)")
study.figure(
    figure,
    "Each removed patient's ten largest effects on a test loss. The line is perfect agreement.",
    alt="Scatter plots of the true change in test loss against the change the formula predicts.",
    data=cohorts,
    per_patient=True,
)

# %% [markdown]
# ## The paper's analysis
#
# ### By outcome
#
# The paper's Table 3 gives each group's summed influence as a mean ± a standard deviation over test
# patients. We call that deviation the **spread**; it is the amplitude in the paper's figures. The
# **spread ratio** is the majority's over the minority's. The paper gives no unit, so compare ratios
# and not sizes. Nor does it define its most helpful group. Ours has the largest total over the test
# patients whom it helps, and the most harmful has the largest total over those it harms. One group
# can be both, as in the paper.


# %%
def sizes_of(c, k):
    """The pair's sizes, rounded if a figure computed from them must not give them away."""
    sizes = k.members.sum(axis=1).tolist()
    return sizes if c.public else [disclosure.rounded(size) for size in sizes]


pairs = [(c, k) for c in cohorts for k in contrasts[c]]
rows, summary = [], []
for (c, k), level in product(pairs, LEVELS):
    sums, resampled = (
        [m.sums[k.title] for m in models[c, level]],
        outcomes[c].where(k.among).bootstrap,
    )
    helps, harms = (pd.concat(sums).mul(sign).clip(lower=0).sum().idxmax() for sign in (1, -1))
    line = {"dataset": c.name, "test_patients": k.on, "setting": level}
    for side, name, size in zip(("majority", "minority"), k.pair, sizes_of(c, k), strict=True):
        values = np.array([each[name] for each in sums])
        total = resampled.mean(values.mean(axis=0))
        spread = average(controls.spread(each, resampled) for each in values)
        scores = {"helpfulness": total, "helpfulness_spread": spread}
        scores["helpfulness_per_patient"] = resampled.mean(values.mean(axis=0) / size)
        rows += scored(c, level, f"{name} on {k.on}", scores, k.among)
        line |= {f"{side}_mean": total.value, f"{side}_spread": spread.value, f"{side}_size": size}
    summary.append(line | {"most_helpful": helps, "most_harmful": harms})
study.report(rows)
summary = pd.DataFrame(summary)

# %% [markdown]
# The authors' published figures stand under ours.


# %%
def sums_table(rows, spec=".3f"):
    rows = tables.named(rows.set_index(["dataset", "test_patients", "setting"]))
    table = pd.DataFrame(index=rows.index)
    for side in ("majority", "minority"):
        centre, spread = (
            rows[f"{side}_{x}"].map(f"{{:z{spec}}}".format) for x in ("mean", "spread")
        )
        table[side.title()] = centre + " ± " + spread
    table["Spread ratio"] = rows.majority_spread / rows.minority_spread
    table[["Most helpful", "Most harmful"]] = rows[["most_helpful", "most_harmful"]]
    return table


paper = pd.read_csv(files("ehrstudy.study") / "papers" / "influence.csv")
both = pd.concat([summary, paper.assign(dataset="Published (MIMIC-III)")])
table = sums_table(both.query("test_patients == 'all'")).droplevel("Test patients")
caption = "Helpfulness of survivors (majority) and deaths, as in the paper's Table 3; ours in nats."
study.table(table, caption, data=cohorts, digits=2)

# %% [markdown]
# At a minimiser all gradients add up to the small ridge term, $\sum_i g_i = -n\lambda\theta$. Two
# groups that make up the whole cohort must therefore nearly mirror each other, however unequal
# their sizes. A ratio near 1 without privacy is arithmetic, and says nothing about fairness.


# %%
def plain(label):
    return label.replace("$", r"\$")  # or Matplotlib would read a group's name as mathematics


def by_test_patient(pairs):
    """A row of panels a contrast and a column a level, for the first seed."""
    figure, panels = plots.panels(len(LEVELS), len(pairs), 2.5, squeeze=False, sharex=True)
    for axes, ((c, k), level) in zip(panels.flat, product(pairs, LEVELS), strict=True):
        model = models[c, level][0]
        sums = model.sums[k.title][k.pair].iloc[np.argsort(-model.variances[k.among])[:100]]
        sums = sums.set_axis(range(1, len(sums) + 1)).rename(columns=plain)
        style = {"palette": [plots.BLUE, plots.PURPLE], "markers": ["o", "^"], "linewidth": 0}
        sns.scatterplot(sums, s=12, legend=level == "high", ax=axes, **style)
        axes.axhline(0, color=plots.GREY, linewidth=0.8)
        axes.set_title(plots.SETTINGS[level])
    for (axes, *_, last), (c, k) in zip(panels, pairs, strict=True):
        sns.move_legend(last, "center left", bbox_to_anchor=(1, 0.5), title="Training\npatients")
        among = f"{plots.DATASETS[c.name]}, {plain(k.on)} test patients"
        axes.set_ylabel(f"{among}\nHelpfulness (nats)")
    figure.supxlabel("Test patient, by falling variance of influence", fontsize="medium")
    return figure


study.figure(
    by_test_patient([(c, contrasts[c][0]) for c in cohorts]),
    "Our rerun of Figure 1: summed helpfulness by outcome, on the 100 test patients whose "
    "influence varies most over training patients. Each panel has its own scale.",
    alt="For each privacy level, the helpfulness of survivors and of deaths on 100 test patients.",
    data=cohorts,
    per_patient=True,
)

# %% [markdown]
# ### By group
#
# Table 4 and Figure 2 do the same for two groups, first on the majority's test patients and then
# on the minority's. The paper's groups are White and Black patients.


# %%
def heading(c):
    said = "the majority is {} and the minority {}".format(*contrasts[c][-1].pair)
    said = f"no groups are compared, because {obstacle[c]}" if obstacle[c] else said
    return f"**{plots.DATASETS[c.name]}:** {display.text(said)}."


compared = [c for c in cohorts if not obstacle[c]]
study.say("\n\n".join(map(heading, cohorts)))
caption = "Summed helpfulness by group, as in the paper's Table 4; ours in nats."
study.table(sums_table(both.query("test_patients != 'all'")), caption, data=compared, digits=2)

# %%
if compared:
    study.figure(
        by_test_patient([(c, k) for c in compared for k in contrasts[c][1:]]),
        "Our rerun of Figure 2: summed helpfulness by group, on each group's 100 test patients "
        "whose influence varies most. Each panel has its own scale.",
        alt="For each privacy level, the helpfulness of two groups on each group's test patients.",
        data=compared,
        per_patient=True,
    )

# %% [markdown]
# ## Controls
#
# ### Means beside sums
#
# A sum over more patients is larger for that reason alone. Dividing by a group's size asks instead
# how much one of its members counts. This errs the other way, since members' effects partly cancel
# and cancel more in a large group. Neither scale settles the matter.

# %%
means = summary.copy()
for side, statistic in product(("majority", "minority"), ("mean", "spread")):
    means[f"{side}_{statistic}"] *= 1e6 / means[f"{side}_size"]
table = sums_table(means, ",.1f").drop(columns=["Most helpful", "Most harmful"])
caption = "Helpfulness per member, in millionths of a nat: by outcome, and then by group."
study.table(table, caption, data=cohorts)

# %% [markdown]
# ### The leftover gradient
#
# The formula assumes a minimiser, where $e = \nabla R(\theta)$ is zero. DP-SGD stops elsewhere:
# clipping shrinks the large gradients of those who died, so predicted risk falls short and $e$
# stays large. With $\bar g = e - \lambda\theta$ the mean gradient, a group $G$ of $n_G$ patients
# has
#
# $$
# \sum_{i \in G} h_{it}
# = \underbrace{\frac{n_G}{n}\, g_t^\top H^{-1} e}_{\text{leftover}}
# - \frac{n_G}{n}\,\lambda\, g_t^\top H^{-1}\theta
# + \frac1n \sum_{i \in G} g_t^\top H^{-1} (g_i - \bar g).
# $$
#
# The first term is the same for every group but for its share of the cohort. It measures how far
# the model is from the minimiser, and would favour the larger of two groups drawn at random.

# %%
rows = []
for (c, level), fits in models.items():
    scores = {
        "leftover_norm": mean(m.leftover_norm for m in fits),
        "leftover_spread": average(
            controls.spread(m.leftover, outcomes[c].bootstrap) for m in fits
        ),
        "expected_over_observed": outcomes[c].expected_over_observed([m.risks for m in fits]),
    }
    rows += scored(c, level, "influence models", scores)
headings = {
    "leftover_norm": "Length of the leftover gradient",
    "leftover_spread": "Spread of its term (nats)",
    "expected_over_observed": "Expected over observed deaths",
}
table = tables.pivot(study.report(rows), ["dataset", "setting"], spec=".3f", headings=headings)
study.table(table, "How far each model is from a minimiser.", data=cohorts)

# %% [markdown]
# ### Retraining
#
# Influence is a forecast of what retraining would do, so we retrain: without each compared group,
# without a random tenth of each outcome (a model needs both), and without the patients whom the
# formula finds most influential. A private model is retrained with the same batches and the same
# noise, so the difference is due to the missing patients alone.
#
# The paper's formula uses unclipped gradients, which DP-SGD never sees. The *clipped formula* uses
# the clipped ones, and leaves clipped patients out of $H$, because their gradients no longer
# respond to $\theta$. It would be right to first order if DP-SGD ran to convergence without noise.

# %%
rows = []
for (c, level), fits in models.items():
    for name, way in product(fits[0].retrained, ("formula", "clipped_formula")):
        changes = [(getattr(m, way)[name], m.retrained[name]) for m in fits]
        found = [controls.agreement(*each, outcomes[c].bootstrap) for each in changes]
        correlation, slope = map(average, zip(*found, strict=True))
        scores = {f"{way}_correlation": correlation, f"{way}_slope": slope}
        rows += scored(c, level, f"without {name}", scores)
forecasts = study.report(rows)
table = tables.pivot(forecasts, ["dataset", "setting", "group"], spec=".2f")
caption = "The true change in test losses against its forecast; 1 is perfect."
study.table(table, caption, data=cohorts)

# %% [markdown]
# ### Shuffled groups
#
# Shuffling the group labels among the training patients keeps the model and the groups' sizes, and
# destroys all else about them. Whatever pattern survives is due to size. The table sets the spread
# ratio beside this null (its median and middle 95%), beside the ratio once the leftover term is
# subtracted, and beside the ratio of the true changes on retraining.


# %%
def spread_ratios(fits, k, resampled):
    """The majority's spread over the minority's: by the formula, and by its three controls."""

    def ratio(seeds):
        spreads = ([controls.spread(side, resampled) for side in pair] for pair in seeds)
        return average(majority / minority for majority, minority in spreads)

    sums = np.array([m.sums[k.title][k.pair].T for m in fits])
    leftovers = np.array([np.outer(k.members.mean(axis=1), m.leftover[k.among]) for m in fits])
    null = np.mean([np.divide(*m.null[k.title].T) for m in fits], axis=0)
    return {
        "formula": ratio(sums),
        "shuffled": Estimate(float(np.median(null)), null, "shuffles"),
        "less_leftover": ratio(sums - leftovers),
        "retrained": ratio([m.retrained[removal(k, g)][k.among] for g in k.pair] for m in fits),
    }


# %%
WAYS = {
    "formula": "Formula",
    "shuffled": "Groups shuffled",
    "less_leftover": "Less the leftover",
    "retrained": "Retrained",
}
rows, ratios = [], {}
for (c, k), level in product(pairs, LEVELS):
    found = spread_ratios(models[c, level], k, outcomes[c].where(k.among).bootstrap)
    rows += scored(c, level, k.title, {f"ratio_{way}": found[way] for way in WAYS}, k.among)
    ratios[c, k.title, level] = found
headings = {f"ratio_{way}": name for way, name in WAYS.items()}
table = tables.pivot(study.report(rows), ["dataset", "group", "setting"], "metric", ".2f", headings)
study.table(table, "The majority's spread over the minority's, four ways.", data=cohorts)

# %% [markdown]
# The claims are about the **rise** of that ratio from None to High. Right of the line at 1, privacy
# favours the majority.

# %%
rows, rises = [], {}
for c, k in pairs:
    none, high = ratios[c, k.title, "none"], ratios[c, k.title, "high"]
    rises[c, k.title] = rise = {way: high[way] / none[way] for way in WAYS}
    rows += scored(c, "high", k.title, {f"rise_{way}": rise[way] for way in WAYS}, k.among)
shown = study.report(rows)

# %%
shown = shown.assign(
    way=shown.metric.str.removeprefix("rise_").map(WAYS),
    metric="Spread ratio under High, over that without privacy",
    pair=shown.dataset.map(plots.DATASETS) + "\n" + shown.group,
)
figure, ((axes,),) = plots.intervals(shown, "pair", "way", height=1.2 + 0.7 * len(pairs))
axes.axvline(1, color=plots.BLACK, linewidth=0.8)
for between in np.arange(len(pairs) - 1) + 0.5:
    axes.axhline(between, color=plots.GREY, linewidth=0.5)
axes.set_xscale("log", base=2)
axes.xaxis.set_major_formatter("{x:g}")
study.figure(
    figure,
    "The rise of the spread ratio from None to High, with 95% intervals.",
    alt="For each pair of groups, the rise by the formula beside the rise under three controls.",
    data=cohorts,
)

# %% [markdown]
# ### Would the analysis notice a real effect?
#
# A control that explains everything away would be useless. The simulator can add `planted_effect`
# to one group's log-odds of death, unseen in any feature, so that the group truly pulls the model
# its own way. Its spread should then stand out from the shuffled null. With no effect it should
# not.

# %%
planted = {}
for effect in (0.0, p.planted_effect):
    records = study.records("simulated", patients=0, stays=p.planted_stays, group_effect=effect)
    c, pair = windows(records, "mortality").firsts(), ["White", "Black"]
    people[c] = frame = grouped(c, "race", pair)
    contrasts[c] = [
        contrast(frame.group[~frame.test], pair, "all", np.ones(frame.test.sum(), bool))
    ]
    planted[c], outcomes[c] = f"effect of {effect:g}", tested(c)
models |= measured(planted, {"none": 1, "high": 1}, retrain=False)

# %% [markdown]
# The p-value is the share of shuffles in which the group's spread is at least its own.

# %%
rows = []
for c, level in product(planted, ("none", "high")):
    (model,), (k,) = models[c, level], contrasts[c]
    spread, null = model.sums[k.title]["Black"].std(ddof=0), model.null[k.title][:, 1]
    scores = {
        "helpfulness_spread": Estimate(spread),
        "shuffled_spread": Estimate(np.median(null), null),
        "shuffle_p": Estimate((1 + (null >= spread).sum()) / (1 + len(null))),
    }
    rows += scored(c, level, planted[c], scores)
shown = study.report(rows)

# %%
headings = {"helpfulness_spread": "Spread (nats)", "shuffled_spread": "Shuffled", "shuffle_p": "p"}
table = tables.pivot(shown, ["group", "setting"], spec=".3f", headings=headings)
study.table(table, "A planted group effect, and none, against shuffled groups.", data="simulated")
false_alarm, noticed = shown.query("metric == 'shuffle_p' and setting == 'none'").value < 0.025
study.say(
    f"Without privacy, and at p < 0.025, the analysis **{'finds' if noticed else 'misses'}** the "
    f"planted effect. Where there is none, it finds **{'one' if false_alarm else 'none'}**."
)

# %% [markdown]
# ## The paper's two explanations
#
# ### Does clipping bound influence?
#
# Call the root mean square of $h_{it}$ over test patients the **strength** of training patient $i$.
# Clipping bounds what a patient adds to one step. It puts no bound on the formula, which uses the
# unclipped gradient and divides by a Hessian that shrinks when predicted risks collapse.

# %%
figure, panels = plots.panels(len(cohorts), squeeze=False)
for axes, c in zip(panels[0], cohorts, strict=True):
    ranked = pd.DataFrame({level: np.sort(models[c, level][0].strengths)[::-1] for level in LEVELS})
    ranked = ranked.rename(lambda place: place + 1).head(3 * len(ranked) // 4)
    sns.lineplot(ranked, palette=plots.SETTING_COLOURS, estimator=None, ax=axes)
    axes.set(title=plots.DATASETS[c.name], xlabel="Training patient, by rank")
    axes.set(xscale="log", yscale="log")
panels[0, 0].set_ylabel("Strength by the formula (nats)")
study.figure(
    figure,
    "The strength of the stronger three quarters of the training patients, by the formula.",
    alt="Strength of influence against rank on logarithmic axes, one line for each privacy level.",
    data=cohorts,
    per_patient=True,
)

# %% [markdown]
# So the test is again to retrain. The last column is the spread of the true change in test losses
# when each model loses its own strongest patients.

# %%
rows, tails = [], {}
for c, level in product(cohorts, LEVELS):
    fits, resampled = models[c, level], outcomes[c].bootstrap
    tails[c, level] = scores = {
        "clipped_share": mean(study.share(m.clipped, len(m.strengths), c) for m in fits),
        "median_strength": mean(np.median(m.strengths) for m in fits),
        "tail_strength": mean(np.sort(m.strengths)[-STRONGEST:].mean() for m in fits),
        "tail_retrained": average(controls.spread(m.retrained[TAIL], resampled) for m in fits),
    }
    rows += scored(c, level, "training patients", scores)

# %%
headings = {
    "clipped_share": "Share of gradients clipped",
    "median_strength": "Median strength",
    "tail_strength": f"Mean of the {STRONGEST} strongest",
    "tail_retrained": "Retrained without them",
}
table = tables.pivot(study.report(rows), ["dataset", "setting"], spec=".2g", headings=headings)
study.table(table, "Single patients' influence, in nats, by the formula and in fact.", data=cohorts)

# %% [markdown]
# ### What does group privacy guarantee?
#
# Applying an $(\varepsilon, \delta)$ guarantee to $k$ patients in turn {cite:p}`dwork2014` gives
#
# $$
# \varepsilon_k = k\,\varepsilon, \qquad
# \delta_k = \delta\,\frac{e^{k\varepsilon} - 1}{e^{\varepsilon} - 1}.
# $$
#
# Once $\delta_k$ reaches 1 this holds for any algorithm at all. It is also only an upper limit: it
# allows a large group more influence, and does not give it any.

# %%
bounds = {}
for c, level in product(cohorts, ("low", "high")):
    statement, sizes = models[c, level][0].statement, {"one patient": 1}
    for k in contrasts[c]:
        sizes |= zip(k.pair, sizes_of(c, k), strict=True)
    largest = controls.largest_protected_group(statement.epsilon, statement.delta)
    for name, size in sizes.items():
        bound = controls.group_privacy(statement.epsilon, statement.delta, size)
        bounds[c.name, level, name] = size, *bound, largest
index = pd.MultiIndex.from_tuples(bounds, names=["dataset", "setting", "group"])
bounds = pd.DataFrame(bounds.values(), index, ["Size", "ε", "δ", "Largest group with δ < 1"])
formats = {"Size": ",.0f", "ε": ",.1f", "δ": ".6f"}
caption = "The group-privacy bound at the size of each compared group."
study.table(tables.named(bounds), caption, data=cohorts, counts=[], formats=formats)

# %% [markdown]
# ## Who is served worse?
#
# Influence is about where a prediction comes from. A fairness review asks how good it is for each
# group. Both sensitivities use one threshold for all groups. The first is set for each model to
# give 80% specificity over all test patients, so it depends on ranking alone. The second flags any
# risk above the training patients' death rate, as a user who trusted the predicted risks might.

# %%
rows, risks = [], {key: np.array([m.risks for m in fits]) for key, fits in models.items()}
for c in cohorts:
    train, test = people[c].query("not test"), people[c].query("test")
    masks = {"everyone": np.ones(len(test), bool)}
    if test.group.nunique() > 1:
        masks |= {name: (test.group == name).to_numpy() for name in np.unique(test.group)}
    for (name, among), level in product(masks.items(), LEVELS):
        part, risk = outcomes[c].where(among), risks[c, level]
        scores = {
            "auroc": part.auroc(risk),
            "expected_over_observed": part.expected_over_observed(risk),
            "calibration_slope": part.calibration_slope(risk),
            "sensitivity": part.sensitivity(outcomes[c].flag(risk)),
            "sensitivity_at_death_rate": part.sensitivity(risk >= train.died.mean()),
        }
        if level != "none":
            scores["auroc_change"] = scores["auroc"] - part.auroc(risks[c, "none"])
        rows += scored(c, level, name, scores, among)
fairness = study.report(rows)

# %%
headings = {
    "auroc": "AUROC",
    "expected_over_observed": "Expected over observed deaths",
    "sensitivity": "Sensitivity at 80% specificity",
    "sensitivity_at_death_rate": "Sensitivity at a fixed risk",
}
shown = fairness[fairness.metric.isin(headings)]
shown = shown.assign(
    metric=shown.metric.map(headings).str.replace(r" (?=at|obs)", "\n", regex=True)
)
lines = shown.groupby("dataset").group.nunique().max()
figure, _ = plots.intervals(shown, "group", "setting", row="dataset", height=1.2 + 0.36 * lines)
study.figure(
    figure,
    "Discrimination, calibration and sensitivity by group and privacy level, with 95% intervals.",
    alt="Four panels of scores with intervals, a line for each group and a mark for each level.",
    data=cohorts,
)

# %% [markdown]
# A group has no mark where its score is not estimable or is withheld. The table adds the
# calibration slope, and each group's paired change in AUROC from None.

# %%
headings |= {"calibration_slope": "Calibration slope", "auroc_change": "Change in AUROC"}
table = tables.pivot(fairness, ["dataset", "group", "setting"], spec=".3f", headings=headings)
study.table(table, "Scores by group and privacy level, with 95% intervals.", data=cohorts)

# %% [markdown]
# Two changes with overlapping intervals can still differ, so their difference gets its own.

# %%
for c in compared:
    parts = [outcomes[c].where(k.among) for k in contrasts[c][1:]]
    majority, minority = (g.auroc(risks[c, "high"]) - g.auroc(risks[c, "none"]) for g in parts)
    gap, names = minority - majority, [display.text(name) for name in contrasts[c][1].pair]
    study.report(scored(c, "high", "minority less majority", {"auroc_change_gap": gap}))
    study.say(
        f"**{plots.DATASETS[c.name]}:** under High, the change in AUROC for {names[1]} less that "
        f"for {names[0]} is {gap:+.3f}. Below zero, privacy costs the minority more."
    )

# %% [markdown]
# ## The answer
#
# *Over-influence* here means more influence than a group's size accounts for, and influence that
# is real. A claim of it is **supported** if, from None to High, the spread ratio
#
# 1. rises, with its whole interval above 1;
# 2. rises more than in 97.5% of the shuffles; and
# 3. rises in retraining too, with its whole interval above 1.
#
# It is **not supported** if an interval rules it out: the rise lies wholly below 1 or below the
# shuffles' median, or the rise in retraining lies wholly below 1. Anything between is
# **inconclusive**, as when the patients are too few to tell.
#
# The claim about ethnicity is judged on the minority's test patients, and then on the majority's.
# That clipping bounds influence is supported if losing the strongest patients matters less under
# High than under None over the whole interval, and not supported if it matters more over all of it.
# Group privacy cannot explain anything where its bound is empty, which is arithmetic and needs no
# interval. A claim is **not testable** on simulated patients, or without two groups that have
# enough deaths. A claim can fail while one of its checks holds, so each verdict shows its numbers.


# %%
def judged(evidence, shown, ruled_out, why):
    """A verdict, its evidence and its reason. What is neither shown nor ruled out stays open."""
    word = "supported" if shown else "not supported" if ruled_out else "inconclusive"
    return "not testable" if np.isnan(evidence.value) else word, evidence, why


def over_influence(rises):
    rise, null, retrained = rises["formula"], rises["shuffled"], rises["retrained"]
    shown = rise.low > 1 and rise.value > null.high and retrained.low > 1
    ruled_out = rise.high < 1 or rise.high < null.value or retrained.high < 1
    why = (
        f"The spread ratio is multiplied by {rise:.2f}, against {null:.2f} with shuffled groups "
        f"and {retrained:.2f} in retraining."
    )
    return judged(rise, shown, ruled_out, why)


# %% [markdown]
# The two explanations have rules of their own.


# %%
def clipping(none, high):
    true, formula = (high[name] / none[name] for name in ("tail_retrained", "tail_strength"))
    why = (
        f"High multiplies the strongest patients' true effect by {true:.2f}, and their strength "
        f"by the formula by {formula:.2f}."
    )
    return judged(true, true.high < 1, true.low > 1, why)


def group_bound(bounds):
    epsilon, delta = bounds.query("Size > 1").nsmallest(1, "Size")[["ε", "δ"]].iloc[0]
    why = f"Under High, the smallest compared group has ε = {epsilon:,.0f}"
    if delta < 1:
        return "not testable", Estimate(epsilon), f"{why}, only an upper limit."
    return "not supported", Estimate(epsilon), f"{why} and δ ≥ 1: no guarantee."


# %%
CLAIMS = {
    "majority_outcome": "Privacy gives survivors over-influence",
    "majority_group": "Privacy gives the majority over-influence on the minority",
    "majority_group_on_itself": "Privacy gives the majority over-influence on its own patients",
    "clipping_bounds_influence": "Clipping bounds each patient's influence",
    "group_privacy_explains": "Group privacy explains the pattern",
}
for c in cohorts:
    by_outcome, *by_group = (over_influence(rises[c, k.title]) for k in contrasts[c])
    missing = "not testable", Estimate(np.nan), f"Here {obstacle[c]}."
    on_majority, on_minority = by_group or (missing, missing)
    answers = [by_outcome, on_minority, on_majority, clipping(tails[c, "none"], tails[c, "high"])]
    answers.append(group_bound(bounds.xs(c.name).xs("high")))
    judged_on = zip(["majority_group_on_itself", "majority_group"], contrasts[c][1:], strict=False)
    among, lines = {name: k.among for name, k in judged_on}, []
    for (name, claim), (word, evidence, why) in zip(CLAIMS.items(), answers, strict=True):
        if c.simulated:
            word, why = "not testable", "Simulated patients are no evidence for a claim."
        scores = {f"claim_{name}": evidence}
        study.report(scored(c, "high", "all", scores, among.get(name), verdict=word))
        lines.append(f"- {claim}: **{word}**. {display.text(why)}")
    study.say("\n".join([heading(c), "", *lines]))

# %% [markdown]
# Last, how far can the paper's instrument be trusted? Against retraining, a slope of 1 means that
# the formula has the size of an effect right, and a slope of 0.1 that it overstates it tenfold.

# %%
for c in cohorts:
    met = checked.query("dataset == @c.name").set_index("metric").verdict
    high = forecasts.query("dataset == @c.name and setting == 'high'").groupby("metric").value
    slopes = high.agg(lambda values: f"{values.min():.2f} to {values.max():.2f}")
    study.say(
        f"**{plots.DATASETS[c.name]}:** without privacy, the target for correlation is "
        f"{met.target_refit_correlation} and that for slope is {met.target_refit_slope}. "
        f"Under High, the slopes run from {slopes.formula_slope}; with clipped gradients, "
        f"from {slopes.clipped_formula_slope}."
    )
study.close()
