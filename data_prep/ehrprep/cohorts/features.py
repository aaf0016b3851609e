"""Which variables and codes a cohort of records has, and which recorded codes feed each."""

from collections.abc import Sequence

import pandas as pd

from ehrprep import catalogue
from ehrprep.catalogue import vocabulary
from ehrprep.records import Records


def _named(seen: pd.DataFrame, names: Sequence[str], kinds: Sequence[str]) -> pd.DataFrame:
    """A model's variables or codes, of the given ``kinds``, as `vocabulary.columns` gives them."""
    listed = catalogue.table().kind[lambda kind: kind.isin(kinds)]
    local = vocabulary.features(seen, [], kinds).drop_duplicates("name")
    table = pd.DataFrame({"name": list(names)}, dtype=object)
    kind = table.name.map({**dict(zip(local.name, local.kind, strict=True)), **listed})
    return table.assign(kind=kind.fillna(kinds[-1]), declared=table.name.isin(listed.index))


def feature_tables(
    records: Records, given: tuple[Sequence[str], Sequence[str]] | None
) -> list[tuple[pd.DataFrame, pd.DataFrame]]:
    """For variables and then codes: the ``given`` columns or all, and the codes that feed them."""
    seen, tables = vocabulary.recorded(records), []
    for index, kinds in enumerate((catalogue.MEASURED, catalogue.CODED)):
        table = _named(seen, given[index], kinds) if given else None
        declared = records.variables if table is None else list(table.name[table.declared])
        fed = vocabulary.features(seen, declared, kinds)
        table = vocabulary.columns(fed, declared, kinds) if table is None else table
        tables.append((table, vocabulary.numbered(fed, table.name)))
    return tables
