"""Grids of cached fits."""

import pickle
import uuid
from collections.abc import Callable, Sequence
from typing import Any

from ehrstudy.privacy.budget import Budget
from ehrstudy.study.cache import Cache, Entry, pickled
from ehrstudy.study.code_hash import Digester
from ehrstudy.workers import Job, Workers


def run_grid(
    function: Callable[..., Any],
    jobs: Sequence[Job],
    cache: Cache,
    workers: Workers,
    budget: Budget,
    progress: Callable[[int, int], None],
    charge: Callable[[Job, Entry], None],
) -> list[Entry]:
    """``function(**job)`` for each job, in order. Each result is cached as soon as it arrives.

    ``progress`` is told how many distinct jobs are done, and how many there are. ``charge`` is
    given each result before it is cached, so none is kept that was not counted.
    """
    digest = Digester()
    keys = [digest((function, dict(sorted(job.items())))) for job in jobs]
    distinct = dict(zip(keys, jobs, strict=True))
    done = {key: entry for key in distinct if (entry := cache.load(key))}
    for key, entry in done.items():
        charge(distinct[key], entry)
    progress(len(done), len(distinct))
    if new := {uuid.uuid4().hex: key for key in distinct if key not in done}:
        named = {fit_id: distinct[key] for fit_id, key in new.items()}
        for fit_id, payload in workers.map(function, named, budget, _packed):
            done[key := new[fit_id]] = pickle.loads(payload)
            charge(distinct[key], done[key])
            cache.store(key, payload)
            progress(len(done), len(distinct))
    return [done[key] for key in keys]


def _packed(fit_id: str, result: Any) -> bytes:
    return pickled(Entry(fit_id, result))
