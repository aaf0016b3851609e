"""What the survival models with a predictive distribution share: intervals and contributions."""

from abc import abstractmethod
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from ehrprep.cohorts.design import Design, Inputs
from ehrprep.errors import DataError, Unsupported
from ehrstudy.survival import contributions, sampling
from ehrstudy.survival.clock import Clock
from ehrstudy.survival.covariates import Covariates
from ehrstudy.survival.estimator import SurvivalEstimator
from ehrstudy.survival.predictive import Predictive
from ehrstudy.survival.spline import model as spline
from ehrstudy.survival.spline.risk import SplineRisk
from ehrstudy.survival.weights import Weights, part, prefixed

_SURE = 1 - 1e-12  # a risk whose cumulative hazard is still finite


class PosteriorEstimator(SurvivalEstimator):
    """A model that gives each row a `Predictive` distribution."""

    seed: int

    @abstractmethod
    def _predictive(self, design: Design) -> Predictive:
        """That of the scored rows."""

    def _risks(self, design: Design, times: dict[str, float], competing: bool) -> np.ndarray:
        return self._predictive(design).risk(list(times.values()), competing)

    def _hazards_by(self, design: Design, times: np.ndarray) -> np.ndarray:
        return self._predictive(design).hazards_by(times)

    def _errors(self, design: Design, reference: np.ndarray) -> np.ndarray | None:
        predictive = self._predictive(design)
        if not isinstance(predictive, SplineRisk):
            return None
        drawn = predictive.drawn_hazards(next(iter(self.horizons_.values())))
        logs = np.log(np.maximum(drawn, 1e-30))
        return (logs - logs[:, reference]).std(axis=0)

    def _refitted(self, design: Design) -> Weights:
        predictive, rng = self._predictive(design), np.random.default_rng(self.seed)
        if not isinstance(predictive, SplineRisk) or "last.0.information" not in self.weights_:
            return self.weights_
        _, time, width = Clock.given(self.weights_["clock"], design)
        endings = sampling.Endings.of(design, time, width, swapped=bool(predictive.cause))
        rows, endings = sampling.pool(
            design, np.arange(design.rows), endings, predictive.config, rng
        )
        kept, endings = sampling.for_spline(endings, rng)
        encoded = predictive.encoded(Covariates.of(design, rows[kept], predictive.config))
        refitted = spline.refit(part(self.weights_, "last"), encoded, endings, rng)
        return self.weights_ | prefixed(refitted, "last")

    def risk_interval(
        self, X: Any, horizon: Any = None, level: float = 0.95, competing: bool = True
    ) -> pd.DataFrame:
        """Each ``risk``, with an interval from ``low`` to ``high`` for the weights' uncertainty.

        Args:
            X: A cohort, or a table that has the model's columns in any order.
            horizon: The time by which to give the risk. None means the model's main horizon.
            level: The share of true risks that such intervals should contain.
            competing: If false, give the risk as it would be if there were no competing events.

        Raises:
            Unsupported: If the model has no posterior distribution of its weights. A private model
                has none.
        """
        if not 0 < level < 1:
            raise DataError(f"The level of an interval must be between 0 and 1, not {level}.")
        predictive, time, labels = self._at_one_horizon(X, horizon)
        if not isinstance(predictive, SplineRisk):
            raise Unsupported("Only dsa without privacy, and spline, have such an interval.")
        risk = predictive.risk([time], competing)[:, 0]
        low, high = predictive.risk_interval(time, level, competing)
        if self.correction_:  # the interval keeps its width in the log cumulative hazard
            updated = self._risk_of(predictive, time, competing)
            ratio = np.log1p(-updated.clip(max=_SURE)) / np.log1p(-risk.clip(1 - _SURE, _SURE))
            risk, low, high = updated, 1 - (1 - low) ** ratio, 1 - (1 - high) ** ratio
        columns = {"risk": risk, "low": np.minimum(risk, low), "high": np.maximum(risk, high)}
        return pd.DataFrame(columns, labels)

    def contributions(self, X: Any, horizon: Any = None, competing: bool = True) -> pd.DataFrame:
        """Split each risk into the ``typical`` patient's risk and what each predictor adds.

        Each row of the result adds up to that row's risk. The typical patient has the training
        patients' mean values and commonest categories, and the codes that most of them had. The
        contributions explain the model, and do not say what changing a predictor would do to a
        patient.

        Args:
            X: A cohort, or a table that has the model's columns in any order.
            horizon: The time by which to give the risk. None means the model's main horizon.
            competing: If false, give the risk as it would be if there were no competing events.
        """
        predictive, time, labels = self._at_one_horizon(X, horizon)
        explained = self.encoder_.explained(self.population_)
        number = pd.Index(explained.inputs).get_indexer
        age, male, elapsed = (number([name]) for name in explained.of_timing)
        values, codes = number(self.variables_), number(explained.of_codes)
        numbers = contributions.InputNumbers(age, male, elapsed, values, codes)

        def risk(covariates: Covariates) -> np.ndarray:
            return self._risk_of(replace(predictive, covariates=covariates), time, competing)

        typical = self._typical(explained.typical_codes)
        parts = contributions.by_input(risk, predictive.covariates, typical, numbers)
        return pd.DataFrame(parts, labels, ["typical", *explained.inputs])

    def _risk_of(self, predictive: Predictive, time: float, competing: bool) -> np.ndarray:
        """The risk by one time, after any updates."""
        if self.correction_ is None:
            return predictive.risk(time, competing)[:, 0]
        rows = predictive.covariates
        inputs = Inputs(rows.values, rows.staleness, rows.codes)
        return self._corrected_from(predictive.hazards_by, inputs, [time], competing)[:, 0]

    def _at_one_horizon(self, X: Any, horizon: Any) -> tuple[Predictive, float, pd.Index | None]:
        """The rows' predictive distribution, the one time that is asked for, and their labels."""
        cohort, design = self._to_predict(X)
        time, *others = self.times(horizon, cohort).values()
        if horizon is not None and others:
            raise DataError("Give one horizon at a time.")
        return self._predictive(design), time, cohort.row_labels

    def _typical(self, codes: np.ndarray) -> Covariates:
        """One row with these codes, and the mean of each variable that most patients had."""
        population = self.population_
        is_usual = np.array(population.share[: len(self.variables_)]) > 0.5
        values = np.where(is_usual, self.encoder_.scaled(np.array(population.mean)), np.nan)
        male, age = self.weights_.get("input_centre", np.array([0.5, 0], np.float32))[:2, None]
        return Covariates(
            age=age,
            male=male,
            elapsed=np.zeros(1, np.float32),
            values=values[None].astype(np.float32),
            staleness=np.zeros((1, 0), np.float32),
            codes=sparse.csr_matrix(codes[None], dtype=np.float32),
        )
