"""scikit-learn's contract, and plain errors where a call cannot go on."""

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from sklearn.model_selection import cross_val_score
from sklearn.utils.estimator_checks import check_estimator

from ehrprep.cohorts.cohort import Table
from ehrstudy import Classifier, Cohort, Cox, DataError
from ehrstudy.cli import app

NOT_0_AND_1 = "Numeric classes are 0 and 1: which other numbers occur is no public fact."
TOO_FEW = "A private fit needs more patients than this check has, to name or to count its classes."
NOISE = "It compares two fits, and each has noise of its own."
EXEMPT = {
    None: {},
    10.0: {
        "check_estimators_dtypes": NOT_0_AND_1,
        "check_classifier_data_not_an_array": NOT_0_AND_1,
        "check_classifiers_regression_target": NOT_0_AND_1,
        "check_classifier_not_supporting_multiclass": NOT_0_AND_1,
        "check_classifiers_classes": TOO_FEW,
        "check_classifiers_train": TOO_FEW,
        "check_classifiers_one_label": TOO_FEW,
        "check_dont_overwrite_parameters": TOO_FEW,
        "check_supervised_y_2d": NOISE,
        "check_fit_idempotent": NOISE,
    },
}


@pytest.fixture(scope="module")
def patients():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(1500, 2))
    return x, rng.random(1500) < 1 / (1 + np.exp(-3 * x[:, 0]))


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("epsilon", EXEMPT, ids=["exact", "private"])
def test_a_classifier_passes_scikit_learns_checks(epsilon):
    check_estimator(Classifier(epsilon=epsilon), expected_failed_checks=EXEMPT[epsilon])


@pytest.mark.parametrize("classes", [("no", "yes"), ("No", "Yes"), ("ill", "well"), (False, True)])
def test_a_private_classifier_keeps_the_classes_of_y(patients, classes):
    x, y = patients[0], np.array(classes)[patients[1].astype(int)]
    model = Classifier(epsilon=2).fit(x, y)
    assert tuple(model.classes_) == classes
    assert model.score(x, y) > 0.75
    assert cross_val_score(model, x, y, scoring="roc_auc", cv=2).min() > 0.8


def test_a_private_classifier_names_no_class_of_one_patient(patients):
    x, y = patients[0], np.where(patients[1], "yes", "no").astype(object)
    y[0] = "Jane Doe"
    assert tuple(Classifier(epsilon=2).fit(x, y).classes_) == ("no", "yes")


@pytest.mark.parametrize("rows", [6, 18, 30])
def test_logistic_regression_fits_a_handful_of_rows(patients, rows):
    x, y = patients[0][:rows], np.arange(rows) % 2
    with pytest.warns(UserWarning, match="fewer than 11 events") if rows < 22 else np.errstate():
        risks = Classifier().fit(x, y).predict_proba(x)[:, 1]
    assert risks.mean() == pytest.approx(0.5, abs=0.02)


def test_an_unknown_option_of_fit_is_named(patients):
    table = pd.DataFrame({"x": patients[0][:, 0], "days": range(1, 1501), "died": patients[1]})
    with pytest.raises(DataError, match=r"no option horizon\. Did you mean horizons"):
        Cox().fit(table, time="days", event="died", horizon=365)
    with pytest.raises(DataError, match="holds its own question"):
        Cox().fit(Cohort.from_table(table, time="days", event="died"), horizons=365)


@pytest.mark.parametrize(
    ("error", "said"), [(MemoryError, "not enough memory"), (KeyboardInterrupt, "Interrupted")]
)
def test_a_command_that_is_stopped_says_so_in_one_line(error, said, monkeypatch, tmp_path):
    def stopped(*_, **__):
        raise error

    monkeypatch.setattr(Table, "as_given", stopped)
    (tmp_path / "cohort.csv").write_text("x,died\n1,0\n")
    done = CliRunner().invoke(app, ["check", str(tmp_path / "cohort.csv")], catch_exceptions=False)
    assert done.exit_code and said in done.output and len(done.output.splitlines()) == 1
