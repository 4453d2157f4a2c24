"""Π and the multiplicative update.

A sweep at the current model gives each component's share of a target tensor, summed by mode and row. For
SWIFT the target is the mean of the rearranged Δ(Tₙ); for Poisson CP it is the data. The model that
reproduces those sums is the EM form of the multiplicative update. It changes all factors at once, and never
raises the objective.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from swiftdask.native.arrays import Floats
from swiftdask.solver.model import CPModel

# The least share of a column, or of the largest weight, that an entry keeps. An entry at zero could never
# grow again, and this one leaves a fibre's model values, and their reciprocals, well within float32.
FLOOR = 1e-15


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
