"""Rows of any `Months` as a classifier reads them: one look back, or the hours before each."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from ehrprep import arrays, catalogue
from ehrprep.cohorts.at_index import ENCOUNTER_VARIABLES, IndexRows
from ehrprep.cohorts.design import CLIP, Names
from ehrprep.cohorts.monthly import Months
from ehrprep.cohorts.windows import Followed, Windows, hourly
from ehrprep.errors import Unsupported
from ehrprep.splits import MIN_EVENTS

CLASSES = {
    "mortality": ("survived", "died"),
    "long_stay": ("short", "long"),
    "intervention": ("onset", "wean", "stay_on", "stay_off"),
}
VISITS = 4  # windows of a patient in the 36-month task, at most
LOCAL_HOURLY, LOCAL = 50, 200  # undeclared hourly variables, and other undeclared inputs, at most
OF_VISITS = ("age", "male", "years_at_risk")
TYPICAL_AGE, AGE_SPREAD = 50.0, 18.0


def commonest(months: Months, most: int = LOCAL) -> Names:
    """The declared variables and codes, and of each the ``most`` common others, if not rare."""
    known = months.known()
    counts = pd.Series(known.counts(), known.names)

    def kept(block: slice) -> list[str]:
        declared, patients = known.declared[block], counts.iloc[block]
        others = patients[~declared & (patients >= MIN_EVENTS)].nlargest(most)
        return [*patients.index[declared], *others.index]

    return kept(np.s_[: known.width]), kept(np.s_[known.width :])


def windows_at(
    months: Months,
    rows: np.ndarray,
    horizon: float | None,
    variables: Sequence[str],
    codes: Sequence[str],
    length: int = 1,
) -> Windows:
    """The numbered rows as a classifier reads them. The label is the event by a ``horizon``.

    Given a ``length``, a window has so many hours before each row's time, and not one look back.
    """
    windows, label, followed = _visits(months, rows, variables, codes), months.event[rows], None
    if length > 1:
        if not isinstance(months, IndexRows):
            raise Unsupported("A model of hourly records needs an index event or a label file.")
        patient = months.patients.number.to_numpy()[months.patient[rows]]
        spans = pd.DataFrame({"patient": patient, "start": months.time[rows] - length / 24 + 1e-7})
        hours = hourly(months.records, spans, np.full(len(rows), length), variables)
        local = windows.local | (set(variables) - {*catalogue.names()})
        windows = replace(
            windows, hours=hours, first=windows.first * length, length=length, local=local
        )
    if horizon:
        # After a competing event it is known that the event never comes.
        lasted = np.where(months.died[rows], np.inf, months.duration[rows] / horizon)
        followed, label = Followed(lasted, label, months.overrun[rows]), label & (lasted <= 1)
    return replace(windows, label=label.astype(np.int32), followed=followed, horizon=horizon or 0)


def _visits(
    months: Months, rows: np.ndarray, variables: Sequence[str], codes: Sequence[str]
) -> Windows:
    """The numbered rows as unlabelled windows of length 1."""
    values, ages, present = months.snapshot(rows, names=(variables, codes))
    local = frozenset([*variables, *codes]) - {*catalogue.names(), *ENCOUNTER_VARIABLES}
    scaled = np.where(
        pd.Index(variables).isin(local), values, np.nan_to_num(values.clip(-CLIP, CLIP))
    )
    blocks = [scaled, ~np.isnan(values), np.nan_to_num(ages.clip(max=CLIP))]
    static = [(months.age[rows] - TYPICAL_AGE) / AGE_SPREAD, months.male[rows]]
    if months.has_history:
        static.append(np.log1p(months.elapsed[rows]) / 2)
    static.append(present.toarray())
    return Windows(
        name=months.name,
        task=months.task or "mortality",
        public=months.public,
        simulated=months.simulated,
        source=months.source,
        dropped=months.dropped,
        patients=months.patients.drop(columns="origin", errors="ignore").assign(
            age=months.age[months.headline]
        ),
        variables=tuple(variables),
        classes=CLASSES.get(months.task or "mortality", months.classes),
        starts=arrays.offsets(np.bincount(months.patient[rows], minlength=len(months.patients))),
        label=np.full(len(rows), -1, np.int32),
        first=np.arange(len(rows), dtype=np.int32),
        length=1,
        hours=np.hstack(blocks, dtype=np.float32),
        static=np.column_stack(static).astype(np.float32),
        static_names=(*OF_VISITS[: len(static) - 1], *codes),
        codes=len(codes),
        question=months.question,
        population=months.population,
        local=local,
        released=months.released,
        input_names={name: text for name, text in months.input_names.items() if name in local},
    )
