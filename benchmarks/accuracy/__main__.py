"""The command line: `python -m benchmarks.accuracy NAME`."""

from importlib import import_module
from pathlib import Path

import click
import pandas as pd

_RESULTS = Path(__file__).resolve().parents[2] / "lib" / "ehrstudy" / "study" / "benchmarks"


@click.command()
@click.argument(
    "name", type=click.Choice(["survival", "labels", "private", "updating", "synthetic"])
)
def main(name: str) -> None:
    """Score ehrstudy and its peers on the public tables, and store the figures for the book."""
    table = pd.DataFrame(import_module(f"benchmarks.accuracy.{name}").rows())
    _RESULTS.mkdir(exist_ok=True)
    table.to_csv(file := _RESULTS / f"{name}.csv", index=False, float_format="%.4f")
    click.echo(f"{table[table.cohort == 'mean'].to_string(index=False)}\nAll figures: {file}")


if __name__ == "__main__":
    main()
