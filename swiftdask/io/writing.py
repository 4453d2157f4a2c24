"""Tables, tensors and models, written for other programs. A table comes in pieces, so it may be long."""

import codecs
import itertools
import re
import shutil
import tempfile
from collections.abc import Callable, Iterable
from typing import IO, Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv

from swiftdask.cp.model import CPModel
from swiftdask.io.companions import comment
from swiftdask.io.tables.formulas import guarded
from swiftdask.io.tns import SHAPE_COMMENT
from swiftdask.tensor.base import Tensor
from swiftdask.tensor.shards import sharded

_SHEET_ROWS, _SHEET_COLUMNS = 1_048_575, 16_384


def write_csv(pieces: Iterable[pd.DataFrame], stream: IO[bytes], separator: str = ",") -> None:
    """Write a table's columns as UTF-8, with an apostrophe before text that a spreadsheet would run."""
    has_bom = False
    for number, table in enumerate(pieces):
        names = guarded(pd.Series(table.columns, dtype="str")).tolist()
        columns = [
            column if pd.api.types.is_numeric_dtype(column) else guarded(column.astype("str"))
            for _, column in table.items()
        ]
        texts = [pd.Series(names), *(column for column in columns if column.dtype == "str")]
        if not has_bom and not all(text.str.isascii().all() for text in texts):
            has_bom = True
            _prepend(codecs.BOM_UTF8, stream)  # Without it, Excel reads the local code page.
        options = pyarrow.csv.WriteOptions(include_header=number == 0, delimiter=separator)
        pyarrow.csv.write_csv(pa.Table.from_arrays(list(map(pa.array, columns)), names), stream, options)


def _prepend(start: bytes, stream: IO[bytes]) -> None:
    with tempfile.SpooledTemporaryFile(2**20) as rest:
        stream.seek(0)
        shutil.copyfileobj(stream, rest)
        stream.seek(0)
        stream.write(start)
        rest.seek(0)
        shutil.copyfileobj(rest, stream)


def write_workbook(pieces: Iterable[pd.DataFrame], stream: IO[bytes]) -> None:
    """Write a table's columns as a workbook, in which every label is a text cell."""
    import xlsxwriter

    held: list[pd.DataFrame] = []
    for piece in pieces:
        held.append(piece)
        if sum(map(len, held)) > _SHEET_ROWS or piece.shape[1] > _SHEET_COLUMNS:
            raise ValueError("The table has more rows or columns than fit on a sheet. Write CSV or Parquet.")
    table = pd.concat(held)
    is_number = [column.dtype.kind == "f" for _, column in table.items()]
    columns = [
        c if number else c.astype("str").fillna("")
        for (_, c), number in zip(table.items(), is_number, strict=True)
    ]
    with xlsxwriter.Workbook(stream, {"constant_memory": True, "nan_inf_to_errors": True}) as workbook:
        sheet = workbook.add_worksheet()
        writers = [sheet.write_number if number else sheet.write_string for number in is_number]
        for position, name in enumerate(table.columns):
            sheet.write_string(0, position, str(name))
        for row, cells in enumerate(zip(*(column.tolist() for column in columns), strict=True), start=1):
            for position, (write, cell) in enumerate(zip(writers, cells, strict=True)):
                if not pd.isna(cell):  # NaN would be an error, which spreads to any formula that uses it.
                    write(row, position, cell)


def write_parquet(pieces: Iterable[pd.DataFrame], stream: IO[bytes]) -> None:
    """Write a table's columns with their types. One that mixes several modes' labels becomes text."""
    import pyarrow.parquet

    def as_arrow(table: pd.DataFrame) -> pa.Table:
        columns = [
            cells.astype("str") if pd.api.types.infer_dtype(cells).startswith("mixed") else cells
            for _, cells in table.items()
        ]
        return pa.Table.from_arrays(list(map(pa.array, columns)), list(map(str, table.columns)))

    tables = map(as_arrow, pieces)
    first = next(tables)
    with pyarrow.parquet.ParquetWriter(stream, first.schema) as writer:
        for table in itertools.chain([first], tables):
            writer.write_table(table.cast(first.schema))


TABLE_WRITERS: dict[str, Callable[[Iterable[pd.DataFrame], IO[bytes]], Any]] = {
    ".csv": write_csv,
    ".tsv": lambda pieces, stream: write_csv(pieces, stream, "\t"),
    ".parquet": write_parquet,
    ".xlsx": write_workbook,
}


def write_tns(tensor: Tensor, stream: IO[bytes]) -> None:
    """Write a FROSTT file, block by block. Comments above the entries give the shape and the modes."""
    stream.write(f"{SHAPE_COMMENT} {' '.join(map(str, tensor.shape))}\n{comment(tensor)}".encode())
    options = pyarrow.csv.WriteOptions(include_header=False, delimiter=" ")
    for source in tensor.blocks(tensor.ndim - 1):
        block = source.load()
        columns = [*(block.columns() + 1), block.values]
        pyarrow.csv.write_csv(pa.table(columns, names=[""] * len(columns)), stream, options)


def write_ktensor(model: CPModel, stream: IO[bytes]) -> None:
    """Write a model as pyttb's ``export_data`` does."""
    factors = [sharded(model.factors, mode) for mode in range(len(model.factors))]
    shape, rank = [len(factor) for factor in factors], len(model.weights)
    stream.write(f"ktensor\n{len(shape)}\n{' '.join(map(str, shape))}\n{rank}\n".encode())
    np.savetxt(stream, model.weights[None], "%.17g")
    for factor in factors:
        stream.write(f"matrix\n2\n{len(factor)} {rank}\n".encode())
        for rows in factor.parts():
            np.savetxt(stream, rows, "%.17g")


def file_stem(mode: str) -> str:
    """Return a mode's name in a form that is safe in a file's name.

    >>> file_stem("../time:week")
    '_time_week'
    """
    return re.sub(r"[^\w-]+", "_", mode)[:100]
