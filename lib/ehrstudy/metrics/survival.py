"""Discrimination and calibration of predictions of a censored time to an event."""

import numpy as np
from numpy.typing import ArrayLike

from ehrstudy.metrics.bootstrap import Bootstrap
from ehrstudy.metrics.concordance import weighted_concordance
from ehrstudy.metrics.estimate import Estimate
from ehrstudy.metrics.outcomes import Outcomes, numbers, optional_flags, probabilities


class Survival(Outcomes):
    """Follow-up of each row: its ``duration``, and whether it ended in the ``event``.

    Horizons are in the unit of ``duration``. Rows marked ``competing`` ended in something that
    rules the event out, such as death from another cause. With them, observed risk is the
    Aalen-Johansen cumulative incidence; without, one minus Kaplan-Meier. Concordance always
    treats them as censored.
    """

    def __init__(
        self,
        duration: ArrayLike,
        event: ArrayLike,
        bootstrap: Bootstrap | None = None,
        competing: ArrayLike | None = None,
    ) -> None:
        super().__init__(event, bootstrap)
        size = len(self.event)
        self.duration = numbers("duration", duration, size)
        self.competing = optional_flags("competing", competing, size)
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
        """
        event = self._event_by(horizon)

        def score(risks: np.ndarray) -> Estimate:
            weight = Survival(self.duration, self.event, self.bootstrap).weights(horizon) ** 2
            statistic = weighted_concordance(self.bootstrap, self.duration, event, risks, weight)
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

        A weight is one over the row's Kaplan-Meier chance of staying uncensored until its state at
        the ``horizon`` was known, or 0 if it never was.
        """
        censored, step, steps = self._steps(horizon)
        # Each step has two bins: the rows censored before it, and then the rows that end at it.
        leaving = np.bincount(2 * step + ~censored, self.bootstrap.sampling_weight, 2 * steps)
        at_risk = np.cumsum(leaving[::-1])[::-1]
        uncensored = np.cumprod(at_risk[1 : 2 * steps : 2] / at_risk[: 2 * steps : 2])
        return ~censored / np.append(uncensored, 1)[step]

    def _steps(self, horizon: float) -> tuple[np.ndarray, np.ndarray, int]:
        """Which rows are censored before the horizon, each row's step, and the number of steps.

        Censoring between one known row and the next can be pooled: the product telescopes.
        """
        censored = ~self.event & ~self.competing & (self.duration < horizon)
        ends = np.minimum(self.duration, horizon)
        times = np.unique(ends[~censored])
        step = np.where(
            censored, np.searchsorted(times, ends, "right"), np.searchsorted(times, ends)
        )
        return censored, step, len(times)

    def _event_by(self, horizon: float) -> np.ndarray:
        return self.event & (self.duration <= horizon)

    def _obstacle(self, horizon: float) -> str:
        events = self._too_few(self._event_by(horizon), "with the event by this horizon")
        return events or self._too_few(self.duration >= horizon, "followed to this horizon")

    def _uncensored_mean(self, values: np.ndarray, horizon: float) -> Estimate:
        """The mean that ``values`` would have if nobody were censored before ``horizon``.

        Each row whose state at the horizon is known counts as one over its Kaplan-Meier chance of
        staying uncensored so long, estimated afresh in each resample. For the event's indicator
        this is exactly the Kaplan-Meier, or Aalen-Johansen, estimate of risk.
        """
        censored, step, steps = self._steps(horizon)
        counts = self.bootstrap.tally(2 * step + ~censored, 2 * steps)
        sums = self.bootstrap.tally(step, steps, values * ~censored)

        def statistic(weights: np.ndarray) -> np.ndarray:
            at_risk = np.cumsum((counts @ weights)[::-1], axis=0, dtype=np.float64)[::-1]
            uncensored = np.cumprod(at_risk[1::2] / at_risk[0::2], axis=0)
            return ((sums @ weights) / uncensored).sum(axis=0) / at_risk[0]

        return self.bootstrap.estimate(statistic)
