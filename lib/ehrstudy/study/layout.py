"""Where a run keeps its files, and how they are written."""

import contextlib
import os
import tempfile
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path

from ehrstudy.errors import StudyError
from ehrstudy.writing import explain_full_disk

ELSEWHERE = "Choose another folder with --out, or for a single notebook with EHRSTUDY_RUN."
MARKER = "ehrstudy-run"


@dataclass(frozen=True)
class RunFolder:
    """A run's folder. Everything outside ``private/`` is written to be shared."""

    root: Path

    @property
    def private(self) -> Path:
        return self.root / "private"

    @property
    def book(self) -> Path:
        return self.root / "book"

    @property
    def results(self) -> Path:
        return self.root / "results.csv"

    @property
    def scratch(self) -> Path:
        """Temporary files, which may hold patient data."""
        return self.private / "scratch"

    @property
    def stale(self) -> Path:
        """Outputs that no longer answer the run's question."""
        return self.private / "stale"

    @property
    def model_folders(self) -> tuple[Path, Path]:
        """Where models are saved: those that may be shared, and the others."""
        return self.root / "models", self.private / "models"

    def chapters(self) -> list[str]:
        """The chapters that have left a record or a page."""
        paths = [*self.private.glob("chapters/*.pickle"), *self.private.glob("pages/*.ipynb")]
        return sorted({path.stem for path in paths})

    def page(self, chapter: str) -> Path:
        """A finished chapter as the book shows it."""
        return self.private / "pages" / f"{chapter}.ipynb"

    def notebook(self, chapter: str) -> Path:
        """A chapter as it was executed."""
        return self.private / "notebooks" / f"{chapter}.ipynb"

    def record(self, chapter: str) -> Path:
        """What a finished chapter reported and spent."""
        return self.private / "chapters" / f"{chapter}.pickle"

    def progress(self, chapter: str) -> Path:
        """One line on how far a chapter's current grid has come."""
        return self.scratch / f"{chapter}.progress"

    def create(self, inputs: Iterable[Path] = ()) -> None:
        """Make and mark the folder, with ``private/`` closed to other users.

        Raises ``StudyError``, having touched nothing, if a run would replace one of its ``inputs``
        or anything that no run wrote.
        """
        self._check(inputs)
        if not self.private.exists():  # it appears with its marker, or not at all
            self.root.mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryDirectory(prefix=".new-", dir=self.root) as draft:
                Path(draft, MARKER).touch()
                with contextlib.suppress(OSError):  # another notebook has just made it
                    Path(draft).rename(self.private)
        (self.private / MARKER).touch()
        self.private.chmod(0o700)
        self.scratch.mkdir(exist_ok=True)

    def _check(self, inputs: Iterable[Path]) -> None:
        replaced = [self.private, self.book, self.results, *self.model_folders, self.scratch]
        taken = [path for path in replaced if os.path.lexists(path)]
        for path in taken:
            if path.is_symlink():
                raise StudyError(f"{path} is a link, which a run will not follow. {ELSEWHERE}")
        if taken and not self._is_a_runs():
            raise StudyError(
                f"{self.root} is not a run's folder, and its {taken[0].name} would be replaced. "
                f"{ELSEWHERE}"
            )
        places = {path.resolve(): path.name for path in replaced}
        for given in inputs:
            for path in (given.resolve(), given.parent.resolve() / given.name):
                if inside := next((places[p] for p in (path, *path.parents) if p in places), None):
                    raise StudyError(
                        f"The data, the ledger or the parameter file lie in the run's {inside}, "
                        f"which would be replaced. Move them. {ELSEWHERE}"
                    )

    def _is_a_runs(self) -> bool:
        """The first release wrote no marker, but its pickles begin by naming its modules."""
        if (self.private / MARKER).is_file() or self._holds("chapters/*", b"ehrstudy.session"):
            return True
        if any(map(Path.exists, (self.book, self.results, *self.model_folders))):
            return False
        # It may also have stopped before any chapter recorded a thing.
        begun = {path.name for path in self.private.glob("*")} - {"lock", "records"}
        return self._holds("cache/*", b"ehrstudy.cache") or (
            begun - {"parameters.yml"} == {"scratch"}
            and self.private.stat().st_mode & 0o777 == 0o700
            and not any(self.scratch.glob("*"))
        )

    def _holds(self, pattern: str, sign: bytes) -> bool:
        for path in filter(Path.is_file, self.private.glob(pattern)):
            with path.open("rb") as file:
                if sign in file.read(100):
                    return True
        return False

    def replace_folder(self, target: Path, fill: Callable[[Path], object]) -> None:
        """Have ``fill`` make a new folder inside ``private/``, then move it to ``target`` whole."""
        with explain_full_disk(), tempfile.TemporaryDirectory(dir=self.scratch) as scratch:
            draft = Path(scratch, "new")
            fill(draft)
            target.parent.mkdir(parents=True, exist_ok=True)
            if target.exists():
                target.rename(Path(scratch, "old"))
            draft.rename(target)
