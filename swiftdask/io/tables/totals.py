"""Rows that are no events, but totals of the others, as reports and pivot tables have them."""

import logging
from collections.abc import Sequence
from contextlib import suppress

import numpy as np
import pandas as pd

from swiftdask.io.tables.numbers import to_numbers
from swiftdask.native.arrays import Array, Floats, Indices

logger = logging.getLogger(__name__)

_TOTAL = r"(?i)(grand |sub[ -]?)?totals?:?"
# These are labels in their own right too, as ALL is a leukaemia, so they take more evidence.
_TOTAL_OR_ALL = _TOTAL + "|(sum|all):?"
# What stands for "every label" in a row of SQL's ROLLUP or CUBE, or of a pivot table's margins.
_EVERY_LABEL = _TOTAL_OR_ALL + r"|null|\(null\)|\\N"
# A batch may begin and end within a group of rows.
_CUT_GROUPS = 2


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
    """Return the positions of some rows that are totals of others, if there are any."""
    every = _marks(_EVERY_LABEL, labels, codes)
    if not every.any():
        return np.empty(0, int)
    totals = _marks(_TOTAL, labels, codes)
    # A grand total may add up other batches too, so it need only be no less than this one.
    is_grand = totals.any(axis=0) & every.all(axis=0) & (values >= values.sum(where=~every.any(axis=0)))
    found = _totals_of_runs(totals, values), _totals_of_groups(every, codes, values), np.flatnonzero(is_grand)
    return np.unique(np.concatenate(found))


def _marks(pattern: str, labels: Sequence[pd.Index], codes: Sequence[Indices]) -> Array:
    """Say for each mode and row whether its label matches."""
    marks = np.zeros((len(codes), len(codes[0])), dtype=bool)
    for marked, index, column in zip(marks, labels, codes, strict=True):
        if index.dtype == "str" and (matches := index.str.fullmatch(pattern)).any():
            marked[:] = matches[column]
    return marks


def _totals_of_runs(marks: Array, values: Floats) -> Array:
    """Return the marked rows, if each adds up the rows before it, those after it, or all of them."""
    is_called = marks.any(axis=0)
    rows = np.flatnonzero(is_called)
    if not 0 < len(rows) < len(values) - 1:
        return rows[:0]
    running = np.cumsum(np.where(is_called, 0, values))
    totals, ends = values[rows], running[rows]
    closes, opens = np.diff(ends, prepend=0), np.diff(ends, append=running[-1])
    adds_up = _equal(totals, closes) | _equal(totals, opens) | _equal(totals, running[-1])
    return rows if (adds_up[1:-1] if len(rows) > _CUT_GROUPS + 1 else adds_up).all() else rows[:0]


def _totals_of_groups(marks: Array, codes: Sequence[Indices], values: Floats) -> Array:
    """Return the rows with some modes marked, if they add up the plain rows that share their other labels."""
    is_plain = ~marks.any(axis=0)
    marked = np.flatnonzero(~is_plain)
    for modes, among in pd.DataFrame(marks[:, marked].T).groupby([*range(len(codes))]).indices.items():
        rows = marked[among]
        # Sums of groups hold about the table's mass, which spares most tables with gaps the grouping.
        if values[rows].sum() < values.sum(where=is_plain) / 2:
            continue
        keys = pd.DataFrame(np.where(np.array(modes)[:, None], 0, codes).T)
        groups = keys.groupby(list(keys), sort=False).ngroup().to_numpy()
        sizes, summed = np.bincount(groups, is_plain), np.bincount(groups, values * is_plain)
        adds_up = _equal(np.bincount(groups[rows], values[rows], len(sizes)), summed)
        if np.sum(~adds_up) <= min(_CUT_GROUPS, np.sum(adds_up & (sizes > 1)) - _CUT_GROUPS):
            return rows[adds_up[groups[rows]]]
    return marked[:0]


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


def _equal(stated: Array | float, summed: Array | float) -> Array:
    return np.asarray(np.isclose(stated, summed, rtol=1e-4, atol=0))


def _warn() -> None:
    logger.warning("Left out the last row: it is the total of the others.")
