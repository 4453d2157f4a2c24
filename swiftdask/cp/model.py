"""The CP model: weights, and one factor matrix for each mode."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from swiftdask.native.arrays import Array, Floats
from swiftdask.runners.partitioned import map_rows

# No entry falls below this share of its column, and no weight below this share of the largest, because a zero
# could never grow again. The model's values and their reciprocals then stay well within float32.
FLOOR = 1e-15


class CPModel(NamedTuple):
    """A weighted sum of outer products. The absolute values in each factor column sum to one.

    During a fit, the samples' factor may be `Partitioned`.
    """

    weights: Floats
    factors: list[Floats]

    @classmethod
    def from_factors(cls, factors: Sequence[Floats], weights: Floats | float = 1.0) -> "CPModel":
        """Move the scale of every column into the weights. A column of zeros becomes flat, with no weight."""
        norms = [np.abs(factor).sum(axis=0) for factor in factors]
        normalised = [
            map_rows(_shares, factor, norm, len(factor)) for factor, norm in zip(factors, norms, strict=True)
        ]
        return cls(weights * np.prod(norms, axis=0), normalised)

    def reordered(self, order: Array) -> "CPModel":
        """Return the model with its components in another order."""
        return CPModel(self.weights[order], [map_rows(np.take, factor, order, 1) for factor in self.factors])

    def weighted_factors(self, mode: int = 0) -> list[Floats]:
        """Return the factors with the weights multiplied into that of `mode`."""
        return [factor * self.weights if m == mode else factor for m, factor in enumerate(self.factors)]


def carried_rows(factor: Floats, positions: Array, fill: Floats | float | None = None) -> Floats:
    """Return a factor for other labels, given each one's position in `factor`, or -1 if it is new.

    A new label gets the row `fill`. By default that is a flat column's value.

    Examples
    --------
    >>> carried_rows(np.array([[0.75], [0.25]]), np.array([1, -1, 0])).ravel()
    array([0.25, 0.5 , 0.75])
    """
    rows = np.empty((len(positions), factor.shape[1]))
    rows[:] = 1 / (len(factor) or len(positions)) if fill is None else fill
    rows[positions >= 0] = factor[positions[positions >= 0]]
    return rows


def floored_columns(factor: Floats, sums: Floats | None = None) -> Floats:
    """Return nonnegative columns divided by their `sums`, with no entry below `FLOOR`."""
    return map_rows(_floored_shares, factor, factor.sum(axis=0) if sums is None else sums, len(factor))


def floored_weights(weights: Floats) -> Floats:
    """Return weights with none below `FLOOR` times the largest."""
    return np.maximum(weights, FLOOR * weights.max())


def floored(model: CPModel) -> CPModel:
    """Return the model with every entry at or above the floor."""
    return CPModel(floored_weights(model.weights), [floored_columns(factor) for factor in model.factors])


def _shares(rows: Floats, sums: Floats, size: int) -> Floats:
    """Divide some of a factor's `size` rows by its columns' sums. A column of zeros becomes flat."""
    if (sums > 0).all():
        return rows / sums
    shares = rows / np.where(sums > 0, sums, 1)
    shares[:, ~(sums > 0)] = 1 / size
    return shares


def _floored_shares(rows: Floats, sums: Floats, size: int) -> Floats:
    shares = _shares(rows, sums, size)
    return np.maximum(shares, FLOOR, out=shares)
