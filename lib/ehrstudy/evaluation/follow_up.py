"""A cohort's censoring, given its own predictors. Every model that is scored on it shares this."""

import hashlib
from dataclasses import dataclass
from functools import cached_property
from weakref import WeakKeyDictionary

import numpy as np
import pandas as pd

from ehrprep.cohorts.cohort import Cohort, Table
from ehrprep.cohorts.design import CLIP
from ehrprep.cohorts.monthly import Months
from ehrprep.cohorts.predictors import Predictor
from ehrprep.cohorts.values import as_numbers
from ehrprep.cohorts.windows import Windows
from ehrprep.errors import DataError
from ehrstudy.metrics import Bootstrap, Censoring, estimate_censoring

MAX_INDICATORS = 40  # of levels, codes and missing values; each rarer one moves few patients

Columns = list[tuple[str, np.ndarray]]
"""Numbers or masks, one value a row, each with the name of the predictor that it comes from."""
_ESTIMATES = WeakKeyDictionary[Cohort, dict[tuple[bytes, bool], dict[float, Censoring]]]()
"""While a cohort lasts, its censoring by the rows, whether events compete, and the horizon."""


@dataclass(frozen=True, eq=False)
class FollowUp:
    """The censoring of a cohort's numbered ``rows``, which is modelled once for each horizon.

    Attributes:
        bootstrap: Of all the cohort's rows.
        competing: If false, competing events count as censored.
    """

    cohort: Cohort
    rows: np.ndarray
    bootstrap: Bootstrap
    competing: bool

    def censoring(self, horizon: float, rows: np.ndarray) -> Censoring:
        """The censoring before a ``horizon``, for some of the numbered ``rows``."""
        if horizon not in self._by_horizon:
            self._by_horizon[horizon] = self._estimate(horizon)
        score, reachable, limited_by = self._by_horizon[horizon]
        among = self._position[rows]
        return Censoring(None if score is None else score[among], reachable[among], limited_by)

    def remarks(self, horizons: dict[str, float]) -> list[str]:
        """Whom the scores describe, at each horizon that some patients could not reach."""
        remarks = []
        for name, horizon in horizons.items():
            _, reachable, limited_by = self.censoring(horizon, self.rows)
            if limited_by is not None:
                share = np.average(reachable, weights=self.bootstrap.sampling_weight[self.rows])
                remarks.append(
                    f"The scores by {name} describe only the {min(share, 0.99):.0%} of the cohort "
                    "who could have been followed that long. The others differ from them mainly in "
                    f"{self._predictors[0][limited_by]}, and almost none of them was followed to "
                    f"{name}. A shorter horizon may include them."
                )
        return remarks

    def _estimate(self, horizon: float) -> Censoring:
        label, duration, competing = self.cohort.truth.at(self.rows)
        assert duration is not None
        ended = label == 1
        if self.competing and competing is not None:
            ended |= competing
        if (ended | (duration >= horizon)).all():
            return Censoring(None, np.ones(len(self.rows), bool))
        bootstrap = self.bootstrap.where(self.rows)
        return estimate_censoring(self._predictors[1], duration, ended, horizon, bootstrap)

    @cached_property
    def _by_horizon(self) -> dict[float, Censoring]:
        rows = hashlib.sha256(self.rows.tobytes()).digest()
        return _ESTIMATES.setdefault(self.cohort, {}).setdefault((rows, self.competing), {})

    @cached_property
    def _position(self) -> np.ndarray:
        """The position among ``rows`` of each of the cohort's rows that is there."""
        position = np.zeros(len(self.cohort.patient), np.intp)
        position[self.rows] = np.arange(len(self.rows))
        return position

    @cached_property
    def _predictors(self) -> tuple[list[str], np.ndarray]:
        """Names, and a matrix of the numbers and the commonest indicators. Nothing is missing."""
        numbers: Columns = []
        indicators: Columns = []
        if isinstance(self.cohort, Table):
            numbers, indicators = _of_table(self.cohort, self.rows)
        elif isinstance(self.cohort, Months):
            numbers, indicators = _of_months(self.cohort, self.rows)
        elif isinstance(self.cohort, Windows):
            numbers, indicators = _of_windows(self.cohort, self.rows)
        indicators += [(name, np.isnan(values)) for name, values in numbers]
        indicators = [(name, mask) for name, mask in indicators if mask.any() and not mask.all()]
        indicators.sort(key=lambda column: abs(column[1].mean() - 0.5))
        columns = numbers + indicators[:MAX_INDICATORS]
        matrix = np.empty((len(self.rows), len(columns)), np.float32, order="F")
        for position, (_, values) in enumerate(columns):
            matrix[:, position] = np.nan_to_num(values)
        return [name for name, _ in columns], matrix


def _of_table(table: Table, rows: np.ndarray) -> tuple[Columns, Columns]:
    """A table's numbers, centred at 0, and its levels. A date of entry is one of the numbers."""
    numbers: Columns = []
    levels: Columns = []
    for name in table.predictors:
        column = table.cells(name)
        try:
            predictor = Predictor.of(column, table.schema.get(name))
        except DataError:  # its numbers are in several units
            continue
        if predictor.levels is not None:
            level = predictor.level(column)[rows]
            commonest = np.argsort(-np.bincount(level[level >= 0]), kind="stable")
            levels += [(name, level == position) for position in commonest[:MAX_INDICATORS]]
        elif len(predictor.values):
            numbers.append((name, predictor.scaled(column, linear=True)[rows].clip(-CLIP, CLIP)))
    entry = table.question.entry
    if entry and entry in table.frame and entry not in table.predictors:
        numbers.append((entry, _centred_times(table.column(entry))[rows]))
    return numbers, levels


def _centred_times(column: pd.Series) -> np.ndarray:
    """Numbers as they are, and dates in days, less their mean."""
    times = as_numbers(column)
    if np.isnan(times).all():
        dates = pd.to_datetime(column, errors="coerce", format="mixed", utc=True)
        times = as_numbers(dates - dates.min())
    return times - pd.Series(times).mean()


def _of_months(months: Months, rows: np.ndarray) -> tuple[Columns, Columns]:
    """Age, sex and the latest measurements, centred at 0; and the commonest codes."""
    values, _, codes = months.snapshot(rows)
    measured = pd.DataFrame(values.clip(-CLIP, CLIP), columns=list(months.variables.name))
    measured = measured.assign(age=months.age[rows], sex=months.male[rows]).astype(np.float32)
    numbers = [(str(name), (cells - cells.mean()).to_numpy()) for name, cells in measured.items()]
    commonest = np.argsort(-codes.getnnz(axis=0), kind="stable")[:MAX_INDICATORS]
    present = codes[:, commonest].toarray().T > 0
    return numbers, list(zip(months.codes.name.iloc[commonest], present, strict=True))


def _of_windows(windows: Windows, rows: np.ndarray) -> tuple[Columns, Columns]:
    """The measurements of each window's last hour, and the inputs that do not change within it."""
    latest = windows.hours[windows.first[rows] + windows.length - 1, : len(windows.variables)]
    numbers: Columns = list(zip(windows.variables, latest.T, strict=True))
    indicators: Columns = []
    for name, values in zip(windows.static_names, windows.static[rows].T, strict=True):
        if np.isin(values, [0, 1]).all():
            indicators.append((name, values == 1))
        else:
            numbers.append((name, values))
    return numbers, indicators
