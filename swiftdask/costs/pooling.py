"""Which labels share a pool. Heavy labels stay apart, and light ones join those that their cost puts near.

No step takes more than linear time in the labels. The choice depends on the data and the cost alone, so that
restarts, and a fit that is resumed, have the same pools.
"""

from bisect import bisect_right

import numpy as np
import pandas as pd

from swiftdask.costs.base import Cost
from swiftdask.costs.pooled import MeanKernelCost
from swiftdask.costs.structure import Groups
from swiftdask.native.arrays import Array, Floats, Indices
from swiftdask.runners.progress import with_progress

# Medoids are chosen among this many labels, or twice as many as there are pools if that is more.
_CANDIDATES = 4096
_MEDOID_ROUNDS = 3
_ENTRIES_PER_BATCH = 2**21


def group_labels(cost: Cost, masses: Floats, most: int, width: float) -> Array:
    """Return a number for each label, which those of one pool share. There are at most `most` numbers.

    Parameters
    ----------
    cost, masses
        The square cost between the labels, and the data's sum at each.
    width
        λ₁ + ε, the cost at which the kernel falls to 1/e.
    """
    structure = cost.structure
    if not isinstance(structure, Groups):
        return _around_medoids(cost, masses, most, width)
    if structure.parents is not None:
        return _under_heavy_nodes(structure.parents, structure.of_model, masses, most)
    # Flat groups are a tree of one level. Those that are too light for a pool join the nearest that has one.
    groups = _under_heavy_nodes(np.zeros(structure.count + 1, np.int32), structure.of_model + 1, masses, most)
    left, (kept, members) = np.flatnonzero(groups == 0), np.unique(groups, return_index=True)
    is_shared = (kept > 0) & (kept <= structure.count)
    if len(left) and is_shared.any():
        groups[left] = np.append(kept[is_shared], 0)[_nearest_of(cost, members[is_shared], left)]
    return groups


def with_new_labels(groups: Array, cost: Cost, width: float) -> Array:
    """Put each label whose group is -1 in the group whose mean kernel to it is highest."""
    new, known = (np.flatnonzero(chosen).astype(np.int32) for chosen in (groups < 0, groups >= 0))
    if len(new) == 0:
        return groups
    of, numbers = pd.factorize(groups[known])
    pools = MeanKernelCost.of(cost, cost.description, of, width, known)
    # Among pools that are equally near, as a tree's siblings are, the largest is the least disturbed.
    by_size, groups = np.argsort(-np.bincount(of), kind="stable"), groups.copy()
    for batch in np.array_split(new, 1 + len(new) * len(pools.members) // _ENTRIES_PER_BATCH):
        groups[batch] = numbers[by_size[pools.columns(batch)[:, by_size].round(9).argmin(axis=1)]]
    return groups


def _nearest_of(cost: Cost, centres: Array, labels: Array) -> Array:
    """Return the position of the first cheapest of `centres` for each label, or -1 if all are unrelated."""

    def nearest(batch: Indices) -> Array:
        costs = cost.between(centres.astype(np.int32), batch)
        return np.where(costs.min(axis=0) < ceiling, costs.argmin(axis=0), -1)

    ceiling = cost.ceiling * (1 - 1e-9)
    batches = np.array_split(labels.astype(np.int32), 1 + len(labels) * len(centres) // _ENTRIES_PER_BATCH)
    return np.concatenate(list(with_progress(map(nearest, batches), len(batches), "batches pooled")))


def _under_heavy_nodes(parents: Indices, nodes: Indices, masses: Floats, most: int) -> Array:
    """Give a pool to as many of a tree's heaviest nodes as `most` allows, and return each label's lowest.

    Each label is a leaf under its entry in `nodes`. So a heavy label gets a pool to itself, and light
    siblings share their parent's.
    """
    parents = np.concatenate([[0], parents[1:], nodes])
    lineage: list[Array] = [np.arange(len(parents) - len(nodes), len(parents))]
    while lineage[-1].any():
        lineage.append(parents[lineage[-1]])
    totals = np.sum([np.bincount(level, masses, len(parents)) for level in lineage], axis=0)
    totals[0] = np.inf
    # A parent is at least as heavy as its child and comes before it, so the heaviest nodes form a subtree.
    places = np.empty(len(parents), np.int64)
    places[np.argsort(-totals, kind="stable")] = np.arange(len(parents))

    def lowest_among(count: int) -> Array:
        lowest = lineage[-1]
        for level in lineage[-2::-1]:
            lowest = np.where(places[level] < count, level, lowest)
        return lowest

    def pools_among(count: int) -> int:
        return int(np.count_nonzero(np.bincount(lowest_among(count))))

    return lowest_among(bisect_right(range(1, len(parents) + 1), most, key=pools_among))


def _around_medoids(cost: Cost, masses: Floats, most: int, width: float) -> Array:
    """Cluster the labels by k-medoids under the kernel. Those far from every medoid share one more pool."""
    if most == 1:
        return np.zeros(cost.size, np.int32)
    rng = np.random.default_rng(0)
    candidates, weights = _priority_sample(np.sqrt(masses), max(_CANDIDATES, 2 * most), rng)
    # Row i holds 1 − kernel from candidate i, which is half a squared distance in the kernel's feature space.
    gaps = np.empty((len(candidates), len(candidates)), np.float32)
    for batch in np.array_split(np.arange(len(gaps)), 1 + gaps.size // _ENTRIES_PER_BATCH):
        gaps[:, batch] = -np.expm1(cost.between(candidates, candidates[batch]) / -width)
    medoids = _seeds(gaps, weights, most - 1, rng)
    for _ in range(_MEDOID_ROUNDS):
        nearest = gaps[medoids].argmin(axis=0)
        nearest[medoids] = np.arange(len(medoids))
        order = np.argsort(nearest, kind="stable")
        for pool, members in enumerate(np.split(order, np.cumsum(np.bincount(nearest))[:-1])):
            medoids[pool] = members[(gaps[np.ix_(members, members)] @ weights[members]).argmin()]
    return _nearest_of(cost, candidates[medoids], np.arange(cost.size))


def _priority_sample(weights: Floats, count: int, rng: np.random.Generator) -> tuple[Indices, Floats]:
    """Draw `count` indices with chances that follow `weights`, and return the weight that each stands for.

    This is priority sampling (Duffield, Lund and Thorup, 2007), which draws no index twice.
    """
    weights = weights + 1e-9 * weights.max()
    if len(weights) <= count:
        return np.arange(len(weights), dtype=np.int32), weights
    priorities = weights / (1 - rng.random(len(weights)))
    order = np.argpartition(-priorities, count)
    drawn = np.sort(order[:count]).astype(np.int32)
    return drawn, np.maximum(weights[drawn], priorities[order[count]])


def _seeds(gaps: Array, weights: Floats, count: int, rng: np.random.Generator) -> Array:
    """Draw up to `count` medoids as k-means++ does: by their weight times their gap to the nearest so far."""
    seeds: list[int] = []
    least = np.ones(len(weights))
    while len(seeds) < count and (chances := np.cumsum(weights * least))[-1] > 0:
        seeds.append(int(np.searchsorted(chances, rng.random() * chances[-1], side="right")))
        np.minimum(least, gaps[seeds[-1]], out=least)
        least[seeds[-1]] = 0
    return np.array(seeds)
