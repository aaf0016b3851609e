"""``ehrstudy update``: adapt a saved model to a new site's patients."""

from pathlib import Path

import click

import ehrstudy
from ehrstudy.cli.options import PATH, hiding_unexpected_errors, in_ledger, with_parameters
from ehrstudy.errors import StudyError
from ehrstudy.parameters import Parameters
from ehrstudy.writing import claimed


@click.command()
@click.argument("model", type=PATH)
@click.argument("data", type=PATH)
@click.option("--out", type=PATH, required=True, metavar="NEW_MODEL", help="A new folder.")
@with_parameters(
    *("time", "event", "label", "id", "schema", "entry", "weight"),
    *("outcome", "competing", "censored", "label_file"),
    *("epsilon", "ledger", "budget"),
)
def update(model: Path, data: Path, out: Path, params: Parameters) -> None:
    """Adapt a saved model to the patients of another site.

    The result is saved as a new model, and MODEL is not changed. With --epsilon, the update is
    differentially private for the patients in DATA. You need --time, --event and the like only if
    DATA names its outcome differently from the model's training data.
    """
    from ehrstudy.estimator.storage import require_new
    from ehrstudy.privacy.budget import Plan
    from ehrstudy.privacy.statement import rounded_up
    from ehrstudy.privacy.steps import units

    model, data, out = model.expanduser(), data.expanduser(), require_new(out)
    if any(out.resolve().is_relative_to(path.resolve()) for path in (model, data)):
        raise StudyError("Save the new model outside the old one and the data.")
    if not data.exists():
        raise StudyError(f"There is no file or folder {data}.")
    old, options = ehrstudy.load(model), params.source_options()
    epsilon = params.epsilon if "epsilon" in params.model_fields_set else None
    plan = None if epsilon is None else Plan(f"update of {old.name}", epsilon, params.delta)
    with claimed(out, replaced=True), hiding_unexpected_errors():
        with in_ledger(plan, params, data, model, out):
            source = ehrstudy.read(data, options) if data.is_dir() else data
            new = old.update(source, epsilon, params.delta, options=options, **params.given())
        new.save(out)

    step = new.steps_[-1]
    if step.reading:
        click.echo("\n".join(step.reading.lines()))
    click.echo(new.about())
    if step.statement:
        spent = rounded_up(step.statement.epsilon)
        click.echo(f"Epsilon is {spent} for this step, for {units(new)[-1]}.")
    whole = (
        "Every step is private"
        if new.statement and new.statement.guarantees
        else "The model has no privacy guarantee"
    )
    click.echo(f"{whole}; see privacy.md.\nModel: {out}")
