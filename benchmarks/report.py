"""Keep results.csv, timings.csv and the tables of docs/performance.md up to date."""

import os
import platform
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import pandas as pd
import psutil

from benchmarks.harness import Case, Timing

_HERE = Path(__file__).parent
_PAGE = _HERE.parent / "docs" / "performance.md"
_TABLES = re.compile(r"(?<=<!-- measured -->\n).*(?=<!-- end of measured -->)", re.DOTALL)


def result(case: Case, timings: Sequence[Timing]) -> dict[str, Any]:
    """The row of results.csv: ours beside the fastest peer."""
    ours, *peers = timings
    peer = min(peers, key=lambda timing: timing.cost, default=None)
    return {
        "case": case.name,
        "ours": ours.value,
        "peer": peer and peer.value,
        "peer_name": peer and peer.contender.name,
        "unit": case.unit,
        "speedup": peer and peer.cost / ours.cost,
        "peak_mb": round(ours.peak_mb),
    }


def details(case: Case, timings: Sequence[Timing]) -> list[dict[str, Any]]:
    """The rows of timings.csv: every contender."""
    return [
        {
            "case": case.name,
            "name": timing.contender.name,
            "settings": " ".join(f"{k}={v}" for k, v in timing.contender.settings.items()),
            "median": timing.value,
            "low": timing.low,
            "high": timing.high,
            "unit": case.unit,
            "repeats": timing.repeats,
            "peak_mb": round(timing.peak_mb),
            "machine": _machine(),
        }
        for timing in timings
    ]


def record(case: Case, timings: Sequence[Timing], suite: Sequence[Case]) -> None:
    """Replace one case's rows in both files, and rewrite the page's tables from the files."""
    results = _replace("results.csv", [result(case, timings)], suite)
    machines = _replace("timings.csv", details(case, timings), suite)["machine"].unique()
    tables = f"\nMeasured on: {'; '.join(machines)}.\n\n{_tables(results, suite)}\n"
    _PAGE.write_text(_TABLES.sub(lambda _: tables, _PAGE.read_text()))


def figure(value: float) -> str:
    """Three significant digits, with no exponent."""
    return f"{float(f'{value:.3g}'):,.6f}".rstrip("0").rstrip(".")


def _replace(name: str, rows: list[dict[str, Any]], suite: Sequence[Case]) -> pd.DataFrame:
    path, order = _HERE / name, [case.name for case in suite]
    old = pd.read_csv(path).to_dict("records") if path.exists() else []
    kept = [row for row in old if row["case"] in order and row["case"] != rows[0]["case"]]
    table = pd.DataFrame(sorted(kept + rows, key=lambda row: order.index(row["case"])))
    table.to_csv(path, index=False, float_format="%.6g")
    return table


def _machine() -> str:
    about = Path("/proc/cpuinfo")
    named = re.search(r"model name\s*: (.*)", about.read_text()) if about.exists() else None
    processor = named[1] if named else platform.machine()
    memory = psutil.virtual_memory().total / 1e9
    return f"{processor}, {os.cpu_count()} cores, {memory:.0f} GB, {platform.system()}"


def _targets(case: Case, rows: dict[str, Any]) -> Iterator[str]:
    """Each of a case's targets, with its verdict."""
    row = rows[case.name]
    checks = []
    if case.speedup:
        checks.append((f"speed-up {case.speedup:g} or more", row["speedup"] >= case.speedup))
    if case.seconds:
        checks.append((f"within {case.seconds:g} s", row["ours"] <= case.seconds))
    if case.beyond:
        more = row["ours"] - row["peer"]
        checks.append((f"{figure(more)} s more, of at most {case.beyond:g}", more <= case.beyond))
    if case.megabytes:
        checks.append((f"within {case.megabytes:,g} MB", row["peak_mb"] <= case.megabytes))
    if case.growth and case.smaller in rows:
        growth = row["ours"] / rows[case.smaller]["ours"]
        checks.append(
            (f"{figure(growth)} times, of at most {case.growth:g}", growth <= case.growth)
        )
    return (f"{text}: {'met' if met else '**missed**'}" for text, met in checks)


def _tables(results: pd.DataFrame, suite: Sequence[Case]) -> str:
    rows = {row["case"]: row for row in results.to_dict("records")}
    raced = ["| Case | Ours | Fastest peer | Speed-up | Peak MB | Targets |", "|---" * 6 + "|"]
    alone = ["| Case | Ours | Peak MB | Targets |", "|---" * 4 + "|"]
    grown = ["| Case | Small | Large | Peak MB, large | Targets |", "|---" * 5 + "|"]
    smaller = {case.smaller for case in suite if case.name in rows}
    for case in (case for case in suite if case.name in rows and case.name not in smaller):
        row, table = rows[case.name], alone
        cells = [f"`{case.name}`", f"{figure(row['ours'])} {case.unit}"]
        if case.peers:
            table = raced
            cells += [f"{figure(row['peer'])} ({row['peer_name']})", figure(row["speedup"])]
        elif case.smaller in rows:
            table = grown
            small = f"{figure(rows[case.smaller]['ours'])} {case.unit}"
            cells[:1] = [f"`{case.name.removesuffix('_10x')}`", small]
        own = [it for it in suite if it.name == case.smaller and it.name in rows and not it.peers]
        met = [text for it in (*own, case) for text in _targets(it, rows)]
        cells += [f"{row['peak_mb']:,}", "; ".join(met)]
        table.append(f"| {' | '.join(cells)} |")
    parts = ["\n".join(table) for table in (raced, alone, grown) if len(table) > 2]
    if missing := [f"`{case.name}`" for case in suite if case.name not in rows]:
        parts.append(f"Not measured: {', '.join(missing)}.")
    return "\n\n".join(parts) + "\n"
