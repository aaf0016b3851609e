"""The Framingham coronary heart disease score of Wilson et al. (Circulation, 1998).

This is the 1998 points score, not the later ATP III or 2008 ones. It was derived for people aged
30 to 74 without CHD, and applies to no others. Lipids are in mg/dL, pressures in mmHg.
"""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from ehrprep import catalogue, splits
from ehrprep.cohorts.design import Design
from ehrprep.cohorts.monthly import Months
from ehrprep.cohorts.scorable import scorable_folds
from ehrprep.errors import Unsupported
from ehrstudy.estimator import Needs
from ehrstudy.metrics import concordant_pairs
from ehrstudy.privacy.sums import Sums
from ehrstudy.survival.estimator import SurvivalEstimator

MEASUREMENTS = ("ldl", "total", "hdl", "systolic", "diastolic")
_CORONARY = ("410", "411", "412", "413", "414", "I20", "I21", "I22", "I23", "I24", "I25")
_CONDITIONS = ["myocardial_infarction", "cardiac_ischaemia"]
_NEEDED = {
    "blood pressure": ["systolic_bp", "diastolic_bp"],
    "cholesterol": ["ldl", "total_cholesterol", "hdl"],
}
_FEW = 0.1
_INPUTS = (
    ("ldl", "total_cholesterol", "hdl", "systolic_bp", "diastolic_bp", "smoker"),
    ("diabetes",),
)


@dataclass(frozen=True)
class Bands:
    """Points for each sex, where ``edges`` are the lower limits of every band but the first."""

    edges: tuple[float, ...]
    men: tuple[int, ...]
    women: tuple[int, ...]

    def band(self, values: pd.Series) -> np.ndarray:
        """The band of each value, or -1 where it is missing."""
        return np.where(values.isna(), -1, np.digitize(values.astype(float), self.edges))

    def points(self, band: np.ndarray, male: np.ndarray) -> np.ndarray:
        """The points of each band. A missing value scores nothing."""
        scored = np.where(male, np.take(self.men, band), np.take(self.women, band))
        return np.where(band < 0, 0, scored)


@dataclass(frozen=True)
class Sheet:
    """One of the two score sheets. The risks, in percent, start at ``lowest`` points."""

    column: str
    cholesterol: Bands
    hdl: Bands
    lowest: tuple[int, int]
    men: tuple[int, ...]
    women: tuple[int, ...]


AGE = Bands(tuple(range(35, 75, 5)), tuple(range(-1, 8)), (-9, -4, 0, 3, 6, 7, 8, 8, 8))
SYSTOLIC = Bands((120, 130, 140, 160), (0, 0, 1, 2, 3), (-3, 0, 0, 2, 3))
DIASTOLIC = Bands((80, 85, 90, 100), SYSTOLIC.men, SYSTOLIC.women)
DIABETES = Bands((0.5,), (0, 2), (0, 4))
SMOKER = Bands((0.5,), (0, 2), (0, 2))
LDL_SHEET = Sheet(
    "ldl",
    Bands((100, 130, 160, 190), (-3, 0, 0, 1, 2), (-2, 0, 0, 2, 2)),
    Bands((35, 45, 50, 60), (2, 1, 0, 0, -1), (5, 2, 1, 0, -2)),
    lowest=(-3, -2),
    men=(1, 2, 2, 3, 4, 4, 6, 7, 9, 11, 14, 18, 22, 27, 33, 40, 47, 56),
    women=(1, 2, 2, 2, 3, 3, 4, 5, 6, 7, 8, 9, 11, 13, 15, 17, 20, 24, 27, 32),
)
TOTAL_SHEET = Sheet(
    "total",
    Bands((160, 200, 240, 280), (-3, 0, 1, 2, 3), (-2, 0, 1, 1, 3)),
    Bands((35, 45, 50, 60), (2, 1, 0, 0, -2), (5, 2, 1, 0, -3)),
    lowest=(-1, -2),
    men=(2, 3, 3, 4, 5, 7, 8, 10, 13, 16, 20, 25, 31, 37, 45, 53),
    women=(1, 2, 2, 2, 3, 3, 4, 4, 5, 6, 7, 8, 10, 11, 13, 15, 18, 20, 24, 27),
)


def _score_sheet(people: pd.DataFrame, sheet: Sheet) -> pd.DataFrame:
    male = people["male"].to_numpy(bool)
    pressure = np.maximum(SYSTOLIC.band(people["systolic"]), DIASTOLIC.band(people["diastolic"]))
    items = {
        "age": AGE,
        sheet.column: sheet.cholesterol,
        "hdl": sheet.hdl,
        "diabetes": DIABETES,
        "smoker": SMOKER,
    }
    points = SYSTOLIC.points(pressure, male)
    points += sum(bands.points(bands.band(people[name]), male) for name, bands in items.items())
    percent = np.where(
        male,
        np.take(sheet.men, points - sheet.lowest[0], mode="clip"),
        np.take(sheet.women, points - sheet.lowest[1], mode="clip"),
    )
    return pd.DataFrame({"points": points, "risk": percent / 100}, index=people.index)


def score(people: pd.DataFrame) -> pd.DataFrame:
    """Each person's ``points`` and ten-year ``risk`` of CHD, from 0 to 1.

    ``people`` has the columns age (years), male, diabetes, smoker and ``MEASUREMENTS``. The
    total-cholesterol sheet is used where LDL is missing and total cholesterol is not. Rank people
    by risk: men's and women's points are not comparable. Both are NaN unless the score `applies`.
    """
    use_total = people["ldl"].isna() & people["total"].notna()
    scores = _score_sheet(people, LDL_SHEET).mask(
        use_total, _score_sheet(people, TOTAL_SHEET), axis=0
    )
    return scores.where(pd.Series(applies(people["age"], people["male"]), people.index), axis=0)


def applies(age: np.ndarray | pd.Series, male: np.ndarray | pd.Series) -> np.ndarray:
    """Who is aged 30 to 74, and of known sex."""
    return np.asarray((age >= 30) & (age < 75) & ((male == 0) | (male == 1)))


class Framingham(SurvivalEstimator):
    """The score on records, with median imputation. Its risk is NaN where it does not apply.

    LDL is read in whichever way ranks the training patients best: the total-cholesterol sheet
    where it is missing, the median where it is missing, or the median for everyone. Horizons other
    than the score's ten years assume a constant hazard.
    """

    name = "framingham"
    horizons = None

    def needs(self) -> Needs:
        return Needs(keeps=_INPUTS)

    def _fit(self, design: Design, sums: Sums) -> dict[str, np.ndarray]:
        rows = design.first_rows
        people, duration, event = _people(design, rows), design.duration, design.happened[:, 0]
        medians = people.median().to_numpy()

        def concordance(way: int) -> float:
            risk = _ten_years(people, medians, way)
            kept, risk = rows[np.isfinite(risk)], risk[np.isfinite(risk)]
            return concordant_pairs(duration[kept], event[kept], risk).concordance

        return {"medians": medians, "way": np.array(max(range(3), key=concordance))}

    def _risks(self, design: Design, times: dict[str, float], competing: bool) -> np.ndarray:
        people = _people(design, design.scored)
        risk = _ten_years(people, self.weights_["medians"], int(self.weights_["way"]))
        return 1 - (1 - risk[:, None]) ** (np.array(list(times.values())) / 10)


def _people(design: Design, rows: np.ndarray) -> pd.DataFrame:
    """The numbered rows in clinical units, as `score` takes them."""
    if design.age is None or design.male is None:
        raise Unsupported("The Framingham score needs records. For a table, use framingham.score.")
    values, _, codes = design.inputs(rows)
    # Rounding undoes the float32 error that would move 140 mmHg into the band below.
    values = catalogue.Scaling.of(_INPUTS[0]).unscale(values).round(2)
    columns = np.column_stack([design.age[rows], design.male[rows], values, codes.toarray()])
    return pd.DataFrame(columns, columns=["age", "male", *MEASUREMENTS, "smoker", "diabetes"])


def _ten_years(people: pd.DataFrame, medians: np.ndarray, way: int) -> np.ndarray:
    typical = pd.Series(medians, people.columns)
    by_total = people.ldl.isna() & people.total.notna() & (way == 0)
    people = (people.assign(ldl=typical.ldl) if way == 2 else people).fillna(typical)
    return score(people.assign(ldl=people.ldl.mask(by_total))).risk.to_numpy()


def obstacle(months: Months, folds: int = 1) -> str:
    """Why the score says nothing about this cohort, or cannot be scored in so many folds."""
    snomed = "|".join(catalogue.table().snomed[_CONDITIONS]).split("|")
    named = {name.upper() for name in _CONDITIONS} | {f"SNOMED:{code}" for code in snomed}
    codes = [code.strip().upper() for code in months.question.outcome or [""]]
    if not all(code in named or code.rpartition(":")[2].startswith(_CORONARY) for code in codes):
        return "it predicts coronary heart disease, and the outcome is another"
    known = months.known()
    measured = pd.DataFrame(np.isfinite(known.values), columns=months.variables.name)
    for what, names in _NEEDED.items():
        if measured.filter(names).any(axis=1).mean() < _FEW:
            return f"it needs {what}, which under a tenth of the patients have on record"
    first = months.headline
    eligible = months.event[first] & applies(months.age[first], months.male[first])
    tests = [split.test for split in scorable_folds(months, folds)] if folds > 1 else [...]
    if min(eligible[test].sum() for test in tests) < splits.MIN_EVENTS:
        return "it is for ages 30 to 74, and too few such patients have the event"
    return ""
