"""Costs that make their columns on demand, in memory that grows only with the length of the mode.

All are symmetric, and free on the diagonal.
"""

from abc import abstractmethod
from dataclasses import dataclass
from typing import Self

import numpy as np
import scipy.sparse

from swiftdask.costs.base import Cost, Groups
from swiftdask.costs.marginals import Sparse
from swiftdask.native.arrays import Floats, Indices, Offsets


class _StructuredCost(Cost):
    @abstractmethod
    def _moves(self, first: Indices, second: Indices | slice) -> Floats:
        """Return a new (first, second) array of costs. Those from an index to itself may be anything."""

    def columns(self, indices: Indices) -> Floats:
        columns = self._moves(indices, slice(None))
        columns[np.arange(len(indices)), indices] = 0
        return columns

    def between(self, model: Indices, data: Indices) -> Floats:
        return np.where(model[:, None] == data, 0, self._moves(model, data))


@dataclass(frozen=True, eq=False)
class UniformCost(_StructuredCost):
    """The same cost for every move between two of `length` indices."""

    length: int
    cost: float
    description: str

    @property
    def size(self) -> int:
        return self.length

    def groups(self) -> Groups:
        return Groups(np.zeros(self.length, np.int32), 1, lambda groups: np.full((len(groups), 1), self.cost))

    def _moves(self, first: Indices, second: Indices | slice) -> Floats:
        return np.full((len(first), self.length if isinstance(second, slice) else len(second)), self.cost)


@dataclass(frozen=True, eq=False)
class PointCost(_StructuredCost):
    """A cost that rises with the straight distance between (size, dimensions) `points`."""

    points: Floats
    description: str

    @property
    def size(self) -> int:
        return len(self.points)

    @property
    def is_ordered(self) -> bool:
        return bool(self.points.shape[1] == 1)

    def of_chords(self, chords: Floats) -> Floats:
        """Return the costs of moves between points at these straight distances."""
        return chords

    def _moves(self, first: Indices, second: Indices | slice) -> Floats:
        from scipy.spatial.distance import cdist

        return self.of_chords(cdist(self.points[first], self.points[second]))


@dataclass(frozen=True, eq=False)
class ArcCost(PointCost):
    """The distance along a circle or a sphere of the given `radius`, on which the points lie."""

    radius: float

    @property
    def is_ordered(self) -> bool:
        return bool(self.points.shape[1] == 2)

    def of_chords(self, chords: Floats) -> Floats:
        return 2 * self.radius * np.arcsin(np.minimum(chords / (2 * self.radius), 1))


@dataclass(frozen=True, eq=False)
class CosineCost(PointCost):
    """The cosine distance between points of length one. A point at zero costs 1 to reach from any other."""

    @classmethod
    def of(cls, vectors: Floats, description: str) -> Self:
        """Return the cost between vectors of any length."""
        lengths = np.hypot.reduce(np.abs(vectors), axis=1, keepdims=True)
        return cls(vectors / np.where(lengths > 0, lengths, 1), description)

    def of_chords(self, chords: Floats) -> Floats:
        return chords * chords / 2

    def _moves(self, first: Indices, second: Indices | slice) -> Floats:
        return _distances(self.points[first] @ self.points[second].T)


@dataclass(frozen=True, eq=False)
class SetCost(_StructuredCost):
    """The cosine distance between sets, 1 − |A ∩ B| / √(|A| |B|). An empty set costs 1 to reach.

    Index i has the distinct members ``members[offsets[i]:offsets[i + 1]]``, numbered below `n_members`.
    """

    offsets: Offsets
    members: Indices
    n_members: int
    description: str

    @property
    def size(self) -> int:
        return len(self.offsets) - 1

    def vectors(self, indices: Indices | slice = slice(None)) -> Sparse:
        """Return sets as rows of length one."""
        starts = self.offsets[:-1][indices]
        counts = self.offsets[1:][indices] - starts
        offsets = np.append(0, np.cumsum(counts))
        members = self.members[np.repeat(starts - offsets[:-1], counts) + np.arange(offsets[-1])]
        entries = (np.repeat(counts, counts) ** -0.5, members, offsets)
        return scipy.sparse.csr_array(entries, shape=(len(counts), self.n_members))

    def _moves(self, first: Indices, second: Indices | slice) -> Floats:
        return _distances((self.vectors(first) @ self.vectors(second).T).toarray())


def _distances(cosines: Floats) -> Floats:
    np.subtract(1, cosines, out=cosines)
    return np.maximum(cosines, 0, out=cosines)
