"""Windows of hours, each of which holds a last value, a mask and the time since the measurement."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from ehrprep import arrays, catalogue, follow_up, splits
from ehrprep.arrays import aligned
from ehrprep.catalogue import Scaling
from ehrprep.cohorts.cohort import Cohort
from ehrprep.cohorts.design import CLIP, Hours, Known, Names, Outside
from ehrprep.cohorts.outcomes import Labels, Truth
from ehrprep.errors import DataError, Unsupported
from ehrprep.records import Records

HORIZON = 3.0  # years within which a death counts, outside intensive care
PIECE = 50_000  # hours filled at a time
_NUMBERS = 200_000  # copied at a time
TOLERANCE = 1e-6  # hours; a value charted on the hour must not fall into the hour before

_HOURLY = f"""
    SELECT first_hour + hour AS row, feature, avg("value") AS mean
    FROM (SELECT first_hour, hours, feature, "value",
              floor((time - start) * 24 + {TOLERANCE})::BIGINT AS hour
          FROM events JOIN stays USING (patient) JOIN features USING (code)
          WHERE kind IN ('vital', 'lab'))
    WHERE hour >= 0 AND hour < hours
    GROUP BY ALL
"""


class Followed(NamedTuple):
    """For each window, as in `Months`, but with ``duration`` in horizons."""

    duration: np.ndarray
    event: np.ndarray
    overrun: np.ndarray


class Others(NamedTuple):
    """The inputs of some records that are outside the catalogue.

    Attributes:
        patient_ids: All the patients of the records.
        having: Which of them has each input.
        rebuild: Makes all their windows again, with the named inputs.
    """

    patient_ids: pd.Series
    having: Outside
    rebuild: Callable[[Names], "Windows"]


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Windows(Cohort):
    """W labelled windows of P patients. Built by `ehrprep.presets.windows`.

    Window w is ``hours[first[w] : first[w] + length]``, so overlapping windows need no copies.
    The columns of ``hours`` are three blocks of V: the last hourly mean (catalogue-scaled, clipped
    to 5 either way, 0 before any); 1 if measured in this hour; and days since measured, counted
    from the hour before admission if never. A window of length 1 is one look at a whole history:
    its second block is 1 if ever measured, and its third is in years.

    The ``local`` variables and codes are not declared. They follow from all patients' records, so
    they come last, and a private fit chooses its own from the ``others``. Models read windows
    through `select`, which scales their values.
    """

    variables: tuple[str, ...]  # (V,)
    starts: np.ndarray  # (P + 1,) offsets of each patient's windows
    label: np.ndarray  # (W,) int32 position in `classes`; -1 if unlabelled
    first: np.ndarray  # (W,) int32
    length: int
    hours: np.ndarray  # (H, 3V) float32
    static: np.ndarray  # (W, S) float32
    static_names: tuple[str, ...]
    codes: int  # how many of `static_names`, at their end, are conditions and drugs
    local: frozenset[str] = frozenset()
    others: Others | None = None
    horizon: float = HORIZON  # years
    followed: Followed | None = None  # where patients can be censored before the label is known

    @property
    def patient(self) -> np.ndarray:
        return arrays.owners(np.diff(self.starts))

    @property
    def truth(self) -> Truth:
        if self.followed is None:
            return Truth(self.label)
        duration, event, _ = self.followed
        return Truth(event.astype(np.int32), self.horizon * duration, np.isinf(duration))

    @property
    def horizons(self) -> dict[str, float]:
        return {f"{HORIZON:g}y": HORIZON} if self.followed else {}

    def _usual_rows(self) -> np.ndarray:
        return self.headline if self.followed else super()._usual_rows()

    def without(self, variable: str) -> "Windows":
        if variable not in self.variables:
            return replace(self, static=self.static * (np.array(self.static_names) != variable))
        hours, column = self.hours.copy(), self.variables.index(variable)
        hours[:, column] = np.nan if variable in self.local else 0
        hours[:, column + len(self.variables)] = 0
        return replace(self, hours=hours)

    @property
    def headline(self) -> np.ndarray:
        """Each patient's first window, shape (P,)."""
        return self.starts[:-1]

    @property
    def coded(self) -> slice:
        """Where the conditions and drugs are among the static inputs."""
        return slice(len(self.static_names) - self.codes, None)

    @property
    def labels(self) -> Labels:
        if self.followed is None:
            return self.truth.by(None)
        duration, event, _ = self.followed
        return Labels(self.label, ~event & (duration < 1), duration)

    def subset(self, patients: np.ndarray) -> "Windows":
        return self.where(splits.as_mask(patients, len(self.patients))[self.patient])

    def where(self, kept: np.ndarray) -> "Windows":
        """The windows in a mask of shape (W,), and the patients who have any of them."""
        counts = np.bincount(self.patient[kept], minlength=len(self.patients))
        return replace(
            self,
            patients=self.patients[counts > 0].reset_index(drop=True),
            starts=arrays.offsets(counts[counts > 0]),
            label=self.label[kept],
            first=self.first[kept],
            static=self.static[kept],
            chosen=self._chosen_among(kept),
            followed=self.followed and Followed(*(part[kept] for part in self.followed)),
        )

    def firsts(self) -> "Windows":
        """Each patient's first window alone."""
        return self.where(np.diff(self.patient, prepend=-1) != 0)

    def select(
        self,
        variables: Sequence[str],
        static_names: Sequence[str],
        scale: np.ndarray | None = None,
    ) -> Hours:
        """A copy of these columns alone, and only the hours that a window covers.

        ``scale`` has the centre and spread of each variable, (2, V).
        """
        column, static = (
            pd.Index(have).get_indexer(list(wanted))
            for have, wanted in ((self.variables, variables), (self.static_names, static_names))
        )
        if (column < 0).any() or (static < 0).any():
            raise DataError("These windows have other variables than the model's.")
        local = [n for n, name in enumerate(variables) if name in self.local]
        edges = np.bincount(self.first, minlength=len(self.hours) + 1)
        edges[self.length :] -= edges[: len(edges) - self.length].copy()
        covered = np.flatnonzero(edges.cumsum()[:-1])
        wanted = np.ravel(column + len(self.variables) * np.c_[:3])
        hours, step = aligned((len(covered), len(wanted))), 1 + _NUMBERS // (1 + len(wanted))
        for at in range(0, len(hours), step):
            part, rows = hours[at : at + step], self.hours[covered[at : at + step]]
            part[:] = rows if tuple(variables) == self.variables else rows.take(wanted, axis=1)
            if local and scale is not None:
                scaled = (part[:, local] - scale[0, local]) / scale[1, local]
                part[:, local] = np.nan_to_num(scaled.clip(-CLIP, CLIP))
        return Hours(
            hours=hours,
            first=covered.searchsorted(self.first).astype(np.int32),
            length=self.length,
            static=self.static[:, static],
            static_names=tuple(static_names),
            codes=int((static >= self.coded.start).sum()),
            overlapping=self.task == "intervention",
        )

    def endings(self) -> tuple[np.ndarray, np.ndarray]:
        """As in `Months`; all false where nobody can be censored."""
        _, event, overrun = self.followed or np.zeros((3, len(self.label)), bool)
        return event[self.headline], overrun[self.headline]

    def known(self) -> Known:
        """What each patient's first window knows by its last hour."""
        width, first = len(self.variables), self.first[self.headline]
        values = self.hours[first + self.length - 1, :width]
        measured = values != 0
        for hour in range(self.length):
            measured |= self.hours[first + hour, width : 2 * width] > 0
        names = (*self.variables, *self.static_names[self.coded])
        return Known(
            names,
            np.array([name not in self.local for name in names], bool)
            | (self.released is not None),
            np.where(measured, values, np.nan),
            sparse.csr_matrix(self.static[self.headline, self.coded]),
            self.released,
        )

    def outside(self, known: Known) -> Outside:
        """As in `Months`, but by all that a patient's records hold."""
        if self.others is None:
            return [((), sparse.csr_matrix((len(self.patients), 0)))] * 2
        everyone = pd.Index(self.others.patient_ids)
        rows = everyone.get_indexer(self.patients.patient_id)
        return [(names, having[rows]) for names, having in self.others.having]

    def including(self, variables: Sequence[str], codes: Sequence[str]) -> "Windows":
        """The same windows, with these inputs beside the declared ones and no others."""
        assert self.others is not None
        inputs = [
            [*(name for name in own if name not in self.local), *more]
            for own, more in ((self.variables, variables), (self.static_names[self.coded], codes))
        ]
        new = self.others.rebuild((inputs[0], inputs[1]))
        changed = ("variables", "hours", "static_names", "codes", "local", "input_names")
        return replace(
            self,
            **{name: getattr(new, name) for name in changed},
            static=new.static[new.first.searchsorted(self.first)],
            released={},
        )

    def in_use(self) -> np.ndarray:
        """Which variables, and then codes, any window has by its end."""
        values = self.hours[self.first + self.length - 1, : len(self.variables)]
        ever = np.r_[(np.abs(values) > 0).any(axis=0), self.static[:, self.coded].any(axis=0)]
        return ever | (self.known().counts() > 0)

    def require_events(self) -> None:
        if self.followed:
            duration, event, overrun = (part[self.headline] for part in self.followed)
            if reason := follow_up.doubt(duration.clip(max=1e3) * self.horizon, event, overrun):
                raise Unsupported(reason)
            if not (duration >= 1).any():
                raise Unsupported("Nobody is followed for as long as the horizon.")
        if len(np.unique(self.label)) < 2:
            raise Unsupported(
                f"The {self.task} cohort has no events to learn from: every label is "
                f"{self.classes[self.label[0]]}."
            )


def uncatalogued(variables: Sequence[str], records: Records) -> np.ndarray:
    """Which of the variables have no known scale."""
    return ~pd.Index(variables).isin([*catalogue.names(), records.protocol.intervention])


def switched_on(intervals: pd.DataFrame, stays: pd.DataFrame, lengths: np.ndarray) -> np.ndarray:
    """Whether any interval touches each of the stays' first ``lengths`` hours, end to end."""
    offsets = arrays.offsets(lengths)
    stay = pd.Index(stays.patient).get_indexer(intervals.patient)
    intervals, stay = intervals[stay >= 0], stay[stay >= 0]
    admitted = stays.start.to_numpy()[stay]
    begin = np.floor((intervals.start.to_numpy() - admitted) * 24 + TOLERANCE)
    end = np.ceil((intervals.end.to_numpy() - admitted) * 24 - TOLERANCE)
    end = np.fmax(end, begin + 1)  # a dose without a duration counts for its hour
    changes = np.zeros(offsets[-1] + 1, np.int32)
    for hour, change in ((begin, 1), (end, -1)):
        np.add.at(changes, offsets[stay] + np.clip(hour, 0, lengths[stay]).astype(int), change)
    return changes.cumsum()[:-1] > 0


def hourly(
    records: Records, stays: pd.DataFrame, lengths: np.ndarray, variables: Sequence[str]
) -> np.ndarray:
    """The first ``lengths`` hours of each stay, end to end, laid out as `Windows.hours`.

    A variable named after the protocol's intervention holds its state, 0 or 1, in every hour. One
    outside the catalogue is not clipped, and is NaN before its first value.
    """
    offsets, width = arrays.offsets(lengths), len(variables)
    blocks = np.zeros((offsets[-1], 3, width), np.float32)
    scaling, local = Scaling.of(variables, icu=True), uncatalogued(variables, records)
    blocks[:, 0, local], limit = np.nan, np.where(local, np.inf, CLIP)
    with records.connect() as connection:
        spans = stays[["patient", "start"]].assign(first_hour=offsets[:-1], hours=lengths)
        features = pd.DataFrame({"code": variables, "feature": range(width)})
        connection.register("stays", spans)
        connection.register("features", features.astype({"code": "string"}))
        for batch in connection.sql(_HOURLY).to_arrow_reader(1_000_000):
            row, column, mean = (values.to_numpy() for values in batch.columns)
            blocks[row, 0, column] = scaling.scale(mean, column).clip(-limit[column], limit[column])
            blocks[row, 1, column] = 1
    if records.interventions is not None and records.protocol.intervention in variables:
        state = variables.index(records.protocol.intervention)
        blocks[:, 0, state] = switched_on(records.interventions, stays, lengths)
        blocks[:, 1, state] = 1

    for piece in arrays.pieces(lengths, PIECE):
        _carry_forward(blocks[offsets[piece.start] : offsets[piece.stop]], lengths[piece])
    return blocks.reshape(len(blocks), 3 * width)


def _carry_forward(blocks: np.ndarray, lengths: np.ndarray) -> None:
    """Fill the values and times of (hours, 3, V) in place, never from one stay into the next."""
    starts = arrays.offsets(lengths)[:-1]
    blocks[starts, 2] = (1 - blocks[starts, 1]) / 24
    for hour in range(1, lengths.max()):
        rows = starts[lengths > hour] + hour
        now, before = blocks[rows], blocks[rows - 1]
        missing = now[:, 1] == 0
        blocks[rows, 0] = np.where(missing, before[:, 0], now[:, 0])
        blocks[rows, 2] = missing * (np.rint(before[:, 2] * 24) + 1) / 24
