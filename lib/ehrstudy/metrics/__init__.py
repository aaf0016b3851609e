"""Scores of held-out predictions, with intervals from resampling patients. No TensorFlow.

`registry` lists the metrics of an evaluation, and says how to add one.
"""

from ehrstudy.metrics.binary import Binary
from ehrstudy.metrics.bootstrap import Bootstrap
from ehrstudy.metrics.censoring import Censoring, estimate_censoring
from ehrstudy.metrics.concordance import Pairs, concordant_pairs
from ehrstudy.metrics.estimate import Estimate, average, claim_verdict, verdict
from ehrstudy.metrics.outcomes import MIN_EVENTS
from ehrstudy.metrics.survival import Survival

__all__ = [
    "MIN_EVENTS",
    "Binary",
    "Bootstrap",
    "Censoring",
    "Estimate",
    "Pairs",
    "Survival",
    "average",
    "claim_verdict",
    "concordant_pairs",
    "estimate_censoring",
    "verdict",
]
