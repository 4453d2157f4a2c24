"""What was observed and when, and what follows from that for a table's rows and for the modes' labels."""

import logging
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TypeAlias

import numpy as np
import pandas as pd

from swiftdask.io.tables import dates
from swiftdask.io.tables.coverage import Coverage
from swiftdask.io.tables.labels import TEXT, Coded, natural_order, spelling
from swiftdask.io.tables.modes import with_numbers_between
from swiftdask.io.tables.options import CALENDAR_BINS, Mode, ReadOptions
from swiftdask.io.tables.span_ends import check_kind
from swiftdask.io.tables.spans import OPEN, Spans
from swiftdask.io.tables.timeline import Timeline
from swiftdask.native.arrays import Array, Floats
from swiftdask.tensor.exposure import Exposure
from swiftdask.tensor.labels import locate_exactly

logger = logging.getLogger(__name__)

DataPeriods: TypeAlias = Callable[[Timeline], Iterable[pd.Index]]
"""Goes through the data, and yields the periods of its rows on a timeline."""


@dataclass(frozen=True)
class Observation:
    """A timeline, and what the table of ``observed`` or ``missing`` says.

    Attributes
    ----------
    option, table
        Which of the two is given, if either, and the weights of cells that follow from it.
    spans
        Its spans at their exact ends, if the timeline's periods are counted.
    periods
        The periods in which its spans start or end, without those of placeholders for no end.
    reach
        The positions at which open spans were closed, if there is neither a mode of time nor a window.
    gaps
        The empty cells of a wide table.
    unit
        The number of periods that make an exposure of 1, if spans give one without a mode of time.
    """

    timeline: Timeline
    option: str | None = None
    table: Coverage | None = None
    spans: Spans | None = None
    periods: pd.Index | None = None
    reach: tuple[float, float] | None = None
    gaps: Coverage | None = None
    unit: float | None = None

    @property
    def options(self) -> ReadOptions:
        """The options, with all that was settled."""
        return self.timeline.options

    @property
    def coverage(self) -> Coverage | None:
        """All that is known of the cells' weights, or None if they were observed alike."""
        return self.gaps if self.table is None else replace(self.table, gaps=self.gaps)

    def exposure(self, labels: Sequence[pd.Index]) -> Exposure | None:
        """Return the exposure of a tensor with these labels, in order."""
        return None if (coverage := self.coverage) is None else coverage.exposure(labels)

    def is_time(self, mode: Mode) -> bool:
        """Say whether spans, an origin or a window lie along a mode."""
        along = self.timeline.origins, self.timeline.window, self.periods
        return mode == self.timeline.mode and any(given is not None for given in along)

    def listed(self, mode: Mode, seen: pd.Index) -> pd.Index:
        """Return the labels that a mode has even if no row does, given those of the rows."""
        window, origins = self.timeline.window, self.timeline.origins
        if window is not None and self.is_time(mode):
            return window
        # That a period was missing says nothing of those between it and the data's.
        is_missing = self.option == "missing"
        own = [] if is_missing and mode.date_bin else self._keys(self.table, mode)
        if origins is not None and mode == self.options.table_modes[0] and (is_missing or not own):
            return origins.index
        own += self._keys(self.gaps, mode)
        if not (mode.date_bin or self.is_time(mode)):
            return Coded.joined(own).labels if own else seen[:0]
        if self.is_time(mode) and self.periods is not None and not is_missing:
            own.append(Coded.each(self.periods))
        known = Coded.joined([Coded.each(seen), *own]).labels
        if mode.date_bin in CALENDAR_BINS and not (self.is_time(mode) and origins is not None):
            # A period in the future has not been observed yet.
            periods = dates.all_bins(known[(known <= pd.Timestamp.now()) | (known <= seen.max())], mode)
        else:
            periods = (
                dates.CYCLES[mode.date_bin] if mode.date_bin in dates.CYCLES else with_numbers_between(known)
            )
        if self.periods is not None and self.is_time(mode) and len(seen):
            _warn_of_empty_ends(
                seen, natural_order(periods, spelling(periods, self.options.format_of(mode.column)))
            )
        return periods

    def check_time(self, labels: Sequence[pd.Index]) -> None:
        """Refuse spans along a mode whose `labels` are no times, as codes are not."""
        if self.spans is None and self.table and self.table.time is not None:
            check_kind(Coded.joined(self.table.ends).labels, labels[self.table.time], self.timeline.mode)

    def is_outside_spans(self, columns: Mapping[Mode, Coded], starts: Floats, stops: Floats) -> Array:
        """Say which rows lie at a time that was not observed, given the positions between which each does."""
        if self.spans is None:
            return np.zeros(len(starts), bool)
        if self.option == "missing":
            return self.spans.cover(columns, starts, stops)
        return ~self.spans.meet(columns, starts, stops)

    def is_unobserved(self, columns: Sequence[Coded]) -> Array:
        """Say which rows lie in cells with no weight. The answer for a row with an empty cell is void."""
        if (table := self.table) is None or not all(len(column.labels) for column in columns):
            return np.zeros(len(columns[0].codes), bool)
        ordered = list(columns)
        if table.time is not None:
            self.check_time([column.labels for column in columns])
            periods = table.in_order(columns[table.time].labels)
            ordered[table.time] = Coded(columns[table.time].positions(periods), periods)
        exposure = table.exposure([column.labels for column in ordered])
        return exposure.at([column.codes.clip(0) for column in ordered]) == 0

    def _keys(self, coverage: Coverage | None, mode: Mode) -> list[Coded]:
        """Return a table's labels in a mode, as a list of one column or of none."""
        pairs = zip(coverage.modes, coverage.keys, strict=True) if coverage else ()
        return [
            Coded.each(column.labels)
            for at, column in pairs
            if self.options.table_modes[at] == mode and len(column.labels)
        ]


def coverage_of(option: str, keys: Mapping[Mode, Coded], weights: Floats, options: ReadOptions) -> Coverage:
    """Return the cells that have these `keys`, given how much of each was observed, or was missing."""
    modes, is_missing = list(map(options.table_modes.index, keys)), option == "missing"
    weights = np.maximum(1 - weights, 0) if is_missing else weights
    date_format = options.format_of(options.time_mode.column)
    return Coverage(modes, list(keys.values()), weights, float(is_missing), date_format=date_format)


def observation_of_spans(
    option: str, spans: Spans, is_real: Array, timeline: Timeline, data_periods: DataPeriods | None
) -> Observation:
    """Return what some spans say. `is_real` marks their starts and their stops that are no placeholders."""
    options, extent, reach = timeline.options, timeline.extent(), None
    periods = timeline.periods(
        np.unique(np.r_[np.floor(spans.starts[is_real[0]]), np.ceil(spans.stops[is_real[1]]) - 1])
    )
    if not (options.has_time_mode or extent or (option == "observed" and is_real.all())):
        reach = _reach(timeline, data_periods)
        starts = np.where(is_real[0], spans.starts, np.maximum(spans.starts, reach[0]))
        spans = replace(
            spans, starts=starts, stops=np.where(is_real[1], spans.stops, np.minimum(spans.stops, reach[1]))
        )
        extent = reach if option == "missing" else None
    spans = spans.within(*extent or (-OPEN, OPEN))
    spans = (spans.in_whole_periods() if options.whole_periods else spans).merged()
    if options.has_time_mode:
        runs = spans.by_period()
        ends = [_period_column(numbers, timeline) for numbers in (runs.starts, runs.stops - 1)]
        table = coverage_of(option, runs.keys, runs.weights, options)
        table = replace(table, time=options.table_modes.index(timeline.mode), ends=ends)
        return Observation(timeline, option, table, spans, periods)
    keys, time = spans.person_time()
    length = _length(extent, options) if extent else 1.0
    unit = options.exposure_unit or length
    if not (keys or options.exposure_unit):
        return Observation(timeline, option, None, spans, periods, reach)
    table = coverage_of(
        option, keys, np.round((time if keys else time.sum(keepdims=True)) / length, 8), options
    )
    table = replace(table, weights=table.weights * (length / unit), fill=table.fill * (length / unit))
    table = table if keys else _alike(table.weights[0])
    return Observation(timeline, option, table, spans, periods, reach, unit=unit)


def observation_throughout(timeline: Timeline) -> Observation:
    """Return what holds without a table: every sample was observed for the window, or else for one unit."""
    unit, extent = timeline.options.exposure_unit, timeline.extent()
    if timeline.options.needs_spans:
        raise ValueError(
            f"The exposure is in periods of {timeline.mode.spec}, and nothing says for how many these "
            "samples were observed. Give observed (--observed) or window (--window)."
        )
    if not (unit and extent) or (length := _length(extent, timeline.options)) == unit:
        return Observation(timeline)
    return Observation(timeline, "missing", _alike(length / unit))


def _length(extent: tuple[float, float], options: ReadOptions) -> float:
    start, stop = extent
    return float(np.ceil(stop) - np.floor(start) if options.whole_periods else stop - start)


def _alike(weight: float) -> Coverage:
    """Return the same weight for every sample."""
    return Coverage([0], [Coded.each(TEXT)], np.empty(0), float(weight))


def _reach(timeline: Timeline, data_periods: DataPeriods | None) -> tuple[float, float]:
    """Return the positions at which the data's first period starts and its last one stops."""
    ends = [end for own in (data_periods(timeline) if data_periods else ()) for end in (own.min(), own.max())]
    if (labels := pd.Index(ends).dropna()).empty:
        raise ValueError(
            "Without a mode of time, these spans need a window to lie in. Give window (--window)."
        )
    numbers = timeline.positions(Coded.each(labels), None) if labels.dtype.kind == "M" else labels.to_numpy()
    return float(numbers.min()), float(numbers.max() + 1)


def _period_column(numbers: Floats, timeline: Timeline) -> Coded:
    """Return the labels of periods, given their numbers. An open end is an empty cell."""
    column = Coded.distinct(pd.Index(np.where(np.abs(numbers) < OPEN - 1, numbers, np.nan)))
    return replace(column, labels=timeline.periods(column.labels.to_numpy()))


def _warn_of_empty_ends(seen: pd.Index, periods: pd.Index) -> None:
    if (empty := len(periods) - np.ptp(locate_exactly(seen, periods)) - 1) > 0:
        logger.warning(
            "The spans cover %d periods before the first event or after the last, which count as "
            "observed zeros. If the data do not reach so far, give window (--window).",
            empty,
        )
