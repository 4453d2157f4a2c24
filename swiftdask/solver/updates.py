"""Π and the multiplicative update.

A sweep at the current model gives each component's share of a target tensor, summed by mode and row. For
SWIFT the target is the mean of the rearranged Δ(Tₙ); for Poisson CP it is the data. The model that
reproduces those sums is the EM form of the multiplicative update. It changes all factors from one sweep, and
never raises the objective.

Only observed cells can reproduce the sums, so with an exposure each factor's sums have a denominator. It
depends on the other factors, and the modes therefore take turns.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from swiftdask.cp.model import CPModel, floored_columns, floored_weights
from swiftdask.cp.observed import denominator, observed_parts
from swiftdask.native.arrays import Floats
from swiftdask.runners.partitioned import map_rows, sum_rows
from swiftdask.tensor.exposure import Exposure

# A denominator below this share of its column's mean is rounding error, and its entry keeps its value.
_UNOBSERVED = 1e-12


@dataclass(frozen=True)
class MultiplicativeUpdate:
    """The multiplicative update, under the user's constraints.

    Attributes
    ----------
    fixed_modes
        The modes whose factors stay as they are.
    sparsity
        By mode, the strength of a penalty on each component's weight times its column's entropy.
        Under an exposure, `in_unit_of` converts the strengths that a user gives.
    """

    fixed_modes: Collection[int] = ()
    sparsity: Mapping[int, float] = field(default_factory=dict)

    def in_unit_of(self, exposure: Exposure | None) -> Self:
        """Return this update with `sparsity` in the exposure's unit, so that days or years give one fit."""
        unit = exposure.mean() if exposure is not None and self.sparsity else 1.0
        return replace(self, sparsity={mode: unit * strength for mode, strength in self.sparsity.items()})

    def penalty(self, model: CPModel) -> float:
        """Return the sparsity penalty, in units of the model's observed mass."""
        terms = (strength * _entropy(model.factors[mode]) for mode, strength in self.sparsity.items())
        return float(sum(model.weights @ term for term in terms))

    def __call__(
        self, model: CPModel, sums: Sequence[Floats], exposure: Exposure | None = None
    ) -> tuple[CPModel, Floats]:
        """Return the updated model and its masses in observed cells, given the target's sums at `model`."""
        factors, masses, strengths = list(model.factors), sums[-1].sum(axis=0), self.sparsity
        entropies = {mode: strength * _entropy(factors[mode]) for mode, strength in strengths.items()}
        last: tuple[Floats, Floats] | None = None
        for mode, shares in enumerate(sums):
            if mode in self.fixed_modes:
                continue
            if mode not in strengths and (exposure is None or mode not in exposure.modes):
                # Every mode's sums add up to the masses, which saves a round over the samples' rows.
                factors[mode] = floored_columns(shares, None if mode else masses)
                continue
            entropies.pop(mode, None)
            observed = denominator(exposure, factors, mode)
            prices = observed + sum(entropies.values()) if entropies else observed
            if mode in strengths:
                # The penalty is concave, so its tangent majorises it: it raises the price of small entries.
                prices = prices - strengths[mode] * np.log(factors[mode])
            factors[mode] = _quotient(shares, prices, factors[mode], masses)
            last = observed, factors[mode]
            if mode in strengths:
                entropies[mode] = strengths[mode] * _entropy(factors[mode])
        # The last denominator and its factor give the observed parts, without another pass over the exposure.
        parts = sum_rows(np.einsum, "ir,ir->r", *last) if last else observed_parts(exposure, factors)
        weights = floored_weights(masses / (parts + sum(entropies.values())))
        return CPModel(weights, factors), weights * parts


def _quotient(sums: Floats, prices: Floats, factor: Floats, masses: Floats) -> Floats:
    """Return the columns of ``sums / prices``. An entry without a price keeps its value in `factor`."""
    whole, weighted = sum_rows(_price_sums, prices, factor)
    least = _UNOBSERVED * whole / len(prices)
    return floored_columns(map_rows(_divided, sums, prices, factor, least, masses / weighted))


def _price_sums(prices: Floats, factor: Floats) -> Floats:
    return np.array([np.einsum("ir->r", prices), np.einsum("ir,ir->r", prices, factor)])


def _divided(sums: Floats, prices: Floats, factor: Floats, least: Floats, weights: Floats) -> Floats:
    quotient = factor * (least * weights)
    quotient += sums
    quotient /= prices + least
    return quotient


def _entropy(factor: Floats) -> Floats:
    return -sum_rows(np.einsum, "ir,ir->r", factor, np.log(factor))
