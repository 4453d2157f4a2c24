"""Products of a block with the factors: the model at the nonzeros, and the MTTKRP."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from itertools import accumulate, pairwise
from typing import TypeVar

import numpy as np

from swiftdask.cp import product_kernels
from swiftdask.native.arrays import Array, Floats, aligned_zeros, frozen
from swiftdask.native.simd import padded
from swiftdask.runners.base import BlockWork, Contribution, Rows, Runner, Sweep
from swiftdask.tensor.base import Tensor
from swiftdask.tensor.blocks import FibreBlock

Argument = TypeVar("Argument")


class NonzeroWork:
    """The base of work on a block that reads no cell but its nonzeros."""

    def rows(self, block: FibreBlock) -> Rows:
        return block.rows


class CellWork(NonzeroWork, ABC):
    """Adds up a loss's terms at the nonzeros, and their negated gradient in the factors.

    Its setting is the one mode whose gradient is wanted, or None for all.
    """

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
        terms, gradients = self.at_nonzeros(block.values, products.model_values())
        return Contribution(products.mttkrp(gradients, settings), np.array([terms.sum()]))


def bind(work: BlockWork[Argument], tensor: Tensor, runner: Runner) -> Sweep[Argument]:
    """Bind work to the last mode's blocks, which need no sorting and hold runs of samples."""
    return runner.sweep(work, tensor.blocks(tensor.ndim - 1))


class Products:
    """A block, together with the factor rows that it touches."""

    def __init__(self, block: FibreBlock, factors: Sequence[Floats]) -> None:
        order = [block.mode, *block.other_modes]
        ends = [0, *accumulate(len(factors[mode]) for mode in order)]
        self._nnz, self._rank = block.nnz, factors[0].shape[1]
        self._spans = {mode: slice(*span) for mode, span in zip(order, pairwise(ends), strict=True)}
        self._stack = aligned_zeros((ends[-1], padded(self._rank)), np.float64)
        for mode, span in self._spans.items():
            self._stack[span, : self._rank] = factors[mode]
        keys, offsets, positions = frozen(block.keys), frozen(block.offsets), frozen(block.positions)
        self._operands = keys, offsets, positions, tuple(ends[1:-1]), self._stack

    def model_values(self) -> Floats:
        """Return the model's value at each nonzero."""
        values = np.empty(self._nnz)
        product_kernels.evaluate(*self._operands, aligned_zeros(self._stack.shape[1:], np.float64), values)
        return values

    def mttkrp(self, values: Floats, only: int | None = None) -> dict[int, Floats]:
        """Return `values`, unfolded, times the other factors' Khatri-Rao product: for one mode or for all."""
        wanted = tuple(only in (None, mode) for mode in self._spans)
        sums = aligned_zeros(self._stack.shape, np.float64)
        product_kernels.contract(*self._operands, frozen(values), wanted, sums)
        return {mode: sums[span, : self._rank] for mode, span in self._spans.items() if only in (None, mode)}
