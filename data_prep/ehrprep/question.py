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
        None,
        description="The table's column of follow-up time, in any unit. If you give entry, it is "
        "the time at which follow-up ends.",
    )
    event: str | None = Field(
        None,
        description="The table's column that holds the patient's status at the end of follow-up.",
    )
    entry: str | None = Field(
        None,
        description="The table's column that holds the start of each row's follow-up, as a date "
        "or as a number in the unit of the time column. Horizons count from this start.",
    )
    label: str | None = Field(
        None,
        description="The table's column that holds a yes-or-no outcome. Give it instead of time "
        "and event.",
    )
    outcome: Words | None = Field(
        None,
        description="For a table, the status values that mean the event; 1, true and yes need not "
        "be named. For records, the events or codes to predict; without an index, the default is "
        "coronary heart disease.",
    )
    competing: Words = Field(
        [],
        description="The competing events, after which the outcome can no longer happen. For a "
        "table, give status values. For records, give events or codes; death always competes.",
    )
    censored: Words = Field(
        [],
        description="The status values that mean censoring, or the label values that mean no. You "
        "must give it if several status values are neither the outcome nor competing events.",
    )
    horizons: Words = Field(
        [],
        description="The times by which to predict the risk, with the main one first. For a "
        "table, give numbers in the unit of the time column. For records or dates, give durations "
        "such as 12h, 30d or 5y. A saved model defaults to its own horizons. A new model defaults "
        "to the median time of an event in a table, to 1y after an index, and otherwise to "
        "5y,1y,3y,10y.",
    )
    id: str | None = Field(
        None,
        description="The table's column that identifies the patient. By default it is patient_id, "
        "if the table has that column.",
    )
    weight: str | None = Field(None, description="The table's column of sampling weights.")
    ignore: Words = Field(
        [], description="The table's columns that must not be used as predictors."
    )
    schema: Annotated[dict[str, Declared], BeforeValidator(_declared)] = Field(  # type: ignore
        {},
        description="A YAML file that declares the kind, range, levels or unit of any of the "
        "table's columns.",
    )
    index: Words | None = Field(
        None,
        description="For records, the events at which a prediction is made: admission, discharge, "
        "icu_admission, index_date or codes. By default, a prediction is made in every month in "
        "which the patient was observed.",
    )
    which: Literal["first", "last", "every"] = Field(
        "first", description="Which of a patient's index events to use: first, last or every."
    )
    offset: Duration = Field(
        None, description="How long after the index event to predict, such as 24h."
    )
    recurrent: bool = Field(
        False,
        description="Keep patients who had the outcome's diagnosis or code before the prediction. "
        "By default they are left out.",
    )
    gap: Duration = Field(
        None,
        description="Leave out patients whose outcome comes within this time after the "
        "prediction, such as 48h.",
    )
    lookback: Annotated[Duration, BeforeValidator(_not_zero)] = Field(
        None,
        description="How far back in the records to look for predictors, such as 1y. By default "
        "there is no limit.",
    )
    min_age: float | None = Field(
        None,
        ge=0,
        description="The youngest age to include, in years. With an index, there is no limit by "
        "default.",
    )
    label_file: Annotated[str | None, BeforeValidator(_path)] = Field(
        None,
        description="A MEDS label table, which lists patients, prediction times and outcomes. "
        "Give it instead of index and outcome.",
    )
    preset: Literal["mortality", "long_stay", "intervention"] | None = Field(
        None,
        description="One of the privacy paper's tasks: mortality, long_stay or intervention. Give "
        "it instead of index and outcome.",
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
