"""The time zones that tables state, and the one clock by which their times are compared."""

from collections.abc import Mapping, Set
from datetime import timedelta, timezone, tzinfo
from typing import Any, NamedTuple
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd

from swiftdask.io.tables.options import ReadOptions
from swiftdask.native.arrays import Array

NO_ZONE = ""

_TIME = r"(?:T\d\d(?:\d\d){0,2}|\d:\d\d(?::\d\d)?)(?:[.,]\d+)?(?: ?[AaPp][Mm])?"
_OFFSET = r"(?:UTC|GMT)?[+-]\d\d?(?::?\d\d)?"
_NAME = r"[Zz]|UTC|GMT|[CEMW]ET|[EHM]ST|[A-Z][A-Za-z]+/[\w/+-]+"
# After an offset, Java writes its zone in brackets and R its abbreviation. Some logs put the year last.
_STATED = rf"^(.*{_TIME}) ?({_OFFSET}|{_NAME})(?:\[[\w/+-]+\]| \(?[A-Z]{{3,4}}\)?)?( \d{{4}})?$"


def split_zones(texts: pd.Index) -> tuple[pd.Index, pd.Index | None]:
    """Return times without the zones that they state, and those zones, or None if none states any.

    Examples
    --------
    >>> [part.tolist() for part in split_zones(pd.Index(["20240131T0930Z", "2024-01-31 9:30 PM -0500"]))]
    [['20240131T0930', '2024-01-31 9:30 PM'], ['UTC', '-05:00']]
    """
    if not texts.str.contains(r"(?::\d\d|T\d).*[ZzCT/+-]").any():
        return texts, None
    written = texts.str.replace(_STATED, r"\2", regex=True).where(texts.str.fullmatch(_STATED), NO_ZONE)
    codes, distinct = pd.factorize(written)
    return texts.str.replace(_STATED, r"\1\3", regex=True), pd.Index(list(map(_named, distinct))).take(codes)


def stated_zones(labels: pd.Index, form: str | None) -> set[str]:
    """Return the zones of a column's times, with `NO_ZONE` if some state none."""
    if labels.empty:
        return set()
    if isinstance(labels, pd.DatetimeIndex):
        return {NO_ZONE if labels.tz is None else _named(str(labels.tz))}
    if form in ("unix", "unix-ms"):
        return {"UTC"}
    zones = split_zones(labels.str.strip())[1] if labels.dtype == "str" else None
    return {NO_ZONE} if zones is None else set(zones.unique())


def on_clock(times: Array, zones: pd.Index, clock: str) -> Array:
    """Return the times of several zones as one zone's clock shows them. Those without a zone stay."""
    shown = times.copy()
    for name in set(zones.unique()) - {NO_ZONE}:
        rows = np.asarray(zones == name)
        own = pd.DatetimeIndex(times[rows]).tz_localize(
            zone(name), ambiguous=False, nonexistent="shift_forward"
        )
        shown[rows] = own.tz_convert(zone(clock)).tz_localize(None)
    return shown


class StatedZones(NamedTuple):
    """The zones that the data state, and those of the origins, the spans and the window."""

    data: Set[str] = frozenset({NO_ZONE})
    others: Set[str] = frozenset()

    @classmethod
    def from_attrs(cls, attrs: Mapping[str, Any]) -> "StatedZones":
        """Return those that a tensor's attributes record."""
        return cls(**{name: set(zones) for name, zones in attrs.get("zones", {}).items()})

    def as_attrs(self) -> dict[str, Any]:
        """Return them as a tensor's attributes, by which an append is checked, if any zone is stated."""
        if (self.data | self.others) <= {NO_ZONE}:
            return {}
        return {"zones": {"data": sorted(self.data), "others": sorted(self.others)}}

    def clock(self, options: ReadOptions, *, has_origin: bool) -> str | None:
        """Return the zone in which to compare all the times, or None to take each as it is written."""
        data, others = self
        if options.literal_times or not (others - {NO_ZONE}) or not data:
            return options.timezone
        if has_origin and options.time_mode.date_bin == "datehour" and NO_ZONE not in data | others:
            # A clock that never changes counts the hours that pass.
            return _named(pd.Timestamp("2001-01-01", tz=zone(options.timezone or min(data))).strftime("%z"))
        if options.timezone or (len(data) == 1 and NO_ZONE not in data):
            return options.timezone or min(data)
        own = "state several time zones"
        if NO_ZONE in data:
            own = "state no time zone" if len(data) == 1 else "do not all state a time zone"
        raise ValueError(
            f"The data's times {own}, but those of the origin, the spans or the window are in "
            f"{min(others - {NO_ZONE})}. Give the data's zone as timezone (--timezone)."
        )


def zone(name: str) -> tzinfo:
    """Return the zone of a name such as ``Asia/Tokyo``, or of an offset such as ``+09:00``."""
    if name[0] in "+-":
        return timezone(int(name[0] + "1") * timedelta(hours=int(name[1:3]), minutes=int(name[4:])))
    try:
        return ZoneInfo(name)
    except (KeyError, ValueError, OSError):
        raise ValueError(
            f"A time states the zone {name!r}, which is unknown. Write its offset instead."
        ) from None


def _named(written: str) -> str:
    """Spell a zone in one way."""
    offset = written.removeprefix("UTC").removeprefix("GMT")
    if written == NO_ZONE or offset[:1] not in ("+", "-", "Z", "z", ""):
        return written
    digits = offset[1:].replace(":", "")
    digits = digits.zfill(2) + "00" if len(digits) <= 2 else digits.zfill(4)
    return "UTC" if digits == "0000" else f"{offset[0]}{digits[:2]}:{digits[2:]}"
