"""``ehrstudy pool``: combine the validation reports of several sites."""

from pathlib import Path

import click

from ehrstudy.cli.options import PATH, explained


@click.command()
@click.argument("reports", type=PATH, nargs=-1, required=True, metavar="REPORT_DIR...")
@click.option("--out", type=PATH, required=True, metavar="DIR", help="The pooled report's folder.")
def pool(reports: tuple[Path, ...], out: Path) -> None:
    """Combine several sites' validation reports of one model.

    Each REPORT_DIR is a folder that evaluate wrote, with or without --epsilon. The folder's name
    becomes the site's name. The scores are pooled by random-effects meta-analysis.
    """
    from ehrstudy import pooling

    with explained():
        pooled = pooling.pool(reports)
        pooled.write(out)
    for name, site in pooled.sites.items():
        if site.folder and name != site.folder.name:
            click.echo(f"The site in {click.format_filename(site.folder)} is called {name}.")
    click.echo(f"{pooled}\n\nResults: {out / 'results.csv'}\nReport: {out / 'report.html'}")
