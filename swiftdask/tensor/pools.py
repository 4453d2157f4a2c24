"""Pools: groups of a mode's labels that share one row of the factor, and the data as such a model sees them.

A label's row is its share of its pool times the pool's row, so the factor is A = P F with P fixed. The solver
works on F, whose length is bounded however many labels there are.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd
import scipy.sparse

from swiftdask.native.arrays import Array, Floats, Indices
from swiftdask.tensor.base import Tensor
from swiftdask.tensor.blocks import BlockSource
from swiftdask.tensor.exposure import Exposure
from swiftdask.tensor.index_maps import IndexMap
from swiftdask.tensor.shards import LazyDict, Sharded
from swiftdask.tensor.sparse_tensor import SparseTensor
from swiftdask.tensor.views import LazyTensor, edited_blocks

# A label without data keeps this share of the mean mass, so that a model can still give it a little.
_LEAST_MASS = 1e-9


@dataclass(frozen=True, eq=False)
class Pools:
    """The pools of one mode.

    Attributes
    ----------
    of
        Each label's pool. Pools are numbered in the order of their first labels.
    shares
        Each label's share of its pool.

    Examples
    --------
    >>> pools = Pools.weighted(np.array([7, 2, 7]), masses=np.array([1.0, 5.0, 3.0]))
    >>> pools.of, pools.spread(np.array([[8.0], [2.0]])).ravel().round(6)
    (array([0, 1, 0], dtype=int32), array([2., 2., 6.]))
    """

    of: Indices
    shares: Floats

    @classmethod
    def weighted(cls, groups: Array, masses: Floats) -> Self:
        """Make a pool of each group of labels, and divide it among them by their `masses`."""
        of = pd.factorize(groups)[0].astype(np.int32)
        masses = masses + _LEAST_MASS * (masses.mean() or 1)
        return cls(of, masses / np.bincount(of, masses)[of])

    @cached_property
    def count(self) -> int:
        """The number of pools."""
        return int(self.of.max()) + 1

    def spread(self, rows: Floats) -> Floats:
        """Return a row for each label, given one for each pool."""
        return rows[self.of] * self.shares[:, None]

    def summed(self, rows: Floats) -> Floats:
        """Return a row for each pool, given one for each label."""
        ones, offsets = np.ones(len(self.of)), np.arange(len(self.of) + 1)
        return scipy.sparse.csc_array((ones, self.of, offsets), (self.count, len(self.of))) @ rows

    def of_span(self, span: range) -> range:
        """Return the pools of some consecutive labels that share none with the others, as a part's do."""
        own = self.of[span.start : span.stop]
        return range(own[0], own.max() + 1) if span else range(0)

    def padded(self, size: int) -> Self:
        """Return the pools of `size` labels, in which each label after these has a pool to itself."""
        further = self.count + np.arange(size - len(self.of), dtype=np.int32)
        return type(self)(np.append(self.of, further), np.append(self.shares, np.ones(len(further))))

    def exposure(self, exposure: Exposure | None, mode: int) -> Exposure | None:
        """Return the exposure by pool along `mode`: the mean of its labels', each counted by its share."""
        return exposure and exposure.renumbered(mode, IndexMap.of(self.of), self.count, shares=self.shares)


def summed_factors(factors: Sequence[Floats], pools: Mapping[int, Pools]) -> list[Floats]:
    """Return the factors with a row for each pool, in the modes that have `pools`."""
    return [pools[mode].summed(factor) if mode in pools else factor for mode, factor in enumerate(factors)]


def spread_factors(factors: Sequence[Floats], pools: Mapping[int, Pools]) -> list[Floats]:
    """Return the factors with a row for each label, in the modes that have `pools`."""
    return [pools[mode].spread(factor) if mode in pools else factor for mode, factor in enumerate(factors)]


def pooled(tensor: Tensor, pools: Mapping[int, Pools]) -> Tensor:
    """Return the tensor summed by pool, or the tensor itself if no mode has `pools`."""
    return PooledTensor(tensor, pools) if pools else tensor


class PooledTensor(LazyTensor):
    """A tensor's entries summed by pool, in blocks that are cut where those of its `source` are.

    One partition of the samples therefore serves both. Entries are summed within a block only, so a cell may
    occur in two, and `nnz` is an upper bound. Sums over the entries are unaffected.
    """

    def __init__(self, source: Tensor, pools: Mapping[int, Pools]) -> None:
        self.source, self.pools, self.modes, self.attrs = source, pools, source.modes, {}
        self.shape = tuple(pools[m].count if m in pools else size for m, size in enumerate(source.shape))
        numbers = {self.modes[mode]: pd.RangeIndex(self.shape[mode]) for mode in pools}
        self.labels = LazyDict(source.labels) | numbers
        self._blocks: dict[int, Sequence[BlockSource]] = {}

    @cached_property
    def exposure(self) -> Exposure | None:
        exposure = self.source.exposure
        for mode, pools in self.pools.items():
            exposure = pools.exposure(exposure, mode)
        return exposure

    @property
    def nnz(self) -> int:
        return self.source.nnz

    def sum(self) -> float:
        return self.source.sum()

    def fingerprint(self) -> str:
        return self.load().fingerprint()

    def subset(self, mode: int, positions: range | Array, labels: pd.Index | Sharded) -> Tensor:
        if mode in self.pools:
            return self.load().subset(mode, positions, labels)
        return PooledTensor(self.source.subset(mode, positions, labels), self.pools)

    def _unread_blocks(self, mode: int) -> Sequence[BlockSource]:
        if mode not in self._blocks:
            maps = {along: IndexMap(range(len(pools.of)), pools.of) for along, pools in self.pools.items()}
            blocks = edited_blocks(self.source.blocks(mode), maps)
            is_in_memory = isinstance(self.source, SparseTensor)
            self._blocks[mode] = [block.load() for block in blocks] if is_in_memory else blocks
        return self._blocks[mode]
