"""What every model shares: the base class, the encoders, and the population it was fitted to."""

from ehrstudy.estimator.base import Estimator
from ehrstudy.estimator.encoder import Needs

__all__ = ["Estimator", "Needs"]
