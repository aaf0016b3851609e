"""Discrimination and calibration of predictions of a censored time to an event."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from ehrstudy.metrics.bootstrap import Bootstrap
from ehrstudy.metrics.censoring import bands
from ehrstudy.metrics.concordance import weighted_concordance
from ehrstudy.metrics.estimate import Estimate
from ehrstudy.metrics.outcomes import (
    Outcomes,
    numbers,
    optional_flags,
    optional_numbers,
    probabilities,
)


class _Steps(NamedTuple):
    """The steps of the Kaplan-Meier curves of censoring, with one band's after another's.

    Attributes:
        censored: (rows,) a mask of the rows that are censored before the horizon.
        step: (rows,) the step at which a row ends or, if it is censored, the next one.
        bands: The slice of the steps that each band has.
    """

    censored: np.ndarray
    step: np.ndarray
    bands: list[slice]

    @property
    def size(self) -> int:
        """The number of steps."""
        return self.bands[-1].stop

    @property
    def bins(self) -> np.ndarray:
        """Each row's bin. A step has two: the rows censored before it, and those that end at it."""
        return 2 * self.step + ~self.censored

    def inverse_uncensored(self, leaving: np.ndarray) -> np.ndarray:
        """One over the chance of being uncensored at each step, from the weight in each bin."""
        inverse = np.empty((self.size, *leaving.shape[1:]))
        for band in self.bands:
            in_band = leaving[2 * band.start : 2 * band.stop]
            at_risk = np.cumsum(in_band[::-1], axis=0, dtype=np.float64)[::-1]
            before, after = at_risk[0::2], at_risk[1::2]
            growth = np.divide(before, after, out=np.ones_like(after), where=after > 0)
            np.cumprod(growth, axis=0, out=inverse[band])
        return inverse


class Survival(Outcomes):
    """Follow-up of each row: its ``duration``, and whether it ended in the ``event``.

    Horizons are in the unit of ``duration``. Rows marked ``competing`` ended in something that
    rules the event out, such as death from another cause. With them, observed risk is the
    Aalen-Johansen cumulative incidence; without, one minus Kaplan-Meier. Concordance always
    treats them as censored.

    Censoring is taken to be independent of the outcome within bands of ``censoring_score``, which
    `estimate_censoring` gives. Without one, all the rows are one band.
    """

    def __init__(
        self,
        duration: ArrayLike,
        event: ArrayLike,
        bootstrap: Bootstrap | None = None,
        competing: ArrayLike | None = None,
        censoring_score: ArrayLike | None = None,
    ) -> None:
        super().__init__(event, bootstrap)
        size = len(self.event)
        self.duration = numbers("duration", duration, size)
        self.competing = optional_flags("competing", competing, size)
        self.censoring_score = optional_numbers("censoring_score", censoring_score, size)
        if (self.duration < 0).any():
            raise ValueError("duration has negative values.")
        if (self.event & self.competing).any():
            raise ValueError("A row cannot end in both the event and a competing event.")

    def concordance(self, risk: ArrayLike) -> Estimate:
        """Harrell's C (Harrell et al., 1982), with the ties of `concordant_pairs`.

        A higher ``risk`` predicts an earlier event.
        """

        def score(risks: np.ndarray) -> Estimate:
            statistic = weighted_concordance(self.bootstrap, self.duration, self.event, risks)
            return self.bootstrap.estimate(statistic)

        return self._score(risk, score, self._too_few(self.event, "with the event"))

    def uno_concordance(self, risk: ArrayLike, horizon: float) -> Estimate:
        """Uno's C (Uno et al., 2011): Harrell's C for the events by ``horizon``.

        A pair is weighted by the square of its event's inverse probability of censoring weight.
        With a censoring score its two rows' chances differ, so it has the product of their weights.
        """
        event = self._event_by(horizon)

        def score(risks: np.ndarray) -> Estimate:
            one_cause = Survival(
                self.duration, self.event, self.bootstrap, None, self.censoring_score
            )
            weight = one_cause.weights(horizon)
            pair = (weight**2, 1.0) if self.censoring_score is None else (weight, weight)
            statistic = weighted_concordance(self.bootstrap, self.duration, event, risks, *pair)
            return self.bootstrap.estimate(statistic)

        return self._score(risk, score, self._obstacle(horizon))

    def observed(self, horizon: float) -> Estimate:
        """The observed risk of the event up to and including ``horizon``."""
        if obstacle := self._obstacle(horizon):
            return Estimate.not_estimable(obstacle)
        return self._uncensored_mean(self._event_by(horizon).astype(np.float64), horizon)

    def expected_over_observed(self, risk: ArrayLike, horizon: float) -> Estimate:
        """Mean predicted ``risk`` by ``horizon`` over observed risk; below 1 understates."""
        expected = self._score(probabilities(risk), self.bootstrap.mean, self._obstacle(horizon))
        return expected / self.observed(horizon)

    def brier(self, risk: ArrayLike, horizon: float) -> Estimate:
        """The Brier score of the ``risk`` by ``horizon`` (Graf et al., 1999). Lower is better.

        It is the mean squared error, with inverse probability of censoring weights.
        """
        by_seed = np.array(self._seeds(probabilities(risk)))
        if obstacle := self._obstacle(horizon):
            return Estimate.not_estimable(obstacle)
        squared_errors = ((by_seed - self._event_by(horizon)) ** 2).mean(axis=0)
        return self._uncensored_mean(squared_errors, horizon)

    def weights(self, horizon: float) -> np.ndarray:
        """Inverse probability of censoring weights (IPCW), shape (rows,).

        A weight is one over the Kaplan-Meier chance, in the row's band, of staying uncensored until
        its state at the ``horizon`` was known, or 0 if it never was.
        """
        steps = self._steps(horizon)
        leaving = np.bincount(steps.bins, self.bootstrap.sampling_weight, 2 * steps.size)
        return ~steps.censored * steps.inverse_uncensored(leaving)[steps.step]

    def _steps(self, horizon: float) -> _Steps:
        """The steps up to the horizon, which is the last of each band.

        Censoring between one known row and the next can be pooled: the product telescopes.
        """
        followed = self.duration >= horizon
        censored = ~self.event & ~self.competing & ~followed
        by_band = [np.arange(len(followed))]
        if self.censoring_score is not None:
            by_band = bands(self.censoring_score, followed, self.bootstrap)
        step, slices, start = np.empty(len(followed), np.intp), [], 0
        for rows in by_band:
            ends, is_censored = np.minimum(self.duration[rows], horizon), censored[rows]
            times = np.unique(np.append(ends[~is_censored], horizon))
            ends[is_censored] = np.nextafter(ends[is_censored], np.inf)  # it outlived a tied event
            step[rows] = start + np.searchsorted(times, ends)
            slices.append(slice(start, start + len(times)))
            start += len(times)
        return _Steps(censored, step, slices)

    def _event_by(self, horizon: float) -> np.ndarray:
        return self.event & (self.duration <= horizon)

    def _obstacle(self, horizon: float) -> str:
        events = self._too_few(self._event_by(horizon), "with the event by this horizon")
        return events or self._too_few(self.duration >= horizon, "followed to this horizon")

    def _uncensored_mean(self, values: np.ndarray, horizon: float) -> Estimate:
        """The mean that ``values`` would have if nobody were censored before ``horizon``.

        Each row whose state at the horizon is known counts as one over its Kaplan-Meier chance of
        staying uncensored so long, estimated afresh in each resample. For the event's indicator
        this is exactly the Kaplan-Meier, or Aalen-Johansen, risk, averaged over the bands.
        """
        steps = self._steps(horizon)
        counts = self.bootstrap.tally(steps.bins, 2 * steps.size)
        sums = self.bootstrap.tally(steps.step, steps.size, values * ~steps.censored)

        def statistic(weights: np.ndarray) -> np.ndarray:
            leaving = counts @ weights
            total = np.einsum("sr,sr->r", sums @ weights, steps.inverse_uncensored(leaving))
            return total / leaving.sum(axis=0, dtype=np.float64)

        return self.bootstrap.estimate(statistic)
