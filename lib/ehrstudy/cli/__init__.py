"""The ``ehrstudy`` command. Each subcommand imports what it needs, so that all start quickly."""

import click

from ehrstudy.cli import check, evaluate, export, fit, pool, predict, run, synthesize, update
from ehrstudy.startup import quicken


@click.group(context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="ehrstudy")
def app() -> None:
    """Survival analysis and private learning on health records, as an executable book."""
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
