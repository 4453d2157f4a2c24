"""Text as numbers, with a point or a comma for the decimals."""

import unicodedata

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from swiftdask.native.arrays import Array, Floats

_SPACES = " \u00a0\u202f'’"
_GROUPING = {".": "," + _SPACES, ",": "." + _SPACES}


def to_numbers(column: pd.Series, decimal: str | None = None, *, allow_empty: bool = False) -> Floats:
    """Return a column as finite numbers, or raise a ValueError that names the first cell that is not one.

    Parameters
    ----------
    column
        Numbers, or text in which thousands may be grouped.
    decimal
        The decimal mark. By default it is the one that fits every cell. Where both do, with different
        results, a point is taken for one, unless the file was separated by semicolons.
    allow_empty
        Whether an empty cell becomes NaN.

    Examples
    --------
    >>> to_numbers(pd.Series(["1.234,5", "7"]))
    array([1234.5,    7. ])
    """
    if pd.api.types.infer_dtype(column) in (
        "integer",
        "floating",
        "mixed-integer-float",
        "decimal",
        "boolean",
    ):
        numbers: Floats = column.to_numpy(dtype=np.float64, na_value=np.nan)
        empty = np.isnan(numbers)
    else:
        codes, texts = pd.factorize(column.astype("str").fillna(""))
        texts = texts.str.strip()
        distinct = _parse_distinct(pa.array(texts.array), decimal, column, codes)
        numbers, empty = distinct[codes], np.asarray(texts == "")[codes]
    wrong = ~np.isfinite(numbers) & ~(empty & allow_empty)
    if wrong.any():
        row = int(wrong.argmax())
        if empty[row]:
            raise EmptyCellError(f"{cell_name(column, row)} is empty or NaN, where a number is needed.")
        fault = "infinite" if np.isinf(numbers[row]) else f"{str(column.iloc[row])[:60]!r}, not a number"
        raise ValueError(f"{cell_name(column, row)} is {fault}. Correct it or leave out the row.")
    return numbers


class EmptyCellError(ValueError):
    """A cell that needs a number has nothing in it."""


def cell_name(column: pd.Series, row: int) -> str:
    """Name a cell for a message, given its position."""
    source = column.attrs.get("source")
    where = f"{source}, data row {column.index[row]}" if source else f"Row {column.index[row]}"
    return f"{where}: {column.name}"


def _parse_distinct(texts: pa.Array, decimal: str | None, column: pd.Series, codes: Array) -> Floats:
    if not pc.all(pc.string_is_ascii(texts), min_count=0).as_py():
        plain = (unicodedata.normalize("NFKC", text).replace("−", "-") for text in texts.to_pylist())
        texts = pa.array(plain, pa.string())
    if decimal:
        return _parse(texts, decimal)
    with_point = _parse(texts, ".")
    has_commas = pc.any(pc.match_substring(texts, ","), min_count=0).as_py()
    if not has_commas and column.attrs.get("separator") != ";" and not np.isnan(with_point).any():
        return with_point
    with_comma = _parse(texts, ",")
    if (surplus := np.isnan(with_point).sum() - np.isnan(with_comma).sum()) != 0:
        return with_comma if surplus > 0 else with_point
    differ = np.abs(with_point - with_comma) > 0
    if differ.any() and (has_commas or column.attrs.get("separator") == ";"):
        row = int(differ[codes].argmax())
        raise ValueError(
            f"{cell_name(column, row)} is {column.iloc[row]!r}, which may mean "
            f"{with_point[codes[row]]:.15g} or {with_comma[codes[row]]:.15g}. "
            "Give the decimal mark: decimal='.' or decimal=','."
        )
    return with_point


def _parse(texts: pa.Array, decimal: str) -> Floats:
    """Return NaN for whatever is not a number when written with this decimal mark."""
    group = f"[{_GROUPING[decimal]}]"
    whole = rf"(\d+|[1-9]\d{{0,2}}({group}\d\d)*({group}\d{{3}})+)"
    number = rf"(?i)^[+-]?(({whole}(\{decimal}\d*)?|\{decimal}\d+)(e[+-]?\d+)?|inf|infinity)$"
    valid = pc.if_else(pc.match_substring_regex(texts, number), texts, "nan")
    if pc.any(pc.match_substring_regex(valid, group), min_count=0).as_py():
        valid = pc.replace_substring_regex(valid, group, "")
    if decimal == ",":
        valid = pc.replace_substring(valid, ",", ".")
    numbers: Floats = valid.cast(pa.float64()).to_numpy()
    return numbers
