"""Predictors as people type them give the clean table's risks, and what was assumed is said."""

import json
import warnings
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ehrprep.sources import breast
from ehrstudy import Classifier, Cohort, Cox, DataError, DeepSurvival, evaluate

SIZE = 4000


@pytest.fixture(scope="module")
def clean():
    rng = np.random.default_rng(0)
    age, (smoker, receptor) = rng.normal(60, 12, SIZE).round(), rng.integers(2, size=(2, SIZE))
    logit = (age - 60) / 12 + smoker - receptor - 1
    table = pd.DataFrame({"age": age, "smoker": smoker, "receptor": receptor})
    table["cost"] = rng.lognormal(7, size=SIZE).round(2)
    return table.assign(died=rng.random(SIZE) < 1 / (1 + np.exp(-logit)))


def fit(table, epsilon=None, **question):
    """Marking the simulated patients as public seeds a private fit's noise."""
    cohort = replace(Cohort.from_table(table, label="died", **question), public=True)
    return Classifier(epsilon=epsilon).fit(cohort)


def seventh(table):
    return table.index % 7 == 0


def hiding(name):
    return lambda t: t.assign(**{name: t[name].mask(seventh(t))})


def typing(name, value):
    return lambda t: t.assign(**{name: t[name].astype(object).mask(seventh(t), value)})


def formatting(name, form):
    return lambda t: t.assign(**{name: t[name].map(form.format)})


def spelling(*words):
    return lambda t: t.assign(smoker=np.array(words)[2 * t.smoker + (t.index % 3 == 0)])


# How the table is typed, the clean table that it stands for, and what is said of it.
TYPED = {
    "percent": (formatting("age", "{:.0f}%"), lambda t: t, "without the unit %"),
    "years": (formatting("age", "{:.0f} y"), lambda t: t, "without the unit years"),
    "dollars": (formatting("cost", "${:,.2f}"), lambda t: t, r"without the unit \$"),
    "Unknown": (typing("age", "Unknown"), hiding("age"), "its words as missing values"),
    "any word": (typing("age", "haemolysed"), hiding("age"), "its words as missing values"),
    "? in a flag": (typing("smoker", "?"), hiding("smoker"), "its words as missing values"),
    "-99": (typing("cost", -99), hiding("cost"), "-99 is read as a missing value"),
    "999": (typing("age", 999), hiding("age"), "999 is read as a missing value"),
    "9999": (typing("age", 9999), hiding("age"), "9999 is read as a missing value"),
    "9 in a flag": (typing("smoker", 9), hiding("smoker"), "9 is read as a missing value"),
    "y and n": (
        spelling("no", "N", "Yes", "y"),
        spelling("no", "no", "yes", "yes"),
        "y as yes, n as no",
    ),
}


@pytest.mark.parametrize("epsilon", [None, 2.0], ids=["exact", "private"])
@pytest.mark.parametrize("kind", TYPED)
def test_a_typed_column_gives_the_clean_risks_and_a_warning(clean, kind, epsilon):
    typed, meant, said = TYPED[kind]
    with pytest.warns(UserWarning, match=said):
        model = fit(typed(clean), epsilon)
    with pytest.warns(UserWarning, match=said):
        risks = model.predict_risk(typed(clean)).risk
    difference = abs(risks - fit(meant(clean)).predict_risk(meant(clean)).risk)
    assert difference.mean() < (0.03 if epsilon else 1e-5)


@pytest.mark.parametrize("epsilon", [None, 2.0], ids=["exact", "private"])
def test_a_minus_sign_is_a_level_beside_a_plus_sign(clean, epsilon, tmp_path):
    signs = pd.Series(np.where(clean.receptor, "+", "-")).mask(seventh(clean))
    clean.assign(receptor=signs).to_csv(tmp_path / "signs.csv", index=False)
    model = fit(tmp_path / "signs.csv", epsilon)
    assert set(model.columns_[2].levels) == {"+", "-", "(missing)"}
    negative, untested = (model.predict_risk(clean.assign(receptor=x)).risk for x in ("-", None))
    assert (negative - untested).mean() > 0.03


def with_negatives(table, form):
    """Ages less 60, in which a negative number is written in this form."""
    return table.assign(age=[form.format(-x) if x < 0 else str(x) for x in table.age - 60])


@pytest.mark.parametrize("form", ["\u2212{}", "\u2013{}"])
def test_a_printed_minus_sign_is_a_minus_sign(clean, form):
    typed, meant = with_negatives(clean, form), clean.assign(age=clean.age - 60)
    np.testing.assert_allclose(fit(typed).predict_risk(typed), fit(meant).predict_risk(meant))


@pytest.mark.parametrize("form", ["({})", "{}-"])
def test_an_accountants_negative_numbers_are_refused_unless_they_are_levels(clean, form):
    with pytest.raises(DataError, match="age has numbers that are written like"):
        fit(with_negatives(clean, form))
    assert fit(with_negatives(clean, form), schema={"age": "category"}).columns_[0].levels


def test_a_decimal_comma_in_a_frame_is_remarked_on(clean):
    with pytest.warns(UserWarning, match="cost, a cell such as 1,5 is read as 1.5"):
        model = fit(clean.assign(cost=clean.cost.map("{:.2f}".format).str.replace(".", ",")))
    np.testing.assert_allclose(model.predict_risk(clean), fit(clean).predict_risk(clean))


def test_one_absurd_value_among_few_rows_is_noted_in_its_own_row_alone(clean):
    model, few = Classifier("lr").fit(clean, label="died"), clean[:5]
    with pytest.warns(UserWarning, match=r"Rows with notes: 1 of 5\. Extreme value of age\.$"):
        model.predict_risk(few.assign(age=few.age.mask(few.index == 0, 7000)))


def test_a_minus_sign_is_otherwise_a_missing_value(clean):
    site = pd.Series(np.where(clean.receptor, "north", "south")).mask(seventh(clean), "-")
    assert set(fit(clean.assign(receptor=site)).columns_[2].levels) == {
        "north",
        "south",
        "(missing)",
    }


@pytest.mark.parametrize("epsilon", [None, 2.0], ids=["exact", "private"])
def test_several_units_in_a_column_are_refused(clean, epsilon):
    ages = clean.age.map("{:.0f} y".format).mask(seventh(clean), "18 months")
    with pytest.raises(DataError, match="age has numbers in several units: months, years"):
        fit(clean.assign(age=ages), epsilon)


def test_real_values_that_look_like_codes_stay(clean):
    rng = np.random.default_rng(1)
    real = {
        "saturation": rng.integers(85, 101, SIZE),
        "coma score": rng.integers(3, 16, SIZE),
        "change": rng.integers(-1, 3, SIZE),
        "volume": rng.choice([999, *range(0, 3000, 40)], SIZE),
        "stage": rng.choice(["1", "2", "3a", "3b"], SIZE),
    }
    with warnings.catch_warnings():
        warnings.simplefilter("error", UserWarning)
        fit(clean.assign(**real))
        fit(clean.assign(**real), 2.0)
        kept = fit(typing("age", 999)(clean), schema={"age": {"range": [0, 1000]}})
    assert kept.columns_[0].values[-1] == 999


def test_a_second_sites_code_is_a_missing_value(clean):
    model = fit(clean)
    with pytest.warns(UserWarning, match="999 is read as a missing value"):
        risks = model.predict_risk(typing("age", 999)(clean))
    np.testing.assert_allclose(risks, model.predict_risk(hiding("age")(clean)))


@given(st.floats(-1e6, 1e6), st.sampled_from(["{:.2f}%", "${:,.2f}", "{:.2f} mg/dL", "{:,.2f}kg"]))
def test_a_number_with_a_unit_is_that_number(number, form):
    from ehrprep.cohorts.values import quantities

    (found,), (unit,) = quantities(pd.Series([form.format(number)]))
    assert found == pytest.approx(number, abs=0.0051)
    assert unit == form.lower().replace("{:.2f}", "").replace("{:,.2f}", "").strip()


def test_check_gives_each_numbers_range_without_its_codes(clean, command, tmp_path):
    typing("age", 999)(clean).to_csv(tmp_path / "coded.csv", index=False)
    found = json.loads(command("check", tmp_path / "coded.csv", "--label", "died", "--json"))
    ages, row = clean.age[~seventh(clean)], found["predictors"][0]
    assert [row[name] for name in ("minimum", "median", "maximum")] == list(
        ages.quantile([0, 0.5, 1])
    )
    assert "999 is read as a missing value" in command("check", tmp_path / "coded.csv")


@pytest.mark.parametrize("epsilon", [None, 2.0], ids=["exact", "private"])
@pytest.mark.parametrize(
    "change",
    [
        {"smoker": lambda t: t.smoker + 1},
        {"age": lambda t: 12 * t.age},
        {"age": lambda t: t.age / 10},
    ],
    ids=["1 and 2", "months", "decades"],
)
def test_another_coding_is_warned_of_with_its_rows(clean, change, epsilon, command, tmp_path):
    model, site, said = fit(clean, epsilon), clean.assign(**change), "Rows with notes: [2-4],"
    for data in (site, Cohort.from_table(site, label="died")):
        with pytest.warns(UserWarning, match=said):
            model.predict_risk(data)
    model.save(tmp_path / "model")
    site.to_csv(tmp_path / "site.csv", index=False)
    given = [tmp_path / "model", tmp_path / "site.csv", "--out", tmp_path / "risks.csv"]
    assert "Note: Rows with notes" in command("predict", *given)


def test_cox_with_few_events_a_coefficient_names_a_penalised_model():
    rng = np.random.default_rng(0)
    y = np.rec.fromarrays([np.arange(400) < 145, rng.exponential(size=400)], names="event,time")
    with pytest.warns(UserWarning, match="Use a penalised model"):
        Cox().fit(rng.normal(size=(400, 100)), y)


@pytest.mark.parametrize("model", [DeepSurvival(), Cox(), Classifier()], ids=repr)
def test_the_readmes_tables_raise_no_warning(model):
    tables = breast.frames()
    with warnings.catch_warnings():
        warnings.simplefilter("error", UserWarning)
        model.fit(tables["rotterdam"], **breast.QUESTION)
        model.predict_risk(tables["german"])
        assert not evaluate(model, tables["german"], resamples=0).remarks


@pytest.mark.parametrize("values", [[-1, 1], [-1, 0, 0, 0, 1]])
def test_minus_one_among_small_numbers_is_a_number_in_a_private_fit(clean, values):
    table = clean.assign(smoker=np.resize(values, SIZE))
    smoker = fit(table, epsilon=1).columns_[1]
    np.testing.assert_array_equal(smoker.numbers(table.smoker), table.smoker)


@pytest.mark.parametrize("values", [[1, 2] * 3, [f"{kg} kg" for kg in range(60, 100, 3)]])
def test_minus_one_far_from_the_others_is_missing_in_a_private_fit(clean, values):
    table = clean.assign(smoker=pd.Series(np.resize(values, SIZE)).mask(clean.index % 5 == 0, -1))
    assert -1 in fit(table, epsilon=2).columns_[1].missing_codes


def test_clipping_does_not_make_unusual_values_of_a_useless_predictor_protective():
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(20_000, 2)), columns=["useful", "useless"])
    table["died"] = rng.logistic(size=len(table)) < 0.7 * table.useful - 2.5
    new = pd.DataFrame({"useful": 0.0, "useless": [-2.0, 0.0, 2.0]})
    low, typical, high = fit(table, epsilon=8).predict_risk(new).risk
    assert typical / np.mean([low, high]) == pytest.approx(1, abs=0.15)
