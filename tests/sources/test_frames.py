"""One table of any columns gives the same frame however it was saved, or a message."""

import gzip
import re

import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ehrprep.errors import DataError
from ehrprep.files.frames import read_frame
from ehrprep.sources.options import Options
from tests.sources.workbooks import workbook

TEXT = """\
Patient ID,time,crp,smoker
007,12.5,<0.01,smoker
008,3,1.25,jamais fumé
009,40,NA,
010,7,1250.5,smoker
"""
CLEAN = pd.DataFrame(
    {
        "Patient ID": ["007", "008", "009", "010"],
        "time": [12.5, 3, 40, 7],
        "crp": ["<0.01", 1.25, None, 1250.5],
        "smoker": ["smoker", "jamais fumé", None, "smoker"],
    }
)
CONTINENTAL = re.sub(r"(?<!<0)\.", ",", TEXT.replace(",", ";"))
ROWS = [list(CLEAN), *CLEAN.values.tolist()]
SAVED = {
    "plain.csv": (TEXT, [2, 3, 4, 5]),
    "tabs.tsv": (TEXT.replace(",", "\t"), [2, 3, 4, 5]),
    "continental.csv": (CONTINENTAL.encode("cp1252"), [2, 3, 4, 5]),
    "unicode.txt": (TEXT.replace("\n", "\r\n").encode("utf-16"), [2, 3, 4, 5]),
    "packed.csv.gz": (gzip.compress(TEXT.encode()), [2, 3, 4, 5]),
    "title.csv": ("Cohort, site A\nMade in,2024,,\n\n" + TEXT, [5, 6, 7, 8]),
    "empty rows.csv": (TEXT.replace("\n008", "\n\n,,,\n \n008") + "\n\n", [2, 6, 7, 8]),
    "two headers.csv": (TEXT.replace("009", TEXT.split("\n")[0] + "\n009"), [2, 3, 5, 6]),
    "row names.csv": ("," + re.sub(r"\n0(\d\d)", r"\n\1,0\1", TEXT), [2, 3, 4, 5]),
    "line break.csv": (TEXT.replace("jamais fumé", '"\njamais fumé"'), [2, 3, 5, 6]),
    "last comma.csv": (TEXT.replace("\n", ",\n"), [2, 3, 4, 5]),
    "book.xlsx": (workbook([["Cohort"], [], *ROWS], [["Notes"]]), [4, 5, 6, 7]),
}


@pytest.fixture
def read(tmp_path):
    def read(content, name="cohort.csv", **options):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return read_frame(tmp_path / name, Options(**options))

    return read


@pytest.mark.parametrize("name", SAVED)
def test_the_way_it_is_saved_changes_only_the_lines(read, name):
    content, lines = SAVED[name]
    frame = read(content, name)
    pd.testing.assert_frame_equal(frame, CLEAN.set_axis(lines))
    assert frame.attrs["left_out"] == frame.attrs["doubts"] == []


@settings(max_examples=25, deadline=None, derandomize=True)
@given(
    st.lists(st.from_regex(r"-{0,2}[0-9]{0,4}\.?[0-9]{0,4}", fullmatch=True), min_size=1),
    st.sampled_from(["point", "comma", None]),
)
def test_plain_numbers_read_in_bulk_agree_with_those_read_one_by_one(tmp_path_factory, cells, mark):
    """A space after a cell takes it off the quick path, and means nothing else."""
    cells = [cell for cell in cells if not re.fullmatch(r"0\d{3,4}", cell)] or ["1"]
    file = tmp_path_factory.mktemp("plain") / "table.csv"
    file.write_text("row;quick;slow\n" + "".join(f"1;{cell};{cell} \n" for cell in cells))
    frame = read_frame(file, Options(decimal_mark=mark))
    pd.testing.assert_series_equal(frame.quick, frame.slow, check_names=False)


def test_a_code_keeps_its_leading_zeros(read):
    assert read("age,dx\n61,0389\n70,00845\n55,4280\n").dx.tolist() == ["0389", "00845", 4280]


def test_each_cell_is_a_number_or_a_word_whatever_its_column_holds(read):
    rows = [f"{'SECRET' if n == 7 else n},{'2b' if n % 3 else '01'},1_{n}" for n in range(30)]
    frame = read("\n".join(["K,stage,sample", *rows]))
    assert frame.K.tolist() == [*range(7), "SECRET", *range(8, 30)]
    assert (set(frame.stage), frame["sample"][2]) == ({1, "2b"}, "1_0")


def test_rows_of_units_and_totals_are_no_patients(read):
    frame = read(TEXT.replace("\n007", "\n,days,mg/L,\n007") + "Total,62.5,1251.76,\n")
    pd.testing.assert_frame_equal(frame, CLEAN.set_axis([3, 4, 5, 6]))
    assert [problem.lines for problem in frame.attrs["left_out"]] == [(7,), (2,)]


def test_an_ambiguous_number_needs_the_option(read):
    (doubt,) = read("a;b\n1;1.234\n").attrs["doubts"]
    assert re.search("line 2, column b: .*decimal_mark", str(doubt))
    assert read("a;b\n1;1.234\n", decimal_mark="comma").b.item() == 1234
    assert read("a,b\n1,1.234\n").b.item() == 1.234


def test_other_rows_put_a_number_in_doubt_and_never_change_it(read):
    many = read("a;b\n1;1.234\n" + "2,5;3\n" * 99)
    assert many.b[2] == 1.234 and many.attrs["doubts"]
    clean = read("a;b\n1;1,234\n2,5;3\n")
    assert clean.values.tolist() == [[1, 1.234], [2.5, 3]] and not clean.attrs["doubts"]
    frame = read("a;b\n1;1.234\n2,5;3,5\n")
    assert frame.values.tolist() == [[1, 1.234], [2.5, 3.5]] and frame.attrs["doubts"]
    assert "disagrees" in str(read("a;b\n1,5;2.5\n").attrs["doubts"][0])


def test_parquet_keeps_its_types(read):
    stored = pd.DataFrame(
        {"patient_id": [1, 2], "n": [1, 2], "b": [True, False], "c": pd.Categorical(["1", "2"])}
    )
    frame = read(stored.to_parquet(), "cohort.parquet").reset_index(drop=True)
    pd.testing.assert_frame_equal(frame, stored.assign(patient_id=["1", "2"]))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "no header"),
        ("1,2\n3,4\n", "no header"),
        ("a,b\n", "no rows"),
        ("a,b,A\n1,2,3\n", "column a: two columns"),
        ("a,b\n1,2\n\n1,2,5\n3,4\n", "line 4: .*more or fewer cells"),
        ("a,b\n1,2,5\n3,4,5\n", "lines 2, 3: .*more or fewer cells"),
        ('a,b\n1,2\n3,"x\n5,6\n', "line 3: a quote"),
    ],
)
def test_what_cannot_be_read_is_named(read, content, message):
    with pytest.raises(DataError, match=f"cohort.csv.*{message}"):
        read(content)


def test_a_file_that_is_not_there(tmp_path):
    with pytest.raises(DataError, match=r"cohort\.csv: .*No such file"):
        read_frame(tmp_path / "cohort.csv")
