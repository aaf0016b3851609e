from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from ehrprep.sources.simulator import true_risk
from ehrstudy import DeepSurvival


@pytest.fixture(scope="module")
def guarded(months, split):
    return DeepSurvival(epsilon=8).fit(months.subset(split.development))


def test_every_look_at_the_data_is_charged_within_the_budget(guarded):
    names = [charge.name for charge in guarded.statement.charges]
    looks = ["cohort size", "check of the records", "frequency and mean of each input"]
    assert names == [*looks, "mean of the features", "DP-SGD", "recalibration"]
    assert 7.9 < guarded.statement.epsilon <= 8
    assert guarded.history_ == ()


def test_known_risks_are_recovered(months, split, guarded):
    rows = months.headline[split.test]
    risk, truth = (
        guarded.infer(months.at(rows)).risk(5, competing=False)[:, 0],
        true_risk(months, 5, rows),
    )
    assert risk.mean() / truth.mean() == pytest.approx(1, abs=0.2)
    assert stats.spearmanr(risk, truth).statistic > 0.75


def test_undeclared_names_leave_no_trace(months, split, guarded):
    def secret(table):
        return table.assign(name=table.name.where(table.declared, "secret " + table.name))

    measured = months.measurements
    absurd = np.where(months.variables.declared.to_numpy()[measured.column], measured.value, 9999)
    unique = pd.DataFrame({"name": ["unique"], "kind": "diagnosis", "declared": False})
    other = replace(
        months,
        variables=secret(months.variables),
        codes=pd.concat([secret(months.codes), unique], ignore_index=True),
        measurements=replace(measured, value=absurd),
    )
    assert not months.variables.declared.all()
    found = DeepSurvival(epsilon=8).fit(other.subset(split.development))
    assert (found.variables_, found.codes_, found.config_) == (
        guarded.variables_,
        guarded.codes_,
        guarded.config_,
    )
    for name, value in guarded.weights_.items():
        np.testing.assert_allclose(found.weights_[name], value, atol=1e-4)


def test_a_seed_fixes_nothing_on_data_that_are_not_public(months, split, guarded):
    found = DeepSurvival(epsilon=8).fit(replace(months, public=False).subset(split.development))
    assert guarded.statement.seeded
    assert not found.statement.seeded
    for name in ("input_centre", "risk", "weibull.bias"):
        assert not np.allclose(found.weights_[name], guarded.weights_[name], atol=1e-5)


@pytest.mark.parametrize("epsilon", [0, -1, np.inf, np.nan])
def test_a_senseless_budget_is_refused(months, split, epsilon):
    with pytest.raises(ValueError, match="Epsilon must be a positive number"):
        DeepSurvival(epsilon=epsilon).fit(months)
