"""Converting a unit, in UCUM or as laboratories write it, into a variable's catalogue unit.

The catalogue lists the units that need clinical knowledge, such as mmol/L for cholesterol. Any
unit of the same dimension as a listed one follows by arithmetic. Letter case is ignored, because
exports do not keep it.
"""

import re
import unicodedata
from collections import Counter
from functools import cache
from typing import NamedTuple

from ehrprep import catalogue


class Conversion(NamedTuple):
    """Catalogue value = value * ``factor`` + ``shift``."""

    factor: float
    shift: float


class _Size(NamedTuple):
    """``scale`` times the base units in ``dimension``. Nothing cancels: L/L is not mol/mol."""

    scale: float
    dimension: frozenset[tuple[tuple[str, bool], int]]


_PREFIXES = {
    "": 1,
    "k": 1e3,
    "d": 0.1,
    "c": 0.01,
    "m": 1e-3,
    "u": 1e-6,
    "mc": 1e-6,
    "n": 1e-9,
    "p": 1e-12,
    "f": 1e-15,
}
# Spellings, and what they are: so many of a base unit, raised to a power.
_METRIC = {
    "g gm": (1, "g", 1),
    "m": (1, "m", 1),
    "l": (1e-3, "m", 3),
    "mol": (1, "mol", 1),
    "eq": (1, "eq", 1),
    "s": (1, "s", 1),
    "u iu": (1, "u", 1),
    "kat": (6e7, "u", 1),
    "pa": (1, "pa", 1),
    "bar": (1e5, "pa", 1),
    "mhg": (133_322, "pa", 1),
    "mh2o": (9806.65, "pa", 1),
}
_OTHER = {
    "lb lbs lb_av lb_us pound pounds": (453.59237, "g", 1),
    "oz oz_av ounce ounces": (28.349523, "g", 1),
    "stone_av": (6350.29318, "g", 1),
    "kgs kilogram kilograms": (1e3, "g", 1),
    "in in_i in_us in_br inch inches": (0.0254, "m", 1),
    "ft_i ft_us ft_br": (0.3048, "m", 1),
    "cc": (1e-6, "m", 3),
    "cumm cmm": (1e-9, "m", 3),
    "liter liters litre litres": (1e-3, "m", 3),
    "sec second seconds": (1, "s", 1),
    "min minute": (60, "s", 1),
    "h hr": (3600, "s", 1),
    "unit units": (1, "u", 1),
    "torr": (133.322, "pa", 1),
    "dyn dyne dynes": (1, "dyn", 1),
    "hpf": (1, "hpf", 1),
    "bsa": (1, "bsa", 1),
    "% percent": (0.01, "", 0),
    "k thou thousand": (1e3, "", 0),
    "mil mill million": (1e6, "", 0),
    "# cell cells count counts beats breaths insp fraction ratio": (1, "", 0),
}
_ATOMS = {
    prefix + word: (multiple * scale, base, power)
    for words, (scale, base, power) in _METRIC.items()
    for word in words.split()
    for prefix, multiple in _PREFIXES.items()
} | {word: atom for words, atom in _OTHER.items() for word in words.split()}
_REWRITES = (
    (r"^\{(fraction|ratio)\}$", r"\1"),
    (r"\{?(1[.,]73[._]?m\^?2|173\.10\*-2\.m2)\}?", "bsa"),  # a standard body surface
    (r"\{[^}]*\}|[\[\]()]", ""),  # UCUM's annotations carry no meaning
    (r"^wood'u$", "80.dyn.s/cm5"),
    (r"g%$", "g/dl"),
    (r"^[x\u00d7*](?=10)", ""),
    (r"10(\*\*?|\^|e)(?=-?\d)", "10e"),
    (r"\^", ""),
)
# One factor of a unit: an optional power of ten or whole number, and then an atom and its exponent.
_TERM = re.compile(r"(?:10e(-?\d\d?)|([1-9]\d{0,8}))?(?:(\D+|\D+2o)(-?[1-9])?)?")


def _key(unit: str) -> str:
    """Normalise a unit's spelling to lower case, with no spaces, superscripts or micro signs."""
    raised = re.sub("(?<=10)(?=[\u00b2\u00b3\u00b9\u2070-\u2079])", "^", unit)
    return "".join(unicodedata.normalize("NFKC", raised).lower().replace("\u03bc", "u").split())


def _size(unit: str) -> _Size | None:
    """What a unit measures, or None if it cannot be read. All that follows a slash divides."""
    text = _key(unit)
    for pattern, replacement in _REWRITES:
        text = re.sub(pattern, replacement, text)
    # A point between digits may be a decimal one, and 10*-3/uL is a slip for 10*3/uL.
    if not text.strip("/.*") or re.search(r"\d\.\d|^10e-\d+/", text):
        return None
    scale = 1.0
    dimension: Counter[tuple[str, bool]] = Counter()
    for position, part in enumerate(text.split("/")):
        sign = -1 if position else 1
        for term in re.split(r"[.*]", part):
            match = _TERM.fullmatch(term)
            if not match:
                return None
            power_of_ten, multiple, atom, raised_to = match.groups()
            if atom and atom not in _ATOMS:
                return None
            size, base, power = _ATOMS[atom or "#"]
            exponent = sign * int(raised_to or 1)
            scale *= (10.0 ** int(power_of_ten or 0) * int(multiple or 1)) ** sign * size**exponent
            dimension[base, exponent > 0] += abs(exponent) * power
    return _Size(scale, frozenset((+dimension).items()))


@cache
def _listed() -> dict[str, dict[str, Conversion]]:
    """Return the catalogue's conversions, by variable and then by `_key` of the unit."""
    listed: dict[str, dict[str, Conversion]] = {}
    for name, unit, factor, shift in catalogue.conversions().itertuples(index=False):
        listed.setdefault(name, {}).setdefault(_key(unit), Conversion(factor, shift))
    return listed


def conversion(name: str, unit: str) -> Conversion | None:
    """How to convert the variable ``name`` from ``unit``; None if that is no unit of it."""
    listed = _listed().get(name, {})
    if _key(unit) in listed:
        return listed[_key(unit)]
    if given := _size(unit):
        for other, (factor, shift) in listed.items():
            size = _size(other)
            if size and size.dimension == given.dimension and not _is_shorthand(other, name):
                return Conversion(float(f"{factor * given.scale / size.scale:.12g}"), shift)
    return None


def _is_shorthand(unit: str, name: str) -> bool:
    """Whether a listed unit only looks like UCUM: K for kelvin, or G/L for 10*9/L of cells."""
    return unit == "k" or (unit == "g/l" and "10*9/l" in _listed()[name])
