"""The compiled pass for a cost that allows each entry only a few moves.

An entry that shares no cell with another is *isolated*. It is a fibre of one nonzero, and has a closed form:
with w = a^(1 − q) K^q at each of its cells, it draws the mass ((Σw)^κ b^q)^(1 / (q + κ)) from them in
proportion to w. Only a fibre's other entries, which are *coupled*, go to the solver.

Fibres can be far shorter than a vector. So the cells of many are listed in one *batch*, and the dot products
and powers run over that. A batch ends at a fibre with coupled entries, and their cells come last.
"""

from typing import Any, NamedTuple

import numpy as np
from numba import int64

from swiftdask.native.arrays import Array, Floats, Indices, Offsets
from swiftdask.native.elementary import exp, log
from swiftdask.native.jit import in_place_kernel, routine, with_routines
from swiftdask.native.simd import (
    LANES,
    first,
    flush_subnormals,
    if_positive,
    item,
    largest,
    like,
    load,
    load_first,
    maximum,
    restore_subnormals,
    store,
    store_first,
    store_totals,
    total,
)
from swiftdask.transport.exposure_kernels import Runs, find_runs, weight_at
from swiftdask.transport.fibre_kernels import Cells, PlanArrays, Problem, Scratch
from swiftdask.transport.tile_kernels import (
    Entries,
    Fibres,
    Tile,
    contract_keys,
    find_masses,
    multiply,
    multiply_keys,
    scale_row,
    solve_entries,
)

BATCH_CELLS = 256
"""A batch takes no more fibres once it has this many cells, so that it stays in the fastest cache."""


class Reach(NamedTuple):
    """A graph, and the rows of the fibres' own factor that one block reaches in it."""

    offsets: Offsets  # Where each data index's moves start.
    neighbours: Indices  # The model index of each move.
    log_kernel: Floats  # Its −ρC.
    sole_cells: Indices  # For each data index, its one model index if that is free and unshared, or -1.
    rows: Indices  # The model indices that the block reaches.
    row_of: Array  # For each model index, its position in `rows`.
    own: Floats
    own_sums: Floats  # With the rank padded. It has no rows if it is not wanted.
    claimant: Offsets  # For each row, the last nonzero that reached it.
    is_coupled: Array  # For each nonzero.
    movers: Offsets  # A fibre's nonzeros that have no sole cell.


class Batch(NamedTuple):
    """The cells of a tile's fibres."""

    stops: Offsets  # Where each slot's cells start, and then where the last one's end.
    spans: Offsets  # (start, stop) of the cells of each isolated entry that has several.
    fibre_sums: Floats  # One fibre's ratios @ own, by component.
    # For each cell:
    rows: Array
    slots: Array
    model: Floats
    exposure: Floats
    data: Floats  # Its entry's b.
    log_weights: Floats  # Its −ρC, and then log w.
    log_supplies: Floats  # Its entry's log Σw.
    ratios: Floats  # Its log a, and then Δ / a.


@with_routines
class Moves(NamedTuple):
    """A `GibbsKernel` with a few values for each entry. It must be absorbed before it is applied."""

    offsets: Offsets  # Where each entry's moves start.
    # For each move:
    cells: Array
    log_kernel: Array
    absorbed: Array

    def apply(self, entries: int, cells: int, v: Array, out: Array) -> None:
        for i in range(0, cells, LANES):
            store(out, i, first(cells - i, like(out, 0), 1))
        for j in range(entries):
            for move in range(item(self.offsets, j), item(self.offsets, j + 1)):
                out[item(self.cells, move)] += item(self.absorbed, move) * item(v, j)

    def sum_plan(self, entries: int, cells: int, with_squares: bool, arrays: PlanArrays) -> None:
        v, u, inverse, sums, squares = arrays
        for j in range(entries):
            linear = quadratic = 0.0
            for move in range(item(self.offsets, j), item(self.offsets, j + 1)):
                cell, term = item(self.cells, move), np.float64(item(self.absorbed, move) * item(v, j))
                part = term * u[cell]
                linear += part
                quadratic += part * min(term * inverse[cell], 1.0)
            sums[j], squares[j] = linear, quadratic

    def absorb(self, entries: int, cells: int, y: Array, bias: float, levels: Array) -> None:
        for i in range(0, cells, LANES):
            store(levels, i, -np.inf)
        for j in range(entries):
            for move in range(np.uint64(self.offsets[j]), np.uint64(self.offsets[j + 1])):
                self.absorbed[move] = exponent = self.log_kernel[move] + item(y, j)
                levels[self.cells[move]] = max(levels[self.cells[move]], exponent)
        for move in range(self.offsets[entries]):
            self.absorbed[move] -= levels[self.cells[move]]
        for move in range(0, self.offsets[entries], LANES):
            store(self.absorbed, move, exp(load(self.absorbed, move) + bias))


class Coupled(NamedTuple):
    """The coupled entries of one fibre, as a problem for the solver."""

    moves: Moves
    scratch: Scratch
    tile: Tile
    cell_of: Indices  # For each row. It is -1 between fibres.
    # For each entry:
    nonzeros: Offsets
    values: Floats
    log_v: Array
    # For each cell, in the solver's precision:
    model: Array
    ratios: Array


@in_place_kernel
def graph_pass(
    problem: Problem, fibres: Fibres, runs: Runs, tile: Tile, reach: Reach, batch: Batch, coupled: Coupled
) -> None:
    """Solve fibres on the cells that they reach in a graph."""
    setting, fibre = flush_subnormals(), int64(0)
    while fibre < len(fibres.keys):
        count = cells = spans = isolated = entries = int64(0)
        while fibre < len(fibres.keys) and count < len(tile.members) and cells < BATCH_CELLS and not entries:
            if multiply_keys(fibres, fibre, tile, count) > 0:
                isolated, movers = _list_sole_cells(fibres, fibre, reach, batch, count, cells)
                is_shared = _find_coupled(fibres, movers, reach)
                isolated, spans = _list_isolated(fibres, movers, reach, batch, count, isolated, spans)
                cells = isolated
                if is_shared:
                    entries, cells = _list_coupled(fibres, movers, reach, batch, count, isolated, coupled)
                tile.members[count], batch.stops[count + 1] = fibre, cells
                _expose(runs, fibres.keys, tile, count, reach, batch)
                count += 1
            fibre += 1
        _set_model(reach.own, tile.products, batch, cells)
        if len(runs.weights):
            multiply(batch.model, batch.exposure, cells)
        fibres.totals[0] += _solve_isolated(problem, batch, isolated, spans)
        if entries:
            _solve_coupled(problem, fibres, batch, isolated, cells - isolated, entries, coupled)
        if len(runs.weights):
            multiply(batch.ratios, batch.exposure, cells)
        for slot in range(count if len(reach.own_sums) or len(fibres.contracted) else 0):
            _contract_own(reach, tile, slot, batch)
            contract_keys(fibres, tile, slot, batch.fibre_sums)
    restore_subnormals(setting)


@routine
def _list_sole_cells(
    fibres: Fibres, fibre: int, reach: Reach, batch: Batch, slot: int, cells: int
) -> tuple[int, int]:
    """Add a fibre's sole cells to the batch, and list its `movers`. Return the numbers of both."""
    movers = int64(0)
    for nonzero in range(item(fibres.offsets, fibre), item(fibres.offsets, fibre + 1)):
        index = item(reach.sole_cells, item(fibres.columns, item(fibres.positions, nonzero)))
        if index >= 0:
            _add_cell(batch, cells, item(reach.row_of, index), slot, item(fibres.values, nonzero), 0.0)
            cells += 1
        else:
            reach.movers[movers] = nonzero
            movers += 1
    return cells, movers


@routine
def _add_cell(batch: Batch, cell: int, row: int, slot: int, value: float, log_kernel: float) -> None:
    at = np.uint64(cell)  # An unsigned index needs no test of its sign.
    batch.rows[at], batch.slots[at], batch.data[at], batch.log_weights[at] = row, slot, value, log_kernel


@routine
def _moves_of(fibres: Fibres, nonzero: int, reach: Reach) -> tuple[int, int]:
    column = item(fibres.columns, item(fibres.positions, nonzero))
    return item(reach.offsets, column), item(reach.offsets, column + 1)


@routine
def _find_coupled(fibres: Fibres, movers: int, reach: Reach) -> bool:
    """Mark a fibre's coupled entries, and say whether it has any."""
    start, is_shared = reach.movers[0], False
    for mover in range(movers):
        nonzero = reach.movers[mover]
        first_move, last_move = _moves_of(fibres, nonzero, reach)
        for move in range(first_move, last_move):
            row = item(reach.row_of, item(reach.neighbours, move))
            if reach.claimant[row] >= start:
                reach.is_coupled[nonzero] = reach.is_coupled[reach.claimant[row]] = is_shared = True
            reach.claimant[row] = nonzero
    return is_shared


@routine
def _list_isolated(
    fibres: Fibres, movers: int, reach: Reach, batch: Batch, slot: int, cells: int, spans: int
) -> tuple[int, int]:
    """Add the cells of a fibre's isolated movers to the batch. Return its numbers of cells and spans."""
    for mover in range(movers):
        nonzero = reach.movers[mover]
        if reach.is_coupled[nonzero]:
            continue
        first_move, last_move = _moves_of(fibres, nonzero, reach)
        if last_move - first_move > 1:
            batch.spans[spans, 0], batch.spans[spans, 1] = cells, cells + last_move - first_move
            spans += 1
        for move in range(first_move, last_move):
            row = item(reach.row_of, item(reach.neighbours, move))
            _add_cell(batch, cells, row, slot, fibres.values[nonzero], item(reach.log_kernel, move))
            cells += 1
    return cells, spans


@routine
def _list_coupled(
    fibres: Fibres, movers: int, reach: Reach, batch: Batch, slot: int, start: int, coupled: Coupled
) -> tuple[int, int]:
    """List a fibre's coupled entries, and their cells from `start` on. Return their number, and the stop."""
    moves, entries, listed, stop = coupled.moves, int64(0), np.uint64(0), start
    for mover in range(movers):
        nonzero = reach.movers[mover]
        if not reach.is_coupled[nonzero]:
            continue
        first_move, last_move = _moves_of(fibres, nonzero, reach)
        for move in range(first_move, last_move):
            row = item(reach.row_of, item(reach.neighbours, move))
            # Whether a cell is new cannot be predicted, so this is written without a branch.
            is_new = coupled.cell_of[row] < 0
            coupled.cell_of[row] = cell = stop - start if is_new else coupled.cell_of[row]
            batch.rows[stop], batch.slots[stop] = row, slot
            stop += is_new
            moves.cells[listed], moves.log_kernel[listed] = cell, item(reach.log_kernel, move)
            listed += np.uint64(1)
        coupled.nonzeros[entries], moves.offsets[entries + 1] = nonzero, listed
        coupled.values[entries], coupled.log_v[entries] = fibres.values[nonzero], fibres.log_v[nonzero]
        entries += 1
    for cell in range(start, stop):
        coupled.cell_of[item(batch.rows, cell)] = -1
    return entries, stop


@routine
def _expose(runs: Runs, keys: Indices, tile: Tile, slot: int, reach: Reach, batch: Batch) -> None:
    """Multiply a fibre's products by its exposure, and note how that varies among its cells."""
    first_run, last_run, weight = find_runs(runs, keys, tile.members[slot])
    if weight != 1:
        scale_row(tile.products[slot], weight, tile.products[slot])
    for cell in range(batch.stops[slot], batch.stops[slot + 1] if len(runs.weights) else 0):
        index = int64(reach.rows[batch.rows[cell]]) - runs.first_index
        batch.exposure[cell] = (
            weight_at(runs, first_run, last_run, index) / weight if first_run < last_run else 1
        )


@routine
def _set_model(own: Floats, products: Floats, batch: Batch, cells: int) -> None:
    """Find the model's value at each cell, four at a time. Spare cells have stale but valid rows."""
    for cell in range(0, cells, 4):
        sum0 = sum1 = sum2 = sum3 = like(own, 0)
        for r in range(0, own.shape[1], LANES):
            sum0 += _terms(own, products, batch, cell, r)
            sum1 += _terms(own, products, batch, cell + 1, r)
            sum2 += _terms(own, products, batch, cell + 2, r)
            sum3 += _terms(own, products, batch, cell + 3, r)
        store_totals(batch.model, cell, (sum0, sum1, sum2, sum3))


@routine
def _terms(own: Floats, products: Floats, batch: Batch, cell: int, r: int) -> Any:
    rank = own.shape[1]
    row, slot = item(batch.rows, cell) * rank, item(batch.slots, cell) * products.shape[1]
    return load(products, slot + r) * load_first(own, row + r, rank - r)


@routine
def _solve_isolated(problem: Problem, batch: Batch, cells: int, spans: int) -> float:
    """Set the ratios of the first `cells` by the closed form, and return their plans' mass."""
    q, kappa, log_unit = problem.q, problem.kappa, problem.log_scale + problem.bias
    model, ratios = batch.model, batch.ratios
    log_weights, log_supplies = batch.log_weights, batch.log_supplies
    for i in range(0, cells, LANES):
        log_model = log(load(model, i))
        log_weight = log_model * (1 - q) + (load(log_weights, i) + log_unit) * q
        log_weight = if_positive(load(model, i), log_weight, np.finfo(np.float64).min / 4)
        store(ratios, i, log_model)
        store(log_weights, i, log_weight)
        store(log_supplies, i, log_weight)
    for span in range(spans):
        _log_sum_exp(log_weights, batch.spans[span, 0], batch.spans[span, 1], log_supplies)
    masses = like(model, 0)
    for i in range(0, cells, LANES):
        log_mass = (load(log_supplies, i) * kappa + log(load(batch.data, i)) * q) * (1 / (q + kappa))
        log_share = load(log_weights, i) - load(log_supplies, i)
        ratio = if_positive(load(model, i), exp(log_mass + log_share - load(ratios, i)), 0)
        store(ratios, i, ratio)
        masses += first(cells - i, ratio * load(model, i), 0)
    return np.float64(total(masses))


@routine
def _log_sum_exp(values: Floats, start: int, stop: int, out: Floats) -> None:
    """Fill a range of `out` with the logarithm of the sum of the exponentials of the same range of values."""
    highest, sums = like(values, -np.inf), like(values, 0)
    for i in range(start, stop, LANES):
        highest = maximum(highest, first(stop - i, load(values, i), -np.inf))
    top = largest(highest)
    for i in range(start, stop, LANES):
        sums += first(stop - i, exp(load(values, i) - top), 0)
    result = log(like(values, total(sums))) + top
    for i in range(start, stop, LANES):
        store_first(out, i, stop - i, result)


@routine
def _solve_coupled(
    problem: Problem, fibres: Fibres, batch: Batch, start: int, cells: int, entries: int, coupled: Coupled
) -> None:
    """Run the solver, and set the ratios of the `cells` that begin at `start`."""
    tile, highest = coupled.tile, like(batch.model, np.finfo(np.float64).tiny)
    for i in range(0, cells, LANES):
        highest = maximum(highest, first(cells - i, load(batch.model, start + i), 0))
    tile.scales[0] = scale = largest(highest)
    for i in range(0, cells, LANES):
        store(coupled.model, i, first(cells - i, load(batch.model, start + i) * (1 / scale), 0))
    listed = Entries(coupled.values, coupled.log_v, int64(0), entries)
    reached = Cells(cells, coupled.model, coupled.model, coupled.ratios)
    evaluations = solve_entries(problem, coupled.scratch, coupled.moves, listed, reached, tile, int64(0))
    fibres.totals[2] += evaluations
    scale = find_masses(problem, fibres, tile, int64(1)) / scale
    for i in range(0, cells, LANES):
        store(batch.ratios, start + i, like(batch.ratios, load(coupled.ratios, i)) * scale)
    for j in range(entries):
        fibres.log_v[coupled.nonzeros[j]] = coupled.log_v[j]


@routine
def _contract_own(reach: Reach, tile: Tile, slot: int, batch: Batch) -> None:
    """Add a fibre's Δ to its own mode's sums, if those are wanted, and set `fibre_sums` to ratios @ own."""
    rank, width = reach.own.shape[1], tile.products.shape[1]
    for r in range(0, rank, LANES):
        fibre_sums, products = like(batch.model, 0), load(tile.products, slot * width + r)
        for cell in range(item(batch.stops, slot), item(batch.stops, slot + 1)):
            row = item(batch.rows, cell)
            part = load_first(reach.own, row * rank + r, rank - r) * item(batch.ratios, cell)
            fibre_sums += part
            if len(reach.own_sums):
                position = row * width + r
                store(reach.own_sums, position, load(reach.own_sums, position) + part * products)
        store(batch.fibre_sums, r, fibre_sums)
