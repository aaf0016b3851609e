"""The ``ehrstudy`` command. Each subcommand imports what it needs, so that all start quickly."""

import click

from ehrstudy.cli import check, evaluate, export, fit, pool, predict, run, synthesize, update
from ehrstudy.startup import quicken


@click.group(context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="ehrstudy")
def app() -> None:
    """Fit, validate and share risk models on health data, with or without differential privacy.

    Start with check, then fit, then evaluate. Add --help to any command to see its options.
    """
    quicken()


app.add_command(check.check)
app.add_command(fit.fit)
app.add_command(predict.predict)
app.add_command(evaluate.evaluate)
app.add_command(export.export)
app.add_command(update.update)
app.add_command(pool.pool)
app.add_command(synthesize.synthesize)
app.add_command(run.run)
