"""A private fit's time: a clock from noised counts, and hazards recalibrated at each step."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from scipy import special

from ehrprep.rows import Months
from ehrstudy.privacy import contributions
from ehrstudy.privacy.survey import Survey
from ehrstudy.survival import calibration
from ehrstudy.survival.generative import ANCHORS
from ehrstudy.survival.last_layer import DRAWS, Weights
from ehrstudy.survival.stepped import OfRates, Stepped

CLOCK_SHARE, SHARE = 0.04, 0.1  # of the budget
_DOUBLINGS = 2.0 ** np.arange(-6, 7)  # of the main horizon
_CLEAR = 4.0  # deviations of the noise
_CLIP, _EXPECTED = 1.3, 0.4  # what a patient adds; the weight of her expected events in that
_LEVEL, _DRIFT = 1.0, 0.25  # how far a log hazard may be out, and how far that may move in a step
# The clock follows the patients' first rows, so the hazard of all their rows may stray further from
# it. The clip norm is then larger too, and the expected events need more weight to stand clear.
_REPEATED_DRIFT, _REPEATED_EXPECTED = 0.6, 1.0
_ROWS = 4096


class Clock(NamedTuple):
    """``knots`` (2, K) of time and cumulative hazard; the time ``until`` which enough patients are
    followed; and about how many ``events`` and other deaths come by then."""

    knots: np.ndarray
    until: float
    events: np.ndarray


def clock(months: Months, horizons: Sequence[float], survey: Survey) -> Clock:
    """From one release: how each patient's follow-up ends, and in which doubling of time.

    Steps are merged until each has clearly more endings than the noise.
    """
    apart = abs(np.log2(horizons[0] * _DOUBLINGS[:, None] / horizons)).min(axis=1) > 0.5
    ends, first = np.union1d(horizons[0] * _DOUBLINGS[apart], horizons), months.headline
    ending = np.select([months.event[first], months.died[first]], [0, 1], 2)
    cell = 3 * ends.searchsorted(months.duration[first]) + ending
    counts, noise = survey.tally("times of follow-up", cell[None], 3 * len(ends) + 3, CLOCK_SHARE)
    competing = months.question.time is None or bool(months.question.competing)
    counts = counts.reshape(-1, 3) * [1, competing, 1]
    leaving = counts.sum(axis=1)
    at_risk = np.cumsum(leaving[::-1])[::-1]
    times, hazards, events, begin = [0.0], [0.0], np.zeros(2), 0
    for step, end in enumerate(ends):
        span, doubt = slice(begin, step + 1), _CLEAR * noise * np.sqrt(step + 1 - begin)
        ended, lost = counts[span, :2].sum(), counts[span, 2].sum()
        enough = ended > doubt / (2 if end in horizons else 1)
        if enough or (len(times) == 1 and step == len(ends) - 1):
            ended = max(ended, noise)
            share = ended / max(at_risk[begin] - lost / 2, 1.1 * ended)
            times, hazards = [*times, end], [*hazards, hazards[-1] - np.log1p(-share)]
            events, begin = events + counts[span, :2].sum(axis=0), step + 1
    knots = np.array([times, hazards])
    far = knots[:, -1] + 1e3 * (knots[:, -1] - knots[:, -2])
    return Clock(
        np.column_stack([knots, far]), times[-1], np.maximum(events, noise) * [1, competing]
    )


class Recalibrated(Stepped):
    """Proportional hazards, on a base that one noised sum has set."""

    def solve(
        self,
        months: Months,
        time: np.ndarray,
        ended: np.ndarray,
        repeated_rows: bool,
        survey: Survey,
    ) -> Weights:
        """The base at which expected events match those that ``ended`` the rows, in each interval.

        Each interval is drawn toward its neighbours as far as the noise could explain it. With
        ``repeated_rows``, the clip norm is chosen privately to suit the patients with many rows.
        """
        drift = _REPEATED_DRIFT if repeated_rows else _DRIFT
        weight = _REPEATED_EXPECTED if repeated_rows else _EXPECTED
        edges, starts = self.weights["last.edges"], months.starts[:-1]
        (rates,) = np.concatenate(list(self._averaged(lambda rates, _: rates)), 1)
        expected = rates * np.diff(np.minimum(time[:, None], np.r_[edges, np.inf]))[:, None]
        within = np.eye(len(edges))[(edges.searchsorted(time) - 1).clip(0)]
        each = np.hstack([ended[..., None] * within[:, None] - expected, weight * expected])
        each = each.reshape(len(each), -1)
        records = np.add.reduceat(each, starts) if months.alone else each
        clip, share = _CLIP * months.question.repeats, SHARE
        if repeated_rows:
            clip = contributions.clip_norm(records, survey, least=clip)
            share = contributions.RECALIBRATION_SHARE
        totals, noise = survey.total("recalibration", records, clip, share)
        excess, expected = totals.reshape(2, 2, -1)
        steps = np.arange(len(edges))
        prior = np.linalg.inv(_LEVEL**2 + drift**2 * np.minimum.outer(steps, steps))
        base = self.weights["last.base"].copy()
        for cause, count in enumerate(np.maximum(expected / weight, noise) / noise):
            more = np.linalg.solve(np.diag(count**2) + prior, count * excess[cause] / noise)
            base[cause] += np.log(np.maximum(1 + more, 0.1))
        return {"last.base": base}

    def _averaged(self, of: OfRates, draws: bool = False) -> Iterator[np.ndarray]:
        nodes = special.ndtri((np.arange(DRAWS) + 0.5) / DRAWS) if draws else np.zeros(1)
        mean, scale = (side[:, 0, : len(ANCHORS)] for side in self.q)
        levels, spread = mean @ ANCHORS, np.sqrt(scale**2 @ ANCHORS**2)
        if "levels" in self.weights:
            levels += calibration.level_at(self.seen.elapsed, self.weights["levels"])
        for rows in np.split(np.arange(len(levels)), range(_ROWS, len(levels), _ROWS)):
            logs = (levels[rows] + np.multiply.outer(nodes, spread[rows])).clip(-30, 30)
            yield of(np.exp(logs[..., None] + self.weights["last.base"]).astype(np.float32), rows)
