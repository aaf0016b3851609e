"""Whom a model was fitted to and what they had, so that it can refuse patients unlike them."""

import warnings
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from scipy import stats

from ehrprep.cohorts.at_index import ENCOUNTER_VARIABLES
from ehrprep.cohorts.cohort import Cohort
from ehrprep.cohorts.design import Design, Known
from ehrprep.cohorts.table_columns import plain
from ehrprep.errors import DataError
from ehrprep.records import Protocol
from ehrstudy.privacy import outcomes, shares
from ehrstudy.privacy.sums import Sums

_CLEAR = 3.0  # standard deviations
_PROFILE_CLIP = 4.0  # the clip norm of a patient's values and flags in a private fit
_LARGEST_VALUE = 3.0  # standard deviations, at which a value is cut in that sum
_OUTLIER = 10.0  # standard deviations, at which a value is cut so that it cannot move a mean alone
_RARER = 0.25  # of the training share, under which an input is lacking
_CHANCE = 1e-3
_FAR = 1.75  # standard deviations between two means, past which the unit is in doubt
_LEAST_SPREAD = 0.25  # in scaled units
_MOST_LISTED = 12


@dataclass(frozen=True)
class Population:
    """A model's training patients. Of a private model's, it holds only statistics with noise added.

    Attributes:
        description: Who they were, in words.
        protocol: What the ICU tasks meant in their records.
        size: Their number; or without privacy, that of their rows.
        patients, most_rows: Without privacy, their number, and the most rows that any one has.
        follow_up: The longest, where it limits the model's horizons.
        share: For each of the model's variables and then codes, the share who had it, at least.
        mean, error, spread: Of each variable's scaled values: the mean, how far chance or noise
            may have moved that, and the standard deviation.
        winsorised: Whether extreme values were cut before the means were taken, as under privacy.
    """

    description: str = ""
    protocol: Protocol | None = None
    size: float = 0
    follow_up: float | None = None
    share: tuple[float, ...] = ()
    mean: tuple[float, ...] = ()
    error: tuple[float, ...] = ()
    spread: tuple[float, ...] = ()
    winsorised: bool = False
    patients: int | None = None
    most_rows: int = 1

    @classmethod
    def of(cls, cohort: Cohort, design: Design, sums: Sums) -> "Population":
        """Describe the training patients, through ``sums`` alone if they are private."""
        known, follow_up = design.known(), _longest_follow_up(cohort, sums)
        population = cls(
            cohort.population, cohort.protocol, sums.size, follow_up, winsorised=sums.private
        )
        # Start-stop rows enter at all times, and new patients at one, so its mean is never checked.
        entry = cohort.question.entry if cohort.question.id else None
        is_entry = [plain(name) == plain(entry) if entry else False for name in design.variables]
        unchecked = np.where(is_entry, np.inf, 0)
        if not sums.private:
            rows = np.bincount(design.person[design.first_rows])
            population = replace(population, patients=len(rows), most_rows=int(rows.max()))
            (mean, spread), counts = known.scale(), known.counts()
            error = 1 / np.sqrt(np.maximum(counts[: known.width], 1))
            return population.having(counts / len(known.values), mean, error + unchecked, spread)

        sums, rows = sums.sample(len(known.names))
        centre, spread = known.local_scale()
        values = np.nan_to_num((known.values[rows] - centre) / spread / _LARGEST_VALUE).clip(-1, 1)
        records = np.hstack([values, np.isfinite(known.values[rows]), known.codes[rows].toarray()])
        name = "frequency and mean of each input"
        totals, noise = sums.total(name, records, _PROFILE_CLIP, shares.POPULATION)
        value_totals, counts = np.split(totals, [known.width])
        _doubt_schema(cohort, known, counts / sums.size, noise / sums.size)
        share = ((counts - _CLEAR * noise) / sums.size).clip(0, 1)
        divisor = np.maximum(counts[: known.width], noise) / _LARGEST_VALUE
        mean = centre + spread * value_totals / divisor
        return population.having(share, mean, spread * noise / divisor + unchecked, spread)

    def having(self, *columns: np.ndarray) -> "Population":
        """The same, with these arrays of the share, mean, error and spread."""
        share, mean, error, spread = (
            tuple(np.round(np.asarray(column, float), 6).tolist()) for column in columns
        )
        return replace(self, share=share, mean=mean, error=error, spread=spread)

    def lacking(self, known: Known, units: bool) -> list[str]:
        """A remark on the inputs that new patients clearly have far less often.

        Raises:
            DataError: If those are most of the inputs or, where they have known ``units``, most of
                the measurements. Each input is weighted by how many training patients had it.
        """
        counts, patients = known.counts(), len(known.values)
        names, share = np.array(known.names, object), np.minimum(self.share, 0.99)
        would_show = stats.binom.cdf(0, patients, share) < _CHANCE
        is_lacking = stats.binom.cdf(counts, patients, share) < _CHANCE
        is_lacking &= counts < _RARER * share * patients
        commonest_first = np.argsort(-share * is_lacking, kind="stable")
        listed = _listed(names[commonest_first[: is_lacking.sum()]])
        weight = share * _can_be_miscoded(names)
        missed, expected = weight * is_lacking, weight * would_show
        parts = [np.s_[: known.width], np.s_[:]] if units else [np.s_[:]]
        remedy = " If it is under other codes or in other units, say so with code_map." * units
        if any(missed[part].sum() > expected[part].sum() / 2 for part in parts):
            raise DataError(
                f"These patients lack most of what the model learned from: {listed}.{remedy}"
            )
        return [f"The model's patients had {listed}, which these lack.{remedy}"] if listed else []

    def shifted(self, known: Known, units: bool) -> list[str]:
        """A remark on the variables whose means are clearly far from the training patients'.

        Raises:
            DataError: If they are very far, and have known ``units``.
        """
        names, counts = np.array(known.names[: known.width], object), known.counts()[: known.width]
        comparable = (counts * np.array(self.share[: known.width]) > 0) & _can_be_miscoded(names)
        error = np.hypot(self.error, self.spread / np.sqrt(np.maximum(counts, 1)))
        spread = np.maximum(self.spread, _LEAST_SPREAD)
        largest = _LARGEST_VALUE if self.winsorised else _OUTLIER
        limits = self.mean + np.outer([-largest, largest], spread)
        known = known._replace(values=known.values.clip(*limits))
        least_shift = np.abs(known.scale()[0] - self.mean) - _CLEAR * error
        distance = np.where(comparable, least_shift / spread, 0)
        if units and (distance > _FAR).any():
            raise DataError(
                f"Values of {_listed(names[distance > _FAR])} lie far from those of the model's "
                "patients. If they are in another unit, give it in the column unit, or as "
                "name@unit in the parameter code_map."
            )
        listed = _listed(names[distance > _FAR / 2])
        return (
            [f"Values of {listed} differ from the model's patients'. Check units."]
            if listed
            else []
        )

    def require_like(self, other: "Population", variables: tuple[str, ...]) -> None:
        """Refuse an ``other`` population in which a variable clearly has a very different mean."""
        mean, width = np.array(self.mean), len(variables)
        error = np.hypot(self.error, other.error)
        distance = (np.abs(other.mean - mean) - _CLEAR * error) / np.maximum(
            self.spread, _LEAST_SPREAD
        )
        comparable = np.multiply(self.share[:width], other.share[:width]) > 0
        if other.winsorised:  # about zero, so a mean that lies further out is lost
            comparable &= np.abs(mean) < _LARGEST_VALUE / 2
        names = np.array(variables, object)
        if listed := _listed(names[comparable & _can_be_miscoded(names) & (distance > _FAR)]):
            raise DataError(
                f"Values of {listed} lie far from those of the model's patients. Convert them to "
                "the model's unit. If the unit is the same, these patients are too unlike the "
                "model's, and need a model of their own."
            )

    def too_little(self, known: Known) -> np.ndarray:
        """Who has none of the measurements, where next to no training patient lacked them all."""
        is_unusual = np.prod(1 - np.array(self.share[: known.width])) < 0.05
        return is_unusual & np.isnan(known.values).all(axis=1)


def _longest_follow_up(cohort: Cohort, sums: Sums) -> float | None:
    duration = cohort.truth.duration
    if duration is None or not cohort.limits_horizons:
        return None
    return outcomes.longest_follow_up(cohort, sums) if sums.private else float(duration.max())


def _can_be_miscoded(names: np.ndarray) -> np.ndarray:
    """Counts of admissions have neither a code nor a unit to mistake."""
    return ~np.isin(names, ENCOUNTER_VARIABLES)


def _doubt_schema(cohort: Cohort, known: Known, share: np.ndarray, noise: float) -> None:
    """Warn of a column whose declared range or levels clearly hold few of the patients."""
    names = pd.Index(map(plain, known.names), dtype=object)
    for column, declared in cohort.question.schema.items():
        own = share[(names == plain(column)) | names.str.startswith(f"{plain(column)}=")]
        if (declared.range or declared.levels) and len(own):
            columns = names.str.split("=").str[0].nunique()
            whole = min(1, _PROFILE_CLIP / np.sqrt(columns))  # what clipping leaves of a share
            if own.sum() + _CLEAR * noise * np.sqrt(len(own)) < whole / 2:
                warnings.warn(
                    f"By a count with noise added, most of the column {column} is empty or does "
                    "not fit its schema, and counts as missing. Check its levels or range.",
                    stacklevel=2,
                )


def _listed(names: np.ndarray) -> str:
    more = f" and {len(names) - _MOST_LISTED} more" if len(names) > _MOST_LISTED else ""
    return ", ".join(names[:_MOST_LISTED]) + more
