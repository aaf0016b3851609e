"""The estimator of a label, or of an event by one horizon."""

from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy import special
from sklearn.base import ClassifierMixin
from sklearn.utils import Tags

from ehrprep import presets
from ehrprep.cohorts.cohort import Cohort, Table
from ehrprep.cohorts.design import Design
from ehrprep.errors import DataError, Unsupported, suggest
from ehrprep.records import Records
from ehrprep.task import Task
from ehrstudy.classifiers import boosting, classes, equation, logistic, spline
from ehrstudy.classifiers.censoring import loss_weights
from ehrstudy.classifiers.recipes import Recipe, default_recipe
from ehrstudy.estimator import Estimator, Needs
from ehrstudy.estimator.arrays import table_of
from ehrstudy.estimator.correction import Correction
from ehrstudy.estimator.recalibration import Residuals
from ehrstudy.export.columns import Columns
from ehrstudy.export.script import Term, as_term
from ehrstudy.privacy import local
from ehrstudy.privacy.sums import Sums

if TYPE_CHECKING:
    from ehrstudy.classifiers.layout import Layout

MODELS = ("spline", "lr", "grud", "cnn", "boosting")
_HOURLY = ("grud", "cnn")


class Classifier(ClassifierMixin, Estimator):
    """A model of a yes-or-no outcome, with or without differential privacy.

    If the data give a time to an event, the outcome is whether the event happens by the main
    horizon. With ``epsilon``, the model is trained by DP-SGD::

        from ehrprep.sources import breast
        from ehrstudy import Budget, Classifier

        tables = breast.frames()
        question = {"time": "days", "event": "relapse_or_death", "horizons": [1825]}
        with Budget("rotterdam.json", epsilon=2):
            model = Classifier("lr", epsilon=1).fit(tables["rotterdam"], **question)
        print(model.statement.epsilon, model.predict_risk(tables["german"]).head())

    Args:
        model: ``spline`` (a penalised spline regression), ``lr`` (logistic regression) or
            ``boosting``. For stays in intensive care there are also the neural networks ``grud``
            and ``cnn``. None means ``spline`` for a table without privacy, and otherwise ``lr``.
        epsilon: The privacy that the fit may spend for each patient. None means no privacy. The
            guarantee does not cover a transformer or a search around this estimator.
        delta: The delta of the privacy guarantee. None means 1e-5, or on your own data a tenth of
            one over the number of patients, if that is smaller.
        recipe: A `Recipe` with every setting of the fit, to use instead of ``model``, ``epsilon``
            and ``delta``.
        seed: Fixes the starting weights and the batches. A private fit uses it for its batches and
            noise only on the built-in public and simulated data.

    `fit` accepts three further options. On records, ``care`` says which kind of mortality to
    predict. If it is None, the number of stays in intensive care decides, and a private fit counts
    them with noise added.

    The other two, ``without`` and ``ledger``, are for measuring influence. The patients in the mask
    ``without`` are left out of the gradients, and everything else stays the same. If two fits get
    copies of the same ``ledger``, they have the same noise, so they differ only because of those
    patients. Such a pair of models has no privacy guarantee.

    Attributes:
        recipe_: The recipe, with the settings that the fit chose filled in. It is None unless the
            model was fitted by gradient descent.
        labels_: The names of the classes.
    """

    fit_options = ("without", "care")
    recipe_: Recipe | None
    labels_: tuple[bool | int | float | str, ...]

    def __init__(
        self,
        model: str | None = None,
        epsilon: float | None = None,
        delta: float | None = None,
        recipe: Recipe | None = None,
        seed: int = 0,
    ) -> None:
        self.model, self.epsilon, self.delta = model, epsilon, delta
        self.recipe, self.seed = recipe, seed

    @property
    def name(self) -> str:  # type: ignore[override]
        if self.recipe or self.model:
            return self.recipe.model if self.recipe else str(self.model)
        return "lr" if self.private or getattr(self, "recipe_", None) else "spline"

    @property
    def private(self) -> bool:
        return self.recipe.private if self.recipe else self.epsilon is not None

    @property
    def classes_(self) -> np.ndarray:
        return np.array(self.labels_)

    @property
    def static_names_(self) -> tuple[str, ...]:
        """The names of the predictors that do not change from hour to hour."""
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
        self._require_logistic()
        design = self.encode(self.cohort(X))
        if self._is_plain_logistic():
            features = logistic.features(design, np.arange(design.rows)).toarray()
        else:
            features = self._layout(design).features()
        return np.hstack([features, np.ones((len(features), 1), features.dtype)])

    @property
    def coefficients(self) -> np.ndarray:
        """For logistic regression of two classes, all the weights, with the intercept last."""
        self._require_logistic()
        names = ["coefficients"] if self._is_plain_logistic() else ["output", "static"]
        parts = [self.weights_.get(name, ()) for name in (*names, "intercept")]
        return np.concatenate(list(map(np.ravel, parts)), dtype=np.float64)

    @property
    def ridge(self) -> float:
        """The strength of the penalty, which adds this times half the sum of squared weights."""
        if self._is_plain_logistic():
            return 1 / self.population_.size
        return (self.recipe_ and self.recipe_.ridge) or 0.0

    def times(self, horizons: Any, cohort: Cohort | None = None) -> dict[str, float]:
        times = super().times(horizons)
        if list(times.values()) != list(self.horizons_.values()):
            own = f"the horizon {next(iter(self.horizons_))}" if self.horizons_ else "no horizon"
            raise DataError(f"This classifier has {own}. For others, use a survival model.")
        return times

    def outputs(self) -> list[Any]:
        return list(self.labels_) if len(self.labels_) > 2 else super().outputs()

    def equation(self, columns: Columns) -> list[Term]:
        if self.name == "spline":
            logit = equation.of_spline(self.weights_, columns)
        elif self._is_plain_logistic():
            logit = equation.of_logistic(self.weights_, columns)
        elif self.name == "lr":
            logit = equation.of_summaries(self.coefficients, self.weights_.get("centre"), columns)
        else:
            raise self._no_equation()
        script = columns.script
        logit = script.let("log_odds", logit)
        if correction := self.correction_:
            logit = logit + correction.equation(columns, 0, logit) + correction.shifts[0, 0]
        odds_against = script.call("exp", -1 * script.call("clip", logit, -99.0, 99.0))
        return [script.let("risk", as_term(1) / (odds_against + 1))]

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_class = False
        return tags

    def needs(self) -> Needs:
        if self.name not in MODELS:
            raise ValueError(f"There is no classifier {self.name}. {suggest(self.name, MODELS)}")
        if self.name in ("spline", "boosting") and self.private:
            raise Unsupported(f"{self.name.title()} has no private fit. Use lr, grud or cnn.")
        keeps_local = self.recipe.local if self.recipe else not self.private
        return Needs(
            reads="hours" if self.name in _HOURLY else "windows",
            keeps="present" if keeps_local else "declared",
            private=self.private,
            linear=self.model == "lr" and not (self.recipe or self.private),
            thin=self.recipe is None,
        )

    def _fit(
        self, design: Design, sums: Sums, without: np.ndarray | None = None, care: Any = None
    ) -> dict[str, np.ndarray]:
        if self.name in _HOURLY and self.length_ == 1:
            raise Unsupported(f"{self.name} needs hourly records. Here use lr or boosting.")
        self.horizons_ = dict(list(self.horizons_.items())[:1])
        labels = design.truth.by(next(iter(self.horizons_.values()), None))
        if not sums.private and not np.ptp(labels.label):
            raise Unsupported("There are no events to learn from: every row has the same label.")
        self.labels_, self.recipe_ = design.classes, None
        weight = loss_weights(labels, design.patient, sums, design.weights)
        is_table = design.categories is not None
        name: Any = self.name if self.model or is_table else "lr"
        if name in ("spline", "boosting") and len(design.classes) > 2:
            raise Unsupported(f"{name.title()} takes two classes. For this task use lr or cnn.")
        if name == "boosting" and not self.recipe:
            return boosting.fit(design, labels.label, weight, self.seed)
        if name == "spline" and not self.recipe:
            return spline.fit(design, labels.label, _at_own_scale(weight, design), self.seed)
        if is_table and self.needs().linear:
            return logistic.fit(design, labels.label, _at_own_scale(weight, design))

        from ehrstudy.classifiers.fitting import Descent  # imports TensorFlow

        recipe = self.recipe or default_recipe(name, self.epsilon, self.delta, is_table)
        descent = Descent(design, labels, weight, recipe, sums)
        weights = descent.run(self.seed, without)
        self.recipe_ = descent.recipe
        return weights

    def _risks(self, design: Design, times: dict[str, float], competing: bool) -> np.ndarray:
        return _chances(self._logits(design))

    def _corrected(
        self, design: Design, times: dict[str, float], competing: bool, correction: Correction
    ) -> np.ndarray:
        logits = self._logits(design)
        change = correction.of_rows(_log_odds(logits), self._inputs_of(design))
        return _chances(logits + change + correction.shifts[:, 0])

    def _residuals(self, design: Design, ends: np.ndarray, sums: Sums) -> Residuals:
        labels = design.truth.by(next(iter(self.horizons_.values()), None))
        patient = design.person if sums.private else design.patient
        weight = _at_own_scale(loss_weights(labels, patient, sums, design.weights), design)
        logits, weight = self._logits(design), weight[design.scored, None]
        observed = np.eye(len(self.labels_))[labels.label[design.scored], -logits.shape[1] :]

        def residuals(change: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            risk = _chances(logits + change[..., 0])
            return (weight * (observed - risk))[..., None], (weight * risk * (1 - risk))[..., None]

        return residuals

    def _logits(self, design: Design) -> np.ndarray:
        """Of the scored rows: one column for two classes, and otherwise one for each."""
        if self.recipe_ and self.recipe_.reads_summaries(self.length_):
            return logistic.logits_of_summaries(self.weights_, design)
        if self.recipe_:
            return self._layout(design).logits(self.weights_, design.scored)
        if self.name == "spline":
            return spline.logits(self.weights_, design).T
        if self.name == "lr":
            return logistic.logits(self.weights_, design)[:, None]
        return boosting.logits(self.weights_, design)[:, None]

    def _scores(self, design: Design) -> dict[str, np.ndarray]:
        log_odds = _log_odds(self._logits(design)).T
        names = map(str, self.labels_) if len(log_odds) > 1 else ["event"]
        return dict(zip(names, log_odds, strict=True))

    def _errors(self, design: Design, reference: np.ndarray) -> np.ndarray | None:
        if self._is_plain_logistic():
            return logistic.errors(self.weights_, design, reference)[:, None]
        if self.name == "spline":
            drawn = spline.logits(self.weights_, design, draws=True)
            return (drawn - drawn[:, reference]).std(axis=0)[:, None]
        return None

    def _refitted(self, design: Design) -> dict[str, np.ndarray]:
        labels = design.truth.by(next(iter(self.horizons_.values()), None))
        weight = _at_own_scale(loss_weights(labels, design.patient, Sums(), design.weights), design)
        if self._is_plain_logistic():
            return logistic.fit(design, labels.label, weight, earlier=self.weights_)
        if self.name == "spline" and "0.information" in self.weights_:
            return spline.refit(self.weights_, design, labels.label, weight, self.seed)
        return self.weights_

    def _require_logistic(self) -> None:
        if self.name != "lr":  # an AttributeError, since scikit-learn looks at every property
            raise AttributeError(f'Only Classifier("lr") has this. For {self.name}, see summary().')

    def _is_plain_logistic(self) -> bool:
        return self.name == "lr" and self.recipe_ is None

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


def _chances(logits: np.ndarray) -> np.ndarray:
    return special.expit(logits) if logits.shape[1] == 1 else special.softmax(logits, axis=1)


def _log_odds(logits: np.ndarray) -> np.ndarray:
    """Of each class against the rest."""
    if logits.shape[1] == 1:
        return logits
    return special.logit(_chances(logits).clip(1e-12, 1 - 1e-12))


def _at_own_scale(weight: np.ndarray, design: Design) -> np.ndarray:
    """`loss_weights`, back on the scale of the design's weights, against which a prior is set."""
    return weight * design.row_weights.mean()
