"""A synthetic table with its privacy statement, and the two files that they become."""

import contextlib
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import pandas as pd
from filelock import FileLock, Timeout

from ehrprep.cohorts.reading import Reading
from ehrprep.question import Question
from ehrstudy.errors import StudyError
from ehrstudy.privacy import Statement, statement
from ehrstudy.synthesis.trust import Trust
from ehrstudy.writing import as_text, explain_full_disk, write_atomically

_HARMLESS = re.compile(r"[+-]+|[+-]?\d+\.?\d*")  # a test's result or a number, and no formula
_PAGE = """\
## The patients are synthetic

No row is a real patient, and any likeness to one is chance. The rows were drawn from a model that
was fitted to statistics with noise added. Use them to write and rerun an analysis, and confirm a
finding on the real data.

{kept}

## How far the copy can be trusted

These figures come from the noisy statistics alone, so they cost no more privacy. Each margin is
roughly a 95% one.

{trust}

The copy keeps each column's distribution, how pairs of columns go together, and each predictor's
main effect on the outcome. It does not keep interactions, rare values, or exact rules between
columns. Intervals and p-values that are computed from it leave the noise out, so they are too
narrow, and more rows add no information.

"""
_FIRST_ROWS = (
    "The copy has one row for each patient. Of a real patient with several rows, it reflects only "
    "the first in the table{followed}. It keeps neither the number of rows nor how they change."
)


@dataclass(frozen=True, eq=False, repr=False)
class Synthetic:
    """A differentially private copy of a table. All of it can be shared.

    Attributes:
        table: The synthetic patients, whose identifiers say that they are.
        statement: The guarantee.
        trust: How far the noise may have moved the copy from the real table.
        reading: What was understood of the real table.
        question: What was asked of it.
        depth: The number of layers of latents in the model of the predictors.
    """

    table: pd.DataFrame
    statement: Statement
    trust: Trust
    reading: Reading
    question: Question
    depth: int

    def __repr__(self) -> str:
        epsilon = statement.rounded_up(self.statement.epsilon)
        return f"Synthetic({len(self.table):,} synthetic patients, epsilon {epsilon})"

    def kept(self) -> str:
        """What the copy keeps of a patient who has several rows."""
        if not self.question.id:
            return "No id was given, so each real row counted as a patient."
        followed = ", followed from its entry to her next event or the end of her rows"
        return _FIRST_ROWS.format(followed=followed if self.question.entry else "")

    def page(self) -> str:
        """The privacy statement, as a page of Markdown."""
        trust = "\n".join(f"- {statement.text(line)}" for line in self.trust.lines())
        layers = "one layer" if self.depth == 1 else f"{self.depth} layers"
        terms = {
            "Rows": f"{len(self.table):,} synthetic patients",
            "Columns": ", ".join(map(statement.text, self.table.columns)),
            "Predictors": f"Drawn from a deep exponential family with {layers} of latents",
        }
        about = _PAGE.format(kept=self.kept(), trust=trust)
        unit = statement.unit(self.question)
        return statement.page(self.statement, None, "synthetic table", unit, terms, about)

    def save(self, path: str | Path) -> None:
        """Write the table as a new CSV file, and its statement beside it as ``NAME.privacy.md``."""
        with claimed_file(path) as file:
            self.write(file)

    def write(self, file: Path) -> None:
        """Write both files or neither, to a path that `claimed_file` has given."""
        table = self.table.copy(deep=False)
        for name in table.select_dtypes(object):
            table[name] = not_formulas(table[name])
        header = list(not_formulas(table.columns.to_series()))
        content = table.to_csv(index=False, header=header, lineterminator="\n").encode()
        _require_new(file)
        write_atomically(statement_path(file), self.page().encode())
        try:
            write_atomically(file, content)
        except BaseException:
            statement_path(file).unlink()
            raise


def not_formulas(cells: pd.Series) -> pd.Series:
    """Words that a spreadsheet will not run. A plain number, or signs alone, stay as they are."""
    position, words = pd.factorize(cells)
    distinct = pd.Series(words, dtype=object)
    safe = distinct.where(distinct.str.fullmatch(_HARMLESS).astype(bool), as_text(distinct))
    return pd.Series(safe.reindex(position).to_numpy(), cells.index)


def statement_path(file: Path) -> Path:
    """Where a table's statement is written."""
    return file.with_suffix(".privacy.md")


@contextlib.contextmanager
def claimed_file(path: str | Path) -> Iterator[Path]:
    """Show that a copy can be written to a new file, and keep other commands from it meanwhile.

    So no privacy is spent on a copy that cannot be kept. On failure, new folders are removed.
    """
    file = Path(path).expanduser()
    if file.suffix.lower() != ".csv":
        raise StudyError(f"A synthetic table is written as CSV, so {file.name} must end in .csv.")
    made = [folder for folder in file.parents if not os.path.lexists(folder)]
    lock = file.with_name(f".{statement_path(file).name}.lock")  # the longest of the three names
    try:
        with contextlib.ExitStack() as stack:
            try:
                with explain_full_disk():
                    _require_new(file)
                    file.parent.mkdir(parents=True, exist_ok=True)
                    stack.enter_context(FileLock(lock, blocking=False))
                    stack.callback(lock.unlink, missing_ok=True)
            except Timeout:
                raise StudyError(f"Another command is writing {file}.") from None
            except OSError as error:
                message = f"{file} cannot be written ({error.strerror}). Choose another file."
                raise StudyError(message) from None
            yield file
    except BaseException:
        for folder in made:
            with contextlib.suppress(OSError):
                folder.rmdir()
        raise


def _require_new(file: Path) -> None:
    for path in (file, statement_path(file)):
        if os.path.lexists(path):
            raise StudyError(f"{path} exists already, and is never overwritten. Choose another.")
