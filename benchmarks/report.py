"""Keep results.csv, timings.csv and the tables of docs/performance.md up to date."""

import os
import platform
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import pandas as pd
import psutil

from benchmarks.harness import LIMIT, Case, Timing
from benchmarks.titles import HEADLINES, title

_HERE = Path(__file__).parent
_PAGE = _HERE.parent / "docs" / "performance.md"
_TABLES = re.compile(r"(?<=<!-- measured -->\n).*(?=<!-- end of measured -->)", re.DOTALL)


def result(case: Case, timings: Sequence[Timing]) -> dict[str, Any]:
    """The row of results.csv: ours beside the fastest peer."""
    ours, *others = timings
    peers = [timing for timing in others if timing.contender.name != LIMIT]
    limit = next((timing for timing in others if timing.contender.name == LIMIT), None)
    peer = min(peers, key=lambda timing: timing.cost, default=None)
    return {
        "case": case.name,
        "ours": ours.value,
        "peer": peer and peer.value,
        "peer_name": peer and peer.contender.name,
        "unit": case.unit,
        "speedup": peer and peer.cost / ours.cost,
        "peak_mb": round(ours.peak_mb),
        "share_of_limit": limit and limit.cost / ours.cost,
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
    tables = f"\n{_tables(results, suite)}\nMeasured on: {'; '.join(machines)}.\n\n"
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
    if case.megabytes:
        checks.append((f"within {case.megabytes:,g} MB", row["peak_mb"] <= case.megabytes))
    if case.growth and case.smaller in rows:
        growth = row["ours"] / rows[case.smaller]["ours"]
        checks.append(
            (f"{figure(growth)} times, of at most {case.growth:g}", growth <= case.growth)
        )
    return (f"{text}: {'met' if met else '**missed**'}" for text, met in checks)


def _table(heading: str, columns: str, lines: list[list[str]]) -> str:
    rows = [columns.split(", "), ["---"] * len(lines[0]), *lines]
    return heading + "\n\n" + "\n".join(f"| {' | '.join(cells)} |" for cells in rows)


def _beside_peer(case: Case, row: dict[str, Any]) -> str:
    text = f"{figure(row['speedup'])} ({row['peer_name']}: {figure(row['peer'])} {case.unit})"
    if pd.notna(share := row.get("share_of_limit")):
        text += f"; {share:.0%} of the processor's limit"
    return text


def _tables(results: pd.DataFrame, suite: Sequence[Case]) -> str:
    rows = {row["case"]: row for row in results.to_dict("records")}
    measured = [case for case in suite if case.name in rows]
    smaller = {case.smaller for case in suite}
    headlines, raced, alone, grown = {}, [], [], []
    for case in measured:
        row, name = rows[case.name], case.name.removesuffix("_10x")
        time, memory = f"{figure(row['ours'])} {case.unit}", f"{row['peak_mb']:,} MB"
        if case.name in HEADLINES:
            headlines[case.name] = [title(case.name), time, memory]
        if case.name in smaller:
            continue
        own = [it for it in measured if it.name == case.smaller and not it.peers]
        met = "; ".join(text for it in (*own, case) for text in _targets(it, rows))
        work = f"{title(name)} (`{name}`)"
        if case.peers:
            raced.append([work, f"{time}, {memory}", _beside_peer(case, row), met])
        elif case.smaller in rows:
            small = figure(rows[case.smaller]["ours"])
            grown.append([work, f"{small} s, then {time} and {memory}", met])
        else:
            alone.append([work, f"{time}, {memory}", met])
    first = [headlines[name] for name in HEADLINES if name in headlines]
    tables = [
        ("## How long you will wait", "Work, Time, Peak memory", first),
        ("## Beside other tools", "Work, Ours, Speed-up over the fastest peer, Targets", raced),
        ("## At full size", "Work, Ours, Targets", alone),
        ("## On larger or harder inputs", "Work, Plain input and then this one, Targets", grown),
    ]
    parts = [_table(*table) for table in tables if table[2]]
    if missing := [f"`{case.name}`" for case in suite if case.name not in rows]:
        parts.append(f"Not measured: {', '.join(missing)}.")
    return "\n\n".join(parts) + "\n"
