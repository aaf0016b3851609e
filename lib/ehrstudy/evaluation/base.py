"""What exact and private evaluations share: their horizons, and how they display themselves.

The plotting libraries are slow to import, so each method imports them when it needs them.
"""

import html
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, ClassVar

import pandas as pd

from ehrprep.errors import DataError

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class BaseEvaluation:
    """An evaluation that displays as its ``table`` and its ``curves``."""

    privacy: ClassVar[str]  # a sentence that says whether it is differentially private

    if TYPE_CHECKING:  # each subclass has these, as fields, properties or methods
        model: Any
        table: Any
        curves: Any
        remarks: Sequence[str]
        horizons: dict[str, float]

    def plot(self) -> "Figure":
        """A figure of the calibration curve and the decision curve."""
        from ehrstudy.evaluation import curves

        return curves.figure(self.curves())

    def picture(self) -> str:
        """The `plot`, as an image in HTML."""
        from ehrstudy import plots

        return plots.as_html(self.plot(), "Calibration and decision curves")

    def __repr__(self) -> str:
        return f"{self.privacy}.\n{self._scores_by_group().to_string()}"

    def _repr_html_(self) -> str:
        lines = [f"{self.privacy}.", *self.remarks]
        remarks = "".join(f"<p>{html.escape(line)}</p>" for line in lines)
        picture = self.picture() if len(self.curves()) else ""
        return remarks + self._scores_by_group().to_html() + picture

    def _scores_by_group(self) -> pd.DataFrame:
        from ehrstudy.tables import pivot

        return pivot(self.table, ["metric"], "group")

    def _position(self, horizon: Any) -> int:
        """The position of a horizon among the ``horizons``. None stands for the main one, at 0."""
        if horizon is None:
            return 0
        (time,) = self.model.times(horizon).values()
        times = list(self.horizons.values())
        if time not in times:
            raise DataError(f"The horizons here are {', '.join(self.horizons)}, not {horizon}.")
        return times.index(time)


def main_horizon(horizons: dict[str, float]) -> dict[str, float]:
    """The first of the ``horizons`` alone, or none for a label."""
    return dict(list(horizons.items())[:1])
