"""Rewrite the findings in README.md from notebooks/results.csv."""

import re
import textwrap

import pandas as pd

from ehrstudy.book_files import PUBLISHED_RESULTS, SOURCE
from ehrstudy.report import results
from tools.chapter import definitions

README = SOURCE / "README.md"
START, END = "<!-- findings: written by `python -m tools.readme` -->", "<!-- end of findings -->"


def findings(found: pd.DataFrame) -> str:
    """The front page's findings as Markdown: each answer with its link, and then their table."""
    page, blocks = definitions("index"), []
    for questions, table in (
        (page.SURVIVAL_FINDINGS, page.survival_table(found)),
        (page.PRIVACY_FINDINGS, page.privacy_table(found)),
    ):
        for question, answer_from, chapter in questions:
            if answer := answer_from(found):
                item = f"**{question}** {answer} [Chapter](notebooks/{chapter}.ipynb)"
                blocks.append(textwrap.fill(item, 100, break_on_hyphens=False))
        if len(table):
            blocks.append(_markdown(table.reset_index()))
    return "\n\n".join(blocks)


def _markdown(table: pd.DataFrame) -> str:
    cells = table.map(lambda it: it if isinstance(it, str) else "" if pd.isna(it) else f"{it:,}")
    lines = [table.columns, ["---"] * table.shape[1], *cells.to_numpy()]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def updated(readme: str) -> str:
    """The text with the published findings between its markers."""
    before, _, after = re.split(f"{re.escape(START)}|{re.escape(END)}", readme)
    return "\n\n".join([before + START, findings(results.read(PUBLISHED_RESULTS)), END + after])


def rewrite() -> None:
    """Update the file."""
    README.write_text(updated(README.read_text("utf-8")), "utf-8")


if __name__ == "__main__":
    rewrite()
