"""Parquet files, with the columns and the types that Hive, pandas, Spark and Delta keep outside the data."""

import base64
import logging
import re
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple
from urllib.parse import unquote

import numpy as np
import pyarrow as pa
import pyarrow.parquet

from swiftdask.io.tables.columns import Chunk, ColumnSelection, matches
from swiftdask.io.tables.files import File
from swiftdask.io.tables.lakehouse import DeltaFile

logger = logging.getLogger(__name__)

# Spark and Hive, which leave these keys in a file's metadata, write INT96 times as instants in UTC.
_UTC_WRITERS = (b"org.apache.spark.", b"writer.time.zone")


class _Column(NamedTuple):
    """A column of a file's table.

    Attributes
    ----------
    stored
        What the file calls it, or None if the file does not hold it.
    cells
        Returns the cells, given a batch of stored columns and the positions of its rows in the file.
    """

    name: str
    stored: str | None
    cells: Callable[[Any, range], Any]


def read_parquet(file: File, selection: ColumnSelection, rows: int) -> Iterator[Chunk]:
    """Yield the selected columns, in at least one chunk, and about `rows` cells of each at a time."""
    with file.open(as_stored=True) as stream:
        parse = partial(
            pyarrow.parquet.ParquetFile, stream, pre_buffer=False, coerce_int96_timestamp_unit="us"
        )
        opened = parse()
        schema, count = opened.schema_arrow, opened.metadata.num_rows
        if isinstance(file, DeltaFile):
            columns, is_live = _delta_columns(file, schema), file.is_live
        else:
            columns, is_live = _stored_columns(schema, _int96_zones(schema, opened.metadata)), None
            columns += _index_columns(file, schema, count, selection)
        columns += _folder_columns(file, selection, {column.name for column in columns})
        selected = selection.within([column.name for column in columns], file.url)
        stored = list(dict.fromkeys(name for at in selected if (name := columns[at].stored) is not None))
        step, start = max(rows // (len(columns) if selection.rest else 1), 1), 0
        if count > step // 16:  # Text stays dictionary-encoded only if the file is opened again.
            texts = {field.name for field in schema if field.type in (pa.string(), pa.large_string())}
            opened = parse(read_dictionary=[name for name in stored if name in texts])
        batches = opened.iter_batches(step, columns=stored, use_threads=False)
        for batch in batches if count else [schema.empty_table()]:
            held = range(start, start + batch.num_rows)
            cells = pa.table([columns[at].cells(batch, held) for at in selected], [*selected.values()])
            numbers: Any = range(start + 1, held.stop + 1)
            if is_live is not None:
                kept = np.flatnonzero(is_live[start : held.stop])
                cells, numbers = cells.take(kept), kept + numbers.start
            yield Chunk(file.url, numbers, cells)
            start = held.stop


def _stored_columns(schema: pa.Schema, zones: dict[str, str | None]) -> list[_Column]:
    """Return the columns that a file holds. One of pandas' unnamed index has an empty name."""

    def cells(at: int, name: str, batch: Any, rows: range) -> Any:
        namesakes = batch.schema.get_all_field_indices(name)
        column = batch.column(namesakes[schema.get_all_field_indices(name).index(at)])
        return column.cast(pa.timestamp("us", zones[name])) if name in zones else column

    return [
        _Column(re.sub(r"^__index_level_\d+__$", "", name), name, partial(cells, at, name))
        for at, name in enumerate(schema.names)
    ]


def _int96_zones(schema: pa.Schema, footer: Any) -> dict[str, str | None]:
    """Return the zone of each column of INT96 times. That type has none, so the writer's metadata tell it."""
    times = {field.name for field in schema if pa.types.is_timestamp(field.type)}
    names = times and times & {column.path for column in footer.schema if column.physical_type == "INT96"}
    metadata = footer.metadata or {}
    if names and b"ARROW:schema" in metadata:
        written = pa.ipc.read_schema(pa.py_buffer(base64.b64decode(metadata[b"ARROW:schema"])))
        return {field.name: getattr(field.type, "tz", None) for field in written if field.name in names}
    return dict.fromkeys(names, "UTC") if any(key.startswith(_UTC_WRITERS) for key in metadata) else {}


def _index_columns(file: File, schema: pa.Schema, count: int, selection: ColumnSelection) -> list[_Column]:
    """Return a named index of evenly spaced numbers, of which pandas stores only the start, stop and step."""
    wanted = list(selection.columns.values())
    if not selection.rest and {*wanted} <= {*schema.names}:
        return []
    index, *_ = (schema.pandas_metadata or {}).get("index_columns") or [None]
    if not isinstance(index, dict) or index["name"] is None or str(index["name"]) in schema.names:
        return []
    name, numbers = str(index["name"]), range(index["start"], index["stop"], index["step"])
    if len(numbers) == count:
        return [_Column(name, None, lambda _, rows: pa.array(numbers[rows.start : rows.stop], pa.int64()))]
    # The metadata were copied from a table that has since been split, filtered or extended.
    fault = (
        f"{file.url} has lost its index {name!r}: pandas recorded a range of {len(numbers):,} numbers, but "
        f"the file has {count:,} rows. Write it again after reset_index()."
    )
    if matches(wanted, name):
        raise ValueError(fault)
    if selection.rest:
        logger.warning("%s", fault)
    return []


def _folder_columns(file: File, selection: ColumnSelection, taken: set[str]) -> list[_Column]:
    """Return the columns that Hive writes into the path, as folders named ``key=value``."""
    values, wanted = {}, list(selection.columns.values())
    end = len(file.root) + 1 if isinstance(file, DeltaFile) else len(file.url)  # A Delta log has its own.
    for found in re.finditer(r"([^/=]+)=([^/]*)/", file.url[:end]):
        name, text = unquote(found[1]), unquote(found[2])
        # A folder above the source is a column only on request.
        if name not in taken and (found.start() > len(file.root) or matches(wanted, name)):
            values[name] = "" if text == "__HIVE_DEFAULT_PARTITION__" else text
    return [_constant(name, pa.scalar(text)) for name, text in values.items()]


def _delta_columns(file: DeltaFile, schema: pa.Schema) -> list[_Column]:
    """Return a Delta table's present columns. One that was added after the file was written is empty."""

    def cells(stored: str, kind: Any, batch: Any, rows: range) -> Any:
        column = batch.column(stored)
        is_converted = not (pa.types.is_dictionary(column.type) or pa.types.is_nested(kind))
        return column.cast(kind) if is_converted else column

    columns, names = [], file.stored_names(schema)
    for field in file.schema:
        if field.name in file.partition or (stored := names.get(field.name)) is None:
            columns.append(_constant(field.name, pa.scalar(file.partition.get(field.name), field.type)))
        else:
            columns.append(_Column(field.name, stored, partial(cells, stored, field.type)))
    return columns


def _constant(name: str, value: pa.Scalar) -> _Column:
    return _Column(name, None, lambda _, rows: pa.repeat(value, len(rows)))
