"""``ehrstudy synthesize``: write a differentially private copy of a table."""

from pathlib import Path

import click

from ehrprep.question import OF_TABLES
from ehrstudy.cli.options import PATH, in_ledger, with_parameters
from ehrstudy.errors import StudyError
from ehrstudy.parameters import Parameters

_QUESTION = (*OF_TABLES, "outcome", "competing", "horizons")


@click.command()
@click.argument("table", type=PATH)
@click.option("--out", type=PATH, required=True, metavar="FILE.csv", help="A new file.")
@click.option(
    "--rows",
    type=click.IntRange(min=1),
    help="The number of synthetic patients. By default, about as many as there are real ones.",
)
@with_parameters(*_QUESTION, "epsilon", "ledger", "budget", "seed")
def synthesize(table: Path, out: Path, rows: int | None, params: Parameters) -> None:
    """Write a differentially private synthetic copy of a table.

    You must give --epsilon, and name the outcome of TABLE with --time and --event, or with --label.
    The privacy statement is written beside the copy.
    """
    if "epsilon" not in params.model_fields_set:
        raise StudyError("A synthetic table is always private. Give --epsilon, such as 1.")
    question = params.question()
    if not table.exists():
        raise StudyError(f"There is no file {table}.")
    if not (question.time or question.event or question.label):
        raise StudyError("Name the table's outcome: --time and --event, or --label.")

    from ehrstudy.privacy.statement import rounded_up, unit
    from ehrstudy.synthesis import result, synthesizer

    plan = synthesizer.plan(params.epsilon, params.delta)
    with result.claimed_file(out) as file:
        page = result.statement_path(file)
        click.echo(f"Reading {table.name}, and making a synthetic copy", err=True)
        with in_ledger(plan, params, table, file, page):
            copy = synthesizer.synthesize(
                table,
                params.epsilon,
                rows,
                delta=params.delta,
                seed=params.seed,
                options=params.source_options(),
                **question.given(),
            )
        copy.write(file)
    click.echo("\n".join([*copy.reading.lines(), *copy.trust.lines()]))
    if copy.question.id:
        click.echo(copy.kept())
    click.echo(
        f"The {len(copy.table):,} patients of the copy are synthetic.\n"
        f"Epsilon is {rounded_up(copy.statement.epsilon)}, for {unit(copy.question)}; "
        f"see {page.name}.\n"
        f"Synthetic table: {out}"
    )
