"""A column's distinct labels, and their order in a mode."""

import logging
import re
from collections.abc import Sequence
from contextlib import suppress
from itertools import product

import numpy as np
import pandas as pd
import pyarrow as pa

from swiftdask.io.tables.dates import MONTHS, WEEKDAYS, all_bins, binned, date_readings, to_dates
from swiftdask.io.tables.options import Mode, ReadOptions
from swiftdask.native.arrays import Array, Indices
from swiftdask.tensor.labels import comparable, locate, locate_exactly

logger = logging.getLogger(__name__)

_NUMBER = r"[+-]?([0-9]+([.,][0-9]*)?|\.[0-9]+)([eE][+-]?[0-9]{1,2})?"
_BAND = r"[0-9]{1,3} ?[-–] ?[0-9]{1,3}|[0-9]{1,3}\+|[<>]=? ?[0-9]{1,3}"
_NAMED_CYCLES = [
    {spelling.lower(): place for place, name in enumerate(names) for spelling in (name, name[:3])}
    for names in (WEEKDAYS, MONTHS)
]


def encode(column: pd.Series, mode: Mode, date_format: str | None) -> tuple[Indices, pd.Index]:
    """Return each row's position among the column's distinct labels, or -1 if it is empty, and the labels."""
    name = f"{column.attrs.get('source', 'The DataFrame')}, column {mode.column!r},"
    try:
        codes, found = _factorized(column)
    except (TypeError, NotImplementedError):
        raise ValueError(f"{name} holds lists or records. Give each label a row of its own.") from None
    labels = _plain(found, is_binned=bool(mode.date_bin))
    empty = np.asarray(labels.isna())
    if labels.dtype in ("str", "category"):
        empty = empty | (labels.astype("str").str.strip() == "")
    if not (mode.date_bin or empty.any() or found.dtype == object):
        return codes.astype(np.int32), labels
    labels, merged = labels[~empty], np.full(len(labels) + 1, -1, dtype=np.int32)
    if mode.date_bin:
        labels = binned(to_dates(labels, name, mode.date_bin, date_format), mode.date_bin)
    merged[np.flatnonzero(~empty)], labels = pd.factorize(labels)
    return merged[codes], labels


def _factorized(column: pd.Series) -> tuple[Array, pd.Index]:
    if isinstance(column.dtype, pd.ArrowDtype) and pa.types.is_dictionary(column.dtype.pyarrow_dtype):
        # pandas would encode the labels once more, through Python objects.
        coded = pa.chunked_array(pa.array(column.array)).combine_chunks()
        return coded.indices.fill_null(-1).to_numpy(), pd.Index(
            pd.arrays.ArrowExtensionArray(coded.dictionary)
        )
    return pd.factorize(column)


def _plain(labels: pd.Index, *, is_binned: bool) -> pd.Index:
    """Return labels as text, numbers or dates in pandas' default types, which every store can hold."""
    if isinstance(labels.dtype, pd.ArrowDtype):
        labels = pd.Index(pa.array(labels.array).to_pandas(date_as_object=False))
    if isinstance(labels, pd.CategoricalIndex):
        if labels.ordered and not is_binned:
            return labels
        labels = labels.categories.take(labels.codes)
    if (
        labels.dtype.kind == "f" and getattr(labels.dtype, "itemsize", 8) < 8
    ):  # As float64, 0.1 would be 0.10000000149.
        return pd.Index(labels.to_numpy(np.float32).astype(str).astype(np.float64))
    if isinstance(labels, pd.PeriodIndex) and is_binned:
        labels = labels.to_timestamp()
    if labels.dtype.kind == "m":
        return labels
    if labels.inferred_type == "bytes":
        raw: Array = np.asarray(labels)
        texts: list[str] = [label and label.decode(errors="backslashreplace") for label in raw]
        return pd.Index(texts)
    if labels.dtype.kind in "iufb":
        kind = labels.dtype.kind
        narrow = kind == "i" or (kind == "u" and labels.to_numpy().max(initial=0) < 2**63)
        return pd.Index(labels.to_numpy(np.int64 if narrow else getattr(labels.dtype, "numpy_dtype", None)))
    if labels.dtype.kind == "M" or labels.inferred_type in ("date", "datetime"):
        with suppress(ValueError):  # Times in several zones, or in nanoseconds, stay apart as text.
            times = pd.DatetimeIndex(labels)
            if is_binned or not (times.nanosecond > 0).any():
                return times.as_unit("us")
    if labels.dtype == object and labels.inferred_type in ("integer", "floating", "boolean"):
        inferred = labels.infer_objects()
        return inferred if inferred.dtype != object else labels.astype("str")
    return labels.astype("str")


def added_counts(counts: Sequence[pd.Series]) -> pd.Series:
    """Return the number of rows of each label, given those in several parts of a table."""
    counts = [part for part in counts if len(part)] or [pd.Series([], pd.Index([], dtype="str"), np.int64)]
    if len(counts) == 1:
        return counts[0]
    _check_spelling([part.index for part in counts])
    first, *others = comparable([part.index for part in counts])
    stacked = pd.Series(np.concatenate(counts), first.append(others))
    return stacked.groupby(level=0, sort=False, observed=True).sum()


def _check_spelling(parts: Sequence[pd.Index]) -> None:
    """Refuse floats and dates that other parts spell in another way: as text, each would be two labels."""
    texts = [part for part in parts if part.dtype == "str"]
    for typed, text in product([part for part in parts if part.dtype.kind in "fM"], texts):
        found = locate(text, typed)
        if (differs := found != locate_exactly(text, typed)).any():
            raise ValueError(
                f"One table has the text {text[differs][0]!r}, where another has the number or date "
                f"{typed[found[differs][0]]}. Save them in one format, or bin the dates."
            )


def mode_labels(mode: Mode, counts: Sequence[pd.Series], options: ReadOptions) -> pd.Index:
    """Return a mode's labels in order, given the number of rows of each label in each part of the table."""
    total = added_counts(counts)
    if mode.date_bin:
        return all_bins(total.index, mode).rename(mode.name)
    least = options.least_rows()[mode]
    if (rare := total < least).any():
        message = "Left out %s labels of %s that are in fewer than %d rows each, and %s rows in all."
        logger.info(message, f"{rare.sum():,}", mode.name, least, f"{total[rare].sum():,}")
    return natural_order(total.index[~rare], options.date_format).rename(mode.name)


def natural_order(labels: pd.Index, date_format: str | None = None) -> pd.Index:
    """Sort labels. Text that spells numbers or dates sorts as they do, ahead of other text.

    >>> natural_order(pd.Index(["NA", "10", "9", "250.00", "007", "250.0"])).tolist()
    ['007', '9', '10', '250.0', '250.00', 'NA']
    """
    labels = labels.sort_values()
    if labels.dtype != "str" or labels.empty:
        return labels
    return labels.take(np.argsort(_sort_keys(labels, date_format), kind="stable"))


def _sort_keys(texts: pd.Index, date_format: str | None) -> Array:
    """Return what sorted text stands for, with NaN or NaT, which sort last, where it is only text."""
    is_number = texts.str.fullmatch(_NUMBER)
    if is_number.any():
        numbers = np.full(len(texts), np.nan)
        numbers[is_number] = pa.array(texts[is_number].str.replace(",", ".").array).cast(pa.float64())
        return numbers
    if re.fullmatch(_BAND, texts[0]) and texts.str.fullmatch(_BAND).all():
        starts = texts.str.extract(r"([0-9]+)", expand=False).astype(np.float64)
        return np.asarray(starts - texts.str.startswith("<"))
    for places in _NAMED_CYCLES:
        if len(texts) <= len(places) and all(text.lower() in places for text in texts):
            return np.array([places[text.lower()] for text in texts])
    readings = {} if not date_format else date_readings(texts, date_format)
    if all(dates.isna().all() for dates in readings.values()):
        readings = date_readings(texts)
    best = min(readings.values(), key=_failures, default=None)
    if best is None:
        return np.zeros(len(texts))
    for dates in readings.values():
        if _failures(dates) == _failures(best) and (dates.argsort() != best.argsort()).any():
            message = "Dates such as %r are sorted as day, then month. If that is wrong, give date_format."
            logger.warning(message, texts[0])
    return best.to_numpy()


def _failures(dates: pd.DatetimeIndex) -> int:
    return int(np.count_nonzero(dates.isna()))
