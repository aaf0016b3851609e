"""Follow-up that starts at an entry: on a date, at an age, or with each start-stop row.

A row predicts from what was known at its entry, and is followed from there to its patient's next
event. This is landmarking (van Houwelingen 2007), so no model needs to know of it. What becomes of
a row depends on no other patient.
"""

from typing import NamedTuple

import numpy as np
import pandas as pd

from ehrprep.cohorts.outcomes import Truth
from ehrprep.cohorts.values import LARGEST, as_numbers
from ehrprep.files.cells import FIRST_YEAR, LAST_YEAR, read_time
from ehrprep.question import spelled
from ehrprep.records import YEAR

AMBIGUOUS = "ambiguous"
_ROUNDING = 1e-9  # relative: two times that are closer are the same
_SCREENED = 1000  # cells that tell whether a column holds dates


class Dates(NamedTuple):
    """Columns of dates as days since 1970, with NaN for a cell that is not a date.

    Attributes:
        order: Set if most dates are written as 01/02/2024 and no order was given. It is
            ``day_first`` or ``month_first`` as the cells settle it, or else `AMBIGUOUS`.
    """

    days: list[np.ndarray]
    order: str | None = None

    @classmethod
    def of(cls, columns: list[pd.Series], order: str | None) -> "Dates":
        """Read the columns in the given ``order``.

        Without one, the cells settle it only if most of them need it. So one stray cell is
        unreadable, and never decides how the others are read.
        """
        day_first, month_first = np.hstack([_readings(column) for column in columns])
        needs_order = ~np.isclose(day_first, month_first, rtol=0, equal_nan=True)
        settled = None
        if (
            order is None
            and needs_order.sum() > np.isfinite(np.fmin(day_first, month_first)).sum() / 2
        ):
            excess = np.isnan(month_first).sum() - np.isnan(day_first).sum()
            settled = AMBIGUOUS
            if excess:
                order = settled = "day_first" if excess > 0 else "month_first"
        days = month_first if order == "month_first" else day_first
        if order is None:
            days = np.where(needs_order, np.nan, days)
        days = np.where(np.isinf(days), np.nan, days)
        return cls(np.split(days, len(columns)), settled)


def _readings(column: pd.Series) -> np.ndarray:
    """Each cell in days if the day comes first, and if the month does: shape (2, rows)."""
    if column.dtype.kind == "M":
        stamps = pd.to_datetime(column, utc=True)
        days = (stamps - pd.Timestamp(0, tz="UTC")) / pd.Timedelta(days=1)
        return np.tile(days.to_numpy(float, na_value=np.nan), (2, 1))
    position, cells = pd.factorize(column)
    return np.array([*(read_time(spelled(cell)) for cell in cells), (np.nan, np.nan)])[position].T


def holds_dates(column: pd.Series) -> bool:
    """Whether most of a column's filled cells are dates, which include numbers such as 20240131."""
    cells = column.dropna().iloc[:_SCREENED]
    return bool(len(cells)) and np.isfinite(_readings(cells)).any(axis=0).mean() > 0.5


def as_times(column: pd.Series) -> np.ndarray:
    """The cells as numbers. A date is none, even if it is written as 20240131."""
    numbers = np.minimum(as_numbers(column), LARGEST)
    may_be_date = (numbers > FIRST_YEAR * 10_000) & (numbers < (LAST_YEAR + 1) * 10_000)
    if may_be_date.any():
        is_date = np.isfinite(_readings(column[may_be_date])[0])
        numbers[np.flatnonzero(may_be_date)[is_date]] = np.nan
    return numbers


class Spells(NamedTuple):
    """Rows sorted by patient and entry. ``order`` gives their positions in the table."""

    order: np.ndarray
    patient: np.ndarray
    entry: np.ndarray
    exit: np.ndarray

    @classmethod
    def of(cls, patient: np.ndarray, entry: np.ndarray, exit: np.ndarray) -> "Spells":
        """Sort the rows. Most tables are in order already, which is far quicker to see."""
        later_patient, later_entry = np.diff(patient), np.diff(entry)
        if ((later_patient > 0) | ((later_patient == 0) & (later_entry > 0))).all():
            return cls(np.arange(len(patient)), patient, entry, exit)
        order = np.lexsort((exit, entry, patient))
        return cls(order, patient[order], entry[order], exit[order])

    def breaks(self) -> np.ndarray:
        """The time from each row's exit until its patient's next entry; infinite after her last."""
        pause = self.entry[1:] - self.exit[:-1]
        pause[np.abs(pause) <= _ROUNDING * np.abs(self.exit[:-1])] = 0
        return np.append(np.where(np.diff(self.patient) == 0, pause, np.inf), np.inf)

    def overlapping(self) -> np.ndarray:
        """A mask, in the table's order, of the rows that start before the one before has ended."""
        overlaps = np.zeros(len(self.order), bool)
        overlaps[self.order[1:]] = self.breaks()[:-1] < 0
        return overlaps

    def landmarked(self, truth: Truth, in_days: bool) -> Truth:
        """Each row's time from its entry to the next ending, given each row's own status.

        An ending is an event, a competing event, or an exit after which the patient is not seen for
        a while. Rows in whole units that go on from the next unit, as 0 to 30 and 31 to 60 do, have
        no break between them. Times ``in_days`` become years.
        """
        assert truth.competing is not None
        breaks = self.breaks()
        goes_on = (breaks <= 0) | ((breaks == 1) & (self.exit % 1 == 0))
        is_ending = ~goes_on | (truth.label == 1)[self.order] | truth.competing[self.order]
        positions = np.where(is_ending, np.arange(len(is_ending)), len(is_ending))
        next_ending = np.minimum.accumulate(positions[::-1])[::-1]
        ending_row, duration = np.empty_like(self.order), np.empty(len(self.order))
        ending_row[self.order] = self.order[next_ending]
        # Rounding keeps an exit that falls on a horizon, such as 70.1 after 60.1, within it.
        duration[self.order] = (self.exit[next_ending] - self.entry).round(9)
        if in_days:
            duration /= YEAR
        return Truth(truth.label[ending_row], duration, truth.competing[ending_row])
