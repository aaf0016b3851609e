"""`Hazards` against numerical integrals of a hazard that is looked up one time at a time."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy import integrate

from ehrstudy.survival.hazards import Hazards, last_interval, time_in_intervals
from ehrstudy.survival.predictive import PiecewiseRisk

EDGES = np.array([0, 0.3, 0.8])


def hazard(edges, rates, time):
    """Both causes' hazards, from ``rates`` (2, K): those of the last interval to have started."""
    started = [number for number, edge in enumerate(edges) if edge < time]
    return rates[:, started[-1]]


def cumulative(edges, rates, time):
    total = np.zeros(2)
    for number, start in enumerate(edges):
        end = edges[number + 1] if number + 1 < len(edges) else np.inf
        if time > start:
            total += rates[:, number] * (min(time, end) - start)
    return total


def incidence(edges, rates, horizon):
    def density(time):
        return hazard(edges, rates, time)[0] * np.exp(-cumulative(edges, rates, time).sum())

    return integrate.quad(density, 0, horizon, points=edges[edges < horizon])[0]


@st.composite
def edges_and_rates(draw):
    """One to five intervals, in any of which either hazard may be zero."""
    widths = draw(st.lists(st.floats(0.05, 1), max_size=4))
    rate = st.just(0.0) | st.floats(-5, 3).map(np.exp)
    return np.cumsum([0.0, *widths]), draw(arrays(float, (2, len(widths) + 1), elements=rate))


@settings(max_examples=60)
@given(edges_and_rates(), st.floats(0.01, 5))
def test_incidences_equal_their_integrals_and_never_sum_past_one(drawn, horizon):
    edges, rates = drawn
    hazards, times = Hazards(edges, np.stack([rates, rates[::-1]])), np.array([horizon])
    event, rival = hazards.cumulative_incidence(times)[:, 0]
    alone = hazards.cumulative_incidence(times, competing=False)[:, 0]
    expected = cumulative(edges, rates, horizon)
    assert event == pytest.approx(incidence(edges, rates, horizon), rel=1e-6, abs=1e-10)
    assert event + rival == pytest.approx(-np.expm1(-expected.sum()))
    assert alone == pytest.approx(-np.expm1(-expected))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_every_draw_and_row_has_its_own_hazards_at_times_on_and_between_edges(dtype):
    rates = np.random.default_rng(0).exponential(size=(2, 5, 2, 3)).astype(dtype)
    hazards, times = Hazards(EDGES, rates), np.array([2.0, 0.3, 0.1, 0.8, 0.5])
    for draw, row in np.ndindex(2, 5):
        model, time = (EDGES, rates[draw, row]), times[row]
        risks = [incidence(*model, horizon) for horizon in times]
        np.testing.assert_allclose(hazards.cumulative_incidence(times)[draw, row], risks, 1e-5)
        np.testing.assert_array_equal(hazards.at(times)[draw, row], hazard(*model, time))
        np.testing.assert_allclose(hazards.cumulative(times)[draw, row], cumulative(*model, time))
        by_ends = np.transpose([cumulative(*model, min(end, time)) for end in (0.3, 0.8, np.inf)])
        np.testing.assert_allclose(hazards.by_interval(times)[draw, row].cumsum(axis=1), by_ends)


def test_a_time_on_an_edge_belongs_to_the_interval_that_ends_there():
    times = np.array([0, 0.3, 1.0])
    np.testing.assert_allclose(
        time_in_intervals(times, EDGES), [[0, 0, 0], [0.3, 0, 0], [0.3, 0.5, 0.2]]
    )
    assert last_interval(times, EDGES).argmax(axis=1).tolist() == [0, 0, 2]


def test_steps_give_back_their_cumulative_hazards():
    steps = np.array([[0.1, 0.1, 0.7], [0.2, 0.5, 0.6]])
    hazards = Hazards.of_steps(np.stack([steps] * 3))
    np.testing.assert_allclose(hazards.cumulative(np.array([1.0, 2, 3])), steps.T)


class GivenRates(PiecewiseRisk):
    def expected(self, function, draws=False):
        yield function(self._hazards(self.weights["rates"][None, None]), np.zeros(1, int))


@settings(max_examples=25)
@given(arrays(float, (2, 3), elements=st.floats(-5, 3)), st.floats(0.01, 3), st.floats(0.5, 2))
def test_a_predictive_distribution_reads_its_hazards_on_its_own_time_scale(logs, clocked, pace):
    rates, time = np.exp(logs), np.array([clocked / pace])
    clock = np.array([[0, 10], [0, 10 * pace]])
    predictive = GivenRates(None, {"last.edges": EDGES, "rates": rates, "clock": clock}, None)
    clocked = np.interp(time[0], *clock)
    expected = cumulative(EDGES, rates, clocked)
    assert predictive.risk(time).item() == pytest.approx(incidence(EDGES, rates, clocked), 1e-4)
    assert predictive.risk(time, False).item() == pytest.approx(-np.expm1(-expected[0]), 1e-4)
    np.testing.assert_allclose(predictive.cumulative_hazards(time)[0], expected, 1e-6)
    log_hazard = np.log(pace * hazard(EDGES, rates, clocked)[0])
    for event in (True, False):
        log_likelihood = predictive.log_likelihood(time, np.array([event])).item()
        assert log_likelihood == pytest.approx(event * log_hazard - expected[0], abs=1e-6)
