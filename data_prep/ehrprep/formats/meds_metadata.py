"""What the folder ``metadata`` of a MEDS data set says about it, and about its codes."""

import json
import re
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from ehrprep.formats.extract import Folder
from ehrprep.formats.meds_codes import CodeMetadata, dictionary_keys
from ehrprep.problems import Problem
from ehrprep.records import YEAR


class Provenance(NamedTuple):
    """What ``dataset.json`` says of the data set."""

    shifted: bool = False  # it is MIMIC, in whatever form
    items: bool = False  # it was made from MIMIC's own tables, and so has their item numbers
    linked_days: float | None = None  # after the last discharge, for which deaths are on record


def provenance(folder: Folder) -> Provenance:
    """Read ``dataset.json``, which may be absent."""
    path = folder.path / "metadata" / "dataset.json"
    try:
        stated = json.loads(path.read_bytes()) if path.exists() else {}
        name, tool = (str(stated.get(key)).lower() for key in ("dataset_name", "etl_name"))
    except (ValueError, AttributeError, OSError):
        folder.findings.problems.append(Problem("this is not a JSON object", folder.label(path)))
        return Provenance()
    if "mimic" not in name or "omop" in name + tool:
        return Provenance(shifted="mimic" in name)
    # MIMIC-III links deaths for 90 days or four years, and MEDS does not say which.
    linked_days = 90 if re.search(r"mimic[\W_]*(iii|3)", name) else YEAR
    return Provenance(shifted=True, items=True, linked_days=linked_days)


def descriptions(folder: Folder) -> dict[str, CodeMetadata]:
    """The descriptions and parents in ``metadata/codes.parquet``, which may list a code twice."""
    path = folder.path / "metadata" / "codes.parquet"
    if not path.exists():
        return {}
    wanted = ("code", "description", "parent_codes")
    by_code: dict[str, CodeMetadata] = {}
    try:
        with pq.ParquetFile(path) as file:
            columns = [name for name in wanted if name in file.schema_arrow.names]
            table = file.read(columns)
        if "code" not in columns:
            folder.findings.problems.append(
                Problem("the column is missing", folder.label(path), "code")
            )
            return {}
        for row in _relevant(folder, table):
            text, parents = row.get("description"), row.get("parent_codes") or []
            parents = [parents] if isinstance(parents, str) else filter(None, parents)
            earlier = by_code.get(row["code"], CodeMetadata())
            by_code[row["code"]] = CodeMetadata(
                earlier.description or (str(text) if text else None),
                tuple(sorted({*earlier.parents, *map(str, parents)})),
            )
    except (pa.ArrowException, OSError, TypeError):
        cause = "the file is damaged, or its columns are not of MEDS's types; copy it again"
        folder.findings.problems.append(Problem(cause, folder.label(path)))
    return by_code


def concept_names(folder: Folder) -> str | None:
    """The query for `Extract.concept_names`, from the descriptions in ``metadata/codes.parquet``.

    It needs the table ``codes``. A file that cannot be read gives no names, and stops nothing.
    """
    text = pa.schema({"code": pa.string(), "description": pa.string()})
    try:
        with pq.ParquetFile(folder.path / "metadata" / "codes.parquet") as file:
            metadata = file.read(text.names).select(text.names).cast(text)
        metadata.validate(full=True)
    except (pa.ArrowException, OSError, KeyError):
        return None
    folder.db.register("described_codes", metadata)
    # The file may be a whole vocabulary, so only codes that hold a name in use are taken apart.
    described = folder.db.execute(
        """SELECT DISTINCT code, description FROM (
            SELECT *, unnest([code] || split(code, '/')) AS piece FROM described_codes
            WHERE description <> ''
        ) WHERE upper(replace(trim(piece), '.', ''))
            IN (SELECT upper(replace(name, '.', '')) FROM codes)"""
    ).fetchall()
    entries = [
        {"system": system, "code": key, "description": description}
        for code, description in described
        for system, key in dictionary_keys(code)
    ]
    schema = text.append(pa.field("system", pa.string()))
    folder.db.register("dictionary", pa.Table.from_pylist(entries, schema))
    return "SELECT alias_of(system, code), description FROM dictionary"


def _relevant(folder: Folder, metadata: pa.Table) -> list[dict[str, Any]]:
    """The rows of the codes in use and of their parents; the rest may be a whole vocabulary."""
    used = folder.db.execute("SELECT DISTINCT code FROM data WHERE code IS NOT NULL").fetchall()
    wanted = {spelling for (code,) in used for spelling in (code, code.removesuffix("//start"))}
    codes = metadata["code"].cast(pa.string())

    def rows() -> list[dict[str, Any]]:
        return list(metadata.filter(pc.is_in(codes, pa.array(wanted, pa.string()))).to_pylist())

    wanted |= {str(parent) for row in rows() for parent in row.get("parent_codes") or []}
    return rows()
