"""A prior for each sample's shares, from the labels that it holds.

The loss takes each nonzero as separate evidence. Where a slice pairs all of a few labels, its nonzeros
repeat the same few facts, and the least loss stakes the whole row on one or two components. The labels
themselves, each counted about once, are then the steadier guide.
"""

import operator
from functools import partial
from typing import NamedTuple

import numpy as np

from swiftdask.costs.marginals import Sparse, fold_samples
from swiftdask.native.arrays import Array, Floats, Indices
from swiftdask.runners.base import Runner
from swiftdask.solver.model import CPModel
from swiftdask.tensor.base import Tensor
from swiftdask.tensor.blocks import FibreBlock

# Powers that damp a sample's totals by label and a component's loadings, and that favour rare labels.
_TOTAL_POWER, _LOADING_POWER, _RARITY_POWER = 1 / 3, 0.7, 0.2
_RIDGE = 1.0
_SWEEPS = 10


class RowPrior(NamedTuple):
    """For each sample, the shares towards which its row is drawn, and their part against its data's."""

    shares: Floats
    parts: Floats

    def blended(self, sums: Floats) -> Floats:
        """Return a sweep's sums with the prior's part of each row's mass given to the prior's shares."""
        blended: Floats = sums + self.parts * (sums.sum(axis=1, keepdims=True) * self.shares - sums)
        return blended


def label_prior(model: CPModel, tensor: Tensor, strength: float, runner: Runner) -> RowPrior:
    """Regress each sample's totals by label on the components, for a prior worth `strength` nonzeros."""
    size, rank = tensor.shape[0], len(model.weights)
    targets, gram = np.zeros((size, rank)), np.zeros((rank, rank))
    for mode, factor in enumerate(model.factors[1:], start=1):
        overall = factor @ (model.weights / model.weights.sum())
        # Without the offset, a label that the model has hardly seen would outweigh the rest.
        rarity = (overall[:, None] + 0.01 / len(overall)) ** -_RARITY_POWER
        profiles = factor**_LOADING_POWER * rarity
        gram += profiles.T @ profiles
        products = partial(_products, profiles * rarity)
        for samples, rows in fold_samples(tensor, mode, runner, products, operator.iadd):
            targets[samples] += rows
    lengths = np.sqrt(gram.diagonal())
    shares = _nonnegative_solution(
        gram / np.outer(lengths, lengths) + _RIDGE * np.eye(rank), targets / lengths
    )

    nonzeros = np.zeros(size)
    for samples, counts in runner.fold(_nonzero_counts, tensor.blocks(tensor.ndim - 1), operator.iadd):
        nonzeros[samples] += counts
    sums = shares.sum(axis=1, keepdims=True)
    return RowPrior(
        shares / np.where(sums > 0, sums, 1), (sums > 0) * strength / (strength + nonzeros[:, None])
    )


def _nonnegative_solution(gram: Floats, targets: Floats) -> Floats:
    """Solve nonnegative least squares for each row by coordinate descent, which the ridge makes quick."""
    solution = np.zeros(targets.shape[::-1])
    for _ in range(_SWEEPS):
        for component, target in enumerate(targets.T):
            step = (target - gram[component] @ solution) / gram[component, component]
            np.maximum(solution[component] + step, 0, out=solution[component])
    return solution.T


def _products(profiles: Floats, samples: Indices, rows: Sparse) -> list[tuple[Indices, Floats]]:
    return [(samples, rows.power(_TOTAL_POWER) @ profiles)]


def _nonzero_counts(block: FibreBlock) -> list[tuple[Indices, Array]]:
    return [(block.rows[0], np.bincount(block.keys[:, 0], np.diff(block.offsets)))]
