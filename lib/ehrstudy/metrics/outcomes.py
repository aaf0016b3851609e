"""What binary and survival outcomes share: input checks, subgroups and too few events."""

import copy
from collections.abc import Callable
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from ehrprep.errors import Unsupported
from ehrprep.splits import MIN_EVENTS
from ehrstudy.metrics.bootstrap import Bootstrap
from ehrstudy.metrics.estimate import Estimate, average

NO_EVENTS = "The cohort has no events, so predictions cannot be scored. Check the outcome."


def numbers(name: str, values: ArrayLike, size: int) -> np.ndarray:
    """``values`` as finite float64 of shape (size,), or an error that names them."""
    array = np.asarray(values, np.float64)
    if array.shape != (size,):
        raise ValueError(f"{name} has shape {array.shape}; expected one value a row, ({size},).")
    if not np.isfinite(array).all():
        raise ValueError(f"{name} has missing or infinite values.")
    return array


def optional_numbers(name: str, values: ArrayLike | None, size: int) -> np.ndarray | None:
    """As `numbers`, but None stays None."""
    return None if values is None else numbers(name, values, size)


def flags(name: str, values: ArrayLike, size: int) -> np.ndarray:
    """``values`` as booleans of shape (size,), or an error that names them."""
    array = numbers(name, values, size)
    if ((array != 0) & (array != 1)).any():
        raise ValueError(f"{name} must be true or false (1 or 0) in every row.")
    return array == 1


def optional_flags(name: str, values: ArrayLike | None, size: int) -> np.ndarray:
    """As `flags`, but None is false in every row."""
    return np.zeros(size, bool) if values is None else flags(name, values, size)


def probabilities(risk: ArrayLike) -> np.ndarray:
    """``risk`` as float64, or an error if it cannot be a probability."""
    array = np.asarray(risk, np.float64)
    if ((array < 0) | (array > 1)).any():
        raise ValueError("This score needs risks that are probabilities, between 0 and 1.")
    return array


class Outcomes:
    """What happened in each held-out row, ready to score predictions against.

    Scores take ``risk`` of shape (rows,), or (seeds, rows): each seed is then scored alone and
    the scores are averaged. Without a ``bootstrap`` each row is a patient and there are no
    intervals.
    """

    def __init__(self, event: ArrayLike, bootstrap: Bootstrap | None = None) -> None:
        self.bootstrap = bootstrap or Bootstrap(np.size(event), resamples=0)
        self.event = flags("event", event, len(self.bootstrap.patient))
        self._rows = np.arange(len(self.event))
        self._cohort_rows = len(self.event)
        self._least = MIN_EVENTS
        if not self.event.any():
            raise Unsupported(NO_EVENTS)

    def where(self, mask: ArrayLike, least: int = MIN_EVENTS) -> Self:
        """A subgroup. Both ``mask`` and the risks to score cover the whole cohort's rows.

        Its scores need ``least`` patients with the event, and as many to compare them with.
        """
        keep = flags("mask", mask, self._cohort_rows)[self._rows]
        part = copy.copy(self)
        for name, value in vars(self).items():
            if isinstance(value, np.ndarray):
                setattr(part, name, value[keep])
        part.bootstrap = self.bootstrap.where(keep)
        part._least = least
        return part

    def row(self, metric: str, estimate: Estimate, **columns: Any) -> dict[str, Any]:
        """A row of results.csv. ``events`` counts patients with an event, not rows."""
        counts = {"patients": self.bootstrap.count(), "events": self.bootstrap.count(self.event)}
        return estimate.row(metric, **(counts | columns))

    def _too_few(self, mask: np.ndarray, what: str) -> str:
        """The reason for no score if too few patients are in ``mask``, and otherwise nothing."""
        enough = self.bootstrap.count(mask) >= self._least
        return "" if enough else f"fewer than {MIN_EVENTS} patients {what}"

    def _seeds(self, risk: ArrayLike) -> list[np.ndarray]:
        """Each seed's risks, checked, and narrowed to this subgroup's rows."""
        by_seed = np.atleast_2d(np.asarray(risk))
        return [numbers("risk", risks, self._cohort_rows)[self._rows] for risks in by_seed]

    def _score(
        self, risk: ArrayLike, score: Callable[[np.ndarray], Estimate], obstacle: str
    ) -> Estimate:
        """The mean over the seeds of a ``score`` of one seed's risks, given no ``obstacle``."""
        by_seed = self._seeds(risk)
        return Estimate.not_estimable(obstacle) if obstacle else average(map(score, by_seed))
