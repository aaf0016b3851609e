"""Task: a question asked of records, and the one way from records to a cohort."""

import re
from dataclasses import replace
from datetime import date
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from ehrprep import follow_up, months, presets
from ehrprep.cohorts import events
from ehrprep.cohorts.at_index import REACH, IndexRows, at_times
from ehrprep.cohorts.cohort import Cohort
from ehrprep.cohorts.design import Names
from ehrprep.cohorts.label_file import NOT_IN_RECORDS, read_labels
from ehrprep.errors import DataError
from ehrprep.follow_up import day_start
from ehrprep.question import ENCOUNTERS, OF_TABLES, WORDS, Question, days, horizons
from ehrprep.records import DAY_END, YEAR, Attrition, Records

_ICD = r"(?i)[A-Z]?\d[\d.]*"
_NEED_INDEX = ("which", "offset", "competing", "recurrent", "gap", "lookback")


class Task(Question):
    """A question to ask of records. This one is readmission within 30 days of every discharge::

        Task(index="discharge", which="every", outcome="admission", horizons=["30d"])

    Without an ``index``, a prediction is made in every observed month, as in the survival paper. A
    ``preset`` chooses one of the privacy paper's tasks instead.
    """

    def __init__(self, **fields: Any) -> None:
        super().__init__(**Question.of(**fields).given())
        named = set(self.given())
        if wrong := named.intersection(OF_TABLES):
            raise DataError(f"{min(wrong)} is for a table, and these data are a folder of records.")
        for alone, allowed in (("label_file", {"lookback", "min_age"}), ("preset", set())):
            if alone in named and (wrong := named - {alone, *allowed}):
                raise DataError(f"{alone} states the whole question, so it takes no {min(wrong)}.")
        if self.index and not self.outcome:
            raise DataError("Name the outcome that follows the index.")
        if not (self.index or self.label_file):
            encounters = set(self.outcome or ()) & WORDS if self.outcome != ["death"] else set()
            if wrong := named.intersection(_NEED_INDEX) | encounters:
                raise DataError(
                    f"With {min(wrong)}, name the index too. It is the event at which to predict."
                )
        times = horizons(self.horizons, in_years=True, bare=not self.index)
        if any(days(self.gap) >= YEAR * time for time in times.values()):
            raise DataError("Horizons count from the prediction time, so each must exceed the gap.")

    def cohort(self, records: Records, inputs: Names | None = None) -> Cohort:
        """The rows to predict for, what each knew, and what followed.

        ``inputs`` are a fitted model's variables and codes, to keep instead of the records' own.
        Without them, a code that matches nothing is refused.
        """
        if self.preset:
            return presets.windows(records, self.preset, inputs)
        if not (self.index or self.label_file):
            if self.outcome and inputs is None:
                # Not every code of a phenotype's ICD list need occur, so long as the outcome does.
                occurs = len(events.of(records, self.outcome))
                names = [c for c in self.outcome if not (occurs and re.fullmatch(_ICD, c))]
                events.of(records, ["death", *names], strict=True)
            cohort = months.monthly_rows(records, self.outcome, inputs, self.min_age)
            asked = Question(**self.given() | {"outcome": cohort.question.outcome})
            return replace(cohort, question=asked)
        if self.label_file:
            rows, steps = _labels(records, self.label_file)
        else:
            rows, steps = self._index_times(records, self.which, strict=inputs is None)
        age = (rows.time - records.patients.birth.to_numpy()[rows.patient]) / YEAR
        if self.min_age is not None:
            steps.drop(f"Under {self.min_age:g}, or of unknown age", ~(age >= self.min_age))
        if not self.label_file:
            rows = rows.assign(**self._follow(records, rows, steps, strict=inputs is None))
        return self._index_rows(records, rows[steps.kept], steps, inputs)

    def times(self, records: Records, at: str) -> np.ndarray:
        """Each patient's time ``at`` her ``latest`` record, her latest ``index``, or a date."""
        if at == "latest":
            return follow_up.latest_times(records)
        if at != "index" or self.label_file or self.preset:
            return np.full(len(records.patients), _day(at) + DAY_END)
        indexed = self.model_copy(update={"index": self.index or ["index_date"]})
        rows, _ = indexed._index_times(records, "last", strict=False)
        return rows.set_index("patient").time.reindex(records.patients.index).to_numpy()

    def at(self, records: Records, times: np.ndarray, inputs: Names, latest: bool) -> Cohort:
        """A row with no outcome for each patient who has one of those `times`, and a record."""
        if not (self.index or self.label_file):
            return months.latest_rows(records, *inputs, None if latest else times)
        steps = Attrition(len(times))
        steps.drop(
            "No index event, or no record by then", np.isnan(follow_up.latest_times(records))
        )
        rows = pd.DataFrame({"patient": records.patients.index, "time": times})
        return self._index_rows(records, rows[steps.kept], steps, inputs)

    @property
    def youngest(self) -> float:
        """The least age of the cohort."""
        usual = 0 if self.index or self.label_file else months.ADULT
        return usual if self.min_age is None else self.min_age

    def population(self) -> str:
        """Whom it is asked of, in words."""
        if self.label_file:
            return "the patients and times of a label file"
        which = {"every": "each"}.get(self.which, f"their {self.which}")
        aged = f" aged {self.min_age:g} or more" if self.min_age is not None else ""
        when = f"{self.offset} after" if self.offset else "at"
        return f"patients{aged} {when} {which} {' or '.join(self.index or ())}"

    def _index_rows(
        self, records: Records, rows: pd.DataFrame, steps: Attrition, inputs: Names | None
    ) -> IndexRows:
        task = "label" if self.label_file else "outcome"
        # A path does not belong in a saved model.
        asked = Question(**self.given() | ({"label_file": GIVEN} if self.label_file else {}))
        fields = {"task": task, "question": asked, "population": self.population()}
        lookback = days(self.lookback) or np.inf
        return at_times(records, rows, lookback, inputs, dropped=steps.table(), **fields)

    def _index_times(
        self, records: Records, which: str, strict: bool
    ) -> tuple[pd.DataFrame, Attrition]:
        """Each ``patient`` and prediction ``time``: when the index was known, plus the offset."""
        rows = events.of(records, self.index or (), strict)[["patient", "time"]]
        rows = rows.drop_duplicates().sort_values(["patient", "time"], ignore_index=True)
        steps = Attrition(len(records.patients), records.dropped)
        steps.drop("No index event", ~records.patients.index.isin(rows.patient))
        if which != "every":
            rows = rows.drop_duplicates("patient", keep=which, ignore_index=True)
        rows["time"] += days(self.offset)
        return rows, steps.counting(len(rows), "Their index times")

    def _follow(
        self, records: Records, rows: pd.DataFrame, steps: Attrition, strict: bool
    ) -> dict[str, np.ndarray]:
        """Each row's follow-up. Those that are not at risk are dropped from ``steps``."""
        patient, time, outcome = rows.patient.to_numpy(), rows.time.to_numpy(), self.outcome or []
        outcomes = events.of(records, outcome, strict)
        rivals = events.of(records, [*self.competing, "death"], strict)
        onset, rival = (events.next_after(each, rows) for each in (outcomes, rivals))
        longest = YEAR * max(horizons(self.horizons, in_years=True).values(), default=np.inf)
        opens, reach = time + days(self.gap), REACH * longest
        visits, of_death = months.visits(records), outcome == ["death"]
        of_stays = bool(ENCOUNTERS & {*outcome, *(self.index or ())})
        limit, assumed = follow_up.limits(records, rows, visits, of_death, of_stays)
        limit = np.where(assumed, time + (reach if self.horizons else 10 * YEAR), limit)

        dead = events.of(records, ["death"]).set_index("patient").start.reindex(patient)
        steps.drop("Not within a period of observation", np.isnan(limit))
        # Whoever has an index date lived to it, so time before it is free of deaths.
        entry = np.floor(records.patients.index_time.to_numpy()[patient])
        steps.drop("Before the patient's index_date", time < entry)
        steps.drop("Died before risk starts", dead.to_numpy() <= opens)
        if not self.recurrent:
            steps.drop("Outcome before risk starts", events.had(records, outcome, rows))
        steps.drop("Outcome or competing event in the gap", np.fmin(onset, rival) <= opens)
        event = (np.floor(onset) <= limit) & ~(rival < day_start(onset))
        died = ~event & (np.floor(rival) <= limit)
        end = np.select([event, died], [onset, rival], limit)
        # From an index that has only a date, another date is a whole number of days away.
        dated = day_start(indexed := time - days(self.offset)) != indexed
        end = day_start(end) + DAY_END * (dated & (day_start(end) % 1 == 0))
        lasted = (end - time).round(8)
        steps.drop("No follow-up after risk starts", ~(event | died | (lasted > days(self.gap))))

        lasted *= 1 - 1e-9 * (event | died)  # one that falls on a horizon is within it
        within, unbounded = lasted <= reach, np.clip(lasted, 1e-3, reach)
        latest = np.fmax(visits.latest, records.patients.death) if of_death else visits.latest
        left = np.maximum(follow_up.end_of_records(latest, _day(date.today())) - time, 1e-3)
        censored = assumed & ~event & ~died
        return {
            "duration": np.where(censored, np.fmin(unbounded, left), unbounded) / YEAR,
            "unbounded": np.where(assumed, unbounded / YEAR, np.nan),
            "event": event & within,
            "died": died & within,
            "overrun": ~event & ~assumed & (onset <= limit + min(follow_up.JUST_AFTER, longest)),
        }


GIVEN = "(given when it was fitted)"


def _day(text: str | date) -> float:
    try:
        return (date.fromisoformat(str(text)) - date(1970, 1, 1)).days
    except ValueError:
        raise DataError(
            f"The model cannot predict at {text}. Give latest, a date such as 2024-12-31, or index "
            "if the model has an index event."
        ) from None


def _labels(records: Records, file: str) -> tuple[pd.DataFrame, Attrition]:
    """A MEDS label table as each row's ``patient``, ``time`` and ``event``."""
    if file == GIVEN:
        raise DataError("This model was fitted to a label file. Give these patients' label_file.")
    labels = read_labels(Path(file).expanduser())
    rows = labels.assign(
        patient=pd.Index(records.patients.patient_id).get_indexer(labels.patient_id)
    )
    if (rows.patient < 0).all():
        raise DataError("No subject_id of the label file is a patient of these records.")
    rows = rows.sort_values(["patient", "time"], ignore_index=True)
    steps = Attrition(len(rows), pd.DataFrame([["In the label file", 0, len(rows)]]))
    steps.drop(NOT_IN_RECORDS, rows.patient < 0)
    steps.drop("Repeats another row", rows.duplicated())
    labels_given = rows.groupby(["patient", "time"]).event.transform("nunique")
    steps.drop("Labelled both true and false at one time", labels_given > 1)
    life = records.patients[["birth", "death"]].to_numpy()[rows.patient].T
    steps.drop(
        "Before birth, or after death", (rows.time < life[0] - YEAR) | (rows.time > life[1] + 1)
    )
    return rows, steps
