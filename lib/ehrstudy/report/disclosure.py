"""What may be shown of records that are not public.

A count under 11 is withheld. Every other count is rounded to a multiple of 20, so the difference
of two shown counts is 0 or at least 20 and gives no small count away. A statistic is withheld when
it rests on fewer than 11 patients, events or patients without the event.
"""

import re
from collections.abc import Collection, Hashable, Iterable

import numpy as np
import pandas as pd

from ehrstudy.report import results

SMALLEST = 11
STEP = 20
SMALL = f"fewer than {SMALLEST}"
NOTE = f"Counts are rounded to {STEP}; what rests on {SMALL} patients or events is withheld."

_SHARE_OF_EVENTS = "sensitivity|flagged"  # metrics whose value times the events is a count
_COUNTED = r"(?:\w+ )?(?:patient|event|death|stay|row|window|month|record|person|people)s?\b"
_SMALL_COUNT = re.compile(
    rf"(?<![\w.,-])(?<!least )(?<!than )(?<!under )(?<!needs )(?:10|[1-9]) (?={_COUNTED})"
)


def rounded(count: float) -> float:
    """A count as it may be shown, or NaN if it may not."""
    return float(STEP * np.floor(count / STEP + 0.5)) if count >= SMALLEST else np.nan


def count_in_words(count: float) -> str:
    """A count as it may be shown in prose: "about 40", or "fewer than 11"."""
    shown = rounded(count)
    return SMALL if np.isnan(shown) else f"about {shown:,.0f}"


def share(part: float, whole: float) -> float:
    """``part / whole`` to the nearest percent, or NaN if the part or the rest is small."""
    return round(part / whole, 2) if min(part, whole - part) >= SMALLEST else np.nan


def predictors(inputs: pd.DataFrame, training_rows: float, public: bool) -> pd.DataFrame:
    """The shares, means and shifts of `Evaluation.predictors`, as they may be shown.

    An input that fewer than 11 patients have is left out. A mean is withheld, and the shift with
    it, where fewer than 11 differ from the most common value, since it would give their values
    away.
    """
    least = 0 if public else SMALLEST
    inputs = inputs.dropna(subset="patients")
    listed = inputs.patients >= least
    shown = inputs[["share", "share in training", "shift", "mean", "mean in training"]].copy()
    rows_in_training = (inputs["share in training"] * training_rows).round()
    sides = {
        "": (inputs.patients, inputs.lacking, inputs.rows.max()),
        " in training": (rows_in_training, round(training_rows) - rows_in_training, training_rows),
    }
    unweighted = {"": inputs["unweighted share"], " in training": inputs["share in training"]}
    for side, (having, lacking, rows) in sides.items():
        shares, means = f"share{side}", f"mean{side}"
        safe = listed & (having >= least) & ((lacking == 0) | (lacking >= least))
        shown[shares] = shown[shares].where(safe)
        if not public:
            for name, levels in unweighted[side].where(safe).groupby(inputs.input):
                if name not in levels.index:  # a categorical column, and not a number or a code
                    shown.loc[_leaving_few(levels, rows), shares] = np.nan
        shown[shares] = shown[shares].round(2)
        shown.loc[inputs[f"differing{side}"] < least, [means, "shift"]] = np.nan
        shown[means] = shown[means].map(_rounded_mean)
    return shown[listed]


def effects(inputs: pd.DataFrame, public: bool) -> pd.Series:
    """The effects in `Evaluation.predictors` that rest on enough patients, by input."""
    least = 0 if public else SMALLEST
    # A number varies by its values or by being missing, and a level or a code by being present.
    varying = np.fmax(inputs.differing, np.minimum(inputs.patients, inputs.lacking))
    return inputs[~(varying < least)].groupby("input").effect.first().dropna()


def _leaving_few(shares: pd.Series, rows: float) -> list[Hashable]:
    """The level to withhold, if the ``shares`` shown of a column's levels leave a few rows over."""
    left_over = round(rows * (1 - shares.sum()))
    if 0 < left_over < SMALLEST and shares.notna().any():
        return [shares.idxmin()]
    return []


def _rounded_mean(mean: float) -> float:
    """To two significant digits, or to a whole number if that has more."""
    return float(np.round(mean)) if abs(mean) >= 10 else float(f"{mean:.2g}")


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


def protect_table(table: pd.DataFrame, counts: Collection[Hashable]) -> pd.DataFrame:
    """Round the ``counts`` columns, and blank the statistics of rows that rest on too few.

    A row of fewer than 11 ``patients`` goes altogether, because its label may name one of them.
    """
    sizes = table[list(counts)].astype("Float64").astype(float)
    by_name = {str(name).lower(): sizes[name] for name in counts}
    too_few = (sizes < SMALLEST).any(axis=1)
    if "patients" in by_name:
        for events in {"events", "deaths", "died"} & set(by_name):
            too_few |= (by_name["patients"] - by_name[events]).between(0, SMALLEST - 1)
    protected = table.copy()
    for name in table.columns:
        if name in counts:
            protected[name] = sizes[name].map(rounded).astype("Int64")
        else:
            revealing = table[name].map(_is_statistic).to_numpy(bool) & too_few.to_numpy()
            protected[name] = table[name].mask(revealing).map(_protect_cell)
    if "patients" in by_name:
        return protected[~(by_name["patients"] < SMALLEST)]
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


def protect_results(table: pd.DataFrame) -> pd.DataFrame:
    """Protect rows of ``results.csv``. A whole value without an interval is taken for a count."""
    measured = protect_table(table[["value", "low", "high", *results.COUNTS]], results.COUNTS)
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
    three_digits["value"] = three_digits["value"].mask(is_count, table["value"].map(rounded))
    return table.assign(**three_digits)
