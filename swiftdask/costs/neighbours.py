"""The nearest of many sparse rows or points, found without comparing every pair.

Ties are broken differently for each index. Otherwise all the indices in one place would choose the same few
neighbours, and a model would pile their mass on those.
"""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd

from swiftdask.costs.marginals import Sparse, unit_rows
from swiftdask.native.arrays import Array, Floats, Indices, frozen
from swiftdask.runners.base import Result, Runner
from swiftdask.runners.progress import with_progress

# The search of sparse rows may take this many steps in all, or this many for each entry if that is more.
_BASE_STEPS = 2**26
_STEPS_PER_ENTRY = 512
# An approximate search rescores this many candidates exactly, beyond the neighbours that it keeps.
_SPARE_CANDIDATES = 45
_STEPS_PER_TASK = 2**24

_MOST_TREE_DIMENSIONS = 6
_CELL_POINTS = 256
# The points of a cell are compared with this many points from the cells nearest to theirs.
_COMPARED_POINTS = 16_384


def nearest_rows(vectors: Sparse, k: int, runner: Runner) -> tuple[Array, Floats]:
    """Return each nonnegative row's `k` nearest others, and the cosine distances: infinite for none."""
    if k == 0 or vectors.nnz == 0:
        return np.empty((vectors.shape[0], 0), np.int32), np.empty((vectors.shape[0], 0))
    found, cosines = RowSearch(unit_rows(vectors), _STEPS_PER_ENTRY).among_rows(k, runner)
    return found, np.where(cosines > 0, np.maximum(1 - cosines, 0), np.inf)


class RowSearch:
    """Finds the largest inner products with some sparse nonnegative rows, in time linear in their entries.

    An inverted index compares the rows that share a column, at a cost of the sum of the columns' squared
    lengths. Where that is too much, a row is compared with only part of each long column: the rows with the
    fewest entries, for which one shared column counts most, and those with about as many entries as itself.
    """

    def __init__(self, vectors: Sparse, steps_per_entry: int) -> None:
        lengths = np.bincount(vectors.indices, minlength=vectors.shape[1])
        self._order = _search_order(vectors, lengths).astype(np.int32)
        rows = vectors.astype(np.float32)[self._order]
        self._rows, self._columns = _arrays(rows), _arrays(rows.tocsc())
        self._window = _window(lengths, steps_per_entry)
        self._is_exact = self._window >= lengths.max(initial=0)
        self._steps = int(np.minimum(lengths, self._window) @ lengths)

    def among_rows(self, k: int, runner: Runner | None = None) -> tuple[Indices, Floats]:
        """Return each row's `k` nearest others, and the inner products, which are zero where none is left."""
        offsets = self._rows[0]
        cuts = np.searchsorted(offsets, np.linspace(0, offsets[-1], 2 + self._steps // _STEPS_PER_TASK)[1:-1])
        spans = list(pairwise(np.unique([0, *cuts, len(self._order)]).tolist()))
        parts = _in_rounds(partial(self._search_span, k), spans, runner)
        found, products = (np.concatenate(part)[np.argsort(self._order)] for part in zip(*parts, strict=True))
        return found, products

    def nearest_to(self, queries: Sparse, k: int) -> tuple[Indices, Floats]:
        """Return what `among_rows` does for other vectors. No query's result depends on another."""
        positions = np.searchsorted(np.diff(self._rows[0]), np.diff(queries.indptr))
        return self._search(_arrays(queries.astype(np.float32)), positions, k, are_rows=False)

    def _search_span(self, k: int, span: Sequence[int]) -> tuple[Indices, Floats]:
        offsets, indices, values = self._rows
        queries = offsets[span[0] : span[1] + 1], indices, values
        return self._search(queries, np.arange(*span), k, are_rows=True)

    def _search(
        self, queries: Sequence[Array], positions: Array, k: int, *, are_rows: bool
    ) -> tuple[Indices, Floats]:
        from swiftdask.costs.neighbour_kernels import search_rows

        candidates = k + (0 if self._is_exact else _SPARE_CANDIDATES)
        found = np.zeros((len(positions), candidates), np.int32)
        products = np.zeros(found.shape)
        size, width = len(self._order), len(self._columns[0]) - 1
        scratch = np.zeros(size, np.float32), np.empty(size + 1, np.int32), np.zeros(width, np.float32)
        rows, columns, queries = (tuple(map(frozen, each)) for each in (self._rows, self._columns, queries))
        search_rows(rows, columns, self._window, queries, positions, are_rows, scratch, found, products)
        best = np.argsort(-products, axis=1, kind="stable")[:, :k]
        found, products = np.take_along_axis(found, best, axis=1), np.take_along_axis(products, best, axis=1)
        return self._order[found], products


def dense_product(left: Sparse, right: Sparse) -> Floats:
    """Return the product of two CSR arrays."""
    from swiftdask.costs.neighbour_kernels import add_products

    products = np.zeros((left.shape[0], right.shape[1]))
    add_products(tuple(map(frozen, _arrays(left))), tuple(map(frozen, _arrays(right))), products)
    return products


def _search_order(vectors: Sparse, lengths: Array) -> Array:
    """Order rows by their number of entries, and then so that those with the same rarest column adjoin."""
    counts = np.diff(vectors.indptr)
    ranks = np.argsort(np.argsort(lengths, kind="stable")).astype(np.int32)[vectors.indices]
    rarest, signature = np.zeros((2, len(counts)), dtype=np.int64)
    rarest[counts > 0] = np.minimum.reduceat(ranks, vectors.indptr[:-1][counts > 0])
    signature[counts > 0] = np.add.reduceat(ranks, vectors.indptr[:-1][counts > 0])
    return np.lexsort((signature, rarest, counts))


def _window(lengths: Array, steps_per_entry: int) -> int:
    """Return how many rows of each column a row may be compared with, within the budget of steps."""
    steps = max(_BASE_STEPS, steps_per_entry * int(lengths.sum()))
    window = int(lengths.max(initial=0))
    while np.minimum(lengths, window) @ lengths > steps:
        window = window * 7 // 8
    return window


def _arrays(matrix: Sparse) -> tuple[Array, Array, Array]:
    return matrix.indptr.astype(np.int64), matrix.indices.astype(np.int32, copy=False), matrix.data


def nearest_points(points: Floats, k: int, runner: Runner) -> tuple[Array, Floats]:
    """Return each point's `k` nearest others, nearest first, and the distances to them.

    The search is exact in up to six dimensions, or for up to 16,384 points.
    """
    from scipy.spatial import KDTree

    jittered = _jittered(points)
    if points.shape[1] <= _MOST_TREE_DIMENSIONS:
        found = KDTree(jittered).query(jittered, k + 1)[1]
        itself_last = np.argsort(found == np.arange(len(points))[:, None], axis=1, kind="stable")
        found = np.take_along_axis(found, itself_last[:, :k], axis=1)
    else:
        cells = _split(jittered, np.arange(len(points)))
        centres = np.array([jittered[cell].mean(axis=0) for cell in cells])
        n_tasks = 1 + len(points) * _COMPARED_POINTS // (4 * _STEPS_PER_TASK)
        tasks = np.array_split(np.arange(len(cells)), n_tasks)
        parts = _in_rounds(partial(_search_cells, jittered, cells, centres, k), tasks, runner)
        found = np.concatenate(parts)[np.argsort(np.concatenate(cells))]
    distances = np.column_stack([np.linalg.norm(points[others] - points, axis=1) for others in found.T])
    order = np.argsort(distances, axis=1, kind="stable")
    return np.take_along_axis(found, order, axis=1), np.take_along_axis(distances, order, axis=1)


def _jittered(points: Floats) -> Floats:
    """Centre the points, and shift those that repeat another a little, at random."""
    jittered = points - np.median(points, axis=0)
    repeats = pd.DataFrame(jittered).duplicated().to_numpy()
    # A shift must survive rounding, also in the squared distances of `_search_cells`.
    sizes = np.abs(jittered).max(axis=1)
    sizes = np.maximum(sizes[repeats], sizes.min(where=sizes > 0, initial=sizes.max() or 1.0))
    jittered[repeats] += 1e-7 * sizes[:, None] * np.random.default_rng(0).normal(size=jittered[repeats].shape)
    return jittered


def _split(points: Floats, members: Array) -> list[Array]:
    """Split points in two along their principal axis, again and again, until the cells are small."""
    if len(members) <= _CELL_POINTS:
        return [members]
    centred = points[members] - points[members].mean(axis=0)
    along = centred @ centred[np.einsum("ij,ij->i", centred, centred).argmax()]
    for _ in range(4):
        along = centred @ (np.sign(along) @ centred)
    # Cutting at the mean tends to separate clusters, and the bounds keep the depth logarithmic.
    cut = np.clip(np.count_nonzero(along < 0), len(members) // 8, len(members) * 7 // 8)
    ordered = members[np.argsort(along, kind="stable")]
    del centred
    return _split(points, ordered[:cut]) + _split(points, ordered[cut:])


def _search_cells(points: Floats, cells: list[Array], centres: Floats, k: int, chosen: Array) -> Array:
    sizes = np.array([len(cell) for cell in cells])
    found = []
    for number in chosen:
        own = points[cells[number]]
        # Other cells are ranked by how nearly each is the closest to some point of this one, which is first.
        gaps = _shifted_squared_distances(own, centres)
        gaps = (gaps - gaps.min(axis=1, keepdims=True)).min(axis=0)
        gaps[number] = -1
        near = np.argsort(gaps, kind="stable")
        near = near[: np.searchsorted(np.cumsum(sizes[near]), max(_COMPARED_POINTS, k + 1)) + 1]
        others = np.concatenate([cells[cell] for cell in near])
        squares = _shifted_squared_distances(own, points[others])
        np.fill_diagonal(squares, np.inf)
        found.append(others[np.argpartition(squares, k, axis=1)[:, :k]])
    return np.concatenate(found)


def _shifted_squared_distances(points: Floats, others: Floats) -> Floats:
    """Return squared distances less the points' own squared lengths, which do not change the order."""
    squares = (-2 * points) @ others.T
    squares += np.einsum("ij,ij->i", others, others)
    return squares


def _in_rounds(search: Callable[[Any], Result], tasks: Sequence[Any], runner: Runner | None) -> list[Result]:
    """Run a search, and show the progress of a long one. Rounds are few, as each resends its arrays."""
    step = 1 if runner is None else max(8, -(-len(tasks) // 10))
    rounds = [tasks[start : start + step] for start in range(0, len(tasks), step)]
    run = map if runner is None else runner.map
    shown = with_progress(rounds, len(rounds), "rounds of the search for neighbours")
    return [result for some in shown for result in run(search, some)]
