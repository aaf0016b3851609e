"""The privacy statement of a model that has been updated at other sites."""

import re
from dataclasses import dataclass
from datetime import date
from typing import Any

from ehrprep.cohorts.reading import Reading
from ehrstudy.privacy import statement
from ehrstudy.privacy.accounting import Statement

_NOT_PRIVATE = """\
**This model has no privacy guarantee**, because at least one step below has none. Its weights may
reveal the patients of such a step, so protect it as you protect their records. A step that has a
guarantee still protects those of its patients who are in no other step."""
_PRIVATE = """\
**Every step of this model is differentially private.** A patient who is in only one step has that
step's guarantee. For a patient who is in all of them, the model is ({epsilon}, {delta:.2g})-\
differentially private."""


@dataclass(frozen=True)
class Step:
    """The first fit of a model, or one update.

    Attributes:
        day: That of an update.
        patients: About how many it read. In a private step, the number has noise added.
        statement: Its guarantee for them, or None.
        reading: What an update understood of its table.
        id: The column that named the patients in an update's table.
    """

    day: date | None
    patients: int
    statement: Statement | None
    reading: Reading | None = None
    id: str | None = None


def units(model: Any) -> list[str]:
    """What the first fit of a model, and each update, took for one patient."""
    updates = [model.question_.model_copy(update={"id": step.id}) for step in model.steps_[1:]]
    return [statement.unit(asked) for asked in (model.question_, *updates)]


def page(model: Any) -> str:
    """A model's `statement.page`; or if it was updated, its steps and the page of each."""
    if not model.steps_:
        return statement.page(model.statement, model)
    whole, verdict = model.statement, _NOT_PRIVATE
    if whole and whole.guarantees:
        verdict = _PRIVATE.format(epsilon=statement.rounded_up(whole.epsilon), delta=whole.delta)
    rows, pages = ["| Step | Patients | Epsilon | Delta |", "|---|---|---|---|"], []
    for number, step in enumerate(model.steps_, 1):
        title = f"{number}. The first fit" if number == 1 else f"{number}. Update of {step.day}"
        spent, guarantee = step.statement, "no guarantee | none"
        if spent and spent.guarantees:
            guarantee = f"{statement.rounded_up(spent.epsilon)} | {spent.delta:.2g}"
        size = f"about {step.patients:,}" if step.patients else "not known"
        rows.append(f"| {title} | {size} | {guarantee} |")
        if spent:
            own = statement.page(spent, model, of=units(model)[number - 1]).partition("\n")[2]
            own = re.sub(r"(?m)^\| Date .*\n", "", own)  # which would be that of saving
            own = own.replace("**This model ", "**This step ")
            pages.append(f"## Step {title}\n{re.sub('(?m)^#', '##', own)}")
    return "\n\n".join(["# Privacy statement", verdict, "\n".join(rows), *pages]).rstrip() + "\n"
