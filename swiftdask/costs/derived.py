"""Costs made from another cost: scaled, cut to a graph, or given columns for labels that the model lacks."""

from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, singledispatch

import numpy as np

from swiftdask.costs.base import Cost, Knowledge, NeighbourCost, cheapest, in_batches
from swiftdask.costs.structure import NeighbourGraph, Structure
from swiftdask.native.arrays import Array, Floats, Indices
from swiftdask.runners.base import Runner


@dataclass(frozen=True, eq=False, repr=False)
class DerivedCost(Cost):
    """A cost that delegates to `inner`, except where a subclass overrides it."""

    inner: Cost
    description: str

    @property
    def shape(self) -> tuple[int, int]:
        return self.inner.shape

    @property
    def ceiling(self) -> float:
        return self.inner.ceiling

    @property
    def proposed_rho(self) -> float:
        return self.inner.proposed_rho

    @property
    def structure(self) -> Structure:
        return self.inner.structure

    @property
    def knowledge(self) -> Knowledge:
        return self.inner.knowledge.through(self.around)

    def columns(self, indices: Indices) -> Floats:
        return self.inner.columns(indices)

    def between(self, model: Indices, data: Indices) -> Floats:
        return self.inner.between(model, data)

    def nearest(self, k: int, runner: Runner) -> NeighbourCost:
        return self.inner.nearest(k, runner)

    def around(self, inner: Cost) -> Cost:
        """Return this wrapper around a changed inner cost, which may have more columns, for unseen labels."""
        return replace(self, inner=inner)


class RepricedCost(DerivedCost):
    """A nondecreasing function of another cost. It may vary by data index, but not within a group."""

    @abstractmethod
    def _repriced(self, costs: Floats, data: Array) -> Floats:
        """Return the new prices of moves into the `data` indices, which have a row of `costs` each."""

    @cached_property
    def structure(self) -> Structure:
        return self.inner.structure.repriced(self._repriced)

    def columns(self, indices: Indices) -> Floats:
        return self._repriced(self.inner.columns(indices), indices)

    def between(self, model: Indices, data: Indices) -> Floats:
        return self.moves_from(model)(data)

    def moves_from(self, model: Indices) -> Callable[[Indices], Floats]:
        inner = self.inner.moves_from(model)
        return lambda data: self._repriced(inner(data).T, data).T

    def nearest(self, k: int, runner: Runner) -> NeighbourCost:
        found = self.inner.nearest(k, runner)
        return NeighbourCost.on(found.structure.repriced(self._repriced), found.description)


@dataclass(frozen=True, eq=False, repr=False)
class ScaledCost(RepricedCost):
    """Another cost, divided by `strength`."""

    strength: float

    @property
    def ceiling(self) -> float:
        return self.inner.ceiling / self.strength

    def _repriced(self, costs: Floats, data: Array) -> Floats:
        return costs / self.strength


@dataclass(frozen=True, eq=False, repr=False)
class PrunedCost(DerivedCost):
    """Another cost cut down to a graph of `moves`. The full cost still finds unseen labels' neighbours."""

    moves: NeighbourCost

    @property
    def structure(self) -> NeighbourGraph:
        return self.moves.structure

    def columns(self, indices: Indices) -> Floats:
        return self.moves.columns(indices)

    def between(self, model: Indices, data: Indices) -> Floats:
        return self.moves.between(model, data)

    def nearest(self, k: int, runner: Runner) -> NeighbourCost:
        return self.moves.nearest(k, runner)

    def around(self, inner: Cost) -> Cost:
        if inner.shape == self.shape:
            return replace(self, inner=inner)
        neighbours, costs = [self.moves.neighbours], [self.moves.costs]
        for indices in in_batches(inner, self.n_columns, inner.n_columns):
            columns = inner.columns(indices)
            best = cheapest(columns, self.structure.reach).astype(np.int32)
            costs.append(np.take_along_axis(columns, best, axis=1))
            neighbours.append(np.where(np.isinf(costs[-1]), best[:, :1], best))
        graph = NeighbourGraph(np.vstack(neighbours), np.vstack(costs), self.size)
        return replace(self, inner=inner, moves=NeighbourCost.on(graph, self.description))


@dataclass(frozen=True, eq=False, repr=False)
class RectangularCost(DerivedCost):
    """The first `length` rows of a square cost, and its `chosen` columns."""

    length: int
    chosen: Indices

    @property
    def shape(self) -> tuple[int, int]:
        return self.length, len(self.chosen)

    @cached_property
    def structure(self) -> Structure:
        return self.inner.structure.cut(self.length, self.chosen)

    def columns(self, indices: Indices) -> Floats:
        return self.inner.columns(self.chosen[indices])[:, : self.length]

    def between(self, model: Indices, data: Indices) -> Floats:
        return self.moves_from(model)(data)

    def moves_from(self, model: Indices) -> Callable[[Indices], Floats]:
        inner = self.inner.moves_from(model)
        return lambda data: inner(self.chosen[data])


@dataclass(frozen=True, eq=False, repr=False)
class _WithUnknown(DerivedCost):
    """A cost with one more data index, which is equally `far` from every model index."""

    far: float

    @property
    def shape(self) -> tuple[int, int]:
        return self.inner.size, self.inner.n_columns + 1

    @cached_property
    def structure(self) -> Structure:
        return self.inner.structure.with_unknown(self.far)

    def columns(self, indices: Indices) -> Floats:
        columns = self.inner.columns(indices % self.inner.n_columns)
        columns[indices == self.inner.n_columns] = self.far
        return columns

    def between(self, model: Indices, data: Indices) -> Floats:
        return self.moves_from(model)(data)

    def moves_from(self, model: Indices) -> Callable[[Indices], Floats]:
        inner, unknown = self.inner.moves_from(model), self.inner.n_columns
        return lambda data: np.where(data == unknown, self.far, inner(data % unknown))


@singledispatch
def with_unknown(cost: Cost, far: float) -> Cost:
    """Return `cost` with a last data index for labels of which nothing is known, equally `far` from all.

    A graph cannot reach every label from there. That index gets a model index of its own instead, whose row
    of the factor must be the sum of the other rows.
    """
    if isinstance(graph := cost.structure, NeighbourGraph):
        return NeighbourCost.on(graph.with_unknown(far), cost.description)
    return _WithUnknown(cost, cost.description, far)
