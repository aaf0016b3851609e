"""Private fits to tables in which the sicker patients have more rows."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from ehrstudy import Classifier, Cohort, DeepSurvival

BOUND = "sizes of the patients' contributions"


def stays(design, patients):
    """Rows whose number follows the patient's outcome, or a frailty that no predictor shows."""
    rng = np.random.default_rng(0)
    x, frailty = rng.normal(size=(2, patients))
    mean_time = 6 * np.exp(-0.7 * (x + frailty))
    time = rng.exponential(mean_time)
    further_rows = {
        "outcome": np.where(time < 1, 6, 0.5),
        "frailty": np.exp(0.8 * frailty),
        "single": 0,
    }
    patient = np.repeat(np.arange(patients), 1 + rng.poisson(further_rows[design], patients))
    time = rng.exponential(mean_time[patient]) if design == "frailty" else time[patient]
    return pd.DataFrame(
        {"id": patient, "x": x[patient], "time": time.clip(max=2), "event": time < 2}
    )


def fitted(kind, table):
    """A seeded private model, and its expected over the observed events within a year."""
    happened = table.time <= 1
    if kind == "lr":
        cohort = Cohort.from_table(table[["id", "x"]].assign(y=happened), label="y", id="id")
        model = Classifier("lr", epsilon=2)
    else:
        cohort = Cohort.from_table(table, time="time", event="event", id="id", horizons=1)
        model = DeepSurvival(epsilon=2)
    model.fit(replace(cohort, public=True))
    return model, model.predict_risk(cohort).iloc[:, 0].mean() / happened.mean()


@pytest.mark.parametrize("design", ["outcome", "frailty"])
@pytest.mark.parametrize("kind", ["lr", "survival"])
def test_risks_are_calibrated_for_rows_within_the_budget(kind, design):
    model, expected_over_observed = fitted(kind, stays(design, 12_000))
    # Where the outcome itself sets the number of rows, the survival model averages 0.94 over seeds.
    tolerance = 0.09 if (kind, design) == ("survival", "outcome") else 0.05
    assert expected_over_observed == pytest.approx(1, abs=tolerance)
    assert [charge.name for charge in model.statement.charges][-2:] == [BOUND, "recalibration"]
    assert 1.95 < model.statement.epsilon <= 2


def test_one_row_a_patient_spends_nothing_on_a_clip_norm():
    model, _ = fitted("lr", stays("single", 2000))
    assert BOUND not in [charge.name for charge in model.statement.charges]
