"""Tables that meet on a key: a lookup adds columns to each row, and a join pairs the rows of a visit."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from pathlib import PurePath
from typing import Any

import numpy as np
import pandas as pd

from swiftdask.io.tables import reader
from swiftdask.io.tables.columns import Selection, listed, matches
from swiftdask.io.tables.labels import Coded
from swiftdask.io.tables.ledger import Ledger
from swiftdask.io.tables.observation import Observation
from swiftdask.io.tables.options import ReadOptions, check_limit, split_bin
from swiftdask.io.tables.sources import Batch, Table
from swiftdask.tensor.sparse_tensor import SparseTensor


@dataclass(frozen=True)
class Lookup:
    """A table with one row for each key, whose other columns are added to the rows that have that key."""

    keys: Sequence[str]
    table: Batch

    @classmethod
    def of(cls, table: Batch, keys: Sequence[str]) -> "Lookup":
        """Leave out a table's rows with no key and its exact repeats, and refuse any other repeat."""
        codes = pd.DataFrame({name: column.codes for name, column in table.columns.items()})
        codes = codes[(codes[keys] >= 0).all(axis="columns")].drop_duplicates()
        if (repeats := codes.duplicated(keys)).any():
            raise ValueError(
                f"{table.row_name(int(repeats.idxmax()))} repeats the {' and '.join(keys)} of another row. "
                "A lookup needs one row for each key: remove the others, or use join (--join)."
            )
        return cls(keys, table.take(codes.index.to_numpy()))

    def __call__(self, batch: Batch) -> Batch:
        own = [self.table.columns[key] for key in self.keys]
        wanted = [
            batch.columns[key].positions(column.labels) for key, column in zip(self.keys, own, strict=True)
        ]
        rows = pd.MultiIndex.from_arrays([key.codes for key in own]).get_indexer(
            pd.MultiIndex.from_arrays(wanted)
        )
        added = {
            name: replace(column, codes=np.append(column.codes, np.int32(-1))).take(rows)
            for name, column in self.table.columns.items()
        }
        return replace(batch, columns=added | batch.columns, unmatched=batch.unmatched | (rows < 0))


def scanners(joined: Sequence[Table], lookups: Sequence[Table], options: ReadOptions) -> list[reader.Scanner]:
    """Return a scanner for the source and for each table that is joined to it. Lookups serve the source."""
    tables = [*joined, *lookups]
    if len(tables) == 1:
        selection = Selection({name: name for name in options.columns}, bool(options.wide), options.value)
        return [reader.Scanner(options, selection)]
    if options.wide:
        raise ValueError("A wide table cannot be joined. Melt it first.")
    headers = [table.header(options) for table in tables]
    stems = [PurePath(table.files[0].url).name.partition(".")[0] if table.files else "" for table in tables]
    names = [*options.tables, *stems[len(options.tables) :]]
    if any("." in column for column in options.columns):  # New files may be named otherwise.
        options = replace(options, tables=names)
    own = [_own_columns(header, name, options.columns) for header, name in zip(headers, names, strict=False)]
    if lacking := [column for column in options.columns if not any(column in columns for columns in own)]:
        columns = "; ".join(
            f"{name or 'a DataFrame'}: {listed(header)}" for name, header in zip(names, headers, strict=False)
        )
        raise ValueError(
            f"None of the joined tables has a column {lacking[0]!r}. Their columns are {columns}."
        )

    keys = [key.partition("=")[::2] for key in options.on]
    adding, selected = [], dict(own[0])
    for table, header, columns in zip(lookups, headers[len(joined) :], own[len(joined) :], strict=True):
        on = _lookup_keys(keys, headers[0], header)
        wanted = {name: column for name, column in columns.items() if name not in own[0]}
        adding.append(
            Lookup.of(table.columns(Selection(on | wanted, numeric=options.value), options), list(on))
        )
        selected, own[0] = selected | {key: key for key in on}, own[0] | wanted
    if len(joined) == 1:
        return [reader.Scanner(options, Selection(selected, numeric=options.value), adding)]

    if sum(options.value in columns for columns in own[: len(joined)]) > 1:
        raise ValueError(
            f"Several of the joined tables have {options.value!r}. Name one, as {names[1]}.{options.value}."
        )
    keys, scanning = keys or [(options.modes[0], "")], []
    for number, header in enumerate(headers[: len(joined)]):
        on = {
            split_bin(key)[0]: other if number and other and matches(header, other) else split_bin(key)[0]
            for key, other in keys
        }
        selection = Selection((own[number] if number else selected) | on, numeric=options.value)
        alone = _alone(options, [key for key, _ in keys], [*own[number], *on], header)
        scanning.append(reader.Scanner(alone, selection, () if number else adding))
    return scanning


def _own_columns(header: Sequence[str], table: str, wanted: Sequence[str]) -> dict[str, str]:
    """Return the table's name for each wanted column that it has, as CODE for ``drugs.CODE``."""
    spellings = [(name, spelt) for name in wanted for spelt in (name.removeprefix(f"{table}."), name)]
    return {name: spelt for name, spelt in spellings if matches(header, spelt)}


def _lookup_keys(
    keys: Sequence[tuple[str, str]], source: Sequence[str], header: Sequence[str]
) -> dict[str, str]:
    given = {key: other or key for key, other in keys if matches(header, other or key)}
    named = [name for name in header if name]
    shared = [name for name in named if matches(source, name)]
    if not given and len(shared) != 1 and shared[:1] != named[:1]:
        raise ValueError(f"Name the key of the lookup with on (--on). Its columns are {listed(header)}.")
    return given or {shared[0]: shared[0]}


def _alone(
    options: ReadOptions, keys: Sequence[str], columns: Sequence[str], header: Sequence[str]
) -> ReadOptions:
    """Return the options with which to read one table of a join: the keys, and the modes that it has."""
    own = [mode for mode in options.table_modes if mode.column in columns]
    if len(specs := list(dict.fromkeys([*(mode.spec for mode in own), *keys]))) < 2:
        raise ValueError(f"The table with the columns {listed(header)} has no mode to add to the join.")
    has_time = options.time_mode in own
    return replace(
        options,
        modes=specs,
        value=options.value if options.value in columns else None,
        min_count={mode.spec: options.least_rows()[mode] for mode in own if not mode.date_bin},
        split={column: mark for column, mark in options.split.items() if column in columns},
        along=options.time_mode.spec if has_time else None,
        window=options.window if has_time else (),
    )


def join(
    tables: Sequence[Table],
    scanning: Sequence[reader.Scanner],
    options: ReadOptions,
    side_tables: Mapping[str, Any],
) -> SparseTensor:
    """Join tables on the keys and on every mode that they share.

    Each table's repeats are merged first, so a cell counts the keys under which its labels met.
    """
    labels: dict[str, pd.Index] = {}
    types: dict[str, pd.Index] = {}
    frames, sums, ledgers, formats = [], [], [], {}
    for number, (table, scanner) in enumerate(zip(tables, scanning, strict=True)):
        own = scanner.options
        origin = {"origin": side_tables["origin"]} if own.along and "origin" in side_tables else {}
        rows, ledger, interpreter = reader.read_rows(table, scanner, origin)
        indices, values, own_labels = reader.as_entries(rows, interpreter.observation, ledger)
        columns = {
            spec: Coded(column, index).positions(labels.setdefault(spec, index))
            for spec, column, index in zip(own.modes, indices, own_labels, strict=True)
        }
        cells = pd.Series(values).groupby([pd.Series(column, name=spec) for spec, column in columns.items()])
        sums.append(cells.agg(["size", "sum"]))
        frames.append(sums[-1].index.to_frame(index=False).assign(**{f" {number}": np.arange(cells.ngroups)}))
        ledgers.append(ledger)
        types, settled = dict(interpreter.types) | types, interpreter.options
        formats |= {mode.column: form for mode in own.table_modes if (form := settled.format_of(mode.column))}
        options = replace(options, decimal=options.decimal or settled.decimal, tables=settled.tables)

    joined = reduce(_merged, frames)
    options = replace(options, date_format=options.date_format or formats or None)
    observation = Observation.of(side_tables, replace(options, min_count=1), types)
    every = [Coded(joined[spec].to_numpy(), labels[spec]) for spec in options.modes]
    is_observed, values = ~observation.is_unobserved(every), np.ones(len(joined))
    for number, (cells, ledger) in enumerate(zip(sums, ledgers, strict=True)):
        fates, met = np.zeros(len(cells), np.int8), joined[f" {number}"].to_numpy()
        fates[met] = 1
        fates[met[is_observed]] = 2
        for fate, heading in enumerate(["no_match", "unobserved", "kept"]):
            ledger.add(heading, *cells[fates == fate].sum())
        if scanning[number].options.value:
            values = cells["sum"].to_numpy()[met]
        elif options.value:
            ledger.sums.update(dict.fromkeys(ledger.sums, 0.0))
    rows = reader.Rows([column.take(is_observed) for column in every], values[is_observed])
    entries = reader.as_entries(rows, observation, Ledger())
    return reader.table_tensor(*entries, replace(observation, options=options), Ledger.total(ledgers))


def _merged(left: pd.DataFrame, right: pd.DataFrame) -> pd.DataFrame:
    shared = [column for column in left.columns if column in right.columns]
    sizes = left.value_counts(shared).mul(right.value_counts(shared), fill_value=0)
    if not sizes.sum():
        raise ValueError(
            f"The joined tables have no {', '.join(shared)} in common. Check that they spell it alike."
        )
    check_limit(
        int(sizes.sum()),
        "rows",
        f"The join on {', '.join(shared)}",
        "Join on a finer key, or raise min_count.",
    )
    return left.merge(right, on=shared)
