"""The pass for a cost along a line or round a cycle, which is the same for all moves beyond some distance."""

import math
from typing import Any, cast

import numpy as np

from swiftdask.costs.base import Cost
from swiftdask.costs.structure import Band, Form
from swiftdask.native.arrays import Array, Indices, aligned_zeros, frozen
from swiftdask.native.simd import LANES, padded
from swiftdask.runners.demand import Demand, Workload
from swiftdask.transport.band_kernels import Segments, band_pass
from swiftdask.transport.compiled import FibreTask
from swiftdask.transport.dense import TiledPass, count_evaluations, tiled_demand
from swiftdask.transport.fibre_kernels import new_scratch
from swiftdask.transport.gibbs import LEAST_LOGARITHM, biased_problem
from swiftdask.transport.relaxation import Relaxation
from swiftdask.transport.tile_kernels import Operands, Tile, TiledWork

# These are for each evaluation of a fibre's dual.
_NANOSECONDS_PER_ENTRY, _NANOSECONDS_PER_CELL = 15.0, 0.15
# The tables in both precisions, and the temporaries in which they are made.
_TABLE_BYTES_PER_MOVE = 60


class BandPass(TiledPass):
    """K is a constant plus a band of width w. A fibre of length I with s entries costs I R + s w."""

    structure = Band

    def __init__(self, cost: Cost, relaxation: Relaxation) -> None:
        self._band = cast(Band, cost.structure)
        super().__init__(cost, relaxation, self._band.order)
        self._tables: dict[Any, tuple[Array, Indices]] = {}

    @staticmethod
    def takes(form: Form) -> bool:
        return form.kind == "band"

    @staticmethod
    def demand(form: Form, workload: Workload) -> Demand:
        applying = _NANOSECONDS_PER_ENTRY * workload.entries + _NANOSECONDS_PER_CELL * workload.size
        tiled = tiled_demand(workload, count_evaluations(form, workload), applying)
        moves = form.reach * workload.n_columns
        return tiled._replace(cost_bytes=8 * moves, table_bytes=_TABLE_BYTES_PER_MOVE * moves)

    def _run(self, task: FibreTask, tile: Tile, operands: Operands) -> None:
        (max_divergence, precision), entries, cells = task.accuracy, task.most_entries, self.cost.size
        if precision not in self._tables:
            self._tables[precision] = _segments(self._band, self.relaxation.rho, precision)
        table, first_cells = self._tables[precision]
        # A lower bias drops more segments as negligible. At this one, what is dropped is just below rounding.
        most_bias = -math.log(np.finfo(precision).eps) / 0.9
        problem = biased_problem(self.relaxation, math.inf, precision, most_bias)
        problem = problem._replace(max_divergence=max_divergence)
        absorbed, absorbed_cells = self._reused(_new_absorbed, entries * table.shape[1] + 1, precision)
        segments = Segments(
            table=table,
            first_cells=first_cells,
            log_far=max(-self.relaxation.rho * self._band.far, LEAST_LOGARITHM / 2),
            inverse_bias=math.exp(-problem.bias),
            columns=np.empty(entries, np.int64),
            offsets=np.zeros(entries + 1, np.int64),
            far_by_entry=aligned_zeros((padded(entries),), precision),
            far_by_cell=aligned_zeros((padded(cells),), precision),
            absorbed=absorbed,
            absorbed_cells=absorbed_cells,
        )
        scratch = self._reused(new_scratch, entries, cells, precision)
        band_pass(TiledWork(problem, task.fibres, task.runs, tile, operands, scratch), segments)


def _new_absorbed(segments: int, precision: Any) -> tuple[Array, Indices]:
    return aligned_zeros((segments, LANES), precision), np.empty(segments, np.int32)


def _segments(band: Band, rho: float, precision: Any) -> tuple[Array, Indices]:
    """Return log(K − its constant) in aligned segments, and each segment's first cell."""
    count, width = band.costs.shape
    vectors, lanes = np.divmod((band.starts[:, None] + np.arange(width)) % len(band.order), LANES)
    # A band that wraps round a cycle continues in a new segment, even if that covers the same cells.
    is_first = np.diff(lanes, prepend=LANES) != 1
    where = np.arange(count)[:, None], np.cumsum(is_first, axis=1) - 1
    table = aligned_zeros((count, int(where[1].max()) + 1, LANES), precision)
    table.fill(LEAST_LOGARITHM)
    with np.errstate(divide="ignore", over="ignore"):
        logs = np.log(-np.expm1(rho * np.minimum(band.costs - band.far, 0))) - rho * band.costs
    table[(*where, lanes)] = np.maximum(logs, LEAST_LOGARITHM)
    first_cells = np.zeros(table.shape[:2], np.int32)
    first_cells[where] = vectors * LANES
    return frozen(table), frozen(first_cells)
