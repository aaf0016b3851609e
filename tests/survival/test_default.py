"""The default model on simulated tables, whose true risks are known."""

import numpy as np
import pandas as pd
import pytest

from ehrprep.errors import DataError, Unsupported
from ehrstudy import Cox, DeepSurvival, load

ASKED = {"time": "time", "event": "status", "outcome": "event", "competing": "death"}
HORIZONS = [1.0, 0.2, 2.0]


def simulated(rows, seed):
    """A table, and its true risks by the main horizon. One effect is U-shaped, and two interact."""
    rng = np.random.default_rng(seed)
    a, b, noise = rng.normal(size=(3, rows))
    table = pd.DataFrame({"a": a, "twin": a + 0.4 * rng.normal(size=rows), "b": b, "noise": noise})
    table["site"] = rng.choice(["north", "south", "west"], rows, p=[0.5, 0.3, 0.2])
    west = (table.site == "west").to_numpy()
    event = 0.25 * np.exp(0.7 * a + 0.8 * np.tanh(b) ** 2 + west * (0.5 + 0.4 * a))
    death = 0.2 * np.exp(0.5 * b)
    # Both hazards rise as the square root of time.
    times = np.c_[(rng.exponential(1 / np.c_[event, death])) ** (2 / 3), rng.uniform(0, 5, rows)]
    status = np.take(["event", "death", "censored"], times.argmin(axis=1))
    truth = event / (event + death) * -np.expm1(-event - death)
    return table.assign(time=times.min(axis=1), status=status), truth


@pytest.fixture(scope="module")
def train():
    return simulated(3000, 0)[0]


@pytest.fixture(scope="module")
def fitted(train):
    return DeepSurvival().fit(train, **ASKED, horizons=HORIZONS)


@pytest.fixture(scope="module")
def new():
    return simulated(1000, 1)


def test_curves_and_interactions_are_found(train, fitted, new):
    table, truth = new
    cox = Cox().fit(train, **ASKED, horizons=HORIZONS)
    ours, linear = (np.std(model.predict(table) - truth) for model in (fitted, cox))
    assert ours < 0.035 < 0.6 * linear
    assert fitted.predict(table).mean() == pytest.approx(truth.mean(), rel=0.06)


def test_intervals_cover_the_true_risks(fitted, new):
    table, truth = new[0][:300], new[1][:300]
    others = (
        DeepSurvival().fit(simulated(rows, rows)[0], **ASKED, horizons=1) for rows in (500, 1500)
    )
    found = [model.risk_interval(table, level=0.9) for model in (*others, fitted)]
    assert 0.84 < np.mean([(it.low <= truth) & (truth <= it.high) for it in found]) < 0.98
    widths = [(it.high - it.low).mean() for it in found]
    assert widths[0] > widths[1] > widths[2]
    np.testing.assert_array_equal(found[-1].risk, fitted.predict(table))


def test_the_risks_of_two_fits_that_swap_the_events_never_sum_past_one(train, fitted, new):
    swapped = DeepSurvival().fit(
        train, **ASKED | {"outcome": "death", "competing": "event"}, horizons=HORIZONS
    )
    table, times = new[0].assign(a=3 * new[0].a), [0.5, 4]
    total = fitted.predict_risk(table, times) + swapped.predict_risk(table, times)
    event, death = (1 - it.predict_risk(table, times, competing=False) for it in (fitted, swapped))
    assert 0.999 < total.max(axis=None) <= 1 + 1e-6
    np.testing.assert_allclose(total, 1 - event * death, atol=1e-4)


def test_a_missing_value_is_filled_from_the_rest_of_the_row(fitted, new):
    table, truth = new
    hidden, median = (fitted.predict(table.assign(a=value)) for value in (np.nan, 0.0))
    assert np.std(hidden - truth) < 0.6 * np.std(median - truth)
    assert hidden.mean() == pytest.approx(fitted.predict(table).mean(), rel=0.05)
    np.testing.assert_allclose(fitted.predict(table.assign(a=np.nan)[7::9]), hidden[7::9], 1e-4)


@pytest.mark.filterwarnings("ignore:Rows with notes")
def test_a_new_level_counts_as_the_known_ones_in_their_shares(fitted, new):
    shares = {"north": 0.5, "south": 0.3, "west": 0.2}
    mixed = sum(share * fitted.predict(new[0].assign(site=name)) for name, share in shares.items())
    assert abs(fitted.predict(new[0].assign(site="east")) - mixed).mean() < 0.01


def test_contributions_sum_to_the_risk_and_go_to_what_matters(fitted, new):
    table = new[0][:200]
    found = fitted.contributions(table, 2.0)
    assert list(found) == ["typical", "a", "twin", "b", "noise", "site"]
    np.testing.assert_allclose(found.sum(axis=1), fitted.predict_risk(table)[2.0], atol=1e-6)
    assert found.a.corr(table.a) > 0.95
    assert found.noise.abs().mean() < 0.2 * found.a.abs().mean()
    assert (found.site[table.site == "north"].abs() < 1e-6).all()
    assert found.site[table.site == "west"].mean() > 0.05


def test_explanations_on_records(months, model):
    rows = months.at(months.starts[1:41] - 1)
    found = model.contributions(rows)
    np.testing.assert_allclose(found.sum(axis=1), model.predict(rows), atol=1e-6)
    assert found.age.corr(pd.Series(months.age[rows.scored])) > 0.7
    assert model.impute(rows).systolic_bp.between(70, 250).all()
    assert list(model.survival_curves(rows, ["30d", 2])) == ["30d", 2]


def test_survival_curves_fall_from_one_through_the_risks(train, fitted, new):
    curves = fitted.survival_curves(table := new[0][:50].set_axis(range(100, 150)))
    assert list(curves.index) == list(table.index)
    assert (curves.columns[0], curves.columns[-1]) == (0, pytest.approx(train.time.max()))
    assert (curves[0] == 1).all()
    assert (curves.diff(axis=1).iloc[:, 1:] <= 1e-7).all(axis=None)
    assert list(fitted.survival_curves(table, [0, 1]).mean()) == [
        1,
        pytest.approx(1 - fitted.predict(table).mean()),
    ]
    at = curves.columns[30]
    np.testing.assert_allclose(curves[at], 1 - fitted.predict_risk(table, at).iloc[:, 0], 1e-6)


def test_a_saved_model_explains_itself_alike(fitted, new, tmp_path):
    fitted.save(tmp_path / "model")
    table, again = new[0][:20].assign(b=np.nan), load(tmp_path / "model")
    for method in ("risk_interval", "contributions", "survival_curves"):
        pd.testing.assert_frame_equal(*(getattr(it, method)(table) for it in (fitted, again)))


def test_a_private_fit_is_calibrated_at_every_horizon_and_has_no_interval(train, fitted, new):
    guarded = DeepSurvival(epsilon=8).fit(simulated(12_000, 2)[0], **ASKED, horizons=HORIZONS)
    ratios = guarded.predict_risk(new[0]).mean() / fitted.predict_risk(new[0]).mean()
    np.testing.assert_allclose(ratios, 1, atol=0.2)
    assert np.corrcoef(guarded.predict(new[0]), new[1])[0, 1] > 0.85
    with pytest.raises(Unsupported, match="without privacy"):
        guarded.risk_interval(new[0])


def test_a_private_fit_stays_calibrated_where_patients_have_many_rows(new):
    table = simulated(8000, 3)[0].assign(patient_id=range(8000))
    table = table.loc[table.index.repeat(1 + table.index % 8)]
    risk = DeepSurvival(epsilon=8).fit(table, **ASKED, horizons=HORIZONS).predict(new[0])
    assert risk.mean() == pytest.approx(new[1].mean(), rel=0.12)


@pytest.mark.parametrize("model", [DeepSurvival(), Cox()], ids=repr)
def test_times_in_whole_years_lose_no_risk(train, new, model):
    whole = train.assign(time=np.ceil(train.time))
    risk = model.fit(whole, **ASKED, horizons=1).predict(whole)
    assert risk.mean() == pytest.approx(
        ((whole.status == "event") & (whole.time == 1)).mean(), rel=0.03
    )
    assert np.corrcoef(model.predict(new[0]), new[1])[0, 1] > 0.85


@pytest.mark.parametrize(("rows", "columns"), [(600, 200), (150, 2100)])
def test_a_wide_table_is_not_overfitted_whatever_the_order_of_its_columns(rows, columns):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(rows + 500, columns))
    x[:, -columns // 10 :] += rng.normal(size=(len(x), 1)) * (
        columns > rows
    )  # as genes go together
    log_hazard = 0.7 * x[:, -2:].sum(axis=1)
    y = pd.DataFrame({"event": True, "time": rng.exponential(np.exp(-log_hazard))})
    risk = DeepSurvival().fit(x[:rows], y[:rows]).predict(x[rows:])
    found = np.log(-np.log1p(-risk))
    assert np.corrcoef(found, log_hazard[rows:])[0, 1] > 0.7
    assert 0.8 < np.polyfit(found, log_hazard[rows:], 1)[0] < 1.8


def test_competing_events_on_one_day_leave_the_intervals_whole(train, new):
    table = train[train.status != "death"][:600].copy()
    table.iloc[:20, -2:] = 0.01, "death"
    found = DeepSurvival().fit(table, **ASKED, horizons=1).risk_interval(new[0][:100])
    assert found.low.mean() > 0.6 * found.risk.mean()


def test_missing_values_are_imputed_in_the_table_s_own_units(train, new):
    model = DeepSurvival().fit(train.assign(a=100 + 15 * train.a), **ASKED)
    table = new[0].assign(a=100 + 15 * new[0].a)
    filled = model.impute(table.assign(a=np.nan))
    assert (filled.a - table.a).abs().mean() < 0.55 * (table.a - 100).abs().mean()
    pd.testing.assert_frame_equal(filled.drop(columns="a"), table[["twin", "b", "noise"]])


@pytest.mark.parametrize(
    ("options", "cause"), [({"level": 95}, "between 0 and 1"), ({"horizon": [1, 2]}, "one horizon")]
)
def test_a_senseless_interval_is_refused(fitted, new, options, cause):
    with pytest.raises(DataError, match=cause):
        fitted.risk_interval(new[0], **options)


@pytest.mark.filterwarnings("ignore:With fewer than")
@pytest.mark.parametrize("change", ["one time", "two rows an event", "ten copies", "thirty rows"])
def test_odd_tables_give_sane_risks(train, change):
    table = {
        "one time": lambda: train.assign(time=1.0),
        "two rows an event": lambda: pd.concat(
            [train[train.status != "event"], train[train.status == "event"][:2]]
        ),
        "ten copies": lambda: pd.concat([train[:150].assign(patient_id=range(150))] * 10),
        "thirty rows": lambda: train[:30],
    }[change]()
    risk = DeepSurvival().fit(table, **ASKED, horizons=1).predict(train)
    seen = ((table.status == "event") & (table.time <= 1)).mean()
    assert 0.6 * seen < risk.mean() < 1.6 * seen
    assert np.quantile(risk, 0.95) < 0.9
