"""The published iteration: Sinkhorn steps, whole Δ(Tₙ) blocks at the driver, Π, and each mode in turn."""

from collections.abc import Sequence

import numpy as np

from swiftdask.costs.base import Cost
from swiftdask.cp.model import CPModel, floored
from swiftdask.native.arrays import Array, Floats
from swiftdask.runners.base import Runner
from swiftdask.solver.driver import Iterate, Memory
from swiftdask.solver.wasserstein import WassersteinLoss
from swiftdask.tensor.base import Tensor
from swiftdask.transport.relaxation import Relaxation
from swiftdask.transport.sinkhorn import SinkhornWork, key_products

_OBJECTIVE_TOLERANCE = 1e-6


class PaperStep:
    """SWIFT as published. A fixed number of Sinkhorn steps gives no objective, so a second sweep does."""

    memory_type = Memory

    def __init__(
        self,
        tensor: Tensor,
        costs: Sequence[Cost | None],
        relaxations: Sequence[Relaxation | None],
        runner: Runner,
        steps: int,
        device: str = "cpu",
    ) -> None:
        self._loss = WassersteinLoss(tensor, costs, relaxations, runner, device)
        work = SinkhornWork(costs, relaxations)
        blocks = [block for mode in work.costs_by_mode for block in tensor.blocks(mode)]
        self._sweep, self._steps = runner.sweep(work, blocks), steps
        self._block_modes, self._terms = [block.mode for block in blocks], len(work.costs_by_mode)

    def begin(self, model: CPModel) -> Iterate[Memory]:
        model = floored(model)
        evaluation = self._loss.evaluate(model, _OBJECTIVE_TOLERANCE)
        return Iterate(model, evaluation.objective, evaluation.scale, Memory())

    def advance(self, current: Iterate[Memory]) -> Iterate[Memory]:
        factors = current.model.weighted_factors()
        deltas = self._sweep(factors, self._steps).wholes
        for mode in range(len(factors)):
            shares = np.zeros_like(factors[mode])
            for fibre_mode, block in zip(self._block_modes, deltas, strict=True):
                _rearrange(block, fibre_mode, factors, mode, shares)
            others = np.prod([factor.sum(axis=0) for m, factor in enumerate(factors) if m != mode], axis=0)
            factors[mode] = shares / (self._terms * others)
        return self.begin(CPModel.from_factors(factors))

    def final_objective(self, current: Iterate[Memory]) -> float:
        return self._loss.final_objective(current)


def _rearrange(block: Array, fibre_mode: int, factors: Sequence[Floats], mode: int, shares: Floats) -> None:
    """Π: add each component's share of a block of Δ(Tₙ) to the rows of `mode`."""
    own = factors[fibre_mode]
    products = key_products(block["keys"], fibre_mode, factors)
    ratios = block["delta"] / np.maximum(products @ own.T, np.finfo(float).tiny)
    if mode == fibre_mode:
        shares += own * (ratios.T @ products)
    else:
        np.add.at(shares, block["keys"][:, mode - (mode > fibre_mode)], products * (ratios @ own))
