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
# # What does privacy cost a clinical prediction?
#
# {cite:t}`suriyakumar2020` trained three kinds of model on intensive-care records with
# differentially private stochastic gradient descent (DP-SGD). At their strongest level of privacy,
# which they call High, the prediction of death fell to little better than chance. This chapter
# repeats their experiment on open data. It adds calibration, which they did not measure and which
# turns out to matter.

# %% tags=["parameters"]
data = None
seed = 0
seeds = 5
network_seeds = 3
resamples = 1000
privacy_datasets = ["physionet2012", "nhanes", "simulated"]
tasks = ["mortality", "long_stay", "intervention"]
networks = ["grud", "cnn"]
periods = 6
effort = 1.0
clip = 1.0
noise = 1.0
delta = None

# %%
from ehrstudy.study import Study

study = Study.open("privacy", globals())
p = study.params

# %%
from importlib.resources import files

import numpy as np
import pandas as pd
from matplotlib.ticker import MaxNLocator

from ehrprep.cohorts.cohort import Table
from ehrprep.cohorts.scorable import scorable_splits
from ehrprep.errors import Unsupported
from ehrprep.presets import windows
from ehrstudy import Classifier, plots, tables
from ehrstudy.backend import tf
from ehrstudy.classifiers import LEVELS, default_recipe, paper_level
from ehrstudy.classifiers.layout import Layout
from ehrstudy.evaluation import compare
from ehrstudy.metrics import Estimate
from ehrstudy.privacy import Charge, Ledger, Mechanism, accounting
from ehrstudy.study.cohorts import labelled, sources
from ehrstudy.training import Layers, Poisson, Schedule, as_tensors, train

# isort: split
from tensorflow_privacy import VectorizedDPKerasSGDOptimizer

# %% [markdown]
# ## The mechanism
#
# Training is $(\varepsilon, \delta)$-differentially private {cite:p}`dwork2006` if, for any two
# cohorts $D$ and $D'$ that differ by one patient and any set $S$ of possible models,
#
# $$
# \Pr[\text{train}(D) \in S] \le e^{\varepsilon} \Pr[\text{train}(D') \in S] + \delta .
# $$
#
# So **epsilon** (ε) limits what a model can tell about any one patient, and smaller is more
# private. At ε = 1, no conclusion becomes more than 2.7 times as likely because she is in the
# cohort. At ε = 10 that factor is 22,000. **Delta** (δ) is a small allowance for exceptions to this
# limit.
#
# DP-SGD {cite:p}`abadi2016` takes each patient into a step's batch $B$ with probability $q$. It
# shrinks the patient's gradient $g_i$ to length at most $C$, and adds Gaussian noise to the sum:
#
# $$
# \tilde g = \frac{1}{q\,\tilde n} \Big( \sum_{i \in B} g_i \min\big(1, C / \lVert g_i \rVert\big)
#   + \mathcal{N}(0, \sigma^2 C^2 I) \Big) .
# $$
#
# The guarantee protects a whole patient, as it protects a whole user in {cite:t}`mcmahan2018`. So
# $g_i$ sums the gradients of all her time windows, and is clipped once. Even the number of
# patients, $\tilde n$, has noise added and counts against the {term}`privacy budget`. With the
# noise off, the clipped sum is easy to check by hand.

# %% tags=["nbval-check-output"]
gradients = np.array([[3.0, 4.0], [0.0, 0.5]])
clipped = Ledger(public=True, seed=0).release("example", gradients, clip=1.0, noise=0.0)
study.say(f"Gradients (3, 4) and (0, 0.5), clipped to 1, sum to {tuple(clipped.round(2))}.")

# %% [markdown]
# The paper names three levels of $(C, \sigma)$: no privacy, **Low** and **High**. They are settings
# and not guarantees. Their ε depends on $q$ and on the number of steps, which the paper does not
# give, so the last columns are for one example. The parameters `clip` and `noise` set High, and
# their defaults are the paper's.

# %% tags=["nbval-check-output"]
levels = pd.DataFrame(
    LEVELS | {"high": (p.clip, p.noise)}, ["Clip norm", "Noise multiplier"], dtype=float
).T.rename_axis("setting")
example = [Charge("", each, 0.01, 2000) for each in levels["Noise multiplier"].fillna(0)]
levels[["ε", "Accountant"]] = [accounting.epsilon([charge], 1e-5) for charge in example]
caption = "The paper's Table 1, with ε at δ = 0.00001 for 2,000 steps that each sample 1%."
ways = {"PLD": "privacy-loss distributions", "RDP": "Rényi", "none": "none"}
levels = levels.assign(ε=levels["ε"].map(tables.epsilon), Accountant=levels.Accountant.map(ways))
study.table(tables.named(levels), caption, data=None, digits=1)

# %% [markdown]
# Low's ε is so large that it promises nothing. (It is an upper bound, from Rényi differential
# privacy {cite:p}`mironov2017`.) Of the paper's levels, only High is private in any useful sense.
#
# ## Tasks and patients
#
# The tasks are death, a long stay, and whether an intervention starts, stops, stays on or stays off
# six hours from now. [The first chapter](preprocessing.ipynb) defines them for each source. On
# PhysioNet 2012, ventilation stands in for the paper's vasopressors. Where the records have true
# years, each year is predicted by a model of the years before it, as in the paper and in
# {cite:t}`nestor2019`. A table of your own has one task, its question, which is set beside the
# paper's results for death.

# %% tags=["nbval-check-output"]
cohorts, splits, left_out, whole_stays = {}, {}, [], {}
for records in sources(study, p.privacy_datasets):
    whole_stays[records.name] = records.protocol and not records.protocol.recorded_hours
    for task in [records.task] if isinstance(records, Table) else p.tasks:
        try:
            cohort = labelled(study, records, task)
            splits[records.name, task] = scorable_splits(cohort, p.periods)
            cohorts[records.name, task] = cohort
        except Unsupported as reason:
            left_out.append(f"- {plots.DATASETS[records.name]}, left out: {reason}")
if not cohorts:
    raise Unsupported(" ".join(left_out))
study.say("\n".join(left_out) or "Every task can be run on these records.")

# %% tags=["nbval-check-output"]
names, sizes = list(dict.fromkeys(name for name, _ in cohorts)), {}
for key, cohort in cohorts.items():
    test = cohort.subset(np.any([each.test for each in splits[key].values()], axis=0))
    sizes[key] = {
        "patients": len(test.patients),
        "events": test.labels.label[test.scored].sum() if len(test.classes) == 2 else None,
        "variables": str(len(cohort.predictors if isinstance(cohort, Table) else cohort.variables)),
        "test sets": str(len(splits[key])),
    }
sizes = pd.DataFrame(sizes.values(), pd.MultiIndex.from_tuples(sizes, names=["dataset", "task"]))
study.table(tables.named(sizes.convert_dtypes()), "Test patients of each task.", data=names)

# %% [markdown]
# ## The paper's experiment
#
# Each task gets logistic regression and one network: GRU-D {cite:p}`che2018` for the outcomes of a
# stay, and a convolutional network {cite:p}`suresh2017` for interventions. All use batches of 64. A
# learning rate that suits one level cripples another, so each level has its own, chosen with equal
# effort on development patients. Where whole stays are recorded, one patient can have hundreds of
# windows, and unclipped logistic regression needs a tenth of the rate that suits PhysioNet's 48
# hours.


# %%
def at_level(level, model, cohort):
    recipe = paper_level(model, level, cohort.length == 1, cohort.task, whole_stays[cohort.name])
    if level == "high":
        recipe = recipe.at_level(p.clip, p.noise)
    return Classifier(recipe=recipe.but(delta=p.delta).with_effort(p.effort))


def seeds_for(model, cohort):
    repeats = p.seeds if model == "lr" else min(p.seeds, p.network_seeds)
    return range(p.seed, p.seed + (1 if cohort.simulated else repeats))


# %% [markdown]
# Every fit is repeated over seeds, except on simulated records. `compare` fits each model on each
# split with each seed, and pools its predictions for the test patients.

# %%
plan = {}
for (name, task), cohort in cohorts.items():
    network = "cnn" if task == "intervention" else "grud"
    for model in ["lr", network] if network in p.networks and cohort.length > 1 else ["lr"]:
        tests = cohort, splits[name, task], seeds_for(model, cohort)
        for level in LEVELS:
            plan[name, task, model, level] = at_level(level, model, cohort), *tests
arms = compare(plan, p.resamples, grid=study.grid)

# %%
METRICS = ["auroc", "auprc", "expected_over_observed", "calibration_slope"]
CELL = ["dataset", "task", "model"]
scores = study.report(row for key, arm in arms.items() for row in arm.rows(METRICS, setting=key[3]))
overall = scores[scores.group == "all"]

# %% [markdown]
# The table sets our AUROC beside the published one, which is from MIMIC-III. Only the pattern
# across levels can be compared, because the patients and some of the definitions differ.

# %%
paper = pd.read_csv(files("ehrstudy.study") / "papers" / "privacy.csv")
paper = pd.concat([paper, paper.query("task == 'mortality'").assign(task="outcome")])
both = overall[overall.metric == "auroc"].merge(
    paper, on=["task", "model", "setting"], suffixes=("", "_paper")
)
spent = both[["epsilon", "epsilon_paper"]].map(
    lambda e: f" (ε = {tables.epsilon(e)})" * (e < np.inf)
)
both["ours"] = (both.value.map("{:.3f}".format) + spent.epsilon).mask(
    both.value.isna(), "not estimable"
)
both["published"] = both.auroc.map("{:.2f}".format) + spent.epsilon_paper
table = both.pivot_table(["ours", "published"], CELL, "setting", "first", sort=False)
table = pd.DataFrame(
    {
        f"{plots.SETTINGS[level]}: {who}": table[who, level]
        for level in LEVELS
        for who in ("ours", "published")
    }
)
study.table(tables.named(table), "AUROC at each level, as in the paper's Table 2.", data=names)

# %% [markdown]
# ## What AUROC does not show
#
# AUROC asks only whether patients are ranked in the right order. A clinician also needs the risk
# itself to be right, which two numbers check. Expected over observed events is below 1 if the risks
# are too low on average. The {term}`calibration slope` is below 1 if the risks are too far apart,
# and above 1 if they are too close together. Both should be 1. For interventions, each figure is
# the mean over the four classes.

# %%
caption = "Discrimination and calibration of every model, with 95% intervals over test patients."
study.table(tables.pivot(overall, [*CELL, "setting"]), caption, data=names)

# %%
task = overall.task.iloc[0]
shown = overall[(overall.task == task) & overall.metric.isin(["auroc", "expected_over_observed"])]
shown = shown.assign(
    fit=shown.dataset.map(plots.DATASETS) + "\n" + shown.model.map(plots.MODEL_NAMES)
)
figure, panels = plots.intervals(shown, "fit", hue="setting", height=3.2)
panels[0, 1].axvline(1, color=plots.GREY, linewidth=1)
caption = (
    f"Ranking (left) and level of risk (right) at each level, for {plots.spelled('task', task)}."
)
alt = "Dots with intervals for each model and privacy level."
study.figure(figure, caption, alt=alt, data=names)

# %% [markdown]
# A mean over classes flatters an intervention model: that a treatment stays on, or stays off, is
# easy to foresee. Onset is the class that a clinician would act on.

# %%
by_class = scores[(scores.task == "intervention") & (scores.group != "all")]
if by_class.empty:
    study.say("These records have no intervention task.")
else:
    table = tables.pivot(by_class, ["dataset", "model", "group", "setting"])
    table = table.sort_index(level=[0, 1, 2], sort_remaining=False)
    table = table.rename(index=lambda name: name.replace("_", " "), level="Group")
    study.table(table, "Each intervention class against the rest.", data=by_class.dataset.unique())

# %% [markdown]
# ## Years and seeds
#
# The paper fits one model a year, and reports the standard deviation over years. That mixes two
# things: how much years differ, and how much one fit differs from the next. Here they are
# separated. One figure is the standard deviation of AUROC over seeds within a year. The other is
# that over years, after averaging the seeds, and it includes the chance variation in each year's
# few events.

# %%
rows, spreads = [], {}
for key, arm in compare(
    plan, resamples=0, grid=study.grid
).items():  # the same fits, from the cache
    each = [arm.seed(n) for n in range(len(arm.risks))]
    auroc = pd.DataFrame({y: [one.fold(y).score("auroc").value for one in each] for y in arm.folds})
    spreads[key] = {"over seeds": auroc.std().mean(), "over years": auroc.mean().std()}
    for year, value in auroc.mean().drop("all", errors="ignore").items():
        rows.append(arm.fold(year).row("auroc", Estimate(value), setting=key[3], group=str(year)))
    for n, value in auroc.mean(axis=1).items():
        rows.append(arm.row("auroc", Estimate(value), setting=key[3], group=f"seed {p.seed + n}"))
apart = study.report(rows)

# %%
spreads = pd.DataFrame(spreads).T.rename_axis([*CELL, "setting"])
spreads = spreads.unstack(sort=False)
spreads.columns = [f"{plots.SETTINGS[level]}: {over}" for over, level in spreads.columns]
study.table(tables.named(spreads), "Standard deviation of AUROC.", data=names, counts=[])

# %%
yearly = apart[apart.group.str.isdigit() & (apart.model == "lr") & (apart.task == task)]
if yearly.empty:
    study.say("These records have no true years of care.")
else:
    yearly = yearly.assign(test_year=yearly.group.astype(int))
    figure, panels = plots.intervals(yearly, "test_year", hue="setting", row="dataset", height=2.6)
    for axes in panels.flat:
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    caption = f"Logistic regression for {plots.spelled('task', task)}, trained on the years before."
    alt = "One line over the years for each level."
    study.figure(figure, caption, alt=alt, data=yearly.dataset.unique())

# %% [markdown]
# ## How good can a model be without privacy?
#
# Privacy would look cheap if it were compared with a weak model. So here are our best models of
# death without privacy: logistic regression and boosted trees on a few summaries of each variable,
# and GRU-D with early stopping.

# %%
plan = {}
for (name, task), cohort in cohorts.items():
    if task in ("mortality", "outcome"):
        tests, few = (cohort, splits[name, task]), seeds_for("boosting", cohort)
        ridge = Classifier(recipe=default_recipe("lr"))
        plan[name, "lr"] = ridge, *tests, [p.seed]  # it has one optimum
        plan[name, "boosting"] = Classifier("boosting"), *tests, few
        if "grud" in p.networks and cohort.length > 1:
            recipe = default_recipe("grud").with_effort(p.effort)
            plan[name, "grud"] = Classifier(recipe=recipe), *tests, few
best = compare(plan, p.resamples, grid=study.grid)

# %%
rows = [row for arm in best.values() for row in arm.rows(METRICS, setting="default")]
if rows:
    table = tables.pivot(study.report(rows), ["dataset", "model"])
    study.table(table, "Our best models without privacy.", data=names)

# %% [markdown]
# On PhysioNet's set C we hold them to an AUROC of 0.86 for logistic regression and GRU-D, and of
# 0.87 for the best of the three.

# %%
held = {model: arm for (name, model), arm in best.items() if name == "physionet2012"}
auroc = {model: arm.score("auroc") for model, arm in held.items()}
rows = [held[m].judged("target_auroc", auroc[m], 0.86) for m in held if m != "boosting"]
if held:
    top = max(held, key=lambda model: auroc[model].value)
    rows.append(held[top].judged("target_best_auroc", auroc[top], 0.87))
    wording = {"target_auroc": "{model}", "target_best_auroc": "The best"}
    study.say(tables.verdicts(study.report(rows, setting="default"), wording))

# %% [markdown]
# ## Is this the DP-SGD of TensorFlow Privacy?
#
# Our step adds its noise through a TensorFlow Privacy query, to which it hands its own random
# draws. It finds each patient's gradient norm without forming the gradient. For a layer with inputs
# $A$ and output gradients $G$, one row for each of the patient's hours, $\lVert A^\top G \rVert^2 =
# \sum (A A^\top) \odot (G G^\top)$. The stock optimiser forms every gradient; the shortcut extends
# {cite:t}`goodfellow2015`. It also shuffles where the accountant assumes sampling, so the two are
# compared on whole batches of simulated patients. Both functions take ten steps of plain SGD from
# the same weights.


# %%
def our_steps(network, data, start, count, recipe, seed):
    batches = Poisson(np.arange(count + 1), 1.0, count)
    schedule = Schedule(10, recipe.learning_rate, momentum=0.0)
    private = {"mechanism": Mechanism(recipe.clip, recipe.noise), "ledger": Ledger(True, seed)}
    return train(network, data, batches, schedule, start=start, **private).weights


def stock_steps(network, data, start, count, recipe, seed):
    tf.random.set_seed(seed)
    weights = {name: tf.Variable(value, dtype=tf.float32) for name, value in start.items()}
    optimiser = VectorizedDPKerasSGDOptimizer(  # with one patient in each microbatch
        l2_norm_clip=recipe.clip, noise_multiplier=recipe.noise, learning_rate=recipe.learning_rate
    )

    def losses():  # one for each patient, so that the optimiser clips each
        return network.loss(Layers(weights), data, tf.range(count)[:, None], None)[:, 0]

    @tf.function(autograph=False)
    def step():
        optimiser.minimize(losses, list(weights.values()))

    for _ in range(10):
        step()
    return weights


# %%
def movement(steps, cohort, recipe, seed):
    """How far `steps` moves all the weights, as one flat vector."""
    layout = Layout.of(cohort.select(cohort.variables, cohort.static_names), recipe)
    data = layout.tensors() | as_tensors({"label": cohort.label, "ridge": 0.0})
    start = layout.network.initial_weights(np.random.default_rng(seed))
    end = steps(layout.network, data, start, len(cohort.label), recipe, seed)
    return np.concatenate([np.ravel(end[name] - start[name].astype("f")) for name in start])


# %%
few = windows(study.records("simulated", patients=0, stays=200), "mortality")
recipe, quiet, noisy = paper_level("lr", "high").but(learning_rate=0.01), {}, {}
for way, steps in {"ours": our_steps, "stock": stock_steps}.items():
    shared = {"steps": steps, "cohort": few, "seed": p.seed}
    jobs = [shared | {"recipe": recipe.but(noise=each)} for each in (0.0, 1.0)]
    quiet[way], noisy[way] = (study.fit(movement, **job) for job in jobs)
gap = np.linalg.norm(quiet["ours"] - quiet["stock"]) / np.linalg.norm(quiet["stock"])
due = 0.01 * np.sqrt(10) / len(few.label)
measured = {way: np.std(noisy[way] - quiet[way]) / due for way in noisy}

# %%
rows = [{"group": way, "metric": "noise_over_accounted", "value": v} for way, v in measured.items()]
rows.append({"metric": "gap_to_stock_optimiser", "value": gap})
study.report(rows, dataset="simulated", task="mortality", model="lr", setting="high")
study.say(
    f"Without noise, the two sets of weights differ by {1e6 * gap:.2f} millionths after ten steps. "
    f"With it, they scatter by {measured['ours']:.2f} (ours) and {measured['stock']:.2f} (stock) "
    "times the standard deviation that the accountant assumes."
)

# %% [markdown]
# ## The answer
#
# The paper's claim is that High costs the prediction of death a great deal. We count it as
# supported where the whole interval of the loss in AUROC lies above half the published loss, and
# as not supported where it lies below. Simulated records cannot test it.

# %%
printed = paper.set_index(["task", "model", "setting"]).auroc
rows = []
for (name, task, model, level), high in arms.items():
    if level == "high":
        loss = arms[name, task, model, "none"].score("auroc") - high.score("auroc")
        theirs = printed[task, model, "none"] - printed[task, model, "high"]
        rows.append(high.judged("claim_utility_falls", loss, theirs / 2, setting="high"))
losses = study.report(rows)

# %%
level = overall[overall.metric == "expected_over_observed"].set_index([*CELL, "setting"]).value
for row in losses.itertuples():
    cell = row.dataset, row.task, row.model
    theirs = printed[row.task, row.model, "none"] - printed[row.task, row.model, "high"]
    answer = (
        f"High (ε = {row.epsilon:.1f}) loses {tables.interval(row)} of AUROC, against a "
        f"published {theirs:.2f}, so the claim is **{row.verdict}**. The model expects "
        f"{level[*cell, 'high']:.2f} times the events that occur, and without privacy "
        f"{level[*cell, 'none']:.2f}."
    )
    subject = "{} for {} on {}".format(*map(plots.spelled, CELL[::-1], cell[::-1]))
    study.say(f"{subject}: {answer if pd.notna(row.value) else 'too few events to say.'}")

# %% [markdown]
# [The next chapter](privacy_causes.ipynb) asks where these losses come from.

# %%
study.close()
