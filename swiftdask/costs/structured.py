"""Costs that make their columns on demand, in memory that grows only with the length of the mode."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import scipy.sparse

from swiftdask.costs.base import Cost
from swiftdask.costs.marginals import Sparse, unit_rows
from swiftdask.native.arrays import Floats, Indices, Offsets


@dataclass(frozen=True, eq=False)
class UniformCost(Cost):
    """The same cost for every move between two of `length` indices."""

    length: int
    cost: float
    description: str

    @property
    def size(self) -> int:
        return self.length

    def columns(self, indices: Indices) -> Floats:
        return _free_to_stay(np.full((len(indices), self.length), self.cost), indices)


@dataclass(frozen=True, eq=False)
class PointCost(Cost):
    """A cost that rises with the straight distance between (size, dimensions) `points`."""

    points: Floats
    description: str

    @property
    def size(self) -> int:
        return len(self.points)

    def between(self, chords: Floats) -> Floats:
        """Return the costs of moves between points at these straight distances."""
        return chords

    def columns(self, indices: Indices) -> Floats:
        from scipy.spatial.distance import cdist

        return self.between(cdist(self.points[indices], self.points))


@dataclass(frozen=True, eq=False)
class ArcCost(PointCost):
    """The distance along a circle or a sphere of the given `radius`, on which the points lie."""

    radius: float

    def between(self, chords: Floats) -> Floats:
        return 2 * self.radius * np.arcsin(np.minimum(chords / (2 * self.radius), 1))


@dataclass(frozen=True, eq=False)
class CosineCost(PointCost):
    """The cosine distance between points of length one. A point at zero costs 1 to reach from any other."""

    @classmethod
    def of(cls, vectors: Floats, description: str) -> Self:
        """Return the cost between vectors of any length."""
        lengths = np.hypot.reduce(np.abs(vectors), axis=1, keepdims=True)
        return cls(vectors / np.where(lengths > 0, lengths, 1), description)

    def between(self, chords: Floats) -> Floats:
        return chords * chords / 2

    def columns(self, indices: Indices) -> Floats:
        return _distances(self.points[indices] @ self.points.T, indices)


@dataclass(frozen=True, eq=False)
class SetCost(Cost):
    """The cosine distance between sets, 1 − |A ∩ B| / √(|A| |B|). An empty set costs 1 to reach.

    Index i has the distinct members ``members[offsets[i]:offsets[i + 1]]``, numbered from zero.
    """

    offsets: Offsets
    members: Indices
    description: str

    @property
    def size(self) -> int:
        return len(self.offsets) - 1

    def vectors(self) -> Sparse:
        """Return the sets as rows of length one."""
        entries = (np.ones(len(self.members)), self.members, self.offsets)
        return unit_rows(scipy.sparse.csr_array(entries, shape=(self.size, self.members.max(initial=0) + 1)))

    def columns(self, indices: Indices) -> Floats:
        vectors = self.vectors()
        return _distances((vectors[indices] @ vectors.T).toarray(), indices)


def _distances(cosines: Floats, indices: Indices) -> Floats:
    np.subtract(1, cosines, out=cosines)
    return _free_to_stay(np.maximum(cosines, 0, out=cosines), indices)


def _free_to_stay(columns: Floats, indices: Indices) -> Floats:
    columns[np.arange(len(indices)), indices] = 0
    return columns
