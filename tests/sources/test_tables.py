"""Files as people save them give the clean result, or a message that names the cause."""

import gzip
import io
import re

import pandas as pd
import pytest

from ehrprep.files import delimited, tables
from ehrprep.formats import extract, folder
from ehrprep.problems import Unreadable
from tests.sources.workbooks import workbook

ISO = r"(\d{4})-(\d\d)-(\d\d)"


def frame(text):
    return pd.read_csv(io.StringIO(text), dtype=str)


def typed(text):
    table = frame(text)
    kinds = {"time": "datetime64[ns]", "birth_date": "datetime64[ms]", "value": float}
    return table.astype({name: kind for name, kind in kinds.items() if name in table})


def rows_of(text):
    table = typed(text)
    return [list(table), *table.values.tolist()]


def continental(text):
    text = re.sub(ISO, r"\3.\2.\1", text.replace(",", ";"))
    return text.replace("1.25", "1,25").replace("1250.5", "1.250,5")


SAVED = {
    "upper case and gzip": lambda n, t: (n.upper() + ".GZ", t.replace("patient_id", "PATIENT_ID")),
    "byte-order mark": lambda n, t: (n, "\ufeff" + t),
    "UTF-16": lambda n, t: (n, t.replace("\n", "\r\n").encode("utf-16")),
    "Windows-1252": lambda n, t: (n, t.replace("ug/L", "µg/L").encode("cp1252")),
    "workbook": lambda n, t: (n.replace("csv", "xlsx"), workbook([["Export"], [], *rows_of(t)])),
    "one shard": lambda n, t: (n.replace(".csv", "_000000000000.csv"), t),
    "windows line ends": lambda n, t: (n, t.replace("\n", "\r\n")),
    "mixed line ends": lambda n, t: (n, t.replace("\n", "\r\n", 2)),
    "title": lambda n, t: (n, "Export of patient_id lists\n\n" + t),
    "empty rows": lambda n, t: (n, t.replace("\np2", "\n\n  \n,,,,,\np2")),
    "stray spaces": lambda n, t: (n, t.replace(",", " , ")),
    "tabs": lambda n, t: (n.replace("csv", "tsv"), t.replace(",", "\t")),
    "semicolons and decimal commas": lambda n, t: (n, continental(t)),
    "month first": lambda n, t: (n, re.sub(ISO, r"\2/\3/\1", t)),
    "ISO with T": lambda n, t: (n, re.sub(r" (\d\d:\d\d:\d\d)", r"T\1.000Z", t)),
    "all quoted": lambda n, t: (n, frame(t).to_csv(index=False, quoting=1)),
    "NA for missing": lambda n, t: (n, frame(t).to_csv(index=False, na_rep="NA")),
    "repeated header": lambda n, t: (n, t + t.splitlines()[0]),
    "parquet of text": lambda n, t: (n.replace("csv", "parquet"), frame(t)),
    "typed parquet": lambda n, t: (n.replace("csv", "parquet"), typed(t)),
    "folder of parts": lambda n, t: (n.replace(".csv", "/part-0.csv"), t),
}


@pytest.mark.parametrize("how", SAVED)
def test_the_way_a_table_is_saved_changes_nothing(plain, read, how):
    saved = read(dict(SAVED[how](name, text) for name, text in plain.items()))
    assert (saved.fingerprint, saved.skipped) == (read(plain).fingerprint, ())


def test_numbered_shards_are_one_table_and_dated_copies_are_not(omop, read, problems):
    header, *rows = omop["measurement.csv"].splitlines(keepends=True)
    rest = omop.without("measurement.csv")
    shards = {f"measurement_{n:012}.csv": header + row for n, row in enumerate(rows)}
    assert read(rest | shards).fingerprint == read(omop).fingerprint
    assert "keep one" in problems(omop | shards)[0].cause
    assert "looks like" in problems(rest | {"measurement_2024.csv": header})[0].cause


def test_another_encoding_first_seen_far_down(plain, read):
    filler = ["p3,2020-01-21,lab,hdl,50,mg/dL,"] * 20_000
    text = plain.extended("events.csv", *filler, "p3,2020-01-21,medication,Sérum,,,")["events.csv"]
    records = read(plain | {"events.csv": text.encode("cp1252")})
    assert "sérum" in set(records.query("FROM events").code)


@pytest.mark.parametrize("name", ["mimic3", "mimic4", "omop"])
def test_in_the_other_formats_too(request, read, name):
    files = request.getfixturevalue(name)
    titled = {
        file.replace(".csv", ".CSV.gz"): "\ufeffTitle\n" + text for file, text in files.items()
    }
    assert read(titled).fingerprint == read(files).fingerprint


def test_stored_numbers_have_no_decimal_mark(plain, read):
    files = dict(SAVED["typed parquet"](name, text) for name, text in plain.items())
    assert read(files, decimal_mark="comma").fingerprint == read(plain).fingerprint


def test_parts_may_differ_in_format_and_column_order(plain, read):
    events = frame(plain["events.csv"])
    parts = {
        "events/0.parquet": events[:1],
        "events/1.parquet": events[1:2],
        "events/2.parquet": typed(plain["events.csv"])[2:4],
        "events/3.csv.gz": events.iloc[4:, ::-1].to_csv(index=False),
    }
    assert read(plain.without("events.csv") | parts).fingerprint == read(plain).fingerprint


def test_ambiguous_dates_are_refused_until_a_parameter_settles_them(plain, read, problems, day):
    files = plain | {"events.csv": "patient_id,time,kind,code\n007,01/02/2024,diagnosis,I10\n"}
    (problem,) = problems(files)
    assert (problem.file, problem.lines, problem.column) == ("events.csv", (2,), "time")
    assert "date_order" in problem.cause
    for order, date in (("day_first", "2024-02-01"), ("month_first", "2024-01-02")):
        assert read(files, date_order=order).query("FROM events").time.item() // 1 == day(date)


@pytest.mark.parametrize(("delimiter", "cell"), [(";", "1.234"), (";", "1,234"), (",", '"1,234"')])
def test_ambiguous_numbers_likewise(plain, read, problems, delimiter, cell):
    rows = "patient_id|time|kind|code|value\n007|2024-01-01|lab|x|".replace("|", delimiter)
    files = plain | {"events.csv": rows + cell}
    (problem,) = problems(files)
    assert "decimal_mark" in problem.cause
    value = read(files, decimal_mark="point").query("FROM events").value.item()
    assert value == pytest.approx(1.234 if "." in cell else 1234)


def test_spellings_that_contradict_each_other_or_the_parameter(plain, problems):
    files = plain.edited("events.csv", "2020-01-23", "23/01/2020")
    assert "date_order" in problems(files, date_order="month_first")[0].cause
    files = files.edited("events.csv", "2020-05-16", "05/16/2020")
    found = problems(files.edited("events.csv", ",128,", ',"12,8",'))
    assert {(problem.column, problem.lines) for problem in found} == {
        ("time", (7,)),
        ("value", (2,)),
    }


def test_afternoon_is_not_read_as_morning(plain, read):
    files = plain.edited("events.csv", "2020-01-23 14:05:00", "2020-01-23 02:05 PM")
    assert read(files).fingerprint == read(plain).fingerprint


def test_every_problem_at_once_with_its_line_and_never_its_value(plain, write, tmp_path):
    files = plain.extended("patients.csv", "", "p2,1990-01-21,SECRET,,,").extended(
        "events.csv",
        "",
        'p3,2020-01-21,medication,"two\nlines",,,',
        "p3,SECRET,diagnosis,I10,SECRET,,",
        "p3,2020-01-21,SECRET,hdl,1,,",
        "p3,2020-01-21,lab,hdl,1,5,SECRET,",
        "p3,2020-01-21,diagnosis,,1,,",
        "p3,2020-01-21,lab,SECRET,1,5,,SECRET",
    )
    files["stays.csv"] = "patient_id,start\np3,SECRET\n"
    with pytest.raises(Unreadable) as refusal:
        folder.read(write(files, "SECRET"), tmp_path / "work")
    assert {(p.file, p.lines, p.column) for p in refusal.value.problems} == {
        ("patients.csv", (3, 6), "patient_id"),
        ("events.csv", (9,), "code"),
        ("events.csv", (11,), "time"),
        ("events.csv", (12,), "kind"),
        ("events.csv", (13, 15), None),
        ("events.csv", (14,), "code"),
        ("stays.csv", (), "end"),
    }
    assert "SECRET" not in str(refusal.value)
    assert not list((tmp_path / "work").iterdir())


@pytest.mark.parametrize(
    ("name", "damage", "cause"),
    [
        ("events.csv.gz", lambda text: gzip.compress(text.encode())[:-4], "cut short"),
        ("events.csv.gz", lambda text: gzip.compress(text.encode() * 9999)[:-999], "cut short"),
        ("events.csv", lambda text: text.encode() + b"\x81\xff,,,,,,", "UTF-8"),
        ("events.xlsx", lambda text: workbook(rows_of(text))[:-30], "damaged"),
        ("events.xlsx", lambda text: workbook(rows_of(text), rows_of(text)), "several sheets"),
        ("events.csv", lambda text: text.replace("ICD9", '"ICD9', 1), "quote"),
        ("events.csv", lambda text: text[:-12], "fewer cells"),
        ("events.csv", lambda text: text.replace("1.25", "1,25"), "more or fewer cells"),
        ("events.parquet", lambda text: frame(text).assign(time=[[1]] * 6), "type"),
        ("events.csv", lambda text: "", "no header"),
        ("events.csv", lambda text: text.replace("system", "Value"), "two columns"),
        ("events.csv", lambda text: text.replace("8480-6", "8.48E+11"), "spreadsheet"),
        ("events.csv", lambda text: text + "x" * delimited.MAX_LINE, "limit"),
        ("events.csv", lambda text: text + "x" * 50_000_000, "limit"),
        ("events.parquet", lambda text: frame(text).to_parquet()[:-9], "damaged"),
        (
            "events.parquet",
            lambda text: b"PAR1" + b"\xff" * 40 + frame(text).to_parquet()[44:],
            "damaged",
        ),
    ],
)
def test_a_damaged_file_is_named_and_gives_no_cohort(plain, problems, name, damage, cause):
    (problem,) = problems(plain.without("events.csv") | {name: damage(plain["events.csv"])})
    assert problem.file == name
    assert cause in problem.cause


def test_a_quoted_comma_first_seen_far_down(mimic3, read):
    filler = ["3,212,2150-01-01 08:00:00,Sinus Tachy,,,"] * 110_216
    last = '3,211,2150-01-01 09:00:00,"77, regular",77,BPM,'
    records = read(mimic3.extended("CHARTEVENTS.csv", *filler, last))
    assert records.query("FROM events WHERE code = 'heart_rate'").value.tolist() == [77]


def test_two_copies_of_a_table_are_refused(plain, problems):
    (problem,) = problems(plain | {"EVENTS.csv.gz": plain["events.csv"]})
    assert "keep one" in problem.cause


@pytest.mark.parametrize(
    ("module", "limit"),
    [(tables, "MAX_TABLE_BYTES"), (tables, "MAX_COLUMNS"), (extract, "MAX_PATIENTS")],
)
def test_limits(plain, problems, monkeypatch, module, limit):
    monkeypatch.setattr(module, limit, 2)
    assert "over the limit" in problems(plain)[0].cause


@pytest.mark.parametrize("how", ["windows line ends", "typed parquet"])
def test_names_stay_text(plain, read, write, tmp_path, how):
    heading = 'it\'s_"a"_{x};*'
    quoted = heading.replace('"', '""')
    files = plain.edited("patients.csv", "ward", f'"{quoted}"')
    files = dict(SAVED[how](name, text) for name, text in files.items())
    write(plain.edited("events.csv", ",128,", ",99,"), "o'1 x=y")  # what a pattern would match
    records = folder.read(write(files, "o'[1]* x=?"), tmp_path / "it's [work]")
    assert records.patients[heading].tolist() == ["north", "south", "north"]
    everything = "FROM events ORDER BY ALL"
    assert records.query(everything).equals(read(plain).query(everything))


def test_files_are_left_alone_and_read_again_only_when_changed(plain, write, tmp_path):
    root, work = write(plain), tmp_path / "work"

    def state():
        return {path: (path.read_bytes(), path.stat().st_mtime_ns) for path in root.iterdir()}

    before, first = state(), folder.read(root, work)
    written = first.events.stat().st_mtime_ns
    assert folder.read(root, work).events.stat().st_mtime_ns == written
    assert state() == before
    assert work.stat().st_mode & 0o077 == 0
    (root / "events.csv").write_text(plain["events.csv"].replace(",128,", ",129,"))
    assert folder.read(root, work).fingerprint != first.fingerprint


@pytest.mark.parametrize("label", ["north", "north, upper"])
def test_spaces_before_an_opening_quote(read, plain, label):
    files = plain.edited("patients.csv", "White,,north", f'White,,   "{label}"')
    assert read(files).patients.ward[0] == label
