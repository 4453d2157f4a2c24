"""The nearest of many sparse rows or points, found without comparing every pair.

Ties are broken differently for each index. Otherwise all the indices in one place would choose the same few
neighbours, and a model would pile their mass on those.
"""

import logging
from collections.abc import Callable, Sequence
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd

from swiftdask.costs.marginals import Sparse, unit_rows
from swiftdask.native.arrays import Array, Floats, Indices, frozen
from swiftdask.runners.base import Result, Runner

logger = logging.getLogger(__name__)

# The search of sparse rows may take this many steps in all, or this many for each entry if that is more.
_FREE_STEPS = 2**26
_STEPS_PER_ENTRY = 512
# Where it must skip some, it scores this many candidates exactly for each neighbour that it keeps.
_CANDIDATES_PER_NEIGHBOUR = 4
_STEPS_PER_TASK = 2**24

_MOST_TREE_DIMENSIONS = 6
_CELL_POINTS = 256
# The points of a cell are compared with this many points from the cells nearest to theirs.
_COMPARED_POINTS = 16_384


def nearest_rows(vectors: Sparse, k: int, runner: Runner) -> tuple[Array, Floats]:
    """Return each sparse nonnegative row's `k` nearest others, and the cosine distances: infinite for none.

    Rows meet through the columns that they share, which takes as many steps as the squares of the columns'
    lengths add up to. Where that is too many, a row meets only part of each long column: the rows with the
    fewest entries, for which one shared column counts most, and those with about as many entries as itself.
    """
    size = vectors.shape[0]
    if k == 0 or vectors.nnz == 0:
        return np.empty((size, 0), np.int32), np.empty((size, 0))
    lengths = np.bincount(vectors.indices, minlength=vectors.shape[1])
    order = _search_order(vectors, lengths)
    rows = unit_rows(vectors).astype(np.float32)[order]
    window = _window(lengths)
    candidates = k * (1 if window >= lengths.max() else _CANDIDATES_PER_NEIGHBOUR)
    search = partial(_search_rows, _arrays(rows), _arrays(rows.tocsc()), window, candidates, k)
    tasks = 1 + int(np.minimum(lengths, window) @ lengths // _STEPS_PER_TASK)
    cuts = np.searchsorted(rows.indptr, np.linspace(0, rows.nnz, tasks + 1)[1:-1])
    del rows
    parts = _in_rounds(search, list(pairwise(np.unique([0, *cuts, size]).tolist())), runner)
    found, cosines = (np.concatenate(part)[np.argsort(order)] for part in zip(*parts, strict=True))
    return order[found], np.where(cosines > 0, np.maximum(1 - cosines, 0), np.inf)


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


def _window(lengths: Array) -> int:
    """Return how many rows a row may meet in each column, for the search to stay within its steps."""
    steps = max(_FREE_STEPS, _STEPS_PER_ENTRY * int(lengths.sum()))
    window = int(lengths.max())
    while np.minimum(lengths, window) @ lengths > steps:
        window = window * 7 // 8
    return window


def _arrays(matrix: Sparse) -> tuple[Array, Array, Array]:
    return matrix.indptr.astype(np.int64), matrix.indices.astype(np.int32, copy=False), matrix.data


def _search_rows(
    rows: Sequence[Array], columns: Sequence[Array], window: int, candidates: int, k: int, span: Sequence[int]
) -> tuple[Indices, Floats]:
    from swiftdask.costs.neighbour_kernels import search_rows

    found = np.zeros((span[1] - span[0], candidates), dtype=np.int32)
    cosines = np.zeros(found.shape)
    scores, met = np.zeros(len(rows[0]) - 1, dtype=np.float32), np.empty(len(rows[0]), dtype=np.int32)
    scratch = (scores, met, np.zeros(len(columns[0]) - 1, dtype=np.float32))
    search_rows(
        tuple(map(frozen, rows)), tuple(map(frozen, columns)), window, span[0], scratch, found, cosines
    )
    best = np.argsort(-cosines, axis=1, kind="stable")[:, :k]
    return np.take_along_axis(found, best, axis=1), np.take_along_axis(cosines, best, axis=1)


def nearest_points(points: Floats, k: int, runner: Runner) -> tuple[Array, Floats]:
    """Return each point's `k` nearest others, nearest first, and the distances to them.

    The search is exact in up to six dimensions, or for up to 16,384 points.
    """
    from scipy.spatial import KDTree

    apart = _set_apart(points)
    if points.shape[1] <= _MOST_TREE_DIMENSIONS:
        found = KDTree(apart).query(apart, k + 1)[1]
        itself_last = np.argsort(found == np.arange(len(points))[:, None], axis=1, kind="stable")
        found = np.take_along_axis(found, itself_last[:, :k], axis=1)
    else:
        cells = _split(apart, np.arange(len(points)))
        centres = np.array([apart[cell].mean(axis=0) for cell in cells])
        tasks = np.array_split(
            np.arange(len(cells)), 1 + len(points) * _COMPARED_POINTS // (4 * _STEPS_PER_TASK)
        )
        parts = _in_rounds(partial(_search_cells, apart, cells, centres, k), tasks, runner)
        found = np.concatenate(parts)[np.argsort(np.concatenate(cells))]
    distances = np.column_stack([np.linalg.norm(points[others] - points, axis=1) for others in found.T])
    order = np.argsort(distances, axis=1, kind="stable")
    return np.take_along_axis(found, order, axis=1), np.take_along_axis(distances, order, axis=1)


def _set_apart(points: Floats) -> Floats:
    """Centre the points, and shift those that repeat another a little, at random."""
    apart = points - np.median(points, axis=0)
    repeats = pd.DataFrame(apart).duplicated().to_numpy()
    # A shift must survive rounding, also in the squares that cells are searched by.
    sizes = np.abs(apart).max(axis=1)
    sizes = np.maximum(sizes[repeats], sizes.min(where=sizes > 0, initial=sizes.max() or 1.0))
    apart[repeats] += 1e-7 * sizes[:, None] * np.random.default_rng(0).normal(size=apart[repeats].shape)
    return apart


def _split(points: Floats, members: Array) -> list[Array]:
    """Split points in two along their principal axis, again and again, until the cells are small."""
    if len(members) <= _CELL_POINTS:
        return [members]
    centred = points[members] - points[members].mean(axis=0)
    along = centred @ centred[np.einsum("ij,ij->i", centred, centred).argmax()]
    for _ in range(4):
        along = centred @ (np.sign(along) @ centred)
    # The sign follows a gap between clusters, and the bounds keep the depth logarithmic.
    cut = np.clip(np.count_nonzero(along < 0), len(members) // 8, len(members) * 7 // 8)
    ordered = members[np.argsort(along, kind="stable")]
    del centred
    return _split(points, ordered[:cut]) + _split(points, ordered[cut:])


def _search_cells(points: Floats, cells: list[Array], centres: Floats, k: int, chosen: Array) -> Array:
    sizes = np.array([len(cell) for cell in cells])
    found = []
    for number in chosen:
        own = points[cells[number]]
        # A cell ranks by the best place that any of this cell's points gives it. This cell comes first.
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


def _in_rounds(search: Callable[[Any], Result], tasks: Sequence[Any], runner: Runner) -> list[Result]:
    """Run a search, and report the progress of a long one. Each round sends it anew, so there are few."""
    step, parts = max(8, -(-len(tasks) // 10)), list[Result]()
    for start in range(0, len(tasks), step):
        if len(tasks) > step:
            logger.info("Searching for neighbours: %d%%", 100 * start // len(tasks))
        parts += runner.map(search, tasks[start : start + step])
    return parts
