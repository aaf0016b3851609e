"""From files to the saved folder, one patient more changes nothing but charged, noised values.

Each private model is fitted to some records, and then to those records and one more patient, with
every noised value replaced by the one that the first fit drew. The two folders must be identical.
The added patient must also move each sum, before its noise, by no more than its clip norm.
"""

import json
import warnings
from collections import Counter
from collections.abc import Iterator

import numpy as np
import pandas as pd
import pytest

from ehrprep import presets
from ehrprep.cohorts.predictors import Predictor
from ehrprep.cohorts.table_columns import patients_of
from ehrprep.cohorts.values import as_numbers, as_words, worded
from ehrprep.errors import DataError, Interpreted
from ehrprep.formats import folder
from ehrprep.months import monthly_rows
from ehrprep.sources import simulator
from ehrprep.sources.options import Options
from ehrstudy import Classifier, Cohort, Cox, DeepSurvival, cross_validate, saved, training
from ehrstudy.classifiers import default_recipe, fitting
from ehrstudy.privacy import Ledger, tables
from ehrstudy.survival.deep import fitting as deep

OPTIONS = Options(variables=("systolic_bp", "hdl", "heart_rate", "lactate"))
ADULT = {"birth_date": "1950-01-01", "sex": "F", "last_contact": "2012-01-01"}
INDEXED = ADULT | {"index_date": "2008-01-01"}


def seen(*days, code="hdl", kind="lab", value=50):
    return [{"time": day, "kind": kind, "code": code, "value": value} for day in days]


def stay(hours, died="0"):
    start = pd.Timestamp("2008-01-01 06:30")
    return {"start": start, "end": start + pd.Timedelta(hours=hours), "died": died}


MONTHLY = [f"2007-{month:02}-15" for month in range(1, 13)]
# A patient at each boundary: their own row, their events and their stay.
CLINIC = {
    "seen last": (INDEXED | {"last_contact": "2026-12-31"}, seen("2026-12-31"), None),
    "the only ICU stay": (INDEXED, seen("2008-01-01 08:00"), stay(50, died="1")),
    "no index date": (ADULT, seen(*MONTHLY[:5]), None),
    "four months": (ADULT, seen(*MONTHLY[:4]), None),
    "dies at the horizon": (INDEXED | {"death_date": "2010-12-31", "last_contact": ""}, [], None),
    "dies after leaving": (INDEXED | {"death_date": "2012-02-01"}, seen("2008-01-01"), None),
    "the eleventh with a local lab": (INDEXED, seen("2008-01-01", code="ferritin"), None),
    "1e300 of a common lab": (INDEXED, seen("2007-01-01", code="troponin", value=1e300), None),
    "that lab as a vital": (INDEXED, seen("2007-01-01", code="troponin", kind="vital"), None),
    "a unique code": (INDEXED, seen("2007-01-01", code="Q99", kind="diagnosis", value=""), None),
    "an extreme value": (INDEXED, seen("2008-01-01", code="lactate", value=35), None),
    "18 and of no sex": (INDEXED | {"birth_date": "1989-12-31", "sex": ""}, [], None),
    "care in the future": (ADULT, seen(*(f"2200-0{month}-01" for month in range(1, 7))), None),
}
ICU = {
    "36 hours": (ADULT, seen("2008-01-01 07:00", code="lactate", value=35), stay(36)),
    "240 hours": (ADULT, seen("2008-01-01 07:00", code="ferritin"), stay(240, died="1")),
    "241 hours": (ADULT, [], stay(241)),
    "no stay": (INDEXED, seen(*MONTHLY), None),
}


def classifier(model, task):
    def fitted(records):
        estimator = Classifier(recipe=default_recipe(model, 2.0).but(epochs=1))
        return estimator.fit(records if task == "mortality" else presets.windows(records, task))

    return fitted


def survival(outcome):
    return lambda records: DeepSurvival(epsilon=3).fit(monthly_rows(records, outcome))


MODELS = {
    "36-month lr": ("clinic", classifier("lr", "mortality")),
    "dsa of death": ("clinic", survival("death")),
    "dsa of an outcome that nobody has": ("clinic", survival(["Q99"])),
    "icu lr": ("icu", classifier("lr", "mortality")),
    "long-stay grud": ("icu", classifier("grud", "long_stay")),
    "intervention cnn": ("icu", classifier("cnn", "intervention")),
}


@pytest.fixture(scope="module")
def neighbours(invent, as_folder, tmp_path_factory):
    """For each setting, the records and then each of their neighbours."""
    patients, events = invent(600)
    local = events[events.code == "hdl"].drop_duplicates("patient_id")[:10].assign(code="ferritin")
    common = events[events.code == "hdl"].assign(code="troponin")
    clinic = {"patients": patients, "events": pd.concat([events, local, common])}
    path = tmp_path_factory.mktemp("icu") / "data"
    simulator.write_tables(path, simulator.Simulation(0, 300, prevalence=0.2), "csv")
    icu = {file.stem: pd.read_csv(file, dtype=str) for file in path.iterdir()}
    icu["interventions"] = icu["stays"][::3]

    def read(tables, patient=None, events=(), stayed=None):
        added = {"patients": [patient] if patient else [], "events": events}
        added |= {"stays": [stayed]} if stayed else {}
        tables = dict(tables)
        for name, rows in added.items():
            tables[name] = pd.concat([tables.get(name), pd.DataFrame(rows).assign(patient_id="A")])
        return folder.read(as_folder(**tables), path.parent / "work", OPTIONS)

    return {
        setting: {"base": read(tables)} | {name: read(tables, *new) for name, new in cases.items()}
        for setting, tables, cases in (("clinic", clinic, CLINIC), ("icu", icu, ICU))
    }


@pytest.fixture
def replayed(monkeypatch):
    """Make every later fit draw the noised values of the first. Returns each fit's exact sums."""
    drawn, sums, release, common, train = {}, {}, Ledger.release, Ledger.common, training.train

    def replay_release(ledger, name, records, clip, noise):
        records = np.vstack([*records]) if isinstance(records, Iterator) else records
        sums[name] = release(Ledger(False), name, records, clip, 0.0), clip
        return drawn.setdefault(name, release(ledger, name, records, clip, noise)).copy()

    def replay_common(ledger, name, blocks, clip, noise, most):
        """Names come and go with patients, so their counts are compared and replayed by name."""
        with monkeypatch.context() as patch:
            patch.setattr(Ledger, "release", release)
            exact = common(Ledger(False), name, blocks, clip, 1e-9, most)
            passed = common(ledger, name, blocks, clip, noise, most)
        passed = drawn.setdefault(name, passed)
        counts = [each.reindex(names.index) for each, names in zip(exact, passed, strict=True)]
        sums[name] = np.concatenate(counts), clip
        return passed

    def replay_training(model, data, sampler, schedule, *, mechanism, ledger, **more):
        start = {name: value.tolist() for name, value in more.get("start", {}).items()}
        plan = repr((model, sampler.rate, sampler.size, schedule, mechanism, start))
        if "weights" in drawn:
            ledger.charge_training(mechanism, sampler.rate, schedule.steps)
        else:
            given = {"mechanism": mechanism, "ledger": ledger, **more}
            drawn["weights"] = plan, train(model, data, sampler, schedule, **given).weights
        assert plan == drawn["weights"][0]
        if "weight" in data:
            sums["weights of others"] = np.asarray(data["weight"])[::-1], None
        return training.Trained({name: w.copy() for name, w in drawn["weights"][1].items()})

    monkeypatch.setattr(Ledger, "release", replay_release)
    monkeypatch.setattr(Ledger, "common", replay_common)
    for module in (fitting, deep):
        monkeypatch.setattr(module, "train", replay_training)
    return sums


def content(model, path):
    saved.save(model, path)
    document = json.loads((path / "model.json").read_text())
    del document["checksum"]  # the archive of weights holds the time of writing
    weights = {name: value.tolist() for name, value in np.load(path / "weights.npz").items()}
    return document, weights, (path / "privacy.md").read_text()


@pytest.mark.parametrize("name", MODELS)
def test_only_noised_values_differ(neighbours, replayed, tmp_path, name):
    setting, fitted = MODELS[name]
    cases = dict(neighbours[setting])
    described = compare(fitted, cases, replayed, tmp_path)
    assert ("troponin" in described["variables"]) == (setting == "clinic")
    assert "ferritin" not in described["variables"]


def compare(fitted, cases, replayed, tmp_path):
    """Fit the base and then each other case, and return what their folders all describe."""
    base = content(fitted(cases.pop("base")), tmp_path / "base")
    before = dict(replayed)
    assert base[0]["model"]["statement"]["epsilon"] <= 3
    for case, data in cases.items():
        with warnings.catch_warnings():
            warnings.simplefilter("error")
            assert content(fitted(data), tmp_path / case) == base, case
        for release, (total, clip) in replayed.items():
            if clip is None:  # the added patient comes first, and the others' weights stay
                np.testing.assert_array_equal(total[: len(before[release][0])], before[release][0])
            else:
                moved = np.linalg.norm(total - before[release][0])
                assert moved <= clip * 1.001, (case, release)
    return base[0]["model"]


USUAL = dict(patient_id="A", days=9, died=1, crp=3.5, smoker=0, site="north", age="<50")
# The rows of one more patient, who comes first in the file.
ROWS = {
    "a unique level": [{"site": "Secret Clinic"}],
    "a word among numbers": [{"crp": "haemolysed", "smoker": "quit"}],
    "a number among words": [{"site": 7, "age": 63}],
    "a limit and another decimal mark": [{"crp": "1,5", "smoker": "<1"}],
    "1e300": [{"crp": 1e300, "smoker": -1e300}],
    "no finite number": [{"crp": np.inf, "smoker": True}],
    "a name after a NUL": [{"site": "north\0Jane Doe", "smoker": "0\0", "patient_id": "A\0B"}],
    "the longest follow-up": [{"days": 1e300}],
    "a negative time": [{"days": -1}],
    "a word for a time": [{"days": "soon"}],
    "a word for a status": [{"died": "unknown"}],
    "no identifier": [{"patient_id": None}],
    "nothing but gaps": [dict.fromkeys(["crp", "smoker", "site", "age"])],
    "a unit, a code and a sign": [{"crp": "3.5 mg/l", "smoker": 999, "site": "+"}],
    "no status": [{"died": None}],
    "one row of two unreadable": [{}, {"died": 2}],
    "fifty rows": [{"crp": number, "site": f"ward {number}"} for number in range(50)],
}
TIMED = {"time": "days", "event": "died"}
TABLE_FITS = {
    "lr of a label, from a file": lambda file: Classifier(epsilon=2).fit(
        file, label="died", ignore="days"
    ),
    "lr by the median time, from a frame": lambda file: Classifier(epsilon=2).fit(
        Cohort.from_table(pd.read_csv(file), **TIMED)
    ),
    "lr of a named outcome": lambda file: Classifier(epsilon=2).fit(
        file, **TIMED, outcome=1, horizons=365
    ),
    "dsa, from a file": lambda file: DeepSurvival(epsilon=3).fit(Cohort.from_table(file, **TIMED)),
}


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    """A table in which some patients have two rows, and then each of its neighbours."""
    rng, size, folder = np.random.default_rng(0), 1500, tmp_path_factory.mktemp("tables")
    table = pd.DataFrame(
        {
            "patient_id": np.arange(size) % 1300,
            "days": rng.integers(1, 900, size),
            "died": rng.integers(2, size=size),
            "crp": [f"{value:.3f}" for value in 1 + rng.lognormal(size=size)],
            "smoker": rng.integers(2, size=size),
            "site": rng.choice(["north", "south", "east"], size, p=[0.6, 0.32, 0.08]),
            "age": rng.choice(["<50", ">=50"], size),
        }
    ).astype(object)
    for name, rows in {"base": [], **ROWS}.items():
        added = pd.DataFrame([USUAL | row for row in rows], columns=table.columns, dtype=object)
        pd.concat([added, table]).to_csv(folder / f"{name}.csv", index=False)
    return {name: folder / f"{name}.csv" for name in ("base", *ROWS)}


@pytest.mark.parametrize("name", TABLE_FITS)
def test_only_noised_values_differ_on_a_table(files, replayed, tmp_path, name):
    columns = compare(TABLE_FITS[name], dict(files), replayed, tmp_path)["columns"]
    assert [each["levels"] is None for each in columns] == [True, True, False, False]
    assert "north" in columns[2]["levels"]


@pytest.mark.parametrize("model", [Cox(), Classifier("lr")], ids=repr)
def test_only_noised_values_differ_after_an_update(files, replayed, tmp_path, model):
    earlier = pd.read_csv(files["base"]).assign(crp=lambda table: table.crp + 0.1)
    model.fit(earlier, **TIMED, horizons=365, outcome=1)
    model.statement_ = Ledger(False).statement()  # so that the folder states the update's epsilon
    described = compare(lambda file: model.update(file, epsilon=2), dict(files), replayed, tmp_path)
    assert "coefficients, step 16" in replayed
    assert described["steps"][1]["statement"]["epsilon"] <= 2


@pytest.mark.parametrize("name", ["36-month lr", "dsa of death", "icu lr"])
def test_only_noised_values_differ_after_an_update_on_records(neighbours, request, tmp_path, name):
    setting, fitted = MODELS[name]
    cases = dict(neighbours[setting])
    model, replayed = fitted(cases["base"]), request.getfixturevalue("replayed")
    model.statement_ = Ledger(False).statement()
    compare(lambda records: model.update(records, epsilon=2), cases, replayed, tmp_path)


def test_only_noised_values_differ_with_columns_of_codes(replayed, tmp_path):
    rng, size = np.random.default_rng(0), 2600  # too few to be sampled
    table = pd.DataFrame({"diag": rng.integers(1, 999, size), "left": rng.integers(8, size=size)})
    table = table.assign(died=1 * (rng.random(size) < 0.1 + 0.5 * (table.left % 2)))
    added = {"base": [], "a rare code": [("Q99.1", 77, 1)], "no code": [("see notes", 1e300, 0)]}
    cases = {
        name: pd.concat([pd.DataFrame(rows, columns=table.columns), table], ignore_index=True)
        for name, rows in added.items()
    }

    def fitted(rows):
        with warnings.catch_warnings(action="ignore", category=Interpreted):  # the folder has these
            return Classifier(epsilon=3).fit(rows, label="died")

    codes, kinds = compare(fitted, cases, replayed, tmp_path)["columns"]
    assert codes["diagnoses"] and kinds["numbered"]


def training_rows(cohort, way):
    """The rows that each private fit of a split or of a cross-validation is given."""
    if way == "split":
        return [cohort.split()[0].frame]
    given = []

    class Spy(Classifier):
        def fit(self, X, y=None, **options):
            given.append(X.frame)
            return super().fit(X, y, **options)

    cross_validate(Spy(epsilon=2), cohort, resamples=0)
    return given


@pytest.mark.parametrize("way", ["split", "cross_validate"])
@pytest.mark.parametrize("named", [True, False], ids=["id", "no id"])
def test_a_removed_first_or_last_row_moves_no_other(files, tmp_path, way, named):
    """The table has many rows that are exactly alike, and a first column of words."""
    table = pd.read_csv(files["base"], dtype=str)[["site", "patient_id", "smoker", "died"]]
    table.loc[table.index[-2:], "site"] = "Average"
    table = table if named else table.drop(columns="patient_id")

    def fitted_to(rows):
        rows.to_csv(tmp_path / "rows.csv", index=False)
        parts = training_rows(Cohort.from_table(tmp_path / "rows.csv", label="died"), way)
        return [Counter(part.itertuples(index=False)) for part in parts]

    whole = fitted_to(table)
    assert all(0.6 < part.total() / len(table) < 0.85 for part in whole)
    for neighbour in (table[1:], table[:-1]):
        for before, after in zip(whole, fitted_to(neighbour), strict=True):
            assert not after - before
            assert (before - after).total() <= 1


def test_a_row_without_an_id_keeps_its_side_whatever_its_columns_type():
    table = pd.DataFrame({"crp": np.arange(300) / 4, "died": np.arange(300) % 2})
    with_word = pd.concat([pd.DataFrame({"crp": ["high"], "died": [1]}), table.astype(str)])
    sides = [Cohort.from_table(rows, label="died").split()[1] for rows in (table, with_word)]
    assert set(as_words(sides[0].frame.crp)) == set(as_words(sides[1].frame.crp)) - {"high"}


@pytest.mark.parametrize("cell", ["north\0Jane Doe", "1\0", "haemolysed"])
@pytest.mark.parametrize("others", [["north", "1"], [np.inf, -np.inf, 1.5]])
def test_a_first_cell_changes_the_reading_of_no_other(cell, others):
    alone, after = pd.Series(others), pd.Series([cell, *others])
    for read in (as_words, as_numbers, lambda column: worded(column)[0]):
        assert pd.Series(list(read(after))[1:]).equals(pd.Series(list(read(alone))))
    assert set(patients_of(alone)[1]) <= set(patients_of(after)[1])


def test_a_row_in_another_encoding_cannot_respell_the_levels(tmp_path):
    rows = "sex,died\n" + "männlich,1\nweiblich,0\n" * 9
    (file := tmp_path / "mixed.csv").write_bytes(rows.encode() + "männlich,1\n".encode("cp1252"))
    for data, asked in ((file, {"label": "died"}), (Cohort.from_table(file, label="died"), {})):
        with pytest.raises(DataError, match="UTF-8"):
            Classifier(epsilon=1).fit(data, **asked)


def test_the_comparison_notices_an_uncharged_scaler(files, replayed, tmp_path, monkeypatch):
    def exact(cells, blanks, *_):
        return {each.name: Predictor.of(cells[each.name]) for each in blanks}

    monkeypatch.setattr(tables, "numbers", exact)
    cases = {name: files[name] for name in ("base", "1e300")}
    with pytest.raises(AssertionError, match="1e300"):
        compare(TABLE_FITS["lr of a label, from a file"], cases, replayed, tmp_path)


def test_the_comparison_notices_an_exact_statistic(neighbours, replayed, tmp_path, monkeypatch):
    monkeypatch.setattr(Ledger, "centre", lambda _, pieces, *__: np.vstack([*pieces]).mean(axis=0))
    fitted, cases = MODELS["dsa of death"][1], neighbours["clinic"]
    cases = {name: cases[name] for name in ("base", "an extreme value")}
    with pytest.raises(AssertionError, match=r"an extreme value|Mechanism"):
        compare(fitted, cases, replayed, tmp_path)


def test_repeated_patients_are_refused_with_the_reason(neighbours):
    records = neighbours["clinic"]["base"]
    windows, months = presets.windows(records, "mortality"), monthly_rows(records)
    repeated = np.r_[np.arange(500), np.arange(50)]
    with pytest.raises(DataError, match=r"repeated.*epsilon.*mask"):
        windows.subset(repeated)
    with pytest.raises(DataError, match="repeated"):
        months.subset(repeated)


def test_a_run_saves_its_private_models_and_refuses_the_rest_first(
    invent, as_folder, python, tmp_path
):
    """These records have too few events to score a model, which must not decide if there is one."""
    chapters = ["private_models", "private_survival", "privacy", "privacy_causes", "influence"]
    only = [part for name in chapters for part in ("--only", name)]
    data = ["-p", "data", as_folder(*invent(150)), "--no-book", "--out", tmp_path]
    done = python("ehrstudy", "run", "quick", *only, *data)
    assert done.returncode == 0, done.stderr
    assert done.stderr.count("is left out") == len(chapters)
    assert {path.name for path in (tmp_path / "models").iterdir()} == {
        "own-mortality",
        "dsa-private-own",
    }
    totals = pd.read_csv(tmp_path / "results.csv").set_index("metric").value
    assert totals["private_fits"] == 2
    assert totals["total_epsilon"] < 4
