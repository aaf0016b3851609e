"""The ``ehrstudy`` command. Each subcommand imports what it needs, so that all start quickly."""

import contextlib
import functools
import json
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import click

import ehrstudy
from ehrprep.errors import DataError, Interpreted, Skipped
from ehrprep.files.interruptions import standard_interruptions
from ehrprep.question import Question
from ehrstudy.errors import StudyError
from ehrstudy.parameters import Parameters
from ehrstudy.startup import quicken
from ehrstudy.writing import claimed, explain_full_disk

Overrides = tuple[tuple[str, str], ...]
Command = Callable[..., None]

_PATH = click.Path(path_type=Path)
_SURVIVAL_MODELS = {"dsa": "DeepSurvival", "cox": "Cox", "boosting": "Boosting"}
_overrides = click.option(
    "-p",
    "--parameter",
    "overrides",
    nargs=2,
    multiple=True,
    metavar="NAME VALUE",
    help="Set a parameter.",
)


def _with_parameters(*names: str) -> Callable[[Command], Command]:
    """Give a command ``params``: a file's, then those set with -p, then a flag for each name."""

    def decorate(command: Command) -> Command:
        @functools.wraps(command)
        def run(params: str | None, overrides: Overrides, **given: Any) -> None:
            from ehrstudy.parameters.reading import read

            flags = {name: given.pop(name) for name in names}
            pairs = [
                (name, ",".join(value) if isinstance(value, tuple) else str(value))
                for name, value in flags.items()
                if value not in (None, (), False)
            ]
            with explained():
                command(params=read(params, [*overrides, *pairs]), **given)

        for name in reversed(names):
            field = Parameters.model_fields[name]
            is_list = "list[" in str(field.annotation)
            style = {"is_flag": True} if field.annotation is bool else {"multiple": is_list}
            flag = f"--{name.replace('_', '-')}"
            run = click.option(flag, help=field.description, **style)(run)  # type: ignore
        with_file = click.option("--params", metavar="PARAMS.yml", help="A parameter file.")
        return with_file(_overrides(run))

    return decorate


@contextlib.contextmanager
def explained() -> Iterator[None]:
    """End with the message, and no traceback, on an error that the user can put right."""
    try:
        with explain_full_disk(), standard_interruptions(), warnings.catch_warnings():
            warnings.showwarning = lambda note, *_, **__: click.echo(f"Note: {note}", err=True)
            warnings.simplefilter("ignore", DeprecationWarning)  # of libraries, and not the data
            warnings.simplefilter("ignore", Interpreted)  # each command prints these as its lines
            yield
    except MemoryError:
        message = "There is not enough memory. Close other programs, or use fewer rows or columns."
        click.echo(f"Error: {message}", err=True)
        raise SystemExit(1) from None
    except KeyboardInterrupt:
        click.echo("Interrupted.", err=True)
        raise SystemExit(130) from None
    except (StudyError, DataError, OSError) as error:
        click.echo(f"Error: {error}", err=True)
        raise SystemExit(1) from None


def _in_ledger(plan: Any, params: Parameters, data: Path, *outputs: Path) -> Any:
    """A context in which a private ``plan``, if there is one, is in the ledger of the ``data``."""
    from ehrstudy.privacy.budget import Budget

    if plan is None:
        if params.ledger or params.budget is not None:
            raise StudyError(
                "Without --epsilon there is no guarantee, so nothing for a ledger or a budget."
            )
        return contextlib.nullcontext()
    budget = Budget(params.ledger, params.budget, data, click.echo)
    if any(budget.ledger.is_relative_to(path.expanduser().resolve()) for path in outputs):
        raise StudyError("Keep the ledger outside the model and the report, which it outlives.")
    return budget.entry(plan)


@click.group(context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="ehrstudy")
def app() -> None:
    """Survival analysis and private learning on health records, as an executable book."""
    quicken()


@app.command()
@click.argument("params", default="quick", metavar="[PARAMS.yml]")
@click.option("--out", type=_PATH, metavar="DIR", help="The run's folder; by default runs/NAME.")
@click.option("--only", multiple=True, metavar="CHAPTER", help="Execute this chapter; repeatable.")
@_overrides
@click.option("--ledger", metavar="FILE", help=Parameters.model_fields["ledger"].description)
@click.option("--budget", metavar="E", help=Parameters.model_fields["budget"].description)
@click.option("--scheduler", metavar="ADDRESS", help="Send the fits to this Dask scheduler.")
@click.option("--book/--no-book", default=True, help="Render the book, or only write the results.")
def run(
    params: str,
    out: Path | None,
    only: tuple[str, ...],
    overrides: Overrides,
    scheduler: str | None,
    book: bool,
    **spending: str | None,
) -> None:
    """Execute the chapters, and write results.csv and a book.

    PARAMS.yml is a file, or one of quick (the default), published, mimic and hospital.
    """
    from ehrstudy.parameters.reading import read

    with explained():
        flags = [(name, value) for name, value in spending.items() if value is not None]
        parameters = read(params, [*overrides, *flags])
        from ehrstudy.study.runner.run import Run

        study = Run(parameters, out or Path("runs", Path(params).stem), scheduler, [Path(params)])
        study.complete(only, book)
        if parameters.data and study.budget.entries():
            click.echo(study.budget)
    click.echo(f"Results: {study.folder.results}")
    if book:
        click.echo(f"Book: {study.folder.book / 'index.html'}")


@app.command()
@click.argument("data", type=_PATH)
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")
@_with_parameters(*Question.model_fields)
def check(data: Path, as_json: bool, params: Parameters) -> None:
    """Say what the table or folder DATA holds, and who answers the question. Exit 1 if unusable."""
    from ehrprep.check import check as examine

    report = examine(data, params.source_options(), params.question(), params.folds, params.periods)
    click.echo(json.dumps(report.as_dict(), indent=2) if as_json else report.text())
    raise SystemExit(0 if report.usable else 1)


@app.command()
@click.argument("data", type=_PATH)
@click.option("--out", type=_PATH, required=True, metavar="MODEL", help="A new folder.")
@click.option(
    "--model",
    "name",
    type=click.Choice([*_SURVIVAL_MODELS, "lr", "grud", "cnn"], case_sensitive=False),
    help="By default dsa for a time to an event, and lr for a label.",
)
@_with_parameters(*Question.model_fields, "epsilon", "ledger", "budget", "seed")
def fit(data: Path, out: Path, name: str | None, params: Parameters) -> None:
    """Fit one model to every patient in the table or folder DATA. With --epsilon it is private."""
    from ehrprep.formats.reading import read
    from ehrstudy.estimator.storage import require_new
    from ehrstudy.privacy.budget import Plan
    from ehrstudy.privacy.statement import unit

    if require_new(out).resolve().is_relative_to(data.resolve()):
        raise StudyError("Save the model outside the data.")
    question = params.question()
    labelled = question.label or question.label_file or question.preset
    if not data.exists():
        raise StudyError(f"There is no file or folder {data}.")
    if not (data.is_dir() or question.time or question.event or labelled):
        raise StudyError("Name the table's outcome: --time and --event, or --label.")
    name = name or ("lr" if labelled else "dsa")
    if name in _SURVIVAL_MODELS and not (labelled and name == "boosting"):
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
        with _in_ledger(Plan.of(model) if model.private else None, params, data, out):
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
        epsilon = model.statement.epsilon
        guarantee = f"Epsilon is {epsilon:.3g}, for {unit(model.question_)}; see privacy.md."
    click.echo(f"{model.about()}\n{guarantee}\nModel: {out}")


@app.command()
@click.argument("model", type=_PATH)
@click.argument("data", type=_PATH)
@click.option("--out", type=_PATH, required=True, metavar="FILE.csv", help="The file to write.")
@click.option("--at", metavar="latest|index|DATE", help="When to predict, on records.")
@_with_parameters("horizons", "id")
def predict(model: Path, data: Path, out: Path, at: str | None, params: Parameters) -> None:
    """Write the risk of each row or patient of DATA, under the saved MODEL."""
    from ehrstudy.saved import predict_file

    options = params.source_options()
    parameter_file = click.get_current_context().params["params"]
    inputs = [Path(parameter_file or model)]  # which the output must not replace
    if options.true_years:
        inputs.append(data / options.true_years)
    about = predict_file(model, data, out, options, inputs, params.horizons, at, params.id)
    click.echo(f"{about}\nRisks: {out}")


@app.command()
@click.argument("model", type=_PATH)
@click.argument("data", type=_PATH)
@click.option("--out", type=_PATH, required=True, metavar="DIR", help="The report's folder.")
@_with_parameters(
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
    with claimed(out, replaced=False), _hiding_unexpected_errors():
        with _in_ledger(plan, params, data, model, out), warnings.catch_warnings():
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


@contextlib.contextmanager
def _hiding_unexpected_errors() -> Iterator[None]:
    """Give only the type of an unexpected error, since its message may quote a patient's record."""
    try:
        yield
    except (StudyError, DataError, OSError, MemoryError):
        raise
    except Exception as error:
        raise StudyError(type(error).__name__) from None
