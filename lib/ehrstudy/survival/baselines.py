"""What the baselines share: a dense table of rows, tuning, competing events and later visits."""

from abc import abstractmethod
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from ehrprep import splits
from ehrprep.cohort import Cohort
from ehrprep.rows import Months
from ehrstudy.privacy.survey import Survey
from ehrstudy.survival import calibration
from ehrstudy.survival.estimator import SurvivalEstimator

Weights = dict[str, np.ndarray]

COMMONEST = 200  # variables of records, and as many codes, that a baseline reads at most
_LARGEST_VALUE = 4.0  # typical spreads, as for the encoder
_STEPS = 40  # between which two causes' hazards are taken to be proportional
_KNOTS = 4000  # of a baseline hazard, at most


class Sample(NamedTuple):
    """Rows of inputs ``x``, with their follow-up for one cause; and which ``ended`` of either."""

    x: np.ndarray
    duration: np.ndarray
    event: np.ndarray
    ended: np.ndarray

    def risk_set_sums(self, score: np.ndarray) -> np.ndarray:
        """For each event, the sum of exp(score) over the rows that were still at risk."""
        order = np.argsort(self.duration)
        remaining = np.cumsum(np.exp(score[order].astype(float))[::-1])[::-1]
        return remaining[np.searchsorted(self.duration[order], self.duration[self.event])]


class Baseline(SurvivalEstimator):
    """A model of one cause's hazard. It is fitted again for competing events, if there are enough.

    Of several settings, it chooses one on a fifth of its patients, and then whether to learn from
    later months too.
    """

    @abstractmethod
    def _settings(self) -> list[Any]:
        """The settings to choose from."""

    @abstractmethod
    def _train(self, sample: Sample, firsts: Sample, setting: Any) -> Weights:
        """Fit to a sample, which starts with the patients' first rows."""

    @abstractmethod
    def _trial(self, train: Sample, validation: Sample, setting: Any) -> tuple[float, Any]:
        """A setting's loss on validation patients, and that setting with what else they chose."""

    @abstractmethod
    def _hazard(self, weights: Weights, x: np.ndarray, times: np.ndarray) -> np.ndarray:
        """The cumulative hazard, shape (rows, times)."""

    def _fit(self, months: Months) -> Weights:
        known = months.known()
        survey, kept = self._survey(months, known), known.counts() > 0
        for block in np.split(np.arange(len(kept)), [known.values.shape[1]]) * (not self.columns_):
            order = np.lexsort((-known.counts()[block], ~known.declared[block], ~kept[block]))
            kept[block[order[COMMONEST:]]] = False
        known = known.where(kept)
        self._describe(months, known, survey)
        scale, later = known.local_scale(), len(months.age) > len(months.patients)
        medians = (np.nanmedian(known.values, axis=0) - scale[0]) / scale[1]
        self.weights_ = weights = {"scale": scale, "medians": medians, "later": np.array(later)}
        setting, use_later = self._tuned(months, later)
        everyone = np.ones(len(months.patients), bool)
        for cause, event in enumerate((months.event, months.died)):
            if not cause or event[months.headline].sum() >= splits.MIN_EVENTS:
                sample = self._sample(months, everyone, event, use_later)
                firsts = Sample(*(part[: len(everyone)] for part in sample))
                found = self._train(sample, firsts, setting)
                weights |= {f"{cause}.{name}": value for name, value in found.items()}
        ended = months.duration[months.event | months.died]
        weights["steps"] = np.quantile(ended, np.linspace(0, 1, _STEPS))
        if later:
            weights["levels"] = self._levels(months, everyone, survey)
        return weights

    def _tuned(self, months: Months, later: bool) -> tuple[Any, bool]:
        settings, held = self._settings(), splits.validating(months.patients)
        events = months.event[months.headline]
        if len(settings) == 1 or min(events[held].sum(), events[~held].sum()) < 3:
            return settings[0], later
        validation = self._sample(months, held, months.event, False)

        def trials(use_later: bool, settings: list[Any]) -> list[tuple[float, Any, bool, Any]]:
            train = self._sample(months, ~held, months.event, use_later)
            return [(*self._trial(train, validation, each), use_later, each) for each in settings]

        best = min(trials(False, settings), key=lambda trial: trial[0])
        return min([best, *trials(True, [best[3]] * later)], key=lambda trial: trial[0])[1:3]

    def _levels(self, months: Months, patients: np.ndarray, survey: Survey) -> np.ndarray:
        """How the hazards' levels move from first rows to later ones."""
        grid = np.linspace(0, next(iter(self.horizons_.values())), 21)

        def hazards(rows: np.ndarray, years: np.ndarray) -> np.ndarray:
            lived = np.diff(np.minimum(years[:, None], grid)) / grid[1]
            return (np.diff(self._hazards(months, rows, grid)) * lived).sum(axis=2).T

        found = calibration.levels(months, patients, hazards, grid[-1], survey)
        return found - found[0]

    def _sample(
        self, months: Months, patients: np.ndarray, event: np.ndarray, later: bool
    ) -> Sample:
        """The patients' first rows and, with ``later``, as many again from all their months."""
        rows = months.headline[patients]
        if later:
            every = np.flatnonzero(patients[months.patient])
            rows = np.append(rows, np.random.default_rng(0).choice(every, len(rows), replace=False))
        ended = (months.event | months.died)[rows]
        return Sample(self._table(months, rows), months.duration[rows], event[rows], ended)

    def _table(self, months: Months, rows: np.ndarray) -> np.ndarray:
        """Age, sex, scaled values, the codes and, given later months, the values' ages."""
        values, ages, codes = months.snapshot(rows, names=(self.variables_, self.codes_))
        centre, spread = self.weights_["scale"]
        parts = [np.nan_to_num(months.age[rows]), months.male[rows], (values - centre) / spread]
        parts += [codes.toarray(), *[np.log1p(ages)] * int(self.weights_["later"])]
        return np.column_stack(parts)

    def _hazards(self, months: Months, rows: np.ndarray, times: np.ndarray) -> np.ndarray:
        """Cumulative hazards of the event and of competing ones, shape (2, rows, times)."""
        x, found = self._table(months, rows), np.zeros((2, len(rows), len(times)))
        for cause in range(2):
            own = {k[2:]: v for k, v in self.weights_.items() if k.startswith(f"{cause}.")}
            found[cause] = self._hazard(own, x, times) if own else 0
        if "levels" in self.weights_:
            levels = calibration.level_at(months.elapsed[rows], self.weights_["levels"])
            found *= np.exp(levels).T[..., None]
        return found

    def risks(self, cohort: Cohort, times: dict[str, float], competing: bool) -> np.ndarray:
        months, horizons = self.inputs(cohort), np.array(list(times.values()))
        if not (competing and any(name.startswith("1.") for name in self.weights_)):
            return -np.expm1(-self._hazards(months, months.scored, horizons)[0])
        steps = np.unique(self.weights_["steps"])
        every, found = self._hazards(months, months.scored, np.r_[steps, horizons]), []
        for position, horizon in enumerate(horizons, len(steps)):
            hazards = every[..., [*range(steps.searchsorted(horizon)), position]]
            rises = np.diff(hazards, prepend=0)
            leaving = -np.diff(np.exp(-hazards.sum(axis=0)), prepend=1)
            found.append((leaving * rises[0] / (rises.sum(axis=0) + 1e-300)).sum(axis=1))
        return np.column_stack(found).clip(0, 1)


class Proportional(Baseline):
    """Hazards in proportion to exp(score), over Efron's baseline hazard.

    A subclass gives `_settings`, `_scorer` and `_score`. Their inputs have medians in the gaps and
    a flag for each gap.
    """

    @abstractmethod
    def _scorer(self, sample: Sample, setting: Any) -> Weights:
        """The weights of `_score`."""

    @abstractmethod
    def _score(self, weights: Weights, x: np.ndarray) -> np.ndarray:
        """Each row's log hazard ratio."""

    def _table(self, months: Months, rows: np.ndarray) -> np.ndarray:
        x, medians = super()._table(months, rows), self.weights_["medians"]
        values = x[:, 2 : 2 + len(medians)]
        gaps, largest = np.isnan(values), np.inf if self.columns_ else _LARGEST_VALUE
        values[:] = np.where(gaps, medians, values).clip(-largest, largest)
        return np.hstack([np.nan_to_num(x), gaps])

    def _train(self, sample: Sample, firsts: Sample, setting: Any) -> Weights:
        weights = self._scorer(sample, setting)
        hazard = np.exp(self._score(weights, firsts.x).astype(float))
        times, step, ties = np.unique(
            firsts.duration[firsts.ended], return_inverse=True, return_counts=True
        )
        # As in Efron's method, those who end at one time leave the risk set little by little.
        gone = pd.Series(step).groupby(step).cumcount().to_numpy() / ties[step]
        at_risk = firsts._replace(event=firsts.ended).risk_set_sums(np.log(hazard))
        jumps = 1 / (at_risk - gone * np.bincount(step, hazard[firsts.ended])[step])
        jumps *= (np.bincount(step, firsts.event[firsts.ended]) / ties)[step]
        kept = np.unique(np.linspace(0, len(times) - 1, _KNOTS).astype(int))
        return weights | {"baseline": np.array([times, np.bincount(step, jumps).cumsum()])[:, kept]}

    def _trial(self, train: Sample, validation: Sample, setting: Any) -> tuple[float, Any]:
        score = self._score(self._scorer(train, setting), validation.x)
        return np.sum(np.log(validation.risk_set_sums(score)) - score[validation.event]), setting

    def _hazard(self, weights: Weights, x: np.ndarray, times: np.ndarray) -> np.ndarray:
        knots, baseline = weights["baseline"]
        reached = np.append(0, baseline)[knots.searchsorted(times * (1 + 1e-6), "right")]
        return np.outer(np.exp(self._score(weights, x).astype(float).clip(max=50)), reached)
