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


@click.command()
@click.argument("model", type=PATH)
@click.argument("data", type=PATH)
@click.option("--out", type=PATH, required=True, metavar="DIR", help="The report's folder.")
@with_parameters(
    *("groups", "horizons", "time", "event", "label", "id", "schema", "entry", "weight"),
    *("outcome", "competing", "censored", "label_file"),
    *("epsilon", "ledger", "budget"),
)
def evaluate(model: Path, data: Path, out: Path, params: Parameters) -> None:
    """Validate the saved MODEL on DATA. With --epsilon the whole report is private.

    Other flags say where DATA names the outcome otherwise.
    """
    from ehrstudy.privacy.budget import Plan
    from ehrstudy.report import page
    from ehrstudy.report.validation import make_report

    private = "epsilon" in params.model_fields_set
    plan = Plan("evaluation", params.epsilon, params.delta) if private else None
    paths = params.model_copy(update={"saved_model": model, "data": data}).paths()
    model, data = model.expanduser(), data.expanduser()
    page.require_room(out, map(Path, paths.values()))
    with claimed(out, replaced=False), hiding_unexpected_errors():
        with in_ledger(plan, params, data, model, out), warnings.catch_warnings():
            if private:
                warnings.simplefilter("ignore", Skipped)  # these warnings are exact
                report = make_report(_evaluate_privately(model, data, params))
            else:
                warnings.simplefilter("ignore")  # the notes and the report say the same
                evaluation = _evaluate_exactly(model, data, params)
                report = make_report(evaluation, (model / "privacy.md").read_text("utf-8"))
        page.write(report, out)
    click.echo(f"Results: {out / 'results.csv'}\nReport: {out / 'report.html'}")


def _evaluate_exactly(model: Path, data: Path, params: Parameters) -> Any:
    """Evaluate a saved model, and print how the data were read."""
    fitted, options = ehrstudy.load(model), params.source_options()
    source = ehrstudy.read(data, options) if data.is_dir() else data
    cohort = fitted.cohort(source, params.question(fitted.question_), options=options)
    if params.weight:
        cohort.column(params.weight)  # only the model's own may be absent
    settings = params.model_dump(include={"groups", "resamples", "seed"})
    evaluation = ehrstudy.evaluate(fitted, cohort, horizons=params.horizons or None, **settings)
    evaluation = evaluation.to_share()
    lines = [str(problem) for problem in getattr(source, "skipped", ())]
    if evaluation.reading:
        lines += evaluation.reading.lines()
    lines += [f"Note: {note}" for note in (*getattr(cohort, "skipped", ()), *evaluation.remarks)]
    for line in dict.fromkeys(lines):
        click.echo(line)
    return evaluation


def _evaluate_privately(model: Path, data: Path, params: Parameters) -> Any:
    """Evaluate a saved model at ``params.epsilon``. All that it prints has noise added."""
    fitted, options = ehrstudy.load(model), params.source_options()
    source = ehrstudy.read(data, options) if data.is_dir() else data
    cohort = fitted.cohort(source, params.question(fitted.question_), options=options, exact=False)
    settings = params.model_dump(include={"groups", "resamples", "seed", "epsilon", "delta"})
    evaluation = ehrstudy.evaluate(fitted, cohort, horizons=params.horizons or None, **settings)
    if evaluation.reading:
        click.echo("\n".join(evaluation.reading.lines()))
    click.echo(f"The guarantee is for {evaluation.unit}.")
    return evaluation
