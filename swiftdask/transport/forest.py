"""The pass for a cost whose indices fall into groups or into a tree, and the forest that it works on."""

from typing import Any, cast

import numpy as np

from swiftdask.costs.base import Cost
from swiftdask.costs.structure import Form, Groups
from swiftdask.native.arrays import Array, Floats, Indices, aligned_zeros, frozen
from swiftdask.native.simd import LANES, padded
from swiftdask.runners.demand import Demand, Workload
from swiftdask.transport.accuracy import Accuracy
from swiftdask.transport.compiled import FibreTask
from swiftdask.transport.dense import TiledPass, count_evaluations, tiled_demand
from swiftdask.transport.dense_kernels import new_columns
from swiftdask.transport.fibre_kernels import PlanArrays, new_scratch
from swiftdask.transport.forest_kernels import Cover, Forest, Roots, forest_pass
from swiftdask.transport.gibbs import SHORT_LENGTH, GibbsTable
from swiftdask.transport.relaxation import Relaxation
from swiftdask.transport.tile_kernels import Operands, Tile, TiledWork

# A forest's sums of squares span 1.6 times the range of ρC, and must fit in float64.
_MAX_LOG_RANGE = 400
# These are for each evaluation of a fibre's dual.
_NANOSECONDS_PER_COVER, _NANOSECONDS_PER_ENTRY = 110.0, 40.0
_NANOSECONDS_PER_ROOT, _NANOSECONDS_PER_ROOT_AND_ENTRY = 3.0, 0.2
# The costs between the roots, a temporary, and their table.
_BYTES_PER_PAIR_OF_ROOTS = 24


class ForestPass(TiledPass):
    """Indices fall into G groups, or into a tree. A fibre costs I R, and G or the depth for each entry.

    The few merged cells are solved in float64, whatever the precision of the products.
    """

    structure = Groups

    def __init__(self, cost: Cost, relaxation: Relaxation) -> None:
        groups = cast(Groups, cost.structure)
        costs = _root_costs(groups)
        self._nodes, self._ceiling = _Nodes(groups, costs), float(costs.max())
        super().__init__(cost, relaxation, self._nodes.order)
        self._table = GibbsTable(costs.__getitem__, costs.shape, self._ceiling, relaxation, np.float64)
        self._forest = self._nodes.forest(relaxation.rho, self._table.problem.bias)

    @staticmethod
    def takes(form: Form) -> bool:
        return form.kind == "groups" and form.n_groups <= SHORT_LENGTH

    @classmethod
    def can_solve(cls, cost: Cost, relaxation: Relaxation) -> bool:
        return super().can_solve(cost, relaxation) and relaxation.rho * cost.ceiling <= _MAX_LOG_RANGE

    @staticmethod
    def demand(form: Form, workload: Workload) -> Demand:
        roots, entries = min(form.n_groups, workload.size), workload.entries
        per_root = _NANOSECONDS_PER_ROOT + _NANOSECONDS_PER_ROOT_AND_ENTRY * min(entries, roots)
        applying = _NANOSECONDS_PER_COVER + _NANOSECONDS_PER_ENTRY * entries + per_root * roots
        tiled = tiled_demand(workload, count_evaluations(form, workload), applying)
        return tiled._replace(table_bytes=_BYTES_PER_PAIR_OF_ROOTS * roots**2)

    def _product_precision(self, accuracy: Accuracy) -> Any:
        # The products see only Δ / a, whose range is the q-th power of K's.
        span = self.relaxation.q * self.relaxation.rho * self._ceiling
        return accuracy.precision if span < np.log(np.finfo(np.float32).max) / 2 else np.float64

    def _run(self, task: FibreTask, tile: Tile, operands: Operands) -> None:
        nodes, entries = self._nodes, task.most_entries
        table = self._table.filled(np.arange(self._forest.n_roots, dtype=np.int32))
        problem = self._table.problem._replace(max_divergence=task.accuracy.max_divergence)
        scratch = new_scratch(entries, nodes.most_cells(entries) + LANES, np.float64)
        fibres = task.fibres._replace(columns=frozen(nodes.homes[task.fibres.columns]))
        cover = nodes.new_cover(self._forest, table, entries)
        forest_pass(TiledWork(problem, fibres, task.runs, tile, operands, scratch), cover)


def _count_roots(groups: Groups) -> int:
    """Return the number of trees: one, or for flat groups one each, those of unseen labels included."""
    return max(groups.count, int(groups.of_data.max()) + 1) if groups.parents is None else 1


def _root_costs(groups: Groups) -> Floats:
    """Return the cost between two different indices, by the root of the data's and that of the model's."""
    if groups.heights is not None:
        return np.full((1, 1), groups.heights[0])
    roots = _count_roots(groups)
    costs = groups.columns(np.arange(roots, dtype=np.int32))
    return np.pad(costs, ((0, 0), (0, roots - groups.count)), "edge")


class _Nodes:
    """A cost's groups as the nodes of a forest in depth-first order, with a leaf for each model index.

    Attributes
    ----------
    order
        The model's indices, in the order of their leaves.
    homes
        For each data index, its own leaf. It is its group's node if it has no leaf, or moves within that for
        free.
    """

    def __init__(self, groups: Groups, root_costs: Floats) -> None:
        roots, size = len(root_costs), len(groups.of_model)
        if groups.parents is None or groups.heights is None:
            parents, heights = np.full(roots, -1), root_costs.diagonal()
        else:
            parents, heights = np.append(-1, groups.parents[1:]), groups.heights
        leaves, closing = len(parents) + np.arange(size), len(parents) + size
        parents, heights = np.r_[parents, groups.of_model, -1], np.r_[heights, np.zeros(size + 1)]
        parents[parents < 0] = closing
        numbers, counts, self._depth = _depth_first(parents)
        nodes = np.argsort(numbers)
        is_leaf = np.isin(nodes, leaves)
        before = np.append(0, np.cumsum(is_leaf))
        self.order = (nodes[is_leaf] - leaves[0]).astype(np.int32)
        # An index that moves for free within its group needs no cell of its own.
        own = np.where(heights[groups.of_model] > 0, leaves, groups.of_model)
        self.homes = numbers[np.where(groups.homes >= 0, own[groups.homes], groups.of_data)].astype(np.int32)
        self._roots, self._heights = numbers[:roots], heights[nodes]
        links = numbers[parents[nodes]], before[:-1], before[(numbers + counts)[nodes]]
        self._parents, self._starts, self._stops = (frozen(link.astype(np.int32)) for link in links)

    def forest(self, rho: float, bias: float) -> Forest:
        """Return the forest of a table that holds exp(bias − ρC)."""
        own = np.exp(bias - rho * self._heights)
        increments = own - own[self._parents], own**2 - own[self._parents] ** 2
        return Forest(len(self._roots), self._parents, self._starts, self._stops, *map(frozen, increments))

    def most_cells(self, entries: int) -> int:
        """Return how many cells a fibre with so many entries can have."""
        return min(len(self._roots) + entries * self._depth, len(self._parents))

    def new_cover(self, forest: Forest, table: Array, entries: int) -> Cover:
        """Allocate working arrays for fibres with up to so many entries. `table` has K between the roots."""
        n_nodes, n_roots = len(self._parents), len(self._roots)
        cells, room = padded(self.most_cells(entries)) + LANES, padded(n_roots) + LANES
        columns, by_root = new_columns(table, False, n_roots), aligned_zeros((5, room), np.float64)
        roots = Roots(columns, np.zeros(1, np.int64), np.zeros(room, np.int32), PlanArrays(*by_root))
        marked, marks = np.append(self._roots, n_nodes - 1), np.zeros(n_nodes // 32 + 1, np.int64)
        np.bitwise_or.at(marks, marked // 32, 1 << marked % 32)
        cell_of = np.full(n_nodes, -1, np.int32)
        cell_of[self._roots] = np.arange(n_roots)
        by_cell = *np.zeros((2, cells), np.int32), *aligned_zeros((6, cells), np.float64)
        by_piece = np.zeros((2, 2 * cells), np.int32)
        cover = Cover._make([forest, roots, marks, cell_of, np.zeros(entries, np.int32), *by_cell, *by_piece])
        cover.ones.fill(1)
        return cover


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
