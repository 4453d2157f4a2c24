"""Tables that meet on a key: a lookup adds columns to each row, and a join pairs the labels of a visit."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from pathlib import PurePath
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa

from swiftdask.io.tables import dates, reader, wide
from swiftdask.io.tables.columns import ROWS_SEARCHED, ColumnSelection, listed, matches
from swiftdask.io.tables.labels import Coded, folded, text_cells, without_zero_decimals
from swiftdask.io.tables.ledger import Ledger
from swiftdask.io.tables.modes import in_one_type
from swiftdask.io.tables.options import ReadOptions, check_limit, split_bin
from swiftdask.io.tables.side_tables import SideTable, read_observation
from swiftdask.io.tables.sources import Batch, Table
from swiftdask.io.tables.spellings import Conventions
from swiftdask.native.arrays import Indices
from swiftdask.tensor.keying import without_words
from swiftdask.tensor.sparse_tensor import SparseTensor

logger = logging.getLogger(__name__)


class _Member(NamedTuple):
    """A table among several, and its own name for each wanted column that it has."""

    table: Table
    name: str
    header: list[str]
    columns: dict[str, str]

    @classmethod
    def of(cls, table: Table, name: str, options: ReadOptions) -> "_Member":
        header = table.header(options)
        pairs = [(full, own) for full in options.columns for own in (full.removeprefix(f"{name}."), full)]
        return cls(table, name, header, {full: own for full, own in pairs if matches(header, own)})


@dataclass(frozen=True)
class _Lookup:
    """A table with one row for each key, whose other columns are added to the rows that have that key."""

    keys: list[str]
    table: Batch
    options: ReadOptions

    @classmethod
    def of(cls, member: _Member, source: _Member, options: ReadOptions) -> "_Lookup":
        on = {key: other for key, other in _keys(options) if matches(member.header, other)}
        named = [name for name in member.header if name]
        shared = [name for name in named if matches(source.header, name)]
        if not on and len(shared) != 1 and shared[:1] != named[:1]:
            raise ValueError(f"Name the lookup's key with on (--on). Its columns are {listed(named)}.")
        on = on or {shared[0]: shared[0]}
        added = {name: own for name, own in member.columns.items() if name not in source.columns}
        table = member.table.columns(ColumnSelection(on | added, numeric=options.value), options)
        table = replace(
            table, columns=table.columns | {key: _as_key(table.columns[key], key, options) for key in on}
        )
        codes, keys = pd.DataFrame({name: column.codes for name, column in table.columns.items()}), list(on)
        codes = codes[(codes[keys] >= 0).all(axis="columns")].drop_duplicates()
        if len(repeats := codes.index[codes.duplicated(keys)]):
            raise ValueError(
                f"{table.row_name(repeats[0])} repeats the {' and '.join(keys)} of another row. "
                "A lookup needs one row for each key: remove the others, or use join (--join)."
            )
        return cls(keys, table.take(codes.index.to_numpy()), options)

    def __call__(self, batch: Batch) -> Batch:
        columns = self.table.columns
        held = pd.MultiIndex.from_arrays([columns[key].codes for key in self.keys])
        wanted = [_matched(_as_key(batch.columns[key], key, self.options), columns[key]) for key in self.keys]
        rows = held.get_indexer(pd.MultiIndex.from_arrays(wanted))
        added = {name: Coded(np.append(own.codes, np.int32(-1)), own.labels) for name, own in columns.items()}
        added = {name: column.take(rows) for name, column in added.items() if name not in self.keys}
        return replace(batch, columns=batch.columns | added, unmatched=batch.unmatched | (rows < 0))


def _as_key(column: Coded, name: str, options: ReadOptions) -> Coded:
    return column.relabelled(folded(column.labels)) if options.ignores_case(name) else column


def _matched(wanted: Coded, held: Coded) -> Indices:
    """Return each row's position among a lookup's keys. A decimal identifier matches its integer."""
    found = wanted.positions(held.labels)
    if not (wanted.is_exact_number or held.is_exact_number) or (found >= 0).all():
        return found
    whole = wanted.relabelled(without_zero_decimals(wanted.labels))
    return np.where(found >= 0, found, whole.positions(without_zero_decimals(held.labels)))


def scanners(
    joined: Sequence[Table],
    lookups: Sequence[Table],
    options: ReadOptions,
    *,
    is_timed: bool,
    has_origin: bool,
) -> list[reader.Scanner]:
    """Return a scanner for the source and for each table that is joined to it. Lookups serve the source.

    `is_timed` says whether a window or spans choose among the rows.
    """
    tables = [*joined, *lookups]
    if len(tables) == 1:
        if options.wide:
            wide.check_header(tables[0].header(options), options)
        columns = {name: name for name in [*options.columns, *(options.annotations or ())]}
        return [reader.Scanner(options, ColumnSelection(columns, bool(options.wide), options.value))]
    if options.wide:
        raise ValueError("A wide table cannot be joined. Melt it first.")
    stems = [PurePath(table.files[0].url).name.partition(".")[0] if table.files else "" for table in tables]
    names = [*options.tables, *stems[len(options.tables) :]]
    if any(
        "." in column for column in [*options.columns, *options.dated_by]
    ):  # New files may be named otherwise.
        options = replace(options, tables=names)
    members = [_Member.of(table, name, options) for table, name in zip(tables, names, strict=False)]
    for column in options.columns:
        if not any(column in member.columns for member in members):
            headers = "; ".join(listed(member.header) for member in members)
            raise ValueError(
                f"None of the joined tables has a column {column!r}. Their names (--tables) are "
                f"{listed(names) or 'not given'}, and their columns are {headers}."
            )

    source, *others = members[: len(joined)]
    if is_timed:
        _check_dates(members[: len(joined)], members[len(joined) :], options, has_origin=has_origin)
    adding = [_Lookup.of(member, source, options) for member in members[len(joined) :]]
    selected = source.columns | {key: key for lookup in adding for key in lookup.keys}
    if not others:
        return [reader.Scanner(options, ColumnSelection(selected, numeric=options.value), adding)]
    if sum(options.value in member.columns for member in members) > 1:
        raise ValueError(f"Several of the joined tables have {options.value!r}. Name one as TABLE.COLUMN.")
    supplied = [name for member in members[len(joined) :] for name in member.columns]
    first = _alone(source._replace(columns=selected), supplied, options, is_timed, is_source=True)
    return [replace(first, lookups=adding), *(_alone(member, [], options, is_timed) for member in others)]


def _check_dates(
    joined: Sequence[_Member], lookups: Sequence[_Member], options: ReadOptions, *, has_origin: bool
) -> None:
    """Refuse a lookup whose own dates would be ignored, and a name in ``dated_by`` that dates no table."""
    time = options.time_mode.column
    for lookup in lookups:
        gives_time = time in lookup.columns and time not in joined[0].columns
        is_key = any(key == time for key, _ in _keys(options)) or bool(matches(lookup.header[:1], time))
        column = _date_column(lookup, replace(options, undated=options.undated or is_key))
        # What is known of a sample may have become known after its origin, whatever the dates are called.
        is_of_samples = all(options.table_modes[0].column in own.columns for own in (lookup, joined[0]))
        if has_origin and is_of_samples and not (column or gives_time or options.undated):
            column = _unused_dates(lookup, options)
        if column and not (gives_time and matches([column], lookup.columns[time])):
            raise ValueError(
                f"A lookup is dated by {column!r}, but lookups are not filtered, so its rows from outside "
                "the window or the spans would be used too. Filter it with join (--join) and dated_by. "
                "Or, if it holds at all times, give undated=True (--undated) without dated_by."
            )
    for name in options.dated_by:
        alone = replace(options, dated_by=[name], undated=True)
        if name != time and not any(_date_column(own, alone) for own in joined if time not in own.columns):
            headers = "; ".join(listed(member.header) for member in [*joined, *lookups])
            raise ValueError(
                f"dated_by names {name!r}, which is in no joined table that lacks {time!r}. "
                f"The tables' columns are {headers}."
            )


def _unused_dates(member: _Member, options: ReadOptions) -> str | None:
    """Return the first column that is not read and begins with dates, if a table has one."""
    used = [*member.columns.values(), *(other for _, other in _keys(options))]
    taken = {at for column in used for at in matches(member.header, column)}
    cells = next(member.table.chunks(ColumnSelection(rest=True), options, ROWS_SEARCHED)).cells
    for at, name in enumerate(cells.column_names):
        if at not in taken and not pa.types.is_nested(cells[at].type):
            texts = without_words(pd.Index(text_cells(cells[at][:ROWS_SEARCHED], is_text=False))).dropna()
            if len(texts) and dates.to_dates(texts, None, first_year=1969).notna().all():
                return str(name)
    return None


def _keys(options: ReadOptions) -> list[tuple[str, str]]:
    """Return each key of ``on`` as the source names it, and as the other tables do."""
    pairs = (key.partition("=")[::2] for key in options.on)
    return [(key, other or split_bin(key)[0]) for key, other in pairs]


def _alone(
    member: _Member, supplied: Sequence[str], options: ReadOptions, is_timed: bool, *, is_source: bool = False
) -> reader.Scanner:
    """Return the scanner of one table of a join, whose modes are those that it has, and the keys."""
    keys, columns = _keys(options) or [(options.modes[0], "")], dict(member.columns)
    for key, other in keys:
        is_other = not is_source and other and matches(member.header, other)
        columns[split_bin(key)[0]] = other if is_other else split_bin(key)[0]
    has = {*columns, *supplied}
    own = [mode for mode in options.table_modes if mode.column in has]
    if len(specs := list(dict.fromkeys([*(mode.spec for mode in own), *(key for key, _ in keys)]))) < 2:
        raise ValueError(f"The table with the columns {listed(member.header)} has no mode to add.")
    time, along, date_format = options.time_mode, None, options.date_format
    if time.column in has:
        along = time.spec
    elif is_timed and (column := _own_dates(member, columns, options)):
        dated = next((name for name, own in columns.items() if own == column), f"{member.name}.{column}")
        columns[dated], along = column, time._replace(column=dated).spec
        if isinstance(date_format, Mapping) and column in date_format:
            date_format = {dated: date_format[column], **date_format}
    alone = replace(
        options,
        modes=specs,
        value=options.value if options.value in has else None,
        min_count={mode.spec: options.least_rows()[mode] for mode in own if not mode.date_bin},
        split={column: mark for column, mark in options.split.items() if column in has},
        ignore_case=[name for name in has if options.ignores_case(name) and name in _columns(specs)],
        along=along,
        window=options.window if along else (),
        date_format=date_format,
        exposure_unit=None,
    )
    return reader.Scanner(alone, ColumnSelection(columns, numeric=options.value))


def _columns(specs: Sequence[str]) -> list[str]:
    return [split_bin(spec)[0] for spec in specs]


def _date_column(member: _Member, options: ReadOptions) -> str | None:
    """Return a table's column that is named in ``dated_by``, or else as the column of time is."""
    names = [name.removeprefix(f"{member.name}.") for name in options.dated_by]
    if not options.undated:  # Tables often name their dates alike, as in conditions.START and drugs.START.
        names.append(options.time_mode.column.rpartition(".")[2])
    return next((member.header[at] for name in names for at in matches(member.header, name)), None)


def _own_dates(member: _Member, used: Mapping[str, str], options: ReadOptions) -> str | None:
    """Return the column that dates the rows of a table without that of time, or None if it needs none."""
    if found := _date_column(member, options):
        return found
    taken = {at for column in used.values() for at in matches(member.header, column)}
    unused = [name for at, name in enumerate(member.header) if name and at not in taken]
    if options.undated or not (unused or _has_several_rows_a_sample(member, used, options)):
        return None
    raise ValueError(
        f"The joined table with the columns {listed(member.header)} has no {options.time_mode.column!r}, so "
        "its rows from outside the window or the spans would be joined too. Name its column of dates with "
        "dated_by (--dated-by), or give undated=True (--undated) to join it whole."
    )


def _has_several_rows_a_sample(member: _Member, used: Mapping[str, str], options: ReadOptions) -> bool:
    """Say whether a table that is joined by sample lists events, which may lie at any time."""
    samples = options.table_modes[0].column
    if any(key != samples for key, _ in _keys(options)):  # Its rows are dated by the visits that they join.
        return False
    column = member.table.columns(ColumnSelection({samples: used[samples]}), options).columns[samples]
    return len(column.codes) > len(column.labels)


def join(
    tables: Sequence[Table], scanning: Sequence[reader.Scanner], options: ReadOptions, side: Mapping[str, Any]
) -> SparseTensor:
    """Join tables on the keys and on every mode that they share.

    Each table's repeats are merged first, so a cell counts the keys under which its labels met.
    """
    labels: dict[str, pd.Index] = {}
    formats: dict[str, str] = {}
    cells, ledgers, samples, conventions = [], [], [], Conventions({})
    periods: list[pd.Index] = []
    for table, scanner in zip(tables, scanning, strict=True):
        known = {**scanner.known, **{split_bin(spec)[0]: index for spec, index in labels.items()}}
        own_side = _timing_tables(side, options, scanner.options)
        rows, ledger, interpreter = reader.read_rows(table, replace(scanner, known=known), own_side)
        indices, values, own_labels = reader.as_entries(rows, interpreter.observation, ledger)
        own, conventions = interpreter.options, interpreter.conventions | conventions
        if reach := interpreter.observation.reach:
            periods.append(interpreter.observation.timeline.periods(np.subtract(reach, [0, 1])))
        keys = []
        for spec, column, index in zip(own.modes, indices, own_labels, strict=True):
            index, first = in_one_type([index, labels.setdefault(spec, index)])
            keys.append(pd.Series(Coded(column, index).positions(first), name=spec))
            if spec == options.modes[0]:
                samples.append(index[np.unique(column)])
        cells.append(pd.Series(values).groupby(keys).agg(["size", "sum"]))
        ledgers.append(ledger)
        formats |= {mode.column: form for mode in own.read_modes if (form := own.format_of(mode.column))}
        if own.parses_values:
            options = replace(options, decimal=own.decimal, decimal_in_doubt=own.decimal_in_doubt)
        options = replace(options, tables=own.tables)
    options = replace(options, date_format=options.date_format or formats or None)

    # Each table gets a column, named by the table's number, with the position of each of its cells.
    numbered = [own.index.to_frame(index=False).reset_index(names=[at]) for at, own in enumerate(cells)]
    joined = reduce(_merged, numbered)
    observation = read_observation(side, replace(options, min_count=1), conventions, lambda _: periods)
    columns = [Coded(joined[spec].to_numpy(), labels[spec]) for spec in options.modes]
    is_observed, values = ~observation.is_unobserved(columns), np.ones(len(joined))
    for at, (sums, ledger) in enumerate(zip(cells, ledgers, strict=True)):
        fates, met = np.zeros(len(sums), np.int8), joined[at].to_numpy()
        fates[met] = 1
        fates[met[is_observed]] = 2
        for fate, heading in enumerate(["no_match", "unobserved", "kept"]):
            ledger.add(heading, *sums[fates == fate].sum())
        if scanning[at].options.value:
            values = sums["sum"].to_numpy()[met]
        elif options.value:  # A table without the value's column adds nothing to the ledger's sums.
            ledger.sums.update(dict.fromkeys(ledger.sums, 0.0))
    rows = reader.Rows([column.take(is_observed) for column in columns], values[is_observed])
    entries = reader.as_entries(rows, observation, Ledger(), warns=False)
    _report(
        len(rows.columns[0].labels), len(Coded.joined(list(map(Coded.each, in_one_type(samples)))).labels)
    )
    observation = replace(observation, timeline=replace(observation.timeline, options=options))
    return reader.table_tensor(*entries, observation, Ledger.total(ledgers))


def _timing_tables(side: Mapping[str, Any], options: ReadOptions, own: ReadOptions) -> dict[str, Any]:
    """Return the side tables that choose among one table's rows by their dates, before the join."""
    timing = {}
    for name, source in side.items() if own.along else ():
        table = SideTable(name, source, options, Conventions({}))
        lacking = [mode.name for mode in table.keyed if mode.column not in own.columns]
        if table.is_dated and not lacking:
            timing[name] = source
        elif table.times:
            raise ValueError(
                f"{name} is by {lacking[0]}, which a joined table lacks, so that its rows cannot be "
                f"filtered by their dates. Add {lacking[0]} to that table first."
            )
    return timing


def _report(kept: int, listed_samples: int) -> None:
    """Say what a join makes of its tables, which those who want them side by side do not expect."""
    logger.log(
        logging.WARNING if kept < listed_samples else logging.INFO,
        "The join lost %s of %s samples, which have no match in some table. Its cells are pairs of labels "
        "that met, so each row counts once for every row of the other table. To keep every sample and count "
        "each row once, stack the tables instead.",
        f"{listed_samples - kept:,}",
        f"{listed_samples:,}",
    )


def _merged(left: pd.DataFrame, right: pd.DataFrame) -> pd.DataFrame:
    shared = [column for column in left.columns if column in right.columns]
    rows = int(left.value_counts(shared).mul(right.value_counts(shared), fill_value=0).sum())
    keys = ", ".join(shared)
    if not rows:
        raise ValueError(f"The joined tables have no {keys} in common. Check that they spell it alike.")
    check_limit(rows, "rows", f"The join on {keys}", "Join on a finer key, or raise min_count.")
    return left.merge(right, on=shared)
