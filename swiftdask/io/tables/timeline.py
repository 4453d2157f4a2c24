"""The axis of time: periods that follow the calendar or each sample's origin, and the window on them.

A *position* on it is a period's number plus the fraction of that period that has passed.
"""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from swiftdask.io.tables import dates
from swiftdask.io.tables.labels import Coded, sort_keys
from swiftdask.io.tables.options import Mode, ReadOptions
from swiftdask.io.tables.zones import StatedZones
from swiftdask.native.arrays import Array, Floats
from swiftdask.tensor.labels import listing

# Calendar periods are counted from a Monday that starts a year, and so also starts every other kind.
_EPOCH = np.array(["2001-01-01"], "M8[us]")


@dataclass(frozen=True)
class Timeline:
    """What the options ``along``, ``origin`` and ``window`` say.

    Attributes
    ----------
    clock
        The zone in which times along it are read, or None to take each as it is written.
    origins
        Each sample's origin, as a date or a number.
    window, bounds
        Every period that is kept, and the window's ends if they are dates, which may lie inside periods.
    zones
        The zones from which the clock was chosen.
    """

    options: ReadOptions
    clock: str | None = None
    origins: pd.Series | None = None
    window: pd.Index | None = None
    bounds: pd.DatetimeIndex | None = None
    zones: StatedZones = field(default_factory=StatedZones)

    @property
    def mode(self) -> Mode:
        """The column and the bin of time. It need not be one of the tensor's modes."""
        return self.options.time_mode

    @property
    def is_counted(self) -> bool:
        """Whether the periods are numbered, as those of a mere column of labels are not."""
        if self.mode.date_bin:
            return self.mode.date_bin not in dates.CYCLES
        return self.origins is not None or self.window is not None or not self.options.has_time_mode

    def dates(self, labels: pd.Index, form: str | None, mode: Mode) -> pd.DatetimeIndex:
        """Read a mode's labels as times, with NaT for those that are none."""
        clock = self.clock if mode == self.mode else self.options.timezone
        # A year does not show on which side of an origin in that year an event lies.
        if mode.date_bin == "year" and form is None and self.origins is None:
            labels = dates.with_years_as_days(labels)
        return dates.to_dates(labels, form, self.options.first_year, clock, or_times=mode.date_bin == "hour")

    def binned(self, mode: Mode, column: Coded, samples: Coded | None) -> Coded:
        """Return a column of times as periods. A row whose sample has no origin is then empty."""
        times: Any = column.labels
        if mode == self.mode and self.is_counted and not mode.date_bin:
            column = column.relabelled(whole_numbers(times, mode))
        if mode != self.mode or self.origins is None:
            return column.relabelled(dates.binned(times, mode.date_bin)) if mode.date_bin else column
        rows, times, origins = self._with_origins(column, samples, self.origins)
        periods = dates.periods_since(times, origins, mode.date_bin) if mode.date_bin else times - origins
        codes = np.full(len(column.codes), -1, np.int32)
        codes[rows], labels = pd.factorize(periods)
        return Coded(codes, pd.Index(labels))

    def positions(self, column: Coded, samples: Coded | None) -> Floats:
        """Return the position of each row's date or whole number, or NaN without one or without an origin."""
        date_bin = self.mode.date_bin
        if self.origins is None:
            times = column.labels.to_numpy()
            by_label = dates.positions_since(times, _EPOCH, date_bin) if date_bin else times.astype(float)
            return column.by_row(by_label, np.nan)
        rows, times, origins = self._with_origins(column, samples, self.origins)
        positions = np.full(len(column.codes), np.nan)
        positions[rows] = dates.positions_since(times, origins, date_bin) if date_bin else times - origins
        return positions

    def periods(self, numbers: Array) -> pd.Index:
        """Return the labels of the periods with these numbers."""
        if self.origins is not None or not self.mode.date_bin:
            return pd.Index(numbers.astype(np.int64))
        return pd.DatetimeIndex(dates.period_starts(numbers.astype(np.int64), _EPOCH, self.mode.date_bin))

    def extent(self) -> tuple[float, float] | None:
        """Return the positions at which the window starts and stops, if there is one."""
        if self.bounds is not None:
            start, stop = self.positions(Coded.each(self.bounds), None)
            return start, stop
        return None if self.window is None else (self.window[0], self.window[-1] + 1)

    def is_outside(self, times: Coded, periods: Coded) -> Array:
        """Say which rows lie outside the window, given their times and the periods of those."""
        if self.bounds is not None:
            return times.by_row((times.labels < self.bounds[0]) | (times.labels >= self.bounds[1]), True)
        return np.zeros(len(times.codes), bool) if self.window is None else periods.positions(self.window) < 0

    def _with_origins(
        self, column: Coded, samples: Coded | None, origins: pd.Series
    ) -> tuple[Array, Array, Array]:
        """Return the rows that have a time and an origin, and those."""
        if samples is None:
            raise ValueError(f"With origin, a table of times needs the column {self.options.names[0]!r}.")
        found = samples.positions(origins.index)
        rows = np.flatnonzero((found >= 0) & (column.codes >= 0))
        return rows, column.labels.to_numpy()[column.codes[rows]], origins.to_numpy()[found[rows]]


def whole_numbers(labels: pd.Index, mode: Mode, name: str = "The table") -> pd.Index:
    """Return the labels of a mode of time that has no bins as integers."""
    is_numeric = labels.dtype.kind in "iuf" or labels.dtype == "str"
    numbers = sort_keys(labels, "") if is_numeric else np.full(len(labels), np.nan)
    if (is_wrong := numbers != np.round(numbers)).any():
        raise ValueError(
            f"{name} has {listing(labels[is_wrong][:1])}, where origin and window need a whole number of "
            f"{mode.name}. Name the column of time with along (--along), and bin dates as in date:month."
        )
    return pd.Index(numbers.astype(np.int64))
