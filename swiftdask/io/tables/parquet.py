"""Parquet files, with the types that they state."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from urllib.parse import unquote

import pyarrow as pa
import pyarrow.parquet

from swiftdask.io.tables.columns import column_positions
from swiftdask.io.tables.files import File

_BATCH_ROWS = 2**20


@dataclass(frozen=True)
class ParquetFile:
    """A table in a Parquet file.

    Attributes
    ----------
    partitions
        The columns that Hive and Spark write into the path, as in ``year=2024/part-0.parquet``.
    """

    file: File
    stored: list[str]
    nested: list[str]
    partitions: dict[str, str]
    rows: int

    @classmethod
    def inspect(cls, file: File) -> "ParquetFile":
        """Read the file's footer."""
        with file.open() as stream:
            opened = pyarrow.parquet.ParquetFile(stream)
            stored, rows = opened.schema_arrow.names, opened.metadata.num_rows
            nested = [field.name for field in opened.schema_arrow if pa.types.is_nested(field.type)]
        partitions = {
            name: "" if text == "__HIVE_DEFAULT_PARTITION__" else unquote(text)
            for name, text in re.findall(r"([^/=]+)=([^/]*)/", file.name)
            if name not in stored
        }
        return cls(file, stored, nested, partitions, rows)

    @property
    def header(self) -> list[str]:
        """The columns' names."""
        return [*self.stored, *self.partitions]

    def batches(self, columns: Sequence[str], value: str | None) -> Iterator[pa.RecordBatch]:
        """Yield the named columns, or else all. Text that holds labels is dictionary-encoded."""
        names = [self.header[at] for at in column_positions(self.header, columns, self.file.name)]
        stored = [name for name in names or self.stored if name in self.stored]
        with self.file.open() as stream:
            coded = [name for name in stored if columns and name not in self.nested]
            opened = pyarrow.parquet.ParquetFile(stream, read_dictionary=coded, pre_buffer=False)
            for batch in opened.iter_batches(_BATCH_ROWS, columns=stored):
                cells = [
                    batch[name] if name in stored else pa.repeat(self.partitions[name], batch.num_rows)
                    for name in names or self.header
                ]
                yield pa.RecordBatch.from_arrays(cells, names=list(columns or self.header))
