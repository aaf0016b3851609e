"""The base class of every model: from data to a design, and from a design to risks."""

from abc import ABC, abstractmethod
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy import special
from sklearn.base import BaseEstimator
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from ehrprep import question
from ehrprep.cohorts.at_index import IndexRows
from ehrprep.cohorts.cohort import Cohort, Table, require_follow_up
from ehrprep.cohorts.design import Design, Inputs
from ehrprep.cohorts.predictors import Predictor
from ehrprep.cohorts.reading import Reading
from ehrprep.errors import DataError, Unsupported, suggest
from ehrprep.files.given import is_table
from ehrprep.question import Question
from ehrprep.records import Records
from ehrprep.task import Task
from ehrstudy.estimator import storage, updating
from ehrstudy.estimator.arrays import named_frame
from ehrstudy.estimator.correction import Correction
from ehrstudy.estimator.encoder import Encoder, Needs
from ehrstudy.estimator.overlap import Sketch
from ehrstudy.estimator.population import Population
from ehrstudy.estimator.recalibration import Residuals
from ehrstudy.estimator.record_encoders import HourEncoder, VisitEncoder
from ehrstudy.estimator.summary import Summary, summarise
from ehrstudy.estimator.table_encoder import TableEncoder
from ehrstudy.export.columns import Columns
from ehrstudy.export.script import Term
from ehrstudy.privacy import Statement, budget
from ehrstudy.privacy.steps import Step
from ehrstudy.privacy.sums import Sums


def new_encoder(needs: Needs, of_table: bool) -> Encoder:
    """An encoder that is not yet fitted, for a model with these ``needs``."""
    if of_table:
        return TableEncoder(needs)
    return VisitEncoder(needs) if needs.reads == "rows" else HourEncoder(needs)


class Estimator(BaseEstimator, ABC):
    """A model, by scikit-learn's conventions. ``X`` is a `Cohort`, or else a table of predictors.

    A subclass says what it `needs`, and gives `_fit` and `_risks`, which see only a `Design`.

    Attributes:
        question_, task_, horizons_: What it was asked; the horizons are by name.
        encoder_: Turns a cohort into its inputs.
        population_: Whom it was fitted to, and what they had.
        weights_: Its arrays.
        statement_: Its privacy guarantee, or None.
        steps_: If it has been updated, the first fit and each update. Otherwise it is empty.
        sketch_: What it keeps to tell its training patients from others. A private model has none.
    """

    name: str
    measure = "Odds ratio"  # what the exponential of a difference of two `_scores` is
    fit_options: tuple[str, ...] = ()  # that `fit` takes besides a question, and passes on
    question_: Question
    task_: str
    horizons_: dict[str, float]
    encoder_: Encoder
    population_: Population
    weights_: dict[str, np.ndarray]
    statement_: Statement | None
    steps_: tuple[Step, ...]
    sketch_: Sketch | None

    def fit(self, X: Any, y: Any = None, **options: Any) -> Self:
        """Fit the model, and return it.

        Args:
            X: A cohort; or a DataFrame, a table's file or records, with the question in
                ``options``; or the predictors alone, with the outcomes in ``y``.
            y: The outcomes, as in scikit-learn. Leave it out unless ``X`` is the predictors alone.
            options: The fields of the question, such as ``time`` and ``event``. For a file,
                ``options=`` passes settings to its reader. With ``y``, ``sample_weight`` gives each
                row's sampling weight.
        """
        allowed = sorted(
            {*Task.model_fields, "options", "ledger", "sample_weight", *self.fit_options}
        )
        for name in sorted(options.keys() - set(allowed)):
            raise DataError(f"fit has no option {name}. {suggest(name, allowed)}")
        plan, seed = budget.Plan.of(self) if self.private else None, getattr(self, "seed", None)
        self.steps_ = ()
        with budget.summing(X, plan, seed, options.pop("ledger", None)) as sums:
            cohort = self._at_own_horizons(self._training_cohort(X, y, options, sums))
            self.encoder_ = new_encoder(self.needs(), isinstance(cohort, Table))
            cohort, design = self.encoder_.fit_transform(cohort, sums)
            self.question_, self.task_ = cohort.question, cohort.task
            self.horizons_ = cohort.horizons
            self.population_ = Population.of(cohort, design, sums)
            self.weights_ = self._fit(design, sums, **options)
        self.statement_ = sums.statement()
        self.sketch_ = None if self.private else Sketch.of(cohort, self.encoder_)
        return self

    def update(
        self,
        data: Any,
        epsilon: float | None = None,
        delta: float | None = None,
        seed: int = 0,
        **question: Any,
    ) -> Self:
        """Return a new model that has also learned from another site's patients.

        The new model is calibrated for that site, and this model is unchanged. If the kind of model
        allows it, the coefficients are also updated, with this model as their prior.

        Args:
            data: A cohort, a table or records. A table or records are read with the model's own
                question.
            epsilon: The privacy that the update may spend for each of these patients, which is
                recorded in their ledger. None means no privacy.
            delta: The delta of the privacy guarantee. None means 1e-5, or on your own data a tenth
                of one over the number of patients, if that is smaller.
            seed: Fixes a private update's noise, but only on the built-in public and simulated
                data.
            question: Any fields of the question that differ in these data, such as the name of the
                outcome's column. For a file, ``options=`` passes settings to its reader.

        Raises:
            DataError: If the data lack a column, have too few events, or seem to have another
                outcome or other units. In a private update, no single patient can decide whether an
                error is raised.
        """
        check_is_fitted(self, "weights_")
        options = question.pop("options", None)
        asked = Question.of(**question).over(self.question_)
        plan = None if epsilon is None else budget.Plan(f"update of {self.name}", epsilon, delta)
        with budget.summing(data, plan, seed) as sums:
            return updating.updated(self, data, asked, sums, options=options)

    def predict_risk(self, X: Any, horizons: Any = None, competing: bool = True) -> pd.DataFrame:
        """The chance of the event, with a row for each prediction and a column for each horizon.

        Args:
            X: A cohort, or a table that has the model's columns in any order.
            horizons: The times by which to give the risk. None means the model's horizons.
            competing: If false, give the risk as it would be if there were no competing events.
        """
        cohort, design = self._to_predict(X)
        times = self.times(horizons, cohort)
        names = [name if name[-1].isalpha() else pd.to_numeric(name) for name in times]
        risks = self._predicted(design, times, competing)
        return pd.DataFrame(risks, cohort.row_labels, names or self.outputs())

    def save(self, folder: str | Path) -> None:
        """Write the model into a new folder, without pickle. `ehrstudy.load` reads it."""
        storage.save(self, folder)

    def summary(self) -> Summary:
        """Each predictor's hazard ratio or odds ratio, per unit or against a reference category.

        A ratio compares two made-up patients who differ in that predictor and are otherwise
        typical. A regression without privacy also gives 95% intervals. The ratios describe the
        model, and do not say what changing a predictor would do to a patient.
        """
        check_is_fitted(self, "weights_")
        return summarise(self)

    def export(self, path: str | Path) -> None:
        """Write a model of a table to a new file, in a form that needs no Python.

        Args:
            path: The file, whose suffix chooses the form. Use ``.csv`` for the ratios of `summary`,
                ``.sql`` for a query, ``.R`` for a function, or ``.html`` for a calculator.

        Raises:
            Unsupported: If the model cannot be written as an equation. The message names the most
                similar model that can.
        """
        from ehrstudy.export import files  # which loads Jinja2

        check_is_fitted(self, "weights_")
        files.write(self, path)

    def equation(self, columns: Columns) -> list[Term]:
        """The risk by each of the horizons, or the one risk, in terms of the ``columns``."""
        raise self._no_equation()

    def _no_equation(self) -> Unsupported:
        return Unsupported(
            f"This model ({self.name}) is not an equation, so it cannot be exported. The nearest "
            "that can is spline: fit with --model spline."
        )

    def about(self) -> str:
        """A sentence on what the model predicts, and whom it was fitted to."""
        asked, population = self.question_, self.population_.description
        if not population:
            return "The model has format 1, and does not say whom it was fitted to."
        column, values = asked.event or asked.label, ", ".join(asked.outcome or [])
        outcome = " = ".join(filter(None, [column, values])) or self.task_.replace("_", " ")
        within = f" within {next(iter(self.horizons_))}" if self.horizons_ else ""
        if (asked.unit_column or "").lower() in ("hours", "days", "weeks", "months", "years"):
            within += f" {asked.time}"
        elif asked.unit_column:
            within += f" (in the unit of the column {asked.time})"
        if asked.entry:
            within += f" from {asked.entry}"
        among = "" if self.columns_ else f", among {population}"
        sentence = f"The model predicts {outcome}{within}{among}."
        if updates := len(self.steps_[1:]):
            times = "once" if updates == 1 else f"{updates} times"
            sentence += f" It was updated {times}, and is calibrated for the last site."
        return sentence

    def cohort(self, X: Any, question: Question | None = None, **options: Any) -> Cohort:
        """``X`` as a cohort with the model's inputs. A table has outcomes given a ``question``.

        With the option ``exact=False`` no cell of a table causes an error or a warning, as a
        private evaluation needs.
        """
        check_is_fitted(self, "weights_")
        exact = options.pop("exact", True)
        if self.columns_ and not (isinstance(X, Cohort | Records) or is_table(X)):
            X = named_frame(X, list(self.feature_names_in_), type(self).__name__)
        return self.encoder_.cohort_of(X, self.question_, question, exact, **options)

    def encode(self, cohort: Cohort) -> Design:
        """A cohort as the arrays that the model reads."""
        return self.encoder_.transform(cohort, next(iter(self.horizons_.values()), None))

    def risks(self, cohort: Cohort, times: dict[str, float], competing: bool) -> np.ndarray:
        """`predict_risk` of a cohort as an array, with no warnings."""
        return self._predicted(self.encode(cohort), times, competing)

    def check(self, cohort: Cohort) -> list[str]:
        """Remarks on how new patients differ from the model's; a `DataError` if too much."""
        if isinstance(cohort, IndexRows):
            cohort.require_known_patients()
        return self.encoder_.check(cohort, self.encode(cohort), self.population_)

    def has_seen(self, cohort: Cohort) -> bool | None:
        """Whether the model was fitted to many of these patients, or None if it cannot tell."""
        if self.sketch_ and self.sketch_.overlaps(cohort, self.encoder_):
            return True
        has_every_site = self.sketch_ and not any(step.statement for step in self.steps_)
        return False if has_every_site else None

    def times(self, horizons: Any, cohort: Cohort | None = None) -> dict[str, float]:
        """Horizons by name: those given, or else the model's, unless only the cohort names any."""
        if horizons is None and cohort and getattr(self, "horizons", ()) is None:
            horizons = cohort.question.horizons
        if horizons is None or not np.size(horizons):
            return self.horizons_
        asked = self.question_
        may_be_bare = not (asked.index or asked.dated)
        times = question.horizons(horizons, asked.unit_column is None, may_be_bare)
        require_follow_up(times, self.population_.follow_up or np.inf, asked.unit_column)
        return times

    def outputs(self) -> list[Any]:
        """The names of the risks that have no horizon."""
        return ["risk"]

    @property
    def private(self) -> bool:
        """Whether a fit has a privacy guarantee."""
        return False

    @property
    def statement(self) -> Statement | None:
        """The fit's privacy guarantee. It covers nothing that was fitted or chosen outside it."""
        return self.statement_

    @property
    def correction_(self) -> Correction | None:
        """What updates have added to the model's scores, if there were any."""
        return Correction.of(self.weights_)

    @property
    def reading_(self) -> Reading | None:
        """How the training table's outcome and columns were read. None for a model of records."""
        return self.encoder_.reading

    @property
    def columns_(self) -> tuple[Predictor, ...]:
        """How each of a table's predictors is read. Empty for a model of records."""
        return self.encoder_.columns

    @property
    def variables_(self) -> tuple[str, ...]:
        """The names of the numeric predictors."""
        return self.encoder_.variables

    @property
    def codes_(self) -> tuple[str, ...]:
        """The names of the predictors that are either present or absent."""
        return self.encoder_.codes

    @property
    def n_features_in_(self) -> int:
        return len(self.columns_)

    @property
    def feature_names_in_(self) -> np.ndarray:
        return np.array([column.name for column in self.columns_], object)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.sparse = True
        tags.input_tags.string = tags.input_tags.categorical = True
        tags.target_tags.required = True
        tags.non_deterministic = self.private
        return tags

    @abstractmethod
    def needs(self) -> Needs:
        """What the model asks of its encoder."""

    @abstractmethod
    def _fit(self, design: Design, sums: Sums) -> dict[str, np.ndarray]:
        """The weights. A private model reads its patients only through ``sums`` and DP-SGD."""

    @abstractmethod
    def _risks(self, design: Design, times: dict[str, float], competing: bool) -> np.ndarray:
        """The risks of the scored rows, shape (rows, horizons or classes)."""

    @abstractmethod
    def _of_arrays(self, X: Any, y: Any, sums: Sums, **asked: Any) -> Table:
        """scikit-learn's ``X`` and ``y`` as a table."""

    def _predicted(self, design: Design, times: dict[str, float], competing: bool) -> np.ndarray:
        """`_risks`, after any updates."""
        if correction := self.correction_:
            return self._corrected(design, times, competing, correction)
        return self._risks(design, times, competing)

    def _corrected(
        self, design: Design, times: dict[str, float], competing: bool, correction: Correction
    ) -> np.ndarray:
        """`_risks`, with a ``correction`` of the `_scores`."""
        raise NotImplementedError

    def _interval_ends(self) -> np.ndarray:
        """Those of the intervals of follow-up that an update corrects one by one."""
        return np.ones(1)

    def _residuals(self, design: Design, ends: np.ndarray, sums: Sums) -> Residuals:
        """Those of the scored rows, for a correction whose intervals have these ``ends``."""
        raise Unsupported(f"The model {self.name} cannot be updated.")

    def _inputs_of(self, design: Design) -> Inputs | None:
        """Those of the scored rows, if the model's correction reads them."""
        correction = self.correction_
        return design.inputs(design.scored) if correction and correction.reads_inputs else None

    def _scores(self, design: Design) -> dict[str, np.ndarray]:
        """By outcome, the scored rows' log odds, or their log cumulative hazards."""
        risks = self._risks(design, self.horizons_, competing=False)
        return {"event": special.logit(risks[:, 0].clip(1e-12, 1 - 1e-12))}

    def _errors(self, design: Design, reference: np.ndarray) -> np.ndarray | None:
        """Standard errors (rows, outcomes) of `_scores` less those of the ``reference`` rows."""
        return None

    def _refitted(self, design: Design) -> dict[str, np.ndarray]:
        """The weights, given these further patients too, if the model can take them in."""
        return self.weights_

    def _of_records(
        self, records: Records, task: Task, options: dict[str, Any], sums: Sums
    ) -> Cohort:
        """The cohort that answers a task. A model may take its own ``options`` out to choose it."""
        return task.cohort(records)

    def _at_own_horizons(self, cohort: Cohort) -> Cohort:
        """The cohort at the horizons that the model was made with, if any."""
        return cohort

    def _training_cohort(self, X: Any, y: Any, options: dict[str, Any], sums: Sums) -> Cohort:
        """Whatever `fit` was given, as a cohort. The question is taken out of ``options``."""
        asked = {name: options.pop(name) for name in options.keys() & Task.model_fields.keys()}
        reader = options.pop("options", None)
        if (sample_weight := options.pop("sample_weight", None)) is not None:
            if y is None or "weight" in asked:
                raise DataError("sample_weight goes with X and y. Name a table's column as weight.")
            asked["sample_weight"] = sample_weight
        if isinstance(X, Cohort | Records) and y is not None:
            raise DataError("A cohort holds its own outcomes, so fit takes no y beside it.")
        if isinstance(X, Cohort):
            if asked:
                raise DataError(f"A cohort holds its own question, so fit takes no {min(asked)}.")
            return X
        if isinstance(X, Records):
            return self._of_records(X, Task(**asked), options, sums)
        if y is not None:
            return self._of_arrays(X, y, sums, **asked)
        if asked or isinstance(X, str | Path):
            return Table.as_given(X, Question.of(**asked), options=reader, private=self.private)
        raise DataError(
            "fit requires y to be passed, but the target y is None. Give predictors X and an "
            "outcome y, or a Cohort, or a table with time and event or with label."
        )

    def _to_predict(self, X: Any) -> tuple[Cohort, Design]:
        """New data as a cohort and as a design, with a warning of whatever is unusual in them."""
        cohort = self.cohort(X)
        design = self.encode(cohort)
        self.encoder_.warn(X, cohort, design, self.population_)
        return cohort, design
