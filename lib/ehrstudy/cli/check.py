"""``ehrstudy check``: say what a table or a folder holds."""

import json
from pathlib import Path

import click

from ehrprep.question import Question
from ehrstudy.cli.options import PATH, with_parameters
from ehrstudy.parameters import Parameters


@click.command()
@click.argument("data", type=PATH)
@click.option("--json", "as_json", is_flag=True, help="Print the result as one JSON object.")
@with_parameters(*Question.model_fields)
def check(data: Path, as_json: bool, params: Parameters) -> None:
    """Describe a table or a folder of records, and list its problems.

    If you name an outcome, it also shows which patients in DATA a model would use. It fits no
    model, and its counts are exact. The exit status is 1 if DATA cannot be used.
    """
    from ehrprep.check import check as examine

    report = examine(data, params.source_options(), params.question(), params.folds, params.periods)
    click.echo(json.dumps(report.as_dict(), indent=2) if as_json else report.text())
    raise SystemExit(0 if report.usable else 1)
