"""Deep Survival Analysis as an estimator, with or without privacy."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from ehrprep.cohorts.design import Design
from ehrprep.errors import DataError, Unsupported
from ehrstudy.estimator import Needs
from ehrstudy.privacy.sums import Sums
from ehrstudy.survival import contributions
from ehrstudy.survival.config import DEFAULT, PRIVATE, Config
from ehrstudy.survival.covariates import Covariates
from ehrstudy.survival.deep.fitting import SAMPLE, ExactFit
from ehrstudy.survival.deep.piecewise_risk import PREDICTIVES, HazardKind
from ehrstudy.survival.deep.predictive import Predictive
from ehrstudy.survival.deep.private_fitting import PrivateFit
from ehrstudy.survival.estimator import Horizons, SurvivalEstimator
from ehrstudy.training import Weights


class DeepSurvival(SurvivalEstimator):
    """A deep exponential family of the covariates, and a model of the time to the event.

    By default the risks come from a penalised spline regression, to which the deep exponential
    family gives one feature and its guesses at missing values. Time runs by the cohort's own
    cumulative hazard, so its unit does not matter, and the data set the penalties, so there is
    nothing to tune. ``config=PAPER`` is the paper's model, with a Weibull time.

    Args:
        config: The model and its training; by default `ehrstudy.survival.config.DEFAULT`.
        epsilon, delta: A budget for each patient. The fit then follows its own rule. A transformer
            or a search around this estimator is outside the guarantee.
        clip: A private fit's clip norm, instead of the rule's.
        recalibrate: If false, do not match expected to observed events at the end.
        early_stopping: Hold back a fifth of the patients, and keep the weights that suit them.
        horizons: Others than the cohort's own.
        seed: Of the starting weights and the batches; of a private fit's noise on open data only.

    Attributes:
        config_: The configuration that was used.
        hazard_: What gives the risks: the ``spline`` regression, the paper's ``weibull``, or a
            private fit's ``recalibrated`` proportional hazards.
        history_: With early stopping, pairs of a step and the loss on those held back.
    """

    name = "dsa"
    config_: Config
    hazard_: HazardKind
    history_: tuple[tuple[int, float], ...]

    def __init__(
        self,
        config: Config | None = None,
        epsilon: float | None = None,
        delta: float | None = None,
        clip: float | None = None,
        recalibrate: bool = True,
        early_stopping: bool = False,
        horizons: Horizons = None,
        seed: int = 0,
    ) -> None:
        self.config, self.epsilon, self.delta, self.clip = config, epsilon, delta, clip
        self.recalibrate, self.early_stopping = recalibrate, early_stopping
        self.horizons, self.seed = horizons, seed

    @property
    def private(self) -> bool:
        return self.epsilon is not None

    def needs(self) -> Needs:
        if not self.private:
            return Needs(sample=SAMPLE)
        if self.config or self.early_stopping:
            raise ValueError("A private fit follows its own rule: no config, no early stopping.")
        return Needs(keeps="declared", private=True)

    def _fit(self, design: Design, sums: Sums) -> Weights:
        config = PRIVATE if self.private else self.config or DEFAULT
        config = config.but(recalibrate=config.recalibrate and self.recalibrate)
        shared = design, sums, config, list(self.horizons_.values()), self.seed
        fit: ExactFit | PrivateFit
        if self.private:
            fit = PrivateFit(*shared, self.clip)
        else:
            fit = ExactFit(*shared, self.early_stopping)
        fit.run()
        self.config_, self.hazard_, self.history_ = fit.config, fit.hazard, fit.history
        return fit.weights

    def _risks(self, design: Design, times: dict[str, float], competing: bool) -> np.ndarray:
        return self._predictive(design).risk(list(times.values()), competing)

    def infer(self, X: Any) -> Predictive:
        """The posterior predictive distribution of each row, given its covariates alone."""
        return self._predictive(self.encode(self.cohort(X)))

    def risk_interval(
        self, X: Any, horizon: Any = None, level: float = 0.95, competing: bool = True
    ) -> pd.DataFrame:
        """Each ``risk``, with the ``low`` and ``high`` that the weights' uncertainty allows.

        Args:
            X: A cohort, or a table with the model's columns in any order.
            horizon: Another than the model's main one.
            level: The share of true risks that such intervals should cover.
            competing: If false, the risk as it would be without competing events.

        Raises:
            Unsupported: If the model has no posterior over its weights, as a private one has not.
        """
        if not 0 < level < 1:
            raise DataError(f"The level of an interval lies between 0 and 1, unlike {level}.")
        predictive, time, labels = self._at_one_horizon(X, horizon)
        if self.hazard_ != "spline":
            raise Unsupported("Only the default model, without privacy, has such an interval.")
        risk = predictive.risk([time], competing)[:, 0]
        low, high = predictive.risk_interval(time, level, competing)
        columns = {"risk": risk, "low": np.minimum(risk, low), "high": np.maximum(risk, high)}
        return pd.DataFrame(columns, labels)

    def contributions(self, X: Any, horizon: Any = None, competing: bool = True) -> pd.DataFrame:
        """Why each risk is what it is: the ``typical`` patient's risk, and what each input adds.

        A row sums to its risk. The typical patient has the training patients' mean values and
        commonest levels, and whatever most of them had on record. This explains the model, and does
        not say what changing an input would do to a patient.

        Args:
            X: A cohort, or a table with the model's columns in any order.
            horizon: Another than the model's main one.
            competing: If false, the risk as it would be without competing events.
        """
        predictive, time, labels = self._at_one_horizon(X, horizon)
        explained = self.encoder_.explained(self.population_)
        number = pd.Index(explained.inputs).get_indexer
        age, male, elapsed = (number([name]) for name in explained.of_timing)
        values, codes = number(self.variables_), number(explained.of_codes)
        numbers = contributions.InputNumbers(age, male, elapsed, values, codes)

        def risk(covariates: Covariates) -> np.ndarray:
            return replace(predictive, covariates=covariates).risk(time, competing)[:, 0]

        typical = self._typical(explained.typical_codes)
        parts = contributions.by_input(risk, predictive.covariates, typical, numbers)
        return pd.DataFrame(parts, labels, ["typical", *explained.inputs])

    def impute(self, X: Any) -> pd.DataFrame:
        """The model's numeric variables in their own units, with its best guess where missing.

        Args:
            X: A cohort, or a table with the model's columns in any order.
        """
        cohort, design = self._to_predict(X)
        filled = self.encoder_.imputed(cohort, design, self._predictive(design).values())
        return pd.DataFrame(filled, cohort.row_labels, self.variables_)

    def loadings(self) -> pd.DataFrame:
        """What each of the lowest layer's latents (columns) does to each observation (rows).

        For age and measurements it is the shift in typical spreads for a unit of the latent, and
        for sex the shift in log odds. For a code it is the latent's share of the code's rate, with
        all latents at zero. The index is (kind, name), with kind "value" or "code".
        """
        rates = np.exp(self.weights_["codes"][: len(self.codes_)])
        rates[:, :-1] *= np.log(2)  # the softplus of zero
        shares = pd.DataFrame((rates / rates.sum(axis=1, keepdims=True))[:, :-1], self.codes_)
        values = pd.DataFrame(self.weights_["values"].T, ["age", *self.variables_, "male"])
        if not self.encoder_.has_age_and_sex:
            values = values[1:-1]
        loadings = pd.concat({"value": values, "code": shares}).fillna(0)
        swapped = {1: 2, 2: 1} if "swapped" in self.weights_ else {}
        return loadings.rename(columns=swapped).sort_index(axis=1)

    def _predictive(self, design: Design) -> Predictive:
        covariates = Covariates.of(design, design.scored, self.config_)
        return PREDICTIVES[self.hazard_](self.config_, self.weights_, covariates)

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
