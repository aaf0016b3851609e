"""Columns of diagnosis codes, and categories that are numbered."""

import warnings
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import special

from ehrprep.cohorts import diagnoses, numbered
from ehrprep.cohorts.predictors import Predictor
from ehrstudy import Classifier, Cohort, Cox

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


@pytest.mark.parametrize(
    ("cells", "lineage"),
    [
        (["250.83", "25083", 250.83, " 250.83 "], ("25083", "250", "240-279")),
        (["038.9", "0389", 38.9, "038.90"], ("0389", "038", "001-139")),
        (["428", "428.0", "4280", 428.0, 428], ("428", "428", "390-459")),
        (["996.7"], ("9967", "996", "800-999")),
        (["V57.1", "v571"], ("v571", "v57", "v00-v99")),
        (["I25.10", "i2510"], ("i2510", "i25", "i00-i99")),
        (["?", "", "see notes", "-5", "1234567", "٣٨"], ()),
    ],
)
def test_each_spelling_of_a_code_has_one_lineage(cells, lineage):
    assert {diagnoses.lineage(cell) for cell in cells} == {lineage}


@given(st.from_regex(diagnoses.CODE, fullmatch=True, alphabet="abe0123456789."))
def test_a_code_and_its_category_are_their_own_spellings(cell):
    code, category, chapter = diagnoses.lineage(cell)
    assert diagnoses.lineage(code) == (code, category, chapter)
    assert diagnoses.lineage(category) == (category, category, chapter)


NUMBERS = [f"{number:.1f}" for number in np.linspace(1, 990, 60)]


@pytest.mark.parametrize(
    ("name", "cells", "expected"),
    [
        ("a", [*NUMBERS, "V57", "E888"], True),
        ("diag_1", list(map(float, NUMBERS)), True),
        ("a", [f"{letter}{number}.1" for letter in "EIJKN" for number in (10, 25, 44)], True),
        ("glucose", NUMBERS, False),
        ("glucose", [*NUMBERS, "high", "low"], False),
        ("age_at_diagnosis", list(range(20, 90)), False),
        ("number_diagnoses", list(range(16)), False),
        ("diagnosis", [1, 2, 3], False),
        ("centre", [f"C{number:02}" for number in range(40)], False),
    ],
)
def test_only_columns_of_diagnoses_are_read_as_such(name, cells, expected):
    assert Predictor.of(pd.Series(cells * 5, name=name)).diagnoses == expected


def stays(size, seed=0):
    """Simulated. Rare circulatory codes, and some kinds of discharge, raise the risk."""
    rng = np.random.default_rng(seed)
    category = rng.integers(1, 999, size)
    code = np.where(rng.random(size) < 0.08, "V57", [f"{it}.{rng.integers(10)}" for it in category])
    kind, visits = rng.integers(1, 13, size), rng.poisson(2, size)
    score = 1.5 * ((category >= 390) & (category < 460) & (code != "V57")) + 0.5 * np.sqrt(visits)
    risk = special.expit(score + 1.2 * np.isin(kind, [3, 6, 7, 11]) - 2.5)
    table = pd.DataFrame({"problem": code, "left": kind, "visits": visits})
    return table.assign(label=rng.random(size) < risk), risk


@pytest.mark.parametrize(("size", "epsilon"), [(5000, None), (20_000, 2)])
def test_rare_codes_and_numbered_levels_are_learned_and_said(size, epsilon):
    cohort = replace(Cohort.from_table(stays(size)[0], label="label"), public=True)
    model, (new, truth) = Classifier(epsilon=epsilon).fit(cohort), stays(2000, 1)
    assert [(it.diagnoses, it.numbered) for it in model.columns_] == [
        (True, False),
        (False, True),
        (False, False),
    ]
    assert np.corrcoef(model.predict_proba(new)[:, 1], truth)[0, 1] > 0.95
    said = " ".join(model.reading_.lines())
    assert "problem is read as ICD codes" in said and "left is read as a category" in said
    assert "problem is read as numbers" not in said


def test_the_schema_has_the_last_word():
    table = (
        stays(3000)[0].rename(columns={"visits": "ward_id"}).assign(days=1 + np.arange(3000) % 9)
    )
    schema = {"problem": "number", "left": "number", "ward_id": "number"}
    assert all(
        it.levels for it in Cox().fit(table, time="days", event="label", horizons=9).columns_
    )
    model = Cox().fit(table, time="days", event="label", horizons=9, schema=schema)
    assert not any(it.levels for it in model.columns_)


@pytest.mark.parametrize("rows", [30, 3000, 300_000])
@pytest.mark.parametrize(
    "effect",
    [
        lambda x: 0 * x,
        lambda x: x / 4,
        lambda x: (x - 6) ** 2 / 15,
        lambda x: 1.0 * (x > 7),
        np.sign,
    ],
)
def test_a_quantity_with_a_smooth_or_stepped_effect_stays_one(rows, effect):
    rng, counts = np.random.default_rng(0), np.full(13, rows)
    risk = special.expit(effect(np.arange(13.0)) - 2)
    assert not any(numbered.is_unordered(counts, rng.binomial(counts, risk)) for _ in range(40))


@pytest.mark.open_data
def test_no_quantity_of_the_eight_cohorts_is_taken_for_a_code():
    from benchmarks.accuracy import protocol

    for study in protocol.eight():
        with warnings.catch_warnings(action="ignore"):
            columns = Cohort.from_table(study.table, time="time", event="event").learn_predictors()
        assert not [it.name for it in columns if it.numbered or it.diagnoses], study.name


def test_codes_with_leading_zeros_give_the_same_risks_from_a_file(tmp_path):
    rng = np.random.default_rng(0)
    codes = ["0389", "00845", "3890", "8450", *map(str, range(4100, 4500, 40))]
    table = pd.DataFrame({"dx": rng.choice(codes, 2000), "age": rng.normal(60, 10, 2000)})
    table["died"] = rng.random(2000) < np.where(table.dx.str.startswith("0"), 0.6, 0.1)
    table.to_csv(tmp_path / "table.csv", index=False)
    model = Classifier().fit(table, label="died")
    from_file = model.predict_risk(tmp_path / "table.csv").risk.to_numpy()
    np.testing.assert_allclose(from_file, model.predict_risk(table).risk, atol=1e-6)
    assert from_file[table.dx == "0389"].mean() > 0.4 > 0.2 > from_file[table.dx == "3890"].mean()


def test_a_private_fit_reads_a_flag_that_is_coded_1_and_2():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"histology": 1 + (rng.random(4000) < 0.11), "x": rng.normal(size=4000)})
    table["died"] = rng.random(4000) < np.where(table.histology == 2, 0.45, 0.1)
    cohort = replace(Cohort.from_table(table, label="died"), public=True)
    terms = Classifier(epsilon=1).fit(cohort).summary().table
    term = terms[terms.input == "histology"].iloc[0]
    assert (float(term.value), float(term.reference)) == (2, 1) and term.ratio > 2
