"""Neighbour graphs, found without comparing every pair of indices.

Ties are broken differently for each index. Otherwise all the indices in one place would choose the same few
neighbours, and a model would pile their mass on those.
"""

from collections.abc import Sequence
from functools import partial
from itertools import pairwise

import numpy as np

from swiftdask.costs.base import Cost, NeighbourCost
from swiftdask.costs.marginals import Sparse, unit_rows
from swiftdask.costs.point_search import nearest_points
from swiftdask.costs.structured import CosineCost, PointCost, SetCost, UniformCost
from swiftdask.native.arrays import Array, Floats, Indices, frozen
from swiftdask.runners.base import Runner

# The search of sparse rows may take this many steps in all, or this many for each entry if that is more.
_FREE_STEPS = 2**32
_STEPS_AN_ENTRY = 256
# Where it must skip some, it scores this many candidates exactly for each neighbour that it keeps.
_CANDIDATES_A_NEIGHBOUR = 4
_TASKS = 32
_ENTRIES_A_TASK = 2**22


def nearest(cost: Cost, k: int, runner: Runner) -> NeighbourCost:
    """Return `cost` with only each data index's `k` cheapest moves, staying in place among them."""
    if isinstance(cost, SetCost):
        return nearest_rows(cost.vectors(), k, runner, cost.description)
    if isinstance(cost, UniformCost):
        raise ValueError("under a uniform cost no index is nearer than another, so there are no neighbours.")
    if isinstance(cost, PointCost):
        return _nearest_by_point(cost, k, runner)
    parts = np.array_split(np.arange(cost.size, dtype=np.int32), 1 + cost.size**2 // _ENTRIES_A_TASK)
    found, costs, stays = map(np.concatenate, zip(*(_cheapest(cost, k, part) for part in parts), strict=True))
    return _graph(found, costs, cost.description, stays)


def nearest_rows(vectors: Sparse, k: int, runner: Runner, description: str) -> NeighbourCost:
    """Return the graph of the sparse nonnegative rows that are nearest by cosine.

    Rows meet through the columns that they share, which takes as many steps as the squares of the columns'
    lengths add up to. Where that is too many, a row meets only part of each long column: the rows with the
    fewest entries, for which one shared column counts most, and those with about as many entries as itself.
    """
    size = vectors.shape[0]
    if k == 1 or vectors.nnz == 0:
        return _graph(np.empty((size, 0), np.int32), np.empty((size, 0)), description)
    lengths = np.bincount(vectors.indices, minlength=vectors.shape[1])
    order = _search_order(vectors, lengths)
    rows = unit_rows(vectors).astype(np.float32)[order]
    window = _window(lengths)
    candidates = (k - 1) * (1 if window >= lengths.max() else _CANDIDATES_A_NEIGHBOUR)
    search = partial(_search_rows, _arrays(rows), _arrays(rows.tocsc()), window, candidates, k - 1)
    tasks = int(np.clip(np.minimum(lengths, window) @ lengths // _ENTRIES_A_TASK, 1, _TASKS))
    cuts = np.searchsorted(rows.indptr, np.linspace(0, rows.nnz, tasks + 1)[1:-1])
    del rows
    parts = runner.map(search, list(pairwise(np.unique([0, *cuts, size]).tolist())))
    found, cosines = (np.concatenate(part)[np.argsort(order)] for part in zip(*parts, strict=True))
    return _graph(order[found], np.where(cosines > 0, np.maximum(1 - cosines, 0), np.inf), description)


def within(graph: NeighbourCost, limit: float) -> NeighbourCost:
    """Return `graph` without its moves that cost over `limit`, and no wider than the others need.

    Staying in place must be free, so that each index remains its own first neighbour.
    """
    is_kept = graph.costs <= limit
    own = graph.neighbours[:, :1]
    neighbours, costs = np.where(is_kept, graph.neighbours, own), np.where(is_kept, graph.costs, np.inf)
    # One move's place stays even if it is unused, as a graph without any stands for the identity.
    places = np.argsort(costs, axis=1, kind="stable")[:, : is_kept.sum(axis=1).max(initial=2)]
    return NeighbourCost(
        np.take_along_axis(neighbours, places, axis=1),
        np.take_along_axis(costs, places, axis=1),
        f"{graph.description}, without the moves that cost over {limit:g}",
    )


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
    steps = max(_FREE_STEPS, _STEPS_AN_ENTRY * int(lengths.sum()))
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


def _nearest_by_point(cost: PointCost, k: int, runner: Runner) -> NeighbourCost:
    cosine = isinstance(cost, CosineCost)
    placed = np.flatnonzero(cost.points.any(axis=1)) if cosine else np.arange(cost.size)
    found, costs = np.zeros((cost.size, k - 1), dtype=np.int32), np.full((cost.size, k - 1), np.inf)
    if (count := min(k, len(placed)) - 1) > 0:
        others, chords = nearest_points(cost.points[placed], count, runner)
        found[placed, :count], costs[placed, :count] = placed[others], cost.of_chords(chords)
    if cosine:
        costs[costs > 1 - 1e-12] = np.inf  # An index of no similarity is no neighbour.
    return _graph(found, costs, cost.description)


def _cheapest(cost: Cost, k: int, indices: Indices) -> tuple[Array, Floats, Floats]:
    rotated = (indices[:, None] + np.arange(cost.size)) % cost.size
    columns = np.take_along_axis(cost.columns(indices), rotated, axis=1)
    best = 1 + np.argsort(columns[:, 1:], axis=1, kind="stable")[:, : k - 1]
    return np.take_along_axis(rotated, best, axis=1), np.take_along_axis(columns, best, axis=1), columns[:, 0]


def _graph(others: Array, costs: Floats, description: str, stays: Floats | None = None) -> NeighbourCost:
    """Put each index before its other neighbours, and in the places that infinite costs leave unused."""
    own = np.arange(len(others))
    neighbours = np.column_stack([own, np.where(np.isinf(costs), own[:, None], others)]).astype(np.int32)
    costs = np.column_stack([np.zeros(len(own)) if stays is None else stays, costs])
    description = f"{neighbours.shape[1]} neighbours by {description}"
    if neighbours.shape[1] > 1 and np.isinf(costs[:, 1:]).all():
        description += ", which tells no indices apart: no two have anything in common, so no mass moves"
    return NeighbourCost(neighbours, costs, description)
