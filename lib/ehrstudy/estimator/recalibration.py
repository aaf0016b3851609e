"""Fitting a `Correction` to new patients, through sums that are exact or have noise added."""

import itertools
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy import sparse, special

from ehrprep.cohorts.design import Inputs
from ehrstudy.estimator.correction import Correction
from ehrstudy.privacy import shares
from ehrstudy.privacy.repeated_rows import clip_norm
from ehrstudy.privacy.sums import Sums

Residuals = Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]
"""Given what is added to the log hazards or odds, the first derivative of each row's log
likelihood, and minus the second. All three have shape (rows, outcomes, intervals)."""

_EXACT_ROUNDS = 8
_CLIP = 1.4  # of what one row adds to a round's sum
_LEVER_SCALE = 0.4  # in that sum, against the residuals
_CURVATURE_SCALE = 0.7  # likewise
# How a site may differ from the model: prior standard deviations, each with its chance.
_LEVELS = {0.0: 0.7, 0.3: 0.15, 1.2: 0.15}
_DRIFTS = {0.0: 0.8, 0.4: 0.2}  # from one interval to the next
_SLOPES = {0.0: 0.7, 0.25: 0.3}
_SLOPES_AFTER_NOISE = {0.0: 0.4, 0.4: 0.6}  # a private fit is often shrunk too much or too little
_STEPS = {"exact": 80, "private": 16}  # of gradient ascent on the coefficients
_MOMENTUM = 0.6
_GRADIENT_CLIP = 0.6  # of the usual norm of the features
_MOST_RELAXED = 3.0  # or a few patients, after very many, would be fitted with next to no ridge
_RIDGE = 2.0  # times their squared norm: the model's scores are expected to have a variance of 1/2


@dataclass
class Recalibration:
    """One update. `run` gives the new correction.

    Attributes:
        earlier: The correction that the model has so far.
        scores: (rows, outcomes) of the model as it was fitted.
        inputs: The rows' inputs, if the coefficients are to move.
        patient: The number of each row's patient.
        worth: What the earlier patients are worth against these.
        earlier_noisy: Whether they were read with noise added too.
        levels: After `run`, how far it moved the average patient, shape (outcomes, intervals).
    """

    earlier: Correction
    residuals: Residuals
    scores: np.ndarray
    inputs: Inputs | None
    patient: np.ndarray
    sums: Sums
    worth: float
    earlier_noisy: bool

    def run(self, has_repeated_rows: bool) -> Correction:
        """Recalibrate, move the coefficients, and recalibrate again."""
        earlier, rows = self.earlier, len(self.patient)
        self.membership = sparse.csr_matrix((np.ones(rows), (self.patient, np.arange(rows))))
        self.lever = earlier.lever(self.scores)[..., None] * earlier.sloped
        self.offset = earlier.by_interval(self.scores, self.inputs)
        self.moves = np.zeros((len(earlier.pivot), len(earlier.ends) + 1))  # shifts, then slope
        self.levels, self.slope_errors = np.zeros_like(earlier.shifts), np.zeros_like(earlier.pivot)
        self.clip, self.rounds = _CLIP, 0
        if self.sums.private and has_repeated_rows:
            self.clip = clip_norm(self._records(), self.sums, least=_CLIP)
        self.left = self.sums.share_left()

        first, *later = shares.UPDATE_ROUNDS if self.sums.private else [0.0] * _EXACT_ROUNDS
        curvature, linear, shifts = self._round(first), earlier.linear, earlier.shifts
        if self.inputs is not None:
            features = earlier.features(self.inputs)
            means = self._means(features)
            features -= means
            moved = self._coefficients(features, earlier.square_norm(means), curvature)
            self.offset = self.offset + (features @ moved.T)[..., None]
            linear, shifts = linear + moved, shifts - (moved @ means)[:, None]
        elif self.sums.private:
            later[-1] += shares.UPDATE_CENTRE + shares.UPDATE_COEFFICIENTS
        for share in later:
            self._round(share)
        shifts, slopes = shifts + self.moves[:, :-1], earlier.slopes + self.moves[:, -1]
        errors = np.maximum(earlier.slope_errors, self.slope_errors)
        return earlier._replace(shifts=shifts, slopes=slopes, slope_errors=errors, linear=linear)

    def _change(self) -> np.ndarray:
        return self.offset + self.moves[:, :-1] + self.lever * self.moves[:, -1:]

    def _records(self) -> np.ndarray:
        """For each patient, her part of the gradient and of the Hessian in the ``moves``."""
        residual, curvature = self.residuals(self._change())
        lever, curvature = _LEVER_SCALE * self.lever, _CURVATURE_SCALE * curvature
        of_slope, first, second = (
            part.sum(axis=2, keepdims=True)
            for part in (residual * lever, curvature * lever, curvature * lever**2)
        )
        parts = [residual, of_slope, curvature, first, second]
        return self.membership @ np.concatenate(parts, axis=2).reshape(len(self.patient), -1)

    def _round(self, share: float) -> np.ndarray:
        """One Newton step in the shifts and the slope. Returns each outcome's total curvature."""
        self.rounds += 1
        records, intervals = self._records(), len(self.earlier.ends)
        name = f"recalibration, round {self.rounds}"
        totals, noise = self.sums.total(name, records, self.clip, share * self.left)
        totals, unit = totals.reshape(len(self.moves), -1), np.r_[np.ones(intervals), _LEVER_SCALE]
        curvatures = []
        for outcome, (moves, own) in enumerate(zip(self.moves, totals, strict=True)):
            gradient = own[: intervals + 1]
            hessian = _hessian(own[intervals + 1 :], self.earlier.sloped, noise)
            if self.sums.private:
                spread = hessian * self.clip / _CLIP + noise**2 * np.eye(len(unit))
            else:  # a patient's rows are not independent, and may have sampling weights
                of_patients = records.reshape(len(records), len(totals), -1)[:, outcome, :intervals]
                effect = (of_patients.sum(axis=1) ** 2).sum() / hessian[:-1, :-1].sum()
                spread = hessian * max(effect, 1)
            evidence = gradient + hessian @ (moves / unit)
            slopes = _SLOPES_AFTER_NOISE if self.earlier_noisy else _SLOPES
            mean, slope_error = _posterior(evidence, hessian, spread, self.worth, slopes)
            step, self.slope_errors[outcome] = mean * unit - moves, slope_error * _LEVER_SCALE
            # From far too few expected events, Newton's step overshoots its logarithm.
            moves += np.where(step > 0, np.log1p(np.abs(step)), np.maximum(step, -1.5))
            curvatures.append(hessian[:-1, :-1].sum())
            mean_lever = hessian[-1, :-1] / hessian.diagonal()[:-1] / _LEVER_SCALE
            self.levels[outcome] = moves[:-1] + moves[-1] * mean_lever
        return np.array(curvatures)

    def _means(self, features: np.ndarray) -> np.ndarray:
        """Those of the features in the patients' first rows."""
        assert self.inputs is not None
        firsts = features[np.unique(self.patient, return_index=True)[1]]
        clip = np.sqrt(1 + self.inputs.values.shape[1] + 0.6 * len(self.earlier.codes) ** 0.75)
        return self.sums.centre(iter([firsts]), clip, self.left * shares.UPDATE_CENTRE)

    def _coefficients(
        self, features: np.ndarray, square_norm: float, curvature: np.ndarray
    ) -> np.ndarray:
        """How far the coefficients move, shape (outcomes, features).

        With H for these patients' Hessian, the earlier patients' is about ``worth`` H, and the
        joint fit lies at (H + worth H + ridge)⁻¹ times these patients' gradient. So a ridge
        regression is solved for them alone, by full-batch gradient ascent, and is scaled down.
        """
        sums, square_norm = self.sums, max(square_norm, 1)
        steps = _STEPS["private" if sums.private else "exact"]
        share = self.left * shares.UPDATE_COEFFICIENTS
        clip = _GRADIENT_CLIP * np.sqrt(square_norm) * self.clip / _CLIP
        inflation = 1 + (clip * sums.noise(share)) ** 2 / curvature[:, None]
        scale = 1 + self.worth * (1 if self.earlier_noisy else inflation)
        ridge = _RIDGE * square_norm * inflation / np.minimum(scale, _MOST_RELAXED)
        rate = 1 / (curvature[:, None] * (1 + square_norm / 4) + ridge)

        start, path = self._change(), [np.zeros((len(curvature), features.shape[1]))]
        velocity = path[0]
        for step in range(1, steps + 1):
            residual = self.residuals(start + (features @ path[-1].T)[..., None])[0].sum(axis=2)
            records = np.hstack([self.membership @ (it[:, None] * features) for it in residual.T])
            gradient, _ = sums.total(f"coefficients, step {step}", records, clip, share / steps)
            velocity = _MOMENTUM * velocity + rate * (
                gradient.reshape(velocity.shape) - ridge * path[-1]
            )
            path.append(path[-1] + velocity)
        return np.mean(path[steps // 3 :], axis=0) / scale


def _hessian(totals: np.ndarray, sloped: np.ndarray, noise: float) -> np.ndarray:
    """From the curvature in each interval, and its first two moments in the lever."""
    *by_interval, first, second = totals / _CURVATURE_SCALE
    curvature = np.maximum(by_interval, max(noise / 2, 1e-6))
    with_slope = curvature @ sloped
    mean = np.clip(first / with_slope, -1, 1)
    variance = max(second - with_slope * mean**2, noise, 1e-3 * with_slope)
    hessian = np.diag([*curvature, variance + with_slope * mean**2])
    hessian[-1, :-1] = hessian[:-1, -1] = curvature * sloped * mean
    return hessian


def _posterior(
    evidence: np.ndarray,
    hessian: np.ndarray,
    spread: np.ndarray,
    worth: float,
    slopes: dict[float, float],
) -> tuple[np.ndarray, float]:
    """The posterior mean of the shifts and the slope, and the slope's standard deviation.

    The ``evidence`` is normal, with mean hessian . those and covariance ``spread``.
    It is Bayesian model averaging over spike-and-slab priors, so a model that is right stays as it
    is, and one that is clearly wrong is corrected in full. Even where the sites do not differ, the
    shifts are as uncertain as the earlier patients left them.
    """
    steps = np.arange(len(evidence) - 1)
    means, slope_squares, log_chances = [], [], []
    for choice in itertools.product(_LEVELS.items(), _DRIFTS.items(), slopes.items()):
        (level, drift, slope), chances = zip(*choice, strict=True)
        walk = np.minimum.outer(steps, steps) - steps / 2 - steps[:, None] / 2 + steps[-1] / 2
        of_shifts = level**2 + drift**2 * walk
        of_shifts = of_shifts + np.diag(1 / (worth * hessian.diagonal()[:-1] + 1))
        prior = np.pad(of_shifts, (0, 1))
        prior[-1, -1] = (slope / _LEVER_SCALE) ** 2
        covariance = hessian @ prior @ hessian + spread
        solved = np.linalg.solve(covariance, evidence)
        means.append(prior @ hessian @ solved)
        explained = hessian @ prior[-1]
        variance = prior[-1, -1] - explained @ np.linalg.solve(covariance, explained)
        slope_squares.append(variance + means[-1][-1] ** 2)
        log_density = -(evidence @ solved + np.linalg.slogdet(covariance)[1]) / 2
        log_chances.append(np.log(chances).sum() + log_density)
    weights = special.softmax(log_chances)
    mean = weights @ np.array(means)
    return mean, float(np.sqrt(max(weights @ slope_squares - mean[-1] ** 2, 0)))
