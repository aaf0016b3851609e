"""Dates and numbers, one cell at a time."""

import math
from datetime import datetime

import duckdb
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ehrprep.files import cells
from ehrprep.files.columns import NUMBER, RESULT, TIME

DB = duckdb.connect()
cells.install(DB)

MOMENTS = st.datetimes(datetime(1800, 1, 1), datetime(2250, 1, 1)).map(
    lambda moment: moment.replace(microsecond=0)
)


def reader(column):
    rows = "(SELECT ?::VARCHAR AS cell)"
    for step in column.steps("x", "cell", None):
        rows = (
            f"(SELECT *, {', '.join(f'{sql} AS {name}' for name, sql in step.items())} FROM {rows})"
        )
    return lambda text: DB.execute(f"SELECT x, x_2 FROM {rows}", [text]).fetchone()


read_number, read_result, read_time = map(reader, (NUMBER, RESULT, TIME))


def days(moment):
    return (moment - datetime(1970, 1, 1)).total_seconds() / 86400


@settings(deadline=None, max_examples=40)
@given(
    MOMENTS,
    st.sampled_from(["%Y-%m-%d", "%Y/%m/%d", "%Y%m%d", "%d %b %Y", "%B %d, %Y", "%d%b%Y"]),
    st.sampled_from([" %H:%M:%S", "T%H:%M:%SZ", " %I:%M:%S %p", ":%H:%M:%S", " %H:%M:%S.000"]),
)
def test_unambiguous_times_have_one_reading(moment, date, clock):
    assert read_time(moment.strftime(date + clock)) == (days(moment),) * 2


@settings(deadline=None, max_examples=40)
@given(MOMENTS, st.sampled_from("/.-"))
def test_each_order_of_day_and_month_is_its_own_reading(moment, mark):
    for side, order in enumerate(["%d/%m/%Y", "%m/%d/%Y"]):
        text = moment.strftime(order.replace("/", mark) + " %H:%M:%S")
        assert read_time(text)[side] == days(moment)


def test_zoned_times_become_utc():
    assert read_time("2020-01-01T01:30:00+05:30")[0] == days(datetime(2019, 12, 31, 20))
    assert read_time("2020-01-01 01:00-05")[0] == days(datetime(2020, 1, 1, 6))


@pytest.mark.parametrize(
    "text",
    ["45321", "45321.5", "1/2/24", "24-01-02", "2024", "2024-02-30", "2999-01-02", "2024-01",
     "2024-01-02 25:00", "2024-01-02 13:00 PM", "2024-01-02 10:00 EST", "epoch", "08:30"],
)  # fmt: skip
def test_impossible_and_incomplete_times_have_no_reading(text):
    assert all(map(math.isnan, read_time(text)))


@settings(deadline=None, max_examples=40)
@given(st.floats(-1e9, 1e9), st.sampled_from(["", ",", " ", "'", "\u00a0"]))
def test_numbers_survive_grouping_and_either_mark(number, group):
    text = f"{number:,.4f}".replace(",", group)
    assert read_number(text)[0] == float(f"{number:.4f}")
    assert read_number(text.translate(str.maketrans(".,", ",.")))[1] == float(f"{number:.4f}")


def test_full_width_digits():
    assert read_number("\uff11\uff12\uff0e\uff15")[0] == 12.5


def test_three_digits_after_a_mark_have_two_readings():
    assert read_number("1.234") == (1.234, 1234)
    assert read_number("1,234") == (1234, 1.234)
    assert math.isnan(read_number("0.234")[1])


@pytest.mark.parametrize(
    "text", ["inf", "1e999", "12 mg", "120/80", "1.2.3", "#DIV/0!", "1 2", ",", "1_2", "<"]
)
def test_other_text_is_not_a_number(text):
    assert all(map(math.isnan, read_result(text)))


def test_a_result_beyond_the_assay_is_its_limit():
    assert (read_result("<0.01")[0], read_result(">= 60")[0]) == (0.01, 60)
    assert math.isnan(read_number("<0.01")[0])
