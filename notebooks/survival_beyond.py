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
# # Is it better than the models people use today?
#
# Beating a points score from 1998 is a low bar. An analyst with the same records would fit a Cox
# model, boosted trees or a small neural network. This chapter compares
# `default`, our version of [Deep Survival Analysis](survival.ipynb), with those and with its own
# {term}`spline` regression alone. It asks whether the risks can be taken at face value, traces the
# accuracy to each change from the paper, and shows what else a generative model can do. You can
# skip to [the answer](#the-answer).

# %% tags=["parameters"]
data = None
outcome = None
survival_datasets = ["nafld", "nhanes"]
folds = 3
latents = 25
depth = 2
survival_steps = 1000
side_steps = 400
seed = 0
seeds = 5
survival_seeds = 3
resamples = 1000

# %%
from ehrstudy.study import Study

study = Study.open("survival_beyond", globals())
p = study.params

# %%
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise, product

import numpy as np
import pandas as pd
import seaborn as sns

from ehrprep.cohorts.scorable import scorable_folds
from ehrprep.errors import Unsupported
from ehrprep.months import monthly_rows
from ehrprep.sources.simulator import true_risk
from ehrprep.splits import validating
from ehrstudy import Boosting, Cox, DeepSurvival, SplineHazard, plots, tables
from ehrstudy.backend import tf
from ehrstudy.evaluation import compare
from ehrstudy.metrics import Survival
from ehrstudy.report import disclosure
from ehrstudy.survival.baselines import Proportional
from ehrstudy.survival.config import DEFAULT, PAPER
from ehrstudy.training import Layers, Model, Rows, Schedule, glorot, train

# %% [markdown]
# ## The contenders
#
# All models are trained and scored on the same patients. They see each patient's latest values, how
# old those are, and every code so far. Three baselines choose their settings on a fold's validation
# patients, and are then refitted with those patients included.
#
# - **Cox regression** {cite:p}`cox1972` replaces a missing value by the median, and flags it as
#   missing. It chooses its ridge penalty, and whether to learn from patients' later months too.
# - **Boosted trees** model a hazard that is constant within intervals of time. They choose their
#   depth, their number, and whether to learn from later months.
# - **DeepSurv** {cite:p}`katzman2018` is a small neural network with Cox's loss. It chooses its
#   weight decay.
#
# The **spline regression** is `default` without its network, so the difference between those two is
# all that the network adds. Neither is tuned in each fold. Their settings were chosen once, on
# [eight other cohorts](lessons/eight_cohorts.ipynb) and on a fifth of the NAFLD and NHANES
# patients. No fold tests that fifth. The Framingham score applies to fewer patients, so it is
# compared in [the last chapter](survival.ipynb).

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

# %% [markdown]
# DeepSurv is short enough to write here. With $s_i$ the network's score for row $i$, an event adds
# $\log \sum_{j : t_j \ge t_i} e^{s_j} - s_i$ to the loss, where the sum runs over the batch. That
# ties patients' gradients together, so it could not be trained privately.


# %%
@dataclass(frozen=True)
class Perceptron(Model):
    inputs: int

    def initial_weights(self, rng):
        sizes = {"first": (self.inputs, 32), "second": (32, 32), "output": (32, 1)}
        weights = {name: glorot(rng, *size) for name, size in sizes.items()}
        return weights | {"first.bias": np.zeros(32), "second.bias": np.zeros(32)}

    def score(self, layers, x, kept=1.0):
        x = kept * tf.nn.relu(layers.dense("first", x) + layers.shared("first.bias"))
        x = tf.nn.relu(layers.dense("second", x) + layers.shared("second.bias"))
        return layers.dense("output", x)

    def loss(self, layers, data, rows, seed):
        x, time, event = (tf.gather(data[name], rows[:, 0]) for name in ("x", "time", "event"))
        kept = tf.nn.experimental.stateless_dropout(tf.ones((tf.size(time), 32)), 0.1, seed)
        score, at_risk = self.score(layers, x, kept), tf.cast(time >= time[:, None], tf.float32)
        return event[:, None] * (tf.math.log(at_risk @ tf.exp(score)) - score)

    def ridge(self, name, data):
        return 0.0 if name.endswith(".bias") else data["decay"]


# %% [markdown]
# `Proportional` gives it Cox's inputs and baseline hazard. A network needs all the rows that it can
# get, so it always learns from later months too.


# %%
class DeepSurv(Proportional):
    name, horizons = "deepsurv", None

    def __init__(self, seed=0):
        self.seed = seed

    def _settings(self):
        return [3e-4, 1e-3, 3e-3, 1e-2]

    def _tuned(self, design, later):
        held = validating(design.patients)
        sample = self._sample(design, ~held, cause=0, later=later)
        validation = self._sample(design, held, cause=0, later=False)
        return min(self._trial(sample, validation, decay) for decay in self._settings())[1], later

    def _scorer(self, sample, decay):
        centre, spread = sample.x.mean(axis=0), np.maximum(sample.x.std(axis=0), 0.5)
        data = {"x": (sample.x - centre) / spread, "time": sample.duration, "decay": decay}
        data["event"] = sample.event * 1.0
        schedule = Schedule(800, 0.005, "adam", average=0.5, decay=0.9)
        network, batches = Perceptron(len(centre)), Rows(len(sample.x), 256)
        weights = train(network, data, batches, schedule, seed=self.seed).weights
        return weights | {"centre": centre, "spread": spread}

    def _score(self, weights, x):
        x = tf.constant((x - weights["centre"]) / weights["spread"], tf.float32)
        return Perceptron(x.shape[1]).score(Layers(weights), x).numpy()[:, 0]


# %% [markdown]
# Every model is scored on the event's own hazard, with other deaths as censored. The three
# baselines are given the deaths that way, which spares each a second fit.

# %%
compared = partial(compare, resamples=p.resamples, seed=p.seed, grid=study.grid, competing=False)
default = DEFAULT.but(depth=p.depth, latents=p.latents, steps=p.survival_steps)
baselines = {
    "age_sex": Cox(penalty=(0.001, 0.01), age_and_sex=True),
    "cox": Cox(penalty=(0.001, 0.01, 0.05)),
    "boosting": Boosting(),
    "deepsurv": DeepSurv(),
}
plan, repeats = {}, range(p.seed, p.seed + min(p.seeds, p.survival_seeds))
for c in cohorts:
    censored = replace(c, died=np.zeros_like(c.died))
    plan |= {(c, name): (model, censored, splits[c], [p.seed]) for name, model in baselines.items()}
    plan[c, "spline"] = SplineHazard(), c, splits[c], repeats
    plan[c, "dsa"] = DeepSurvival(default), c, splits[c], repeats
models = compared(plan)
labels = {name: {"model": name, "setting": "none"} for name in [*baselines, "spline"]}
labels["dsa"] = {"model": "dsa", "setting": "default"}

# %% [markdown]
# Two models' intervals can overlap widely while their difference is clear, because both are scored
# on the same patients. The lead is therefore computed within each resample.

# %%
concordance, rows = {key: found.score("concordance") for key, found in models.items()}, []
for (c, name), found in models.items():
    rows.append(found.row("concordance", concordance[c, name], **labels[name]))
    if name != "dsa":
        lead = concordance[c, "dsa"] - concordance[c, name]
        rows.append(found.row("dsa_lead", lead, **labels[name]))
    rows.append(found.row("brier", **labels[name]))
shown = study.report(rows)
headings = {"concordance": "Concordance", "dsa_lead": "Lead of Deep Survival Analysis"}
table = tables.pivot(shown, ["dataset", "model"], headings=headings, counts=True)
study.table(table, "Cross-validated concordance, with 95% intervals.", data=cohorts)

# %%
leads = shown.query("metric == 'dsa_lead'").assign(metric="Lead in concordance")
figure, panels = plots.intervals(leads, "model", "model", col="dataset", height=2.4)
for axes in panels.flat:
    axes.axvline(0, color=plots.BLACK, linewidth=1)
alt = "The lead of Deep Survival Analysis over each baseline, with paired intervals."
caption = "Right of the line, Deep Survival Analysis is ahead, on the patients of the table above."
study.figure(figure, caption, alt=alt, data=cohorts)

# %% [markdown]
# ## Can the risks be believed?
#
# Concordance ignores the size of a risk, and treatment thresholds do not. The Brier score
# {cite:p}`graf1999` is the mean squared error of the five-year risk, weighted for censoring. Lower
# is better. For a rare event it is dominated by the event's frequency, so differences are small.

# %%
table = tables.pivot(
    shown.query("metric == 'brier'"), ["dataset", "model"], spec=".4f", counts=True
)
study.table(table, "Brier score at five years, with 95% intervals.", data=cohorts)

# %% [markdown]
# A simple check is to divide the events that a model expects by those observed. It holds a trap.
# Treating death from other causes as censoring gives a *cause-specific* risk: the risk if nobody
# could die of anything else. Its mean exceeds the Kaplan-Meier estimate {cite:p}`kaplan1958` even
# when the model is right, because the patients at most risk are the first to die of something else.
# `default` has a second hazard for those deaths, with survival $S_d$. It reports the chance that
# the event comes first,
#
# $$
# F(t \mid z) = \int_0^t p(u \mid z)\, S_d(u \mid z)\, du ,
# $$
#
# whose observed counterpart is the Aalen-Johansen estimate {cite:p}`aalen1978`.

# %%
incidence, rows = {c: models[c, "dsa"].on(competing=True) for c in cohorts}, []
for c in cohorts:
    kinds = [("dsa", "all", incidence[c])]
    kinds += [("spline", "all", models[c, "spline"].on(competing=True))]
    kinds += [(m, "cause-specific", models[c, m]) for m in ("dsa", "cox", "boosting", "deepsurv")]
    for (name, group, found), years in product(kinds, (1, 3, 5, 10)):
        rows.append(found.row("expected_over_observed", horizon=years, group=group, **labels[name]))
shown = study.report(rows)

# %%
shown = shown.assign(risk=shown.group.replace("all", "event comes first"))
headings = {"_at_1": "1 year", "_at_3": "3 years", "": "5 years", "_at_10": "10 years"}
headings = {f"expected_over_observed{ending}": name for ending, name in headings.items()}
table = tables.pivot(shown, ["dataset", "model", "risk"], headings=headings, counts=True)
table = table.drop(columns="events")  # whose number differs by horizon
study.table(table, "Expected over observed events; 1 is calibrated.", data=cohorts)

# %% [markdown]
# Those are first rows, but `ehrstudy predict` reads a patient's latest visit, by when codes have
# piled up and values have aged. So the time since risk started is an input of the last
# layer, and its risks are checked on held-out patients' visits from five years on.


# %%
def later_visits(found):
    """The same fits from five years on, in at most 20,000 of each fold's months."""
    c = found.cohort
    rows = (np.flatnonzero(split.test[c.patient]) for split in splits[c])
    rows = np.concatenate([each[:: 1 + len(each) // 20_000] for each in rows])
    later = found.on(c.at(rows[c.elapsed[rows] >= 5]), competing=True)
    return later.row("later_calibration", later.score("expected_over_observed"))


if rows := [later_visits(models[c, "dsa"]) for c in cohorts if c.elapsed.any()]:
    shown = study.report(rows, setting="default")
    table = tables.pivot(shown, ["dataset"], "model", ".3f", counts=True)
    study.table(table, "Expected over observed five-year events at later visits.", data=cohorts)

# %% [markdown]
# Next, held-out patients are grouped by predicted risk, and each group's Kaplan-Meier curve is
# drawn against the model's mean cause-specific risk. Events gather in the top group, so the groups
# narrow towards it. A curve has a point only where 11 events or more have come since the one
# before, so that no small count can be read from it, and a group with few events has none.


# %%
def risk_groups(axes, outcome, risk, horizons):
    """Observed and predicted risk (%) in four groups, by the first of `risk`'s columns."""
    years = [*horizons, *np.arange(0.5, max(horizons) + 0.1, 0.5)]
    rank = 100 * pd.Series(risk[:, 0]).rank(method="first", pct=True).to_numpy()
    for (low, high), colour in zip(pairwise([0, 50, 75, 90, 100]), plots.PALETTE, strict=False):
        group = (low < rank) & (rank <= high)
        part = Survival(outcome.duration, outcome.event).where(group)
        observed = pd.Series({year: 100 * part.observed(year).value for year in years}).dropna()
        times = disclosure.cuts(part.duration[part.event], observed.index)
        axes.plot(times, observed.loc[times], marker="+", color=colour, label=f"{low} to {high}")
        # A dot without its line would, with expected over observed, give the missing count away.
        drawn, predicted = np.isin(horizons, times), 100 * risk[group].mean(axis=0)
        axes.plot(np.array(horizons)[drawn], predicted[drawn], "o", color=colour)


# %%
figure, panels = plots.panels(len(cohorts), squeeze=False)
for axes, c in zip(panels[0], cohorts, strict=True):
    found = models[c, "dsa"]
    risk_groups(axes, found.survival, found.risks[0], list(found.horizons.values()))
    axes.set(title=plots.DATASETS[c.name], xlabel="Years", ylabel="Risk of the event (%)")
labelled = panels[0, 0].get_legend_handles_labels()
figure.legend(*labelled, title="Percentile of risk", loc="outside lower center", ncols=4)
caption = "Observed risk (lines, one minus Kaplan-Meier) and predicted risk (dots)."
alt = "Cumulative risk over ten years in four groups of predicted risk, with the predictions."
study.figure(figure, caption, alt=alt, data=cohorts)

# %% [markdown]
# ## One patient over time
#
# Alignment by failure gives a risk at every visit. These are simulated patients with long records,
# from low to high risk, whose true risk is known. The band is the 90% interval over the weights.
# The true risk also rests on things that no record shows, so it need not lie in the band;
# [a later page](lessons/explain_a_risk.ipynb) checks the coverage where it should.

# %%
simulated = monthly_rows(study.records("simulated", stays=0))
first_fold = scorable_folds(simulated, p.folds)[:1]
(known,) = compared({"default": (DeepSurvival(default), simulated, first_fold, [p.seed])}).values()
lengths = np.diff(simulated.starts)[known.tested]
long = np.flatnonzero(lengths >= np.quantile(lengths, 0.9))
long = np.flatnonzero(known.tested)[long[np.argsort(known.risk()[0, long])]]
chosen = long[(len(long) * np.array([0.2, 0.6, 0.95])).astype(int)]

# %%
figure, panels = plots.panels(3, height=2.6, sharey=True)
for axes, patient in zip(panels, chosen, strict=True):
    rows = np.flatnonzero(simulated.patient == patient)
    inferred, age = known.model.infer(simulated.at(rows)), simulated.age[rows]
    low, high = 100 * inferred.risk_interval(5, competing=False)
    axes.fill_between(age, low, high, alpha=0.2, linewidth=0)
    axes.plot(age, 100 * inferred.risk(5, competing=False), ".-", label="predicted")
    axes.plot(age, 100 * true_risk(simulated, 5, rows), "--", color=plots.BLACK, label="true")
    axes.set(xlabel="Age (years)")
panels[0].set(ylabel="Five-year risk (%)", ylim=(0, None))
panels[0].legend()
alt = "Predicted risk with its band, and true risk, against age for three simulated patients."
study.figure(figure, "Risk at each visit.", alt=alt, data=simulated, per_patient=True)

# %% [markdown]
# ## From `paper` to `default`
#
# Each stage adds one change to all those before it. `paper` is our rerun of the authors' model.
#
# 1. **Equal row weights.** Records end at failure, so drawing rows inversely to record length
#    favours patients who fail early, and inflates risk.
# 2. **Learned shape.** A Weibull of shape 2 has no hazard at all just after each visit.
# 3. **History.** One month holds little. A row now has each variable's latest value and every code
#    so far.
# 4. **Encoder and Adam.** A network gives $q$ in one pass {cite:p}`kingma2014`, and never sees the
#    outcome. Codes and upper layers get fewer latents.
# 5. **Survival weight.** With $w = 1$, the covariates drown the one term that matters.
# 6. **Anchored hazard.** The log hazard is $z_1 + z_2 / 2$ plus a constant. These latents have
#    their own encoder, with weight decay, and the rest are free to describe the covariates.
# 7. **Other deaths.** A second log hazard, $z_1 + z_3 / 2$, lets the commoner outcome teach the
#    shared latent.
# 8. **Hidden inputs.** Up to a quarter of a row's measurements are hidden from the encoder, and
#    must still be reconstructed.
# 9. **First rows, recalibrated.** Half of the draws go to patients' first rows, and the hazards are
#    scaled to match the training patients' five-year events, at first rows and at later ones.
# 10. **Learned clock.** The Weibull's time is the cohort's own cumulative hazard $c(t)$, so the
#     hazard may take any course. With $c(t) = t$ this is the paper's model.
# 11. **Four members.** Four encoders of the hazard's latents are trained in one graph and averaged.
#     Each leaves out a quarter of the patients, whom it can then score without having seen them.
# 12. **Spline regression.** The risks now come from a regression that is solved exactly. It reads
#     a line and a curve for each input beside the members' scores, and lets effects change with
#     time. Each penalty maximises the marginal likelihood {cite:p}`mackay1992`, so an effect that
#     the cohort cannot support shrinks to nothing. This replaces the recalibration, and the result
#     is `default`.
#
# Two more rows take things away again. **Network removed** keeps only the regression of stage 12,
# and **Cox** replaces that by a linear model.

# %%
changes = {
    "equal row weights": dict(by_length=False),
    "learned shape": dict(learn_shape=True),
    "history": dict(history=True),
    "encoder and Adam": dict(encoder=32, latents=p.latents, upper_latents=8, code_latents=8)
    | dict(overdisperse=False, optimiser="adam", learning_rate=0.025, steps=p.survival_steps)
    | dict(batch=480, decay=0.9, average=0.5, checks=10, epochs=8),
    "survival weight": dict(survival_weight=2000.0),
    "anchored hazard": dict(anchored=True, shape=1.0, time_scale=10.0)
    | dict(linear_decay=100.0, hidden_decay=5.0),
    "other deaths": dict(death_weight=1.0),
    "hidden inputs": dict(hide=0.25),
    "first rows, recalibrated": dict(headline_share=0.5, recalibrate=True),
    "learned clock": dict(clock=True),
    "four members": dict(members=4),
    "spline regression": dict(evidence=True),
}
stages = {"paper": (config := PAPER.but(depth=p.depth).shortened(p.side_steps))}
for name, change in changes.items():
    stages[name] = config = config.but(**change)
assert config == default, "The ablation must end at the default."

# %% [markdown]
# The ablation uses one fold and one seed, so small steps are within the noise. That fold has a
# third of the events, so its expected over observed can lie well away from the figure for all folds
# above. Each network keeps the weights that do best on the validation patients.

# %%
plan = {
    (c, stage): (DeepSurvival(config, early_stopping=True), c, splits[c][:1], [p.seed])
    for c, (stage, config) in product(cohorts, stages.items())
}
rows = []
for (_, stage), found in compared(plan).items():
    rows.append(found.row("concordance", group=stage))
    allowing = found.on(competing=True) if stages[stage].death_weight else found
    rows.append(allowing.row("expected_over_observed", group=stage))
for c, (stage, name) in product(cohorts, {"network removed": "spline", "Cox": "cox"}.items()):
    found = models[c, name].seed(0).fold(0)
    rows.append(found.row("concordance", group=stage))
    allowing = found.on(competing=True) if name == "spline" else found
    rows.append(allowing.row("expected_over_observed", group=stage))
shown = study.report(rows, setting="ablation")

# %%
figure, panels = plots.intervals(shown, "group", row="dataset", height=3.5)
for axes in panels[:, 0]:
    axes.locator_params("x", nbins=5)
for axes in panels[:, 1]:
    axes.axvline(1, color=plots.BLACK, linewidth=1)
    axes.set_xlabel("Expected over observed at five years")
alt = "Concordance and calibration after each change, from the paper's settings to the default."
tested = " and ".join(f"{n:,}" for n in shown.groupby("dataset", sort=False).patients.first())
caption = f"The ablation, on {tested} patients. The first stages get {p.side_steps:,} steps."
study.figure(figure, caption, alt=alt, data=cohorts)

# %% [markdown]
# ## What a generative model is for
#
# Records have missing values. Here a share of each test patient's labs and vitals is hidden at
# random, the same ones for every model. Age, sex and codes stay. Cox and the spline regression are
# each tried in two ways. *Flagged* tells the model that a hidden value is missing, so it applies
# whatever a missing value meant in training. *Unflagged* passes the median off as a measurement.
# [The next chapter](deep_model.ipynb) adds multiple imputation.

# %%
values, chance, medians = {c: c.known().values for c in cohorts}, {}, {}
for c in cohorts:
    chance[c], medians[c] = np.ones(values[c].shape), np.zeros_like(values[c])
    for split in splits[c]:
        chance[c][split.test] = np.random.default_rng(0).random(values[c][split.test].shape)
        medians[c][split.test] = pd.DataFrame(values[c][split.development]).median().fillna(0)


def hidden(c, share, flagged=True):
    """The cohort with some values filed under a name that no model knows, or else as medians."""
    entries = c.measurements
    patient = np.repeat(
        np.arange(len(c.patients)), np.diff(entries.first, append=len(entries.column))
    )
    gone = (chance[c] < share)[patient, entries.column]
    if flagged:
        unknown = pd.DataFrame([{"name": "(hidden)", "kind": "lab", "declared": False}])
        entries = replace(entries, column=np.where(gone, len(c.variables), entries.column))
        c = replace(c, variables=pd.concat([c.variables, unknown], ignore_index=True))
    else:
        typical = medians[c][patient, entries.column]
        entries = replace(entries, value=np.where(gone, typical, entries.value))
    return replace(c, measurements=entries)


# %% [markdown]
# `on` scores the models that are already fitted on such a variant of their cohort.

# %%
lines = {"dsa": ("dsa", True)}
for name in ("spline", "cox"):
    lines |= {f"{name}, flagged": (name, True), f"{name}, unflagged": (name, False)}
hiding, rows = {}, []
for c, (line, (name, flagged)), share in product(cohorts, lines.items(), (0, 0.25, 0.5, 0.75)):
    found = models[c, name].on(hidden(c, share, flagged)) if share else models[c, name]
    hiding[c, line, share] = score = found.score("concordance")
    rows.append(
        found.row("concordance", score, group=f"{line}, {share:.0%} hidden", **labels[name])
    )
shown = study.report(rows)

# %%
shown[["way", "share"]] = shown.group.str.extract(r"\w+(.*), (\d+)% hidden").astype({1: int})
shown["line"] = shown.model.map(plots.MODEL_NAMES) + shown.way
palette = [plots.MODEL_COLOURS[name] for name, _ in lines.values()]
style = {"hue": "line", "style": "line", "palette": palette}
figure, panels = plots.panels(len(cohorts), height=2.8, squeeze=False)
for axes, (name, part) in zip(panels[0], shown.groupby("dataset", sort=False), strict=True):
    sns.lineplot(part, x="share", y="value", markers=True, errorbar=None, ax=axes, **style)
    axes.set(title=plots.DATASETS[name], xlabel="Measurements hidden (%)", ylabel="Concordance")
    axes.legend().remove()
figure.legend(*axes.get_legend_handles_labels(), loc="outside lower center", ncols=3)
alt = "Concordance falling as measurements are hidden, for the deep model and two regressions."
tested = " and ".join(f"{n:,}" for n in shown.groupby("dataset", sort=False).patients.first())
caption = f"Accuracy as measurements are hidden at prediction time, on {tested} patients."
study.figure(figure, caption, alt=alt, data=cohorts)

# %% [markdown]
# The model also says what a hidden value probably was. That works as far as the measurements are
# related to one another and to the codes.

# %%
errors, rows = {}, []
for c in cohorts:
    found, half = models[c, "dsa"], hidden(c, 0.5)
    filled = np.zeros((len(repeats), *values[c].shape))
    for fit in found.fits:
        filled[fit.seed, fit.test] = fit.model.infer(half.subset(fit.test)).values()
    gone = (chance[c] < 0.5) & np.isfinite(values[c])
    for name, guess in {"dsa": filled, "medians": medians[c][None]}.items():
        error = np.where(gone, abs(guess - values[c]), 0).mean(axis=0)
        totals = (each.sum(axis=1)[found.tested] for each in (error, gone))
        errors[c, name] = found.bootstrap.ratio(*totals)
        setting = "default" if name == "dsa" else "none"
        rows.append(found.row("filling_error", errors[c, name], model=name, setting=setting))
caption = "Mean absolute error with half the measurements hidden, in typical spreads."
table = tables.pivot(study.report(rows), ["dataset"], "model", counts=True)
study.table(table, caption, data=cohorts)

# %% [markdown]
# Finally, the latents can be read. The tables list the values that each latent moves most,
# in typical spreads (log odds for sex), and the codes whose rate it accounts for most. $z_1$ raises
# both hazards, $z_2$ the event's alone and $z_3$ that of other deaths. The order and the signs of
# the rest are arbitrary, and change with the seed. Names that fewer than 50 patients have at their
# first row are left out, because the prior sets their loadings.

# %%
for c in cohorts:
    inputs, table = c.known(), {}
    common = ["age", "male", *np.array(inputs.names)[inputs.counts() >= 50]]
    loadings = models[c, "dsa"].model.loadings()
    loadings = loadings[loadings.index.isin(common, level=1)]
    for latent in range(default.code_width):
        shifts, shares = (
            loadings[latent][loadings.index.isin([kind], level=0)].droplevel(0)
            for kind in ("value", "code")
        )
        moved = shifts[shifts.abs().nlargest(3).index]
        table[f"z{latent + 1}"] = {
            "values": ", ".join(f"{name} {shift:+.2f}" for name, shift in moved.items()),
            "codes": ", ".join(f"{name} {share:.0%}" for name, share in shares.nlargest(3).items()),
        }
    table = pd.DataFrame(table).T.rename_axis("latent")
    study.table(table, "What the first latents stand for, in one fit.", data=c)

# %% [markdown]
# ## The answer
#
# The scorecard gives [the rule for a verdict](scorecard.ipynb#how-a-verdict-is-reached). The best
# of several rivals is whichever scores highest on the test patients, which favours the rivals.
# "Level" means no more than 0.005 behind.

# %%
rows, floors = [], {"nafld": 0.725, "nhanes": 0.853}
for c in cohorts:
    judged, ours = models[c, "dsa"].judged, concordance[c, "dsa"]
    rivals = [concordance[c, name] for name in ("cox", "boosting", "deepsurv")]
    best, spline = max(rivals, key=lambda each: each.value), concordance[c, "spline"]
    lead = ours - best
    rows.append(judged("target_above_best_baseline", lead, 0))
    rows.append(judged("target_spline_above_best_baseline", spline - best, 0, model="spline"))
    rows.append(judged("target_above_spline", ours - spline, 0))
    rows.append(judged("target_level_with_best_baseline", lead, -0.005))
    if c.task == "chd" and c.name in floors:
        rows.append(judged("target_concordance", ours, floors[c.name]))

# %%
for c in cohorts:
    judged, ratio = models[c, "dsa"].judged, incidence[c].score("expected_over_observed")
    ours, *regressions = (hiding[c, line, 0.5] for line in lines)
    lead = ours - max(regressions, key=lambda each: each.value)
    rows.append(judged("target_expected_over_observed", ratio, 0.9, 1.1))
    rows.append(judged("target_predicts_with_half_hidden", lead, 0))
    rows.append(judged("target_fills_in_better", errors[c, "medians"] - errors[c, "dsa"], 0))

# %%
wording = {
    "target_above_best_baseline": "Concordance above the best of Cox, boosting and DeepSurv. Lead",
    "target_spline_above_best_baseline": "The spline regression alone is above them too. Lead",
    "target_above_spline": "The network improves on the spline regression. Gain",
    "target_level_with_best_baseline": "At least level with the best of those three. Lead",
    "target_concordance": "Concordance of at least 0.725 on NAFLD and 0.853 on NHANES",
    "target_expected_over_observed": "Expected over observed five-year events from 0.9 to 1.1",
    "target_predicts_with_half_hidden": "Ahead of both regressions with half the data hidden. Lead",
    "target_fills_in_better": "Fills them in better than medians. Fall in error",
}
study.say(tables.verdicts(study.report(rows, setting="default"), wording))
study.close()
