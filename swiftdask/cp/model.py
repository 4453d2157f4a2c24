"""The CP model: weights, and one factor matrix for each mode."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from swiftdask.native.arrays import Floats

# The least share of a column, or of the largest weight, that an entry keeps. An entry at zero could never
# grow again, and this one leaves a fibre's model values, and their reciprocals, well within float32.
FLOOR = 1e-15


class CPModel(NamedTuple):
    """A weighted sum of outer products. The absolute values in each factor column sum to one."""

    weights: Floats
    factors: list[Floats]

    @classmethod
    def from_factors(cls, factors: Sequence[Floats], weights: Floats | float = 1.0) -> "CPModel":
        """Move the scale of every column into the weights. A column of zeros becomes flat, with no weight."""
        norms = [np.abs(factor).sum(axis=0) for factor in factors]
        normalised = [
            np.divide(factor, norm, out=np.full(factor.shape, 1 / len(factor)), where=norm > 0)
            for factor, norm in zip(factors, norms, strict=True)
        ]
        return cls(weights * np.prod(norms, axis=0), normalised)

    def weighted_factors(self, mode: int = 0) -> list[Floats]:
        """Return the factors with the weights multiplied into that of `mode`."""
        return [factor * self.weights if m == mode else factor for m, factor in enumerate(self.factors)]

    def largest_first(self) -> "CPModel":
        """Return the model with its components in order of falling weight."""
        order = np.argsort(-self.weights, kind="stable")
        return CPModel(self.weights[order], [factor.take(order, axis=1) for factor in self.factors])


def floored_columns(factor: Floats) -> Floats:
    """Return nonnegative columns scaled to sum to one, with no entry much below `FLOOR`."""
    sums = factor.sum(axis=0)
    shares: Floats = factor / np.where(sums > 0, sums, 1)
    np.maximum(shares, FLOOR, out=shares)
    shares /= shares.sum(axis=0)
    return shares


def floored_weights(weights: Floats) -> Floats:
    """Return weights with none below `FLOOR` times the largest."""
    floored: Floats = np.maximum(weights, FLOOR * weights.max())
    return floored


def floored(model: CPModel) -> CPModel:
    """Return the model with every entry at or above the floor."""
    return CPModel(floored_weights(model.weights), [floored_columns(factor) for factor in model.factors])
