"""Distances that make their columns on demand, in memory that grows only with the length of the mode.

All are square, symmetric, and free on the diagonal.
"""

from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from itertools import pairwise
from typing import Self

import numpy as np
import pandas as pd
import scipy.sparse

from swiftdask.costs.base import Cost, Knowledge, NeighbourCost
from swiftdask.costs.marginals import Sparse
from swiftdask.costs.neighbours import dense_product, nearest_points, nearest_rows
from swiftdask.costs.structure import Band, Groups, Structure, Whole
from swiftdask.native.arrays import Array, Floats, Indices, Offsets
from swiftdask.runners.base import Runner

# In more dimensions than this, distances come faster from a matrix product than from differences.
_MOST_DIRECT_DIMENSIONS = 16
# A band that spans most of its line saves no time, so it is not worth more memory than this.
_MOST_WIDE_BAND_ENTRIES = 2**20


class _Distance(Cost):
    @property
    @abstractmethod
    def _length(self) -> int:
        """The number of indices."""

    @property
    def shape(self) -> tuple[int, int]:
        return self._length, self._length

    @abstractmethod
    def _moves(self, first: Indices, second: Indices | slice) -> Floats:
        """Return a new (first, second) array of costs. Those from an index to itself may be anything."""

    def columns(self, indices: Indices) -> Floats:
        columns = self._moves(indices, slice(None))
        columns[np.arange(len(indices)), indices] = 0
        return columns

    def between(self, model: Indices, data: Indices) -> Floats:
        return with_free_stays(self._moves(model, data), model, data)


@dataclass(frozen=True, eq=False, repr=False)
class UniformCost(_Distance):
    """The same cost for every move between two of `length` indices."""

    length: int
    cost: float
    description: str

    @property
    def _length(self) -> int:
        return self.length

    @property
    def ceiling(self) -> float:
        return self.cost

    @property
    def structure(self) -> Groups:
        of = np.zeros(self.length, np.int32)
        return Groups.square(of, 1, lambda groups: np.full((len(groups), 1), self.cost))

    def nearest(self, k: int, runner: Runner) -> NeighbourCost:
        raise ValueError("under a uniform cost no index is nearer than another, so there are no neighbours.")

    def _moves(self, first: Indices, second: Indices | slice) -> Floats:
        return np.full((len(first), self.length if isinstance(second, slice) else len(second)), self.cost)


@dataclass(frozen=True, eq=False, repr=False)
class PointCost(_Distance):
    """The straight distance between (size, dimensions) `points`. A point of NaN is `far` from every other."""

    points: Floats
    description: str
    far: float = field(default=0.0, kw_only=True)

    @property
    def _length(self) -> int:
        return len(self.points)

    @property
    def ceiling(self) -> float:
        diagonal = np.linalg.norm(np.nanmax(self.points, axis=0) - np.nanmin(self.points, axis=0))
        return max(float(self._of_chords(np.array(diagonal))), self.far)

    @property
    def knowledge(self) -> Knowledge:
        return Knowledge(self, is_ordered=self.points.shape[1] == 1)

    def moves_from(self, model: Indices) -> Callable[[Indices], Floats]:
        points = self.points[model]
        return lambda data: with_free_stays(self._between_points(self.points[data], points), data, model).T

    def nearest(self, k: int, runner: Runner) -> NeighbourCost:
        placed = np.flatnonzero(self._is_placed())
        found, costs = np.zeros((self.size, k - 1), dtype=np.int32), np.full((self.size, k - 1), np.inf)
        if (count := min(k, len(placed)) - 1) > 0:
            others, chords = nearest_points(self.points[placed], count, runner)
            found[placed, :count], costs[placed, :count] = placed[others], self._of_chords(chords)
        return NeighbourCost.of(found, costs, self.description)

    def band(self, reach: float) -> Band | None:
        """Return the distances up to `reach`, if the points are ordered."""
        if not self.knowledge.is_ordered:
            return None
        positions, period = self._positions()
        order = np.argsort(positions, kind="stable").astype(np.int32)  # Unplaced points come last.
        ranks = np.argsort(order).astype(np.int32)
        is_placed = self._is_placed()
        line = positions[order[: is_placed.sum()]]
        # On a cycle, the search also runs over the turn before and the turn after.
        turns = [-period, 0, period] if period else [0]
        searched = np.concatenate([line + turn for turn in turns])
        ends = np.concatenate([np.arange(len(line)) + self.size * int(np.sign(turn)) for turn in turns])
        first = ends[np.searchsorted(searched, positions[is_placed] - reach, "left")]
        last = ends[np.searchsorted(searched, positions[is_placed] + reach, "right") - 1]
        width = min(int((last - first).max()) + 1, self.size)
        if (2 * width > self.size and width * self.size > _MOST_WIDE_BAND_ENTRIES) or 0 < self.far < reach:
            return None
        starts = ranks.copy()
        starts[is_placed] = first % self.size if period else np.minimum(first, self.size - width)
        distances = np.empty((self.size, width))
        for offset in range(width):
            others = order[(starts + offset) % self.size]
            chords = np.linalg.norm(self.points[others] - self.points, axis=1)
            distances[:, offset] = np.where(others == np.arange(self.size), 0, self._of_chords(chords))
        return Band(order, starts, np.fmin(distances, reach, out=distances), reach)

    def _positions(self) -> tuple[Floats, float]:
        """Return the positions of ordered points, and the length of their cycle, which is zero for a line."""
        return self.points[:, 0], 0.0

    def _is_placed(self) -> Array:
        return ~np.isnan(self.points[:, 0])

    def _of_chords(self, chords: Floats) -> Floats:
        """Return the costs of moves between points at these straight distances."""
        return chords

    def _moves(self, first: Indices, second: Indices | slice) -> Floats:
        return self._between_points(self.points[first], self.points[second])

    def _between_points(self, first: Floats, second: Floats) -> Floats:
        costs = self._of_chords(_euclidean_distances(first, second))
        return np.where(np.isnan(costs), self.far, costs) if self.far else costs


@dataclass(frozen=True, eq=False, repr=False)
class ArcCost(PointCost):
    """The distance along a circle or a sphere of the given `radius`, on which the points lie."""

    radius: float

    @property
    def knowledge(self) -> Knowledge:
        return Knowledge(self, is_ordered=self.points.shape[1] == 2)

    def _positions(self) -> tuple[Floats, float]:
        return self.radius * np.arctan2(self.points[:, 1], self.points[:, 0]), 2 * np.pi * self.radius

    def _of_chords(self, chords: Floats) -> Floats:
        return 2 * self.radius * np.arcsin(np.minimum(chords / (2 * self.radius), 1))


@dataclass(frozen=True, eq=False, repr=False)
class CosineCost(PointCost):
    """The cosine distance between points of length one. A point at zero costs 1 to reach from any other.

    `centre` is the mean that was subtracted from the vectors, or None.
    """

    centre: Floats | None = None

    @classmethod
    def of(cls, vectors: Floats, description: str) -> Self:
        """Return the cost between vectors of any length."""
        return cls(to_unit_length(np.array(vectors, np.float64)), description)

    @property
    def ceiling(self) -> float:
        return 2.0

    @property
    def knowledge(self) -> Knowledge:
        return Knowledge(self)

    def _is_placed(self) -> Array:
        return np.asarray(self.points.any(axis=1))

    def _of_chords(self, chords: Floats) -> Floats:
        distances = chords * chords / 2
        # Points whose cosine is zero or negative are not neighbours.
        return np.where(distances > 1 - 1e-12, np.inf, distances)

    def _between_points(self, first: Floats, second: Floats) -> Floats:
        return _cosines_to_distances(first @ second.T)


@dataclass(frozen=True, eq=False, repr=False)
class SetCost(_Distance):
    """The cosine distance between sets, 1 − |A ∩ B| / √(|A| |B|). An empty set costs 1 to reach.

    Index i has the distinct members ``members[offsets[i]:offsets[i + 1]]``, numbered below `n_members`. They
    have equal weights, unless `weights` gives each its entry in a vector of length at most one.
    """

    offsets: Offsets
    members: Indices
    n_members: int
    description: str
    weights: Floats | None = None

    @classmethod
    def of(cls, rows: Sparse, description: str, *, is_weighted: bool = False) -> Self:
        """Return the cost between the rows of a CSR array."""
        parts = rows.indptr.astype(np.int64), rows.indices.astype(np.int32), int(rows.shape[1])
        return cls(*parts, description, rows.data if is_weighted else None)

    @property
    def _length(self) -> int:
        return len(self.offsets) - 1

    @property
    def ceiling(self) -> float:
        return 1.0

    @cached_property
    def structure(self) -> Structure:
        if self.weights is not None:
            return Whole(self.shape)
        # A member that only one index has, such as a leaf of a hierarchy, counts only towards a set's size.
        shared = self.vectors[:, np.bincount(self.members, minlength=self.n_members) > 1]
        of = pd.factorize(row_kinds(shared) * (self.n_members + 1) + np.diff(self.offsets))[0]
        rows = shared[np.unique(of, return_index=True)[1]]
        by_member = rows.T.tocsr()
        return Groups.square(
            of.astype(np.int32),
            rows.shape[0],
            lambda groups: _cosines_to_distances(dense_product(rows[groups], by_member)),
        )

    def moves_from(self, model: Indices) -> Callable[[Indices], Floats]:
        by_member = _transposed(self.vectors[model])
        return lambda data: with_free_stays(self._distances(data, by_member), data, model).T

    def nearest(self, k: int, runner: Runner) -> NeighbourCost:
        return NeighbourCost.of(*nearest_rows(self.vectors, k - 1, runner), self.description)

    @cached_property
    def vectors(self) -> Sparse:
        """Each index's members, as a row of length at most one."""
        counts = np.diff(self.offsets)
        weights = np.repeat(counts, counts) ** -0.5 if self.weights is None else self.weights
        shape = self.size, self.n_members
        return scipy.sparse.csr_array((weights, self.members, self.offsets), shape=shape)

    @cached_property
    def _by_member(self) -> Sparse:
        return _transposed(self.vectors)

    def _moves(self, first: Indices, second: Indices | slice) -> Floats:
        return self._distances(
            first, self._by_member if isinstance(second, slice) else _transposed(self.vectors[second])
        )

    def _distances(self, indices: Indices, by_member: Sparse) -> Floats:
        return _cosines_to_distances(dense_product(self.vectors[indices], by_member))


@dataclass(frozen=True, eq=False, repr=False)
class TreeCost(_Distance):
    """The height of two indices' lowest common ancestor. `nodes` holds each index's parent. See `Groups`."""

    nodes: Indices
    parents: Indices
    heights: Floats
    description: str
    rho: float

    @property
    def _length(self) -> int:
        return len(self.nodes)

    @property
    def ceiling(self) -> float:
        return float(self.heights[0])

    @property
    def proposed_rho(self) -> float:
        return self.rho

    @cached_property
    def structure(self) -> Groups:
        every = np.arange(len(self.parents))
        return Groups.square(
            self.nodes,
            len(every),
            lambda nodes: self._common_ancestor_heights(nodes[:, None], every),
            self.parents,
            self.heights,
        )

    def nearest(self, k: int, runner: Runner) -> NeighbourCost:
        # In depth-first order, the nearest indices are among the next few on either side.
        order = np.lexsort(self._paths[::-1, self.nodes])
        ranks = np.argsort(order)[:, None] + np.outer(np.arange(1, k), [1, -1]).ravel()
        others = order[ranks % self.size]
        costs = self._common_ancestor_heights(self.nodes[:, None], self.nodes[others])
        costs[(ranks < 0) | (ranks >= self.size) | (costs >= self.ceiling)] = np.inf
        best = np.arange(self.size)[:, None], np.argsort(costs, axis=1, kind="stable")[:, : k - 1]
        return NeighbourCost.of(others[best], costs[best], self.description)

    @cached_property
    def _paths(self) -> Indices:
        """Each node's ancestor at every depth below the root, as (depths, nodes), padded with the node."""
        upward = [np.arange(len(self.parents), dtype=np.int32)]
        while upward[-1].any():
            upward.append(np.maximum(self.parents, 0)[upward[-1]])
        steps = np.count_nonzero(upward, axis=0) - np.arange(1, len(upward) + 1)[:, None]
        return np.take_along_axis(np.array(upward), np.maximum(steps, 0), axis=0)

    def _common_ancestor_heights(self, first: Array, second: Array) -> Floats:
        """Return the height of the lowest common ancestor, for two arrays of nodes that broadcast."""
        costs = np.full(np.broadcast_shapes(first.shape, second.shape), self.ceiling)
        for ancestors in self._paths:
            np.copyto(costs, self.heights[ancestors[first]], where=ancestors[first] == ancestors[second])
        return costs

    def _moves(self, first: Indices, second: Indices | slice) -> Floats:
        return self._common_ancestor_heights(self.nodes[first][:, None], self.nodes[second])


def with_free_stays(costs: Floats, model: Indices, data: Indices) -> Floats:
    """Set to zero, in place, the (model, data) costs between an index and itself."""
    costs[model[:, None] == data] = 0
    return costs


def _euclidean_distances(first: Floats, second: Floats) -> Floats:
    from scipy.spatial.distance import cdist

    if first.shape[1] <= _MOST_DIRECT_DIMENSIONS:
        return cdist(first, second)
    lengths = [np.einsum("ij,ij->i", points, points) for points in (first, second)]
    squares = (-2 * first) @ second.T
    squares += lengths[0][:, None]
    squares += lengths[1]
    # Between coincident points, what is left after cancellation is rounding error.
    squares[squares < 1e-13 * lengths[0][:, None]] = 0
    return np.sqrt(squares, out=squares)


def to_unit_length(vectors: Floats) -> Floats:
    """Scale each row that is not zero to length one, in place."""
    # Dividing by the largest entry first keeps the squares within range.
    largest = np.maximum(vectors.max(axis=1), -vectors.min(axis=1))
    vectors /= np.where(largest > 0, largest, 1)[:, None]
    vectors /= np.maximum(np.sqrt(np.einsum("ij,ij->i", vectors, vectors)), 1)[:, None]
    return vectors


def incidence(rows: Array, columns: Array, shape: tuple[int, int]) -> Sparse:
    """Return a CSR array with ones at these cells, which may repeat."""
    return scipy.sparse.csr_array((np.ones(len(rows)), (rows, columns)), shape=shape).sign()


def row_kinds(rows: Sparse) -> Array:
    """Return a number for each row of a CSR array, which rows with the same sparsity pattern share."""
    members = rows.sorted_indices().indices
    content, bounds = members.tobytes(), (rows.indptr.astype(np.int64) * members.itemsize).tolist()
    return pd.factorize(pd.Series([content[start:stop] for start, stop in pairwise(bounds)]))[0]


def _transposed(rows: Sparse) -> Sparse:
    columns = rows.T.tocsr()
    columns.indices = columns.indices.astype(np.int32)  # Otherwise every product converts them.
    return columns


def _cosines_to_distances(cosines: Floats) -> Floats:
    np.subtract(1, cosines, out=cosines)
    return np.maximum(cosines, 0, out=cosines)
