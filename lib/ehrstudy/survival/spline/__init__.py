"""The penalised spline regression of the hazard, and its solver, in NumPy alone."""
