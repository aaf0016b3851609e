"""A file of risks: for every row of a table, or every patient in a folder of records."""

import warnings
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from ehrprep import presets
from ehrprep.cohorts import events, icu
from ehrprep.cohorts.cohort import Table
from ehrprep.errors import DataError
from ehrprep.formats.reading import read
from ehrprep.question import Question
from ehrprep.records import Records
from ehrprep.sources.options import Options
from ehrprep.task import Task
from ehrstudy.classifiers import Classifier
from ehrstudy.errors import StudyError
from ehrstudy.estimator import Estimator
from ehrstudy.estimator.table_encoder import TableEncoder
from ehrstudy.saved.loading import load
from ehrstudy.writing import as_text, write_atomically


def predict(
    model: Estimator, data: Any, horizons: Any = None, at: str | None = None
) -> pd.DataFrame:
    """`patient_id`, `risk` at the main horizon, `risk_H` at each, and a `note`.

    A table gives a row for each of its own, in order. Records give one for each patient, with its
    `prediction_time`. That is `at` her `latest` record, her latest `index` event or a date; by
    default her index if the model has one. A model of ICU stays reads her latest. Of several
    classes each has a column. The risks are empty, and the note says why, for a patient who is
    dead, has had the outcome or has too little on record.

    Raises:
        DataError: If the data are too unlike those that the model learned from.
    """
    if isinstance(data, Records) and not model.columns_:
        return _of_records(model, data, horizons, at)
    if at:
        raise DataError("A table has no dates to predict at: each row is scored as it stands.")
    table = model.cohort(data, Question(id=model.question_.id))
    assert isinstance(table, Table) and isinstance(model.encoder_, TableEncoder)
    empty = table.frame[list(table.predictors)].isna().all(axis=1).to_numpy()
    notes = np.where(empty, "No predictor is filled in. ", model.encoder_.notes(table))
    table.reading(model.columns_).warn()
    known, population = model.encode(table).known(), model.population_
    if unusual := model.encoder_.unusual(table, known, population):
        warnings.warn(" ".join(unusual), stacklevel=2)
    if lacking := population.lacking(known, units=False):
        warnings.warn(" ".join(lacking), stacklevel=2)
    of_all_rows = [*lacking, *population.shifted(known, units=False)]
    risks = _risks(model, table, horizons)
    risks.insert(0, "patient_id", table.patients.patient_id.to_numpy()[table.patient])
    return risks.assign(note=pd.Series(notes + " ".join(of_all_rows)).str.strip())


def _risks(model: Estimator, cohort: Any, horizons: Any) -> pd.DataFrame:
    times = model.times(horizons)
    risks = model.risks(cohort, times, competing=True)
    names = list(times) or (model.outputs() if risks.shape[1] > 1 else [])
    named = {f"risk_{name}": risks[:, position] for position, name in enumerate(names)}
    return pd.DataFrame({"risk": risks[:, 0], **named})


def _of_records(model: Estimator, records: Records, horizons: Any, at: str | None) -> pd.DataFrame:
    _refuse_other_units(model, records)
    task = Task(**model.question_.given())
    at = at or ("index" if task.index else "latest")
    times = task.times(records, at)
    records = records if at == "latest" else records.as_of(times)
    cohort: Any
    if task.preset and isinstance(model, Classifier) and model.length_ > 1:
        columns = model.variables_, model.static_names_, model.length_
        cohort = icu.latest_windows(records, model.task_, *columns)
    else:
        cohort = task.at(records, times, (model.variables_, model.codes_), at == "latest")
    population, remarks = model.population_, model.check(cohort)
    if remarks:
        warnings.warn(" ".join(remarks), stacklevel=3)
    if not task.given():
        remarks.append(
            "This model does not know its outcome, so earlier events were not ruled out."
        )

    row = pd.Index(cohort.patients.patient_id).get_indexer(records.patients.patient_id)
    causes = "; or ".join(cohort.dropped.step[cohort.dropped.dropped > 0])
    reasons = {
        "dead": presets.dead(records),
        "has had the outcome": _had_outcome(model, records, times),
        causes: row < 0,
        "none of the model's measurements is on record": population.too_little(
            model.encode(cohort).known()
        )[row],
    }
    note = np.select(list(reasons.values()), [f"Not scored: {why}" for why in reasons], "")
    table = _risks(model, cohort, horizons).iloc[row].reset_index(drop=True)
    table[note != ""] = np.nan
    outside = (
        [f"Unlike the model's patients: {population.description}."]
        if population.description
        else []
    )
    unlike = icu.outside(records, population.protocol, cohort, task.youngest)[row]
    if task.index and at != "index":
        unlike |= ~records.patients.index.isin(events.of(records, task.index).patient)
    remark = np.where(unlike, " ".join([*outside, *remarks]), " ".join(remarks))
    table.insert(0, "patient_id", records.patients.patient_id)
    when = pd.to_datetime(np.floor(times * 86_400 + 1e-3), unit="s", errors="coerce")
    table["prediction_time"] = when.where(note == "")
    return table.assign(note=np.where(note == "", remark, note))


def predict_file(
    model: Path,
    data: Path,
    out: Path,
    options: Options | None = None,
    inputs: Iterable[Path] = (),
    horizons: Any = None,
    at: str | None = None,
    identifier: str | None = None,
) -> str:
    """`predict` from a saved `model` and `data` into the CSV file `out`, for its owner alone.

    It replaces no file but earlier risks, and none of the further `inputs`. It returns how a
    table was read, what the model predicts, and for whom.
    """
    if any(out.resolve().is_relative_to(path.resolve()) for path in (model, data, *inputs)):
        raise StudyError("Write the risks outside the model, the data and the parameter file.")
    if out.exists() and not _holds_risks(out):
        raise StudyError(f"{out} exists and is not a file of risks. Choose another with --out.")
    loaded = load(model)
    asked = Question(id=identifier or loaded.question_.id)
    given = loaded.cohort(data, asked, options=options) if data.is_file() else read(data, options)
    table = predict(loaded, given, horizons, at)
    table = table.assign(patient_id=as_text(table.patient_id), note=as_text(table.note))
    write_atomically(out, table.to_csv(index=False, float_format="%.6g").encode(), mode=0o600)
    lines = given.reading(loaded.columns_).lines() if isinstance(given, Table) else []
    lines.append(loaded.about())
    if horizons:
        lines.append(f"In this file, the column risk is by {next(iter(loaded.times(horizons)))}.")
    return "\n".join(lines)


def _holds_risks(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        header = file.readline(10_000).strip()
    return not header or (header.startswith(b"patient_id,risk,") and header.endswith(b",note"))


def _had_outcome(model: Estimator, records: Records, times: np.ndarray) -> np.ndarray:
    outcome, protocol = model.question_.outcome, model.population_.protocol
    if model.task_ == "long_stay" and protocol:
        return icu.latest_stay_hours(records) > 24 * protocol.long_stay_days
    rows = pd.DataFrame({"patient": records.patients.index, "time": times})
    return events.had(records, [] if model.question_.recurrent else outcome or [], rows)


def _refuse_other_units(model: Estimator, records: Records) -> None:
    """Refuse records without the model's measurements, or whose values the reader left out."""
    kept = records.query("SELECT code, count(*) AS events FROM events GROUP BY code")
    kept = kept.set_index("code").events.reindex(model.variables_, fill_value=0)
    if records.discarded is not None:
        faulty = records.discarded.query("reason in ('implausible value', 'unknown unit')")
        lost = faulty.groupby("code").events.sum().reindex(model.variables_, fill_value=0)
        used = np.array(model.population_.share[: len(kept)] or 1) > 0
        if names := ", ".join(kept.index[(lost > kept + 2) & used]):
            raise DataError(
                f"Most values of {names} are implausible or in an unknown unit. Give their unit in "
                "the column unit, or as name@unit in the parameter code_map."
            )
    if len(kept) and not kept.any() and not any(model.population_.share[len(kept) :]):
        raise DataError(
            "These records hold none of the model's measurements, such as "
            f"{', '.join(model.variables_[:3])}. Map their codes with the parameter code_map."
        )
