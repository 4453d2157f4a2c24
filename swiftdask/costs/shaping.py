"""From the distances between labels to a cost and a ρ, by the labels' geometry alone.

A fibre with one nonzero, at j, draws on the model's a in proportion to aᵢ^Φ exp(−Cᵢⱼ / (λ₁ + ε)), where
Φ = λ₁ / (λ₁ + ε). The cost sets that kernel. ρ sets Φ: near 0 the fit sees blurred data, and near 1 it
undoes a blur. Each function here chooses both for one meaning of nearness, at λ₁ = 1.

Each takes the square matrix of distances among the model's `size` labels and any unseen labels after them. A
label's column depends only on that label and the model's labels, so unseen labels do not affect each other.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from swiftdask.costs.base import Cost, NeighbourCost, cheapest, in_batches
from swiftdask.costs.derived import DerivedCost, RepricedCost
from swiftdask.native.arrays import Array, Floats, Indices
from swiftdask.runners.base import Runner

# Distances to near labels are estimated from this many of them.
_ANCHORS = 2048
# A spelling reaches others by way of this many of its nearest.
_BRIDGES = 32

CATEGORY_RHO = 5.0
"""Labels of one kind are not the same thing, so the fit undoes most of the blur between them: Φ is 0.83."""


@dataclass(frozen=True, eq=False, repr=False)
class ShapedCost(RepricedCost):
    """A capped power of a distance d: floor + (height − floor) min(d / reach, 1)^power.

    Each data index has its own floor and its own reach. Staying in place is free.
    """

    floors: Floats
    reaches: Floats
    height: float
    power: int
    rho: float

    @property
    def ceiling(self) -> float:
        return self.height

    @property
    def proposed_rho(self) -> float:
        return self.rho

    def columns(self, indices: Indices) -> Floats:
        columns = super().columns(indices)
        columns[np.arange(len(indices)), indices] = 0
        return columns

    def between(self, model: Indices, data: Indices) -> Floats:
        return np.where(model[:, None] == data, 0, super().between(model, data))

    def nearest(self, k: int, runner: Runner) -> NeighbourCost:
        graph = super().nearest(k, runner)
        graph.costs[:, 0] = 0
        return graph

    def _repriced(self, costs: Floats, data: Array) -> Floats:
        costs = costs / self.reaches[data, None]
        np.minimum(costs, 1, out=costs)
        for _ in range(self.power // 2):  # The power is 1, 2 or 4, and squaring is far faster than `**`.
            costs *= costs
        costs *= self.height - self.floors[data, None]
        costs += self.floors[data, None]
        return costs


@dataclass(frozen=True, eq=False, repr=False)
class BridgedCost(DerivedCost):
    """A cosine distance in which two labels are at least as alike as the product of their cosines to a third.

    "Ondansetron (Zofran)" so joins two names that are spelt apart. A label goes by way of its `count` nearest
    among the first `length`, and on to theirs. A neighbour graph keeps the direct distances.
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


def as_spellings(cosines: Cost, size: int) -> Cost:
    """Let labels that are spelt alike, or both like a third, stand in for each other almost freely.

    The fourth power keeps the kernel flat among them. With a sharper one, or a Φ well above this 0.6, the
    components would divide by spelling.
    """
    return _as_synonyms(BridgedCost(cosines, cosines.description, size, _BRIDGES), reaches=1.0, rho=1.5)


def as_meanings(cosines: Cost, size: int) -> Cost:
    """Let labels with near vectors stand in for each other, with Φ = 0.4.

    A label with many close neighbours gets a shorter reach, so that it does not absorb the mass of them all.
    """
    return _as_synonyms(cosines, reaches=np.minimum(_near_distances(cosines, size) / 0.75, 1), rho=2 / 3)


def _as_synonyms(distances: Cost, reaches: Floats | float, rho: float) -> Cost:
    """Give an unrelated label e^−3.8 of the weight of a label itself."""
    return _shaped(distances, "synonyms", reaches=reaches, height=3.8 * _kernel_width(rho), power=4, rho=rho)


def as_surroundings(distances: Cost, size: int) -> Cost:
    """Let a label borrow from those around it, as positions do. The few nearest cost up to 1.5 anywhere."""
    height = 8.0
    reaches = height / 1.5 * _near_distances(distances, size)
    return _shaped(distances, "surroundings", reaches=reaches, height=height, power=1, rho=3.5)


def as_shifts(distances: Cost, step: float, steps: float) -> Cost:
    """Let a peak shift along a line of so many `steps`, and keep its width.

    The squared distance makes the mean of shifted peaks a peak, not their smear. A longer line allows
    longer shifts, and its ρ rises to match, so that the entropy always blurs by under one step.
    """
    steps = min(steps, 500)
    return _shaped(distances, "shifts", reaches=step * np.sqrt(6 * steps), height=2.0, power=2, rho=2 * steps)


def as_categories(cosines: Cost, twins: Array, size: int) -> Cost:
    """Let a label borrow a little from those of its kind. `twins` counts the labels with its very set."""
    floors, height = cost_within_group(np.maximum(twins, 2)), float(cost_within_group(max(size, 2)))
    return _shaped(
        cosines, "categories", reaches=1.0, height=height, power=1, rho=CATEGORY_RHO, floors=floors
    )


def cost_within_group(count: Array | int) -> Floats:
    """Return the cost of a move within a group of `count` labels, which together weigh as much as staying."""
    return _kernel_width(CATEGORY_RHO) * np.log(count)


def _kernel_width(rho: float) -> float:
    """Return λ₁ + ε, the cost at which the kernel falls to 1/e."""
    return 1 + 1 / rho


def _shaped(
    distances: Cost,
    meaning: str,
    *,
    reaches: Floats | float,
    height: float,
    power: int,
    rho: float,
    floors: Floats | float = 0.0,
) -> ShapedCost:
    by_label = np.full(distances.size, floors), np.full(distances.size, reaches)
    description = f"{distances.description}, shaped for {meaning}"
    return ShapedCost(distances, description, *by_label, float(height), power, float(rho))


def _near_distances(distances: Cost, size: int) -> Floats:
    """Return each label's distance to its eighth nearest in the model, or to the nearest 2% if farther.

    Labels in the same place as itself do not count.
    """
    anchors = np.sort(np.random.default_rng(0).permutation(size)[:_ANCHORS]).astype(np.int32)
    rank = max(min(8, (size - 1) // 2), len(anchors) // 50, 1) - 1
    near = []
    for labels in np.array_split(np.arange(distances.size, dtype=np.int32), 1 + distances.size // _ANCHORS):
        found = distances.between(labels, anchors)
        farthest = found.max(axis=1, keepdims=True)
        near.append(
            np.partition(np.where(found > 1e-9 * farthest, found, farthest), rank, axis=1)[:, rank].copy()
        )
    found = np.concatenate(near)
    return np.where(found > 0, found, 1.0)  # Zero means that all the labels are in one place.
