"""Keying a user's table by the labels of a mode, whether it holds features, outcomes or display names."""

import os
import re
from collections.abc import Mapping
from typing import Any, TypeVar

import numpy as np
import pandas as pd

from swiftdask.tensor.labels import listing, locate

Rows = TypeVar("Rows", pd.DataFrame, pd.Series)

NULL_WORDS = ("N/A", "n/a", "#N/A", "NaN", "nan", "NULL", "null", "\\N")
"""What spreadsheets and databases write for an empty cell, and what is never a real name."""

GAPS = ("", ".", "NA", *NULL_WORDS)
"""Every way to write a missing number, date or outcome. Among names, ``NA`` may be North America."""

_IDENTIFIER = r"(?i)(id|code|key)$"


def key_column(table: pd.DataFrame, mode: Any) -> Any:
    """Return the name of the column that is named as the mode, in any case, or else None."""
    alike = [name for name in table.columns if str(name).casefold() == str(mode).casefold()]
    key = mode if mode in alike else alike[0] if alike else None
    if sum(name == key for name in alike) > 1:
        raise ValueError(f"The table has several columns named {key!r}. Rename all but one.")
    # In a matrix of labels by labels, a column with the mode's name may be one of those labels.
    is_label = key is not None and (
        key in table.index or (key != table.columns[0] and key in set(table.iloc[:, 0]))
    )
    return key if mode and table.shape[1] > 1 and not is_label else None


def file_key(table: pd.DataFrame, mode: Any) -> Any:
    """Return the key of a table that has no index, as a file has none: the mode's column, or the first."""
    return key_column(table, mode) or table.columns[0]


def in_pandas(table: Any) -> Any:
    """Return a dict as a Series, a data frame of polars, Arrow or Dask as one of pandas, and else `table`."""
    if isinstance(table, str | os.PathLike):
        raise ValueError(f"A table is needed here, not a path. Give swiftdask.read_table({str(table)!r}).")
    if isinstance(table, Mapping):
        return pd.Series(table)
    for method in ("collect", "compute", "to_pandas"):
        if hasattr(type(table), "columns") and hasattr(type(table), method):
            table = getattr(table, method)()
    return table


def keyed(table: Any, labels: pd.Index, column: str | None = None) -> pd.DataFrame:
    """Return a table indexed by its labels: the column that is named as the mode, or else its index.

    A first column of identifiers is preferred to row numbers, which would match numbered labels by chance. A
    dict is keyed by its keys, and an array has a row for each label, in order. For a part of a stacked
    tensor, the key may also be named as its `column` was.

    Examples
    --------
    >>> keyed(pd.DataFrame({"size": [3], "Drug": ["b"]}), pd.Index(["a", "b"], name="drug")).to_dict()
    {'size': {'b': 3}}
    """
    table = in_pandas(table)
    frame = table.to_frame() if isinstance(table, pd.Series) else table
    if not isinstance(frame, pd.DataFrame):
        array = np.asarray(table)
        if array.ndim not in (1, 2) or len(array) != len(labels):
            raise ValueError(
                f"it needs a row for each of {len(labels):,} indices, but has shape {array.shape}."
            )
        return pd.DataFrame(array, labels)
    for name in (labels.name, column):
        if (key := key_column(frame, name)) is not None:
            return (frame if key == frame.columns[0] else _without_saved_index(frame)).set_index(key)
    for columns in (frame, _without_saved_index(frame)):
        if _starts_with_labels(columns, labels):
            return columns.iloc[:, 1:].set_axis(pd.Index(columns.iloc[:, 0]))
    return frame


def _without_saved_index(frame: pd.DataFrame) -> pd.DataFrame:
    """Leave out the first column if it has no name, as pandas and R save their row numbers."""
    return frame.iloc[:, 1:] if list(frame.columns[:1]) in ([""], ["Unnamed: 0"]) else frame


def _starts_with_labels(frame: pd.DataFrame, labels: pd.Index) -> bool:
    if frame.shape[1] < 2 or frame.index.name is not None or frame.index.dtype.kind != "i":
        return False
    first = pd.Index(frame.iloc[:, 0])
    if first.dtype.kind in "biuf" and not re.search(_IDENTIFIER, str(first.name)):
        return False
    found = locate(first, labels)
    # A few matches prove nothing: a hierarchy's groups may be spelt as some of its labels are.
    return 2 * len(np.unique(found[found >= 0])) > len(labels)


def by_position(table: Rows, labels: pd.Index) -> Rows:
    """Return the rows of a keyed table that are for some of `labels`, indexed and sorted by their positions.

    Examples
    --------
    >>> by_position(pd.Series({"c": 1.5, "z": 2.5, "a": 3.5}), pd.Index(["a", "b", "c"])).to_dict()
    {0: 3.5, 2: 1.5}
    """
    found = locate(table.index, labels)
    order = np.argsort(found, kind="stable")[np.count_nonzero(found < 0) :]
    return table.iloc[order].set_axis(found[order])


def one_each(rows: Rows, labels: pd.Index, where: str | None) -> Rows:
    """Keep one row for each position of `by_position`, where a label's rows are copies of each other.

    Rows that disagree raise an error that names `where`, or are left out if that is None.
    """
    if rows.index.is_unique:
        return rows
    cells = pd.DataFrame(rows)
    rows = rows[~cells.set_axis(range(cells.shape[1]), axis=1).reset_index().duplicated().to_numpy()]
    is_repeated = rows.index.duplicated(keep=False)
    if where is not None and is_repeated.any():
        repeated = listing(labels[rows.index[is_repeated].unique()])
        raise ValueError(f"{where} hold {repeated} more than once, and disagree. Keep one of each.")
    return rows[~is_repeated]


def matching(values: pd.Series, labels: pd.Index, where: str) -> pd.Series:
    """Return `by_position` of a column without its gaps, and refuse one that is for none of the labels."""
    found = by_position(values, labels)
    if found.empty:
        raise ValueError(
            f"{where} are for {listing(values.index) or 'nothing'}, but the labels of {labels.name} are "
            f"{listing(labels)}. Put those in the table's index, or in a column called {labels.name}."
        )
    return found.dropna()


def without_words(cells: Any, words: tuple[str, ...] = GAPS) -> Any:
    """Return a Series or an Index with NaN in place of any of the `words`."""
    return cells.where(~cells.astype(str).isin(words)) if cells.dtype.kind in "OU" else cells
