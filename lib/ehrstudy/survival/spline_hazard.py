"""The spline regression of the hazards as an estimator of its own."""

import numpy as np
from threadpoolctl import threadpool_limits

from ehrprep.cohorts.design import Design
from ehrstudy.estimator import Needs
from ehrstudy.export.columns import Columns
from ehrstudy.privacy.sums import Sums
from ehrstudy.survival import sampling
from ehrstudy.survival.clock import Clock
from ehrstudy.survival.config import DEFAULT
from ehrstudy.survival.covariates import Covariates
from ehrstudy.survival.equation import WrittenHazards
from ehrstudy.survival.estimator import Horizons
from ehrstudy.survival.posterior import PosteriorEstimator
from ehrstudy.survival.spline import equation, features
from ehrstudy.survival.spline import model as spline
from ehrstudy.survival.spline.risk import LOG_HAZARD_LIMITS, SplineRisk
from ehrstudy.survival.weights import Weights, part, prefixed


class SplineHazard(PosteriorEstimator):
    """A penalised spline regression of the hazard of the event, and of any competing event.

    Each predictor has a smooth effect. The strongest predictors also interact, and their effects
    may change over time. The penalties are estimated from the data, so you choose no settings. A
    missing value is replaced with the training mean. If values of that predictor were often missing
    in training, being missing also has an effect of its own.

    This is the regression with which `DeepSurvival` predicts, without the deep exponential family,
    and it needs no TensorFlow. For a yes-or-no outcome, use ``Classifier("spline")``.

    Args:
        horizons: The times by which to predict the risk. None means the cohort's horizons.
        seed: Fixes the random draws behind the intervals, and the sample of rows that is used if
            the cohort is large.
    """

    name = "spline"

    def __init__(self, horizons: Horizons = None, seed: int = 0) -> None:
        self.horizons, self.seed = horizons, seed

    def needs(self) -> Needs:
        return Needs(sample=sampling.SAMPLE)

    def _fit(self, design: Design, sums: Sums) -> Weights:
        rng, (events, competing) = np.random.default_rng(self.seed), design.happened.sum(axis=0)
        knots, time, width = Clock.of_design(design)
        endings = sampling.Endings.of(design, time, width, swapped=competing > events)
        rows, endings = sampling.pool(design, np.arange(design.rows), endings, DEFAULT, rng)
        kept, endings = sampling.for_spline(endings, rng)
        covariates = Covariates.of(design, rows[kept], DEFAULT)
        typical = covariates.mean_values(endings.weight)
        encoded = spline.Encoded.plain(covariates, typical)
        basis = features.learn(covariates, encoded.guesses, design.categories, design.prefixes)
        with threadpool_limits(1):  # on a busy machine, many small products starve each other
            regression = spline.fit(basis, encoded, endings, rng)
        return prefixed(regression, "last") | {
            "clock": knots,
            "swapped": np.array(competing > events),
            "typical": typical,
            "input_centre": np.array([covariates.male.mean(), covariates.age.mean()]),
        }

    def _predictive(self, design: Design) -> SplineRisk:
        return SplineRisk(DEFAULT, self.weights_, Covariates.of(design, design.scored, DEFAULT))

    def _written_hazards(self, columns: Columns) -> WrittenHazards:
        script, regression = columns.script, part(self.weights_, "last")
        x = equation.Additive.of(columns, regression, self.weights_["typical"])
        logs = [equation.predicted(part(regression, 0), x)]
        if rarer := part(regression, 1):
            commoner = script.let("other_cause", x.times(regression["0.mix"][:, 0]))
            logs.append(equation.predicted(rarer, x._replace(further=[commoner])))
        logs = [[script.call("clip", log, *LOG_HAZARD_LIMITS) for log in row] for row in logs]
        if self.weights_["swapped"]:
            logs.reverse()
        return WrittenHazards.piecewise(script, logs, regression["edges"], self.weights_["clock"])
