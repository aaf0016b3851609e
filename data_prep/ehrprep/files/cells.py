"""Dates and numbers as people spell them, read by the SQL macros that `install` creates.

A cell such as 01/02/2024 or 1.234 has two readings, so both are taken, and the table as a whole
decides between them. A reading that is impossible is NaN. SQL reads every number and the common
shapes of dates, and asks `read_time` about the other dates.
"""

import calendar
import math
import re
from datetime import date
from functools import lru_cache

import duckdb

Readings = tuple[float, float]

UNREADABLE = (math.nan, math.nan)
MISSING = ("", "NA", "N/A", "#N/A", "NAN", "NAT", "NULL", "NONE", "\\N", ".", "-")
GAPS = tuple(word for word in MISSING if word != "NONE")
"""The words for a missing value in a categorical column, where None is a category, as of pain."""
# Wide enough for MIMIC's shifted dates; narrow enough to catch slips and two-digit years.
FIRST_YEAR = 1750
LAST_YEAR = 2299

_EPOCH = date(1970, 1, 1).toordinal()
_MONTHS = {
    name.upper(): number
    for names in (calendar.month_name, calendar.month_abbr)
    for number, name in enumerate(names)
    if name
} | {"SEPT": 9}
_CLOCK = re.compile(
    r"(?:[T:]|,? +)(\d\d?):([0-5]\d)(?::([0-5]\d(?:[.,]\d+)?))? *([AP]M)?"
    r" *(?:Z|UTC|([+-])(\d\d):?(\d\d)?)?$"
)
_DAY = re.compile(r"(\d+|[A-Z]+)[-/., ]*(\d+|[A-Z]+)[-/., ]*(\d+)")
_GROUP_MARKS = "\\s\u00a0\u2009\u202f''\u2019"  # spaces and apostrophes between groups of digits
_MISSING_SQL = ", ".join(f"'{word}'" for word in MISSING)
_NARROW = "0123456789.,-"
_WIDE = "".join(chr(ord(mark) + 0xFEE0) for mark in _NARROW)  # as East Asian keyboards type them
_LIMIT = "(?:[<>]=?|[\u2264\u2265]) *"
_FORMATS = """CASE WHEN NOT contains(t, ':') THEN try_strptime(t, '{0}')
    WHEN suffix(t, 'M') THEN try_strptime(t, ['{0} %I:%M:%S %p', '{0} %I:%M %p'])
    WHEN t LIKE '%:%:%' THEN try_strptime(t, '{0} %H:%M:%S')
    ELSE try_strptime(t, '{0} %H:%M') END"""

# DuckDB's casts are lenient (they ignore PM and zones, and take 1_000), so only exact shapes
# reach them. The cheap tests come first.
_MACROS = rf"""
CREATE MACRO trimmed(t) AS CASE WHEN t = '' THEN NULL
    WHEN t < '!' AND t LIKE '  %"' THEN nullif(trim(t, ' "'), '')
    WHEN t < '!' OR suffix(t, ' ') OR suffix(t, chr(160)) OR (t >= chr(160) AND t < chr(161))
    THEN nullif(trim(t, ' ' || chr(9) || chr(10) || chr(13) || chr(160)), '') ELSE t END;
CREATE MACRO column_name(t) AS
    regexp_replace(lower(trim(t, ' "' || chr(65279))), '[\s-]+', '_', 'g');
CREATE MACRO is_missing(t) AS CASE WHEN t IS NULL THEN true WHEN strlen(t) > 4 THEN false
    ELSE list_contains([{_MISSING_SQL}], upper(t)) END;

CREATE MACRO plain_number(t) AS CASE WHEN t = '' OR t >= ':' OR contains(t, '_') THEN NULL
    WHEN contains(t, ',') THEN try_cast(replace(t, ',', '.') AS DOUBLE)
    ELSE try_cast(t AS DOUBLE) END;
CREATE MACRO narrow(t) AS
    CASE WHEN t > '~' THEN translate(t, '{_WIDE}', '{_NARROW}') ELSE t END;
CREATE MACRO finite(x) AS CASE WHEN isfinite(x) THEN x ELSE 'nan'::DOUBLE END;
CREATE MACRO read_number(cell, plain, t, mark, other, limits) AS CASE
    WHEN isfinite(plain) THEN CASE WHEN NOT contains(cell, other) THEN plain
        WHEN strlen(cell) - strpos(cell, other) < 3 OR abs(plain) < 1 OR abs(plain) >= 1000
        THEN 'nan'::DOUBLE
        WHEN regexp_matches(cell, '[.,]\d\d\d\s*$') THEN round(plain * 1000) ELSE 'nan'::DOUBLE END
    WHEN is_missing(t) THEN NULL
    WHEN t >= 'A' AND t < '~' THEN 'nan'::DOUBLE
    WHEN regexp_full_match(t, if(limits, '({_LIMIT})?', '') || '[+\x{{2212}}-]?([1-9]\d?\d?(['
        || other || '{_GROUP_MARKS}]\d\d\d)+|\d*)([' || mark || ']\d*)?([eE][+-]?\d+)?')
    THEN finite(try_cast(translate(
        regexp_replace(t, '^{_LIMIT}|[' || other || '{_GROUP_MARKS}]', '', 'g'),
        ',' || chr(8722), '.-') AS DOUBLE))
    ELSE 'nan'::DOUBLE END;

CREATE MACRO iso_time(t) AS CASE WHEN t LIKE '____-__-__ __:__:__' OR t LIKE '____-__-__'
    OR (strpos(t, '-') = 5
        AND regexp_full_match(t, '\d{{4}}-..-..[T ]\d\d:\d\d(:\d\d(\.\d+)?)?Z?'))
    THEN try_cast(t AS TIMESTAMP) END;
CREATE MACRO slashed(t) AS CASE WHEN t IS NULL OR t >= ':' THEN NULL
    WHEN contains(t, '.') THEN replace(t, '.', '/') ELSE replace(t, '-', '/') END;
CREATE MACRO day_first(t) AS {_FORMATS.format("%d/%m/%Y")};
CREATE MACRO month_first(t) AS {_FORMATS.format("%m/%d/%Y")};
CREATE MACRO days(stamp) AS epoch_us(stamp) / 864e8;
CREATE MACRO is_likely(stamp) AS
    stamp >= TIMESTAMP '{FIRST_YEAR}-01-01' AND stamp < TIMESTAMP '{LAST_YEAR + 1}-01-01';
CREATE MACRO swapped(stamp) AS CASE WHEN day(stamp) > 12 THEN 'nan'::DOUBLE ELSE days(stamp
    + to_days((make_date(year(stamp), day(stamp), month(stamp)) - stamp::DATE)::INTEGER)) END;
"""


def install(db: duckdb.DuckDBPyConnection) -> None:
    """Create the macros, and the function ``read_time(text, side)``."""
    db.execute(f"SET TimeZone = 'UTC'; {_MACROS}")
    # A result of NaN would reach DuckDB as NULL, so it travels as text.
    text, number = duckdb.sqltype("VARCHAR"), duckdb.sqltype("INTEGER")
    db.create_function("read_time", lambda t, side: repr(read_time(t)[side]), [text, number], text)


@lru_cache(maxsize=2**16)
def read_time(text: str) -> Readings:
    """Days since 1970 if the day comes first, and if the month does. Zoned times become UTC.

    A date that stands for "not yet", such as 9999-12-31, is infinite.
    """
    text = " ".join(text.upper().split())
    seconds = 0.0
    if clock := _CLOCK.search(text):
        hour, minute, second, half, sign, zone_hours, zone_minutes = clock.groups()
        if int(hour) > (12 if half else 23):
            return UNREADABLE
        hours = int(hour)
        if half:
            hours = hours % 12 + (12 if half == "PM" else 0)
        seconds = 3600 * hours + 60 * int(minute) + float((second or "0").replace(",", "."))
        if sign:
            seconds -= int(sign + "1") * (3600 * int(zone_hours) + 60 * int(zone_minutes or 0))
        text = text[: clock.start()]
    day_first, month_first = _read_day(text)
    return (day_first * 86400 + seconds) / 86400, (month_first * 86400 + seconds) / 86400


@lru_cache(maxsize=2**16)
def _read_day(text: str) -> Readings:
    if text.isdecimal():
        return _unambiguous(text[:4], text[4:6], text[6:]) if len(text) == 8 else UNREADABLE
    parts = re.findall(r"\d+|[A-Z]+", text)
    if len(parts) != 3 or not _DAY.fullmatch(text):
        return UNREADABLE
    first, second, third = parts
    if first.isdecimal() and len(first) == 4:
        return _unambiguous(first, second, third)
    if first in _MONTHS:
        return _unambiguous(third, first, second)
    if second in _MONTHS:
        return _unambiguous(third, second, first)
    return _day(third, second, first), _day(third, first, second)


def _unambiguous(year: str, month: str, day: str) -> Readings:
    days = _day(year, month, day)
    return days, days


def _day(year: str, month: str, day: str) -> float:
    """Return days since 1970: NaN if the date is impossible, and infinity for "not yet"."""
    try:
        parsed = date(int(year), _MONTHS.get(month) or int(month), int(day))
    except (ValueError, OverflowError):
        return math.nan
    if parsed.year == 9999 or (parsed.year > LAST_YEAR and (parsed.month, parsed.day) == (12, 31)):
        return math.inf
    return parsed.toordinal() - _EPOCH if FIRST_YEAR <= parsed.year <= LAST_YEAR else math.nan
