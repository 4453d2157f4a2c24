"""The prior of a model in format version 1, which has no encoder.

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

# Powers that damp a sample's totals by label and a component's loadings, and that favour rare labels.
_TOTAL_POWER, _LOADING_POWER, _RARITY_POWER = 1 / 3, 0.7, 0.2
_RIDGE = 1.0
_SWEEPS = 10


def regressed_rows(model: CPModel, tensor: Tensor, runner: Runner) -> Floats:
    """Return each sample's shares, up to a scale: a regression of its totals by label on the components."""
    size, rank = tensor.shape[0], len(model.weights)
    targets, gram = np.zeros((size, rank)), np.zeros((rank, rank))
    for mode, factor in enumerate(model.factors[1:], start=1):
        overall = factor @ (model.weights / model.weights.sum())
        # Without the offset, a label that the model has hardly seen would outweigh the rest.
        rarity = (overall[:, None] + 0.01 / len(overall)) ** -_RARITY_POWER
        profiles = factor**_LOADING_POWER * rarity
        gram += profiles.T @ profiles
        add_by_sample(tensor, mode, runner, partial(_products, profiles * rarity), targets)
    lengths = np.sqrt(gram.diagonal())
    gram, targets = gram / np.outer(lengths, lengths) + _RIDGE * np.eye(rank), targets / lengths
    solution = np.zeros((rank, size))
    for _ in range(_SWEEPS):  # The ridge makes so few enough.
        descend(solution, gram, targets.T)
    return solution.T


def _products(profiles: Floats, totals: Sparse) -> Floats:
    products: Floats = totals.power(_TOTAL_POWER) @ profiles
    return products
