"""What the commands share: their parameters, their ledger, and errors without a traceback."""

import contextlib
import functools
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import click

from ehrprep.errors import DataError, Interpreted
from ehrprep.files.interruptions import standard_interruptions
from ehrstudy.errors import StudyError
from ehrstudy.parameters import Parameters
from ehrstudy.writing import explain_full_disk

Overrides = tuple[tuple[str, str], ...]
Command = Callable[..., None]

PATH = click.Path(path_type=Path)
overrides_option = click.option(
    "-p",
    "--parameter",
    "overrides",
    nargs=2,
    multiple=True,
    metavar="NAME VALUE",
    help="Set any parameter by name, as in -p date_order day_first. You may repeat it.",
)


def with_parameters(*names: str) -> Callable[[Command], Command]:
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
        with_file = click.option(
            "--params", metavar="PARAMS.yml", help="Read parameters from this YAML file."
        )
        return with_file(overrides_option(run))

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


def in_ledger(plan: Any, params: Parameters, data: Path, *outputs: Path) -> Any:
    """A context in which a private ``plan``, if there is one, is in the ledger of the ``data``."""
    from ehrstudy.privacy.budget import Budget

    if plan is None:
        if params.ledger or params.budget is not None:
            raise StudyError(
                "--ledger and --budget apply only to private work. Add --epsilon, or leave them "
                "out."
            )
        return contextlib.nullcontext()
    budget = Budget(params.ledger, params.budget, data, click.echo)
    if any(budget.ledger.is_relative_to(path.expanduser().resolve()) for path in outputs):
        raise StudyError(
            "Keep the ledger outside the model and the report. It must last longer than they do."
        )
    return budget.entry(plan)


@contextlib.contextmanager
def hiding_unexpected_errors() -> Iterator[None]:
    """Give only the type of an unexpected error, since its message may quote a patient's record."""
    try:
        yield
    except (StudyError, DataError, OSError, MemoryError):
        raise
    except Exception as error:
        raise StudyError(type(error).__name__) from None
