"""Text as dates, and dates in bins."""

import logging
import re
from datetime import datetime
from typing import Any

import numpy as np
import pandas as pd

from swiftdask.io.tables.limits import MOST_PERIODS
from swiftdask.io.tables.options import Mode

logger = logging.getLogger(__name__)

WEEKDAYS = ("Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday")
MONTHS = (
    *("January", "February", "March", "April", "May", "June"),
    *("July", "August", "September", "October", "November", "December"),
)


def _ordered(names: list[str]) -> pd.Index:
    return pd.CategoricalIndex(names, categories=names, ordered=True)


_PERIODS = {"datehour": "h", "day": "D", "week": "W-SUN", "month": "M", "quarter": "Q", "year": "Y"}
_CYCLES: dict[str, pd.Index] = {
    "hour": pd.Index(np.arange(24)),
    "weekday": _ordered([name[:3] for name in WEEKDAYS]),
    "dayofmonth": pd.Index(np.arange(1, 32)),
    "dayofyear": pd.Index(np.arange(1, 367)),
    "weekofyear": pd.Index(np.arange(1, 54)),
    "monthofyear": _ordered([name[:3] for name in MONTHS]),
}
_SERIALS: dict[str | None, tuple[Any, str]] = {
    "unix": ("s", "unix"),
    "unix-ms": ("ms", "unix"),
    "excel": ("D", "1899-12-30"),
}

_LONG_GAP = 500

_ISO = r"\d{4}([-/]\d\d?([-/]\d\d?([T ]\d.*)?)?|[01]\d[0-3]\d([T ]\d.*)?)"
_CLOCK = r"\d\d?:\d\d[:.\d]*( [AaPp][Mm])?"
_TIME_ALONE = "time"
_ZONE = r"(:\d\d(?:\.\d+)?) ?(?:Z|UTC|[+-]\d\d(?::?\d\d)?)$"
_DAYS = (
    *("%d/%m/%Y", "%m/%d/%Y", "%d-%m-%Y", "%m-%d-%Y", "%d.%m.%Y", "%Y.%m.%d", "%m/%Y"),
    *("%d %b %Y", "%d %B %Y", "%d-%b-%Y", "%d%b%Y", "%b %d, %Y", "%B %d, %Y", "%b %Y", "%B %Y"),
    *("%d/%m/%y", "%m/%d/%y", "%d.%m.%y", "%d-%b-%y"),
)
_TIMES = ("%H:%M", "%H:%M:%S", "%H:%M:%S.%f", "%I:%M %p", "%I:%M:%S %p")


def date_readings(texts: pd.Index, date_format: str | None = None) -> dict[str, pd.DatetimeIndex]:
    """Return the dates in each format that fits the first text, with NaT where it fails another.

    Times are taken as written, whatever zone follows them.
    """
    if date_format in _SERIALS:
        unit, origin = _SERIALS[date_format]
        serials = pd.to_numeric(texts.to_numpy(), errors="coerce")
        dates = pd.to_datetime(serials, unit=unit, origin=origin, errors="coerce")
        return {str(date_format): dates.round("ms")}
    if "%z" not in (date_format or "") and texts.str.contains(r":.*[Z+C-]").any():
        texts = texts.str.replace(_ZONE, r"\1", regex=True)
    if date_format:
        return {date_format: _parsed(texts, date_format)}
    if re.fullmatch(_ISO, texts[0]):
        is_iso = texts.str.fullmatch(_ISO)  # pandas would also take "today", and a bare number for a year.
        dated = texts if is_iso.all() else texts.where(is_iso)
        return {"ISO8601": pd.to_datetime(dated, format="ISO8601", errors="coerce", cache=False)}
    if re.fullmatch(_CLOCK, texts[0]):
        return {_TIME_ALONE: _parsed("2000 " + texts, "%Y")}
    return {day: _parsed(texts, day) for day in _day_formats(texts[0])}


def _parsed(texts: pd.Index, form: str) -> pd.DatetimeIndex:
    """Parse dates that may have times after them, in several forms: spreadsheets leave out midnight."""
    dates = (
        pd.to_datetime(texts, format=form, errors="coerce").tz_localize(None).to_numpy("M8[us]", copy=True)
    )
    for time in () if re.search("%[HIMSfp]", form) else _TIMES:
        missing = np.isnat(dates)
        dates[missing] = pd.to_datetime(texts[missing], format=f"{form} {time}", errors="coerce")
    return pd.DatetimeIndex(dates)


def _day_formats(text: str) -> list[str]:
    day = re.sub(r" \d\d?:\d\d.*", "", text)
    return [form for form in _DAYS if _fits(day, form)] if re.search(r"\d\d$", day) else []


def _fits(text: str, form: str) -> bool:
    try:
        datetime.strptime(text, form)
    except ValueError:
        return False
    return True


def to_dates(labels: pd.Index, name: str, date_bin: str, date_format: str | None) -> pd.DatetimeIndex:
    """Return distinct labels as local times, or raise a ValueError that shows one that is not a date."""
    if isinstance(labels, pd.DatetimeIndex):
        return labels.tz_localize(None)
    if labels.empty:
        return pd.DatetimeIndex([])
    texts = labels.astype("str").str.removesuffix(".0")
    readings = date_readings(texts, date_format)
    # A model's format is kept for new data, in which a workbook or a database may hold proper dates.
    if all(dates.isna().all() for dates in readings.values()) and texts.str.match(r"\d{4}-").all():
        readings = date_readings(texts)
    if date_bin != "hour":
        readings.pop(_TIME_ALONE, None)
    complete = {form: dates for form, dates in readings.items() if not dates.hasnans}
    if not complete:
        failures = min((dates.isna() for dates in readings.values()), key=np.sum, default=texts.notna())
        raise ValueError(
            f"{name} has {texts[failures][0][:60]!r}, which is not a date in the column's format. "
            "Correct it, or give date_format: such as '%d/%m/%Y', or 'unix', 'unix-ms' or 'excel'."
        )
    (form, dates), *others = complete.items()
    for other_form, other in others:
        if not dates.equals(other):
            raise ValueError(
                f"{name} has {texts[dates != other][0]!r}, and no date that shows whether the day or "
                f"the month comes first. Give date_format: {form!r} or {other_form!r}."
            )
    return dates


def binned(dates: pd.DatetimeIndex, date_bin: str) -> pd.Index:
    """Return the label of each date's bin: the start of its period, or its place in the cycle."""
    if date_bin in _PERIODS:
        return _starts(dates.to_period(_PERIODS[date_bin]))
    if date_bin == "weekofyear":
        return pd.Index(dates.isocalendar()["week"].to_numpy(np.int64))
    places = {
        "hour": lambda: dates.hour,
        "weekday": lambda: dates.day_of_week,
        "dayofmonth": lambda: dates.day - 1,
        "dayofyear": lambda: dates.day_of_year - 1,
        "monthofyear": lambda: dates.month - 1,
    }
    return _CYCLES[date_bin].take(places[date_bin]().to_numpy())


def all_bins(seen: pd.Index, mode: Mode) -> pd.Index:
    """Return a whole cycle, or every period from the first that was seen to the last."""
    if mode.date_bin in _CYCLES:
        return _CYCLES[mode.date_bin]
    if seen.empty:
        return seen
    first, last = (pd.Period(date, _PERIODS[str(mode.date_bin)]) for date in (seen.min(), seen.max()))
    if last.ordinal - first.ordinal >= MOST_PERIODS:
        raise ValueError(
            f"{mode.spec} runs from {first} to {last}, which is over the limit of {MOST_PERIODS:,} periods. "
            "Correct any stray date, or take longer bins."
        )
    periods = _starts(pd.period_range(first, last))
    places = np.sort(periods.get_indexer(seen))
    if (gaps := np.diff(places)).max(initial=0) > max(_LONG_GAP, len(periods) / 2):
        ends = periods[places[gaps.argmax() :][:2]].astype("str")
        message = "%s has %s periods, and most lie empty between %s and %s. Is one of those a stray date?"
        logger.warning(message, mode.spec, f"{len(periods):,}", *ends)
    return periods


def _starts(periods: pd.PeriodIndex) -> pd.DatetimeIndex:
    return pd.DatetimeIndex(periods.to_timestamp().to_numpy("M8[us]"))
