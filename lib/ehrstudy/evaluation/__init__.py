"""One evaluation for every model: of one that is fitted, or of refits on splits of a cohort."""

from ehrstudy.evaluation.internal import validate_internally
from ehrstudy.evaluation.private import PrivateEvaluation
from ehrstudy.evaluation.running import compare, cross_validate, evaluate, fitted
from ehrstudy.evaluation.scores import Evaluation, FoldFit

__all__ = [
    "Evaluation",
    "FoldFit",
    "PrivateEvaluation",
    "compare",
    "cross_validate",
    "evaluate",
    "fitted",
    "validate_internally",
]
