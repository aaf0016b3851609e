"""The cells in which a private evaluation counts its rows."""

from dataclasses import dataclass

import numpy as np

# A row adds 1 to its count, and this times its place in its band (from -1/2 to 1/2) to a sum.
PLACE_WEIGHT = 0.8
ROW_NORM = float(np.hypot(1, PLACE_WEIGHT / 2))  # the largest L2 norm of what a row adds


@dataclass(frozen=True)
class Grid:
    """The cells of a table: a row for each band between ``edges``, which run from 0 to 1.

    In order, the columns hold:

    - the rows censored before each step's events, and after the last step's (steps + 1 columns);
    - each step's events, and then each step's competing events (steps columns each);
    - the rows followed to the end without an event;
    - the sum of the rows' places in the band, from which their mean risk follows.

    Attributes:
        prior_risk: Each band's mean risk, as guessed beforehand.
        times: The middle and then the end of each step. None for a label.
        has_competing: Whether there can be competing events.
        simultaneous: Whether the events of a step are tied at one time.
        added_edges: Those of the ``edges`` that split a planned band, at a user's threshold.
    """

    edges: np.ndarray
    prior_risk: np.ndarray
    times: np.ndarray | None = None
    has_competing: bool = False
    simultaneous: bool = False
    added_edges: tuple[float, ...] = ()

    @property
    def steps(self) -> int:
        return 1 if self.times is None else len(self.times) // 2

    @property
    def has_horizon(self) -> bool:
        """Whether the table is of the event by a time, and not of a label or of all follow-up."""
        return self.times is not None and bool(np.isfinite(self.times[-1]))

    @property
    def possible(self) -> np.ndarray:
        """Which columns anyone can be in."""
        kinds = [self.times is not None, True, self.has_competing, True]
        return np.repeat(kinds, [self.steps + 1, self.steps, self.steps, 2])

    @property
    def size(self) -> int:
        return len(self.prior_risk) * len(self.possible)

    def cells(
        self, risk: np.ndarray, event: np.ndarray, duration: np.ndarray, competing: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Each row's two cells, and what it adds to them. Both have shape (2, rows)."""
        band = self.edges[1:-1].searchsorted(risk, "right")
        steps, width = self.steps, len(self.possible)
        column = np.where(event, steps + 1, width - 2)
        if self.times is not None:
            step, end = self.times[1::2].searchsorted(duration), self.times[-1]
            column = np.select(
                [event & (duration <= end), duration >= end, competing & self.has_competing],
                [steps + 1 + step, width - 2, 2 * steps + 1 + step],
                self.times[::2].searchsorted(duration, "right"),
            )
        place = (risk - self.edges[band]) / np.diff(self.edges)[band] - 0.5
        cells = band * width + np.array([column, np.full_like(column, width - 1)])
        return cells, np.array([np.ones(len(risk)), PLACE_WEIGHT * place])
