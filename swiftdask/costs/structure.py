"""The structures that a cost matrix can have. A structure's type decides how fibres are solved.

Each structure also says what becomes of it when the cost is repriced, cut or given one more column. So a cost
that wraps another needs to know none of the types.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple, TypeAlias

import numpy as np

from swiftdask.native.arrays import Array, Floats, Indices

Repricing: TypeAlias = Callable[[Floats, Array], Floats]
"""Given some data indices with a row of costs each, as ``(costs, indices)``, returns their new costs."""


class Form(NamedTuple):
    """The outline of a structure, which a recipe gives before it builds its cost, for planning a fit.

    Attributes
    ----------
    kind
        A stored ``"matrix"``, a ``"formula"`` that makes columns when they are needed, ``"groups"`` of
        indices, a ``"graph"``, a ``"band"``, or the ``"parts"`` of a stacked mode.
    reach
        The number of model indices that a data index can exchange mass with.
    is_searched
        Whether finding the cost's neighbour graph takes a search among vectors gathered from the data.
    n_groups
        For groups, how many there are. A tree counts as one.
    parts
        For parts, each one's number of model indices and its form.
    source_bytes
        The size of the vectors from which the costs are computed, where that matters.
    """

    kind: Literal["matrix", "formula", "groups", "graph", "band", "parts"]
    reach: int
    is_searched: bool = False
    n_groups: int = 1
    parts: "tuple[tuple[int, Form], ...]" = ()
    source_bytes: int = 0

    @classmethod
    def of_parts(cls, parts: "Iterable[tuple[int, Form]]") -> "Form":
        """Return the form of a stacked mode, given each part's number of model indices and its form."""
        listed = tuple(parts)
        return cls("parts", max(form.reach for _, form in listed), parts=listed)


class Structure(ABC):
    """What a solver may assume about a cost matrix."""

    @property
    def forbids_moves(self) -> bool:
        """Whether some costs are infinite."""
        return False

    @property
    @abstractmethod
    def form(self) -> Form:
        """The outline of this structure."""

    @property
    def reach(self) -> int:
        """The number of model indices that a data index can exchange mass with."""
        return self.form.reach

    @abstractmethod
    def repriced(self, price: Repricing) -> "Structure":
        """Return the structure after a nondecreasing map of the costs, which must not vary within a group."""

    def cut(self, size: int, data: Indices) -> "Structure":
        """Return the structure of the first `size` rows of the matrix, and of its `data` columns."""
        return Whole((size, len(data)))

    @abstractmethod
    def with_unknown(self, far: float) -> "Structure":
        """Return the structure with a last data index that is equally `far` from every model index."""


@dataclass(frozen=True, eq=False)
class Whole(Structure):
    """No structure: a solver reads whole columns. They are computed unless the matrix `is_stored`."""

    shape: tuple[int, int]
    is_stored: bool = False

    @property
    def form(self) -> Form:
        return Form("matrix" if self.is_stored else "formula", self.shape[0])

    def repriced(self, price: Repricing) -> "Whole":
        return self

    def with_unknown(self, far: float) -> "Whole":
        return replace(self, shape=(self.shape[0], self.shape[1] + 1))


@dataclass(frozen=True, eq=False)
class Groups(Structure):
    """Indices that a cost treats alike. Staying in place is free, and a move's cost depends on the groups.

    Attributes
    ----------
    of_model, of_data
        The group of each model index, which is below `count`, and that of each data index.
    homes
        For each data index, the model index at which it stays in place, or -1 for an unseen label. The two
        are in one group.
    count
        The number of groups on the model's side. Some may have no index.
    columns
        Given some groups of data indices, returns the (groups, `count`) costs of moves into them.
    parents, heights
        None, unless the groups are the nodes of a tree. Node 0 is then the root, and every other node comes
        after its parent. A move costs the height of the lowest node above both of its indices, and no node
        is higher than its parent.
    """

    of_model: Indices
    of_data: Indices
    homes: Indices
    count: int
    columns: Callable[[Indices], Floats]
    parents: Indices | None = None
    heights: Floats | None = None

    @classmethod
    def square(
        cls,
        of: Indices,
        count: int,
        columns: Callable[[Indices], Floats],
        parents: Indices | None = None,
        heights: Floats | None = None,
    ) -> "Groups":
        """Return the groups of a cost whose data indices are the model's."""
        return cls(of, of, np.arange(len(of), dtype=np.int32), count, columns, parents, heights)

    @property
    def shape(self) -> tuple[int, int]:
        """The numbers of model indices and of data indices."""
        return len(self.of_model), len(self.of_data)

    @property
    def form(self) -> Form:
        return Form("groups", len(self.of_model), n_groups=self.count if self.parents is None else 1)

    def repriced(self, price: Repricing) -> "Groups":
        examples = np.zeros(max(self.count, self.of_data.max() + 1), np.int32)  # A data index of each group.
        examples[self.of_data] = np.arange(len(self.of_data))
        return replace(
            self,
            columns=lambda groups: price(self.columns(groups), examples[groups]),
            heights=None if self.heights is None else price(self.heights[None], examples[:1])[0],
        )

    def cut(self, size: int, data: Indices) -> "Groups":
        homes = np.where(self.homes[data] < size, self.homes[data], np.int32(-1))
        return replace(self, of_model=self.of_model[:size], of_data=self.of_data[data], homes=homes)

    def with_unknown(self, far: float) -> "Groups":
        homes = np.append(self.homes, np.int32(-1))
        if self.parents is not None:
            return replace(self, of_data=np.append(self.of_data, np.int32(0)), homes=homes)
        new = max(self.count, int(self.of_data.max()) + 1)
        return replace(
            self,
            of_data=np.append(self.of_data, np.int32(new)),
            homes=homes,
            columns=lambda groups: np.where(groups[:, None] == new, far, self.columns(groups % new)),
        )


@dataclass(frozen=True, eq=False)
class NeighbourGraph(Structure):
    """The few moves that are allowed. Every other move has an infinite cost.

    Attributes
    ----------
    neighbours
        (data indices, k). The model indices that each data index can reach: its own first, or for an unseen
        label its nearest.
    costs
        (data indices, k). The cost of each of those moves. A spare slot repeats the first, at infinite cost.
    size
        The number of model indices.
    """

    neighbours: Indices
    costs: Floats
    size: int

    @property
    def shape(self) -> tuple[int, int]:
        """The numbers of model indices and of data indices."""
        return self.size, len(self.neighbours)

    @property
    def forbids_moves(self) -> bool:
        return True

    @property
    def form(self) -> Form:
        return Form("graph", int(self.neighbours.shape[1]))

    def repriced(self, price: Repricing) -> "NeighbourGraph":
        costs = price(self.costs, np.arange(len(self.costs)))
        return replace(self, costs=np.where(np.isinf(self.costs), np.inf, costs))

    def with_unknown(self, far: float) -> "NeighbourGraph":
        """Add a data index for unknown labels, and a model index that only it reaches.

        A few moves cannot reach all the labels, so that index's row of the factor must be the sum of the
        model's rows. Unseen labels get model indices before it, which no move reaches.
        """
        count, width = self.neighbours.shape
        neighbours = np.vstack([self.neighbours, np.full(width, count, np.int32)])
        return NeighbourGraph(neighbours, np.vstack([self.costs, [0, *[np.inf] * (width - 1)]]), count + 1)


@dataclass(frozen=True, eq=False)
class Band(Structure):
    """Indices along a line or round a cycle, where every move beyond a short distance costs the same.

    Data index j costs ``costs[j, t]`` from the model index ``order[(starts[j] + t) % size]``, and `far` from
    every other.

    Attributes
    ----------
    order
        The model's indices, in their order along the line.
    starts
        For each data index, the position in `order` at which its band starts.
    costs
        (data indices, width), where the width is at most the size. No cost is above `far`.
    """

    order: Indices
    starts: Indices
    costs: Floats
    far: float

    @property
    def shape(self) -> tuple[int, int]:
        """The numbers of model indices and of data indices."""
        return len(self.order), len(self.starts)

    @property
    def form(self) -> Form:
        return Form("band", int(self.costs.shape[1]))

    def repriced(self, price: Repricing) -> "Band":
        far = float(price(np.full((1, 1), self.far), np.zeros(1, np.int32))[0, 0])
        return replace(self, costs=price(self.costs, np.arange(len(self.costs))), far=far)

    def cut(self, size: int, data: Indices) -> "Band":
        is_kept, starts = self.order < size, self.starts[data]
        in_band = is_kept[(starts[:, None] + np.arange(self.costs.shape[1])) % len(is_kept)]
        counts = in_band.sum(axis=1)
        costs = np.full((len(data), max(counts.max(), 1)), self.far)
        costs[np.arange(costs.shape[1]) < counts[:, None]] = self.costs[data][in_band]
        kept_before = np.cumsum(is_kept, dtype=np.int32) - is_kept
        return Band(self.order[is_kept], kept_before[starts] % size, costs, self.far)

    def with_unknown(self, far: float) -> Structure:
        if far != self.far:
            return Whole(self.shape).with_unknown(far)
        costs = np.pad(self.costs, [(0, 1), (0, 0)], constant_values=far)
        return replace(self, starts=np.append(self.starts, np.int32(0)), costs=costs)
