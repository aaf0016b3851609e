"""A differentially private synthetic copy of a table."""

from ehrstudy.synthesis.result import Synthetic
from ehrstudy.synthesis.synthesizer import synthesize

__all__ = ["Synthetic", "synthesize"]
