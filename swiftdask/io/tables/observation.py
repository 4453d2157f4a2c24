"""Which cells and periods were observed, in the data's own labels, and what follows for rows and modes."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
import pandas as pd

from swiftdask.io.tables import dates
from swiftdask.io.tables.labels import Coded, natural_order, sort_keys, spelling
from swiftdask.io.tables.modes import with_numbers_between
from swiftdask.io.tables.options import CALENDAR_BINS, Mode, ReadOptions
from swiftdask.native.arrays import Array, Floats
from swiftdask.tensor.exposure import Exposure
from swiftdask.tensor.labels import listing, locate_exactly

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Observation:
    """What the options ``observed``, ``missing``, ``origin`` and ``window`` say.

    Attributes
    ----------
    origins
        Each sample's origin, as a date or a number.
    window, bounds
        Every period that is kept, and the window's ends if they are dates, which may lie inside periods.
    keys, ends, weights
        A table's labels for some modes, the start and the end of its spans if it has any, and its weights.
    fill
        The weight of the cells that the table does not list. It is None without a table.
    """

    options: ReadOptions
    origins: pd.Series | None = None
    window: pd.Index | None = None
    bounds: tuple[pd.Timestamp, pd.Timestamp] | None = None
    keys: Mapping[Mode, Coded] = field(default_factory=dict)
    ends: Sequence[Coded] = ()
    weights: Floats = field(default_factory=lambda: np.empty(0))
    fill: float | None = None

    def is_time(self, mode: Mode) -> bool:
        """Say whether spans, an origin or a window lie along a mode."""
        is_used = self.origins is not None or self.window is not None or bool(self.ends)
        return is_used and mode == self.options.time_mode

    def binned(self, mode: Mode, column: Coded, samples: Coded | None) -> Coded:
        """Return a column of times as periods. A row whose sample has no origin is then empty."""
        times: Any = column.labels
        origins = self.origins if mode == self.options.time_mode else None
        if not mode.date_bin and self.is_time(mode) and (origins is not None or self.window is not None):
            column = column.relabelled(whole_numbers(times, mode))
        if origins is None:
            return column.relabelled(dates.binned(times, mode.date_bin)) if mode.date_bin else column
        if samples is None:
            raise ValueError(f"With origin, a table of times needs the column {self.options.names[0]!r}.")
        found = samples.positions(origins.index)
        rows = np.flatnonzero((found >= 0) & (column.codes >= 0))
        times, starts = column.labels.to_numpy()[column.codes[rows]], origins.to_numpy()[found[rows]]
        periods = dates.periods_since(times, starts, mode.date_bin) if mode.date_bin else times - starts
        codes = np.full(len(found), -1, np.int32)
        codes[rows], labels = pd.factorize(periods)
        return Coded(codes, pd.Index(labels))

    def is_outside(self, times: Coded, periods: Coded) -> Array:
        """Say which rows lie outside the window, given their times and the periods of those."""
        if self.bounds is not None:
            return times.by_row((times.labels < self.bounds[0]) | (times.labels >= self.bounds[1]), True)
        return np.zeros(len(times.codes), bool) if self.window is None else periods.positions(self.window) < 0

    def within_reach(self) -> Self:
        """Leave out the table's rows whose sample has no origin, or that lie outside the window."""
        first, time = self.options.table_modes[0], self.options.time_mode
        is_kept = np.ones(len(self.weights), bool)
        for mode, column in self.keys.items():
            is_kept &= column.codes >= 0
            if mode == first and self.origins is not None:
                is_kept &= column.positions(self.origins.index) >= 0
            if mode == time and self.window is not None:
                is_kept &= column.positions(self.window) >= 0
        if self.ends and self.window is not None:
            is_kept &= self._spans(self.window)[1] > 0
        keys = {mode: column.take(is_kept) for mode, column in self.keys.items()}
        ends = [column.take(is_kept) for column in self.ends]
        return replace(self, keys=keys, ends=ends, weights=self.weights[is_kept])

    def listed(self, mode: Mode, seen: pd.Index) -> pd.Index:
        """Return the labels that a mode has even if no row does, given those of the rows."""
        if self.window is not None and self.is_time(mode):
            return self.window
        # That a period was missing says nothing of those between it and the data's.
        is_missing = self.fill == 1
        own = [self.keys[mode]] if mode in self.keys and not (is_missing and mode.date_bin) else []
        own += self.ends if self.is_time(mode) and not is_missing else ()
        if self.origins is not None and mode == self.options.table_modes[0] and (is_missing or not own):
            return self.origins.index
        if not (mode.date_bin or self.is_time(mode)):
            return own[0].labels if own else seen[:0]
        known = Coded.joined([Coded.each(seen), *own]).labels
        if mode.date_bin in CALENDAR_BINS and not (self.is_time(mode) and self.origins is not None):
            # A span that ends in the future, as enrolments do, has been observed only so far.
            known = known[(known <= pd.Timestamp.now()) | (known <= seen.max())]
            periods = dates.all_bins(known, mode)
        else:
            periods = (
                dates.CYCLES[mode.date_bin] if mode.date_bin in dates.CYCLES else with_numbers_between(known)
            )
        if self.ends and self.is_time(mode) and len(seen):
            reached = np.ptp(locate_exactly(seen, self._in_order(periods))) + 1
            if reached < len(periods):
                logger.warning(
                    "The spans cover %d periods before the first event or after the last, which count as "
                    "observed zeros. If the data do not reach so far, give window (--window).",
                    len(periods) - reached,
                )
        return periods

    def is_unobserved(self, columns: Sequence[Coded]) -> Array:
        """Say which rows lie in cells with no weight. The answer for a row with an empty cell is void."""
        if self.fill is None or not all(len(column.labels) for column in columns):
            return np.zeros(len(columns[0].codes), bool)
        ordered, at = list(columns), self.options.table_modes.index(self.options.time_mode)
        if self.ends:
            periods = self._in_order(columns[at].labels)
            ordered[at] = Coded(columns[at].positions(periods), periods)
        exposure: Any = self.exposure([column.labels for column in ordered])
        return np.asarray(exposure.at([column.codes.clip(0) for column in ordered]) == 0)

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
        runs = np.array(starts)[:, kept], lengths[kept], self.weights[kept]
        return Exposure.of(list(map(len, labels)), modes, *runs, self.fill)

    def _spans(self, periods: pd.Index) -> tuple[Array, Array]:
        """Return the first of some ordered periods in each span, and their number."""
        every = self._in_order(Coded.joined([Coded.each(periods), *self.ends]).labels)
        places, (start, end) = locate_exactly(periods, every), (side.positions(every) for side in self.ends)
        if (is_reversed := (start > end) & (end >= 0)).any():
            row = int(is_reversed.argmax())
            whose = "".join(f" of {mode.name} {str(keys.cell(row))!r}" for mode, keys in self.keys.items())
            ends = listing(every[[start[row], end[row]]])
            raise ValueError(f"A span{whose} ends before it starts: {ends}. Correct it or leave it out.")
        if (np.diff(places) < 0).any():
            raise ValueError(f"Spans need the labels of {self.options.time_mode.name} in order. Sort them.")
        first = np.searchsorted(places, start)
        return first, np.searchsorted(places, np.where(end < 0, len(every), end), "right") - first

    def _in_order(self, periods: pd.Index) -> pd.Index:
        date_format = self.options.format_of(self.options.time_mode.column)
        return natural_order(periods, spelling(periods, date_format))


def whole_numbers(labels: pd.Index, mode: Mode, name: str = "The table") -> pd.Index:
    """Return the labels of a mode of time that has no bins as integers."""
    is_numeric = labels.dtype.kind in "iuf" or labels.dtype == "str"
    numbers = sort_keys(labels, "") if is_numeric else np.full(len(labels), np.nan)
    if (is_wrong := numbers != np.round(numbers)).any():
        raise ValueError(
            f"{name} has {listing(labels[is_wrong][:1])}, where origin and window need a whole number of "
            f"{mode.name}. Bin dates as in {mode.column}:month, or name the time with along (--along)."
        )
    return pd.Index(numbers.astype(np.int64))
