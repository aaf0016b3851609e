"""How a private fit checks records, and finds their labs and codes outside the catalogue."""

from dataclasses import replace

import numpy as np
import pandas as pd
from scipy import sparse

from ehrprep import follow_up, presets
from ehrprep.cohorts import icu, visits
from ehrprep.cohorts.at_index import IndexRows
from ehrprep.cohorts.design import Outside
from ehrprep.cohorts.monthly import Months
from ehrprep.cohorts.predictors import Predictor
from ehrprep.cohorts.windows import Windows
from ehrprep.errors import Unsupported
from ehrprep.records import Care, Records
from ehrstudy.privacy import shares, tables
from ehrstudy.privacy.sums import Sums

NOTHING = (
    "These records have almost none of the catalogue's variables, conditions and drug classes, "
    "and none of their own that enough patients share for a private fit to name it. Map their "
    "codes with the parameter code_map."
)
_MOST = 5000  # names of one patient
_LEAST_SPREAD = 0.03  # of a value's inverse hyperbolic sine, so about 3%


def usual_care(records: Records, sums: Sums) -> Care:
    """What mortality means in these records, by their number of ICU stays."""
    stayed = icu.in_icu(records)
    sides = np.column_stack([stayed, ~stayed])
    counts, noise = sums.total("choice of task", sides, 1.0, shares.CHOICE_OF_TASK)
    if sums.private:
        return presets.usual_care(counts[0], counts.sum(), enough=4 * noise)
    return presets.usual_care(counts[0], counts.sum())


def with_private_end(cohort: IndexRows, sums: Sums) -> IndexRows:
    """The rows, followed until an end of the records that no one patient decides."""

    def count(rows: np.ndarray) -> np.ndarray:
        return sums.total("end of records", rows, 1.0, shares.END_OF_RECORDS)[0]

    return cohort.with_noisy_end(count, sums.noise(shares.END_OF_RECORDS))


def learn(cohort: Months | Windows, sums: Sums, hourly: bool) -> Months | Windows:
    """The cohort with the inputs that many patients share, and fewer variables if ``hourly``.

    Raises:
        Unsupported: If noisy counts show that there is next to nothing to learn from, or that
            outcomes overrun follow-up. So no one patient decides whether there is a model.
    """
    known, (event, overrun) = cohort.known(), cohort.endings()
    outside, declared = cohort.outside(known), known.where(known.declared)
    described = np.isfinite(declared.values).any(axis=1) | (declared.codes.getnnz(axis=1) > 0)
    local = sum(having.getnnz(axis=1) for _, having in outside) > 0
    votes = np.column_stack([described, local, overrun - event / 2])
    first_look, second_look = shares.RECORDS_LOOKS
    totals, noise = sums.total("check of the records", votes, np.sqrt(3), first_look)
    usable, others, overruns = totals
    if overruns > 4 * noise + sums.size / 100:
        raise Unsupported(follow_up.OVERRUN)
    most = visits.LOCAL_HOURLY if hourly else visits.LOCAL, visits.LOCAL
    variables, codes = _common(outside, most, sums) if others > 3 * noise else ([], [])
    if variables or codes:
        cohort = cohort.including(variables, codes)
        return replace(cohort, released=_scales(cohort, variables, sums))
    if usable < 4 * noise and sums.size > 10 * sums.noise(second_look):
        called = "check of the records, look 2"
        (usable,), noise = sums.total(called, described[:, None], 1.0, second_look)
        if usable < 3 * noise:
            raise Unsupported(NOTHING)
    return cohort


def _common(outside: Outside, most: tuple[int, int], sums: Sums) -> list[list[str]]:
    """The names that pass the threshold. A patient's many codes do not drown her few labs."""
    assert sums.ledger is not None
    blocks = [(n, sparse.diags(np.maximum(it.getnnz(axis=1), 1) ** -0.5) @ it) for n, it in outside]
    called, noise = "names of common labs and codes", sums.noise(shares.NAMES_OF_LOCAL_INPUTS)
    counts = sums.ledger.common(called, blocks, 1.0, noise, _MOST)
    return [sorted(each.nlargest(limit).index) for each, limit in zip(counts, most, strict=True)]


def _scales(
    cohort: Months | Windows, variables: list[str], sums: Sums
) -> dict[str, tuple[float, float]]:
    if not variables:
        return {}
    sums, chosen = sums.sample(len(variables))
    values = cohort.known().aligned(variables, ()).values[chosen]
    bins = np.isfinite(values).T.astype(int) - 1
    filled = sums.tally("frequency of each local lab", bins, 1, shares.FREQUENCY_OF_LOCAL_LABS)[0][
        :, 0
    ]
    found = tables.numbers(
        dict(pd.DataFrame(values, columns=variables).items()),  # type: ignore[arg-type]
        [Predictor(name) for name in variables],
        dict(zip(variables, filled.clip(max=sums.size), strict=True)),
        sums,
    )
    return {name: (it.centre, max(it.spread, _LEAST_SPREAD)) for name, it in found.items()}
