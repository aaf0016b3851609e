"""The Framingham coronary heart disease score of Wilson et al. (Circulation, 1998).

This is the 1998 points score, not the later ATP III or 2008 ones. It was derived for people aged
30 to 74 without CHD, and applies to no others. Lipids are in mg/dL, pressures in mmHg.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from enum import IntEnum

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
_YEARS = 10  # the score's horizon
_CORONARY_ICD = ("410", "411", "412", "413", "414", "I20", "I21", "I22", "I23", "I24", "I25")
_CORONARY_CONDITIONS = ["myocardial_infarction", "cardiac_ischaemia"]  # in the catalogue
_VARIABLES = ("ldl", "total_cholesterol", "hdl", "systolic_bp", "diastolic_bp", "smoker")
_CODES = ("diabetes",)
_NEEDED = {
    "blood pressure": ["systolic_bp", "diastolic_bp"],
    "cholesterol": ["ldl", "total_cholesterol", "hdl"],
}
_MIN_SHARE_MEASURED = 0.1  # of the patients; with fewer, the score would rest on medians


class LdlRule(IntEnum):
    """How to read LDL cholesterol. A model saves the number, as ``way``."""

    TOTAL_IF_MISSING = 0  # use the total-cholesterol sheet
    MEDIAN_IF_MISSING = 1
    MEDIAN_FOR_ALL = 2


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
class ScoreSheet:
    """One of the two score sheets.

    Attributes:
        column: The measure of cholesterol that it reads.
        cholesterol, hdl: The points for that measure, and for HDL.
        lowest: The points of the first risk for men, and for women. Fewer give the same risk.
        men, women: The ten-year risk in percent, for each further point.
    """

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
LDL_SHEET = ScoreSheet(
    "ldl",
    Bands((100, 130, 160, 190), (-3, 0, 0, 1, 2), (-2, 0, 0, 2, 2)),
    Bands((35, 45, 50, 60), (2, 1, 0, 0, -1), (5, 2, 1, 0, -2)),
    lowest=(-3, -2),
    men=(1, 2, 2, 3, 4, 4, 6, 7, 9, 11, 14, 18, 22, 27, 33, 40, 47, 56),
    women=(1, 2, 2, 2, 3, 3, 4, 5, 6, 7, 8, 9, 11, 13, 15, 17, 20, 24, 27, 32),
)
TOTAL_SHEET = ScoreSheet(
    "total",
    Bands((160, 200, 240, 280), (-3, 0, 1, 2, 3), (-2, 0, 1, 1, 3)),
    Bands((35, 45, 50, 60), (2, 1, 0, 0, -2), (5, 2, 1, 0, -3)),
    lowest=(-1, -2),
    men=(2, 3, 3, 4, 5, 7, 8, 10, 13, 16, 20, 25, 31, 37, 45, 53),
    women=(1, 2, 2, 2, 3, 3, 4, 4, 5, 6, 7, 8, 10, 11, 13, 15, 18, 20, 24, 27),
)


def _score_sheet(people: pd.DataFrame, sheet: ScoreSheet) -> pd.DataFrame:
    """Points and risk by one sheet. Of the two blood pressures, the higher band counts."""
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
        return Needs(keeps=(_VARIABLES, _CODES))

    def _fit(self, design: Design, sums: Sums) -> dict[str, np.ndarray]:
        rows = design.first_rows
        people = _people(design, rows)
        duration, event = design.duration[rows], design.happened[rows, 0]
        medians = people.median().to_numpy()

        def concordance(rule: LdlRule) -> float:
            risk = _ten_year_risk(people, medians, rule)
            is_scored = np.isfinite(risk)
            pairs = concordant_pairs(duration[is_scored], event[is_scored], risk[is_scored])
            return pairs.concordance

        return {"medians": medians, "way": np.array(max(LdlRule, key=concordance).value)}

    def _risks(self, design: Design, times: dict[str, float], competing: bool) -> np.ndarray:
        """At a constant hazard, the risk by t years is 1 - (1 - ten-year risk)^(t / 10)."""
        people, rule = _people(design, design.scored), LdlRule(int(self.weights_["way"]))
        risk = _ten_year_risk(people, self.weights_["medians"], rule)
        return 1 - (1 - risk[:, None]) ** (np.array(list(times.values())) / _YEARS)


def _people(design: Design, rows: np.ndarray) -> pd.DataFrame:
    """The numbered rows in clinical units, as `score` takes them."""
    if design.age is None or design.male is None:
        raise Unsupported("The Framingham score needs records. For a table, use framingham.score.")
    values, _, codes = design.inputs(rows)
    # Rounding undoes the float32 error that would move 140 mmHg into the band below.
    values = catalogue.Scaling.of(_VARIABLES).unscale(values).round(2)
    columns = np.column_stack([design.age[rows], design.male[rows], values, codes.toarray()])
    return pd.DataFrame(columns, columns=["age", "male", *MEASUREMENTS, "smoker", "diabetes"])


def _ten_year_risk(people: pd.DataFrame, medians: np.ndarray, rule: LdlRule) -> np.ndarray:
    """The score's risk, with ``medians`` for missing values and LDL read by the ``rule``."""
    typical = pd.Series(medians, people.columns)
    filled = people.fillna(typical)
    if rule is LdlRule.TOTAL_IF_MISSING:
        filled["ldl"] = filled.ldl.mask(people.ldl.isna() & people.total.notna())
    elif rule is LdlRule.MEDIAN_FOR_ALL:
        filled["ldl"] = typical.ldl
    return score(filled).risk.to_numpy()


def obstacle(months: Months, folds: int = 1) -> str:
    """Why the score cannot be judged on this cohort in so many folds; empty if it can."""
    if not _is_coronary(months.question.outcome or [""]):
        return "it predicts coronary heart disease, and the outcome is another"
    measured = pd.DataFrame(np.isfinite(months.known().values), columns=months.variables.name)
    for what, names in _NEEDED.items():
        if measured.filter(names).any(axis=1).mean() < _MIN_SHARE_MEASURED:
            return f"it needs {what}, which under a tenth of the patients have on record"
    rows = months.headline
    is_scored_event = months.event[rows] & applies(months.age[rows], months.male[rows])
    if folds > 1:
        events = min(is_scored_event[fold.test].sum() for fold in scorable_folds(months, folds))
    else:
        events = is_scored_event.sum()
    if events < splits.MIN_EVENTS:
        return "it is for ages 30 to 74, and too few such patients have the event"
    return ""


def _is_coronary(outcome: Iterable[str]) -> bool:
    """Whether every code of an outcome is coronary, by its catalogue name, SNOMED or ICD code."""
    snomed = "|".join(catalogue.table().snomed[_CORONARY_CONDITIONS]).split("|")
    names = {name.upper() for name in _CORONARY_CONDITIONS} | {f"SNOMED:{code}" for code in snomed}
    codes = [code.strip().upper() for code in outcome]
    return all(code in names or code.rpartition(":")[2].startswith(_CORONARY_ICD) for code in codes)
