"""The Wasserstein loss of a CP model: one sweep of transport over every mode that has a cost."""

from collections.abc import Sequence
from typing import Self

import numpy as np

from swiftdask.costs.base import Cost, identity
from swiftdask.cp.model import CPModel
from swiftdask.cp.observed import observed_parts
from swiftdask.native.arrays import Floats
from swiftdask.runners.base import Runner
from swiftdask.solver.driver import Iterate, Memory
from swiftdask.solver.loss import Evaluation
from swiftdask.tensor.base import Tensor
from swiftdask.transport.contraction import NO_MODE, TransportSettings
from swiftdask.transport.passes import Pass
from swiftdask.transport.pooled import bind_transport
from swiftdask.transport.relaxation import Relaxation

# The reported objective is promised to a relative 1e-6, of which the remainder is left for rounding.
_REPORTED_ERROR = 5e-7
# The final sweep aims at this share of that error, so that it need not be repeated if the objective falls.
_SAFETY_FACTOR = 0.8


class WassersteinLoss:
    """SWIFT's objective on one tensor. Each mode with a cost has a relaxation, and all of them have one λ.

    Losses that differ only in their data may share one dict of `passes`, and so their tables of the kernel.
    """

    row_tolerance = 5e-3

    def __init__(
        self,
        tensor: Tensor,
        costs: Sequence[Cost | None],
        relaxations: Sequence[Relaxation | None],
        runner: Runner,
        device: str = "cpu",
        passes: dict[int, Pass] | None = None,
    ) -> None:
        self.tensor, self.runner, self._data_mass = tensor, runner, tensor.sum()
        self._terms, self._device = (costs, relaxations), device
        self._work, self._sweep = bind_transport(tensor, costs, relaxations, runner, device, passes)
        self._relaxations = [
            each for mode, each in enumerate(relaxations) if each and mode in self._work.modes
        ]

    @classmethod
    def across(
        cls,
        mode: int,
        tensor: Tensor,
        costs: Sequence[Cost | None],
        relaxations: Sequence[Relaxation | None],
        runner: Runner,
        device: str = "cpu",
        passes: dict[int, Pass] | None = None,
    ) -> Self:
        """Return a loss that is separable over the slices of `mode`, as a projection needs.

        Transport along `mode` would tie its rows together, so only the other modes' costs count. If they have
        none, no mass moves.
        """
        costs = [None if other == mode else cost for other, cost in enumerate(costs)]
        relaxations = [*relaxations]
        if all(cost is None for cost in costs):
            costs[mode - 1] = identity(tensor.shape[mode - 1])
            relaxations[mode - 1] = next(filter(None, relaxations))
        return cls(tensor, costs, relaxations, runner, device, passes)

    @property
    def mass_price(self) -> float:
        return sum(relaxation.lam_model for relaxation in self._relaxations)

    @property
    def target_power(self) -> float:
        return self._work.model_power

    def on(self, tensor: Tensor) -> Self:
        return type(self)(tensor, *self._terms, self.runner, self._device, self._work.passes)

    def evaluate(self, model: CPModel, tolerance: float) -> Evaluation:
        return self._evaluation(model, TransportSettings(tolerance))

    def measure(self, model: CPModel, tolerance: float) -> Evaluation:
        return self._evaluation(model, TransportSettings(tolerance, only=NO_MODE))

    def row_sums(self, factors: Sequence[Floats], mode: int, tolerance: float) -> Floats:
        return self._sweep(factors, TransportSettings(tolerance, mode)).sums[mode] / len(self._relaxations)

    def final_objective(self, current: Iterate[Memory]) -> float:
        objective, error = current.objective, current.error
        # The error allowed is relative to the objective, which may turn out far smaller than it first seemed.
        while error > _REPORTED_ERROR * abs(objective):
            error = _SAFETY_FACTOR * _REPORTED_ERROR * abs(objective)
            settings = TransportSettings(min(error / current.scale, _REPORTED_ERROR), only=NO_MODE)
            objective = self._evaluation(current.model, settings).objective
        return objective

    def _evaluation(self, model: CPModel, settings: TransportSettings) -> Evaluation:
        gathered = self._sweep(model.weighted_factors(), settings)
        masses = model.weights * observed_parts(self.tensor.exposure, model.factors)
        plans = self._work.summarise(gathered.totals)
        # This is an upper bound on the loss, so an inexact sweep can never pass for progress.
        empty_plans = sum(each.loss(masses.sum(), self._data_mass, 0.0) for each in self._relaxations)
        objective, scale = empty_plans - plans.gain, self._relaxations[0].lam_model * plans.mass
        if not (scale > 0 and np.isfinite(objective)):
            raise ValueError(
                f"The transport plans have a mass of {scale}. The costs are too large for lam to move "
                "or keep any mass: rescale them to about one, with zeros on the diagonal."
            )
        sums = [gathered.sums.pop(mode) / len(self._relaxations) for mode in sorted(gathered.sums)]
        return Evaluation(float(objective), scale, sums, masses, plans.model_power)
