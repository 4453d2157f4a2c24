"""Files and data frames of any kind as batches of coded columns."""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import datetime
from itertools import chain, groupby
from typing import Any, Self, TypeVar

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from swiftdask.io.locations import Location
from swiftdask.io.tables.columns import Chunk, ColumnSelection
from swiftdask.io.tables.delimited import TextLayout
from swiftdask.io.tables.files import File
from swiftdask.io.tables.finding import find_files
from swiftdask.io.tables.labels import Coded, cast, common_type, telling_labels
from swiftdask.io.tables.options import ReadOptions, check_limit
from swiftdask.io.tables.parquet import read_parquet
from swiftdask.io.tables.workbook import WORKBOOK_SUFFIXES, read_sheet
from swiftdask.native.arrays import Array

Item = TypeVar("Item")

BATCH_ROWS = 2**21
VALUES = ""
"""The name of a batch's column of values. The same column may label a mode too, under its own name."""


@dataclass(frozen=True)
class Batch:
    """Rows of a table, as they were written.

    Attributes
    ----------
    places, positions
        Each source's name and the names of its rows, and each row's position among all of those.
    headers, unmatched
        The number of copies of the header that were among the rows, and the rows that a lookup missed.
    """

    columns: dict[str, Coded]
    places: list[tuple[str, Any]]
    positions: pd.Index
    headers: int
    unmatched: Array

    def take(self, rows: Array) -> "Batch":
        """Select rows, or repeat them."""
        columns = {name: column.take(rows) for name, column in self.columns.items()}
        return Batch(columns, self.places, self.positions[rows], self.headers, self.unmatched[rows])

    def sources(self) -> Array:
        """Return the position of each row's source in `places`."""
        return np.searchsorted(np.cumsum([len(rows) for _, rows in self.places]), self.positions, "right")

    def row_name(self, row: int) -> str:
        """Return what a message calls a row."""
        source = self.sources()[row]
        name, rows = self.places[source]
        own = rows[self.positions[row] - sum(len(rows) for _, rows in self.places[:source])]
        return f"{name}, data row {own}" if name else f"Row {own}"


@dataclass(frozen=True)
class Table:
    """Files and data frames whose rows are put together."""

    files: Sequence[File] = ()
    frames: Sequence[Any] = field(default=(), repr=False)

    @classmethod
    def of(cls, source: Any) -> Self:
        """Find the files of a path, a URL or a glob, or of a list that may hold data frames too."""
        items = source if isinstance(source, list | tuple) else [source]
        frames, paths = list(filter(is_frame, items)), [item for item in items if not is_frame(item)]
        for item in paths:
            if not isinstance(item, str | os.PathLike | Location):
                raise ValueError(f"A table is a path or a data frame, not this {type(item).__name__}.")
        return cls(find_files(paths), list(map(_collected, frames)))

    def header(self, options: ReadOptions) -> list[str]:
        """Return the names of the first file's or frame's columns."""
        empty = Table(self.files, [frame[:0] for frame in self.frames])
        return list(next(empty.chunks(ColumnSelection(rest=True), options, 2**14)).cells.column_names)

    def chunks(
        self, selection: ColumnSelection, options: ReadOptions, rows: int = BATCH_ROWS
    ) -> Iterator[Chunk]:
        """Yield the selected columns of every source, in at least one chunk for each."""
        layout = None
        pa.array(pd.PeriodIndex([], freq="D"))  # This registers pandas' extension types with Arrow.
        for file in self.files:
            if file.is_parquet():
                yield from read_parquet(file, selection, rows)
            elif file.suffix in WORKBOOK_SUFFIXES:
                yield read_sheet(file, selection, options)
            else:
                blocks = file.text(options.encoding)
                head = next(blocks, "")
                if layout is None or not layout.fits(head):
                    layout = TextLayout.of(head, file.url, selection, options)
                yield from layout.chunks(chain([head[len(layout.preamble) :]], blocks), file.url)
        for frame in self.frames:
            yield from _frame_chunks(frame, selection, rows)

    def batches(
        self, selection: ColumnSelection, options: ReadOptions, rows: int = BATCH_ROWS
    ) -> Iterator[tuple[Batch, bool]]:
        """Yield batches of about `rows` rows, each with whether semicolons separated its cells."""
        for (separator, *_), alike in groupby(self.chunks(selection, options, rows), _coding_key):
            for chunks in in_groups(alike, lambda chunk: _size(chunk.cells, selection), rows):
                yield _batch(chunks, selection, options), separator == ";"

    def columns(self, selection: ColumnSelection, options: ReadOptions) -> Batch:
        """Read a table that is small beside the data, such as one of spans, as one batch."""
        check_limit(sum(file.entry.size for file in self.files), "bytes", "The table", "Leave out columns.")
        batches = [batch for batch, _ in self.batches(selection, options)]
        columns, places = {}, [place for batch in batches for place in batch.places]
        for name in batches[0].columns:
            like = common_type([telling_labels(batch.columns[name].labels) for batch in batches])
            columns[name] = Coded.joined([cast(batch.columns[name], like) for batch in batches])
        count = sum(len(rows) for _, rows in places)
        return Batch(columns, places, pd.RangeIndex(count), 0, np.zeros(count, bool))


def is_frame(item: Any) -> bool:
    """Say whether something is a data frame of pandas, polars or Arrow, or a lazy one of polars or Dask."""
    has_rows = any(
        hasattr(type(item), name) for name in ("__arrow_c_stream__", "collect_schema", "npartitions")
    )
    return has_rows and hasattr(type(item), "columns")


def _collected(frame: Any) -> Any:
    if hasattr(type(frame), "npartitions"):
        return frame.compute()
    return frame.collect() if hasattr(type(frame), "collect") else frame


def in_groups(items: Iterable[Item], size: Callable[[Item], int], least: int) -> Iterator[list[Item]]:
    """Yield items in lists whose sizes add up to about `least`."""
    group, held = [], 0
    for item in items:
        group.append(item)
        if (held := held + size(item)) >= 0.9 * least:
            yield group
            group, held = [], 0
    if group:
        yield group


def _coding_key(chunk: Chunk) -> tuple[Any, ...]:
    """Return what chunks must share in order to be coded together."""
    schema = chunk.cells.schema
    ordered = [at for at, kind in enumerate(schema.types) if getattr(kind, "ordered", False)]
    return chunk.separator, schema, [part.dictionary for at in ordered for part in chunk.cells[at].chunks[:1]]


def _size(cells: pa.Table, selection: ColumnSelection) -> int:
    return int(len(cells) * max(cells.num_columns - len(selection.columns), 1))


def _batch(chunks: Sequence[Chunk], selection: ColumnSelection, options: ReadOptions) -> Batch:
    cells, is_text = pa.concat_tables(chunk.cells for chunk in chunks), chunks[0].separator is not None
    columns = {}
    for name, column in zip(selection.columns, cells.columns, strict=False):
        if pa.types.is_nested(column.type):
            if name not in options.split or pa.types.is_struct(column.type):
                raise ValueError(f"{name} holds lists or records. Give each a row, or give split (--split).")
            column = _joined_lists(column, options.split[name])
        if name == selection.numeric:
            columns[VALUES] = Coded.of(column, is_text=is_text, is_value=True)
        if name != selection.numeric or any(name == mode.column for mode in options.table_modes):
            columns[name] = Coded.of(column, is_text=is_text)
    places, headers = [chunk[:2] for chunk in chunks], sum(chunk.headers for chunk in chunks)
    batch = Batch(columns, places, pd.RangeIndex(len(cells)), headers, np.zeros(len(cells), bool))
    if not selection.rest:
        return batch
    rest = [at for at, name in enumerate(cells.column_names) if name and at >= len(columns)]
    return _melted(batch, cells.select(rest), str(options.wide), is_text=is_text)


def _joined_lists(column: pa.ChunkedArray, separator: str) -> pa.ChunkedArray:
    """Return lists as text. A null item is made empty first, or Arrow would make its whole list null."""
    lists = column.cast(pa.list_(pa.string())).combine_chunks()
    filled = pa.ListArray.from_arrays(lists.offsets, lists.values.fill_null(""))
    return pa.chunked_array([pc.binary_join(filled, separator)])


def _melted(batch: Batch, cells: pa.Table, mode: str, *, is_text: bool) -> Batch:
    """Repeat a wide table's rows for each of its columns of values."""
    common = "string" if any("string" in str(kind) for kind in cells.schema.types) else "double"
    try:
        values = pa.chunked_array([part.cast(common) for column in cells for part in column.chunks], common)
    except pa.ArrowException as error:
        raise ValueError(f"Every column of a wide table must be a mode or hold numbers. {error}") from None
    columns, rows = np.indices(cells.shape[::-1]).reshape(2, -1)
    batch, names = batch.take(rows), pa.chunked_array([cells.column_names], "string")
    labels = Coded.of(names, is_text=is_text)
    if (is_repeat := pd.Index(labels.codes).duplicated()).any():
        raise ValueError(
            f"The wide table has several columns named {labels.cell(int(is_repeat.argmax()))!r}. "
            "Rename all but one, or add them up."
        )
    melted = {mode: labels.take(columns)}
    melted[VALUES] = Coded.of(values, is_text=is_text, is_value=True)
    return replace(batch, columns=batch.columns | melted)


def _frame_chunks(frame: Any, selection: ColumnSelection, rows: int) -> Iterator[Chunk]:
    names: Any = range(len(frame))
    if isinstance(frame, pd.DataFrame):
        levels = [frame.index.get_level_values(level) for level in range(frame.index.nlevels)]
        levels = [level for level in levels if not _is_also_a_column(level, frame)]
        # An unnamed index gets an empty name, like the column of row labels in a wide CSV file.
        header = ["" if level.name is None else str(level.name) for level in levels]
        selected = selection.within([*header, *map(str, frame.columns)], "The DataFrame")
        cells = [levels[at] if at < len(levels) else frame.iloc[:, at - len(levels)] for at in selected]
        cells, names = list(map(_as_arrow, cells)), frame.index if frame.index.dtype.kind == "i" else names
    else:
        whole = pa.table(frame)
        selected = selection.within(whole.column_names, "The DataFrame")
        # Few of Arrow's functions take the views in which polars holds text.
        cells = [
            whole[at].cast(pa.large_string()) if whole[at].type == pa.string_view() else whole[at]
            for at in selected
        ]
    table = pa.table(cells, [*selected.values()])
    step = max(rows * len(table) // max(_size(table, selection), 1), 1)
    for start in range(0, max(len(table), 1), step):
        yield Chunk("", names[start : start + step], table.slice(start, step))


def _is_also_a_column(level: pd.Index, frame: pd.DataFrame) -> bool:
    """Say whether a level of the index is a copy of a column, as ``set_index(drop=False)`` leaves it."""
    return (
        any(name == level.name and level.equals(pd.Index(column)) for name, column in frame.items())
        if level.name in frame.columns
        else False
    )


def _as_arrow(column: Any) -> Any:
    if isinstance(column.dtype, pd.SparseDtype):
        column = pd.Series(np.asarray(column))
    column = column.infer_objects()
    # Arrow would take a tuple for a list, and put times in several zones into the first one's.
    if column.dtype != object or not isinstance(next(iter(column.dropna()), None), tuple | datetime):
        with suppress(pa.ArrowException, OverflowError):
            return pa.array(column, from_pandas=True)
    return pa.array(column.astype("str"))
