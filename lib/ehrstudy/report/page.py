"""``ehrstudy evaluate``: a page and its results, from the report chapter or from noised counts."""

import html
import math
import re
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click
import pandas as pd
from markdown_it import MarkdownIt

from ehrprep.errors import Skipped
from ehrprep.files.scratch import scratch_folder
from ehrstudy.errors import StudyError
from ehrstudy.parameters import Parameters
from ehrstudy.privacy.statement import page, rounded_up, text
from ehrstudy.report import disclosure, results
from ehrstudy.writing import write_atomically

if TYPE_CHECKING:
    from ehrstudy.evaluation import PrivateEvaluation

Report = tuple[list[str], pd.DataFrame]  # pieces of HTML, and the rows of results.csv

CHAPTER, BOOK_ONLY = "report", "book-only"
_markdown = MarkdownIt("commonmark", {"html": False}).enable("table").render
_HEAD = """<!DOCTYPE html>
<html lang="en"><head><meta charset="utf-8"><meta name="generator" content="ehrstudy">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>Validation report</title>"""
_OPENING = """\
# Validation report

**{privacy}** for the patients scored in it, at epsilon {epsilon} and delta {delta:.2g}, and so is
`results.csv`.

**{model}.** {about}

Every figure comes from counts with noise added, and its 95% interval covers that noise as well as
the sampling of patients. A group too small to tell from the noise is left out. {remarks}

Nothing exact is shown, so this page does not say who was dropped, how the predictors differ from
the training patients', or whether these are those patients. If they are, it flatters the model.

## Discrimination and calibration

AUROC is the chance that a patient with the event has a higher risk than one without, and
concordance that the earlier of two events had the higher risk; a coin scores 0.5. The Brier score
is the risks' mean squared error, and the scaled one is the share of it saved over one risk for all.
Expected over observed is 1 when the model predicts as many events as happen. A slope under 1 means
that its risks are too extreme.
"""
_CURVES = """\
Each point is a band of risk. On the left, a calibrated model follows the diagonal. On the right,
acting on the model is worthwhile where its net benefit is above zero and that of treating everyone.
"""


def require_room(params: Parameters, model: Path, data: Path, out: Path) -> None:
    """Refuse an ``out`` where the report would replace anything but an earlier one."""
    page, table = out / "report.html", out / "results.csv"
    paths = {name: Path(path) for name, path in _paths(params, model, data).items()}
    if any(out.resolve().is_relative_to(path) for path in paths.values()):
        raise StudyError("Write the report outside the model and the data.")
    ours = page.is_file() and page.read_bytes().startswith(_HEAD.encode())
    if (
        out.is_file()
        or paths["data"] == table.resolve()
        or (not ours and (page.exists() or table.exists()))
    ):
        raise StudyError(f"{out} holds files that are not a report's. Choose another with --out.")


def write(report: Report, out: Path) -> None:
    """Write ``report.html``, which needs no other file, and ``results.csv`` into ``out``."""
    style = Path(__file__).with_suffix(".css").read_text("utf-8")
    parts = [_HEAD, f"<style>{style}</style></head><body>", *report[0], "</body></html>\n"]
    write_atomically(out / "report.html", "\n".join(parts).encode())
    results.write(report[1], out / "results.csv")


def exact(params: Parameters, model: Path, data: Path) -> Report:
    """Execute the report chapter."""
    from ehrstudy.study.book import chapters, pages
    from ehrstudy.study.runner.execute import ChapterFailed, Executor
    from ehrstudy.study.runner.progress import Bars
    from ehrstudy.study.session import ChapterRecord, Session

    changed = params.model_dump(mode="json", exclude_unset=True) | _paths(params, model, data)
    with scratch_folder() as work:
        session = Session(run=str(work), results=str(Path(work, "results.csv")))
        session.folder.create()
        try:
            bars = Bars(session.folder)
            with Executor(changed) as executor, bars, bars.chapter(CHAPTER) as cell_done:
                executed = executor.execute(CHAPTER, session, cell_done)
        except ChapterFailed as error:
            raise StudyError(error.cause) from None
        record = ChapterRecord.load(session.folder.record(CHAPTER))
    for note in record.notes:
        click.echo(note)
    cells = pages.page(executed, {}, sensitive=True).cells
    shown = (cell for cell in cells if BOOK_ONLY not in chapters.tags(cell))
    parts = [part for cell in shown for part in _cell_html(cell)]
    return parts, _with_guarantee(record.rows, {"epsilon": math.inf})


def _with_guarantee(rows: pd.DataFrame, spent: dict[str, float]) -> pd.DataFrame:
    """A report's results, headed by what the evaluation ``spent`` and by the model's epsilon.

    The column ``epsilon`` becomes the evaluation's, so that no exact row looks private.
    """
    values = {f"evaluation_{name}": value for name, value in spent.items()}
    values["model_epsilon"] = rows.epsilon.max()
    heading = results.tidy(
        [{"metric": metric, "value": value} for metric, value in values.items()],
        chapter=CHAPTER,
        dataset=next(iter(rows.dataset), ""),
    )
    return results.combine([heading, rows[results.COLUMNS]]).assign(epsilon=spent["epsilon"])


def private(params: Parameters, model: Path, data: Path) -> Report:
    """Evaluate under ``params.epsilon``. The page is made from the noised result alone."""
    from ehrprep.formats.reading import read
    from ehrstudy.evaluation import evaluate
    from ehrstudy.saved import load

    fitted, options = load(model), params.source_options()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", Skipped)
        given = read(data, options) if data.is_dir() else data
        asked = params.question(fitted.question_)
        cohort = fitted.cohort(given, asked, options=options, exact=False)
    settings = params.model_dump(include={"groups", "resamples", "seed", "epsilon", "delta"})
    found = evaluate(fitted, cohort, horizons=params.horizons or None, **settings)
    for line in found.reading.lines() if found.reading else ():
        click.echo(line)
    click.echo(f"The guarantee is for {found.unit}.")
    rows = disclosure.protect_results(results.tidy(found.table, chapter=CHAPTER))
    spent = {"epsilon": found.statement.epsilon, "delta": found.statement.delta}
    return list(_private_html(found, rows)), _with_guarantee(rows, spent)


def _private_html(found: "PrivateEvaluation", rows: pd.DataFrame) -> Iterator[str]:
    from ehrstudy import plots
    from ehrstudy.evaluation.private import METRICS
    from ehrstudy.evaluation.scores import named_at

    spent = {"epsilon": rounded_up(found.statement.epsilon), "delta": found.statement.delta}
    model = {"model": plots.spelled("model", found.model.name), "about": text(found.model.about())}
    remarks = " ".join(found.remarks)
    yield _markdown(_OPENING.format(**model, **spent, privacy=found.privacy, remarks=remarks))
    if found.reading:
        yield _markdown("\n".join(f"- {text(line)}" for line in found.reading.lines()))
    for position, horizon in enumerate(found.horizons or [""]):
        named = {named_at(each, found.horizons, position): each for each in METRICS}
        if horizon:
            yield _markdown(f"### By {text(horizon)}")
        yield _table(rows, named)
    if found.horizons:  # concordance counts the events after the horizons too
        yield _markdown("### Over all follow-up")
        yield _table(rows, {"concordance": "concordance"})
    if len(found.curves()):
        yield _markdown(f"## Curves\n\n{_CURVES}") + found.picture()
    yield _markdown(
        re.sub("(?m)^#", "##", page(found.statement, found.model, "report", found.unit))
    )


def _table(rows: pd.DataFrame, metrics: dict[str, str]) -> str:
    """The scores of each group. ``metrics`` maps their names in results.csv to the plain ones."""
    from ehrstudy import plots, tables

    headings = {name: plots.spelled("metric", metric) for name, metric in metrics.items()}
    table = tables.pivot(rows, ["group"], spec=tables.AS_REPORTED, headings=headings, counts=True)
    table = table.reset_index().astype(object)
    cells = table.where(table.notna(), "").to_html(index=False, border=0)
    return f'<div class="study-table" tabindex="0">{cells}</div>'


def _cell_html(cell: Any) -> Iterator[str]:
    if cell.cell_type == "markdown":
        yield _markdown(cell.source)
        return
    for shown in (output.data for output in cell.outputs):
        if "image/png" in shown:
            alt, png = html.escape(shown["text/plain"]), shown["image/png"]
            yield f'<img alt="{alt}" src="data:image/png;base64,{png}">'
        else:
            yield shown.get("text/html") or _markdown(shown["text/markdown"])


def _paths(params: Parameters, model: Path, data: Path) -> dict[str, str]:
    return params.model_copy(update={"saved_model": model, "data": data}).paths()
