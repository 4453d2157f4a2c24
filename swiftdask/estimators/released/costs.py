"""The rules by which formats 1 to 3 made their costs.

A recipe of those formats is loaded as a subclass of the present one, which keeps its earlier rule. It then
prices unseen labels, and is built again, as it was when it was saved.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd

from swiftdask.costs import marginals, shaping
from swiftdask.costs.base import Cost, DenseCost, NeighbourCost, cheapest, in_batches
from swiftdask.costs.catalogue import Neighbours, Scaled, as_recipe
from swiftdask.costs.derived import DerivedCost
from swiftdask.costs.features import Features, Haversine
from swiftdask.costs.hierarchy import Hierarchy
from swiftdask.costs.labelled import LabelRecipe
from swiftdask.costs.learned import BeyondChance, Cosine
from swiftdask.costs.lines import Cycle, Line
from swiftdask.costs.names import Names, spelt
from swiftdask.costs.recipe import LONGEST_DENSE, NEIGHBOURS, Recipe, TensorMode
from swiftdask.costs.resolve import entries_by_name
from swiftdask.costs.sets import Sets
from swiftdask.costs.spelling import SpellingCost
from swiftdask.costs.structure import Form
from swiftdask.native.arrays import Array, Floats, Indices

_COORDINATES = (
    r"(?i)(?:^|[\W_])lat(?:itude)?(?:$|[\W_])",
    r"(?i)(?:^|[\W_])(?:lon|lng|long|longitude)(?:$|[\W_])",
)
_CHANCE_COST, _LONGEST_WHOLE, _BRIDGES = 10.0, 512, 32


@dataclass(frozen=True, eq=False)
class Chosen(Recipe):
    """The cost that a name resolved to for some labels. For other labels it resolves as in format 3."""

    name: str
    cost: Cost = field(repr=False)
    labels: pd.Index = field(repr=False)

    @property
    def is_outside(self) -> bool:
        return self._named.is_outside

    def build(self, mode: TensorMode) -> Cost:
        return self.cost if mode.labels.equals(self.labels) else self._named.build(mode)

    def form(self, mode: TensorMode) -> Form:
        return self.cost.structure.form if mode.size == self.cost.size else self._named.form(mode)

    @property
    def _named(self) -> Recipe:
        return as_recipe(_with_released_rule(self.name))


class ReleasedBeyondChance(BeyondChance):
    """The automatic cost of format 3: every move up to 512 indices, and each one's 16 nearest above."""

    def form(self, mode: TensorMode) -> Form:
        if mode.size <= _LONGEST_WHOLE:
            return Form("matrix", mode.size)
        return Form("graph", NEIGHBOURS, is_searched=mode.size > LONGEST_DENSE)

    def build(self, mode: TensorMode) -> Cost:
        return self._whole(mode) if mode.size <= _LONGEST_WHOLE else self.graph(mode, NEIGHBOURS)

    def graph(self, mode: TensorMode, k: int) -> NeighbourCost:
        if mode.size > LONGEST_DENSE:
            graph = Cosine().graph(mode, k)
            costs = _against_chance(mode, graph.costs, graph.neighbours)
            graph = replace(graph, costs=costs, description=f"{graph.description}, priced against chance")
        else:
            graph = self._whole(mode).nearest(k, mode.runner)
        is_kept = graph.costs < _CHANCE_COST
        neighbours = np.where(is_kept, graph.neighbours, graph.neighbours[:, :1])
        graph = replace(graph, neighbours=neighbours, costs=np.where(is_kept, graph.costs, np.inf))
        return graph.nearest(int(is_kept.sum(axis=1).max(initial=2)), mode.runner)

    def _whole(self, mode: TensorMode) -> DenseCost:
        whole = Cosine().build(mode)
        costs = _against_chance(mode, whole.to_dense(), np.arange(mode.size))
        return DenseCost(costs, f"{whole.description}, priced against chance")


def _against_chance(mode: TensorMode, distances: Floats, others: Array) -> Floats:
    n_samples = mode.tensor.shape[0]
    lengths = np.sqrt(marginals.holder_counts(mode.tensor, mode.number, mode.runner) / n_samples)
    by_chance = 1 - lengths[:, None] * lengths[others]
    ratios = np.minimum((distances + 1 / n_samples) / (by_chance + 1 / n_samples), 1)
    return np.where(others == np.arange(mode.size)[:, None], 0, _CHANCE_COST * ratios)


class _Released(LabelRecipe):
    """A recipe that retains all of its features, and measures them again to price unseen labels."""

    extend = LabelRecipe.extend
    retained = LabelRecipe.retained
    candidates = LabelRecipe.candidates

    @classmethod
    def from_stored(cls, **parts: Any) -> Self:
        """Rebuild a stored recipe. One that was stored without `shaped` gave plain distances."""
        return cls(**{"shaped": False} | parts)


class ReleasedFeatures(_Released, Features):
    """`Features`, whose fitted cost did not hold the mean of its vectors."""


class ReleasedLine(_Released, Line):
    """`Line`, which formats 1 and 2 did not shape."""


class ReleasedSets(_Released, Sets):
    """`Sets`, which formats 1 and 2 did not shape."""

    candidates = Sets.candidates


class ReleasedCycle(_Released, Cycle):
    """`Cycle`, which closed one step after its last label, even among weekdays or hours."""

    def with_known_period(self, mode: TensorMode) -> Cycle:
        return self


class ReleasedHaversine(_Released, Haversine):
    """`Haversine`, which took columns of unknown names latitude first, and 0, 0 for a place."""

    def coordinates(self, rows: pd.DataFrame) -> pd.DataFrame:
        found = [rows.columns[rows.columns.astype(str).str.contains(name)] for name in _COORDINATES]
        rows = rows[[names[0] for names in found]] if all(len(names) == 1 for names in found) else rows
        return super().coordinates(rows.set_axis(range(rows.shape[1]), axis=1))

    def without_placeholders(self, degrees: pd.DataFrame, known: pd.DataFrame | None) -> pd.DataFrame:
        return degrees


class ReleasedHierarchy(_Released, Hierarchy):
    """`Hierarchy`, in which a gap in a table moved the deeper levels up, and an empty step was a group."""

    candidates = Hierarchy.candidates

    def paths(self, cells: list[list[str]]) -> list[list[str | None]]:
        paths = super().paths(cells)
        if self.table is not None:
            return [[step for step in path if step] for path in paths]
        return [[step or "" for step in path] for path in paths]


class ReleasedNames(_Released, Names):
    """`Names`, which ignored every digit and sign, and compared all pairs of names to find their bridges."""

    def candidates(self, square: Cost, size: int, unseen: Indices) -> Indices:
        return np.arange(size, dtype=np.int32)

    def measure(self, features: pd.DataFrame, size: int, total: int) -> Cost:
        if self.model is not None:
            return super().measure(features, size, total)
        cost = SpellingCost.of(spelt(features, range(size)), is_bridged=False)
        cosines = (cost.with_unseen(spelt(features, range(size, total))) if total > size else cost).inner
        if not self.shaped:
            return cosines
        return shaping.as_spellings(BridgedCost(cosines, cosines.description, size, _BRIDGES))


@dataclass(frozen=True, eq=False, repr=False)
class BridgedCost(DerivedCost):
    """A cosine distance in which two labels are at least as alike as the product of their cosines to a third.

    In this way "Ondansetron (Zofran)" joins two names that are spelt differently. A label goes by way of its
    `count` nearest among the first `length`, and on to theirs. A neighbour graph keeps the direct distances.
    """

    length: int
    count: int

    def __reduce__(self) -> tuple[Any, ...]:
        # The cache of nearest labels is not sent, because arrays may reach a worker read-only.
        return BridgedCost, (self.inner, self.description, self.length, self.count)

    def columns(self, indices: Indices) -> Floats:
        return self._bridged(self.inner.columns(indices), np.arange(self.size), indices)

    def between(self, model: Indices, data: Indices) -> Floats:
        distinct, inverse = np.unique(model, return_inverse=True)
        return self._bridged(self.inner.between(distinct, data).T, distinct, data).T[inverse]

    def _bridged(self, direct: Floats, model: Array, data: Indices) -> Floats:
        """Return the (data, model) `direct` distances as bridges shorten them. `model` must be sorted."""
        bridges, there = self._near(data)
        ends, onward = self._near(bridges)
        positions = np.searchsorted(model, ends)
        is_asked = np.append(model, -1)[positions] == ends
        cells = positions + len(model) * np.arange(len(data))[:, None, None]
        distances, detours = direct.ravel(), 1 - (1 - there[..., None]) * (1 - onward)
        np.minimum.at(distances, cells[is_asked], detours[is_asked])
        return distances.reshape(direct.shape)

    def _near(self, labels: Array) -> tuple[Array, Floats]:
        """Return each label's nearest and the distances to them, which are found when first needed."""
        is_found, nearest, distances = self._found
        missing = np.unique(labels[~is_found[labels]])
        for part in in_batches(self, 0, len(missing)):
            # Two threads may find one label's at once. They write the same bytes.
            chosen, columns = missing[part], self.inner.columns(missing[part])[:, : self.length]
            nearest[chosen] = best = cheapest(columns, self.count)
            distances[chosen] = np.take_along_axis(columns, best, axis=1)
            is_found[chosen] = True
        return nearest[labels], distances[labels]

    @cached_property
    def _found(self) -> tuple[Array, Array, Floats]:
        shape = self.size, min(self.count, self.length)
        return np.zeros(self.size, bool), np.zeros(shape, np.int32), np.zeros(shape)


_SUBCLASSES: dict[type, type] = {
    BeyondChance: ReleasedBeyondChance,
    Features: ReleasedFeatures,
    Line: ReleasedLine,
    Sets: ReleasedSets,
    Cycle: ReleasedCycle,
    Haversine: ReleasedHaversine,
    Hierarchy: ReleasedHierarchy,
    Names: ReleasedNames,
}
_BY_NAME = {
    name: _SUBCLASSES[kind]
    for name, kind in [("auto", BeyondChance), ("names", Names), ("cycle", Cycle), ("hierarchy", Hierarchy)]
}

RELEASED: dict[str, type] = {present.__name__: released for present, released in _SUBCLASSES.items()} | {
    "Chosen": Chosen,
    "BridgedCost": BridgedCost,
}
"""The classes that only released files bring, by their stored names."""


def as_released(costs: Any, modes: Sequence[str] = ()) -> Any:
    """Return an estimator's `costs` with every name and recipe held to its rule in format 3.

    Without `modes`, those that a dict leaves out cannot be named, and so follow the present rule.
    """
    if isinstance(costs, list | tuple):
        return [_with_released_rule(entry) for entry in costs]
    if isinstance(costs, dict):
        named = entries_by_name(costs, modes) if modes else costs
        return {mode: _with_released_rule(entry) for mode, entry in named.items()}
    return _with_released_rule(costs)


def _with_released_rule(entry: Any) -> Any:
    if isinstance(entry, str):
        return _BY_NAME[entry]() if entry in _BY_NAME else entry
    if isinstance(entry, Neighbours | Scaled):
        return replace(entry, of=_with_released_rule(entry.of))
    if type(entry) in _SUBCLASSES:
        return _SUBCLASSES[type(entry)](**{each.name: getattr(entry, each.name) for each in fields(entry)})
    return entry
