"""Fits the rows of one factor with the others held fixed. Each row moves, and stops, by itself."""

import itertools
from collections.abc import Callable, Sequence
from typing import Protocol

import numpy as np

from swiftdask.cp.model import FLOOR, CPModel, floored_columns
from swiftdask.cp.observed import denominator
from swiftdask.native.arrays import Floats, Offsets
from swiftdask.solver.loss import Loss
from swiftdask.solver.multiplicative import FIRST_STRIDE, MOMENTUM, accelerated, next_stride

# A row's problem is convex, and the most that an update would multiply one of its shares by bounds how far
# its loss is from the least.
_MOST_GROWTH = 1 + 3e-4
_MOST_SWEEPS = 500
# A step makes a dozen temporaries, so it takes only so many rows at a time.
_BATCH_ROWS = 2**14


class Prior(Protocol):
    """What rows are drawn towards."""

    def blended(self, sums: Floats) -> Floats:
        """Return a sweep's sums with the prior's part of each row's mass given to the prior's shares."""


def project(
    loss: Loss, model: CPModel, mode: int, *, sizes: Sequence[int] | None = None, prior: Prior | None = None
) -> Floats:
    """Return the rows of `mode` that minimise `loss`, with the other factors fixed and unweighted.

    Parameters
    ----------
    sizes
        The lengths of the model's own modes, if its factors have further rows that stand for unseen labels.
        Those rows hold none of the model's mass.
    """
    tensor, rank = loss.tensor, len(model.weights)
    if tensor.nnz == 0:
        return np.zeros((tensor.shape[mode], rank))
    factors = [np.maximum(factor, FLOOR) for factor in model.factors]
    own = (
        [
            f * (np.arange(len(f)) < size)[:, None]
            for f, size in zip(factors, sizes or tensor.shape, strict=True)
        ]
        if tensor.exposure
        else factors
    )
    prices = np.maximum(denominator(tensor.exposure, own, mode), 1e-100)
    sweeps = itertools.count()

    def sums_at(rows: Floats) -> Floats:
        slack = max(3e-3 * 0.5 ** next(sweeps), 1e-9)
        sums = loss.row_sums([*factors[:mode], rows / prices, *factors[mode + 1 :]], mode, slack)
        return sums if prior is None else prior.blended(sums)

    shares, masses = fit_shares(sums_at, tensor.shape[mode], rank)
    rows: Floats = shares * masses[:, None] ** (1 / (1 - loss.target_power)) / prices
    return rows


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
    batches = [
        _Batch(np.arange(start, min(start + _BATCH_ROWS, size)), rank)
        for start in range(0, size, _BATCH_ROWS)
    ]
    for sweep in range(_MOST_SWEEPS + 1):
        rows = np.zeros_like(shares)
        for batch in batches:
            rows[batch.active] = shares[batch.active]
        sums = sums_at(rows)
        for batch in batches:
            masses[batch.active] = sums[batch.active].sum(axis=1)
            if sweep < _MOST_SWEEPS:
                batch.advance(shares, sums, masses)
        del rows, sums
        if not (batches := [batch for batch in batches if len(batch.active)]):
            break
    return shares, masses


class _Batch:
    """The rows of a stretch that are still `active`, with each one's stride, last pull and last move."""

    def __init__(self, active: Offsets, rank: int) -> None:
        self.active = active
        self._stride = np.full((len(active), 1), FIRST_STRIDE)
        self._pull = self._move = np.zeros((len(active), rank))

    def advance(self, shares: Floats, sums: Floats, masses: Floats) -> None:
        """Drop the rows that have settled, and move the others' `shares` in place."""
        current, updated = shares[self.active], floored_columns(sums[self.active].T).T
        moving = (masses[self.active] > 0) & (updated > _MOST_GROWTH * current).any(axis=1)
        self.active, current, updated = self.active[moving], current[moving], updated[moving]
        move, pull = self._move[moving], np.log(updated / current)

        stride = next_stride(self._stride[moving], _cosines(pull, self._pull[moving], current))
        # No objective is at hand for a row, so momentum ends where it runs against the pull.
        momentum = MOMENTUM * (_cosines(pull, move, current) > 0)
        moved = floored_columns(accelerated(updated, (stride - 1) * pull + momentum * move).T).T
        shares[self.active] = moved
        self._stride, self._pull, self._move = stride, pull, np.log(moved / current)


def _cosines(left: Floats, right: Floats, weights: Floats) -> Floats:
    """Return the weighted cosine between each pair of rows, as a column."""
    pairs = (left, right), (left, left), (right, right)
    product, *squares = (np.einsum("ir,ir,ir->i", weights, *pair)[:, None] for pair in pairs)
    cosines: Floats = product / np.maximum(np.sqrt(squares[0] * squares[1]), np.finfo(float).tiny)
    return cosines
