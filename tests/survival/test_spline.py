"""The spline regression's maths, against general-purpose optimisers and known truths."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import integrate, optimize, sparse, special
from sklearn.linear_model import LogisticRegression

from ehrstudy.survival import sampling
from ehrstudy.survival.covariates import Covariates
from ehrstudy.survival.spline import features, solver
from ehrstudy.survival.spline import model as spline
from ehrstudy.survival.spline.likelihoods import Logistic, PersonTime, PiecewiseExponential
from ehrstudy.survival.spline.matrix import Matrix
from ehrstudy.survival.spline.solver import Prior

EDGES, LOG_TIME = np.array([0, 0.3, 0.8]), np.array([-1.0, 0.2, 1.0])


def followed(log_hazard, rng):
    time = np.minimum(rng.exponential(np.exp(-log_hazard)), 2)
    exposure = np.diff(np.minimum(time[:, None], np.r_[EDGES, np.inf]))
    events = np.eye(3)[EDGES.searchsorted(time) - 1] * (time < 2)[:, None]
    return PersonTime(exposure, events, LOG_TIME, events, 0 * time)


def test_the_mode_and_its_covariance_are_those_of_the_full_posterior():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(400, 3))
    person_time = followed(x @ [0.7, -0.4, 0], rng)
    prior = Prior(np.array([0, 0, 1, 2]), np.array([0, 0, 1]), np.array([0.3, 0.3, 0.1]))
    solution = solver.solve(PiecewiseExponential(person_time).use(Matrix.of(x), x[:, :1]), prior)
    # Every interval of every row is a Poisson count, and each interval has a baseline weight.
    design = np.vstack(
        [np.c_[x, c * x[:, 0], np.tile(np.eye(3)[k], (400, 1))] for k, c in enumerate(LOG_TIME)]
    )
    penalty = np.r_[1 / solution.variances[prior.group], 0, 0, 0]

    def expected(w):
        return person_time.exposure.T.ravel() * np.exp(design @ w)

    def loss(w):
        return expected(w).sum() - person_time.events.T.ravel() @ design @ w + penalty @ w**2 / 2

    best = optimize.minimize(loss, np.zeros(7), tol=1e-10).x
    np.testing.assert_allclose(np.r_[solution.weights, solution.log_baseline], best, atol=1e-4)
    covariance = np.linalg.inv(design.T * expected(best) @ design + np.diag(penalty / 4))
    found = np.linalg.inv(solution.evidence.information + np.diag(solution.penalty / 4))
    np.testing.assert_allclose(found, covariance[:4, :4], rtol=0.02, atol=1e-5)
    drawn = np.cov(solution.draws(40_000, rng).T)
    np.testing.assert_allclose(drawn, covariance, atol=0.04 * covariance.max())


def test_the_mode_for_labels_is_that_of_penalised_logistic_regression():
    rng = np.random.default_rng(0)
    x, weight = rng.normal(size=(500, 3)), rng.uniform(0.5, 2, 500)
    label = rng.random(500) < special.expit(x @ [1, -0.5, 0] - 1)
    prior = Prior(np.array([0, 0, 1]), np.array([0, 1]), np.array([0.3, 0.1]))
    solution = solver.solve(Logistic(label, weight).use(Matrix.of(x), x[:, :0]), prior)
    root = np.sqrt(solution.variances[prior.group])  # so that one ridge serves all the weights
    oracle = LogisticRegression(tol=1e-10).fit(x * root, label, weight)
    np.testing.assert_allclose(solution.weights, oracle.coef_[0] * root, atol=1e-4)
    np.testing.assert_allclose(solution.log_baseline, oracle.intercept_, atol=1e-4)


@given(st.integers(0, 1000), st.floats(0, 0.2))
@settings(max_examples=20)
def test_a_matrix_with_sparse_columns_multiplies_as_a_dense_one(seed, density):
    rng = np.random.default_rng(seed)
    whole = rng.normal(size=(200, 9)) * (rng.random((200, 9)) < rng.choice([density, 0.01, 1], 9))
    matrix = Matrix.of_sparse(sparse.csr_matrix(whole))
    matrix, whole = matrix.centred(matrix.means()), whole - whole.mean(axis=0)
    weights, values, further = rng.normal(size=(9, 2)), rng.random((200, 3)), whole[:, :2] ** 2
    both = np.hstack([whole, further])
    np.testing.assert_allclose(matrix @ weights, whole @ weights, atol=1e-5)
    np.testing.assert_allclose(matrix.sums(values), whole.T @ values, atol=1e-4)
    gram = both.T * values[:, 0] @ both
    np.testing.assert_allclose(matrix.gram(values[:, 0], further), gram, atol=1e-4)


def test_the_data_set_the_penalties():
    rng = np.random.default_rng(1)
    x, truth = rng.normal(size=(3000, 80)), np.r_[rng.normal(0, 0.15, 40), np.zeros(40)]
    prior = Prior(np.repeat([0, 1], 40), np.array([0, 1]), np.array([0.05, 0.05]))
    likelihood = PiecewiseExponential(followed(x @ truth, rng))
    solution = solver.solve(likelihood.use(Matrix.of(x), x[:, :0]), prior)
    real, none = np.sqrt(solution.variances)
    assert real == pytest.approx(truth[:40].std(), rel=0.15)
    assert none < 0.025


@pytest.mark.parametrize("rate", [0.1, 1.0, 5.0])
def test_a_tied_event_is_exposed_for_the_mean_of_a_truncated_exponential(rate):
    """One row has the event, and one a competing event, in a step from 0 to 2."""
    ones = np.ones((2, 1))
    person_time = PersonTime(ones, np.array([[1.0], [0]]), np.zeros(1), ones, np.full(2, 2.0))
    mass, moment = (
        integrate.quad(lambda t, k: t**k * np.exp(-2 * rate * t), 0, 2, args=k)[0] for k in (0, 1)
    )
    np.testing.assert_allclose(person_time.expected_exposure(rate * ones), moment / mass, 1e-6)


def regression_on_scores(scores, time, rng):
    """Fit to uncensored rows whose one input is noise. Returns the log hazards of any scores."""

    def encoded(scores):
        zeros, values = np.zeros(len(scores), np.float32), rng.normal(size=(len(scores), 1))
        no_codes = sparse.csr_matrix((len(scores), 0), dtype=np.float32)
        covariates = Covariates(zeros, zeros, zeros, values, values[:, :0], no_codes)
        return spline.Encoded(covariates, np.float32(np.stack([scores, scores], -1)), values)

    rows = len(time)
    happened = np.tile([True, False], (rows, 1))
    endings = sampling.Endings(time, happened, np.ones(rows), np.arange(rows), np.zeros(rows))
    training = encoded(scores)
    regression = spline.fit(
        features.learn(training.covariates, training.guesses), training, endings, rng
    )
    return lambda scores, draws=False: spline.log_hazards(regression, encoded(scores), draws)


def test_a_score_counts_only_from_the_ensemble_member_that_left_the_row_out():
    rng = np.random.default_rng(0)
    truth, new = rng.normal(size=2000), rng.normal(size=(500, 1))
    time = rng.exponential(np.exp(-truth))
    left_out = np.arange(2000)[:, None] % 4 == np.arange(4)
    for knows_truth, slope in [(left_out, 1), (~left_out, 0)]:
        scores = np.where(knows_truth, truth[:, None], rng.normal(size=(2000, 4)))
        log_hazards = regression_on_scores(scores, time, rng)(np.tile(new, 4))[0, :, 0].mean(axis=1)
        assert np.polyfit(new[:, 0], log_hazards, 1)[0] == pytest.approx(slope, abs=0.12)


def test_ensemble_members_that_disagree_add_the_jackknife_s_variance():
    rng = np.random.default_rng(0)
    truth = rng.normal(size=2000)
    log_hazards = regression_on_scores(
        np.tile(truth[:, None], 4), rng.exponential(np.exp(-truth)), rng
    )
    draws = log_hazards(np.array([[0.0, 0, 0, 0], [1, -1, 1, -1]]), draws=True)
    agreeing, disagreeing = draws[:, :, 0].mean(axis=-1).var(axis=0)
    assert agreeing < 0.05
    assert disagreeing == pytest.approx((1 - 1 / 4) * 4, rel=0.35)


def test_thinned_rows_stand_for_all_and_keep_the_rare():
    rng = np.random.default_rng(0)
    happened = rng.random((50_000, 2)) < [0.005, 0.3]
    kept, weight = sampling.thinned(np.ones(50_000), 5000, rng, sampling.information(happened))
    assert len(kept) == pytest.approx(5000, rel=0.05)
    assert happened[kept, 0].sum() == happened[:, 0].sum()
    assert [weight.sum(), weight @ happened[kept, 1]] == pytest.approx([50_000, 15_000], rel=0.06)
