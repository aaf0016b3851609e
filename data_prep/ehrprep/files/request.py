"""What a question asks of one table. The table's reader may rely on nothing else."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

from ehrprep.files.delimited import column_name
from ehrprep.question import Question


@dataclass(frozen=True)
class Request:
    """The columns that a table must have, and their roles.

    Attributes:
        required: The columns by which the header is found.
        id: The column of identifiers, which is always read as text.
        time: The column of follow-up.
        status: The column of the event or the label.
        status_values: The values of the status that the question names.
        optional: Columns that are used if they are there.
        ignored: Columns that are not used.
        only_required: Whether all other columns are unused, as they are by a fitted model.
    """

    required: tuple[str, ...] = ()
    id: str = "patient_id"
    time: str | None = None
    status: str | None = None
    status_values: tuple[str, ...] = ()
    optional: tuple[str, ...] = ()
    ignored: tuple[str, ...] = ()
    only_required: bool = False

    @classmethod
    def of(cls, question: Question, predictors: Sequence[str] | None, private: bool) -> Self:
        """The request of ``question``. ``predictors`` are a fitted model's, if any."""
        required = [question.time, question.event, question.label, question.entry]
        if predictors is None:
            required += [*question.ignore, *question.schema, question.weight]
        else:
            required += predictors
        if predictors is None or private:
            required.append(question.id)
        return cls(
            required=tuple(dict.fromkeys(name for name in required if name)),
            id=question.id or "patient_id",
            time=question.time,
            status=question.event or question.label,
            status_values=(*(question.outcome or ()), *question.competing, *question.censored),
            optional=tuple(filter(None, [question.entry, question.weight])),
            ignored=tuple(question.ignore) if predictors is None else (),
            only_required=predictors is not None,
        )

    @cached_property
    def names(self) -> frozenset[str]:
        """The required columns, as `column_name` spells them."""
        return frozenset(map(column_name, self.required))

    def is_id(self, heading: str) -> bool:
        return column_name(heading) == column_name(self.id)

    def uses(self, heading: str) -> bool:
        """Whether the cells of this column are used. Only then may they stop the reading."""
        name = column_name(heading)
        if name in (
            column_name(role) for role in (self.id, self.time, self.status, *self.optional) if role
        ):
            return True
        if self.only_required:
            return name in self.names
        return name not in map(column_name, self.ignored)
