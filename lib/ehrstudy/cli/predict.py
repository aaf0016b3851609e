"""``ehrstudy predict``: write a saved model's risks."""

from pathlib import Path

import click

from ehrstudy.cli.options import PATH, with_parameters
from ehrstudy.parameters import Parameters


@click.command()
@click.argument("model", type=PATH)
@click.argument("data", type=PATH)
@click.option("--out", type=PATH, required=True, metavar="FILE.csv", help="The file to write.")
@click.option("--at", metavar="latest|index|DATE", help="When to predict, on records.")
@with_parameters("horizons", "id")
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
