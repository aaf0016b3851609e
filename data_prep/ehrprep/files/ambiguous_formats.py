"""Choosing between the two readings of dates such as 01/02/2024, and numbers such as 1.234."""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from functools import cache
from typing import Annotated, Any, Literal, NamedTuple, get_type_hints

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
        Field(description="How to read a date such as 01/02/2024: day_first or month_first."),
    ] = None
    decimal_mark: Annotated[
        Literal["point", "comma"] | None,
        Field(
            description="Which character marks the decimals in a number such as 1.234: point or "
            "comma."
        ),
    ] = None

    def __post_init__(self) -> None:
        for name, validator in self._validators().items():
            try:
                value = validator.validate_python(getattr(self, name))
            except ValidationError as error:
                cause = error.errors()[0]["msg"].removeprefix("Value error, ")
                raise DataError(f"The option {name} is not valid: {cause}") from None
            object.__setattr__(self, name, value)

    @classmethod
    @cache
    def _validators(cls) -> dict[str, TypeAdapter[Any]]:
        annotations = get_type_hints(cls, include_extras=True)
        return {field.name: TypeAdapter(annotations[field.name]) for field in fields(cls)}


class Fault(NamedTuple):
    """The cells of ``column`` that meet a SQL ``condition``, and the ``cause`` to report.

    A ``stray`` fault is an isolated slip, which casts no doubt on the column's other cells.
    """

    condition: str
    column: str
    cause: str
    stray: bool


@dataclass(frozen=True)
class Ambiguity:
    """A kind of cell that has two readings.

    Attributes:
        subject: What is in doubt, as messages name it.
        example: A cell that has both readings.
        parameter: The field of `CellOptions` that picks a reading.
        settings: Its values for the first and for the second reading.
        unread: The message for a cell that has neither reading.
    """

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
        is_rare = self is NUMBERS and 100 * votes[1 - side] <= votes[side]
        chosen, faults = {}, []
        for name, tally in tallies.items():
            readings = f'"{name}"', f"{name}_2"
            taken, other = readings[side], readings[1 - side]
            chosen[name] = taken
            if tally.unread:
                faults.append(Fault(f"isnan({taken}) AND isnan({other})", name, self.unread, True))
            if tally.only(1 - side):
                cause = f"the {self.subject} disagrees with {clash}"
                faults.append(Fault(f"isnan({taken}) AND NOT isnan({other})", name, cause, is_rare))
            if tally.differ and not setting and not any(votes):
                # Between commas, 1.234 is standard CSV; it is 1,234 that is in doubt.
                standard = self is NUMBERS and commas
                doubt = f"abs({taken}) > abs({other})" if standard else f"{taken} <> {other}"
                faults.append(Fault(doubt, name, self.ambiguous, False))
        return chosen, faults


DATES = Ambiguity(
    "order of day and month",
    "01/02/2024",
    "date_order",
    ("day_first", "month_first"),
    f"not a date with a four-digit year from {FIRST_YEAR} to {LAST_YEAR}; write it as 2024-01-31",
)
NUMBERS = Ambiguity(
    "decimal mark",
    "1.234 or 1,234",
    "decimal_mark",
    ("point", "comma"),
    "not a number; units and words do not belong in this column",
)
