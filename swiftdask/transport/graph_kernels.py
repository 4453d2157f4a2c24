"""The compiled pass for a cost that allows each entry only a few moves."""

from typing import NamedTuple

import numpy as np
from numba import int64

from swiftdask.native.arrays import Array, Floats, Indices, Offsets
from swiftdask.native.elementary import exp
from swiftdask.native.jit import kernel, routine, with_routines
from swiftdask.native.simd import (
    LANES,
    first,
    flush_subnormals,
    item,
    like,
    load,
    load_first,
    restore_subnormals,
    store,
    store_first,
    total,
)
from swiftdask.transport.exposure_kernels import Runs, find_runs, weight_at
from swiftdask.transport.fibre_kernels import Cells, Problem, Scratch
from swiftdask.transport.tile_kernels import (
    Fibres,
    Tile,
    admit,
    contract_keys,
    find_masses,
    list_columns,
    multiply,
    solve_slot,
)


@with_routines
class Moves(NamedTuple):
    """A `GibbsKernel` with a few values for each entry. It must be absorbed before it is applied."""

    table: Array  # (data indices, padded moves): −ρC
    starts: Offsets  # The flat position in `table` of each entry's moves.
    targets: Indices  # (entries, moves): the cell of each move.
    absorbed: Array  # (entries, padded moves)

    def apply(self, entries: int, cells: int, v: Array, out: Array) -> None:
        for i in range(0, cells, LANES):
            store(out, i, first(cells - i, like(out, 0), 1))
        for j in range(entries):
            for move in range(self.targets.shape[1]):
                out[self.targets[j, move]] += self.absorbed[j, move] * v[j]

    def sum_plan(
        self,
        entries: int,
        cells: int,
        with_squares: bool,
        scalings: tuple[Array, Array, Array],
        results: tuple[Array, Array],
    ) -> None:
        (v, u, inverse), (sums, squares) = scalings, results
        for j in range(entries):
            linear = quadratic = 0.0
            for move in range(self.targets.shape[1]):
                term = np.float64(self.absorbed[j, move] * v[j])
                part = term * u[self.targets[j, move]]
                linear += part
                quadratic += part * min(term * inverse[self.targets[j, move]], 1.0)
            sums[j], squares[j] = linear, quadratic

    def absorb(self, entries: int, cells: int, y: Array, bias: float, levels: Array) -> None:
        for i in range(0, cells, LANES):
            store(levels, i, -np.inf)
        moves = self.targets.shape[1]
        for j in range(entries):
            for move in range(moves):
                cell = self.targets[j, move]
                self.absorbed[j, move] = item(self.table, self.starts[j] + move) + y[j]
                levels[cell] = max(levels[cell], self.absorbed[j, move])
        for j in range(entries):
            row = self.absorbed[j]
            for move in range(moves):
                row[move] -= levels[self.targets[j, move]]
            for move in range(0, moves, LANES):
                store(row, move, exp(load(row, move) + bias))


class Reach(NamedTuple):
    """A neighbour graph, and working arrays for the cells that one fibre reaches in it."""

    neighbours: Indices
    rows: Indices  # The model indices that the block reaches.
    row_of: Indices  # Their inverse.
    own: Floats  # Those rows of the fibres' own factor, with no entry above one.
    own_sums: Floats
    cell_of: Indices  # For each row. It is -1 between fibres.
    reached: Indices  # Each cell's row.
    model: Array
    ratios: Array
    exposure: Array
    fibre_sums: Floats


@kernel
def graph_pass(
    problem: Problem, fibres: Fibres, runs: Runs, tile: Tile, scratch: Scratch, reach: Reach, moves: Moves
) -> None:
    """Solve fibres one at a time, on the cells that they reach in a neighbour graph."""
    rank, products, model, ratios = reach.own.shape[1], tile.products[0], reach.model, reach.ratios
    setting = flush_subnormals()
    for fibre in range(len(fibres.keys)):
        if not admit(fibres, fibre, tile, 0):
            continue
        cells = _list_cells(fibres, fibre, reach, moves.targets)
        store(model, cells - cells % LANES, 0)
        for cell in range(cells):
            terms = like(products, 0)
            for r in range(0, rank, LANES):
                terms += load(products, r) * load_first(reach.own, reach.reached[cell] * rank + r, rank - r)
            model[cell] = total(terms)
        first_run, last_run, weight = find_runs(runs, fibres.keys, fibre)
        tile.scales[0] *= weight
        if first_run < last_run:
            for cell in range(cells):
                index = int64(reach.rows[reach.reached[cell]])
                reach.exposure[cell] = weight_at(runs, first_run, last_run, index) / weight
            multiply(model, reach.exposure, cells)
        list_columns(fibres, fibre, moves.table.shape[1], moves.starts)
        solve_slot(problem, fibres, scratch, moves, tile, 0, Cells(cells, model, model, ratios))
        if first_run < last_run:
            multiply(ratios, reach.exposure, cells)

        scale = find_masses(problem, fibres, tile, 1)
        for r in range(0, rank, LANES):
            fibre_sums, scaled = like(products, 0), load(products, r) * scale
            for cell in range(cells):
                position = reach.reached[cell] * rank + r
                part = load_first(reach.own, position, rank - r) * ratios[cell]
                fibre_sums += part
                if len(reach.own_sums):
                    sums = load_first(reach.own_sums, position, rank - r) + part * scaled
                    store_first(reach.own_sums, position, rank - r, sums)
            store(reach.fibre_sums, r, fibre_sums)
        contract_keys(fibres, tile, 0, reach.fibre_sums)
    restore_subnormals(setting)


@routine
def _list_cells(fibres: Fibres, fibre: int, reach: Reach, targets: Indices) -> int:
    """List the rows that a fibre reaches, which are its cells, and count them."""
    cells, start = 0, fibres.offsets[fibre]
    for j in range(fibres.offsets[fibre + 1] - start):
        for move in range(reach.neighbours.shape[1]):
            row = reach.row_of[reach.neighbours[fibres.columns[fibres.positions[start + j]], move]]
            if reach.cell_of[row] < 0:
                reach.cell_of[row], reach.reached[cells] = cells, row
                cells += 1
            targets[j, move] = reach.cell_of[row]
    for cell in range(cells):
        reach.cell_of[reach.reached[cell]] = -1
    return cells
