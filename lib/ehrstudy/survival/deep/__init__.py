"""Deep Survival Analysis: the deep exponential family, in TensorFlow Probability."""
