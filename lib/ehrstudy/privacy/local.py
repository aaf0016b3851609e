"""How a private fit checks records, and finds their labs and codes outside the catalogue."""

from dataclasses import replace

import numpy as np
import pandas as pd
from scipy import sparse

from ehrprep import follow_up, visits
from ehrprep.cohort import Outside
from ehrprep.errors import Unsupported
from ehrprep.hours import Windows
from ehrprep.predictors import Predictor
from ehrprep.rows import Months
from ehrstudy.privacy import tables
from ehrstudy.privacy.survey import Survey

NOTHING = (
    "These records have next to none of the catalogue's variables, conditions and drug classes, "
    "and none of their own that enough patients share for a private fit to name it. Map their "
    "codes with the parameter code_map."
)
_NAMES, _FILLED, _SECOND_LOOK = 0.06, 0.01, 0.04  # shares of the budget
_MOST = 5000  # names of one patient
_LEAST_SPREAD = 0.03  # of a value's inverse hyperbolic sine, so about 3%


def learn(cohort: Months | Windows, survey: Survey, hourly: bool) -> Months | Windows:
    """The cohort with the inputs that many patients share, and fewer variables if ``hourly``.

    Raises:
        Unsupported: If noised counts show that there is next to nothing to learn from, or that
            outcomes overrun follow-up. So no one patient decides whether there is a model.
    """
    known, (event, overrun) = cohort.known(), cohort.endings()
    outside, declared = cohort.outside(known), known.where(known.declared)
    described = np.isfinite(declared.values).any(axis=1) | (declared.codes.getnnz(axis=1) > 0)
    local = sum(having.getnnz(axis=1) for _, having in outside) > 0
    votes = np.column_stack([described, local, overrun - event / 2])
    (usable, others, overruns), noise = survey.total("check of the records", votes, np.sqrt(3))
    if overruns > 4 * noise + survey.size / 100:
        raise Unsupported(follow_up.OVERRUN)
    most = visits.LOCAL_HOURLY if hourly else visits.LOCAL, visits.LOCAL
    variables, codes = _common(outside, most, survey) if others > 3 * noise else ([], [])
    if variables or codes:
        cohort = cohort.including(variables, codes)
        return replace(cohort, released=_scales(cohort, variables, survey))
    if usable < 4 * noise and survey.size > 10 * survey.noise(_SECOND_LOOK):
        called = "check of the records, look 2"
        (usable,), noise = survey.total(called, described[:, None], 1.0, _SECOND_LOOK)
        if usable < 3 * noise:
            raise Unsupported(NOTHING)
    return cohort


def _common(outside: Outside, most: tuple[int, int], survey: Survey) -> list[list[str]]:
    """The names that pass the threshold. A patient's many codes do not drown her few labs."""
    assert survey.ledger is not None
    blocks = [(n, sparse.diags(np.maximum(it.getnnz(axis=1), 1) ** -0.5) @ it) for n, it in outside]
    called, noise = "names of common labs and codes", survey.noise(_NAMES)
    counts = survey.ledger.common(called, blocks, 1.0, noise, _MOST)
    return [sorted(each.nlargest(limit).index) for each, limit in zip(counts, most, strict=True)]


def _scales(
    cohort: Months | Windows, variables: list[str], survey: Survey
) -> dict[str, tuple[float, float]]:
    if not variables:
        return {}
    survey, chosen = survey.sample(len(variables))
    values = cohort.known().aligned(variables, ()).values[chosen]
    bins = np.isfinite(values).T.astype(int) - 1
    filled = survey.tally("frequency of each local lab", bins, 1, _FILLED)[0][:, 0]
    found = tables.numbers(
        dict(pd.DataFrame(values, columns=variables).items()),  # type: ignore[arg-type]
        [Predictor(name) for name in variables],
        dict(zip(variables, filled.clip(max=survey.size), strict=True)),
        survey,
    )
    return {name: (it.centre, max(it.spread, _LEAST_SPREAD)) for name, it in found.items()}
