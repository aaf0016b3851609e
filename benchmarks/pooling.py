"""How often the intervals of `ehrstudy pool` cover the truth, in simulated meta-analyses."""

import numpy as np

from ehrstudy.pooling.meta_analysis import random_effects

DRAWS = 2000
STANDARD_ERRORS = 0.04, 0.25  # of a logit AUROC, from a large site's to a small one's


def coverage(sites: int, tau: float, rng: np.random.Generator) -> np.ndarray:
    """The shares of draws that cover the true mean, and the true score at a new site."""
    covered = []
    for _ in range(DRAWS):
        variances = np.exp(rng.uniform(*np.log(STANDARD_ERRORS), sites)) ** 2
        fit = random_effects(rng.normal(0, np.sqrt(variances + tau**2)), variances)
        new_site = rng.normal(0, tau)
        covered.append(
            [fit.mean.low < 0 < fit.mean.high, fit.prediction.low < new_site < fit.prediction.high]
        )
    return np.mean(covered, axis=0)


if __name__ == "__main__":
    generator = np.random.default_rng(0)
    for count in (2, 3, 5, 10):
        shares = (coverage(count, tau, generator) for tau in (0, 0.1, 0.3))
        print(f"| {count} |", *(f"{mean:.0%}, {new:.0%} |" for mean, new in shares))
