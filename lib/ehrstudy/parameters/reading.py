"""Parameters from files, the command line and notebooks, checked the same way."""

import csv
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import yaml
from pydantic import ValidationError

from ehrprep.errors import suggest
from ehrstudy.book_files import SOURCE
from ehrstudy.errors import StudyError
from ehrstudy.parameters import Parameters

_PATHS = ("data", "label_file", "ledger")


class _TextLoader(yaml.SafeLoader):
    """Leaves scalars as text for pydantic to convert, since YAML reads the code 0410 as 264."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> Any:
        names = [key.value for key, _ in node.value]
        if repeated := [name for name in names if names.count(name) > 1]:
            raise yaml.YAMLError(f"{repeated[0]} is given twice")
        return super().construct_mapping(node, deep)


for _tag in ("int", "float", "bool", "timestamp"):
    _TextLoader.add_constructor(f"tag:yaml.org,2002:{_tag}", _TextLoader.construct_scalar)


def validate(values: Mapping[str, Any]) -> Parameters:
    """Checked parameters, or an error that lists every wrong name and value."""
    try:
        return Parameters.model_validate(values)
    except ValidationError as error:
        problems = "".join(f"\n  {_explain(problem)}" for problem in error.errors())
        raise StudyError(f"The parameters are not valid:{problems}") from None


def _explain(problem: Mapping[str, Any]) -> str:
    name = str(next(iter(problem["loc"]), "together"))
    if problem["type"] == "extra_forbidden":
        return f"{name}: no such parameter. {suggest(name, Parameters.model_fields)}"
    return f"{name}: {problem['msg']}."


def read(file: str | None, overrides: Iterable[tuple[str, str]] = ()) -> Parameters:
    """Parameters from a YAML file, or a packaged one by name, and then from name-value pairs."""
    values = _read_file(file) if file else {}
    return validate(values | {name: _read_value(name, value) for name, value in overrides})


def _read_file(file: str) -> dict[str, Any]:
    packaged = {path.stem: path for path in sorted((SOURCE / "params").glob("*.yml"))}
    path = Path(file) if Path(file).is_file() else packaged.get(file)
    if path is None:
        raise StudyError(f"There is no parameter file {file}. {suggest(file, packaged)}")
    values = _parse(path.read_bytes(), file) or {}
    if not isinstance(values, dict):
        raise StudyError(f"{file} must hold lines of the form name: value.")
    return values


def _read_value(name: str, value: str) -> Any:
    """A command-line value: YAML for lists, mappings and null, and otherwise the text itself."""
    schema = Parameters.model_json_schema()["properties"].get(name, {})
    kinds = schema.get("anyOf", [schema])
    if value == "null" or (name not in _PATHS and value.startswith(("[", "{"))):
        return _parse(value, name)
    if any(kind.get("type") == "array" for kind in kinds):
        return [each.strip(" '") for each in next(csv.reader([value], skipinitialspace=True))]
    return value


def _parse(content: str | bytes, origin: str) -> Any:
    try:
        return yaml.load(content, _TextLoader)
    except yaml.YAMLError as error:
        raise StudyError(f"{origin} is not valid YAML: {error}") from None
