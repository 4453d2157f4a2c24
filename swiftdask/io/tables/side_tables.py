"""Reading the tables of ``observed``, ``missing`` and ``origin``, and the ``window``, as an `Observation`."""

import os
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from swiftdask.io.tables import dates, span_ends
from swiftdask.io.tables.columns import ColumnSelection, listed, matches
from swiftdask.io.tables.labels import Coded, cast
from swiftdask.io.tables.ledger import total_words
from swiftdask.io.tables.numbers import to_numbers
from swiftdask.io.tables.observation import (
    DataPeriods,
    Observation,
    coverage_of,
    observation_of_spans,
    observation_throughout,
)
from swiftdask.io.tables.options import CALENDAR_BINS, Mode, ReadOptions, check_limit
from swiftdask.io.tables.sources import Batch, Table
from swiftdask.io.tables.spans import Spans
from swiftdask.io.tables.spellings import Conventions, Spelling
from swiftdask.io.tables.timeline import Timeline, whole_numbers
from swiftdask.io.tables.zones import StatedZones, stated_zones
from swiftdask.native.arrays import Floats
from swiftdask.tensor.keying import GAPS, without_words
from swiftdask.tensor.labels import listing, locate_exactly

# A span passes through all of such a cycle many times, so it covers each of its places about equally.
_SHORT_CYCLES = ("hour", "weekday", "dayofmonth")
_NO_END = (*GAPS, "inf", "-inf", "Inf", "-Inf", "infinity", "-infinity", "NaT", "None")
# Digits alone are no date among events, but the end of a span can be nothing else.
_COARSE_ENDS = {"%Y": r"(1[89]|2\d|99)\d\d", "%Y%m": r"(1[89]|2\d|99)\d\d(0[1-9]|1[0-2])"}


def read_observation(
    given: Mapping[str, Any],
    options: ReadOptions,
    conventions: Conventions,
    data_periods: DataPeriods | None = None,
) -> Observation:
    """Read the tables that are `given` by option, to match the data's `conventions`."""
    if {"observed", "missing"} <= given.keys():
        raise ValueError("Give observed or missing, not both. Each is the complement of the other.")
    tables = {name: SideTable(name, source, options, conventions) for name, source in given.items()}
    # With an origin, the window is in periods, which have no zone.
    others = stated_zones(pd.Index(() if "origin" in tables else options.window), None)
    zones = StatedZones(conventions.zones, others.union(*(table.zones() for table in tables.values())))
    timeline = Timeline(options, zones.clock(options, has_origin="origin" in tables), zones=zones)
    if "origin" in tables:
        timeline = replace(timeline, origins=tables.pop("origin").origins(timeline))
    timeline = _with_window(timeline) if options.window else timeline
    return (
        tables.popitem()[1].observation(timeline, data_periods)
        if tables
        else observation_throughout(timeline)
    )


def _with_named_columns(source: Any) -> tuple[Table, list[str]]:
    """Return a table, and the columns that its path names, as ``stays.csv:admitted,left`` does."""
    items = source if isinstance(source, list | tuple) else [source]
    texts = [os.fspath(item) if isinstance(item, str | os.PathLike) else "" for item in items]
    found = [re.fullmatch(r"(..+):([^:/\\]+)", text) for text in texts]
    if len(named := {match[2] for match in found if match}) > 1:
        return Table.of(source), []
    for columns in named:
        with suppress(ValueError, FileNotFoundError):  # The colon may be a part of the file's name.
            paths = [match[1] if match else item for match, item in zip(found, items, strict=True)]
            return Table.of(paths), [name.strip() for name in columns.split(",")]
    return Table.of(source), []


def _with_window(timeline: Timeline) -> Timeline:
    mode, ends = timeline.mode, pd.Index(timeline.options.window)
    if timeline.origins is not None or not mode.date_bin:
        start, stop = whole_numbers(ends, mode, "window")
    else:
        if mode.date_bin not in CALENDAR_BINS:
            raise ValueError(
                f"window needs calendar bins, not the cycle {mode.spec}. "
                f"Give along={mode.column}:day (--along)."
            )
        start, stop = times = timeline.dates(dates.with_years_as_days(ends), None, mode)
        if times.hasnans:
            raise ValueError(
                "Without origin, window needs ISO dates, such as 2024, 2024-01 or 2024-01-31, "
                f"not {listing(ends[times.isna()])}."
            )
    if start >= stop:
        raise ValueError(f"window must start before its end, which it excludes, but is {listing(ends)}.")
    if isinstance(start, pd.Timestamp):
        periods = dates.all_bins(pd.DatetimeIndex([start, stop - pd.Timedelta(1, "us")]), mode)
        return replace(timeline, window=periods, bounds=times)
    check_limit(stop - start, "periods", "window", "Take a shorter one.")
    return replace(timeline, window=pd.Index(np.arange(start, stop)))


def _check_modes_of_time(options: ReadOptions) -> None:
    """Refuse modes of which spans would cover only some labels, without the exposure's showing which."""
    time = options.time_mode
    if time.date_bin in _SHORT_CYCLES:
        raise ValueError(
            f"Spans cannot lie along the cycle {time.spec}. Give along={time.column}:day (--along)."
        )
    for mode in [time] if options.has_time_mode else options.table_modes:
        is_other = mode != time and mode.column == time.column and mode.date_bin not in _SHORT_CYCLES
        if is_other or (mode == time and mode.date_bin in dates.CYCLES):
            raise ValueError(
                f"The spans would not show which labels of {mode.spec} were observed. Take calendar bins, "
                f"such as {time.column}:month, for a mode, and let along (--along) be that mode."
            )


@dataclass
class SideTable:
    """The table that is given as the option `name`."""

    name: str
    source: Any
    options: ReadOptions
    conventions: Conventions

    def __post_init__(self) -> None:
        self.table, named = _with_named_columns(self._as_table())
        self.reading = ReadOptions(encoding=self.options.encoding)
        self.header = self.table.header(self.reading)
        self.named = self._roles(named)
        self.weighed = self._column("exposure") if self.name == "observed" else None
        self.keyed, self.times = self._origin_columns() if self.name == "origin" else self._key_columns()

    @cached_property
    def batch(self) -> Batch:
        """The columns that are used, without the rows that are empty in all of them, or that are totals."""
        names = [*self.keyed.values(), *self.times, *filter(None, [self.weighed])]
        batch = self.table.columns(ColumnSelection({name: name for name in names}), self.reading)
        is_kept = np.any([column.codes >= 0 for column in batch.columns.values()], axis=0) | (not self.keyed)
        for column in (batch.columns[name] for name in self.keyed.values()):
            if self.options.totals is None and len(words := total_words(column.labels)):
                raise ValueError(
                    f"{self.name} has a row labelled {words[0]!r}, which seems to be a total. Leave it out "
                    f"with totals={words.tolist()} (--totals), or give totals=False (--no-totals)."
                )
            is_kept &= ~column.by_row(column.labels.isin(self.options.totals or ()), False)
        return batch if is_kept.all() else batch.take(np.flatnonzero(is_kept))

    @property
    def is_dated(self) -> bool:
        """Whether it has spans or times."""
        return bool(self.times) or self.options.time_mode in self.keyed

    def zones(self) -> set[str]:
        """Return the zones that its times state."""
        time = self.options.time_mode
        names = [*self.times, *filter(None, [self.keyed.get(time)])] if time.date_bin else []
        return set[str]().union(*(stated_zones(self._times(name).labels, self._form(time)) for name in names))

    def origins(self, timeline: Timeline) -> pd.Series:
        """Return each sample's origin, as a date or a number."""
        ((mode, key),), time = self.keyed.items(), timeline.mode
        samples, times = self._typed(self.batch.columns[key], mode), self._times(self.times[0])
        if time.date_bin:
            times = self._dates([times], time, timeline)[0].starts
        values = times.labels if time.date_bin else whole_numbers(times.labels, time, "origin")
        pairs = pd.DataFrame({"sample": samples.codes, "time": times.codes})
        pairs = pairs[(pairs >= 0).all(axis="columns")].drop_duplicates()
        origins = pd.Series(values[pairs["time"]], samples.labels[pairs["sample"]])
        if len(twice := origins.index[origins.index.duplicated()]):
            raise ValueError(f"origin gives {listing(twice[:1])} several dates. Keep one for each.")
        return origins

    def observation(self, timeline: Timeline, data_periods: DataPeriods | None) -> Observation:
        """Return what this table's cells or spans, and their weights, say of a timeline."""
        first, time, batch = self.options.table_modes[0], timeline.mode, self.batch
        keys: dict[Mode, Coded] = {}
        for mode, column in self.keyed.items():
            if len(empty := np.flatnonzero(batch.columns[column].codes < 0)):
                raise ValueError(f"{batch.row_name(empty[0])} of {self.name} has no {column}. Fill it in.")
            keys[mode] = self._labels(batch.columns[column], mode, timeline, keys.get(first))
        weights = self._weights(self.weighed) if self.weighed else np.ones(len(batch.positions))
        is_kept = np.all(
            [np.ones(len(weights), bool), *(column.codes >= 0 for column in keys.values())], axis=0
        )
        if first in keys and timeline.origins is not None:
            is_kept &= keys[first].positions(timeline.origins.index) >= 0

        if (ends := self._counted_ends(timeline, keys.get(first))) is not None:
            keys.pop(time, None)
            self._refuse_reversed(ends.stops <= ends.starts)
            spans = Spans(keys, ends.starts, ends.stops, weights).take(rows := np.flatnonzero(is_kept))
            return observation_of_spans(self.name, spans, ends.is_real[:, rows], timeline, data_periods)
        if time in keys and timeline.window is not None:
            is_kept &= keys[time].positions(timeline.window) >= 0
        table, periods = coverage_of(self.name, keys, weights, self.options), None
        if self.times:
            table = replace(table, ends=[self._typed(self._times(end), time) for end in self.times])
            table = replace(table, time=self.options.table_modes.index(time))
            periods = Coded.joined(table.ends).labels
            start, end = (column.positions(table.in_order(periods)) for column in table.ends)
            is_real = [~own.by_row(span_ends.is_placeholder(own.labels), True) for own in table.ends]
            is_open = (start > end) & is_real[0] & ~is_real[1]
            self._refuse_reversed((start > end) & (end >= 0) & ~is_open)
            last = replace(table.ends[1], codes=np.where(is_open, -1, table.ends[1].codes))
            table = replace(table, ends=[table.ends[0], last])
            periods = periods[~span_ends.is_placeholder(periods)]
        return Observation(timeline, self.name, table.take(is_kept), periods=periods)

    def _as_table(self) -> Any:
        """Return the source, with a Series or a dict as a data frame that is indexed by sample."""
        source, samples = self.source, self.options.table_modes[0].column
        if isinstance(source, pd.Series | Mapping):
            source = pd.Series(source, name="origin" if self.name == "origin" else "exposure")
            is_of_samples = source.index.nlevels == 1 and (self.name == "origin" or source.index.name is None)
            return (source.rename_axis(samples) if is_of_samples else source).to_frame()
        if self.name == "origin" and isinstance(source, pd.DataFrame):
            names = list(map(str, [*source.columns, *source.index.names]))
            is_numbered = isinstance(source.index, pd.RangeIndex) and source.index.name is None
            if not (matches(names, samples) or is_numbered) and source.index.nlevels == 1:
                return source.rename_axis(samples)
        return source

    def _roles(self, columns: Sequence[str]) -> dict[str, str]:
        """Return the columns that the user named, by the names that they would otherwise need."""
        times = ["origin"] if self.name == "origin" else ["start", "end"]
        if len(columns) not in (0, len(times), len(times) + 1):
            form = ",".join(times).upper()
            raise ValueError(f"Name the columns of {self.name} as FILE:{form} or FILE:SAMPLE,{form}.")
        roles = [self.options.table_modes[0].column, *times]
        named = dict(zip(reversed(roles), reversed(columns), strict=False))
        ColumnSelection(named).within(self.header, self.name)
        return named

    def _origin_columns(self) -> tuple[dict[Mode, str], list[str]]:
        """Return the column of the samples, and that of their origins."""
        sample, time = self.options.table_modes[0], self.options.time_mode
        if time == sample or sample.date_bin or time.date_bin in dates.CYCLES:
            raise ValueError(f"origin needs time in calendar bins, not {time.spec}. Give along (--along).")
        # pandas saves an index that has no name as a first column without one.
        key = self._column(sample.column) or (
            "" if self.header[:1] == [""] and len(self.header) == 2 else None
        )
        others = [name for name in self.header if name and name != key]
        column = self._column("origin", time.column, *others[: len(others) == 1])
        if key is None or not column:
            lacking = sample.column if key is None else "origin"
            raise ValueError(
                f"origin needs a column named {lacking}. Its columns are {listed(self.header)}. "
                "A path may name others, as FILE:COLUMN or FILE:SAMPLE,COLUMN."
            )
        return {sample: key}, [column]

    def _key_columns(self) -> tuple[dict[Mode, str], list[str]]:
        """Return the column of each mode that the table has, and those of its spans' ends."""
        time, modes = self.options.time_mode, self.options.read_modes
        own = {mode: name for mode in modes if (name := self._column(mode.name, mode.column))}
        ends = [name for end in ("start", "end") if (name := self._column(end, f"{end}_date"))]
        ends = [] if len(ends) == 1 and ends[0] in own.values() else ends
        keyed = {mode: name for mode, name in own.items() if not (ends and mode.column == time.column)}
        # A column that is not understood may be a misspelt key or time, without which a row holds for all.
        unused = [name for name in self.header if name not in {*own.values(), *ends, self.weighed, ""}]
        if len(ends) == 1 or (not keyed and (unused or not ends)):
            raise ValueError(
                f"{self.name} needs columns for some of the modes ({', '.join(self.options.names)}), and may "
                f"have both start and end, and exposure. Its columns are {listed(self.header)}. "
                "A path may name others, as FILE:START,END or FILE:SAMPLE,START,END."
            )
        if unused and not (ends or any(mode == time or mode.date_bin for mode in keyed)):
            raise ValueError(
                f"{self.name} has no column {time.column!r}, nor start and end, but has {listed(unused)}. "
                f"Name the ends of spans as FILE:START,END, or leave those columns out if each row holds for "
                f"every {time.name}."
            )
        if ends:
            _check_modes_of_time(self.options)
        return keyed, ends

    def _column(self, *names: str) -> str | None:
        names = tuple(self.named.get(name, name) for name in names)
        return next((self.header[at] for name in names for at in matches(self.header, name)), None)

    def _times(self, name: str) -> Coded:
        """Return a column of times, in which any word for no time is an empty cell."""
        column = self.batch.columns[name]
        labels = without_words(column.labels, _NO_END)
        return column.relabelled(labels.where(np.isfinite(labels)) if labels.dtype.kind == "f" else labels)

    def _counted_ends(self, timeline: Timeline, samples: Coded | None) -> span_ends.Ends | None:
        """Return where the rows start and stop, if they are spans on a timeline of counted periods.

        A date is a span of a day, unless the table's dates stand for their periods.
        """
        time, options = timeline.mode, self.options
        if not (timeline.is_counted and self.is_dated):
            return None
        columns = list(map(self._times, self.times or [self.keyed[time]] * 2))
        names_cells = len(self.keyed) == len(options.read_modes) > 2 or len(set(self.keyed.values())) < len(
            self.keyed
        )
        is_by_cell = self.weighed or options.whole_periods or names_cells
        are_periods = timeline.origins is not None and span_ends.are_periods(columns)
        if not time.date_bin or (are_periods and not (self.times and span_ends.are_years(columns, time))):
            ends, is_by_cell = span_ends.of_numbers(columns, timeline, samples, self.name), True
        else:
            ends = span_ends.of_dates(self._dates(columns, time, timeline), timeline, samples)
        if self.times or not (is_by_cell or ends.name_periods()):
            return ends
        return None if options.has_time_mode else ends.in_whole_periods()

    def _refuse_reversed(self, is_reversed: Any) -> None:
        if is_reversed.any():
            row, columns = int(is_reversed.argmax()), self.batch.columns
            whose = "".join(
                f" of {mode.name} {str(columns[key].cell(row))!r}" for mode, key in self.keyed.items()
            )
            ends = listing(pd.Index([columns[end].cell(row) for end in self.times]))
            raise ValueError(f"A span{whose} ends before it starts: {ends}. Correct it or leave it out.")

    def _labels(self, column: Coded, mode: Mode, timeline: Timeline, samples: Coded | None) -> Coded:
        if not mode.date_bin:
            return timeline.binned(mode, self._typed(column, mode), samples)
        # A table may give the places in a cycle, or the periods from the origin, as they are.
        if mode == timeline.mode and timeline.origins is not None and span_ends.are_periods([column]):
            return column.relabelled(whole_numbers(column.labels, mode))
        cycle = dates.CYCLES.get(mode.date_bin)
        if cycle is not None and (found := locate_exactly(column.labels, cycle)).min(initial=0) >= 0:
            return column.relabelled(cycle[found])
        return timeline.binned(mode, self._dates([column], mode, timeline)[0].starts, samples)

    def _typed(self, column: Coded, mode: Mode) -> Coded:
        """Return a column with the type and the spelling of the data's labels."""
        like = self.conventions.types[mode.column]
        spelling = self.conventions.spellings.get(
            mode.column, Spelling(has_points=like.dtype.kind not in "iu")
        )
        given = (column := spelling.of_side_table(column)).labels
        with suppress(ValueError, TypeError, OverflowError):
            labels = cast(column, like).labels
            is_cut = given.dtype.kind == "f" and like.dtype.kind in "iu" and (labels != given).any()
            if not (is_cut or labels.hasnans):
                return column.relabelled(labels)
        advice = " If it is not their time, name that with along (--along)." * (mode not in self.keyed)
        raise ValueError(
            f"{self.name} has {mode.name} such as {listing(given)}, where the data's are {like.dtype}. "
            f"Give both one type.{advice}"
        )

    def _weights(self, name: str) -> Floats:
        """Read text with the data's decimal mark, or else with its own."""
        column = self.batch.columns[name]
        texts = pd.Series(column.by_row(column.labels.astype("str"), ""), name=name)
        texts.index, texts.attrs = self.batch.positions + 1, {"source": self.name}
        try:
            weights = to_numbers(texts, self.options.decimal if column.labels.dtype == "str" else ".")
        except ValueError:
            weights = to_numbers(texts)
        if (weights < 0).any():
            raise ValueError(f"An exposure must be nonnegative, not {weights.min():g}.")
        return weights

    def _form(self, mode: Mode) -> str | None:
        """Return the format that is known for this table's dates, or else for the data's."""
        return next(filter(None, map(self.options.format_of, [*self.times, mode.column])), None)

    def _dates(self, columns: Sequence[Coded], mode: Mode, timeline: Timeline) -> list[span_ends.Dated]:
        """Read dates in the data's format, or else in the one that they show together."""

        def read(form: str | None) -> list[span_ends.Dated]:
            return [
                span_ends.Dated(column, timeline.dates(column.labels, form, mode), form) for column in columns
            ]

        names, form = [*self.times, mode.column], self._form(mode)
        if form is None or any(own.times.hasnans for own in read(form)):
            first, *others = (dates.telling_days(dates.date_texts(column.labels)) for column in columns)
            form = dates.settle_format(first.append(others).unique(), self.name)
        if form is None and len(self.times) == 2:
            texts = dates.date_texts(columns[0].labels).append(dates.date_texts(columns[1].labels))
            form = next(
                (own for own, digits in _COARSE_ENDS.items() if texts.str.fullmatch(digits).any()), None
            )
        for own in (dated := read(form)):
            if own.times.hasnans:
                wrong = listing(own.written.labels[own.times.isna()][:1])
                raise ValueError(
                    f"{self.name} has {wrong}, which is not a date. Correct it, or give date_format "
                    f"(--date-format), such as {{{names[0]!r}: 'excel'}} for a spreadsheet's numbers, "
                    "or a format such as '%d%m%Y' for other digits."
                )
        return dated
