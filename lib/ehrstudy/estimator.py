"""What every model shares: how it takes a cohort, what it remembers, and its first look at it."""

import warnings
from abc import ABC, abstractmethod
from dataclasses import replace
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy import sparse, stats
from sklearn.base import BaseEstimator
from sklearn.utils import Tags
from sklearn.utils.validation import check_array, check_is_fitted

from ehrprep import encoding, question, status
from ehrprep.cohort import Cohort, Known
from ehrprep.errors import DataError, Interpreted, suggest
from ehrprep.moments import Moments
from ehrprep.predictors import Predictor
from ehrprep.question import Question
from ehrprep.records import Records
from ehrprep.sources.given import as_frame, is_table
from ehrprep.table import Table, require_follow_up
from ehrprep.task import Task
from ehrprep.understood import Reading
from ehrstudy import scope
from ehrstudy.privacy import Ledger, Statement, budget, local, outcomes, tables
from ehrstudy.privacy.survey import SHARES, Survey

_ROWS_A_BUCKET = 4  # of the sketch of the training rows, so that it shows no one row


class Estimator(BaseEstimator, ABC):
    """A model, by scikit-learn's conventions. ``X`` is a `Cohort`, or else a table of predictors.

    Attributes:
        question_, task_, horizons_: What it was asked; the horizons are by name.
        columns_: A table's predictors, and how it reads them. Empty for a model of records.
        variables_, codes_: The names of its numeric inputs, and of those that are present or not.
        reading_: What was understood of that table. None for a model of records.
        scope_: Whom it was fitted to, and what they had.
        statement_: Its privacy guarantee, or None.
        weights_: All its arrays.
    """

    name: str
    fit_options: tuple[str, ...] = ("options", "ledger")
    question_: Question
    task_: str
    horizons_: dict[str, float]
    columns_: tuple[Predictor, ...]
    reading_: Reading | None
    variables_: tuple[str, ...]
    codes_: tuple[str, ...]
    scope_: scope.Scope
    statement_: Statement | None
    weights_: dict[str, np.ndarray]

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.sparse = True
        tags.input_tags.string = tags.input_tags.categorical = True
        tags.target_tags.required = True
        tags.non_deterministic = self.private
        return tags

    @budget.entered
    def fit(self, X: Any, y: Any = None, **options: Any) -> Self:
        """Learn from a cohort, predictors ``X`` and outcomes ``y``, or data and a question.

        The data are records, a DataFrame or a table's file. ``options`` then hold the fields of the
        question, and for a file perhaps the reader's ``options``.
        """
        known = {*Task.model_fields, *self.fit_options}
        for name in sorted(options.keys() - known):
            raise DataError(f"fit has no option {name}. {suggest(name, sorted(known))}")
        if isinstance(X, Cohort) and (extra := options.keys() & Task.model_fields.keys()):
            raise DataError(f"A cohort holds its own question, so fit takes no {min(extra)}.")
        if isinstance(X, Cohort | Records) and y is not None:
            raise DataError("A cohort holds its own outcomes, so fit takes no y beside it.")
        if not isinstance(X, Cohort):
            asked = {name: options.pop(name) for name in options.keys() & Task.model_fields.keys()}
            if isinstance(X, Records):
                X = self._of_records(X, Task(**asked), options)
            elif y is None and (asked or isinstance(X, str | Path)):
                reading = {"options": options.pop("options", None), "private": self.private}
                X = Table.as_given(X, Question.of(**asked), **reading)
            elif y is None:
                raise DataError(
                    "fit requires y to be passed, but the target y is None. Give predictors X and "
                    "an outcome y, or a Cohort, or a table with time and event or with label."
                )
            else:
                X = self._of_arrays(X, y, options, **asked)
        if isinstance(X, Table) and not (X.question.event or X.question.label):
            raise DataError("Name the table's outcome: time and event, or label.")
        cohort = self._at_horizons(X.by_patient() if isinstance(X, Table) and self.private else X)
        self.columns_, self.reading_, follow_up = (), None, None
        if self.private:
            cohort, follow_up = self._released(cohort, options)
        elif isinstance(cohort, Table):
            cohort = cohort.vetted()
            self.columns_ = cohort.learn_predictors()
            self.reading_ = cohort.reading(self.columns_)
            if cohort.question.outcome and not cohort.question.censored:
                others = status.other_values(cohort.statuses, cohort.question)
                cohort = cohort.naming_censored(others)
        if self.reading_:
            self.reading_.warn()
        self.question_, self.task_, self.horizons_ = cohort.question, cohort.task, cohort.horizons
        self.statement_ = None
        self.weights_ = self._fit(self.inputs(cohort, fitting=True), **options)
        if not self.private:
            # Where many rows are alike, as with a few categories, only identifiers tell them apart.
            rows = self._identities(cohort, named=False)
            named = bool(self.columns_) and len(rows) < 0.8 * len(cohort.patient)
            self.weights_["named"] = np.array(named)
            if cohort.question.id or not named:
                buckets = np.clip(len(cohort.patients) // _ROWS_A_BUCKET, 4, 50_000)
                rows = self._identities(cohort, named) if named else rows
                self.weights_["sketch"] = _sketch(rows, buckets)
        if isinstance(cohort, Table | Moments) and (duration := cohort.truth.duration) is not None:
            follow_up = follow_up if self.private else float(duration.max())
            self.scope_ = replace(self.scope_, follow_up=follow_up)
        return self

    def predict_risk(self, X: Any, horizons: Any = None, competing: bool = True) -> pd.DataFrame:
        """The chance of the event: a row for each prediction, and a column for each horizon.

        Args:
            X: A cohort, or a table with the model's columns in any order.
            horizons: Others than the model's own.
            competing: If false, the risk as it would be without competing events.
        """
        cohort = self.cohort(X)
        times, index = self.times(horizons, cohort), None
        remarks = self.check(cohort) if isinstance(X, Records) else []
        if isinstance(cohort, Table):
            index = cohort.frame.index[cohort.scored]
            remarks = self.unusual(cohort)
            for remark in self.how_read(cohort):
                warnings.warn(remark, Interpreted, stacklevel=2)
        if remarks:
            warnings.warn(" ".join(remarks), stacklevel=2)
        names = [_number(name) for name in times] or self.outputs()
        return pd.DataFrame(self.risks(cohort, times, competing), index, names)

    def save(self, folder: str | Path) -> None:
        """Write the model into a new folder, without pickle. `ehrstudy.load` reads it."""
        from ehrstudy import saved

        saved.save(self, folder)

    @property
    def private(self) -> bool:
        """Whether a fit has a privacy guarantee."""
        return False

    @property
    def n_features_in_(self) -> int:
        return len(self.columns_)

    @property
    def feature_names_in_(self) -> np.ndarray:
        return np.array([column.name for column in self.columns_], object)

    @property
    def statement(self) -> Statement | None:
        """The fit's privacy guarantee. It covers nothing that was fitted or chosen outside it."""
        return self.statement_

    def about(self) -> str:
        """A sentence on what the model predicts, and whom it was fitted to."""
        asked = self.question_
        if not self.scope_.population:
            return "The model has format 1, and does not say whom it was fitted to."
        column, values = asked.event or asked.label, ", ".join(asked.outcome or [])
        outcome = " = ".join(filter(None, [column, values])) or self.task_.replace("_", " ")
        by = f" by {next(iter(self.horizons_))}" if self.horizons_ else ""
        unit = f" in the unit of {asked.time}" if asked.time else ""
        return f"The model's outcome is {outcome}{by}{unit}, among {self.scope_.population}."

    def cohort(self, X: Any, question: Question | None = None, **options: Any) -> Cohort:
        """``X`` as a cohort with the model's inputs. A table has outcomes given a ``question``.

        With the option ``exact=False`` no cell of a table causes an error or a warning, as a
        private release needs.
        """
        exact = options.pop("exact", True)
        check_is_fitted(self, "weights_")
        tabular = isinstance(X, Table) or not isinstance(X, Cohort | Records)
        if tabular != bool(self.columns_):
            kinds = ["a folder of records", "a table"]
            raise DataError(f"The model was fitted to {kinds[not tabular]}, not {kinds[tabular]}.")
        if isinstance(X, Table):
            return self._with_known_statuses(X, exact)
        if isinstance(X, Cohort):
            return X
        if isinstance(X, Records):
            question = question or self.question_
            if not question.given():
                raise DataError("This model has format 1, and does not know its outcome: give it.")
            return Task(**question.given()).cohort(X, (self.variables_, self.codes_))
        names = [column.name for column in self.columns_]
        if not is_table(X):
            X = _frame_of(X)
            if X.shape[1] != len(names):
                raise DataError(
                    f"X has {X.shape[1]} features, but {type(self).__name__} is expecting "
                    f"{len(names)} features as input."
                )
            X.columns = names
        table = Table.as_given(X, question or Question(), names, private=not exact, **options)
        return table.vetted() if exact else replace(table, faults=())

    def _with_known_statuses(self, table: Table, exact: bool) -> Table:
        """The table, with the model's values for censoring if it asks about the same outcome.

        Any other status is then refused until the question names it. A private model of a label
        knows only the commonest values, so it does not impose them.
        """
        asked, own = table.question, self.question_
        same = (asked.outcome, asked.competing) == (own.outcome, own.competing)
        if same and own.censored and not (asked.censored or (self.private and own.label)):
            table = table.naming_censored(own.censored)
            unknown = status.problems(table.statuses, table.question, training=False)
            table = replace(table, faults=(*unknown, *table.faults))
        if exact:
            table.require_readable()
        return replace(table, faults=())

    def check(self, cohort: Cohort) -> list[str]:
        """Remarks on how new patients differ from the model's; a `DataError` if too much."""
        self._require_kinds(cohort)
        return self.scope_.check(self.known(cohort), units=not self.columns_)

    def how_read(self, table: Table) -> list[str]:
        """Sentences on whatever in a table's predictors is not read as it looks."""
        return [line for each in self.columns_ for line in each.how_read(table.column(each.name))]

    def unusual(self, table: Table) -> list[str]:
        """Sentences on how a table's cells are unlike the training rows', and in how many rows.

        A level is not remarked on if the training rows had rare levels about as often.
        """
        self._require_kinds(table)
        share = dict(zip((*self.variables_, *self.codes_), self.scope_.share, strict=True))
        rows, sentences, noted = len(table.frame), [], np.zeros(len(table.frame), bool)
        for each in self.columns_:
            rare = 1 - sum(share.get(f"{each.name}={level}", 0) for level in each.levels or ())
            for note, mask in each.notes(table.column(each.name)).items():
                noted |= mask
                if each.levels is not None:
                    usual = np.clip(rare, 1 / max(self.scope_.size, 1), 1)
                    if stats.binom.sf(mask.sum() - 1, rows, usual) > 0.01:
                        continue
                if mask.any():
                    sentences.append(note)
        shifted = self.scope_.shifts(self.known(table), units=False)
        count = rows if shifted else noted.sum()
        if sentences or shifted:
            return [f"Rows with notes: {count:,} of {rows:,}.", *sentences, *shifted]
        return []

    def _require_kinds(self, cohort: Cohort) -> None:
        """Refuse text where training clearly had numbers. Under noise, a kind may be mistaken."""
        had = dict(zip(self.variables_, self.scope_.share, strict=False))
        for each in self.columns_:
            if had.get(each.name, 0) > 0.25 * self.private:
                each.require_kind(cohort.column(each.name))

    def times(self, horizons: Any, cohort: Cohort | None = None) -> dict[str, float]:
        """Horizons by name: those given, or else the model's, unless only the cohort names any."""
        if horizons is None and cohort and getattr(self, "horizons", ()) is None:
            horizons = cohort.question.horizons
        if horizons is None or not np.size(horizons):
            return self.horizons_
        times = question.horizons(horizons, not self.columns_, bare=not self.question_.index)
        require_follow_up(times, self.scope_.follow_up or np.inf, self.question_.time)
        return times

    def remarks(self, table: Table) -> np.ndarray:
        """For each row of a table, which of its cells are unlike the training rows'."""
        notes = np.full(len(table.frame), "", object)
        for each in self.columns_:
            for note, mask in each.notes(table.column(each.name)).items():
                notes[mask] += f"{note} "
        return notes

    def has_seen(self, cohort: Cohort) -> bool | None:
        """Whether the model was fitted to many of these patients. None if it cannot tell."""
        if (own := self.weights_.get("sketch")) is None:
            return None
        other = _sketch(self._identities(cohort, bool(self.weights_["named"])), len(own))
        chance = np.sqrt((own**2).sum() * (other**2).sum() / len(own))
        return bool((own == other).all() or own @ other > 4 * chance)

    def _identities(self, cohort: Cohort, named: bool) -> np.ndarray:
        """Distinct hashes of patients, or of a table's rows; if ``named``, with their patient."""
        rows = cohort.patients.filter(["patient_id", "birth"])
        if isinstance(cohort, Table):
            rows = rows.iloc[cohort.patient] if named else pd.DataFrame()
            rows = rows.assign(cells=encoding.identities(cohort, self.columns_))
        return np.unique(pd.util.hash_pandas_object(rows, index=False)).view(np.int64)

    def _with_outcomes(self, X: Any, outcomes: dict[str, np.ndarray], **asked: Any) -> Table:
        """Predictors ``X`` beside the columns of ``outcomes``, which are named for their roles."""
        frame = _frame_of(X).copy(deep=False)
        names = {role: f"{role}_" if role in frame else role for role in outcomes}
        for role, column in outcomes.items():
            if len(column) != len(frame):
                raise DataError(f"X has {len(frame):,} rows, and y has {len(column):,}.")
            frame[names[role]] = column
        asked_of = Question.of(**asked | names)
        return Table.as_given(frame, asked_of, screen=False, private=self.private)

    def _released(self, cohort: Any, options: dict[str, Any]) -> tuple[Cohort, float | None]:
        """A cohort as a private fit may read it, and its longest follow-up if it has one.

        It is checked, and its inputs are found, from counts with noise added.
        """
        if isinstance(cohort, Table):
            cohort.require_private()
        if isinstance(cohort, Moments) and cohort.horizons:
            cohort = cohort.with_noised_end(*self._counter("end of records", cohort, options))
        survey = Survey(len(cohort.patients), *self._ledger(cohort, options))
        if isinstance(cohort, Table):
            cohort, self.columns_, self.reading_ = tables.learn(cohort, survey)
        else:
            hourly = self.name in ("grud", "cnn") or bool(cohort.protocol)
            cohort = local.learn(cohort, survey, hourly)
        if not (isinstance(cohort, Table | Moments) and cohort.horizons):
            return cohort, None
        if isinstance(cohort, Moments):
            outcomes.require_follow_up(cohort, cohort.horizons, survey)
        return cohort, outcomes.longest_follow_up(cohort, survey)

    def _ledger(self, data: Any, options: dict[str, Any]) -> tuple[Ledger, float]:
        """The ledger that a private fit will find among its ``options``, and the epsilon of which
        releases take their shares."""
        asked: Any = getattr(self, "recipe", None) or self
        ledger = options.get("ledger") or Ledger(
            getattr(data, "public", False), self.get_params()["seed"], asked.delta
        )
        options["ledger"] = ledger
        return ledger, 1.0 if asked.epsilon is None else asked.epsilon

    def _counter(self, name: str, data: Any, options: dict[str, Any]) -> tuple[Any, float]:
        """A charged way to sum a unit vector a patient before a private fit, and its noise."""
        ledger, epsilon = self._ledger(data, options)
        noise = ledger.noise_for_share(epsilon or 1.0, SHARES[name])
        return lambda rows: ledger.release(name, rows, 1.0, noise), noise

    def _survey(
        self, cohort: Any, known: Known, ledger: Ledger | None = None, epsilon: float | None = None
    ) -> Survey:
        """Count the patients by a ledger; or exactly, unless they cannot teach the model.

        Without a target ``epsilon``, a ledger's releases take their shares of 1.
        """
        if ledger is None:
            cohort.require_events()
            return Survey(len(cohort.patients))
        return Survey(len(cohort.patients), ledger, 1.0 if epsilon is None else epsilon)

    def _describe(self, cohort: Cohort, known: Known, survey: Survey) -> None:
        """Remember the inputs in ``known``, and what the patients had of them."""
        width = known.values.shape[1]
        self.variables_, self.codes_ = known.names[:width], known.names[width:]
        self.scope_ = scope.Scope.of(cohort, known, survey)

    def _of_records(self, records: Records, task: Task, options: dict[str, Any]) -> Cohort:
        return task.cohort(records)

    def _at_horizons(self, cohort: Cohort) -> Cohort:
        return cohort

    def outputs(self) -> list[Any]:
        """The names of the risks that have no horizon."""
        return ["risk"]

    @abstractmethod
    def inputs(self, cohort: Cohort, fitting: bool = False) -> Any:
        """A cohort as the model reads it: monthly rows or windows."""

    @abstractmethod
    def known(self, cohort: Cohort) -> Known:
        """What a cohort's patients have of the model's inputs."""

    @abstractmethod
    def risks(self, cohort: Cohort, times: dict[str, float], competing: bool) -> np.ndarray:
        """`predict_risk` as an array."""

    @abstractmethod
    def _fit(self, inputs: Any) -> dict[str, np.ndarray]:
        """The weights. It also calls `_describe`."""

    @abstractmethod
    def _of_arrays(self, X: Any, y: Any, options: dict[str, Any], **asked: Any) -> Table:
        """scikit-learn's ``X`` and ``y`` as a table."""


def _frame_of(X: Any) -> pd.DataFrame:
    """A data frame as it is, or a two-dimensional array with columns named x0, x1 and so on."""
    if is_table(X):
        return as_frame(X, Question(), None, None, private=False)
    try:
        array = check_array(X, accept_sparse=True, dtype=None, ensure_all_finite=False)
    except ValueError as error:
        # The rest of scikit-learn's message would print the patients' values.
        cause = str(error).partition("\n")[0].rstrip(":")
        hint = " Reshape your data." if "Reshape" in str(error) else ""
        raise DataError(f"{cause}{'' if cause.endswith('.') else '.'}{hint}") from None
    return pd.DataFrame(array.toarray() if sparse.issparse(array) else array).add_prefix("x")


def _sketch(hashes: np.ndarray, buckets: int) -> np.ndarray:
    """Sums of random signs. The product of two sketches counts the rows that they share."""
    return np.bincount(hashes % buckets, np.sign(hashes), buckets)


def _number(name: str) -> Any:
    return name if name[-1].isalpha() else pd.to_numeric(name)
