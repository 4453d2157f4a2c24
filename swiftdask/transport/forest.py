"""Arranges a cost's groups as the forest that forest_kernels.py works on."""

import numpy as np

from swiftdask.costs.base import Groups
from swiftdask.native.arrays import Array, Floats, Indices, aligned_zeros, frozen
from swiftdask.native.simd import LANES, padded
from swiftdask.transport.forest_kernels import Cover, Forest


def count_roots(groups: Groups) -> int:
    """Return the number of trees: one, or for flat groups one each, those of unseen labels included."""
    return max(groups.count, int(groups.of.max()) + 1) if groups.parents is None else 1


class GroupForest:
    """The groups of a cost on `size` indices, with a leaf for each index.

    Attributes
    ----------
    root_costs
        (roots, roots). The cost between two different indices, by the roots of the data's and the model's.
    ceiling
        The highest cost.
    order
        The model's indices, in the order of their leaves.
    homes
        For each data index, the lowest node that sets it apart.
    """

    def __init__(self, groups: Groups, size: int) -> None:
        roots = count_roots(groups)
        if groups.parents is None or groups.heights is None:
            costs = groups.columns(np.arange(roots, dtype=np.int32))
            self.root_costs = np.pad(costs, ((0, 0), (0, roots - groups.count)), "edge")
            parents, heights = np.full(roots, -1), self.root_costs.diagonal()
        else:
            self.root_costs = np.full((1, 1), groups.heights[0])
            parents, heights = np.append(-1, groups.parents[1:]), groups.heights
        self.ceiling = float(self.root_costs.max())

        leaves, closing = len(parents) + np.arange(size), len(parents) + size
        parents, heights = np.r_[parents, groups.of[:size], -1], np.r_[heights, np.zeros(size + 1)]
        parents[parents < 0] = closing
        numbers, counts, self._depth = _depth_first(parents)
        nodes = np.argsort(numbers)
        is_leaf = np.isin(nodes, leaves)
        before = np.append(0, np.cumsum(is_leaf))
        self.order = (nodes[is_leaf] - leaves[0]).astype(np.int32)
        # An index that moves for free within its group needs no cell of its own.
        own = np.where(heights[groups.of[:size]] > 0, leaves, groups.of[:size])
        self.homes = numbers[np.r_[own, groups.of[size:]]].astype(np.int32)
        self._roots, self._heights = numbers[:roots], heights[nodes]
        links = numbers[parents[nodes]], before[:-1], before[(numbers + counts)[nodes]]
        self._parents, self._starts, self._stops = (frozen(link.astype(np.int32)) for link in links)

    def priced(self, rho: float, lift: float) -> Forest:
        """Return the forest of a table that holds exp(lift − ρC)."""
        own: Floats = np.exp(lift - rho * self._heights)
        gains = own - own[self._parents], own**2 - own[self._parents] ** 2
        return Forest(len(self._roots), self._parents, self._starts, self._stops, *map(frozen, gains))

    def most_cells(self, entries: int) -> int:
        """Return how many cells a fibre with so many entries can have."""
        return min(len(self._roots) + entries * self._depth, len(self._parents))

    def new_cover(self, forest: Forest, entries: int) -> Cover:
        """Allocate working arrays for fibres with up to so many entries."""
        nodes, roots = len(self._parents), len(self._roots)
        cells, kinds = padded(self.most_cells(entries)) + LANES, padded(roots) + LANES
        marked, marks = np.append(self._roots, nodes - 1), np.zeros(nodes // 32 + 1, np.int64)
        np.bitwise_or.at(marks, marked // 32, 1 << marked % 32)
        cell_of = np.full(nodes, -1, np.int32)
        cell_of[self._roots] = np.arange(roots)
        by_cell = *np.zeros((2, cells), np.int32), *aligned_zeros((5, cells), np.float64)
        by_piece = np.zeros((2, 2 * cells), np.int32)
        by_root = np.zeros(kinds, np.int32), np.zeros(kinds, np.int64), *aligned_zeros((5, kinds), np.float64)
        return Cover._make(
            [forest, marks, cell_of, np.zeros(entries, np.int32), *by_cell, *by_piece, *by_root]
        )


def _depth_first(parents: Array) -> tuple[Array, Array, int]:
    """Return each node's number in depth-first order, the size of its subtree, and the greatest depth.

    The last node is its own parent and every root's, and is numbered last.
    """
    closing = len(parents) - 1
    lineage: list[Indices] = [np.arange(len(parents), dtype=np.int32)]
    while (parents[lineage[-1]] < closing).any():
        lineage.append(parents[lineage[-1]])
    counts = np.bincount(np.ravel(lineage))
    counts[closing] = 1
    # A node is one place after its parent, and after the subtrees of its elder siblings.
    siblings = np.argsort(parents, kind="stable")
    before = np.cumsum(counts[siblings]) - counts[siblings]
    steps = np.empty_like(counts)
    steps[siblings] = 1 + before - before[np.searchsorted(parents[siblings], parents[siblings])]
    steps[closing] = 0
    numbers = steps[lineage].sum(axis=0) - 1
    numbers[closing] = closing
    return numbers, counts, len(lineage) - 1
