"""From noisy sums and DP-SGD to epsilon, and from a target epsilon to a noise multiplier."""

import logging
import math
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import lru_cache, reduce
from typing import Any

import numpy as np
from scipy import special
from scipy.optimize import brentq

DELTA = 1e-5
# The privacy-loss distribution grows with the loss. Past these, the Renyi bound is reported.
_LEAST_PLD_NOISE, _LARGEST_PLD_EPSILON = 0.4, 200.0
_ORDERS = (1.01, 1.03, *(1 + i / 10 for i in range(1, 40)), *range(5, 64), 128, 256, 512, 1024)

logging.getLogger("absl").setLevel(logging.ERROR)  # it warns of Renyi orders that it then skips


@dataclass(frozen=True)
class Charge:
    """What is counted against a budget: `steps` Gaussian mechanisms on Poisson samples of patients.

    Each patient adds at most `clip` to the sum, and the noise has deviation `noise * clip`. Where
    the sums are counts of names, and a name is released if its count passes a `threshold`, `delta`
    is the chance that one which only a single patient has is among them.

    Sampled steps that are `like` a multiplier reveal no more than one sum over all the patients
    with that noise, except with probability `delta`. They are composed as that sum.
    """

    name: str
    noise: float
    rate: float = 1.0
    steps: int = 1
    clip: float = 1.0
    threshold: float | None = None
    delta: float = 0.0
    like: float | None = None


@dataclass(frozen=True)
class Statement:
    """An (epsilon, delta) guarantee for adding or removing one patient, and what it rests on.

    Where `seeded` is true the noise can be recomputed, so the figures guarantee nothing.
    """

    epsilon: float
    delta: float
    accountant: str
    charges: tuple[Charge, ...]
    seeded: bool

    @property
    def guarantees(self) -> bool:
        """Whether the noise is secret and epsilon finite."""
        return not self.seeded and self.epsilon < math.inf


def statement(charges: Iterable[Charge], delta: float, seeded: bool) -> Statement:
    """Compose `charges`."""
    charges = tuple(charges)
    spent, accountant = epsilon(charges, delta)
    return Statement(spent, delta, accountant, charges, seeded)


def total(statements: Iterable[Statement]) -> Statement:
    """What several fits spend together, for a patient who is in all of them.

    The deltas of thresholds add up. Beside them, the total takes the least delta of any fit.
    """
    statements = tuple(statements)
    charges = [charge for each in statements for charge in each.charges]
    spare = (each.delta - sum(charge.delta for charge in each.charges) for each in statements)
    delta = float(f"{min(spare, default=DELTA) + sum(charge.delta for charge in charges):.12g}")
    return statement(charges, delta, any(each.seeded for each in statements))


def at_usual_delta(charges: list[Charge]) -> Statement:
    """What `charges` spend at `DELTA` plus their own deltas.

    Gaussian mechanisms compose exactly, so no grid can make a part cost more than its whole.
    """
    delta = float(f"{DELTA + sum(charge.delta for charge in charges):.12g}")
    if not (charges and all(it.like or (it.rate == 1 and it.noise) for it in charges)):
        return statement(charges, delta, False)
    precision = sum(it.like**-2 if it.like else it.steps / it.noise**2 for it in charges)
    noise, spent = precision**-0.5, 0.0
    if _gaussian_delta(noise, 0) > DELTA:
        spent = brentq(lambda at: _gaussian_delta(noise, at) - DELTA, 0, precision + 10 / noise)
    return Statement(spent, delta, "PLD", tuple(charges), False)


@lru_cache(maxsize=64)
def gaussian_noise(target: float, delta: float) -> float:
    """The multiplier of the one Gaussian mechanism that spends `target`, but for rounding."""
    root = brentq(lambda log: _gaussian_delta(math.exp(log), target) - delta, -20, 40)
    return math.exp(root + 1e-8)


def _gaussian_delta(noise: float, at: float) -> float:
    from dp_accounting.pld.privacy_loss_mechanism import GaussianPrivacyLoss

    return float(GaussianPrivacyLoss(noise).get_delta_for_epsilon([at])[0])


def epsilon(charges: Iterable[Charge], delta: float) -> tuple[float, str]:
    """Epsilon at `delta`, and the accountant that gave it: "PLD", or "RDP" for large losses."""
    steps: Counter[tuple[float, float]] = Counter()
    extra_deltas = []
    for charge in charges:
        key = (charge.like, 1.0) if charge.like else (charge.noise, charge.rate)
        steps[key] += 1 if charge.like else charge.steps
        if charge.delta:
            extra_deltas.append(charge.delta)
    return _epsilon(tuple(sorted(steps.items())), tuple(sorted(extra_deltas)), delta)


@lru_cache(maxsize=4096)
def _epsilon(
    steps: tuple[tuple[tuple[float, float], int], ...],
    extra_deltas: tuple[float, ...],
    delta: float,
) -> tuple[float, str]:
    import dp_accounting as dp

    if not steps:
        return 0.0, "PLD"
    least_noise = min(noise for (noise, _), _ in steps)
    if least_noise == 0:
        return math.inf, "none"
    # The central limit of the composed loss (Bu et al. 2020) only sizes the accountant's grid.
    mu = (
        math.inf
        if least_noise < _LEAST_PLD_NOISE
        else math.sqrt(
            sum(count * rate**2 * math.expm1(noise**-2) for (noise, rate), count in steps)
        )
    )
    rough = mu * (mu / 2 + 4)
    if rough > _LARGEST_PLD_EPSILON:
        accountant = dp.rdp.RdpAccountant(_ORDERS)
        for (noise, rate), count in steps:
            accountant.compose(dp.PoissonSampledDpEvent(rate, dp.GaussianDpEvent(noise)), count)
        return float(accountant.get_epsilon(max(delta - sum(extra_deltas), 0))), "RDP"
    # Rounding is pessimistic: a coarse grid can only overstate epsilon.
    per_step = mu / math.sqrt(sum(count for _, count in steps))
    grid = 2 ** round(math.log2(max(per_step / 20, 1e-4 / least_noise)))
    losses = [_loss(noise, rate, count, grid) for (noise, rate), count in steps]
    for (
        extra_delta
    ) in extra_deltas:  # past a threshold, a name that only one patient has shows that she is there
        guarantee = dp.pld.common.DifferentialPrivacyParameters(0, extra_delta)
        losses.append(dp.pld.privacy_loss_distribution.from_privacy_parameters(guarantee, grid))
    composed = reduce(lambda one, other: one.compose(other), losses)
    return float(composed.get_epsilon_for_delta(delta)), "PLD"


@lru_cache(maxsize=128)
def _loss(noise: float, rate: float, count: int, grid: float) -> Any:
    """The privacy-loss distribution of so many Gaussian steps, as `PLDAccountant` makes it."""
    from dp_accounting.pld.privacy_loss_distribution import from_gaussian_mechanism

    if rate == 1:
        return from_gaussian_mechanism(noise / math.sqrt(count), value_discretization_interval=grid)
    one = from_gaussian_mechanism(noise, value_discretization_interval=grid, sampling_prob=rate)
    return one.self_compose(count)


@lru_cache(maxsize=4096)
def as_gaussian(charge: Charge, extra_delta: float) -> Charge:
    """A sampled charge, with the Gaussian mechanism that bounds it but for an `extra_delta`.

    The bound holds at every epsilon. Gaussian mechanisms may take their settings from earlier noisy
    values, and sampled steps may not.
    """
    if charge.rate == 1 or epsilon([charge], extra_delta)[1] != "PLD":  # a loss too large to hold
        return charge
    usual = charge.rate * math.sqrt(math.expm1(charge.noise**-2))
    grid = 2 ** round(math.log2(max(usual / 20, 1e-4 / charge.noise)))
    loss = _loss(charge.noise, charge.rate, charge.steps, grid)
    # Both curves fall, so the bound holds between two points if it does from one to the next.
    at = np.linspace(0, 1.01 * loss.get_epsilon_for_delta(extra_delta) + 1e-9, 2000)
    needed, at = (deltas(loss, at)[:-1] - extra_delta) / (1 - extra_delta), at[1:]

    def excess(log_mu: float) -> float:
        mu = math.exp(log_mu)
        far = np.exp(at + special.log_ndtr(-mu / 2 - at / mu))
        return float((needed - special.ndtr(mu / 2 - at / mu) + far).max())

    log_mu = brentq(excess, -20, 8, xtol=1e-6) + 2e-6 if excess(-20) > 0 else -20
    return replace(charge, like=math.exp(-log_mu), delta=extra_delta)


def deltas(loss: Any, epsilons: np.ndarray) -> np.ndarray:
    """A distribution's ``get_delta_for_epsilon``, which takes a turn of Python for each loss.

    It reads private fields of dp_accounting, whose version TensorFlow Privacy fixes.
    """
    of_sides = []
    for side in (loss._pmf_remove.to_dense_pmf(), loss._pmf_add.to_dense_pmf()):
        losses = (np.arange(side.size) + side._lower_loss) * side._discretization
        losses, mass = losses[losses > 0], side._probs[losses > 0]
        masses = np.pad([mass, mass * np.exp(-losses)], [(0, 0), (0, 1)])
        above = len(losses) - losses.searchsorted(epsilons, "right")
        upper, lower = masses[:, ::-1].cumsum(axis=1)[:, above]
        of_sides.append(side._infinity_mass + upper - np.exp(epsilons) * lower)
    return np.max(of_sides, axis=0)


def calibrate(
    charges: Callable[[float], Iterable[Charge]], target: float, delta: float, near: float = 8.0
) -> float:
    """The least noise, to a part in 500, for which `charges(noise)` spend at most `target`.

    The search starts `near` some noise.
    """

    def excess(log_noise: float) -> float:
        spent = epsilon(charges(math.exp(log_noise)), delta)[0]
        return math.log(max(spent, 1e-12) / target)

    low = high = math.log(near)
    step = 0.04
    while excess(high) > 0:
        low, high, step = high, high + step, min(3 * step, 1)
        if high > 20:
            raise ValueError(f"No amount of noise brings these steps within epsilon {target}.")
    while excess(low) <= 0:
        low, high, step = low - step, low, min(3 * step, 1)
    root = brentq(excess, low, high, xtol=1e-3)
    while excess(root) > 0:
        root += 1e-3
    return math.exp(root)
