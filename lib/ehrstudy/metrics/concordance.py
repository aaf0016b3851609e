"""Harrell's concordance in O(n log n), by a wavelet matrix over the ranks of the risks.

With rows sorted by time, those that outlived an event are a range of rows. Partitioning the rows
by weight bit of their risk's rank, highest bit first, splits that range into one range a bit of
rows with a lower risk, and a last one of ties. Counting pairs is then adding up range lengths.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from ehrprep.errors import Unsupported
from ehrstudy.metrics.bootstrap import Bootstrap, Statistic
from ehrstudy.metrics.outcomes import NO_EVENTS, flags, numbers

EXACT_PATIENTS = 1000
"""Beyond this many, resamples are scored to first order, which narrows an interval by 2% or so."""


class Pairs(NamedTuple):
    """Counts of comparable pairs: an event, and a row known to have outlived it."""

    concordant: int
    tied: int
    comparable: int

    @property
    def concordance(self) -> float:
        """The share of pairs whose earlier event had the higher risk; a tie counts a half."""
        return (self.concordant + self.tied / 2) / self.comparable


class _Ranges(NamedTuple):
    """Row ``events[i]`` pairs with rows ``order[start[i]:stop[i]]``, in the way ``kind`` names."""

    kind: str
    order: np.ndarray
    events: np.ndarray
    start: np.ndarray
    stop: np.ndarray


def concordant_pairs(duration: ArrayLike, event: ArrayLike, risk: ArrayLike) -> Pairs:
    """Count the pairs behind Harrell's concordance. All arguments have shape (rows,).

    A higher ``risk`` predicts an earlier event. A row censored at the time of an event outlived
    it; two events at one time are not comparable. These are lifelines' rules.
    """
    happened = flags("event", event, np.size(event))
    if not happened.any():
        raise Unsupported(NO_EVENTS)
    times = numbers("duration", duration, len(happened))
    risks = numbers("risk", risk, len(happened))
    counts = dict.fromkeys(Pairs._fields, 0)
    for ranges in _ranges(times, happened, risks):
        counts[ranges.kind] += int((ranges.stop - ranges.start).sum(dtype=np.int64))
    if not counts["comparable"]:
        raise Unsupported("No patient outlived an event, so no pair of patients can be compared.")
    return Pairs(**counts)


def weighted_concordance(
    bootstrap: Bootstrap,
    duration: np.ndarray,
    event: np.ndarray,
    risk: np.ndarray,
    earlier_weight: np.ndarray | float = 1.0,
    later_weight: np.ndarray | float = 1.0,
) -> Statistic:
    """Concordance as a function of the patients' weights in a resample.

    A pair counts as the product of its two patients' weights, its two rows' sampling weights, the
    ``earlier_weight`` of its event and the ``later_weight`` of the row that outlived it.
    """
    earlier, later = (
        np.broadcast_to(weight, event.shape) for weight in (earlier_weight, later_weight)
    )
    count = _every_pair if bootstrap.count() <= EXACT_PATIENTS else _first_order
    pairs = count(bootstrap, _ranges(duration, event, risk), earlier, later)

    def statistic(weights: np.ndarray) -> np.ndarray:
        right, wrong = pairs(weights)
        return right / (right + wrong)

    return statistic


def _every_pair(
    bootstrap: Bootstrap, ranges: Iterator[_Ranges], earlier: np.ndarray, later: np.ndarray
) -> Statistic:
    """The weight of the pairs that are ranked rightly, and of those ranked wrongly."""
    levels: list[Any] = []
    earlier, later = earlier * bootstrap.sampling_weight, later * bootstrap.sampling_weight
    for kind, order, events, start, stop in ranges:
        if not events.size:
            continue
        # Only the total weight between one range's end and the next matters.
        cuts, ends = np.unique([start, stop], return_inverse=True)
        members = order[cuts[0] : cuts[-1]]
        between = sparse.csr_array(
            (later[members], bootstrap.patient[members], np.append(0, cuts - cuts[0])),
            shape=(len(cuts), bootstrap.size),
        )
        levels.append((kind, between, events, *ends.reshape(2, -1)))

    def pairs(weights: np.ndarray) -> np.ndarray:
        counts = {kind: np.zeros(weights.shape[1]) for kind in Pairs._fields}
        for kind, between, events, start, stop in levels:
            before = np.cumsum(between @ weights, axis=0, dtype=np.float64)
            paired = (before[stop] - before[start]) * weights[bootstrap.patient[events]]
            counts[kind] += earlier[events] @ paired
        return _right_and_wrong(counts)

    return pairs


def _first_order(
    bootstrap: Bootstrap, ranges: Iterator[_Ranges], earlier: np.ndarray, later: np.ndarray
) -> Statistic:
    """`_every_pair` to first order in the weights, at a cost that is linear in the patients.

    Each kind of pair grows by the mean weight of its earlier members times that of its later ones.
    """
    size = len(bootstrap.patient)
    counts = {kind: np.zeros((2, size)) for kind in Pairs._fields}  # as earlier, as later member
    sampled_earlier, sampled_later = (
        earlier * bootstrap.sampling_weight,
        later * bootstrap.sampling_weight,
    )
    for kind, order, events, start, stop in ranges:
        before = np.append(0, np.cumsum(sampled_later[order]))
        counts[kind][0, events] += earlier[events] * (before[stop] - before[start])
        weight = sampled_earlier[events]
        edges = np.bincount(start, weight, size + 1) - np.bincount(stop, weight, size + 1)
        counts[kind][1, order] += np.cumsum(edges[:-1])
    by_row = _right_and_wrong(counts)
    by_row[:, 1] *= later
    totals = bootstrap.totals(*by_row.reshape(4, size))
    in_sample = totals[::2].sum(axis=1, keepdims=True)
    in_sample[in_sample <= 0] = 1  # avoids 0 / 0

    def pairs(weights: np.ndarray) -> np.ndarray:
        sums = totals @ weights
        return sums[::2] * sums[1::2] / in_sample

    return pairs


def _right_and_wrong(counts: dict[str, np.ndarray]) -> np.ndarray:
    right = counts["concordant"] + counts["tied"] / 2
    return np.stack([right, counts["comparable"] - right])


def _ranges(duration: np.ndarray, event: np.ndarray, risk: np.ndarray) -> Iterator[_Ranges]:
    """The comparable pairs, then the concordant ones for each bit of rank, then the tied ones."""
    size = len(duration)
    moment = 2 * np.unique(duration, return_inverse=True)[1] + ~event  # events, then censoring
    order = np.argsort(moment).astype(np.int32)
    by_risk, rank = _ranks(risk, event)
    events = by_risk[event[by_risk]]  # in order of risk, so that look-ups stay close in memory
    start = np.cumsum(np.bincount(moment), dtype=np.int32)[moment[events]]
    stop = np.full_like(start, size)
    yield _Ranges("comparable", order, events, start, stop)

    event_rank, rank = rank[events], rank[order]
    zeros_before = np.zeros(size + 1, np.int32)
    for bit in reversed(range(int(rank.max()).bit_length())):
        zero = (rank & (1 << bit)) == 0
        np.cumsum(zero, out=zeros_before[1:])
        partition = np.concatenate([np.flatnonzero(zero), np.flatnonzero(~zero)])
        order, rank = order.take(partition), rank.take(partition)
        zero_start, zero_stop = zeros_before.take(start), zeros_before.take(stop)
        one = np.flatnonzero(event_rank & (1 << bit))
        yield _Ranges("concordant", order, events[one], zero_start[one], zero_stop[one])
        zero_start[one] = zeros_before[-1] + start[one] - zero_start[one]
        zero_stop[one] = zeros_before[-1] + stop[one] - zero_stop[one]
        start, stop = zero_start, zero_stop
    yield _Ranges("tied", order, events, start, stop)


def _ranks(risk: np.ndarray, event: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The rows in order of risk, and ranks that merge the risks between two events."""
    by_risk = np.argsort(risk)
    ordered = risk[by_risk]
    level = np.cumsum(np.append(False, ordered[1:] != ordered[:-1]))
    has_event = np.bincount(level, event[by_risk]) > 0
    rank = np.empty(len(risk), np.int32)
    rank[by_risk] = (2 * np.cumsum(has_event) - has_event)[level]
    return by_risk, rank
