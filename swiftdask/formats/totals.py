"""Rows that are no events, but totals of the others, as reports and pivot tables have them."""

import logging
from collections.abc import Sequence
from contextlib import suppress

import numpy as np
import pandas as pd

from swiftdask.formats.numbers import to_numbers
from swiftdask.native.arrays import Array, Floats, Indices

logger = logging.getLogger(__name__)

_TOTAL = r"(?i)(grand |sub[ -]?)?totals?:?"
# These are labels in their own right too, as ALL is a leukaemia, so they count only as the last row's sample.
_TOTAL_OR_ALL = _TOTAL + "|(sum|all):?"


def ends_in_total(labels: Sequence[pd.Index], codes: Sequence[Indices], values: Floats, above: float) -> bool:
    """Say whether the last row is a total, and warn if so.

    It is if its labels say nothing else, or if one says so and its value is the sum of several rows above
    it. `above` is the sum of the table's earlier batches.
    """
    if len(values) < (1 if above else 3):
        return False
    last = pd.Index([str(index[column[-1]]) for index, column in zip(labels, codes, strict=True)])
    surely, perhaps = last.str.fullmatch(_TOTAL).any(), last.str.fullmatch(_TOTAL_OR_ALL)
    adds_up = (surely or perhaps[0]) and _equal(values[-1], above + values[:-1].sum())
    if is_total := adds_up or (surely and perhaps.all()):
        _warn()
    return bool(is_total)


def subtotal_rows(labels: Sequence[pd.Index], codes: Sequence[Indices], values: Floats) -> Array:
    """Return the positions of the rows that are called totals, if they add up the other rows. Else none."""
    is_called = np.zeros(len(values), dtype=bool)
    for index, column in zip(labels, codes, strict=True):
        if index.dtype == "str" and (named := index.str.fullmatch(_TOTAL)).any():
            is_called |= named[column]
    rows = np.flatnonzero(is_called)
    if not 0 < len(rows) < len(values) - 1:
        return rows[:0]
    running = np.cumsum(np.where(is_called, 0, values))
    totals, ends = values[rows], running[rows]
    closes, opens = np.diff(ends, prepend=0), np.diff(ends, append=running[-1])
    adds_up = _equal(totals, closes) | _equal(totals, opens) | _equal(totals, running[-1])
    # A batch may begin and end within a group of rows.
    return rows if (adds_up[1:-1] if len(rows) > 3 else adds_up).all() else rows[:0]


def without_total(table: pd.DataFrame) -> pd.DataFrame:
    """Return a table of text without its last row, if that is called a total and holds only column sums."""
    cells = table.iloc[-1] if len(table) > 2 else pd.Series([], dtype="str")
    is_called = cells.str.fullmatch(_TOTAL_OR_ALL).to_numpy()
    summed = ~is_called & (cells != "").to_numpy()
    if is_called.any() and summed.any():
        with suppress(ValueError):  # A row with other text is no total.
            columns = (to_numbers(column, allow_empty=True) for _, column in table.loc[:, summed].items())
            if all(_equal(column[-1], np.nansum(column[:-1])) for column in columns):
                _warn()
                return table.iloc[:-1]
    return table


def _equal(stated: Floats | float, summed: Floats | float) -> Array:
    return np.asarray(np.isclose(stated, summed, rtol=1e-4, atol=0))


def _warn() -> None:
    logger.warning("Left out the last row: it is the total of the others.")
