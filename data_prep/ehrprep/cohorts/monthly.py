"""The survival paper's cohort: one sparse row for each month that a patient is at risk."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd
from scipy import sparse

from ehrprep import arrays, follow_up, question, splits
from ehrprep.catalogue import Scaling
from ehrprep.cohorts.cohort import Cohort
from ehrprep.cohorts.design import Inputs, Known, Outside, select_columns
from ehrprep.cohorts.outcomes import Truth
from ehrprep.errors import Unsupported

PER_ROW = ("age", "male", "month", "elapsed", "duration", "event", "died", "overrun")
PIECE = 250_000  # entries gathered at a time
HORIZONS = ("5y", "1y", "3y", "10y")


@dataclass(frozen=True, eq=False)
class Entries:
    """Observations sorted by patient, month and column, with at most one of each combination.

    Row r's own month is ``start[r]:end[r]``. Its history is ``first[p]:end[r]`` for its patient p,
    and includes months before risk starts.
    """

    column: np.ndarray  # (N,) int32
    month: np.ndarray  # (N,) int32
    value: np.ndarray | None  # (N,) float32 scaled monthly mean; None for codes
    first: np.ndarray  # (P,) int32
    start: np.ndarray  # (R,) int32
    end: np.ndarray  # (R,) int32

    def subset(self, patients: np.ndarray, rows: np.ndarray, counts: np.ndarray) -> "Entries":
        """The entries of the masked patients, given the mask of their rows and their row counts."""
        lengths = np.diff(self.first, append=len(self.column))
        kept = np.repeat(patients, lengths)
        first = arrays.offsets(lengths[patients])[:-1].astype(np.int32)
        shift = np.repeat(self.first[patients] - first, counts)
        value = None if self.value is None else self.value[kept]
        start, end = self.start[rows] - shift, self.end[rows] - shift
        return Entries(self.column[kept], self.month[kept], value, first, start, end)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Months(Cohort):
    """R monthly rows of P patients, aligned by failure. Built by `ehrprep.months.monthly_rows`.

    A row stands at the end of its month, ``patients.origin + month * MONTH`` on the records' axis.
    It knows everything up to then and nothing later.
    """

    starts: np.ndarray  # (P + 1,) offsets of each patient's rows
    age: np.ndarray  # (R,) float32 years, top-coded at 90
    male: np.ndarray  # (R,) float32; a half if sex is unknown
    month: np.ndarray  # (R,) int32
    elapsed: np.ndarray  # (R,) float32 years since risk started
    duration: np.ndarray  # (R,) float32 years to failure or censoring, positive
    event: np.ndarray  # (R,) bool: ends in failure
    died: np.ndarray  # (R,) bool: censored by death from another cause
    overrun: np.ndarray  # (R,) bool: the outcome came just after follow-up ended
    measurements: Entries  # of `variables`
    recorded: Entries  # of `codes`
    variables: pd.DataFrame  # (V rows) name, kind, declared; the declared ones first
    codes: pd.DataFrame  # (C rows) likewise
    has_history: bool = True  # if false, each row's own entries are all that it knows

    @cached_property
    def patient(self) -> np.ndarray:
        return arrays.owners(np.diff(self.starts))

    @property
    def truth(self) -> Truth:
        return Truth(self.event.astype(np.int32), self.duration, self.died)

    @property
    def horizons(self) -> dict[str, float]:
        return question.horizons(self.question.horizons or HORIZONS, in_years=True)

    def _usual_rows(self) -> np.ndarray:
        return self.headline

    def without(self, variable: str) -> "Months":
        if variable in ("age", "male"):
            values = getattr(self, variable)
            return replace(self, **{variable: np.full_like(values, values[self.scored].mean())})
        variables, codes = (
            table.assign(name=table.name.mask(table.name == variable, f"not {variable}"))
            for table in (self.variables, self.codes)
        )
        return replace(self, variables=variables, codes=codes)

    @property
    def headline(self) -> np.ndarray:
        """Each patient's first row, shape (P,): the one choice that needs no look at the future."""
        return self.starts[:-1]

    def subset(self, patients: np.ndarray) -> "Months":
        patients = splits.as_mask(patients, len(self.patients))
        rows, counts = patients[self.patient], np.diff(self.starts)[patients]
        return replace(
            self,
            patients=self.patients[patients].reset_index(drop=True),
            starts=arrays.offsets(counts),
            measurements=self.measurements.subset(patients, rows, counts),
            recorded=self.recorded.subset(patients, rows, counts),
            chosen=self._chosen_among(rows),
            **{name: getattr(self, name)[rows] for name in PER_ROW},
        )

    def snapshot(
        self,
        rows: np.ndarray,
        history: bool = True,
        names: tuple[Sequence[str], Sequence[str]] | None = None,
    ) -> Inputs:
        """What the numbered rows know: all their past, or without ``history`` their month alone.

        ``names`` are the variables and the codes to give, instead of the cohort's own.
        """
        rows = np.asarray(rows)

        def spans(entries: Entries) -> tuple[np.ndarray, np.ndarray]:
            cumulative = history and self.has_history
            begin = entries.first[self.patient[rows]] if cumulative else entries.start[rows]
            return begin, entries.end[rows] - begin

        measured = self.measurements
        assert measured.value is not None
        wanted = self.variables.name if names is None else names[0]
        position = {name: at for at, name in enumerate(wanted)}
        place = np.array([position.get(name, -1) for name in self.variables.name], np.int64)
        values = np.full((len(rows), len(wanted)), np.nan, np.float32)
        ages = values.copy()
        begin, lengths = spans(measured)
        for piece in arrays.pieces(lengths, PIECE):
            entry = arrays.ranges(begin[piece], lengths[piece])
            column = place[measured.column[entry]]
            cell = arrays.owners(lengths[piece]) * np.int64(len(wanted)) + column
            if (place < 0).any():
                entry, cell = entry[column >= 0], cell[column >= 0]
            # Of a cell's several entries the last is assigned last, and it is the latest.
            values[piece].ravel()[cell] = measured.value[entry]
            ages[piece].ravel()[cell] = measured.month[entry]
        np.subtract(self.month[rows, None].astype(np.float32), ages, out=ages)
        ages /= 12

        blocks = []
        begin, lengths = spans(self.recorded)
        for piece in arrays.pieces(lengths, PIECE):
            column = self.recorded.column[arrays.ranges(begin[piece], lengths[piece])]
            block = sparse.csr_matrix(
                (np.ones(len(column), bool), column, arrays.offsets(lengths[piece])),
                shape=(piece.stop - piece.start, len(self.codes)),
            )
            block.sum_duplicates()
            blocks.append(block)
        codes = sparse.vstack(blocks, "csr", np.float32)
        if names is None:
            return Inputs(values, ages, codes)
        return Inputs(values, ages, select_columns(codes, self.codes.name, names[1]))

    def endings(self) -> tuple[np.ndarray, np.ndarray]:
        """Whether each patient has the event, and whether it came just after follow-up ended."""
        return self.event[self.headline], self.overrun[self.headline]

    def known(self, rows: np.ndarray | None = None) -> Known:
        """What the numbered rows know; by default, the patients' first."""
        values, _, codes = self.snapshot(self.headline if rows is None else rows)
        declared = np.r_[self.variables.declared, self.codes.declared].astype(bool)
        return Known(
            (*self.variables.name, *self.codes.name), declared, values, codes, self.released
        )

    def outside(self, known: Known) -> Outside:
        """For variables and then codes: the undeclared names, and which patient has each."""
        other = known.where(~known.declared)
        width, measured = other.values.shape[1], sparse.csr_matrix(np.isfinite(other.values))
        return [(other.names[:width], measured), (other.names[width:], other.codes)]

    def including(self, variables: Sequence[str], codes: Sequence[str]) -> "Months":
        """With these declared too. Their kind is fixed, since one patient could change it."""

        def declaring(table: pd.DataFrame, names: Sequence[str], kind: str) -> pd.DataFrame:
            new = table.name.isin(names)
            return table.assign(declared=table.declared | new, kind=table.kind.mask(new, kind))

        return replace(
            self,
            variables=declaring(self.variables, variables, "lab"),
            codes=declaring(self.codes, codes, "diagnosis"),
            released={},
        )

    def require_events(self) -> None:
        rows = self.headline if self.has_history else self.scored
        if reason := follow_up.doubt(self.duration[rows], self.event[rows], self.overrun[rows]):
            raise Unsupported(reason)
        if not self.event[rows].any():
            raise Unsupported("The cohort has no events: nobody has the outcome after risk starts.")

    def later_rows(self, spacing: float, most: int) -> np.ndarray:
        """Each patient's headline row and up to ``most - 1`` more, in order of row.

        Each is the first that comes ``spacing`` years or more after the one before, so choosing
        it needs no look at the future.
        """
        key = self.patient.astype(np.int64) * 2**20 + self.month
        rows = [self.headline]
        for _ in range(most - 1):
            after = key.searchsorted(key[rows[-1]] + round(12 * spacing))
            rows.append(after[after < self.starts[self.patient[rows[-1]] + 1]])
        return np.sort(np.concatenate(rows))

    def measured(self, variable: str) -> np.ndarray:
        """Whether each row's own month has a value of the named variable, shape (R,)."""
        entries = self.measurements
        named = (self.variables.name == variable).to_numpy()
        matching = np.flatnonzero(named[entries.column])
        return matching.searchsorted(entries.end) > matching.searchsorted(entries.start)

    def unscale(self, values: np.ndarray) -> np.ndarray:
        """Scaled values of shape (..., V) in the catalogue's clinical units."""
        return Scaling.of(self.variables.name).unscale(values)
