"""Boosted trees for a label: a table's categories, and the trees of format 2."""

import numpy as np
import pandas as pd
import pytest
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.metrics import roc_auc_score

from ehrstudy import Classifier, trees
from ehrstudy.saved import old_trees

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def clinics(size, seed):
    """Simulated patients, whose risk is high in every third of 60 clinics."""
    rng = np.random.default_rng(seed)
    clinic = rng.integers(60, size=size)
    table = pd.DataFrame({"clinic": np.char.add("clinic ", clinic.astype(str))})
    table["age"] = np.where(rng.random(size) < 0.2, np.nan, rng.normal(60, 10, size))
    risk = np.where(clinic % 3 == 0, 0.6, 0.1)
    return table.assign(died=rng.random(size) < risk), risk


def test_levels_that_lie_in_no_order_are_told_apart():
    model, (new, truth) = (
        Classifier("boosting").fit(clinics(6000, 0)[0], label="died"),
        clinics(4000, 1),
    )
    risk = model.predict_risk(new).risk
    assert roc_auc_score(new.died, risk) > roc_auc_score(new.died, truth) - 0.02
    assert np.abs(risk - truth).mean() < 0.06
    assert model.predict_risk(new.assign(clinic="elsewhere")).risk.between(0.02, 0.7).all()


@pytest.mark.parametrize("size", [4, 22, 45])
def test_a_tiny_table_gives_risks(size):
    table = clinics(size, 0)[0][["age"]].assign(died=np.arange(size) < 2)
    assert (
        Classifier("boosting").fit(table, label="died").predict_risk(table).risk.between(0, 1).all()
    )


@pytest.mark.parametrize("seed", range(6))
def test_a_small_table_with_a_strong_predictor_gives_risks_that_vary(seed):
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(rng.normal(size=(100, 4))).add_prefix("x")
    table["died"] = rng.logistic(size=100) < 1.5 * table.x0 - 1
    assert Classifier("boosting").fit(table, label="died").predict_risk(table).risk.std() > 0.1


def test_migrated_trees_predict_as_scikit_learn_does():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(2000, 5)).astype(np.float32)
    x[rng.random(x.shape) < 0.2] = np.nan
    y = np.nan_to_num(x[:, 0] * x[:, 1], nan=2) + 3 * np.isnan(x[:, 2]) + 7
    fitted = HistGradientBoostingRegressor(max_iter=20, max_leaf_nodes=6).fit(x, y)
    each = [tree.nodes for (tree,) in fitted._predictors]
    fields = "feature_idx num_threshold missing_go_to_left left right is_leaf value"
    arrays = {
        "nodes": np.column_stack([np.concatenate(each)[it].astype(float) for it in fields.split()]),
        "roots": np.cumsum([0, *map(len, each[:-1])]),
        "start": np.ravel(fitted._baseline_prediction),
    }
    old_trees.upgrade(arrays)
    np.testing.assert_allclose(trees.total(arrays, x), fitted.predict(x), rtol=1e-12)


def test_two_patients_with_many_rows_are_not_both_held_back():
    table = clinics(60, 0)[0][["age"]].assign(patient=["a", "b"] * 30, died=[True, False] * 30)
    model = Classifier("boosting").fit(table, label="died", id="patient")
    assert model.predict_risk(table).risk.between(0, 1).all()
