"""Products of a block with the factors: the model at the nonzeros, and the MTTKRP."""

from collections.abc import Sequence

import numpy as np

from swiftdask.native.arrays import Floats, frozen
from swiftdask.runners.base import Rows
from swiftdask.solver.baselines import product_kernels
from swiftdask.tensor.blocks import FibreBlock


class NonzeroWork:
    """The base of work on a block that reads no cell but its nonzeros."""

    def rows(self, block: FibreBlock) -> Rows:
        return block.rows


class Products:
    """A block, together with the factor rows that it touches."""

    def __init__(self, block: FibreBlock, factors: Sequence[Floats]) -> None:
        self._block = block
        self._order = [block.mode, *block.other_modes]
        self._starts = np.cumsum([len(factors[mode]) for mode in self._order[:-1]])
        self._stack = np.concatenate([factors[mode] for mode in self._order])
        self._operands = tuple(
            map(frozen, (block.keys, block.offsets, block.positions, self._starts, self._stack))
        )

    def model_values(self) -> Floats:
        """Return the model's value at each nonzero."""
        values = np.empty(self._block.nnz)
        product_kernels.evaluate(*self._operands, np.empty(self._stack.shape[1]), values)
        return values

    def mttkrp(self, values: Floats) -> dict[int, Floats]:
        """Return, by mode, `values` unfolded and multiplied by the other factors' Khatri-Rao product."""
        sums = np.zeros(self._stack.shape)
        product_kernels.contract(*self._operands, frozen(values), *np.empty((2, sums.shape[1])), sums)
        return dict(zip(self._order, np.split(sums, self._starts), strict=True))
