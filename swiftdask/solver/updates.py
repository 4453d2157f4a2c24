"""Π and the multiplicative update.

A sweep at the current model gives each component's share of a target tensor, summed by mode and row. For
SWIFT the target is the mean of the rearranged Δ(Tₙ); for Poisson CP it is the data. The model that
reproduces those sums is the EM form of the multiplicative update. It changes all factors at once, and never
raises the objective.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from swiftdask.cp.model import CPModel, floored_columns, floored_weights
from swiftdask.native.arrays import Floats


@dataclass(frozen=True)
class Update:
    """The multiplicative update, under the user's constraints.

    Attributes
    ----------
    fixed_modes
        The modes whose factors stay as they are.
    sparsity
        By mode, the strength of a penalty on each component's weight times its column's entropy.
    """

    fixed_modes: Collection[int] = ()
    sparsity: Mapping[int, float] = field(default_factory=dict)

    def penalty(self, model: CPModel) -> float:
        """Return the sparsity penalty, in units of the model's mass."""
        return float(np.sum(model.weights * sum(self._entropies(model).values())))

    def __call__(self, model: CPModel, sums: Sequence[Floats]) -> CPModel:
        """Return the updated model, given the target's sums at `model`."""
        entropies = self._entropies(model)
        factors = list(model.factors)
        for mode, shares in enumerate(sums):
            if mode in self.fixed_modes:
                continue
            if mode in entropies:
                # The penalty is concave, so its tangent majorises it: it raises the price of small entries.
                del entropies[mode]
                prices = 1 + sum(entropies.values()) - self.sparsity[mode] * np.log(factors[mode])
                factors[mode] = floored_columns(shares / prices)
                entropies[mode] = self.sparsity[mode] * _entropy(factors[mode])
            else:
                factors[mode] = floored_columns(shares)
        return CPModel(floored_weights(sums[0].sum(axis=0) / (1 + sum(entropies.values()))), factors)

    def _entropies(self, model: CPModel) -> dict[int, Floats]:
        return {mode: strength * _entropy(model.factors[mode]) for mode, strength in self.sparsity.items()}


def _entropy(factor: Floats) -> Floats:
    entropy: Floats = -np.einsum("ir,ir->r", factor, np.log(factor))
    return entropy
