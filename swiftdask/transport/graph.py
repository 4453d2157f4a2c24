"""The pass for a cost that forbids every move outside a graph."""

import math
from functools import cached_property
from typing import Any, cast

import numpy as np

from swiftdask.costs.base import Cost
from swiftdask.costs.structure import Form, NeighbourGraph
from swiftdask.native.arrays import Floats, Indices, Offsets, aligned_zeros, frozen
from swiftdask.native.simd import LANES, padded
from swiftdask.runners.demand import Demand, Workload
from swiftdask.tensor.exposure import expand_ranges
from swiftdask.tensor.ordering import renumber
from swiftdask.transport.compiled import CompiledPass, FibreTask
from swiftdask.transport.fibre_kernels import new_scratch
from swiftdask.transport.gibbs import LEAST_LOGARITHM, biased_problem
from swiftdask.transport.graph_kernels import BATCH_CELLS, Batch, Coupled, Moves, Reach, graph_pass
from swiftdask.transport.relaxation import Relaxation
from swiftdask.transport.tile_kernels import Tile, new_tile

_FIBRES_PER_BATCH = 64
_NANOSECONDS_PER_FIBRE, _NANOSECONDS_PER_MOVE, _NANOSECONDS_PER_MOVE_AND_COMPONENT = 40.0, 3.0, 0.25
_NANOSECONDS_PER_COUPLED_FIBRE, _NANOSECONDS_PER_COUPLED_MOVE = 550.0, 8.0


class GraphPass(CompiledPass):
    """Each entry reaches a few cells. A fibre costs R for each move of its entries, whatever its length."""

    structure = NeighbourGraph

    def __init__(self, cost: Cost, relaxation: Relaxation) -> None:
        super().__init__(cost, relaxation)
        graph = cast(NeighbourGraph, cost.structure)
        is_allowed = np.isfinite(graph.costs)
        self._offsets = frozen(np.append(0, np.cumsum(is_allowed.sum(axis=1))))
        self._neighbours, self._costs = frozen(graph.neighbours[is_allowed]), graph.costs[is_allowed]

    @staticmethod
    def takes(form: Form) -> bool:
        return form.kind == "graph"

    @staticmethod
    def demand(form: Form, workload: Workload) -> Demand:
        return _demand(form.reach, workload)

    @classmethod
    def built_demand(cls, cost: Cost, workload: Workload) -> Demand:
        # A graph's form has the length of its longest row, and the time follows the mean.
        moves = np.isfinite(cast(NeighbourGraph, cost.structure).costs).sum()
        return _demand(moves / cost.n_columns, workload)

    def reach(self, indices: Indices) -> Indices:
        _, moves = expand_ranges(self._offsets[indices], self._offsets[indices + 1])
        return renumber(self._neighbours[moves])[0]

    @cached_property
    def _log_kernel(self) -> Floats:
        with np.errstate(over="ignore"):
            return frozen(np.maximum(self._costs * -self.relaxation.rho, LEAST_LOGARITHM))

    @cached_property
    def _sole_cells(self) -> Indices:
        """For each data index, its one model index if the move is free and no other reaches it, or -1."""
        (single,) = np.nonzero(np.diff(self._offsets) == 1)
        targets, costs = self._neighbours[self._offsets[single]], self._costs[self._offsets[single]]
        cells = np.full(self.cost.n_columns, -1, np.int32)
        cells[single] = np.where((costs == 0) & (np.bincount(self._neighbours)[targets] == 1), targets, -1)
        return frozen(cells)

    @cached_property
    def _most_moves(self) -> Offsets:
        """The most moves that a fibre can have, by its number of entries."""
        return np.append(0, np.cumsum(np.sort(np.diff(self._offsets))[::-1]))

    def _solve(self, task: FibreTask) -> Floats | None:
        fibres, runs, rows, own, (max_divergence, precision), contracts_own, entries = task
        rank = own.shape[1]
        reach = Reach(
            offsets=self._offsets,
            neighbours=self._neighbours,
            log_kernel=self._log_kernel,
            sole_cells=self._sole_cells,
            rows=frozen(rows),
            row_of=np.empty(self.cost.size, np.uint32),
            own=frozen(own),
            own_sums=aligned_zeros((len(rows) * contracts_own, padded(rank)), np.float64),
            claimant=np.full(len(rows), -1),
            is_coupled=np.zeros(len(fibres.values), bool),
            movers=np.zeros(entries + 1, np.int64),
        )
        reach.row_of[rows] = np.arange(len(rows))
        tile, batch, coupled = self._reused(self._new_arrays, entries, rank, precision)
        batch.rows.fill(0)  # The kernel reads the rows of spare cells, and another block's may not exist.
        # The y of weakly coupled entries can differ without bound, so a graph always needs logarithms.
        problem = biased_problem(self.relaxation, math.inf, precision)._replace(max_divergence=max_divergence)
        graph_pass(problem, fibres, runs, tile, reach, batch, coupled)
        return reach.own_sums[:, :rank] if contracts_own else None

    def _new_arrays(self, entries: int, rank: int, precision: Any) -> tuple[Tile, Batch, Coupled]:
        tile, moves = new_tile(_FIBRES_PER_BATCH, np.ones(rank)), int(self._most_moves[entries])
        tile.scales.fill(1)
        coupled = _new_coupled(entries, moves, self.cost.size, precision)
        return tile, _new_batch(BATCH_CELLS + moves, rank), coupled


def _demand(reach: float, workload: Workload) -> Demand:
    """Return the demand of a graph in which a data index has `reach` moves on average."""
    size, _, blocks, fibres, nnz, rank = workload
    entries, moves = workload.entries, reach * workload.entries
    # This is the chance that two of a fibre's entries share a cell, were their moves drawn at random.
    coupled = -math.expm1(-entries * max(entries - 1, 0) * (reach**2 - 1) / (2 * size))
    per_move = _NANOSECONDS_PER_MOVE + _NANOSECONDS_PER_MOVE_AND_COMPONENT * padded(rank)
    solving = _NANOSECONDS_PER_COUPLED_FIBRE + _NANOSECONDS_PER_COUPLED_MOVE * moves
    nanoseconds = fibres * (_NANOSECONDS_PER_FIBRE + per_move * moves + coupled * solving)
    held = reach * workload.n_columns
    return Demand(nanoseconds, min(reach * nnz / blocks, size), 12 * held, 20 * (held + size))


def _new_batch(cells: int, rank: int) -> Batch:
    room = padded(cells) + LANES
    stops, spans = np.zeros(_FIBRES_PER_BATCH + 1, np.int64), np.empty((room // 2, 2), np.int64)
    by_cell = *np.zeros((2, room), np.uint32), *aligned_zeros((6, room), np.float64)
    return Batch(stops, spans, np.empty(padded(rank)), *by_cell)


def _new_coupled(entries: int, moves: int, rows: int, precision: Any) -> Coupled:
    log_kernel, absorbed, model, ratios = aligned_zeros((4, padded(moves)), precision)
    return Coupled(
        moves=Moves(np.zeros(entries + 1, np.int64), np.empty(moves, np.uint32), log_kernel, absorbed),
        scratch=new_scratch(entries, moves, precision),
        tile=new_tile(1, np.empty(0)),
        cell_of=np.full(rows, -1, np.int32),
        nonzeros=np.empty(entries, np.int64),
        values=np.empty(entries),
        log_v=np.empty(entries, np.float32),
        model=model,
        ratios=ratios,
    )
