"""Table 1: the predictors among these patients, by outcome, and among the training patients.

A share is withheld where too few have the input or lack it. A mean is withheld, with its standard
deviation, where too few differ from the most common value, since it would give their values away.
"""

from collections.abc import Hashable, Iterator
from typing import Any

import numpy as np
import pandas as pd

from ehrstudy.estimator import Estimator
from ehrstudy.evaluation import Evaluation, predictors
from ehrstudy.report import disclosure
from ehrstudy.report.parts import MISSING

LARGE_SHIFT = 0.25  # in standard deviations; it must also be beyond chance
_BEYOND_CHANCE = 3.0  # standard errors
_DOMINANT = 0.75  # of a variance, past which the mean and the sd give an outlier's value away
_TRAINING = "_in_training"
# The ending of a metric's name in results.csv, and the heading of its column.
_SIDES = {
    "": "All",
    "_with_event": "With the event",
    "_without_event": "Others",
    _TRAINING: "In training",
}


def exact_rows(evaluation: Evaluation, inputs: pd.DataFrame, smallest: int) -> pd.DataFrame:
    """The rows of results.csv behind the table. ``inputs`` are `Evaluation.predictors`."""
    model, cohort = evaluation.model, evaluation.cohort
    inputs = inputs.dropna(subset="patients")
    sides, sizes = {"": _safe(inputs, smallest)}, {"": evaluation.tested.sum()}
    listed = inputs.patients >= smallest

    event, duration, _ = evaluation.truth
    if duration is not None:
        event = event & (duration <= next(iter(evaluation.horizons.values())))
    has_event = np.bincount(evaluation.bootstrap.patient, event, len(cohort.patients)) > 0
    outcomes = {"_with_event": has_event, "_without_event": evaluation.tested & ~has_event}
    if len(cohort.classes) <= 2 and min(map(np.sum, outcomes.values())) >= max(smallest, 1):
        for side, patients in outcomes.items():
            sides[side] = _safe(predictors.described(model, cohort.subset(patients)), smallest)
            sizes[side] = patients.sum()
        # Any two of these three give the third by subtraction.
        all_shown = np.all([side.notna() for side in sides.values()], axis=0)
        for side in outcomes:
            sides[side] = sides[side].where(all_shown)

    shifts = pd.DataFrame()
    if not evaluation.refits:  # otherwise these are the training patients
        trained = predictors.in_training(model)
        sides[_TRAINING] = _safe_in_training(model, trained, smallest)
        sizes[_TRAINING] = model.population_.size
        listed |= (trained.patients >= smallest) & bool(model.columns_)
        shifts = _shifts(model, inputs, sides[""], sides[_TRAINING], smallest)
    return _rows(sides, sizes, shifts, inputs.index[listed], smallest)


def training_rows(model: Estimator, smallest: int) -> pd.DataFrame:
    """The rows for the training patients alone. They read nobody who is being scored."""
    trained = predictors.in_training(model)
    sides = {_TRAINING: _safe_in_training(model, trained, smallest)}
    listed = trained.index[trained.patients >= smallest]
    return _rows(sides, {_TRAINING: model.population_.size}, pd.DataFrame(), listed, smallest)


def effects(inputs: pd.DataFrame, smallest: int) -> pd.Series:
    """The effects in `Evaluation.predictors` that rest on enough patients, by input."""
    # A number varies by its values or by being missing, and a level or a code by being present.
    varying = np.fmax(inputs.differing, np.minimum(inputs.patients, inputs.lacking))
    return inputs[~(varying < smallest)].groupby("input").effect.first().dropna()


def _safe(side: pd.DataFrame, smallest: int) -> pd.DataFrame:
    """The mean, sd and share missing of each number, and the share of each level or code."""
    is_safe = (side.patients >= smallest) & ((side.lacking == 0) | (side.lacking >= smallest))
    share = side.share.where(is_safe)
    for name, levels in side["unweighted share"].where(is_safe).groupby(side.input):
        if name not in levels.index:  # a categorical column, and not a number or a code
            share.loc[_leaving_few(levels, side.rows.max(), smallest)] = np.nan
    is_number = side.differing.notna()
    shows_a_patient = (side.differing < smallest) | ((side.dominance > _DOMINANT) & bool(smallest))
    moments = side[["mean", "sd"]].where(is_number & ~shows_a_patient)
    moments = moments.map(_rounded, exact=not smallest)
    return moments.assign(
        missing=(1 - share).where(is_number).round(2), share=share.mask(is_number).round(2)
    )


def _safe_in_training(model: Estimator, trained: pd.DataFrame, smallest: int) -> pd.DataFrame:
    """A private model keeps only a lower bound on each share, which says little of the missing."""
    shown = _safe(trained, smallest)
    return shown.assign(missing=np.nan) if model.statement else shown


def _leaving_few(shares: pd.Series, rows: float, smallest: int) -> list[Hashable]:
    """The level to withhold, if the ``shares`` shown of a column's levels leave a few rows over."""
    left_over = round(rows * (1 - shares.sum()))
    if 0 < left_over < smallest and shares.notna().any():
        return [shares.idxmin()]
    return []


def _rounded(number: float, exact: bool) -> float:
    """To two significant digits, or three if ``exact``; or to a whole number if that has more."""
    digits = 3 if exact else 2
    is_large = abs(number) >= 10 ** (digits - 1)
    return float(np.round(number)) if is_large else float(f"{number:.{digits}g}")


def _shifts(
    model: Estimator, inputs: pd.DataFrame, here: pd.DataFrame, trained: pd.DataFrame, smallest: int
) -> pd.DataFrame:
    """Standardised differences from training, and whether each is large, by input and statistic.

    Between shares p and q it is (p - q) / sqrt((p (1 - p) + q (1 - q)) / 2).
    """

    def between(share: pd.Series, other: pd.Series) -> pd.Series:
        variance = (share * (1 - share) + other * (1 - other)) / 2
        return (share - other) / np.sqrt(variance.clip(lower=0.005))

    by_share = between(here.share, trained.share)
    if model.statement:  # only a share below the lower bound is known to differ
        by_share = by_share.where(by_share < 0)
    shifts = {
        "shift": inputs["shift"].where(here["mean"].notna() & trained["mean"].notna()),
        "shift_of_share": by_share,
        "shift_of_missing": between(here.missing, trained.missing),
    }
    patients = (inputs.patients + inputs.lacking).clip(upper=inputs.rows)
    error = np.sqrt(1 / patients.clip(lower=1) + 1 / max(model.population_.size, 1))
    large = np.maximum(LARGE_SHIFT, _BEYOND_CHANCE * error)
    # A level that is too rare here to be shown has shifted by at least so much.
    at_most = (smallest / inputs.rows).clip(upper=1).where(inputs.patients < smallest)
    has_vanished = between(at_most, trained.share) <= -large
    tables = []
    for metric, shift in shifts.items():
        is_large = abs(shift) >= large
        if metric == "shift_of_share":
            is_large |= has_vanished
        verdict = np.where(is_large, "large", "")
        table = pd.DataFrame({"metric": metric, "value": shift.round(2), "verdict": verdict})
        tables.append(table[shift.notna() | is_large])
    return pd.concat(tables)


def _rows(
    sides: dict[str, pd.DataFrame],
    sizes: dict[str, Any],
    shifts: pd.DataFrame,
    listed: pd.Index,
    smallest: int,
) -> pd.DataFrame:
    rows: list[dict[str, Any]] = [
        {"metric": f"described{side}", "value": disclosure.rounded(round(size), smallest)}
        for side, size in sizes.items()
    ]
    by_name = {side: table.to_dict("index") for side, table in sides.items()}
    for name in listed:
        cells = [
            {"metric": f"predictor_{statistic}{side}", "value": value}
            for side, table in by_name.items()
            for statistic, value in table[name].items()
            if not np.isnan(value)
        ]
        if name in shifts.index:
            shifted = shifts.loc[[name]].assign(metric=lambda rows: "predictor_" + rows.metric)
            cells += shifted.to_dict("records")
        cells = cells or [{"metric": "predictor_share", "value": np.nan}]
        rows += [cell | {"setting": f"predictor={name}"} for cell in cells]
    sized = [row | {"setting": "table=1"} for row in rows[: len(sizes)]]
    return pd.DataFrame(sized + rows[len(sizes) :])


def table(rows: pd.DataFrame) -> pd.DataFrame:
    """Table 1 as text, from the rows of a report."""
    sizes = rows[rows.setting == "table=1"].set_index("metric").value
    sides = [side for side in _SIDES if f"described{side}" in sizes]
    lines = {"Patients": [_cell(sizes[f"described{side}"], ",.0f") for side in sides] + [""]}
    own = rows[rows.metric.str.startswith("predictor_")]
    for setting, part in own.groupby("setting", sort=False):
        names = part.metric.str.removeprefix("predictor_")
        values = dict(zip(names, part.value, strict=True))
        large = set(names[part.verdict == "large"])
        lines |= _lines(str(setting).removeprefix("predictor="), values, large, sides)
    columns = [*(_SIDES[side] for side in sides), "Shift"]
    shown = pd.DataFrame.from_dict(lines, "index", columns=columns).rename_axis("Predictor")
    return shown if "" in sides and _TRAINING in sides else shown.drop(columns="Shift")


def shifted(rows: pd.DataFrame) -> list[str]:
    """The numbers, levels and codes that have a large shift."""
    large = rows[rows.metric.str.startswith("predictor_shift") & (rows.verdict == "large")]
    return list(large.setting.str.removeprefix("predictor=").unique())


def _lines(
    name: str, values: dict[str, float], large: set[str], sides: list[str]
) -> Iterator[tuple[str, list[str]]]:
    """A level has one line. A number has one, and another if any of its values are missing."""

    def across(statistic: str) -> list[float]:
        return [values.get(statistic + side, np.nan) for side in sides]

    def shift(metric: str) -> str:
        cell = _cell(values.get(metric, np.nan), "+z.2f")
        return f"{cell} large" if metric in large else cell

    if not any(metric.startswith(("mean", "missing")) for metric in values):
        yield name, [*(_cell(share, ".0%") for share in across("share")), shift("shift_of_share")]
        return
    moments = [
        MISSING if np.isnan(mean) else f"{mean:,.10g} ({sd:,.10g})"
        for mean, sd in zip(across("mean"), across("sd"), strict=True)
    ]
    yield name, [*moments, shift("shift")]
    missing = across("missing")
    if any(share > 0 for share in missing) or (sides[0] == "" and np.isnan(missing[0])):
        cells = [_cell(share, ".0%") for share in missing]
        yield f"{name}, missing", [*cells, shift("shift_of_missing")]


def _cell(value: float, spec: str) -> str:
    return MISSING if np.isnan(value) else format(value, spec)
