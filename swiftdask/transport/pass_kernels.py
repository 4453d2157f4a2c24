"""The fused pass over a run of fibres: model values, transport, and Δ contracted for every factor.

Δ is never stored. A fibre's model values are scaled to at most about one, and its data likewise, with the
scales carried in float64. That makes float32 safe for data of any magnitude.
"""

from typing import NamedTuple

import numpy as np
from numba import int64

from swiftdask.native.arrays import Array, Floats, Indices, Offsets
from swiftdask.native.elementary import exp, log
from swiftdask.native.gemm import gemm, multiply_rows
from swiftdask.native.jit import kernel, routine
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
    total,
)
from swiftdask.transport.fibre_kernels import Problem, Scratch, solve
from swiftdask.transport.forest_kernels import Cover, merge, unmerge
from swiftdask.transport.observed_kernels import Runs, find_runs, paint, weight_at


class Fibres(NamedTuple):
    """A run of fibres, and the arrays that receive its results.

    Attributes
    ----------
    keys, offsets, positions, values
        As in a `FibreBlock`.
    columns
        For each of the block's positions, its column in the table, or its node in a forest.
    log_v
        Each nonzero's y. It is improved in place.
    factors, sums, first_rows
        The other modes' factors, one below the other with their rank padded to whole vectors; Δ contracted
        for them; and the row at which each starts.
    wanted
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
    wanted: Offsets
    totals: Floats


class Tile(NamedTuple):
    """Fibres in progress. Each has a place in every array."""

    members: Offsets
    products: Floats  # Of its rows in the other factors, divided by the largest.
    scales: Floats  # That largest product. Once settled, the constant that makes ``model * ratios`` its Δ.
    plans: Floats
    wanted: Floats
    rests: Floats
    divergences: Floats


class Operands(NamedTuple):
    """The matrices of a tile's three products, in one precision but for `pushes`, with a few spare places."""

    factor: Array  # (cells, padded rank): the fibres' own, with no entry above one.
    transposed: Array
    weights: Array  # (places, padded rank): the tile's products.
    rows: Array  # (places, cells): each fibre's model values start one row below where its ratios end.
    pulls: Array  # (places, padded rank): ratios @ factor
    chunk: Array  # (rank, the cells of one product)
    pushes: Floats  # (rank, cells), or no rows if it is not wanted: products.T @ ratios, over all tiles.
    cell_of: Indices  # For each index.
    exposed: Array  # Each cell's exposure.


class Graph(NamedTuple):
    """A neighbour graph, and working arrays for the cells that one fibre reaches in it."""

    neighbours: Indices
    rows: Indices  # The indices that the block reaches.
    row_of: Indices  # Their inverse.
    own: Floats  # Those rows of the fibres' own factor, with no entry above one.
    own_sums: Floats
    cell_of: Indices  # For each row. It is -1 between fibres.
    reached: Indices  # Each cell's row.
    targets: Indices  # The cell of each entry's moves.
    model: Array
    ratios: Array
    exposed: Array
    pulls: Floats


@kernel
def dense_pass(
    problem: Problem, fibres: Fibres, runs: Runs, tile: Tile, scratch: Scratch, at: Operands
) -> None:
    """Solve fibres whose plans reach every cell, a tile at a time, with three matrix products for each."""
    setting, fibre = flush_subnormals(), int64(0)
    while fibre < len(fibres.keys):
        fibre, count = _open_tile(fibres, fibre, tile, at)
        for place in range(count):
            model, ratios = at.rows[place + 1], at.rows[place]
            is_uneven = _expose(runs, fibres.keys, tile, place, at, model)
            _transport(problem, fibres, scratch, None, None, tile, place, len(model), model, ratios)
            if is_uneven:
                _multiply(ratios, at.exposed, len(ratios))
        _close_tile(problem, fibres, tile, count, at)
    restore_subnormals(setting)


@kernel
def forest_pass(
    problem: Problem, fibres: Fibres, runs: Runs, tile: Tile, scratch: Scratch, at: Operands, cover: Cover
) -> None:
    """Do as `dense_pass`, but solve each fibre on the few merged cells of its cover in a forest."""
    setting, fibre = flush_subnormals(), int64(0)
    while fibre < len(fibres.keys):
        fibre, count = _open_tile(fibres, fibre, tile, at)
        for place in range(count):
            model, ratios = at.rows[place + 1], at.rows[place]
            is_uneven = _expose(runs, fibres.keys, tile, place, at, model)
            entries = _list_columns(fibres, tile.members[place], int64(1), cover.homes)
            cells, pieces = merge(cover, entries, problem.q, model, ratios)
            _transport(problem, fibres, scratch, None, cover, tile, place, cells, cover.masses, cover.ratios)
            unmerge(cover, pieces, ratios, model)
            if is_uneven:
                _multiply(ratios, at.exposed, len(ratios))
        _close_tile(problem, fibres, tile, count, at)
    restore_subnormals(setting)


@routine
def _open_tile(fibres: Fibres, fibre: int, tile: Tile, at: Operands) -> tuple[int, int]:
    """Fill a tile from `fibre` on, and make its model values. Return the next fibre, and how many it holds.

    A projection wants no `pushes`, and its rows must not depend on each other even in their rounding.
    """
    (rank, cells), places, width = at.transposed.shape, len(tile.members), at.chunk.shape[1]
    count = int64(0)
    while count < places and fibre < len(fibres.keys):
        if _admit(fibres, fibre, tile, count):
            _scale_row(tile.products[count], 1.0, at.weights[count])
            count += 1
        fibre += 1
    if len(at.pushes) == 0:
        multiply_rows(count, at.weights, at.transposed, at.rows[1:])
    elif count:
        for i in range(0, cells, width):
            shape = count, min(width, cells - i), rank
            gemm(shape, (at.weights, 0), (at.transposed, i), (at.rows, cells + i), False, False)
    return fibre, count


@routine
def _expose(runs: Runs, keys: Indices, tile: Tile, place: int, at: Operands, model: Array) -> bool:
    """Multiply a fibre's model by its exposure. Say whether that varies along it, as `exposed` then shows."""
    first_run, last_run, weight = find_runs(runs, keys, tile.members[place])
    tile.scales[place] *= weight
    if first_run < last_run:
        paint(runs, first_run, last_run, at.cell_of, at.exposed)
        _multiply(model, at.exposed, len(model))
    return first_run < last_run


@routine
def _close_tile(problem: Problem, fibres: Fibres, tile: Tile, count: int, at: Operands) -> None:
    """Contract a solved tile's Δ for the modes that are wanted."""
    (rank, cells), width = at.transposed.shape, at.chunk.shape[1]
    heaviest = _settle(problem, fibres, tile, count)
    if not heaviest > 0:
        return
    if len(at.pushes) == 0:
        multiply_rows(count, at.rows, at.factor, at.pulls)
    elif len(fibres.wanted):
        for i in range(0, cells, width):
            shape = count, rank, min(width, cells - i)
            gemm(shape, (at.rows, i), (at.factor, i * at.factor.shape[1]), (at.pulls, 0), False, i > 0)
    for place in range(count):
        _contract(fibres, tile, place, at.pulls[place])
        _scale_row(tile.products[place], tile.scales[place] / heaviest, at.weights[place])
    for start in range(0, cells if len(at.pushes) else 0, width):
        length = min(width, cells - start)
        gemm((rank, length, count), (at.weights, 0), (at.rows, start), (at.chunk, 0), True, False)
        for r in range(rank):
            for i in range(0, length, LANES):
                position, part = r * cells + start + i, like(at.pushes, load(at.chunk, r * width + i))
                store(at.pushes, position, load(at.pushes, position) + part * heaviest)


@kernel
def graph_pass(problem: Problem, fibres: Fibres, runs: Runs, tile: Tile, scratch: Scratch, at: Graph) -> None:
    """Solve fibres one at a time, on the cells that they reach in a neighbour graph."""
    rank, products = at.own.shape[1], tile.products[0]
    setting = flush_subnormals()
    for fibre in range(len(fibres.keys)):
        if not _admit(fibres, fibre, tile, 0):
            continue
        cells = _reach(fibres, fibre, at)
        store(at.model, cells - cells % LANES, 0)
        for cell in range(cells):
            terms = like(products, 0)
            for r in range(0, rank, LANES):
                terms += load(products, r) * load_first(at.own, at.reached[cell] * rank + r, rank - r)
            at.model[cell] = total(terms)
        first_run, last_run, weight = find_runs(runs, fibres.keys, fibre)
        tile.scales[0] *= weight
        if first_run < last_run:
            for cell in range(cells):
                index = int64(at.rows[at.reached[cell]])
                at.exposed[cell] = weight_at(runs, first_run, last_run, index) / weight
            _multiply(at.model, at.exposed, cells)
        _transport(problem, fibres, scratch, at.targets, None, tile, 0, cells, at.model, at.ratios)
        if first_run < last_run:
            _multiply(at.ratios, at.exposed, cells)

        scale = _settle(problem, fibres, tile, 1)
        for r in range(0, rank, LANES):
            pull, pushed = like(products, 0), load(products, r) * scale
            for cell in range(cells):
                position = at.reached[cell] * rank + r
                part = load_first(at.own, position, rank - r) * at.ratios[cell]
                pull += part
                if len(at.own_sums):
                    sums = load_first(at.own_sums, position, rank - r) + part * pushed
                    store_first(at.own_sums, position, rank - r, sums)
            store(at.pulls, r, pull)
        _contract(fibres, tile, 0, at.pulls)
    restore_subnormals(setting)


@routine
def _reach(fibres: Fibres, fibre: int, at: Graph) -> int:
    """List the rows that a fibre reaches, its cells, and count them."""
    cells, start = 0, fibres.offsets[fibre]
    for j in range(fibres.offsets[fibre + 1] - start):
        for move in range(at.neighbours.shape[1]):
            row = at.row_of[at.neighbours[fibres.columns[fibres.positions[start + j]], move]]
            if at.cell_of[row] < 0:
                at.cell_of[row], at.reached[cells] = cells, row
                cells += 1
            at.targets[j, move] = at.cell_of[row]
    for cell in range(cells):
        at.cell_of[at.reached[cell]] = -1
    return cells


@routine
def _admit(fibres: Fibres, fibre: int, tile: Tile, place: int) -> bool:
    """Put a fibre in the tile, and say whether its model has any mass: a projection zeroes finished rows."""
    products, highest = tile.products[place], like(tile.products, 0)
    for r in range(0, len(products), LANES):
        product = like(products, 1)
        for column in range(fibres.keys.shape[1]):
            product *= load(fibres.factors, _row_start(fibres, fibre, column) + r)
        store(products, r, product)
        highest = maximum(highest, product)
    scale: float = largest(highest)
    if scale > 0:
        _scale_row(products, 1 / scale, products)
        tile.members[place], tile.scales[place] = fibre, scale
    return scale > 0


@routine
def _transport(
    problem: Problem,
    fibres: Fibres,
    scratch: Scratch,
    targets: Indices | None,
    cover: Cover | None,
    tile: Tile,
    place: int,
    cells: int,
    model: Array,
    ratios: Array,
) -> None:
    """Solve one fibre of the tile."""
    start = fibres.offsets[tile.members[place]]
    entries = _list_columns(fibres, tile.members[place], problem.stride, scratch.starts)
    largest_value, highest_y = like(fibres.values, 0), like(fibres.log_v, -np.inf)
    for j in range(0, entries, LANES):
        largest_value = maximum(largest_value, load_first(fibres.values, start + j, entries - j))
        y = load_first(fibres.log_v, start + j, entries - j)
        highest_y = maximum(highest_y, first(entries - j, y, -np.inf))
    data_scale, top = max(largest(largest_value), np.finfo(np.float64).tiny), largest(highest_y)
    for j in range(0, entries, LANES):
        store(scratch.b, j, load_first(fibres.values, start + j, entries - j) * (1 / data_scale))
        store(scratch.y, j, first(entries - j, load_first(fibres.log_v, start + j, entries - j) - top, 0))

    value, divergence, evaluations = solve(problem, scratch, targets, cover, entries, cells, model, ratios)
    tile.plans[place], tile.wanted[place] = value.plan, value.wanted * data_scale
    tile.rests[place], tile.divergences[place] = value.rest, divergence
    fibres.totals[2] += evaluations
    for j in range(0, entries, LANES):
        store_first(fibres.log_v, start + j, entries - j, load(scratch.y, j))


@routine
def _list_columns(fibres: Fibres, fibre: int, stride: int, out: Array) -> int:
    """List the columns of a fibre's entries, times `stride`, and count them."""
    start = fibres.offsets[fibre]
    entries: int = fibres.offsets[fibre + 1] - start
    for j in range(entries):
        out[j] = item(fibres.columns, item(fibres.positions, start + j)) * stride
    return entries


@routine
def _settle(problem: Problem, fibres: Fibres, tile: Tile, count: int) -> float:
    """Find the mass of each solved fibre's plan, set its scale, and return the largest scale."""
    q, kappa = problem.q, problem.kappa
    heaviest = like(tile.scales, 0)
    for place in range(0, count, LANES):
        plan = if_positive(load(tile.scales, place), first(count - place, load(tile.plans, place), 0), 0)
        model_side = log(plan) + log(load(tile.scales, place)) * (1 - q) + load(tile.rests, place) * q
        log_mass = (model_side * kappa + log(load(tile.wanted, place)) * q) * (1 / (q + kappa))
        mass = if_positive(plan, exp(log_mass), 0)
        scale = if_positive(plan, mass / plan, 0)
        store(tile.scales, place, scale)
        heaviest = maximum(heaviest, scale)
        fibres.totals[0] += total(mass)
        fibres.totals[1] += total(mass * load(tile.divergences, place))
    return np.float64(largest(heaviest))


@routine
def _contract(fibres: Fibres, tile: Tile, place: int, pulls: Array) -> None:
    """Add each component's share of a fibre's Δ to its rows in the other modes, given ratios @ factor."""
    products = tile.products[place]
    for r in range(0, len(products), LANES):
        share = like(products, load(pulls, r)) * load(products, r) * tile.scales[place]
        for n in range(len(fibres.wanted)):
            position = _row_start(fibres, tile.members[place], fibres.wanted[n]) + r
            store(fibres.sums, position, load(fibres.sums, position) + share)


@routine
def _row_start(fibres: Fibres, fibre: int, column: int) -> int:
    key = item(fibres.keys, fibre * fibres.keys.shape[1] + column)
    start: int = (item(fibres.first_rows, column) + key) * fibres.factors.shape[1]
    return start


@routine
def _scale_row(row: Floats, scale: float, out: Array) -> None:
    for r in range(0, len(row), LANES):
        store(out, r, load(row, r) * scale)


@routine
def _multiply(values: Array, by: Array, count: int) -> None:
    for i in range(0, count, LANES):
        store(values, i, load(values, i) * load(by, i))
