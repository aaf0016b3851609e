"""A chapter's handle on its parameters, data, fits and outputs."""

import inspect
from collections.abc import Callable, Collection, Hashable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, Self, TypeVar

import pandas as pd
from matplotlib.figure import Figure

from ehrprep import sources
from ehrprep.errors import Unsupported
from ehrprep.presets import with_usual_care
from ehrprep.records import Records
from ehrstudy.book_files import PUBLISHED_RESULTS
from ehrstudy.errors import StudyError
from ehrstudy.parameters import Parameters
from ehrstudy.parameters.reading import validate
from ehrstudy.plots import DATASETS
from ehrstudy.privacy.budget import Budget
from ehrstudy.report import disclosure, results
from ehrstudy.study import display, stale
from ehrstudy.study.cache import Cache, Entry
from ehrstudy.study.grid import run_grid
from ehrstudy.study.session import OWN, Account, ChapterRecord, Session
from ehrstudy.workers import Job, Workers

T = TypeVar("T")
_IPYTHON_NAMES = {"In", "Out"}


class Study:
    """One chapter of a run.

    Whatever a chapter shows goes through ``say``, ``table``, ``figure`` and ``report``, which apply
    the disclosure rules to records that are not public. Their ``data`` argument is what the output
    was computed from: records, a cohort, a dataset's name, a list of those, or None if nothing.
    """

    def __init__(self, chapter: str, params: Parameters, session: Session) -> None:
        self.chapter = chapter
        self.params = params
        self._session = session
        self._folder = session.folder
        self._loaded: dict[str, Records] = {}
        self._protected = {OWN}
        self._budget = Budget(params.ledger, params.budget, params.data, say=lambda _: None)
        stale.claim(self._folder, params)
        basis = stale.basis(params, self._folder)
        if not session.results:  # a notebook on its own, where no run has looked for stale outputs
            others = dict.fromkeys(self._folder.chapters(), stale.RECORDS if params.data else ())
            stale.set_aside(self._folder, basis, {**others, chapter: basis})
        saved = ChapterRecord.load(self._folder.record(chapter)).models
        self._record = ChapterRecord(basis=basis, models=saved)

    @classmethod
    def open(cls, chapter: str, namespace: dict[str, Any]) -> Self:
        """Check the parameters in a notebook's ``globals()``. They are then ``study.params``.

        Call it straight after the parameters cell: every variable so far must be a parameter.
        """
        # Opened again, it finds the chapter's own variables too, and some have parameters' names.
        before = next((v.params for v in namespace.values() if isinstance(v, cls)), None)
        given = {
            name: value
            for name, value in namespace.items()
            if (name in before.model_fields_set if before else _is_variable(name, value))
        }
        return cls(chapter, validate(given), Session.current())

    @property
    def sensitive(self) -> bool:
        """Whether the chapter works on any records that are not public."""
        return self.params.data is not None or self._protected != {OWN}

    def records(self, name: str, **settings: Any) -> Records:
        """A built-in source, whatever ``data`` is. ``settings`` override the parameters' own."""
        settings = self.params.source_settings(name) | settings
        key = repr((name, settings))
        if key not in self._loaded:
            self._loaded[key] = sources.load(name, **settings)
        if not self._loaded[key].public:
            self._protected.add(name)
        return self._loaded[key]

    def datasets(self, names: Iterable[str]) -> list[Records]:
        """The named built-in sources, or the user's own records alone when ``data`` is set."""
        if self.params.data is None:
            return [self.records(name) for name in names]
        if isinstance(records := self.data(), Path):
            raise Unsupported("It needs a folder of records, and these data are one table.")
        return [records if self.params.care else with_usual_care(records)]

    def data(self) -> Records | Path:
        """The user's own records, or the path of her table."""
        from ehrprep.formats.folder import read

        if (path := Path(self.params.data or "").expanduser()).is_file():
            return path
        if OWN not in self._loaded:
            options = self.params.source_options()
            self._loaded[OWN] = read(path, self._folder.private / "records", options)
            self.note(self._loaded[OWN].skipped)
        return self._loaded[OWN]

    def note(self, notes: Iterable[object]) -> None:
        """Tell whoever runs the study, and not its readers: of unreadable lines, for instance."""
        self._record.notes = [*dict.fromkeys([*self._record.notes, *map(str, notes)])]

    def fit(self, function: Callable[..., T], /, **arguments: Any) -> T:
        """``function(**arguments)``, cached by the arguments' content and the function's code."""
        return self.grid(function, [arguments], function.__name__)[0]

    def grid(self, function: Callable[..., T], jobs: Iterable[Job], label: str = "fits") -> list[T]:
        """``function(**job)`` for each job, in order: cached, and in parallel.

        The function and its arguments may be defined in the notebook. A result whose
        ``statement`` is not None counts towards the privacy that the run spends. A job with a
        private ``model`` and its ``cohort`` is also held to the budget, and entered beforehand.
        """
        jobs, session = list(jobs), self._session
        workers = Workers(session.worker_count, session.scheduler or None, self.sensitive)
        cache = Cache(self._folder.private / "cache")
        progress = session.progress(self.chapter, label)
        entries = run_grid(function, jobs, cache, workers, self._budget, progress, self._charge)
        self._record.save(self._folder.record(self.chapter))
        return [entry.result for entry in entries]

    def save(self, name: str, fitted: Any, data: Any) -> str:
        """Save a model for ``ehrstudy predict``, and return its path inside the run's folder.

        Fitted to records that are not public, it goes inside ``private/`` unless it carries a
        finite privacy guarantee.
        """
        from ehrstudy import saved

        statement = getattr(fitted, "statement", None)
        shared = (statement and statement.guarantees) or not self._protects(data)
        folder = self._folder.model_folders[0 if shared else 1] / name
        place = folder.relative_to(self._folder.root).as_posix()
        self._record.models.add(place)
        self._record.save(self._folder.record(self.chapter))
        self._folder.replace_folder(folder, lambda draft: saved.save(fitted, draft))
        return place

    def count(self, count: float, data: Any) -> str:
        """A count of patients, events or rows, spelled for prose."""
        if not self._protects(data):
            return f"{count:,.0f}"
        return disclosure.count_in_words(count)

    def share(self, part: float, whole: float, data: Any) -> float:
        """``part / whole`` for two counts.

        For records that are not public it is rounded to a whole percent, and is NaN where it would
        give a small count away.
        """
        if self._protects(data):
            return disclosure.share(part, whole)
        return part / whole if whole else float("nan")

    def say(self, markdown: str) -> None:
        """Show computed CommonMark. Pass labels from the data through ``display.text``."""
        if self.sensitive:
            markdown = display.without_links(disclosure.protect_text(markdown))
        display.show_prose(markdown)

    def table(
        self,
        table: pd.DataFrame,
        caption: str,
        *,
        data: Any,
        counts: Collection[Hashable] | None = None,
        formats: Mapping[Hashable, str] | None = None,
        digits: int = 3,
    ) -> None:
        """Show a table under a caption that names its data.

        ``counts`` names the columns that count patients, events or rows: by default, all that hold
        integers. ``formats`` maps columns to format specifications, such as ``".1%"``.
        """
        caption = self._caption(caption, data)
        if self._protects(data):
            if counts is None:
                counts = disclosure.count_columns(table)
            table = disclosure.protect_table(table, counts)
            caption = f"{caption} {disclosure.NOTE}"
        display.show_table(table, caption, formats or {}, digits)

    def figure(
        self, figure: Figure, caption: str, *, alt: str, data: Any, per_patient: bool = False
    ) -> None:
        """Show a figure, one a cell, over a caption that names its data.

        A ``per_patient`` figure, whose marks stand for single patients, needs public records.
        """
        if per_patient and self._protects(data):
            self.say("*This figure shows single patients, so it is withheld for these records.*")
        else:
            display.show_figure(figure, self._caption(caption, data), alt)

    def report(self, rows: results.Rows, **shared: Any) -> pd.DataFrame:
        """Add rows to ``results.csv``, and return them as they may be shown.

        ``shared`` values go into every row. Give each its ``patients`` and ``events``.
        """
        table = results.tidy(rows, **shared, chapter=self.chapter)
        if table.duplicated(results.KEYS).any():
            raise StudyError("Two results have the same keys; tell them apart by their group.")
        protected = table["dataset"].isin(self._protected)
        parts = [table[~protected], disclosure.protect_results(table[protected])]
        table = pd.concat(parts).sort_index().reset_index(drop=True)
        self._record.rows = results.combine([self._record.rows, table[results.COLUMNS]])
        return table

    def results(self) -> pd.DataFrame:
        """All results: this run's under ``ehrstudy run``, and otherwise the published ones."""
        return results.read(Path(self._session.results or PUBLISHED_RESULTS))

    def close(self) -> None:
        """Hand the chapter's results to the run. Under validation, check them as well."""
        self._record.save(self._folder.record(self.chapter))
        if self._session.expected:
            stored = results.read(Path(self._session.expected))
            lines = results.differences(self._record.rows, stored[stored.chapter == self.chapter])
            if lines:
                raise StudyError("\n  ".join(["The results differ from the stored ones:", *lines]))

    def _charge(self, job: Job, entry: Entry) -> None:
        if (statement := getattr(entry.result, "statement", None)) is not None:
            dataset = next((v.name for v in job.values() if _is_dataset(v)), "unnamed")
            self._record.spent.setdefault(dataset, {})[entry.fit_id] = statement
            Account(self._folder).add({dataset: {entry.fit_id: statement}})
            self._budget.add({entry.fit_id: statement})

    def _protects(self, data: Any) -> bool:
        return any(
            item in self._protected if isinstance(item, str) else not item.public
            for item in _listed(data)
        )

    def _caption(self, caption: str, data: Any) -> str:
        names = dict.fromkeys(
            item if isinstance(item, str) else item.name for item in _listed(data)
        )
        labels = ", ".join(DATASETS.get(name, name) for name in names)
        return f"{caption} Data: {labels}." if names else caption


def _is_variable(name: str, value: Any) -> bool:
    hidden = name.startswith(("_", "@")) or name in _IPYTHON_NAMES
    return not (hidden or callable(value) or inspect.ismodule(value))


def _is_dataset(value: Any) -> bool:
    return (
        not isinstance(value, pd.DataFrame) and hasattr(value, "name") and hasattr(value, "public")
    )


def _listed(data: Any) -> Sequence[Any]:
    if data is None:
        return []
    return [data] if isinstance(data, str) or _is_dataset(data) else list(data)
