"""Poisson CP: the generalised KL divergence from the data to the model, minimised by EM."""

from collections.abc import Sequence

import numpy as np

from swiftdask.cp.model import FLOOR, CPModel, floored
from swiftdask.cp.products import NonzeroWork, Products, bind
from swiftdask.native.arrays import Array, Floats
from swiftdask.runners.base import Contribution, Rows, Runner
from swiftdask.solver.driver import Iterate
from swiftdask.solver.multiplicative import Evaluation
from swiftdask.solver.rows import fit_shares
from swiftdask.tensor.base import Tensor
from swiftdask.tensor.blocks import FibreBlock


class PoissonWork(NonzeroWork):
    """Gives the MTTKRP of x/m, and Σ x log(x/m). Its setting is the one mode wanted, or None for all."""

    def __call__(
        self,
        block: FibreBlock,
        rows: Rows,
        factors: Sequence[Floats],
        settings: int | None,
        state: Array | None,
    ) -> Contribution:
        products = Products(block, factors)
        ratios = block.values / products.model_values()
        return Contribution(products.mttkrp(ratios, settings), np.array([block.values @ np.log(ratios)]))


class PoissonLoss:
    """Σ x log(x/m) − x + m over all cells, for a `MultiplicativeStep`. Σm is the sum of the weights."""

    mass_price = 1.0

    def __init__(self, tensor: Tensor, runner: Runner) -> None:
        self._mass, self._sweep = tensor.sum(), bind(PoissonWork(), tensor, runner)

    def evaluate(self, model: CPModel, slack: float) -> Evaluation:
        factors = model.weighted_factors()
        gathered = self._sweep(factors, None)
        objective = float(gathered.totals[0] - self._mass + model.weights.sum())
        return Evaluation(
            objective, self._mass, [factor * gathered.sums[m] for m, factor in enumerate(factors)]
        )

    def final_objective(self, current: Iterate) -> float:
        return current.objective


def project_poisson(model: CPModel, tensor: Tensor, mode: int, runner: Runner) -> Floats:
    """Return the rows of `mode` that minimise the Poisson loss, with the other factors fixed."""
    sweep, factors = bind(PoissonWork(), tensor, runner), floored(model).factors

    def sums_at(shares: Floats) -> Floats:
        factors[mode] = np.maximum(shares, FLOOR)  # The sweep visits the rows that have stopped too.
        return shares * sweep(factors, mode).sums[mode]

    shares, masses = fit_shares(sums_at, tensor.shape[mode], len(model.weights))
    return shares * masses[:, None]
