"""Fits the rows of new slices by multiplicative updates, each row stopping by itself."""

import numpy as np

from swiftdask.native.arrays import Floats
from swiftdask.runners.base import Runner
from swiftdask.solver.baselines.poisson import PoissonWork
from swiftdask.solver.model import CPModel
from swiftdask.tensor.base import Tensor


def project_poisson(model: CPModel, tensor: Tensor, mode: int, runner: Runner) -> Floats:
    """Return the rows of `mode` that minimise the Poisson loss, with the other factors fixed."""
    rows = np.ones((tensor.shape[mode], len(model.weights)))
    if tensor.nnz == 0:
        return 0 * rows
    sweep = runner.sweep(PoissonWork(), tensor.blocks(tensor.ndim - 1))
    for _ in range(100):
        factors = [np.maximum(rows, 1e-30) if m == mode else f for m, f in enumerate(model.factors)]
        rows = sweep(factors, None).sums[mode]
    return rows
