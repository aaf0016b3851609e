"""What may be shown of records that are not public.

A count under 11 is withheld. Every other count is rounded to a multiple of 20, so the difference
of two shown counts is 0 or at least 20 and gives no small count away. A statistic is withheld when
it rests on fewer than 11 patients, events or patients without the event.

A validation report may set another ``smallest`` count than 11.
"""

import re
from collections.abc import Collection, Hashable, Iterable
from functools import partial

import numpy as np
import pandas as pd

from ehrstudy.report import results

SMALLEST = 11
SMALL = f"fewer than {SMALLEST}"

_SHARE_OF_EVENTS = "sensitivity|flagged"  # metrics whose value times the events is a count
_COUNTED = r"(?:\w+ )?(?:patient|event|death|stay|row|window|month|record|person|people)s?\b"
_SMALL_COUNT = re.compile(
    rf"(?<![\w.,-])(?<!least )(?<!than )(?<!under )(?<!needs )(?:10|[1-9]) (?={_COUNTED})"
)


def step(smallest: int) -> int:
    """What counts are rounded to: the first of 5, 10, 20, 30 and so on that is not too small."""
    return 5 if smallest <= 5 else 10 * -(-smallest // 10)


def note(smallest: int) -> str:
    """The sentence that says how a table is protected."""
    return (
        f"Counts are rounded to {step(smallest)}; what rests on fewer than {smallest} patients or "
        "events is withheld."
    )


STEP, NOTE = step(SMALLEST), note(SMALLEST)


def rounded(count: float, smallest: int = SMALLEST) -> float:
    """A count as it may be shown, or NaN if it may not. If ``smallest`` is 0, it is exact."""
    if not smallest:
        return float(count)
    unit = step(smallest)
    return float(unit * max(np.floor(count / unit + 0.5), 1)) if count >= smallest else np.nan


def count_in_words(count: float, smallest: int = SMALLEST) -> str:
    """A count as it may be shown in prose: "about 40", or "fewer than 11"."""
    if not smallest:
        return f"{count:,.0f}"
    shown = rounded(count, smallest)
    return f"fewer than {smallest}" if np.isnan(shown) else f"about {shown:,.0f}"


def share(part: float, whole: float) -> float:
    """``part / whole`` to the nearest percent, or NaN if the part or the rest is small."""
    return round(part / whole, 2) if min(part, whole - part) >= SMALLEST else np.nan


def cuts(events: np.ndarray, times: Iterable[float]) -> list[float]:
    """The ``times`` at which a curve may show how many of the ``events`` (times too) have come.

    No small count lies before the first, between two, or after the last. Where not all can stay,
    those given first do. The result is sorted.
    """
    events, kept = np.sort(events), list[float]()
    for time in times:
        tried = sorted([*kept, time])
        *steps, remaining = np.diff([0, *np.searchsorted(events, tried, "right"), len(events)])
        if min(steps) >= SMALLEST and not _any_small(remaining):
            kept = tried
    return kept


def _any_small(*differences: float) -> bool:
    """Whether any of these differences of counts rounds to a number from 1 to 10."""
    return any(0.5 <= abs(difference) < SMALLEST - 0.5 for difference in differences)


def protect_text(text: str) -> str:
    """Reword phrases such as "3 events", which explanations of a missing estimate tend to hold."""
    return _SMALL_COUNT.sub(f"{SMALL} ", text)


def count_columns(table: pd.DataFrame) -> list[Hashable]:
    """The columns of whole numbers, which are taken for counts unless a chapter says otherwise."""
    numbers = table.infer_objects().select_dtypes("number").astype("Float64").astype(float)
    return [name for name, column in numbers.items() if (column.dropna() % 1 == 0).all()]


def protect_table(
    table: pd.DataFrame, counts: Collection[Hashable], smallest: int = SMALLEST
) -> pd.DataFrame:
    """Round the ``counts`` columns, and blank the statistics of rows that rest on too few.

    A row of fewer than 11 ``patients`` goes altogether, because its label may name one of them.
    """
    sizes = table[list(counts)].astype("Float64").astype(float)
    by_name = {str(name).lower(): sizes[name] for name in counts}
    too_few = (sizes < smallest).any(axis=1)
    if "patients" in by_name:
        for events in {"events", "deaths", "died"} & set(by_name):
            too_few |= (by_name["patients"] - by_name[events]).between(0, smallest - 1)
    protected = table.copy()
    for name in table.columns:
        if name in counts:
            protected[name] = sizes[name].map(partial(rounded, smallest=smallest)).astype("Int64")
        else:
            revealing = table[name].map(_is_statistic).to_numpy(bool) & too_few.to_numpy()
            protected[name] = table[name].mask(revealing).map(_protect_cell)
    if "patients" in by_name:
        return protected[~(by_name["patients"] < smallest)]
    return protected


def _protect_cell(cell: object) -> object:
    return protect_text(cell) if isinstance(cell, str) else cell


def _is_statistic(cell: object) -> bool:
    """Anything but a label: text is a label unless it starts with a number."""
    return not isinstance(cell, str) or bool(re.match(r"[-+−]?\d+[.,%]", cell))


def _given_away(shares: pd.DataFrame) -> list[Hashable]:
    """The rows of sensitivities to withhold, so that no two of a model differ by a few events.

    That can happen between two thresholds, and between everyone and the groups that are shown.
    """
    withheld = []
    shares = shares.dropna(subset="events").sort_values("events", ascending=False, kind="stable")
    for _, rows in shares.groupby(["dataset", "task", "model", "setting"]):
        shown: dict[str, list[float]] = {}  # by group: the events found at each threshold
        # By metric: the events found and missed that are in no group shown so far.
        remaining: dict[str, np.ndarray] = {}
        for row in rows.itertuples():
            counts = row.events * np.array([row.value, 1 - row.value])
            is_part = row.metric in remaining and row.events < rows.events.iloc[0]
            left = remaining[row.metric] - counts if is_part else counts
            if _any_small(*left, *(counts[0] - other for other in shown.get(row.group, []))):
                withheld.append(row.Index)
            else:
                shown.setdefault(row.group, []).append(counts[0])
                remaining[row.metric] = left
    return withheld


def protect_results(table: pd.DataFrame, smallest: int = SMALLEST) -> pd.DataFrame:
    """Protect rows of ``results.csv``. A whole value without an interval is taken for a count."""
    numbers = table[["value", "low", "high", *results.COUNTS]]
    measured = protect_table(numbers, results.COUNTS, smallest)
    estimates = measured[["value", "low", "high"]].astype(float)
    events = table["events"].astype(float)[measured.index]
    is_share = table["metric"][measured.index].str.contains(_SHARE_OF_EVENTS)
    few = np.minimum(estimates.value, 1 - estimates.value) * events < SMALLEST - 0.5
    estimates[is_share] = estimates[is_share].round(2)  # 0.481 would give away 13 of 27
    estimates[is_share & few] = np.nan
    shares = table.loc[estimates.index[is_share & estimates.value.notna()]]
    estimates.loc[_given_away(shares)] = np.nan
    table = table.loc[measured.index].assign(**measured.assign(**estimates))
    is_count = np.isfinite(table["value"]) & (table["value"].round() == table["value"])
    is_count &= table["low"].isna()
    # A score is a ratio of counts, and with all its digits would give the exact counts away.
    three_digits = table[["value", "low", "high"]].map(lambda number: float(f"{number:.3g}"))
    as_counts = table["value"].map(partial(rounded, smallest=smallest))
    three_digits["value"] = three_digits["value"].mask(is_count, as_counts)
    return table.assign(**three_digits)
