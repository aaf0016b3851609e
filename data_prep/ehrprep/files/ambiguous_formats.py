"""Choosing between the two readings of a table's dates, and of its numbers."""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from functools import cache
from typing import Annotated, Any, Literal, NamedTuple

from pydantic import Field, TypeAdapter, ValidationError

from ehrprep.errors import DataError
from ehrprep.files.cells import FIRST_YEAR, LAST_YEAR
from ehrprep.files.scans import Tally


@dataclass(frozen=True, kw_only=True)
class CellOptions:
    """How to read ambiguous dates and numbers. By default, the table's other cells decide.

    Each field, here or in a subclass, is checked against its annotation and converted to that type.
    """

    date_order: Annotated[
        Literal["day_first", "month_first"] | None,
        Field(description="How to read 01/02/2024: day_first or month_first."),
    ] = None
    decimal_mark: Annotated[
        Literal["point", "comma"] | None,
        Field(description="How to read 1.234: point or comma."),
    ] = None

    def __post_init__(self) -> None:
        for name, validator in _validators(type(self)).items():
            try:
                value = validator.validate_python(getattr(self, name))
            except ValidationError as error:
                cause = error.errors()[0]["msg"].removeprefix("Value error, ")
                raise DataError(f"The option {name} is not valid: {cause}") from None
            object.__setattr__(self, name, value)


@cache
def _validators(options: Any) -> dict[str, TypeAdapter[Any]]:
    return {field.name: TypeAdapter(field.type) for field in fields(options)}


class Fault(NamedTuple):
    """The cells of ``column`` that meet a SQL ``condition``. A ``stray`` says nothing of others."""

    condition: str
    column: str
    cause: str
    stray: bool


@dataclass(frozen=True)
class Spelling:
    """A kind of cell with two readings, the parameter that picks one, and its messages."""

    subject: str
    example: str
    parameter: str
    settings: tuple[str, str]
    unread: str

    @property
    def ambiguous(self) -> str:
        advice = f"set {self.parameter} to {' or '.join(self.settings)}"
        return f"the {self.subject} is ambiguous (as in {self.example}); {advice}"

    def settle(
        self, tallies: Mapping[str, Tally], options: CellOptions, commas: bool
    ) -> tuple[dict[str, str], list[Fault]]:
        """SQL for the reading to take of each column, and the cells that it leaves unread.

        The parameter decides if it is set, and otherwise the cells that have only one reading; any
        cell that disagrees is a fault. ``commas`` says that the file is comma-separated.
        """
        setting = getattr(options, self.parameter)
        votes = [sum(tally.only(side) for tally in tallies.values()) for side in (0, 1)]
        side = self.settings.index(setting) if setting else int(votes[1] > votes[0])
        clash = f"the parameter {self.parameter}" if setting else "other cells of the table"
        slip = self is NUMBERS and 100 * votes[1 - side] <= votes[side]
        chosen, faults = {}, []
        for name, tally in tallies.items():
            readings = f'"{name}"', f"{name}_2"
            mine, other = readings[side], readings[1 - side]
            chosen[name] = mine
            if tally.unread:
                faults.append(Fault(f"isnan({mine}) AND isnan({other})", name, self.unread, True))
            if tally.only(1 - side):
                cause = f"the {self.subject} disagrees with {clash}"
                faults.append(Fault(f"isnan({mine}) AND NOT isnan({other})", name, cause, slip))
            if tally.differ and not setting and not any(votes):
                # Between commas, 1.234 is standard CSV; it is 1,234 that is in doubt.
                standard = self is NUMBERS and commas
                doubt = f"abs({mine}) > abs({other})" if standard else f"{mine} <> {other}"
                faults.append(Fault(doubt, name, self.ambiguous, False))
        return chosen, faults


DATES = Spelling(
    "order of day and month",
    "01/02/2024",
    "date_order",
    ("day_first", "month_first"),
    f"not a date with a four-digit year from {FIRST_YEAR} to {LAST_YEAR}; write it as 2024-01-31",
)
NUMBERS = Spelling(
    "decimal mark",
    "1.234 or 1,234",
    "decimal_mark",
    ("point", "comma"),
    "not a number; units and words do not belong in this column",
)
