"""From the encoder to the hazards: the last layer of ``DEFAULT``, which is solved exactly.

A first pass is additive. A second adds what the members' perceptrons found beyond it, and lets the
effect of each input change with time, with the patient's overall risk and with the other strongest
inputs. The data set every penalty, so whatever a cohort cannot support falls away.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ehrstudy.survival.covariates import Covariates
from ehrstudy.survival.hazards import last_interval, time_in_intervals
from ehrstudy.survival.spline import features, solver
from ehrstudy.survival.spline.features import Block
from ehrstudy.survival.spline.solver import FollowUp, Prior

Weights = dict[str, np.ndarray]
DRAWS = 200  # from the weights' posterior
_INTERVALS, _FEW = 16, 6
_CHANGING, _PAIRED = 40, 6  # of the strongest inputs
_GUESSES = {
    **{"line": 0.25, "code": 0.25, "curve": 0.07, "gap": 0.1, "stale": 0.05, "other cause": 0.5},
    **{"members": 0.3, "overall": 0.1, "product": 0.05, "tilt": 0.05},
}
"""Where the search for each family's prior deviation starts."""


class Encoded(NamedTuple):
    """Rows as they were ``seen``, and what the encoder makes of them."""

    seen: Covariates
    scores: np.ndarray  # (rows, members, 2) log hazards of the two causes
    guesses: np.ndarray  # (rows, variables)


class Endings(NamedTuple):
    """Rows' ``time`` on the clock, what ``happened`` (rows, 2), their weight and their patient.

    An ending stands in the middle of a step of the clock, of some ``width``. A patient's number,
    modulo the members, is the member that left her out.
    """

    time: np.ndarray
    happened: np.ndarray
    weight: np.ndarray
    patient: np.ndarray
    width: np.ndarray


def part(weights: Weights, name: object) -> Weights:
    """The arrays whose names start with ``name`` and a dot, without that."""
    return {k.partition(".")[2]: v for k, v in weights.items() if k.startswith(f"{name}.")}


def fit(rows: Encoded, ended: Endings, columns: np.ndarray, rng: np.random.Generator) -> Weights:
    """The layer's arrays. The commoner cause comes first, and the other may borrow its level."""
    learned = {"columns": columns, "edges": _edges(ended)}
    blocks = features.blocks(learned, rows.seen, rows.guesses)
    x = np.hstack([block.features for block in blocks])
    blocks = [block._replace(features=x[:0]) for block in blocks]
    learned["centre"] = x.mean(axis=0, dtype=float).astype(np.float32)
    x -= learned["centre"]
    for cause in np.flatnonzero(ended.happened.any(axis=0)):
        if cause:
            x = _borrowing(x, part(learned, 0))
            blocks.append(Block("other cause", x[:0], np.array([-1])))
        follow, prior = _follow_up(ended, cause, learned["edges"]), _prior(blocks)
        first = solver.solve(x, x[:, :0], follow, prior)
        owner = np.concatenate([block.owner for block in blocks])
        own = {"mix": _mix(x, first.weights, owner), "clock": follow.log_clock}

        # Only what the members find beyond these features may count. The rest would tell a row its
        # own outcome, by how the member that left it out differs from the first pass.
        scores = rows.scores[..., cause]
        own["usual"] = scores.mean(axis=0)
        gram = x.T @ x + np.diag(len(x) / first.events.sum() / first.variances[prior.group])
        own["known"] = np.linalg.solve(gram, x.T @ (scores - own["usual"])).astype(np.float32)
        beyond = _beyond(own, x, scores)[np.arange(len(x)), ended.patient % scores.shape[1]]

        more, level, tilt = _second_pass(own, x, beyond)
        found = solver.solve(level, tilt, follow, _prior(blocks + more), first)
        del level
        own["weights"] = np.r_[found.weights, np.log(found.base + 1e-3 / follow.exposure.sum())]
        own["draws"] = found.draws(DRAWS, rng)
        learned |= {f"{cause}.{name}": each.astype(np.float32) for name, each in own.items()}
    return learned


def log_hazards(learned: Weights, rows: Encoded, draws: bool = False) -> np.ndarray:
    """Shape (1 or ``DRAWS``, rows, 2, intervals)."""
    steps, count = len(learned["edges"]), DRAWS if draws else 1
    logs = np.full((count, len(rows.scores), 2, steps), -np.inf, np.float32)
    for cause, own, x in _causes(learned, rows):
        beyond = _beyond(own, x, rows.scores[..., cause])
        _, level, tilt = _second_pass(own, x, beyond.mean(axis=1))
        drawn = own["weights"] + own["draws"] if draws else own["weights"][None]
        first, second, base = np.split(drawn, [level.shape[1], -steps], axis=1)
        level = first @ level.T
        if draws:  # the members differ as a jackknife's fits do
            members, weight = beyond.shape[1], own["weights"][x.shape[1]]
            half = np.random.default_rng(0).standard_normal((DRAWS // 2, members), np.float32)
            apart = weight * np.sqrt(1 - 1 / members) * (beyond.T - beyond.mean(axis=1))
            level += np.vstack([half, -half]) @ apart
        logs[:, :, cause] = (second @ tilt.T)[..., None] * own["clock"] + base[:, None]
        logs[:, :, cause] += level[..., None]
    return logs


def _causes(learned: Weights, rows: Encoded) -> Iterator[tuple[int, Weights, np.ndarray]]:
    """Each cause that has a hazard, with its arrays and its first pass's features."""
    blocks = features.blocks(learned, rows.seen, rows.guesses)
    x = np.hstack([block.features for block in blocks])
    x -= learned["centre"]
    yield 0, (first := part(learned, 0)), x
    if second := part(learned, 1):
        yield 1, second, _borrowing(x, first)


def _borrowing(x: np.ndarray, other: Weights) -> np.ndarray:
    return np.hstack([x, x @ other["mix"][:, :1]])


def _beyond(own: Weights, x: np.ndarray, scores: np.ndarray) -> np.ndarray:
    return scores - own["usual"] - x @ own["known"]


def _second_pass(
    own: Weights, x: np.ndarray, beyond: np.ndarray
) -> tuple[list[Block], np.ndarray, np.ndarray]:
    """The further blocks, and with them all the features of the level and of the tilt."""
    overall, terms = np.split(
        (x @ own["mix"]).clip(-features.LARGEST, features.LARGEST), [1], axis=1
    )
    first, second = np.triu_indices(min(_PAIRED, terms.shape[1]), 1)
    level = {
        "members": beyond[:, None],
        "overall": (overall**2 - 1) / 1.4,
        "product": np.hstack([overall * terms, terms[:, first] * terms[:, second]]),
    }
    tilt = {"overall": overall, "tilt": terms}
    more = [Block(k, v[:0], np.arange(v.shape[1])) for k, v in [*level.items(), *tilt.items()]]
    return more, np.hstack([x, *level.values()]), np.hstack([*tilt.values()])


def _mix(x: np.ndarray, weights: np.ndarray, owner: np.ndarray) -> np.ndarray:
    """What gives the first pass's level, and then the strongest inputs' terms in it.

    The level is standardised. The terms are so by half, which expects more of the stronger.
    """
    terms = weights[:, None] * (owner[:, None] == np.unique(owner[owner >= 0]))
    mix = np.column_stack([weights, terms]).astype(np.float32)
    spread = (x[:: 1 + len(x) // 10_000] @ mix).std(axis=0) + 1e-6
    kept = 1 + np.argsort(-spread[1:])[: min(_CHANGING, (spread[1:] > 2e-6).sum())]
    typical = np.linalg.norm(spread[kept]) / np.sqrt(max(len(kept), 1))
    return mix[:, np.r_[0, kept]] / np.r_[spread[0], np.sqrt(spread[kept] * typical)].astype("f")


def _edges(ended: Endings) -> np.ndarray:
    """Where the intervals start: at the ends of the steps at quantiles of each cause's times."""
    ends = [(ended.time + ended.width / 2)[each] for each in ended.happened.T if each.any()]
    quantiles = np.arange(1, _INTERVALS) / _INTERVALS
    edges = np.sort([np.quantile(each, quantiles, method="lower") for each in ends], axis=None)
    edges = np.unique(edges[:: len(ends)])
    return np.r_[0, edges[(edges > 0) & (edges < max(map(np.max, ends)))]]


def _follow_up(ended: Endings, cause: int, edges: np.ndarray) -> FollowUp:
    """With weights that count a patient's rows for as much as they say between them."""
    time, weight, event = ended.time, ended.weight, ended.happened[:, cause]
    residual = event - time * (weight @ event) / (weight @ time)
    together = (np.bincount(ended.patient, weight * residual) ** 2).sum()
    weight = weight * (weight @ residual**2 + 1e-9) / (together + 1e-9)
    exposure = time_in_intervals(time, edges) * weight[:, None]
    last = weight[:, None] * last_interval(time, edges)
    events, endings = last * event[:, None], last * ended.happened.any(axis=1)[:, None]
    share = events.sum(axis=0) / events.sum()
    log_clock = np.log(np.cumsum(share) - share / 2 + 0.5 / _INTERVALS)
    log_clock -= share @ log_clock
    log_clock /= max(np.sqrt(share @ log_clock**2), 0.8)
    parts = exposure, events, log_clock, endings, ended.width
    return FollowUp(*(each.astype(np.float32) for each in parts))


def _prior(blocks: list[Block]) -> Prior:
    """A group for each input of each block. The more of them, the less is expected of each."""
    keys = [(number, owner) for number, block in enumerate(blocks) for owner in block.owner]
    groups, group = np.unique(keys, axis=0, return_inverse=True)
    names = [blocks[number].family for number in groups[:, 0]]
    family = np.unique(names, return_inverse=True)[1]
    crowding = np.maximum(np.bincount(family)[family] / _FEW, 1)
    return Prior(group, family, np.array([_GUESSES[name] for name in names]) / np.sqrt(crowding))
