"""The exact last layer's maths, against general-purpose optimisers and integrators."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy import integrate, optimize

from ehrstudy.survival import covariates
from ehrstudy.survival.hazards import Stepped
from ehrstudy.survival.spline import solver
from ehrstudy.survival.spline.solver import FollowUp, Prior

EDGES, CLOCK = np.array([0, 0.3, 0.8]), np.array([-1.0, 0.2, 1.0])


def followed(level, rng):
    time = np.minimum(rng.exponential(np.exp(-level)), 2)
    exposure = np.diff(np.minimum(time[:, None], np.r_[EDGES, np.inf]))
    events = np.eye(3)[EDGES.searchsorted(time) - 1] * (time < 2)[:, None]
    return FollowUp(exposure, events, CLOCK, events, 0 * time)


def test_the_mode_and_its_covariance_are_those_of_the_full_posterior():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(400, 3))
    follow = followed(x @ [0.7, -0.4, 0], rng)
    prior = Prior(np.array([0, 0, 1, 2]), np.array([0, 0, 1]), np.array([0.3, 0.3, 0.1]))
    found = solver.solve(x, x[:, :1], follow, prior)
    # Every interval of every row is a Poisson count, and the base has a weight for each interval.
    design = np.vstack(
        [np.c_[x, c * x[:, 0], np.tile(np.eye(3)[k], (400, 1))] for k, c in enumerate(CLOCK)]
    )
    penalty = np.r_[1 / found.variances[prior.group], 0, 0, 0]

    def expected(w):
        return follow.exposure.T.ravel() * np.exp(design @ w)

    def loss(w):
        return expected(w).sum() - follow.events.T.ravel() @ design @ w + penalty @ w**2 / 2

    best = optimize.minimize(loss, np.zeros(7), tol=1e-10).x
    np.testing.assert_allclose(np.r_[found.weights, np.log(found.base)], best, atol=1e-4)
    covariance = np.linalg.inv(design.T * expected(best) @ design + np.diag(penalty / 4))
    np.testing.assert_allclose(found.covariance, covariance[:4, :4], rtol=0.02, atol=1e-5)
    drawn = np.cov(found.draws(40_000, rng).T)
    np.testing.assert_allclose(drawn, covariance, atol=0.04 * covariance.max())


def test_the_data_set_the_penalties():
    rng = np.random.default_rng(1)
    x, truth = rng.normal(size=(3000, 80)), np.r_[rng.normal(0, 0.15, 40), np.zeros(40)]
    prior = Prior(np.repeat([0, 1], 40), np.array([0, 1]), np.array([0.05, 0.05]))
    found = solver.solve(x, x[:, :0], followed(x @ truth, rng), prior)
    real, none = np.sqrt(found.variances)
    assert real == pytest.approx(truth[:40].std(), rel=0.15)
    assert none < 0.025


class Given(Stepped):
    def _averaged(self, of, draws=False):
        yield of(self.weights["rates"][None, None], np.zeros(1, int))


@settings(max_examples=40, deadline=None, derandomize=True)
@given(arrays(float, (2, 3), elements=st.floats(-5, 3)), st.floats(0.01, 3))
def test_incidences_equal_their_integrals_and_never_sum_past_one(logs, horizon):
    rates = np.exp(logs)
    first, second = (
        Given(None, {"last.edges": EDGES, "rates": r}, None) for r in (rates, rates[::-1])
    )

    def so_far(t):
        return rates @ np.diff(np.minimum(t, np.r_[EDGES, np.inf]))

    def density(t):
        return rates[0, EDGES.searchsorted(t) - 1] * np.exp(-so_far(t).sum())

    exact = integrate.quad(density, 0, horizon, points=EDGES[horizon > EDGES])[0]
    assert first.risk(horizon).item() == pytest.approx(exact, rel=1e-4)
    both = first.risk(horizon) + second.risk(horizon)
    assert both.item() == pytest.approx(1 - np.exp(-so_far(horizon).sum()), rel=1e-4)
    assert first.risk(horizon, False).item() == pytest.approx(-np.expm1(-so_far(horizon)[0]), 1e-4)
    at, hazard = np.array([horizon]), rates[0, EDGES.searchsorted(horizon) - 1]
    np.testing.assert_allclose(first.cumulative_hazards(at)[0], so_far(horizon), 1e-6)
    found = first.log_likelihood(at, np.array([True])).item()
    assert found == pytest.approx(np.log(hazard) - so_far(horizon)[0], abs=1e-6)


def test_thinned_rows_stand_for_all_and_keep_the_rare():
    rng = np.random.default_rng(0)
    happened = rng.random((50_000, 2)) < [0.005, 0.3]
    kept, weight = covariates.thinned(np.ones(50_000), 5000, rng, covariates.worth(happened))
    assert len(kept) == pytest.approx(5000, rel=0.05)
    assert happened[kept, 0].sum() == happened[:, 0].sum()
    assert [weight.sum(), weight @ happened[kept, 1]] == pytest.approx([50_000, 15_000], rel=0.06)
