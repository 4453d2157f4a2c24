"""Tables in files, as DataFrames."""

import logging
import re
from collections.abc import Iterator
from os import PathLike
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from swiftdask.io.tables.columns import column_positions
from swiftdask.io.tables.delimited import DelimitedFile
from swiftdask.io.tables.files import File
from swiftdask.io.tables.limits import check_bytes, check_rows
from swiftdask.io.tables.numbers import to_numbers as to_numbers
from swiftdask.io.tables.options import ReadOptions
from swiftdask.io.tables.parquet import ParquetFile
from swiftdask.io.tables.text import tidied
from swiftdask.io.tables.totals import without_total
from swiftdask.io.tables.workbook import Sheet

logger = logging.getLogger(__name__)

Table: TypeAlias = DelimitedFile | ParquetFile | Sheet

PARQUET_SUFFIXES = (".parquet", ".parq", ".pq")
WORKBOOK_SUFFIXES = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")


def inspect_table(file: File, options: ReadOptions) -> Table:
    """Find a file's format, by its suffix, and its header."""
    if file.suffix in PARQUET_SUFFIXES:
        return ParquetFile.inspect(file)
    if file.suffix in WORKBOOK_SUFFIXES:
        return Sheet.inspect(file, options)
    return DelimitedFile.inspect(file, options)


def read_frames(file: File, options: ReadOptions, batch_rows: int | None = None) -> Iterator[pd.DataFrame]:
    """Yield ``options.columns`` of a file, in frames of about `batch_rows`, or else whole.

    A frame's index counts the rows below the header, from one. A file without rows yields nothing.
    """
    table = inspect_table(file, options)
    if batch_rows is None and isinstance(table, ParquetFile):
        check_rows(table.rows, file.name)
    pending, start, stop = [], 0, 0
    for batch in table.batches(options.columns, options.value):
        pending.append(batch)
        stop += batch.num_rows
        if batch_rows is None:
            check_rows(stop, file.name)
        elif stop - start >= batch_rows:
            yield _as_frame(pending, start, table, file)
            pending, start = [], stop
    if stop > start:
        yield _as_frame(pending, start, table, file)


def select_columns(frame: pd.DataFrame, options: ReadOptions) -> pd.DataFrame:
    """Return ``options.columns`` of a user's DataFrame, in which named index levels count as columns."""
    levels = [name for name in frame.index.names if name is not None and name not in frame.columns]
    if levels:
        frame = frame.reset_index(levels)
    positions = column_positions(list(map(str, frame.columns)), options.columns, "The DataFrame")
    selected = frame.iloc[:, positions].set_axis(options.columns, axis="columns")
    selected.attrs = {}
    return selected


def read_table(source: str | PathLike[str] | File, **options: Any) -> pd.DataFrame:
    """Read a whole table as text, such as one of costs, features, outcomes or display names.

    An empty cell is ``""``, and `to_numbers` converts a column. Empty rows and columns are left out, and so
    is a last row of totals.

    Parameters
    ----------
    source
        A delimited text file, a Parquet file or a workbook.
    **options
        ``encoding``, ``separator`` or ``sheet``, where the file does not show it.
    """
    file = source if isinstance(source, File) else File.local(source)
    check_bytes(file.size, file.name)
    frame = next(read_frames(file, ReadOptions.of(**options)), None)
    if frame is None:
        raise ValueError(f"{file.name} has no rows below its header.")
    text = frame.astype("str").fillna("")
    filled = (text != "").to_numpy()
    text = text.iloc[
        np.flatnonzero(filled.any(axis=1)), np.flatnonzero(filled.any(axis=0) | (text.columns != ""))
    ]
    text.index, text.attrs = pd.RangeIndex(1, len(text) + 1), frame.attrs
    return without_total(text)


def _as_frame(batches: list[pa.RecordBatch], start: int, table: Table, file: File) -> pd.DataFrame:
    joined = pa.Table.from_batches(batches)
    is_text = not isinstance(table, ParquetFile)
    columns = [_as_series(_tidy(column) if is_text else column) for column in joined.columns]
    frame = pd.concat(columns, axis="columns").set_axis(joined.column_names, axis="columns")
    frame.index = pd.RangeIndex(start + 1, start + 1 + len(frame))
    frame.attrs = {"source": file.name, "separator": getattr(table, "separator", None)}
    return _without_headers(frame, table) if is_text else frame


def _without_headers(frame: pd.DataFrame, table: Table) -> pd.DataFrame:
    """Leave out the copies of the header that files joined end to end, and paged reports, have among rows."""
    is_whole = list(frame.columns) == table.header
    names = (
        table.header
        if is_whole
        else [table.header[at] for at in column_positions(table.header, list(frame.columns), "")]
    )
    # A header of numbers, as a matrix has, may well equal a row.
    if not any(re.search(r"[^\W\d]", name) for name in names):
        return frame
    is_header = np.ones(len(frame), dtype=bool)
    for name, (_, column) in zip(names, frame.items(), strict=True):
        is_header &= _holds(column, name)
        if not is_header.any():
            return frame
    logger.warning("Left out %d rows of %s that repeat its header.", is_header.sum(), frame.attrs["source"])
    # Coded columns would keep the header's words among their labels.
    return frame[~is_header].astype("str")


def _holds(column: pd.Series, text: str) -> Any:
    cells = pa.chunked_array(pa.array(column.array)).combine_chunks()
    if not pa.types.is_dictionary(cells.type):
        return np.asarray(pc.equal(cells, text)) if column.dtype == "str" else False
    return cells.indices.to_numpy() == cells.dictionary.index(text).as_py()


def _tidy(column: pa.ChunkedArray) -> pa.Array | pa.ChunkedArray:
    if pa.types.is_floating(column.type):
        return column
    if not pa.types.is_dictionary(column.type):
        return pa.chunked_array(map(tidied, column.chunks), column.type)
    coded = column.combine_chunks()
    labels = tidied(coded.dictionary)
    return coded if labels.equals(coded.dictionary) else labels.dictionary_encode().take(coded.indices)


def _as_series(column: pa.Array | pa.ChunkedArray) -> pd.Series:
    # As floats, which is how NumPy holds integers with gaps, long identifiers would run together.
    has_gaps = pa.types.is_integer(column.type) and column.null_count
    # A Categorical would make a Python object of every label.
    is_coded = pa.types.is_dictionary(column.type) and not column.type.ordered
    stays_arrow = pd.ArrowDtype if has_gaps or is_coded else None
    series: pd.Series = column.to_pandas(date_as_object=False, types_mapper=stays_arrow)
    return series
