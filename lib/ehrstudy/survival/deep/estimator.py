"""Deep Survival Analysis as an estimator, with or without privacy."""

from typing import Any

import numpy as np
import pandas as pd

from ehrprep.cohorts.design import Design
from ehrstudy.estimator import Needs
from ehrstudy.estimator.profiles import FIRST_VARIABLE
from ehrstudy.export.columns import Columns
from ehrstudy.export.script import total, weighted
from ehrstudy.privacy.sums import Sums
from ehrstudy.survival.config import DEFAULT, PRIVATE, Config
from ehrstudy.survival.covariates import Covariates
from ehrstudy.survival.deep.encoder import LARGEST_INPUT
from ehrstudy.survival.deep.fitting import ExactFit
from ehrstudy.survival.deep.predictive import LatentPredictive
from ehrstudy.survival.deep.private_fitting import PrivateFit
from ehrstudy.survival.deep.risks import PREDICTIVES, HazardKind, RecalibratedRisk
from ehrstudy.survival.equation import WrittenHazards
from ehrstudy.survival.estimator import Horizons
from ehrstudy.survival.posterior import PosteriorEstimator
from ehrstudy.survival.sampling import SAMPLE
from ehrstudy.training import Weights


class DeepSurvival(PosteriorEstimator):
    """Deep Survival Analysis, which by default predicts with a spline regression.

    The default trains a deep exponential family, a model of the predictors with layers of latent
    variables. It then fits a penalised spline regression of the hazard, and the risks come from
    that regression. The deep exponential family gives it one extra feature, and estimates of
    missing values. `SplineHazard` is the regression alone. On average over eight public cohorts,
    its concordance is within about 0.001 of this model's.

    The unit of time does not matter, and the penalties are estimated from the data, so you choose
    no settings. ``config=PAPER`` gives the paper's model, which predicts with a Weibull
    distribution.

    With ``epsilon``, a smaller model with proportional hazards is trained by DP-SGD::

        from ehrprep.sources import breast
        from ehrstudy import Budget, DeepSurvival

        tables = breast.frames()
        question = {"time": "days", "event": "relapse_or_death", "horizons": [1825]}
        with Budget("rotterdam.json", epsilon=3):
            model = DeepSurvival(epsilon=3).fit(tables["rotterdam"], **question)
        print(model.statement.epsilon, model.predict_risk(tables["german"]).head())

    Args:
        config: The settings of the model and its training. None means
            `ehrstudy.survival.config.DEFAULT`. A private fit chooses its own settings.
        epsilon: The privacy that the fit may spend for each patient. None means no privacy. The
            guarantee does not cover a transformer or a search around this estimator.
        delta: The delta of the privacy guarantee. None means 1e-5, or on your own data a tenth of
            one over the number of patients, if that is smaller.
        clip: The limit on the length of a patient's gradient in a private fit. None lets the fit
            choose it.
        recalibrate: Whether to finish by matching the expected number of events to the observed.
        early_stopping: Whether to set a fifth of the patients aside, and keep the weights that
            predict best for them. A private fit does not allow it.
        horizons: The times by which to predict the risk. None means the cohort's horizons.
        seed: Fixes the starting weights and the batches. A private fit uses it for its batches and
            noise only on the built-in public and simulated data.

    Attributes:
        config_: The configuration that was used.
        hazard_: What gives the risks. It is ``spline`` for the spline regression, ``weibull`` for
            the paper's model, or ``recalibrated`` for a private fit's proportional hazards.
        history_: With early stopping, a pair for each check: the step, and the loss on the patients
            who were set aside.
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
            raise ValueError(
                "A private fit chooses its own settings, so it takes no config and no early "
                "stopping."
            )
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

    def infer(self, X: Any) -> LatentPredictive:
        """The posterior predictive distribution of each row, given only its predictors."""
        return self._predictive(self.encode(self.cohort(X)))

    def impute(self, X: Any) -> pd.DataFrame:
        """The numeric predictors in their own units, with an estimate for each missing value.

        Args:
            X: A cohort, or a table that has the model's columns in any order.
        """
        cohort, design = self._to_predict(X)
        filled = self.encoder_.imputed(cohort, design, self._predictive(design).values())
        return pd.DataFrame(filled, cohort.row_labels, self.variables_)

    def loadings(self) -> pd.DataFrame:
        """How each latent variable of the lowest layer (columns) affects each observation (rows).

        For age and measurements, an entry is the change in that variable, in units of its typical
        spread, when the latent variable rises by one. For sex, it is the change in the log odds.
        For a code, it is the latent variable's share of the code's rate when all of them are zero.
        The index is (kind, name), where the kind is "value" or "code".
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

    def _predictive(self, design: Design) -> LatentPredictive:
        covariates = Covariates.of(design, design.scored, self.config_)
        return PREDICTIVES[self.hazard_](self.config_, self.weights_, covariates)

    def _written_hazards(self, columns: Columns) -> WrittenHazards:
        """A private fit is linear, so its coefficients are its scores at a few unit vectors."""
        if self.hazard_ != "recalibrated":
            raise self._no_equation()
        script, width = columns.script, len(self.variables_)
        units = np.eye(width + len(self.codes_), dtype=np.float32)
        rows = np.vstack([0 * units[0], np.where(units[:width], np.nan, 0), units])
        design = self.encoder_.design_of(np.pad(rows, [(0, 0), (FIRST_VARIABLE, 0)]))
        predictive = self._predictive(design)
        assert isinstance(predictive, RecalibratedRisk)
        logs = []
        for cause in range(2 if self.question_.competing else 1):
            at_zero, *others = predictive.scores()[:, cause]
            of_missing, of_values, of_levels = np.split(others - at_zero, [width, 2 * width])
            score = total(
                [
                    at_zero,
                    *weighted(of_values, columns.filled(LARGEST_INPUT)),
                    *weighted(of_missing, columns.missing()),
                    *columns.of_levels(of_levels),
                ]
            )
            score = script.let("score", script.call("clip", score, -30.0, 30.0))
            logs.append([score + baseline for baseline in self.weights_["last.base"][cause]])
        edges, clock = self.weights_["last.edges"], self.weights_["clock"]
        return WrittenHazards.piecewise(script, logs, edges, clock)
