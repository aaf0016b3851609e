"""The command line: `python -m benchmarks [CASE...]`."""

import time
from collections.abc import Sequence
from subprocess import CalledProcessError
from tempfile import TemporaryDirectory

import click

from benchmarks import report, tuning
from benchmarks.harness import BenchmarkError, Case, Timing, measure
from benchmarks.suite import suite


@click.command()
@click.argument("names", nargs=-1, metavar="[CASE]...")
@click.option("--long", is_flag=True, help="Include the long cases, which otherwise run by name.")
@click.option("--tune", is_flag=True, help="Search the peers' settings first.")
@click.option("--tiny", is_flag=True, help="Only check that the cases work; record nothing.")
def main(names: Sequence[str], long: bool, tune: bool, tiny: bool) -> None:
    """Time ehrstudy beside its peers, and update benchmarks/*.csv and docs/performance.md.

    A CASE is a name, such as dp_lr_64, or the first words of several, such as dp.
    """
    cases, failed = suite(tiny), []
    with TemporaryDirectory(prefix="ehrstudy-bench-") as folder:
        for case in _select(cases, names, long):
            click.echo(case.name)
            start = time.perf_counter()
            try:
                if tune:
                    _tune(case, folder, remember=not tiny)
                rivals = [best for peer in case.peers for best in tuning.best(case, peer)]
                timings = measure(case, [*rivals, case.limit] if case.limit else rivals, folder)
            except (BenchmarkError, CalledProcessError) as error:
                failed.append(case.name)
                click.echo(error, err=True)
                continue
            _show(case, timings)
            if not tiny:
                report.record(case, timings, cases)
            speedup = report.result(case, timings)["speedup"]
            outcome = f"speed-up {report.figure(speedup)}; " if speedup else ""
            click.echo(f"  {outcome}took {time.perf_counter() - start:.0f} s")
    if failed:
        raise click.ClickException(f"These failed, and keep their old figures: {', '.join(failed)}")


def _select(cases: list[Case], names: Sequence[str], long: bool) -> list[Case]:
    def named(case: Case, name: str) -> bool:
        return f"{case.name}_".startswith(f"{name}_")

    every = [case.name for case in cases]
    if unknown := [name for name in names if not any(named(case, name) for case in cases)]:
        raise click.UsageError(f"No case is called {unknown[0]}. Choose from {', '.join(every)}.")
    groups = [name for name in names if name not in every]
    return [
        case
        for case in cases
        if case.name in names
        or ((long or not case.long) and (not names or any(named(case, name) for name in groups)))
    ]


def _tune(case: Case, folder: str, remember: bool) -> None:
    for peer in (peer for peer in case.peers if peer.choices):
        tried = tuning.search(case, peer, folder)
        _show(case, tried)
        if remember:
            tuning.remember(case, tried)


def _show(case: Case, timings: list[Timing]) -> None:
    for row in report.details(case, timings):
        speed = f"{report.figure(row['median'])} {case.unit}"
        click.echo(f"  {row['name']:12}{speed:>18}{row['peak_mb']:>8,} MB  {row['settings']}")


if __name__ == "__main__":
    main()
