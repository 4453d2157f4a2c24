"""From the distances between labels to a cost and a ρ, by the labels' geometry alone.

A fibre with one nonzero, at j, draws on the model's a in proportion to aᵢ^Φ exp(−Cᵢⱼ / (λ₁ + ε)), where
Φ = λ₁ / (λ₁ + ε). The cost sets that kernel. ρ sets Φ: near 0 the fit sees blurred data, and near 1 it
undoes a blur. Each function here chooses both for one meaning of nearness, at λ₁ = 1.

They are given the distances between the model's `size` labels and any unseen ones after them. A label's
column depends on that label and on the model's alone.
"""

from dataclasses import dataclass

import numpy as np

from swiftdask.costs.base import Cost, NeighbourCost
from swiftdask.costs.derived import RepricedCost
from swiftdask.native.arrays import Array, Floats, Indices
from swiftdask.runners.base import Runner

# Distances to near labels are estimated from this many of them.
_ANCHORS = 2048
CATEGORY_RHO = 2.0
SYN = {"height": 5.0, "near": 0.75, "rho": 2 / 3}
PLACE = {"height": 8.0, "power": 1, "rho": 2.5, "near": 1.0}
CAT = {"alpha": 2.0}


@dataclass(frozen=True, eq=False)
class ShapedCost(RepricedCost):
    """A cost that rises with a power of the distance, from a data index's floor to `height` at its reach."""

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


def as_synonyms(cosines: Cost, size: int) -> Cost:
    """Let near labels stand in for each other almost freely, as spellings of one drug or like words do.

    A label in a crowd reaches less far, so that it does not blur into all of it.
    """
    reaches = np.minimum(_near_distances(cosines, size) / SYN["near"], 1)
    rho = SYN["rho"]
    return _shaped(cosines, "synonyms", reaches, SYN["height"] * (1 + 1 / rho), 4, rho)


def as_surroundings(distances: Cost, size: int) -> Cost:
    """Let a label borrow from those around it, as places do: the few nearest cost up to 1."""
    reaches = (PLACE["height"] / PLACE["near"]) ** (1 / PLACE["power"]) * _near_distances(distances, size)
    return _shaped(distances, "surroundings", reaches, PLACE["height"], PLACE["power"], PLACE["rho"])


def as_shifts(distances: Cost, step: float, steps: float) -> Cost:
    """Let a peak shift along a track of so many `steps`, and keep its width.

    The squared distance makes the mean of shifted peaks a peak, not their smear. A longer track allows
    longer shifts, and its ρ rises to match, so that the entropy always blurs by under one step.
    """
    steps = min(steps, 500)
    return _shaped(distances, "shifts", step * np.sqrt(6 * steps), 2.0, 2, 2.0 * steps)


def as_categories(cosines: Cost, twins: Array, size: int) -> Cost:
    """Let a label borrow a little from those of its kind. Each has so many `twins` in the model."""
    floors = crowd_cost(np.maximum(twins, 2))
    return _shaped(cosines, "categories", 1.0, float(crowd_cost(max(size, 2))), 1, CATEGORY_RHO, floors)


def crowd_cost(count: Array | int) -> Floats:
    """Return the cost of a move within a group of `count` labels, at which it weighs 1 / count².

    The whole group then weighs less than the label itself, and a wider group less again.
    """
    costs: Floats = CAT["alpha"] * (1 + 1 / CATEGORY_RHO) * np.log(count)
    return costs


def _shaped(
    distances: Cost,
    meaning: str,
    reaches: Floats | float,
    height: float,
    power: int,
    rho: float,
    floors: Floats | float = 0.0,
) -> ShapedCost:
    floors, reaches = (np.full(distances.size, part) for part in (floors, reaches))
    description = f"{distances.description}, shaped for {meaning}"
    return ShapedCost(distances, description, floors, reaches, float(height), power, float(rho))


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
    return np.maximum(np.concatenate(near), np.finfo(np.float32).eps)
