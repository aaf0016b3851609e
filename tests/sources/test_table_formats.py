"""A table from Stata, SPSS, SAS or any spreadsheet is the same table as its CSV file."""

import gzip
import pickle
import re
import shutil
import subprocess
import sys

import numpy as np
import pandas as pd
import pyreadstat
import pytest

from ehrprep.cohorts.cohort import Table
from ehrprep.errors import DataError
from ehrprep.files import frames
from ehrprep.files.frames import read_frame
from ehrprep.files.request import Request
from ehrprep.question import Question
from ehrstudy import Cox
from tests.sources.fixtures.write import CLEAN, CODED, FOLDER, STAGES, STATUSES
from tests.sources.workbooks import workbook

pytestmark = pytest.mark.filterwarnings("ignore::ehrprep.errors.Interpreted", "ignore:Cox")

TYPED = (".dta", ".sav", ".zsav", ".sas7bdat", ".xpt")
SUFFIXES = (*TYPED, ".xls", ".xlsm", ".ods")
WRITERS = {".dta": pyreadstat.write_dta, ".sav": pyreadstat.write_sav}
QUESTION = {"time": "days", "event": "status", "ignore": ["seen"], "horizons": [60]}


def save(path):
    """Write the invented table, with the labels and declared missing values of the format."""
    suffix = path.suffix.lower()
    labels = {"stage": STAGES, "status": STATUSES}
    if suffix == ".csv":
        CLEAN.to_csv(path, index=False)
    elif suffix == ".dta":
        pyreadstat.write_dta(
            CODED.assign(age=CODED.age.astype(object).where(CODED.age.notna(), "a")),
            path,
            variable_value_labels=labels | {"age": {"a": "refused"}},
            missing_user_values={"age": ["a"]},
        )
    elif suffix in (".sav", ".zsav"):
        pyreadstat.write_sav(
            CODED.fillna({"age": 55}),
            path,
            compress=suffix == ".zsav",
            variable_value_labels=labels | {"age": {55: "sin dato", 56: "no consta"}},
            missing_ranges={"age": [55, 56]},
        )
    elif suffix == ".xpt":
        pyreadstat.write_xport(CLEAN, path)
    elif suffix == ".xlsm":
        path.write_bytes(workbook([list(CLEAN), *CLEAN.values.tolist()]))
    elif suffix == ".sas7bdat":
        for kind, target in ((suffix, path), (".sas7bcat", path.with_name("FORMATS.sas7bcat"))):
            target.write_bytes(gzip.decompress((FOLDER / f"invented{kind}.gz").read_bytes()))
    else:
        shutil.copy(FOLDER / f"invented{suffix}", path)
    return path


@pytest.fixture(params=WRITERS)
def labelled(request, tmp_path):
    """Write one column of codes with its labels, beside a time."""

    def labelled(codes, labels, name="x"):
        path = tmp_path / f"cohort{request.param}"
        table = pd.DataFrame({name: np.array(codes, float), "days": 1.0, "z": 0.0})
        WRITERS[request.param](table, path, variable_value_labels={name: labels})
        return path

    return labelled


@pytest.mark.parametrize("suffix", [*SUFFIXES, ".DTA", ".SAS7BDAT", ".Xls"])
def test_the_risks_are_those_of_the_csv_file(tmp_path, suffix):
    clean, other = save(tmp_path / "cohort.csv"), save(tmp_path / f"cohort{suffix}")
    expected = Cox().fit(clean, **QUESTION).predict_risk(clean)
    model = Cox().fit(other, **QUESTION)
    np.testing.assert_allclose(model.predict_risk(other), expected)
    np.testing.assert_allclose(model.predict_risk(clean), expected)


@pytest.mark.parametrize("suffix", TYPED)
def test_identifiers_labels_dates_and_missing_values(tmp_path, suffix):
    frame = read_frame(save(tmp_path / f"cohort{suffix}"), request=Request(status="status"))
    expected = CLEAN.assign(patient_id=CLEAN.patient_id.astype(int).astype(str))
    pd.testing.assert_frame_equal(frame, expected.set_axis(np.arange(1, 61)))
    assert not re.search(r"\d|early|dead", " ".join(frame.attrs["said"]).replace("sas7", ""))


def test_the_reading_says_what_was_done(tmp_path):
    frame = read_frame(save(tmp_path / "cohort.sav"), request=Request(status="status"))
    assert frame.attrs["said"] == [
        "The values that the file declares as missing are read as missing values.",
        "The status is read by its codes, not by its value labels, in the column status.",
        "Value labels are read in place of the codes in the column stage.",
    ]


def test_a_sas_data_set_without_its_catalogue_keeps_its_codes(tmp_path):
    path = save(tmp_path / "cohort.sas7bdat")
    (tmp_path / "FORMATS.sas7bcat").unlink()
    assert read_frame(path).stage.tolist() == CODED.stage.tolist()


def test_a_stata_file_that_has_lost_its_labels(tmp_path):
    path = save(tmp_path / "cohort.dta")
    content = path.read_bytes()
    path.write_bytes(content[: content.index(b"spread")])
    with pytest.raises(DataError, match="cut short"):
        read_frame(path)


def test_a_transport_file_with_several_data_sets(tmp_path):
    path = save(tmp_path / "cohort.xpt")
    content = path.read_bytes()
    path.write_bytes(content + content[content.index(b"HEADER RECORD*******MEMB") :])
    with pytest.raises(DataError, match="several data sets"):
        read_frame(path)


@pytest.mark.parametrize(
    ("labels", "expected"),
    [
        ({0: "no", 1: "yes"}, ["no", "yes", "10", "99"]),
        ({0: "a", 10: "b", 20: "c", 99: "Unknown"}, ["a", "1", "b", "Unknown"]),
        ({99: "unknown"}, [0, 1, 10, None]),
        ({0: "no pain", 10: "worst pain"}, [0, 1, 10, 99]),
        ({99: "99 or older"}, [0, 1, 10, 99]),
        ({97: "verweigert", 98: "entfällt", 99: "Don't know"}, [0, 1, 10, None]),
    ],
)
def test_labels_make_a_category_only_if_they_name_the_values(labelled, labels, expected):
    codes = [0, 1, 10, 99]
    column = read_frame(labelled(codes, labels)).x
    assert column.astype(object).where(column.notna(), None).tolist() == expected


@pytest.mark.parametrize("labels", [{1: "a", 2: "b"}, {99: "unknown"}, {1: "low", 7: "high"}])
def test_other_rows_change_neither_a_row_nor_what_is_said(labelled, labels):
    alone = read_frame(labelled([1], labels))
    among = read_frame(labelled([1, *range(100), np.nan], labels))
    pd.testing.assert_frame_equal(among.head(1), alone)
    assert among.attrs == alone.attrs


def test_identifiers_and_times_are_never_replaced_by_labels(labelled):
    path = labelled([1, 2], {1: "first", 2: "second"})
    assert read_frame(path, request=Request(id="x")).x.tolist() == ["1", "2"]
    assert read_frame(path, request=Request(time="x")).x.tolist() == [1, 2]


def test_labelled_text(tmp_path):
    path, table = tmp_path / "cohort.sav", pd.DataFrame({"sex": ["1", "2", "9", ""]})
    labels = {"sex": {"1": "male", "2": "female", "9": "withheld"}}
    pyreadstat.write_sav(table, path, variable_value_labels=labels, missing_ranges={"sex": ["9"]})
    assert read_frame(path).sex.tolist() == ["male", "female", None, None]


THREE = {0: "Alive", 1: "Transplant", 2: "Dead"}


@pytest.mark.parametrize(
    ("labels", "question", "event"),
    [
        (STATUSES, {}, 1),
        (STATUSES, {"outcome": "DEAD"}, 1),
        (STATUSES, {"outcome": 1}, 1),
        (STATUSES, {"censored": "alive"}, 1),
        (STATUSES, {"outcome": "dead", "censored": 0}, 1),
        (STATUSES | {9: "Unknown"}, {}, 1),
        (STATUSES | {9: "Unknown"}, {"outcome": 1}, 1),
        ({0: "survived", 1: "did not survive"}, {}, 1),
        ({1: "yes", 2: "no"}, {}, 1),
        ({0: "yes", 1: "no"}, {}, 0),
        ({1: "0", 2: "1"}, {}, 2),
        ({1: "0", 2: "1"}, {"outcome": 1}, 2),
        ({0: "dead", 1: "alive"}, {"outcome": "dead"}, 0),
        (THREE, {"outcome": "dead", "competing": "transplant"}, 2),
        (THREE, {"outcome": 2, "competing": 1}, 2),
        (THREE, {"outcome": "2.0", "competing": "transplant"}, 2),
    ],
)
def test_a_status_is_named_by_its_label_or_its_code(labelled, labels, question, event):
    codes = np.tile(list(labels), 20)
    path = labelled(codes, labels, "status")
    table = Table.as_given(path, Question.of(time="days", event="status", **question))
    assert not table.faults
    assert table.outcomes[0].tolist() == (codes[codes != 9] == event).tolist()


@pytest.mark.parametrize(
    "labels",
    [
        {0: "dead", 1: "alive"},
        {1: "alive", 2: "dead"},
        {0: "infected", 1: "not infected"},
        {0: "died", 1: "discharged"},
    ],
)
def test_a_status_whose_1_is_no_event_needs_an_outcome(labelled, labels):
    path = labelled(np.tile(list(labels), 20), labels, "status")
    with pytest.raises(DataError, match=f"not understood.*{', '.join(sorted(labels.values()))}"):
        Table.of(path, Question.of(time="days", event="status"))


@pytest.mark.parametrize(
    ("suffix", "display", "number"),
    [
        (".dta", "%td", 21_915),
        (".dta", "%tdDD/NN/CCYY", 21_915),
        (".dta", "%tc", 21_915 * 86_400_000),
        (".sav", "ADATE10", 13_797_216_000),
        (".sav", "DATETIME20", 13_797_216_000),
        (".xpt", "YYMMDD10.", 21_915),
        (".xpt", "E8601DA.", 21_915),
        (".xpt", "DATETIME20.", 21_915 * 86_400),
    ],
)
def test_dates_in_any_display_format(tmp_path, suffix, display, number):
    """A date out of range is a missing value, and does not stop the other rows."""
    path = tmp_path / f"cohort{suffix}"
    table = pd.DataFrame({"seen": [number, np.nan, 1e18], "n": 1.0})
    WRITERS.get(suffix, pyreadstat.write_xport)(table, path, variable_format={"seen": display})
    seen = read_frame(path).seen
    assert seen.dtype == "datetime64[ns]"
    assert seen.tolist() == [pd.Timestamp("2020-01-01"), pd.NaT, pd.NaT]


@pytest.mark.parametrize("version", [114, 117, 118])
def test_stata_files_from_another_writer(tmp_path, version):
    table = CLEAN.astype({"stage": "category"})
    table.to_stata(tmp_path / "cohort.dta", write_index=False, version=version)
    frame = read_frame(tmp_path / "cohort.dta").reset_index(drop=True)
    pd.testing.assert_frame_equal(frame.iloc[:, 1:], CLEAN.iloc[:, 1:])


@pytest.mark.parametrize("suffix", SUFFIXES)
@pytest.mark.parametrize("kept", [0, 0.1, 0.83])
def test_a_file_that_is_cut_short(tmp_path, suffix, kept):
    path = save(tmp_path / f"cohort{suffix}")
    content = path.read_bytes()
    path.write_bytes(content[: int(kept * len(content))])
    with pytest.raises(DataError, match=f"cohort{suffix}: .*damaged"):
        read_frame(path)


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_a_suffix_that_does_not_fit(tmp_path, suffix):
    path = save(tmp_path / f"cohort{suffix}")
    for wrong in ("other.csv", "other.parquet"):
        with pytest.raises(DataError, match=r"suffix does not fit.*rename it"):
            read_frame(shutil.copy(path, tmp_path / wrong))
    with pytest.raises(DataError, match="another kind of file"):
        read_frame(save(tmp_path / "cohort.csv").replace(path))
    with pytest.raises(DataError, match="No such file"):
        read_frame(tmp_path / f"absent{suffix}")


@pytest.mark.parametrize("suffix", TYPED)
@pytest.mark.parametrize("limit", ["MAX_ROWS", "MAX_CELLS", "MAX_BYTES"])
def test_the_limits_of_size(tmp_path, monkeypatch, suffix, limit):
    monkeypatch.setattr(frames, limit, 5)
    with pytest.raises(DataError, match="over the limit"):
        read_frame(save(tmp_path / f"cohort{suffix}"))


@pytest.mark.parametrize(
    ("suffix", "message"),
    [
        (".rds", "R data file.*write.csv"),
        (".RData", "R data file"),
        (".feather", "Feather file.*Parquet"),
        (".json.gz", "JSON file.*CSV"),
        (".csv.zip", "archive.*unpack"),
        (".sqlite", "database.*CSV"),
        (".accdb", "Access database"),
        (".xlsb", "binary Excel workbook.*xlsx"),
        (".por", "SPSS portable file.*sav"),
        (".PDF", "PDF document"),
        (".docx", "word processor"),
        (".h5", "HDF5"),
        (".pkl", "pickle.*CSV"),
        (".dta.gz", "Stata file that is gzipped; unpack"),
    ],
)
def test_other_formats_are_refused_by_name(tmp_path, suffix, message):
    path = tmp_path / f"cohort{suffix}"
    path.write_bytes(gzip.compress(pickle.dumps(CLEAN)))
    with pytest.raises(DataError, match=f"cohort{suffix}: .*{message}"):
        read_frame(path)


def test_pyreadstat_is_imported_only_when_it_is_needed():
    code = "import sys, ehrprep.files.given; assert 'pyreadstat' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.parametrize(
    "words",
    [("Censored", "Not censored"), ("Event absent", "Event present"), ("Alive", "Not alive")],
)
def test_labels_that_agree_with_the_codes_need_no_outcome(labelled, words):
    path = labelled(np.tile([0, 1], 20), dict(enumerate(words)), "status")
    assert Table.of(path, Question.of(time="days", event="status")).truth.label[1] == 1
