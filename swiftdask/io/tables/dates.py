"""Text as dates, and dates in bins."""

import logging
import re
from collections.abc import Callable
from datetime import date
from typing import Any

import numpy as np
import pandas as pd

from swiftdask.io.tables.options import Mode, check_limit
from swiftdask.io.tables.zones import on_clock, split_zones, zone
from swiftdask.native.arrays import Array, Floats

logger = logging.getLogger(__name__)

WEEKDAYS = ("Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday")
MONTHS = (
    *("January", "February", "March", "April", "May", "June"),
    *("July", "August", "September", "October", "November", "December"),
)
CYCLES: dict[str | None, pd.Index] = {
    "hour": pd.Index(np.arange(24)),
    "dayofmonth": pd.Index(np.arange(1, 32)),
    "dayofyear": pd.Index(np.arange(1, 367)),
    "weekofyear": pd.Index(np.arange(1, 54)),
    **{
        date_bin: pd.CategoricalIndex(short := [name[:3] for name in names], short, ordered=True)
        for date_bin, names in [("weekday", WEEKDAYS), ("monthofyear", MONTHS)]
    },
}
INSTANT = pd.Timedelta(10, "us")
"""How long an instant lasts: just enough to tell its start from its end as positions."""
CLOCK = r"\d\d?:\d\d[:.\d]*( [AaPp][Mm])?"
ISO = r"\d{4}([-/]\d\d?([-/]\d\d?([T ]\d.*)?)?|[01]\d[0-3]\d([T ]\d.*)?)"

_ISO_DAY = r"\d{4}([-/]\d\d?([-/]\d\d?)?|[01]\d[0-3]\d)"
_PERIODS = {"datehour": "h", "day": "D", "week": "W-SUN", "month": "M", "quarter": "Q", "year": "Y"}
_SERIALS: dict[str | None, tuple[Any, str]] = {
    "unix": ("s", "unix"),
    "unix-ms": ("ms", "unix"),
    "excel": ("D", "1899-12-30"),
}
# Timetables write 25:30 for half past one in the night after the day of service.
_PAST_MIDNIGHT = r"^(.*[T ]|)(2[4-9]|3\d|4[0-7])(:\d\d[:.\d]*)$"
_MONTH = r"\d{4}[-/]\d\d?|\d\d?/\d{4}|[A-Za-z]+ \d{4}"
_YEAR = r"[12]\d{3}"
_PERIOD_LENGTHS = {"week": 7, "quarter": 3, "year": 12}
_MONTHLY = ("month", "quarter", "year")
_DAYS = (
    *("%d/%m/%Y", "%m/%d/%Y", "%d-%m-%Y", "%m-%d-%Y", "%d.%m.%Y", "%Y.%m.%d", "%m/%Y"),
    *("%d %b %Y", "%d %B %Y", "%d-%b-%Y", "%d%b%Y", "%b %d, %Y", "%B %d, %Y", "%b %Y", "%B %Y"),
    *("%d/%m/%y", "%m/%d/%y", "%d.%m.%y", "%d-%b-%y", "%d%b%y"),
    "%a, %d %b %Y",
)
_TIMES = (" %H:%M", " %H:%M:%S", " %H:%M:%S.%f", " %I:%M %p", " %I:%M:%S %p", ":%H:%M:%S")


def telling_days(texts: pd.Index) -> pd.Index:
    """Return the distinct days of the texts that need a format: those that may be dates, but not ISO's."""
    texts = texts[texts.str.contains(r"[-/. ]|^\d\d?[A-Za-z]{3}")]  # This soon rules out most identifiers.
    texts = texts[~texts.str.fullmatch(ISO)]
    days = texts.str.replace(r"(^| )\d\d?:\d\d.*|(:\d\d){3}$", "", regex=True).unique()
    return days[days.str.fullmatch(r"((\w+|[A-Za-z]{3},)[-/. ].*|\d\d?[A-Za-z]{3}\d*)\d\d")]


def day_formats(days: pd.Index) -> dict[str, pd.DatetimeIndex]:
    """Return the formats that fit the most of `telling_days`, each with its reading of them."""
    head = days[:20]
    firsts = {form: pd.to_datetime(head, format=form, errors="coerce") for form in _DAYS if len(head)}
    forms = [form for form, dates in firsts.items() if dates.notna().any()]
    readings = {form: pd.to_datetime(days, format=form, errors="coerce") for form in forms}
    failures = {form: np.count_nonzero(dates.isna()) for form, dates in readings.items()}
    return {form: dates for form, dates in readings.items() if failures[form] == min(failures.values())}


def settle_format(days: pd.Index, name: str) -> str | None:
    """Return the format that `telling_days` show, or None if they need none or any that fits would do."""
    if not (readings := day_formats(days)):
        return None
    (form, dates), *others = readings.items()
    for other_form, other in others:
        if not dates.equals(other):
            raise ValueError(
                f"{name} has {days[dates.asi8 != other.asi8][0]!r}, and no date that shows whether the day "
                f"or the month comes first. Give date_format (--date-format): {form!r} or {other_form!r}."
            )
    return None if others else form


def date_texts(labels: pd.Index) -> pd.Index:
    """Return labels that are not typed as dates, such as the number 20240131, as text."""
    is_typed = isinstance(labels, pd.DatetimeIndex | pd.PeriodIndex)
    texts = (labels[:0] if is_typed else labels).astype("str").str.strip()
    return texts.str.removesuffix(".0") if texts.str.endswith(".0").any() else texts


def with_years_as_days(labels: pd.Index) -> pd.Index:
    """Write each year of four digits as its first day, for callers that know such digits to be a year."""
    texts = date_texts(labels)
    is_year = texts.str.fullmatch(_YEAR)
    return texts.where(~is_year, texts + "-01-01") if is_year.any() else labels


def to_dates(
    labels: pd.Index,
    form: str | None,
    first_year: int | None = None,
    clock: str | None = None,
    *,
    or_times: bool = False,
) -> pd.DatetimeIndex:
    """Return labels as times without a zone, with NaT for those that are none.

    Those that state a zone are moved to the zone `clock`, if one is given. ISO dates are read whatever the
    format is, for a workbook or a database may hold proper dates. With `or_times`, a time needs no date.
    """
    if isinstance(labels, pd.PeriodIndex):
        return labels.to_timestamp()
    if isinstance(labels, pd.TimedeltaIndex) and or_times:
        return pd.Timestamp("2000-01-01") + labels
    if isinstance(labels, pd.DatetimeIndex):
        return (labels.tz_convert(zone(clock)) if labels.tz and clock else labels).tz_localize(None)
    texts, zones = split_zones(date_texts(labels))
    dates = np.full(len(texts), "NaT", "M8[us]")
    if form in _SERIALS:
        unit, origin = _SERIALS[form]
        serials = pd.to_numeric(texts.to_numpy(), errors="coerce")
        times = pd.to_datetime(serials, unit=unit, origin=origin, errors="coerce", utc=origin == "unix")
        dates[:] = to_dates(times.round("ms"), None, clock=clock)
    _parse(dates, texts, form, first_year, or_times=or_times)
    if (is_unread := np.isnat(dates)).any() and (
        is_late := is_unread & texts.str.fullmatch(_PAST_MIDNIGHT)
    ).any():
        day, hour, rest = (
            part for _, part in pd.DataFrame(texts[is_late].str.extract(_PAST_MIDNIGHT)).items()
        )
        earlier, late = day + (hour.astype(int) - 24).astype("str").str.zfill(2) + rest, dates[is_late]
        _parse(late, pd.Index(earlier), form, first_year, or_times=or_times)
        dates[is_late] = late + np.timedelta64(1, "D")
    return pd.DatetimeIndex(on_clock(dates, zones, clock) if clock and zones is not None else dates)


def _parse(
    dates: Array, texts: pd.Index, form: str | None, first_year: int | None, *, or_times: bool
) -> None:
    """Fill in the missing dates from texts that state no zone."""
    if form and form not in _SERIALS:
        _fill(dates, texts, re.sub(r" ?(%[zZ]|(?<=%[MSfp]) ?(Z|UTC|GMT)$)", "", form), first_year)
    # pandas would also take "today", a bare number for a year, and a zone that `split_zones` does not know.
    is_iso = np.isnat(dates) & texts.str.fullmatch(
        (r"\d{4}-\d\d-\d\d" if form else _ISO_DAY) + r"([T ]\d[\d:.,]*)?"
    )
    if not (form or "").startswith("%Y-%d"):
        dates[is_iso] = pd.to_datetime(texts[is_iso], format="ISO8601", errors="coerce", cache=False)
    if form is None and np.isnat(dates).any():
        _fill(dates, texts, next(iter(day_formats(telling_days(texts))), ""), first_year)
    if or_times and np.isnat(dates).any():
        _fill(dates, "2000 " + texts, "%Y", first_year)


def _fill(dates: Array, texts: pd.Index, form: str, first_year: int | None) -> None:
    """Parse the missing dates, which may have times in several forms: spreadsheets leave out midnight."""
    missing, times = np.isnat(dates), () if re.search("%[HIMSfp]", form) else _TIMES
    for whole in [form, *(form + time for time in times)] if form else ():
        if (left := np.isnat(dates)).any():
            dates[left] = pd.to_datetime(texts[left], format=whole, errors="coerce").tz_localize(None)
    if "%y" in form and (read := missing & ~np.isnat(dates)).any():
        months = dates[read].astype("M8[M]")
        years = months.astype(np.int64) // 12 + 1970
        if first_year is not None:
            centuries = (years - first_year) // 100
            dates[read] = (months - 1200 * centuries) + (dates[read] - months)
        elif years.max() > date.today().year + 10:
            latest = texts[read][int(years.argmax())]
            raise ValueError(
                f"The year of {latest!r} may be {years.max()} or {years.max() - 100}. "
                "Give the earliest that years of two digits can be, such as first_year=1930 (--first-year)."
            )


def binned(dates: pd.DatetimeIndex, date_bin: str) -> pd.Index:
    """Return the label of each date's bin: the start of its period, or its place in the cycle."""
    if date_bin in _PERIODS:
        return _starts(dates.to_period(_PERIODS[date_bin]))
    places: dict[str, Callable[[], Any]] = {
        "hour": lambda: dates.hour,
        "weekday": lambda: dates.day_of_week,
        "dayofmonth": lambda: dates.day - 1,
        "dayofyear": lambda: dates.day_of_year - 1,
        "weekofyear": lambda: dates.isocalendar()["week"] - 1,
        "monthofyear": lambda: dates.month - 1,
    }
    return CYCLES[date_bin].take(places[date_bin]().to_numpy(np.int64))


def periods_since(times: Array, origins: Array, date_bin: str) -> Array:
    """Return the number of whole periods from each origin to its time, rounded down.

    Examples
    --------
    >>> times = np.array(["2024-02-14", "2024-02-15", "2024-03-14", "2024-03-15"], "M8[us]")
    >>> periods_since(times, np.array(["2024-03-15"], "M8[us]"), "month")
    array([-2, -1, -1,  0])
    """
    unit = "M8[h]" if date_bin == "datehour" else "M8[D]"
    times, origins = times.astype(unit), origins.astype(unit)
    if date_bin in _MONTHLY:
        month, first = times.astype("M8[M]"), origins.astype("M8[M]")
        # A new period starts on the origin's day of the month, or on the last day of a shorter month.
        turn = np.minimum(month + (origins - first), (month + 1).astype(unit) - 1)
        elapsed = (month - first).astype(np.int64) - (times < turn)
    else:
        elapsed = (times - origins).astype(np.int64)
    return elapsed // _PERIOD_LENGTHS.get(date_bin, 1)


def period_starts(periods: Array, origins: Array, date_bin: str) -> Array:
    """Return the times at which periods start, given their numbers as `periods_since` counts them."""
    steps = periods * _PERIOD_LENGTHS.get(date_bin, 1)
    origins = origins.astype("M8[h]" if date_bin == "datehour" else "M8[D]")
    if date_bin not in _MONTHLY:
        return (origins + steps).astype("M8[us]")
    first = origins.astype("M8[M]")
    last_day = (first + steps + 1).astype("M8[D]") - 1
    return np.minimum(first + steps + (origins - first), last_day).astype("M8[us]")


def positions_since(times: Array, origins: Array, date_bin: str) -> Floats:
    """Return `periods_since` plus the fraction of its period that has passed at each time.

    Examples
    --------
    >>> positions_since(np.array(["2023-02-08"], "M8[us]"), np.array(["2023-01-01"], "M8[us]"), "month")
    array([1.25])
    """
    periods = periods_since(times, origins, date_bin)
    start, stop = (period_starts(periods + step, origins, date_bin) for step in (0, 1))
    return periods + (times - start) / (stop - start)


def stops_of(labels: pd.Index, times: pd.DatetimeIndex, form: str | None, is_day: Array) -> pd.DatetimeIndex:
    """Return the first time after each label, which may name a year, a month, a day or an instant."""
    if isinstance(labels, pd.PeriodIndex):
        return (labels + 1).to_timestamp()
    stops = (times + pd.Timedelta(days=1)).where(is_day, times + INSTANT)
    if isinstance(labels, pd.DatetimeIndex) or form in _SERIALS:
        return stops
    texts, months = date_texts(labels), np.zeros(len(labels), np.int64)
    if form and not re.search("%[dejUWVxcDF]", form):  # The format has no day, though an ISO date does.
        months[~texts.str.match(r"\d{4}-\d\d-\d\d")] = 1 if re.search("%[mbB]", form) else 12
    if not form:
        months[texts.str.fullmatch(_YEAR)] = 12
    months[texts.str.fullmatch(_MONTH)] = 1
    return stops.where(months == 0, pd.DatetimeIndex((times.to_numpy("M8[M]") + months).astype("M8[us]")))


def all_bins(seen: pd.Index, mode: Mode) -> pd.Index:
    """Return a whole cycle, or every period from the first that was seen to the last."""
    if mode.date_bin in CYCLES or seen.empty:
        return CYCLES.get(mode.date_bin, seen)
    first, last = (pd.Period(time, _PERIODS[str(mode.date_bin)]) for time in (seen.min(), seen.max()))
    remedy = "Correct any stray date, or take longer bins."
    check_limit(last.ordinal - first.ordinal + 1, "periods", f"{mode.spec}, from {first} to {last},", remedy)
    periods = _starts(pd.period_range(first, last))
    places = np.sort(periods.get_indexer(seen))
    # A placeholder date leaves one long run of empty periods. A window's ends, which are not the starts of
    # periods, are not found among them and get no warning.
    if places[0] >= 0 and (gaps := np.diff(places)).max(initial=0) > max(500, len(periods) / 2):
        ends = periods[places[gaps.argmax() :][:2]].astype("str")
        message = "%s has %s periods, and most lie empty between %s and %s. Is one of those a stray date?"
        logger.warning(message, mode.spec, f"{len(periods):,}", *ends)
    return periods


def _starts(periods: pd.PeriodIndex) -> pd.DatetimeIndex:
    return pd.DatetimeIndex(periods.to_timestamp().to_numpy("M8[us]"))
