"""Numbers, horizons and lists as a report's sentences spell them."""

import math
import re
from collections.abc import Iterable, Sequence
from typing import Any

from ehrstudy import tables
from ehrstudy.privacy.statement import text
from ehrstudy.report.findings import AnyEvaluation
from ehrstudy.report.parts import Prose

_UNITS = {"h": "hours", "d": "days", "w": "weeks", "m": "months", "y": "years"}
_MOST_LISTED = 8


def percent(share: float) -> str:
    """A share as a percentage with up to three significant digits."""
    return f"{float(f'{100 * share:.3g}'):zg}%"


def score(row: Any) -> str:
    """A row's value with its 95% interval, as the tables of scores show it."""
    return tables.interval(row, tables.AS_REPORTED)


def percentages(row: Any) -> str:
    """A share with its 95% interval, as percentages."""
    interval = "" if math.isnan(row.low) else f" ({percent(row.low)} to {percent(row.high)})"
    return percent(row.value) + interval


def without_counts(remark: str) -> str:
    """An evaluation's remark without the exact count of rows that a command prints with it."""
    return re.sub(r"^Rows with notes: .*", "Some rows are unlike the training rows.", remark)


def inline(row: Any) -> str:
    """A score with fewer digits and no brackets, for a sentence that puts it in brackets."""
    if row.metric.endswith("_difference"):
        cell = tables.interval(row, "+.3f")
    else:
        cell = tables.interval(row, ".2f", bound=0.5 if row.metric == "auroc" else 1.0)
    return cell.replace(" (", ", 95% interval ").removesuffix(")")


def listed(names: Sequence[str]) -> str:
    """Names from the data as Markdown: "a, b and c"."""
    shown = [text(name) for name in names[:_MOST_LISTED]]
    if len(names) > _MOST_LISTED:
        shown.append("others")
    return " and ".join(filter(None, [", ".join(shown[:-1]), *shown[-1:]]))


def bullets(lines: Iterable[str]) -> Prose:
    """A list of lines that are already Markdown."""
    return Prose("\n".join(f"- {line}" for line in lines))


def time_unit(evaluation: AnyEvaluation) -> str:
    """The unit of the evaluation's times, such as "years" or "the unit of the column os"."""
    column = evaluation.model.question_.unit_column
    if column is None:
        return "years"
    words = re.findall("[a-z]+", column.lower())
    units = [unit for unit in _UNITS.values() if unit in words]
    return units[0] if len(units) == 1 else f"the unit of the column {column}"


def horizon(evaluation: AnyEvaluation, name: str) -> str:
    """A named horizon in plain text, such as "5 years"."""
    if match := re.fullmatch(r"([\d.]+) ?([hdwmy])", name):
        number, unit = match[1], _UNITS[match[2]]
    elif re.fullmatch(r"[\d.]+", name):
        number, unit = name, time_unit(evaluation)
    else:
        return name
    if unit not in _UNITS.values():
        return f"{number} (in {unit})"
    return f"{number} {unit.removesuffix('s') if number == '1' else unit}"


def outcome(evaluation: AnyEvaluation) -> str:
    """What is predicted, in plain text, such as "relapse (column status) within 5 years"."""
    model = evaluation.model
    asked = model.question_
    column, values = asked.event or asked.label, " or ".join(asked.outcome or [])
    named = values or column or model.task_.replace("_", " ")
    if column and values:
        named = f"{column} = {values}"
    if not evaluation.horizons:
        return named
    since = f" of {asked.entry}" if asked.entry else ""
    return f"{named} within {horizon(evaluation, next(iter(evaluation.horizons)))}{since}"
