"""Π and the multiplicative update.

A sweep at the current model gives each component's share of a target tensor, summed by mode and row. For
SWIFT the target is the mean of the rearranged Δ(Tₙ); for Poisson CP it is the data. The model that
reproduces those sums is the EM form of the multiplicative update. It changes all factors from one sweep, and
never raises the objective.

Only observed cells can reproduce the sums, so with an exposure each factor's sums have a denominator. It
depends on the other factors, so the modes are updated in turn. An entry's *price* is that denominator plus
the gradient of any penalty.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Self, TypeAlias

import numpy as np

from swiftdask.cp.model import CPModel, floored_columns, floored_weights
from swiftdask.cp.observed import denominator, observed_parts
from swiftdask.native.arrays import Floats
from swiftdask.runners.partitioned import map_rows, sum_rows
from swiftdask.tensor.exposure import Exposure
from swiftdask.tensor.parts import STACKED_MODE

# A denominator below this share of its column's mean is rounding error, and its entry keeps its value.
_UNOBSERVED = 1e-12


Span: TypeAlias = tuple[int, range]
"""A mode other than the samples', and some of its rows: a part of a stacked tensor."""


@dataclass(frozen=True)
class MultiplicativeUpdate:
    """The multiplicative update, under the user's constraints. Each is on a whole mode, or on a `Span`.

    Attributes
    ----------
    fixed_modes
        The factors that stay as they are. A fixed span's rows may only be scaled, by one ratio a column.
    sparsity
        The strengths of penalties on each component's weight times its column's entropy. That of a span is
        Σ u log(U / u), where U is the sum of its entries u. `in_unit_of` converts a user's strengths.
    """

    fixed_modes: Collection[int | Span] = ()
    sparsity: Mapping[int | Span, float] = field(default_factory=dict)

    def in_unit_of(self, exposure: Exposure | None) -> Self:
        """Return this update with `sparsity` in the exposure's unit, so that days or years give one fit."""
        if exposure is None:
            return self
        sparsity = {key: _mean_exposure(exposure, key) * strength for key, strength in self.sparsity.items()}
        return replace(self, sparsity=sparsity)

    def penalty(self, model: CPModel) -> float:
        """Return the sparsity penalty, in units of the model's observed mass."""
        return float(sum(model.weights @ self._entropy(m, model.factors[m]) for m in self._sparse_modes))

    def __call__(
        self, model: CPModel, sums: Sequence[Floats], exposure: Exposure | None = None
    ) -> tuple[CPModel, Floats]:
        """Return the updated model and its masses in observed cells, given the target's sums at `model`."""
        factors, masses, sparse_modes = list(model.factors), sums[-1].sum(axis=0), self._sparse_modes
        entropies = {mode: self._entropy(mode, factors[mode]) for mode in sparse_modes}
        last: tuple[Floats, Floats] | None = None
        for mode, shares in enumerate(sums):
            if mode in self.fixed_modes:
                continue
            fixed_rows = [_rows(key) for key in self.fixed_modes if _mode(key) == mode]
            if not (fixed_rows or mode in sparse_modes or (exposure is not None and mode in exposure.modes)):
                # Every mode's sums add up to the masses, which saves a round over the samples' rows.
                factors[mode] = floored_columns(shares, None if mode else masses)
                continue
            entropies.pop(mode, None)
            observed = denominator(exposure, factors, mode)
            prices = observed + sum(entropies.values()) if entropies else observed
            if mode in sparse_modes:
                # The penalty is concave, so its tangent majorises it: it raises the price of small entries.
                prices = prices + self._entropy_slopes(mode, factors[mode])
            for rows in fixed_rows:
                shares, prices = _tied(rows, factors[mode], shares, prices)
            factors[mode] = _quotient(shares, prices, factors[mode], masses)
            last = observed, factors[mode]
            if mode in sparse_modes:
                entropies[mode] = self._entropy(mode, factors[mode])
        # The last denominator and its factor give the observed parts, without another pass over the exposure.
        parts = sum_rows(np.einsum, "ir,ir->r", *last) if last else observed_parts(exposure, factors)
        weights = floored_weights(masses / (parts + sum(entropies.values())))
        return CPModel(weights, factors), weights * parts

    @property
    def _sparse_modes(self) -> list[int]:
        return sorted(set(map(_mode, self.sparsity)))

    def _entropy(self, mode: int, factor: Floats) -> Floats:
        """Return each component's penalty on one factor, at a weight of one."""
        return sum_rows(np.einsum, "ir,ir->r", factor, self._entropy_slopes(mode, factor))

    def _entropy_slopes(self, mode: int, factor: Floats) -> Floats:
        """Return the gradient of that penalty in the factor's entries."""
        slopes = -self.sparsity.get(mode, 0.0) * np.log(factor)
        for key, strength in self.sparsity.items():
            if key != mode and _mode(key) == mode:
                part = factor[_rows(key)]
                slopes[_rows(key)] += strength * np.log(part.sum(axis=0) / part)
        return slopes


def _mode(key: int | Span) -> int:
    return key[0] if isinstance(key, tuple) else key


def _rows(key: int | Span) -> slice:
    return slice(key[1].start, key[1].stop) if isinstance(key, tuple) else slice(None)


def _mean_exposure(exposure: Exposure, key: int | Span) -> float:
    """Return a part's mean exposure if it has its own table, and otherwise the whole tensor's."""
    return next((table for span, table in exposure.tables if key == (STACKED_MODE, span)), exposure).mean()


def _tied(rows: slice, factor: Floats, sums: Floats, prices: Floats) -> tuple[Floats, Floats]:
    """Return sums and prices whose quotient changes some `rows` of each column by one common ratio."""
    shapes = factor[rows] / factor[rows].sum(axis=0)
    sums, prices = sums.copy(), np.broadcast_to(prices, factor.shape).copy()
    sums[rows], prices[rows] = shapes * sums[rows].sum(axis=0), (shapes * prices[rows]).sum(axis=0)
    return sums, prices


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
