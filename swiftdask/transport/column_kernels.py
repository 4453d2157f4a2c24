"""Products with the columns of K that one fibre's entries select.

Entry j's column starts at ``starts[j]`` in `table`. With `targets` of None the column has a value for every
cell. On a neighbour graph it has a few, and ``targets[j]`` holds their cells.
"""

from typing import Any

import numpy as np

from swiftdask.native.arrays import Array, Indices, Offsets
from swiftdask.native.elementary import exp
from swiftdask.native.jit import routine
from swiftdask.native.simd import LANES, first, item, like, load, maximum, store, store_totals

# Columns are read four at a time, which keeps the sums in registers. Past the last entry, `starts` must
# still point into the table, and the weights must be zero.
GROUP = 4


@routine
def spread(
    table: Array,
    starts: Offsets,
    targets: Indices | None,
    entries: int,
    cells: int,
    weights: Array,
    out: Array,
) -> None:
    """Set ``out = K @ weights``."""
    if targets is not None:
        for i in range(0, cells, LANES):
            store(out, i, first(cells - i, like(out, 0), 1))  # Padding is divided by.
        for j in range(entries):
            for move in range(targets.shape[1]):
                out[targets[j, move]] += table[starts[j] + move] * weights[j]
        return
    for j in range(0, entries, GROUP):
        start0, start1, start2, start3 = _group(starts, j)
        weight0, weight1, weight2, weight3 = _group(weights, j)
        for i in range(0, cells, LANES):
            sums = load(out, i) if j else like(out, 0)
            sums += load(table, start0 + i) * weight0
            sums += load(table, start1 + i) * weight1
            sums += load(table, start2 + i) * weight2
            sums += load(table, start3 + i) * weight3
            store(out, i, sums)


@routine
def collect(
    table: Array,
    starts: Offsets,
    targets: Indices | None,
    entries: int,
    cells: int,
    with_squares: bool,
    scalings: tuple[Array, Array, Array],
    results: tuple[Array, Array],
) -> None:
    """Given (v, u, 1 / Kv), find the column sums of the plan T = u K v, and perhaps those of T K v / Kv."""
    (v, u, inverse), (sums, squares) = scalings, results
    if targets is not None:
        for j in range(entries):
            linear = quadratic = 0.0
            for move in range(targets.shape[1]):
                term = np.float64(table[starts[j] + move] * v[j])
                part = term * u[targets[j, move]]
                linear += part
                quadratic += part * min(term * inverse[targets[j, move]], 1.0)
            sums[j], squares[j] = linear, quadratic
        return
    for j in range(0, entries, GROUP):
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


@routine
def absorb(
    log_table: Array,
    log_starts: Offsets,
    targets: Indices | None,
    entries: int,
    cells: int,
    y: Array,
    lift: float,
    own: tuple[Array, Offsets],
    levels: Array,
) -> None:
    """Build the fibre's `own` columns, ``exp(log K + y)`` with each cell's largest value scaled to exp(lift).

    They stay in range where K and v = exp(y) do not. `levels` receives the logarithms of those values.
    """
    table, starts = own
    if targets is None:
        for i in range(0, cells, LANES):
            level = like(levels, -np.inf)
            for j in range(entries):
                level = maximum(load(log_table, item(log_starts, j) + i) + item(y, j), level)
            store(levels, i, level)
        for j in range(entries):
            source, start, shift = log_starts[j], starts[j], y[j]
            for i in range(0, cells, LANES):
                store(table, start + i, exp(load(log_table, source + i) + shift - load(levels, i) + lift))
        return
    for i in range(0, cells, LANES):
        store(levels, i, -np.inf)
    moves = targets.shape[1]
    for j in range(entries):
        for move in range(moves):
            cell = targets[j, move]
            table[starts[j] + move] = log_table[log_starts[j] + move] + y[j]
            levels[cell] = max(levels[cell], table[starts[j] + move])
    for j in range(entries):
        for move in range(moves):
            table[starts[j] + move] -= levels[targets[j, move]]
        for move in range(0, moves, LANES):
            store(table, starts[j] + move, exp(load(table, starts[j] + move) + lift))


@routine
def _group(array: Array, j: int) -> tuple[Any, Any, Any, Any]:
    return item(array, j), item(array, j + 1), item(array, j + 2), item(array, j + 3)
