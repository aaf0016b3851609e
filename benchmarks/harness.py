"""Time a case's contenders in turn, each in its own process."""

import json
import os
import select
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from pathlib import Path
from statistics import median
from typing import Any, Literal

import numpy as np
import psutil

from benchmarks import environments

OURS, LIMIT = "ehrstudy", "processor"
_REPEATS = 5
_PATIENCE = 15.0  # seconds of samples after which a contender is not repeated
_MEMORY_INTERVAL = 0.25  # seconds


class BenchmarkError(RuntimeError):
    """A contender failed, or gave another answer than ours."""


@dataclass(frozen=True)
class Contender:
    """`entry` names a function under `benchmarks` that returns a `Job`.

    It is called with the case's sizes and `settings`. `choices` are what tuning tries for each
    setting, and the routine run times the `keep` best combinations.
    """

    name: str
    entry: str
    settings: dict[str, Any] = field(default_factory=dict)
    choices: dict[str, list[Any]] = field(default_factory=dict)
    keep: int = 1


@dataclass(frozen=True)
class Case:
    """One row of results.csv, and its targets.

    `prepare` names a function that writes the inputs, untimed, into the folder in which all
    contenders run. Answers may differ by `tolerance` times the largest; if it is None they are
    scores, and ours must be no lower. The targets are a least `speedup`, the most `seconds`
    and `megabytes`, and the most `growth` in time from the case named
    `smaller`. A `long` case runs only when asked for. The `limit` is a bare product that does
    as much reading or arithmetic a row, timed in the same run.
    """

    name: str
    entry: str
    sizes: dict[str, Any]
    peers: Sequence[Contender] = ()
    unit: Literal["s", "rows/s"] = "s"
    prepare: str | None = None
    tolerance: float | None = 1e-4
    speedup: float | None = None
    seconds: float | None = None
    megabytes: float | None = None
    growth: float | None = None
    smaller: str | None = None
    long: bool = False
    limit: Contender | None = None


@dataclass(frozen=True)
class Timing:
    """A contender's median, least and greatest sample, in the case's unit."""

    contender: Contender
    value: float
    low: float
    high: float
    repeats: int
    peak_mb: float
    cost: float  # seconds, or seconds a row


class _Worker:
    """A running `benchmarks.worker`, ended with the `stack`."""

    def __init__(self, stack: ExitStack, case: Case, contender: Contender, folder: str) -> None:
        self.case, self.contender = case, contender
        self.samples: list[dict[str, Any]] = []
        self.spent = self.peak_mb = 0.0
        self.log = stack.enter_context(tempfile.TemporaryFile("w+"))  # noqa: SIM115
        isolated = contender.name in environments.REQUIREMENTS
        python = environments.python(contender.name) if isolated else sys.executable
        settings = json.dumps(case.sizes | contender.settings)
        self.process = subprocess.Popen(
            [python, "-m", "benchmarks.worker", contender.entry, settings],
            cwd=folder,
            env=os.environ | {"PYTHONPATH": str(Path(__file__).resolve().parents[1])},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self.log,
            bufsize=0,
        )
        stack.enter_context(self.process)
        stack.callback(self.process.kill)

    def reply(self) -> dict[str, Any]:
        """Wait for the next reply, and meanwhile watch the memory of the whole process tree."""
        assert self.process.stdout
        root = psutil.Process(self.process.pid)
        while not select.select([self.process.stdout], [], [], _MEMORY_INTERVAL)[0]:
            with suppress(psutil.Error):  # a child may end while it is being counted
                tree = [root, *root.children(recursive=True)]
                self.peak_mb = max(self.peak_mb, sum(p.memory_info().rss for p in tree) / 1e6)
        if not (line := self.process.stdout.readline()):
            self.log.seek(0)
            name, settings = self.contender.name, self.contender.settings
            raise BenchmarkError(f"{name} {settings} failed:\n{self.log.read()[-3000:]}")
        return json.loads(line)

    def sample(self) -> None:
        """Have the job timed once."""
        assert self.process.stdin
        start = time.perf_counter()
        self.process.stdin.write(b"\n")
        self.samples.append(self.reply())
        self.spent += time.perf_counter() - start

    def timing(self) -> Timing:
        """The samples so far, summarised."""
        rates = self.case.unit == "rows/s"
        values = [s["rows"] / s["seconds"] if rates else s["seconds"] for s in self.samples]
        value, peak = median(values), max(self.peak_mb, self.samples[-1]["peak_mb"])
        cost = 1 / value if rates else value
        return Timing(self.contender, value, min(values), max(values), len(values), peak, cost)


def measure(case: Case, rivals: Sequence[Contender], folder: str) -> list[Timing]:
    """Interleaved timings, ours first. Ours is set up first, and may leave files in `folder`."""
    with ExitStack() as stack:
        if case.prepare:
            with ExitStack() as preparing:
                _Worker(preparing, case, Contender("inputs", case.prepare), folder).reply()
        ours = _Worker(stack, case, Contender(OURS, case.entry), folder)
        ours.reply()
        peers = [_Worker(stack, case, contender, folder) for contender in rivals]
        for peer in peers:
            peer.reply()
        for _ in range(_REPEATS):
            for worker in (ours, *peers):
                if worker.spent < _PATIENCE:
                    worker.sample()
        for peer in (peer for peer in peers if peer.contender.name != LIMIT):
            _compare(case, peer.contender, ours.samples[0]["answer"], peer.samples[0]["answer"])
        return [worker.timing() for worker in (ours, *peers)]


def _compare(case: Case, peer: Contender, ours: list[float], theirs: list[float]) -> None:
    if case.tolerance is None:
        print(f"  scores: ours {np.round(ours, 4)}, {peer.name} {np.round(theirs, 4)}")
        if np.less(ours, theirs).any():
            raise BenchmarkError(f"{peer.name} scores {theirs}, and we score {ours}.")
        return
    slack = case.tolerance * np.abs(ours).max(initial=0)
    if len(ours) != len(theirs) or not np.allclose(ours, theirs, rtol=0, atol=slack):
        raise BenchmarkError(f"{peer.name} answers {theirs[:4]}..., and we answer {ours[:4]}...")
