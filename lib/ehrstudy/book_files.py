"""The files that make the book. The wheel's build reads this module, so it imports no others."""

import os
from pathlib import Path

PACKAGED = "_book"
PATTERNS = (
    "_config.yml",
    "_toc.yml",
    "_static/*",
    "references.bib",
    "docs/**/*.md",
    "notebooks/*.py",
    "notebooks/lessons/*.py",
    "notebooks/lessons/*.ipynb",
    "notebooks/results.csv",
    "params/*.yml",
)

_PACKAGE = Path(__file__).parent
# A wheel carries the files inside the package. In a clone they are at the top of the repository.
_OURS = _PACKAGE / PACKAGED if (_PACKAGE / PACKAGED).is_dir() else _PACKAGE.parents[1]
SOURCE = Path(os.environ.get("EHRSTUDY_BOOK") or _OURS).absolute()
PUBLISHED_RESULTS = SOURCE / "notebooks" / "results.csv"


def sources(root: Path) -> list[Path]:
    """The book's files under ``root``, relative to it. Executed chapters are not among them."""
    return sorted(path.relative_to(root) for pattern in PATTERNS for path in root.glob(pattern))
