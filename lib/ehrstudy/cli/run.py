"""``ehrstudy run``: execute the chapters."""

from pathlib import Path

import click

from ehrstudy.cli.options import PATH, Overrides, explained, overrides_option
from ehrstudy.parameters import Parameters


@click.command()
@click.argument("params", default="quick", metavar="[PARAMS.yml]")
@click.option("--out", type=PATH, metavar="DIR", help="The run's folder; by default runs/NAME.")
@click.option(
    "--only", multiple=True, metavar="CHAPTER", help="Execute only this chapter. You may repeat it."
)
@overrides_option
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
    """Rerun the study's chapters, and write your own copy of the book.

    PARAMS.yml is a parameter file, or the name of a built-in one: quick (the default), published,
    mimic or hospital. Every number in the book is also written to results.csv.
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
