"""Columns that must not be predictors: identifiers, and those that give the outcome away."""

import re
from collections.abc import Iterable

import numpy as np
import pandas as pd
from scipy import stats

from ehrprep.arrays import spread_out
from ehrprep.cohorts.outcomes import Truth
from ehrprep.cohorts.values import is_numeric
from ehrprep.errors import DataError
from ehrprep.splits import MIN_EVENTS

IDENTIFIER = "is an identifier, since few rows share any one of its values"
NAMED_ID = re.compile(r"(?i:(^|[\W_])(p?id|mrn|rownames?)$|^unnamed)|^$|[a-z]I[Dd]$")
_SCREENED = 5000  # rows searched for the outcome, or more if it is rare
_ALL_BUT = 0.99  # of pairs or patients that a column must get right to give the outcome away
_MOSTLY = 0.9  # of a column's cells that must look like dates for it to be one of dates


def refuse_unfit(predictors: Iterable[pd.Series], truth: Truth, horizon: float | None) -> None:
    """Refuse predictors (float64 or categories) that name the patients or give the outcome away."""
    size, events = len(truth.label), truth.label.sum()
    sample = spread_out(size, _SCREENED * max(1, size / 50 / max(min(events, size - events), 1)))
    refuse(
        {
            str(column.name): _identifies(column)
            or _gives_away(column.iloc[sample], truth.at(sample), horizon)
            for column in predictors
        }
    )


def refuse(causes: dict[str, str]) -> None:
    """Refuse the columns that have a cause."""
    if problems := [f"The column {name} {cause}." for name, cause in causes.items() if cause]:
        raise DataError(
            f"{' '.join(problems)} If such a column identifies the patient, give it as id. If it "
            "is a sampling weight, give it as weight. Otherwise list it in ignore, or "
            "give its kind in schema to keep it as a predictor."
        )


def _identifies(column: pd.Series) -> str:
    """Why a column names the patients, or an empty string."""
    named = bool(NAMED_ID.search(str(column.name)))
    if not named and is_numeric(column) and (column.iloc[:1000] % 1).any():
        return ""
    values = column.dropna()
    distinct, rows = values.nunique(), len(values)
    if not is_numeric(values):
        is_identifier = distinct > max(20, rows / 4)
        if is_identifier and values.str.match(r"\d{1,4}[-/.]\d\d?[-/.]\d{2,4}").mean() > _MOSTLY:
            return "is a date, so a model that used it would not apply to later patients"
    elif distinct < 50 or (values % 1).any():
        is_identifier = False
    else:
        serial = distinct > 0.95 * rows and np.ptp(values) < 3 * distinct
        long = values.min() >= max(1e6, values.max() / 10) and distinct > rows / 4
        is_identifier = serial or (long and (values % 10).any())
    is_identifier |= named and distinct > max(10, rows / 5)
    return IDENTIFIER if is_identifier else ""


def _gives_away(column: pd.Series, truth: Truth, horizon: float | None) -> str:
    """How a column gives the outcome away, or an empty string."""
    event, given, time = truth.label == 1, column.notna().to_numpy(), truth.duration
    if given.sum() < 2 * MIN_EVENTS:
        return ""
    for side in (event, ~event):  # filled in, or else empty, for many of one outcome and no others
        for cells in (given, ~given):
            telling = cells.sum() > side.sum() / 4 and side.mean() ** cells.sum() < 1e-9
            if telling and side[cells].mean() > _ALL_BUT:
                return "gives the outcome away, by whether it is filled in"
    column, event = column[given], event[given]
    if _separates(column, event):
        return "gives the outcome away"
    if time is None or np.ptp(time := time[given]) == 0:
        return ""
    if is_numeric(column) and column.nunique() > 10:
        equal = (column.to_numpy() == time).mean() > 0.5
        if equal or abs(stats.spearmanr(column, time).statistic) > _ALL_BUT:
            return "gives the time of the outcome away"
    known = event | (time >= horizon)
    by_horizon = event & (time <= horizon)
    return "gives the outcome away" if _separates(column[known], by_horizon[known]) else ""


def _separates(column: pd.Series, event: np.ndarray) -> bool:
    """Whether the column alone has an AUROC of next to 1, or next to 0, for the event."""
    events, others, score = event.sum(), (~event).sum(), column.to_numpy()
    if min(events, others) < MIN_EVENTS / 2 or len(event) < 2 * MIN_EVENTS:
        return False
    if not is_numeric(column):
        if column.nunique() > min(events, others):  # so many levels could do it by chance
            return False
        score = pd.Series(event).groupby(column.cat.codes.to_numpy()).transform("mean").to_numpy()
    area = (stats.rankdata(score)[event].mean() - (events + 1) / 2) / others
    if min(events, others) < MIN_EVENTS:  # among so few, only a perfect flag is clear
        return bool(max(area, 1 - area) == 1 and column.nunique() <= 3)
    return bool(max(area, 1 - area) > _ALL_BUT)
