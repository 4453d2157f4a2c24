"""Products with a K whose indices fall into nested groups, in time that does not grow with their number.

The indices are the leaves of a forest, and are put in an order that gives each node a range of them. A table
has K between the roots. Within a tree, K rises by a node's gain for two indices that are both below it.

A fibre *covers* the roots and the nodes above its entries. Indices whose lowest covered node is the same have
the same Kv, so the solver sees them as one cell. The roots are the first cells, and parents precede children.
"""

from typing import NamedTuple

from numba import boolean, int64
from numba.cpython.unsafe.numbers import trailing_zeros

from swiftdask.native.arrays import Array, Floats, Indices, Offsets
from swiftdask.native.elementary import exp, log
from swiftdask.native.jit import routine
from swiftdask.native.simd import LANES, first, if_positive, like, load, store, store_first, total
from swiftdask.transport.column_kernels import GROUP, collect, spread


class Forest(NamedTuple):
    """Nodes in depth-first order. A last one, with no indices, closes the forest."""

    n_roots: int
    parents: Indices  # The closing node, for a root.
    starts: Indices  # A node has the indices from its start up to its stop.
    stops: Indices
    gains: Floats  # Its K less its parent's.
    square_gains: Floats  # The same for K².


class Cover(NamedTuple):
    """Working arrays for the nodes that one fibre covers."""

    forest: Forest
    # For each node:
    marks: Array  # A bit, 32 to a word. Between fibres, only the roots and the closing node have it.
    cell_of: Indices  # It starts as each root's column in the table, and -1 for the closing node.
    # For each entry:
    homes: Indices  # Its node, and then its cell.
    # For each cell:
    nodes: Indices
    above: Indices  # Its parent's cell.
    held: Floats  # Σ v over the entries below it.
    linear: Floats
    quadratic: Floats
    masses: Array  # Σ a^(1 − q)
    ratios: Array
    # For each piece, which is a range of indices in one cell:
    piece_cells: Indices
    piece_stops: Indices
    # For each root, or for each that has entries:
    kinds: Indices
    starts: Offsets
    v: Array
    u: Array
    inverse: Array
    sums: Array
    squares: Array


@routine
def merge(cover: Cover, entries: int, q: float, a: Array, ratios: Array) -> tuple[int, int]:
    """Cover the entries' `homes`, and find the cells' `masses`. Return the numbers of cells and pieces.

    `ratios` receives a^(−q), and `a` is overwritten.
    """
    for i in range(0, len(a), LANES):
        store(ratios, i, log(load(a, i)) * -q)
    for i in range(0, len(a), LANES):
        ratio = if_positive(load(a, i), exp(load(ratios, i)), 0)
        store(ratios, i, ratio)
        store(a, i, ratio * load(a, i))

    forest, marks = cover.forest, cover.marks
    for j in range(entries):
        node = cover.homes[j]
        while not marks[node >> 5] >> (node & 31) & 1:
            marks[node >> 5] |= 1 << (node & 31)
            node = forest.parents[node]
    cells, pieces, current = forest.n_roots, int64(0), int64(-1)
    for word in range(len(marks)):
        bits = marks[word]
        while bits:
            node = 32 * word + trailing_zeros(bits)
            bits &= bits - 1
            parent = int64(cover.cell_of[forest.parents[node]])
            while current != parent:
                pieces = _add_piece(cover, pieces, current, forest.stops[cover.nodes[current]], a)
                current = cover.above[current]
            if parent >= 0:
                pieces = _add_piece(cover, pieces, parent, forest.starts[node], a)
                marks[word] ^= 1 << (node & 31)
                cover.cell_of[node] = cells
                cells += 1
            current = cover.cell_of[node]
            if current >= 0:
                cover.nodes[current], cover.above[current], cover.masses[current] = node, parent, 0
    store(cover.masses, cells, 0)
    for j in range(entries):
        cover.homes[j] = cover.cell_of[cover.homes[j]]
    return cells, pieces


@routine
def _add_piece(cover: Cover, pieces: int, cell: int, stop: int, masses: Array) -> int:
    """Give a cell the indices from the last piece's stop up to `stop`, and count the pieces."""
    start = cover.piece_stops[pieces]
    if start == stop:
        return pieces
    sums, last = like(masses, 0), stop - (stop - start) % LANES
    for i in range(start, last, LANES):
        sums += load(masses, i)
    cover.masses[cell] += total(sums + first(stop - last, load(masses, last), 0))
    cover.piece_cells[pieces], cover.piece_stops[pieces + 1] = cell, stop
    return pieces + 1


@routine
def unmerge(cover: Cover, pieces: int, ratios: Array, spare: Array) -> None:
    """Multiply each index's ratio by its cell's. `spare` is overwritten."""
    for piece in range(pieces):
        stop, ratio = cover.piece_stops[piece + 1], cover.ratios[cover.piece_cells[piece]]
        for i in range(cover.piece_stops[piece], stop, LANES):
            store_first(spare, i, stop - i, ratio)
    for i in range(0, len(ratios), LANES):
        store(ratios, i, load(ratios, i) * load(spare, i))


@routine
def spread_on_forest(
    table: Array, stride: int, cover: Cover, entries: int, cells: int, v: Array, out: Array
) -> int:
    """Set ``out = K @ v``, and return the number of roots that have entries."""
    roots, held = cover.forest.n_roots, cover.held
    for cell in range(0, cells, LANES):
        store(held, cell, 0)
    for j in range(entries):
        held[cover.homes[j]] += v[j]
    for cell in range(cells - 1, roots - 1, -1):
        held[cover.above[cell]] += held[cell]
    kinds = 0
    for root in range(roots):
        if held[root] > 0:
            cover.kinds[kinds], cover.starts[kinds], cover.v[kinds] = root, root * stride, held[root]
            kinds += 1
    for kind in range(kinds, kinds + GROUP):
        cover.v[kind] = 0
    spread(table, cover.starts, None, kinds, roots, cover.v, out)
    for cell in range(roots, cells):
        out[cell] = out[cover.above[cell]] + cover.forest.gains[cover.nodes[cell]] * held[cell]
    store(out, cells, 1)  # Padding is divided by.
    return kinds


@routine
def collect_on_forest(
    table: Array,
    kinds: int,
    cover: Cover,
    entries: int,
    cells: int,
    scalings: tuple[Array, Array, Array],
    results: tuple[Array, Array],
) -> None:
    """Do what `collect` does: add u and u / Kv up the trees, and then their products with K and K² down."""
    (v, u, inverse), (sums, squares) = scalings, results
    forest, linear, quadratic, roots = cover.forest, cover.linear, cover.quadratic, cover.forest.n_roots
    for cell in range(0, cells, LANES):
        store(linear, cell, load(u, cell))
        store(quadratic, cell, load(linear, cell) * like(linear, load(inverse, cell)))
    for cell in range(cells - 1, roots - 1, -1):
        linear[cover.above[cell]] += linear[cell]
        quadratic[cover.above[cell]] += quadratic[cell]
    for root in range(0, roots, LANES):
        below = first(roots - root, load(linear, root), 0)
        store(cover.u, root, below)
        store(cover.inverse, root, if_positive(below, load(quadratic, root) / below, 0))
    at_roots = cover.v, cover.u, cover.inverse
    collect(table, cover.starts, None, kinds, roots, boolean(True), at_roots, (cover.sums, cover.squares))
    for kind in range(kinds):
        root, share = cover.kinds[kind], 1 / cover.held[cover.kinds[kind]]
        linear[root], quadratic[root] = cover.sums[kind] * share, cover.squares[kind] * share * share
    for cell in range(roots, cells):
        node, parent = cover.nodes[cell], cover.above[cell]
        linear[cell] = linear[parent] + forest.gains[node] * linear[cell]
        quadratic[cell] = quadratic[parent] + forest.square_gains[node] * quadratic[cell]
    for j in range(entries):
        sums[j], squares[j] = linear[cover.homes[j]] * v[j], quadratic[cover.homes[j]] * v[j] * v[j]
