"""The passes that solve a block's fibres, and the choice among them.

Each prepares the arrays for one kernel of pass_kernels.py. A pass for another structure of cost, or for
another device, is a subclass of `Pass` and a line in `choose_pass`.
"""

import math
import sys
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from swiftdask.costs.base import Cost, NeighbourCost
from swiftdask.native.arrays import Floats, Indices, aligned_zeros, frozen
from swiftdask.native.gemm import ROWS
from swiftdask.native.simd import LANES, padded
from swiftdask.tensor.ordering import renumber
from swiftdask.transport.accuracy import Accuracy
from swiftdask.transport.column_kernels import GROUP
from swiftdask.transport.fibre_kernels import Problem, Scratch
from swiftdask.transport.forest import GroupForest, count_roots
from swiftdask.transport.gibbs import SHORT_TABLE_ENTRIES, GibbsTable, storage
from swiftdask.transport.observed_kernels import Runs
from swiftdask.transport.pass_kernels import (
    Fibres,
    Graph,
    Operands,
    Tile,
    dense_pass,
    forest_pass,
    graph_pass,
)
from swiftdask.transport.relaxation import Relaxation

# BLAS has fast paths, which do not pack their operands, for products of up to about this many terms.
_PRODUCT_TERMS = 10**6
# A forest's sums of squares span 1.6 times the range of ρC, and must fit in float64.
_MOST_FOREST_SPAN = 400
# A forest spends scalar instructions on each cell that it keeps, so a short mode is faster without one.
_SHORTEST_FOREST = 512


class Task(NamedTuple):
    """One block, as a pass takes it.

    Attributes
    ----------
    fibres, runs
        The fibres, whose `columns` are data indices, and their exposure.
    rows, own
        The indices that they reach in their own mode, and those rows of its factor.
    accuracy, contracts_own
        How exactly to solve them, and whether their own mode's sums are wanted.
    """

    fibres: Fibres
    runs: Runs
    rows: Indices
    own: Floats
    accuracy: Accuracy
    contracts_own: bool


class Pass(ABC):
    """Solves fibres under one cost. Its tables are made where they are used, and do not travel."""

    def __init__(self, cost: Cost, relaxation: Relaxation) -> None:
        self.cost, self.relaxation = cost, relaxation
        self._tables: dict[Any, GibbsTable] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return choose_pass, (self.cost, self.relaxation)

    def reach(self, indices: Indices) -> Indices:
        """Return the model indices that data at `indices` can exchange mass with."""
        return np.arange(self.cost.size, dtype=np.int32)

    @abstractmethod
    def __call__(self, task: Task) -> Floats | None:
        """Solve the fibres, add to the other modes' sums, and return their own mode's if they are wanted."""

    def _table(
        self,
        columns: Callable[[Indices], Floats],
        shape: tuple[int, int],
        ceiling: float,
        precision: Any,
        is_held: bool = True,
    ) -> GibbsTable:
        if precision not in self._tables:
            table = GibbsTable(columns, shape, ceiling, self.relaxation, precision, is_held)
            self._tables.setdefault(precision, table)  # Another thread may have been first.
        return self._tables[precision]


def choose_pass(cost: Cost, relaxation: Relaxation) -> Pass:
    """Return the cheapest pass for a cost. All give the same result, to the accuracy that is asked for."""
    if cost.graph is not None:
        return GraphPass(cost.graph, relaxation)
    groups = cost.groups() if cost.size >= _SHORTEST_FOREST else None
    if groups is not None and count_roots(groups) <= min(cost.size / 2, math.sqrt(SHORT_TABLE_ENTRIES)):
        forest = GroupForest(groups, cost.size)
        if relaxation.rho * forest.ceiling <= _MOST_FOREST_SPAN:
            return ForestPass(cost, relaxation, forest)
    return DensePass(cost, relaxation)


class DensePass(Pass):
    """Every entry reaches every cell. A fibre of length I with s entries costs I (R + s)."""

    def __init__(self, cost: Cost, relaxation: Relaxation) -> None:
        super().__init__(cost, relaxation)
        self._last = threading.local()
        self._order = np.arange(cost.size, dtype=np.int32)  # The index in each cell.

    def __call__(self, task: Task) -> Floats | None:
        peaks, scaled, at = self._operands(task, self._precision(task.accuracy))
        _move_scales(peaks, task.fibres)
        at = at._replace(pushes=at.pushes[: len(peaks) * task.contracts_own])
        at.pushes.fill(0)
        self._solve(task, _new_tile(len(at.weights) - ROWS, len(peaks)), at)
        return (at.pushes * scaled).take(at.cell_of, axis=1).T if task.contracts_own else None

    def _operands(self, task: Task, precision: Any) -> tuple[Floats, Floats, Operands]:
        """Return the own factor's peaks, its transpose over them, and the operands made from that.

        A sweep gives every block the same factor, so each thread keeps what it made last.
        """
        last, own = vars(self._last), task.own
        if last.get("precision") != precision or not np.array_equal(last["own"], own):
            scaled = np.zeros((own.shape[1], padded(len(own))))
            scaled[:, : len(own)] = own.take(self._order, axis=0).T
            peaks = scaled.max(axis=1, initial=sys.float_info.min)
            scaled /= peaks[:, None]
            at = _new_operands(scaled, np.argsort(self._order).astype(np.int32), precision)
            last.update(precision=precision, own=own.copy(), made=(peaks, scaled, at))
        made: tuple[Floats, Floats, Operands] = last["made"]
        return made

    def _precision(self, accuracy: Accuracy) -> Any:
        """Return the precision of the three products."""
        return accuracy.precision

    def _solve(self, task: Task, tile: Tile, at: Operands) -> None:
        (tolerance, precision), shape = task.accuracy, (self.cost.n_columns, self.cost.size)
        table = self._table(self.cost.columns, shape, self._ceiling, *storage(shape, precision))
        for problem, fibres in table.runs(task.fibres, tolerance, precision):
            scratch = _new_scratch(problem, _most_entries(fibres), self.cost.size)
            dense_pass(problem, fibres, task.runs, tile, scratch, at)

    @cached_property
    def _ceiling(self) -> float:
        return self.cost.ceiling


class ForestPass(DensePass):
    """Indices fall into G groups, or into a tree. A fibre costs I R, and G or the depth for each entry.

    The few merged cells are solved in float64, whatever the precision of the products.
    """

    def __init__(self, cost: Cost, relaxation: Relaxation, forest: GroupForest) -> None:
        super().__init__(cost, relaxation)
        self._forest, self._order = forest, forest.order
        costs = forest.root_costs
        self._roots = self._table(costs.__getitem__, costs.shape, forest.ceiling, np.float64)
        self._priced = forest.priced(relaxation.rho, self._roots.lift)

    def _precision(self, accuracy: Accuracy) -> Any:
        # The products see only Δ / a, whose range is the q-th power of K's.
        span = self.relaxation.q * self.relaxation.rho * self._forest.ceiling
        return accuracy.precision if span < np.log(np.finfo(np.float32).max) / 2 else np.float64

    def _solve(self, task: Task, tile: Tile, at: Operands) -> None:
        forest, entries = self._forest, _most_entries(task.fibres)
        roots = np.arange(len(forest.root_costs), dtype=np.int32)
        problem = self._roots.problem(roots, task.accuracy.tolerance)
        scratch = _new_scratch(problem, entries, forest.most_cells(entries) + LANES)
        cover = forest.new_cover(self._priced, entries)
        fibres = task.fibres._replace(columns=frozen(forest.homes[task.fibres.columns]))
        forest_pass(problem, fibres, task.runs, tile, scratch, at, cover)


class GraphPass(Pass):
    """Each entry reaches k neighbours. A fibre with s entries costs k s R."""

    cost: NeighbourCost

    def reach(self, indices: Indices) -> Indices:
        return renumber(self.cost.neighbours[indices].ravel())[0]

    def __call__(self, task: Task) -> Floats | None:
        fibres, runs, rows, own, accuracy, contracts_own = task
        graph, rank, entries = self.cost, own.shape[1], _most_entries(fibres)
        count, moves = graph.neighbours.shape
        # Entries that share no cell drift apart without bound, so a graph needs logarithms at any costs.
        table = self._table(graph.costs.__getitem__, (count, moves), math.inf, accuracy.precision)
        problem = table.problem(fibres.columns, accuracy.tolerance)
        cells, peaks = min(len(rows), entries * moves) + 1, own.max(axis=0, initial=sys.float_info.min)
        _move_scales(peaks, fibres)
        model, ratios, exposed = aligned_zeros((3, padded(cells)), accuracy.precision)
        at = Graph(
            neighbours=frozen(graph.neighbours),
            rows=frozen(rows),
            row_of=np.empty(graph.size, np.int32),
            own=np.divide(own, peaks, order="C"),
            own_sums=np.zeros((len(rows) * contracts_own, rank)),
            cell_of=np.full(len(rows), -1, np.int32),
            reached=np.empty(cells, np.int32),
            targets=np.empty((entries, moves), np.int32),
            model=model,
            ratios=ratios,
            exposed=exposed,
            pulls=np.empty(padded(rank)),
        )
        at.row_of[rows] = np.arange(len(rows))
        graph_pass(problem, fibres, runs, _new_tile(1, rank), _new_scratch(problem, entries, cells), at)
        return at.own_sums if contracts_own else None


def _move_scales(peaks: Floats, fibres: Fibres) -> None:
    """Move the peaks of the fibres' own factor, which may be rounded to float32, to one that is not."""
    fibres.factors[: fibres.first_rows[1], : len(peaks)] *= peaks


def _most_entries(fibres: Fibres) -> int:
    return int((fibres.offsets[1:] - fibres.offsets[:-1]).max(initial=0))


def _new_operands(transposed: Floats, cell_of: Indices, precision: Any) -> Operands:
    rank, cells = transposed.shape
    places = min(max(_PRODUCT_TERMS // (cells * rank * LANES), 2), 8) * LANES
    width = min(max(_PRODUCT_TERMS // (places * rank * LANES), 1) * LANES, cells)
    at = Operands(
        factor=aligned_zeros((cells, padded(rank)), precision),
        transposed=aligned_zeros((rank, cells), precision),
        weights=aligned_zeros((places + ROWS, padded(rank)), precision),
        rows=aligned_zeros((places + ROWS, cells), precision),
        pulls=aligned_zeros((places + ROWS, padded(rank)), precision),
        chunk=aligned_zeros((rank, width), precision),
        pushes=aligned_zeros((rank, cells), np.float64),
        cell_of=frozen(cell_of),
        exposed=aligned_zeros((cells,), precision),
    )
    at.transposed[:], at.factor[:, :rank] = transposed, transposed.T
    return at


def _new_tile(places: int, rank: int) -> Tile:
    products = aligned_zeros((places, padded(rank)), np.float64)
    return Tile(np.empty(places, np.int64), products, *aligned_zeros((5, padded(places)), np.float64))


def _new_scratch(problem: Problem, entries: int, cells: int) -> Scratch:
    room, precision = padded(entries + GROUP), problem.table.dtype
    own_table = aligned_zeros(((entries + GROUP) * problem.is_log * problem.stride,), precision)
    by_cell, by_entry = aligned_zeros((3, padded(cells)), precision), aligned_zeros((12, room), precision)
    starts = np.empty(room, np.int64), np.arange(room) * problem.stride
    return Scratch._make([*by_cell, *by_entry, np.zeros(room), *starts, own_table])
