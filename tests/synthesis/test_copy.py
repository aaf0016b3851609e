"""A copy is like the real table, and a fit reads it with the same question."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from statsmodels.duration.hazard_regression import PHReg

from ehrstudy import Classifier, Cohort, Cox, DataError, synthesize
from ehrstudy.synthesis import balance


@pytest.fixture(scope="module")
def real(invented):
    return invented(6000)


@pytest.fixture(scope="module")
def copy(real, seeded, question):
    return seeded(real, **question)


def log_hazard_ratios(table, status):
    """For about a standard deviation of each predictor."""
    x = np.column_stack([table.age / 10, 2 * (table.ward == "ICU-b"), table.year / 3])
    return PHReg(table.days, x, table.status == status).fit().params


def test_it_has_the_real_columns_and_spellings(real, copy):
    table = copy.table
    assert list(table) == list(real)
    assert table.mrn.is_unique and table.mrn.str.startswith("synthetic-").all()
    assert set(table.ward) == set(real.ward) and set(table.status) == set(real.status)
    assert set(table.smoker) == {True, False}
    assert (table.dtypes[["age", "year", "days"]] == "int64").all() and table.days.min() > 0
    assert table.albumin.round(1).equals(table.albumin) and table.albumin.nunique() > 15


def test_it_keeps_the_distributions_within_its_own_margins(real, copy):
    table, trust = copy.table, copy.trust
    assert len(table) == pytest.approx(len(real), rel=0.02)
    assert trust.share < 0.02 and trust.incidence < 0.03 and trust.correlation < 0.05
    for name, margin in {"ward": trust.share, "status": trust.incidence}.items():
        apart = table[name].value_counts(normalize=True) - real[name].value_counts(normalize=True)
        assert apart.abs().max() < 1.5 * margin
    for name in ("age", "albumin", "days"):
        ours, theirs = (each[name].quantile([0.1, 0.5, 0.9]) for each in (table, real))
        assert (ours - theirs).abs().max() < 0.15 * real[name].std()


def test_it_keeps_how_predictors_go_together(real, copy):
    def correlations(table):
        columns = [table.albumin, table.albumin.isna(), table.ward == "Care home", table.year]
        return [table.age.corr(column.astype(float), method="spearman") for column in columns]

    assert np.abs(correlations(real)[:3]).min() > 0.15
    margins = copy.trust.correlation * np.array([1, 2, 2, 1])  # as it states them
    margins += np.abs(correlations(real)) / 5
    apart = np.subtract(correlations(copy.table), correlations(real))
    assert (np.abs(apart) < margins).all()


@pytest.mark.parametrize("status", ["Relapse", "Died"])
def test_it_keeps_the_hazard_ratios_of_each_cause(real, copy, status):
    expected = log_hazard_ratios(real, status)
    assert abs(expected[0]) > 0.4
    assert log_hazard_ratios(copy.table, status) == pytest.approx(expected, abs=0.15)


def test_censoring_depends_on_the_predictors(real, copy):
    censored = (each[each.status == "Alive"] for each in (real, copy.table))
    theirs, ours = (each.year.corr(each.days) for each in censored)
    assert theirs < -0.9 and ours < -0.6


def test_a_fit_reads_it_with_the_same_question(real, copy, question, tmp_path):
    copy.save(tmp_path / "copy.csv")
    model = Cox().fit(tmp_path / "copy.csv", **question, horizons=1000)
    risks = (
        model.predict(real[:2000]),
        Cox().fit(real, **question, horizons=1000).predict(real[:2000]),
    )
    assert np.corrcoef(*risks)[0, 1] > 0.95
    assert risks[0].mean() == pytest.approx(risks[1].mean(), abs=0.02)


def test_seeded_noise_is_said_to_guarantee_nothing(copy):
    assert "This synthetic table carries no guarantee" in copy.page()


def test_a_label_with_a_schema_and_no_id(real, seeded):
    label = np.where(real.status == "Relapse", "Yes", "No")
    table = real[["age", "ward", "year"]].assign(relapse=label, rare="common")
    table.loc[:99, "rare"], table["ef"] = "Seldom", (real.age // 2).astype(str) + "%"
    schema = {"rare": {"levels": ["common", "Seldom"]}, "age": {"range": [40, 80]}}
    made = seeded(table, rows=3000, label="relapse", ignore="year", schema=schema).table
    Classifier().fit(made, label="relapse", ignore="year", schema=schema)  # the same question
    with pytest.raises(DataError, match="year is missing"):
        Classifier().fit(made.assign(patient_id=made.index), label="relapse", ignore="year")
    assert (
        list(made) == ["patient_id", "age", "ward", "relapse", "rare", "ef"] and len(made) == 3000
    )
    assert set(made.rare) == {"common", "Seldom"} and made.ef.str.fullmatch(r"\d+%").all()
    assert made.age.min() >= 40 and made.age.max() <= 80 and made.age.isna().any()
    theirs, ours = (it.relapse.eq("Yes").groupby(it.ward).mean() for it in (table, made))
    assert ours.to_dict() == pytest.approx(theirs.to_dict(), abs=0.05)


def test_dates_are_copied_as_dates(real, seeded, hasty):
    start = pd.to_datetime(real.year.astype(str)) + pd.to_timedelta(real.index % 365, "D")
    end = start + pd.to_timedelta(real.days, "D")
    table = real[["age"]].assign(enrolled=start, seen=end, died=1 * (real.status == "Died"))
    asked = dict(entry="enrolled", time="seen", event="died", horizons="3y")
    made = seeded(table, rows=1000, **asked).table
    assert made.enrolled.str.fullmatch(r"\d{4}-\d\d-\d\d").all()
    assert abs(pd.to_datetime(made.enrolled).median() - start.median()).days < 120
    years = Cohort.from_table(made, **asked).vetted().truth.duration
    assert np.median(years) * 365.25 == pytest.approx(real.days.median(), rel=0.1)


def test_of_start_stop_rows_it_keeps_the_first_with_all_its_follow_up(real, seeded, hasty):
    patients = real[["mrn"]].assign(dose=real.age, died=1 * (real.status == "Relapse"))
    first = patients.assign(tstart=0, tstop=real.days, died=0)
    second = patients.assign(tstart=real.days, tstop=2 * real.days, dose=500)
    asked = dict(entry="tstart", time="tstop", event="died", id="mrn", horizons=1000)
    copy = seeded(pd.concat([first, second]), rows=1000, **asked)
    made = copy.table
    assert made.mrn.is_unique and made.dose.max() < 150 and (made.tstart == 0).all()
    assert made.tstop.median() == pytest.approx(2 * real.days.median(), rel=0.1)
    assert made.died.mean() == pytest.approx(patients.died.mean(), abs=0.03)
    assert "only the first in the table, followed from its entry" in copy.page()
    Cohort.from_table(made, **asked).vetted()


def test_balanced_rows_are_closer_to_all_the_candidates_than_chance():
    bins = np.random.default_rng(0).integers(4, size=(5, 6000))

    def distance(rows):
        cells = 4 * bins[0] + bins[1]
        return np.abs(np.bincount(cells[rows]) / 500 - np.bincount(cells) / 6000).sum()

    chosen = balance.balanced(bins, 500)
    assert len(set(chosen)) == 500 and distance(chosen) < distance(np.arange(500)) / 2


def test_ceilings_and_empty_columns_are_kept(real, seeded, hasty):
    table = pd.DataFrame({"days": real.days.clip(upper=730), "age": real.age.clip(upper=65)})
    table = table.assign(died=(real.status == "Died") & (real.days < 730), never=np.nan)
    made = seeded(table, rows=2000, time="days", event="died", horizons=730).table
    assert made.never.isna().all()
    for name, ceiling in {"days": 730, "age": 65}.items():
        assert (made[name] > ceiling).mean() < 0.002
        assert made[name].eq(ceiling).mean() == pytest.approx(
            table[name].eq(ceiling).mean(), abs=0.04
        )


def test_a_count_keeps_its_long_tail(seeded, hasty):
    rng = np.random.default_rng(0)
    visits = rng.negative_binomial(0.3, 0.1, 20_000)
    table = pd.DataFrame({"visits": visits, "died": rng.random(len(visits)) < 0.3})
    made = seeded(table, epsilon=3, rows=5000, label="died").table
    expected = table.visits.quantile([0.5, 0.9, 0.99])
    assert list(made.visits.quantile(expected.index)) == pytest.approx(list(expected), rel=0.15)


def test_a_column_of_ones_and_a_few_twos_is_not_taken_for_a_flag(real, seeded, hasty):
    table = real[["age", "year"]][:2500].assign(died=real.status == "Died")
    table["histology"] = 1 + (table.index % 16 == 0)
    made = seeded(table, label="died").table
    assert made.histology.eq(2).mean() == pytest.approx(1 / 16, abs=0.03)


def test_truth_values_and_a_flag_coded_1_and_2_keep_their_types():
    rng = np.random.default_rng(0)
    real = pd.DataFrame({"histology": 1 + (rng.random(4000) < 0.11), "x": rng.normal(size=4000)})
    real["died"] = rng.random(4000) < np.where(real.histology == 2, 0.45, 0.1)
    cohort = replace(Cohort.from_table(real, label="died"), public=True)
    copy = synthesize(cohort, epsilon=1).table
    assert copy.died.dtype == bool and copy.histology.isin([1, 2]).mean() > 0.98
    assert (copy.histology == 2).mean() == pytest.approx(0.11, abs=0.03)
    assert copy.died[copy.histology == 2].mean() > 2 * copy.died[copy.histology == 1].mean()
