"""What to offer in place of a code that matches nothing."""

import difflib
from collections.abc import Mapping, Sequence

from ehrprep import catalogue
from ehrprep.errors import DataError
from ehrprep.question import WORDS

_SHOWN = 3


def refusal(absent: Sequence[str], common: Sequence[str], names: Mapping[str, str]) -> DataError:
    """The error for the ``absent`` codes, each with the nearest codes, catalogue names and words.

    Only the ``common`` codes of the records are offered, by their spelling or by their ``names``.
    """
    offers: dict[str, list[str]] = {}
    for code in (*sorted(WORDS), *catalogue.names(), *common):
        name = names.get(code)
        bare = code.partition(":")[2] if code.startswith(("drug:", "procedure:")) else None
        for spelling in filter(None, (code, bare, name)):
            offers.setdefault(spelling.lower(), []).append(f"{code} ({name})" if name else code)
    sentences = []
    for code in absent:
        typed = code.strip().lower().replace(".", "")
        close = difflib.get_close_matches(typed, offers, _SHOWN)
        close += sorted((each for each in offers if len(typed) > 3 and typed in each), key=len)
        found = [offer for each in close for offer in offers[each] if offer != code]
        hint = ", ".join(list(dict.fromkeys(found))[:_SHOWN])
        sentences.append(f"The code {code} matches nothing in these records.")
        sentences += [f"The nearest: {hint}."] * bool(hint)
    return DataError(" ".join(sentences))
