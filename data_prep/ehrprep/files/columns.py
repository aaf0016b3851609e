"""What a reader asks of a column, and the SQL that converts each kind."""

from dataclasses import dataclass, replace
from typing import Literal

import pyarrow as pa

from ehrprep.records import DAY_END

# A year alone is its middle, as in OMOP, and a month alone is its first day.
_WHOLE_DATE = r"""regexp_replace(regexp_replace({}, '^(\d{{4}})(\.0)?$', '\1-07-01'),
    '^(\d{{4}}-\d\d)$', '\1-01')"""
_NUMERIC = (pa.types.is_floating, pa.types.is_integer, pa.types.is_decimal, pa.types.is_boolean)


@dataclass(frozen=True)
class Column:
    """A column's kind, and whether it must be ``present`` in the file and ``filled`` in each row.

    Text and labels are trimmed; in a label, a number or a time, words such as NA and NULL mean
    missing. Times become days since 1970. ``heading`` is the file's name for the column, where
    that is the user's text and so cannot be its name in SQL. With ``day_end``, a date with no time
    of day is the end of that day. A column that is needed only where an earlier one is empty
    names it as ``instead_of``, and its other cells may be passed over.

    A result may be beyond an assay's range, as <0.01 is, and is then the limit. A birth is a time
    that may be a year alone. A time such as 9999-12-31 is missing, or else ``not_yet``. With
    ``words``, the cells of NAME that are not numbers are no fault, and are kept in NAME_words.
    A cell is a number that keeps such words as NA and None there too.
    A ``whole`` number has no decimal mark, so one reading of it is enough.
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
        stored, raw = stored or pa.null(), f"{cell}::VARCHAR"
        written = f"trimmed({raw})"
        if pa.types.is_floating(stored):  # pandas' integers with gaps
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
        text, plain, second = f"{name}_text", f"{name}_plain", f"{name}_2"
        if any(is_kind(stored) for is_kind in _NUMERIC):
            number = f"try_cast({cell} AS DOUBLE)"
            value = f"if({cell} IS NULL OR isnan({number}), NULL, finite({number}))"
            return [{name: value, f"{name}_words": "NULL::VARCHAR"}, {second: f'"{name}"'}]
        limits = self.kind == "result"
        unread = "isfinite({}) IS NOT TRUE" if self.kind == "cell" else "isnan({})"
        unread = " AND ".join(map(unread.format, (f'"{name}"', second)))
        read = f"read_number({cell}::VARCHAR, {plain}, {text}, '{{}}', '{{}}', {limits})"
        return [
            {plain: f"plain_number({cell}::VARCHAR)"},
            {text: f"CASE WHEN isfinite({plain}) IS NOT TRUE THEN narrow({written}) END"},
            {name: read.format(*".,"), second: read.format(*",.")},
            {f"{name}_words": f"CASE WHEN {unread} THEN {text} END"},
        ]

    def _times(
        self, name: str, cell: str, raw: str, written: str, stored: pa.DataType
    ) -> list[dict[str, str]]:
        text, iso, slashed, day, month = (f"{name}_{step}" for step in "tisdm")
        if pa.types.is_temporal(stored):
            text = raw
        late = "0"
        if self.day_end and not pa.types.is_timestamp(stored):
            late = f"if(contains({raw}, ':'), 0, {DAY_END!r}e0)"

        def reading(side: int, *known: str) -> str:
            cases = zip((iso, day, month), (f"days({iso})", *known), strict=False)
            return f"""CASE {" ".join(f"WHEN is_likely({s}) THEN {value}" for s, value in cases)}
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


TEXT, LABEL, TIME = Column("text"), Column("label"), Column("time")
NUMBER, RESULT = Column("number"), Column("result")
WHOLE = Column("number", whole=True)
EVENT_TIME = Column("time", day_end=True)
