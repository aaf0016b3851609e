"""Put the book's sources into the wheel, so that `ehrstudy run` works in any folder."""

import runpy
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class BookSources(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        if version == "editable":  # reads them from the clone
            return
        root = Path(self.root)
        files = runpy.run_path(str(root / "lib" / "ehrstudy" / "book_files.py"))
        for path in files["sources"](root):
            target = Path("ehrstudy", files["PACKAGED"], path)
            build_data["force_include"][str(root / path)] = target.as_posix()
