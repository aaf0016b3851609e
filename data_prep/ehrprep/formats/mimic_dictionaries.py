"""MIMIC's dictionaries, which say what its item numbers and ICD codes mean."""

from dataclasses import replace

import duckdb

from ehrprep.files.columns import TEXT, Column
from ehrprep.formats.extract import CODES_IN_USE, Folder
from ehrprep.problems import Findings

_ITEM = {"itemid": TEXT.or_blank, "label": TEXT.or_blank}
# MIMIC-III has icd9_code, and MIMIC-IV has icd_code and icd_version.
_ICD = {
    "icd9_code": TEXT.optional,
    "icd_code": TEXT.optional,
    "icd_version": TEXT.optional,
    "long_title": TEXT.or_blank,
}
_ICD_CODE = "coalesce(icd_code, icd9_code)"
_IS_ICD10 = "starts_with(icd_version, '10')"
_ITEM_NUMBER = "try_cast(itemid AS BIGINT)::TEXT"
# For each table: its columns, and SQL for a row's coding system, code and name.
_DICTIONARIES = {
    "d_labitems": (
        _ITEM | {"fluid": TEXT.optional},
        f"'ITEM', {_ITEM_NUMBER}, label || coalesce(' (' || lower(fluid) || ')', '')",
    ),
    "d_items": (_ITEM, f"'ITEM', {_ITEM_NUMBER}, label"),
    "d_icd_diagnoses": (_ICD, f"if({_IS_ICD10}, 'ICD10', 'ICD9'), {_ICD_CODE}, long_title"),
    "d_icd_procedures": (_ICD, f"if({_IS_ICD10}, 'ICD10PCS', 'ICD9PROC'), {_ICD_CODE}, long_title"),
}
TABLES = tuple(_DICTIONARIES)


def concept_names(folder: Folder) -> str | None:
    """Load the dictionaries that are there, and return the query for `Extract.concept_names`."""
    queries = [
        f"SELECT {entry} FROM {table}"
        for table, (columns, entry) in _DICTIONARIES.items()
        if folder.has(table) and _load(folder, table, columns)
    ]
    if not queries:
        return None
    return f"""SELECT alias_of(system, code), name
        FROM ({" UNION ALL ".join(queries)}) AS entries(system, code, name)
        WHERE tidy_code(code) IN ({CODES_IN_USE})"""


def _load(folder: Folder, table: str, columns: dict[str, Column]) -> bool:
    """Load a dictionary, and say whether it is sound. No result needs it, so a fault is a note."""
    apart = replace(folder, findings=Findings())
    try:
        apart.load(table, columns)
        is_sound = not apart.findings.problems
    except (OSError, duckdb.InvalidInputException):
        is_sound = False
    if not is_sound:
        folder.findings.notes.append(
            f"The table {table} cannot be read, so its codes are shown without their names."
        )
    return is_sound
