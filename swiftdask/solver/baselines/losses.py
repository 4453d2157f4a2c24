"""The gamma and Bernoulli losses of generalised CP (Hong, Kolda and Duersch, 2020).

With m the model's value, either loss is log(m + offset) at every cell, plus a term at each nonzero.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence

import numpy as np

from swiftdask.cp.products import NonzeroWork, Products
from swiftdask.native.arrays import Array, Floats
from swiftdask.runners.base import Contribution, Rows
from swiftdask.tensor.blocks import FibreBlock

EPSILON = 1e-10
"""Keeps the losses finite where the model is zero. The Tensor Toolbox and GenTen use the same value."""


class CellLoss(NonzeroWork, ABC):
    """A loss. As work on a block, it adds up the nonzeros' terms and their negated gradient in the factors.

    The work's setting is the one mode whose gradient is wanted, or None for all.

    Attributes
    ----------
    offset
        The constant in the term of every cell.
    safe_power
        The power of a multiplicative update that cannot raise the loss.
    """

    offset: float
    safe_power: float

    @abstractmethod
    def at_nonzeros(self, values: Floats, model: Floats) -> tuple[Floats, Floats]:
        """Return each nonzero's term, and its negated derivative in the model's value."""

    def __call__(
        self,
        block: FibreBlock,
        rows: Rows,
        factors: Sequence[Floats],
        settings: int | None,
        state: Array | None,
    ) -> Contribution:
        products = Products(block, factors)
        terms, pulls = self.at_nonzeros(block.values, products.model_values() + EPSILON)
        return Contribution(products.mttkrp(pulls, settings), np.array([terms.sum()]))


class Gamma(CellLoss):
    """x / (m + ε) + log(m + ε)."""

    offset, safe_power = EPSILON, 0.5

    def at_nonzeros(self, values: Floats, model: Floats) -> tuple[Floats, Floats]:
        ratios = values / model
        return ratios, ratios / model


class Bernoulli(CellLoss):
    """log(m + 1) − [x > 0] log(m + ε), where m is the odds that the cell is not zero."""

    offset, safe_power = 1.0, 1.0

    def at_nonzeros(self, values: Floats, model: Floats) -> tuple[Floats, Floats]:
        return -np.log(model), 1 / model


LOSSES: dict[str, CellLoss] = {"gamma": Gamma(), "bernoulli": Bernoulli()}
