"""The estimator of a label, or of an event by one horizon."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from scipy import special
from sklearn.base import ClassifierMixin
from sklearn.utils import Tags, column_or_1d
from sklearn.utils.multiclass import check_classification_targets

from ehrprep import encoding, tasks, visits
from ehrprep.cohort import Cohort, Known
from ehrprep.errors import DataError, Unsupported, suggest
from ehrprep.hours import Windows
from ehrprep.question import Question, days
from ehrprep.records import Records
from ehrprep.rows import Months
from ehrprep.summaries import summarise
from ehrprep.table import Table
from ehrprep.task import Task
from ehrstudy import trees
from ehrstudy.classifiers.censoring import loss_weights
from ehrstudy.classifiers.recipes import Recipe, default_recipe
from ehrstudy.estimator import Estimator
from ehrstudy.privacy import Ledger
from ehrstudy.privacy.survey import Survey

MODELS = ("lr", "grud", "cnn", "boosting")
_HOURS = 24  # that grud and cnn read before an index, unless a lookback says
_PLENTY, _EVENTS_AN_INPUT = 150_000, 200
_TREES = {"learning_rate": 0.04, "max_iter": 600, "max_leaf_nodes": 12, "max_features": 0.2}
_PAIRS = [
    (case(no), case(yes))
    for no, yes in (("no", "yes"), ("n", "y"), ("false", "true"), ("f", "t"), ("0", "1"))
    for case in (str.lower, str.title, str.upper)
]
"""Classes of which one names the other."""


class Classifier(ClassifierMixin, Estimator):
    """A model of a yes-or-no outcome. Given times, that is the event by the main horizon.

    Args:
        model: ``lr`` (logistic regression), ``boosting``, or for ICU stays ``grud`` or ``cnn``.
        epsilon, delta: A budget for each patient. A transformer or a search around this estimator
            is outside the guarantee.
        recipe: Every setting of the fit, instead of the three above.
        seed: Of the starting weights and the batches; of a private fit's noise on open data only.

    `fit` takes three options. Patients in the mask ``without`` are left out of the gradients while
    all else stays, so with a copy of the same ``ledger`` the difference is theirs alone; such a
    pair of models has no guarantee. On records, ``care`` says what mortality means; if it is None
    the number of ICU stays decides, noised in a private fit.

    Attributes:
        recipe_: The recipe with its rules filled in; None for boosting.
        static_names_: The inputs beside the hours.
        length_: The hours of a window.
    """

    fit_options = (*Estimator.fit_options, "without", "care")
    recipe_: Recipe | None
    labels_: tuple[bool | int | float | str, ...]
    static_names_: tuple[str, ...]
    length_: int

    def __init__(
        self,
        model: str = "lr",
        epsilon: float | None = None,
        delta: float | None = None,
        recipe: Recipe | None = None,
        seed: int = 0,
    ) -> None:
        self.model, self.epsilon, self.delta = model, epsilon, delta
        self.recipe, self.seed = recipe, seed

    @property
    def name(self) -> str:  # type: ignore[override]
        return self.recipe.model if self.recipe else self.model

    @property
    def private(self) -> bool:
        return self.recipe.private if self.recipe else self.epsilon is not None

    @property
    def classes_(self) -> np.ndarray:
        return np.array(self.labels_)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_class = False
        return tags

    def fit(self, X: Any, y: Any = None, **options: Any) -> "Classifier":
        super().fit(X, y, **options)
        self.horizons_ = dict(list(self.horizons_.items())[:1])
        return self

    def predict_proba(self, X: Any) -> np.ndarray:
        """The probability of each class, shape (predictions, classes)."""
        risks = self.predict_risk(X).to_numpy()
        return np.hstack([1 - risks, risks]) if risks.shape[1] == 1 else risks

    def predict(self, X: Any) -> np.ndarray:
        """The likeliest class."""
        likeliest = self.predict_proba(X).argmax(axis=1)
        return self.classes_[likeliest]

    def risks(self, cohort: Cohort, times: dict[str, float], competing: bool) -> np.ndarray:
        windows = self._selected(cohort)
        rows = cohort.scored if isinstance(cohort, Windows | Table) else slice(None)
        rows = np.arange(len(windows.label))[rows]
        if self.recipe_ is None:
            return special.expit(trees.total(self.weights_, _summaries(windows)[rows]))[:, None]
        from ehrstudy.classifiers.inputs import Inputs, logits, probabilities

        inputs = Inputs.of(windows, self.recipe_)
        inputs.standardise(self.weights_.get("centre"))
        found = probabilities(logits(inputs.network, self.weights_, inputs.tensors(), rows))
        return found[:, 1:] if found.shape[1] == 2 else found

    def times(self, horizons: Any, cohort: Cohort | None = None) -> dict[str, float]:
        times = super().times(horizons)
        if list(times.values()) != list(self.horizons_.values()):
            own = f"the horizon {next(iter(self.horizons_))}" if self.horizons_ else "no horizon"
            raise DataError(f"This classifier has {own}. For others, use a survival model.")
        return times

    def inputs(self, cohort: Cohort, fitting: bool = False) -> Windows:
        horizon = next(iter(self.horizons_.values()), None)
        if isinstance(cohort, Table):
            return encoding.as_windows(cohort, self.columns_, horizon)
        if isinstance(cohort, Windows) and cohort.others and not fitting:
            have, wanted = {*cohort.variables, *cohort.static_names}, (self.variables_, self.codes_)
            if not have.issuperset(wanted[0] + wanted[1]):
                declared = have - cohort.local
                return cohort.including(*([n for n in it if n not in declared] for it in wanted))
        if not isinstance(cohort, Months):
            return cohort  # type: ignore[return-value]
        if not fitting:
            own = self.variables_, self.codes_, self.length_
            return visits.as_windows(cohort, cohort.scored, horizon, *own)
        hourly, lookback = self.name in ("grud", "cnn"), 24 * days(cohort.question.lookback)
        length = int(np.clip(lookback or _HOURS, 6, 3 * _HOURS)) if hourly else 1
        most = visits.LOCAL_HOURLY if hourly else visits.LOCAL
        names = visits.commonest(cohort, 0 if self.private else most)
        rows = cohort.scored if cohort.alone else cohort.later_rows(horizon or 0, visits.VISITS)
        return visits.as_windows(cohort, rows, horizon, *names, length)

    def known(self, cohort: Cohort) -> Known:
        return self.inputs(cohort).known().aligned(self.variables_, self.codes_)

    def design(self, X: Any) -> np.ndarray:
        """For logistic regression of two classes, the matrix that `coefficients` multiply."""
        from ehrstudy.classifiers.inputs import Inputs

        assert self.recipe_ is not None
        inputs = Inputs.of(self._selected(self.cohort(X)), self.recipe_)
        inputs.standardise(self.weights_.get("centre"))
        features = inputs.features()
        return np.hstack([features, np.ones((len(features), 1), features.dtype)])

    @property
    def coefficients(self) -> np.ndarray:
        """For logistic regression of two classes, all the weights, with the intercept last."""
        parts = [self.weights_.get(name, ()) for name in ("output", "static", "intercept")]
        return np.concatenate(list(map(np.ravel, parts)), dtype=np.float64)

    @property
    def ridge(self) -> float:
        """The fit minimised the mean loss plus this times half the squared weights."""
        return (self.recipe_ and self.recipe_.ridge) or 0.0

    def _selected(self, cohort: Cohort) -> Windows:
        windows = self.inputs(cohort)
        if windows.length != self.length_:
            raise DataError("These windows have other hours than the model's.")
        return windows.select(self.variables_, self.static_names_, self.weights_.get("scale"))

    def _recipe(self) -> Recipe | None:
        if self.name not in MODELS:
            raise ValueError(f"There is no classifier {self.name}. {suggest(self.name, MODELS)}")
        if self.name == "boosting" and self.private:
            raise Unsupported("Boosting has no private fit. Use lr, grud or cnn.")
        if self.recipe or self.name == "boosting":
            return self.recipe
        table = bool(self.columns_)
        return default_recipe(self.model, self.epsilon, self.delta, table)  # type: ignore[arg-type]

    def _fit(
        self, windows: Windows, without: np.ndarray | None = None, ledger: Ledger | None = None
    ) -> dict[str, np.ndarray]:
        recipe, known = self._recipe(), windows.known()
        if self.name in ("grud", "cnn") and windows.length == 1:
            raise Unsupported(f"{self.name} reads hours of records. Here use lr or boosting.")
        if recipe and recipe.private:
            ledger = ledger or Ledger(windows.public, self.seed, recipe.delta)
        survey = self._survey(
            windows, known, ledger if self.private else None, recipe.epsilon if recipe else None
        )
        known = known.where(windows.in_use() if recipe is None or recipe.local else known.declared)
        self._describe(windows, known, survey)
        self.labels_, self.length_, self.recipe_ = windows.classes, windows.length, None
        self.static_names_ = (*windows.static_names[: windows.coded.start], *self.codes_)
        weights = (
            {} if known.declared.all() and not known.released else {"scale": known.local_scale()}
        )
        windows = windows.select(self.variables_, self.static_names_, weights.get("scale"))
        weight = loss_weights(windows, survey)
        if recipe is None:
            return weights | self._boosted(windows, weight)
        from ehrstudy.classifiers.fitting import descend

        columns = self.columns_ if recipe.private and recipe.emphasis else ()
        self.recipe_, found = descend(windows, weight, recipe, survey, self.seed, without, columns)
        self.statement_ = survey.ledger.statement() if survey.ledger else None
        return weights | found

    def _boosted(self, windows: Windows, weight: np.ndarray) -> dict[str, np.ndarray]:
        from sklearn.ensemble import HistGradientBoostingClassifier

        if len(windows.classes) > 2:
            raise Unsupported("Boosting takes two classes. For this task use lr or cnn.")
        counts = np.bincount(windows.label)
        model = HistGradientBoostingClassifier(
            **_TREES,
            min_samples_leaf=int(np.clip(counts.sum() // 20, 2, 40)),
            early_stopping=bool(counts.min() > 1 and counts.sum() > 20),  # it must stratify
            n_iter_no_change=40,
            random_state=self.seed,
        )
        x, weights = _summaries(windows), None
        if windows.followed:
            x, weights = trees.coarse(x, model.max_bins), weight
        return trees.as_arrays(model.fit(x, windows.label, weights))

    def cohort(self, X: Any, question: Question | None = None, **options: Any) -> Cohort:
        if isinstance(X, Records):
            X = replace(X, care="visits" if self.length_ == 1 else "icu")
        return super().cohort(X, question, **options)

    def _of_records(self, records: Records, task: Task, options: dict[str, Any]) -> Cohort:
        care = options.pop("care", None)
        if task.given() not in ({}, {"preset": "mortality"}):
            return task.cohort(records)
        if care is None and self.private:
            count, noise = self._counter("choice of task", records, options)
            counts = count(np.c_[(stayed := tasks.in_icu(records)), ~stayed])
            care = tasks.usual_care(counts[0], counts.sum(), 4 * noise)
        records = replace(records, care=care) if care else tasks.with_usual_care(records)
        return tasks.windows(records, "mortality")

    def _released(self, cohort: Any, options: dict[str, Any]) -> tuple[Cohort, float | None]:
        """Of a very long table, as many patients as a linear model has use for."""
        table, follow_up = super()._released(cohort, options)
        survey = Survey(len(table.patients), *self._ledger(table, options))
        if not isinstance(table, Table) or self.recipe or survey.size <= _PLENTY:
            return table, follow_up
        label, duration, _ = table.truth
        if duration is not None:
            label = label * (duration <= next(iter(table.horizons.values())))
        counts = survey.tally("number of outcomes", label[None, table.headline], 2, 0.005)[0]
        inputs = sum(1 if it.levels is None else len(it.levels) for it in self.columns_)
        wanted = _EVENTS_AN_INPUT * inputs * max(1, survey.noise() / 5)
        most = round(max(_PLENTY, survey.size * wanted / max(counts.min(), 1)), -3)
        return table.subset(options["ledger"].thin(len(table.patients), most)), follow_up

    def _of_arrays(self, X: Any, y: Any, options: dict[str, Any], **asked: Any) -> Table:
        """The second of the two classes of ``y`` is the event."""
        labels = column_or_1d(_as_labels(y), warn=True)
        if asked.get("outcome"):
            return self._with_outcomes(X, {"label": labels}, **asked)
        if self.private:
            classes = self._private_classes(y, labels, options)
            # Any other value is left for the fit to count as missing or unreadable.
            known = [labels == each for each in classes] if isinstance(classes[0], str) else []
            other = np.where(pd.isna(labels), np.nan, 2)
            label = np.select(known, [0, 1], other) if known else labels
        else:
            classes = _two_classes(labels)
            label = (labels == classes[1]).astype(int)
        return replace(self._with_outcomes(X, {"label": label}, **asked), classes=classes)

    def _private_classes(self, y: Any, labels: np.ndarray, options: dict[str, Any]) -> tuple:
        """The classes that the type of ``y`` states, or else those of very many patients."""
        dtype = getattr(y, "dtype", labels.dtype)
        if dtype == "category" and [type(each) for each in dtype.categories] == [str, str]:
            return tuple(sorted(dtype.categories))
        if dtype.kind in "biuf" or dtype == "category":
            return (False, True) if dtype.kind == "b" else (0, 1)
        survey = Survey(len(labels), *self._ledger(None, options))
        words = pd.Series([each if isinstance(each, str) else "" for each in labels])
        common = list(survey.common_words("names of the classes", words).index)
        if common == [""]:
            return 0, 1
        for pair in _PAIRS:
            if len(common) == 1 and common[0] in pair:
                common = list(pair)
        if len(common) != 2:
            raise Unsupported(
                "Only binary classification is supported, and a private fit names a class only if "
                "very many patients have it. Give y as 0 and 1, or as a categorical of two words."
            )
        return tuple(sorted(common))

    def outputs(self) -> list[Any]:
        return list(self.labels_) if len(self.labels_) > 2 else super().outputs()


def _as_labels(y: Any) -> np.ndarray:
    """``y`` as an array, in which a list's numbers do not turn into text beside one word."""
    return np.asarray(y) if hasattr(y, "dtype") else np.array(y, object)


def _two_classes(labels: np.ndarray) -> tuple:
    if pd.isna(labels).any():
        raise DataError("Input y contains NaN: every row needs a class.")
    labels = np.array(labels.tolist())
    check_classification_targets(labels)
    classes = tuple(np.unique(labels).tolist())
    if len(classes) != 2:
        found = "1 class" if len(classes) == 1 else f"{len(classes)} classes"
        raise DataError(f"Only binary classification is supported, and y has {found}.")
    return classes


def _summaries(windows: Windows) -> np.ndarray:
    return np.hstack([summarise(windows), windows.static])
