"""Scores from noisy counts: their accuracy, their coverage, and their neighbours."""

import re
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from lifelines import AalenJohansenFitter
from scipy import special
from sklearn.metrics import roc_auc_score

from ehrprep import presets, sources
from ehrstudy import Classifier, Cohort, Cox, DataError, DeepSurvival, Task, evaluate
from ehrstudy.cli import app
from ehrstudy.evaluation import private_counts
from ehrstudy.evaluation.private import BY_HORIZON
from ehrstudy.evaluation.private_counts import ScoredRows, Target
from ehrstudy.metrics import Binary, Survival
from ehrstudy.privacy import Ledger
from ehrstudy.privacy.sums import Sums
from ehrstudy.survival.config import DEFAULT

ASKED = {"time": "days", "event": "status", "outcome": "relapse", "competing": "death"}


def labelled(size, rng):
    """A tenth have the event, and the risks are the true ones."""
    risk = special.expit(-2.7 + 1.2 * rng.normal(size=size))
    event = rng.random(size) < risk
    return ScoredRows(np.arange(size), np.zeros(size), None), [Target(risk, event, None, 1)]


def censored(size, rng):
    """Half are censored before the horizon of 1, and some have a competing event."""
    hazard = 0.3 * np.exp(0.9 * rng.normal(size=size))
    times = [
        rng.exponential(1 / hazard) ** 1.3,
        rng.exponential(5, size),
        rng.uniform(0, 1.6, size),
    ]
    risk, cause = 1 - np.exp(-hazard), np.argmin(times, axis=0)
    targets = [Target(risk, cause == 0, 1.0, 3), Target(risk, cause == 0, np.inf, 1.5)]
    return ScoredRows(np.arange(size), np.min(times, axis=0), cause == 1), targets


def exact(rows, targets, censoring_score=None):
    risk, event, horizon, _ = targets[0]
    if horizon is None:
        return {metric: getattr(Binary(event), metric)(risk).value for metric in BY_HORIZON}
    outcome = Binary(
        event & (rows.duration <= 1), None, rows.duration, rows.competing, censoring_score
    )
    found = {metric: getattr(outcome, metric)(risk).value for metric in BY_HORIZON}
    return found | {"concordance": Survival(rows.duration, event).concordance(risk).value}


def private(rows, targets, epsilon, seed):
    sums = Sums(rows.patient.max() + 1, Ledger(True, seed), epsilon)
    tables, _ = private_counts.count(rows, targets, [], sums, 400, seed)
    assert 0.99 * epsilon < sums.ledger.statement().epsilon <= epsilon
    found = {metric: tables["all", 0].score(metric) for metric in BY_HORIZON}
    return found | ({"concordance": tables["all", 1].score("concordance")} if targets[1:] else {})


def test_with_little_noise_a_labels_scores_are_the_exact_ones():
    patients = labelled(60_000, np.random.default_rng(0))
    found = {metric: each.value for metric, each in private(*patients, 30.0, 0).items()}
    assert found == pytest.approx(exact(*patients), rel=0.006, abs=0.002)


def test_with_little_noise_the_scores_are_those_of_aalen_johansen_within_bands():
    rows, targets = censored(60_000, np.random.default_rng(0))
    risk, event = targets[0][:2]
    status = np.select([event, rows.competing], [1, 2], 0)
    chance = np.zeros(len(risk))
    for band in np.array_split(np.argsort(risk), 40):
        curve = AalenJohansenFitter(calculate_variance=False)
        chance[band] = curve.fit(rows.duration[band], status[band], 1).predict(1.0)
    both_outcomes = np.repeat([1, 0], len(risk)), np.tile(risk, 2)
    expected = {
        "auroc": roc_auc_score(*both_outcomes, sample_weight=np.append(chance, 1 - chance)),
        "expected_over_observed": risk.mean() / chance.mean(),
        "concordance": Survival(rows.duration, event).concordance(risk).value,
    }
    found = private(rows, targets, 30.0, 0)
    assert {name: found[name].value for name in expected} == pytest.approx(expected, rel=0.006)


@pytest.mark.parametrize("draw", [labelled, censored])
def test_intervals_cover_the_truth_and_auroc_is_near_the_exact_one(draw):
    rng, errors, covered = np.random.default_rng(1), [], []
    truth = exact(*draw(300_000, rng))
    for seed in range(60):
        found = private(*(patients := draw(5000, rng)), 1.0, seed)
        errors.append(found["auroc"].value - exact(*patients)["auroc"])
        covered.append([found[name].low <= truth[name] <= found[name].high for name in truth])
    assert np.sqrt(np.mean(np.square(errors))) < 0.015
    assert np.mean(covered, axis=0).min() > 0.85 and 0.91 < np.mean(covered) < 0.985


def test_those_lost_late_are_not_taken_for_patients_without_the_event():
    """Here only patients of high risk are lost, just before the horizon."""
    rows, (target,) = labelled(20_000, np.random.default_rng(4))
    uncensored = Binary(target.event).auroc(target.risk).value
    lost = (target.risk > 0.1) & (rows.patient % 2 == 0)
    rows = ScoredRows(
        rows.patient, np.select([target.event, lost], [0.5, 0.9], 2), rows.patient < 0
    )
    targets = [target._replace(horizon=horizon) for horizon in (1.0, np.inf)]
    found = private(rows, targets, 10.0, 0)["auroc"].value
    assert found == pytest.approx(uncensored, abs=0.005)


def followed_up(design, size, rng):
    """The true risk by 5 years, and the times of the event and of censoring."""
    marker, entry_year = rng.normal(size=size), rng.uniform(0, 10, size)
    trend = -0.12 * (entry_year - 5) if design == "late entrants are healthier" else 0
    hazard = 0.09 * np.exp(0.6 * marker + trend)
    risk, end = 1 - np.exp(-5 * hazard), 10.5 - entry_year
    if design == "the healthy drop out":
        end = rng.exponential(np.exp(0.8 * marker) / 0.15)
    elif design == "low risks leave early":
        end = np.where(risk < 0.3, rng.uniform(0, 3, size), end)
    elif design == "high risks all have the event":
        hazard = np.where(marker > 0.5, 3, hazard)
        risk = 1 - np.exp(-5 * hazard) - 0.01 * rng.random(size)
    return risk, rng.exponential(1 / hazard), end


def observed(risk, time, end):
    rows = ScoredRows(np.arange(len(risk)), np.minimum(time, end), None)
    return rows, [Target(risk, time <= end, 5.0, 3), Target(risk, time <= end, np.inf, 1.5)]


def uncensored_scores(risk, time):
    return {metric: getattr(Binary(time <= 5), metric)(risk).value for metric in BY_HORIZON}


@pytest.mark.parametrize(
    "design", ["independent", "the healthy drop out", "late entrants are healthier"]
)
def test_the_scores_are_those_of_the_uncensored_cohort(design):
    rng = np.random.default_rng(5)
    truth = uncensored_scores(*followed_up(design, 300_000, rng)[:2])
    trials = [private(*observed(*followed_up(design, 5000, rng)), 1.0, seed) for seed in range(60)]
    for metric, true in truth.items():
        found = [trial[metric] for trial in trials]
        values = [each.value for each in found]
        assert abs(np.mean(values) - true) < 0.7 * np.std(values), metric
        assert np.mean([each.low <= true <= each.high for each in found]) > 0.85, metric


class KnownRisk(Cox):
    """Predicts the risk whose logit is the table's marker."""

    def risks(self, cohort, times, competing):
        return special.expit(cohort.column("marker").to_numpy(float))[:, None]


def evaluated(risk, time, end, groups=()):
    columns = {"years": np.minimum(time, end), "died": (time <= end).astype(int)}
    table = pd.DataFrame({**columns, "marker": special.logit(risk), "site": "North"})
    asked = {"time": "years", "event": "died", "horizons": [5], "ignore": "site"}
    model = KnownRisk().fit(Cohort.from_table(table[:2000], **asked))
    cohort = replace(model.cohort(table, model.question_), public=True)
    return evaluate(model, cohort, groups, epsilon=1)


@pytest.mark.parametrize("design", ["independent", "high risks all have the event"])
def test_independent_censoring_gets_no_remark(design):
    risk, time, end = followed_up(design, 20_000, np.random.default_rng(6))
    assert not evaluated(risk.clip(0.001), time, end).remarks


def test_censoring_that_depends_on_risk_gets_a_remark():
    patients = followed_up("late entrants are healthier", 20_000, np.random.default_rng(6))
    (remark,) = evaluated(*patients).remarks
    assert "at low predicted risk" in remark and "cannot reach the horizon" in remark


def test_bands_that_cannot_reach_the_horizon_are_named_and_left_out():
    risk, time, end = followed_up("low risks leave early", 20_000, np.random.default_rng(6))
    found = evaluated(risk, time, end, "site")
    cut = float(re.search(r"patient with a predicted risk under ([\d.]+)%", found.remarks[0])[1])
    assert 25 < cut < 32 and "in the group site=North" in found.remarks[-1]
    described = risk > cut / 100
    for metric, true in uncensored_scores(risk[described], time[described]).items():
        score = found.score(metric)
        assert abs(score.value - true) < score.high - score.low, metric
    assert found.curves().query("group == 'all'").predicted.min() > cut / 100
    assert "describe only the other patients" in found._repr_html_()


def test_a_patients_copies_narrow_no_interval():
    rows, (target,) = labelled(5000, np.random.default_rng(2))
    copies = ScoredRows(*(np.repeat(each, 3) for each in rows[:2]), None)
    thrice = target._replace(risk=np.repeat(target.risk, 3), event=np.repeat(target.event, 3))
    one, three = (
        private(*each, 3.0, 0)["auroc"] for each in [(rows, [target]), (copies, [thrice])]
    )
    assert three.high - three.low == pytest.approx(one.high - one.low, rel=0.2)


@pytest.fixture(scope="module")
def frame():
    rng = np.random.default_rng(3)
    rows, (target, _) = censored(3000, rng)
    status = np.select([target.event, rows.competing], ["relapse", "death"], "alive")
    columns = {"days": 365 * rows.duration, "status": status, "marker": special.logit(target.risk)}
    columns |= {"stage": rng.choice(["I", "II"], 3000), "site": rng.choice(["North", "<b>"], 3000)}
    return pd.DataFrame({"patient_id": np.arange(3000), **columns}).round(3)


@pytest.fixture(scope="module")
def cox(frame):
    return Cox().fit(Cohort.from_table(frame, **ASKED, horizons=[365, 100], ignore="site"))


@pytest.fixture
def replayed(monkeypatch):
    """Later evaluations draw the first's noised values. Returns the latest one's exact sums."""
    drawn, sums, release = {}, {}, Ledger.release

    def replay(ledger, name, records, clip, noise):
        key = name, len(ledger.charges)
        sums[key] = release(Ledger(False), name, records, clip, 0.0), clip
        found = release(ledger, name, records, clip, noise)
        # A name that only the last patient has is a count of its own, after the others.
        return np.append(known := drawn.setdefault(key, found), found[len(known) :])

    monkeypatch.setattr(Ledger, "release", replay)
    return sums


def assert_within_clip(sums, before, case):
    assert sums.keys() == before.keys()
    for key, (total, clip) in sums.items():
        moved = total - np.pad(before[key][0], (0, len(total) - len(before[key][0])))
        assert np.linalg.norm(moved) <= clip * 1.001, (case, key)


NEIGHBOURS = {
    "unique levels": [{"stage": "XIV", "site": "Atlantis"}],
    "a word among numbers": [{"marker": "high"}],
    "a huge value and the longest follow-up": [{"marker": 1e300, "days": 1e9}],
    "a negative time": [{"days": -1}],
    "no status": [{"status": ""}],
    "no identifier": [{"patient_id": ""}],
    "many rows": [{"marker": number / 50, "days": number} for number in range(200)],
}


def test_one_more_patient_changes_nothing_in_a_report_but_noisy_values(
    frame, cox, replayed, tmp_path, monkeypatch
):
    cox.save(tmp_path / "model")
    monkeypatch.chdir(tmp_path)

    def report(added):
        usual = frame.iloc[0].to_dict() | {"patient_id": "new", "status": "relapse"}
        rows = pd.DataFrame([usual | row for row in added], columns=frame.columns)
        (tmp_path / "data.csv").write_text(
            frame.to_csv(index=False) + rows.to_csv(index=False, header=False)
        )
        (tmp_path / "ledger").unlink(missing_ok=True)
        flags = "--out report --epsilon 2 --ledger ledger --groups stage,site,marker"
        done = CliRunner().invoke(app, f"evaluate model data.csv {flags}", catch_exceptions=False)
        assert done.exit_code == 0, done.output
        return done.output, {path.name: path.read_text() for path in tmp_path.glob("report/*")}

    base, before = report([]), dict(replayed)
    page, results = base[1]["report.html"], pd.read_csv(tmp_path / "report" / "results.csv")
    assert {"stage=I", "site=North", "site=<b>"} < set(results.group) and "<b>" not in page
    assert {"concordance", "auroc_at_100", "evaluation_epsilon"} < set(results.metric)
    assert results.group.str.startswith("marker=up to").any() and "<img" in page
    for case, added in NEIGHBOURS.items():
        assert report(added) == base, case
        assert_within_clip(replayed, before, case)


@pytest.mark.parametrize("asked", [{}, {"index": "icu_admission", "horizons": "30d"}])
def test_on_records_no_patient_moves_anothers_cell(replayed, asked):
    records = sources.load("simulated", patients=300, stays=300, prevalence=0.3)
    cohort = replace(Task(outcome="death", **asked).cohort(records), public=False)
    model = DeepSurvival(DEFAULT.but(steps=5)).fit(cohort)
    fewer = cohort.subset(np.arange(len(cohort.patients)) > 0)
    base, before = evaluate(model, fewer, "sex", epsilon=50), dict(replayed)
    pd.testing.assert_frame_equal(evaluate(model, cohort, "sex", epsilon=50).table, base.table)
    assert_within_clip(replayed, before, asked)


def test_it_agrees_with_the_exact_evaluation_by_group_and_horizon(frame, cox):
    cohort = replace(cox.cohort(frame, cox.question_), public=True)
    tables = [evaluate(cox, cohort, "stage", **how).table for how in ({}, {"epsilon": 20})]
    both = pd.merge(*tables, on=["group", "metric"], suffixes=("", "_noised"))
    assert len(both) == len(tables[1]) == 3 * 2 * len(BY_HORIZON) + 1
    apart = abs(both.value - both.value_noised) / (both.high - both.low)
    assert apart.max() < 0.5 and apart.mean() < 0.15
    assert (abs(both.patients - both.patients_noised) < 60).all()


def test_each_of_several_classes_is_scored():
    windows = presets.windows(sources.load("simulated", patients=0, stays=300), "intervention")
    found = evaluate(Classifier("lr").fit(windows), windows, epsilon=100)
    assert set(found.table.group) == {"all", *windows.classes} and found.remarks
    assert found.statement.seeded and found.score("auroc", group=windows.classes[0]).draws.size


def test_few_patients_have_no_scores_and_no_error(frame, cox):
    found = evaluate(cox, replace(cox.cohort(frame[:40], cox.question_), public=True), epsilon=0.1)
    assert found.table.value.isna().all() and "noise" in found._repr_html_()


def test_a_wrong_outcome_is_refused_on_noised_counts(frame, cox):
    with pytest.raises(DataError, match="no events"):
        cohort = cox.cohort(frame.assign(status="alive"), cox.question_, exact=False)
        evaluate(cox, replace(cohort, public=True), epsilon=1)
