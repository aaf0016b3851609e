"""A table's header and its patients follow from the question, and never from a row's position."""

import gzip

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from ehrprep.errors import DataError
from ehrprep.files import given
from ehrprep.question import Question
from tests.sources.workbooks import workbook

CLEAN = pd.DataFrame(
    {
        "risk": ["Low", "High", "Very high", "Average"],
        "age": [54.0, 61, 70, 48],
        "size": [12.0, 30, 25, 8],
        "time": [100.0, 250, 30, 400],
        "event": [0.0, 1, 1, 0],
    }
)
TEXT = CLEAN.to_csv(index=False)
ROWS = [list(CLEAN), *CLEAN.values.tolist()]
NAMED = CLEAN.set_axis(["Ann", "Bo", "Cy", "Di"])
ASKED = {"time": "time", "event": "event"}
PREDICTORS = ["risk", "age", "size"]


@pytest.fixture
def read(tmp_path):
    def read(content, name="cohort.csv", predictors=None, private=False, **question):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return given.as_frame(tmp_path / name, Question.of(**question), predictors, None, private)

    return read


def assert_clean(frame):
    pd.testing.assert_frame_equal(frame.reset_index(drop=True), CLEAN)


def write_table(separator, quoting):
    return NAMED.to_csv(sep=separator, quoting=quoting, index_label=False)


NOTES = [["Variable", "Meaning"], *([name, "See the protocol"] for name in [*CLEAN, "bmi"])]
COMMENTS = (
    "#Risk\tAge\tSize\tTime\tEvent\n#STRING\tNUMBER\tNUMBER\tNUMBER\tNUMBER\n#1\t1\t1\t1\t1\n"
)
LAYOUTS = {
    "comments.txt": (COMMENTS + CLEAN.to_csv(sep="\t", index=False), "above the header"),
    "title.csv": ("Survival time and event data\n" + TEXT, "above the header"),
    "spaces.txt": (write_table(" ", 2), "row names"),
    "commas.csv": (write_table(",", 2), "row names"),
    "tabs.txt": (write_table("\t", 0), "row names"),
    "notes first.xlsx": (workbook(NOTES, ROWS), '"s2"'),
    "remark.xlsx": (workbook([*ROWS[:2], [*ROWS[2], None, "ask"], *ROWS[3:]]), "no name"),
    "wide.csv": (TEXT.encode("utf-16"), "UTF-16"),
}


@pytest.mark.parametrize("name", LAYOUTS)
@pytest.mark.parametrize(
    "asked",
    [ASKED, ASKED | {"private": True}, {"label": "event"}, {"predictors": PREDICTORS}, {}],
    ids=["survival", "private", "label", "prediction", "no question"],
)
def test_each_layout_gives_the_clean_table_and_says_what_was_decided(read, name, asked):
    content, decision = LAYOUTS[name]
    frame = read(content, name, **asked)
    assert_clean(frame)
    (sentence,) = frame.attrs["said"]
    assert decision in sentence


def test_nothing_is_said_of_a_clean_file(read):
    assert read(TEXT, **ASKED).attrs == {"left_out": [], "doubts": [], "unicode": True, "said": []}


@pytest.mark.parametrize("asked", [ASKED, {}])
def test_a_first_patient_with_no_number_is_not_the_header(read, asked):
    text = NAMED.to_csv().replace("Low,54.0,12.0,100.0,0.0", "Low,unknown,small,lost,no")
    frame = read(text, **asked)
    assert list(frame) == list(CLEAN)
    assert len(frame) == 4


@pytest.mark.parametrize(
    ("content", "asked"),
    [
        ("SECRET,timed,evens\nSECRET,5,1\n", ASKED),
        ("SECRET,time,SECRET\nSECRET,5,1\n", ASKED),
        (",sex,status\nSECRET,SECRET,death\nSECRET,f,alive\n", {"label": "death"}),
        ("SECRET,SECRET,death\nSECRET,f,alive\n", {"label": "death"}),
    ],
)
def test_a_private_error_quotes_no_cell(read, content, asked):
    with pytest.raises(DataError) as refusal:
        read(content, private=True, **asked)
    assert not any(cell in str(refusal.value).lower() for cell in ("secret", "timed"))
    assert "cohort.csv" in str(refusal.value)


def test_a_misspelled_column_gets_a_suggestion(read):
    with pytest.raises(DataError, match=r"evnt is missing.*Did you mean event"):
        read(TEXT, label="evnt")


@pytest.mark.parametrize("asked", [ASKED, {"predictors": PREDICTORS}])
def test_removing_a_row_changes_no_other(read, asked):
    header, *rows = TEXT.splitlines()
    rows = ["Low,unknown,unknown,lost,no", *rows, "Total,40,9,20,1"]
    whole = read("\n".join([header, *rows]), **asked).values.tolist()
    assert len(whole) == len(rows)
    for removed in range(len(rows)):
        rest = [header, *rows[:removed], *rows[removed + 1 :]]
        kept = read("\n".join(rest), **asked).values.tolist()
        assert kept == [*whole[:removed], *whole[removed + 1 :]]


@pytest.mark.parametrize("place", [1, 3, 5])
@pytest.mark.parametrize(
    ("row", "asked", "kind"),
    [
        ("Total,233,75,780,130", ASKED, "totals"),
        ("Average,58.25,18.75,195,0.5", ASKED, "totals"),
        (",years,mm,days,0/1", ASKED, "units"),
        (",(years),(mm),,", {"predictors": PREDICTORS}, "units"),
        ("Source: the registry,,,,", {"predictors": PREDICTORS}, "note"),
        ("Source: the registry, 2024", {"predictors": PREDICTORS}, "note"),
        ('"Age, in years,at entry"', {"predictors": PREDICTORS}, "note"),
        ("*estimated", ASKED, "note"),
    ],
)
def test_notes_units_and_totals_are_left_out_wherever_they_stand(read, place, row, asked, kind):
    lines = TEXT.splitlines()
    lines.insert(place, row)
    frame = read("\n".join(lines), **asked)
    assert_clean(frame)
    (problem,) = frame.attrs["left_out"]
    assert kind in problem.cause
    assert problem.lines == (place + 1,)
    assert place + 1 not in frame.index


def test_a_remark_below_and_beside_the_table_is_no_patient(read):
    content = workbook([*ROWS, [*[None] * 6, "checked"]])
    assert_clean(read(content, "cohort.xlsx", PREDICTORS))


def test_a_row_that_may_be_totals_is_kept_and_pointed_out(read):
    frame = read(TEXT + "Total,233,75,,\n", predictors=PREDICTORS)
    assert len(frame) == 5
    assert "row of totals" in frame.attrs["said"][0]


def test_a_patient_of_whom_little_is_known_is_kept(read):
    text = "patient_id,risk,age,size\nP1,,,\nP2,Very high,,\n,Low,,\nP4,Low,unknown,n/a\n"
    assert len(read(text, predictors=PREDICTORS)) == 4


def test_a_row_that_is_cut_short_is_no_note(read):
    with pytest.raises(DataError, match=r"line 6: .*fewer cells"):
        read(TEXT + "Very high,70", **ASKED)


@pytest.mark.parametrize("level", ["≥65", "≤5 µg", "é", "高", "Ã"])
def test_valid_utf8_is_utf8(read, level):
    rows = [f"{level if n % 2 else '<65'},{n},{n % 2}" for n in range(600)]
    frame = read("\n".join(["age,time,event", *rows]), **ASKED)
    assert set(frame.age) == {level, "<65"}
    assert frame.attrs["unicode"] and not frame.attrs["said"]


def test_windows_text_is_read_and_said(read):
    frame = read(TEXT.replace("Low", "Modéré").encode("cp1252"), **ASKED)
    assert frame.risk.iloc[0] == "Modéré"
    assert not frame.attrs["unicode"] and "Windows-1252" in frame.attrs["said"][0]


def test_merged_cells_are_filled_down(read):
    rows = [["site", "time", "event"], ["A", 1, 0], [None, 2, 1], [None, 3, 1], [None, 4, 0]]
    frame = read(workbook(rows, merged=["A2:A4"]), "cohort.xlsx", **ASKED)
    assert frame.site.tolist() == ["A", "A", "A", None]
    assert "merged" in frame.attrs["said"][0]


def test_two_sheets_that_answer_the_question_are_refused(read):
    with pytest.raises(DataError, match="several sheets"):
        read(workbook(ROWS, [row[1:] for row in ROWS[:3]]), "cohort.xlsx", **ASKED)


@pytest.mark.parametrize("name", ["cohort.csv", "cohort.parquet"])
def test_a_dash_stays_text(read, name):
    table = CLEAN.assign(her2=["+", "-", "", "NA"])
    content = table.to_parquet() if name.endswith("parquet") else table.to_csv(index=False)
    assert read(content, name, **ASKED).her2.tolist() == ["+", "-", None, None]


def test_an_unused_column_causes_no_refusal(read):
    lists = CLEAN.assign(codes=[[1], [2, 3], [], None]).to_parquet()
    assert_clean(read(lists, "a.parquet", ignore="codes", **ASKED).drop(columns="codes"))
    assert_clean(read(lists, "a.parquet", PREDICTORS).drop(columns="codes"))
    with pytest.raises(DataError, match="column codes: a list"):
        read(lists, "a.parquet", **ASKED)

    long_cell = '"' + "word\n" * 40_000 + '"'
    text = f"time;event;cost;note;note\n1.5;0;2,5;{long_cell};b\n2.5;1;1.234;a;b\n"
    frame = read(text, ignore=["cost", "note"], **ASKED)
    assert frame.time.tolist() == [1.5, 2.5]
    assert not frame.attrs["doubts"]


@pytest.mark.parametrize("ending", ["", "\nLow,1,2,3,0\n"])
def test_a_huge_line_is_refused(read, ending):
    with pytest.raises(DataError, match="line 6: the line is over the limit"):
        read(TEXT + "x" * 50_000_000 + ending, **ASKED)


def test_a_table_of_too_many_rows_is_refused_before_it_is_parsed(read):
    packed = gzip.compress(b"time,event\n") + gzip.compress(b"1,0\n" * 1_000_000) * 140
    with pytest.raises(DataError, match="limit of 20,000,000 rows"):
        read(packed, "cohort.csv.gz", **ASKED)


class ArrowStream:
    """A frame of an unknown library, which offers only the Arrow interface."""

    def __init__(self, frame):
        self.__arrow_c_stream__ = pl.from_pandas(frame).__arrow_c_stream__


@pytest.mark.parametrize(
    "convert", [pl.from_pandas, lambda frame: pl.from_pandas(frame).lazy(), pa.table, ArrowStream]
)
def test_frames_of_other_libraries_are_read_by_name(convert):
    table = CLEAN.astype({"risk": "category"}).assign(word="a", codes=[[1], [2], [], [3]])
    frame = given.as_frame(convert(table), Question(), PREDICTORS, None, False)
    assert_clean(frame[list(CLEAN)].astype({"risk": object}))
    assert given.is_table(convert(table))
    with pytest.raises(DataError, match="column codes holds lists"):
        given.as_frame(convert(table), Question(**ASKED), None, None, False)


def test_arrays_and_single_columns_are_not_tables():
    others = [np.ones((2, 2)), [[1]], CLEAN.age, pl.Series([1]), pa.chunked_array([[1]]), None]
    assert not any(map(given.is_table, others))


@pytest.mark.parametrize("cell", [[1, 2], {"a": 1}, {1}, np.ones(2)])
def test_a_collection_in_a_cell_is_refused_only_where_it_is_used(cell):
    table = CLEAN.assign(codes=pd.Series(["a", 1.0, cell, None], dtype=object))
    with pytest.raises(DataError, match="column codes holds lists"):
        given.as_frame(table, Question(**ASKED), None, None, False)
    frame = given.as_frame(table, Question(ignore=["codes"], **ASKED), None, None, False)
    assert_clean(frame.drop(columns="codes"))
    assert table.codes[0] == "a" and not table.attrs
