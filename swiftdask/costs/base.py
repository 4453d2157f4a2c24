"""The interface between ground costs and the solvers.

``C[i, j]`` is the cost of a move between model index i and data index j. The data's indices are the model's,
followed by any unseen labels that the cost was extended to. A solver reads a cost only by its columns, at the
data indices that a fibre holds, so a long mode needs no matrix.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Literal, NamedTuple

import numpy as np
import pandas as pd

from swiftdask.native.arrays import Array, Floats, Indices
from swiftdask.runners.base import Runner
from swiftdask.tensor.labels import locate

_ENTRIES_A_PART = 2**22

PLAIN_RHO = 10.0
"""The ρ for a cost that was not shaped, and is about 1 between unrelated labels."""


class CostWarning(UserWarning):
    """A cost is valid, but unlikely to do all that the user hopes."""


class Form(NamedTuple):
    """How a cost is held, which decides the memory and the time of a fit.

    Attributes
    ----------
    kind
        A whole ``"matrix"``, a ``"formula"`` that makes columns when they are needed, a formula for
        ``"groups"`` of indices, or a ``"graph"``.
    reach
        The number of model indices that a data index can exchange mass with.
    is_searched
        Whether its graph is, or would be, searched for among vectors gathered from the data.
    """

    kind: Literal["matrix", "formula", "groups", "graph"]
    reach: int
    is_searched: bool = False


class Groups(NamedTuple):
    """Indices that a cost treats alike. Staying in place is free, and a move costs what its two groups say.

    Attributes
    ----------
    of
        The group of each data index. The model's indices come first, and their groups are below `count`.
    count
        The number of groups on the model's side. Some may have no index.
    columns
        Given some groups of data indices, returns the (groups, `count`) costs of moves between two different
        indices.
    parents, heights
        None, unless the groups are the nodes of a tree. Node 0 is then the root, and every other node comes
        after its parent. A move costs the height of the lowest node above both of its indices, and no node
        is higher than its parent.
    """

    of: Indices
    count: int  # type: ignore[assignment]
    columns: Callable[[Indices], Floats]
    parents: Indices | None = None
    heights: Floats | None = None


class Categories(NamedTuple):
    """Named sets of labels, such as a level of a hierarchy. `members` is sparse (labels, names) and 0/1."""

    title: str
    names: pd.Index
    members: Any


class Cost(ABC):
    """The ground cost of one mode. It is nonnegative, and need not be symmetric."""

    description: str
    """What the cost is, in a few words for the user."""

    def __repr__(self) -> str:
        return f"<Cost of {self.size:,} labels: {self.description}>"

    @property
    @abstractmethod
    def size(self) -> int:
        """The number of the model's indices."""

    @property
    def n_columns(self) -> int:
        """The number of the data's indices, which passes `size` once the cost is `extended`."""
        return self.size

    @property
    @abstractmethod
    def ceiling(self) -> float:
        """A bound on the finite costs."""

    @property
    def proposed_rho(self) -> float:
        """The ρ that suits this cost at λ₁ = 1."""
        return PLAIN_RHO

    @property
    def form(self) -> Form:
        """How the cost is held."""
        return Form("formula", self.size)

    @property
    def graph(self) -> "NeighbourCost | None":
        """The allowed moves, or None if every move is allowed."""
        return None

    @property
    def is_ordered(self) -> bool:
        """Whether the indices lie along a line or round a cycle."""
        return False

    @property
    def places(self) -> Floats | None:
        """Each index's latitude and longitude in degrees (NaN if unknown), or None if it is not a place."""
        return None

    def categories(self) -> list[Categories]:
        """Return the levels of a hierarchy, broadest first, or the members of sets."""
        return []

    @abstractmethod
    def columns(self, indices: Indices) -> Floats:
        """Return ``C[:, indices].T``: one row for each data index, infinite where a move is forbidden."""

    @abstractmethod
    def between(self, model: Indices, data: Indices) -> Floats:
        """Return ``C[model][:, data]``, in time that does not grow with the length of the mode."""

    def groups(self) -> Groups | None:
        """Return the indices that the cost treats alike, or None if it has no such structure."""
        return None

    def extended(self, unseen: pd.Index) -> "tuple[Cost, Array]":
        """Return the cost with a column for each `unseen` label that it can price, and which those are."""
        return self, np.zeros(len(unseen), dtype=bool)

    def without(self, labels: pd.Index) -> "Cost":
        """Return the cost with nothing left of what its table says of `labels` that the model lacks."""
        return self

    def nearest(self, k: int, runner: Runner) -> "NeighbourCost":
        """Return the graph of each data index's `k` cheapest moves, staying in place among them."""
        found = []
        for indices in in_parts(self, 0, self.size):
            # Each column is read from its own index on, so that ties favour no index.
            rotated = (indices[:, None] + np.arange(self.size)) % self.size
            columns = np.take_along_axis(self.columns(indices), rotated, axis=1)
            best = 1 + cheapest(columns[:, 1:], k - 1)
            found.append([np.take_along_axis(part, best, axis=1) for part in (rotated, columns)])
            found[-1].append(columns[:, 0].copy())
        others, costs, stays = map(np.concatenate, zip(*found, strict=True))
        return NeighbourCost.of(others, costs, self.description, stays)

    def to_dense(self) -> Floats:
        """Return the whole matrix."""
        return self.columns(np.arange(self.n_columns, dtype=np.int32)).T


@dataclass(frozen=True, eq=False, repr=False)
class DenseCost(Cost):
    """A cost held as its finite (size, columns) matrix, with `spare` columns for labels that it lacks."""

    matrix: Floats
    description: str = "given matrix"
    spare: pd.DataFrame | None = None

    @property
    def size(self) -> int:
        return len(self.matrix)

    @property
    def n_columns(self) -> int:
        return int(self.matrix.shape[1])

    @property
    def form(self) -> Form:
        return Form("matrix", self.size)

    @property
    def ceiling(self) -> float:
        return float(self.matrix.max(initial=0))

    def columns(self, indices: Indices) -> Floats:
        return self.matrix.T[indices]

    def between(self, model: Indices, data: Indices) -> Floats:
        return self.matrix[np.ix_(model, data)]

    def extended(self, unseen: pd.Index) -> tuple[Cost, Array]:
        if self.spare is None:
            return super().extended(unseen)
        found = locate(unseen, self.spare.columns)
        columns = self.spare.to_numpy()[:, found[found >= 0]]
        return DenseCost(np.hstack([self.matrix, columns]), self.description), found >= 0

    def without(self, labels: pd.Index) -> Cost:
        if self.spare is None:
            return self
        return replace(self, spare=self.spare.loc[:, locate(self.spare.columns, labels) < 0])


@dataclass(frozen=True, eq=False, repr=False)
class NeighbourCost(Cost):
    """A cost that forbids every move outside a graph, so that a fibre is solved on the cells it can reach.

    Attributes
    ----------
    neighbours
        (columns, k). The model indices that each data index can reach: itself first, or for an unseen label
        its nearest.
    costs
        (columns, k). The cost of each of those moves. An unused place repeats the first, at infinite cost.
    n_unseen
        How many of the data's indices follow the model's.
    """

    neighbours: Indices
    costs: Floats
    description: str = "given neighbour graph"
    n_unseen: int = 0

    def __post_init__(self) -> None:
        # Kernels follow these indices without checking them, and a graph may come from a file.
        inside = (self.neighbours >= 0) & (self.neighbours < self.size)
        if self.neighbours.shape != self.costs.shape or not inside.all():
            raise ValueError(
                "A neighbour graph needs a cost for each neighbour, and indices within its mode."
            )

    @classmethod
    def of(
        cls, others: Array, costs: Floats, description: str, stays: Floats | None = None
    ) -> "NeighbourCost":
        """Put each index before its other neighbours, and in the places that infinite costs leave unused."""
        own = np.arange(len(others))
        neighbours = np.column_stack([own, np.where(np.isinf(costs), own[:, None], others)]).astype(np.int32)
        costs = np.column_stack([np.zeros(len(own)) if stays is None else stays, costs])
        description = f"{neighbours.shape[1]} neighbours by {description}"
        if neighbours.shape[1] > 1 and np.isinf(costs[:, 1:]).all():
            description += ", which tells no indices apart: no two have anything in common, so no mass moves"
        return cls(neighbours, costs, description)

    @property
    def size(self) -> int:
        return len(self.neighbours) - self.n_unseen

    @property
    def ceiling(self) -> float:
        return float(self.costs.max(initial=0, where=np.isfinite(self.costs)))

    @property
    def n_columns(self) -> int:
        return len(self.neighbours)

    @property
    def form(self) -> Form:
        return Form("graph", int(self.neighbours.shape[1]))

    @property
    def graph(self) -> "NeighbourCost":
        return self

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

    def nearest(self, k: int, runner: Runner) -> "NeighbourCost":
        places = np.pad(1 + cheapest(self.costs[:, 1:], k - 1), [(0, 0), (1, 0)])
        cells = np.arange(self.n_columns)[:, None], places
        return replace(self, neighbours=self.neighbours[cells], costs=self.costs[cells])


def sampled_moves(cost: Cost) -> Floats:
    """Return the costs of moves into evenly spread data indices: a row each, without the index."""
    count = min(cost.size, 64, max(_ENTRIES_A_PART // 2 // cost.size, 3))
    indices = np.linspace(0, cost.size - 1, count).astype(np.int32)
    if cost.graph is not None:
        return cost.graph.costs[indices, 1:]
    return np.reshape(cost.columns(indices)[np.arange(cost.size) != indices[:, None]], (count, -1))


def in_parts(cost: Cost, start: int, stop: int) -> list[Indices]:
    """Divide a range of data indices into parts whose columns take little memory."""
    count = 1 + (stop - start) * cost.size // _ENTRIES_A_PART
    return np.array_split(np.arange(start, stop, dtype=np.int32), count)


def cheapest(costs: Floats, k: int) -> Array:
    """Return the places of each row's `k` least costs, in rising order."""
    places = np.argpartition(costs, k, axis=1)[:, :k] if k < costs.shape[1] else np.indices(costs.shape)[1]
    order = np.argsort(np.take_along_axis(costs, places, axis=1), axis=1, kind="stable")
    return np.take_along_axis(places, order, axis=1)


def identity(size: int) -> NeighbourCost:
    """Return the cost that allows no move."""
    return NeighbourCost(
        np.arange(size, dtype=np.int32)[:, None], np.zeros((size, 1)), "identity: no mass moves"
    )
