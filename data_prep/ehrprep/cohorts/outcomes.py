"""What became of a cohort's rows: as times to an event, or as labels by a horizon."""

from typing import Any, NamedTuple

import numpy as np


class Truth(NamedTuple):
    """Each row's class, where 1 is the event; and if it has a time, that and a competing event."""

    label: np.ndarray
    duration: np.ndarray | None = None
    competing: np.ndarray | None = None

    def at(self, rows: Any) -> "Truth":
        """The outcomes of some rows."""
        times = (part if part is None else part[rows] for part in (self.duration, self.competing))
        return Truth(self.label[rows], *times)

    def by(self, horizon: float | None) -> "Labels":
        """The label of each row: its class or, if it has a time, the event by ``horizon``."""
        if self.duration is None or self.competing is None or not horizon:
            return Labels(self.label, np.zeros(len(self.label), bool))
        # After a competing event it is known that the event never comes.
        followed = np.where(self.competing, np.inf, self.duration / horizon)
        label = np.where(followed <= 1, self.label, 0).astype(np.int32)
        return Labels(label, (self.label == 0) & (followed < 1), followed)


class Labels(NamedTuple):
    """What a classifier learns from.

    Attributes:
        label: Each row's class. It is 0 for a row that was censored.
        censored: A mask of the rows whose follow-up ended, with no event, before the horizon.
        followed: Each row's follow-up as a multiple of the horizon, which is infinite after a
            competing event. None where the outcome has no time.
    """

    label: np.ndarray
    censored: np.ndarray
    followed: np.ndarray | None = None
