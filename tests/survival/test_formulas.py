"""The time scale, calibration at later visits and the contributions, against exact answers."""

from itertools import permutations

import numpy as np
import pytest
from lifelines import KaplanMeierFitter
from scipy import sparse

from ehrstudy import Cox
from ehrstudy.privacy.sums import Sums
from ehrstudy.survival import calibration, contributions
from ehrstudy.survival.clock import Clock
from ehrstudy.survival.covariates import Covariates


def test_the_time_scale_is_minus_the_log_of_kaplan_meier_with_ties_in_mid_step():
    rng = np.random.default_rng(0)
    years, event = rng.integers(1, 6, 20_000), rng.random(20_000) < 0.5
    hazard = -np.log(KaplanMeierFitter().fit(years, event).predict(range(6)).to_numpy())
    clock = Clock.of(years, event, event, np.ones(len(years)))
    np.testing.assert_allclose(clock.knots, [range(6), hazard], rtol=1e-3)
    middle = (hazard[years - 1] + hazard[years]) / 2
    np.testing.assert_allclose(clock.time, np.where(event, middle, hazard[years]), rtol=1e-3)


def test_calibration_at_later_visits_undoes_a_hazard_that_doubles_after_three_years(months):
    design = Cox(age_and_sex=True).fit(months).encode(months)
    everyone = np.ones(len(design.patients), bool)

    def log_ratios(factor):
        def expected(rows, years):
            events = design.happened[rows] & (design.duration[rows] <= 5)[:, None]
            return events * np.where(design.elapsed[rows] < 3, 1, factor)[:, None]

        ratios = calibration.log_ratios(design, everyone, expected, 5, Sums())
        return calibration.log_ratio_at(np.array([0.0, 6]), ratios)

    np.testing.assert_allclose(log_ratios(1), 0, atol=1e-6)
    np.testing.assert_allclose(np.exp(log_ratios(2)), [[1, 1], [0.5, 0.5]], atol=0.1)


def test_contributions_are_in_proportion_to_the_shapley_values_of_all_orders():
    def log_hazard(x):
        return -2 + 0.5 * x[..., 0] - x[..., 1] + x[..., 0] * x[..., 2] + x[..., 2] ** 2 / 4

    def risk(covariates):
        return -np.expm1(-np.exp(log_hazard(covariates.values)))

    def one_row(values):
        zero, no_codes = np.zeros(1), sparse.csr_matrix((1, 0))
        return Covariates(zero, zero, zero, values[None], np.zeros((1, 0)), no_codes)

    patient, shapley = np.array([1.0, 0.3, 0.8]), np.zeros(3)
    for order in permutations(range(3)):
        values = np.zeros(3)
        for taken in order:
            before = log_hazard(values)
            values[taken] = patient[taken]
            shapley[taken] += (log_hazard(values) - before) / 6
    first = np.zeros(1, int)
    numbers = contributions.InputNumbers(first, first, first, np.arange(3), first[:0])
    row, typical = one_row(patient), one_row(np.zeros(3))
    ((typical_risk, *parts),) = contributions.by_input(risk, row, typical, numbers)
    assert typical_risk == pytest.approx(risk(typical).item())
    np.testing.assert_allclose(parts, shapley / shapley.sum() * (risk(row) - typical_risk))
