"""The cost of a mode whose labels are pooled. Its rows are the pools, and its columns the labels."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self, cast

import numpy as np
import scipy.sparse

from swiftdask.costs.base import Cost
from swiftdask.costs.derived import DerivedCost
from swiftdask.costs.parts import PartsCost
from swiftdask.costs.structure import Groups, Structure, Whole
from swiftdask.native.arrays import Array, Floats, Indices

# Pools are represented by this many members each, on average. Large pools use what small ones leave unused.
_MEMBERS_PER_POOL = 8


def pooled_cost(cost: Cost, of: Indices, lam: float, rho: float) -> Cost:
    """Return the cost from pools to labels, given the pool `of` each of the labels, and λ₁ and ρ."""
    if isinstance(cost, PartsCost):
        parts, starts = {}, cost.structure.model_starts
        for (name, part), start, its_rho in zip(cost.parts.items(), starts, cost.rhos, strict=False):
            own = of[start : start + part.size]
            is_pooled = len(own) > 0 and own.max() - own[0] + 1 < len(own)
            parts[name] = pooled_cost(part, own - own[0], lam, its_rho) if is_pooled else part
        return replace(cost, parts=parts)
    description = f"{cost.description}, in {of.max() + 1:,} pools"
    if isinstance(cost.structure, Groups):
        return PooledGroupsCost(cost, description, of)
    return MeanKernelCost.of(cost, description, of, lam + 1 / rho)


@dataclass(frozen=True, eq=False, repr=False)
class MeanKernelCost(DerivedCost):
    """The cost whose kernel exp(−C / `width`) from a pool is the mean of the kernels from its members.

    A large pool is represented by some of its members. Pool p has ``members[offsets[p]:offsets[p + 1]]``.
    """

    members: Indices
    offsets: Array
    width: float

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in super().__getstate__().items() if name != "_from_members"}

    @classmethod
    def of(cls, cost: Cost, description: str, of: Array, width: float, labels: Indices | None = None) -> Self:
        """Choose members at random, given the pool `of` each of the `labels`, which by default are all."""
        shuffled = np.random.default_rng(0).permutation(len(of)).astype(np.int32)
        order, sizes = shuffled[np.argsort(of[shuffled], kind="stable")], np.bincount(of)
        places = np.arange(len(of)) - np.repeat(np.cumsum(sizes) - sizes, sizes)
        most = np.searchsorted(np.cumsum(np.bincount(places)), _MEMBERS_PER_POOL * len(sizes), side="right")
        members, offsets = order[places < most], np.append(0, np.cumsum(sizes.clip(max=most)))
        return cls(cost, description, members if labels is None else labels[members], offsets, width)

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.offsets) - 1, self.inner.n_columns

    @property
    def structure(self) -> Structure:
        return Whole(self.shape)

    def columns(self, indices: Indices) -> Floats:
        costs = self._from_members(indices)
        # Each column's cheapest move is taken out first, so that a far label's kernel does not underflow.
        least = costs.min(axis=0)
        costs -= least
        costs /= -self.width
        means = self._averaging @ np.exp(costs, out=costs)
        with np.errstate(divide="ignore"):
            return np.minimum(least - self.width * np.log(means), self._ceiling).clip(min=0).T

    def between(self, model: Indices, data: Indices) -> Floats:
        return self.columns(data).T[model]

    @cached_property
    def _from_members(self) -> Callable[[Indices], Floats]:
        return self.inner.moves_from(self.members)

    @cached_property
    def _averaging(self) -> scipy.sparse.csr_array:
        sizes = np.diff(self.offsets)
        weights = np.repeat(1 / sizes, sizes)
        return scipy.sparse.csr_array((weights, np.arange(len(self.members)), self.offsets))

    @cached_property
    def _ceiling(self) -> float:
        return self.inner.ceiling


@dataclass(frozen=True, eq=False, repr=False)
class PooledGroupsCost(DerivedCost):
    """The cost between pools of a tree or of sets, in which a label stays for free in its own pool.

    Such a pool's labels are equally far from any other pool, so its first label stands for it in every move.
    """

    of: Indices

    @property
    def shape(self) -> tuple[int, int]:
        return len(self._first_labels), self.inner.n_columns

    @cached_property
    def structure(self) -> Structure:
        groups = cast(Groups, self.inner.structure)
        homes = np.pad(self.of, (0, self.n_columns - len(self.of)), constant_values=-1)
        of_model, of_data = groups.of_model[self._first_labels], groups.of_data[self._stand_ins]
        return _without_unused(replace(groups, of_model=of_model, of_data=of_data, homes=homes))

    def columns(self, indices: Indices) -> Floats:
        return self.between(np.arange(self.size, dtype=np.int32), indices).T

    def between(self, model: Indices, data: Indices) -> Floats:
        return self.inner.between(self._first_labels[model], self._stand_ins[data])

    @cached_property
    def _first_labels(self) -> Indices:
        return np.unique(self.of, return_index=True)[1].astype(np.int32)

    @cached_property
    def _stand_ins(self) -> Indices:
        """For each data index, its pool's first label. An unseen label stands for itself."""
        unseen = np.arange(len(self.of), self.n_columns, dtype=np.int32)
        return np.append(self._first_labels[self.of], unseen)


def _without_unused(groups: Groups) -> Groups:
    """Drop the groups that no index is in or under. There may be as many of those as there are labels."""
    is_kept = np.zeros(max(groups.count, groups.of_data.max() + 1), bool)
    is_kept[groups.of_model] = is_kept[groups.of_data] = True
    parents = None if groups.parents is None else groups.parents.clip(min=0)
    while parents is not None and not is_kept[parents[is_kept]].all():
        is_kept[parents[is_kept]] = True
    kept, numbers = np.flatnonzero(is_kept).astype(np.int32), (np.cumsum(is_kept) - 1).astype(np.int32)
    of_model = kept[kept < groups.count]
    return replace(
        groups,
        of_model=numbers[groups.of_model],
        of_data=numbers[groups.of_data],
        count=len(of_model),
        columns=lambda chosen: groups.columns(kept[chosen])[:, of_model],
        parents=None if parents is None else numbers[parents[kept]],
        heights=None if groups.heights is None else groups.heights[kept],
    )
