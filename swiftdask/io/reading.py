"""The one way in: any table, tensor file, array or store as a tensor."""

import io
import logging
import os
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
import pandas as pd

from swiftdask.io import tns, toolbox
from swiftdask.io.locations import Location, locate
from swiftdask.io.reading_parts import described, read_parts
from swiftdask.io.released import current_options
from swiftdask.io.stores.archive import is_archive
from swiftdask.io.stores.tensor_store import open_tensor
from swiftdask.io.tables import joins, reader
from swiftdask.io.tables.columns import ColumnSelection, listed
from swiftdask.io.tables.files import TEXT_SUFFIXES, File
from swiftdask.io.tables.labels import text_cells
from swiftdask.io.tables.ledger import Ledger
from swiftdask.io.tables.numbers import with_decimal_points
from swiftdask.io.tables.options import ReadOptions, check_limit, split_bin
from swiftdask.io.tables.side_tables import SideTable, read_observation
from swiftdask.io.tables.sources import Table, is_frame
from swiftdask.io.tables.spellings import Conventions
from swiftdask.io.tables.workbook import WORKBOOK_SUFFIXES
from swiftdask.tensor.base import Tensor
from swiftdask.tensor.conversion import as_tensor
from swiftdask.tensor.shards import sharded
from swiftdask.tensor.sparse_tensor import SparseTensor, in_memory

logger = logging.getLogger(__name__)


def read(source: Any, modes: Sequence[str] | None = None, value: str | None = None, **options: Any) -> Tensor:
    """Make a tensor of a table, a tensor file or an array, or open a Zarr store.

    Parameters
    ----------
    source
        A table: a path or object-store URL, a glob, a folder of Parquet files, a Delta table, a data frame
        of pandas, polars or Arrow, or a list of any of these, whose rows are put together. Or a tensor: a
        store, a file (.tns, .mtx, .mat, .npy, .npz, .h5ad, or 10x Genomics' folder or .h5), or an array from
        NumPy, SciPy, ``sparse``, xarray or AnnData. Or a dict of any of these by name, which are read and
        then stacked as `swiftdask.stack` does. An option may then be a dict by part too.
    modes
        The columns that label the modes, the samples' first. ``"time:week"`` bins a column of dates.
        For a tensor file or an array, names for its modes.
    value
        The column to add up in each cell. By default rows are counted.
    join, lookup
        Other tables, one or a list, to join on the columns in the option ``on``. A join counts the keys
        under which labels met. A lookup has one row for each key, and adds its columns to the source's rows.
    observed, missing
        A table of the only cells that were observed, or of those that were not. It has columns for some of
        the modes, and perhaps ``start`` and ``end`` for spans of time, and ``exposure`` for weights. A span
        includes both its ends, and a period's exposure is the part of it that the spans cover. Without a
        mode of time, a sample's is the part of the window, or else the number of periods. A path may name
        columns that are called otherwise: ``"stays.csv:admitted,left"``, or ``"stays.csv:id,admitted,left"``.
    origin
        A Series or a table with each sample's index date, from which time is then counted. A path may name
        its column, and the samples' before that: ``"stays.csv:admitted"``, or ``"stays.csv:id,admitted"``.
    like
        A fitted model or a tensor. A table is read as its own was, but for the options that are given.
        If it is stacked, so is each part, and a part that `source` leaves out is unobserved.
    **options
        Those of `swiftdask.io.tables.options.ReadOptions`, such as ``aggregate`` and ``min_count``.

    Returns
    -------
    Tensor
        For a table, ``attrs["ledger"]`` says what became of every row.

    Examples
    --------
    >>> events = pd.DataFrame({"patient": ["b", "a", "b"], "drug": ["007", "007", "007"]})
    >>> read(events, modes=["patient", "drug"]).to_dense()
    array([[1.],
           [2.]])
    """
    if isinstance(source, Mapping):
        return read_parts(source, {"modes": modes, "value": value, **options}, read)
    return Request.of(source, modes=modes, value=value, **options).read()


@dataclass(frozen=True)
class Request:
    """The arguments of `read` or `ingest`, checked.

    Attributes
    ----------
    source
        A `Table`, a tensor's `File`, a tensor, or a Dask DataFrame.
    side_tables
        Those of ``observed``, ``missing`` and ``origin`` that are given.
    known
        By column, labels of the earlier data that the source is read like.
    """

    source: Any
    options: ReadOptions
    joined: Sequence[Table]
    lookups: Sequence[Table]
    side_tables: Mapping[str, Any]
    known: Mapping[str, pd.Index] = field(default_factory=dict)

    @classmethod
    def of(cls, source: Any, *, join: Any = None, lookup: Any = None, like: Any = None, **given: Any) -> Self:
        """Find what the source is, and the options with which to read it."""
        given = {name: option for name, option in given.items() if option is not None}
        names = given.keys() & {"observed", "missing", "origin"}
        side_tables = {name: given.pop(name) for name in names}
        joined, lookups = ([Table.of(table) for table in _listed(tables)] for tables in (join, lookup))
        source = _opened(source, given.get("encoding"))
        dating = [name for name in ("dated_by", "undated") if given.get(name)]
        known: dict[str, pd.Index] = {}
        lacking = None
        if like is not None and not isinstance(source, File | Tensor):
            recorded, known, lacking = _recorded(like, side_tables)
            if recorded.get("exposure_unit") and "exposure_unit" not in given:
                _check_same_bins(recorded["along"], given.get("along"))
            if "decimal" in given:
                recorded["decimal_in_doubt"] = False
            given = recorded | ({} if joined or lookups else {"on": None}) | given
        options = ReadOptions.of(**given)
        if lacking and not options.needs_spans:  # If they are needed, the reading is refused instead.
            advice = f"If they were not, give {lacking} (--{lacking}), as for the earlier data."
            logger.warning("Every cell of the new data is taken as observed. %s", advice)
        if options.on and not (joined or lookups):
            raise ValueError("on names keys, but there is no table to join. Give join or lookup (--join).")
        if isinstance(source, File | Tensor) and (joined or lookups or "origin" in side_tables):
            raise ValueError("The input is a tensor already, and join, lookup and origin apply to tables.")
        request = cls(source, options, joined, lookups, side_tables, known)
        if dating and not request.filters_other_tables():
            raise ValueError(
                f"{dating[0]} says how a window or spans filter joined tables, and would do nothing here. "
                "Leave it out, or give join (--join) with window, observed or missing."
            )
        return request

    def filters_other_tables(self) -> bool:
        """Say whether there are joins or lookups, and a window or spans to choose among their rows."""
        cells = (
            SideTable(name, source, self.options, Conventions({}))
            for name, source in self.side_tables.items()
            if name != "origin" and self.options.modes
        )
        return bool(self.joined or self.lookups) and (
            bool(self.options.window) or any(side.times for side in cells)
        )

    def scanners(self, table: Table) -> list[reader.Scanner]:
        """Return a scanner for a table that stands for the source, and one for each joined table."""
        if len(self.options.modes) < 2:
            raise ValueError(
                "A table needs modes (--modes): at least two of its columns, the samples' first. "
                f"Its columns are {listed(table.header(self.options))}."
            )
        is_timed = self.filters_other_tables()
        scanners = joins.scanners(
            [table, *self.joined],
            self.lookups,
            self.options,
            is_timed=is_timed,
            has_origin="origin" in self.side_tables,
        )
        return [replace(scanner, known=self.known) for scanner in scanners]

    def read(self) -> Tensor:
        """Return the tensor, in memory unless it is a store."""
        if isinstance(self.source, File):
            return self._observed(self.checked(toolbox.read_tensor_file(self.source, self.options)))
        if isinstance(self.source, Tensor):
            is_renamed = isinstance(self.source, SparseTensor) and self.options.modes
            tensor = toolbox.renamed(self.source, self.options) if is_renamed else self.source
            return self._observed(self.checked(tensor))
        if not isinstance(self.source, Table):
            raise ValueError("A Dask DataFrame is for ingest, without join. Or else compute it first.")
        scanners = self.scanners(self.source)
        if self.joined:
            return joins.join([self.source, *self.joined], scanners, self.options, self.side_tables)
        rows, ledger, interpreter = reader.read_rows(self.source, scanners[0], self.side_tables)
        columns, values, labels = reader.as_entries(rows, interpreter.observation, ledger)
        ledger.enter("kept", values)
        return reader.table_tensor(columns, values, labels, interpreter.observation, ledger)

    def checked(self, tensor: Tensor) -> Tensor:
        """Refuse options that would have no effect on what is a tensor already, unless they made it."""
        made_with = ReadOptions.of(**tensor.attrs.get("read", {}))
        if self.options.modes and self.options.modes not in (tensor.modes, made_with.modes):
            raise ValueError(
                f"The input is a tensor with the modes {', '.join(tensor.modes)}. Leave out modes."
            )
        for name in (
            "value",
            "aggregate",
            "min_count",
            "totals",
            "split",
            "wide",
            "window",
            "timezone",
            "ignore_case",
        ):
            if getattr(self.options, name) not in (getattr(ReadOptions(), name), getattr(made_with, name)):
                raise ValueError(
                    f"The input is a tensor already, and {name} applies to tables. Leave it out."
                )
        return tensor

    def _observed(self, tensor: Tensor) -> Tensor:
        """Give a tensor the exposure of a side table, and leave out its entries in unobserved cells."""
        if not self.side_tables:
            return tensor
        if tensor.parts:
            raise ValueError("The input is stacked. Give observed or missing with each part, and then stack.")
        if tensor.exposure is not None:
            raise ValueError(
                "The input says already which cells were observed. Leave out observed and missing."
            )
        held, ledger = in_memory(tensor), Ledger()
        is_dated = "origin" not in held.attrs.get("side_tables", ())
        specs = held.attrs.get("read", {}).get("modes") if is_dated else None
        options = replace(self.options, modes=specs or held.modes)
        if not options.has_time_mode:
            raise ValueError(
                f"The input is a tensor already, so along must be one of {', '.join(held.modes)}."
            )
        labels = [held.labels[mode] for mode in held.modes]
        types = {mode.column: index[:0] for mode, index in zip(options.table_modes, labels, strict=True)}
        observation = read_observation(self.side_tables, options, Conventions(types))
        observation.check_time(labels)
        exposure: Any = observation.exposure(labels)
        is_kept = np.ones(held.nnz, bool)
        ledger.enter("read", held.values)
        ledger.leave_out("unobserved", exposure.at(held.coords.T) == 0, is_kept, held.values)
        ledger.enter("kept", held.values[is_kept])
        ledger.check(options)
        observed = held.with_values(held.values * is_kept).with_exposure(exposure)
        observed.attrs, observed.coverages = held.attrs | ledger.as_attrs(), (observation.coverage,)
        return observed


def read_table(source: Any, **options: Any) -> pd.DataFrame:
    """Read a whole table as text, such as one of costs, features, outcomes or display names.

    An empty cell is ``""``, and empty rows and columns are left out. Where semicolons or tabs separate the
    cells, a column of numbers with decimal commas gets points, unless it seems to hold the rows' labels.

    Parameters
    ----------
    source
        Any table that `swiftdask.read` takes. The rows of several files are put together.
    **options
        ``encoding``, ``separator``, ``quoting``, ``sheet`` or ``decimal``, where the file does not show it.
        With ``decimal="."`` every cell stays as it is written.
    """
    if unknown := options.keys() - {"encoding", "separator", "quoting", "sheet", "decimal"}:
        raise ValueError(
            f"read_table takes encoding, separator, quoting, sheet and decimal, not {min(unknown)!r}."
        )
    table = Table.of(source)
    name = table.files[0].url if table.files else "The table"
    check_limit(sum(file.entry.size for file in table.files), "bytes", name, "Leave out columns.")
    chunks = list(table.chunks(ColumnSelection(rest=True), ReadOptions.of(**options)))
    header, pieces = chunks[0].cells.column_names, []
    for chunk in chunks:
        if (own := chunk.cells.column_names) != header and not sorted(own) == sorted(set(header)):
            raise ValueError(
                f"{chunk.source} has the columns {listed(own)}, but {name} has {listed(header)}."
            )
        cells = chunk.cells if own == header else chunk.cells.select(header)
        is_text = chunk.separator is not None
        pieces.append(
            pd.concat(
                [text_cells(column, is_text=is_text) for column in cells.columns], axis=1, ignore_index=True
            )
        )
    text = pd.concat(pieces)
    text.columns, is_filled = pd.Index(header), (text != "").to_numpy()
    if not is_filled.any():
        raise ValueError(f"{name} has no rows below its header.")
    is_column = is_filled.any(axis=0) | (text.columns != "")
    if isinstance(source, pd.DataFrame) and source.index.equals(pd.RangeIndex(len(source))):
        is_column[0] &= header[0] != ""  # Row numbers are no column.
    text = text.iloc[np.flatnonzero(is_filled.any(axis=1)), np.flatnonzero(is_column)]
    text.index = pd.RangeIndex(1, len(text) + 1)
    text.attrs = {"source": name, "separator": chunks[0].separator}
    decimal = options.get("decimal")
    has_commas = decimal == "," if decimal else chunks[0].separator in (";", "\t")
    return _with_numbers_respelt(text, decimal) if has_commas else text


def _with_numbers_respelt(table: pd.DataFrame, decimal: str | None) -> pd.DataFrame:
    """Give numbers decimal points. The first column holds labels, which stay, unless a later one may."""
    later = [cells for _, cells in table.iloc[:, 1:].items()]
    is_keyed_later = not later or any(
        cells.is_unique and cells.str.contains(r"[^\W\deE]").all() for cells in later
    )
    for at in range(0 if is_keyed_later else 1, table.shape[1]):
        with suppress(ValueError):  # Such a column may never be used, or may hold lists.
            table.isetitem(at, with_decimal_points(table.iloc[:, at], decimal).to_numpy())
    return table


def is_store(source: Any) -> bool:
    """Say whether `source` names a Zarr store, whole or not, rather than files."""
    first, *others = _listed(source)
    if others or is_frame(first):
        return False
    return locate(first).url.endswith(".zarr") or is_archive(first)


def _opened(source: Any, encoding: str | None) -> Any:
    items = _listed(source)
    # Importing it is slow, and whoever holds such a frame has done so.
    dask_frame = getattr(sys.modules.get("dask.dataframe"), "DataFrame", ())
    if any(isinstance(item, dask_frame) for item in items):
        if len(items) > 1:
            raise ValueError("A Dask DataFrame is ingested by itself. Merge or concatenate in Dask first.")
        return items[0]
    if isinstance(source, Mapping):
        raise ValueError("Several tables go to a store one by one. Ingest each, and then stack the stores.")
    if isinstance(source, pd.Series | io.IOBase):
        raise ValueError(f"A table is a path or a data frame, not this {type(source).__name__}.")
    if not items or not (isinstance(items[0], str | os.PathLike | Location) or is_frame(items[0])):
        return as_tensor(source)
    if is_store(source):
        return open_tensor(items[0])
    table = Table.of(source)
    if not table.files or not _holds_tensor(table.files[0], encoding):
        return table
    if len(items) > 1 or len(table.files) > 1:
        raise ValueError("Tensor files are read one at a time, but several files were given.")
    return table.files[0]


def _holds_tensor(file: File, encoding: str | None) -> bool:
    if file.suffix in toolbox.TENSOR_SUFFIXES:
        return True
    is_table = file.suffix in TEXT_SUFFIXES + WORKBOOK_SUFFIXES or file.is_parquet()
    return not is_table and tns.looks_like_tensor(file, ReadOptions(encoding=encoding))


def _recorded(
    like: Any, side_tables: Mapping[str, Any]
) -> tuple[dict[str, Any], dict[str, pd.Index], str | None]:
    """Return the options with which the table of a model or a tensor was read, and its labels by column.

    Of the samples' labels, the first shard is enough to show how they are written. The last result names
    ``observed`` or ``missing``, if the earlier data had that table and the new data have neither.
    """
    attrs, modes, labels = described(like)
    if "parts" in attrs:
        raise ValueError(
            f"The earlier data were stacked from {', '.join(attrs['parts'])}. Give new data by part, as a "
            "dict (PART=PATH on the command line). To append, do so to each part's store, and stack again."
        )
    earlier = attrs.get("side_tables", ())
    if "origin" in earlier and "origin" not in side_tables:
        raise ValueError(
            "The earlier data counted time from an origin. Give the new samples' origin (--origin)."
        )
    lacking = earlier[-1] if {*earlier} - {"origin"} and not side_tables.keys() - {"origin"} else None
    known = {mode: labels[mode] for mode in modes[1:]} | {modes[0]: next(sharded(labels, modes[0]).parts())}
    return {"modes": modes} | current_options(attrs.get("read", {})), known, lacking


def _check_same_bins(earlier: str, along: Any) -> None:
    if isinstance(along, str) and split_bin(along)[1] != split_bin(earlier)[1]:
        raise ValueError(f"The earlier data's exposure is in periods of {earlier}. Give along the same bins.")


def _listed(source: Any) -> list[Any]:
    return [] if source is None else list(source) if isinstance(source, list | tuple) else [source]
