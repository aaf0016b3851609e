"""Whom a model was fitted to and what they had, so that it can refuse records unlike theirs."""

import warnings
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from scipy import stats

from ehrprep.cohort import Cohort, Known
from ehrprep.errors import DataError
from ehrprep.moments import ENCOUNTERS
from ehrprep.records import Protocol
from ehrprep.roles import plain
from ehrstudy.privacy.survey import Survey

_CLEAR = 3.0  # standard deviations
_PROFILE_CLIP, _LARGEST_VALUE = 4.0, 3.0
_RARER = 0.25  # of the training share, under which an input is lacking
_CHANCE = 1e-3
_FAR, _LEAST_SPREAD = 1.75, 0.25  # standard deviations; scaled units


@dataclass(frozen=True)
class Scope:
    """A model's training patients. Of a private model's, it holds only what was released.

    Attributes:
        population, protocol: As in their `Cohort`.
        size: Their number.
        follow_up: A table's longest.
        share: For each of the model's variables and then codes, the share who had it, at least.
        mean, error, spread: Of each variable's scaled values: the mean, how far chance or noise
            may have moved that, and the standard deviation.
    """

    population: str = ""
    protocol: Protocol | None = None
    size: float = 0
    follow_up: float | None = None
    share: tuple[float, ...] = ()
    mean: tuple[float, ...] = ()
    error: tuple[float, ...] = ()
    spread: tuple[float, ...] = ()

    @classmethod
    def of(cls, cohort: Cohort, known: Known, survey: Survey) -> "Scope":
        """From the training patients' inputs; for a private fit, from one release of them."""
        scope = cls(cohort.population, cohort.protocol, survey.size)
        if survey.ledger is None:
            mean, spread = known.scale()
            counts = known.counts()
            error = 1 / np.sqrt(np.maximum(counts[: len(mean)], 1))
            return scope.having(counts / len(known.values), mean, error, spread)
        survey, rows = survey.sample(len(known.names))
        centre, spread = known.local_scale()
        values = np.nan_to_num((known.values[rows] - centre) / spread / _LARGEST_VALUE).clip(-1, 1)
        records = np.hstack([values, np.isfinite(known.values[rows]), known.codes[rows].toarray()])
        totals, noise = survey.total("frequency and mean of each input", records, _PROFILE_CLIP)
        sums, counts = np.split(totals, [values.shape[1]])
        _doubt_schema(cohort, known, counts / survey.size, noise / survey.size)
        share = ((counts - _CLEAR * noise) / survey.size).clip(0, 1)
        behind = np.maximum(counts[: len(sums)], noise) / _LARGEST_VALUE
        return scope.having(share, centre + spread * sums / behind, spread * noise / behind, spread)

    def having(self, *columns: np.ndarray) -> "Scope":
        """With arrays of the share, mean, error and spread."""
        share, mean, error, spread = (
            tuple(np.round(np.asarray(c, float), 6).tolist()) for c in columns
        )
        return replace(self, share=share, mean=mean, error=error, spread=spread)

    def check(self, known: Known, units: bool = True) -> list[str]:
        """Remarks on new patients' inputs. Far values are refused if they have known ``units``.

        Raises:
            DataError: If they lack most of what the model learned from, or seem in other units.
        """
        counts, patients, width = known.counts(), len(known.values), known.values.shape[1]
        share = np.minimum(self.share, 0.99)
        names = np.array(known.names, object)
        telling = stats.binom.cdf(0, patients, share) < _CHANCE
        lacking = stats.binom.cdf(counts, patients, share) < _CHANCE
        lacking &= counts < _RARER * share * patients
        missed, expected = share * lacking, share * telling
        listed = _listed(names[np.argsort(-missed, kind="stable")[: lacking.sum()]])
        coded = ~np.isin(names, ENCOUNTERS)  # the others have neither a code nor a unit to mistake
        missed, expected = missed * coded, expected * coded
        parts = [np.s_[:width], np.s_[:]] if units else [np.s_[:]]
        if any(missed[part].sum() > expected[part].sum() / 2 for part in parts):
            raise DataError(
                f"These patients lack most of what the model learned from: {listed}."
                + " If it is under other codes or in other units, say so with code_map." * units
            )
        remarks = [f"The model's patients had {listed}, which these lack."] if listed else []
        return remarks + self.shifts(known, units)

    def shifts(self, known: Known, units: bool) -> list[str]:
        """A remark on the variables whose means are clearly far from the training patients'.

        Raises:
            DataError: If they are very far, and have known ``units``.
        """
        counts, width, share = known.counts(), known.values.shape[1], np.array(self.share)
        names, remarks = np.array(known.names, object), []
        coded = ~np.isin(names, ENCOUNTERS)
        noise = np.hypot(self.error, self.spread / np.sqrt(np.maximum(counts[:width], 1)))
        shift = np.abs(known.scale()[0] - self.mean) - _CLEAR * noise
        far = (shift / np.maximum(self.spread, _LEAST_SPREAD)) * (counts * share > 0)[:width]
        far *= coded[:width]
        if units and (far > _FAR).any():
            raise DataError(
                f"Values of {_listed(names[:width][far > _FAR])} lie far from those of the model's "
                "patients. If they are in another unit, give it in the column unit, or as "
                "name@unit in the parameter code_map."
            )
        if (far > _FAR / 2).any():
            shifted = _listed(names[:width][far > _FAR / 2])
            remarks.append(f"Values of {shifted} differ from the model's patients'. Check units.")
        return remarks

    def too_little(self, known: Known) -> np.ndarray:
        """Who has none of the measurements, where next to no training patient lacked them all."""
        usual = np.prod(1 - np.array(self.share[: known.values.shape[1]])) < 0.05
        return usual & np.isnan(known.values).all(axis=1)


def _doubt_schema(cohort: Cohort, known: Known, shares: np.ndarray, noise: float) -> None:
    """Warn of a column whose declared range or levels clearly hold few of the patients."""
    names = pd.Index(map(plain, known.names), dtype=object)
    for column, declared in cohort.question.schema.items():
        own = shares[(names == plain(column)) | names.str.startswith(f"{plain(column)}=")]
        if (declared.range or declared.levels) and len(own):
            columns = names.str.split("=").str[0].nunique()
            whole = min(1, _PROFILE_CLIP / np.sqrt(columns))  # what clipping leaves of a share
            if own.sum() + _CLEAR * noise * np.sqrt(len(own)) < whole / 2:
                warnings.warn(
                    f"By a noised count, most of the column {column} is empty or does not fit its "
                    "schema, and counts as gaps. Check its levels or range.",
                    stacklevel=2,
                )


def _listed(names: np.ndarray, most: int = 12) -> str:
    more = f" and {len(names) - most} more" if len(names) > most else ""
    return ", ".join(names[:most]) + more
