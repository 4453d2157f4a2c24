"""The CP model: weights, and one factor matrix for each mode."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from swiftdask.native.arrays import Floats
from swiftdask.runners.partitioned import map_rows

# The least share of a column, or of the largest weight, that an entry keeps. An entry at zero could never
# grow again, and this one leaves a fibre's model values, and their reciprocals, well within float32.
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

    def weighted_factors(self, mode: int = 0) -> list[Floats]:
        """Return the factors with the weights multiplied into that of `mode`."""
        return [factor * self.weights if m == mode else factor for m, factor in enumerate(self.factors)]


def floored_columns(factor: Floats, sums: Floats | None = None) -> Floats:
    """Return nonnegative columns divided by their `sums`, with no entry below `FLOOR`."""
    shares: Floats = map_rows(
        _floored_shares, factor, factor.sum(axis=0) if sums is None else sums, len(factor)
    )
    return shares


def floored_weights(weights: Floats) -> Floats:
    """Return weights with none below `FLOOR` times the largest."""
    floored: Floats = np.maximum(weights, FLOOR * weights.max())
    return floored


def floored(model: CPModel) -> CPModel:
    """Return the model with every entry at or above the floor."""
    return CPModel(floored_weights(model.weights), [floored_columns(factor) for factor in model.factors])


def _shares(rows: Floats, sums: Floats, size: int) -> Floats:
    """Divide some of a factor's `size` rows by its columns' sums. A column of zeros becomes flat."""
    shares: Floats = rows / np.where(sums > 0, sums, 1)
    shares[:, ~(sums > 0)] = 1 / size
    return shares


def _floored_shares(rows: Floats, sums: Floats, size: int) -> Floats:
    shares = _shares(rows, sums, size)
    return np.maximum(shares, FLOOR, out=shares)
