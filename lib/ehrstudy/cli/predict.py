"""``ehrstudy predict``: write a saved model's risks."""

from pathlib import Path

import click

from ehrstudy.cli.options import PATH, with_parameters
from ehrstudy.parameters import Parameters


@click.command()
@click.argument("model", type=PATH)
@click.argument("data", type=PATH)
@click.option("--out", type=PATH, required=True, metavar="FILE.csv", help="The file to write.")
@click.option(
    "--at",
    metavar="latest|index|DATE",
    help="For records, when to predict: at each patient's latest record, at the latest index "
    "event, or at the end of a date such as 2024-12-31.",
)
@with_parameters("horizons", "id")
def predict(model: Path, data: Path, out: Path, at: str | None, params: Parameters) -> None:
    """Write each patient's predicted risk to a CSV file.

    MODEL is a folder that fit wrote. The file has one risk for each row if DATA is a table, and
    one for each patient if DATA is a folder of records.
    """
    from ehrstudy.saved import predict_file

    options = params.source_options()
    parameter_file = click.get_current_context().params["params"]
    inputs = [Path(parameter_file or model)]  # which the output must not replace
    if options.true_years:
        inputs.append(data / options.true_years)
    about = predict_file(model, data, out, options, inputs, params.horizons, at, params.id)
    click.echo(f"{about}\nRisks: {out}")
