"""What the reader of a format with typed columns returns, and that reader for Parquet."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from ehrprep.problems import Damaged

BAD_PARQUET = "the Parquet file is cut short or damaged; copy it again"

Labels = Mapping[float | str, str]


@dataclass(frozen=True)
class TypedTable:
    """The contents of a file whose columns have names and types.

    Attributes:
        table: The columns. They are empty if only the metadata were asked for.
        rows: About how many rows the file has, by its metadata.
        labels: For each column that has value labels, the label of each code.
        said: A sentence for each decision about the file. They depend on the metadata alone.
    """

    table: pa.Table
    rows: int
    labels: Mapping[str, Labels] = field(default_factory=dict)
    said: tuple[str, ...] = ()


def read_parquet(path: Path, metadata_only: bool) -> TypedTable:
    with parquet_faults(), pq.ParquetFile(path) as file:
        table = pa.Table.from_batches([], file.schema_arrow) if metadata_only else file.read()
        return TypedTable(table, file.metadata.num_rows)


@contextmanager
def parquet_faults() -> Iterator[None]:
    """Raise Arrow's errors as `Damaged`, except a lack of memory, which is not the file's fault."""
    try:
        yield
    except MemoryError:
        raise
    except (pa.ArrowException, OSError):
        raise Damaged(BAD_PARQUET) from None
