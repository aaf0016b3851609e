"""The batches and the noise that training really uses are those that the ledger is charged for."""

import math
from dataclasses import dataclass

import numpy as np
import pytest
from dp_accounting.pld.privacy_loss_distribution import from_gaussian_mechanism
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

from ehrstudy.backend import tf
from ehrstudy.privacy import Charge, Ledger, Mechanism, accounting, total
from ehrstudy.privacy.statement import page
from ehrstudy.training import Layers, Model, Poisson, Rows, Schedule, train
from ehrstudy.training.sampling import plan, standard_normal


@dataclass(frozen=True)
class Counter(Model):
    """Each patient's gradient is `pull` on "count", and zero on two wide weights of one shape."""

    xla: bool = False

    @property
    def compiled_chunk(self):
        return self.chunk if self.xla else None

    @property
    def chunk(self):
        return 8

    def initial_weights(self, rng):
        return {"count": np.zeros(1), "a": np.zeros(5000), "b": np.zeros(5000)}

    def loss(self, layers, data, rows, seed):
        return layers.shared("count") * tf.gather(data["pull"], rows)

    def ridge(self, name, data):
        return data["prior"] if name == "count" else 0.0


def summed(patients, rate, steps, mechanism, ledger, xla=False, pull=1.0):
    """Minus the weights after plain SGD that undoes the divisor: the steps' noised sums."""
    data = {"pull": np.broadcast_to(pull, patients), "prior": 0.0}
    sampler = Poisson(np.arange(patients + 1), rate, patients)
    schedule = Schedule(steps, rate * patients, momentum=0.0)
    found = train(Counter(xla), data, sampler, schedule, mechanism=mechanism, ledger=ledger)
    return {name: -value for name, value in found.weights.items()}


def test_batches_are_poisson_samples():
    batches = Poisson(np.arange(1001), 0.05, 1000).draw(np.random.default_rng(0), 4000)
    sizes = np.bincount(batches.step)
    assert sizes.mean() == pytest.approx(50, abs=0.4)
    assert sizes.var() == pytest.approx(47.5, abs=3.5)
    assert np.bincount(batches.first).var() == pytest.approx(4000 * 0.05 * 0.95, rel=0.15)


@pytest.mark.parametrize("xla", [False, True])
@pytest.mark.parametrize(("rate", "steps"), [(0.05, 30), (0.5, 3)])
def test_every_drawn_patient_is_trained_on(xla, rate, steps, monkeypatch):
    """Counts through the whole loop, across chunks and across the halves of a large step."""
    drawn, draw = [], Poisson.draw
    monkeypatch.setattr(Poisson, "draw", lambda *given: drawn.append(draw(*given)) or drawn[-1])
    counted = summed(1000, rate, steps, Mechanism(1.0, 0.0), Ledger(True, 3), xla)["count"][0]
    assert counted == pytest.approx(sum(len(batches.step) for batches in drawn), abs=0.01)
    assert counted == pytest.approx(1000 * rate * steps, rel=0.08)


@pytest.mark.parametrize("xla", [False, True])
def test_empty_steps_get_independent_noise_and_are_charged(xla):
    ledger = Ledger(True, 0)
    noise = summed(20, 0.01, 400, Mechanism(2.0, 1.5), ledger, xla, pull=0.0)
    assert ledger.charges == [Charge("DP-SGD", 1.5, 0.01, 400, 2.0)]
    assert noise["a"].std() == pytest.approx(2.0 * 1.5 * math.sqrt(400), rel=0.03)
    assert abs(np.corrcoef(noise["a"], noise["b"])[0, 1]) < 0.05


def test_a_prior_is_applied_once_to_its_own_weight_and_is_not_clipped():
    data = {"pull": np.ones(100), "prior": 7.0}
    fit = Counter(False), data, Poisson(np.arange(101), 1.0, 100), Schedule(1, 1.0, momentum=0.0)
    start = {"count": np.full(1, 3.0), "b": np.ones(5000)}
    found = train(*fit, start=start, mechanism=Mechanism(0.5, 0.0), ledger=Ledger(True, 0)).weights
    assert found["count"][0] == pytest.approx(3 - 0.5 - 7 * 3)
    assert (found["b"] == 1).all()


def test_adaptive_clip_finds_its_quantile_and_shares_the_noise():
    pulls = np.linspace(1, 10, 200)
    mechanism = Mechanism(0.1, 0.0, quantile=0.5)
    sums = [summed(200, 1.0, n, mechanism, Ledger(True, 0), pull=pulls) for n in (150, 151)]
    last_step = sums[1]["count"] - sums[0]["count"]
    assert last_step[0] == pytest.approx(np.minimum(pulls, 5.5).sum(), rel=0.02)
    parts = Mechanism(1.0, 2.0, quantile=0.5).settings()
    assert sum(noise**-2 for noise in parts.values()) == pytest.approx(2.0**-2)


def test_only_public_data_can_seed_the_noise():
    def noise(public):
        tf.random.set_seed(0)
        np.random.seed(0)
        return summed(20, 0.5, 2, Mechanism(1.0, 1.0), Ledger(public, 0))["a"]

    np.testing.assert_array_equal(noise(True), noise(True))
    assert abs(np.corrcoef(noise(False), noise(False))[0, 1]) < 0.1


def test_a_private_fit_refuses_other_samplers_and_early_stopping():
    private = {"mechanism": Mechanism(1.0, 1.0), "ledger": Ledger(True, 0)}
    with pytest.raises(ValueError, match="Poisson"):
        train(Counter(), {}, Rows(10, 2), Schedule(1, 1.0), **private)
    with pytest.raises(ValueError, match="monitor"):
        train(Counter(), {}, Poisson(np.arange(3), 1, 2), Schedule(1, 1.0), monitor=len, **private)


@settings(max_examples=60, derandomize=True, deadline=None)
@given(st.lists(st.integers(0, 40), max_size=30), st.integers(1, 50), st.booleans())
def test_chunks_hold_each_step_whole(counts, chunk, exact):
    counts = np.minimum(counts, 1) if exact else counts
    starts = np.cumsum([0, *counts]).astype(int)
    batches = Poisson(starts, 0.3, 1.0).draw(np.random.default_rng(0), 5)
    cut = plan(batches, 5, chunk, exact)
    for step in range(5):
        bounds = cut.chunks[cut.steps[step] : cut.steps[step + 1] + 1]
        assert sorted(cut.first[bounds[0] : bounds[-1]]) == list(
            batches.first[batches.step == step]
        )
        assert not exact or np.diff(bounds).max(initial=0) <= chunk


def test_draws_are_standard_normal():
    draws = standard_normal(np.random.default_rng(0), 100, 10_001)
    assert stats.kstest(draws.ravel(), "norm").pvalue > 0.01
    assert np.mean(np.abs(draws) > 3) == pytest.approx(2 * stats.norm.sf(3), rel=0.08)


@pytest.mark.parametrize("problem", ["lr"], indirect=True)
@pytest.mark.parametrize("optimiser", ["sgd", "adam"])
def test_updates_equal_those_of_keras(problem, optimiser):
    model, weights, data = problem
    start = {name: value.numpy() for name, value in weights.items()}
    sampler = Poisson(np.arange(11), 1.0, 10)
    ours = train(model, data, sampler, Schedule(3, 0.01, optimiser), start=start).weights
    keras = tf.keras.optimizers.legacy
    stock = keras.SGD(0.01, 0.9) if optimiser == "sgd" else keras.Adam(0.01)
    variables = {name: tf.Variable(value) for name, value in start.items()}
    for _ in range(3):
        stock.minimize(
            lambda: tf.reduce_mean(
                model.loss(Layers(variables), data, tf.range(10)[:, None], None)
            ),
            list(variables.values()),
        )
    np.testing.assert_allclose(ours["output"], variables["output"], atol=2e-4)


@pytest.mark.parametrize(
    ("charge", "expected"),
    [(Charge("", 1.0, 0.01, 1000), 1.828), (Charge("", 1.5, 0.04, 2250), 6.769)],
)
def test_epsilon_equals_that_of_the_accountant_on_its_finest_grid(charge, expected):
    found, accountant = accounting.epsilon([charge], 1e-5)
    assert accountant == "PLD"
    assert expected <= found <= expected * 1.001


def test_epsilon_of_one_release_follows_the_analytic_gaussian_mechanism():
    found, _ = accounting.epsilon([Charge("", 20.0, steps=100)], 1e-5)
    mu = math.sqrt(100) / 20
    delta = stats.norm.cdf(mu / 2 - found / mu) - math.exp(found) * stats.norm.cdf(
        -mu / 2 - found / mu
    )
    assert 0.97e-5 < delta <= 1e-5


@settings(max_examples=15)
@given(st.floats(0.7, 30), st.floats(0.001, 1), st.integers(1, 300))
def test_deltas_equal_those_of_the_accountant(noise, rate, steps):
    loss = from_gaussian_mechanism(noise, sampling_prob=rate, value_discretization_interval=2**-7)
    loss, epsilons = loss.self_compose(steps), np.r_[np.arange(0, 4, 2**-8), 60]
    expected = loss.get_delta_for_epsilon(epsilons)
    np.testing.assert_allclose(accounting.deltas(loss, epsilons), expected, 1e-9, 1e-15)


def test_extreme_noise_has_an_answer():
    assert accounting.epsilon([Charge("", 0.0, 0.01, 10)], 1e-5)[0] == math.inf
    found, accountant = accounting.epsilon([Charge("", 0.1, 0.005, 10_000)], 1e-5)
    assert accountant == "RDP" and 1e3 < found < math.inf


@pytest.mark.parametrize("target", [0.05, 1.0, 8.0])
def test_a_target_is_spent_but_not_passed(target):
    ledger = Ledger(True, 0)
    ledger.size(5000, ledger.noise_for_share(target, 0.01))
    later = ledger.noise_for_share(target, 0.1)
    noise = ledger.noise_for_training(target, 0.02, 300, [later])
    ledger.charge_training(Mechanism(0.7, noise), 0.02, 300)
    ledger.release("last", np.ones((3, 1)), 1.3, later)
    assert 0.98 * target < ledger.statement().epsilon <= target
    assert total([ledger.statement()] * 2).epsilon > 1.3 * target


def test_a_release_clips_skips_and_adds_the_noise_that_it_charges():
    records = np.zeros((2, 20_000))
    records[0, 0], records[1, 1] = 1e9, np.nan
    assert Ledger(True, 0).release("", records, 2.0, 0.0)[:2].tolist() == [2.0, 0.0]
    assert Ledger(True, 0).release("", records, 2.0, 3.0).std() == pytest.approx(6, rel=0.02)


@given(st.lists(st.integers(0, 9), max_size=4).map(sorted))
def test_a_release_in_pieces_is_the_same_release_and_one_charge(cuts):
    records = np.random.default_rng(0).normal(size=(9, 3)) * np.c_[1:10]
    records[4, 1] = np.inf
    whole, pieces = Ledger(True, 0), Ledger(True, 0)
    found = pieces.release("sum", iter(np.split(records, cuts)), 5.0, 2.0)
    np.testing.assert_allclose(found, whole.release("sum", records, 5.0, 2.0))
    assert pieces.charges == whole.charges


def test_delta_follows_the_noised_size_of_a_users_cohort():
    ledger = Ledger(public=False)
    size = ledger.size(123_456, 10.0)
    assert size == 120_000 and ledger.delta == 0.1 / size


def test_the_statement_promises_nothing_for_seeded_noise():
    pages = {}
    for public in (True, False):
        ledger = Ledger(public, 0)
        ledger.charge_training(Mechanism(1.0, 1.0), 0.01, 1000)
        pages[public] = page(ledger.statement())
    assert "carries no guarantee" in pages[True] and "carries no guarantee" not in pages[False]
    assert "(1.829, 1e-05)-differentially private" in pages[False]
    assert "| DP-SGD | 1,000 | 0.01 | 1 | 1 |" in pages[False]


@pytest.mark.parametrize(("rate", "steps"), [(0.4, 100), (0.02, 300)])
def test_sampled_steps_at_a_target_are_charged_as_a_gaussian_that_bounds_them(rate, steps):
    from dp_accounting.pld.privacy_loss_distribution import from_gaussian_mechanism

    ledger = Ledger(True, 0)
    noise = ledger.noise_for_training(3.0, rate, steps)
    ledger.charge_training(Mechanism(1.0, noise), rate, steps)
    (charge,), at = ledger.charges, np.linspace(0, 6, 61)
    sampled = from_gaussian_mechanism(noise, sampling_prob=rate).self_compose(steps)
    bound = np.array(from_gaussian_mechanism(charge.like).get_delta_for_epsilon(at)) + charge.delta
    assert (sampled.get_delta_for_epsilon(at) <= bound).all()
    assert 2.85 < sampled.get_epsilon_for_delta(1e-5) <= ledger.statement().epsilon <= 3
    assert "accounted as that step" in page(ledger.statement())
