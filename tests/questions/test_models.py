"""Every model, private or not, answers a Task; and is asked at any time without reading later."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone

from ehrstudy import Boosting, Classifier, Cox, DeepSurvival, Task, evaluate, load, saved, training
from ehrstudy.classifiers import default_recipe, fitting
from ehrstudy.privacy import Ledger
from ehrstudy.survival.deep import fitting as deep

TASK = Task(index="discharge", which="every", outcome="admission", horizons="30d")
PRIVATE = [DeepSurvival(epsilon=3), Classifier(epsilon=3)]
HOURLY = Classifier(recipe=default_recipe("grud").but(epochs=3))


@pytest.fixture(scope="module")
def cohort(hospital, build):
    return replace(TASK.cohort(build(*hospital(5000)[0])), public=True)


@pytest.mark.parametrize(
    "model", [DeepSurvival(), Cox(), Boosting(), Classifier(), HOURLY, *PRIVATE], ids=repr
)
def test_known_risks_are_recovered_at_first_and_later_discharges(
    model, cohort, hospital, build, tmp_path
):
    clone(model).fit(cohort).save(tmp_path / "model")
    tables, truth = hospital(3000, seed=1)
    found = evaluate(load(tmp_path / "model"), build(*tables), resamples=0)
    risk, first = found.risk()[0], np.diff(found.cohort.patient, prepend=-1) != 0
    for rows in (first, ~first):
        assert risk[rows].mean() == pytest.approx(truth[rows].mean(), rel=0.12)
    assert np.corrcoef(risk, truth)[0, 1] > 0.85
    assert found.score("expected_over_observed").value == pytest.approx(1, abs=0.12)


@pytest.mark.parametrize("model", PRIVATE, ids=repr)
def test_a_patient_with_many_index_times_is_clipped_once(model, hospital, build, monkeypatch):
    """She also has the latest record of all, which ends the records for a fit without privacy."""
    (patients, events, stays), _ = hospital(300)
    starts = 16_000 + 5.0 * np.arange(40)
    hers = pd.DataFrame({"patient": 300, "start": starts, "end": starts + 1})
    more = patients | {"birth": np.append(patients["birth"], 0)}
    drawn, sums, units, release = {}, [], [], Ledger.release

    def replay(ledger, name, records, clip, noise):
        records = np.vstack([*records]) if isinstance(records, Iterator) else records
        key = name, records.shape[1]
        sums[-1][key] = release(Ledger(False), name, records, clip, 0.0), clip
        return drawn.setdefault(key, release(ledger, name, records, clip, noise)).copy()

    def train(model, data, sampler, *given, **named):
        units.append((np.diff(sampler.starts), data.get("time", data.get("weight"))))
        trained = drawn.setdefault("weights", training.train(model, data, sampler, *given, **named))
        return replace(trained, weights={k: v.copy() for k, v in trained.weights.items()})

    monkeypatch.setattr(Ledger, "release", replay)
    for module in (fitting, deep):
        monkeypatch.setattr(module, "train", train)
    for tables in [(patients, events, stays), (more, events, pd.concat([stays, hers]))]:
        sums.append({})
        clone(model).fit(TASK.cohort(build(*tables)))
    assert list(units[1][0]) == [*units[0][0], 40]
    np.testing.assert_array_equal(units[1][1][:-40], units[0][1])
    for name, (total, clip) in sums[1].items():
        assert np.linalg.norm(total - sums[0][name][0]) <= clip * 1.001, name


def test_predicting_at_an_index_or_a_date_reads_nothing_later(cohort, hospital, build):
    model, ((patients, events, stays), _) = Cox().fit(cohort), hospital(200, seed=2)
    records, last = build(patients, events, stays), stays.groupby("patient").tail(1)
    at_index = saved.predict(model, records)
    np.testing.assert_allclose(at_index.risk, model.predict(records)[last.index], rtol=1e-5)
    assert list(at_index.prediction_time) == list(pd.to_datetime(last.end, unit="D").dt.floor("s"))

    day, end = "2010-06-01", 14_762
    then = stays[stays.start < end].assign(end=lambda t: t.end.where(t.end < end))
    past = saved.predict(model, build(patients, events[events.time < end], then), at=day)
    whole = saved.predict(model, build(patients | {"death": end + 9}, events, stays), at=day)
    pd.testing.assert_frame_equal(whole, past)
    assert 50 < past.risk.count() == then.patient.nunique() < 200
    assert not np.allclose(saved.predict(model, records, at="latest").risk, past.risk.fillna(0))


@pytest.mark.parametrize("model", [Classifier(), *PRIVATE], ids=repr)
def test_the_end_of_the_records_hides_no_risk(model, hospital, build):
    """Half of these discharges come within a year of the end."""
    (patients, events, stays), _ = hospital(9000)
    opened, task = stays.start.min(), Task(index="discharge", outcome="admission", horizons="1y")
    kept = [
        table[time < opened + 2 * 365]
        for table, time in ((events, events.time), (stays, stays.end))
    ]
    cut, whole = (task.cohort(build(patients, *each)) for each in (kept, (events, stays)))
    early = whole.time < opened + 2 * 365
    truth = (whole.event & (whole.duration <= 1))[early].mean()
    risk = clone(model).fit(replace(cut, public=True)).predict_risk(cut)["1y"]
    assert (cut.event & (cut.duration <= 1)).mean() < 0.87 * truth
    assert risk.mean() == pytest.approx(truth, rel=0.06)
