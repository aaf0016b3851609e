"""Problems that stop a folder from being read, and notes on what reading it left out."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from ehrprep.errors import DataError

SHOWN_LINES = 5  # A problem names this many of its lines, and only counts the rest.


@dataclass(frozen=True)
class Problem:
    """One fault in one file. It never holds a cell's value or an absolute path.

    ``file`` is relative to the data folder. ``rows`` is the number of rows affected, and ``lines``
    are the first few of them, counted from 1 as an editor shows them (in Parquet, row numbers).
    """

    cause: str
    file: str | None = None
    column: str | None = None
    lines: tuple[int, ...] = ()
    rows: int = 0

    def __str__(self) -> str:
        place = [self.file] if self.file else []
        if self.lines:
            word = "row" if str(self.file).lower().endswith(".parquet") else "line"
            more = self.rows - len(self.lines)
            numbers = ", ".join(map(str, self.lines)) + (f" and {more:,} more" if more > 0 else "")
            place.append(f"{word}{'s' if len(self.lines) > 1 else ''} {numbers}")
        if self.column:
            place.append(f"column {self.column}")
        return f"{', '.join(place)}: {self.cause}" if place else self.cause


class Damaged(Exception):
    """A file cannot be read whole. The arguments are those of a `Problem`."""

    def __init__(self, cause: str, lines: tuple[int, ...] = (), rows: int = 0) -> None:
        super().__init__(cause)
        self.lines, self.rows = lines, rows

    def problem(self, file: str) -> Problem:
        return Problem(str(self), file, None, self.lines, self.rows)


class Unreadable(DataError):
    """A folder or a file has ``problems``; the message lists them all."""

    def __init__(self, problems: Sequence[Problem], what: str = "records") -> None:
        super().__init__(problems, what)
        self.problems, self.what = tuple(problems), what

    def __str__(self) -> str:
        return "\n- ".join([f"The {self.what} cannot be read:", *map(str, self.problems)])


@dataclass
class Findings:
    """What reading a folder has found so far, so that the user hears of all of it at once.

    Attributes:
        problems: The faults that stop the reading.
        skipped: The faults that stop nothing.
        lost: The skipped faults that cost a patient an event, by kind of event, as in `Records`.
        left_out: The number of sound rows that are not used, by reason.
        notes: Sentences about the data. They hold no counts, because chapters print them.
        unused: The names of the columns that no reader asked for.
    """

    problems: list[Problem] = field(default_factory=list)
    skipped: list[Problem] = field(default_factory=list)
    lost: dict[str, list[Problem]] = field(default_factory=dict)
    left_out: dict[str, int] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    unused: list[str] = field(default_factory=list)

    def stop_on_problems(self) -> None:
        if self.problems:
            raise Unreadable(self.problems)
