"""The effect of an input is its permutation importance, on tables and on records."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from ehrprep import presets, sources
from ehrstudy import Classifier, Cohort, Cox, Task, evaluate


def test_a_rare_binary_predictor_has_one_importance_however_it_is_spelled():
    rng = np.random.default_rng(0)
    age, drug = rng.normal(size=3000), rng.random(3000) < 0.02
    times = rng.exponential(np.exp(-0.7 * age - 1.2 * drug))
    table = pd.DataFrame({"time": times.clip(max=2), "event": times < 2, "age": age})
    found = []
    for spelling in (drug.astype(int), np.where(drug, "on", "off")):
        data = table.assign(drug=spelling)
        model = Cox().fit(Cohort.from_table(data, time="time", event="event", horizons=[0.5]))
        result = evaluate(model, data, resamples=0)
        effects = result.predictors().groupby("input").effect.first()
        pd.testing.assert_series_equal(effects, result.predictors().groupby("input").effect.first())
        for name in ("age", "drug"):
            shuffled = (data.assign(**{name: rng.permutation(data[name])}) for _ in range(5))
            changes = [abs(model.predict(each) - model.predict(data)) for each in shuffled]
            assert effects[name] == pytest.approx(np.mean(changes), rel=0.1)
        found.append(effects["drug"])
    assert found[0] == pytest.approx(found[1], rel=0.1)


@pytest.fixture(scope="module")
def records():
    return sources.load("simulated", patients=400, stays=250, prevalence=0.3)


def test_on_records_it_is_the_change_from_permuting_an_input(records):
    cohort = Task(outcome="death", index="icu_admission", horizons="30d").cohort(records)
    model = Cox().fit(cohort)
    found = evaluate(model, cohort, resamples=0).predictors()
    rng, usual = np.random.default_rng(0), model.predict(cohort)
    shuffled = (replace(cohort, age=rng.permutation(cohort.age)) for _ in range(10))
    changes = [abs(model.predict(each) - usual) for each in shuffled]
    assert found.effect["age"] == pytest.approx(np.mean(changes), rel=0.15)


@pytest.mark.parametrize("kind", ["months", "visits", "hours"])
def test_an_input_is_taken_from_the_donor_and_nothing_else_is(records, kind):
    from ehrstudy.evaluation import importance

    if kind == "hours":
        cohort = presets.windows(records, "mortality")
    else:
        cohort = Task(outcome="death").cohort(records)
    model = (Cox() if kind == "months" else Classifier("lr")).fit(cohort)
    inputs = model.encoder_.as_read(cohort, next(iter(model.horizons_.values()), None))
    known, rows = model.encode(inputs).known(), inputs.scored
    cells = np.hstack([known.values, known.codes.toarray()])
    for column in (0, len(known.names) - 1):
        mixed = model.encode(
            importance._with_donors(inputs, known.names[column], rows, rows[::-1])
        ).known()
        expected = cells.copy()
        expected[:, column] = cells[::-1, column]
        np.testing.assert_array_equal(np.hstack([mixed.values, mixed.codes.toarray()]), expected)
    assert evaluate(model, cohort, resamples=0).predictors().effect.max() > 0


def test_the_effect_of_age_is_measured_on_rows_at_an_index():
    records = sources.load("simulated", patients=0, stays=400, prevalence=0.3)
    cohort = Task(index="icu_admission", outcome="death", horizons="7d").cohort(records)
    model = Cox().fit(cohort)
    effect = evaluate(model, cohort, resamples=0).predictors().effect["age"]
    rng, usual = np.random.default_rng(0), model.predict(cohort)
    shuffled = (replace(cohort, age=rng.permutation(cohort.age)) for _ in range(10))
    changes = [abs(model.predict(other) - usual) for other in shuffled]
    assert effect == pytest.approx(np.mean(changes), rel=0.15)
