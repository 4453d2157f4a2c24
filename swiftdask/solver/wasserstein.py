"""The Wasserstein loss of a CP model: one sweep of transport over every mode that has a cost."""

import itertools
import math
from collections.abc import Sequence

import numpy as np

from swiftdask.costs.base import Cost
from swiftdask.costs.given import Identity
from swiftdask.costs.recipe import Mode
from swiftdask.cp.model import CPModel
from swiftdask.native.arrays import Floats
from swiftdask.runners.base import Runner, Sweep
from swiftdask.solver.driver import Iterate
from swiftdask.solver.multiplicative import Evaluation
from swiftdask.solver.rows import fit_shares
from swiftdask.solver.smoothing import RowPrior
from swiftdask.tensor.base import Tensor
from swiftdask.transport.accuracy import Accuracy, duality_gap
from swiftdask.transport.contraction import TransportWork
from swiftdask.transport.relaxation import Relaxation

# The reported objective is promised to a relative 1e-6. The rest of that is left for rounding.
_REPORTED_ERROR = 4e-7
# A projection's slack halves with each sweep, whatever the batch. The sums err by about its square root, and
# rows can stop only once that is below their own tolerance.
_FIRST_PROJECTION_SLACK, _LEAST_PROJECTION_SLACK = 3e-3, 1e-9


class WassersteinLoss:
    """SWIFT's objective on one tensor."""

    def __init__(
        self, tensor: Tensor, costs: Sequence[Cost | None], relaxation: Relaxation, runner: Runner
    ) -> None:
        self._sweep = _transport_sweep(tensor, costs, relaxation, runner)
        self._relaxation, self._data_mass = relaxation, tensor.sum()
        self._terms = sum(cost is not None for cost in costs)

    @property
    def mass_price(self) -> float:
        return self._terms * self._relaxation.lam_model

    def evaluate(self, model: CPModel, slack: float) -> Evaluation:
        gathered = self._sweep(model.weighted_factors(), Accuracy.within(slack, self._relaxation))
        plan_mass, model_mass = float(gathered.totals[0]), float(model.weights.sum())
        objective = self._relaxation.loss(self._terms * model_mass, self._terms * self._data_mass, plan_mass)
        # The dual is a lower bound. Histories compare sweeps of unequal accuracy, and want the upper one.
        objective += duality_gap(float(gathered.totals[1]), self._relaxation)
        if not (plan_mass > 0 and np.isfinite(objective)):
            raise ValueError(
                f"The transport plans have a mass of {plan_mass}. The costs are too large for lam to move "
                "or keep any mass: rescale them to about one, with zeros on the diagonal."
            )
        sums = [gathered.sums[mode] for mode in range(len(model.factors))]
        for summed in sums:
            summed /= self._terms
        return Evaluation(
            objective, self._relaxation.lam_model * plan_mass, sums, self._relaxation.model_power
        )

    def final_objective(self, current: Iterate) -> float:
        size, objective = math.inf, current.objective
        while abs(objective) < size / 2:  # An objective near zero shows its size only in a closer look.
            size = abs(objective)
            objective = self.evaluate(current.model, _REPORTED_ERROR * min(size / current.scale, 1)).objective
        return objective


def project(
    model: CPModel,
    tensor: Tensor,
    mode: int,
    costs: Sequence[Cost | None],
    relaxation: Relaxation,
    runner: Runner,
    prior: RowPrior | None = None,
) -> Floats:
    """Return the rows of `mode` that minimise the loss of `tensor`, with the other factors fixed.

    Transport along `mode` would tie its rows together, so only the other modes' costs count. If they have
    none, no mass moves. The rows are drawn towards `prior`, if there is one.
    """
    others: list[Cost | None] = [None if other == mode else cost for other, cost in enumerate(costs)]
    if all(cost is None for cost in others):
        others[mode - 1] = Identity().build(Mode(tensor, (mode - 1) % tensor.ndim, runner))
    size, rank = tensor.shape[mode], len(model.weights)
    if tensor.nnz == 0:
        return np.zeros((size, rank))
    sweep = _transport_sweep(tensor, others, relaxation, runner)
    sweeps = itertools.count()

    def sums_at(rows: Floats) -> Floats:
        slack = max(_FIRST_PROJECTION_SLACK * 0.5 ** next(sweeps), _LEAST_PROJECTION_SLACK)
        # In float32, a row's place in a tile could tip a stopping test, and so let the batch show in the row.
        accuracy = Accuracy.within(slack, relaxation)._replace(precision=np.float64)
        sums = sweep([*model.factors[:mode], rows, *model.factors[mode + 1 :]], accuracy).sums[mode]
        return sums if prior is None else prior.blended(sums)

    shares, masses = fit_shares(sums_at, size, rank)
    # Scaling a row by c scales its plans by c^p, and at the best c their mean mass is the row's.
    mean_masses = masses / sum(cost is not None for cost in others)
    rows: Floats = shares * mean_masses[:, None] ** (1 / (1 - relaxation.model_power))
    return rows


def _transport_sweep(
    tensor: Tensor, costs: Sequence[Cost | None], relaxation: Relaxation, runner: Runner
) -> Sweep[Accuracy]:
    work = TransportWork(costs, relaxation)
    return runner.sweep(work, [block for mode in work.kernels for block in tensor.blocks(mode)])
