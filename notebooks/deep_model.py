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
# # When does the deep model help?
#
# `DeepSurvival()` has two parts. It trains a {term}`deep exponential family`, which is a neural
# network that models a patient's whole record. It then predicts with a {term}`spline` regression,
# to which the network gives one extra predictor and an estimate of each missing value.
# `SplineHazard()` is the same regression without the network.
# [The previous chapter](survival_beyond.ipynb) compares the two on the records as they are.
#
# A model of the whole record could be worth more when the records are harder to learn from: when
# many values are missing, when there are many codes, or when few patients have a known outcome.
# This chapter changes each of those on real patients, and measures what the network adds. You can
# skip to [the answer](#the-answer).

# %% tags=["parameters"]
data = None
outcome = None
survival_datasets = ["nafld", "nhanes"]
hidden_shares = [0.3, 0.6]
code_shares = [0.0, 0.5]
known_shares = [0.1, 0.3]
imputations = 5
folds = 3
latents = 25
depth = 2
survival_steps = 1000
seed = 0
resamples = 1000

# %%
from ehrstudy.study import Study

study = Study.open("deep_model", globals())
p = study.params

# %%
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.base import BaseEstimator

from ehrprep.cohorts.monthly import PER_ROW, Entries
from ehrprep.cohorts.scorable import scorable_folds
from ehrprep.errors import Unsupported
from ehrprep.months import monthly_rows
from ehrprep.splits import MIN_EVENTS
from ehrstudy import Cox, DeepSurvival, SplineHazard, plots, tables
from ehrstudy.evaluation import compare
from ehrstudy.survival.config import DEFAULT

# %% [markdown]
# ## The patients
#
# The cohorts and folds are those of [the first survival chapter](survival.ipynb), cut down to one
# row a patient. That row holds her latest lab results and vital signs (the *values*), and her
# diagnoses and medications so far (the *codes*), at the time when her risk starts. The outcome is
# the same as there: by default, coronary heart disease. The previous chapter's models can also
# learn from each patient's later visits, so its figures differ a little from those that are called
# "As recorded" here.


# %%
def entries(is_present, month, values=None):
    """A matrix of patients by columns, in the sparse form that a cohort keeps."""
    matrix = sparse.csr_matrix(is_present)
    start, end = matrix.indptr[:-1], matrix.indptr[1:]
    values = None if values is None else values[is_present].astype(np.float32)
    return Entries(matrix.indices, np.repeat(month, end - start), values, start, start, end)


def with_values(c, values):
    return replace(c, measurements=entries(np.isfinite(values), c.month, values))


def first_rows(c):
    known, per_row = c.known(), {name: getattr(c, name)[c.headline] for name in PER_ROW}
    c = replace(c, starts=np.arange(len(c.patients) + 1), **per_row)
    return with_values(replace(c, recorded=entries(known.codes, c.month)), known.values)


# %%
splits, refused = {}, {}
for records in study.datasets(p.survival_datasets):
    try:
        months = monthly_rows(records, p.outcome)
        splits[first_rows(months)] = scorable_folds(months, p.folds)
    except Unsupported as reason:
        refused[records.name] = str(reason)
if not (cohorts := list(splits)):
    raise Unsupported(" ".join(dict.fromkeys(refused.values())))

# %% tags=["nbval-check-output"]
sizes = {}
for c in cohorts:
    known = c.known()
    sizes[c.name] = {
        "patients": len(c.patients),
        "events": c.event.sum(),
        "Variables": known.values.shape[1],
        "Values missing": f"{study.share(np.isnan(known.values).sum(), known.values.size, c):.0%}",
        "Distinct codes": np.count_nonzero(known.codes.getnnz(axis=0)),
    }
table = tables.named(pd.DataFrame.from_dict(sizes, orient="index").rename_axis("dataset"))
study.table(table, "The records before any change.", data=cohorts, counts=["patients", "events"])

# %% [markdown]
# ## The rivals
#
# The deep model is compared with three models that have no network.
#
# - **Spline regression** puts the mean in place of a missing value, and learns a separate effect
#   for the value being missing.
# - **Spline regression with multiple imputation** is the statistician's usual remedy. It fills in
#   the training patients' missing values several times at random, fits one regression to each
#   copy, and averages their risks.
# - **Cox regression** {cite:p}`cox1972` is linear, and has a ridge penalty that it chooses on
#   validation patients. It uses the median, and also learns an effect for being missing.
#
# The imputation is by chained equations: each missing value is drawn in turn from a linear
# regression on the patient's other values, age, sex and commonest codes. With $P$ the inverse of
# their covariance matrix and $x$ a centred row, that regression is
#
# $$
# x_j \mid \text{the rest} \sim \mathcal N\big(x_j - (P x)_j / P_{jj},\ 1 / P_{jj}\big).
# $$
#
# A new patient gets the expected values instead of random ones. The outcome is not used, because it
# is unknown when a prediction is made. Using it in training did no better on validation patients.


# %%
def impute(x, is_missing, precision, rng=None):
    """Update each missing value of the centred rows once: by a draw, or else by its expectation."""
    for column in np.flatnonzero(is_missing.any(axis=0)):
        rows, variance = is_missing[:, column], 1 / precision[column, column]
        x[rows, column] -= variance * (x @ precision[:, column])[rows]
        if rng:
            x[rows, column] += np.sqrt(variance) * rng.normal(size=rows.sum())


# %%
class ImputedSpline(BaseEstimator):
    name, statement = "imputed_spline", None
    MAX_CODES, BURN_IN, SPACING, RIDGE = 50, 15, 3, 0.01

    def __init__(self, imputations=5, seed=0):
        self.imputations, self.seed = imputations, seed

    def fit(self, c):
        rng = np.random.default_rng(self.seed)
        self.codes_ = np.argsort(-c.known().codes.getnnz(axis=0), kind="stable")[: self.MAX_CODES]
        x = self._columns(c)
        is_missing, self.centre_ = np.isnan(x), pd.DataFrame(x).mean().fillna(0).to_numpy()
        x, self.models_ = np.nan_to_num(x - self.centre_), []
        for rounds in [self.BURN_IN] + [self.SPACING] * (self.imputations - 1):
            for _ in range(rounds):
                shift = x.mean(axis=0)
                x, self.centre_ = x - shift, self.centre_ + shift
                self.precision_ = np.linalg.inv(x.T @ x / len(x) + self.RIDGE * np.eye(len(shift)))
                impute(x, is_missing, self.precision_, rng)
            self.models_.append(SplineHazard(seed=self.seed).fit(self._completed(c, x)))
        self.horizons_ = self.models_[0].horizons_
        return self

    def risks(self, c, horizons, competing):
        x = self._columns(c)
        is_missing, x = np.isnan(x), np.nan_to_num(x - self.centre_)
        for _ in range(self.BURN_IN):
            impute(x, is_missing, self.precision_)
        completed = self._completed(c, x)
        return np.mean([model.risks(completed, horizons, competing) for model in self.models_], 0)

    def _columns(self, c):
        known = c.known()
        codes = known.codes[:, self.codes_].toarray()
        return np.column_stack([known.values, c.age / 10, c.male, codes]).astype(float)

    def _completed(self, c, x):
        return with_values(c, (x + self.centre_)[:, : len(c.variables)])


# %% [markdown]
# ## Four changes to the records
#
# Each condition makes one change, and every model gets the same changed records.
#
# 1. **Values hidden throughout.** A random share of the values is removed from the training and the
#    test patients alike, as in a hospital that measures less.
# 2. **Values hidden at prediction.** The models learn from the records as they are, and only the
#    test patients lose values. This happens when a model moves to a site that measures less.
# 3. **Fewer codes.** Only the commonest codes are kept. If the network gains from codes, its lead
#    should shrink here.
# 4. **Fewer outcomes known.** Only a random share of the training patients keep their outcome. The
#    regressions learn from those patients alone. The deep model is also given the others, with
#    their follow-up cut to under a day, so that it learns from their records but not their fate.


# %%
def hiding_values(c, share):
    values = c.known().values
    is_hidden = np.random.default_rng(p.seed).random(values.shape) < share
    return with_values(c, np.where(is_hidden, np.nan, values))


def keeping_codes(c, share):
    codes = c.known().codes
    counts = codes.getnnz(axis=0)
    commonest = np.argsort(-counts, kind="stable")[: round(share * np.count_nonzero(counts))]
    kept = sparse.csr_matrix(codes.multiply(np.isin(np.arange(len(counts)), commonest)))
    kept.eliminate_zeros()
    return replace(c, recorded=entries(kept, c.month))


def keeping_outcomes(c, is_known):
    endings = {name: getattr(c, name) & is_known for name in ("event", "died", "overrun")}
    return replace(c, duration=np.where(is_known, c.duration, np.float32(0.001)), **endings)


# %% [markdown]
# Every model is cross-validated, and scored by {term}`concordance` on the same test patients in
# every condition. On the open cohorts, a fifth of the patients helped to choose the default's
# settings, so they are never scored. Deaths from other causes count as censored.

# %%
compared = partial(compare, resamples=p.resamples, seed=p.seed, grid=study.grid, competing=False)
deep = DeepSurvival(DEFAULT.but(depth=p.depth, latents=p.latents, steps=p.survival_steps))
cox = Cox(penalty=(0.001, 0.01, 0.05))


def all_models(c, folds):
    plan = {m.name: (m, c) for m in (deep, SplineHazard(), ImputedSpline(p.imputations))}
    plan["cox"] = cox, replace(c, died=np.zeros_like(c.died))  # which spares it a second fit
    return compared({name: (*arm, folds, [p.seed]) for name, arm in plan.items()})


# %%
conditions = {}
for c in cohorts:
    conditions[c, "As recorded"] = unchanged = all_models(c, splits[c])
    for share in p.hidden_shares:
        label = f"{share:.0%} of values hidden throughout"
        conditions[c, label] = all_models(hiding_values(c, share), splits[c])
    for share in p.hidden_shares:
        label, hidden = f"{share:.0%} of values hidden at prediction", hiding_values(c, share)
        conditions[c, label] = {name: found.on(hidden) for name, found in unchanged.items()}
    for share in p.code_shares:
        conditions[c, f"{share:.0%} of codes kept"] = all_models(keeping_codes(c, share), splits[c])

# %% [markdown]
# Where few outcomes are known, the deep model is fitted both with and without the other patients.
# The difference between the two is what it learns from records that have no outcome.

# %%
for c in cohorts:
    chance = np.random.default_rng(p.seed).random(len(c.patients))
    for share in p.known_shares:
        label, is_known = f"{share:.0%} of outcomes known", chance < share
        folds = [
            fold._replace(train=fold.train & is_known, validation=fold.validation & is_known)
            for fold in splits[c]
        ]
        if min(c.event[fold.development].sum() for fold in folds) < MIN_EVENTS:
            study.say(f"On {plots.DATASETS[c.name]}, “{label}” leaves too few events to fit.")
            continue
        models = all_models(c, folds)
        everyone = compared({label: (deep, keeping_outcomes(c, is_known), splits[c], [p.seed])})
        conditions[c, label] = models | {"dsa": everyone[label].on(c), "dsa_known": models["dsa"]}

# %%
rows = []
for (_, label), models in conditions.items():
    for name, found in models.items():
        rows.append(found.row("concordance", model=name, group=label))
        if name != "dsa":
            lead = models["dsa"].score("concordance") - found.score("concordance")
            rows.append(found.row("dsa_lead", lead, model=name, group=label))
shown = study.report(rows).sort_values("dataset", kind="stable")
shown["condition"] = shown.group

# %% [markdown]
# ## What each model achieves
#
# The first table shows how much each change costs every model.

# %%
RIVALS = {"spline": "Spline", "imputed_spline": "Spline with imputation", "cox": "Cox"}
headings = {"dsa": "Deep model"} | RIVALS
scores = shown.query("metric == 'concordance'")
table = tables.pivot(scores, ["dataset", "condition"], "model", headings=headings, counts=True)
study.table(table, "Concordance on the test patients, with 95% intervals.", data=cohorts)

# %% [markdown]
# Those intervals overlap widely, but most of their width is shared, because all models are scored
# on the same patients. The figure shows the differences, each computed within the same resamples of
# patients. An interval that crosses the line does not show a difference.
#
# Cox and the plain spline regression learn an effect for a value being missing. Where values are
# hidden only at prediction, they wrongly apply that effect to the hidden values.
# [The previous chapter](survival_beyond.ipynb) shows what happens if they are given medians
# instead.

# %%
leads = shown[(shown.metric == "dsa_lead") & shown.model.isin(RIVALS)]
leads = leads.assign(metric="Lead in concordance", rival=leads.model.map(RIVALS))
colours = dict(zip(RIVALS.values(), [plots.PURPLE, plots.GREEN, plots.ORANGE], strict=True))
height = 1.2 + 0.42 * leads.condition.nunique()
figure, panels = plots.intervals(leads, "condition", "rival", "dataset", None, colours, height)
for axes in panels.flat:
    axes.axvline(0, color=plots.BLACK, linewidth=1)
alt = "The deep model's lead over three rivals in each condition, with paired intervals."
caption = "Right of the line, the deep model is ahead. The patients are those of the table above."
study.figure(figure, caption, alt=alt, data=cohorts)

# %% [markdown]
# The next table asks whether patients without a known outcome teach the deep model anything about
# risk. A gain above zero would mean that they do.

# %%
if len(gains := shown.query("metric == 'dsa_lead' and model == 'dsa_known'")):
    headings = {"dsa_lead": "Gain in concordance"}
    table = tables.pivot(gains, ["dataset", "condition"], "metric", "+.3f", headings, counts=True)
    study.table(table, "The gain from training on those patients too.", data=cohorts)

# %% [markdown]
# ## The answer
#
# The network helps in a condition if the deep model is ahead of both spline regressions, by
# [the book's rule](scorecard.ipynb#how-a-verdict-is-reached). Both intervals must therefore lie
# above zero. So of its two leads we take the weaker. That is the smaller one or, if only one
# interval lies above zero, the other.

# %%
rows = []
for (_, label), models in conditions.items():
    splines = [models[name].score("concordance") for name in ("spline", "imputed_spline")]
    both_leads = [models["dsa"].score("concordance") - spline for spline in splines]
    lead = min(both_leads, key=lambda each: (each.low > 0, each.value))
    rows.append(models["dsa"].judged("target_network_helps", lead, 0, group=label))
judged = study.report(rows, setting="default").sort_values("dataset", kind="stable")


# %%
def listed(rows):
    """How many of the conditions these rows are, and which."""
    names = [f"“{row.group}” on {plots.DATASETS[row.dataset]}" for row in rows.itertuples()]
    return f"{len(rows)} ({'; '.join(names)})" if names else "none"


SMALL_GAIN = 0.005
largest = judged.value.max()
study.say(
    f"**The network adds {'little' if largest < SMALL_GAIN else 'something'} to a spline "
    f"regression.** Its gain in concordance runs from {judged.value.min():+z.3f} to "
    f"{largest:+z.3f}. Of the {len(judged)} comparisons, it is clearly ahead in "
    f"{listed(judged[judged.low > 0])}, and clearly behind in {listed(judged[judged.high < 0])}."
)

# %%
leads = shown.query("metric == 'dsa_lead'").dropna(subset="value")
imputed = leads.query("model == 'imputed_spline'").set_index(["dataset", "group"])
for row in leads.query("model == 'spline'").nlargest(1, "value").itertuples():
    study.say(
        f"Without imputation, the regression falls furthest behind with “{row.group}” on "
        f"{plots.DATASETS[row.dataset]}. There the deep model leads it by "
        f"{tables.interval(row, '+.3f')}. With imputation, that lead becomes "
        f"{tables.interval(imputed.loc[row.dataset, row.group], '+.3f')}."
    )

# %%
headings = {"target_network_helps": "The weaker of the two leads"}
judged = judged.assign(condition=judged.group, verdict="")
table = tables.pivot(judged, ["dataset", "condition"], "metric", "+.3f", headings, counts=True)
study.table(table, "The network's gain in concordance, with paired 95% intervals.", data=cohorts)

# %% [markdown]
# Three limits apply. The intervals allow for the choice of test patients, but not for the seed or
# for which values were hidden, and among so many intervals one may exclude zero by chance. Values
# are hidden at random here, whereas a clinician chooses what to measure. And codes can only be
# taken away: the open cohorts have few, so they cannot show what happens with the thousands of
# codes in the paper's hospital. To find out, [run this chapter](../docs/rerunning.md) on records
# that have them.

# %%
study.close()
