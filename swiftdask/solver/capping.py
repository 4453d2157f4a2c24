"""A tensor with its large values lowered to a cap."""

import operator
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from swiftdask.runners.base import Runner
from swiftdask.tensor.base import Tensor
from swiftdask.tensor.blocks import BlockSource, FibreBlock


def capped(tensor: Tensor, cap: float | None, runner: Runner) -> Tensor:
    """Return min(tensor, cap). A block in a store stays there, and is capped where it is loaded."""
    return tensor if cap is None or tensor.nnz == 0 else _CappedTensor(tensor, cap, runner)


class _CappedTensor(Tensor):
    def __init__(self, source: Tensor, cap: float, runner: Runner) -> None:
        self.shape, self.modes, self.labels, self.attrs = (
            source.shape,
            source.modes,
            source.labels,
            source.attrs,
        )
        self._source, self._cap = source, cap
        self._blocks: dict[int, list[BlockSource]] = {}
        self._sum: float = runner.fold(
            partial(_capped_sum, cap), source.blocks(source.ndim - 1), operator.add
        )

    @property
    def nnz(self) -> int:
        return self._source.nnz

    def sum(self) -> float:
        return self._sum

    def blocks(self, mode: int) -> Sequence[BlockSource]:
        if mode not in self._blocks:
            lazy = [_CappedBlock(block, self._cap) for block in self._source.blocks(mode)]
            self._blocks[mode] = [b.load() if isinstance(b.source, FibreBlock) else b for b in lazy]
        return self._blocks[mode]

    def fingerprint(self) -> str:
        return f"{self._source.fingerprint()} capped at {self._cap!r}"


@dataclass(frozen=True, eq=False)
class _CappedBlock:
    source: BlockSource
    cap: float

    @property
    def mode(self) -> int:
        return self.source.mode

    @property
    def n_fibres(self) -> int:
        return self.source.n_fibres

    @property
    def nnz(self) -> int:
        return self.source.nnz

    def load(self) -> FibreBlock:
        block = self.source.load()
        return replace(block, values=np.minimum(block.values, self.cap))


def _capped_sum(cap: float, block: FibreBlock) -> float:
    return float(np.minimum(block.values, cap).sum())
