"""A design: the arrays that a model reads. An encoder makes one from any kind of cohort."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from ehrprep import arrays
from ehrprep.cohorts.outcomes import Truth

CLIP = 5.0
"""The largest scaled value that a classifier reads, in typical spreads."""
Names = tuple[Sequence[str], Sequence[str]]
"""The names of some variables, and of some codes."""
Scales = dict[str, tuple[float, float]]
"""The centre and spread of each named variable."""
Outside = list[tuple[Sequence[str], sparse.csr_matrix]]
"""Blocks of names that are not declared, each with a matrix of which patient has which."""


class Inputs(NamedTuple):
    """What is known at n rows, of V variables and C codes.

    Attributes:
        values: (n, V) float32, the latest scaled value; NaN if it was never measured.
        ages: (n, V) float32, the years since it was measured. It has no columns where the values
            have no dates.
        codes: (n, C) float32, 1 where the code or the level is present.
    """

    values: np.ndarray
    ages: np.ndarray
    codes: sparse.csr_matrix


class Hours(NamedTuple):
    """A window of ``length`` hours for each row. Row r's is ``hours[first[r]:first[r] + length]``.

    Attributes:
        hours: (H, 3V) float32. Three blocks of V: the latest scaled value, or 0 before any; 1 if it
            was measured; and the time since then.
        static: (rows, S) float32, the inputs that do not change within a window.
        static_names: Their names. The last ``codes`` of them are codes or levels.
        overlapping: Whether a patient's windows slide over one stay, an hour at a time.
    """

    hours: np.ndarray
    first: np.ndarray
    length: int
    static: np.ndarray
    static_names: tuple[str, ...]
    codes: int
    overlapping: bool = False


class Known(NamedTuple):
    """The inputs of P patients, for counting them: V variables and then C codes.

    Attributes:
        declared: (V + C,) a mask of the inputs that do not follow from the patients' own data.
        values: (P, V) on the catalogue's or the table's scale; NaN if never measured.
        codes: (P, C).
        released: The scales that a private fit found for variables outside the catalogue.
    """

    names: tuple[str, ...]
    declared: np.ndarray
    values: np.ndarray
    codes: sparse.csr_matrix
    released: Scales | None = None

    @property
    def width(self) -> int:
        """The number of variables."""
        return self.values.shape[1]

    def where(self, kept: np.ndarray) -> "Known":
        """The inputs in a mask of shape (V + C,)."""
        variables, codes = np.split(kept, [self.width])
        names = tuple(name for name, keep in zip(self.names, kept, strict=True) if keep)
        values = self.values[:, variables]
        return Known(names, self.declared[kept], values, self.codes[:, codes], self.released)

    def aligned(self, variables: Sequence[str], codes: Sequence[str]) -> "Known":
        """These inputs, in this order. Nobody has one that the cohort lacks."""
        names = (*variables, *codes)
        values = select_columns(self.values, self.names[: self.width], variables)
        present = select_columns(self.codes, self.names[self.width :], codes)
        return Known(names, np.ones(len(names), bool), values, present)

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
        released = self.released or {}
        pairs = [released.get(name, (0, 1)) for name in self.names[: self.width]]
        scale, declared = np.reshape(pairs, (-1, 2)).T, self.declared[: self.width]
        if not declared.all():
            scale = np.where(declared, scale, self.scale())
        return scale.astype(np.float32)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Design:
    """R rows of P patients, as arrays. The inputs are read on demand, since records can be large.

    A fit without privacy may get each row as a patient of its own. The row then keeps its patient's
    identifier, and so her side of any split.

    Attributes:
        variables, codes: The names of the numeric inputs, and of those that are present or absent.
        kinds: The data type of each variable, and of each code: vital, lab, medication, diagnosis.
        categories: Where the codes are the levels of categories, how many each category has.
        prefixes: For each prefix, such as an ICD chapter, the numbers of the codes under it.
        patients: One row a patient, by which to split them.
        starts: (P + 1,) offsets of each patient's rows.
        scored: The rows to predict for.
        truth: What became of every row.
        classes: The names of the labels.
        age, male: (R,) years, and 1 for a man; or None if the inputs do not single them out.
        elapsed: (R,) years since the patient's risk started.
        weights: (R,) sampling weights, or None. They are scaled so that the events' sum is their
            effective number, which is what a penalty should be weighed against.
        known: Gives the inputs of the patients by whom the cohort is described.
        read_inputs: Gives the `Inputs` of numbered rows: of all their history, or if its second
            argument is false, of their own month alone.
        read_hours: Gives a new copy of the `Hours`, where the cohort has any.
        has_history: Whether a patient's rows are the months of one record, and so share one ending.
        value_limit: The largest scaled value that is believable.
        may_compete: Whether the question allows for competing events.
        times_are_rounded: Whether a whole-number time stands for any time since the one before.
        rows_vary: Whether a private fit must estimate how many rows a patient has.
        row_cap: How many rows' worth one patient may add to a private sum.
    """

    variables: tuple[str, ...]
    codes: tuple[str, ...]
    kinds: Names = ((), ())
    categories: tuple[int, ...] | None = None
    prefixes: tuple[tuple[int, ...], ...] = ()
    patients: pd.DataFrame
    starts: np.ndarray
    scored: np.ndarray
    truth: Truth
    classes: tuple[Any, ...]
    age: np.ndarray | None = None
    male: np.ndarray | None = None
    elapsed: np.ndarray
    weights: np.ndarray | None = None
    known: Callable[[], Known]
    read_inputs: Callable[[np.ndarray, bool], Inputs] | None = None
    read_hours: Callable[[], Hours] | None = None
    has_history: bool = False
    value_limit: float = np.inf
    may_compete: bool = True
    times_are_rounded: bool = False
    rows_vary: bool = False
    row_cap: int = 1

    @property
    def rows(self) -> int:
        """The number of rows."""
        return int(self.starts[-1])

    @cached_property
    def patient(self) -> np.ndarray:
        """Each row's position in ``patients``."""
        return arrays.owners(np.diff(self.starts))

    @cached_property
    def person(self) -> np.ndarray:
        """A number for each row's identifier, which rows that stand as patients may share."""
        return pd.factorize(self.patients.patient_id)[0][self.patient]

    @property
    def first_rows(self) -> np.ndarray:
        """Each patient's first row: the one choice that needs no look at the future."""
        return self.starts[:-1]

    @cached_property
    def row_weights(self) -> np.ndarray:
        """The sampling ``weights``, or 1 for each row."""
        return np.ones(self.rows) if self.weights is None else self.weights

    @property
    def duration(self) -> np.ndarray:
        """Each row's time to an event or to censoring."""
        assert self.truth.duration is not None
        return self.truth.duration

    @cached_property
    def happened(self) -> np.ndarray:
        """(R, 2) whether each row ended in the event, and whether in a competing one."""
        assert self.truth.competing is not None
        return np.column_stack([self.truth.label == 1, self.truth.competing])

    def inputs(self, rows: np.ndarray, history: bool = True) -> Inputs:
        """What the numbered rows know. The arrays are new, so the caller may change them."""
        assert self.read_inputs is not None
        return self.read_inputs(rows, history)

    def hours(self) -> Hours:
        """Every row as a window. Inputs that have no times make a window of one hour."""
        if self.read_hours is not None:
            return self.read_hours()
        values, _, codes = self.inputs(np.arange(self.rows))
        blocks, measured = np.zeros((self.rows, 3, values.shape[1]), np.float32), ~np.isnan(values)
        np.copyto(blocks[:, 0], values, where=measured)
        blocks[:, 1] = measured
        hours, first = blocks.reshape(self.rows, -1), np.arange(self.rows, dtype=np.int32)
        return Hours(hours, first, 1, codes.toarray(), self.codes, len(self.codes))


def select_columns(matrix: Any, have: Iterable[str], wanted: Sequence[str]) -> Any:
    """The ``wanted`` columns of a matrix. Those that it lacks are NaN, or if it is sparse, 0."""
    chosen = pd.Index(list(have), dtype=object).get_indexer(list(wanted))
    if sparse.issparse(matrix):
        empty = sparse.csr_matrix((matrix.shape[0], 1))
        return sparse.hstack([matrix, empty], "csr", np.float32)[:, chosen]
    return np.pad(matrix, [(0, 0), (0, 1)], constant_values=np.nan)[:, chosen]
