"""The estimator of a label, or of an event by one horizon."""

from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy import special
from sklearn.base import ClassifierMixin
from sklearn.utils import Tags

from ehrprep import presets
from ehrprep.cohorts.cohort import Cohort, Table
from ehrprep.cohorts.design import Design, Hours
from ehrprep.cohorts.outcomes import Labels
from ehrprep.errors import DataError, Unsupported, suggest
from ehrprep.records import Records
from ehrprep.task import Task
from ehrstudy import trees
from ehrstudy.classifiers import classes
from ehrstudy.classifiers.censoring import loss_weights
from ehrstudy.classifiers.recipes import Recipe, default_recipe
from ehrstudy.classifiers.summaries import summarise
from ehrstudy.estimator import Estimator, Needs
from ehrstudy.estimator.arrays import table_of
from ehrstudy.privacy import local
from ehrstudy.privacy.sums import Sums

if TYPE_CHECKING:
    from ehrstudy.classifiers.layout import Layout

MODELS = ("lr", "grud", "cnn", "boosting")
_HOURLY = ("grud", "cnn")
_TREES = {"learning_rate": 0.04, "max_iter": 600, "max_leaf_nodes": 12, "max_features": 0.2}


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
    the number of ICU stays decides, with noise added in a private fit.

    Attributes:
        recipe_: The recipe with its rules filled in; None for boosting.
        labels_: The names of the classes.
    """

    fit_options = ("without", "care")
    recipe_: Recipe | None
    labels_: tuple[bool | int | float | str, ...]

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

    @property
    def static_names_(self) -> tuple[str, ...]:
        """The names of the inputs beside the hours."""
        return self.encoder_.static_names

    @property
    def length_(self) -> int:
        """The number of hours in a window."""
        return self.encoder_.length

    def predict_proba(self, X: Any) -> np.ndarray:
        """The probability of each class, shape (predictions, classes)."""
        risks = self.predict_risk(X).to_numpy()
        return np.hstack([1 - risks, risks]) if risks.shape[1] == 1 else risks

    def predict(self, X: Any) -> np.ndarray:
        """The likeliest class."""
        likeliest = self.predict_proba(X).argmax(axis=1)
        return self.classes_[likeliest]

    def design(self, X: Any) -> np.ndarray:
        """For logistic regression of two classes, the matrix that `coefficients` multiply."""
        features = self._layout(self.encode(self.cohort(X))).features()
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

    def times(self, horizons: Any, cohort: Cohort | None = None) -> dict[str, float]:
        times = super().times(horizons)
        if list(times.values()) != list(self.horizons_.values()):
            own = f"the horizon {next(iter(self.horizons_))}" if self.horizons_ else "no horizon"
            raise DataError(f"This classifier has {own}. For others, use a survival model.")
        return times

    def outputs(self) -> list[Any]:
        return list(self.labels_) if len(self.labels_) > 2 else super().outputs()

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_class = False
        return tags

    def needs(self) -> Needs:
        if self.name not in MODELS:
            raise ValueError(f"There is no classifier {self.name}. {suggest(self.name, MODELS)}")
        if self.name == "boosting" and self.private:
            raise Unsupported("Boosting has no private fit. Use lr, grud or cnn.")
        keeps_local = self.recipe.local if self.recipe else not self.private
        return Needs(
            reads="hours" if self.name in _HOURLY else "windows",
            keeps="present" if keeps_local else "declared",
            private=self.private,
            thin=self.recipe is None,
        )

    def _fit(
        self, design: Design, sums: Sums, without: np.ndarray | None = None, care: Any = None
    ) -> dict[str, np.ndarray]:
        if self.name in _HOURLY and self.length_ == 1:
            raise Unsupported(f"{self.name} reads hours of records. Here use lr or boosting.")
        self.horizons_ = dict(list(self.horizons_.items())[:1])
        labels = design.truth.by(next(iter(self.horizons_.values()), None))
        if not sums.private and not np.ptp(labels.label):
            raise Unsupported("There are no events to learn from: every row has the same label.")
        self.labels_, self.recipe_ = design.classes, None
        weight = loss_weights(labels, design.patient, sums, design.weights)
        if self.name == "boosting":
            return self._boosted(design, labels, weight)

        from ehrstudy.classifiers.fitting import Descent  # imports TensorFlow

        model: Any = self.model
        has_categories = design.categories is not None
        recipe = self.recipe or default_recipe(model, self.epsilon, self.delta, has_categories)
        descent = Descent(design, labels, weight, recipe, sums)
        weights = descent.run(self.seed, without)
        self.recipe_ = descent.recipe
        return weights

    def _boosted(self, design: Design, labels: Labels, weight: np.ndarray) -> dict[str, np.ndarray]:
        from sklearn.ensemble import HistGradientBoostingClassifier

        if len(design.classes) > 2:
            raise Unsupported("Boosting takes two classes. For this task use lr or cnn.")
        counts = np.bincount(labels.label)
        model = HistGradientBoostingClassifier(
            **_TREES,
            min_samples_leaf=int(np.clip(counts.sum() // 20, 2, 40)),
            early_stopping=bool(counts.min() > 1 and counts.sum() > 20),  # it must stratify
            n_iter_no_change=40,
            random_state=self.seed,
        )
        x = _tree_features(design.hours())
        if labels.followed is None and design.weights is None:
            return trees.as_arrays(model.fit(x, labels.label))
        return trees.as_arrays(model.fit(trees.coarse(x, model.max_bins), labels.label, weight))

    def _risks(self, design: Design, times: dict[str, float], competing: bool) -> np.ndarray:
        if self.name == "boosting":
            x = _tree_features(design.hours())[design.scored]
            return special.expit(trees.total(self.weights_, x))[:, None]
        probabilities = self._layout(design).probabilities(self.weights_, design.scored)
        return probabilities[:, 1:] if probabilities.shape[1] == 2 else probabilities

    def _layout(self, design: Design) -> "Layout":
        from ehrstudy.classifiers.layout import Layout  # imports TensorFlow

        assert self.recipe_ is not None
        layout = Layout.of(design.hours(), self.recipe_, len(self.labels_))
        layout.standardise(self.weights_.get("centre"))
        return layout

    def _of_records(
        self, records: Records, task: Task, options: dict[str, Any], sums: Sums
    ) -> Cohort:
        """Without a question of the user's own, the task is mortality."""
        if task.given() not in ({}, {"preset": "mortality"}):
            return task.cohort(records)
        care = options.get("care") or local.usual_care(records, sums)
        return presets.windows(replace(records, care=care), "mortality")

    def _of_arrays(self, X: Any, y: Any, sums: Sums, **asked: Any) -> Table:
        if asked.get("outcome"):
            return table_of(X, {"label": classes.as_column(y)}, sums.private, **asked)
        label, names = classes.labelled(y, sums)
        return replace(table_of(X, {"label": label}, sums.private, **asked), classes=names)


def _tree_features(hours: Hours) -> np.ndarray:
    return np.hstack([summarise(hours), hours.static])
