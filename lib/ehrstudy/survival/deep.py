"""Deep Survival Analysis as an estimator, with or without privacy."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from ehrprep.catalogue import Scaling
from ehrprep.cohort import Cohort
from ehrprep.errors import DataError, Unsupported
from ehrprep.rows import Months
from ehrprep.table import Table
from ehrstudy.privacy import Ledger
from ehrstudy.survival import contributions, fitting
from ehrstudy.survival.config import DEFAULT, PRIVATE, Config
from ehrstudy.survival.estimator import Horizons, SurvivalEstimator
from ehrstudy.survival.inferred import Inferred
from ehrstudy.survival.inputs import Seen
from ehrstudy.training import Weights

_NAMED_CODES = 40  # of records, whose contributions are given one by one


class DeepSurvival(SurvivalEstimator):
    """A deep exponential family of the covariates and a Weibull time to the event.

    Time runs by the cohort's own cumulative hazard, so its unit does not matter, and the data set
    the penalties, so there is nothing to tune.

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
        history_: With early stopping, pairs of a step and the loss on those held back.
    """

    name = "dsa"
    config_: Config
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

    def _fit(self, months: Months, ledger: Ledger | None = None) -> Weights:
        if self.private and (self.config or self.early_stopping):
            raise ValueError("A private fit follows its own rule: no config, no early stopping.")
        ledger = (ledger or Ledger(months.public, self.seed, self.delta)) if self.private else None
        step = 1 if ledger else 1 + len(months.patients) // fitting.SAMPLE
        known = months.known(months.headline[::step])
        survey = self._survey(months, known, ledger, self.epsilon)
        known = known.where(known.declared) if ledger else known
        self._describe(months, known, survey)

        config = PRIVATE if ledger else self.config or DEFAULT
        config = config.but(recalibrate=config.recalibrate and self.recalibrate)
        levels = [len(column.levels) for column in self.columns_ if column.levels]
        asked = (self.variables_, self.codes_), levels, list(self.horizons_.values())
        fit = fitting.Fit(months, *asked, survey, self.seed, config, {"scale": known.local_scale()})
        fit.privately(self.clip) if ledger else fit.plainly(self.early_stopping)
        self.config_, self.history_ = fit.config, fit.history
        self.statement_ = ledger.statement() if ledger else None
        return fit.weights

    def infer(self, X: Any) -> Inferred:
        """The posterior of each prediction's latents, given its covariates alone."""
        months, names = self.inputs(self.cohort(X)), (self.variables_, self.codes_)
        seen = Seen.of(months, months.scored, self.config_, names, self.weights_.get("scale"))
        return fitting.inferred(self.config_, self.weights_, seen)

    def risks(self, cohort: Cohort, times: dict[str, float], competing: bool) -> np.ndarray:
        return self.infer(cohort).risk(list(times.values()), competing)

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
        risk, time, inferred = self._at_one(X, horizon, competing)
        if not self.config_.evidence:
            raise Unsupported("Only the default model, without privacy, has such an interval.")
        low, high = inferred.risk_interval(time, level, competing)
        return pd.DataFrame({"risk": risk, "low": risk.clip(upper=low), "high": risk.clip(high)})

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
        risk, time, inferred = self._at_one(X, horizon, competing)
        width, share = len(self.variables_), np.array(self.scope_.share)
        had, timing = share[width:], ["age", "male", "years at risk"]
        if self.columns_:
            inputs = [column.name for column in self.columns_]
            timing = inputs[:1] * 3
            owner = [column.name for column in self.columns_ for _ in column.levels or ()]
            usual = np.isin(np.arange(len(had)), pd.Series(had).groupby(owner).idxmax())
        else:
            named, usual = np.argsort(-had, kind="stable")[:_NAMED_CODES], had > 0.5
            owner = [c if n in named else "other codes" for n, c in enumerate(self.codes_)]
            inputs = list(dict.fromkeys([*timing, *self.variables_, *owner]))
        number = pd.Index(inputs).get_indexer
        owners = contributions.Owners(*map(number, [*np.c_[timing], self.variables_, owner]))
        centre, spread = self.weights_.get("scale", (0, 1))
        values = np.where(
            share[:width] > 0.5, (self.scope_.mean - np.array(centre)) / spread, np.nan
        )
        male, age = self.weights_.get("input_centre", np.array([0.5, 0], "f"))[:2, None]
        parts = age, male, 0 * age, values[None].astype("f"), np.zeros((1, 0), "f")
        found = contributions.shares(
            lambda seen: replace(inferred, seen=seen).risk(time, competing)[:, 0],
            inferred.seen,
            Seen(*parts, sparse.csr_matrix(usual[None], dtype=np.float32)),
            owners,
        )
        return pd.DataFrame(found, risk.index, ["typical", *inputs])

    def impute(self, X: Any) -> pd.DataFrame:
        """The model's numeric variables in their own units, with its best guess in each gap.

        Args:
            X: A cohort, or a table with the model's columns in any order.
        """
        cohort, index = self.cohort(X), self.predict_risk(X).index
        guesses = self.infer(cohort).values()
        if not isinstance(cohort, Table):
            known = self.known(cohort).values
            found = Scaling.of(self.variables_).unscale(np.where(np.isnan(known), guesses, known))
            return pd.DataFrame(found, index, self.variables_)
        numeric, filled = [each for each in self.columns_ if each.levels is None], {}
        for each, guess in zip(numeric, guesses.T, strict=True):
            known = each.numbers(cohort.column(each.name))[cohort.scored]
            guess = np.interp(guess, each.scaled(pd.Series(each.values), False), each.values)
            filled[each.name] = np.where(np.isnan(known), guess, known)
        return pd.DataFrame(filled, index)

    def _at_one(self, X: Any, horizon: Any, competing: bool) -> tuple[pd.Series, float, Inferred]:
        risks = self.predict_risk(X, horizon, competing)
        if horizon is not None and risks.shape[1] > 1:
            raise DataError("Give one horizon at a time.")
        time = next(iter(self.times(horizon, cohort := self.cohort(X)).values()))
        return risks.iloc[:, 0], time, self.infer(cohort)

    def loadings(self) -> pd.DataFrame:
        """What each of the lowest layer's latents (columns) does to each observation (rows).

        For age and measurements it is the shift in typical spreads for a unit of the latent, and
        for sex the shift in log odds. For a code it is the latent's share of the code's rate, with
        all latents at zero. The index is (kind, name), with kind "value" or "code".
        """
        rates = np.exp(self.weights_["codes"][: len(self.codes_)])
        rates[:, :-1] *= np.log(2)
        shares = pd.DataFrame((rates / rates.sum(axis=1, keepdims=True))[:, :-1], self.codes_)
        values = pd.DataFrame(self.weights_["values"].T, ["age", *self.variables_, "male"])
        values = values[1:-1] if self.columns_ else values
        found = pd.concat({"value": values, "code": shares}).fillna(0)
        swapped = {1: 2, 2: 1} if "swapped" in self.weights_ else {}
        return found.rename(columns=swapped).sort_index(axis=1)
