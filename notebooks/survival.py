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
# # Does Deep Survival Analysis beat the Framingham score?
#
# A risk score such as Framingham's {cite:p}`wilson1998` needs seven facts about a patient, and a
# health record seldom holds all seven at once. {cite:t}`ranganath2016` propose to model everything
# in the record together with the time to failure, so that whatever is missing can be integrated
# out. On 313,000 patients of one hospital they report that this ranks patients' risk of coronary
# heart disease (CHD) better than the score does, and that diagnoses are the most useful type of
# data.
#
# Their records are private. This chapter builds their model, checks that it recovers risks that are
# known, and tests both claims on other patients. It also asks how much of any lead over the score
# needs a deep model, and how much an ordinary regression would give. You can skip to
# [the answer](#the-answer). The [previous chapter](preprocessing.ipynb) prepares the records and
# measures how incomplete they are.

# %% tags=["parameters"]
data = None
outcome = None
survival_datasets = ["nafld", "nhanes"]
folds = 3
latents = 25
latent_grid = [5, 10, 25, 50, 75, 100]
depth = 2
survival_steps = 1000
paper_steps = 6000
side_steps = 400
seed = 0
seeds = 5
survival_seeds = 3
resamples = 1000

# %%
from ehrstudy.study import Study

study = Study.open("survival", globals())
p = study.params

# %%
from dataclasses import asdict, replace
from functools import partial, reduce
from importlib.resources import files
from itertools import pairwise, product

import numpy as np
import pandas as pd
import seaborn as sns

from ehrprep.cohorts.scorable import scorable_folds
from ehrprep.errors import Unsupported
from ehrprep.months import monthly_rows
from ehrprep.sources.simulator import true_risk
from ehrstudy import Cox, DeepSurvival, SplineHazard, plots, tables
from ehrstudy.evaluation import compare, fitted
from ehrstudy.survival import framingham
from ehrstudy.survival.config import DEFAULT, KINDS, PAPER

# %% [markdown]
# ## The model
#
# Each row is one month of one patient: covariates $x$, and a time $t$ that ends in failure or in
# censoring. Both come from latent variables $z = z_1$, the lowest of the $L$ layers of a deep
# exponential family {cite:p}`ranganath2015`, in which $\mu_\ell$ and $v_\ell$ are two-layer
# perceptrons:
#
# $$
# z_L \sim \mathcal N(0, I), \qquad
# z_\ell \sim \mathcal N\big(\mu_\ell(z_{\ell+1}),\ \operatorname{softplus} v_\ell(z_{\ell+1})\big).
# $$
#
# Labs and vitals have heavy tails, so each is Student-t, and one that was not measured is left out
# of the likelihood. Each medication and diagnosis is present or not. The time is Weibull:
#
# $$
# \begin{aligned}
# x_i &\sim \text{Student-t}_5(z^\top \beta_i + b_i,\ \sigma_i), \\
# x_c &\sim \text{Bernoulli}(1 - e^{-r_c}), \quad
#   r_c = \operatorname{softplus}(z)^\top \beta_c + b_c, \\
# S(t \mid z) &= e^{-(t/\lambda)^k}, \quad \lambda = \tau \operatorname{softplus}(z^\top a + b).
# \end{aligned}
# $$
#
# A censored row contributes $S(t \mid z)$, and any other the density. The codes' weights are
# positive, so an absent code contributes $-r_c$ to the log likelihood. That is linear in the
# weights: thousands of absent codes cost one product, and the work follows the codes present.
#
# The weights maximise the evidence lower bound, with a normal posterior $q$ for each row's latents:
#
# $$
# \mathbb E_q[\log p(x \mid z)] + w\, \mathbb E_q[\log p(t \mid z)] - \mathrm{KL}(q \,\|\, p).
# $$
#
# To predict, $q$ is found from the covariates alone, and
# $p(t \mid x) = \int p(t \mid z)\, q(z)\, dz$.
#
# ## Two configurations
#
# `paper` is our rerun of the model as the text describes it, with $w = 1$, and with the repairs
# that the [manual](../docs/survival.md) lists where the text cannot be followed. Figures that the
# authors themselves report are always marked "published".
#
# `default` is what `DeepSurvival()` fits. It trains the same kind of network, but its risks come
# from a {term}`spline` regression, to which the network gives one extra predictor and a guess at
# each missing value. The [next chapter](survival_beyond.ipynb) explains each difference and
# measures what it buys.

# %% tags=["nbval-check-output"]
paper = PAPER.but(depth=p.depth).shortened(p.paper_steps)
default = DEFAULT.but(depth=p.depth, latents=p.latents, steps=p.survival_steps)
side = {"paper": PAPER.but(depth=p.depth).shortened(p.side_steps), "default": default}
settings = pd.DataFrame({"paper": asdict(paper), "default": asdict(default)}, dtype=object).map(str)
study.table(settings.query("paper != default"), "The settings that differ.", data=None)

# %% [markdown]
# `paper` optimises every row's posterior afresh at every step, which is slow. It therefore gets one
# split and one seed. Where many settings are compared, it also gets fewer steps.

# %% tags=["nbval-check-output"]
study.say(
    f"The paper trains for {PAPER.steps:,} steps at a learning rate of {PAPER.learning_rate:g}. "
    f"Our main rerun has {paper.steps:,} steps at {paper.learning_rate:g}, and every "
    f"other fit of it has {side['paper'].steps:,} at {side['paper'].learning_rate:g}."
)

# %% [markdown]
# ## Known risks first
#
# On real patients a wrong model and a hard problem look alike. The simulator knows each patient's
# true hazard, so there the two can be told apart. This checks the code, and is no evidence for the
# paper's claims.
#
# `compare` takes a plan that lists each model with its cohort, splits and seeds. It fits them all,
# and returns each one's held-out predictions, ready to score. Here other deaths count as censored.

# %%
compared = partial(compare, resamples=p.resamples, seed=p.seed, grid=study.grid, competing=False)
simulated = monthly_rows(study.records("simulated", stays=0))
first_fold = scorable_folds(simulated, p.folds)[:1]
recovered = compared({s: (DeepSurvival(side[s]), simulated, first_fold, [p.seed]) for s in side})
truth = true_risk(simulated, 5, recovered["default"].rows_scored)

# %% [markdown]
# Patients are put in ten groups by predicted risk. A calibrated model has its groups on the
# diagonal, and a model that discriminates spreads them along it.

# %%
figure, axes = plots.panels()
for name, found in recovered.items():
    both = 100 * pd.DataFrame({"predicted": found.risk()[0], "true": truth})
    tenths = both.groupby(pd.qcut(both.predicted.rank(method="first"), 10), observed=True).mean()
    style = {"color": plots.SETTING_COLOURS[name], "marker": "o", "label": name}
    sns.lineplot(tenths, x="predicted", y="true", ax=axes, **style)
axes.axline((0, 0), slope=1, color=plots.GREY, linewidth=1)
axes.set(xlabel="Predicted five-year risk (%)", ylabel="True five-year risk (%)")
alt = "True against predicted risk in ten groups, for both configurations, with the diagonal."
study.figure(figure, "Held-out risks against the truth.", alt=alt, data=simulated)

# %% [markdown]
# Concordance is the share of comparable pairs in which the patient who fails first had the higher
# risk {cite:p}`harrell1982`. Even the true risks fall well short of 1, because failure is random.

# %%
found = recovered["default"]
rows = [found.row("concordance", found.survival.concordance(truth), setting="truth")]
for name, found in recovered.items():
    ratio = found.bootstrap.ratio(found.risk()[0], truth)
    rows.append(found.row("concordance", setting=name))
    rows.append(found.row("expected_over_true", ratio, setting=name))
table = tables.pivot(study.report(rows, group="known risks"), ["setting"], spec=".3f")
caption = "Concordance, and mean predicted over mean true risk, with 95% intervals."
study.table(table, caption, data=simulated)

# %% [markdown]
# ## The baseline
#
# The 1998 Framingham score adds points for age, cholesterol, blood pressure, diabetes and smoking,
# and looks the total up in a table for each sex. The paper's example is a man of 43 with LDL 170,
# HDL 43 and a pressure of 140/90.

# %% tags=["nbval-check-output"]
man = {"age": 43, "male": True, "ldl": 170, "total": np.nan, "hdl": 43, "diabetes": 0, "smoker": 0}
example = framingham.score(pd.DataFrame([man | {"systolic": 140, "diastolic": 90}])).iloc[0]
study.say(f"He scores {example.points:.0f} points, a ten-year risk of {example.risk:.0%}.")

# %% [markdown]
# The score gets its best chance. It reads each patient's latest values, with the median in place of
# a missing one. There are three ways to cope with a missing LDL: use the median, use the score's
# other sheet for total cholesterol, or ignore LDL for everyone. The score uses whichever way ranks
# the training patients best. It was derived for coronary disease at ages 30 to 74, so every model
# that is compared with it is scored on those ages alone. It is left out for any other outcome, and
# on records without blood pressures and lipids.
#
# ## Real patients
#
# Patients are dealt into folds by a hash of their identifier. The main figures use one row a
# patient, the first at risk, which can be chosen without knowing the future. Intervals come from
# resampling patients. On the open cohorts, a fifth of the patients helped to choose the settings of
# `default`, so they are used in training but are never tested.

# %%
splits, refused = {}, {}
for records in study.datasets(p.survival_datasets):
    try:
        months = monthly_rows(records, p.outcome)
        splits[months] = scorable_folds(months, p.folds)
    except Unsupported as reason:
        refused[records.name] = str(reason)
if not (cohorts := list(splits)):
    raise Unsupported(" ".join(dict.fromkeys(refused.values())))

# %% tags=["nbval-check-output"]
for name, reason in refused.items():
    study.say(f"Left out: {plots.DATASETS[name]}. {reason}")
sizes = {c.name: (len(c.patients), c.event[c.scored].sum(), len(c.event)) for c in cohorts}
sizes = pd.DataFrame(sizes, index=["patients", "events", "months"]).T.rename_axis("dataset")
study.table(tables.named(sizes), "The cohorts at risk.", data=cohorts)

# %% [markdown]
# The score was fitted decades ago to other people, so a model can beat it merely by learning from
# local patients. Three regressions without a network show how much that is worth:
#
# - a Cox regression {cite:p}`cox1972` on the score's own inputs;
# - a Cox regression on everything in the record; and
# - the spline regression, `SplineHazard`, which is `default` without its network.
#
# All are cross-validated, except `paper`. That trains on the first fold alone, and keeps the
# weights that do best on the fold's validation patients.


# %%
def with_only(c, names):
    """The cohort with age, sex, and none of its variables and codes but the named ones."""

    def kept(entries, columns):
        is_kept = columns.name.isin(names).to_numpy()[entries.column]
        position = np.r_[0, is_kept.cumsum()].astype(np.int32)
        cells = {name: getattr(entries, name) for name in ("column", "month", "value")}
        cells = {name: each[is_kept] for name, each in cells.items() if each is not None}
        offsets = {name: position[getattr(entries, name)] for name in ("first", "start", "end")}
        return replace(entries, **cells, **offsets)

    measurements, recorded = kept(c.measurements, c.variables), kept(c.recorded, c.codes)
    return replace(c, measurements=measurements, recorded=recorded)


def on_first_fold(c, config):
    return DeepSurvival(config, early_stopping=True), c, splits[c][:1], [p.seed]


# %%
SCORE_INPUTS = "ldl total_cholesterol hdl systolic_bp diastolic_bp smoker diabetes"
cox = Cox(penalty=(0.001, 0.01, 0.05))
plan, repeats = {}, range(p.seed, p.seed + min(p.seeds, p.survival_seeds))
for c in cohorts:
    censored = replace(c, died=np.zeros_like(c.died))  # which spares Cox a second fit
    if obstacle := framingham.obstacle(c, p.folds):
        study.say(f"On {plots.DATASETS[c.name]}, Framingham is not applicable, since {obstacle}.")
    else:
        plan[c, "framingham"] = framingham.Framingham(), c, splits[c], [p.seed]
        plan[c, "refitted"] = cox, with_only(censored, SCORE_INPUTS.split()), splits[c], [p.seed]
    plan[c, "cox"] = cox, censored, splits[c], [p.seed]
    plan[c, "spline"] = SplineHazard(), c, splits[c], repeats
    plan[c, "default"] = DeepSurvival(default), c, splits[c], repeats
    plan[c, "paper"] = on_first_fold(c, paper)
headline = compared(plan)

# %% [markdown]
# Concordance depends on who is scored: a wider range of ages makes patients easier to rank. So each
# comparison keeps only the rows that all of its models score, and gives their number.

# %%
NAMES = {
    "framingham": "Framingham score",
    "refitted": "Cox on the score's inputs",
    "cox": "Cox on the whole record",
    "spline": "Spline regression",
    "default": "Spline and network (default)",
    "paper": "Paper's model (our rerun)",
}


def on_shared_rows(models):
    rows = reduce(np.intersect1d, (found.rows_scored for found in models.values()))
    return {name: found.among(np.isin(found.rows_scored, rows)) for name, found in models.items()}


every_fold, one_fold = {}, {}
for c in cohorts:
    models = {name: headline[c, name] for name in NAMES if (c, name) in headline}
    one_fold[c] = on_shared_rows({name: found.fold(0) for name, found in models.items()})
    every_fold[c] = on_shared_rows({name: models[name] for name in models if name != "paper"})

# %% [markdown]
# ### What each part buys
#
# Each row of this table adds one thing to the row above: fitting to local patients, then reading
# the whole record, then splines, and last the network. The step to splines also brings
# interactions, and lets the model learn from deaths of other causes. A gain is computed within each
# resample of patients, so its interval is narrower than those of the two concordances.

# %%
rows = []
for models in every_fold.values():
    scores = {name: found.score("concordance") for name, found in models.items()}
    gains = {name: scores[name] - scores[before] for before, name in pairwise(scores)}
    for name, found in models.items():
        estimates = {"concordance": scores[name], "gain": gains.get(name)}
        if "framingham" in scores and name != "framingham":
            estimates["lead_over_framingham"] = scores[name] - scores["framingham"]
        rows += [found.row(*each, setting=name) for each in estimates.items() if each[1]]
parts = study.report(rows)
headings = {"concordance": "Concordance", "gain": "Gain over the row above"}
table = parts.assign(model=parts.setting.map(NAMES))
table = tables.pivot(table, ["dataset", "model"], headings=headings, counts=True)
study.table(table, "Concordance in all folds, with 95% intervals.", data=cohorts)

# %% [markdown]
# ### The paper's model, and other choices of rows
#
# The next table adds `paper`, which can be compared in the first fold only. It also tries two other
# choices of rows. The paper does not say which months enter its concordance, so one choice is every
# month. The other is complete cases: patients who have cholesterol, HDL and blood pressure on
# record, or as many of those as the source measures. Compare the models along a row, and not down a
# column.


# %%
def every_month(found):
    """The same fits at their test patients' months, thinned evenly to 20,000 a fold."""
    c = found.cohort
    rows = (np.flatnonzero(found.fold(fold).tested[c.patient]) for fold in found.folds)
    return found.on(c.at(np.concatenate([each[:: 1 + len(each) // 20_000] for each in rows])))


def complete_cases(c):
    known = pd.DataFrame(np.isfinite(c.known().values), columns=c.variables.name)
    needs = (["ldl", "total_cholesterol"], ["hdl"], ["systolic_bp"], ["diastolic_bp"])
    met = pd.concat([known.filter(names).any(axis=1) for names in needs], axis=1)
    return met.loc[:, met.any()].all(axis=1).to_numpy()


# %%
rows = []
for c in cohorts:
    for folds_used, models in {"first fold": one_fold[c], "all folds": every_fold[c]}.items():
        models = {name: found for name, found in models.items() if name != "refitted"}
        choices = {"first rows": models}
        if c.elapsed.any():
            choices["every month"] = on_shared_rows({n: every_month(models[n]) for n in models})
        if "framingham" in models:
            is_complete = complete_cases(c)
            choices["complete cases"] = {n: models[n].where(is_complete) for n in models}
        for choice, chosen in choices.items():
            group = f"{choice}, {folds_used}"
            rows += [chosen[name].row("concordance", setting=name, group=group) for name in chosen]
shown = study.report(rows).rename(columns={"group": "rows"})
headings = {name: NAMES[name] for name in shown.setting}
table = tables.pivot(shown, ["dataset", "rows"], "setting", headings=headings, counts=True)
study.table(table, "Concordance on held-out patients, with 95% intervals.", data=cohorts)

# %% [markdown]
# ## Table 1: the number of latents
#
# The paper picks $K$ by concordance on its test patients, which flatters the winner. Here every $K$
# is fitted to the first fold's training patients, and compared by the predictive likelihood of its
# validation patients. The table scores each on that fold's test patients. The published figures are
# from the authors' own hospital, so only their pattern can be compared with ours.

# %%
arms = product(cohorts, side, p.latent_grid)
by_k = compared({(c, s, k): on_first_fold(c, side[s].but(latents=k)) for c, s, k in arms})

# %%
rows = []
for (c, setting, k), found in by_k.items():
    same_patients = found.where(one_fold[c]["paper"].tested)
    rows.append(same_patients.row("concordance", setting=setting, group=f"K={k}"))
for c, setting in product(cohorts, side):
    for name in (name for name in ("framingham", "cox", "spline") if name in one_fold[c]):
        group = plots.MODEL_NAMES[name]
        rows.append(one_fold[c][name].row("concordance", setting=setting, group=group))
printed = pd.read_csv(files("ehrstudy.study") / "papers" / "survival.csv", index_col="setting")
published = {"Published": printed.value.rename({"all": "Framingham"})}
VERSIONS = {"paper": "paper (our rerun)", "default": "default"}
for name, shown in study.report(rows).groupby("dataset", sort=False):
    table = tables.pivot(shown, ["group"], "setting", headings=VERSIONS, counts=True)
    table = table.rename_axis(None).assign(**published)
    study.table(table, "Concordance, as in the paper's Table 1.", data=name)

# %% [markdown]
# In `default` the hazard rests on three latents whatever $K$ is, and the others only describe the
# covariates, so its column should be nearly flat. That is why its main result keeps the $K$ that
# was fixed beforehand. The figure shows the $K$ with the lowest validation loss. A curve that
# is still falling at its end means that training had not converged.

# %%
figure, panels = plots.panels(len(cohorts), squeeze=False)
for axes, c in zip(panels[0], cohorts, strict=True):
    for setting in side:
        curves = {k: np.array(by_k[c, setting, k].model.history_) for k in p.latent_grid}
        k = min(curves, key=lambda k, curves=curves: curves[k][:, 1].min())
        style = {"color": plots.SETTING_COLOURS[setting], "marker": "."}
        axes.plot(*curves[k].T, label=f"{setting}, K={k} (lowest loss)", **style)
    full = np.array(headline[c, "paper"].model.history_).T
    axes.plot(*full, "--", color=plots.PURPLE, marker=".", label="paper, main rerun")
    axes.set(title=plots.DATASETS[c.name], xlabel="Step", xscale="log")
    axes.set_ylabel("Validation loss (nats a patient)")
    axes.legend()
alt = "Validation loss against training step, for the best K of each configuration."
study.figure(figure, "Minus the predictive log likelihood in training.", alt=alt, data=cohorts)

# %% [markdown]
# ## Table 2: which type of data matters
#
# Each model sees age, sex and one type of data, and is scored on the same rows by the predictive
# log likelihood, $\log \int p(t \mid z)\, q(z)\, dz$. Its level depends on the unit of time and on
# how common the event is, so only its *order* can be compared with the paper's. A type that no
# cohort has is shown on the simulator.


# %%
def data_types(c):
    seen = {*c.variables.kind.iloc[np.unique(c.measurements.column)]}
    seen |= {*c.codes.kind.iloc[np.unique(c.recorded.column)]}
    return [kind for kind in KINDS if kind in seen]


present = {c: data_types(c) for c in cohorts}
first = {c: headline[c, "paper"] for c in cohorts} | {simulated: recovered["paper"]}
lacking = set(KINDS).difference(*present.values())
if lacking and p.data is None and not any(c.simulated for c in cohorts):
    present[simulated], splits[simulated] = list(KINDS), first_fold

# %% [markdown]
# Each is fitted to the first fold. `infer` then finds each test patient's posterior from her
# covariates alone.


# %%
def log_likelihoods(model, cohort, split):
    test, model = cohort.subset(split.test), fitted(model, cohort.subset(split.development))
    return model.infer(test).log_likelihood(test.duration[test.scored], test.event[test.scored])


jobs = {}
for c, setting in product(present, side):
    choices = {"age and sex": (), **{kind: (kind,) for kind in present[c]}, "all data": KINDS}
    for name, kinds in choices.items():
        model = DeepSurvival(side[setting].but(kinds=kinds), early_stopping=True, seed=p.seed)
        jobs[c, setting, name] = {"model": model, "cohort": c, "split": splits[c][0]}
done = zip(jobs, study.grid(log_likelihoods, jobs.values(), "Table 2"), strict=True)
likelihood = {arm: first[arm[0]].bootstrap.mean(values) for arm, values in done}

# %% [markdown]
# The table gives each model's gain over age and sex alone, in thousandths of a nat a patient. The
# published column holds the authors' log likelihoods themselves, which are not gains.

# %%
rows = []
for c, setting, name in likelihood:
    gain = likelihood[c, setting, name] - likelihood[c, setting, "age and sex"]
    scores = {"log_likelihood": likelihood[c, setting, name], "log_likelihood_gain": gain}
    rows += [first[c].row(*each, setting=setting, group=name) for each in scores.items()]
gains = study.report(rows).query("metric == 'log_likelihood_gain'")
gains = gains.assign(**1000 * gains[["value", "low", "high"]])
for name, shown in gains.groupby("dataset", sort=False):
    table = tables.pivot(shown, ["group"], "setting", ".1f", VERSIONS, counts=True)
    table = table.rename_axis(None).assign(**published)
    study.table(table, "Gain in predictive log likelihood, as in the paper's Table 2.", data=name)

# %% [markdown]
# ## A model to keep
#
# `default` is now fitted to every patient and saved for `ehrstudy predict`.

# %%
jobs = [{"model": DeepSurvival(default, seed=p.seed), "cohort": c} for c in cohorts]
final = study.grid(fitted, jobs, "final fits")
places = [study.save(f"dsa-{c.name}", fit, c) for c, fit in zip(cohorts, final, strict=True)]
study.say("Saved in " + " and ".join(f"`{place}`" for place in places) + ".")

# %% [markdown]
# ## The answer
#
# Each claim needs a paired difference above zero, by
# [the book's rule](scorecard.ipynb#how-a-verdict-is-reached). The verdicts on `paper` test the
# authors' model. Those on `default` test our version, which is mostly a spline regression.

# %%
rows = []
for c, setting in product(cohorts, side):
    if "framingham" in (models := one_fold[c] if setting == "paper" else every_fold[c]):
        lead = models[setting].score("concordance") - models["framingham"].score("concordance")
        rows.append(models[setting].judged("claim_beats_framingham", lead, setting=setting))
    others = [likelihood[c, setting, kind] for kind in present[c] if kind != "diagnosis"]
    if others and "diagnosis" in present[c]:
        lead = likelihood[c, setting, "diagnosis"] - max(others, key=lambda each: each.value)
        rows.append(first[c].judged("claim_diagnoses_best", lead, setting=setting))

# %%
wording = {
    "claim_beats_framingham": "`{setting}` beats Framingham. Lead in concordance",
    "claim_diagnoses_best": "In `{setting}`, diagnoses predict best. Lead over the best other type",
}
study.say(tables.verdicts(study.report(rows).sort_values("metric", kind="stable"), wording))

# %% [markdown]
# A lead of `default` over the score is the sum of four gains, and only the last is the network's.

# %%
for name, gains in parts.query("metric == 'gain'").groupby("dataset", sort=False):
    gain = {row.setting: tables.interval(row, "+.3f") for row in gains.itertuples()}
    sources = {
        "refitted": "fitting the score's inputs to local patients",
        "cox": "reading the whole record",
        "spline": "the spline regression in place of Cox's",
        "default": "the network",
    }
    lines = [f"- by {gain[part]} from {source}" for part, source in sources.items() if part in gain]
    study.say(f"On {plots.DATASETS[name]}, concordance changes:\n\n" + "\n".join(lines))
study.close()
