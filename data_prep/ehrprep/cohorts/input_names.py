"""What a cohort's variables and codes outside the catalogue mean, by the data's dictionaries."""

import re
from collections.abc import Iterable, Mapping

from ehrprep import catalogue

# The coding systems in which to look up a name that states none. "" holds whole MEDS codes.
_OF_VARIABLES = ("", "ITEM", "LOINC", "SNOMED")
_OF_DIAGNOSES = ("", "ICD9", "ICD10")
_OF_PROCEDURES = ("", "ICD9PROC", "ICD10PCS")


def input_names(
    concept_names: Mapping[str, str], variables: Iterable[str], codes: Iterable[str]
) -> dict[str, str]:
    """The description of each of the ``variables`` and ``codes`` that ``concept_names`` explain.

    An input is looked up by its name, and never by the other codes of a patient's row. A name with
    two meanings, as E895 has in ICD-9 and ICD-10, gets both, joined by "or".
    """
    catalogued = set(catalogue.names())
    described: dict[str, str] = {}
    for names, describe in ((variables, _variable), (codes, _code)):
        for name in names:
            if name not in catalogued and (description := describe(concept_names, name)):
                described[name] = _either([described.get(name), description])
    return described


def _variable(concept_names: Mapping[str, str], name: str) -> str:
    """The description of ``code`` or ``code [unit]``, which keeps the unit."""
    code, bracket, unit = name.partition(" [")
    description = _look_up(concept_names, code, _OF_VARIABLES)
    return f"{description}{bracket}{unit}" if description else ""


def _code(concept_names: Mapping[str, str], name: str) -> str:
    """The description of ``[kind:][SYSTEM:]code[=answer]``."""
    kind, _, rest = name.partition(":")
    code, _, answer = (rest if kind in catalogue.UNLISTED else name).partition("=")
    systems = _OF_PROCEDURES if kind == "procedure" else _OF_DIAGNOSES
    description = _look_up(concept_names, code, systems)
    if description and answer:
        return f"{description}: {concept_names.get(f'OMOP:{answer}', answer)}"
    return description


def _look_up(concept_names: Mapping[str, str], code: str, systems: Iterable[str]) -> str:
    """What a ``code`` means in the system that it states, or else in any of the ``systems``."""
    code = code.upper().replace(".", "")
    if concept := re.fullmatch(r"(?:.*:)?CONCEPT (\d+)", code):
        code = f"OMOP:{concept[1]}"
    if code in concept_names:
        return concept_names[code]
    return _either(concept_names.get(f"{system}:{code}") for system in systems)


def _either(descriptions: Iterable[str | None]) -> str:
    return " or ".join(dict.fromkeys(filter(None, descriptions)))
