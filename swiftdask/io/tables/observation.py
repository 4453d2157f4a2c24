"""Which cells and periods were observed: tables of spans, weights and missing cells, origins and windows."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
import pandas as pd

from swiftdask.io.tables import dates
from swiftdask.io.tables.columns import Selection, listed, matches
from swiftdask.io.tables.labels import Coded, cast, natural_order, sort_keys, spelling
from swiftdask.io.tables.numbers import GAPS, to_numbers
from swiftdask.io.tables.options import CALENDAR_BINS, Mode, ReadOptions, check_limit
from swiftdask.io.tables.sources import Table
from swiftdask.native.arrays import Array, Floats
from swiftdask.tensor.exposure import Exposure
from swiftdask.tensor.labels import listing, locate_exactly

# Larger numbers are dates, as 202401 is, and the numbers between two of them are not all periods.
_LARGEST_COUNTED_PERIOD = 99_999


@dataclass(frozen=True)
class Observation:
    """What the options ``observed``, ``missing``, ``origin`` and ``window`` say, in the data's own labels.

    Attributes
    ----------
    origins
        Each sample's origin, as a date or a number.
    window
        Every period that is kept.
    keys, ends, weights, fill
        A table's labels for some modes, the start and the end of its spans if it has any, and the weight of
        each row. `fill` is that of the other cells, and is None without a table.
    """

    options: ReadOptions
    origins: pd.Series | None = None
    window: pd.Index | None = None
    keys: Mapping[Mode, Coded] = field(default_factory=dict)
    ends: Sequence[Coded] = ()
    weights: Floats = field(default_factory=lambda: np.empty(0))
    fill: float | None = None

    @classmethod
    def of(cls, given: Mapping[str, Any], options: ReadOptions, types: Mapping[str, pd.Index]) -> Self:
        """Read the tables that are `given` by option, with labels of the data's `types`, by column."""
        if {"observed", "missing"} <= given.keys():
            raise ValueError("Give observed or missing, not both. Each is the complement of the other.")
        observation = cls(options)
        if "origin" in given:
            observation = replace(observation, origins=observation._origins(given["origin"], types))
        if options.window:
            observation = replace(observation, window=observation._window())
        for name in given.keys() & {"observed", "missing"}:
            observation = observation._with_table(name, given[name], types)
        return observation

    def binned(self, mode: Mode, column: Coded, samples: Coded | None) -> Coded:
        """Return a column of dates as periods. A row whose sample has no origin is then empty."""
        is_counted = mode == self.options.time_mode and not mode.date_bin and self.is_windowed
        if is_counted:
            column = column.relabelled(_whole_numbers(column.labels, mode))
        if mode != self.options.time_mode or self.origins is None:
            times: Any = column.labels
            return column.relabelled(dates.binned(times, mode.date_bin)) if mode.date_bin else column
        if samples is None:
            raise ValueError(f"With origin, a table of dates needs the column {self.options.names[0]!r}.")
        found = samples.positions(self.origins.index)
        has_both = (found >= 0) & (column.codes >= 0)
        times, origins = (
            column.labels.to_numpy()[column.codes[has_both]],
            self.origins.to_numpy()[found[has_both]],
        )
        periods = dates.periods_since(times, origins, mode.date_bin) if mode.date_bin else times - origins
        codes = np.full(len(found), -1, np.int32)
        codes[has_both], labels = pd.factorize(periods)
        return Coded(codes, pd.Index(labels))

    @property
    def is_windowed(self) -> bool:
        """Whether time has an origin or a window."""
        return self.origins is not None or bool(self.options.window)

    def is_time(self, mode: Mode) -> bool:
        """Say whether spans, an origin or a window lie along a mode."""
        return mode == self.options.time_mode and (self.is_windowed or bool(self.ends))

    def listed(self, mode: Mode, seen: pd.Index) -> pd.Index:
        """Return the labels that a mode has even if no row does, given those of the rows."""
        if self.window is not None and self.is_time(mode):
            return self.window
        own = [self.keys[mode]] if mode in self.keys and not (self.fill and mode.date_bin) else []
        own += self.ends if self.is_time(mode) and not self.fill else ()
        if self.origins is not None and mode == self.options.table_modes[0] and (self.fill or not own):
            return self.origins.index
        if not (mode.date_bin or self.is_time(mode)):
            return own[0].labels if own else seen[:0]
        known = _united([seen, *(column.labels for column in own)])
        if mode.date_bin and not (self.is_time(mode) and self.origins is not None):
            periods = dates.all_bins(known, mode)
            dates.warn_of_gap(known, periods, mode)
            return periods
        if not len(known) or not known.astype("str").str.fullmatch(r"0|-?[1-9]\d*").all():
            return known
        numbers = known.astype(np.int64)
        if np.abs(numbers).max() > _LARGEST_COUNTED_PERIOD:
            return known
        return pd.Index(np.arange(numbers.min(), numbers.max() + 1)).astype(known.dtype)

    def is_unobserved(self, columns: Sequence[Coded]) -> Array:
        """Say which rows lie in cells with no weight. The answer for a row with an empty cell is void."""
        if self.fill is None or not all(len(column.labels) for column in columns):
            return np.zeros(len(columns[0].codes), bool)
        ordered, at = list(columns), self.options.table_modes.index(self.options.time_mode)
        if self.ends:
            labels = natural_order(columns[at].labels, self._spelling(columns[at].labels))
            ordered[at] = Coded(columns[at].positions(labels), labels)
        exposure: Any = self.exposure([column.labels for column in ordered])
        weights: Array = exposure.at([column.codes.clip(0) for column in ordered])
        return np.asarray(weights == 0)

    def exposure(self, labels: Sequence[pd.Index]) -> Exposure | None:
        """Return the exposure of a tensor with these labels, in order. The table's others are ignored."""
        if self.fill is None:
            return None
        modes = [self.options.table_modes.index(mode) for mode in self.keys]
        starts = [column.positions(labels[at]) for at, column in zip(modes, self.keys.values(), strict=True)]
        lengths = np.ones(len(self.weights), np.int64)
        if self.ends:
            modes.append(self.options.table_modes.index(self.options.time_mode))
            first, lengths = self._spans(labels[modes[-1]])
            starts.append(first)
        kept = (np.min(starts, axis=0) >= 0) & (lengths > 0)
        shape = list(map(len, labels))
        return Exposure.of(
            shape, modes, np.array(starts)[:, kept], lengths[kept], self.weights[kept], self.fill
        )

    def _spans(self, periods: pd.Index) -> tuple[Array, Array]:
        """Return the first of some ordered periods in each span, and their number."""
        every = _united([periods, *(column.labels for column in self.ends)])
        every = natural_order(every, self._spelling(every))
        places, (start, end) = (
            locate_exactly(periods, every),
            (column.positions(every) for column in self.ends),
        )
        if (is_reversed := (start > end) & (end >= 0)).any():
            ends = listing(every[[start[is_reversed][0], end[is_reversed][0]]])
            raise ValueError(f"A span ends before it starts: {ends}. Correct it or leave it out.")
        if (np.diff(places) < 0).any():
            raise ValueError(f"Spans need the labels of {self.options.time_mode.name} in order. Sort them.")
        first = np.searchsorted(places, start)
        return first, np.searchsorted(places, np.where(end < 0, len(every), end), "right") - first

    def _spelling(self, periods: pd.Index) -> str:
        return spelling(periods, self.options.format_of(self.options.time_mode.column))

    def _window(self) -> pd.Index:
        mode, ends = self.options.time_mode, pd.Index(self.options.window)
        if self.origins is not None or not mode.date_bin:
            start, stop = _whole_numbers(ends, mode, "window")
            check_limit(stop - start, "periods", "window", "Take a shorter one.")
            periods = pd.Index(np.arange(start, stop))
        else:
            if (
                times := dates.to_dates(ends, None, self.options)
            ).hasnans or mode.date_bin not in CALENDAR_BINS:
                raise ValueError(
                    f"window needs ISO dates and calendar bins, or origin (--origin), not {listing(ends)}."
                )
            last = times.insert(1, times[1] - pd.Timedelta(1, "us"))[:2]
            periods = dates.all_bins(dates.binned(last, mode.date_bin)[: 2 * (times[0] < times[1])], mode)
        if periods.empty:
            raise ValueError(f"window must start before its end, which it excludes, but is {listing(ends)}.")
        return periods

    def _origins(self, source: Any, types: Mapping[str, pd.Index]) -> pd.Series:
        sample, mode = self.options.table_modes[0], self.options.time_mode
        if mode == sample or sample.date_bin or mode.date_bin not in (*CALENDAR_BINS, None):
            raise ValueError(
                f"origin needs a mode of time in calendar bins, not {mode.spec}. Give along (--along)."
            )
        table, header, reading = self._open(source, "origin", sample.column)
        others = [name for name in header if name and name not in _found(header, sample.column)]
        column = [*_found(others, "origin"), *_found(others, mode.column), *others[: len(others) == 1]]
        if not column:
            raise ValueError(f"origin needs a column named origin, but its columns are {listed(header)}.")
        columns = table.columns(Selection({"sample": sample.column, "origin": column[0]}), reading).columns
        samples = _typed(columns["sample"], types[sample.column], "origin")
        times = (
            self._dates(columns["origin"], mode, "origin")
            if mode.date_bin
            else _without_gaps(columns["origin"])
        )
        values = times.labels if mode.date_bin else _whole_numbers(times.labels, mode, "origin")
        pairs = pd.DataFrame({"sample": samples.codes, "time": times.codes})
        pairs = pairs[(pairs >= 0).all(axis="columns")].drop_duplicates()
        origins = pd.Series(values[pairs["time"]], samples.labels[pairs["sample"]])
        if not origins.index.is_unique:
            twice = listing(origins.index[origins.index.duplicated()][:1])
            raise ValueError(f"origin gives {twice} several dates. Keep one for each {sample.name}.")
        return origins

    def _with_table(self, name: str, source: Any, types: Mapping[str, pd.Index]) -> Self:
        modes, time = self.options.table_modes, self.options.time_mode
        table, header, reading = self._open(source, "exposure", modes[0].column)
        has_spans = bool(matches(header, "start") and matches(header, "end"))
        own = {mode: _found(header, mode.name) or _found(header, mode.column) for mode in modes}
        keyed = {mode: found[0] for mode, found in own.items() if found and not (has_spans and mode == time)}
        wanted = [*keyed.values(), *["start", "end"] * has_spans, *_found(header, "exposure")]
        is_half = not has_spans and any(_found(header, end) and end not in wanted for end in ("start", "end"))
        if is_half or not (keyed or has_spans):
            raise ValueError(
                f"{name} needs columns for some of the modes ({', '.join(self.options.names)}), and may have "
                f"both start and end, and exposure. Its columns are {listed(header)}."
            )
        if not keyed and (
            unknown := [
                column
                for column in header
                if column and column not in _found(header, "start") + _found(header, "end") + wanted
            ]
        ):
            raise ValueError(
                f"{name} has the column {unknown[0]!r}, which is no mode. Name it as the data do."
            )
        if has_spans and time.date_bin in dates.CYCLES:
            raise ValueError(f"Spans cannot lie along the cycle {time.spec}. Give along (--along).")
        batch = table.columns(Selection({column: column for column in wanted}), reading)
        samples = (
            _typed(batch.columns[keyed[modes[0]]], types[modes[0].column], name)
            if modes[0] in keyed and not modes[0].date_bin
            else None
        )

        def labelled(mode: Mode, column: Coded) -> Coded:
            if not mode.date_bin:
                return self.binned(mode, _typed(column, types[mode.column], name), samples)
            # A table may give the places in a cycle, or the periods from the origin, as they are.
            span = _LARGEST_COUNTED_PERIOD * (mode == time and self.origins is not None)
            periods = dates.CYCLES.get(mode.date_bin, pd.Index(np.arange(-span, span)))
            if (found := locate_exactly(column.labels, periods)).min(initial=0) >= 0:
                return column.relabelled(periods[found])
            return self.binned(mode, self._dates(column, mode, name), samples)

        keys = {mode: labelled(mode, batch.columns[column]) for mode, column in keyed.items()}
        _refuse_empty(batch, keyed.values(), name)
        count, ends = len(batch.positions), []
        is_kept = np.all([np.ones(count, bool), *(key.codes >= 0 for key in keys.values())], axis=0)
        if has_spans:  # They are read together, so that each shows the other's format.
            both = Coded.joined(
                [
                    cast(_without_gaps(batch.columns[end]), pd.Index([], dtype="str"))
                    for end in ("start", "end")
                ]
            )
            samples = samples and samples.take(np.tile(np.arange(count), 2))
            both = labelled(time, both)
            ends = [both.take(slice(count)), both.take(slice(count, None))]
        weights = np.full(count, float(name == "observed"))
        for column in _found(header, "exposure") if name == "observed" else ():
            cells = batch.columns[column]
            texts = pd.Series(cells.by_row(cells.labels.astype("str"), ""), range(1, count + 1), name=column)
            weights = to_numbers(texts)
        whole = replace(self, keys=keys, ends=ends, weights=weights, fill=float(name == "missing"))
        if self.origins is not None and modes[0] in keys:
            is_kept &= keys[modes[0]].positions(self.origins.index) >= 0
        if self.window is not None and (has_spans or time in keys):
            is_kept &= (
                whole._spans(self.window)[1] > 0 if has_spans else keys[time].positions(self.window) >= 0
            )
        keys = {mode: column.take(is_kept) for mode, column in keys.items()}
        return replace(whole, keys=keys, ends=[end.take(is_kept) for end in ends], weights=weights[is_kept])

    def _open(self, source: Any, name: str, index: str) -> tuple[Table, list[str], ReadOptions]:
        """Return a table and its header. A Series or a dict holds the column `name`."""
        if isinstance(source, pd.Series | Mapping):
            source = pd.Series(source).to_frame(name)
        if isinstance(source, pd.DataFrame) and source.index.names == [None] and source.shape[1] == 1:
            source = source.rename_axis(index) if source.columns[0] == name else source
        table, reading = Table.of(source), ReadOptions(encoding=self.options.encoding)
        return table, table.header(reading), reading

    def _dates(self, column: Coded, mode: Mode, name: str) -> Coded:
        """Read dates in the data's format, or else in their own. The year 9999 stands for no date."""
        column = _without_gaps(column)
        if (
            times := dates.to_dates(column.labels, self.options.format_of(mode.column), self.options)
        ).hasnans:
            form = dates.settle_format(dates.telling_days(dates.date_texts(column.labels)), name)
            times = dates.to_dates(column.labels, form, self.options)
        if times.hasnans:
            raise ValueError(
                f"{name} has {listing(column.labels[times.isna()][:1])}, which is not a date. Correct it."
            )
        return column.relabelled(times.where(times.year < 9999))


def _refuse_empty(batch: Any, columns: Any, name: str) -> None:
    for column in columns:
        if (is_empty := batch.columns[column].codes < 0).any():
            raise ValueError(
                f"{batch.row_name(int(is_empty.argmax()))} of {name} has no {column}. Fill it in."
            )


def _found(header: Sequence[str], name: str) -> list[str]:
    return [header[at] for at in matches(header, name)]


def _united(parts: Sequence[pd.Index]) -> pd.Index:
    return Coded.joined([Coded(np.arange(len(part), dtype=np.int32), part) for part in parts]).labels


def _without_gaps(column: Coded) -> Coded:
    is_text = column.labels.dtype == "str"
    return column.relabelled(column.labels.where(~column.labels.isin(GAPS))) if is_text else column


def _typed(column: Coded, like: pd.Index, name: str) -> Coded:
    """Return a column with the type of the data's labels."""
    try:
        typed = cast(column, like)
        if (
            like.dtype.kind in "iu"
            and column.labels.dtype.kind == "f"
            and (typed.labels != column.labels).any()
        ):
            raise ValueError("Some are not whole numbers.")
    except (ValueError, TypeError, OverflowError) as error:
        raise ValueError(
            f"{name} has labels such as {listing(column.labels)}, where the data's are {like.dtype}. "
            f"Give both one type. {error}"
        ) from None
    return typed.relabelled(typed.labels)


def _whole_numbers(labels: pd.Index, mode: Mode, name: str = "The table") -> pd.Index:
    numbers = (
        sort_keys(labels, "")
        if labels.dtype.kind in "iuf" or labels.dtype == "str"
        else np.full(len(labels), np.nan)
    )
    if (is_wrong := ~(numbers == np.round(numbers))).any():
        raise ValueError(
            f"{name} has {listing(labels[is_wrong][:1])}, where origin and window need a whole number of "
            f"{mode.name}. Bin dates as in {mode.column}:month, or name the time with along (--along)."
        )
    return pd.Index(numbers.astype(np.int64))
