"""Rewrite the findings in README.md from notebooks/results.csv."""

import re
import textwrap

from ehrstudy.book_files import PUBLISHED_RESULTS, SOURCE
from ehrstudy.report import results
from tools.chapter import definitions

README = SOURCE / "README.md"
START, END = "<!-- findings: written by `python -m tools.readme` -->", "<!-- end of findings -->"


def updated(readme: str) -> str:
    """The text with the published findings between its markers."""
    paragraphs = definitions("index").findings(results.read(PUBLISHED_RESULTS)).split("\n\n")
    items = (textwrap.fill(f"- {each}", 100, subsequent_indent="  ") for each in paragraphs)
    before, _, after = re.split(f"{re.escape(START)}|{re.escape(END)}", readme)
    return "\n".join([before + START, *items, END + after])


def rewrite() -> None:
    """Update the file."""
    README.write_text(updated(README.read_text("utf-8")), "utf-8")


if __name__ == "__main__":
    rewrite()
