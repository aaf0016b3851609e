"""The privacy paper's tasks, on ICU stays or on visits."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np
from scipy import sparse

from ehrprep import catalogue
from ehrprep.catalogue import vocabulary
from ehrprep.cohorts.design import Names
from ehrprep.cohorts.icu import OF_STAYS, in_icu, require_task, stay_windows
from ehrprep.cohorts.visits import (
    LOCAL,
    LOCAL_HOURLY,
    OF_VISITS,
    VISITS,
    windows_at,
)
from ehrprep.cohorts.windows import HORIZON, Others, Windows
from ehrprep.months import monthly_rows
from ehrprep.question import Question
from ehrprep.records import Care, Records
from ehrprep.splits import MIN_EVENTS


def windows(records: Records, task: str, inputs: Names | None = None) -> Windows:
    """The labelled windows of a task, from each patient's first stay.

    ``mortality``, ``long_stay``
        One window of the stay's first hours; the records' `Protocol` gives the definitions.
        Where the records' ``care`` is "visits", ``mortality`` is death within 36 months: of the
        start of risk, and then of the first visit after each 36 months that the patient lives.
    ``intervention``
        A window every hour: 6 hours of input, a gap of 6, and a target of 4 hours in which the
        intervention starts (onset), stops (wean), stays on or stays off.

    ``inputs`` are a fitted model's variables and codes, to keep instead of those in the records.

    Raises:
        Unsupported: If the records lack what the task needs, or a filter empties the cohort.
    """
    visits = task == "mortality" and records.care == "visits"
    require_task(records, task, visits)
    others = None
    if inputs is None:
        having = [_local(records, kinds) for kinds in (catalogue.MEASURED, catalogue.CODED)]
        # Whether a private call can ask for local inputs must not rest on who has one.
        if not records.public or any(names for names, _ in having):
            rebuild = partial(windows, records, task)
            others = Others(records.patients.patient_id, having, rebuild)
        variables = catalogue.of_kind(records.variables, catalogue.MEASURED)
        variables += _commonest(*having[0])[: LOCAL if visits else LOCAL_HOURLY]
        codes = catalogue.of_kind(records.variables, catalogue.CODED)
        codes += _commonest(*having[1])[:LOCAL]
        if task == "intervention":
            variables.append(records.protocol.intervention)
        inputs = variables, codes
    cohort = _visit_mortality(records, *inputs) if visits else stay_windows(records, task, *inputs)
    return replace(cohort, others=others)


def usual_care(in_icu: float, patients: float, enough: float = 100) -> Care:
    """What mortality means where nobody has said: "icu" given ``enough`` stays, or mostly stays."""
    return "icu" if in_icu > min(enough, patients / 2) else "visits"


def with_usual_care(records: Records) -> Records:
    """The records, with `usual_care` by their exact counts. No private model may rest on this."""
    return replace(records, care=usual_care(in_icu(records).sum(), len(records.patients)))


def dead(records: Records) -> np.ndarray:
    """Who is known to have died."""
    is_dead = records.patients.death.notna()
    if records.stays is not None and "died" in records.stays:
        is_dead |= is_dead.index.isin(
            records.stays.patient[records.stays.died.eq(True).fillna(False)]
        )
    return is_dead.to_numpy()


def _commonest(names: Sequence[str], having: sparse.csr_matrix) -> list[str]:
    counts = having.getnnz(axis=0)
    return [names[at] for at in np.argsort(-counts, kind="stable") if counts[at] >= MIN_EVENTS]


def _local(records: Records, kinds: Sequence[str]) -> tuple[Sequence[str], sparse.csr_matrix]:
    """All the features of these ``kinds`` that the catalogue lacks, and which patient has each."""
    fed = vocabulary.features(vocabulary.recorded(records), records.variables, kinds)
    taken = (*catalogue.names(), records.protocol.intervention, *OF_STAYS, *OF_VISITS)
    names = sorted(set(fed.name) - set(taken))
    shape = len(records.patients), len(names)
    if not names:
        return names, sparse.csr_matrix(shape)
    with records.connect() as connection:
        connection.register("f", vocabulary.numbered(fed[fed.name.isin(names)], names))
        query = f"SELECT DISTINCT patient, feature FROM events e JOIN f ON {vocabulary.MATCHES}"
        pairs = tuple(connection.sql(query).fetchnumpy().values())
    return names, sparse.csr_matrix((np.ones(len(pairs[0]), bool), pairs), shape)


def _visit_mortality(records: Records, variables: Sequence[str], named: Sequence[str]) -> Windows:
    """Death within the horizon.

    Nobody is dropped for being censored before it, so the dead and the living are treated alike,
    and no patient's place depends on when the records end.
    """
    months = monthly_rows(records, "death", (variables, named))
    cohort = windows_at(months, months.later_rows(HORIZON, VISITS), HORIZON, variables, named)
    return replace(cohort, question=Question(preset="mortality"))
