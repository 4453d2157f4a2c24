"""A run of fibres of one block: how each is weighted by the other factors, solved, and added to their sums.

A fibre's model values are scaled to at most about one, and its data likewise, with the scales carried in
float64. That makes a float32 table safe for data of any magnitude.
"""

from typing import NamedTuple

import numpy as np

from swiftdask.native.arrays import Array, Floats, Indices, Offsets
from swiftdask.native.elementary import exp, log
from swiftdask.native.jit import allocator, routine
from swiftdask.native.simd import (
    LANES,
    first,
    if_positive,
    largest,
    like,
    load,
    load_first,
    maximum,
    padded,
    store,
    store_first,
    total,
)
from swiftdask.transport.fibre_kernels import solve
from swiftdask.transport.state_kernels import Problem, Scratch


class Fibres(NamedTuple):
    """A run of fibres, and the arrays that receive its results.

    Attributes
    ----------
    keys, offsets, positions, values
        As in a `FibreBlock`.
    columns
        For each of the block's positions, its column in the table.
    log_v
        Each nonzero's y. It is improved in place.
    factors, sums, first_rows
        The other modes' factors, one below the other with their rank padded to whole vectors; Δ contracted
        for them; and the row at which each starts.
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


@allocator
def new_tile(fibres: Fibres, places: int) -> Tile:
    """Allocate a tile."""
    products, numbers = np.zeros((places, fibres.factors.shape[1])), np.zeros((5, padded(places)))
    return Tile(
        np.empty(places, np.int64), products, numbers[0], numbers[1], numbers[2], numbers[3], numbers[4]
    )


@routine
def most_entries(fibres: Fibres) -> int:
    """Return the number of nonzeros in the widest fibre."""
    most = 0
    for fibre in range(len(fibres.keys)):
        most = max(most, fibres.offsets[fibre + 1] - fibres.offsets[fibre])
    return most


@routine
def admit(fibres: Fibres, fibre: int, tile: Tile, place: int) -> bool:
    """Put a fibre in the tile, and say whether its model has any mass: a projection zeroes finished rows."""
    products, highest = tile.products[place], like(tile.products, 0)
    for r in range(0, len(products), LANES):
        product = like(products, 1)
        for mode in range(fibres.keys.shape[1]):
            product *= load(fibres.factors, _row_start(fibres, fibre, mode) + r)
        store(products, r, product)
        highest = maximum(highest, product)
    scale: float = largest(highest)
    for r in range(0, len(products), LANES):
        store(products, r, load(products, r) * (1 / scale))
    tile.members[place], tile.scales[place] = fibre, scale
    return scale > 0


@routine
def transport(
    problem: Problem,
    fibres: Fibres,
    scratch: Scratch,
    targets: Indices | None,
    tile: Tile,
    place: int,
    cells: int,
    model: Array,
    ratios: Array,
) -> None:
    """Solve one fibre of the tile."""
    start = fibres.offsets[tile.members[place]]
    entries = fibres.offsets[tile.members[place] + 1] - start
    highest = like(fibres.values, 0)
    for j in range(0, entries, LANES):
        highest = maximum(highest, load_first(fibres.values, start + j, entries - j))
    data_scale = max(largest(highest), np.finfo(np.float64).tiny)
    for j in range(0, entries, LANES):
        store(scratch.b, j, load_first(fibres.values, start + j, entries - j) * (1 / data_scale))
        store(scratch.y, j, load_first(fibres.log_v, start + j, entries - j))
    for j in range(entries):
        scratch.starts[j] = fibres.columns[fibres.positions[start + j]] * problem.stride

    value, tile.divergences[place], evaluations = solve(
        problem, scratch, targets, entries, cells, model, ratios
    )
    tile.plans[place], tile.wanted[place], tile.rests[place] = (
        value.plan,
        value.wanted * data_scale,
        value.rest,
    )
    fibres.totals[2] += evaluations
    for j in range(0, entries, LANES):
        store_first(fibres.log_v, start + j, entries - j, load(scratch.y, j))


@routine
def settle(problem: Problem, fibres: Fibres, tile: Tile, count: int) -> float:
    """Find the mass of each solved fibre's plan, set its scale, and return the largest scale."""
    q, kappa = problem.q, problem.kappa
    heaviest = like(tile.scales, 0)
    for place in range(0, count, LANES):
        plan = first(count - place, load(tile.plans, place), 0)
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
def contract(fibres: Fibres, tile: Tile, place: int, pulls: Array, start: int) -> None:
    """Add each component's share of a fibre's Δ to its row in every other mode.

    `pulls` holds, from `start` on, the product of the fibre's ratios with its own factor.
    """
    products = tile.products[place]
    for r in range(0, len(products), LANES):
        share = like(products, load(pulls, start + r)) * load(products, r) * tile.scales[place]
        for mode in range(fibres.keys.shape[1]):
            position = _row_start(fibres, tile.members[place], mode) + r
            store(fibres.sums, position, load(fibres.sums, position) + share)


@routine
def _row_start(fibres: Fibres, fibre: int, mode: int) -> int:
    start: int = (fibres.first_rows[mode] + fibres.keys[fibre, mode]) * fibres.factors.shape[1]
    return start
