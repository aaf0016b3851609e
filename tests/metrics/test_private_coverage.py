"""Private scores where times are tied, and where sicker patients have more rows."""

import numpy as np
import pytest
from scipy import special

from ehrstudy.evaluation import private_counts
from ehrstudy.evaluation.private_counts import ScoredRows, Target
from ehrstudy.privacy import Ledger
from ehrstudy.privacy.sums import Sums
from tests.metrics.test_private_evaluation import exact, private


def in_whole_units(size, rng, units=5):
    """Times are rounded up, so that the horizon of 1 is so many whole units."""
    hazard = 0.35 * np.exp(0.8 * rng.normal(size=size))
    times = rng.exponential([1 / hazard, np.full(size, 8.0), np.full(size, 1.5)])
    cause, duration = times.argmin(axis=0), np.ceil(units * times.min(axis=0)) / units
    risk = hazard / (hazard + 1 / 8) * -np.expm1(-hazard - 1 / 8)
    targets = [Target(risk, cause == 0, 1.0, 3), Target(risk, cause == 0, np.inf, 1.5)]
    return ScoredRows(np.arange(size), duration, cause == 1), targets


def with_more_rows_if_sicker(size, rng):
    """A frailty that the model does not see raises both the risk and the number of rows."""
    frailty, marker = rng.normal(size=(2, size))
    patient = np.repeat(np.arange(size), 1 + rng.poisson(np.exp(0.9 * frailty)))
    logit = -1.8 + 0.7 * marker[patient] + 0.5 * rng.normal(size=len(patient))
    event = rng.random(len(patient)) < special.expit(logit + frailty[patient])
    target = Target(special.expit(logit + 0.7), event, None, 1)
    return ScoredRows(patient, np.zeros(len(patient)), None), [target]


def simulate(draw, size, epsilon, cohorts):
    """By metric: the mean error from each cohort's exact score, and the coverage of the truth."""
    rng, errors, covered = np.random.default_rng(0), [], []
    truth = exact(*draw(200_000, rng))
    for seed in range(cohorts):
        patients = draw(size, rng)
        found, own = private(*patients, epsilon, seed), exact(*patients)
        errors.append([found[name].value - own[name] for name in truth])
        covered.append([found[name].low <= truth[name] <= found[name].high for name in truth])
    bias = dict(zip(truth, np.mean(errors, axis=0), strict=True))
    return bias, dict(zip(truth, np.mean(covered, axis=0), strict=True))


@pytest.mark.parametrize("units", [2, 5, 12])
def test_tied_times_follow_the_rule_of_the_exact_scores(units):
    patients = in_whole_units(40_000, np.random.default_rng(0), units)
    found = {metric: each.value for metric, each in private(*patients, 30.0, 0).items()}
    # Rounding makes censoring depend on risk, which the private scores allow for.
    expected = exact(*patients, censoring_score=patients[1][0].risk)
    assert found == pytest.approx(expected, rel=0.006, abs=0.002)


@pytest.mark.parametrize("draw", [in_whole_units, with_more_rows_if_sicker])
def test_scores_are_unbiased_and_their_intervals_cover(draw):
    bias, coverage = simulate(draw, size=10_000, epsilon=2.0, cohorts=30)
    assert abs(bias["expected_over_observed"]) < 0.02
    assert np.mean(list(coverage.values())) >= 0.9


def with_a_few_frequent_visitors(size, rng):
    """One patient in forty has 16 rows, and a far higher risk than the model knows."""
    frequent, marker = rng.random(size) < 1 / 40, rng.normal(size=size)
    patient = np.repeat(np.arange(size), np.where(frequent, 16, 1))
    event = rng.random(len(patient)) < special.expit(-2 + marker + 3 * frequent)[patient]
    target = Target(special.expit(-1 + marker[patient]), event, None, 1)
    return ScoredRows(patient, np.zeros(len(patient)), None), [target]


def test_the_rows_of_a_few_frequent_visitors_count_in_full():
    bias, coverage = simulate(with_a_few_frequent_visitors, size=5000, epsilon=1.0, cohorts=40)
    assert abs(bias["expected_over_observed"]) < 0.1
    assert np.mean(list(coverage.values())) >= 0.9


def test_no_patients_record_is_longer_than_the_clip_norm(monkeypatch):
    """The ledger would clip such a record, which keeps the guarantee but biases the scores."""
    release, lengths = Ledger.release, []

    def measured(ledger, name, records, clip, noise):
        if hasattr(records, "power"):
            lengths.append(np.sqrt(records.power(2).sum(axis=1).max()) / clip)
        return release(ledger, name, records, clip, noise)

    monkeypatch.setattr(Ledger, "release", measured)
    rows, targets = in_whole_units(9000, np.random.default_rng(0))
    rows = rows._replace(patient=np.minimum(rows.patient // 3, 2800))
    private_counts.count(rows, targets, [], Sums(2801, Ledger(True, 0), 2.0), 0, 0)
    assert lengths and max(lengths) <= 1 + 1e-9
