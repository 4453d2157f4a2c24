"""The nearest of many points: by a k-d tree in a few dimensions, and by cells of nearby points in more."""

from functools import partial

import numpy as np
import pandas as pd

from swiftdask.native.arrays import Array, Floats
from swiftdask.runners.base import Runner

_MOST_TREE_DIMENSIONS = 6
_CELL_POINTS = 256
# The points of a cell are compared with this many points from the cells nearest to theirs.
COMPARED_POINTS = 16_384
_CELLS_A_TASK = 16
_SHIFT = 1e-7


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
        tasks = np.array_split(np.arange(len(cells)), -(-len(cells) // _CELLS_A_TASK))
        parts = runner.map(partial(_search_cells, apart, cells, centres, k), tasks)
        found = np.concatenate(parts)[np.argsort(np.concatenate(cells))]
    distances = np.column_stack([np.linalg.norm(points[others] - points, axis=1) for others in found.T])
    order = np.argsort(distances, axis=1, kind="stable")
    return np.take_along_axis(found, order, axis=1), np.take_along_axis(distances, order, axis=1)


def _set_apart(points: Floats) -> Floats:
    """Centre the points, and shift those that repeat another a little, at random."""
    apart: Floats = points - np.median(points, axis=0)
    repeats = pd.DataFrame(apart).duplicated().to_numpy()
    # A shift must survive rounding, also in the squares that cells are searched by.
    sizes = np.abs(apart).max(axis=1)
    sizes = np.maximum(sizes[repeats], sizes.min(where=sizes > 0, initial=sizes.max() or 1.0))
    apart[repeats] += _SHIFT * sizes[:, None] * np.random.default_rng(0).normal(size=apart[repeats].shape)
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
        gaps = _squares_less_own(own, centres)
        gaps = (gaps - gaps.min(axis=1, keepdims=True)).min(axis=0)
        gaps[number] = -1
        near = np.argsort(gaps, kind="stable")
        near = near[: np.searchsorted(np.cumsum(sizes[near]), max(COMPARED_POINTS, k + 1)) + 1]
        others = np.concatenate([cells[cell] for cell in near])
        squares = _squares_less_own(own, points[others])
        np.fill_diagonal(squares, np.inf)
        found.append(others[np.argpartition(squares, k, axis=1)[:, :k]])
    return np.concatenate(found)


def _squares_less_own(points: Floats, others: Floats) -> Floats:
    """Return squared distances less the points' own squared lengths, which do not change the order."""
    squares: Floats = (-2 * points) @ others.T
    squares += np.einsum("ij,ij->i", others, others)
    return squares
