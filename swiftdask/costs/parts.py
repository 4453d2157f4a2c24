"""The cost of a stacked mode, whose parts each have a cost and a ρ of their own, and exchange no mass."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd

from swiftdask.costs.base import Cost, Knowledge, NeighbourCost, identity
from swiftdask.costs.derived import RepricedCost, with_unknown
from swiftdask.costs.recipe import Recipe, TensorMode, naming_errors
from swiftdask.costs.structure import Form, NeighbourGraph, Repricing, Structure
from swiftdask.native.arrays import Array, Floats, Indices
from swiftdask.runners.base import Runner
from swiftdask.tensor.parts import SEPARATOR, part_numbers


@dataclass(frozen=True, eq=False)
class Parts(Structure):
    """Blocks along the diagonal, each with a structure of its own. Every move between two parts is forbidden.

    Attributes
    ----------
    costs, rhos
        Each part's cost, and its ρ, which stands in for the mode's.
    model_starts
        Part p has the model indices from ``model_starts[p]`` up to ``model_starts[p + 1]``.
    part_of, index_in_part
        For each data index, its part, and its column of that part's cost. Unseen labels may come after all
        the others, so a part's data indices need not be consecutive.
    """

    costs: tuple[Cost, ...]
    rhos: tuple[float, ...]
    model_starts: Array
    part_of: Indices
    index_in_part: Indices

    @property
    def shape(self) -> tuple[int, int]:
        """The numbers of model indices and of data indices."""
        return int(self.model_starts[-1]), len(self.part_of)

    @property
    def forbids_moves(self) -> bool:
        return True

    @property
    def form(self) -> Form:
        return Form.of_parts((cost.size, cost.structure.form) for cost in self.costs)

    def repriced(self, price: Repricing) -> "Parts":
        costs = (
            _RepricedPart(cost, cost.description, price, np.flatnonzero(self.part_of == part))
            for part, cost in enumerate(self.costs)
        )
        return replace(self, costs=tuple(costs))

    def with_unknown(self, far: float) -> "Parts":
        """Add a part for the unknown index, as `NeighbourGraph.with_unknown` adds a model index for it.

        The part's last row of the factor must be the sum of the model's rows. Its earlier rows stand for
        unseen labels, and no move reaches them.
        """
        unseen = max(len(self.part_of) - int(self.model_starts[-1]), 0)
        graph = NeighbourGraph(np.full((1, 1), unseen, np.int32), np.zeros((1, 1)), unseen + 1)
        return Parts(
            (*self.costs, NeighbourCost.on(graph, "unknown labels")),
            (*self.rhos, self.rhos[-1]),
            np.append(self.model_starts, self.model_starts[-1] + graph.size),
            np.append(self.part_of, np.int32(len(self.costs))),
            np.append(self.index_in_part, np.int32(0)),
        )


@dataclass(frozen=True, eq=False, repr=False)
class PartsCost(Cost):
    """The cost of a stacked mode.

    Attributes
    ----------
    parts
        Each part's cost by its name, in order. None of them need be square.
    rhos
        Each part's ρ.
    part_of
        The part of each data index. A part's indices are its cost's columns, in their order.
    """

    parts: dict[str, Cost]
    rhos: tuple[float, ...]
    part_of: Indices

    def __post_init__(self) -> None:
        # Kernels follow these indices without checking them, and a cost may come from a file.
        counts = np.bincount(self.part_of, minlength=len(self.parts)).tolist()
        if counts != [cost.n_columns for cost in self.parts.values()] or len(self.rhos) != len(self.parts):
            raise ValueError(
                "The cost of a stacked mode needs a ρ for each part, and a column for each index."
            )

    @classmethod
    def of(cls, parts: Mapping[str, Cost], rhos: Sequence[float] | None = None) -> Self:
        """Lay costs side by side, by default each with the ρ that it proposes."""
        costs = parts.values()
        part_of = np.repeat(np.arange(len(parts), dtype=np.int32), [cost.n_columns for cost in costs])
        chosen = [cost.proposed_rho for cost in costs] if rhos is None else rhos
        return cls(dict(parts), tuple(map(float, chosen)), part_of)

    @property
    def description(self) -> str:  # type: ignore[override]
        """What each part's cost is."""
        return "; ".join(f"{name}: {cost.description}" for name, cost in self.parts.items())

    @property
    def shape(self) -> tuple[int, int]:
        return self.structure.shape

    @property
    def ceiling(self) -> float:
        return max(cost.ceiling for cost in self.parts.values())

    @property
    def proposed_rho(self) -> float:
        """The highest of the parts' ρ. Solvers take each part's own from the structure."""
        return max(self.rhos)

    @cached_property
    def structure(self) -> Parts:
        costs = tuple(self.parts.values())
        index_in_part = pd.Series(self.part_of).groupby(self.part_of).cumcount().to_numpy().astype(np.int32)
        starts = np.cumsum([0, *(cost.size for cost in costs)])
        return Parts(costs, self.rhos, starts, self.part_of, index_in_part)

    @property
    def knowledge(self) -> Knowledge:
        return _PartsKnowledge(self)

    def columns(self, indices: Indices) -> Floats:
        columns = np.full((len(indices), self.size), np.inf)
        for cost, start, chosen, own in self._by_part(indices):
            columns[chosen, start : start + cost.size] = cost.columns(own)
        return columns

    def between(self, model: Indices, data: Indices) -> Floats:
        entries = np.full((len(model), len(data)), np.inf)
        for cost, start, chosen, own in self._by_part(data):
            if len(rows := np.flatnonzero((model >= start) & (model < start + cost.size))):
                entries[np.ix_(rows, chosen)] = cost.between(model[rows] - start, own)
        return entries

    def nearest(self, k: int, runner: Runner) -> NeighbourCost:
        neighbours = np.repeat(np.arange(self.size, dtype=np.int32)[:, None], k, axis=1)
        costs = np.full(neighbours.shape, np.inf)
        for cost, start, chosen, _ in self._by_part(np.arange(self.size, dtype=np.int32)):
            graph = cost.nearest(min(k, cost.size), runner)
            width = graph.costs.shape[1]
            neighbours[chosen, :width], costs[chosen, :width] = start + graph.neighbours, graph.costs
        return NeighbourCost(neighbours, costs, self.description)

    def _by_part(self, data: Indices) -> Iterator[tuple[Cost, int, Array, Indices]]:
        """Yield each part's cost, its first model index, which of `data` are in it, and their columns."""
        parts = self.structure
        for part, cost in enumerate(parts.costs):
            if len(chosen := np.flatnonzero(parts.part_of[data] == part)):
                yield cost, int(parts.model_starts[part]), chosen, parts.index_in_part[data[chosen]]


def costs_by_name(costs: Sequence[Cost | None], modes: Sequence[str]) -> dict[str, Cost]:
    """Return the cost of each mode that has one by its name, with the parts in a stacked mode's place."""
    named: dict[str, Cost] = {}
    for mode, cost in zip(modes, costs, strict=True):
        named |= cost.parts if isinstance(cost, PartsCost) else {mode: cost} if cost else {}
    return named


@dataclass(frozen=True, eq=False)
class _PartsKnowledge(Knowledge):
    """Passes questions about labels such as ``drug:aspirin`` on to their parts' costs."""

    cost: PartsCost

    def _priced(self, unseen: pd.Index) -> tuple[Cost, Floats]:
        parts, quality = dict(self.cost.parts), np.zeros(len(unseen))
        numbers = part_numbers(unseen, list(parts))
        for number, name in enumerate(parts):
            if (is_own := numbers == number).any():
                labels = unseen[is_own].astype("str").str.removeprefix(name + SEPARATOR)
                parts[name], quality[is_own] = parts[name].knowledge.priced(labels)
        part_of = np.append(self.cost.part_of, numbers[quality > 0].astype(np.int32))
        return replace(self.cost, parts=parts, part_of=part_of), quality

    def _without(self, labels: pd.Index) -> Cost:
        parts = {name: cost.knowledge.without(labels) for name, cost in self.cost.parts.items()}
        return replace(self.cost, parts=parts)


@dataclass(frozen=True, eq=False, repr=False)
class _RepricedPart(RepricedCost):
    """One part of a repriced cost, whose columns are the whole cost's `data` indices."""

    price: Repricing
    data: Array

    @property
    def ceiling(self) -> float:
        return float(self.price(np.full((len(self.data), 1), self.inner.ceiling), self.data).max(initial=0))

    def _repriced(self, costs: Floats, data: Array) -> Floats:
        return self.price(costs, self.data[data])


@with_unknown.register
def _(cost: PartsCost, far: float) -> Cost:
    parts = cost.structure.with_unknown(far)
    return PartsCost(cost.parts | {SEPARATOR: parts.costs[-1]}, parts.rhos, parts.part_of)


@dataclass(frozen=True, eq=False)
class ByPart(Recipe):
    """A recipe for each part of a stacked mode, by name. A part with None moves no mass."""

    recipes: dict[str, Recipe | None]

    @property
    def is_outside(self) -> bool:
        return any(recipe.is_outside for recipe in self.recipes.values() if recipe)

    def form(self, mode: TensorMode) -> Form:
        forms = []
        for name, recipe in self.recipes.items():
            with naming_errors(name, "part"):
                part = mode.part(name)
                forms.append((part.size, recipe.form(part) if recipe else Form("graph", 1)))
        return Form.of_parts(forms)

    def build(self, mode: TensorMode) -> PartsCost:
        costs = {}
        for name, recipe in self.recipes.items():
            with naming_errors(name, "part"):
                part = mode.part(name)
                # Nothing can be learnt of a part that has no entries, though the others have.
                is_built = recipe is not None and (recipe.is_outside or part.tensor.nnz > 0)
                costs[name] = recipe.build(part) if recipe and is_built else identity(part.size)
        return PartsCost.of(costs)
