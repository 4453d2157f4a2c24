"""The pass for a cost that forbids every move outside a graph."""

import math
import sys
from typing import Any, cast

import numpy as np

from swiftdask.costs.base import Cost
from swiftdask.costs.structure import Form, NeighbourGraph
from swiftdask.native.arrays import Floats, Indices, aligned_zeros, frozen
from swiftdask.native.simd import padded
from swiftdask.runners.demand import Demand, Workload
from swiftdask.tensor.ordering import renumber
from swiftdask.transport.fibre_kernels import new_scratch
from swiftdask.transport.gibbs import GibbsTable, table_bytes
from swiftdask.transport.graph_kernels import Moves, Reach, graph_pass
from swiftdask.transport.passes import NANOSECONDS_PER_FIBRE, FibreTask, Pass
from swiftdask.transport.relaxation import Relaxation
from swiftdask.transport.tile_kernels import new_tile

_NANOSECONDS_PER_MOVE, _NANOSECONDS_PER_CACHE_MISS = 45.0, 60.0
_CORE_CACHE_BYTES = 2**21


class GraphPass(Pass):
    """Each entry reaches k neighbours. A fibre with s entries costs k s R."""

    structure, kinds = NeighbourGraph, ("graph",)

    def __init__(self, cost: Cost, relaxation: Relaxation) -> None:
        super().__init__(cost, relaxation)
        self._graph = cast(NeighbourGraph, cost.structure)
        self._tables: dict[Any, GibbsTable] = {}

    @staticmethod
    def demand(form: Form, workload: Workload) -> Demand:
        length, fibres, nnz, rank = workload
        # Moves read factor rows at random, so a long mode's are seldom in the core's cache.
        misses = max(1 - _CORE_CACHE_BYTES / (8 * rank * length), 0)
        per_move = _NANOSECONDS_PER_MOVE + _NANOSECONDS_PER_CACHE_MISS * misses
        nanoseconds = NANOSECONDS_PER_FIBRE * fibres + per_move * form.reach * nnz
        return Demand(nanoseconds, form.reach, 12 * form.reach * length, table_bytes((length, form.reach)))

    def reach(self, indices: Indices) -> Indices:
        return renumber(self._graph.neighbours[indices].ravel())[0]

    def __call__(self, task: FibreTask) -> Floats | None:
        fibres, runs, rows, own, (max_divergence, precision), contracts_own = task
        graph, rank, entries = self._graph, own.shape[1], task.most_entries
        if precision not in self._tables:
            # Entries that share no cell drift apart without bound, so a graph needs logarithms at any costs.
            made = GibbsTable(
                graph.costs.__getitem__, graph.costs.shape, math.inf, self.relaxation, precision
            )
            self._tables.setdefault(precision, made)
        table, width = self._tables[precision], graph.neighbours.shape[1]
        cells, peaks = min(len(rows), entries * width) + 1, own.max(axis=0, initial=sys.float_info.min)
        model, ratios, exposure = aligned_zeros((3, padded(cells)), precision)
        reach = Reach(
            neighbours=frozen(graph.neighbours),
            rows=frozen(rows),
            row_of=np.empty(graph.size, np.int32),
            own=np.divide(own, peaks, order="C"),
            own_sums=np.zeros((len(rows) * contracts_own, rank)),
            cell_of=np.full(len(rows), -1, np.int32),
            reached=np.empty(cells, np.int32),
            model=model,
            ratios=ratios,
            exposure=exposure,
            fibre_sums=np.empty(padded(rank)),
        )
        reach.row_of[rows] = np.arange(len(rows))
        moves = Moves(
            table=frozen(table.filled(fibres.columns)),
            starts=np.empty(entries, np.int64),
            targets=np.empty((entries, width), np.int32),
            absorbed=aligned_zeros((entries, padded(width)), precision),
        )
        scratch = new_scratch(entries, cells, precision)
        graph_pass(table.problem(max_divergence), fibres, runs, new_tile(1, peaks), scratch, reach, moves)
        return reach.own_sums if contracts_own else None
