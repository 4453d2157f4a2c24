"""Costs made from another cost: scaled, cut to a graph, or given columns for labels that the model lacks."""

from abc import abstractmethod
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd

from swiftdask.costs.base import Categories, Cost, Form, Groups, NeighbourCost, cheapest, in_parts
from swiftdask.native.arrays import Array, Floats, Indices
from swiftdask.runners.base import Runner


@dataclass(frozen=True, eq=False, repr=False)
class DerivedCost(Cost):
    """A cost that answers as `inner` does, wherever a subclass does not say otherwise."""

    inner: Cost
    description: str

    size = property(lambda self: self.inner.size)
    n_columns = property(lambda self: self.inner.n_columns)
    ceiling = property(lambda self: self.inner.ceiling)
    proposed_rho = property(lambda self: self.inner.proposed_rho)
    form = property(lambda self: self.inner.form)
    graph = property(lambda self: self.inner.graph)
    is_ordered = property(lambda self: self.inner.is_ordered)
    places = property(lambda self: self.inner.places)

    def categories(self) -> list[Categories]:
        return self.inner.categories()

    def columns(self, indices: Indices) -> Floats:
        return self.inner.columns(indices)

    def between(self, model: Indices, data: Indices) -> Floats:
        return self.inner.between(model, data)

    def groups(self) -> Groups | None:
        return self.inner.groups()

    def nearest(self, k: int, runner: Runner) -> NeighbourCost:
        return self.inner.nearest(k, runner)

    def without(self, labels: pd.Index) -> Cost:
        return replace(self, inner=self.inner.without(labels))


class RepricedCost(DerivedCost):
    """A rising function of another cost. It may differ between data indices, but not within a group."""

    @abstractmethod
    def _repriced(self, costs: Floats, data: Array) -> Floats:
        """Return the new prices of moves into the `data` indices, which have a row of `costs` each."""

    @property
    def graph(self) -> NeighbourCost | None:
        return self.inner.graph and self._repriced_graph(self.inner.graph)

    def columns(self, indices: Indices) -> Floats:
        return self._repriced(self.inner.columns(indices), indices)

    def between(self, model: Indices, data: Indices) -> Floats:
        return self._repriced(self.inner.between(model, data).T, data).T

    def groups(self) -> Groups | None:
        if (groups := self.inner.groups()) is None:
            return None
        members, columns = np.zeros(max(groups.count, groups.of.max() + 1), np.int32), groups.columns
        members[groups.of] = np.arange(len(groups.of))
        return groups._replace(
            columns=lambda chosen: self._repriced(columns(chosen), members[chosen]),
            heights=None if groups.heights is None else self._repriced(groups.heights[None], members[:1])[0],
        )

    def nearest(self, k: int, runner: Runner) -> NeighbourCost:
        return self._repriced_graph(self.inner.nearest(k, runner))

    def _repriced_graph(self, graph: NeighbourCost) -> NeighbourCost:
        costs = self._repriced(graph.costs, np.arange(graph.n_columns))
        return replace(graph, costs=np.where(np.isinf(graph.costs), np.inf, costs))


@dataclass(frozen=True, eq=False, repr=False)
class ScaledCost(RepricedCost):
    """Another cost, divided by `strength`."""

    strength: float

    @property
    def ceiling(self) -> float:
        return self.inner.ceiling / self.strength

    @cached_property
    def graph(self) -> NeighbourCost | None:
        return super().graph

    def extended(self, unseen: pd.Index) -> tuple[Cost, Array]:
        inner, is_priced = self.inner.extended(unseen)
        return replace(self, inner=inner), is_priced

    def _repriced(self, costs: Floats, data: Array) -> Floats:
        return costs / self.strength


@dataclass(frozen=True, eq=False, repr=False)
class PrunedCost(DerivedCost):
    """The `moves` that are left of another cost, which still finds the neighbours of unseen labels."""

    moves: NeighbourCost

    @property
    def form(self) -> Form:
        return self.moves.form

    @property
    def graph(self) -> NeighbourCost:
        return self.moves

    def columns(self, indices: Indices) -> Floats:
        return self.moves.columns(indices)

    def between(self, model: Indices, data: Indices) -> Floats:
        return self.moves.between(model, data)

    def groups(self) -> None:
        return None

    def nearest(self, k: int, runner: Runner) -> NeighbourCost:
        return self.moves.nearest(k, runner)

    def extended(self, unseen: pd.Index) -> tuple[Cost, Array]:
        full, is_priced = self.inner.extended(unseen)
        neighbours, costs = [self.moves.neighbours], [self.moves.costs]
        for indices in in_parts(full, full.size, full.n_columns):
            columns = full.columns(indices)
            best = cheapest(columns, self.moves.form.reach).astype(np.int32)
            costs.append(np.take_along_axis(columns, best, axis=1))
            neighbours.append(np.where(np.isinf(costs[-1]), best[:, :1], best))
        moves = NeighbourCost(np.vstack(neighbours), np.vstack(costs), self.description, int(is_priced.sum()))
        return replace(self, inner=full, moves=moves), is_priced


@dataclass(frozen=True, eq=False, repr=False)
class RectangularCost(DerivedCost):
    """The first `length` rows of a square cost, and its `chosen` columns."""

    length: int
    chosen: Indices

    @property
    def size(self) -> int:
        return self.length

    @property
    def n_columns(self) -> int:
        return len(self.chosen)

    @property
    def form(self) -> Form:
        return self.inner.form._replace(reach=self.length)

    def columns(self, indices: Indices) -> Floats:
        return self.inner.columns(self.chosen[indices])[:, : self.length]

    def between(self, model: Indices, data: Indices) -> Floats:
        return self.inner.between(model, self.chosen[data])

    def groups(self) -> Groups | None:
        groups = self.inner.groups()
        return groups and groups._replace(of=groups.of[self.chosen])


@dataclass(frozen=True, eq=False, repr=False)
class _UnknownCost(DerivedCost):
    """A cost with one more data index, which is equally `far` from every model index."""

    far: float

    @property
    def n_columns(self) -> int:
        return self.inner.n_columns + 1

    def columns(self, indices: Indices) -> Floats:
        columns = self.inner.columns(indices % self.inner.n_columns)
        columns[indices == self.inner.n_columns] = self.far
        return columns

    def between(self, model: Indices, data: Indices) -> Floats:
        costs = self.inner.between(model, data % self.inner.n_columns)
        return np.where(data == self.inner.n_columns, self.far, costs)

    def groups(self) -> Groups | None:
        if (groups := self.inner.groups()) is None:
            return None
        if groups.parents is not None:
            return groups._replace(of=np.append(groups.of, np.int32(0)))
        new, columns = groups.count, groups.columns
        return groups._replace(
            of=np.append(groups.of, np.int32(new)),
            columns=lambda chosen: np.where(chosen[:, None] == new, self.far, columns(chosen % new)),
        )


def with_unknown(cost: Cost, far: float) -> Cost:
    """Return `cost` with a last data index for labels of which nothing is known, equally `far` from all.

    A graph cannot reach every label from there. It gets a model index of its own instead, which is to hold
    the sum of the others.
    """
    if (graph := cost.graph) is None:
        return _UnknownCost(cost, cost.description, far)
    width = graph.form.reach
    neighbours = np.vstack([graph.neighbours, np.full(width, graph.n_columns, np.int32)])
    return NeighbourCost(neighbours, np.vstack([graph.costs, [0, *[np.inf] * (width - 1)]]), cost.description)
