"""Poisson CP: the generalised KL divergence from the data to the model, minimised by EM."""

import operator
from collections.abc import Sequence
from functools import cached_property, partial

import numpy as np

from swiftdask.cp.model import CPModel
from swiftdask.cp.observed import observed_parts
from swiftdask.cp.products import CellWork, bind
from swiftdask.native.arrays import Floats
from swiftdask.runners.base import Runner
from swiftdask.solver.driver import Iterate, Memory
from swiftdask.solver.loss import Evaluation
from swiftdask.tensor.base import Tensor
from swiftdask.tensor.blocks import FibreBlock
from swiftdask.tensor.exposure import Exposure

# Gains are measured against the data's mass while the loss is at least this share of it, as the noise in
# sparse counts ensures. Dense data are mostly a shared background that any model explains, so their mass says
# nothing of what is left to gain. Below this share, the scale falls with the square of the loss.
_LEAST_SPARSE_LOSS = 0.1
# The scale is at least this share of the mass, or a fit of noiseless data would never converge. At twice as
# much, fits of real spectra can stop on the plateau that comes before a faint component separates.
_MIN_SCALE = 0.005


class PoissonLoss:
    """Σ x log(x/m) − x + m over all cells, where m is the model's value times the exposure."""

    mass_price, target_power, row_tolerance = 1.0, 0.0, 1e-4

    def __init__(self, tensor: Tensor, runner: Runner) -> None:
        self.tensor, self.runner = tensor, runner
        self._mass, self._sweep = tensor.sum(), bind(_PoissonWork(), tensor, runner)

    def on(self, tensor: Tensor) -> "PoissonLoss":
        return PoissonLoss(tensor, self.runner)

    def evaluate(self, model: CPModel, tolerance: float) -> Evaluation:
        factors = model.weighted_factors()
        gathered = self._sweep(factors, None)
        masses = model.weights * observed_parts(self.tensor.exposure, model.factors)
        objective = float(gathered.totals[0] + self._constant + masses.sum())
        share = min(objective / (_LEAST_SPARSE_LOSS * self._mass), 1.0) ** 2
        sums = [factor * gathered.sums[mode] for mode, factor in enumerate(factors)]
        return Evaluation(objective, max(share, _MIN_SCALE) * self._mass, sums, masses)

    measure = evaluate

    def row_sums(self, factors: Sequence[Floats], mode: int, tolerance: float) -> Floats:
        # The sweep divides by the model's values in every row, so rows of zeros go in as ones.
        rows = factors[mode] + ~factors[mode].any(axis=1, keepdims=True)
        return factors[mode] * self._sweep([*factors[:mode], rows, *factors[mode + 1 :]], mode).sums[mode]

    def final_objective(self, current: Iterate[Memory]) -> float:
        return current.objective

    @cached_property
    def _constant(self) -> float:
        """The terms of the loss that do not depend on the model: −Σ x (1 + log exposure)."""
        if (exposure := self.tensor.exposure) is None:
            return -self._mass
        blocks = self.tensor.blocks(self.tensor.ndim - 1)
        return -self._mass - self.runner.fold(partial(_log_exposure, exposure), blocks, operator.add)


class _PoissonWork(CellWork):
    def at_nonzeros(self, values: Floats, model: Floats) -> tuple[Floats, Floats]:
        ratios = values / model
        return values * np.log(ratios), ratios


def _log_exposure(exposure: Exposure, block: FibreBlock) -> float:
    return float(block.values @ np.log(exposure.at(block.columns())))
