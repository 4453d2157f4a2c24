"""The CP model: weights, and one factor matrix for each mode."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from swiftdask.native.arrays import Floats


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
