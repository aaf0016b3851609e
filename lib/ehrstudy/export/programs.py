"""An equation in R and in JavaScript. The functions that they call are in their templates."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

from ehrstudy.export.script import Script, Term


def r_string(text: str) -> str:
    """A string literal of R, in ASCII."""
    plain = (it if " " <= it <= "~" and it not in '"\\' else f"\\U{ord(it):08x}" for it in text)
    return f'"{"".join(plain)}"'


def js_literal(value: Any) -> str:
    """A literal of JavaScript, which cannot end the script element that it stands in."""
    return json.dumps(value).replace("<", "\\u003c")


@dataclass
class R(Script):
    """Every step is a vector, with an element for each row of ``patients``."""

    templates: ClassVar = {
        "any": "?({0})",
        "clip": "pmin(pmax({0}, {1}), {2})",
        "within": "ifelse({0} >= {1} & {0} <= {2}, {0}, NA)",
        "unless": "ifelse({0} %in% c({1}), NA_real_, {0})",
        "fill": "fill({0}, {1})",
        "missing": "is.na({0})",
        "power": "({0})^({1})",
        "start": "substr({0}, 1, {1})",
    }

    def _vector(self, texts: Any) -> str:
        return f"c({', '.join(map(r_string, texts))})"

    def number(self, column: str, unit: str) -> Term:
        return self.let("number", Term(f"number({r_string(column)}, {r_string(unit)})"))

    def word(self, column: str, folding: dict[str, str]) -> Term:
        replaced = f"{self._vector(folding)}, {self._vector(folding.values())}"
        return self.let("word", Term(f"word({r_string(column)}, {replaced})"))

    def diagnosis(self, column: str) -> Term:
        return self.let("code", Term(f"diagnosis({r_string(column)})"))

    def bucket(self, word: Term, letters: str) -> Term:
        return self.spelled(f"bucket({word.text})", word)

    def look_up(self, key: Term, table: dict[str, int]) -> Term:
        entries = f"{self._vector(table)}, c({self.listed(table.values())})"
        return self.spelled(f"look_up({key.text}, {entries})", key)

    def choose(self, position: Term, numbers: Sequence[Any]) -> Term:
        return self.spelled(f"c({self.listed(numbers)})[{position.text}]", position)

    def interpolate(self, x: Term, knots: Sequence[float], values: Sequence[float]) -> Term:
        points = f"c({self.listed(knots)}),\n    c({self.listed(values)})"
        return self.spelled(f"stats::approx({points}, {x.text}, rule = 2)$y", x)


@dataclass
class JavaScript(Script):
    """Every step is one patient's number, with NaN for a missing value, or her text."""

    templates: ClassVar = {
        "any": "Math.?({0})",
        "clip": "Math.min(Math.max({0}, {1}), {2})",
        "within": "({0} >= {1} && {0} <= {2} ? {0} : NaN)",
        "unless": "([{1}].includes({0}) ? NaN : {0})",
        "fill": "fill({0}, {1})",
        "missing": "Number.isNaN({0})",
        "power": "Math.pow({0}, {1})",
        "start": "{0}.slice(0, {1})",
    }

    def number(self, column: str, unit: str) -> Term:
        return self.let(
            "number", Term(f"number(patient, {js_literal(column)}, {js_literal(unit)})")
        )

    def word(self, column: str, folding: dict[str, str]) -> Term:
        pairs = js_literal(list(folding.items()))
        return self.let("word", Term(f"word(patient, {js_literal(column)}, {pairs})"))

    def diagnosis(self, column: str) -> Term:
        return self.let("code", Term(f"diagnosis(patient, {js_literal(column)})"))

    def bucket(self, word: Term, letters: str) -> Term:
        return self.spelled(f"bucket({word.text})", word)

    def look_up(self, key: Term, table: dict[str, int]) -> Term:
        entries = js_literal(list(table.items()))
        return self.spelled(f"(new Map({entries}).get({key.text}) ?? NaN)", key)

    def choose(self, position: Term, numbers: Sequence[Any]) -> Term:
        return self.spelled(f"[{self.listed(numbers)}][{position.text} - 1]", position)

    def interpolate(self, x: Term, knots: Sequence[float], values: Sequence[float]) -> Term:
        points = f"[{self.listed(knots)}],\n    [{self.listed(values)}]"
        return self.spelled(f"interpolate({x.text}, {points})", x)
