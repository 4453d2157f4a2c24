"""Tensors with entries renumbered or left out. One from a store is edited as its blocks are loaded."""

import operator
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
import pandas as pd

from swiftdask.native.arrays import Floats, Indices
from swiftdask.runners.base import Runner
from swiftdask.tensor.base import Tensor
from swiftdask.tensor.blocks import BlockSource, FibreBlock, single_block
from swiftdask.tensor.sparse_tensor import SparseTensor, canonical_entries

Edit: TypeAlias = Callable[[Indices, Floats], tuple[Indices, Floats]]
"""Given (modes, entries) indices, which it may overwrite, and their values, returns the entries to keep."""


def edited(tensor: Tensor, edit: Edit, labels: Mapping[str, pd.Index], runner: Runner) -> Tensor:
    """Return a tensor with these `labels`, of the entries that `edit` makes of `tensor`'s."""
    if not isinstance(tensor, SparseTensor):
        return _EditedTensor(tensor, edit, labels, runner)
    columns, values = edit(tensor.coords.T.copy(), tensor.values)
    shape = [len(index) for index in labels.values()]
    return SparseTensor(columns.T, values, shape, modes=tensor.modes, labels=labels)


@dataclass(frozen=True, eq=False)
class _EditedBlock:
    """A stored block that is edited as it is loaded. Its counts are upper bounds."""

    source: BlockSource
    edit: Edit
    mode: int
    n_fibres: int
    nnz: int

    def load(self) -> FibreBlock:
        block = self.source.load()
        columns = np.array([block.column(mode) for mode in range(len(block.rows))])
        columns, values = canonical_entries(*self.edit(columns, block.values))
        return single_block(list(columns), values, self.mode)


class _EditedTensor(Tensor):
    """A stored tensor, edited. It is never held whole."""

    def __init__(self, source: Tensor, edit: Edit, labels: Mapping[str, pd.Index], runner: Runner) -> None:
        self.modes, self.labels, self.attrs = source.modes, labels, source.attrs
        self.shape = tuple(len(index) for index in labels.values())
        self._source = source
        self._blocks = [
            [_EditedBlock(block, edit, mode, block.n_fibres, block.nnz) for block in source.blocks(mode)]
            for mode in range(source.ndim)
        ]
        last = self._blocks[-1]
        totals: Floats = runner.fold(_count_and_sum, last, operator.add) if last else np.zeros(2)
        self._nnz, self._sum = totals

    @property
    def nnz(self) -> int:
        return int(self._nnz)

    def sum(self) -> float:
        return float(self._sum)

    def blocks(self, mode: int) -> Sequence[BlockSource]:
        return self._blocks[mode]

    def fingerprint(self) -> str:
        return f"{self._source.fingerprint()} as {self.shape} with {self.nnz} nonzeros"


def _count_and_sum(block: FibreBlock) -> Floats:
    return np.array([block.nnz, block.values.sum()])
