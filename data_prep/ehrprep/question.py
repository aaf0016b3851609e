"""What is asked of a cohort. The names are the same as flags, as parameters and in Python."""

import re
import warnings
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import numpy as np
import yaml
from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, field_validator

from ehrprep.errors import DataError, suggest

OF_TABLES = ("time", "event", "label", "id", "ignore", "schema", "censored", "entry", "weight")
ENCOUNTERS = {"admission", "discharge", "icu_admission"}
WORDS = {"death", "index_date", *ENCOUNTERS}
_STATUS = ("outcome", "competing")
_DAYS = {"h": 1 / 24, "d": 1.0, "y": 365.25}

warnings.filterwarnings("ignore", 'Field name "schema"')  # pydantic's own use of it is deprecated


def spelled(value: Any) -> str:
    """A cell or a setting as text, so that 1, 1.0 and "1" are one value.

    It ends at a NUL, past which pandas does not compare strings.
    """
    if isinstance(value, float | np.floating) and value == round(value, 0):
        return f"{value:.0f}"
    return str(value).partition("\0")[0].strip()


def _listed(values: Any) -> Any:
    return values if values is None else [spelled(each) for each in np.ravel(np.array(values, "O"))]


def _declared(schema: Any) -> Any:
    """A schema's content, given that or its file. A column's entry may be just its kind."""
    if isinstance(schema, str | Path):
        try:
            schema = yaml.load(Path(schema).expanduser().read_bytes(), yaml.BaseLoader)
        except (OSError, yaml.YAMLError) as error:
            raise ValueError(f"its file cannot be read as YAML ({type(error).__name__})") from None
    if not isinstance(schema, dict):
        return schema
    return {name: {"kind": it} if isinstance(it, str) else it for name, it in schema.items()}


def days(duration: str | None) -> float:
    """A duration such as 12h, 30d or 5y, in days. None is 0."""
    parts = re.fullmatch(r"(\d+\.?\d*|\.\d+) *([hdy])|0", str(duration or 0).strip().lower())
    if not parts:
        raise ValueError("a duration has a unit, as in 12h, 30d or 5y")
    return float(parts[1] or 0) * _DAYS[parts[2] or "d"]


def _not_zero(duration: Any) -> Any:
    if duration is not None and not days(duration):
        raise ValueError("it must be longer than zero")
    return duration


def _path(path: Any) -> Any:
    return str(path) if isinstance(path, Path) else path


Words = Annotated[list[str], BeforeValidator(_listed)]
Duration = Annotated[str | None, BeforeValidator(lambda text: text if days(text) else None)]


class Declared(BaseModel):
    """What is known of a column beforehand. Outside its range or levels, a value is missing."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    kind: Literal["number", "category"] | None = None
    range: tuple[float, float] | None = None
    levels: Words | None = None
    unit: str | None = None  # which a calculator shows

    @property
    def stated(self) -> str | None:
        """The kind, given or implied."""
        return self.kind or ("category" if self.levels else "number" if self.range else None)


class Question(BaseModel):
    """The outcome and its horizons: where a table holds them, or how records give them."""

    model_config = ConfigDict(extra="forbid", frozen=True, hide_input_in_errors=True)

    time: str | None = Field(
        None, description="A table's column of follow-up, in any unit; with entry, of its end."
    )
    event: str | None = Field(None, description="A table's column of status at that time.")
    entry: str | None = Field(
        None,
        description="A table's column in which each row's follow-up starts: a number in the unit "
        "of time, or a date. Horizons count from it.",
    )
    label: str | None = Field(None, description="A table's column of a yes-or-no outcome, instead.")
    outcome: Words | None = Field(
        None,
        description="In a table, the values that are the event, unless they are 1, true or yes. In "
        "records, events; without an index, by default coronary heart disease.",
    )
    competing: Words = Field(
        [],
        description="The values of status, or the events besides death, that rule the outcome out.",
    )
    censored: Words = Field(
        [],
        description="The values of a table's status that mean censoring, or of its label that "
        "mean no. A status needs it if more than one value is neither outcome nor competing.",
    )
    horizons: Words = Field(
        [],
        description="Times by which to give the risk, the main one first: in a table's unit, or "
        "on records and from dates as 12h, 30d or 5y. By default a table's median time of an "
        "event; 1y after an index; and otherwise 5y, 1y, 3y and 10y.",
    )
    id: str | None = Field(
        None, description="The column that names each row's patient; by default patient_id, if any."
    )
    weight: str | None = Field(None, description="A table's column of sampling weights.")
    ignore: Words = Field([], description="Columns of a table that are not predictors.")
    schema: Annotated[dict[str, Declared], BeforeValidator(_declared)] = Field(  # type: ignore
        {}, description="A YAML file of the kinds, ranges and levels of a table's columns."
    )
    index: Words | None = Field(
        None,
        description="The events that start risk: admission, discharge, icu_admission, index_date "
        "or codes. By default, every observed month does.",
    )
    which: Literal["first", "last", "every"] = Field(
        "first", description="Which of a patient's index events count: first, last or every."
    )
    offset: Duration = Field(None, description="How long after the index to predict, as in 24h.")
    recurrent: bool = Field(False, description="Keep patients who had the coded outcome before.")
    gap: Duration = Field(
        None, description="Leave out those whose outcome comes so soon after the prediction."
    )
    lookback: Annotated[Duration, BeforeValidator(_not_zero)] = Field(
        None, description="How far back predictors reach; by default, all."
    )
    min_age: float | None = Field(
        None, ge=0, description="The youngest age in years; after an index, by default none."
    )
    label_file: Annotated[str | None, BeforeValidator(_path)] = Field(
        None, description="A MEDS label table, instead of an index and an outcome."
    )
    preset: Literal["mortality", "long_stay", "intervention"] | None = Field(
        None, description="One of the privacy paper's tasks, instead."
    )

    @property
    def repeats(self) -> int:
        """How many rows' worth one patient may add to a private sum. No patient decides it."""
        return 3 if self.which == "every" or self.label_file else 1

    @property
    def dated(self) -> bool:
        """Whether a table's entry and time are dates, which is so if its horizons have a unit."""
        return bool(self.entry) and any(name[-1:].isalpha() for name in self.horizons)

    @property
    def unit_column(self) -> str | None:
        """The column in whose unit the times are. None where they are in years."""
        return None if self.dated else self.time

    @field_validator("index", "outcome", "competing")
    @classmethod
    def _words_in_lower_case(cls, names: list[str] | None) -> list[str] | None:
        return names and [name.lower() if name.lower() in WORDS else name for name in names]

    def given(self) -> dict[str, Any]:
        """The fields of a question that are not at their defaults."""
        return self.model_dump(include=set(Question.model_fields), exclude_defaults=True)

    def over(self, base: "Question") -> "Question":
        """This question, with whatever it leaves unsaid taken from ``base``."""
        inherited, given = base.given(), self.given()
        if any(given.get(name, inherited.get(name)) != inherited.get(name) for name in _STATUS):
            inherited.pop("censored", None)  # the status is coded otherwise here
        return Question(**inherited | given)

    @classmethod
    def of(cls, **values: Any) -> Self:
        """A checked question. A value of None is the same as none."""
        for name in values.keys() - cls.model_fields.keys():
            raise DataError(f"A question has no {name}. {suggest(name, cls.model_fields)}")
        try:
            return cls(**{name: value for name, value in values.items() if value is not None})
        except ValidationError as error:
            problems = (f"{'.'.join(map(str, e['loc']))}: {e['msg']}" for e in error.errors())
            raise DataError(f"The question is not valid. {'; '.join(problems)}.") from None


def horizons(names: Any, in_years: bool, bare: bool = True) -> dict[str, float]:
    """Horizons by name: numbers, which ``in_years`` end in h, d or y, or may be ``bare``."""
    times = {}
    for name in _listed(names):
        parts = re.fullmatch(r"((?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?) *([hdy]?)", name.lower())
        if not parts or not float(parts[1]) or not (in_years if parts[2] else bare):
            form = "such as 30d or 5y" if in_years else "in the unit of the time column"
            raise DataError(f"The horizon {name} is not a positive number {form}.")
        times[name] = days(name) / 365.25 if parts[2] in ("h", "d") else float(parts[1])
    return times
