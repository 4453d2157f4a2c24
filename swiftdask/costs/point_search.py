"""The nearest of many points: by a k-d tree in a few dimensions, and by cells of nearby points in more."""

from functools import partial

import numpy as np

from swiftdask.native.arrays import Array, Floats
from swiftdask.runners.base import Runner

_MOST_TREE_DIMENSIONS = 6
_CELL_POINTS = 256
# The points of a cell are compared with this many points from the cells nearest to theirs.
COMPARED_POINTS = 16_384
_CELLS_A_TASK = 16


def nearest_points(points: Floats, k: int, runner: Runner) -> tuple[Array, Floats]:
    """Return each point's `k` nearest others, nearest first, and the distances to them.

    The search is exact in up to six dimensions, or for up to 16,384 points.
    """
    from scipy.spatial import KDTree

    if points.shape[1] <= _MOST_TREE_DIMENSIONS:
        distances, found = KDTree(points).query(points, k + 1)
        # Among points in one place, a point need not come first, or at all.
        others = np.argsort(found == np.arange(len(points))[:, None], axis=1, kind="stable")[:, :k]
        return np.take_along_axis(found, others, axis=1), np.take_along_axis(distances, others, axis=1)

    points = points - points.mean(axis=0)
    cells = _split(points, np.arange(len(points)))
    centres = np.array([points[cell].mean(axis=0) for cell in cells])
    tasks = np.array_split(np.arange(len(cells)), -(-len(cells) // _CELLS_A_TASK))
    parts = runner.map(partial(_search_cells, points, cells, centres, k), tasks)
    order = np.argsort(np.concatenate(cells))
    found, distances = (np.concatenate(part)[order] for part in zip(*parts, strict=True))
    return found, distances


def smallest(values: Floats, k: int) -> tuple[Array, Floats]:
    """Return the columns of each row's `k` smallest values, smallest first, and those values."""
    columns = np.argpartition(values, k, axis=1)[:, :k]
    columns = np.take_along_axis(columns, np.take_along_axis(values, columns, axis=1).argsort(axis=1), axis=1)
    return columns, np.take_along_axis(values, columns, axis=1)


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


def _search_cells(
    points: Floats, cells: list[Array], centres: Floats, k: int, chosen: Array
) -> tuple[Array, Floats]:
    sizes = np.array([len(cell) for cell in cells])
    found, distances = [], []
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
        found.append(others[smallest(squares, k)[0]])
        distances.append(np.linalg.norm(points[found[-1]] - own[:, None], axis=2))
    return np.concatenate(found), np.concatenate(distances)


def _squares_less_own(points: Floats, others: Floats) -> Floats:
    """Return squared distances less the points' own squared lengths, which do not change the order."""
    squares: Floats = (-2 * points) @ others.T
    squares += np.einsum("ij,ij->i", others, others)
    return squares
