"""Execute the published study and store its notebooks and results in the repository."""

import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

from ehrprep.errors import DataError
from ehrstudy.book_files import PUBLISHED_RESULTS
from ehrstudy.errors import StudyError
from ehrstudy.parameters.reading import read
from ehrstudy.report import results
from ehrstudy.study.book import chapters, pages
from ehrstudy.study.runner.execute import Executor
from ehrstudy.study.runner.run import TOTALS, Run, choose
from ehrstudy.study.session import Session
from ehrstudy.writing import write_atomically
from tools import readme


def publish(only: Sequence[str], out: Path) -> None:
    """Publish some chapters and lessons, or all, and then the pages that summarise them.

    The privacy totals cover every chapter, so they change only when ``out`` holds them all.
    """
    named = bool(only)
    lessons = [name for name in chapters.lessons() if name in only or not only]
    for name in lessons:
        _store_lesson(name)
    only = [name for name in only if name not in lessons]
    if named and not only:
        return
    run = Run(read("published"), out)
    order = chapters.names()
    summaries = [name for name in order if name in chapters.SUMMARIES]
    chosen = [name for name in choose(only) if name not in summaries]
    with run.opened():
        run.execute(chosen)
        whole = all(run.finished(name) for name in order if name not in summaries)
        replaced = [*chosen, TOTALS] if whole else chosen
        old = results.read(PUBLISHED_RESULTS) if PUBLISHED_RESULTS.exists() else results.tidy([])
        new = run.results()
        rows = results.combine([old[~old.chapter.isin(replaced)], new[new.chapter.isin(replaced)]])
        results.write(
            results.combine(rows[rows.chapter == name] for name in [*order, TOTALS]),
            PUBLISHED_RESULTS,
        )
        _store(run, chosen)
        run.execute(summaries, PUBLISHED_RESULTS)
        _store(run, summaries)


def _store_lesson(name: str) -> None:
    with tempfile.TemporaryDirectory() as empty:
        session = Session(run=empty)
        session.folder.create()
        session.folder.notebook(name).parent.mkdir(parents=True)
        with Executor({}) as executor:
            executed = executor.execute(name, session, lambda: None)
    page = pages.to_bytes(pages.page(executed, {}, sensitive=False))
    write_atomically(PUBLISHED_RESULTS.parent / f"{name}.ipynb", page)


def _store(run: Run, names: Sequence[str]) -> None:
    for name in names:
        write_atomically(PUBLISHED_RESULTS.with_name(f"{name}.ipynb"), run.page(name))


if __name__ == "__main__":
    try:
        publish(sys.argv[1:], Path("runs", "published"))
        if readme.README.exists():
            readme.rewrite()
    except (StudyError, DataError, OSError) as error:
        sys.exit(f"Error: {error}")
