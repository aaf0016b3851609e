"""What a user can tell the readers that the files themselves do not say."""

import difflib
import os
from collections.abc import Iterable, Mapping
from dataclasses import KW_ONLY, dataclass, field
from datetime import date
from typing import Annotated, Literal

from pydantic import AfterValidator, BeforeValidator, Field

from ehrprep import catalogue
from ehrprep.catalogue import units
from ehrprep.files.ambiguous_formats import CellOptions
from ehrprep.records import Care


def _require(name: str, known: Iterable[str], what: str) -> None:
    """Refuse a name that is not among the ``known`` ones, and offer the nearest two."""
    known = list(known)
    if name not in known:
        nearest = " or ".join(difflib.get_close_matches(name, known, n=2, cutoff=0.5))
        hint = f"; did you mean {nearest}?" if nearest else ""
        raise ValueError(f"{name!r} is not {what}{hint}")


def _check_code_map(code_map: Mapping[str, str]) -> Mapping[str, str]:
    for target in code_map.values():
        name, _, unit = target.partition("@")
        _require(name, catalogue.names(), "a catalogue name")
        takes_any_unit = catalogue.table().unit[name] in ("", "fraction")
        if unit and not takes_any_unit and units.conversion(name, unit) is None:
            listed = catalogue.conversions()
            _require(unit, listed.unit[listed.name == name], f"a unit of {name}")
    return code_map


def _check_variables(variables: tuple[str, ...] | None) -> tuple[str, ...] | None:
    if variables is not None:
        measured = catalogue.of_kind(catalogue.names(), catalogue.MEASURED)
        for name in variables:
            _require(name, measured, "a vital or lab of the catalogue")
    return variables


def _path_as_text(path: object) -> object:
    return os.fspath(path) if isinstance(path, os.PathLike) else path


@dataclass(frozen=True)
class Options(CellOptions):
    """Settings for reading a folder. The defaults suit tidy files in standard codes.

    Each setting is also a parameter of the study, and the manual describes it in the table "Own".

    Raises:
        DataError: If a value is not valid. The message names the setting and the cause.
    """

    code_map: Annotated[
        Mapping[str, str],
        Field(
            description="Your local codes, each mapped to a name in the catalogue of variables, "
            "or to name@unit."
        ),
        AfterValidator(_check_code_map),
    ] = field(default_factory=dict)
    variables: Annotated[
        tuple[str, ...] | None,
        Field(
            min_length=1,
            description="The vital signs and laboratory tests that classifiers and private models "
            "use from your records. By default they use all that the format can hold.",
        ),
        AfterValidator(_check_variables),
    ] = None
    _: KW_ONLY
    period_basis: Annotated[
        Literal["years", "systems", "none"],
        Field(
            description="How to divide your records into periods of care: years, systems (CareVue "
            "and then MetaVision, in MIMIC-III), or none if the dates were shifted."
        ),
    ] = "years"
    deaths_linked_until: Annotated[
        date | None,
        Field(
            description="The last day covered by a register that reports deaths even after a "
            "patient's last contact, such as 2024-12-31."
        ),
    ] = None
    care: Annotated[
        Care | None,
        Field(
            description="What the mortality task predicts on your records: icu (death during the "
            "ICU stay) or visits (death within 36 months). The default is icu if more than 100 "
            "patients, or more than half of them, have an ICU stay."
        ),
    ] = None
    true_years: Annotated[
        str | None,
        Field(
            min_length=1,
            description="A table of the real years of MIMIC-III's admissions, with the columns "
            "hadm_id and year. Its path is relative to the data folder.",
        ),
        BeforeValidator(_path_as_text),
    ] = None
