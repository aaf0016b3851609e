"""The section of a report that shows the model's own hazard or odds ratios."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import pandas as pd

from ehrstudy.estimator import Estimator
from ehrstudy.estimator.summary import Summary
from ehrstudy.privacy.statement import text
from ehrstudy.report.parts import CaptionedFigure, CaptionedTable, Part, Prose

_MOST_TERMS = 60  # of a larger model, only the strongest inputs are shown
_RATIOS = ["ratio", "low", "high"]


def to_share(model: Estimator, smallest: int) -> Summary:
    """A model's summary, rounded, without what rests on under ``smallest`` training patients."""
    summary, population = model.summary(), model.population_
    is_private = model.statement and model.statement.guarantees
    fewest_rows = (smallest - 1) * population.most_rows + 0.5  # that so many patients must have
    least_share = 0 if is_private else fewest_rows / max(population.size, 1)

    def shown(rows: pd.DataFrame) -> pd.DataFrame:
        rows = rows[~(rows.share < least_share)]
        return rows.assign(**rows[_RATIOS].map(lambda ratio: float(f"{ratio:.4g}")))

    summary = replace(summary, table=shown(summary.table), curves=shown(summary.curves))
    return summary.strongest() if len(summary.table) > _MOST_TERMS else summary


def rows(summary: Summary) -> Iterator[dict[str, Any]]:
    """Its terms and the points of its curves, as rows of results.csv."""
    metric = summary.measure.lower().replace(" ", "_")
    for row in summary.table.itertuples():
        setting = f"term={row.term}; value={row.value}; reference={row.reference}"
        yield {"metric": metric, "setting": setting, **_numbers(row)}
    for row in summary.curves.itertuples():
        setting = f"predictor={row.input}; value={row.number:.10g}"
        yield {"metric": f"{metric}_curve", "setting": setting, **_numbers(row)}


def _numbers(row: Any) -> dict[str, float]:
    return {"value": row.ratio, "low": row.low, "high": row.high}


def section(summary: Summary) -> Iterator[Part]:
    """What the model is, whoever it is scored on."""
    if summary.table.empty:
        yield Prose("No input was common enough in training for its effect to be shown.")
        return
    yield Prose(
        "These ratios are the model's own, from the patients that it was fitted to. They are "
        f"associations, and not the effects of changing an input. {text(' '.join(summary.notes))}"
    )
    caption = f"{summary.measure}s of the strongest inputs."
    alt = f"{summary.measure}s on a logarithmic axis, with a line at 1."
    yield CaptionedFigure(summary.plot(), caption, alt, name="effects")
    yield CaptionedTable(summary.shown(), f"{summary.measure}s of the model's terms.")
