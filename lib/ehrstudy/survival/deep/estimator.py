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
        """The posterior predictive distribution of each row, given its covariates alone."""
        return self._predictive(self.encode(self.cohort(X)))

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
