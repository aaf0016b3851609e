"""The catalogue of clinical variables, conditions and drug classes in ``catalogue.csv``.

Its numbers are clinical knowledge, not statistics of the data at hand, so scaling by them spends
no privacy and lets no patient's features depend on another's. A cell with several entries
separates them with ``|``. The columns:

``name``, ``kind``, ``unit``
    A variable without a unit (a score, a flag, pH) accepts any. One whose unit is ``fraction``
    also accepts any, and reads values above 1 as percentages.
``conversions``
    Other units, as ``unit`` (another spelling), ``unit=factor`` or ``unit=factor+offset``.
    Their multiples and UCUM spellings follow from these; see `ehrprep.catalogue.units`.
``low``, ``high``
    The plausible range, ends included.
``log``, ``centre``, ``spread``, ``icu_centre``, ``icu_spread``
    A typical value and spread, and those of intensive care where they differ. With ``log`` set,
    the spread is that of the natural logarithm.
``physionet``, ``nafld``, ``nhanes``, ``mimic``, ``loinc``, ``spellings``
    Each vocabulary's codes. ``code@unit`` is a code that fixes the unit, whatever the row says.
``snomed``
    A condition's SNOMED codes, each with the ICD codes that it falls under: ``code=410+I21``.
``prefixes``
    A condition's ICD prefixes, or the ingredients of a drug class. The first of ICD-9 and the
    first of ICD-10 stand for the condition in sources that only name it.
"""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd

from ehrprep.errors import DataError

MEASURED = ("vital", "lab")
CODED = ("medication", "diagnosis")
UNLISTED = ("procedure", "observation")  # coded too, but the catalogue has none of them
NUMBERS = ("low", "high", "log", "centre", "spread", "icu_centre", "icu_spread")


@cache
def table() -> pd.DataFrame:
    """The catalogue, indexed by name. Shared between callers: do not change it."""
    text = pd.read_csv(Path(__file__).with_name("catalogue.csv"), dtype=str, na_filter=False)
    return text.assign(**{name: pd.to_numeric(text[name]) for name in NUMBERS}).set_index("name")


def entries(cell: str) -> list[str]:
    """The entries of one cell."""
    return cell.split("|") if cell else []


def names(*vocabularies: str) -> tuple[str, ...]:
    """Names that have a code in any of the vocabularies; every name if none is given."""
    rows = table()
    if vocabularies:
        rows = rows[(rows[list(vocabularies)] != "").any(axis=1)]
    return tuple(rows.index)


def of_kind(declared: Iterable[str], kinds: Sequence[str]) -> list[str]:
    """Those of the ``declared`` catalogue names that are of one of the ``kinds``, in order."""
    return [name for name in declared if table().kind[name] in kinds]


def codes(vocabularies: Sequence[str], code_map: Mapping[str, str]) -> pd.DataFrame:
    """Codes (``code``, the ``unit`` it fixes or None) and the catalogue ``name`` of each.

    A name is a code for itself. ``code_map`` adds local codes as ``name`` or ``name@unit``; they
    come last, so that they can override the others. SNOMED codes are not among them: events keep
    those, and `icd_equivalents` places them.
    """
    rows = [(name, "", name) for name in table().index]
    for vocabulary in vocabularies:
        if vocabulary == "snomed":
            continue
        for name, cell in table()[vocabulary].items():
            for entry in entries(cell):
                code, _, unit = entry.partition("@")
                rows.append((code, unit, name))
    for code, target in code_map.items():
        name, _, unit = target.partition("@")
        if name not in table().index:
            raise DataError(f"A local code is mapped to {name!r}, which is not in the catalogue.")
        rows.append((code, unit, name))
    return pd.DataFrame(
        [(code, unit or None, name) for code, unit, name in rows], columns=["code", "unit", "name"]
    )


@cache
def icd_equivalents() -> dict[str, list[str]]:
    """The ICD-9 and ICD-10 codes that each SNOMED code falls under. Shared: do not change it."""
    pairs = (entry.split("=") for cell in table().snomed for entry in entries(cell))
    return {code: icd.split("+") for code, icd in pairs}


def conversions() -> pd.DataFrame:
    """Each ``name`` and accepted ``unit``: catalogue value = value * ``factor`` + ``shift``."""
    rows = []
    for name, variable in table().iterrows():
        for entry in entries(variable.unit) + entries(variable.conversions):
            unit, _, formula = entry.partition("=")
            factor, *shift = re.findall(r"[+-]?[\d.]+", formula or "1")
            rows.append((name, unit, float(factor), sum(map(float, shift), 0.0)))
    return pd.DataFrame(rows, columns=["name", "unit", "factor", "shift"])


@dataclass(frozen=True)
class Scaling:
    """Maps values in catalogue units to about zero mean and unit spread, and back.

    A skewed variable is scaled as log(value + centre / 20), which is finite at zero. A variable
    outside the catalogue has no known scale, and is only compressed by the inverse hyperbolic sine.
    Each array has one entry a variable.
    """

    centre: np.ndarray
    spread: np.ndarray
    log: np.ndarray

    @classmethod
    def of(cls, variables: Sequence[str], icu: bool = False) -> "Scaling":
        """The scaling of the named variables, for outpatients or for intensive care."""
        rows = table().reindex(list(variables))
        centre, spread = rows.centre, rows.spread
        if icu:
            centre, spread = rows.icu_centre.fillna(centre), rows.icu_spread.fillna(spread)
        return cls(centre.to_numpy(), spread.to_numpy(), rows.log.to_numpy() == 1)

    def scale(self, values: np.ndarray, columns: np.ndarray) -> np.ndarray:
        """Scale ``values`` (n,), each of the variable numbered in ``columns`` (n,)."""
        centre, log = self.centre[columns], self.log[columns]
        scaled = values - centre
        scaled[log] = np.log1p(scaled[log] / (1.05 * centre[log]))
        scaled /= self.spread[columns]
        unknown = np.isnan(centre)
        scaled[unknown] = np.arcsinh(values[unknown])
        return scaled.astype(np.float32)

    def unscale(self, scaled: np.ndarray, columns: np.ndarray | slice = slice(None)) -> np.ndarray:
        """Undo `scale`; by default the last axis of ``scaled`` runs over all the variables.

        Results are rounded to three decimals, so that a pressure of 140 comes back as 140 and
        not just under a guideline's threshold.
        """
        centre = self.centre[columns]
        offset = scaled * self.spread[columns]
        with np.errstate(over="ignore"):
            values = centre + np.where(self.log[columns], 1.05 * centre * np.expm1(offset), offset)
            return np.where(np.isnan(centre), np.sinh(scaled), values).round(3)
