"""What a data set has spent, in a file that outlives every run."""

from collections.abc import Callable
from typing import Any, TypeVar

Fit = TypeVar("Fit", bound=Callable[..., Any])


def entered(fit: Fit) -> Fit:
    """Wraps `Estimator.fit`."""
    return fit
