"""Which inputs are streamed, and in what pieces."""

import os
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import dask.config
import pandas as pd
from dask.delayed import delayed

from swiftdask.io import tns
from swiftdask.io.locations import Location
from swiftdask.io.reading import find_files, is_store, is_tensor_file, read
from swiftdask.io.tables.columns import column_positions
from swiftdask.io.tables.entries import Entries
from swiftdask.io.tables.files import File
from swiftdask.io.tables.options import ReadOptions
from swiftdask.io.tables.parquet import ParquetFile
from swiftdask.io.tables.tables import PARQUET_SUFFIXES, inspect_table, read_frames, select_columns
from swiftdask.tensor.sparse_tensor import SparseTensor

# Input of up to this many parts is read whole, which is quicker and takes no more memory than streaming.
_MOST_PARTS_READ_WHOLE = 2
# Guesses on the low side, so that what is taken for small is small.
_BYTES_A_ROW, _BYTES_A_COMPRESSED_ROW = 8, 1
_BYTES_A_TASK = 2**22

Piece = Callable[[], Iterable[Entries]]


@dataclass(frozen=True)
class Tables:
    """A table in pieces, each of which one task reads.

    Attributes
    ----------
    pieces
        For each piece, a function that yields its rows in batches, or a Dask task that makes such a function.
    files
        The files that the pieces read.
    held_by
        Who has the pieces that are not files: the ``"caller"``, or ``"dask"``.
    """

    pieces: list[Any]
    files: Sequence[File] = ()
    held_by: str | None = None


@dataclass(frozen=True)
class TensorFile:
    """A sparse tensor in a text file, and the names for its modes."""

    file: File
    header: tns.Header
    modes: tuple[str, ...]


def part_rows() -> int:
    """Return about how many rows or entries a task holds at once."""
    rows = dask.config.get("swiftdask.ingest-rows", 2**21)
    if not isinstance(rows, int) or rows < 1:
        raise ValueError(f"The Dask setting swiftdask.ingest-rows must be a number of rows, not {rows!r}.")
    return rows


def streamed(source: Any, options: ReadOptions, join: Any) -> Tables | TensorFile | None:
    """Return the source as it is to be streamed, or None if it is for `read`."""
    items = list(source) if isinstance(source, list | tuple) else [source]
    is_joined = bool(options.on) or (bool(join) if isinstance(join, list | tuple) else join is not None)
    if any(map(_is_dask_frame, items)):
        if is_joined or len(items) > 1:
            raise ValueError("A Dask DataFrame is ingested by itself. Merge or concatenate in Dask first.")
        return _dask_partitions(items[0], options)
    are_tables = all(isinstance(item, str | os.PathLike | Location | pd.DataFrame) for item in items)
    if is_joined or not items or not are_tables or is_store(source):
        return None
    frames = [item for item in items if isinstance(item, pd.DataFrame)]
    files = find_files([item for item in items if not isinstance(item, pd.DataFrame)])
    if _is_small(files, sum(map(len, frames))):
        return None
    if files and is_tensor_file(files[0], options):
        return _tensor_file(files[0], options) if len(files) + len(frames) == 1 else None

    _require_modes(inspect_table(files[0], options).header if files else frames[0].columns, options)
    rows = part_rows()
    pieces = [partial(_file_entries, group, options, rows) for group in _groups(files)]
    pieces += [partial(_frame_entries, frame, None, options, rows) for frame in frames]
    return Tables(pieces, files, "caller" if frames else None)


def _is_dask_frame(item: Any) -> bool:
    # Importing it is slow, and whoever holds such a frame has done so.
    return "dask.dataframe" in sys.modules and isinstance(item, sys.modules["dask.dataframe"].DataFrame)


def _is_small(files: Sequence[File], rows: int) -> bool:
    most = _MOST_PARTS_READ_WHOLE * part_rows()
    for file in files:
        if rows > most:
            break
        if file.suffix in PARQUET_SUFFIXES:
            rows += ParquetFile.inspect(file).rows
        else:
            rows += file.size // (_BYTES_A_COMPRESSED_ROW if file.is_compressed else _BYTES_A_ROW)
    return rows <= most


def _tensor_file(file: File, options: ReadOptions) -> TensorFile | None:
    if file.suffix == ".mat" or tns.keyword(file, options) not in (None, "sptensor"):
        return None
    header = tns.read_header(file, options)
    # An empty tensor of the same order takes the same names, and refuses the same options.
    empty = read(SparseTensor([], [], (0,) * header.order), **_keywords(options))
    return TensorFile(file, header, empty.modes)


def _require_modes(header: Iterable[Any], options: ReadOptions) -> None:
    if len(options.modes) < 2:
        read(pd.DataFrame(columns=list(header)), **_keywords(options))  # Its error lists the columns.


def _keywords(options: ReadOptions) -> dict[str, Any]:
    return {name: getattr(options, name) for name in ("modes", "value", "aggregate", "min_count")}


def _dask_partitions(frame: Any, options: ReadOptions) -> Tables:
    levels = [name for name in frame._meta.index.names if name is not None and name not in frame.columns]
    header = [*frame.columns, *levels]
    _require_modes(header, options)
    positions = column_positions(list(map(str, header)), options.columns, "The DataFrame")
    # Dask then reads only these columns from the frame's own files.
    needed = frame[[name for position, name in enumerate(frame.columns) if position in positions]]
    bind = partial(_bound, options=options, rows=part_rows())
    pieces = [delayed(bind)(partition, number) for number, partition in enumerate(needed.to_delayed())]
    return Tables(pieces, held_by="dask")


def _bound(partition: pd.DataFrame, number: int, options: ReadOptions, rows: int) -> Piece:
    return partial(_frame_entries, partition, f"Partition {number}", options, rows)


def _frame_entries(
    frame: pd.DataFrame, name: str | None, options: ReadOptions, rows: int
) -> Iterator[Entries]:
    selected = select_columns(frame, options)
    selected.attrs = {"source": name}
    return _entries((selected.iloc[start : start + rows] for start in range(0, len(frame), rows)), options)


def _file_entries(files: Sequence[File], options: ReadOptions, rows: int) -> Iterator[Entries]:
    for file in files:
        yield from _entries(read_frames(file, options, rows // 2), options)


def _entries(batches: Iterable[pd.DataFrame], options: ReadOptions) -> Iterator[Entries]:
    above = 0.0
    for batch in batches:
        entries = Entries.from_frame(batch, options, above)
        above += float(entries.values.sum())
        yield entries


def _groups(files: Sequence[File]) -> Iterator[list[File]]:
    """Put small files together, so that each task is worth its scheduling."""
    group, size = [], 0
    for file in files:
        group.append(file)
        size += file.size
        if size >= _BYTES_A_TASK or file is files[-1]:
            yield group
            group, size = [], 0
