"""Poisson CP: the generalised KL divergence from the data to the model, minimised by EM."""

from collections.abc import Sequence

import numpy as np

from swiftdask.native.arrays import Array, Floats
from swiftdask.runners.base import Contribution, Rows, Runner
from swiftdask.solver.baselines.products import NonzeroWork, Products
from swiftdask.solver.driver import Iterate
from swiftdask.solver.model import CPModel
from swiftdask.tensor.base import Tensor
from swiftdask.tensor.blocks import FibreBlock


class PoissonWork(NonzeroWork):
    """Shares each count among the components, and adds up the shares by mode and row."""

    def __call__(
        self, block: FibreBlock, rows: Rows, factors: Sequence[Floats], settings: None, state: Array | None
    ) -> Contribution:
        products = Products(block, factors)
        ratios = block.values / products.model_values()
        sums = {mode: factors[mode] * product for mode, product in products.mttkrp(ratios).items()}
        return Contribution(sums, np.array([block.values @ np.log(ratios)]))


class PoissonStep:
    """EM for Poisson CP. The objective is Σ x log(x/m) - x + m over all cells."""

    def __init__(self, tensor: Tensor, runner: Runner) -> None:
        self._mass = tensor.sum()
        self._sweep = runner.sweep(PoissonWork(), tensor.blocks(tensor.ndim - 1))

    def begin(self, model: CPModel) -> Iterate:
        model = CPModel(model.weights, [np.maximum(factor, 1e-30) for factor in model.factors])
        gathered = self._sweep(model.weighted_factors(), None)
        objective = float(gathered.totals[0] - self._mass + model.weights.sum())
        return Iterate(model, objective, self._mass, {f"sums{mode}": s for mode, s in gathered.sums.items()})

    def advance(self, current: Iterate) -> Iterate:
        sums = [current.memory[f"sums{mode}"] for mode in range(len(current.model.factors))]
        return self.begin(CPModel(sums[0].sum(axis=0), CPModel.from_factors(sums).factors))

    def final_objective(self, current: Iterate) -> float:
        return current.objective
