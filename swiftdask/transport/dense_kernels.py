"""The compiled pass for a cost without structure, which reads a whole column of a table for each entry."""

from typing import Any, NamedTuple

import numpy as np

from swiftdask.native.arrays import Array, Offsets, aligned_zeros, frozen
from swiftdask.native.elementary import exp
from swiftdask.native.jit import in_place_kernel, routine, with_routines
from swiftdask.native.simd import LANES, item, like, load, maximum, store, store_totals
from swiftdask.transport.fibre_kernels import Cells, PlanArrays
from swiftdask.transport.tile_kernels import TiledWork, list_columns, solve_slot, solve_tiles

# Columns are read four at a time, which keeps the sums in registers.
GROUP = 4


@with_routines
class Columns(NamedTuple):
    """A `TiledKernel` with a value for every cell.

    Attributes
    ----------
    table, is_log
        A row for each column of exp(bias − ρC), or of −ρC if `is_log`.
    starts
        The flat position in `table` of each entry's column. Up to a whole `GROUP` past the last entry, these
        must still point into the table, and v must be zero.
    absorbed, absorbed_starts
        The same for the columns that `absorb` makes.
    """

    table: Array
    is_log: bool
    starts: Offsets
    absorbed: Array
    absorbed_starts: Offsets

    def solve_fibre(self, work: TiledWork, slot: int, model: Array, ratios: Array) -> None:
        entries = list_columns(work, slot, self.table.shape[1], self.starts)
        for j in range(entries, entries + GROUP):  # Padding repeats a column that is in the cache.
            self.starts[j] = self.starts[0]
        solve_slot(work, slot, self, Cells(len(model), model, model, ratios))

    def apply(self, entries: int, cells: int, v: Array, out: Array) -> None:
        table, starts = _current(self)
        for j in range(0, entries, GROUP):
            start0, start1, start2, start3 = _group(starts, j)
            v0, v1, v2, v3 = _group(v, j)
            for i in range(0, cells, LANES):
                sums = load(out, i) if j else like(out, 0)
                sums += load(table, start0 + i) * v0
                sums += load(table, start1 + i) * v1
                sums += load(table, start2 + i) * v2
                sums += load(table, start3 + i) * v3
                store(out, i, sums)

    def sum_plan(self, entries: int, cells: int, with_squares: bool, arrays: PlanArrays) -> None:
        (table, starts), (v, u, inverse, sums, squares) = _current(self), arrays
        # The columns that `apply` read last are still in the fastest cache, so this goes backwards.
        for j in range((entries - 1) // GROUP * GROUP, -1, -GROUP):
            start0, start1, start2, start3 = _group(starts, j)
            v0, v1, v2, v3 = _group(v, j)
            sum0 = sum1 = sum2 = sum3 = square0 = square1 = square2 = square3 = like(sums, 0)
            for i in range(0, cells, LANES):
                term0, term1 = load(table, start0 + i) * v0, load(table, start1 + i) * v1
                term2, term3 = load(table, start2 + i) * v2, load(table, start3 + i) * v3
                weight = load(u, i)
                part0, part1, part2, part3 = term0 * weight, term1 * weight, term2 * weight, term3 * weight
                sum0, sum1, sum2, sum3 = sum0 + part0, sum1 + part1, sum2 + part2, sum3 + part3
                if with_squares:
                    scale = load(inverse, i)
                    square0, square1 = square0 + part0 * (term0 * scale), square1 + part1 * (term1 * scale)
                    square2, square3 = square2 + part2 * (term2 * scale), square3 + part3 * (term3 * scale)
            store_totals(sums, j, (sum0, sum1, sum2, sum3))
            if with_squares:
                store_totals(squares, j, (square0, square1, square2, square3))

    def absorb(self, entries: int, cells: int, y: Array, bias: float, levels: Array) -> None:
        for i in range(0, cells, LANES):
            level = like(levels, -np.inf)
            for j in range(entries):
                level = maximum(load(self.table, item(self.starts, j) + i) + item(y, j), level)
            store(levels, i, level)
        for j in range(entries):
            source, start, shift = self.starts[j], self.absorbed_starts[j], y[j]
            for i in range(0, cells, LANES):
                exponent = load(self.table, source + i) + shift - load(levels, i) + bias
                store(self.absorbed, start + i, exp(exponent))


@in_place_kernel
def dense_pass(work: TiledWork, columns: Columns) -> None:
    """Solve fibres under any cost."""
    solve_tiles(work, columns)


def new_columns(table: Array, is_log: bool, entries: int) -> Columns:
    """Return the kernel of a table, for fibres with up to so many entries."""
    room, stride = entries + GROUP, table.shape[1]
    absorbed = aligned_zeros((room * is_log, stride), table.dtype)
    return Columns(frozen(table), is_log, np.zeros(room, np.int64), absorbed, np.arange(room) * stride)


@routine
def _current(columns: Columns) -> tuple[Array, Offsets]:
    table, starts = columns.table, columns.starts
    if columns.is_log:
        table, starts = columns.absorbed, columns.absorbed_starts
    return table, starts


@routine
def _group(array: Array, j: int) -> tuple[Any, Any, Any, Any]:
    return item(array, j), item(array, j + 1), item(array, j + 2), item(array, j + 3)
