"""An equation as a series of named steps. Each language says how it spells a few operations."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, NamedTuple

import numpy as np

_TERMS_A_BRACKET = 20  # databases limit how deep an expression may be


@dataclass(frozen=True)
class Term:
    """An expression's ``text``, and the names of the steps that it ``uses``.

    Arithmetic is spelled alike in all three languages, so it is done here.
    """

    text: str
    uses: frozenset[str] = frozenset()
    is_sum: bool = False
    __array_ufunc__ = None  # so that a NumPy number on the left leaves the operation to a term

    def _with(self, operator: str, other: Any) -> "Term":
        other = as_term(other)
        left = self.text if operator in "+-" else self.bracketed
        right = other.text if operator == "+" else other.bracketed
        if operator == "/" and " " in right:
            right = f"({other.text})"
        return Term(f"{left} {operator} {right}", self.uses | other.uses, operator in "+-")

    @property
    def bracketed(self) -> str:
        """The text, fit to be a factor."""
        return f"({self.text})" if self.is_sum else self.text

    def __add__(self, other: Any) -> "Term":
        return self._with("+", other)

    def __sub__(self, other: Any) -> "Term":
        return self._with("-", other)

    def __mul__(self, other: Any) -> "Term":
        return self._with("*", other)

    def __truediv__(self, other: Any) -> "Term":
        return self._with("/", other)

    def __rsub__(self, other: Any) -> "Term":
        return as_term(other) - self

    def __rmul__(self, other: Any) -> "Term":
        return as_term(other) * self


def as_term(value: Any) -> Term:
    """A term as it is, or a number. It gets an exponent, which makes it floating-point in SQL."""
    if isinstance(value, Term):
        return value
    text = str(value if isinstance(value, np.float32) else float(value)).removesuffix(".0")
    text = text if "e" in text else f"{text}e0"
    return Term(f"({text})" if text.startswith("-") else text)


def total(terms: Iterable[Any]) -> Term:
    """The sum of any number of terms, with one on each line."""
    parts = list(map(as_term, terms)) or [as_term(0)]
    if len(parts) > _TERMS_A_BRACKET:
        starts = range(0, len(parts), _TERMS_A_BRACKET)
        sums = (total(parts[start : start + _TERMS_A_BRACKET]) for start in starts)
        return total(Term(each.bracketed, each.uses) for each in sums)
    uses = frozenset().union(*(part.uses for part in parts))
    return Term(" +\n    ".join(part.text for part in parts), uses, True)


def weighted(weights: Iterable[Any], terms: Iterable[Term]) -> list[Term]:
    """Each of the ``terms`` times its weight, leaving out those whose weight is zero."""
    return [weight * term for weight, term in zip(weights, terms, strict=True) if weight]


class Step(NamedTuple):
    """A ``term`` that has a ``name``, and perhaps a ``comment``."""

    name: str
    term: Term
    comment: str


@dataclass
class Script(ABC):
    """The steps of an equation in one language. A missing value passes through any operation.

    Attributes:
        templates: The spelling of each operation of `call`.
    """

    templates: ClassVar[dict[str, str]]
    steps: list[Step] = field(default_factory=list)

    def let(self, stem: str, term: Any, comment: str = "") -> Term:
        """Give a term a name, so that it is computed once."""
        name = f"{stem}_{len(self.steps) + 1}"
        self.steps.append(Step(name, as_term(term), comment))
        return Term(name, frozenset([name]))

    def needed(self, results: Iterable[Term]) -> list[Step]:
        """The steps, in order, on which the ``results`` depend."""
        names, kept = set().union(*(result.uses for result in results)), []
        for step in reversed(self.steps):
            if step.name in names:
                kept.append(step)
                names |= step.term.uses
        return kept[::-1]

    def call(self, operation: str, *arguments: Any) -> Term:
        """One of these, or else a function of one number such as ``exp``.

        ``clip(x, low, high)``; ``within(x, low, high)``, which is otherwise missing;
        ``unless(x, listed codes)``, likewise; ``fill(x, default)``; ``missing(x)``, which is 0 or
        1; ``power(x, y)``; and ``start(text, length)``.
        """
        terms = [Term(str(it)) if type(it) is int else as_term(it) for it in arguments]
        template = self.templates.get(operation) or self.templates["any"].replace("?", operation)
        return self.spelled(template.format(*(term.text for term in terms)), *terms)

    @staticmethod
    def spelled(text: str, *parts: Term) -> Term:
        """A term of this ``text``, which is made of the ``parts``."""
        return Term(text, frozenset().union(*(part.uses for part in parts)))

    @staticmethod
    def listed(numbers: Iterable[Any]) -> str:
        """Numbers between commas."""
        return ", ".join(as_term(number).text.strip("()").removesuffix("e0") for number in numbers)

    @abstractmethod
    def number(self, column: str, unit: str) -> Term:
        """A column's cells as numbers. Words are missing values, and ``<5`` is 5."""

    @abstractmethod
    def word(self, column: str, folding: dict[str, str]) -> Term:
        """A column's cells as lower-case text, after some characters are replaced by ``folding``.

        A number has one spelling, and a missing value is the empty text.
        """

    @abstractmethod
    def diagnosis(self, column: str) -> Term:
        """The first of each cell's `diagnoses.lineage`, or the empty text."""

    @abstractmethod
    def bucket(self, word: Term, letters: str) -> Term:
        """A word's CRC-32 as `buckets.bucket` reduces it, in digits.

        A language that cannot read a character's bytes knows at least those of the ``letters``.
        """

    @abstractmethod
    def look_up(self, key: Term, table: dict[str, int]) -> Term:
        """The entry for a text, or a missing value if there is none."""

    @abstractmethod
    def choose(self, position: Term, numbers: Sequence[Any]) -> Term:
        """One of the ``numbers``, counted from 1."""

    @abstractmethod
    def interpolate(self, x: Term, knots: Sequence[float], values: Sequence[float]) -> Term:
        """Linear interpolation, which is constant beyond the first and last of several knots."""
