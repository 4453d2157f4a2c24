"""SWIFT with costs from outside, and the simpler methods that the same knowledge allows.

A method takes a tensor, its costs and a rank, and returns a `Fit`.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd

import swiftdask as sd
from swiftdask.costs.base import in_batches
from swiftdask.costs.derived import DerivedCost
from swiftdask.costs.pooling import with_new_labels
from swiftdask.costs.resolve import resolve_costs
from swiftdask.costs.structure import Whole
from swiftdask.cp.calibration import fit_totals
from swiftdask.cp.crediting import credited
from swiftdask.cp.marginals import label_totals
from swiftdask.cp.model import CPModel
from swiftdask.estimators.resolution import RESOLUTION
from swiftdask.runners.threads import ThreadRunner
from swiftdask.tensor.pools import Pools, spread_factors


class Fit(NamedTuple):
    """The raw factors, the model that predicts the data, and a function that gives any tensor's rows."""

    factors: list[np.ndarray]
    calibrated: CPModel
    transform: Callable


class Shuffled(DerivedCost):
    """A cost in which every label has taken the place of another. It keeps its ρ."""

    def _places(self, indices):
        order = np.append(
            np.random.default_rng(0).permutation(self.size), np.arange(self.size, self.n_columns)
        )
        return order[indices].astype(np.int32)

    def columns(self, indices):
        return self.inner.columns(self._places(indices))[:, self._places(np.arange(self.size))]

    def between(self, model, data):
        return self.inner.between(self._places(model), self._places(data))

    @property
    def structure(self):
        return Whole(self.shape)


def built(costs, tensor):
    """Return the costs by the numbers of the modes that have one."""
    with ThreadRunner(1) as runner:
        return {mode: cost for mode, cost in enumerate(resolve_costs(costs, tensor, runner)) if cost}


def kernel_width(cost):
    return 1 + 1 / cost.proposed_rho


def columns_for(cost, known, labels):
    """Return the cost extended to the `labels` that are not `known`, and each label's column in it, or -1."""
    columns = known.get_indexer(labels)
    extended, is_priced = cost.knowledge.extended(labels[columns < 0])
    columns[columns < 0] = np.where(is_priced, cost.size + np.cumsum(is_priced) - 1, -1)
    return extended, columns


def swift(tensor, costs, rank, **settings):
    model = sd.SWIFT(rank, costs=costs, n_jobs=1, **settings).fit(tensor)
    return Fit(model.factors_, model.calibrated(), model.transform)


def shuffled(tensor, costs, rank):
    costs = built(costs, tensor)
    return swift(tensor, [costs.get(m) and Shuffled(costs[m], "shuffled") for m in range(tensor.ndim)], rank)


def poisson(tensor, costs, rank):
    model = sd.CPAPR(rank, n_jobs=1).fit(tensor)
    return Fit(model.factors_, model.calibrated(), model.transform)


def prepared_poisson(prepare, tensor, rank, modes, pools):
    """Fit Poisson CP to prepared data. As SWIFT does, credit `modes` with the given data, and calibrate."""
    model = sd.CPAPR(rank, n_jobs=1).fit(prepare(tensor))
    raw = CPModel(model.weights_, spread_factors(model.factors_, pools))
    with ThreadRunner(1) as runner:
        totals = label_totals(tensor, runner)
        calibrated = fit_totals(credited(raw, tensor, totals, modes, runner), totals, None)[0]
    return Fit(raw.factors, calibrated, lambda given: model.transform(prepare(given)))


def blurred_poisson(tensor, costs, rank):
    """Spread each entry, unseen labels too, by SWIFT's kernel."""
    costs = built(costs, tensor)

    def blurred(given):
        array, labels = given.to_dense(), dict(given.labels)
        for number, cost in costs.items():
            mode = tensor.modes[number]
            extended, columns = columns_for(cost, tensor.labels[mode], labels[mode])
            batches = in_batches(cost, 0, len(columns))
            kernel = np.vstack([np.exp(-extended.columns(columns[b]) / kernel_width(cost)) for b in batches])
            kernel *= (columns >= 0)[:, None] / kernel.sum(axis=1, keepdims=True)
            array = np.moveaxis(np.tensordot(array, kernel, (number, 0)), -1, number)
            labels[mode] = tensor.labels[mode]
        cells = np.argwhere(array)
        return sd.SparseTensor(cells, array[array > 0], array.shape, modes=given.modes, labels=labels)

    return prepared_poisson(blurred, tensor, rank, [mode for mode in costs if mode], {})


def pooled_poisson(grouping, tensor, costs, rank):
    """Sum the second mode of a matrix by group. `grouping` returns a function from labels to groups or -1."""
    mode = tensor.modes[1]
    groups_of = grouping(tensor, costs)
    pools = Pools.weighted(groups := groups_of(tensor.labels[mode]), totals_of(tensor))

    def summed(given):
        samples, labels = given.coords.T
        columns = pd.Index(pd.unique(groups)).get_indexer(groups_of(given.labels[mode]))[labels]
        cells, shape = np.column_stack([samples, columns])[columns >= 0], (len(given), pools.count)
        return sd.SparseTensor(cells, given.values[columns >= 0], shape)

    return prepared_poisson(summed, tensor, rank, [1], {1: pools})


def totals_of(tensor):
    return np.bincount(tensor.coords[:, 1], tensor.values, tensor.shape[1])


def swift_pools(tensor, costs):
    """Group labels into SWIFT's pools. An unseen label joins the nearest."""
    model = sd.SWIFT(1, costs=costs, max_iter=0, n_jobs=1).fit(tensor)
    cost, pools = model.costs_[1], model.pools(tensor.modes[1])

    def groups_of(labels):
        extended, columns = columns_for(cost, pools.index, labels)
        groups = np.append(pools, np.full(extended.n_columns - cost.size, -1))
        return np.where(columns >= 0, with_new_labels(groups, extended, kernel_width(cost))[columns], -1)

    return groups_of


def heaviest_labels(tensor, _):
    """Keep the heaviest labels apart, and put all others into one group."""
    kept = pd.Series(totals_of(tensor), tensor.labels[tensor.modes[1]]).nlargest(RESOLUTION - 1).index
    return lambda labels: 1 + kept.get_indexer(labels)


METHODS = {
    "SWIFT": swift,
    "SWIFT, `resolution=None`": partial(swift, resolution=None),
    "SWIFT, shuffled cost": shuffled,
    "Poisson CP": poisson,
    "Poisson CP, blurred data": blurred_poisson,
    "Poisson CP, same pools": partial(pooled_poisson, swift_pools),
    "Poisson CP, heaviest labels": partial(pooled_poisson, heaviest_labels),
}
