"""``ehrstudy evaluate``: write the validation report of a saved model."""

import warnings
from pathlib import Path
from typing import Any

import click

import ehrstudy
from ehrprep.errors import Skipped
from ehrstudy.cli.options import PATH, hiding_unexpected_errors, in_ledger, with_parameters
from ehrstudy.parameters import Parameters
from ehrstudy.writing import claimed

_SETTINGS = {"groups", "resamples", "seed", "thresholds"}


@click.command()
@click.argument("model", type=PATH)
@click.argument("data", type=PATH)
@click.option("--out", type=PATH, required=True, metavar="DIR", help="The folder for the report.")
@with_parameters(
    *("groups", "thresholds", "compare", "min_count"),
    *("horizons", "time", "event", "label", "id", "schema", "entry", "weight"),
    *("outcome", "competing", "censored", "label_file"),
    *("epsilon", "ledger", "budget"),
)
def evaluate(model: Path, data: Path, out: Path, params: Parameters) -> None:
    """Validate a saved model on new patients, and write a report.

    MODEL is a folder that fit wrote, and DATA is a table or a folder of records. With --epsilon,
    the whole report is differentially private. You need --time, --event and the like only if DATA
    names its outcome differently from the model's training data.
    """
    from ehrstudy.privacy.budget import Plan
    from ehrstudy.report import page
    from ehrstudy.report.validation import make_report, require_private_options

    private = "epsilon" in params.model_fields_set
    if private:
        require_private_options(params.min_count, bool(params.compare))
    plan = Plan("evaluation", params.epsilon, params.delta) if private else None
    paths = params.model_copy(update={"saved_model": model, "data": data}).paths()
    model, data, out = model.expanduser(), data.expanduser(), out.expanduser()
    compared = [Path(name).expanduser().resolve() for name in params.compare]
    compared = [folder for folder in compared if (folder / "model.json").is_file()]
    page.require_room(out, [*map(Path, paths.values()), *compared])
    with claimed(out, replaced=False), hiding_unexpected_errors():
        with in_ledger(plan, params, data, model, out), warnings.catch_warnings():
            if private:
                warnings.simplefilter("ignore", Skipped)  # these warnings are exact
                evaluation = _evaluate_privately(model, data, params)
                report = make_report(evaluation, min_count=params.min_count)
            else:
                warnings.simplefilter("ignore")  # the notes and the report say the same
                report = _report_exactly(model, data, params)
        page.write(report, out)
    click.echo(page.summary(report, out))


def _report_exactly(model: Path, data: Path, params: Parameters) -> Any:
    """The exact report of a saved model. It prints how the data were read."""
    from ehrstudy.evaluation.comparison import comparisons
    from ehrstudy.report.validation import make_report

    fitted, options = ehrstudy.load(model), params.source_options()
    source = ehrstudy.read(data, options) if data.is_dir() else data
    cohort = fitted.cohort(source, params.question(fitted.question_), options=options)
    if params.weight:
        cohort.column(params.weight)  # only the model's own may be absent
    settings = params.model_dump(include=_SETTINGS)
    evaluation = ehrstudy.evaluate(fitted, cohort, horizons=params.horizons or None, **settings)
    evaluation = evaluation.to_share(params.min_count)
    compared = comparisons(evaluation, params.compare, ehrstudy.load)
    lines = [str(problem) for problem in getattr(source, "skipped", ())]
    if evaluation.reading:
        lines += evaluation.reading.lines()
    lines += [f"Note: {note}" for note in (*getattr(cohort, "skipped", ()), *evaluation.remarks)]
    for line in dict.fromkeys(lines):
        click.echo(line)
    statement = (model / "privacy.md").read_text("utf-8")
    return make_report(evaluation, statement, compared, params.min_count)


def _evaluate_privately(model: Path, data: Path, params: Parameters) -> Any:
    """Evaluate a saved model at ``params.epsilon``. All that it prints has noise added."""
    fitted, options = ehrstudy.load(model), params.source_options()
    source = ehrstudy.read(data, options) if data.is_dir() else data
    cohort = fitted.cohort(source, params.question(fitted.question_), options=options, exact=False)
    settings = params.model_dump(include={*_SETTINGS, "epsilon", "delta"})
    evaluation = ehrstudy.evaluate(fitted, cohort, horizons=params.horizons or None, **settings)
    if evaluation.reading:
        click.echo("\n".join(evaluation.reading.lines()))
    click.echo(f"The guarantee is for {evaluation.unit}.")
    return evaluation
