"""The privacy chapters' cohorts: a task of the paper's on records, or a table's own question."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from ehrprep import presets
from ehrprep.cohorts.cohort import Table
from ehrprep.cohorts.groups import as_groups
from ehrprep.cohorts.values import MISSING
from ehrprep.cohorts.windows import Windows
from ehrprep.errors import DataError
from ehrprep.records import Records
from ehrstudy.study import display
from ehrstudy.study.chapter import Study


def sources(study: Study, names: Iterable[str]) -> list[Records] | list[Table]:
    """As `Study.datasets`, or else the user's table, of which nothing has yet been looked at."""
    p = study.params
    if p.data is None or not isinstance(path := study.data(), Path):
        return study.datasets(names)
    if not (column := p.event or p.label):
        raise DataError("Name the table's outcome: time and event, or label.")
    study.say(f"On this table, read death as the outcome in the column {display.text(column)}.")
    return [Table.as_given(path, p.question(), options=p.source_options())]


def labelled(
    study: Study, source: Records | Table, task: str = "mortality", horizons: Iterable[str] = ()
) -> Windows | Table:
    """The cohort of a ``task``. A table has its own, and gets one horizon for all its fits."""
    if isinstance(source, Records):
        return presets.windows(source, task)
    if source.question.time:
        main = next(iter(horizons or source.horizons))
        asked = source.question.model_copy(update={"horizons": [main]})
        source = replace(source.by([main]), question=asked)
    table, name = source.vetted(), study.params.influence_group
    study.note(table.skipped)
    groups: Any = None
    with suppress(DataError):  # a chapter says so if the table has no such column
        groups = table.firsts().column(name)
    if groups is not None:
        groups = np.array(as_groups(groups), object)
        groups[groups == MISSING] = None
    return replace(table, patients=table.patients.assign(**{"period": np.nan, name: groups}))
