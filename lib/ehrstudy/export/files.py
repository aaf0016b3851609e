"""The four files that a model can be exported to."""

import os
import textwrap
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import jinja2

from ehrprep.cohorts import diagnoses
from ehrprep.cohorts.buckets import BUCKETS, PLAIN, is_unnamed
from ehrprep.cohorts.predictors import FLAG_RANGE, Predictor
from ehrprep.cohorts.table_columns import plain
from ehrprep.cohorts.values import LARGEST, MISSING
from ehrprep.errors import Unsupported
from ehrstudy.errors import StudyError
from ehrstudy.export.columns import Columns
from ehrstudy.export.programs import JavaScript, R, r_string
from ehrstudy.export.script import Script, Term
from ehrstudy.export.sql import Sql
from ehrstudy.privacy.statement import rounded_up
from ehrstudy.privacy.steps import units
from ehrstudy.writing import as_text, write_atomically

_RESEARCH = "This is a research tool, and is not validated for the care of patients."
_OF_SQL = (
    "The query reads a table named patients, and gives a row for each of its rows, in order. It "
    "needs SQLite 3.35, DuckDB 1.1 or PostgreSQL 12, or a later version. NULL, an empty cell and a "
    "word among numbers are missing values. A row gets NULL for its risk if the query cannot read "
    "it as the model would, as when a number has a comma in it."
)


def write(model: Any, path: str | Path) -> None:
    """Write a model into a new file, in the form that its suffix names."""
    path = Path(path).expanduser()
    writers = {".csv": _terms, ".sql": _query, ".r": _function, ".html": _calculator}
    if path.suffix.lower() not in writers:
        raise StudyError(f"The name {path.name} must end in .csv, .sql, .R or .html.")
    if os.path.lexists(path):
        raise StudyError(f"{path} exists already, and an export never overwrites a file.")
    if not model.columns_:
        raise Unsupported(
            "A model of records cannot be exported, since its inputs are computed from their "
            "history. Fit spline, cox or lr to a table of those inputs, or read model.summary()."
        )
    content = writers[path.suffix.lower()](model)
    is_private = model.statement and model.statement.guarantees
    write_atomically(path, content.encode(), mode=0o666 if is_private else 0o600)


def about(model: Any) -> list[str]:
    """Sentences on the question, the population and the privacy guarantee."""
    statement, size = model.statement, float(f"{model.population_.size:.2g}")
    guarantee = (
        "The model has no privacy guarantee. Its numbers and levels may reveal the patients behind "
        "it, so protect this file as you protect their records."
    )
    if statement and statement.guarantees:
        unit = ", or ".join(dict.fromkeys(units(model)))
        guarantee = (
            f"The model is ({rounded_up(statement.epsilon)}, {statement.delta:.2g})-differentially "
            f"private, and so is this file. The unit of privacy is {unit}."
        )
    elif statement:
        guarantee = "The model has no privacy guarantee, since its noise came from a known seed."
    counted = "patients" if model.private else "rows"
    fitted = f"It is ehrstudy's model {model.name}, fitted to about {size:,.0f} {counted}."
    if updates := model.steps_[1:]:
        fitted += (
            f" It was then updated with about {sum(it.patients for it in updates):,} more patients."
        )
    statements = model.reading_.statements if model.reading_ else ()
    return [model.about(), " ".join([fitted, *statements]), guarantee]


def _risks(model: Any, script: Script) -> dict[str, Term]:
    """The risks under the names that `ehrstudy predict` gives them."""
    linear = model.encoder_.needs.linear
    main, *others = model.equation(Columns(script, model.columns_, model.variables_, linear))
    names = [f"risk_{name}" for name in model.horizons_]
    return {"risk": main} | dict(zip(names, [main, *others], strict=False))


def _comments(model: Any, *more: str) -> list[str]:
    """`about`, as lines in which no character of a user's can end a comment."""
    paragraphs = [*about(model), _RESEARCH, *more]
    safe = ("".join(it if it.isprintable() else " " for it in text) for text in paragraphs)
    return [line for text in safe for line in textwrap.wrap(text, 96)]


def _terms(model: Any) -> str:
    _risks(model, R())  # refuses a model that is no equation
    summary = model.summary()
    table = summary.table.drop(columns="share").assign(about="")
    notes = [*about(model), f"The ratios are {summary.measure.lower()}s.", *summary.notes]
    table.loc[0, "about"] = " ".join([*notes, _RESEARCH])
    for name in table.select_dtypes(object):
        is_number = table[name].str.fullmatch(r"-[\d.]+", na=False)
        table[name] = table[name].where(is_number, as_text(table[name]))
    return table.to_csv(index=False, float_format="%.8g", lineterminator="\n")


def _query(model: Any) -> str:
    script = Sql()
    query = script.query(_risks(model, script))
    return "".join(f"-- {line}\n" for line in _comments(model, _OF_SQL)) + query


def _function(model: Any) -> str:
    return _rendered("function.R.jinja", model, R(), about=_comments(model))


def _calculator(model: Any) -> str:
    time, shown = model.question_.unit_column, {"risk": "Risk"}
    for position, name in enumerate(model.horizons_):
        label = f"Risk by {name} ({time})" if time else f"Risk by {name}"
        shown[f"risk_{name}" if position else "risk"] = label
    used = [each for each in model.columns_ if each.levels or each.name in model.variables_]
    declared_units = {
        plain(name): declared.unit for name, declared in model.question_.schema.items()
    }
    fields = [_Field.of(each, declared_units.get(plain(each.name)), model.private) for each in used]
    context = {"about": about(model), "shown": shown, "fields": fields}
    return _rendered("calculator.html.jinja", model, JavaScript(), **context)


def _rendered(template: str, model: Any, script: Script, **context: Any) -> str:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        autoescape=".html" in template,
        trim_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters |= {"r_string": r_string, "as_dict": asdict}
    risks = _risks(model, script)
    return environment.get_template(template).render(
        steps=script.needed(risks.values()),
        risks=risks,
        code=f"^({diagnoses.CODE})$",
        plain=len(PLAIN),
        hashed=BUCKETS - len(PLAIN),
        **context,
    )


@dataclass(frozen=True)
class _Field:
    """One input of the calculator. A number has a training range from ``low`` to ``high``."""

    name: str
    unit: str
    hint: str = ""
    levels: tuple[str, ...] = ()
    is_list: bool = False
    low: float | None = None
    high: float | None = None
    written_unit: str = ""
    limits: tuple[float, ...] = ()
    missing_codes: tuple[float, ...] = ()

    @classmethod
    def of(cls, column: Predictor, declared_unit: str | None, is_noisy: bool) -> "_Field":
        name, unit = column.name, declared_unit or column.unit
        if column.levels is not None:
            levels = [it for it in column.levels if it != MISSING and not is_unnamed(it)]
            levels.sort(key=lambda level: level.zfill(10) if level.isdigit() else level)
            if column.diagnoses:
                return cls(name, unit, "An ICD code, with or without its dot.")
            if any(map(is_unnamed, column.levels)):
                hint = "Type it as in the training table. Only the commonest values are listed."
                return cls(name, unit, hint, tuple(levels))
            return cls(name, unit, levels=tuple(levels), is_list=True)

        low, high = column.usual_range(is_noisy)
        hint = f"The training range is {'about ' if is_noisy else ''}{low:.10g} to {high:.10g}."
        if column.values in (FLAG_RANGE, (0, 1)):
            hint = "Enter 0 or 1."
        limits = tuple(max(min(end, LARGEST), -LARGEST) for end in column.range or ())
        numbers = low, high, column.unit, limits, column.missing_codes
        return cls(name, unit, hint, (), False, *numbers)
