"""Splits of a cohort whose test patients have enough events to be scored."""

from contextlib import suppress
from typing import Any

import numpy as np

from ehrprep.cohorts.cohort import Cohort
from ehrprep.errors import Unsupported
from ehrprep.splits import MIN_EVENTS, Split, by_period, folds, holdout, validating


def scorable_folds(cohort: Cohort, k: int) -> list[Split]:
    """`folds` that each test enough patients with the event, or else `Unsupported`.

    The defaults were tuned on the open cohorts' validating fifth, which is never tested there.
    """
    cohort.require_events()
    found, rows = folds(cohort.patients, k), cohort.scored
    event = np.bincount(cohort.patient[rows], cohort.truth.label[rows], len(cohort.patients)) > 0
    if cohort.public and not cohort.simulated:
        seen = validating(cohort.patients)
        found = [split._replace(test=split.test & ~seen) for split in found]
    if min(event[split.test].sum() for split in found) < MIN_EVENTS:
        raise Unsupported(
            f"Comparing models needs {MIN_EVENTS} patients with the outcome in each "
            f"of {k} folds, and these records have too few."
        )
    return found


def scorable_splits(cohort: Cohort, periods: int) -> dict[Any, Split]:
    """The last ``periods`` splits by period, or else one held-out set, named "all".

    A period is used only if its earlier patients have enough of every class.

    Raises:
        Unsupported: If there are too few events to learn from, or to score.
    """
    label, censored, followed = cohort.labels
    patient, counted = cohort.patient, ~censored
    if followed is not None:
        counted &= np.isin(np.arange(len(patient)), cohort.headline)

    def fewest(patients: np.ndarray) -> int:
        """How many of these patients have the second commonest class."""
        rows = counted & patients[patient]
        classes = range(len(cohort.classes))
        return sorted(len(np.unique(patient[rows & (label == k)])) for k in classes)[-2]

    cohort.require_events()
    chosen: dict[Any, Split] = {}
    with suppress(Unsupported):
        dated = by_period(cohort.patients).items()
        usable = [pair for pair in dated if fewest(pair[1].development) >= MIN_EVENTS]
        chosen = dict(usable[max(0, len(usable) - periods) :])
    for found in (chosen, {"all": holdout(cohort.patients)}):
        tested = np.any([split.test for split in found.values()], axis=0)
        if found and fewest(tested) >= MIN_EVENTS:
            return found
    raise Unsupported(
        f"Scoring the {cohort.task} task needs {MIN_EVENTS} test patients with the event and as "
        "many without, and these records have too few."
    )
