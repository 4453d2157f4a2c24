"""The compiled pass for a cost whose indices fall into nested groups. Its solver sees only merged cells.

The indices are the leaves of a forest, and are put in an order that gives each node a range of them. A table
has K between the roots. Within a tree, K rises by a node's increment for two indices that are both below it.

A fibre *covers* the roots and the nodes above its entries. Indices whose lowest covered node is the same have
the same Kv, so the solver sees them as one cell. The roots are the first cells, and parents precede children.
"""

from typing import NamedTuple

from numba import boolean, int64
from numba.cpython.unsafe.numbers import trailing_zeros

from swiftdask.native.arrays import Array, Floats, Indices, Offsets
from swiftdask.native.elementary import exp, log
from swiftdask.native.jit import in_place_kernel, routine, with_routines
from swiftdask.native.simd import LANES, first, if_positive, like, load, store, store_first, total
from swiftdask.transport.dense_kernels import GROUP, Columns
from swiftdask.transport.fibre_kernels import Cells, PlanArrays
from swiftdask.transport.tile_kernels import TiledWork, list_columns, solve_slot, solve_tiles


class Forest(NamedTuple):
    """Nodes in depth-first order. A last one, with no indices, closes the forest."""

    n_roots: int
    parents: Indices  # The closing node, for a root.
    starts: Indices  # A node has the indices from its start up to its stop.
    stops: Indices
    increments: Floats  # Its K less its parent's.
    square_increments: Floats  # The same for K².


class Roots(NamedTuple):
    """The transport between the trees. Its cells are all the roots, and its entries those that hold data."""

    columns: Columns
    n_entries: Offsets  # One number.
    entries: Indices
    arrays: PlanArrays


@with_routines
class Cover(NamedTuple):
    """A `TiledKernel` on the nodes that one fibre covers."""

    forest: Forest
    roots: Roots
    # For each node:
    marks: Array  # A bit, 32 to a word. Between fibres, only the roots and the closing node have it.
    cell_of: Indices  # It starts as each root's column in the table, and -1 for the closing node.
    # For each entry:
    homes: Indices  # Its node, and then its cell.
    # For each cell:
    nodes: Indices
    parents: Indices
    v_below: Floats  # Σ v over the entries below it.
    linear: Floats
    quadratic: Floats
    weights: Array  # Σ a^(1 − q)
    ones: Array
    ratios: Array
    # For each piece, which is a range of consecutive indices that belong to one cell:
    piece_cells: Indices
    piece_stops: Indices

    def solve_fibre(self, work: TiledWork, slot: int, model: Array, ratios: Array) -> None:
        entries = list_columns(work, slot, int64(1), self.homes)
        cells, pieces = _merge(self, entries, work.problem.q, model, ratios)
        solve_slot(work, slot, self, Cells(cells, self.weights, self.ones, self.ratios))
        _unmerge(self, pieces, ratios, model)

    def apply(self, entries: int, cells: int, v: Array, out: Array) -> None:
        roots, n_roots, v_below = self.roots, self.forest.n_roots, self.v_below
        for cell in range(0, cells, LANES):
            store(v_below, cell, 0)
        for j in range(entries):
            v_below[self.homes[j]] += v[j]
        for cell in range(cells - 1, n_roots - 1, -1):
            v_below[self.parents[cell]] += v_below[cell]
        count, stride = int64(0), roots.columns.table.shape[1]
        for root in range(n_roots):
            if v_below[root] > 0:
                roots.entries[count], roots.arrays.v[count] = root, v_below[root]
                roots.columns.starts[count] = root * stride
                count += 1
        for spare in range(count, count + GROUP):
            roots.arrays.v[spare] = 0
        roots.n_entries[0] = count
        roots.columns.apply(count, n_roots, roots.arrays.v, out)
        for cell in range(n_roots, cells):
            out[cell] = out[self.parents[cell]] + self.forest.increments[self.nodes[cell]] * v_below[cell]
        store(out, cells, 1)

    def sum_plan(self, entries: int, cells: int, with_squares: bool, arrays: PlanArrays) -> None:
        """Sum u and u / Kv towards the roots, and then accumulate their products with K and K² downwards."""
        v, u, inverse, sums, squares = arrays
        forest, roots, linear, quadratic = self.forest, self.roots, self.linear, self.quadratic
        for cell in range(0, cells, LANES):
            store(linear, cell, load(u, cell))
            store(quadratic, cell, load(linear, cell) * like(linear, load(inverse, cell)))
        for cell in range(cells - 1, forest.n_roots - 1, -1):
            linear[self.parents[cell]] += linear[cell]
            quadratic[self.parents[cell]] += quadratic[cell]
        for root in range(0, forest.n_roots, LANES):
            below = first(forest.n_roots - root, load(linear, root), 0)
            store(roots.arrays.u, root, below)
            store(roots.arrays.inverse, root, if_positive(below, load(quadratic, root) / below, 0))
        count = roots.n_entries[0]
        roots.columns.sum_plan(count, forest.n_roots, boolean(True), roots.arrays)
        for n in range(count):
            root, share = roots.entries[n], 1 / roots.arrays.v[n]
            linear[root] = roots.arrays.sums[n] * share
            quadratic[root] = roots.arrays.squares[n] * share * share
        for cell in range(forest.n_roots, cells):
            node, parent = self.nodes[cell], self.parents[cell]
            linear[cell] = linear[parent] + forest.increments[node] * linear[cell]
            quadratic[cell] = quadratic[parent] + forest.square_increments[node] * quadratic[cell]
        for j in range(entries):
            sums[j], squares[j] = linear[self.homes[j]] * v[j], quadratic[self.homes[j]] * v[j] * v[j]

    def absorb(self, entries: int, cells: int, y: Array, bias: float, levels: Array) -> None:
        """Do nothing: a forest is used only where K fits in float64."""


@in_place_kernel
def forest_pass(work: TiledWork, cover: Cover) -> None:
    """Solve fibres, each on the few merged cells of its cover."""
    solve_tiles(work, cover)


@routine
def _merge(cover: Cover, entries: int, q: float, a: Array, ratios: Array) -> tuple[int, int]:
    """Cover the entries' `homes`, and find the cells' `weights`. Return the numbers of cells and pieces.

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
                current = cover.parents[current]
            if parent >= 0:
                pieces = _add_piece(cover, pieces, parent, forest.starts[node], a)
                marks[word] ^= 1 << (node & 31)
                cover.cell_of[node] = cells
                cells += 1
            current = cover.cell_of[node]
            if current >= 0:
                cover.nodes[current], cover.parents[current], cover.weights[current] = node, parent, 0
    store(cover.weights, cells, 0)
    for j in range(entries):
        cover.homes[j] = cover.cell_of[cover.homes[j]]
    return cells, pieces


@routine
def _add_piece(cover: Cover, pieces: int, cell: int, stop: int, weights: Array) -> int:
    """Give a cell the indices from the last piece's stop up to `stop`, and count the pieces."""
    start = cover.piece_stops[pieces]
    if start == stop:
        return pieces
    sums, last = like(weights, 0), stop - (stop - start) % LANES
    for i in range(start, last, LANES):
        sums += load(weights, i)
    cover.weights[cell] += total(sums + first(stop - last, load(weights, last), 0))
    cover.piece_cells[pieces], cover.piece_stops[pieces + 1] = cell, stop
    return pieces + 1


@routine
def _unmerge(cover: Cover, pieces: int, ratios: Array, spare: Array) -> None:
    """Multiply each index's ratio by its cell's. `spare` is overwritten."""
    for piece in range(pieces):
        stop, ratio = cover.piece_stops[piece + 1], cover.ratios[cover.piece_cells[piece]]
        for i in range(cover.piece_stops[piece], stop, LANES):
            store_first(spare, i, stop - i, ratio)
    for i in range(0, len(ratios), LANES):
        store(ratios, i, load(ratios, i) * load(spare, i))
