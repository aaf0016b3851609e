"""A whole run: its folder, its chapters, its results and its book."""

import contextlib
import shutil
import sys
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from multiprocessing.pool import ThreadPool
from pathlib import Path
from typing import Any

import pandas as pd
import yaml
from filelock import FileLock, Timeout
from tqdm import tqdm

from ehrprep.errors import Unsupported, suggest
from ehrstudy import privacy
from ehrstudy.errors import StudyError
from ehrstudy.parameters import Parameters
from ehrstudy.privacy.budget import Budget
from ehrstudy.report import disclosure, results
from ehrstudy.study import stale
from ehrstudy.study.book import build, chapters, pages
from ehrstudy.study.layout import RunFolder
from ehrstudy.study.runner.execute import Executor
from ehrstudy.study.runner.progress import Bars
from ehrstudy.study.session import OWN, Account, ChapterRecord, Session, Spent
from ehrstudy.workers import check_scheduler
from ehrstudy.writing import PARTIAL, explain_full_disk, write_atomically

TOTALS = "run"  # the chapter column of rows about the whole run
WEAK = 10.0  # past this epsilon, a fit's guarantee says next to nothing


class Run:
    """The study, with one set of parameters, in one folder.

    ``inputs`` are files besides the data that the run must not replace, such as its parameters'.
    """

    def __init__(
        self,
        params: Parameters,
        out: Path,
        scheduler: str | None = None,
        inputs: Sequence[Path] = (),
    ) -> None:
        self._inputs = [path for path in inputs if path.is_file()]
        self.folder = RunFolder(out.expanduser().resolve())
        if params.asks and "compare_private" not in params.model_fields_set:
            targets = {"lr": "epsilon", "dsa": "survival_epsilon"}
            given = [model for model, name in targets.items() if name in params.model_fields_set]
            given = given if params.private else []
            params = params.model_copy(update={"compare_private": given})
        self._params = params
        self._changed = params.model_dump(mode="json", exclude_unset=True)
        self._sensitive = params.data is not None
        self._session = Session(
            run=str(self.folder.root),
            workers=Session.current().workers,
            scheduler=scheduler or "",
            results=str(self.folder.private / "results.csv"),
        )
        self._changed |= params.paths()
        self.budget = Budget(params.ledger, params.budget, params.data)
        if self._sensitive:
            self._changed["ledger"] = str(self.budget.ledger)
            self._inputs.append(self.budget.ledger)
            self.budget.entries()
        elif params.ledger or params.budget is not None:
            raise StudyError(
                "A ledger or a budget applies only to your own data. Add -p data PATH."
            )
        if params.asks and params.data is None:
            raise StudyError("A question of your own needs your own data: add -p data PATH.")
        if scheduler:
            check_scheduler(scheduler, self._sensitive)

    def complete(self, only: Sequence[str] = (), book: bool = True) -> None:
        """Execute the chapters, or ``only`` some, then write the results and the book.

        A question of the user's own has one chapter.
        Chapters that are left out keep their pages and results in the folder, unless stale.
        """
        chosen = choose(only or [chapters.OWN_QUESTION] * self._params.asks)
        is_new = self._sensitive and not self.budget.ledger.exists()
        with self.opened():
            self.execute([name for name in chosen if name not in chapters.SUMMARIES])
            if is_new and self.budget.ledger.exists():
                sys.stderr.write(f"This run started a new ledger: {self.budget.ledger}\n")
            found = self.results()
            results.write(found, Path(self._session.results))
            self.execute(
                [n for n in chapters.names() if n in chapters.SUMMARIES and (book or n in chosen)]
            )
            self._executor.stop()
            if book:
                sys.stderr.write("Rendering the book\n")
                shown = {name: self.page(name) for name in chapters.names()}
                sys.stderr.write(build.build(self.folder, shown))
            results.write(found, self.folder.results)
            notes = (ChapterRecord.load(self.folder.record(name)).notes for name in chosen)
            sys.stderr.writelines(f"Note: {note}\n" for note in max(notes, key=len))

    @contextlib.contextmanager
    def opened(self) -> Iterator[None]:
        """Hold the folder for this run alone, and clear away what a killed run left."""
        folder = self.folder
        with explain_full_disk():
            stale.claim(folder, self._params, self._inputs)
            try:
                lock = FileLock(folder.private / "lock").acquire(blocking=False)
            except Timeout:
                raise StudyError(f"Another run is using {folder.root}.") from None
            with lock:
                self._clear_scratch()
                self._set_stale_aside()
                self._save_parameters()
                try:
                    with Executor(self._changed) as self._executor:
                        yield
                finally:
                    self._clear_scratch()

    def execute(self, names: Sequence[str], summarised: Path | None = None) -> None:
        """Execute chapters, and stop at a failure. Summaries read ``summarised`` if it is given."""
        if not names:
            return
        cores = self._session.worker_count
        together = min(self._params.side_by_side, cores, len(names))
        session = replace(self._session, workers=str(cores // together))
        session = replace(session, results=str(summarised or session.results))
        with ThreadPool(together) as pool, Bars(self.folder) as bars:
            list(pool.imap_unordered(lambda name: self._chapter(name, session, bars), names))

    def results(self) -> pd.DataFrame:
        """The rows of every finished chapter, and the privacy spent on each dataset.

        That is the folder's whole account, and the seeded fits that those chapters now use; and
        for a user's data, their ledger's total.
        """
        paths = (self.folder.record(name) for name in chapters.names() if self.finished(name))
        records = [ChapterRecord.load(path) for path in paths]
        account = Account(self.folder).read()
        rows = _privacy_spent([*(record.spent for record in records), account])
        if self._sensitive:
            self.budget.add(account.get(OWN, {}))
            if entries := len(self.budget.entries()):
                total = self.budget.spent()
                rows += _rows(
                    OWN,
                    ledger_entries=entries,
                    ledger_epsilon=total.epsilon,
                    ledger_delta=total.delta,
                )
        spent = results.tidy(rows, chapter=TOTALS)
        return results.combine([*(record.rows for record in records), spent])

    def finished(self, name: str) -> bool:
        """Whether the folder holds the chapter's page."""
        return self.folder.page(name).exists()

    def page(self, name: str) -> bytes:
        """The chapter's page, as a notebook file."""
        if self.finished(name):
            return self.folder.page(name).read_bytes()
        return pages.to_bytes(pages.notice(name, "This chapter was not part of this run."))

    def _chapter(self, name: str, session: Session, bars: Bars) -> None:
        self.folder.page(name).unlink(missing_ok=True)
        record = self.folder.record(name)
        ChapterRecord(basis=self._basis, models=ChapterRecord.load(record).models).save(record)
        try:
            with bars.chapter(name) as cell_done:
                executed = self._executor.execute(name, session, cell_done)
            page = pages.page(executed, self._changed, self._sensitive)
        except Unsupported as error:
            if self._params.asks and name == chapters.OWN_QUESTION:
                raise
            reason = disclosure.protect_text(str(error)) if self._sensitive else str(error)
            tqdm.write(f"{name} is left out: {reason}", file=sys.stderr)
            page = pages.notice(name, f"These records cannot support this chapter. {reason}")
            replace(ChapterRecord.load(record), rows=results.tidy([])).save(record)
        content = pages.to_bytes(page)
        if self._sensitive:
            content = pages.without_path(content, self._changed["data"])
        write_atomically(self.folder.page(name), content)

    def _save_parameters(self) -> None:
        values = self._params.model_dump(mode="json") | self._changed
        content = yaml.safe_dump(values, sort_keys=False).encode()
        write_atomically(self.folder.private / "parameters.yml", content)

    def _set_stale_aside(self) -> None:
        """A chapter rests on the records, the cohorts, and the parameters that it declares."""
        self._basis = stale.basis(self._params, self.folder)
        watched = dict.fromkeys(self.folder.chapters(), stale.STUDY)
        watched |= {name: stale.STUDY | _declared(name) for name in chapters.names()}
        stale.set_aside(self.folder, self._basis, watched)

    def _clear_scratch(self) -> None:
        shutil.rmtree(self.folder.scratch, ignore_errors=True)
        for pattern in (PARTIAL, f"private/{PARTIAL}", f"private/*/{PARTIAL}"):
            for partial in self.folder.root.glob(pattern):
                partial.unlink()
        self.folder.create()


def choose(only: Sequence[str]) -> list[str]:
    """The named chapters in the book's order, or all of them."""
    known = chapters.names()
    for name in only:
        if name not in known:
            raise StudyError(f"There is no chapter {name}. {suggest(name, known)}")
    return [name for name in known if name in only or not only]


def _declared(name: str) -> set[str]:
    cells = (cell for cell in chapters.source(name).cells if "parameters" in chapters.tags(cell))
    return {parameter for cell in cells for parameter in pages.default_parameters(cell.source)}


def _privacy_spent(accounts: Sequence[Spent]) -> list[dict[str, Any]]:
    """Compose, for each dataset, the fits that have a finite guarantee. Each fit counts once."""
    spent: dict[str, dict[str, Any]] = defaultdict(dict)
    for account in accounts:
        for dataset, statements in account.items():
            spent[dataset] |= statements
    rows = []
    for dataset, statements in sorted(spent.items()):
        if finite := [each for each in statements.values() if each.epsilon < float("inf")]:
            total = privacy.total(finite)
            rows += _rows(
                dataset, private_fits=len(finite), total_epsilon=total.epsilon, delta=total.delta
            )
        if aimed := [each for each in finite if each.epsilon <= WEAK]:
            rows += _rows(
                dataset, strong_fits=len(aimed), strong_epsilon=privacy.total(aimed).epsilon
            )
    return rows


def _rows(dataset: str, **values: float) -> list[dict[str, Any]]:
    return [{"dataset": dataset, "metric": name, "value": value} for name, value in values.items()]
