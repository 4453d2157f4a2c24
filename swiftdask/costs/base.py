"""The interface of a ground cost: the entries that solvers read, and separately what it knows of its labels.

``C[i, j]`` is the cost of a move between model index i and data index j. The matrix need not be square: the
data may hold labels that the model has not seen. A solver reads a cost only by its structure and by its
columns, at the data indices that a fibre holds, so a long mode needs no matrix.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd

from swiftdask.costs.structure import NeighbourGraph, Structure, Whole
from swiftdask.native.arrays import Array, Floats, Indices
from swiftdask.runners.base import Runner
from swiftdask.tensor.labels import as_numbers, locate, plain

_ENTRIES_PER_BATCH = 2**22

PLAIN_RHO = 10.0
"""The ρ for a cost that was not shaped, and is about 1 between unrelated labels."""


class CostWarning(UserWarning):
    """A cost is valid, but unlikely to do all that the user hopes."""


class Cost(ABC):
    """The ground cost of one mode. It is nonnegative, and need not be symmetric."""

    description: str
    """What the cost is, in a few words for the user."""

    def __repr__(self) -> str:
        return f"<Cost of {self.size:,} labels: {self.description}>"

    def __getstate__(self) -> dict[str, Any]:
        # A cached structure may hold local functions, which cannot be pickled.
        return {name: value for name, value in vars(self).items() if name != "structure"}

    @property
    @abstractmethod
    def shape(self) -> tuple[int, int]:
        """The numbers of model indices and of data indices."""

    @property
    @abstractmethod
    def ceiling(self) -> float:
        """A bound on the finite costs."""

    @property
    def proposed_rho(self) -> float:
        """The ρ that suits this cost at λ₁ = 1."""
        return PLAIN_RHO

    @property
    def structure(self) -> Structure:
        """What a solver may assume about the matrix."""
        return Whole(self.shape)

    @property
    def knowledge(self) -> "Knowledge":
        """What is known of the labels."""
        return Knowledge(self)

    @abstractmethod
    def columns(self, indices: Indices) -> Floats:
        """Return ``C[:, indices].T``: one row for each data index, infinite where a move is forbidden."""

    @abstractmethod
    def between(self, model: Indices, data: Indices) -> Floats:
        """Return ``C[model][:, data]``, in time that does not grow with the length of the mode."""

    def moves_from(self, model: Indices) -> Callable[[Indices], Floats]:
        """Return `between` for these model indices. A cost may prepare them once, for many calls."""
        return lambda data: self.between(model, data)

    def nearest(self, k: int, runner: Runner) -> "NeighbourCost":
        """Return the graph of each index's `k` cheapest moves, counting its stay. The cost must be square."""
        found = []
        for indices in in_batches(self, 0, self.size):
            # Each column is read from its own index on, so that ties favour no index.
            rotated = (indices[:, None] + np.arange(self.size)) % self.size
            columns = np.take_along_axis(self.columns(indices), rotated, axis=1)
            best = 1 + cheapest(columns[:, 1:], k - 1)
            found.append([np.take_along_axis(part, best, axis=1) for part in (rotated, columns)])
            found[-1].append(columns[:, 0].copy())
        others, costs, stays = map(np.concatenate, zip(*found, strict=True))
        return NeighbourCost.of(others, costs, self.description, stays)

    @property
    def size(self) -> int:
        """The number of model indices."""
        return self.shape[0]

    @property
    def n_columns(self) -> int:
        """The number of data indices."""
        return self.shape[1]

    def to_dense(self) -> Floats:
        """Return the whole matrix."""
        return self.columns(np.arange(self.n_columns, dtype=np.int32)).T


class Categories(NamedTuple):
    """Named sets of labels, such as a level of a hierarchy. `members` is sparse (labels, names) and 0/1."""

    title: str
    names: pd.Index
    members: Any


@dataclass(frozen=True, eq=False)
class Knowledge:
    """What `cost` knows of its labels. This class knows only their order, and a subclass may know more.

    A cost that wraps another forwards the inner knowledge with `through`, whatever its subclass.

    Attributes
    ----------
    is_ordered
        Whether the labels lie along a line or round a cycle.
    is_poolable
        Whether near labels may share one row of the factor.
    """

    cost: Cost
    is_ordered: bool = False
    is_poolable: bool = False
    _wrappers: tuple[Callable[[Cost], Cost], ...] = field(default=(), kw_only=True)

    @property
    def places(self) -> Floats | None:
        """Each label's latitude and longitude in degrees (NaN if unknown), or None if they are not places."""
        return None

    def categories(self) -> list[Categories]:
        """Return the levels of a hierarchy, broadest first, or the members of sets."""
        return []

    @property
    def display_names(self) -> pd.Series | None:
        """A name to show for some labels, indexed by their positions, or None if none was given."""
        return None

    @property
    def prices_labels(self) -> bool:
        """Whether the cost can price a label that the model has not seen."""
        return type(self)._priced is not Knowledge._priced

    def priced(self, unseen: pd.Index) -> tuple[Cost, Floats]:
        """Price labels that the model has not seen.

        Returns
        -------
        cost
            The cost with a further column for each of the labels whose quality is positive, in their order.
        quality
            How well each label is priced: from 0 if it resembles none of the model's, to 1.
        """
        cost, quality = self._priced(unseen)
        return self._wrapped(cost), quality

    def extended(self, unseen: pd.Index) -> tuple[Cost, Array]:
        """Return the cost that `priced` does, and which of the labels it has a column for."""
        cost, quality = self.priced(unseen)
        return cost, quality > 0

    def without(self, labels: pd.Index) -> Cost:
        """Return the cost without the spare rows of any table that lists one of `labels`, the samples."""
        return self._wrapped(self._without(labels))

    def through(self, wrapper: Callable[[Cost], Cost]) -> Self:
        """Return this knowledge for a wrapping cost: `wrapper` is applied to every cost that it returns."""
        return replace(self, _wrappers=(*self._wrappers, wrapper))

    def _priced(self, unseen: pd.Index) -> tuple[Cost, Floats]:
        return self.cost, np.zeros(len(unseen))

    def _without(self, labels: pd.Index) -> Cost:
        return self.cost

    def _wrapped(self, cost: Cost) -> Cost:
        for wrapper in self._wrappers:
            cost = wrapper(cost)
        return cost


@dataclass(frozen=True, eq=False, repr=False)
class DenseCost(Cost):
    """A cost held as its finite matrix, with `spare` columns for labels that the model lacks."""

    matrix: Floats
    description: str = "given matrix"
    spare: pd.DataFrame | None = None
    rho: float = PLAIN_RHO

    @property
    def proposed_rho(self) -> float:
        return self.rho

    @property
    def shape(self) -> tuple[int, int]:
        return self.matrix.shape[0], self.matrix.shape[1]

    @property
    def ceiling(self) -> float:
        return float(self.matrix.max(initial=0))

    @property
    def structure(self) -> Structure:
        return Whole(self.shape, is_stored=True)

    @property
    def knowledge(self) -> Knowledge:
        return Knowledge(self) if self.spare is None else _SpareColumns(self, spare=self.spare)

    def columns(self, indices: Indices) -> Floats:
        return self.matrix.T[indices]

    def between(self, model: Indices, data: Indices) -> Floats:
        return self.matrix[np.ix_(model, data)]


@dataclass(frozen=True, eq=False, kw_only=True)
class _SpareColumns(Knowledge):
    """The columns that a labelled matrix has for labels that the model lacks."""

    cost: DenseCost = field(kw_only=False)
    spare: pd.DataFrame

    def _priced(self, unseen: pd.Index) -> tuple[Cost, Floats]:
        found = locate(unseen, self.spare.columns)
        columns = self.spare.to_numpy()[:, found[found >= 0]]
        cost = DenseCost(np.hstack([self.cost.matrix, columns]), self.cost.description)
        return cost, (found >= 0).astype(float)

    def _without(self, labels: pd.Index) -> Cost:
        return replace(self.cost, spare=without_people(self.spare.T, labels).T)


@dataclass(frozen=True, eq=False, repr=False)
class NeighbourCost(Cost):
    """A cost that forbids every move outside a graph, so that a fibre is solved on the cells it can reach.

    The arrays are those of a `NeighbourGraph`. The last `n_unseen` data indices have no model index.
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
        """Make each index its own first neighbour. It also fills the slots whose cost is infinite."""
        own = np.arange(len(others))
        neighbours = np.column_stack([own, np.where(np.isinf(costs), own[:, None], others)]).astype(np.int32)
        costs = np.column_stack([np.zeros(len(own)) if stays is None else stays, costs])
        description = f"{neighbours.shape[1]} neighbours by {description}"
        if neighbours.shape[1] > 1 and np.isinf(costs[:, 1:]).all():
            description += ", which tells no indices apart: no two have anything in common, so no mass moves"
        return cls(neighbours, costs, description)

    @classmethod
    def on(cls, graph: NeighbourGraph, description: str) -> "NeighbourCost":
        """Return the cost that a graph describes."""
        return cls(graph.neighbours, graph.costs, description, len(graph.neighbours) - graph.size)

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.neighbours) - self.n_unseen, len(self.neighbours)

    @property
    def ceiling(self) -> float:
        return float(self.costs.max(initial=0, where=np.isfinite(self.costs)))

    @property
    def structure(self) -> NeighbourGraph:
        return NeighbourGraph(self.neighbours, self.costs, self.size)

    def columns(self, indices: Indices) -> Floats:
        columns = np.full((len(indices), self.size), np.inf)
        cells = np.arange(len(indices))[:, None], self.neighbours[indices]
        np.minimum.at(columns, cells, self.costs[indices])
        return columns

    def between(self, model: Indices, data: Indices) -> Floats:
        entries = np.full((len(model), len(data)), np.inf)
        for neighbours, costs in zip(self.neighbours[data].T, self.costs[data].T, strict=True):
            np.minimum(entries, costs, out=entries, where=model[:, None] == neighbours)
        return entries

    def nearest(self, k: int, runner: Runner) -> "NeighbourCost":
        slots = np.pad(1 + cheapest(self.costs[:, 1:], k - 1), [(0, 0), (1, 0)])
        cells = np.arange(self.n_columns)[:, None], slots
        return replace(self, neighbours=self.neighbours[cells], costs=self.costs[cells])


def sampled_moves(cost: Cost) -> Floats:
    """Return the costs of moves into a few evenly spread indices: a row each, without staying in place."""
    count = min(cost.size, 64, max(_ENTRIES_PER_BATCH // 2 // cost.size, 3))
    indices = np.linspace(0, cost.size - 1, count).astype(np.int32)
    if isinstance(graph := cost.structure, NeighbourGraph):
        return graph.costs[indices, 1:]
    return np.reshape(cost.columns(indices)[np.arange(cost.size) != indices[:, None]], (count, -1))


def in_batches(cost: Cost, start: int, stop: int) -> list[Indices]:
    """Divide a range of data indices into batches whose columns take little memory."""
    count = 1 + (stop - start) * cost.size // _ENTRIES_PER_BATCH
    return np.array_split(np.arange(start, stop, dtype=np.int32), count)


def spare_rows(table: pd.DataFrame, is_kept: Array) -> pd.DataFrame:
    """Return a new table, made from the values of the kept rows alone.

    A selection would still hold the other rows' labels and text, as categories or as the levels of an index.
    """
    rows = table[is_kept]
    cells = rows.set_axis(range(rows.shape[1]), axis=1)
    cells = cells.astype({number: object for number, dtype in cells.dtypes.items() if dtype == "category"})
    index, columns = (plain(labels).rename(labels.name) for labels in (rows.index, rows.columns))
    return cells.set_axis(index).set_axis(columns, axis=1).copy()


def without_people(table: pd.DataFrame, samples: pd.Index) -> pd.DataFrame:
    """Return a table's `spare_rows` without those of `samples`, or no rows if it is a table of people.

    A table that lists the samples may list other people too. Numbered labels share their numbers with some
    samples by chance, so a table that is keyed by numbers counts as one of people only if it lists over half
    of the samples.
    """
    is_sample = locate(table.index, samples) >= 0
    is_numbered = as_numbers(table.index[is_sample]).notna().all()
    is_of_people = is_sample.sum() > (len(samples) / 2 if is_numbered else 0)
    return spare_rows(table, ~is_sample & (not is_of_people))


def cheapest(costs: Floats, k: int) -> Array:
    """Return the positions of each row's `k` least costs, in rising order."""
    least = np.argpartition(costs, k, axis=1)[:, :k] if k < costs.shape[1] else np.indices(costs.shape)[1]
    order = np.argsort(np.take_along_axis(costs, least, axis=1), axis=1, kind="stable")
    return np.take_along_axis(least, order, axis=1)


def identity(size: int) -> NeighbourCost:
    """Return the cost that allows no move."""
    neighbours = np.arange(size, dtype=np.int32)[:, None]
    return NeighbourCost(neighbours, np.zeros((size, 1)), "identity: no mass moves")
