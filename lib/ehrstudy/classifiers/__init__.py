"""Models of a label: spline and logistic regression, boosted trees, GRU-D and a CNN."""

from ehrstudy.classifiers.classifier import Classifier
from ehrstudy.classifiers.recipes import LEVELS, Recipe, default_recipe, paper_level

__all__ = ["LEVELS", "Classifier", "Recipe", "default_recipe", "paper_level"]
