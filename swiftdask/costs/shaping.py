"""From the distances between labels to a cost and a ρ, by the labels' geometry alone.

A fibre with one nonzero, at j, takes mass from the model's fibre a in proportion to aᵢ^Φ exp(−Cᵢⱼ / (λ₁ +
ε)), where Φ = λ₁ / (λ₁ + ε). The cost sets that kernel. ρ sets Φ: near 0 the fit sees blurred data, and near
1 it undoes a blur. Each function here chooses both for one meaning of nearness, at λ₁ = 1.

Each takes the square matrix of distances among the model's `size` labels and any unseen labels after them. A
label's column depends only on that label and the model's labels, so unseen labels do not affect each other.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from swiftdask.costs.base import PLAIN_RHO, Cost, NeighbourCost
from swiftdask.costs.derived import RepricedCost
from swiftdask.costs.distances import PointCost, with_free_stays
from swiftdask.costs.structure import Structure
from swiftdask.native.arrays import Array, Floats, Indices
from swiftdask.runners.base import Runner
from swiftdask.runners.progress import with_progress

# Distances to near labels are estimated from this many of them.
_ANCHORS = 2048
_LABELS_PER_BATCH = 512
_NO_REACHES = np.empty(0)
# A line allows longer shifts the more steps it has, up to this many.
_MOST_COUNTED_STEPS = 500
# A move of this many typical shifts has the highest cost.
_SHIFTS_IN_REACH = 4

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

    @cached_property
    def structure(self) -> Structure:
        band = self.inner.band(float(self.reaches.max())) if isinstance(self.inner, PointCost) else None
        return (band or self.inner.structure).repriced(self._repriced)

    def columns(self, indices: Indices) -> Floats:
        columns = super().columns(indices)
        columns[np.arange(len(indices)), indices] = 0
        return columns

    def moves_from(self, model: Indices) -> Callable[[Indices], Floats]:
        repriced = super().moves_from(model)
        return lambda data: with_free_stays(repriced(data), model, data)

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


def as_spellings(cosines: Cost) -> Cost:
    """Let labels that are spelt alike stand in for each other almost freely.

    The fourth power keeps the kernel flat among them. With a sharper one, or a Φ well above this 0.6, the
    components would divide by spelling.
    """
    return _as_synonyms(cosines, reaches=1.0, rho=1.5)


def as_meanings(cosines: Cost, size: int, known: Floats = _NO_REACHES) -> Cost:
    """Let labels with near vectors stand in for each other, with Φ = 0.4.

    A label with many close neighbours gets a shorter reach (the distance at which the cost is capped), so
    that it does not absorb the mass of them all. The reaches of the first labels may be `known` from a fit.
    """
    reaches = np.minimum(_near_distances(cosines, size, len(known)) / 0.75, 1)
    return _as_synonyms(cosines, reaches=np.append(known, reaches), rho=2 / 3)


def reaches_of(cost: Cost) -> Floats:
    """Return the reaches that a cost has found for its labels, or none if it is not shaped."""
    return cost.reaches if isinstance(cost, ShapedCost) else _NO_REACHES


def _as_synonyms(distances: Cost, reaches: Floats | float, rho: float) -> Cost:
    """Give an unrelated label e^−3.8 of the weight of a label itself."""
    return _shaped(distances, "synonyms", reaches=reaches, height=3.8 * _kernel_width(rho), power=4, rho=rho)


def as_surroundings(distances: Cost, size: int, known: Floats = _NO_REACHES) -> Cost:
    """Let a place exchange mass with those around it. Its few nearest cost up to 1.5, however far."""
    height = 8.0
    reaches = np.append(known, height / 1.5 * _near_distances(distances, size, len(known)))
    return _shaped(distances, "surroundings", reaches=reaches, height=height, power=1, rho=3.5)


def as_shifts(distances: Cost, step: float, n_steps: int, shift: float | None) -> Cost:
    """Let a peak move along a line by about `shift`, and keep its width.

    The squared distance makes the mean of shifted peaks a peak, not their smear. By default a longer line
    allows longer shifts. ρ rises with their square, so that the entropy always blurs by under one `step`.
    """
    if shift is None:
        counted = min(n_steps, _MOST_COUNTED_STEPS)
        reach, rho = step * np.sqrt(6 * counted), 2.0 * counted
    else:
        reach = _SHIFTS_IN_REACH * shift
        # At a lower ρ, the entropy would spread mass over the whole line.
        rho = max((reach / step) ** 2 / 3, PLAIN_RHO)
    return _shaped(distances, "shifts", reaches=reach, height=2.0, power=2, rho=rho)


def as_categories(cosines: Cost, twins: Array, size: int) -> Cost:
    """Let labels of one kind exchange a little mass. `twins` counts the labels with each one's exact set."""
    floors, height = cost_within_group(np.maximum(twins, 2)), float(cost_within_group(max(size, 2)))
    rho = CATEGORY_RHO
    return _shaped(cosines, "categories", reaches=1.0, height=height, power=1, rho=rho, floors=floors)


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


def _near_distances(distances: Cost, size: int, start: int) -> Floats:
    """Return, for each label from `start` on, its distance to its eighth nearest in the model.

    The distance to the nearest 2% counts instead if it is farther. Labels at distance zero do not count.
    """
    anchors = np.sort(np.random.default_rng(0).permutation(size)[:_ANCHORS]).astype(np.int32)
    rank = max(min(8, (size - 1) // 2), len(anchors) // 50, 1) - 1
    labels, near = np.arange(start, distances.size, dtype=np.int32), []
    batches = np.array_split(labels, 1 + len(labels) // _LABELS_PER_BATCH)
    for batch in with_progress(batches, len(batches), "batches of labels"):
        found = distances.between(batch, anchors)
        farthest = found.max(axis=1, keepdims=True)
        np.copyto(found, farthest, where=found <= 1e-9 * farthest)
        found.partition(rank, axis=1)
        near.append(found[:, rank].copy())
    found = np.concatenate(near)
    return np.where(found > 0, found, 1.0)  # Zero means that all the labels are in one place.
