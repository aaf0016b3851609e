"""Cohort: patients, what was known of them, and what became of them. Every model reads one."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import numpy as np
import pandas as pd
from scipy import sparse

from ehrprep import splits
from ehrprep.errors import DataError, suggest
from ehrprep.question import Question
from ehrprep.records import Protocol

if TYPE_CHECKING:
    from ehrprep.table import Table

Scales = dict[str, tuple[float, float]]
Outside = list[tuple[Sequence[str], sparse.csr_matrix]]


class Truth(NamedTuple):
    """Each row's class, where 1 is the event; and if it has a time, that and a competing event."""

    label: np.ndarray
    duration: np.ndarray | None = None
    competing: np.ndarray | None = None

    def at(self, rows: Any) -> "Truth":
        """Of some rows alone."""
        times = (part if part is None else part[rows] for part in (self.duration, self.competing))
        return Truth(self.label[rows], *times)


def columns(matrix: Any, have: Iterable[str], wanted: Sequence[str]) -> Any:
    """The ``wanted`` columns of a matrix. Those that it lacks are NaN, or if it is sparse, 0."""
    chosen = pd.Index(list(have), dtype=object).get_indexer(list(wanted))
    if sparse.issparse(matrix):
        return sparse.hstack([matrix, sparse.csr_matrix((matrix.shape[0], 1))], "csr", "f")[
            :, chosen
        ]
    return np.pad(matrix, [(0, 0), (0, 1)], constant_values=np.nan)[:, chosen]


class Known(NamedTuple):
    """The inputs of P patients: V variables and then C codes, and which are ``declared``."""

    names: tuple[str, ...]
    declared: np.ndarray  # (V + C,) bool
    values: np.ndarray  # (P, V) scaled; NaN if never measured
    codes: sparse.csr_matrix  # (P, C)
    released: Scales | None = None  # as in `Cohort`

    def where(self, kept: np.ndarray) -> "Known":
        """The inputs in a mask of shape (V + C,)."""
        measured, coded = np.split(kept, [self.values.shape[1]])
        names = tuple(name for name, keep in zip(self.names, kept, strict=True) if keep)
        values, codes = self.values[:, measured], self.codes[:, coded]
        return Known(names, self.declared[kept], values, codes, self.released)

    def aligned(self, variables: Sequence[str], codes: Sequence[str]) -> "Known":
        """These inputs, in this order. Nobody has one that the cohort lacks."""
        width, names = self.values.shape[1], (*variables, *codes)
        values = columns(self.values, self.names[:width], variables)
        found = columns(self.codes, self.names[width:], codes)
        return Known(names, np.ones(len(names), bool), values, found)

    def counts(self) -> np.ndarray:
        """How many patients have each input."""
        return np.r_[np.isfinite(self.values).sum(axis=0), self.codes.getnnz(axis=0)]

    def scale(self) -> np.ndarray:
        """Each variable's mean and standard deviation, (2, V); 0 and 1 if nobody has it."""
        values = np.ma.masked_invalid(self.values.astype(np.float64))
        spread = values.std(axis=0).filled(0)
        return np.array([values.mean(axis=0).filled(0), np.where(spread > 1e-5, spread, 1)])

    def local_scale(self) -> np.ndarray:
        """0 and 1 for the variables that the catalogue scales; else as released, or `scale`."""
        width, released = self.values.shape[1], self.released or {}
        scale = np.reshape([released.get(name, (0, 1)) for name in self.names[:width]], (-1, 2)).T
        if not (declared := self.declared[:width]).all():
            scale = np.where(declared, scale, self.scale())
        return scale.astype(np.float32)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Cohort(ABC):
    """Rows to predict for, each of one patient.

    Make one with `from_table`, or from records with `ehrprep.task.Task`.

    Attributes:
        name: The data's label in results. Nothing branches on it.
        task: The question's label in results.
        public: Whether the content is known to be open or ``simulated`` data.
        dropped: Who was left out: each filter's ``step``, and those ``dropped`` and ``remaining``.
        patients: One row a patient, with ``patient_id``.
        question: What is asked of the rows.
        population: Whom it is asked of, in words. Like ``protocol``, which is set for ICU stays,
            it depends on no patient.
        source: The file or folder that it was read from, which names its default ledger.
        released: Set by a private fit that has found inputs outside the catalogue, which then
            count as declared: the centre and spread of each such variable.
    """

    name: str
    task: str
    public: bool
    simulated: bool
    dropped: pd.DataFrame
    patients: pd.DataFrame
    question: Question
    population: str = ""
    protocol: Protocol | None = None
    classes: tuple[str, ...] = ("no", "yes")
    chosen: np.ndarray | None = None  # a mask of the rows to score, instead of the usual ones
    source: Path | None = None
    released: Scales | None = None

    @staticmethod
    def from_table(table: pd.DataFrame | str | Path, **question: Any) -> "Table":
        """The cohort in a DataFrame or a file, with a row for each prediction.

        Args:
            table: Any columns: numbers, categories and gaps.
            question: The fields of `ehrprep.question.Question`: ``time`` and ``event``, or else
                ``label``; and perhaps ``outcome``, ``competing``, ``censored``, ``horizons``,
                ``id``, ``ignore`` and ``schema``. For a file, also the reader's ``options``.

        Raises:
            DataError: If the table cannot be read, or lacks a column. What is wrong with its cells
                is said by a fit or an evaluation, since in a private one it must not be.
        """
        from ehrprep.table import Table

        options = question.pop("options", None)
        return Table.as_given(table, Question.of(**question), options=options)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.name!r}, {self.task!r})"

    @property
    @abstractmethod
    def patient(self) -> np.ndarray:
        """Each row's position in ``patients``."""

    @property
    @abstractmethod
    def truth(self) -> Truth:
        """What became of every row."""

    @property
    @abstractmethod
    def horizons(self) -> dict[str, float]:
        """The times by which risk is asked for, by name, with the main one first."""

    @abstractmethod
    def subset(self, patients: np.ndarray) -> Self:
        """The rows of the patients in a boolean mask."""

    @abstractmethod
    def without(self, variable: str) -> Self:
        """The same rows, as if a variable or code had never been recorded."""

    @abstractmethod
    def require_events(self) -> None:
        """Refuse a cohort whose risk cannot be learned. It reads exact counts."""

    @property
    def scored(self) -> np.ndarray:
        """The rows that are predicted and scored."""
        return self._usual_rows() if self.chosen is None else np.flatnonzero(self.chosen)

    def _usual_rows(self) -> np.ndarray:
        return np.arange(len(self.patient))

    def _chosen_among(self, rows: np.ndarray) -> np.ndarray | None:
        return None if self.chosen is None else self.chosen[rows]

    def at(self, rows: np.ndarray) -> Self:
        """The same cohort, with the numbered rows as those to score."""
        return replace(self, chosen=np.isin(np.arange(len(self.patient)), rows))

    def split(self) -> tuple[Self, Self]:
        """Training and test patients: the source's own sets, or about 80:20 by identifier."""
        split = splits.holdout(self.patients)
        return self.subset(split.development), self.subset(split.test)

    def column(self, name: str) -> pd.Series:
        """Each row's value of a column that can group the patients."""
        groups = self.patients.columns.drop("patient_id")
        if name not in groups:
            raise DataError(f"There is no column {name} to group by. {suggest(name, groups)}")
        return self.patients[name].iloc[self.patient]

    def summary(self) -> dict[str, Any]:
        """Counts of ``patients``, ``rows`` and ``events``; and who was ``dropped``, in ``steps``.

        Events are those by the main horizon if the question names one, and otherwise all.
        """
        rows, (label, duration, _) = self.scored, self.truth
        events = label[rows] == 1
        if duration is not None and self.question.horizons:
            events &= duration[rows] <= next(iter(self.horizons.values()))
        counts = {"patients": len(self.patients), "rows": len(rows), "events": int(events.sum())}
        return counts | {"dropped": reasons(self.dropped), "steps": self.dropped.to_dict("records")}


def reasons(dropped: pd.DataFrame) -> dict[str, int]:
    """How many each filter of a table of attrition dropped, if any."""
    return {step: int(n) for step, n in zip(dropped.step, dropped.dropped, strict=True) if n}
