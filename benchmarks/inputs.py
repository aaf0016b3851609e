"""Seeded synthetic inputs that both sides of a case build for themselves, with NumPy alone."""

import numpy as np

INPUTS_AN_HOUR = 312  # 104 variables, each a value, a mask and a gap
HOURS = {"lr": 24, "grud": 24, "cnn": 6}
CLASSES = {"lr": 2, "grud": 2, "cnn": 4}
CLIP, NOISE, LEARNING_RATE = 1.0, 1.0, 0.01
CHECKED = 16  # the examples whose losses show that two networks are the same function
GROUPS, RIDGE = 5, 0.01


def windows(model: str, patients: int) -> tuple[np.ndarray, np.ndarray]:
    """One window a patient, (patients, hours, inputs) or flattened for "lr", and its class."""
    rng = np.random.default_rng(0)
    hours = rng.random((patients, HOURS[model], INPUTS_AN_HOUR), np.float32)
    hours = hours.reshape(patients, -1) if model == "lr" else hours
    return hours, rng.integers(CLASSES[model], size=patients, dtype=np.int32)


def regression(patients: int, features: int) -> tuple[np.ndarray, ...]:
    """A design matrix, labels drawn from a logistic model, its coefficients, and groups."""
    rng = np.random.default_rng(0)
    design = rng.random((patients, features), np.float32)
    design -= 0.5
    coefficients = (rng.normal(size=features) * 5 / features**0.5).astype(np.float32)
    label = rng.logistic(size=patients) < design @ coefficients
    return design, label, coefficients, rng.integers(GROUPS, size=patients)


def table(rows: int, seed: int = 0) -> dict[str, np.ndarray]:
    """Fifty predictors, with the `time` and `event` that they decide.

    Forty-five are correlated numbers, of which some are skewed, rounded or have gaps, and five are
    numbered categories. Effects are straight, curved, stepped and in pairs.
    """
    rng = np.random.default_rng(seed)
    x = rng.standard_normal((45, rows), np.float32)
    x[1:] += 0.5 * x[:-1]
    levels = rng.integers([[2], [3], [5], [8], [20]], size=(5, rows), dtype=np.int8)
    risk = np.linspace(0.25, 0, 20, dtype="f") @ x[:40:2] + 0.15 * x[1] ** 2 + 0.5 * (x[3] > 1)
    risk += 0.2 * x[0] * x[5] + 0.3 * np.sin(2 * x[7]) + 0.3 * levels[0] * np.tanh(x[9])
    risk += 0.3 * np.sin(levels[3:]).sum(axis=0)
    failure, censoring = rng.exponential(6000 * np.exp(-risk)), rng.uniform(0, 4000, rows)
    x[:12:3], x[20:30] = np.exp(x[:12:3]), (10 * x[20:30]).round()
    x[30:40][rng.random((10, rows), np.float32) < 0.2] = np.nan
    outcomes = {"time": np.ceil(np.minimum(failure, censoring)), "event": failure < censoring}
    numbers = {f"x{n}": column for n, column in enumerate(x)}
    return numbers | {f"level{n}": column for n, column in enumerate(levels)} | outcomes


def survival(rows: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Durations in whole days, whether each ends in an event, and a risk score."""
    rng = np.random.default_rng(0)
    risk = rng.normal(size=rows)
    failure, censoring = rng.exponential(3000 * np.exp(-risk)), rng.uniform(0, 5000, rows)
    return np.ceil(np.minimum(failure, censoring)), failure < censoring, risk
