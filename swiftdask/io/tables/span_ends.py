"""What the ends of spans mean as they are written: whole days or months, instants, and placeholders."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from swiftdask.io.tables import dates
from swiftdask.io.tables.labels import Coded, sort_keys, spelling
from swiftdask.io.tables.modes import LARGEST_COUNTED_PERIOD
from swiftdask.io.tables.options import Mode
from swiftdask.io.tables.spans import OPEN
from swiftdask.io.tables.timeline import Timeline, whole_numbers
from swiftdask.native.arrays import Array, Floats
from swiftdask.tensor.labels import as_text, listing

# Where a column cannot be empty, "no end" is all nines, a power of ten, the largest integer or a far year.
_NO_END = r"-?(9{2,}|10{3,}|32767|65535|2147483647)|(9999|[2-8]999|2[01]99|3000|4712)\D?\d\d.*"


class Dated(NamedTuple):
    """A column of dates as it was written, the time of each of its labels, and their format."""

    written: Coded
    times: pd.DatetimeIndex
    form: str | None

    @property
    def starts(self) -> Coded:
        """The column as times. The year 9999 stands for no date."""
        return self.written.relabelled(self.times.where(self.times.year < 9999))


class Ends(NamedTuple):
    """The positions at which spans start and stop, and for both whether each is no placeholder, nor open."""

    starts: Floats
    stops: Floats
    is_real: Array

    @classmethod
    def of(cls, starts: Floats, stops: Floats, is_real: Sequence[Array]) -> "Ends":
        """Open the ends that have no position, and the placeholders, such as 1900, before a real start."""
        stops = np.where((stops <= starts) & is_real[0] & ~is_real[1], np.nan, stops)
        is_closed = ~np.isnan([starts, stops])
        return cls(np.nan_to_num(starts, nan=-OPEN), np.nan_to_num(stops, nan=OPEN), is_closed & is_real)

    def name_periods(self) -> bool:
        """Say whether dates stand for their periods: all are first days, or all are last days."""
        return bool((self.starts % 1 == 0).all() or (self.stops % 1 == 0).all())

    def in_whole_periods(self) -> "Ends":
        """Lengthen each span to the periods that it touches."""
        return Ends(np.floor(self.starts), np.ceil(self.stops), self.is_real)


def is_placeholder(labels: pd.Index) -> Array:
    """Say which ends of spans stand for no end, or lie in the future, and so add no periods."""
    if isinstance(labels, pd.DatetimeIndex):
        local = labels.tz_localize(None)
        return (local > pd.Timestamp.now()) | (local.year <= 1900) | (local == pd.Timestamp(0))
    times = dates.to_dates(labels, None, first_year=1969)
    return np.asarray(as_text(labels).str.fullmatch(_NO_END)) | is_placeholder(times)


def are_periods(columns: Sequence[Coded]) -> bool:
    """Say whether columns of time hold the numbers of periods from an origin, rather than dates."""
    digits = len(str(LARGEST_COUNTED_PERIOD))
    return all(as_text(column.labels).str.fullmatch(rf"-?(\d{{1,{digits}}}|9+)").all() for column in columns)


def are_years(columns: Sequence[Coded], time: Mode) -> bool:
    """Say whether ends such as 2017 are years. That many hours or days from an origin are likely too."""
    ends = as_text(columns[0].labels).append(as_text(columns[1].labels))
    return time.date_bin not in ("datehour", "day") and all(ends.str.fullmatch(r"(19|20)\d\d|9999"))


def of_numbers(columns: Sequence[Coded], timeline: Timeline, samples: Coded | None, name: str) -> Ends:
    """Return the spans between whole numbers, both included. On a timeline of dates they are its periods."""
    numbers = [column.relabelled(whole_numbers(column.labels, timeline.mode, name)) for column in columns]
    if timeline.mode.date_bin:
        first, last = (column.by_row(column.labels.to_numpy(float), np.nan) for column in numbers)
    else:
        first, last = (timeline.positions(column, samples) for column in numbers)
    return Ends.of(
        first, last + 1, [column.by_row(~is_placeholder(column.labels), False) for column in numbers]
    )


def of_dates(columns: Sequence[Dated], timeline: Timeline, samples: Coded | None) -> Ends:
    """Return the spans between dates. An end includes all of the day or the month that it names."""
    start, end = columns
    stops = end.times + dates.INSTANT if timeline.options.literal_times else _stops(start, end, timeline)
    after = end._replace(times=stops).starts
    is_real = [column.written.by_row(~is_placeholder(column.times), False) for column in columns]
    return Ends.of(timeline.positions(start.starts, samples), timeline.positions(after, samples), is_real)


def _stops(start: Dated, end: Dated, timeline: Timeline) -> pd.DatetimeIndex:
    """Return the first time after each end, going by how finely the table gives its times."""
    labels, first_year = end.written.labels, timeline.options.first_year
    first, last = (dates.to_dates(own.written.labels, own.form, first_year) for own in (start, end))
    is_last_minute = (last.minute == 59) & np.isin(last.second, [0, 59])
    is_day = last == last.normalize()
    has_clock = np.asarray(labels.astype("str").str.contains(":|T")) if labels.dtype == "str" else None
    # Midnight is a time like any other in a table that has others, unless it is written without a clock.
    is_daily = (is_day | is_last_minute).all() and (has_clock is None or (first == first.normalize()).all())
    if not is_daily:
        is_day &= has_clock is not None and ~has_clock
    stops = dates.stops_of(labels, end.times, end.form, is_day)
    is_instant = stops == end.times + dates.INSTANT
    stops = stops.where(~(is_instant & is_last_minute), end.times.floor("min") + pd.Timedelta(minutes=1))
    if timeline.mode.date_bin == "datehour" and all(
        (times == times.floor("h")).all() for times in (first, last)
    ):
        return stops.where(~is_instant, end.times + pd.Timedelta(hours=1))  # The ends name whole hours.
    return stops


def check_kind(ends: pd.Index, labels: pd.Index, mode: Mode) -> None:
    """Refuse spans along a mode without bins, unless its labels are times as their ends are."""
    if ends.empty or labels.empty:
        return
    kind, own = _kind(ends), _kind(labels)
    is_coarser = kind == own == "dates" and _precision(ends) < _precision(labels)
    if kind != own or is_coarser:
        raise ValueError(
            f"The spans have ends such as {listing(ends[:1])}, but {mode.name} has labels such as "
            f"{listing(labels[:1])}. Name the time with along (--along), and bin dates as in date:day."
        )


def _kind(labels: pd.Index) -> str:
    labels = as_text(labels)
    if spelt := spelling(labels, None):
        return spelt if spelt in ("bands", "weekdays", "months") else "dates"
    return "text" if np.isnan(sort_keys(labels, "")).all() else "numbers"


def _precision(times: pd.Index) -> int:
    """Return 2 for months, 3 for days, and 4 for times of day."""
    return min(int(as_text(times).str.count(r"\d+|[A-Za-z]{3,}").max()), 4)
