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
# # Why does utility fall, and is the guarantee real?
#
# {cite:t}`suriyakumar2020` blame the long tail {cite:p}`feldman2020`: DP-SGD learns the body of a
# distribution, and the patients who die are not in it. DP-SGD does two things to a gradient,
# clipping and noise, and they need not do the same harm. This chapter separates them, tests the
# long-tail explanation, and then attacks our own mechanism to see whether it leaks more than it
# claims. High is the paper's strongest setting, a clip norm and a noise multiplier of 1, and None
# has no privacy. Epsilon (ε) [bounds what a model tells about one patient](privacy.ipynb), and
# smaller is more private.

# %% tags=["parameters"]
data = None
seed = 0
seeds = 5
resamples = 1000
mortality_datasets = ["physionet2012", "nhanes"]
periods = 6
effort = 1.0
prevalences = [0.03, 0.07, 0.15, 0.3, 0.5]
canaries = 2000
delta = None

# %%
from ehrstudy.study import Study

study = Study.open("privacy_causes", globals())
p = study.params

# %%
import json
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from types import SimpleNamespace

import numpy as np
import pandas as pd
import seaborn as sns
from scipy import optimize, special, stats

from ehrprep.cohorts.scorable import scorable_splits
from ehrprep.presets import windows
from ehrprep.sources import breast
from ehrstudy import Classifier, Cohort, plots, tables
from ehrstudy.classifiers import paper_level
from ehrstudy.evaluation import compare
from ehrstudy.privacy.accounting import DELTA
from ehrstudy.study.cohorts import labelled, sources

cohorts = {each.name: labelled(study, each) for each in sources(study, p.mortality_datasets)}
splits = {name: scorable_splits(cohort, p.periods) for name, cohort in cohorts.items()}
names, all_seeds = list(cohorts), range(p.seed, p.seed + p.seeds)

# %% [markdown]
# ## Clipping or noise?
#
# Four logistic regressions predict death: None, High, and two that have half of High each.
# *Clipping alone* is High without its noise. *Noise alone* is None with as much noise as High adds,
# and a clip norm too large to change any gradient. Neither of those two is private. The models that
# clip use High's learning rate, and the others use None's.

# %%
models = {}
for name, cohort in cohorts.items():
    none, high = (paper_level("lr", level, cohort.length == 1) for level in ("none", "high"))
    recipes = {
        "none": none,
        "noise only": none.but(clip=1e4, noise=1e-4),
        "clip only": high.but(noise=0.0),
        "high": high,
    }
    for arm, recipe in recipes.items():
        models[name, arm] = Classifier(recipe=recipe.but(delta=p.delta).with_effort(p.effort))

# %%
plan = {key: (model, cohorts[key[0]], splits[key[0]], all_seeds) for key, model in models.items()}
halves = {key: plan.pop(key) for key in models if key[1].endswith("only")}
arms = compare(plan, p.resamples, grid=study.grid)
arms |= compare(halves, p.resamples, grid=study.grid, private=False)

# %%
METRICS = ["auroc", "auprc", "expected_over_observed", "calibration_slope"]
scores = study.report(row for key in models for row in arms[key].rows(METRICS, setting=key[1]))
table = tables.pivot(scores, ["dataset", "setting"])
study.table(table, "The two halves of DP-SGD, apart and together.", data=names)

# %% [markdown]
# ## Whose gradients are clipped?
#
# A patient with inputs $x$, outcome $y$ and predicted risk $p$ has the gradient $(p - y)\,x$. When
# death is rare, $p$ is small: a survivor's gradient is short and a death's is long. Unclipped, the
# few long gradients balance the many short ones, and the mean of $p$ is the death rate $\pi$. Clip
# both to $C$, and balance comes only when
#
# $$
# \pi\, C \approx (1 - \pi)\, \bar p\, \lVert x \rVert ,
# \qquad\text{so}\qquad \frac{\bar p}{\pi} \approx \frac{C}{(1 - \pi) \lVert x \rVert} .
# $$
#
# The predicted risk collapses in proportion to the clip norm, and no amount of data repairs it.
# Here are the gradient norms of the training patients under the non-private model.

# %%
norms = {}
for name, cohort in cohorts.items():
    last = arms[name, "none"].seed(0).fits[-1]
    seen = cohort.subset(splits[name][last.fold].development).firsts()
    label, censored, _ = seen.labels
    residual = last.model.predict_proba(seen)[:, 1] - label
    norm = np.abs(residual) * np.linalg.norm(last.model.design(seen), axis=1)
    norms[name] = pd.DataFrame({"outcome": np.take(seen.classes, label), "norm": norm})[~censored]

# %%
clip = models[names[0], "high"].recipe.clip
each = pd.concat(norms, names=["dataset", None]).groupby(["dataset", "outcome"], sort=False).norm
kept = each.agg(lambda norm: norm.clip(upper=clip).sum() / norm.sum())
table = pd.DataFrame(
    {"patients": each.size(), "median norm": each.median(), "share of length kept": kept}
)
caption = f"Gradient norms by outcome, and what a clip norm of {clip:g} leaves."
study.table(tables.named(table), caption, data=names)

# %%
colours = dict(zip(cohorts[names[0]].classes, [plots.BLUE, plots.PURPLE], strict=True))
figure, panels = plots.panels(len(names), squeeze=False, sharey=True, height=2.6)
style = {"palette": colours, "log_scale": (True, False)}
for axes, (name, part) in zip(panels[0], norms.items(), strict=True):
    sns.ecdfplot(x=part.norm.clip(lower=1e-3), hue=part.outcome.to_numpy(), ax=axes, **style)
    axes.axvline(clip, color=plots.SETTING_COLOURS["high"], linestyle="--")
    axes.set(xlabel="Gradient norm", ylabel="Share at or below", title=plots.DATASETS[name])
caption = "Everyone to the right of the dashed line, High's clip norm, is clipped."
alt = "Cumulative curves of gradient norm for survivors and deaths, and a line at the clip norm."
study.figure(figure, caption, alt=alt, data=names, per_patient=True)

# %% [markdown]
# ## Is it the long tail?
#
# The paper compares tasks, which differ in much besides how rare their outcome is. A cleaner test
# holds the task, the test patients and the number of training patients fixed, and resamples the
# training set so that only the death rate changes. If the tail is to blame, High should lose more
# where deaths are rarer. The samples are nested, and as large as all the death rates allow.


# %%
def with_prevalence(share, cohort, split):
    """The split, with training patients of whom `share` die."""
    pool = np.random.default_rng(0).permutation(np.flatnonzero(split.development))
    label = cohort.labels.label[cohort.headline]
    died, lived = pool[label[pool] == 1], pool[label[pool] == 0]
    size = int(min(len(died) / max(p.prevalences), len(lived) / (1 - min(p.prevalences))))
    deaths = max(1, int(share * size))
    chosen = np.isin(np.arange(len(cohort.patients)), [*died[:deaths], *lived[: size - deaths]])
    return split._replace(train=split.train & chosen, validation=split.validation & chosen)


# %%
plan = {}
for name in names:
    cohort = cohorts[name].firsts()
    (split,) = scorable_splits(cohort, periods=0).values()
    for share in p.prevalences:
        sample = [with_prevalence(share, cohort, split)]
        for level in ("none", "high"):
            plan[name, share, level] = models[name, level], cohort, sample, all_seeds
# Sampling by outcome is not accounted, so these fits claim no guarantee.
swept = compare(plan, p.resamples, grid=study.grid, private=False)

# %%
rows, loss = [], {}
for name, share in dict.fromkeys(key[:2] for key in swept):
    none, high = swept[name, share, "none"], swept[name, share, "high"]
    loss[name, share] = none.score("auroc") - high.score("auroc")
    level = high.score("expected_over_observed") / none.score("expected_over_observed")
    for metric, estimate in {"auroc_loss": loss[name, share], "risk_over_none": level}.items():
        rows.append(high.row(metric, estimate, group=f"prevalence {share:g}"))
sweep = study.report(rows, setting="high")

# %%
sweep["percent"] = 100 * sweep.group.str.removeprefix("prevalence ").astype(float)
figure, panels = plots.intervals(sweep, "percent", hue="dataset")
for axes, label in zip(panels[0], ["AUROC lost", "Mean risk, High over None"], strict=True):
    axes.set(xlabel="Deaths among training patients (%)", ylabel=label)
caption = "The cost of High as death becomes more common, at a fixed number of training patients."
alt = "Lost AUROC and relative risk against the death rate."
study.figure(figure, caption, alt=alt, data=names)

# %% [markdown]
# ## An audit
#
# An {term}`accountant` proves an upper bound on ε for the algorithm as it is written down. An
# attack gives a lower bound for the code that really ran {cite:p}`jagielski2020,steinke2023`. We
# make canaries: simulated patients, each with one huge feature that nobody else has. A coin decides
# which of them join the training set, and the attacker, who sees only the final weights, guesses
# which did. With a guarantee of ε, a guess is right with probability at most
# $e^\varepsilon / (1 + e^\varepsilon)$, so many right guesses refute a small ε. The attacker
# guesses only where she is surest, for the tenth of the canaries at each end of her ranking.


# %%
def lower_bound(canaries, guesses, correct, delta=DELTA, confidence=0.95):
    """The largest epsilon that so many correct guesses refute (Steinke et al. 2023)."""

    def p_value(epsilon):
        tail = stats.binom(guesses, special.expit(epsilon)).sf
        short = np.arange(1, correct + 1)
        slack = ((tail(correct - 1 - short) - tail(correct - 1)) / short).max(initial=0)
        return tail(correct - 1) + 2 * canaries * delta * slack

    if p_value(0) >= 1 - confidence:
        return 0.0
    return optimize.brentq(lambda epsilon: p_value(epsilon) - (1 - confidence), 0, 40)


def guessed(score, planted, model, confidence=0.95):
    """Guess "in" for the canaries with the highest scores, and "out" for the lowest."""
    tenth, ranked = int(0.1 * len(score)), planted[np.argsort(score)]
    correct = int((~ranked[:tenth]).sum() + ranked[-tenth:].sum())
    bound = lower_bound(len(score), 2 * tenth, correct, confidence=confidence)
    accounted = model.statement.epsilon
    return SimpleNamespace(
        guesses=2 * tenth, correct=correct, lower_bound=bound, accounted=accounted
    )


# %% [markdown]
# A canary's score is the final weight of its own feature. The learning rate is tiny, so that no
# canary's gradient fades during training. The guarantee does not depend on that rate.


# %%
def audit(windows, recipe, canaries, seed):
    """Turn the first patients into canaries, train on a random half of those, and guess which."""
    patients = len(windows.patients)
    own_feature = 1000 * np.eye(patients, canaries, dtype=np.float32)  # far past any clip norm
    marked = replace(
        windows,
        static=np.hstack([windows.static, own_feature]),
        static_names=(*windows.static_names, *(f"canary {n}" for n in range(canaries))),
        codes=windows.codes + canaries,
        label=np.where(np.arange(patients) < canaries, 1, windows.label).astype(np.int32),
    )
    planted = np.random.default_rng([seed, 2]).random(canaries) < 0.5
    members = np.append(planted, np.ones(patients - canaries, bool))
    model = Classifier(recipe=recipe.but(learning_rate=1e-9), seed=seed)
    model.fit(marked.subset(members))
    return guessed(model.weights_["static"][-canaries:, 0], planted, model)


# %% [markdown]
# An audit that cannot fail says nothing. So two mechanisms that are broken on purpose run beside
# the true one: one adds a fiftieth of the noise, and one lets gradients be fifty times too long.

# %%
subjects = windows(study.records("simulated", patients=0, stays=p.canaries * 3 // 2), "mortality")
honest = paper_level("lr", "high", summary=True).but(epochs=10, batch=p.canaries / 60)
mechanisms = {
    "as claimed": honest,
    "too little noise": honest.but(noise=honest.noise / 50),
    "too little clipping": honest.but(clip=honest.clip * 50, noise=honest.noise / 50),
}
jobs = [
    {"windows": subjects, "recipe": r, "canaries": p.canaries, "seed": p.seed}
    for r in mechanisms.values()
]
audits = dict(zip(mechanisms, study.grid(audit, jobs, "audits"), strict=True))
claimed = audits["as claimed"].accounted

# %%
rows = [{"group": name, "value": found.lower_bound} for name, found in audits.items()]
labels = {"dataset": "simulated", "task": "mortality", "model": "lr", "setting": "high"}
study.report(rows, **labels, metric="audited_epsilon", epsilon=claimed)
table = pd.DataFrame(
    [
        (a.guesses, a.correct, a.lower_bound, claimed, "yes" if a.lower_bound > claimed else "no")
        for a in audits.values()
    ],
    pd.Index(audits, name="Mechanism"),
    ["Guesses", "Right", "ε at least", "ε claimed", "Caught"],
)
study.table(table, "Lower bounds on ε at 95% confidence.", data=subjects, digits=2)

# %% [markdown]
# Private gradients are not enough. A model of a table also keeps each column's scale, type and
# categories, and many tools take those from the patients without noise. So the second audit covers
# everything from reading a file to saving the model. Each canary leaves four traces: a category of
# her own, a value of $10^{300}$, a word in a column of numbers, and the longest follow-up. The
# attacker looks for each trace in the saved model. We audit our fit at ε = 1, and the same fit
# broken on purpose by scaling the columns without noise (an "uncharged scaler").


# %%
def with_canaries(table, canaries, time, rng, seed):
    """The table and then copies of its rows, each marked in the four ways."""
    rows, number = len(table), np.arange(canaries)
    cells = rng.normal(size=(rows + canaries, canaries)).round(2).astype(object)
    cells[rows + number, number] = 1e300
    cells[rows + number, number - 1] = "pending"
    copies = table.sample(canaries, replace=True, random_state=seed)
    copies[time] = table[time].max() * (2 + number)
    if "patient_id" in table:
        copies["patient_id"] = [f"canary {n}" for n in number]
    marked = pd.concat([table, copies], ignore_index=True)
    marked = marked.join(pd.DataFrame(cells).add_prefix("canary "))
    marked["canary level"] = ["usual"] * rows + [f"only {n} has this" for n in number]
    return marked


def audit_table(table, fit, canaries, seed, **question):
    """Fit to a file with a random half of the canaries, and read each trace in the saved model."""
    rng = np.random.default_rng([seed, 2])
    planted = rng.random(canaries) < 0.5
    marked = with_canaries(table, canaries, question["time"], rng, seed)
    with TemporaryDirectory() as folder:
        file, saved = Path(folder, "table.csv"), Path(folder, "model")
        marked[np.append(np.ones(len(table), bool), planted)].to_csv(file, index=False)
        model = fit(file, **question)
        model.save(saved)
        text = (saved / "model.json").read_text("utf-8")
    stored, copies = json.loads(text)["model"], marked[len(table) :]
    columns = pd.DataFrame(stored["columns"]).set_index("name").filter(regex=r"^canary \d", axis=0)
    scores = {
        "level": np.array([level in text for level in copies["canary level"]]),
        "1e300": np.hypot(columns.centre, columns.spread).to_numpy(),
        "word": np.roll(columns.levels.notna(), 1),
        "follow-up": -abs(copies[question["time"]].to_numpy() - stored["population"]["follow_up"]),
    }
    confidence = 1 - 0.05 / len(scores)  # so that the four bounds hold together
    return {trace: guessed(score, planted, model, confidence) for trace, score in scores.items()}


# %%
def as_claimed(file, **question):
    return Classifier(epsilon=1).fit(replace(Cohort.from_table(file, **question), public=True))


def with_an_uncharged_scaler(file, **question):
    model = as_claimed(file, **question)
    model.encoder_.columns = Cohort.from_table(file, **question).learn_predictors()
    return model


# %%
fits = {"as claimed": as_claimed, "with an uncharged scaler": with_an_uncharged_scaler}
shared = {"table": breast.frames()["german"], "canaries": 200, "seed": p.seed, **breast.QUESTION}
traces = study.grid(audit_table, [shared | {"fit": fit} for fit in fits.values()], "file audits")
bounds = pd.DataFrame([{k: a.lower_bound for k, a in each.items()} for each in traces], list(fits))
rows = [{"group": name, "value": value} for name, value in bounds.max(axis=1).items()]
labels = {"dataset": "german", "task": "outcome", "model": "lr", "setting": "eps1"}
study.report(rows, **labels, metric="audited_epsilon", epsilon=1.0)
bounds.columns = ["Own level", "Huge value", "Word", "Follow-up"]
table = bounds.assign(Caught=np.where(bounds.max(axis=1) > 1, "yes", "no")).rename_axis("Fit")
caption = "Lower bounds on ε from each trace of simulated canaries, where 1 is claimed."
study.table(table, caption, data="german", digits=2)

# %% [markdown]
# ## The answer
#
# The long-tail explanation counts as supported where High loses more AUROC at the rarest death rate
# than at the commonest, with an interval that excludes zero.

# %%
rows, rare, common = [], min(p.prevalences), max(p.prevalences)
for name in names:
    extra = loss[name, rare] - loss[name, common]
    rows.append(swept[name, rare, "high"].judged("claim_long_tail", extra))
tail = study.report(rows, setting="high")
value = scores.set_index(["dataset", "metric", "setting"]).value.sort_index()

# %%
for row in tail.itertuples():
    auroc, level = value[row.dataset, "auroc"], value[row.dataset, "expected_over_observed"]
    answer = (
        f"clipping alone moves AUROC by {auroc['clip only'] - auroc['none']:+.3f}, and adding the "
        f"noise by a further {auroc['high'] - auroc['clip only']:+.3f}. Expected over observed "
        f"deaths is {level['clip only']:.2f} with clipping alone and {level['noise only']:.2f} "
        f"with noise alone, against {level['none']:.2f} without privacy. "
        f"High loses {tables.interval(row)} more AUROC when {rare:.0%} die than "
        f"when {common:.0%} do, so the long-tail explanation is **{row.verdict}**."
    )
    answer = answer if pd.notna(row.value) else "there are too few deaths to say."
    study.say(f"On {plots.DATASETS[row.dataset]}, {answer}")

# %%
caught = ", ".join(name for name, found in audits.items() if found.lower_bound > claimed) or "none"
study.say(
    f"The audit shows that ε is at least {audits['as claimed'].lower_bound:.2f}, where the "
    f"accountant claims at most {claimed:.2f}. Mechanisms caught: {caught}. From file to folder "
    f"it shows at least {bounds.iloc[0].max():.2f} of the 1 claimed, and "
    f"{bounds.iloc[1].max():.2f} with an uncharged scaler."
)
study.close()
