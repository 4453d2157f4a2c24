"""Matching labels, of new data or of a user's table, to those of a mode, whatever their order and type."""

import re
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from swiftdask.native.arrays import Array, Floats, Indices
from swiftdask.tensor.shards import Sharded

_NUMBERS = {"integer", "floating", "mixed-integer-float", "decimal"}
_DATES = {"datetime64", "datetime", "date", "period"}
_BOOLEANS = {"true": 1, "t": 1, "1": 1, "false": 0, "f": 0, "0": 0}
_ZONE = re.compile(r"(?:Z|[+-]\d\d:?\d\d)$")


def is_labelled(labels: pd.Index | Sharded) -> bool:
    """Say whether a mode's labels name its indices, rather than merely number them."""
    return not isinstance(labels, pd.RangeIndex)


def as_text(labels: pd.Index) -> pd.Index:
    """Return labels as a text file has them. Integers that gaps have turned to floats lose their ``.0``."""
    text = labels.astype("str")
    if labels.dtype.kind == "M":  # pandas leaves out midnight only if every label has it.
        return text.str.replace(r"( 00:00:00)?(\.0+)?$", "", regex=True)
    return text.str.removesuffix(".0") if labels.dtype.kind == "f" else text


def comparable(parts: Sequence[pd.Index]) -> list[pd.Index]:
    """Return sets of labels as they are if they are of one kind, or else all as text."""
    kinds = {"number" if part.dtype.kind in "iuf" else part.dtype for part in parts if len(part)}
    return list(parts) if len(kinds) <= 1 else [as_text(part) for part in parts]


def locate_exactly(given: pd.Index, labels: pd.Index) -> Indices:
    """Return the position in `labels` of each given label that is equal or spelt the same, or else -1."""
    given, labels = comparable([given, labels])
    if given.dtype == labels.dtype != "str" and labels.is_unique:
        return labels.get_indexer(given).astype(np.int32)
    # pandas would make a Python object of every label.
    found = pc.index_in(*(pa.array(as_text(side).array) for side in (given, labels)), skip_nulls=True)
    return np.array(found.fill_null(-1), dtype=np.int32)


def locate(given: pd.Index, labels: pd.Index) -> Array:
    """Return the position in `labels` of each given label, or -1, whatever the other given labels are.

    Text is compared with text as it is. It is read as numbers or dates only where the other side has them.
    """
    given, labels = plain(given), plain(labels)
    found = locate_exactly(given, labels)
    kinds = {given.inferred_type, labels.inferred_type}
    if (found >= 0).all() or not kinds & {*_NUMBERS, *_DATES, "boolean"}:
        return found

    read: Callable[[pd.Index], pd.Index] = _as_booleans if "boolean" in kinds else _exact_numbers
    if kinds & _DATES:
        # Unless both sides name their time zones, times are compared as the clock shows them.
        zoned = all(side.astype(str).str.contains(_ZONE).any() for side in (given, labels))
        read = partial(as_times, zoned=zoned)
    values, wanted = read(labels), read(given).where(found < 0)
    clashes = values.duplicated(keep=False) & values.notna()
    if (ambiguous := clashes & values.isin(wanted)).any():
        raise ValueError(
            f"the labels {listing(labels[ambiguous])} cannot be told apart by their value. "
            "Give the table's labels as text."
        )
    usable = np.flatnonzero(values.notna() & ~clashes)
    return np.where(found >= 0, found, np.append(usable, -1)[values[usable].get_indexer(wanted)])


def find_labels(sought: Any, labels: Sharded, mode: str) -> Array:
    """Return the positions of a label, of several, or of a slice of them that includes both its ends."""
    if isinstance(sought, slice):
        try:
            whole: pd.Index = labels.load()
            ends = sought.start, sought.stop
            if whole.inferred_type == "string" and any(isinstance(end, int | float) for end in ends):
                whole = as_numbers(whole)  # A CSV file gives numbers as text.
            return np.arange(len(whole))[whole.slice_indexer(*ends, sought.step)]
        except (KeyError, TypeError, ValueError):
            raise ValueError(
                f"The labels of {mode} cannot be sliced by those ends. Give two of them, or a list."
            ) from None
    given = pd.Index(sought if pd.api.types.is_list_like(sought) else [sought], tupleize_cols=False)
    positions, start = np.full(len(given), -1), 0
    for part in labels.parts():
        missing = np.flatnonzero(positions < 0)
        if len(missing) == 0:
            break
        found = locate(given[missing], part)
        positions[missing[found >= 0]] = start + found[found >= 0]
        start += len(part)
    if (positions < 0).any():
        raise ValueError(
            f"There is no {mode} {listing(given[positions < 0])}. Give labels that the data has."
        )
    if (repeats := pd.Index(positions).duplicated()).any():
        raise ValueError(f"The {mode} {listing(given[repeats])} is selected more than once. Give each once.")
    return positions


def positions_in(given: pd.Index, labels: pd.Index, where: str) -> Array:
    """Return the position in `given` of each of a mode's labels, all of which must be there once."""
    found = locate(given, labels)
    counts = require_all(found, given, labels, where)
    if counts.max(initial=0) > 1:
        raise ValueError(f"{where} hold {listing(labels[counts > 1])} more than once. Keep one of each.")
    return np.argsort(found)[np.count_nonzero(found < 0) :]


def require_all(found: Array, given: pd.Index, labels: pd.Index, where: str) -> Array:
    """Return how often `locate` found each of a mode's labels, and refuse if it missed any."""
    counts = np.bincount(found[found >= 0], minlength=len(labels))
    if counts.all():
        return counts
    missing = labels[counts == 0]
    remedy = "Add them, or leave them out of the data."
    if len(missing) == len(labels) or not is_labelled(labels):
        remedy = (
            f"They hold {listing(given)}. Index the table by label, or give an array in the mode's order."
        )
    raise ValueError(
        f"{where} lack {len(missing):,} of the mode's {len(labels):,} labels: {listing(missing)}. {remedy}"
    )


def finite_numbers(frame: pd.DataFrame) -> Floats:
    """Return a table's cells as finite numbers."""
    numeric = all(dtype.kind in "biuf" for dtype in set(frame.dtypes))
    converted = frame if numeric else frame.astype(str).apply(pd.to_numeric, errors="coerce")
    numbers = converted.to_numpy(np.float64, na_value=np.nan)
    if not np.isfinite(numbers).all():
        row, column = np.argwhere(~np.isfinite(numbers))[0]
        raise ValueError(
            f"row {listing(frame.index[[row]])}, column {listing(frame.columns[[column]])} holds "
            f"{frame.iat[row, column]!s:.40}, which is not a finite number. Correct it or leave it out."
        )
    return numbers


def listing(labels: pd.Index) -> str:
    """Return the first few labels, for a message. Each is quoted, so that a job's records can withhold it."""
    shown = [repr(str(label)) for label in labels[:3]]
    return ", ".join(shown) + " and others" * (len(labels) > 3)


def as_numbers(labels: pd.Index) -> pd.Index:
    """Read labels as numbers, with NaN for those that are not."""
    return pd.Index(pd.to_numeric(labels.astype(str).to_series(), errors="coerce").astype(np.float64))


def as_times(labels: pd.Index, *, zoned: bool = True) -> pd.DatetimeIndex:
    """Read labels as ISO 8601 times, with NaT for those that are not. A period stands for its start."""
    text = (labels.to_timestamp() if isinstance(labels, pd.PeriodIndex) else labels).astype(str)
    if not zoned:
        text = text.str.replace(_ZONE, "", regex=True)
    return pd.to_datetime(text, errors="coerce", format="ISO8601", utc=True)


def _exact_numbers(labels: pd.Index) -> pd.Index:
    """Read labels as numbers, with NaN for long identifiers, which a float cannot tell apart."""
    numbers = as_numbers(labels)
    return numbers.where(np.abs(numbers) < 2**53)


def _as_booleans(labels: pd.Index) -> pd.Index:
    """Read booleans as spreadsheets and databases spell them, with NaN for other labels."""
    return pd.Index(as_text(labels).str.lower().map(_BOOLEANS).to_numpy(np.float64))


def plain(labels: pd.Index) -> pd.Index:
    """Return labels without their levels or categories."""
    labels = labels.to_flat_index()
    return pd.Index(np.asarray(labels), tupleize_cols=False) if labels.dtype == "category" else labels
