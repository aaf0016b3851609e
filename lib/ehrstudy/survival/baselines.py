"""What the baselines share: a dense table of rows, tuning, competing events and later visits."""

from abc import abstractmethod
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from ehrprep import splits
from ehrprep.cohorts.design import Design
from ehrstudy.estimator import Needs
from ehrstudy.privacy.sums import Sums
from ehrstudy.survival import calibration
from ehrstudy.survival.covariates import age_and_sex
from ehrstudy.survival.estimator import SurvivalEstimator
from ehrstudy.survival.hazards import Hazards
from ehrstudy.survival.weights import Weights, part, prefixed

COMMONEST = 200  # variables of records, and as many codes, that a baseline reads at most
_MIN_TUNING_EVENTS = 3  # among the validation patients, and among the rest
_STEPS = 40  # within which two causes' hazards are taken to be proportional
_CALIBRATION_STEPS = 20  # up to the horizon
_MAX_KNOTS = 4000  # of a baseline hazard, which bounds a saved model's size


class Sample(NamedTuple):
    """Rows of inputs ``x``, with their follow-up for one cause and their sampling ``weight``.

    ``ended`` marks the rows that had an event of either cause, and ``patient`` says whose each is.
    """

    x: np.ndarray
    duration: np.ndarray
    event: np.ndarray
    ended: np.ndarray
    weight: np.ndarray
    patient: np.ndarray

    def risk_set_sums(self, score: np.ndarray) -> np.ndarray:
        """For each event, the weighted sum of exp(score) over the rows that were still at risk."""
        order = np.argsort(self.duration)
        remaining = np.cumsum((self.weight * np.exp(score.astype(float)))[order][::-1])[::-1]
        return remaining[np.searchsorted(self.duration[order], self.duration[self.event])]


class Trial(NamedTuple):
    """A setting's ``loss`` on validation patients, and that ``setting`` with what they chose."""

    loss: float
    setting: Any


class Baseline(SurvivalEstimator):
    """A model of one cause's hazard. It is fitted again for competing events, if there are enough.

    Of several settings, it chooses one on a fifth of its patients, and then whether to learn from
    later months too. The names of each cause's arrays start with its number and a dot.
    """

    def needs(self) -> Needs:
        return Needs(keeps="present", most=COMMONEST)

    @abstractmethod
    def _settings(self) -> list[Any]:
        """The settings to choose from."""

    @abstractmethod
    def _train(self, sample: Sample, firsts: Sample, setting: Any) -> Weights:
        """Fit to a sample, which starts with the patients' first rows."""

    @abstractmethod
    def _trial(self, train: Sample, validation: Sample, setting: Any) -> Trial:
        """Fit at one setting, and score it on validation patients."""

    @abstractmethod
    def _cumulative_hazard(self, weights: Weights, x: np.ndarray, times: np.ndarray) -> np.ndarray:
        """The cumulative hazard of one cause, shape (rows, times)."""

    def _fit(self, design: Design, sums: Sums) -> Weights:
        has_later_rows = design.rows > len(design.patients)
        medians = self.encoder_.scaled(np.nanmedian(design.known().values, axis=0))
        self.weights_ = weights = {"medians": medians, "later": np.array(has_later_rows)}
        setting, use_later = self._tuned(design, has_later_rows)
        everyone = np.ones(len(design.patients), bool)
        for cause, events in enumerate(design.happened[design.first_rows].sum(axis=0)):
            if cause == 0 or events >= splits.MIN_EVENTS:
                sample = self._sample(design, everyone, cause, use_later)
                firsts = Sample(*(array[: len(everyone)] for array in sample))
                weights |= prefixed(self._train(sample, firsts, setting), cause)
        endings = design.duration[design.happened.any(axis=1)]
        weights["steps"] = np.quantile(endings, np.linspace(0, 1, _STEPS))
        if has_later_rows:
            weights["levels"] = self._later_log_ratios(design, everyone, sums)
        return weights

    def _tuned(self, design: Design, has_later_rows: bool) -> tuple[Any, bool]:
        """The best setting on validation patients, and whether later months help there."""
        settings = self._settings()
        if len(settings) == 1:
            return settings[0], has_later_rows
        held, events = splits.validating(design.patients), design.happened[design.first_rows, 0]
        if min(events[held].sum(), events[~held].sum()) < _MIN_TUNING_EVENTS:
            return settings[0], has_later_rows
        validation = self._sample(design, held, 0, False)
        train = self._sample(design, ~held, 0, False)
        trials = [self._trial(train, validation, setting) for setting in settings]
        best = int(np.argmin([trial.loss for trial in trials]))
        if has_later_rows:
            with_later = self._trial(
                self._sample(design, ~held, 0, True), validation, settings[best]
            )
            if with_later.loss < trials[best].loss:
                return with_later.setting, True
        return trials[best].setting, False

    def _later_log_ratios(self, design: Design, patients: np.ndarray, sums: Sums) -> np.ndarray:
        """How the log hazards move from first rows to later ones."""
        horizon = next(iter(self.horizons_.values()))
        grid = np.linspace(0, horizon, _CALIBRATION_STEPS + 1)

        def expected(rows: np.ndarray, years: np.ndarray) -> np.ndarray:
            cumulative = self._cumulative_hazards(design, rows, grid)
            return Hazards(grid[:-1], np.diff(cumulative) / grid[1]).cumulative(years)

        ratios = calibration.log_ratios(design, patients, expected, horizon, sums)
        return ratios - ratios[0]

    def _sample(self, design: Design, patients: np.ndarray, cause: int, later: bool) -> Sample:
        """The patients' first rows and, with ``later``, as many again from all their months."""
        rows = design.first_rows[patients]
        if later:
            every = np.flatnonzero(patients[design.patient])
            rows = np.append(rows, np.random.default_rng(0).choice(every, len(rows), replace=False))
        happened, x = design.happened[rows], self._features(design, rows)
        ended, weight = happened.any(axis=1), design.row_weights[rows]
        return Sample(
            x, design.duration[rows], happened[:, cause], ended, weight, design.person[rows]
        )

    def _features(self, design: Design, rows: np.ndarray) -> np.ndarray:
        """Age, sex, the values, the codes and, given later months, the values' ages."""
        values, ages, codes = design.inputs(rows)
        parts = [*age_and_sex(design, rows, unknown_age=0), values, codes.toarray()]
        if self.weights_["later"]:
            parts.append(np.log1p(ages))
        return np.column_stack(parts)

    def _cumulative_hazards(
        self, design: Design, rows: np.ndarray, times: np.ndarray
    ) -> np.ndarray:
        """Those of the event and of competing ones, shape (rows, 2, times)."""
        x, cumulative = self._features(design, rows), np.zeros((len(rows), 2, len(times)))
        for cause in range(2):
            if of_cause := self._weights_of(cause):
                cumulative[:, cause] = self._cumulative_hazard(of_cause, x, times)
        if "levels" in self.weights_:
            log_ratios = calibration.log_ratio_at(design.elapsed[rows], self.weights_["levels"])
            cumulative *= np.exp(log_ratios)[..., None]
        return cumulative

    def _hazards_by(self, design: Design, times: np.ndarray) -> np.ndarray:
        return self._cumulative_hazards(design, design.scored, times)

    def _weights_of(self, cause: int) -> Weights:
        return part(self.weights_, cause)

    def _risks(self, design: Design, times: dict[str, float], competing: bool) -> np.ndarray:
        horizons = np.array(list(times.values()))
        competing = competing and bool(self._weights_of(1))
        steps = np.unique(self.weights_["steps"]) if competing else horizons[:0]
        cumulative = self._cumulative_hazards(design, design.scored, np.r_[steps, horizons])
        risks = []
        for position, horizon in enumerate(horizons, len(steps)):
            ends = [*range(steps.searchsorted(horizon)), position]
            hazards = Hazards.of_steps(cumulative[..., ends])
            risks.append(hazards.cumulative_incidence(np.array([len(ends)]), competing))
        return np.hstack(risks)


class Proportional(Baseline):
    """Hazards in proportion to exp(score), over Efron's baseline hazard.

    A subclass gives `_settings`, `_scorer` and `_score`. In their inputs, a missing value is the
    variable's median, and has a flag of its own.
    """

    @abstractmethod
    def _scorer(self, sample: Sample, setting: Any) -> Weights:
        """The weights of `_score`."""

    @abstractmethod
    def _score(self, weights: Weights, x: np.ndarray) -> np.ndarray:
        """Each row's log hazard ratio."""

    def _features(self, design: Design, rows: np.ndarray) -> np.ndarray:
        x, medians = super()._features(design, rows), self.weights_["medians"]
        values = x[:, 2 : 2 + len(medians)]
        missing = np.isnan(values)
        values[:] = np.where(missing, medians, values).clip(-design.value_limit, design.value_limit)
        return np.hstack([np.nan_to_num(x), missing])

    def _train(self, sample: Sample, firsts: Sample, setting: Any) -> Weights:
        weights = self._scorer(sample, setting)
        # The baseline hazard of either cause rises by 1 / (the risk set's total hazard ratio) at
        # each ending, and this cause takes its share of the endings at that time.
        ratio, ended = np.exp(self._score(weights, firsts.x).astype(float)), firsts.ended
        times, step, ties = np.unique(
            firsts.duration[ended], return_inverse=True, return_counts=True
        )
        # As in Efron's method, those who end at one time leave the risk set little by little.
        share_gone = pd.Series(step).groupby(step).cumcount().to_numpy() / ties[step]
        at_risk = firsts._replace(event=ended).risk_set_sums(np.log(ratio))
        jumps = 1 / (at_risk - share_gone * np.bincount(step, (firsts.weight * ratio)[ended])[step])
        jumps *= (np.bincount(step, (firsts.weight * firsts.event)[ended]) / ties)[step]
        kept = np.unique(np.linspace(0, len(times) - 1, _MAX_KNOTS).astype(int))
        return weights | {"baseline": np.array([times, np.bincount(step, jumps).cumsum()])[:, kept]}

    def _trial(self, train: Sample, validation: Sample, setting: Any) -> Trial:
        """The loss is minus the log partial likelihood."""
        score = self._score(self._scorer(train, setting), validation.x)
        losses = np.log(validation.risk_set_sums(score)) - score[validation.event]
        return Trial(np.sum(validation.weight[validation.event] * losses), setting)

    def _cumulative_hazard(self, weights: Weights, x: np.ndarray, times: np.ndarray) -> np.ndarray:
        ratios = np.exp(self._score(weights, x).astype(float).clip(max=50))
        return np.outer(ratios, self._baseline(weights, times))

    def _baseline(self, weights: Weights, times: np.ndarray) -> np.ndarray:
        """The cumulative baseline hazard at some ``times``."""
        knots, baseline = weights["baseline"]
        return np.append(0, baseline)[knots.searchsorted(times * (1 + 1e-6), "right")]
