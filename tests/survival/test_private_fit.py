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


def test_every_look_at_the_data_is_counted_within_the_budget(guarded):
    names = [charge.name for charge in guarded.statement.charges]
    assert names[:3] == ["cohort size", "check of the records", "names of common labs and codes"]
    assert names[-5:-2] == ["times of follow-up", "mean of the features", "DP-SGD"]
    assert names[-2:] == ["recalibration", "recalibration at later visits"]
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


def test_common_local_inputs_are_used_and_rare_ones_are_not(months, guarded):
    known = months.known()
    counts = pd.Series(known.counts(), known.names)[~known.declared]
    used = counts.index.isin([*guarded.variables_, *guarded.codes_])
    assert used[counts.argmax()] and not used[counts < 11].any()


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
