"""A table's rows as a tensor's entries, in steps that each work on one batch.

1. `Scanner` codes each batch as it was written, and notes the few cells that show how it was written.
2. `settle` takes one decimal mark, date format and type of label for each column from all of those.
3. `Interpreter` applies them to each batch, leaves out rows for the ledger's reasons, and counts labels.
4. `Labelling` orders each mode's labels, and `numbered` gives the rows their indices.

Between the steps `read` holds the batches in memory, and `ingest` stages them in its store.
"""

import logging
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Protocol

import numpy as np
import pandas as pd

from swiftdask.io.tables import dates
from swiftdask.io.tables import labels as labelling
from swiftdask.io.tables.columns import ColumnSelection
from swiftdask.io.tables.labels import Coded, added_counts, cast
from swiftdask.io.tables.ledger import Ledger, marked_sums, refuse_totals
from swiftdask.io.tables.numbers import parse_numbers, refuse_numbers, settle_decimal, telling_numbers
from swiftdask.io.tables.observation import Observation
from swiftdask.io.tables.options import Mode, ReadOptions, check_limit
from swiftdask.io.tables.side_tables import read_observation
from swiftdask.io.tables.sources import BATCH_ROWS, VALUES, Batch, Table, split_cells
from swiftdask.native.arrays import Array, Floats, Indices
from swiftdask.tensor.labels import listing
from swiftdask.tensor.sparse_tensor import SparseTensor

logger = logging.getLogger(__name__)


class Staged(Protocol):
    """A value that waits for the next step."""

    def load(self) -> Any:
        """Return the value."""


class Held(NamedTuple):
    """A value that waits in memory."""

    name: str
    value: Any

    def load(self) -> Any:
        return self.value


@dataclass(frozen=True)
class Rows:
    """The rows that are kept so far: their labels in each mode, and what each adds to its cell."""

    columns: list[Coded]
    values: Floats

    @classmethod
    def joined(cls, parts: Sequence["Rows"]) -> "Rows":
        """Put rows end to end."""
        columns = zip(*(part.columns for part in parts), strict=True)
        return cls(list(map(Coded.joined, columns)), np.concatenate([part.values for part in parts]))

    def counts(self, mode: int, options: ReadOptions) -> pd.Series:
        """Return the number of rows of each label. A wide table's zeros are no rows."""
        return self.columns[mode].counts(self.values > 0 if options.wide else None)


class Scanned(NamedTuple):
    """A batch that waits, with its telling cells by their role and column."""

    batch: Staged
    rows: int
    telling: dict[tuple[str, str], pd.Index]
    has_semicolons: bool


@dataclass(frozen=True)
class Scanner:
    """Reads a part of a table in batches of about `rows`. Each of `lookups` adds columns to a batch."""

    options: ReadOptions
    selection: ColumnSelection
    lookups: Sequence[Callable[[Batch], Batch]] = ()
    stage: Callable[[str, Any], Staged] = Held
    rows: int = BATCH_ROWS

    def __call__(self, table: Table, name: str = "") -> Iterable[Scanned]:
        batches = table.batches(self.selection, self.options, self.rows)
        for number, (batch, has_semicolons) in enumerate(batches):
            for look_up in self.lookups:
                batch = look_up(batch)
            for column, separator in self.options.split.items():
                batch = split_cells(batch, column, separator) if column in batch.columns else batch
            staged = self.stage(f"scanned/{name}-{number}", batch)
            yield Scanned(staged, len(batch.positions), dict(self._telling(batch)), has_semicolons)

    def _telling(self, batch: Batch) -> Iterable[tuple[tuple[str, str], pd.Index]]:
        for mode in self.options.table_modes:
            labels = batch.columns[mode.column].labels
            if not mode.date_bin:
                yield ("labels", mode.column), labelling.telling_labels(labels)
            elif not self.options.format_of(mode.column):
                yield ("dates", mode.column), dates.telling_days(dates.date_texts(labels))[:100_000]
        if self.options.parses_values and batch.columns[VALUES].labels.dtype == "str":
            yield ("values", VALUES), telling_numbers(batch.columns[VALUES].labels)


@dataclass(frozen=True)
class Interpreter:
    """Makes `Rows` of a batch, under options that leave no doubt.

    Attributes
    ----------
    types, examples
        By column, an empty index of its labels' type, and a float or a date that has to become text.
    """

    options: ReadOptions
    types: Mapping[str, pd.Index]
    examples: Mapping[str, pd.Index]
    observation: Observation

    def __call__(self, batch: Batch) -> tuple[Rows, Ledger, Ledger]:
        """Return the rows, the ledger of those read and left out, and the sums that show rows of totals."""
        options, modes, ledger = self.options, self.options.table_modes, Ledger()
        values, is_gap, is_wrong = self._values(batch)
        is_kept = np.ones(len(values), bool)
        ledger.enter("read", values)
        for heading in ("read", "repeated_headers"):
            ledger.add(heading, batch.headers, 0)

        def leave_out(reason: str, rows: Any) -> None:
            ledger.leave_out(reason, np.any(rows, axis=0), is_kept, values)

        written = [batch.columns[mode.column] for mode in modes]
        leave_out("no_match", [batch.unmatched])
        if totals := options.totals:
            leave_out("totals", [column.by_row(column.labels.isin(totals), False) for column in written])
        leave_out("empty_keys", [column.codes < 0 for column in written])
        leave_out("empty_values", [is_gap & options.skip_empty_values])
        refuse_numbers(is_wrong & is_kept, lambda row: self._value_cell(batch, row), options.decimal)
        marked = marked_sums(batch, written, values, is_kept) if options.totals is not False else Ledger()

        typed, time = [self._labels(batch, mode, is_kept) for mode in modes], modes.index(options.time_mode)
        columns = [self.observation.binned(*pair, typed[0]) for pair in zip(modes, typed, strict=True)]
        leave_out("no_origin", [columns[time].codes < 0])
        leave_out("outside_window", [self.observation.is_outside(typed[time], columns[time])])
        leave_out("unobserved", [self.observation.is_unobserved(columns)])
        if not is_kept.all():
            columns, values = [column.take(is_kept) for column in columns], values[is_kept]
        return Rows(columns, values), ledger, marked

    def _values(self, batch: Batch) -> tuple[Floats, Array, Array]:
        """Return each row's value, or 0, and whether it is a gap, and whether it is no use."""
        if not self.options.parses_values:
            none = np.zeros(len(batch.positions), bool)
            return np.ones(len(none)), none, none
        column = batch.columns[VALUES]
        numbers, is_gap = parse_numbers(column.labels, self.options.decimal)
        is_wrong = ~(np.isfinite(numbers) & (numbers >= 0))
        values = column.by_row(np.where(is_wrong, 0, numbers), 0)
        values = np.sign(values) if self.options.aggregate == "count" else values
        return values, column.by_row(is_gap, True), column.by_row(is_wrong, True)

    def _value_cell(self, batch: Batch, row: int) -> tuple[str, object]:
        name = batch.columns[self.options.wide].cell(row) if self.options.wide else self.options.value
        return f"{batch.row_name(row)}: {name}", batch.columns[VALUES].cell(row)

    def _labels(self, batch: Batch, mode: Mode, is_kept: Array) -> Coded:
        column = batch.columns[mode.column]
        if not mode.date_bin:
            if mode.column in self.examples and column.labels.dtype == "str":
                labelling.refuse_respelling(column.labels, self.examples[mode.column])
            labelling.refuse_rounded(column.labels, mode.column)
            return cast(column, self.types[mode.column])
        form = self.options.format_of(mode.column)
        times = dates.to_dates(column.labels, form, self.options, or_times=mode.date_bin == "hour")
        if not times.hasnans:
            return replace(column, labels=times)
        if (is_wrong := column.by_row(times.isna(), False) & is_kept).any():
            text = str(column.cell(row := int(is_wrong.argmax())))[:60]
            raise ValueError(
                f"{batch.row_name(row)}: {mode.column} is {text!r}, which is not a date in the column's "
                f"format{f', {form}' if form else ''}. Correct it, or give date_format (--date-format): such "
                "as '%d/%m/%Y', 'unix', 'unix-ms' or 'excel'. If the row is a total, give totals (--totals)."
            )
        return column.relabelled(times)


def settle(scanned: Sequence[Scanned], options: ReadOptions, side_tables: Mapping[str, Any]) -> Interpreter:
    """Decide, once for a whole table, whatever the options leave open."""
    telling = defaultdict(list)
    for part in scanned:
        for key, cells in part.telling.items():
            telling[key].append(cells)
    formats: dict[str, Any] = {}
    decimal, types, examples = options.decimal, {}, {}
    for (role, column), parts in telling.items():
        if role == "labels":
            types[column] = labelling.common_type(parts)
            typed = [part for part in parts if len(part) and part.dtype.kind in "fM"]
            if typed and types[column].dtype == "str":
                examples[column] = typed[0]
        elif role == "dates":
            formats[column] = dates.settle_format(parts[0].append(parts[1:]).unique(), f"The column {column}")
        elif decimal is None:
            semicolons = any(part.has_semicolons for part in scanned)
            name = f"The column {options.value}" if options.value else "The table"
            decimal = settle_decimal(parts[0].append(parts[1:]), name, has_semicolons=semicolons)
    formats = {column: form for column, form in formats.items() if form}
    given: Any = options.date_format
    options = replace(options, decimal=decimal, date_format=(given or {}) | formats if formats else given)
    return Interpreter(options, types, examples, read_observation(side_tables, options, types))


@dataclass(frozen=True)
class Labelling:
    """How a mode gets its labels: those `listed` and those of the rows, but for any in under `least` rows."""

    name: str
    listed: pd.Index
    least: int = 1
    spelt: str = ""

    @classmethod
    def of(cls, mode: Mode, seen: pd.Index, observation: Observation) -> "Labelling":
        """Settle a mode's order, given its rows' labels. Of samples, a random part will do."""
        listed, options = observation.listed(mode, seen), observation.options
        least = 1 if observation.is_time(mode) else options.least_rows()[mode]
        return cls(
            mode.name,
            listed,
            least,
            labelling.spelling(seen if len(seen) else listed, options.format_of(mode.column)),
        )

    def __call__(self, counts: Sequence[pd.Series]) -> pd.Index:
        if isinstance(self.listed, pd.RangeIndex):
            return self.listed
        whole = added_counts([*counts, pd.Series(0, self.listed)])
        return labelling.natural_order(
            whole.index[(whole >= self.least) | (self.least <= 1)], self.spelt
        ).rename(self.name)


def warn_of_spellings(name: str, labels: pd.Index) -> None:
    """Point out labels that are probably one, or probably none."""
    if len(gaps := labelling.gap_words(labels)):
        advice = "If it means that there is none, empty those cells, and their rows will be left out."
        logger.warning("%s has %s, which is kept as a label. %s", name, listing(gaps), advice)
    if len(pair := labelling.alike(labels)):
        advice = "They are kept apart. If they are one label, spell them alike."
        logger.warning(
            "%s has labels that differ only in case or in form, such as %s. %s", name, listing(pair), advice
        )


def ordered_labels(counts: Mapping[Mode, pd.Series], observation: Observation) -> list[pd.Index]:
    """Return the labels of some modes, given the number of rows of each."""
    ordered = [Labelling.of(mode, rows.index, observation)([rows]) for mode, rows in counts.items()]
    for labels in ordered:
        warn_of_spellings(str(labels.name), labels)
    return ordered


def numbered(columns: Sequence[Indices], values: Floats, ledger: Ledger) -> tuple[Indices, Floats]:
    """Return the (modes, rows) indices and the values of the rows whose labels are all kept."""
    indices, is_kept = np.array(columns), np.ones(len(values), bool)
    ledger.leave_out("rare_labels", indices.min(axis=0) < 0, is_kept, values)
    return (indices, values) if is_kept.all() else (indices[:, is_kept], values[is_kept])


def read_rows(
    table: Table, scanner: Scanner, side_tables: Mapping[str, Any]
) -> tuple[Rows, Ledger, Interpreter]:
    """Read a whole table into memory."""
    check_limit(sum(file.entry.size for file in table.files), "bytes", "The input")
    scanned = []
    for part in scanner(table):
        scanned.append(part)
        check_limit(sum(part.rows for part in scanned), "rows", "The input")
    interpreter = settle(scanned, scanner.options, side_tables)
    parts, ledgers, marked = zip(*(interpreter(part.batch.load()) for part in scanned), strict=True)
    refuse_totals(Ledger.total(marked), interpreter.options)
    return Rows.joined(parts), Ledger.total(ledgers), interpreter


def as_entries(
    rows: Rows, observation: Observation, ledger: Ledger
) -> tuple[Indices, Floats, list[pd.Index]]:
    """Return the indices and values of rows in memory, and the labels of each mode."""
    modes = enumerate(observation.options.table_modes)
    labels = ordered_labels({mode: rows.counts(at, observation.options) for at, mode in modes}, observation)
    return *numbered(list(map(Coded.positions, rows.columns, labels)), rows.values, ledger), labels


def table_attrs(observation: Observation, ledger: Ledger) -> dict[str, Any]:
    """Check the ledger, and return the attributes of a table's tensor."""
    ledger.check(options := observation.options)
    read, tables = options.for_new_data(), ["origin"]
    if observation.origins is None:  # The window is then that of these data alone.
        read["window"], tables = [], []
    if observation.fill is not None:
        tables.append("missing" if observation.fill else "observed")
    extent = {"window": list(options.window)} if options.window else {}
    if observation.is_time(options.time_mode):
        extent["time"] = options.time_mode.name
    return {"read": read, **extent, "side_tables": tables, **ledger.as_attrs()}


def table_tensor(
    columns: Indices, values: Floats, labels: Sequence[pd.Index], observation: Observation, ledger: Ledger
) -> SparseTensor:
    """Add up the values in each cell, and make them ones if the options ask for that."""
    options, attrs = observation.options, table_attrs(observation, ledger)
    tensor = SparseTensor(
        columns.T,
        values,
        list(map(len, labels)),
        modes=options.names,
        labels=dict(zip(options.names, labels, strict=True)),
        attrs=attrs,
        exposure=observation.exposure(labels),
    )
    return tensor.with_values(np.ones(tensor.nnz)) if options.aggregate == "binary" else tensor
