"""The interface between ground costs and the solvers.

``C[i, j]`` is the cost of a move between model index i and data index j. A solver reads a cost only by
its columns, at the data indices that a fibre holds, so a long mode needs no matrix.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np

from swiftdask.native.arrays import Floats, Indices


class Cost(ABC):
    """The ground cost of one mode. It is nonnegative, and need not be symmetric."""

    description: str
    """What the cost is, in a few words for the user."""

    @property
    @abstractmethod
    def size(self) -> int:
        """The length of the mode."""

    @abstractmethod
    def columns(self, indices: Indices) -> Floats:
        """Return ``C[:, indices].T``: one row for each data index, infinite where a move is forbidden."""

    @abstractmethod
    def between(self, model: Indices, data: Indices) -> Floats:
        """Return ``C[model][:, data]``, in time that does not grow with the length of the mode."""

    def to_dense(self) -> Floats:
        """Return the whole matrix."""
        return self.columns(np.arange(self.size, dtype=np.int32)).T


@dataclass(frozen=True, eq=False)
class DenseCost(Cost):
    """A cost held as its finite (size, size) matrix."""

    matrix: Floats
    description: str = "given matrix"

    @property
    def size(self) -> int:
        return len(self.matrix)

    def columns(self, indices: Indices) -> Floats:
        return self.matrix.T[indices]

    def between(self, model: Indices, data: Indices) -> Floats:
        return self.matrix[np.ix_(model, data)]


@dataclass(frozen=True, eq=False)
class NeighbourCost(Cost):
    """A cost that forbids every move outside a graph, so that a fibre is solved on the cells it can reach.

    Attributes
    ----------
    neighbours
        (size, k). The model indices that each data index can reach, itself first.
    costs
        (size, k). The cost of each of those moves. An unused place holds the index itself, at infinite cost.
    """

    neighbours: Indices
    costs: Floats
    description: str = "given neighbour graph"

    def __post_init__(self) -> None:
        # Kernels follow these indices without checking them, and a graph may come from a file.
        inside = (self.neighbours >= 0) & (self.neighbours < self.size)
        if self.neighbours.shape != self.costs.shape or not inside.all():
            raise ValueError(
                "A neighbour graph needs a cost for each neighbour, and indices within its mode."
            )

    @property
    def size(self) -> int:
        return len(self.neighbours)

    def columns(self, indices: Indices) -> Floats:
        columns = np.full((len(indices), self.size), np.inf)
        np.minimum.at(
            columns, (np.arange(len(indices))[:, None], self.neighbours[indices]), self.costs[indices]
        )
        return columns

    def between(self, model: Indices, data: Indices) -> Floats:
        entries = np.full((len(model), len(data)), np.inf)
        for neighbours, costs in zip(self.neighbours[data].T, self.costs[data].T, strict=True):
            np.minimum(entries, costs, out=entries, where=model[:, None] == neighbours)
        return entries
