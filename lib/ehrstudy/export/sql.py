"""An equation as one SELECT, in the SQL that SQLite, DuckDB and PostgreSQL have in common.

That has no regular expressions and no cast that tolerates words. So a cell is cast to text, and
tested by trimming characters off it.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from string import ascii_lowercase, printable
from typing import Any, ClassVar

from ehrprep.cohorts.buckets import BUCKETS, PLAIN
from ehrprep.errors import Unsupported
from ehrstudy.export.script import Script, Step, Term, as_term, total

_DIGITS = "0123456789"
_MOST_COLUMNS = 1600  # in one SELECT of PostgreSQL
_MOST_NESTED = 12  # calls, since the parser of SQLite has a small stack
_CRC = """\
{name}_bits (word, rest, crc, bits) AS (
  SELECT DISTINCT {word}, {word}, CAST(4294967295 AS BIGINT), 0 FROM {source}
  UNION ALL
  SELECT word,
    CASE WHEN bits = 0 THEN SUBSTR(rest, 2) ELSE rest END,
    CASE WHEN bits = 0 THEN (crc | bytes) - (crc & bytes)
      WHEN crc % 2 = 1 THEN ((crc >> 1) | 3988292384) - ((crc >> 1) & 3988292384)
      ELSE crc >> 1 END,
    CASE WHEN bits = 0 THEN width ELSE bits - 1 END
  FROM {name}_bits JOIN letters ON letter = SUBSTR(rest || ' ', 1, 1)
  WHERE rest <> '' OR bits > 0
),
{name}_done AS MATERIALIZED (SELECT word, crc FROM {name}_bits WHERE rest = '' AND bits = 0)"""


def quoted(text: str) -> str:
    """A string literal."""
    return "'" + text.replace("'", "''") + "'"


@dataclass
class Sql(Script):
    """Each depth of steps is one materialised common table expression.

    Attributes:
        faults: Terms that are 1 where a row cannot be read, which then gets no risk.
        hashed: For each step that is a bucket, the name of its word.
        letters: Those whose bytes the query must know.
    """

    templates: ClassVar = {
        "any": "?({0})",
        "log": "ln({0})",
        "clip": "CASE WHEN {0} < {1} THEN {1} WHEN {0} > {2} THEN {2} ELSE {0} END",
        "within": "CASE WHEN {0} BETWEEN {1} AND {2} THEN {0} END",
        "unless": "CASE WHEN {0} NOT IN ({1}) THEN {0} END",
        "fill": "COALESCE({0}, {1})",
        "missing": "CASE WHEN {0} IS NULL THEN 1 ELSE 0 END",
        "power": "power({0}, {1})",
        "start": "SUBSTR({0}, 1, {1})",
    }
    faults: list[Term] = field(default_factory=list)
    hashed: dict[str, str] = field(default_factory=dict)
    letters: set[str] = field(default_factory=set)

    def call(self, operation: str, *arguments: Any) -> Term:
        if operation == "clip" and " " in arguments[0].text:  # which would be written three times
            arguments = self.let("unclipped", arguments[0]), *arguments[1:]
        return super().call(operation, *arguments)

    def _step(self, stem: str, template: str, *parts: Term) -> Term:
        return self.let(stem, self.spelled(template.format(*(it.text for it in parts)), *parts))

    def _cell(self, column: str, folding: dict[str, str]) -> Term:
        name = column.replace('"', '""')
        cell = Term(f"COALESCE(CAST(patients.\"{name}\" AS TEXT), '')")
        for count, (character, plain) in enumerate(folding.items(), 1):
            cell = self.spelled(f"REPLACE({cell.text}, {quoted(character)}, {quoted(plain)})", cell)
            if count % _MOST_NESTED == 0:
                cell = self.let("cell", cell)
        return self._step("cell", "LOWER(TRIM({0}))", cell)

    def number(self, column: str, unit: str) -> Term:
        cell = self._cell(column, {})
        bare = f"REPLACE({cell.text}, {quoted(unit)}, '')" if unit else cell.text
        text = self.let("text", self.spelled(f"TRIM(LTRIM({bare}, '<>=≤≥ '))", cell))
        number = self._step(
            "number",
            "CASE WHEN {0} = 'true' THEN 1e0 WHEN {0} = 'false' THEN 0e0 "
            f"WHEN LTRIM({{0}}, '{_DIGITS}.+-e') = '' AND LTRIM({{0}}, '.+-e') <> '' "
            f"AND LTRIM(LTRIM({{0}}, '+-'), '{_DIGITS}.') || 'e' LIKE 'e%' "
            "THEN CAST({0} AS DOUBLE PRECISION) END",
            text,
        )
        digits = " OR ".join(f"{{1}} LIKE '%{digit}%'" for digit in _DIGITS)
        fault = f"CASE WHEN {{0}} IS NULL AND ({digits}) THEN 1 ELSE 0 END"
        self.faults.append(self._step("unreadable", fault, number, text))
        return number

    def word(self, column: str, folding: dict[str, str]) -> Term:
        short = self._step(
            "text",
            f"CASE WHEN LTRIM({{0}}, '-{_DIGITS}') LIKE '.%' AND LTRIM({{0}}, '-.') <> '' "
            f"AND LTRIM(SUBSTR(LTRIM({{0}}, '-{_DIGITS}'), 2), '{_DIGITS}') = '' "
            "THEN RTRIM(RTRIM({0}, '0'), '.') ELSE {0} END",
            self._cell(column, folding),
        )
        return self._step(
            "word",
            f"CASE WHEN LTRIM({{0}}, '.') = '' OR LTRIM({{0}}, '.{_DIGITS}') <> '' THEN {{0}} "
            "WHEN LTRIM({0}, '0') || '.' LIKE '.%' THEN '0' || LTRIM({0}, '0') "
            "ELSE LTRIM({0}, '0') END",
            short,
        )

    def diagnosis(self, column: str) -> Term:
        cell = self._cell(column, {})
        tail = self._step("tail", f"LTRIM({{0}}, '{_DIGITS}')", cell)
        head = self._step("head", "SUBSTR({0}, 1, LENGTH({0}) - LENGTH({1}))", cell, tail)
        digits = self._step(
            "digits",
            "SUBSTR('00', 1, CASE WHEN LENGTH({0}) < 3 THEN 3 - LENGTH({0}) ELSE 0 END) || {0} "
            "|| SUBSTR({1}, 2)",
            head,
            tail,
        )
        return self._step(
            "code",
            "CASE WHEN LENGTH({1}) BETWEEN 1 AND 5 AND {2} || '.' LIKE '.%' AND LENGTH({2}) < 4 "
            f"AND LTRIM({{3}}, '{_DIGITS}') = '' "
            "THEN SUBSTR({3}, 1, 3) || RTRIM(SUBSTR({3}, 4), '0') "
            f"WHEN LENGTH({{0}}) BETWEEN 3 AND 9 AND LTRIM(SUBSTR({{0}}, 2, 2), '{_DIGITS}') = '' "
            f"AND LTRIM(SUBSTR({{0}}, 1, 1), '{ascii_lowercase}') = '' "
            f"AND LTRIM({{0}}, '.{_DIGITS}{ascii_lowercase}') = '' "
            "THEN REPLACE({0}, '.', '') ELSE '' END",
            *(cell, head, tail, digits),
        )

    def bucket(self, word: Term, letters: str) -> Term:
        self.letters |= {*printable[:95].lower(), *filter(str.isprintable, letters)}
        name = f"bucket_{len(self.steps) + 1}"
        place = f"{len(PLAIN)} + (4294967295 - crc) % {BUCKETS - len(PLAIN)}"
        query = f"(SELECT CAST({place} AS TEXT) FROM {name}_done WHERE word = {{0}})"
        bucket = self._step("bucket", query, word)
        self.hashed[bucket.text] = word.text
        self.faults.append(self.call("missing", bucket))
        return bucket

    def look_up(self, key: Term, table: dict[str, int]) -> Term:
        cases = " ".join(f"WHEN {quoted(word)} THEN {number}" for word, number in table.items())
        return self.spelled(f"CASE {key.text} {cases} END" if table else "NULL", key)

    def choose(self, position: Term, numbers: Sequence[Any]) -> Term:
        cases = (f"WHEN {n} THEN {as_term(number).text}" for n, number in enumerate(numbers, 1))
        chosen = f"CASE {position.text} {' '.join(cases)} END"
        return self.spelled(f"CAST({chosen} AS DOUBLE PRECISION)", position)

    def interpolate(self, x: Term, knots: Sequence[float], values: Sequence[float]) -> Term:
        cases = [f"WHEN {x.text} < {as_term(knots[0]).text} THEN {as_term(values[0]).text}"]
        for (left, low), (right, high) in pairwise(zip(knots, values, strict=True)):
            line = (x - left) * ((high - low) / (right - left)) + low
            cases.append(f"WHEN {x.text} < {as_term(right).text} THEN {line.text}")
        lines = "\n    ".join(cases)
        return self.spelled(f"CASE {lines}\n    ELSE {as_term(values[-1]).text} END", x)

    def query(self, risks: dict[str, Term]) -> str:
        """The SELECT of the ``risks``, by the names of their columns, in the table's row order."""
        faults = self.let("faults", total(self.faults), "A row with any of these gets no risk.")
        steps = self.needed([faults, *risks.values()])
        tables = list(self._tables(steps, self.spelled("", faults, *risks.values()).uses))
        if self.letters:
            rows = ", ".join(
                f"({quoted(it)}, {int.from_bytes(it.encode(), 'little')}, {8 * len(it.encode())})"
                for it in sorted(self.letters)
            )
            tables.insert(0, f"letters (letter, bytes, width) AS MATERIALIZED (VALUES {rows})")
        results = ",\n".join(
            f'  CASE WHEN {faults.text} = 0 THEN {risk.text} END AS "{name}"'
            for name, risk in risks.items()
        )
        last = sum(table.startswith("stage_") for table in tables)
        joined = ",\n".join(tables)
        return (
            f"WITH RECURSIVE {joined}\nSELECT\n{results}\nFROM stage_{last}\nORDER BY row_order;\n"
        )

    def _tables(self, steps: list[Step], results: frozenset[str]) -> Iterator[str]:
        """Each step is in the first stage that it can be, and is carried on while it is needed."""
        depth: dict[str, int] = {}
        for step in steps:
            depth[step.name] = 1 + max((depth[name] for name in step.term.uses), default=0)
        source = "patients"
        for stage in range(1, max(depth.values()) + 1):
            later = results.union(*(it.term.uses for it in steps if depth[it.name] > stage))
            carried = [name for name in depth if name in later and depth[name] < stage]
            own = [step for step in steps if depth[step.name] == stage]
            if len(carried) + len(own) > _MOST_COLUMNS:
                raise Unsupported("The model has too many inputs for a query. Export it to .R.")
            for step in own:
                if step.name in self.hashed:
                    yield _CRC.format(name=step.name, word=self.hashed[step.name], source=source)
            order = "ROW_NUMBER() OVER () AS row_order" if stage == 1 else "row_order"
            columns = [", ".join([order, *carried])]
            for name, term, comment in own:
                columns.append((f"-- {comment}\n  " if comment else "") + f"{term.text} AS {name}")
            listed = ",\n  ".join(columns)
            yield f"stage_{stage} AS MATERIALIZED (SELECT {listed}\nFROM {source})"
            source = f"stage_{stage}"
