"""The fused pass over a run of fibres: model values, transport, and Δ contracted for every factor.

Δ is never stored. Each pass takes `own`, the fibres' own factor with no entry above one, and adds each
component's share of Δ to `own_sums`.
"""

import numpy as np

from swiftdask.native.arrays import Array, Floats, Indices
from swiftdask.native.jit import kernel, routine
from swiftdask.native.simd import LANES, like, load, load_first, store, store_first, total
from swiftdask.native.subnormals import flush_subnormals, restore_subnormals
from swiftdask.transport.run_kernels import Fibres, admit, contract, most_entries, new_tile, settle, transport
from swiftdask.transport.state_kernels import Problem, aligned_matrix, new_scratch

# BLAS has fast paths, which do not pack their operands, for products of up to about this many terms.
_TILE_TERMS = 10**6
_LEAST_TILE, _MOST_TILE = 32, 128


@kernel
def dense_pass(problem: Problem, fibres: Fibres, own: Floats, own_sums: Floats) -> None:
    """Solve fibres whose plans reach every cell, a tile at a time, with three matrix products for each."""
    (size, rank), cells, table = own.shape, problem.stride, problem.table
    places = min(max(_TILE_TERMS // (cells * rank), _LEAST_TILE), _MOST_TILE)
    tile, scratch = new_tile(fibres, places), new_scratch(problem, most_entries(fibres), cells)
    factor, transposed = aligned_matrix(cells, rank, table), aligned_matrix(rank, cells, table)
    model, ratios = aligned_matrix(places, cells, table), aligned_matrix(places, cells, table)
    # Rows of these two are read and written as whole vectors, which run on into the next row.
    weights, pulls = aligned_matrix(places + LANES, rank, table), aligned_matrix(places + LANES, rank, table)
    tile_pushes, pushes = aligned_matrix(rank, cells, table), np.zeros((rank, cells))
    for i in range(size):
        for r in range(rank):
            factor[i, r] = transposed[r, i] = own[i, r]

    setting = flush_subnormals()
    fibre = 0
    while fibre < len(fibres.keys):
        count = 0
        while count < places and fibre < len(fibres.keys):
            if admit(fibres, fibre, tile, count):
                _scale_row(tile.products[count], 1.0, weights[count])
                count += 1
            fibre += 1
        np.dot(weights[:count], transposed, model[:count])
        for place in range(count):
            transport(problem, fibres, scratch, None, tile, place, cells, model[place], ratios[place])
        heaviest = settle(problem, fibres, tile, count)
        if heaviest > 0:
            np.dot(ratios[:count], factor, pulls[:count])
            for place in range(count):
                contract(fibres, tile, place, pulls, place * rank)
                _scale_row(tile.products[place], tile.scales[place] / heaviest, weights[place])
            np.dot(weights[:count].T, ratios[:count], tile_pushes)
            for i in range(0, rank * cells, LANES):
                store(pushes, i, load(pushes, i) + like(pushes, load(tile_pushes, i)) * heaviest)
    restore_subnormals(setting)
    _add_transposed_product(pushes, own, own_sums)


@routine
def _scale_row(row: Floats, scale: float, out: Array) -> None:
    for r in range(0, len(row), LANES):
        store(out, r, load(row, r) * scale)


@routine
def _add_transposed_product(pushes: Floats, own: Floats, own_sums: Floats) -> None:
    for i in range(own.shape[0]):
        for r in range(own.shape[1]):
            own_sums[i, r] += pushes[r, i] * own[i, r]


@kernel
def graph_pass(
    problem: Problem, fibres: Fibres, own: Floats, own_sums: Floats, rows: Indices, neighbours: Indices
) -> None:
    """Solve fibres on the cells that they reach in a neighbour graph. `own` has only these `rows`."""
    rank, entries = own.shape[1], most_entries(fibres)
    most_cells = min(len(rows), entries * neighbours.shape[1]) + 1
    tile, scratch = new_tile(fibres, 1), new_scratch(problem, entries, most_cells)
    products, pulls = tile.products[0], np.empty(tile.products.shape[1])
    model, ratios = np.empty_like(scratch.delta), np.empty_like(scratch.delta)
    targets, reached = np.empty((entries, neighbours.shape[1]), np.int32), np.empty(most_cells, np.int32)
    row_of, cell_of = np.empty(len(neighbours), np.int32), np.empty(len(rows), np.int32)
    for row in range(len(rows)):
        row_of[rows[row]], cell_of[row] = row, -1

    setting = flush_subnormals()
    for fibre in range(len(fibres.keys)):
        if not admit(fibres, fibre, tile, 0):
            continue
        cells = _reach(fibres, fibre, neighbours, row_of, cell_of, targets, reached)
        store(model, cells - cells % LANES, 0)
        for cell in range(cells):
            terms = like(products, 0)
            for r in range(0, rank, LANES):
                terms += load(products, r) * load_first(own, reached[cell] * rank + r, rank - r)
            model[cell] = total(terms)
        transport(problem, fibres, scratch, targets, tile, 0, cells, model, ratios)
        scale = settle(problem, fibres, tile, 1)
        for r in range(0, rank, LANES):
            pull, pushed = like(products, 0), load(products, r) * scale
            for cell in range(cells):
                position = reached[cell] * rank + r
                part = load_first(own, position, rank - r) * ratios[cell]
                pull += part
                store_first(
                    own_sums, position, rank - r, load_first(own_sums, position, rank - r) + part * pushed
                )
            store(pulls, r, pull)
        contract(fibres, tile, 0, pulls, 0)
    restore_subnormals(setting)


@routine
def _reach(
    fibres: Fibres,
    fibre: int,
    neighbours: Indices,
    row_of: Indices,
    cell_of: Indices,
    targets: Indices,
    reached: Indices,
) -> int:
    """List the rows that a fibre reaches, its cells, and count them. `cell_of` is -1 between calls."""
    cells, start = 0, fibres.offsets[fibre]
    for j in range(fibres.offsets[fibre + 1] - start):
        for move in range(neighbours.shape[1]):
            row = row_of[neighbours[fibres.columns[fibres.positions[start + j]], move]]
            if cell_of[row] < 0:
                cell_of[row], reached[cells] = cells, row
                cells += 1
            targets[j, move] = cell_of[row]
    for cell in range(cells):
        cell_of[reached[cell]] = -1
    return cells
