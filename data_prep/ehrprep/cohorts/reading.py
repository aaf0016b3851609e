"""What was understood of a table, in the lines that every command prints."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass, field

from ehrprep.errors import Interpreted


def _exactly(count: float) -> str:
    return f"{count:,.0f}"


@dataclass(frozen=True)
class Reading:
    """How a table was read. Its sentences hold no count and no rare word, so they can be shared.

    Attributes:
        patients: How many were used.
        rows, events: How many were used, if that is known.
        left_out: For each reason, how many rows were left out.
        statements: What the question means in this table.
        remarks: Whatever was not read as it looks. A clean table has none.
        noisy: Whether a private call made it. Its counts are then of patients, with noise added.
    """

    patients: int
    rows: int | None = None
    events: int | None = None
    left_out: dict[str, int] = field(default_factory=dict)
    statements: tuple[str, ...] = ()
    remarks: tuple[str, ...] = ()
    noisy: bool = False

    def lines(self, count: Callable[[float], str] = _exactly) -> list[str]:
        """The whole account. ``count`` spells each exact count, and may round it."""
        if self.noisy:
            used = f"By a count with noise added, about {self.patients:,} patients are used."
        else:
            used = f"Rows used: {count(self.rows or 0)}. Patients: {count(self.patients)}."
            if self.events is not None:
                used += f" Rows with the event: {count(self.events)}."
        notes = [f"Note: {note}" for note in self.notes(count)]
        return [used, *self.statements, *notes]

    def notes(self, count: Callable[[float], str] = _exactly) -> list[str]:
        """The lines that call for attention: who was left out, and the ``remarks``."""
        lines = []
        for reason, number in self.left_out.items():
            counted = f"Rows left out: {count(number)}"
            if self.noisy:
                counted = f"Patients left out: about {number:,}"
            lines.append(f"{counted} ({reason[0].lower()}{reason[1:]}).")
        return [*lines, *self.remarks]

    def warn(self) -> None:
        """Give each of the `notes` as a Python warning."""
        for note in self.notes():
            warnings.warn(note, Interpreted, stacklevel=3)
