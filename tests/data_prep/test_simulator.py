from dataclasses import asdict

import numpy as np
import pytest
from lifelines import KaplanMeierFitter

from ehrprep import sources
from ehrprep.errors import DataError
from ehrprep.formats import folder
from ehrprep.months import monthly_rows
from ehrprep.presets import windows
from ehrprep.sources import simulator
from ehrprep.sources.simulated_icu import _admissions
from ehrprep.sources.simulator import Simulation, true_risk, write_tables


def test_the_seed_decides_the_records():
    prints = [
        sources.load("simulated", patients=20, stays=5, seed=s).fingerprint for s in (0, 0, 1)
    ]
    assert prints[0] == prints[1] != prints[2]


def test_true_risks_match_kaplan_meier_at_first_and_later_rows():
    months = monthly_rows(sources.load("simulated", patients=8000, stays=0, shape=2, labs=12))
    later = months.headline[np.diff(months.starts) > 6] + 6
    for rows in (months.headline, later):
        risk = true_risk(months, 3, rows)
        for group in (risk < np.quantile(risk, 0.7), risk >= np.quantile(risk, 0.7)):
            curve = KaplanMeierFitter().fit(months.duration[rows][group], months.event[rows][group])
            expected = risk[group].mean()
            assert 1 - curve.predict(3) == pytest.approx(
                expected, abs=4 * (expected / group.sum()) ** 0.5
            )
    assert months.died.any()
    assert set(months.variables.kind) | set(months.codes.kind) == {
        "vital",
        "lab",
        "medication",
        "diagnosis",
    }


@pytest.mark.parametrize("prevalence", [0.02, 0.3])
def test_prevalence_is_as_set(prevalence):
    made = windows(
        sources.load("simulated", patients=0, stays=1200, prevalence=prevalence), "mortality"
    )
    error = 3 * (prevalence / len(made.label)) ** 0.5
    assert made.label.mean() == pytest.approx(prevalence, abs=error)
    assert made.patients.true_mortality.mean() == pytest.approx(prevalence, abs=error)


def test_the_group_effect_is_planted_on_one_group_and_drift_on_years():
    def admitted(**settings):
        return _admissions(Simulation(**settings), np.random.default_rng(0), 500)

    none = admitted(drift=0)
    np.testing.assert_allclose(none.log_odds, 1.8 * none.severity + 0.03 * (none.age - 64))
    planted = admitted(drift=0, group_effect=1.5).log_odds - none.log_odds
    np.testing.assert_allclose(planted, 1.5 * (none.race == "Black"))
    assert (admitted().log_odds - none.log_odds).corr(none.period) == pytest.approx(-1)


@pytest.mark.parametrize("suffix", ["parquet", "csv"])
def test_plain_tables_give_the_same_model_inputs(tmp_path, monkeypatch, suffix):
    monkeypatch.setattr(simulator, "PIECE", 25)
    settings = Simulation(patients=60, stays=30, prevalence=0.3)
    write_tables(tmp_path / "tables", settings, suffix)
    both = (
        sources.load("simulated", **asdict(settings)),
        folder.read(tmp_path / "tables", tmp_path / "work"),
    )
    direct, read = map(monthly_rows, both)
    assert list(direct.patients.patient_id) == list(read.patients.patient_id)
    np.testing.assert_allclose(direct.duration, read.duration)
    columns = read.variables.reset_index().set_index("name").loc[direct.variables.name, "index"]
    rows = np.arange(len(direct.month))
    np.testing.assert_allclose(
        direct.snapshot(rows).values, read.snapshot(rows).values[:, columns], atol=1e-5
    )
    assert np.array_equal(*(windows(records, "mortality").label for records in both))
    with pytest.raises(DataError, match="new or empty"):
        write_tables(tmp_path / "tables", settings)


@pytest.mark.parametrize("settings", [{"patients": 0, "stays": 0}, {"labs": 3}, {"prevalence": 1}])
def test_impossible_settings_are_refused(settings):
    with pytest.raises(DataError, match="simulator"):
        Simulation(**settings)
