"""The statistics, against R's metafor 4.8.0 and against simulated truths."""

import numpy as np
import pytest

from ehrstudy.pooling import pool
from ehrstudy.pooling.meta_analysis import (
    LOG,
    LOG_COMPLEMENT,
    LOGIT,
    Interval,
    effect_and_variance,
    random_effects,
)

# f <- rma(y, v, method = "REML", test = "adhoc", control = list(threshold = 1e-12, maxiter = 1000))
# p <- predict(f)
# c(p$pred, p$ci.lb, p$ci.ub, p$pi.lb, p$pi.ub), then
# c(sqrt(f$tau2), f$I2 / 100, f$QE, f$QEp, weights(f)[1] / 100)
METAFOR = [
    (
        [0.2, 0.9],
        [0.01, 0.04],
        [0.5285714, -3.910257, 4.9674, -6.902558, 7.959701],
        [0.4690416, 0.8979592, 9.8, 0.001745119, 0.5306122],
    ),
    (
        [0.5, 0.52, 0.49],
        [0.01, 0.02, 0.005],
        [0.4971429, 0.2671564, 0.7271293, 0.2671564, 0.7271293],
        [0, 0, 0.03714286, 0.9816, 0.2857143],
    ),
    (
        [1.1, 0.6, 0.95, 1.4, 0.7],
        [0.004, 0.03, 0.01, 0.09, 0.002],
        [0.9063136, 0.566981, 1.245646, 0.2102784, 1.602349],
        [0.2188827, 0.8644625, 33.29451, 1.039598e-06, 0.2513102],
    ),
    (
        [-0.3, 0.1, 0, 0.25, -0.1, 0.05, 0.9, -0.05, 0.12, 0.02],
        [0.02, 0.01, 0.005, 0.04, 0.01, 0.003, 0.1, 0.02, 0.01, 0.008],
        [0.02644817, -0.0698895, 0.1227858, -0.0698895, 0.1227858],
        [8.610584e-07, 7.481401e-11, 17.84604, 0.03700234, 0.04573171],
    ),
]
# predict(rma(g(value), sei = (g(high) - g(low)) / (2 * qnorm(0.975)), test = "adhoc"), transf = h)
# of the scores in conftest.py, with g and h as qlogis and plogis, log and exp, and the identity.
METAFOR_OF_REPORTS = {
    "auroc": [0.728687, 0.636462, 0.804695, 0.524999, 0.867135],
    "expected_over_observed": [1.0393, 0.780977, 1.38307, 0.573408, 1.88373],
    "calibration_slope": [0.88463, 0.610037, 1.15922, 0.356399, 1.41286],
}


@pytest.mark.parametrize(("effects", "variances", "intervals", "statistics"), METAFOR)
def test_it_agrees_with_metafor(effects, variances, intervals, statistics):
    fit = random_effects(np.array(effects), np.array(variances))
    assert [*fit.mean, *fit.prediction[1:]] == pytest.approx(intervals, abs=2e-6)
    found = [fit.tau, fit.i_squared, fit.q, fit.p_value, fit.weights[0]]
    assert found == pytest.approx(statistics, abs=1e-5)


def test_reports_are_pooled_on_the_usual_scales(site):
    table = pool([site(number) for number in range(4)]).table.set_index(["group", "metric"])
    for metric, expected in METAFOR_OF_REPORTS.items():
        mean, new = table.loc["all", metric], table.loc["all", f"new_site_{metric}"]
        found = [mean.value, mean.low, mean.high, new.low, new.high]
        assert found == pytest.approx(expected, abs=1e-5)


def test_an_interval_that_rounding_closed_keeps_the_variance_of_rounding():
    effect, variance = effect_and_variance(Interval(1.0, 1.0, 1.0), LOG)
    assert (effect, variance) == pytest.approx((0, 0.01**2 / 12), rel=1e-3)


def test_an_end_at_the_limit_of_the_scale_leaves_the_other_to_give_the_error():
    _, variance = effect_and_variance(Interval(2.0001, 0, 4.0002), LOG)
    assert variance == pytest.approx((np.log(2) / 1.96) ** 2, rel=1e-3)


@pytest.mark.parametrize(
    "score", [(np.nan,) * 3, (0.7, np.nan, np.nan), (1, 1, 1), (1, 0.9, 1), (0.7, 0.8, 0.6)]
)
def test_a_score_without_a_standard_error_is_unusable(score):
    assert np.isnan(effect_and_variance(Interval(*score), LOGIT)).all()


def test_a_pooled_scaled_brier_score_stays_under_one():
    scores = [Interval(0.2, 0.1, 0.3), Interval(0.6, 0.5, 0.7)]
    effects, variances = np.transpose([effect_and_variance(it, LOG_COMPLEMENT) for it in scores])
    mean = random_effects(effects, variances, LOG_COMPLEMENT).mean
    assert mean.low < 0.2 < mean.value < 0.6 < mean.high < 1


def test_the_intervals_cover_the_truth_with_three_unlike_sites():
    """Normal quantiles would cover the mean in about 80% of these draws."""
    rng, tau, covered = np.random.default_rng(0), 0.3, []
    for _ in range(300):
        variances = rng.uniform(0.04, 0.25, 3) ** 2
        fit = random_effects(rng.normal(0, np.sqrt(variances + tau**2)), variances)
        new = rng.normal(0, tau)
        covered.append(
            [fit.mean.low < 0 < fit.mean.high, fit.prediction.low < new < fit.prediction.high]
        )
    assert (np.mean(covered, axis=0) > [0.91, 0.85]).all()
