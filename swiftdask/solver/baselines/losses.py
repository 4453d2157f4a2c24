"""The gamma and Bernoulli losses of generalised CP (Hong, Kolda and Duersch, 2020).

With m the model's value, either loss is log(m + offset) at every cell, plus a term at each nonzero.
"""

import numpy as np

from swiftdask.cp.products import CellWork
from swiftdask.native.arrays import Floats

EPSILON = 1e-10
"""Keeps the losses finite where the model is zero. The Tensor Toolbox and GenTen use the same value."""


class CellLoss(CellWork):
    """A loss, with its terms at the nonzeros as work on a block.

    Attributes
    ----------
    offset
        The constant in the term of every cell.
    safe_power
        The power of a multiplicative update that cannot raise the loss.
    """

    offset: float
    safe_power: float


class Gamma(CellLoss):
    """x / (m + ε) + log(m + ε)."""

    offset, safe_power = EPSILON, 0.5

    def at_nonzeros(self, values: Floats, model: Floats) -> tuple[Floats, Floats]:
        ratios = values / (model + EPSILON)
        return ratios, ratios / (model + EPSILON)


class Bernoulli(CellLoss):
    """log(m + 1) − [x > 0] log(m + ε), where m is the odds that the cell is not zero."""

    offset, safe_power = 1.0, 1.0

    def at_nonzeros(self, values: Floats, model: Floats) -> tuple[Floats, Floats]:
        return -np.log(model + EPSILON), 1 / (model + EPSILON)


LOSSES: dict[str, CellLoss] = {"gamma": Gamma(), "bernoulli": Bernoulli()}
