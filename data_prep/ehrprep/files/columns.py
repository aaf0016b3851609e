"""What a reader asks of a column, and the SQL that converts each kind."""

from dataclasses import dataclass, replace
from itertools import zip_longest
from typing import Literal

import pyarrow as pa

from ehrprep.records import DAY_END

# A year alone is its middle, as in OMOP, and a month alone is its first day.
_WHOLE_DATE = r"""regexp_replace(regexp_replace({}, '^(\d{{4}})(\.0)?$', '\1-07-01'),
    '^(\d{{4}}-\d\d)$', '\1-01')"""
_NUMERIC = (pa.types.is_floating, pa.types.is_integer, pa.types.is_decimal, pa.types.is_boolean)


@dataclass(frozen=True)
class Column:
    """What a reader asks of a column.

    Attributes:
        kind: Text and labels are trimmed. In a label, a number or a time, words such as NA and NULL
            are missing values. A result is a number that may be beyond an assay's range, as <0.01
            is, and is then the limit. A cell is a number that keeps even NA and None among its
            ``words``. Times become days since 1970, and a birth is a time that may be a year alone.
        present: Whether the file must have the column.
        filled: Whether each row must have a value.
        heading: The file's name for the column, if that is the user's text and so cannot be its
            name in SQL.
        day_end: Whether a date with no time of day is the end of that day.
        instead_of: An earlier column. This one is read only in the rows where that one is empty.
        not_yet: The value of a time such as 9999-12-31, which is otherwise missing.
        words: Whether cells that are not numbers are kept in NAME_words, and are no fault.
        whole: Whether the numbers have no decimal mark, so that one reading is enough.
    """

    kind: Literal["text", "label", "number", "result", "cell", "time", "birth"]
    present: bool = True
    filled: bool = True
    heading: str | None = None
    day_end: bool = False
    instead_of: str | None = None
    not_yet: float | None = None
    words: bool = False
    whole: bool = False

    @property
    def or_blank(self) -> "Column":
        return replace(self, filled=False)

    @property
    def optional(self) -> "Column":
        return replace(self, filled=False, present=False)

    @property
    def parsed(self) -> bool:
        return self.kind not in ("text", "label")

    @property
    def dated(self) -> bool:
        return self.kind in ("time", "birth")

    def steps(self, name: str, cell: str, stored: pa.DataType | None) -> list[dict[str, str]]:
        """SQL for named values, each step using the earlier ones, that lead from ``cell`` to NAME.

        A parsed column also gives NAME_2, its second reading. Both are NULL if the cell is blank,
        and NaN where that reading is impossible. ``stored`` is the cell's type in Parquet.
        """
        stored = stored or pa.null()
        raw = f"{cell}::VARCHAR"
        written = f"trimmed({raw})"
        if pa.types.is_floating(stored):  # pandas' integers with missing values
            written = raw = f"nullif(regexp_replace({raw}, '\\.0$', ''), 'nan')"
        elif pa.types.is_integer(stored):
            written = raw
        elif not pa.types.is_null(stored):  # a function is applied once to each distinct cell
            written = f"nullif(trim({raw}), '')"
        if self.kind == "birth":
            written = raw = _WHOLE_DATE.format(written)
        if self.dated:
            return self._times(name, cell, raw, written, stored)
        if self.parsed:
            return self._numbers(name, cell, written, stored)
        text = f"{name}_text"
        if self.instead_of:  # after the three steps of a number
            return [{}, {}, {}, {name: f'CASE WHEN "{self.instead_of}" IS NULL THEN {written} END'}]
        value = text if self.kind == "text" else f"if(is_missing({text}), NULL, {text})"
        return [{text: written}, {name: value}]

    def _numbers(
        self, name: str, cell: str, written: str, stored: pa.DataType
    ) -> list[dict[str, str]]:
        text = f"{name}_text"
        plain = f"{name}_plain"
        second = f"{name}_2"
        if any(is_kind(stored) for is_kind in _NUMERIC):
            number = f"try_cast({cell} AS DOUBLE)"
            value = f"if({cell} IS NULL OR isnan({number}), NULL, finite({number}))"
            return [{name: value, f"{name}_words": "NULL::VARCHAR"}, {second: f'"{name}"'}]
        limits = self.kind == "result"
        if self.kind == "cell":
            unread = f'isfinite("{name}") IS NOT TRUE AND isfinite({second}) IS NOT TRUE'
        else:
            unread = f'isnan("{name}") AND isnan({second})'

        def reading(decimal: str, thousands: str) -> str:
            marks = f"'{decimal}', '{thousands}'"
            return f"read_number({cell}::VARCHAR, {plain}, {text}, {marks}, {limits})"

        return [
            {plain: f"plain_number({cell}::VARCHAR)"},
            {text: f"CASE WHEN isfinite({plain}) IS NOT TRUE THEN narrow({written}) END"},
            {name: reading(".", ","), second: reading(",", ".")},
            {f"{name}_words": f"CASE WHEN {unread} THEN {text} END"},
        ]

    def _times(
        self, name: str, cell: str, raw: str, written: str, stored: pa.DataType
    ) -> list[dict[str, str]]:
        text = raw if pa.types.is_temporal(stored) else f"{name}_text"
        iso = f"{name}_iso"
        slashed = f"{name}_slashed"
        day = f"{name}_day_first"
        month = f"{name}_month_first"
        late = "0"
        if self.day_end and not pa.types.is_timestamp(stored):
            late = f"if(contains({raw}, ':'), 0, {DAY_END!r}e0)"

        def reading(side: int, *known: str) -> str:
            cases = zip((iso, day, month), (f"days({iso})", *known), strict=False)
            likely = " ".join(f"WHEN is_likely({stamp}) THEN {days}" for stamp, days in cases)
            return f"""CASE {likely}
                WHEN NOT is_missing({text}) THEN read_time({text}, {side})::DOUBLE END + {late}"""

        if pa.types.is_temporal(stored):
            return [
                {iso: f"try_cast({cell} AS TIMESTAMP)"},
                {name: reading(0)},
                {f"{name}_2": f'"{name}"'},
            ]
        unread = f"{slashed} IS NOT NULL AND {day} IS NULL"
        return [
            {iso: f"iso_time({raw})"},
            {text: f"CASE WHEN {iso} IS NULL OR NOT is_likely({iso}) THEN {written} END"},
            {slashed: f"slashed({text})"},
            {day: f"CASE WHEN {slashed} IS NOT NULL THEN day_first({slashed}) END"},
            {month: f"CASE WHEN {unread} THEN month_first({slashed}) END"},
            {
                name: reading(0, f"days({day})", "'nan'::DOUBLE"),
                f"{name}_2": reading(1, f"swapped({day})", f"days({month})"),
            },
        ]


def with_steps(rows: str, plans: list[list[dict[str, str]]]) -> str:
    """The query ``rows``, with the values of several columns' `Column.steps` beside its own."""
    for steps in zip_longest(*plans, fillvalue={}):
        values = "".join(f', {sql} AS "{name}"' for step in steps for name, sql in step.items())
        rows = f"(SELECT *{values} FROM {rows})"
    return rows


TEXT = Column("text")
LABEL = Column("label")
TIME = Column("time")
NUMBER = Column("number")
RESULT = Column("result")
WHOLE = Column("number", whole=True)
EVENT_TIME = Column("time", day_end=True)
