"""Text as numbers, with a point or a comma for the decimals."""

import unicodedata
from collections.abc import Callable

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from swiftdask.native.arrays import Array, Floats
from swiftdask.tensor.keying import GAPS

_SPACES = " \u00a0\u202f'’"
_GROUPING = {".": "," + _SPACES, ",": "." + _SPACES}


def telling_numbers(texts: pd.Index) -> pd.Index:
    """Return a few of the texts, from which `settle_decimal` learns as much as from all of them."""
    texts = texts[texts.str.contains("[.,．，]")]
    point, comma = (~np.isnan(_parse(texts, mark, only_check=True)) for mark in ".,")
    has_comma = texts.str.contains("[,，]")
    kinds = [point & ~comma, comma & ~point, point & comma & has_comma, point & comma & ~has_comma]
    return texts[[int(kind.argmax()) for kind in kinds if kind.any()]]


def settle_decimal(texts: pd.Index, name: str, *, has_semicolons: bool) -> tuple[str | None, bool]:
    """Return the decimal mark of a column's texts, or None if they have no marks, and whether they show it.

    Where either would do, ``1.250`` has a decimal point, unless semicolons separate the file's cells.
    """
    texts = telling_numbers(texts)
    point, comma = _parse(texts, "."), _parse(texts, ",")
    if texts.empty:
        return None, False
    if np.isnan(point[0]) or np.isnan(comma[0]):
        return "," if np.isnan(point[0]) else ".", True
    if has_semicolons or "," in texts[0]:
        raise ValueError(
            f"{name} has {texts[0]!r}, which may mean {point[0]:.15g} or {comma[0]:.15g}. "
            "For the main table, give the decimal mark: decimal='.' or decimal=',' (--decimal). "
            f"In any table, write it as {texts[0]}0 if it has decimals, or else drop the mark from all."
        )
    return ".", False


def parse_numbers(cells: pd.Index, decimal: str | None) -> tuple[Floats, Array]:
    """Return distinct cells as numbers, with NaN for those that are none, and which of them are gaps."""
    if cells.dtype != "str":
        numbers = cells.to_numpy(np.float64)
        return numbers, np.isnan(numbers)
    texts = cells.str.strip()
    return _parse(texts, decimal or "."), texts.isin(GAPS)


def refuse_numbers(
    wrong: Array,
    cell: Callable[[int], tuple[str, object]],
    decimal: str | None,
    if_empty: str = "Fill it in, or give skip_empty_values (--skip-empty-values).",
) -> None:
    """Raise for the first wrong row, if there is one. `cell` gives a row's name and content.

    `if_empty` is the advice for a cell that is a gap.
    """
    if not wrong.any():
        return
    name, content = cell(int(wrong.argmax()))
    text, remedy = str(content).strip(), "Correct it or leave out the row."
    number, other = (_parse(pd.Index([text]), mark)[0] for mark in (",." if decimal == "," else ".,"))
    number = content if isinstance(content, float) else number
    if text in GAPS:
        fault = f"is {text!r}, not a number" if isinstance(content, str) and text else "is empty or NaN"
        remedy = if_empty
    elif not np.isnan(number):
        fault = "is infinite" if np.isinf(number) else f"is negative ({number:g})"
    elif np.isnan(other):
        fault = f"is {text[:60]!r}, not a number"
    else:
        fault = f"is {text!r}, but the decimal mark is {decimal!r}"
        remedy = "Write every number with one mark, or give the right decimal (--decimal)."
    raise ValueError(f"{name} {fault}. {remedy}")


def to_numbers(column: pd.Series, decimal: str | None = None) -> Floats:
    """Return a column of `read_table` as finite numbers.

    Examples
    --------
    >>> to_numbers(pd.Series(["1.234,5", "7"]))
    array([1234.5,    7. ])
    """
    source, has_semicolons = column.attrs.get("source", "The table"), column.attrs.get("separator") == ";"
    codes, texts = pd.factorize(column.astype("str").fillna("").str.strip())
    decimal = decimal or settle_decimal(texts, f"{source}: {column.name}", has_semicolons=has_semicolons)[0]
    numbers, _ = parse_numbers(texts, decimal)
    refuse_numbers(
        ~np.isfinite(numbers)[codes],
        lambda row: (f"{source}, data row {column.index[row]}: {column.name}", texts[codes[row]]),
        decimal,
        if_empty="Fill it in, or leave out the row.",
    )
    return numbers[codes]


def with_decimal_points(cells: pd.Series, decimal: str | None = None) -> pd.Series:
    """Respell a column of `read_table` that holds numbers with commas, and leave any other as it is.

    Examples
    --------
    >>> with_decimal_points(pd.Series(["1,5", "NA"])).tolist(), with_decimal_points(pd.Series(["007"]))[0]
    (['1.5', 'NA'], '007')
    """
    if not cells.str.contains(",", regex=False).any():
        return cells
    is_filled = cells.str.contains(r"\d").to_numpy()  # Gaps such as NULL matter only in rows that are used.
    if not (is_filled.any() and cells[is_filled].str.fullmatch(r"[\d\s.,eE+\-−]+").all()):
        return cells
    respelt = cells.copy()
    respelt[is_filled] = to_numbers(cells[is_filled], decimal).astype(str)
    return respelt


def _parse(cells: pd.Index, decimal: str, *, only_check: bool = False) -> Floats:
    """Return NaN for whatever is not a number when written with this decimal mark."""
    texts = pa.array(cells.array, pa.large_string())
    if not pc.all(pc.string_is_ascii(texts), min_count=0).as_py():
        texts = pa.array([unicodedata.normalize("NFKC", text).replace("−", "-") for text in cells])
    group = f"[{_GROUPING[decimal]}]"
    whole = rf"(\d+|[1-9]\d{{0,2}}({group}\d\d)*({group}\d{{3}})+)"
    number = rf"(?i)^[+-]?(({whole}(\{decimal}\d*)?|\{decimal}\d+)(e[+-]?\d+)?|inf|infinity)$"
    is_number = pc.match_substring_regex(texts, number)
    if only_check:
        return np.where(is_number, 0, np.nan)
    valid = pc.if_else(is_number, texts, "nan")
    if pc.any(pc.match_substring_regex(valid, group), min_count=0).as_py():
        valid = pc.replace_substring_regex(valid, group, "")
    return pc.replace_substring(valid, ",", ".").cast(pa.float64()).to_numpy()
