"""An empirical lower bound on epsilon from one fit with planted canaries (Steinke et al. 2023)."""

import json
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pandas as pd
from scipy import optimize, stats

from ehrprep.cohorts.windows import Windows
from ehrprep.question import Question
from ehrstudy.classifiers.classifier import Classifier
from ehrstudy.classifiers.recipes import Recipe
from ehrstudy.estimator import Estimator
from ehrstudy.privacy.accounting import DELTA

_LOUDNESS = 1000.0  # a canary's one feature: far past any clip norm
_CRAWL = 1e-9  # a learning rate at which no canary's gradient fades; the guarantee ignores it
_GUESSED = 0.1  # the share of canaries at either end of the ranking


@dataclass(frozen=True, eq=False)
class Audit:
    """Each canary's score and whether it was planted, the guesses, and the two epsilons."""

    score: np.ndarray
    planted: np.ndarray
    guesses: int
    correct: int
    lower_bound: float
    accounted: float


def audit(windows: Windows, recipe: Recipe, canaries: int, seed: int) -> Audit:
    """Turn the first patients into canaries, train on a random half of those, and guess which.

    A canary has the event, and one huge feature that nobody else has. The attacker sees only the
    final weights of logistic regression, and guesses "in" for the canaries whose feature has the
    highest weight and "out" for the lowest. The fit is the one that every chapter calls.
    """
    patients = len(windows.patients)
    if recipe.model != "lr" or len(windows.label) != patients or canaries > patients:
        raise ValueError("An audit needs logistic regression, and a one-window patient a canary.")
    own = _LOUDNESS * np.eye(patients, canaries, dtype=np.float32)
    marked = replace(
        windows,
        static=np.hstack([windows.static, own]),
        static_names=(*windows.static_names, *(f"canary {n}" for n in range(canaries))),
        codes=windows.codes + canaries,
        label=np.where(np.arange(patients) < canaries, 1, windows.label).astype(np.int32),
    )
    planted = np.random.default_rng([seed, 2]).random(canaries) < 0.5
    members = np.append(planted, np.ones(patients - canaries, bool))
    model = Classifier(recipe=recipe.but(learning_rate=_CRAWL), seed=seed)
    score = model.fit(marked.subset(members)).weights_["static"][-canaries:, 0]
    return _guessed(score, planted, model)


def audit_table(
    table: pd.DataFrame, fit: Callable[..., Estimator], canaries: int, seed: int, **question: Any
) -> dict[str, Audit]:
    """Attack the whole path from a file to a saved folder, by each trace that a patient may leave.

    Each canary is a copy of a row, with a level of her own, 1e300 in a column of her own, a word
    in another, and a longer follow-up than anyone before her. A random half are written into a
    file, for ``fit(file, **question)``. The attacker reads the model's folder. Her lower bounds
    hold together, with 95% confidence.
    """
    rng, asked = np.random.default_rng([seed, 2]), Question.of(**question)
    own = [f"canary {number}" for number in range(canaries)]
    planted, rows = rng.random(canaries) < 0.5, len(table)
    cells = rng.normal(size=(rows + canaries, canaries)).round(2).astype(object)
    each = np.arange(canaries)
    cells[rows + each, each], cells[rows + each, each - 1] = 1e300, "pending"
    levels = [f"only {number} has this" for number in each]
    added = table.sample(canaries, replace=True, random_state=seed)
    added = added.assign(**{name: own for name in [asked.id or "patient_id"] if name in table})
    if asked.time:
        added[asked.time] = table[asked.time].max() * (2 + each)
    frame = pd.concat([table, added], ignore_index=True).join(pd.DataFrame(cells, columns=own))
    frame["canary level"] = ["usual"] * rows + levels
    with TemporaryDirectory() as folder:
        file, saved = Path(folder, "table.csv"), Path(folder, "model")
        frame[np.append(np.ones(rows, bool), planted)].to_csv(file, index=False)
        (model := fit(file, **question)).save(saved)
        text = (saved / "model.json").read_text("utf-8")
    described = json.loads(text)["model"]
    columns = pd.DataFrame(described["columns"]).set_index("name").loc[own]
    scores = {
        "level": np.array([level in text for level in levels]),
        "1e300": np.hypot(columns.centre, columns.spread).to_numpy(),
        "word": np.roll(columns.levels.notna(), 1),
    }
    if asked.time:
        scores["follow-up"] = -abs(
            added[asked.time].to_numpy() - described["population"]["follow_up"]
        )
    confidence = 1 - 0.05 / len(scores)
    return {name: _guessed(score, planted, model, confidence) for name, score in scores.items()}


def _guessed(
    score: np.ndarray, planted: np.ndarray, model: Estimator, confidence: float = 0.95
) -> Audit:
    """Guess "in" for the highest scores and "out" for the lowest."""
    each, ranked = int(_GUESSED * len(score)), planted[np.argsort(score)]
    correct = int((~ranked[:each]).sum() + ranked[-each:].sum())
    bound = lower_bound(len(score), 2 * each, correct, confidence=confidence)
    accounted = model.statement.epsilon if model.statement else np.inf
    return Audit(score, planted, 2 * each, correct, bound, accounted)


def lower_bound(
    canaries: int, guesses: int, correct: int, delta: float = DELTA, confidence: float = 0.95
) -> float:
    """The largest epsilon that so many correct guesses refute.

    Under (epsilon, 0)-DP a guess is right with probability at most 1 / (1 + exp(-epsilon)),
    whatever the other guesses did. Delta adds the second term of the p-value.
    """

    def surprise(epsilon: float) -> float:
        tail = stats.binom(guesses, 1 / (1 + np.exp(-epsilon))).sf
        short = np.arange(1, correct + 1)
        slack = ((tail(correct - 1 - short) - tail(correct - 1)) / short).max(initial=0)
        return float(tail(correct - 1) + 2 * canaries * delta * slack) - (1 - confidence)

    return 0.0 if surprise(0.0) >= 0 else float(optimize.brentq(surprise, 0.0, 40.0))
