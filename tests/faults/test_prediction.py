"""A model scores only those whom it can, on records like its own, from a folder that is whole."""

import json
import shutil
import stat

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from sklearn.metrics import roc_auc_score

from ehrprep import presets, sources
from ehrprep.cohorts.scorable import scorable_folds
from ehrprep.errors import DataError, Unsupported
from ehrprep.formats import folder
from ehrprep.months import monthly_rows
from ehrprep.sources import simulator
from ehrstudy import Classifier, DeepSurvival, saved
from ehrstudy.cli import app
from ehrstudy.errors import StudyError
from ehrstudy.metrics import concordant_pairs
from ehrstudy.privacy import Ledger
from ehrstudy.survival import framingham
from ehrstudy.survival.config import DEFAULT

KINDS = ["lr", "private lr", "dsa", "private dsa"]
SMALL = DEFAULT.but(latents=4, steps=200)


def command(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)))


@pytest.fixture(scope="module")
def models(invent, as_records):
    patients, events = invent(5000)
    pressure = events[events.code == "systolic_bp"]
    weight = pressure.assign(code="weight", value=pressure.value * 0.6)
    variables = ("systolic_bp", "weight", "hdl")
    records = as_records(patients, pd.concat([events, weight]), variables=variables)
    windows, months = presets.windows(records, "mortality"), monthly_rows(records)
    return {
        "lr": Classifier("lr").fit(windows),
        "private lr": Classifier("lr", 1.0).fit(windows),
        "dsa": DeepSurvival(SMALL).fit(months),
        "private dsa": DeepSurvival(epsilon=3).fit(months),
    }


@pytest.fixture(scope="module")
def site(invent):
    patients, events = invent(300, seed=1)
    pressure = events[events.code == "systolic_bp"]
    return patients, pd.concat([events, pressure.assign(code="weight", value=pressure.value * 0.6)])


@pytest.mark.parametrize("kind", KINDS)
def test_records_that_name_most_inputs_otherwise_are_refused(models, site, as_records, kind):
    patients, events = site
    renamed = events.replace({"code": {"systolic_bp": "RR_SYS", "hdl": "HDL_C"}})
    with pytest.raises(DataError, match=r"lack most.*(systolic_bp, hdl|hdl, systolic_bp)"):
        saved.predict(models[kind], as_records(patients, renamed))
    with pytest.warns(UserWarning, match="had hdl, which these lack"):
        risks = saved.predict(models[kind], as_records(patients, events[events.code != "hdl"]))
    assert risks.note[risks.risk.notna()].str.contains("had hdl, which these lack").all()


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(("name", "factor"), [("weight", 2.2046), ("hdl", 1 / 38.67)])
def test_a_variable_in_another_unit_is_named(models, site, as_records, kind, name, factor):
    patients, events = site
    other = events.assign(value=events.value * np.where(events.code == name, factor, 1))
    with pytest.raises(DataError, match=f"alues of {name} "):
        saved.predict(models[kind], as_records(patients, other))


def test_a_model_of_format_1_refuses_such_records_too(site, as_records, format_1):
    records = as_records(site[0], site[1][site[1].code == "hdl"])
    for name in ("clinic-lr", "clinic-dsa", "clinic-dsa-private"):
        with pytest.raises(DataError, match="lack most"):
            saved.predict(saved.load(format_1 / name), records)


@pytest.mark.parametrize("kind", KINDS)
def test_the_dead_and_those_who_had_the_outcome_get_no_risk(models, site, as_records, kind):
    patients, events = site
    risks = saved.predict(models[kind], as_records(*site)).set_index("patient_id")
    dead = patients.death_date.notna().to_numpy()
    ill = patients.patient_id.isin(events.patient_id[events.code == "I21.4"]).to_numpy()
    unscored = dead | (ill & kind.endswith("dsa"))
    assert dead.any() and (ill & ~dead).any()
    np.testing.assert_array_equal(risks.risk.isna(), unscored)
    assert set(risks.note[dead]) == {"Not scored: dead"}
    assert set(risks.note[~unscored]) == {""}


def test_one_patient_alone_is_scored(models, site, as_records):
    patients, events = site
    one = patients[patients.death_date.isna()][:1]
    records = as_records(one, events[events.patient_id.isin(one.patient_id)])
    among = saved.predict(models["lr"], as_records(*site)).set_index("patient_id").risk
    assert saved.predict(models["lr"], records).risk[0] == pytest.approx(
        among[one.patient_id.item()]
    )


@pytest.fixture(scope="module")
def local(invent, as_records):
    """Records whose one measurement is not in the catalogue, and is far from zero."""
    patients, events = invent(4000, death=0.06, marker="ferritin")
    events = events[events.code == "ferritin"]
    return patients, as_records(patients, events.assign(value=1000 + events.value), variables=None)


def test_a_predictor_outside_the_catalogue_is_used(local):
    patients, records = local
    windows, months = presets.windows(records, "mortality"), monthly_rows(records, "death")
    high = patients.hazard > patients.hazard.median()
    classifier = Classifier("lr").fit(windows)
    assert classifier.variables_ == ("ferritin",)
    assert roc_auc_score(high, classifier.predict_proba(windows)[:, 1]) > 0.88
    risk = DeepSurvival(SMALL).fit(months).predict(months)
    first = months.duration[months.headline], months.event[months.headline]
    best = concordant_pairs(*first, patients.hazard).concordance
    assert concordant_pairs(*first, risk).concordance > best - 0.05
    assert saved.predict(classifier, records).risk.std() > 0.04


def test_a_private_fit_finds_a_predictor_outside_the_catalogue(local):
    patients, records = local
    high = patients.hazard > patients.hazard.median()
    for given in (presets.windows(records, "mortality"), monthly_rows(records, "death")):
        model = Classifier("lr", 3.0).fit(given)
        assert model.variables_[-1] == "ferritin"
        assert roc_auc_score(high, model.predict_proba(given)[:, 1]) > 0.85
    assert saved.predict(model, records).risk.std() > 0.04


def test_a_private_fit_refuses_records_in_which_no_input_is_common(invent, as_records):
    patients, events = invent(500, marker="ferritin")
    records = as_records(patients, events.assign(code="own " + events.patient_id.astype(str)))
    with pytest.raises(Unsupported, match="code_map"):
        Classifier("lr", 1.0).fit(records, ledger=Ledger(True, seed=0))


def test_framingham_says_where_it_does_not_apply(invent, as_records):
    man = {"male": True, "ldl": 170, "total": np.nan, "hdl": 43, "diabetes": 0, "smoker": 0}
    people = pd.DataFrame(man | {"systolic": 140, "diastolic": 90, "age": [22, 43, 80]})
    np.testing.assert_array_equal(framingham.score(people).risk, [np.nan, 0.09, np.nan])

    patients, events = invent(2000)

    def why(outcome, patients=patients, without=""):
        records = as_records(patients, events[events.code != without])
        return framingham.obstacle(monthly_rows(records, outcome), 2)

    assert why(["I21"]) == ""
    assert "another" in why("death")
    assert "another" in why(["I21", "I10"])
    assert "blood pressure" in why(["I21"], without="systolic_bp")
    assert "cholesterol" in why(["I21"], without="hdl")
    assert "ages 30 to 74" in why(["I21"], patients.assign(birth_date="1985-01-01"))


def reorder(path):
    document = json.loads((path / "model.json").read_text())
    document["model"]["variables"].reverse()
    (path / "model.json").write_text(json.dumps(document))


def change_weights(path, change):
    weights = dict(np.load(path / "weights.npz"))
    change(weights, "output" if "output" in weights else "risk")
    np.savez(path / "weights.npz", **weights)


def flip(path, name):
    content = bytearray((path / name).read_bytes())
    content[len(content) // 2] ^= 1
    (path / name).write_bytes(content)


DAMAGE = {
    "not a number": lambda path: change_weights(path, lambda w, name: w[name].fill(np.nan)),
    "missing array": lambda path: change_weights(path, dict.pop),
    "flipped weight": lambda path: flip(path, "weights.npz"),
    "no weights": lambda path: (path / "weights.npz").unlink(),
    "reordered": reorder,
    "flipped statement": lambda path: flip(path, "privacy.md"),
}


@pytest.mark.parametrize("damage", DAMAGE)
@pytest.mark.parametrize("kind", ["private lr", "dsa"])
def test_a_damaged_model_is_refused(models, tmp_path, kind, damage):
    saved.save(models[kind], tmp_path / "model")
    DAMAGE[damage](tmp_path / "model")
    with pytest.raises(StudyError, match="damaged"):
        saved.load(tmp_path / "model")


@pytest.mark.parametrize("damage", ["not a number", "missing array", "no weights"])
@pytest.mark.parametrize("name", ["clinic-lr", "clinic-dsa", "icu-grud-private"])
def test_so_is_one_of_format_1(tmp_path, name, damage, format_1):
    DAMAGE[damage](shutil.copytree(format_1 / name, tmp_path / "model"))
    with pytest.raises(StudyError, match="damaged"):
        saved.load(tmp_path / "model")


def test_predict_overwrites_no_input_and_hides_the_risks(models, site, as_folder, tmp_path):
    saved.save(models["lr"], tmp_path / "model")
    start = ["predict", tmp_path / "model", as_folder(*site), "--params", tmp_path / "my.yml"]
    for name in ("my.yml", "notes.csv"):
        (tmp_path / name).write_text("seeds: 2\n")
        assert command(*start, "--out", tmp_path / name).exit_code == 1
        assert (tmp_path / name).read_text() == "seeds: 2\n"
    for _ in range(2):
        assert command(*start, "--out", tmp_path / "risks.csv").exit_code == 0
    assert stat.S_IMODE((tmp_path / "risks.csv").stat().st_mode) == 0o600
    assert stat.S_IMODE((tmp_path / "model").stat().st_mode) == 0o700


def test_a_model_says_whom_it_was_fitted_to(tmp_path):
    windows = presets.windows(sources.load("simulated", patients=0, stays=300), "mortality")
    saved.save(Classifier("lr").fit(windows), tmp_path / "model")
    simulator.write_tables(tmp_path / "data", simulator.Simulation(0, 200, seed=1), "csv")
    done = command("predict", tmp_path / "model", tmp_path / "data", "--out", tmp_path / "r.csv")
    assert "ICU stays of 36 to 240 hours" in done.output
    stays = folder.read(tmp_path / "data", tmp_path / "work").stays
    outside = ~(24 * (stays.end - stays.start)).round().between(36, 240) & ~stays.died
    noted = pd.read_csv(tmp_path / "r.csv").note.str.contains("Unlike", na=False)
    assert outside.any()
    np.testing.assert_array_equal(noted, outside)


def test_check_shows_the_cohort_and_agrees_with_the_chapters(invent, as_folder, as_records):
    patients, events = invent(150)
    report = json.loads(command("check", as_folder(patients, events), "--json").output)
    records = as_records(patients, events)
    months = monthly_rows(records)
    cohort = report["cohort"]
    assert cohort["patients"] == len(months.patients) == 150 - sum(cohort["dropped"].values())
    assert 0 < cohort["events"] == months.event[months.headline].sum()
    with pytest.raises(Unsupported) as refusal:
        scorable_folds(months, 3)
    assert report["chapters"][0]["reason"] == str(refusal.value)


@pytest.mark.open_data
def test_check_on_gibleed():
    from ehrprep.sources.downloads import data_folder

    path = data_folder() / "omop-gibleed"
    if not path.exists():
        pytest.skip("needs OHDSI's GiBleed database in EHRSTUDY_DATA")
    report = json.loads(command("check", path, "--json", "-p", "outcome", "K92").output)
    assert report["cohort"]["patients"] + sum(report["cohort"]["dropped"].values()) == 2694
    assert report["cohort"]["patients"] < 2694


def test_targets_are_judged_on_patients_that_no_choice_saw():
    folds = scorable_folds(monthly_rows(sources.load("nafld")), 3)
    tested, tuned = (np.any(part, axis=0) for part in zip(*(s[:0:-1] for s in folds), strict=True))
    assert tested.mean() > 0.75
    assert not (tested & tuned).any()
