"""``ehrstudy export``: write a saved model as terms, SQL, an R function or a calculator."""

from pathlib import Path

import click

import ehrstudy
from ehrstudy.cli.options import PATH, explained
from ehrstudy.errors import StudyError


@click.command()
@click.argument("model", type=PATH)
@click.option(
    "--out",
    type=PATH,
    required=True,
    metavar="FILE",
    help="A new file. Its suffix says what to write: .csv for the hazard or odds ratios, .sql for "
    "a query, .R for a function, or .html for a calculator.",
)
def export(model: Path, out: Path) -> None:
    """Write a saved model as ratios, SQL, R or a web calculator.

    MODEL is a folder that fit wrote from a table. The exported file needs no Python.
    """
    from ehrstudy.export.files import about

    with explained():
        if out.expanduser().resolve().is_relative_to(model.expanduser().resolve()):
            raise StudyError("Write the export outside the model.")
        loaded = ehrstudy.load(model)
        loaded.export(out)
    question, _, guarantee = about(loaded)
    click.echo(f"{question}\n{guarantee}\nExport: {out}")
