"""What the modes of a tensor mean, given how its table was read, and the labels of several readings."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from swiftdask.io.released import current_options
from swiftdask.io.tables import dates
from swiftdask.io.tables.labels import (
    Coded,
    cast,
    common_type,
    natural_order,
    refuse_respelling,
    spelling,
    telling_labels,
    without_zero_decimals,
)
from swiftdask.io.tables.options import CALENDAR_BINS, Mode, ReadOptions
from swiftdask.tensor.labels import as_text, listing, plain

LARGEST_COUNTED_PERIOD = 99_999
"""Larger numbers are dates, as 202401 is, and the numbers between two of them are not all periods."""


def mode_as_read(name: str, attrs: Mapping[str, Any]) -> Mode:
    """Return a mode with the bin of its dates, if it has one."""
    modes = ReadOptions.of(modes=attrs.get("read", {}).get("modes")).table_modes
    return next((mode for mode in modes if mode.name == name), Mode(name, name, None))


def is_time(name: str, attrs: Mapping[str, Any]) -> bool:
    """Say whether spans, an origin or a window lay along a mode."""
    return attrs.get("time") == name or is_from_origin(name, attrs)


def is_from_origin(name: str, attrs: Mapping[str, Any]) -> bool:
    """Say whether a mode's labels are periods that are counted from each sample's origin."""
    has_origin = "origin" in attrs.get("side_tables", ())
    return has_origin and ReadOptions.of(**current_options(attrs["read"])).time_mode.name == name


def in_one_type(indexes: Sequence[pd.Index]) -> list[pd.Index]:
    """Return sets of labels in a type that holds them all, as the files of one table would get."""
    if len({index.dtype for index in indexes}) > 1 or indexes[0].dtype in ("object", "category"):
        indexes = list(map(_as_read, indexes))
    if any(index.dtype.kind in "iu" and len(index) for index in indexes):
        indexes = list(map(_as_integers, indexes))
    like = common_type([telling_labels(index) for index in indexes])
    for typed in (index for index in indexes if index.dtype.kind in "fM" and len(index)):
        for texts in (index for index in indexes if index.dtype == "str"):
            refuse_respelling(texts, typed)
    return [cast(Coded.each(index), like).labels for index in indexes]


def _as_integers(labels: pd.Index) -> pd.Index:
    """Spell text such as ``101.0`` as another table's integers are spelt."""
    whole = without_zero_decimals(labels)
    if not whole.is_unique:
        raise ValueError(
            f"The labels {listing(labels[whole.duplicated(keep=False)])} are one number, and another table "
            "has integers. Give every table's labels as text."
        )
    return whole


def _as_read(labels: pd.Index) -> pd.Index:
    """Return any labels in one of the types that a table's have."""
    if getattr(labels, "ordered", False):
        return labels
    labels = plain(labels)
    if labels.dtype.kind in "iu" and labels.dtype != np.uint64:
        return labels.astype(np.int64)
    return as_text(labels) if labels.dtype == object else labels


def labels_of_all(indexes: Sequence[pd.Index], name: str, attrs: Mapping[str, Any]) -> pd.Index:
    """Return the labels that a mode would have in one reading of several tensors' tables.

    They are in their natural order, and include the periods that lie between those of the tensors.

    Examples
    --------
    >>> labels_of_all([pd.Index(["9", "10"]), pd.Index([2, 9])], "week", {}).tolist()
    ['2', '9', '10']
    """
    mode = mode_as_read(name, attrs)
    labels = Coded.joined(list(map(Coded.each, in_one_type(indexes)))).labels
    if mode.date_bin in CALENDAR_BINS and isinstance(labels, pd.DatetimeIndex):
        labels = dates.all_bins(labels, mode)
    elif is_time(name, attrs):
        labels = with_numbers_between(labels)
    date_format = ReadOptions.of(date_format=attrs.get("read", {}).get("date_format")).format_of(mode.column)
    return natural_order(labels, spelling(labels, date_format)).rename(name)


def with_numbers_between(periods: pd.Index) -> pd.Index:
    """Return periods that are whole numbers with all those between them, and any others as they are."""
    is_whole = len(periods) and periods.astype("str").str.fullmatch(r"0|-?[1-9]\d{0,8}").all()
    if not is_whole or np.abs(numbers := periods.astype(np.int64)).max() > LARGEST_COUNTED_PERIOD:
        return periods
    return pd.Index(np.arange(numbers.min(), numbers.max() + 1)).astype(periods.dtype)
