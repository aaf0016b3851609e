"""Fitting Deep Survival Analysis: set the time scale, train the network, and set the hazards."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

from ehrprep import splits
from ehrprep.cohorts.design import Design
from ehrstudy.privacy.sums import Sums
from ehrstudy.survival import calibration, sampling
from ehrstudy.survival.clock import Clock
from ehrstudy.survival.config import Config
from ehrstudy.survival.covariates import Covariates
from ehrstudy.survival.deep import encoder, generative
from ehrstudy.survival.deep.bound import Bound, settings
from ehrstudy.survival.deep.risks import PREDICTIVES, HazardKind, NetworkSplineRisk
from ehrstudy.survival.deep.weibull_risk import WeibullRisk
from ehrstudy.survival.sampling import SAMPLE, Endings
from ehrstudy.survival.spline import features, imputation
from ehrstudy.survival.spline import model as spline
from ehrstudy.survival.weights import prefixed
from ehrstudy.training import Poisson, Rows, Schedule, Weights, train

_LEAST_STEPS = 100  # however small the cohort, or the weights would hardly leave their start
_IMPUTATION_ROWS = 4000  # for learning to impute
_HIDDEN_SHARE = 1 / 3  # of those rows' values: they are the targets, and the rest the inputs


@dataclass
class NetworkFit(ABC):
    """What a fit with privacy shares with one without. `run` fills in ``weights``.

    It also fills the rules of ``config`` in, and says which kind of ``hazard`` the weights make.
    """

    design: Design
    sums: Sums
    config: Config
    horizons: list[float]
    seed: int
    weights: Weights = field(default_factory=dict, init=False)
    hazard: HazardKind = field(default="weibull", init=False)
    history: tuple[tuple[int, float], ...] = field(default=(), init=False)

    @abstractmethod
    def run(self) -> None:
        """Fit the model."""

    @property
    def _unit(self) -> float:
        """The time in which the model, as it starts, has a cumulative hazard of 1."""
        log_hazard = generative.USUAL_LOG_HAZARD if self.config.anchored else 0.0
        return self.config.time_scale * math.exp(-log_hazard)

    def _covariates(self, rows: np.ndarray) -> Covariates:
        return Covariates.of(self.design, rows, self.config)

    def _set_centre(self, centre: np.ndarray) -> None:
        self.weights["input_centre"] = centre.astype(np.float32)
        self.weights["input_gain"] = encoder.feature_gains(self.config.gap_gain, centre)

    def _train(
        self,
        covariates: Covariates,
        endings: Endings,
        sampler: Poisson | Rows,
        sizes: tuple[float, float],
        events: np.ndarray,
        **options: Any,
    ) -> None:
        """``sizes`` count the patients and their rows, and ``events`` those of each cause."""
        config, design = self.config, self.design
        self.weights["code_weight"] = _code_weights(design.kinds[1], config)
        data: dict[str, Any] = covariates.arrays()
        data |= settings(config, *sizes, hide_codes=bool(design.categories))
        data |= {name: array for name, array in self.weights.items() if array.dtype == np.float32}
        data |= {"time": endings.time / config.time_scale, "happened": endings.happened}
        data["member"] = (endings.patient % config.members).astype(np.int32)
        start = {}
        if config.clock:
            start["weibull.bias"] = np.log(np.maximum(events / events.sum(), 1e-9))
            if not events[1]:
                data["death_weight"] = 0.0
        schedule = Schedule(
            config.steps,
            config.learning_rate,
            config.optimiser,
            average=config.average,
            decay=config.decay,
            checks=config.checks,
        )
        model = Bound.of(config, len(design.variables), len(design.codes))
        trained = train(model, data, sampler, schedule, seed=self.seed, start=start, **options)
        self.weights, self.history = trained.weights | self.weights, trained.history

    def _calibrate_later_visits(self, patients: np.ndarray) -> None:
        def expected(rows: np.ndarray, years: np.ndarray) -> np.ndarray:
            predictive = PREDICTIVES[self.hazard](self.config, self.weights, self._covariates(rows))
            return predictive.cumulative_hazards(years)

        horizon = self.horizons[0]
        ratios = calibration.log_ratios(self.design, patients, expected, horizon, self.sums)
        self.weights["levels"] = ratios


@dataclass
class ExactFit(NetworkFit):
    """A fit without privacy, by stochastic gradients on a pool of rows."""

    early_stopping: bool

    def run(self) -> None:
        design, rng = self.design, np.random.default_rng(self.seed)
        held = np.zeros(len(design.patients), bool)
        if self.early_stopping:
            held = splits.validating(design.patients)
        patients, training_rows = (~held).sum(), np.flatnonzero(~held[design.patient])
        rows, endings = sampling.pool(design, training_rows, self._endings(), self.config, rng)
        chance = endings.weight / patients
        covariates = self._covariates(rows)
        if self.config.encoder is not None:
            drawn = covariates.at(rng.choice(len(rows), min(2 * len(rows), SAMPLE), p=chance))
            self._set_centre(encoder.feature_table(drawn).mean(axis=0))
        self._shorten(patients)
        self._train(
            covariates,
            endings,
            Rows(len(rows), self.config.batch, chance),
            (patients, len(training_rows)),
            endings.weight @ endings.happened,
            monitor=self._monitor(design.first_rows[held][:SAMPLE]) if held.any() else None,
        )
        if self.config.evidence:
            with threadpool_limits(1):  # on a busy machine, many small products starve each other
                self._fit_spline(covariates, endings, rng)
        elif self.config.recalibrate:
            self._calibrate_later_visits(~held)

    def _endings(self) -> Endings:
        """How every row ended."""
        events, competing = self.design.happened.sum(axis=0)
        if swapped := bool(self.config.evidence and competing > events):
            # Two fits that swap the event and the competing one are then one model.
            self.weights["swapped"] = np.array(True)
        return Endings.of(self.design, *self._times(), swapped)

    def _times(self) -> tuple[np.ndarray, np.ndarray]:
        """Set the model's time scale. Returns each row's time on it, and the width of its step.

        The scale is the cohort's cumulative hazard, unless the configuration has no ``clock``. It
        is then years on monthly records, and elsewhere the mean time to an ending. It is stored as
        knots between which to interpolate, with a last knot far beyond any horizon.
        """
        design, first_rows = self.design, self.design.first_rows
        duration, no_width = design.duration, np.zeros_like(design.duration)
        if design.has_history and not self.config.clock:
            return duration, no_width
        if not self.config.clock:  # plain time, in a unit that the cohort sets
            ended, weight = design.happened[first_rows].any(axis=1), design.row_weights
            rate = (weight[first_rows] * ended).sum() / (weight * duration).sum()
            self.weights["clock"] = np.outer([1, rate * self._unit], [0, 1e9 / rate])
            return rate * duration * self._unit, no_width
        knots, time, width = Clock.of_design(design)
        self.weights["clock"] = knots * [[1], [self._unit]]
        return time * self._unit, width * self._unit

    def _shorten(self, patients: int) -> None:
        """Take fewer and smaller steps if the cohort is too small for the configured ones."""
        config = self.config
        if config.epochs:
            draws = config.epochs * patients
            batch = config.batch // 2 if 2 * draws < config.steps * config.batch else config.batch
            steps = min(config.steps, max(_LEAST_STEPS, round(draws / batch)))
            self.config = config.but(steps=steps, batch=batch)

    def _monitor(self, rows: np.ndarray) -> Callable[[Weights], float]:
        """Minus the mean predictive log likelihood of some rows, as a function of the weights."""
        covariates = self._covariates(rows)
        duration, event = self.design.duration[rows], self.design.happened[rows, 0]

        def loss(weights: Weights) -> float:
            predictive = WeibullRisk(self.config, weights | self.weights, covariates)
            of_rows = predictive.log_likelihood(duration, event)
            return -float(np.average(of_rows, weights=self.design.row_weights[rows]))

        return loss

    def _fit_spline(self, pool: Covariates, endings: Endings, rng: np.random.Generator) -> None:
        """Learn to impute from the network's latents, and then solve the spline regression."""
        network = NetworkSplineRisk(self.config, self.weights, pool)
        categories = self.design.categories
        kept, endings = sampling.for_spline(endings, rng)
        covariates = pool.at(kept)
        category_of_code = np.repeat(np.arange(len(categories or ())), categories or 0)

        chance = endings.weight / endings.weight.sum()
        whole = covariates.at(rng.choice(len(kept), _IMPUTATION_ROWS, p=chance))
        hidden = whole.hiding(_HIDDEN_SHARE, rng, codes=bool(categories))
        _, latents = network.scores_and_latents(hidden)
        is_often_missing = imputation.often_missing(covariates)
        imputer = imputation.learn(whole, hidden, latents, category_of_code, is_often_missing)
        self.weights |= prefixed(imputer, "gaps")
        rows = network.encoded(covariates)
        basis = features.learn(covariates, rows.guesses, categories, self.design.prefixes)
        self.weights |= prefixed(spline.fit(basis, rows, endings, rng), "last")
        self.hazard = "spline"


def _code_weights(kinds: Any, config: Config) -> np.ndarray:
    """Each code's weight in the likelihood. An empty vocabulary gets one code of weight zero."""
    kinds = pd.Series(kinds, dtype=object)
    vocabulary = kinds.map(kinds.value_counts()) if config.overdisperse else 1
    weights = (kinds.isin(config.kinds) / vocabulary).to_numpy(np.float32)
    return weights if len(weights) else np.zeros(1, np.float32)
