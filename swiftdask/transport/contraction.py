"""Transport on one block, with Δ contracted for every factor: the work that a SWIFT sweep sends out."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from swiftdask.costs.base import Cost
from swiftdask.native.arrays import Array, Floats
from swiftdask.runners.base import Contribution, Rows
from swiftdask.tensor.blocks import FibreBlock
from swiftdask.tensor.exposure import Exposure
from swiftdask.transport.accuracy import Accuracy
from swiftdask.transport.choice import choose_pass
from swiftdask.transport.passes import BlockTask, Pass
from swiftdask.transport.relaxation import Relaxation

NO_MODE = -1
"""As `TransportSettings.only`, this asks for the loss alone."""


class TransportSettings(NamedTuple):
    """What one sweep of transport asks for.

    Attributes
    ----------
    tolerance
        The error allowed in each mode's loss, as a share of λ₁ΣΔ.
    only
        The one mode whose sums are wanted, with no promise of the loss. None asks for the loss and for every
        mode's sums, and `NO_MODE` for the loss without sums.
    precision
        float32 or float64. None takes the cheaper one that keeps within the tolerance.
    """

    tolerance: float
    only: int | None = None
    precision: Any = None


class PlanTotals(NamedTuple):
    """What a sweep found of the optimal plans, over all the modes that have a cost.

    Attributes
    ----------
    mass
        The plans' total mass.
    gain
        How far the loss lies below that of empty plans, which is λ₁ Σ model + λ₂ Σ data for each mode. The
        duality gap is taken off, so sweeps of any accuracy give an upper bound of the loss.
    model_power
        The mean of `Relaxation.model_power`, weighted by the plans' mass.
    evaluations
        The number of times that a fibre's dual was evaluated.
    """

    mass: float
    gain: float
    model_power: float
    evaluations: float


class TransportWork:
    """Solves a block's fibres against a CP model.

    Its sums are, for each mode and row, every component's share of Δ. `summarise` reads its totals. Its state
    is log v for each nonzero. The data's indices need not be the model's, as a cost may be rectangular.

    With an `exposure` E, a fibre's model values are multiplied by E. A mapping gives one for the fibres of
    each mode. Instances with the same costs may share one dict of `passes`, which is filled as needed.
    """

    def __init__(
        self,
        costs: Sequence[Cost | None],
        relaxations: Sequence[Relaxation | None],
        exposure: Exposure | Mapping[int, Exposure | None] | None = None,
        device: str = "cpu",
        passes: dict[int, Pass] | None = None,
    ) -> None:
        self.passes = {} if passes is None else passes
        for mode, (cost, relaxation) in enumerate(zip(costs, relaxations, strict=True)):
            if cost is not None and relaxation is not None and mode not in self.passes:
                self.passes.setdefault(mode, choose_pass(cost, relaxation, device))
        self._exposures = exposure if isinstance(exposure, Mapping) else dict.fromkeys(self.passes, exposure)

    @property
    def modes(self) -> list[int]:
        """The modes that have a cost."""
        return list(self.passes)

    @property
    def model_power(self) -> float:
        """The plain mean of `Relaxation.model_power`, for use before any sweep has weighed the modes."""
        return float(np.mean([chosen.model_power for chosen in self.passes.values()]))

    def summarise(self, totals: Floats) -> PlanTotals:
        """Return what the gathered `totals` of a sweep say of its plans."""
        mass, gain, powered_mass, evaluations = totals.tolist()
        return PlanTotals(mass, gain, powered_mass / mass if mass else 0.0, evaluations)

    def rows(self, block: FibreBlock) -> Rows:
        return block.rows_with(self.passes[block.mode].reach(block.rows[block.mode]))

    def __call__(
        self,
        block: FibreBlock,
        rows: Rows,
        factors: Sequence[Floats],
        settings: TransportSettings,
        state: Array | None,
    ) -> Contribution:
        tolerance, only, precision = settings
        for_loss = only in (None, NO_MODE)
        task = BlockTask(
            block=block,
            exposure=self._exposures[block.mode],
            reached=rows[block.mode],
            factors=factors,
            contracted=[mode for mode in range(len(factors)) if only in (None, mode)],
            accuracy=partial(Accuracy.within, tolerance, precision=precision, for_loss=for_loss),
            log_v=np.zeros(block.nnz, np.float32) if state is None else state.copy(),
        )
        sums, totals = self.passes[block.mode](task)
        return Contribution(sums, totals, task.log_v)
