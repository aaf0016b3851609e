"""Reading saved models of every format, and writing files of their risks."""

from ehrstudy.estimator.storage import FORMAT_VERSION, save
from ehrstudy.saved.loading import load
from ehrstudy.saved.predicting import predict, predict_file

__all__ = ["FORMAT_VERSION", "load", "predict", "predict_file", "save"]
