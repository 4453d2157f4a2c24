"""Whether a mode's labels lie along a line, and where."""

import calendar
import re

import pandas as pd

from swiftdask.tensor.labels import as_numbers

MAX_POINTS = 400
"""The most points of a curve, and the most labels that are read to tell what kind they are."""

# Numbers are as often identifiers, so they have an order only under a name like these.
_TIME = r"(minute|hour|(week)?day|date|week|month|quarter|year|decade|time)s?|(day|week)of[a-z]+"
_QUANTITY = rf"(?<![a-z])({_TIME}|ages?)(?![a-z]|_?id)"
_DATE = r"\d{4}-\d\d(-\d\d([T ].*)?)?|\d\d?[./-]\d\d?[./-]\d{4}|\d\d?:\d\d(:\d\d)?"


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
    if getattr(labels, "ordered", False) or is_time(mode, labels):
        return True
    return bool((is_on_line or re.search(_QUANTITY, mode.lower())) and _are_rising(labels))


def _are_rising(labels: pd.Index) -> bool:
    return bool(as_numbers(labels[:: 1 + len(labels) // MAX_POINTS]).is_monotonic_increasing)
