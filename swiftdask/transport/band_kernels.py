"""The compiled pass for a cost that is the same for every move beyond a short distance along a line.

K is then a constant plus a band. The cells are in their order along the line, and an entry's band is held as
a few *segments*, each of which is one aligned vector of cells.
"""

from typing import NamedTuple

import numpy as np
from numba import int64

from swiftdask.native.arrays import Array, Indices, Offsets
from swiftdask.native.elementary import exp
from swiftdask.native.jit import in_place_kernel, routine, with_routines
from swiftdask.native.simd import LANES, first, item, largest, like, load, maximum, store, total
from swiftdask.transport.fibre_kernels import Cells, PlanArrays
from swiftdask.transport.tile_kernels import TiledWork, list_columns, solve_slot, solve_tiles

# An absorbed value is at most exp(bias). If its logarithm is below this many times the bias, it stays under
# exp(−0.9 bias) of its cell's Kv for as far as the solver lets y drift.
_NEGLIGIBLE = -4.4


@with_routines
class Segments(NamedTuple):
    """A `TiledKernel` that is a constant plus a band. It must be absorbed before it is applied.

    At a large ρ, most of an absorbed band is negligible, and only the other segments are kept.
    """

    table: Array  # (data indices, segments, lanes): log(K − the constant).
    first_cells: Indices  # (data indices, segments)
    log_far: float  # The logarithm of the constant.
    inverse_bias: float  # exp(−bias)
    # For each entry:
    columns: Offsets
    offsets: Offsets  # Where its kept segments start.
    far_by_entry: Array  # The absorbed constant is this, times `far_by_cell` and `inverse_bias`.
    # For each cell:
    far_by_cell: Array
    # For each kept segment:
    absorbed: Array
    absorbed_cells: Indices

    def solve_fibre(self, work: TiledWork, slot: int, model: Array, ratios: Array) -> None:
        list_columns(work, slot, self.table.shape[1], self.columns)
        solve_slot(work, slot, self, Cells(len(model), model, model, ratios))

    def apply(self, entries: int, cells: int, v: Array, out: Array) -> None:
        far = _far_sum(self, entries, v) * self.inverse_bias
        for i in range(0, cells, LANES):
            store(out, i, load(self.far_by_cell, i) * far)
        for j in range(entries):
            for segment in range(item(self.offsets, j), item(self.offsets, j + 1)):
                i = item(self.absorbed_cells, segment)
                store(out, i, load(out, i) + load(self.absorbed, segment * LANES) * item(v, j))

    def sum_plan(self, entries: int, cells: int, with_squares: bool, arrays: PlanArrays) -> None:
        """Leave the band's product with the constant out of the squares, which only estimate a curvature."""
        v, u, inverse, sums, squares = arrays
        for j in range(entries):
            linear = quadratic = like(sums, 0)
            for segment in range(item(self.offsets, j), item(self.offsets, j + 1)):
                i = item(self.absorbed_cells, segment)
                term = load(self.absorbed, segment * LANES) * item(v, j)
                part = term * load(u, i)
                linear += part
                if with_squares:
                    quadratic += part * (term * load(inverse, i))
            sums[j] = total(linear)
            if with_squares:
                squares[j] = total(quadratic)
        far_sum, linear, quadratic = _far_sum(self, entries, v), like(sums, 0), like(sums, 0)
        for i in range(0, cells, LANES):
            term = load(self.far_by_cell, i) * (far_sum * self.inverse_bias)
            part = term * load(u, i)
            linear += part
            quadratic += part * (term * load(inverse, i))
        far_linear, far_quadratic = total(linear), total(quadratic)
        for j in range(0, entries, LANES):
            share = load(self.far_by_entry, j) * load(v, j) * (1 / far_sum)
            store(sums, j, load(sums, j) + share * far_linear)
            if with_squares:
                store(squares, j, load(squares, j) + share * share * far_quadratic)

    def absorb(self, entries: int, cells: int, y: Array, bias: float, levels: Array) -> None:
        highest, width = like(y, -np.inf), self.table.shape[1]
        for j in range(0, entries, LANES):
            highest = maximum(highest, first(entries - j, load(y, j), -np.inf))
        top = largest(highest)
        for j in range(0, entries, LANES):
            store(self.far_by_entry, j, exp(load(y, j) - top + bias))
        for i in range(0, cells, LANES):
            store(levels, i, top + self.log_far)
        for j in range(entries):
            for segment in range(item(self.columns, j), item(self.columns, j) + width):
                i = item(self.first_cells, segment)
                store(levels, i, maximum(load(self.table, segment * LANES) + item(y, j), load(levels, i)))
        for i in range(0, cells, LANES):
            store(self.far_by_cell, i, exp(like(levels, top + self.log_far) - load(levels, i) + bias))
        kept = int64(0)
        for j in range(entries):
            for segment in range(item(self.columns, j), item(self.columns, j) + width):
                i = self.absorbed_cells[kept] = item(self.first_cells, segment)
                exponent = load(self.table, segment * LANES) + item(y, j) - load(levels, i) + bias
                store(self.absorbed, kept * LANES, exponent)
                kept += largest(exponent) > _NEGLIGIBLE * bias
            self.offsets[j + 1] = kept
        for position in range(0, kept * LANES, LANES):
            store(self.absorbed, position, exp(load(self.absorbed, position)))


@routine
def _far_sum(band: Segments, entries: int, v: Array) -> float:
    sums = like(v, 0)
    for j in range(0, entries, LANES):
        sums += load(band.far_by_entry, j) * load(v, j)
    return np.float64(total(sums))


@in_place_kernel
def band_pass(work: TiledWork, band: Segments) -> None:
    """Solve fibres along a line or round a cycle."""
    solve_tiles(work, band)
