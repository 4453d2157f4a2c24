"""A column as codes and distinct labels, the type that all its parts share, and the order of a mode."""

import logging
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from swiftdask.io.tables import dates
from swiftdask.native.arrays import Array, Floats, Indices
from swiftdask.tensor.keying import GAPS
from swiftdask.tensor.labels import as_text, listing, locate_exactly

logger = logging.getLogger(__name__)

# Text is only sorted or compared here, so the century of a year of two digits need not be right.
_ANY_CENTURY = 1969
_ISO_OR_CLOCK = "ISO dates or times"

TEXT = pd.Index([], dtype="str")

_WIDENED = {pa.null(): pa.string(), pa.float16(): pa.float32()}
_NUMBER = r"[+-]?([0-9]+([.,][0-9]*)?|\.[0-9]+)([eE][+-]?[0-9]{1,2})?"
_BAND = r"[0-9]{1,3} ?[-–] ?[0-9]{1,3}|[0-9]{1,3}\+|[<>]=? ?[0-9]{1,3}"
_NAMED_CYCLES = {
    kind: {spelling.lower(): place for place, name in enumerate(names) for spelling in (name, name[:3])}
    for kind, names in [("weekdays", dates.WEEKDAYS), ("months", dates.MONTHS)]
}


@dataclass(frozen=True)
class Coded:
    """A column: its distinct cells in no order, and each row's position among them, or -1 if it is empty.

    `is_exact_number` says that a file held them as integers or decimals. The latter are read as text.
    """

    codes: Indices
    labels: pd.Index
    is_exact_number: bool = False

    @classmethod
    def of(cls, cells: pa.ChunkedArray, *, is_text: bool, is_value: bool = False) -> "Coded":
        """Code Arrow's cells, with labels of pandas' default types. Those of a text file are tidied."""
        if isinstance(cells.type, pa.BaseExtensionType):
            labels = pd.Index(cells.to_pandas())
            return cls.distinct(labels if isinstance(labels, pd.PeriodIndex) else labels.astype("str"))
        if len(cells) == 0:
            return cls.of(
                pa.chunked_array([pa.nulls(1, cells.type)]), is_text=is_text, is_value=is_value
            ).take(slice(0))
        coded = cells.cast(_WIDENED.get(cells.type, cells.type)).dictionary_encode().combine_chunks()
        distinct = _tidied(coded.dictionary) if is_text else coded.dictionary
        if is_value:
            is_number = pa.types.is_decimal(distinct.type) or _series(distinct[:0]).dtype.kind in "biuf"
            labels = pd.Index(_series(distinct).astype(np.float64 if is_number else "str"))
        elif coded.type.ordered:
            labels = pd.CategoricalIndex(levels := pd.Index(_series(distinct)), levels, ordered=True)
        else:
            labels = _plain(distinct)
        is_exact = pa.types.is_integer(distinct.type) or pa.types.is_decimal(distinct.type)
        column = cls(coded.indices.cast(pa.int32()).fill_null(-1).to_numpy(), labels, is_exact)
        is_blank = np.asarray(labels.isna())
        if labels.dtype in ("str", "category"):
            is_blank = labels.astype("str").str.strip() == ""
        # Tidying may have made labels equal, and Arrow tells -0.0 from 0.0.
        may_repeat = not distinct.equals(coded.dictionary) if is_text else labels.dtype.kind == "f"
        if is_blank.any() or (may_repeat and not is_value):
            column = column.relabelled(labels.where(~is_blank))
        return column.take(slice(None)) if pa.types.is_dictionary(cells.type) else column

    @classmethod
    def distinct(cls, cells: pd.Index) -> "Coded":
        """Code pandas' cells. NaN is empty."""
        codes, labels = pd.factorize(cells)
        return cls(codes.astype(np.int32), labels)

    @classmethod
    def each(cls, labels: pd.Index) -> "Coded":
        """Return a column that has each of some distinct labels once."""
        return cls(np.arange(len(labels), dtype=np.int32), labels)

    @classmethod
    def joined(cls, parts: Sequence["Coded"]) -> "Coded":
        """Put columns end to end. Their labels have one type."""
        parts = [part for part in parts if len(part.codes)] or parts[:1]
        if len(parts) == 1:
            return parts[0]
        whole = cls.distinct(parts[0].labels.append([part.labels for part in parts[1:] if len(part.labels)]))
        moves = np.split(whole.codes, np.cumsum([len(part.labels) for part in parts[:-1]]))
        codes = np.concatenate([part.by_row(moved, -1) for part, moved in zip(parts, moves, strict=True)])
        return cls(codes, whole.labels, all(part.is_exact_number for part in parts))

    def by_row(self, by_label: Any, empty: Any) -> Array:
        """Return for each row what is given for its label."""
        array = np.asarray(by_label)
        if array.dtype == bool and not array.any():
            return self.codes < 0 if empty else np.zeros(len(self.codes), bool)
        return np.append(array, np.array(empty, array.dtype)).take(self.codes)

    def relabelled(self, labels: pd.Index) -> "Coded":
        """Replace the labels. Those that become equal merge, and those that become NaN are empty."""
        merged = Coded.distinct(labels)
        return replace(self, codes=self.by_row(merged.codes, -1), labels=merged.labels)

    def cell(self, row: int) -> Any:
        """Return one row's label, or ``""``."""
        return self.labels[self.codes[row]] if self.codes[row] >= 0 else ""

    def take(self, rows: Any) -> "Coded":
        """Select rows, and keep only their labels."""
        taken = replace(self, codes=self.codes[rows])
        is_used = np.zeros(len(self.labels) + 1, dtype=bool)
        is_used[taken.codes] = True
        if is_used[:-1].all():
            return taken
        codes = taken.by_row(np.cumsum(is_used[:-1], dtype=np.int32) - 1, -1)
        return replace(self, codes=codes, labels=self.labels[is_used[:-1]])

    def positions(self, labels: pd.Index) -> Indices:
        """Return the position of each row's label among other labels, or else -1."""
        if len(labels) <= len(self.labels) or isinstance(labels, pd.RangeIndex):
            return self.by_row(locate_exactly(self.labels, labels), -1)
        found = np.full(len(self.labels) + 1, -1, np.int32)  # The shorter side is the one to hash.
        found[locate_exactly(labels, self.labels)] = np.arange(len(labels))
        return self.by_row(found[:-1], -1)

    def counts(self, weights: Array | None = None) -> pd.Series:
        """Return the number of rows of each label, in a column with no empty cell."""
        return pd.Series(np.bincount(self.codes, weights, len(self.labels)), self.labels)


def added_counts(counts: Sequence[pd.Series]) -> pd.Series:
    """Add up the counts of labels in several parts of a table."""
    whole = Coded.joined([Coded.each(part.index) for part in counts])
    return whole.counts(np.concatenate(counts))


def text_cells(cells: pa.ChunkedArray, *, is_text: bool) -> pd.Series:
    """Return any cells as text, and the empty ones as ``""``."""
    if is_text or pa.types.is_integer(cells.type):  # With gaps, pandas would make floats of integers.
        cells = _tidied(cells.cast(pa.string()).combine_chunks())
    return _series(cells).astype("str").fillna("")


def _series(cells: pa.Array) -> pd.Series:
    return cells.to_pandas(date_as_object=False)


def _tidied(cells: pa.Array) -> pa.Array:
    """Remove what a spreadsheet hides: odd spaces, accents' coding, and the ``="007"`` that guards zeros."""
    if not pc.all(pc.string_is_ascii(cells), min_count=0).as_py():
        cells = pa.array([unicodedata.normalize("NFC", cell) for cell in cells.to_pylist()], cells.type)
        cells = pc.replace_substring_regex(pc.replace_substring(cells, "\u00a0", " "), "[\u200b\ufeff]", "")
    if pc.any(pc.starts_with(cells, '="'), min_count=0).as_py():
        cells = pc.replace_substring_regex(cells, '^="([^"]*)"$', r"\1")
    return pc.utf8_trim_whitespace(cells)


def _plain(cells: pa.Array) -> pd.Index:
    labels: pd.Index = pd.Index(_series(cells))
    kind = labels.dtype.kind
    if kind in "iu":
        return labels.astype(np.int64 if labels.to_numpy().max(initial=0) < 2**63 else np.uint64)
    if kind == "f":
        _refuse_inexact(labels)
        # As float64, the float32 0.1 would be 0.10000000149.
        return labels if labels.dtype == np.float64 else pd.Index(labels.to_numpy().astype(str).astype(float))
    if isinstance(labels, pd.DatetimeIndex):
        return labels if (labels.nanosecond > 0).any() else pd.Index(labels.as_unit("us"))
    if labels.inferred_type == "bytes":
        return pd.Index([label.decode(errors="backslashreplace") for label in cells.to_pylist()])
    if labels.inferred_type == "decimal":
        return pd.Index([f"{label:f}" for label in cells.to_pylist()])
    return labels if kind in "bm" or isinstance(labels, pd.PeriodIndex) else labels.astype("str")


def _refuse_inexact(labels: pd.Index) -> None:
    numbers = labels.to_numpy()
    if (is_long := np.isfinite(numbers) & (np.spacing(np.abs(numbers)) > 1)).any():
        raise ValueError(
            f"The label {listing(labels[is_long][:1])} is a float with too few digits to tell such long "
            "identifiers apart. Keep them as integers or text in every table, also where some are missing."
        )


def refuse_rounded(labels: pd.Index, name: str) -> None:
    """Refuse what a spreadsheet saves of identifiers with twelve digits or more: only the first six."""
    if labels.dtype == "str" and (is_rounded := labels.str.fullmatch(r"\d[.,]\d{5}E\+[1-3]\d")).any():
        raise ValueError(
            f"{name} has {listing(labels[is_rounded][:1])}, an identifier that a spreadsheet has rounded, "
            "so that several may have become one. Export the table again with that column as text."
        )


def telling_labels(labels: pd.Index) -> pd.Index:
    """Return a few of the labels, from which `common_type` learns as much as from all of them."""
    # A slice would keep all the labels in memory.
    return labels.take([labels.argmin() if labels.dtype.kind == "i" else 0] if len(labels) else [])


def common_type(parts: Sequence[pd.Index]) -> pd.Index:
    """Return an empty index of a type that holds the labels of every part exactly, as text always does."""
    parts = [part for part in parts if len(part)]
    types: list[Any] = list(dict.fromkeys(part.dtype for part in parts))
    kinds = {dtype.kind for dtype in types}
    if len(types) == 1:
        return parts[0][:0]
    if kinds == {"i", "u"} and all(part[0] >= 0 for part in parts):
        return pd.Index(np.empty(0, np.uint64))
    if (kinds <= set("iuf") and "f" in kinds) or kinds in ({"M"}, {"m"}):
        if all(isinstance(dtype, np.dtype) for dtype in types):
            return pd.Index(np.empty(0, np.result_type(*types)))
    elif types and all(isinstance(dtype, pd.CategoricalDtype) for dtype in types):
        levels = max((dtype.categories for dtype in types), key=len)
        if all(levels[levels.isin(dtype.categories)].equals(dtype.categories) for dtype in types):
            return pd.CategoricalIndex([], levels, ordered=True)
    return TEXT


def refuse_respelling(texts: pd.Index, typed: pd.Index) -> None:
    """Refuse text that spells another table's floats or dates in its own way: each would be two labels."""
    is_dated = typed.dtype.kind == "M"
    values = dates.to_dates(texts, None, _ANY_CENTURY) if is_dated else sort_keys(texts, "")
    # Digits alone are a code, as 007 is.
    differs = pd.notna(values) & (as_text(pd.Index(values)) != texts) & texts.str.contains(r"\D")
    if differs.any():
        raise ValueError(
            f"One table has the text {listing(texts[differs][:1])}, where another has numbers or dates such "
            f"as {listing(typed)}. Save them in one format, or bin the dates."
        )


def cast(column: Coded, like: pd.Index) -> Coded:
    """Return a column with the type of label that `common_type` has settled."""
    if column.labels.dtype == like.dtype:
        return column
    labels = as_text(column.labels) if like.dtype == "str" else column.labels.astype(like.dtype)
    if labels.dtype.kind == "f":
        _refuse_inexact(labels)
    return replace(column, labels=labels)


def spelling(labels: pd.Index, date_format: str | None) -> str:
    """Return what a mode's text spells, for `sort_keys`: a kind, a date format, or ``""`` for numbers."""
    if labels.dtype != "str" or labels.empty:
        return ""
    for kind, places in _NAMED_CYCLES.items():
        if len(labels) <= len(places) and all(text.lower() in places for text in labels):
            return kind
    if not labels.str.contains(r"\d").any() or labels.str.fullmatch(_NUMBER).any():
        return ""
    if labels.str.fullmatch(_BAND).all():
        return "bands"
    if date_format and dates.to_dates(labels, date_format, _ANY_CENTURY).notna().any():
        return date_format
    readings = dates.day_formats(days := dates.telling_days(labels).sort_values())
    if len({tuple(reading.argsort()) for reading in readings.values()}) > 1:
        advice = "If that is wrong, give date_format (--date-format)."
        logger.warning("Dates such as %r are sorted as day, then month. %s", days[0], advice)
    return next(
        iter(readings), _ISO_OR_CLOCK if labels.str.fullmatch(f"{dates.ISO}|{dates.CLOCK}").any() else ""
    )


def sort_keys(labels: pd.Index, spelt: str) -> Floats:
    """Return a number that rises with each label, or NaN for plain text, which sorts last by code point."""
    if isinstance(labels, pd.CategoricalIndex):
        return labels.codes.astype(np.float64)
    if labels.dtype != "str":
        return np.asarray(getattr(labels, "asi8", labels), np.float64)
    if spelt == "bands":
        starts = labels.str.extract(r"([0-9]+)", expand=False).astype(np.float64)
        return np.asarray(starts - labels.str.startswith("<"))
    if spelt in _NAMED_CYCLES:
        return labels.str.lower().map(_NAMED_CYCLES[spelt]).to_numpy(np.float64)
    if spelt:
        form = None if spelt == _ISO_OR_CLOCK else spelt
        times = dates.to_dates(labels, form, _ANY_CENTURY, or_times=True)
        return np.where(times.isna(), np.nan, times.asi8)
    numbers, is_number = np.full(len(labels), np.nan), labels.str.fullmatch(_NUMBER)
    numbers[is_number] = pa.array(labels[is_number].str.replace(",", ".").array).cast(pa.float64())
    return numbers


def natural_order(labels: pd.Index, spelt: str) -> pd.Index:
    """Sort labels. Text that spells numbers or dates sorts as they do, ahead of other text.

    Examples
    --------
    >>> natural_order(pd.Index(["NA", "10", "9", "250.00", "007", "250.0"]), "").tolist()
    ['007', '9', '10', '250.0', '250.00', 'NA']
    """
    labels = labels.sort_values()
    if labels.dtype != "str":
        return labels
    return labels.take(np.argsort(sort_keys(labels, spelt), kind="stable"))


def folded(labels: pd.Index) -> pd.Index:
    """Return labels in a form that is the same for those that differ only in case."""
    return labels.str.casefold() if labels.dtype == "str" else labels


def without_zero_decimals(labels: pd.Index) -> pd.Index:
    """Spell text such as ``101.00`` as the integer that it is."""
    return labels.str.replace(r"^(-?\d+)\.0+$", r"\1", regex=True) if labels.dtype == "str" else labels


def gap_words(labels: pd.Index) -> pd.Index:
    """Return the labels that other programs write for an empty cell, as R does ``NA``."""
    return labels[labels.isin(GAPS)] if labels.dtype == "str" else labels.take([])


def alike(labels: pd.Index) -> pd.Index:
    """Return the first labels, if any, that differ only in case, in width, or as ``101`` and ``101.0`` do."""
    if labels.dtype != "str":
        return labels.take([])
    folded = labels.str.strip().str.lower().str.replace(r"^(\d+)\.0$|\.$", r"\1", regex=True)
    codes = pd.factorize(folded if folded.str.isascii().all() else folded.str.normalize("NFKC"))[0]
    return labels.take(np.flatnonzero(np.isin(codes, np.flatnonzero(np.bincount(codes) > 1)[:1])))
