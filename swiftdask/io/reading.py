"""The one way in: any table, tensor file, array or store as a tensor."""

import io
import os
import re
from collections.abc import Iterator, Sequence
from pathlib import PurePath
from typing import Any

import pandas as pd

from swiftdask.io import tns, toolbox
from swiftdask.io.locations import Location, Url, is_remote, locate
from swiftdask.io.tables import joins, tables
from swiftdask.io.tables.columns import listed
from swiftdask.io.tables.entries import Entries, assemble
from swiftdask.io.tables.files import File
from swiftdask.io.tables.limits import check_bytes, check_rows
from swiftdask.io.tables.options import ReadOptions
from swiftdask.tensor.base import Tensor
from swiftdask.tensor.conversion import as_tensor
from swiftdask.tensor.sparse_tensor import SparseTensor

_TENSOR_SUFFIXES = (".tns", ".sptensor", ".ktensor", ".mat")
_TABLE_SUFFIXES = (".csv", ".tsv", ".tab", *tables.PARQUET_SUFFIXES, *tables.WORKBOOK_SUFFIXES)


def read(
    source: Any,
    modes: Sequence[str] | None = None,
    value: str | None = None,
    *,
    join: Any = None,
    **options: Any,
) -> Tensor:
    """Make a tensor of a table, a tensor file or an array, or open a Zarr store.

    Parameters
    ----------
    source
        A path or object-store URL, a glob, a folder of Parquet files, a DataFrame, or a list of any of
        these, whose rows are put together. Or an array from NumPy, SciPy or ``sparse``.
    modes
        The columns that label the modes, the samples' first. ``"time:week"`` bins a column of dates.
        For a tensor file or an array, names for its modes.
    value
        The column to add up in each cell. By default rows are counted.
    join
        Another table, or a list of them, to join on the columns in the option ``on``.
    **options
        Those of `swiftdask.io.tables.options.ReadOptions`, such as ``aggregate`` and ``min_count``.

    Returns
    -------
    Tensor
        For a table, its ``attrs`` count the ``rows``, and those left out for ``empty_keys``.

    Examples
    --------
    >>> events = pd.DataFrame({"patient": ["b", "a", "b"], "drug": ["007", "007", "007"]})
    >>> read(events, modes=["patient", "drug"]).to_dense()
    array([[1.],
           [2.]])
    """
    reading = ReadOptions.of(modes=modes, value=value, **options)
    joined = [] if join is None else list(join) if isinstance(join, list | tuple) else [join]
    if joined:
        return _read_joined([source, *joined], reading)
    if reading.on:
        raise ValueError("on names the keys of a join, but there is no table to join. Give one with join.")
    if not _names_tables(source):
        if isinstance(source, pd.Series | dict | io.IOBase) or hasattr(source, "columns"):
            raise ValueError(
                f"A table is a path or a pandas DataFrame, not this {type(source).__name__}. "
                "Convert it, or give a Dask DataFrame to ingest."
            )
        tensor = as_tensor(source)
        is_renamed = isinstance(tensor, SparseTensor) and reading.modes
        return _untabled(toolbox.renamed(tensor, reading) if is_renamed else tensor, reading)
    if is_store(source):
        from swiftdask.io.stores.tensor_store import open_tensor

        return _untabled(open_tensor(_listed(source)[0]), reading)
    parts = _parts(source)
    if isinstance(parts[0], File) and is_tensor_file(parts[0], reading):
        if len(parts) > 1:
            raise ValueError(f"Tensor files are read one at a time, but {len(parts):,} files were given.")
        return _untabled(read_tensor_file(parts[0], reading), reading)
    return _read_table(parts, reading)


def read_table(source: Url, **options: Any) -> pd.DataFrame:
    """Read a table of costs, features or outcomes as text, from a path or an object-store URL."""
    first, *others = find_files(source)
    if others:
        raise ValueError(f"{source} matches {len(others) + 1:,} files, where one table is needed.")
    return tables.read_table(first, **options)


def find_files(source: "Url | Sequence[Url]") -> list[File]:
    """Return the files that paths, URLs, globs and folders of Parquet files stand for."""
    found: dict[str, Location] = {}
    for pattern in _listed(source):
        location = locate(pattern)
        matches = location.glob() or _parquet_files(location)
        if not matches and location.names():
            raise ValueError(f"{pattern} is a folder. Name its tables, as in '{location}/*.csv'.")
        if not matches:
            fault = "matches no file" if re.search(r"[*?[]", str(pattern)) else "is not a file that exists"
            raise ValueError(f"{pattern} {fault}. Check the path.")
        found |= {match.url: match for match in matches}
    return [_remote_file(url) if is_remote(url) else File.local(url) for url in found]


def is_store(source: Any) -> bool:
    """Say whether `source` names a Zarr store, whole or not, rather than files."""
    first, *others = _listed(source)
    if others or isinstance(first, pd.DataFrame):
        return False
    location = locate(first)
    if location.url.endswith(".zarr"):
        return True
    names = [] if location.is_file() or _parquet_files(location) else location.names()
    return bool(names) and ("zarr.json" in names or not any(".csv" in name.lower() for name in names))


def holds_tables(source: "Url | Sequence[Url]", **options: Any) -> bool:
    """Say whether `source` names tables, rather than a tensor file or a store."""
    return not is_store(source) and not is_tensor_file(find_files(source)[0], ReadOptions.of(**options))


def is_tensor_file(file: File, options: ReadOptions) -> bool:
    """Say whether a file holds a tensor rather than a table."""
    if file.suffix in _TENSOR_SUFFIXES + _TABLE_SUFFIXES:
        return file.suffix in _TENSOR_SUFFIXES
    return tns.looks_like_tensor(file, options)


def read_tensor_file(file: File, options: ReadOptions) -> SparseTensor:
    """Read a tensor file of any dialect into memory."""
    if file.suffix == ".mat":
        return toolbox.read_matlab(file, options)
    readers = {"ktensor": toolbox.read_expanded, "tensor": toolbox.read_dense}
    return readers.get(tns.keyword(file, options) or "", tns.read_sparse)(file, options)


def _read_table(parts: Sequence[File | pd.DataFrame], options: ReadOptions) -> SparseTensor:
    _require_modes(parts[0], options)
    entries, rows = [], 0
    for frame in _frames(parts, options):
        rows += len(frame)
        check_rows(rows, "The input")
        entries.append(Entries.from_frame(frame, options))
    return assemble(entries, options)


def _read_joined(sources: Sequence[Any], options: ReadOptions) -> SparseTensor:
    parts = [_parts(source) for source in sources]
    _require_modes(parts[0][0], options)
    split = joins.table_options([_header(table[0], options) for table in parts], options)
    return joins.join(list(map(_read_table, parts, split)), split, options)


def _require_modes(part: File | pd.DataFrame, options: ReadOptions) -> None:
    if len(options.modes) < 2:
        raise ValueError(
            "A table needs modes: at least two of its columns, the samples' first. "
            f"Its columns are {listed(_header(part, options))}."
        )


def _frames(parts: Sequence[File | pd.DataFrame], options: ReadOptions) -> Iterator[pd.DataFrame]:
    for part in parts:
        if isinstance(part, File):
            yield from tables.read_frames(part, options)
        else:
            yield tables.select_columns(part, options)


def _header(part: File | pd.DataFrame, options: ReadOptions) -> list[str]:
    if isinstance(part, File):
        return tables.inspect_table(part, options).header
    return [str(name) for name in (*part.index.names, *part.columns) if name is not None]


def _parts(source: Any) -> list[File | pd.DataFrame]:
    items = _listed(source)
    files = find_files([item for item in items if not isinstance(item, pd.DataFrame)])
    check_bytes(sum(file.size for file in files), "The input")
    return [*files, *(item for item in items if isinstance(item, pd.DataFrame))]


def _untabled(tensor: Tensor, options: ReadOptions) -> Tensor:
    """Refuse options that would have no effect on what is a tensor already, unless they made it."""
    made_with = ReadOptions.of(**tensor.attrs.get("read", {}))
    if options.modes and options.modes not in (tensor.modes, made_with.modes):
        raise ValueError(f"The input is a tensor with the modes {', '.join(tensor.modes)}. Leave out modes.")
    for name in ("value", "aggregate", "min_count"):
        if getattr(options, name) not in (getattr(ReadOptions(), name), getattr(made_with, name)):
            raise ValueError(f"The input is a tensor already, and {name} applies to tables. Leave it out.")
    return tensor


def _names_tables(source: Any) -> bool:
    items = _listed(source)
    return bool(items) and isinstance(items[0], str | os.PathLike | Location | pd.DataFrame)


def _listed(source: Any) -> list[Any]:
    return list(source) if isinstance(source, list | tuple) else [source]


def _parquet_files(folder: Location) -> list[Location]:
    """Return the Parquet files below a folder, less the unfinished ones that Spark hides."""
    if not folder.names():
        return []
    return [
        file
        for file in (folder / "**/*.parquet").glob()
        if not any(part[0] in "_." for part in PurePath(file.url.removeprefix(folder.url)).parts)
    ]


def _remote_file(url: str) -> File:
    with _open_remote(url) as stream:
        return File(url, stream.seek(0, io.SEEK_END), _open_remote)


def _open_remote(url: str) -> Any:
    return locate(url).open()
