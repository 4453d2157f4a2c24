"""The fused pass over a block: model values, transport, and Δ contracted for every factor.

Δ is never stored. Each fibre's model values are scaled to at most about one, and its data likewise, with
the scales carried in float64, so that a float32 table is safe for data of any magnitude.
"""

import math
from typing import NamedTuple

import numpy as np

from swiftdask.native.arrays import Array, Floats, Indices, Offsets
from swiftdask.native.jit import kernel, routine
from swiftdask.native.simd import LANES, first, largest, like, load, maximum, store, total
from swiftdask.native.subnormals import flush_subnormals, restore_subnormals
from swiftdask.transport.fibre_kernels import solve
from swiftdask.transport.state_kernels import Problem, Scratch


class Fibres(NamedTuple):
    """A run of fibres and their results. Arrays over nonzeros are padded by one vector.

    Attributes
    ----------
    keys
        (fibres, modes - 1). The rows of `factors` whose product weights each fibre's components.
    offsets, columns, values
        Each fibre's span of nonzeros, and each nonzero's column in the table and its value.
    log_v
        Each nonzero's y. It is improved in place.
    factors, sums
        (rows, rank padded to whole vectors). The other modes' factors stacked, and Δ contracted for them.
    totals
        Receives the plans' mass, their mass times the divergence left, and the number of evaluations.
    """

    keys: Indices
    offsets: Offsets
    columns: Indices
    values: Floats
    log_v: Array
    factors: Floats
    sums: Floats
    totals: Floats


@kernel
def dense_pass(
    problem: Problem,
    fibres: Fibres,
    scratch: Scratch,
    factor: Array,
    transposed: Array,
    sums: Floats,
    tile: int,
) -> None:
    """Solve fibres whose plans reach every cell, a tile at a time, with three matrix products for each.

    `factor` is the fibres' own, (padded cells, rank), in the table's precision. `sums` has the shape of
    `transposed`, and receives Δ / a contracted with the other factors.
    """
    cells, rank = factor.shape
    products = np.empty((tile, fibres.factors.shape[1]))
    members, scales = np.empty(tile, np.int64), np.empty(tile)
    # Rows of these two are read and written as whole vectors, which run on into the next row.
    flat_weights, flat_pulls = (
        np.zeros(tile * rank + LANES, factor.dtype),
        np.zeros(tile * rank + LANES, factor.dtype),
    )
    model, ratios = _aligned(tile, cells, factor), _aligned(tile, cells, factor)
    tile_sums = _aligned(rank, cells, factor)

    setting = flush_subnormals()
    fibre = 0
    while fibre < len(fibres.keys):
        count = 0
        while count < tile and fibre < len(fibres.keys):
            members[count], scales[count] = fibre, _weigh(fibres, fibre, products[count])
            _copy_row(products[count], 1.0, flat_weights, count * rank)
            count += scales[count] > 0  # A projection sets the rows that have stopped to zero.
            fibre += 1
        if count == 0:
            break
        weights = flat_weights[: count * rank].reshape(count, rank)
        pulls = flat_pulls[: count * rank].reshape(count, rank)
        np.dot(weights, transposed, model[:count])
        heaviest = 0.0
        for f in range(count):
            scales[f] = _transport(
                problem, fibres, scratch, None, members[f], cells, model[f], scales[f], ratios[f]
            )
            heaviest = max(heaviest, scales[f])
        if heaviest == 0:
            continue
        np.dot(ratios[:count], factor, pulls)
        for f in range(count):
            _contract(fibres, members[f], products[f], scales[f], flat_pulls, f * rank)
            _copy_row(products[f], scales[f] / heaviest, flat_weights, f * rank)
        np.dot(weights.T, ratios[:count], tile_sums)
        for i in range(0, rank * cells, LANES):
            store(sums, i, load(sums, i) + like(sums, load(tile_sums, i)) * heaviest)
    restore_subnormals(setting)


@kernel
def graph_pass(
    problem: Problem,
    fibres: Fibres,
    scratch: Scratch,
    neighbours: Indices,
    rows: Indices,
    factor: Floats,
    sums: Floats,
) -> None:
    """Solve fibres on the cells that their entries reach in a neighbour graph.

    `factor` holds the given `rows` of the fibres' own, with its rank padded. `sums` has its shape, and
    receives Δ / a contracted with the other factors.
    """
    width, most_cells = factor.shape[1], len(scratch.delta)
    products, pulls = np.empty(width), np.empty(width)
    model, ratios = np.empty_like(scratch.delta), np.empty_like(scratch.delta)
    targets = np.empty((len(scratch.y), neighbours.shape[1]), np.int32)
    reached = np.empty(most_cells, np.int32)
    row_of, cell_of = np.empty(len(neighbours), np.int32), np.empty(len(rows), np.int32)
    for row in range(len(rows)):
        row_of[rows[row]], cell_of[row] = row, -1

    setting = flush_subnormals()
    for fibre in range(len(fibres.keys)):
        scale = _weigh(fibres, fibre, products)
        if scale == 0:
            continue
        cells = 0
        for j in range(fibres.offsets[fibre + 1] - fibres.offsets[fibre]):
            for move in range(neighbours.shape[1]):
                row = row_of[neighbours[fibres.columns[fibres.offsets[fibre] + j], move]]
                if cell_of[row] < 0:
                    cell_of[row], reached[cells] = cells, row
                    cells += 1
                targets[j, move] = cell_of[row]
        store(model, cells - cells % LANES, 0)
        for cell in range(cells):
            cell_of[reached[cell]] = -1
            terms = like(products, 0)
            for r in range(0, width, LANES):
                terms += load(products, r) * load(factor, reached[cell] * width + r)
            model[cell] = total(terms)
        scale = _transport(problem, fibres, scratch, targets, fibre, cells, model, scale, ratios)
        for r in range(0, width, LANES):
            pull, pushed = like(products, 0), load(products, r) * scale
            for cell in range(cells):
                place = reached[cell] * width + r
                pull += load(factor, place) * ratios[cell]
                store(sums, place, load(sums, place) + pushed * ratios[cell])
            store(pulls, r, pull)
        _contract(fibres, fibre, products, scale, pulls, 0)
    restore_subnormals(setting)


@kernel
def _aligned(rows: int, columns: int, example: Array) -> Array:
    """Allocate a matrix that starts on a cache line, so that no vector straddles two."""
    room = np.zeros(rows * columns + LANES, example.dtype)
    skipped = -np.int64(room.ctypes.data) % 64 // room.itemsize
    return room[skipped : skipped + rows * columns].reshape(rows, columns)


@routine
def _weigh(fibres: Fibres, fibre: int, products: Floats) -> float:
    """Multiply the fibre's rows of the other factors. Scale the largest product to one, and return it."""
    width = len(products)
    highest = like(products, 0)
    for r in range(0, width, LANES):
        product = load(fibres.factors, fibres.keys[fibre, 0] * width + r)
        for mode in range(1, fibres.keys.shape[1]):
            product *= load(fibres.factors, fibres.keys[fibre, mode] * width + r)
        store(products, r, product)
        highest = maximum(highest, product)
    scale: float = largest(highest)
    if scale > 0:
        for r in range(0, width, LANES):
            store(products, r, load(products, r) * (1 / scale))
    return scale


@routine
def _copy_row(products: Floats, scale: float, out: Array, start: int) -> None:
    for r in range(0, len(products), LANES):
        store(out, start + r, load(products, r) * scale)


@routine
def _contract(fibres: Fibres, fibre: int, products: Floats, scale: float, pulls: Array, start: int) -> None:
    """Add each component's share of the fibre's Δ to its row in every other mode."""
    width = len(products)
    for r in range(0, width, LANES):
        share = like(products, load(pulls, start + r)) * load(products, r) * scale
        for mode in range(fibres.keys.shape[1]):
            place = fibres.keys[fibre, mode] * width + r
            store(fibres.sums, place, load(fibres.sums, place) + share)


@routine
def _transport(
    problem: Problem,
    fibres: Fibres,
    scratch: Scratch,
    targets: Indices | None,
    fibre: int,
    cells: int,
    model: Array,
    model_scale: float,
    ratios: Array,
) -> float:
    """Solve one fibre, and return the constant that makes ``model * ratios`` its Δ."""
    start = fibres.offsets[fibre]
    entries = fibres.offsets[fibre + 1] - start
    highest = like(fibres.values, 0)
    for j in range(0, entries, LANES):
        highest = maximum(highest, first(entries - j, load(fibres.values, start + j), 0))
    data_scale = largest(highest)
    for j in range(0, entries, LANES):
        store(scratch.b, j, first(entries - j, load(fibres.values, start + j) * (1 / data_scale), 0))
        store(scratch.y, j, like(scratch.y, load(fibres.log_v, start + j)))
    for j in range(entries):
        scratch.starts[j] = fibres.columns[start + j] * problem.stride

    scale = 0.0
    if data_scale > 0:
        plan, log_mass, divergence, evaluations = solve(
            problem, scratch, targets, entries, cells, model, ratios
        )
        if plan > 0:
            model_power = (1 - problem.q) * problem.kappa / (problem.q + problem.kappa)
            data_power = problem.q / (problem.q + problem.kappa)
            mass = math.exp(
                log_mass + model_power * math.log(model_scale) + data_power * math.log(data_scale)
            )
            scale = mass / plan
            fibres.totals[0] += mass
            fibres.totals[1] += mass * divergence
            fibres.totals[2] += evaluations
    for j in range(0, entries, LANES):
        solved = like(fibres.log_v, load(scratch.y, j))
        store(fibres.log_v, start + j, first(entries - j, solved, load(fibres.log_v, start + j)))
    return scale
