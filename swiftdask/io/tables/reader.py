"""A table's rows as a tensor's entries, in steps that each work on one batch.

1. `Scanner` codes each batch as it was written, and notes its *telling* cells: the few that show how.
2. `settle` takes one decimal mark, date format and type of label for each column from all of those.
3. `Interpreter` applies them to each batch, leaves out rows for the ledger's reasons, and counts labels.
4. `Labelling` orders each mode's labels, and `numbered` gives the rows their indices.

Between the steps `read` holds the batches in memory, and `ingest` stages them in its store.
"""

import logging
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import reduce
from itertools import chain
from typing import Any, NamedTuple, Protocol

import numpy as np
import pandas as pd

from swiftdask.io.tables import dates, wide
from swiftdask.io.tables import labels as labelling
from swiftdask.io.tables.columns import ColumnSelection
from swiftdask.io.tables.labels import Coded, added_counts
from swiftdask.io.tables.ledger import Ledger, marked_sums, refuse_totals
from swiftdask.io.tables.numbers import parse_numbers, refuse_numbers, settle_decimal, telling_numbers
from swiftdask.io.tables.observation import Observation
from swiftdask.io.tables.options import Mode, ReadOptions, check_limit
from swiftdask.io.tables.side_tables import read_observation
from swiftdask.io.tables.sources import BATCH_ROWS, VALUES, Batch, Table
from swiftdask.io.tables.spellings import Conventions, Tally
from swiftdask.io.tables.splitting import split_cells
from swiftdask.io.tables.timeline import Timeline, whole_numbers
from swiftdask.io.tables.zones import stated_zones
from swiftdask.native.arrays import Array, Floats, Indices
from swiftdask.tensor.keying import without_words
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
    """A batch that waits, with what it tells of how the table is written, by role and column."""

    batch: Staged
    rows: int
    telling: dict[tuple[str, str], Any]
    has_semicolons: bool


@dataclass(frozen=True)
class Scanner:
    """Reads a part of a table in batches of about `rows`.

    Each of `lookups` adds columns to a batch. `known` has, by column, labels of earlier data whose spelling
    the new ones take.
    """

    options: ReadOptions
    selection: ColumnSelection
    lookups: Sequence[Callable[[Batch], Batch]] = ()
    known: Mapping[str, pd.Index] = field(default_factory=dict)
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

    def _telling(self, batch: Batch) -> Iterable[tuple[tuple[str, str], Any]]:
        options = self.options
        if options.wide:
            yield ("columns", options.wide), batch.columns[options.wide].labels
        for mode in options.read_modes:
            name, column, form = mode.column, batch.columns[mode.column], options.format_of(mode.column)
            if not mode.date_bin:
                yield ("labels", name), labelling.telling_labels(column.labels)
                known = self.known.get(name, labelling.TEXT)
                yield ("spellings", name), Tally.of(column, known, ignores_case=options.ignores_case(name))
            elif not form:
                yield ("dates", name), dates.telling_days(dates.date_texts(column.labels))[:100_000]
            if mode.date_bin and mode == options.time_mode:
                yield ("zones", name), stated_zones(without_words(column.labels).dropna(), form)
        if options.parses_values and batch.columns[VALUES].labels.dtype == "str":
            yield ("values", VALUES), telling_numbers(batch.columns[VALUES].labels)


class _Kept(NamedTuple):
    """A batch's kept rows, by their labels in every mode that is read, and its ledgers."""

    columns: dict[Mode, Coded]
    values: Floats
    is_gap: Array
    ledger: Ledger
    marked: Ledger


@dataclass(frozen=True)
class Interpreter:
    """Makes `Rows` of a batch, under options and conventions that leave no doubt."""

    options: ReadOptions
    conventions: Conventions
    observation: Observation

    def __call__(self, batch: Batch) -> tuple[Rows, Ledger, Ledger]:
        """Return the rows, the ledger of those read and left out, and the sums that show rows of totals."""
        kept = self.kept(batch)
        return (
            Rows([kept.columns[mode] for mode in self.options.table_modes], kept.values),
            kept.ledger,
            kept.marked,
        )

    def kept(self, batch: Batch) -> _Kept:
        """Label a batch's rows, and leave out those for which the ledger has a reason."""
        options, timeline, ledger = self.options, self.observation.timeline, Ledger()
        values, is_gap, is_wrong = self._values(batch)
        is_kept = np.ones(len(values), bool)
        ledger.enter("read", values)
        for heading in ("read", "repeated_headers"):
            ledger.add(heading, batch.headers, 0)

        def leave_out(reason: str, rows: Any) -> None:
            ledger.leave_out(reason, reduce(np.logical_or, rows), is_kept, values)

        written = [batch.columns[mode.column] for mode in options.read_modes]
        leave_out("no_match", [batch.unmatched])
        if totals := options.totals:
            leave_out("totals", [column.by_row(column.labels.isin(totals), False) for column in written])
        leave_out("empty_keys", [column.codes < 0 for column in written])
        leave_out("empty_values", [is_gap & options.skip_empty_values])
        self._refuse_values(batch, is_wrong & is_kept, is_gap)
        marked = Ledger()
        if options.totals is not False:
            marked = marked_sums(batch, written[: len(options.modes)], values, is_kept)

        typed = {mode: self._labels(batch, mode, is_kept) for mode in options.read_modes}
        samples, time = typed[options.table_modes[0]], timeline.mode
        columns = {mode: timeline.binned(mode, column, samples) for mode, column in typed.items()}
        leave_out("no_origin", [columns[time].codes < 0])
        leave_out("outside_window", [timeline.is_outside(typed[time], columns[time])])
        if self.observation.spans is not None:
            leave_out(
                "unobserved", [self.observation.is_outside_spans(columns, *self._stretches(batch, samples))]
            )
        leave_out(
            "unobserved", [self.observation.is_unobserved([columns[mode] for mode in options.table_modes])]
        )
        if is_kept.all():
            return _Kept(columns, values, is_gap, ledger, marked)
        columns = {mode: column.take(is_kept) for mode, column in columns.items()}
        return _Kept(columns, values[is_kept], is_gap[is_kept], ledger, marked)

    def _values(self, batch: Batch) -> tuple[Floats, Array, Array]:
        """Return each row's value, or 0, and whether it is a gap, and whether it must be refused."""
        if not self.options.parses_values:
            none = np.zeros(len(batch.positions), bool)
            return np.ones(len(none)), none, none
        column = batch.columns[VALUES]
        numbers, is_gap = parse_numbers(column.labels, self.options.decimal)
        is_wrong = ~(np.isfinite(numbers) & (numbers >= 0))
        values = column.by_row(np.where(is_wrong, 0, numbers), 0)
        values = np.sign(values) if self.options.aggregate == "count" else values
        is_gap, is_wrong = column.by_row(is_gap, True), column.by_row(is_wrong, True)
        return values, is_gap, is_wrong & ~is_gap if self.options.empty_as_zero else is_wrong

    def _refuse_values(self, batch: Batch, is_wrong: Array, is_gap: Array) -> None:
        options = self.options
        if not is_wrong.any():
            return
        column, names = batch.columns[VALUES], batch.columns[options.wide] if options.wide else None
        if names:
            wide.refuse_text_columns(batch, is_wrong, is_gap, options)

        def cell(row: int) -> tuple[str, object]:
            return f"{batch.row_name(row)}: {names.cell(row) if names else options.value}", column.cell(row)

        if_empty = wide.IF_EMPTY if names else "Fill it in, or give skip_empty_values (--skip-empty-values)."
        refuse_numbers(is_wrong, cell, options.decimal, if_empty)

    def _labels(self, batch: Batch, mode: Mode, is_kept: Array) -> Coded:
        column = batch.columns[mode.column]
        if not mode.date_bin:
            return self.conventions.labels(column, mode.column)
        form = self.options.format_of(mode.column)
        times = self.observation.timeline.dates(column.labels, form, mode)
        if not times.hasnans:
            return replace(column, labels=times)
        if (is_wrong := column.by_row(times.isna(), False) & is_kept).any():
            text = str(column.cell(row := int(is_wrong.argmax())))[:60]
            expected = f"the column's format, {form}" if form else "any format that is recognised"
            raise ValueError(
                f"{batch.row_name(row)}: {mode.column} is {text!r}, which is not a date in {expected}. "
                "Correct it, or give date_format (--date-format): such as '%d/%m/%Y', '%Y' for years, "
                "'unix', 'unix-ms' or 'excel'. If the row is a total, give totals (--totals)."
            )
        return column.relabelled(times)

    def _stretches(self, batch: Batch, samples: Coded) -> tuple[Floats, Floats]:
        """Return the positions between which each row lies. One at midnight may lie anywhere in its day."""
        timeline = self.observation.timeline
        mode, column = timeline.mode, batch.columns[timeline.mode.column]
        if not mode.date_bin:
            starts = timeline.positions(column.relabelled(whole_numbers(column.labels, mode)), samples)
            return starts, starts + 1
        form = self.options.format_of(mode.column)
        times = timeline.dates(column.labels, form, mode)
        is_day = (times == times.normalize()) & (mode.date_bin != "datehour")
        stops = dates.stops_of(column.labels, times, form, is_day)
        return timeline.positions(column.relabelled(times), samples), timeline.positions(
            column.relabelled(stops), samples
        )


def with_absent_cells(scanned: Sequence[Scanned], scanner: Scanner) -> list[Scanned]:
    """Add the empty cells that a wide table's files would have, if they were one table with every column."""
    options = scanner.options
    if not options.wide or options.empty_as_zero or options.absent_as_zero:
        return list(scanned)
    headers = [part.telling["columns", options.wide] for part in scanned]
    batches = wide.absent_cells(headers, lambda at: scanned[at].batch.load(), scanner.known, options)
    added = [
        Scanned(scanner.stage(f"scanned/absent-{number}", batch), len(batch.positions), {}, False)
        for number, batch in enumerate(batches)
    ]
    return [*scanned, *added]


def settle(scanned: Sequence[Scanned], options: ReadOptions, side_tables: Mapping[str, Any]) -> Interpreter:
    """Decide, once for a whole table, whatever the options leave open."""
    telling: dict[str, dict[str, list[Any]]] = defaultdict(lambda: defaultdict(list))
    for part in scanned:
        for (role, column), told in part.telling.items():
            telling[role][column].append(told)
    options = _with_formats(options, telling, has_semicolons=any(part.has_semicolons for part in scanned))
    conventions = Conventions.of(telling["labels"], telling["spellings"], chain(*telling["zones"].values()))

    def kept(interpreter: Interpreter) -> Iterator[_Kept]:
        return (interpreter.kept(part.batch.load()) for part in scanned)

    def periods(timeline: Timeline) -> Iterator[pd.Index]:
        batches = kept(Interpreter(options, conventions, Observation(timeline)))
        return (rows.columns[timeline.mode].labels for rows in batches)

    observation = read_observation(side_tables, options, conventions, periods)
    if options.wide and options.skip_empty_values and not options.empty_as_zero:
        as_zeros = replace(options, skip_empty_values=False, empty_as_zero=True)
        gaps = wide.empty_cells(
            lambda: (
                ([rows.columns[mode] for mode in options.table_modes], rows.is_gap)
                for rows in kept(Interpreter(as_zeros, conventions, observation))
            )
        )
        observation = replace(observation, gaps=gaps)
    return Interpreter(options, conventions, observation)


def _with_formats(
    options: ReadOptions, telling: Mapping[str, Mapping[str, list[pd.Index]]], *, has_semicolons: bool
) -> ReadOptions:
    """Return the options with the decimal mark and the date formats that the telling cells show."""
    formats, decimal, in_doubt = {}, options.decimal, options.decimal_in_doubt
    for column, (first, *others) in telling["dates"].items():
        if form := dates.settle_format(first.append(others).unique(), f"The column {column}"):
            formats[column] = form
    if (decimal is None or in_doubt) and (numbers := telling["values"].get(VALUES)):
        name = f"The column {options.value}" if options.value else "The table"
        settled, is_shown = settle_decimal(
            numbers[0].append(numbers[1:]), name, has_semicolons=has_semicolons
        )
        decimal = decimal or settled
        in_doubt = decimal is not None and not is_shown
    given: Any = options.date_format
    date_format = (given or {}) | formats if formats else given
    return replace(options, decimal=decimal, decimal_in_doubt=in_doubt, date_format=date_format)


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
        remedy = (
            "spell them alike" if labelling.folded(pair).is_unique else "give ignore_case (--ignore-case)"
        )
        advice = f"They are kept apart. If they are one label, {remedy}."
        logger.warning(
            "%s has labels that differ only in case or in form, such as %s. %s", name, listing(pair), advice
        )


def ordered_labels(
    counts: Mapping[Mode, pd.Series], observation: Observation, *, warns: bool = True
) -> list[pd.Index]:
    """Return the labels of some modes, given the number of rows of each."""
    ordered = [Labelling.of(mode, rows.index, observation)([rows]) for mode, rows in counts.items()]
    for labels in ordered if warns else ():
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
    scanned = with_absent_cells(scanned, scanner)
    interpreter = settle(scanned, scanner.options, side_tables)
    parts, ledgers, marked = zip(*(interpreter(part.batch.load()) for part in scanned), strict=True)
    refuse_totals(Ledger.total(marked), interpreter.options)
    return Rows.joined(parts), Ledger.total(ledgers), interpreter


def as_entries(
    rows: Rows, observation: Observation, ledger: Ledger, *, warns: bool = True
) -> tuple[Indices, Floats, list[pd.Index]]:
    """Return the indices and values of rows in memory, and the labels of each mode."""
    counts = {
        mode: rows.counts(at, observation.options) if least > 1 else pd.Series(1, rows.columns[at].labels)
        for at, (mode, least) in enumerate(observation.options.least_rows().items())
    }
    labels = ordered_labels(counts, observation, warns=warns)
    return *numbered(list(map(Coded.positions, rows.columns, labels)), rows.values, ledger), labels


def table_attrs(observation: Observation, ledger: Ledger, shape: Sequence[int]) -> dict[str, Any]:
    """Check the ledger, and return the attributes of a table's tensor, which has this `shape`."""
    ledger.check(options := observation.options)
    read, tables = options.for_new_data(), ["origin"]
    read["exposure_unit"] = observation.unit or options.exposure_unit
    if observation.timeline.origins is None:  # The window is then that of these data alone.
        read["window"], tables = [], []
    optional = {
        "shape": list(shape),
        "window": list(options.window),
        "reach": list(observation.reach or ()),
        "time": options.time_mode.name if observation.is_time(options.time_mode) else None,
        "min_count": {mode.name: int(least) for mode, least in options.least_rows().items() if least > 1},
    }
    optional |= observation.timeline.zones.as_attrs()
    tables += filter(None, [observation.option])
    return {"read": read, "side_tables": tables, **ledger.as_attrs()} | {
        name: value for name, value in optional.items() if value
    }


def table_tensor(
    columns: Indices, values: Floats, labels: Sequence[pd.Index], observation: Observation, ledger: Ledger
) -> SparseTensor:
    """Add up the values in each cell, and make them ones if the options ask for that."""
    options, shape = observation.options, list(map(len, labels))
    attrs = table_attrs(observation, ledger, shape)
    tensor = SparseTensor(
        columns.T,
        values,
        shape,
        modes=options.names,
        labels=dict(zip(options.names, labels, strict=True)),
        attrs=attrs,
        exposure=observation.exposure(labels),
    )
    tensor = tensor.with_values(np.ones(tensor.nnz)) if options.aggregate == "binary" else tensor
    tensor.coverages = tuple(filter(None, [observation.coverage]))
    return tensor
