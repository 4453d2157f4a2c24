"""Fits new rows under a generalised CP loss, by multiplicative updates. Each row stops by itself.

Unlike the Poisson loss, these give a row's scale no closed form, so whole rows move rather than shares.
"""

import numpy as np

from swiftdask.cp.model import CPModel
from swiftdask.cp.products import bind
from swiftdask.native.arrays import Floats
from swiftdask.runners.base import Runner
from swiftdask.solver.baselines.cell_sampling import draw_cells
from swiftdask.solver.baselines.losses import CellLoss
from swiftdask.tensor.base import Tensor

_MOST_UPDATES = 300
_TOLERANCE = 1e-4
_SLICE_CELLS = 2048
# The model's values at the cells of this many slices stay in the processor's cache.
_ROWS_AT_ONCE = 32
# Keeps a loading that dies away clear of subnormal numbers.
_FLOOR = 1e-100


def project_generalised(model: CPModel, tensor: Tensor, mode: int, runner: Runner, loss: CellLoss) -> Floats:
    """Return the rows of `mode` that minimise an estimate of `loss`, with the other factors fixed.

    `model` is that of a typical slice: its factor along `mode` is one row of ones.
    """
    sweep, cells = bind(loss, tensor, runner), _SliceCells(model, loss.offset)
    factors = list(model.factors)
    factors[mode] = rows = np.tile(model.weights, (tensor.shape[mode], 1))
    moving = np.arange(len(rows))
    for _ in range(_MOST_UPDATES):
        current = rows[moving]
        pulls, pushes = sweep(factors, mode).sums[mode][moving], cells.gradient(current)
        updated = current * (pulls / pushes) ** loss.safe_power
        rows[moving] = np.maximum(updated, _FLOOR * updated.max(axis=1, keepdims=True))
        imbalance, scale = np.vecdot(current, np.abs(pulls - pushes)), np.vecdot(current, pushes)
        moving = moving[(imbalance > _TOLERANCE * scale) & updated.any(axis=1)]
        if len(moving) == 0:
            break
    return rows


class _SliceCells:
    """One sample of a slice's cells, which depends on the model alone and so serves every slice alike."""

    def __init__(self, model: CPModel, offset: float) -> None:
        cells = draw_cells(model, offset, _SLICE_CELLS, np.random.default_rng(0))
        self._components = np.prod(
            [factor[cells.column(m)] for m, factor in enumerate(model.factors)], axis=0
        )
        self._weights, self._offset = cells.values, offset

    def gradient(self, rows: Floats) -> Floats:
        """Estimate the gradient of Σ log(m + offset) over each row's slice."""
        parts = np.array_split(rows, 1 + len(rows) // _ROWS_AT_ONCE)
        slopes = (self._weights / (part @ self._components.T + self._offset) for part in parts)
        return np.concatenate([slope @ self._components for slope in slopes])
