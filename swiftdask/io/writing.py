"""Tables, tensors and models, written for other programs."""

import re
from collections.abc import Callable, Iterator
from typing import IO, Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv

from swiftdask.cp.model import CPModel
from swiftdask.io.tns import SHAPE_COMMENT
from swiftdask.native.arrays import Array
from swiftdask.tensor.base import Tensor
from swiftdask.tensor.sparse_tensor import SparseTensor

_SHEET_ROWS, _SHEET_COLUMNS = 1_048_575, 16_384
# A spreadsheet runs a cell that starts with one of these, quoted or not. A signed number is harmless.
_FORMULA = r"\s*[=+\-@]"
_SIGNED_NUMBER = r"[+-][0-9]*\.?[0-9]+([eE][+-]?[0-9]+)?"


def write_csv(table: pd.DataFrame, stream: IO[bytes], separator: str = ",") -> None:
    """Write a table's columns as UTF-8, with an apostrophe before text that a spreadsheet would run."""
    names = _defused(pd.Series(table.columns, dtype="str")).tolist()
    columns = [
        column if pd.api.types.is_numeric_dtype(column) else _defused(column.astype("str"))
        for _, column in table.items()
    ]
    texts = [pd.Series(names), *(column for column in columns if column.dtype == "str")]
    if not all(text.str.isascii().all() for text in texts):
        stream.write("\ufeff".encode())  # Without it, Excel reads the local code page.
    cells = pa.Table.from_arrays(list(map(pa.array, columns)), names)
    pyarrow.csv.write_csv(cells, stream, pyarrow.csv.WriteOptions(delimiter=separator))


def _defused(text: pd.Series) -> pd.Series:
    return text.mask(text.str.match(_FORMULA) & ~text.str.fullmatch(_SIGNED_NUMBER), "'" + text)


def write_workbook(table: pd.DataFrame, stream: IO[bytes]) -> None:
    """Write a table's columns as a workbook, in which every label is a text cell."""
    import xlsxwriter

    if len(table) > _SHEET_ROWS or table.shape[1] > _SHEET_COLUMNS:
        raise ValueError(f"A table of shape {table.shape} does not fit on a sheet. Write CSV or Parquet.")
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
                write(row, position, cell)


def write_parquet(table: pd.DataFrame, stream: IO[bytes]) -> None:
    """Write a table's columns with their types. One that mixes several modes' labels becomes text."""
    mixed = [name for name, column in table.items() if pd.api.types.infer_dtype(column).startswith("mixed")]
    table.astype(dict.fromkeys(mixed, "str")).to_parquet(stream, index=False)


TABLE_WRITERS: dict[str, Callable[[pd.DataFrame, IO[bytes]], Any]] = {
    ".csv": write_csv,
    ".tsv": lambda table, stream: write_csv(table, stream, "\t"),
    ".parquet": write_parquet,
    ".xlsx": write_workbook,
}


def write_tns(tensor: Tensor, stream: IO[bytes]) -> None:
    """Write a FROSTT file, block by block. A comment gives the shape, which the entries may not show."""
    stream.write(f"{SHAPE_COMMENT} {' '.join(map(str, tensor.shape))}\n".encode())
    options = pyarrow.csv.WriteOptions(include_header=False, delimiter=" ")
    for *indices, values in _entry_columns(tensor):
        columns = [*(column + 1 for column in indices), values]
        pyarrow.csv.write_csv(pa.table(columns, names=[""] * len(columns)), stream, options)


def _entry_columns(tensor: Tensor) -> Iterator[list[Array]]:
    if isinstance(tensor, SparseTensor):
        yield [*tensor.coords.T, tensor.values]
        return
    for source in tensor.blocks(tensor.ndim - 1):
        block = source.load()
        yield [*map(block.column, range(tensor.ndim)), block.values]


def write_ktensor(model: CPModel, stream: IO[bytes]) -> None:
    """Write a model as pyttb's ``export_data`` does."""
    shape, rank = [len(factor) for factor in model.factors], len(model.weights)
    stream.write(f"ktensor\n{len(shape)}\n{' '.join(map(str, shape))}\n{rank}\n".encode())
    np.savetxt(stream, model.weights[None], "%.17g")
    for factor in model.factors:
        stream.write(f"matrix\n2\n{len(factor)} {rank}\n".encode())
        np.savetxt(stream, factor, "%.17g")


def file_stem(mode: str) -> str:
    """Return a mode's name in a form that is safe in a file's name.

    >>> file_stem("../time:week")
    '_time_week'
    """
    return re.sub(r"[^\w-]+", "_", mode)[:100]
