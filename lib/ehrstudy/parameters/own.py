"""Parameters for reading a user's own records."""

import difflib
from collections.abc import Iterable
from datetime import date

from pydantic import Field, field_validator

from ehrprep import catalogue
from ehrprep.catalogue import units
from ehrprep.records import Care
from ehrprep.sources.options import DateOrder, DecimalMark, Options, Periods
from ehrstudy.parameters.sections import Section


class Own(Section):
    """What the files in ``data`` cannot say for themselves."""

    code_map: dict[str, str] = Field(
        {}, description="Local codes, each mapped to a catalogue name or to name@unit."
    )
    variables: list[str] | None = Field(
        None,
        min_length=1,
        description="Vitals and labs that classifiers and private fits use on your records; "
        "by default, all that the format can hold.",
    )
    date_order: DateOrder | None = Field(
        None, description="How to read 01/02/2024: day_first or month_first."
    )
    decimal_mark: DecimalMark | None = Field(None, description="How to read 1.234: point or comma.")
    period_basis: Periods = Field(
        "years",
        description="Periods of care in your records: years, systems (MIMIC-III's CareVue and "
        "then MetaVision), or none if the dates are shifted.",
    )
    deaths_linked_until: date | None = Field(
        None,
        description="The last day on which any patient's death would be on your records, even "
        "after their last contact; as 2024-12-31.",
    )
    care: Care | None = Field(
        None,
        description="What mortality means on your records: icu (death in the stay) or visits "
        "(within 36 months). By default icu, given over 100 patients with stays or a majority.",
    )
    true_years: str | None = Field(
        None,
        min_length=1,
        description="Table (hadm_id, year) of MIMIC-III's real years, relative to the data folder.",
    )

    @field_validator("code_map")
    @classmethod
    def _maps_to_the_catalogue(cls, code_map: dict[str, str]) -> dict[str, str]:
        listed = catalogue.conversions()
        for target in code_map.values():
            name, _, unit = target.partition("@")
            _require([name], catalogue.names(), "a catalogue name")
            measured = catalogue.table().unit[name] not in ("", "fraction")
            if unit and measured and units.conversion(name, unit) is None:
                _require([unit], listed.unit[listed.name == name], f"a unit of {name}")
        return code_map

    @field_validator("variables")
    @classmethod
    def _are_in_the_catalogue(cls, variables: list[str] | None) -> list[str] | None:
        measured = catalogue.of_kind(catalogue.names(), catalogue.MEASURED)
        _require(variables or [], measured, "a vital or lab of the catalogue")
        return variables

    def source_options(self) -> Options:
        """These parameters as the readers take them."""
        values = self.model_dump(include=set(Own.model_fields))
        return Options(**values | {"variables": self.variables and tuple(self.variables)})  # type: ignore[arg-type]


def _require(given: Iterable[str], known: Iterable[str], what: str) -> None:
    known = list(known)
    for name in given:
        if name not in known:
            close = " or ".join(difflib.get_close_matches(name, known, 2, 0.5))
            raise ValueError(
                f"{name!r} is not {what}" + (f"; did you mean {close}?" if close else "")
            )
