"""What a notebook's kernel knows about the run that it belongs to."""

import io
import json
import os
import pickle
from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass, field, fields
from pathlib import Path
from typing import Any, Self

import joblib
import pandas as pd
from IPython import get_ipython
from pydantic import TypeAdapter
from tqdm import tqdm

from ehrstudy.privacy import Statement
from ehrstudy.report import results
from ehrstudy.study.layout import RunFolder
from ehrstudy.writing import write_atomically

OWN = "own"  # the name of a user's data
Spent = Mapping[str, Mapping[str, Statement]]  # by dataset, and then by ``Entry.fit_id``


@dataclass(frozen=True)
class Session:
    """Settings that change where a chapter works, but not what it finds.

    They travel in the environment, as ``EHRSTUDY_RUN`` and so on, so they leave no trace in a
    notebook and reach it under papermill, nbval and JupyterLab alike.

    Attributes:
        run: The run's folder.
        workers: Threads for a grid; by default, one a core.
        scheduler: Address of a Dask scheduler, to use instead of them.
        results: The table that the summary pages read; by default, the published one.
        expected: A table that each chapter's results must agree with.
    """

    run: str = "runs/interactive"
    workers: str = ""
    scheduler: str = ""
    results: str = ""
    expected: str = ""

    @classmethod
    def current(cls) -> Self:
        values = {item.name: os.environ.get(_variable(item.name)) for item in fields(cls)}
        return cls(**{name: value for name, value in values.items() if value})

    def environment(self) -> dict[str, str]:
        return {_variable(item.name): getattr(self, item.name) for item in fields(self)}

    @property
    def folder(self) -> RunFolder:
        return RunFolder(Path(self.run).absolute())

    @property
    def worker_count(self) -> int:
        return int(self.workers or joblib.cpu_count())

    def progress(self, chapter: str, label: str) -> Callable[[int, int], None]:
        """Report a grid's progress to the terminal's bar, and to a person at the notebook."""
        request = getattr(get_ipython(), "parent_header", {}).get("content", {})
        bar = tqdm(desc=label, leave=False, disable=not request.get("allow_stdin"))

        def update(done: int, total: int) -> None:
            line = f"{label} {done}/{total}" if done < total else ""
            write_atomically(self.folder.progress(chapter), line.encode())
            bar.total = total
            bar.update(done - bar.n)
            if done == total:
                bar.close()

        return update


def _variable(name: str) -> str:
    return f"EHRSTUDY_{name.upper()}"


@dataclass
class ChapterRecord:
    """A chapter's rows of ``results.csv``, and the privacy statements of its fits.

    ``spent`` maps a dataset's name to the statements of the fits to it, by ``Entry.fit_id``.
    ``basis`` is the ``stale.basis`` that it ran on, and ``models`` the paths of those it saved.
    """

    rows: pd.DataFrame = field(default_factory=lambda: results.tidy([]))
    spent: dict[str, dict[str, Any]] = field(default_factory=dict)
    basis: dict[str, Any] = field(default_factory=dict)
    models: set[str] = field(default_factory=set)
    notes: list[str] = field(default_factory=list)  # of rows that could not be read

    def save(self, path: Path) -> None:
        write_atomically(path, pickle.dumps(self))

    @classmethod
    def load(cls, path: Path) -> Self:
        """The record, with defaults for what its release did not write, or an empty one."""
        if not path.exists():
            return cls()
        return cls(**vars(_Unpickler(io.BytesIO(path.read_bytes())).load()))


class _Unpickler(pickle.Unpickler):
    """Also reads the first release's records, which name this module as it then was."""

    def find_class(self, module: str, name: str) -> Any:
        return super().find_class(__name__ if module == "ehrstudy.session" else module, name)


@dataclass(frozen=True)
class Account:
    """Every fit in a run's folder that spent privacy, whatever became of it. It only grows.

    Each fit is a file, so chapters can add to it side by side, and a kill tears nothing.
    """

    folder: RunFolder

    def add(self, spent: Spent) -> None:
        """Enter the fits that are new. Seeded noise protects nobody, so it spends nothing."""
        for dataset, statements in spent.items():
            for fit_id, statement in statements.items():
                path = self.folder.private / "spent" / f"{fit_id}.json"
                if not (statement.seeded or path.exists()):
                    write_atomically(path, json.dumps([dataset, asdict(statement)]).encode())

    def read(self) -> Spent:
        spent: dict[str, dict[str, Statement]] = {}
        parse = TypeAdapter(Statement).validate_python
        for path in sorted(self.folder.private.glob("spent/*.json")):
            dataset, statement = json.loads(path.read_bytes())
            spent.setdefault(dataset, {})[path.stem] = parse(statement)
        return spent
