"""The smoothing of format 1, whose models have no encoder.

Whatever was trained on such a model's embeddings needs it to go on giving the same ones.
"""

from functools import partial

import numpy as np

from swiftdask.costs.marginals import Sparse, add_by_sample
from swiftdask.cp.model import CPModel
from swiftdask.native.arrays import Floats
from swiftdask.runners.base import Runner
from swiftdask.solver.topics import descend
from swiftdask.tensor.base import Tensor

# The ridge makes the regression so well conditioned that this many sweeps of coordinate descent solve it.
_SWEEPS = 10


def regressed_rows(model: CPModel, tensor: Tensor, runner: Runner) -> Floats:
    """Return each sample's shares, up to a scale, by a ridge regression of its totals on the components."""
    size, rank = tensor.shape[0], len(model.weights)
    targets, gram = np.zeros((size, rank)), np.zeros((rank, rank))
    for mode, factor in enumerate(model.factors[1:], start=1):
        overall = factor @ (model.weights / model.weights.sum())
        # Without the offset, a label that the model has hardly seen would outweigh the rest.
        rarity = (overall[:, None] + 0.01 / len(overall)) ** -0.2
        profiles = factor**0.7 * rarity
        gram += profiles.T @ profiles
        add_by_sample(tensor, mode, runner, partial(_damped_products, profiles * rarity), targets)
    lengths = np.sqrt(gram.diagonal())
    gram, targets = gram / np.outer(lengths, lengths) + np.eye(rank), targets / lengths
    solution = np.zeros((rank, size))
    for _ in range(_SWEEPS):
        descend(solution, gram, targets.T)
    return solution.T


def _damped_products(profiles: Floats, totals: Sparse) -> Floats:
    return totals[:, : len(profiles)].power(1 / 3) @ profiles
