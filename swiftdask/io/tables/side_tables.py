"""Reading the tables of ``observed``, ``missing`` and ``origin``, and the ``window``, as an `Observation`."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from swiftdask.io.tables import dates
from swiftdask.io.tables.columns import ColumnSelection, listed, matches
from swiftdask.io.tables.labels import TEXT, Coded, cast
from swiftdask.io.tables.modes import LARGEST_COUNTED_PERIOD
from swiftdask.io.tables.numbers import to_numbers
from swiftdask.io.tables.observation import Observation, whole_numbers
from swiftdask.io.tables.options import CALENDAR_BINS, Mode, ReadOptions, check_limit
from swiftdask.io.tables.sources import Batch, Table
from swiftdask.native.arrays import Floats
from swiftdask.tensor.keying import without_words
from swiftdask.tensor.labels import listing, locate_exactly


def read_observation(
    given: Mapping[str, Any], options: ReadOptions, types: Mapping[str, pd.Index]
) -> Observation:
    """Read the tables that are `given` by option. Their labels take the data's `types`, by column."""
    if {"observed", "missing"} <= given.keys():
        raise ValueError("Give observed or missing, not both. Each is the complement of the other.")
    origins = _SideTable("origin", given["origin"], options, types).origins() if "origin" in given else None
    window = _window(options, is_relative=origins is not None) if options.window else (None, None)
    observation = Observation(options, origins, *window)
    for name in given.keys() - {"origin"}:
        observation = _SideTable(name, given[name], options, types).cells(observation).within_reach()
    return observation


def _window(
    options: ReadOptions, *, is_relative: bool
) -> tuple[pd.Index, tuple[pd.Timestamp, pd.Timestamp] | None]:
    """Return a window's periods, and its ends if they are dates."""
    mode, ends = options.time_mode, pd.Index(options.window)
    if is_relative or not mode.date_bin:
        start, stop = whole_numbers(ends, mode, "window")
    else:
        start, stop = times = dates.to_dates(ends, None, options)
        if times.hasnans or mode.date_bin not in CALENDAR_BINS:
            raise ValueError(f"window needs ISO dates and calendar bins, or origin, not {listing(ends)}.")
    if start >= stop:
        raise ValueError(f"window must start before its end, which it excludes, but is {listing(ends)}.")
    if isinstance(start, pd.Timestamp):
        periods = dates.all_bins(pd.DatetimeIndex([start, stop - pd.Timedelta(1, "us")]), mode)
        return periods, (start, stop)
    check_limit(stop - start, "periods", "window", "Take a shorter one.")
    return pd.Index(np.arange(start, stop)), None


@dataclass
class _SideTable:
    """The table that is given as the option `name`."""

    name: str
    source: Any
    options: ReadOptions
    types: Mapping[str, pd.Index]

    def __post_init__(self) -> None:
        if isinstance(self.source, pd.Series | Mapping):
            series = pd.Series(self.source, name="origin" if self.name == "origin" else "exposure")
            is_named = series.index.names != [None]
            self.source = (series if is_named else series.rename_axis(self.options.names[0])).to_frame()
        self.table, self.reading = Table.of(self.source), ReadOptions(encoding=self.options.encoding)
        self.header = self.table.header(self.reading)

    def origins(self) -> pd.Series:
        """Return each sample's origin, as a date or a number."""
        sample, time = self.options.table_modes[0], self.options.time_mode
        if time == sample or sample.date_bin or time.date_bin in dates.CYCLES:
            raise ValueError(f"origin needs time in calendar bins, not {time.spec}. Give along (--along).")
        others = [name for name in self.header if name and name != self._column(sample.column)]
        column = self._column("origin", time.column, *others[: len(others) == 1])
        if not column:
            raise ValueError(f"origin needs a column named origin. Its columns are {listed(self.header)}.")
        columns = self._read([sample.column, column]).columns
        samples, times = self._typed(columns[sample.column], sample), _without_gaps(columns[column])
        times = self._dates(times, time) if time.date_bin else times
        values = times.labels if time.date_bin else whole_numbers(times.labels, time, "origin")
        pairs = pd.DataFrame({"sample": samples.codes, "time": times.codes})
        pairs = pairs[(pairs >= 0).all(axis="columns")].drop_duplicates()
        origins = pd.Series(values[pairs["time"]], samples.labels[pairs["sample"]])
        if len(twice := origins.index[origins.index.duplicated()]):
            raise ValueError(f"origin gives {listing(twice[:1])} several dates. Keep one for each.")
        return origins

    def cells(self, observation: Observation) -> Observation:
        """Return an observation with this table's cells or spans, and their weights."""
        first, time = self.options.table_modes[0], self.options.time_mode
        weighed = self._column("exposure") if self.name == "observed" else None
        keyed, ends = self._key_columns(weighed)
        batch = self._read([*keyed.values(), *ends, *filter(None, [weighed])])
        count, keys = len(batch.positions), dict[Mode, Coded]()
        for mode, column in keyed.items():
            if len(empty := np.flatnonzero(batch.columns[column].codes < 0)):
                raise ValueError(f"{batch.row_name(empty[0])} of {self.name} has no {column}. Fill it in.")
            keys[mode] = self._labels(batch.columns[column], mode, observation, keys.get(first))
        if ends:  # They are read together, so that each shows the other's format.
            both = Coded.joined([cast(_without_gaps(batch.columns[end]), TEXT) for end in ends])
            samples = keys[first].take(np.tile(np.arange(count), 2)) if first in keys else None
            both = self._labels(both, time, observation, samples)
            observation = replace(observation, ends=[both.take(slice(count)), both.take(slice(count, None))])
        weights = np.full(count, float(self.name == "observed"))
        if weighed:
            weights = self._numbers(batch.columns[weighed], weighed)
        return replace(observation, keys=keys, weights=weights, fill=float(self.name == "missing"))

    def _key_columns(self, weighed: str | None) -> tuple[dict[Mode, str], list[str]]:
        """Return the column of each mode that the table has, and those of its spans' ends."""
        time = self.options.time_mode
        own = {
            mode: name for mode in self.options.table_modes if (name := self._column(mode.name, mode.column))
        }
        ends = [name for end in ("start", "end") if (name := self._column(end, f"{end}_date"))]
        ends = [] if len(ends) == 1 and ends[0] in own.values() else ends
        keyed = {mode: name for mode, name in own.items() if not (ends and mode == time)}
        # A column that is not understood may be a misspelt key or time, without which a row holds for all.
        unused = [name for name in self.header if name not in {*own.values(), *ends, weighed, ""}]
        if len(ends) == 1 or (not keyed and (unused or not ends)):
            raise ValueError(
                f"{self.name} needs columns for some of the modes ({', '.join(self.options.names)}), and may "
                f"have both start and end, and exposure. Its columns are {listed(self.header)}."
            )
        if unused and not (ends or any(mode == time or mode.date_bin for mode in keyed)):
            raise ValueError(
                f"{self.name} has no column {time.column!r}, nor start and end, but has {listed(unused)}. "
                f"Rename those, or leave them out if each row holds for every {time.name}."
            )
        if ends and time.date_bin in dates.CYCLES:
            raise ValueError(f"Spans cannot lie along the cycle {time.spec}. Give along (--along).")
        return keyed, ends

    def _column(self, *names: str) -> str | None:
        return next((self.header[at] for name in names for at in matches(self.header, name)), None)

    def _read(self, columns: Sequence[str]) -> Batch:
        return self.table.columns(ColumnSelection({column: column for column in columns}), self.reading)

    def _labels(self, column: Coded, mode: Mode, observation: Observation, samples: Coded | None) -> Coded:
        if not mode.date_bin:
            return observation.binned(mode, self._typed(column, mode), samples)
        # A table may give the places in a cycle, or the periods from the origin, as they are.
        reach = LARGEST_COUNTED_PERIOD * (mode == self.options.time_mode and observation.origins is not None)
        periods = dates.CYCLES.get(mode.date_bin, pd.Index(np.arange(-reach, reach)))
        if len(periods) and (found := locate_exactly(column.labels, periods)).min(initial=0) >= 0:
            return column.relabelled(periods[found])
        return observation.binned(mode, self._dates(column, mode), samples)

    def _typed(self, column: Coded, mode: Mode) -> Coded:
        """Return a column with the type of the data's labels."""
        like, given = self.types[mode.column], column.labels
        with suppress(ValueError, TypeError, OverflowError):
            labels = cast(column, like).labels
            is_cut = given.dtype.kind == "f" and like.dtype.kind in "iu" and (labels != given).any()
            if not (is_cut or labels.hasnans):
                return column.relabelled(labels)
        raise ValueError(
            f"{self.name} has {mode.name} such as {listing(given)}, where the data's are {like.dtype}. "
            "Give both one type."
        )

    def _numbers(self, column: Coded, name: str) -> Floats:
        """Read text with the data's decimal mark, or else with its own."""
        texts = pd.Series(column.by_row(column.labels.astype("str"), ""), name=name)
        texts.index += 1
        with suppress(ValueError):
            return to_numbers(texts, self.options.decimal if column.labels.dtype == "str" else ".")
        return to_numbers(texts)

    def _dates(self, column: Coded, mode: Mode) -> Coded:
        """Read dates in the data's format, or else in their own. The year 9999 stands for no date."""
        form = self.options.format_of(mode.column)
        if form is None or (times := dates.to_dates(column.labels, form, self.options)).hasnans:
            form = dates.settle_format(dates.telling_days(dates.date_texts(column.labels)), self.name)
            times = dates.to_dates(column.labels, form, self.options)
        if times.hasnans:
            wrong = listing(column.labels[times.isna()][:1])
            raise ValueError(f"{self.name} has {wrong}, which is not a date. Correct it.")
        return column.relabelled(times.where(times.year < 9999))


def _without_gaps(column: Coded) -> Coded:
    is_text = column.labels.dtype == "str"
    return column.relabelled(without_words(column.labels)) if is_text else column
