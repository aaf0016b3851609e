"""Fixed buckets of words, which stand for the levels that a private fit cannot name."""

import zlib

from ehrprep.cohorts.values import MISSING

BUCKETS = 1024
PLAIN = (
    MISSING,
    *("no", "yes", "n", "y", "f", "m", "t", "female", "male", "negative", "positive", "none"),
    *("other", "unknown", "i", "ii", "iii", "iv", "a", "b", "c", "d", *map(str, range(10))),
)
"""Words that each have a `bucket` to themselves. Saved models depend on their order."""
_UNNAMED = "Unnamed "  # no level has a capital


def bucket(word: str) -> int:
    """A word's place among `BUCKETS`, whatever other words there are."""
    if word in PLAIN:
        return PLAIN.index(word)
    return len(PLAIN) + zlib.crc32(word.encode(errors="replace")) % (BUCKETS - len(PLAIN))


def unnamed(number: int) -> str:
    """The level of the words in a `bucket`."""
    return PLAIN[number] if number < len(PLAIN) else f"{_UNNAMED}{number}"


def is_unnamed(level: str) -> bool:
    """Whether a level is a `bucket` of words."""
    return level.startswith(_UNNAMED)
