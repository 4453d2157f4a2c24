"""What every compiled pass does around the solver: the model's values before it, and Δ contracted after.

Fibres go through a pass a *tile* at a time. Δ is never stored. A fibre's model values are scaled to at most
about one, and its data likewise, with the scales carried in float64. That makes float32 safe for data of any
magnitude.
"""

from typing import NamedTuple, Protocol

import numpy as np
from numba import int64

from swiftdask.native.arrays import Array, Floats, Indices, Offsets, aligned_zeros
from swiftdask.native.elementary import exp, log
from swiftdask.native.gemm import gemm, multiply_rows
from swiftdask.native.jit import routine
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
    padded,
    restore_subnormals,
    store,
    store_first,
    total,
)
from swiftdask.transport.exposure_kernels import Runs, find_runs, write_weights
from swiftdask.transport.fibre_kernels import Cells, GibbsKernel, Problem, Scratch, solve


class Fibres(NamedTuple):
    """Some fibres of a block, and the arrays that receive their results.

    Attributes
    ----------
    keys, offsets, positions, values
        As in a `FibreBlock`.
    columns
        For each of the block's positions, its data index. A pass may replace that by a number of its own.
    log_v
        Each nonzero's y. It is improved in place.
    factors, sums, first_rows
        The other modes' factors, one below the other with their rank padded to whole vectors; Δ contracted
        for them; and the row at which each starts.
    contracted
        The columns of `keys` whose modes' sums are wanted.
    totals
        The plans' mass, their mass times the divergence left, and the number of evaluations.
    """

    keys: Indices
    offsets: Offsets
    positions: Indices
    values: Floats
    columns: Indices
    log_v: Array
    factors: Floats
    sums: Floats
    first_rows: Offsets
    contracted: Offsets
    totals: Floats


class Entries(NamedTuple):
    """One fibre's nonzeros and their y: `length` items of two arrays, from `start` on."""

    values: Floats
    log_v: Array
    start: int
    length: int


class Tile(NamedTuple):
    """Fibres in progress. Each has a slot in every array but `peaks`."""

    peaks: Floats  # What each column of the fibres' own factor was divided by.
    members: Offsets  # The fibre in each slot.
    products: Floats  # By component, the peak times its rows in the other factors, divided by the largest.
    scales: Floats  # That largest product. After `find_masses`, what turns ``model * ratios`` into its Δ.
    # The parts of its `Dual`, and the divergence left:
    plans: Floats
    wanted: Floats
    offsets: Floats
    divergences: Floats


def new_tile(slots: int, peaks: Floats) -> Tile:
    """Allocate a tile, given the peaks of the fibres' own factor."""
    by_component = aligned_zeros((slots + 1, padded(len(peaks))), np.float64)
    by_component[0, : len(peaks)] = peaks
    by_slot = aligned_zeros((5, padded(slots)), np.float64)
    return Tile(by_component[0], np.empty(slots, np.int64), by_component[1:], *by_slot)


class Operands(NamedTuple):
    """The matrices of a tile's three products, for fibres that reach every cell.

    All but `own_sums` have one precision, and those with a row for each slot have a few spare rows.
    """

    factor: Array  # (cells, padded rank): the fibres' own, with no entry above one.
    transposed: Array
    weights: Array  # (slots, padded rank): the tile's products.
    rows: Array  # (slots, cells): slot s has its model values in row s + 1, and writes its ratios to row s.
    fibre_sums: Array  # (slots, padded rank): ratios @ factor
    chunk: Array  # (rank, the cells of one product)
    own_sums: Floats  # (rank, cells), or no rows if it is not wanted: products.T @ ratios, over all tiles.
    cell_of: Indices  # For each model index.
    exposure: Array  # Along one fibre.


class TiledWork(NamedTuple):
    """All that a pass over whole fibres needs besides its Gibbs kernel."""

    problem: Problem
    fibres: Fibres
    runs: Runs
    tile: Tile
    operands: Operands
    scratch: Scratch


class TiledKernel(GibbsKernel, Protocol):
    """The Gibbs kernel of fibres that reach every cell."""

    def solve_fibre(self, work: TiledWork, slot: int, model: Array, ratios: Array) -> None:
        """Select the entries of the fibre in a slot, and call `solve_slot`. `model` may be overwritten."""


@routine
def solve_tiles(work: TiledWork, gibbs: TiledKernel) -> None:
    """Solve fibres whose plans reach every cell, a tile at a time, with three matrix products for each."""
    problem, fibres, runs, tile, operands, _ = work
    setting, fibre = flush_subnormals(), int64(0)
    while fibre < len(fibres.keys):
        fibre, count = _open_tile(fibres, fibre, tile, operands)
        for slot in range(count):
            model, ratios = operands.rows[slot + 1], operands.rows[slot]
            is_uneven = _expose(runs, fibres.keys, tile, slot, operands)
            gibbs.solve_fibre(work, slot, model, ratios)
            if is_uneven:
                multiply(ratios, operands.exposure, len(ratios))
        _close_tile(problem, fibres, tile, count, operands)
    restore_subnormals(setting)


@routine
def _open_tile(fibres: Fibres, fibre: int, tile: Tile, operands: Operands) -> tuple[int, int]:
    """Fill a tile from `fibre` on, and make its model values. Return the next fibre, and the tile's count."""
    (rank, cells), width = operands.transposed.shape, operands.chunk.shape[1]
    weights, transposed, rows = operands.weights, operands.transposed, operands.rows
    count = int64(0)
    while count < len(tile.members) and fibre < len(fibres.keys):
        if _admit(fibres, fibre, tile, count):
            scale_row(tile.products[count], 1.0, weights[count])
            count += 1
        fibre += 1
    if _is_projection(fibres, operands):
        multiply_rows(count, weights, transposed, rows[1:])
    elif count:
        for i in range(0, cells, width):
            shape = count, min(width, cells - i), rank
            gemm(shape, (weights, 0), (transposed, i), (rows, cells + i), False, False)
    return fibre, count


@routine
def _expose(runs: Runs, keys: Indices, tile: Tile, slot: int, operands: Operands) -> bool:
    """Multiply a fibre's model values by its exposure, and say whether that varies along the fibre.

    If it does, the fibre's ratios must be multiplied by the operands' `exposure` too.
    """
    first_run, last_run, weight = find_runs(runs, keys, tile.members[slot])
    tile.scales[slot] *= weight
    if first_run < last_run:
        write_weights(runs, first_run, last_run, operands.cell_of, operands.exposure)
        multiply(operands.rows[slot + 1], operands.exposure, len(operands.exposure))
    return first_run < last_run


@routine
def _close_tile(problem: Problem, fibres: Fibres, tile: Tile, count: int, operands: Operands) -> None:
    """Contract a solved tile's Δ for the modes that are wanted."""
    (rank, cells), width = operands.transposed.shape, operands.chunk.shape[1]
    ratios, factor, own_sums, chunk = operands.rows, operands.factor, operands.own_sums, operands.chunk
    heaviest = find_masses(problem, fibres, tile, count)
    if not (heaviest > 0 and (len(own_sums) or len(fibres.contracted))):
        return
    if _is_projection(fibres, operands):
        multiply_rows(count, ratios, factor, operands.fibre_sums)
    elif len(fibres.contracted):
        for i in range(0, cells, width):
            shape = count, rank, min(width, cells - i)
            gemm(shape, (ratios, i), (factor, i * factor.shape[1]), (operands.fibre_sums, 0), False, i > 0)
    for slot in range(count):
        contract_keys(fibres, tile, slot, operands.fibre_sums[slot])
        scale_row(tile.products[slot], tile.scales[slot] / heaviest, operands.weights[slot])
    for start in range(0, cells if len(own_sums) else 0, width):
        length = min(width, cells - start)
        gemm((rank, length, count), (operands.weights, 0), (ratios, start), (chunk, 0), True, False)
        for r in range(rank):
            for i in range(0, length, LANES):
                position, part = r * cells + start + i, like(own_sums, load(chunk, r * width + i))
                store(own_sums, position, load(own_sums, position) + part * heaviest)


@routine
def multiply_keys(fibres: Fibres, fibre: int, tile: Tile, slot: int) -> float:
    """Put a fibre's products in a slot, and return the largest. A projection's finished row gives 0."""
    width, highest = tile.products.shape[1], like(tile.products, 0)
    for r in range(0, width, LANES):
        product = load(tile.peaks, r)
        for column in range(fibres.keys.shape[1]):
            product *= load(fibres.factors, _row_start(fibres, fibre, column) + r)
        store(tile.products, slot * width + r, product)
        highest = maximum(highest, product)
    return largest(highest)


@routine
def _admit(fibres: Fibres, fibre: int, tile: Tile, slot: int) -> bool:
    """Put a fibre in the tile if its model has any mass, and say whether it has."""
    scale = multiply_keys(fibres, fibre, tile, slot)
    if scale > 0:
        scale_row(tile.products[slot], 1 / scale, tile.products[slot])
        tile.members[slot], tile.scales[slot] = fibre, scale
    return scale > 0


@routine
def list_columns(work: TiledWork, slot: int, stride: int, out: Array) -> int:
    """List the columns of the entries of the fibre in a slot, times `stride`, and count them."""
    fibres, fibre = work.fibres, work.tile.members[slot]
    start = fibres.offsets[fibre]
    entries = fibres.offsets[fibre + 1] - start
    for j in range(entries):
        out[j] = item(fibres.columns, item(fibres.positions, start + j)) * stride
    return entries


@routine
def solve_slot(work: TiledWork, slot: int, gibbs: GibbsKernel, cells: Cells) -> None:
    """Solve the whole fibre in one slot of the tile."""
    problem, fibres, _, tile, _, scratch = work
    start, stop = fibres.offsets[tile.members[slot]], fibres.offsets[tile.members[slot] + 1]
    entries = Entries(fibres.values, fibres.log_v, start, stop - start)
    fibres.totals[2] += solve_entries(problem, scratch, gibbs, entries, cells, tile, slot)


@routine
def solve_entries(
    problem: Problem,
    scratch: Scratch,
    gibbs: GibbsKernel,
    entries: Entries,
    cells: Cells,
    tile: Tile,
    slot: int,
) -> int:
    """Solve some entries from their warm start, and improve it. Fill a slot, and count the evaluations."""
    values, log_v, start, length = entries
    largest_value, highest_y = like(values, 0), like(log_v, -np.inf)
    for j in range(0, length, LANES):
        largest_value = maximum(largest_value, load_first(values, start + j, length - j))
        highest_y = maximum(highest_y, first(length - j, load_first(log_v, start + j, length - j), -np.inf))
    data_scale, top = max(largest(largest_value), np.finfo(np.float64).tiny), largest(highest_y)
    for j in range(0, length, LANES):
        store(scratch.b, j, load_first(values, start + j, length - j) * (1 / data_scale))
        store(scratch.y, j, first(length - j, load_first(log_v, start + j, length - j) - top, 0))

    dual, divergence, evaluations = solve(problem, scratch, gibbs, length, cells)
    tile.plans[slot], tile.wanted[slot] = dual.plan, dual.wanted * data_scale
    tile.offsets[slot], tile.divergences[slot] = dual.offset, divergence
    for j in range(0, length, LANES):
        store_first(log_v, start + j, length - j, load(scratch.y, j))
    return evaluations


@routine
def find_masses(problem: Problem, fibres: Fibres, tile: Tile, count: int) -> float:
    """Find the mass of each solved fibre's plan, set its scale, and return the largest scale."""
    q, kappa = problem.q, problem.kappa
    heaviest = like(tile.scales, 0)
    for slot in range(0, count, LANES):
        plan = if_positive(load(tile.scales, slot), first(count - slot, load(tile.plans, slot), 0), 0)
        model_side = log(plan) + log(load(tile.scales, slot)) * (1 - q) + load(tile.offsets, slot) * q
        log_mass = (model_side * kappa + log(load(tile.wanted, slot)) * q) * (1 / (q + kappa))
        mass = if_positive(plan, exp(log_mass), 0)
        scale = if_positive(plan, mass / plan, 0)
        store(tile.scales, slot, scale)
        heaviest = maximum(heaviest, scale)
        fibres.totals[0] += total(mass)
        fibres.totals[1] += total(mass * load(tile.divergences, slot))
    return np.float64(largest(heaviest))


@routine
def contract_keys(fibres: Fibres, tile: Tile, slot: int, fibre_sums: Array) -> None:
    """Add each component's share of a fibre's Δ to its rows in the other modes, given ratios @ factor."""
    products = tile.products[slot]
    for r in range(0, len(products), LANES):
        share = like(products, load(fibre_sums, r)) * load(products, r) * tile.scales[slot]
        for n in range(len(fibres.contracted)):
            position = _row_start(fibres, tile.members[slot], fibres.contracted[n]) + r
            store(fibres.sums, position, load(fibres.sums, position) + share)


@routine
def multiply(values: Array, by: Array, count: int) -> None:
    """Multiply the first `count` values in place, and those after them in the same vector."""
    for i in range(0, count, LANES):
        store(values, i, load(values, i) * load(by, i))


@routine
def _is_projection(fibres: Fibres, operands: Operands) -> bool:
    """Say whether only other modes' sums are wanted. A row's rounding must then not depend on its tile."""
    return len(operands.own_sums) == 0 and len(fibres.contracted) > 0


@routine
def _row_start(fibres: Fibres, fibre: int, column: int) -> int:
    key = item(fibres.keys, fibre * fibres.keys.shape[1] + column)
    return (item(fibres.first_rows, column) + key) * fibres.factors.shape[1]


@routine
def scale_row(row: Floats, scale: float, out: Array) -> None:
    """Put a multiple of a padded row in `out`."""
    for r in range(0, len(row), LANES):
        store(out, r, load(row, r) * scale)
