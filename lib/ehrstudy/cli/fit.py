"""``ehrstudy fit``: fit one model, and save it."""

import warnings
from pathlib import Path
from typing import Any

import click

import ehrstudy
from ehrprep.errors import DataError
from ehrprep.question import Question
from ehrstudy.cli.options import PATH, hiding_unexpected_errors, in_ledger, with_parameters
from ehrstudy.errors import StudyError
from ehrstudy.parameters import Parameters
from ehrstudy.writing import claimed

_SURVIVAL_MODELS = {
    "dsa": "DeepSurvival",
    "spline": "SplineHazard",
    "cox": "Cox",
    "boosting": "Boosting",
}
_ALSO_FOR_LABELS = ("spline", "boosting")


@click.command()
@click.argument("data", type=PATH)
@click.option(
    "--out", type=PATH, required=True, metavar="MODEL", help="A new folder for the model."
)
@click.option(
    "--model",
    "name",
    type=click.Choice([*_SURVIVAL_MODELS, "lr", "grud", "cnn"], case_sensitive=False),
    help="The kind of model. For a time to an event, the default is dsa. For a yes-or-no outcome, "
    "it is spline on a table, and lr on records or with --epsilon.",
)
@click.option(
    "--report",
    type=PATH,
    metavar="DIR",
    help="Also cross-validate the model, and write its report into this folder.",
)
@with_parameters(*Question.model_fields, "epsilon", "ledger", "budget", "seed")
def fit(data: Path, out: Path, name: str | None, report: Path | None, params: Parameters) -> None:
    """Fit a model to a table or a folder of records, and save it.

    The model is fitted to every patient in DATA. For a table, name the outcome with --time and
    --event, or with --label. With --epsilon, the model is differentially private.
    """
    from ehrprep.formats.reading import read
    from ehrstudy.estimator.storage import require_new
    from ehrstudy.privacy.budget import Plan
    from ehrstudy.privacy.statement import rounded_up, unit

    if require_new(out).resolve().is_relative_to(data.resolve()):
        raise StudyError("Save the model outside the data.")
    if report:
        report = report.expanduser()
        _require_report_is_possible(report, data, out, params)
    question = params.question()
    labelled = question.label or question.label_file or question.preset
    if not data.exists():
        raise StudyError(f"There is no file or folder {data}.")
    if not (data.is_dir() or question.time or question.event or labelled):
        raise StudyError("Name the table's outcome: --time and --event, or --label.")
    if name is None:
        is_plain_table = not data.is_dir() and "epsilon" not in params.model_fields_set
        name = "dsa" if not labelled else "spline" if is_plain_table else "lr"
    if name in _SURVIVAL_MODELS and not (labelled and name in _ALSO_FOR_LABELS):
        model = getattr(ehrstudy, _SURVIVAL_MODELS[name])()
    else:
        model = ehrstudy.Classifier(name)
    if "epsilon" in params.model_fields_set:
        if "epsilon" not in model.get_params():
            raise StudyError(f"{name} has no private fit. Use dsa or lr.")
        model.set_params(epsilon=params.epsilon, delta=params.delta)
    if "seed" in model.get_params():
        model.set_params(seed=params.seed)
    click.echo(f"Reading {data.name}, and fitting {name}", err=True)
    with claimed(out.expanduser(), replaced=True):
        with in_ledger(Plan.of(model) if model.private else None, params, data, out):
            if data.is_dir():
                records = read(data, params.source_options())
                care = {"care": params.care} if isinstance(model, ehrstudy.Classifier) else {}
                model.fit(records, **question.given(), **care)
            else:
                model.fit(data, options=params.source_options(), **question.given())
        model.save(out)
    if model.reading_:
        click.echo("\n".join(model.reading_.lines()))
    guarantee = "It has no privacy guarantee."
    if model.statement:
        epsilon = rounded_up(model.statement.epsilon)
        guarantee = f"Epsilon is {epsilon}, for {unit(model.question_)}; see privacy.md."
    click.echo(f"{model.about()}\n{guarantee}\nModel: {out}")
    if report:
        _write_report(model, records if data.is_dir() else data, report, params)


def _require_report_is_possible(report: Path, data: Path, out: Path, params: Parameters) -> None:
    """Refuse a report that could not be made or kept, before anything is fitted."""
    from ehrstudy.evaluation.internal import PRIVATE_REFUSAL
    from ehrstudy.report import page

    if "epsilon" in params.model_fields_set:
        raise StudyError(PRIVATE_REFUSAL)
    if params.compare:
        raise StudyError("fit --report makes no comparison. Use ehrstudy evaluate --compare.")
    page.require_room(report, [path.expanduser().resolve() for path in (data, out)], "--report")


def _write_report(model: Any, source: Any, report: Path, params: Parameters) -> None:
    """Cross-validate a model that is already saved on the ``source`` that it was fitted to."""
    from ehrstudy.evaluation import validate_internally
    from ehrstudy.report import page
    from ehrstudy.report.validation import make_report

    click.echo("Cross-validating", err=True)
    settings = params.model_dump(include={"groups", "resamples", "seed", "thresholds"})
    try:
        with claimed(report, replaced=False), hiding_unexpected_errors(), warnings.catch_warnings():
            warnings.simplefilter("ignore")  # the fit has given the same warnings
            cohort = model.cohort(source, model.question_, options=params.source_options())
            evaluation = validate_internally(model, cohort, **settings)
            made = make_report(evaluation, min_count=params.min_count)
            page.write(made, report)
    except (DataError, StudyError) as error:
        raise StudyError(f"The model is saved, but it has no report. {error}") from None
    click.echo(page.summary(made, report))
