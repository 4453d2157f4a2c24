"""Fits the rows of one factor with the others held fixed. Each row moves, and stops, by itself."""

from collections.abc import Callable

import numpy as np

from swiftdask.native.arrays import Floats
from swiftdask.solver.multiplicative import FIRST_STRIDE, MOMENTUM, accelerated, next_stride
from swiftdask.solver.updates import floored_columns

# A row's problem is convex, and the most that an update would multiply one of its shares by bounds how far
# its loss is from the least.
_MOST_GROWTH = 1 + 1e-4
_MOST_SWEEPS = 500


def fit_shares(sums_at: Callable[[Floats], Floats], size: int, rank: int) -> tuple[Floats, Floats]:
    """Find how each row divides among the components.

    Parameters
    ----------
    sums_at
        Given (size, rank) rows that each sum to one, returns each component's share of the target by row.
        Rows that have stopped are passed as zeros, and their sums are not read.

    Returns
    -------
    The shares, and each row's target mass at those shares. A row without data has no mass.
    """
    shares, masses = np.full((size, rank), 1 / rank), np.zeros(size)
    active, stride = np.arange(size), np.full((size, 1), FIRST_STRIDE)
    last_pull = move = np.zeros((size, rank), np.float64)
    for sweep in range(_MOST_SWEEPS + 1):
        current, rows = shares[active], np.zeros_like(shares)
        rows[active] = current
        sums = sums_at(rows)[active]
        masses[active] = sums.sum(axis=1)
        updated = floored_columns(sums.T).T
        moving = (masses[active] > 0) & (updated > _MOST_GROWTH * current).any(axis=1)
        if sweep == _MOST_SWEEPS or not moving.any():
            break
        active, current, updated = active[moving], current[moving], updated[moving]
        last_pull, move, pull = last_pull[moving], move[moving], np.log(updated / current)

        stride = next_stride(stride[moving], _cosines(pull, last_pull, current))
        # No objective is at hand for a row, so momentum ends where it runs against the pull.
        momentum = MOMENTUM * (_cosines(pull, move, current) > 0)
        moved = floored_columns(accelerated(updated, (stride - 1) * pull + momentum * move).T).T
        shares[active], last_pull, move = moved, pull, np.log(moved / current)
    return shares, masses


def _cosines(left: Floats, right: Floats, weights: Floats) -> Floats:
    """Return the weighted cosine between each pair of rows, as a column."""
    pairs = (left, right), (left, left), (right, right)
    product, *squares = (np.einsum("ir,ir,ir->i", weights, *pair)[:, None] for pair in pairs)
    cosines: Floats = product / np.maximum(np.sqrt(squares[0] * squares[1]), np.finfo(float).tiny)
    return cosines
