"""The pass in which every entry reaches every cell, and the base of all passes that form whole fibres."""

import math
import sys
from abc import abstractmethod
from typing import Any, ClassVar, NamedTuple, cast

import numpy as np

from swiftdask.costs.base import Cost
from swiftdask.costs.structure import Form, Groups, Structure
from swiftdask.native.arrays import Floats, Indices, aligned_zeros, frozen
from swiftdask.native.gemm import ROWS
from swiftdask.native.simd import LANES, padded
from swiftdask.runners.demand import Demand, Workload
from swiftdask.transport.accuracy import Accuracy
from swiftdask.transport.compiled import CompiledPass, FibreTask
from swiftdask.transport.dense_kernels import dense_pass, new_columns
from swiftdask.transport.fibre_kernels import new_scratch
from swiftdask.transport.gibbs import GibbsTable, storage, table_bytes
from swiftdask.transport.relaxation import Relaxation
from swiftdask.transport.tile_kernels import Operands, Tile, TiledWork, new_tile

# BLAS has fast paths, which do not pack their operands, for products of up to about this many terms.
_PRODUCT_TERMS = 10**6

_NANOSECONDS_PER_FIBRE, _NANOSECONDS_PER_CELL_AND_COMPONENT = 50.0, 0.08
# These are for each evaluation of a fibre's dual.
_NANOSECONDS_PER_EVALUATION, _NANOSECONDS_PER_CELL, _NANOSECONDS_PER_CELL_AND_ENTRY = 120.0, 0.3, 0.05
# These are for each cell of a nonzero's column, once a sweep.
_NANOSECONDS_PER_ABSORBED_COST, _NANOSECONDS_PER_COMPUTED_COST = 0.08, 7.0
_NANOSECONDS_PER_UNCACHED_COST, _SHARED_CACHE_BYTES = 0.08, 2**24
_USUAL_EVALUATIONS = 2.4
_SCRATCH_BYTES_PER_CELL, _SCRATCH_BYTES_PER_CELL_AND_COMPONENT = 136, 28


class _Prepared(NamedTuple):
    """The fibres' own factor, as it was given and as the products take it."""

    own: Floats
    scaled: Floats  # (rank, cells): its transpose, divided by the tile's peaks.
    operands: Operands
    tile: Tile


class TiledPass(CompiledPass):
    """A pass that makes the model values of whole fibres by matrix products. Each takes I R steps.

    Parameters
    ----------
    order
        The model index in each cell.
    """

    def __init__(self, cost: Cost, relaxation: Relaxation, order: Indices) -> None:
        super().__init__(cost, relaxation)
        self._order, self._cell_of = order, frozen(np.argsort(order).astype(np.int32))

    def _solve(self, task: FibreTask) -> Floats | None:
        _, scaled, operands, tile = self._prepare(task.own, self._product_precision(task.accuracy))
        if not task.contracts_own:
            self._run(task, tile, operands._replace(own_sums=operands.own_sums[:0]))
            return None
        operands.own_sums.fill(0)
        self._run(task, tile, operands)
        return (operands.own_sums * scaled).take(operands.cell_of, axis=1).T

    @abstractmethod
    def _run(self, task: FibreTask, tile: Tile, operands: Operands) -> None:
        """Run the compiled pass."""

    def _product_precision(self, accuracy: Accuracy) -> Any:
        return accuracy.precision

    def _prepare(self, own: Floats, precision: Any) -> _Prepared:
        """Fill in the operands, unless this thread's last block had the same factor, as a sweep's do."""
        length, rank = own.shape
        prepared = self._reused(self._new_prepared, length, rank, precision)
        held, scaled, operands, tile = prepared
        if not (held == own).all():
            held[0] = np.nan  # An interruption must not leave it looking valid.
            scaled[:, :length] = own.take(self._order, axis=0).T
            scaled /= scaled.max(axis=1, initial=sys.float_info.min, out=tile.peaks[:rank])[:, None]
            operands.transposed[:], operands.factor[:, :rank] = scaled, scaled.T
            held[:] = own
        return prepared

    def _new_prepared(self, length: int, rank: int, precision: Any) -> _Prepared:
        operands = _new_operands(rank, self._cell_of, precision)
        tile = new_tile(len(operands.weights) - ROWS, np.ones(rank))
        return _Prepared(np.full((length, rank), np.nan), np.zeros((rank, padded(length))), operands, tile)


def count_evaluations(form: Form, workload: Workload) -> float:
    """Estimate how often a fibre's dual is evaluated from a warm start.

    Along a line the entries pass mass from one to the next, and the ρ of a wide band is large. Both slow the
    solver. The formula was fitted to spectra and to sparse counts.
    """
    along_line = 0.4 * math.sqrt(form.reach) * min(workload.entries, 250) ** 0.6
    return max(_USUAL_EVALUATIONS, along_line * (form.kind == "band"))


def tiled_demand(workload: Workload, evaluations: float, applying: float) -> Demand:
    """Return what a `TiledPass` needs, given the nanoseconds for `applying` K in each evaluation."""
    cells, rank = workload.size, workload.rank
    per_fibre = _NANOSECONDS_PER_FIBRE + _NANOSECONDS_PER_CELL_AND_COMPONENT * rank * cells
    per_evaluation = _NANOSECONDS_PER_EVALUATION + _NANOSECONDS_PER_CELL * cells + applying
    nanoseconds = workload.fibres * (per_fibre + evaluations * per_evaluation)
    scratch = cells * (_SCRATCH_BYTES_PER_CELL + _SCRATCH_BYTES_PER_CELL_AND_COMPONENT * rank)
    return Demand(nanoseconds, cells, scratch_bytes=scratch)


class DensePass(TiledPass):
    """Every entry reaches every cell. A fibre of length I with s entries costs I (R + s)."""

    structure: ClassVar[type] = Structure

    def __init__(self, cost: Cost, relaxation: Relaxation) -> None:
        super().__init__(cost, relaxation, np.arange(cost.size, dtype=np.int32))
        self._tables: dict[Any, GibbsTable] = {}
        self._tabled = np.arange(cost.n_columns, dtype=np.int32)  # The data index of each column in a table.

    @staticmethod
    def takes(form: Form) -> bool:
        return True

    @staticmethod
    def demand(form: Form, workload: Workload) -> Demand:
        cells, held = workload.size, table_bytes((workload.n_columns, workload.size))
        applying = _NANOSECONDS_PER_CELL_AND_ENTRY * cells * workload.entries
        tiled = tiled_demand(workload, count_evaluations(form, workload), applying)
        misses = max(1 - _SHARED_CACHE_BYTES / (4 * cells * workload.n_columns), 0)
        reading = _NANOSECONDS_PER_UNCACHED_COST * misses if held else _NANOSECONDS_PER_COMPUTED_COST
        reading += _NANOSECONDS_PER_ABSORBED_COST * (form.kind == "graph")
        return tiled._replace(
            nanoseconds=tiled.nanoseconds + reading * cells * workload.nnz,
            cost_bytes=8 * cells * workload.n_columns * (form.kind == "matrix"),
            table_bytes=held,
        )

    def _run(self, task: FibreTask, tile: Tile, operands: Operands) -> None:
        (max_divergence, precision), entries = task.accuracy, task.most_entries
        table, scratch = (
            self._table(precision),
            self._reused(new_scratch, entries, len(self._order), precision),
        )
        problem = table.problem._replace(max_divergence=max_divergence)
        for values, fibres in table.batches(task.fibres, precision):
            columns = new_columns(values, problem.is_log, entries)
            dense_pass(TiledWork(problem, fibres, task.runs, tile, operands, scratch), columns)

    def _table(self, precision: Any) -> GibbsTable:
        cost, tabled = self.cost, self._tabled
        shape = len(tabled), len(self._order)
        precision, is_held = storage(shape, precision)

        def columns(chosen: Indices) -> Floats:
            return cost.columns(tabled[chosen])

        if precision not in self._tables:
            ceiling = math.inf if cost.structure.forbids_moves else cost.ceiling
            table = GibbsTable(columns, shape, ceiling, self.relaxation, precision, is_held)
            self._tables.setdefault(precision, table)  # Another thread may have been first.
        return self._tables[precision]


class GroupedPass(DensePass):
    """A dense pass whose table has one column for all the data indices of one pool or unseen group."""

    structure = Groups

    def __init__(self, cost: Cost, relaxation: Relaxation) -> None:
        super().__init__(cost, relaxation)
        groups = cast(Groups, cost.structure)
        kinds = np.where(groups.homes >= 0, groups.homes, cost.size + groups.of_data)
        _, tabled, column_of = np.unique(kinds, return_index=True, return_inverse=True)
        self._tabled, self._column_of = tabled.astype(np.int32), column_of.astype(np.int32)

    @staticmethod
    def takes(form: Form) -> bool:
        return form.kind == "groups"

    @staticmethod
    def demand(form: Form, workload: Workload) -> Demand:
        return DensePass.demand(form, workload._replace(n_columns=min(workload.size, workload.n_columns)))

    def _run(self, task: FibreTask, tile: Tile, operands: Operands) -> None:
        fibres = task.fibres._replace(columns=frozen(self._column_of[task.fibres.columns]))
        super()._run(task._replace(fibres=fibres), tile, operands)


def _new_operands(rank: int, cell_of: Indices, precision: Any) -> Operands:
    cells = padded(len(cell_of))
    slots = min(max(_PRODUCT_TERMS // (cells * rank * LANES), 2), 8) * LANES
    width = min(max(_PRODUCT_TERMS // (slots * rank * LANES), 1) * LANES, cells)
    return Operands(
        factor=aligned_zeros((cells, padded(rank)), precision),
        transposed=aligned_zeros((rank, cells), precision),
        weights=aligned_zeros((slots + ROWS, padded(rank)), precision),
        rows=aligned_zeros((slots + ROWS, cells), precision),
        fibre_sums=aligned_zeros((slots + ROWS, padded(rank)), precision),
        chunk=aligned_zeros((rank, width), precision),
        own_sums=aligned_zeros((rank, cells), np.float64),
        cell_of=cell_of,
        exposure=aligned_zeros((cells,), precision),
    )
