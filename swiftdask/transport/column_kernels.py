"""Products with the columns of K that one fibre's entries select.

Entry j's column starts at ``starts[j]`` in `table`. With `targets` of None the column has a value for every
cell. On a neighbour graph it has a few, and ``targets[j]`` holds their cells.
"""

import numpy as np

from swiftdask.native.arrays import Array, Indices, Offsets
from swiftdask.native.elementary import exp
from swiftdask.native.jit import routine
from swiftdask.native.simd import LANES, first, largest, like, load, maximum, store, total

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
        start0, start1, start2, start3 = starts[j], starts[j + 1], starts[j + 2], starts[j + 3]
        weight0, weight1, weight2, weight3 = weights[j], weights[j + 1], weights[j + 2], weights[j + 3]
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
    scales: Array,
    weights: Array,
    sums: Array,
    squares: Array,
) -> None:
    """With ``P = scales[:, None] * K``, set ``sums = weights @ P`` and ``squares = weights @ P**2``."""
    if targets is not None:
        for j in range(entries):
            linear = quadratic = 0.0
            for move in range(targets.shape[1]):
                share = table[starts[j] + move] * scales[targets[j, move]]
                linear += share * weights[targets[j, move]]
                quadratic += share * weights[targets[j, move]] * share
            sums[j], squares[j] = linear, quadratic
        return
    for j in range(0, entries, GROUP):
        start0, start1, start2, start3 = starts[j], starts[j + 1], starts[j + 2], starts[j + 3]
        sum0 = sum1 = sum2 = sum3 = square0 = square1 = square2 = square3 = like(sums, 0)
        for i in range(0, cells, LANES):
            scale, weight = load(scales, i), load(weights, i)
            share0, share1 = load(table, start0 + i) * scale, load(table, start1 + i) * scale
            share2, share3 = load(table, start2 + i) * scale, load(table, start3 + i) * scale
            part0, part1, part2, part3 = share0 * weight, share1 * weight, share2 * weight, share3 * weight
            sum0, sum1, sum2, sum3 = sum0 + part0, sum1 + part1, sum2 + part2, sum3 + part3
            square0, square1 = square0 + part0 * share0, square1 + part1 * share1
            square2, square3 = square2 + part2 * share2, square3 + part3 * share3
        sums[j], sums[j + 1], sums[j + 2], sums[j + 3] = total(sum0), total(sum1), total(sum2), total(sum3)
        squares[j], squares[j + 1] = total(square0), total(square1)
        squares[j + 2], squares[j + 3] = total(square2), total(square3)


@routine
def absorb(
    log_table: Array,
    log_starts: Offsets,
    targets: Indices | None,
    entries: int,
    cells: int,
    y: Array,
    table: Array,
    starts: Offsets,
    levels: Array,
) -> float:
    """Build the fibre's own columns, ``exp(log K + y)`` with each cell's largest value scaled to one.

    They stay in range where K and v = exp(y) do not. The logarithm of each cell's scale is the returned
    number plus its place in `levels`.
    """
    for i in range(0, cells, LANES):
        store(levels, i, -np.inf)
    if targets is None:
        _absorb_columns(log_table, log_starts, entries, cells, y, table, starts, levels)
    else:
        _absorb_moves(log_table, log_starts, targets, entries, y, table, starts, levels)
    highest = like(levels, -np.inf)
    for i in range(0, cells, LANES):
        highest = maximum(highest, load(levels, i))
    top: float = largest(highest)
    for i in range(0, cells, LANES):
        store(levels, i, load(levels, i) - top)
    return top


@routine
def _absorb_columns(
    log_table: Array,
    log_starts: Offsets,
    entries: int,
    cells: int,
    y: Array,
    table: Array,
    starts: Offsets,
    levels: Array,
) -> None:
    for j in range(entries):
        source, shift = log_starts[j], y[j]
        for i in range(0, cells, LANES):
            store(levels, i, maximum(load(log_table, source + i) + shift, load(levels, i)))
    for j in range(entries):
        source, start, shift = log_starts[j], starts[j], y[j]
        for i in range(0, cells, LANES):
            store(table, start + i, exp(load(log_table, source + i) + shift - load(levels, i)))


@routine
def _absorb_moves(
    log_table: Array,
    log_starts: Offsets,
    targets: Indices,
    entries: int,
    y: Array,
    table: Array,
    starts: Offsets,
    levels: Array,
) -> None:
    moves = targets.shape[1]
    for j in range(entries):
        for move in range(moves):
            cell = targets[j, move]
            levels[cell] = max(levels[cell], log_table[log_starts[j] + move] + y[j])
    for j in range(entries):
        for move in range(moves):
            table[starts[j] + move] = log_table[log_starts[j] + move] + y[j] - levels[targets[j, move]]
        for move in range(0, moves, LANES):
            store(table, starts[j] + move, exp(load(table, starts[j] + move)))
