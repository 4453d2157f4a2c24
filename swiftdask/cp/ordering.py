"""Whether a mode's labels lie along a line, and where."""

import calendar
import re
from collections.abc import Iterator

import numpy as np
import pandas as pd

from swiftdask.native.arrays import Floats
from swiftdask.tensor.labels import as_numbers, as_times

MAX_POINTS = 400
"""The most points of a curve, and the most labels that are read to tell what kind they are."""

# Numbers are as often identifiers, so they have an order only under a name like these.
_TIME = r"(minute|hour|(week)?day|date|week|month|quarter|year|decade|time)s?|(day|week)of[a-z]+"
_QUANTITY = rf"(?<![a-z])({_TIME}|ages?)(?![a-z]|_?id)"
_DATE = r"\d{4}-\d\d(-\d\d([T ].*)?)?|\d\d?[./-]\d\d?[./-]\d{4}|\d\d?:\d\d(:\d\d)?"
# As a number, 202401 would lie 89 steps after 202312.
_PACKED_DATE = r"(19|20)\d\d[0-5]\d([0-3]\d)?"


def is_time(mode: str, labels: pd.Index) -> bool:
    """Say whether labels are plainly points in time: dates, or rising numbers under a name such as week."""
    if isinstance(labels, pd.DatetimeIndex | pd.PeriodIndex | pd.TimedeltaIndex):
        return bool(labels.is_monotonic_increasing)
    text = labels[:: 1 + len(labels) // MAX_POINTS].astype("str")
    spelt = [*calendar.day_name, *calendar.day_abbr, *calendar.month_name[1:], *calendar.month_abbr[1:]]
    if text.str.fullmatch(_DATE).all() or text.str.capitalize().isin(spelt).all():
        return True
    return bool(re.fullmatch(_TIME, mode.lower().rpartition(":")[2]) and _are_rising(labels))


def has_order(mode: str, labels: pd.Index, is_on_line: bool) -> bool:
    """Say whether a component is a curve over these labels."""
    if getattr(labels, "ordered", False) or is_time(mode, labels):
        return True
    return bool((is_on_line or re.search(_QUANTITY, mode.lower())) and _are_rising(labels))


def spacing(labels: pd.Index) -> Floats:
    """Return where each label lies on an axis from 0 to 1: by its value if all have one, or else evenly.

    >>> spacing(pd.Index([1960, 1990, 2000])).tolist(), spacing(pd.Index(["Mon", "Tue", "Fri"])).tolist()
    ([0.0, 0.75, 1.0], [0.0, 0.5, 1.0])
    """
    for values in _readings(labels):
        if values.notna().all() and values[0] != values[-1]:
            places = np.asarray((values - values[0]) / (values[-1] - values[0]), float)
            if (np.diff(places) > 0).all():
                return places
    return np.linspace(0, 1, len(labels))


def _readings(labels: pd.Index) -> Iterator[pd.Index]:
    """Yield the ways to read labels as numbers or times, the likeliest first, with gaps where one fails."""
    if isinstance(labels, pd.DatetimeIndex | pd.TimedeltaIndex):
        yield labels
    text = labels.astype("str")
    if text.str.fullmatch(_PACKED_DATE).all():
        yield from (pd.to_datetime(text, format=form, errors="coerce") for form in ("%Y%m", "%Y%m%d"))
        return
    yield as_numbers(labels)
    yield as_times(labels)
    for form in "%H:%M", "%H:%M:%S", "%d/%m/%Y", "%m/%d/%Y":
        yield pd.to_datetime(text.str.replace("[.-]", "/", regex=True), format=form, errors="coerce")


def _are_rising(labels: pd.Index) -> bool:
    return bool(as_numbers(labels[:: 1 + len(labels) // MAX_POINTS]).is_monotonic_increasing)
