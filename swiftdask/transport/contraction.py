"""Transport on one block, with Δ contracted for every factor: the work that a SWIFT sweep sends out."""

from collections.abc import Sequence
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np

from swiftdask.costs.base import Cost
from swiftdask.native.arrays import Array, Floats, Offsets, aligned_zeros, frozen
from swiftdask.native.simd import padded
from swiftdask.runners.base import Contribution, Rows
from swiftdask.tensor.blocks import FibreBlock
from swiftdask.tensor.exposure import Exposure
from swiftdask.transport.accuracy import Accuracy, duality_gap
from swiftdask.transport.choice import choose_pass
from swiftdask.transport.exposure_kernels import Runs
from swiftdask.transport.passes import FibreTask
from swiftdask.transport.relaxation import Relaxation
from swiftdask.transport.tile_kernels import Fibres


class TransportSettings(NamedTuple):
    """What one sweep of transport asks for.

    Attributes
    ----------
    tolerance
        The error allowed in each mode's loss, as a share of λ₁ΣΔ.
    only
        The one mode whose sums are wanted, or None for all and for an exact loss.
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

    With an `exposure` E, a fibre's model values are multiplied by E.
    """

    def __init__(
        self,
        costs: Sequence[Cost | None],
        relaxations: Sequence[Relaxation | None],
        exposure: Exposure | None = None,
        device: str = "cpu",
    ) -> None:
        self.passes = {
            mode: choose_pass(cost, relaxation, device)
            for mode, (cost, relaxation) in enumerate(zip(costs, relaxations, strict=True))
            if cost is not None and relaxation is not None
        }
        self._exposure = exposure
        self._peak = 1.0 if exposure is None else float(exposure.weights.max(initial=exposure.fill))

    @property
    def modes(self) -> list[int]:
        """The modes that have a cost."""
        return list(self.passes)

    @property
    def model_power(self) -> float:
        """The plain mean of `Relaxation.model_power`, for use before any sweep has weighed the modes."""
        return float(np.mean([chosen.relaxation.model_power for chosen in self.passes.values()]))

    def summarise(self, totals: Floats) -> PlanTotals:
        """Return what the gathered `totals` of a sweep say of its plans."""
        mass = gain = powered_mass = 0.0
        for mode, chosen in self.passes.items():
            relaxation, (plans, divergence, _) = chosen.relaxation, totals[mode].tolist()
            mass += plans
            gain += relaxation.mass_gain * plans - duality_gap(divergence, relaxation)
            powered_mass += relaxation.model_power * plans
        return PlanTotals(mass, gain, powered_mass / mass if mass else 0.0, float(totals[:, 2].sum()))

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
        others, rank = [factors[mode] for mode in block.other_modes], factors[0].shape[1]
        bounds = np.array([0, *accumulate(map(len, others))])
        stacked, stacked_sums = aligned_zeros((2, bounds[-1], padded(rank)), np.float64)
        np.concatenate(others, out=stacked[:, :rank])
        wanted = {mode: column for column, mode in enumerate(block.other_modes) if only in (None, mode)}
        totals = np.zeros((len(factors), 3))
        fibres = Fibres(
            keys=frozen(block.keys),
            offsets=frozen(block.offsets),
            positions=frozen(block.positions),
            values=frozen(block.values),
            columns=frozen(block.rows[block.mode]),
            log_v=np.zeros(block.nnz, np.float32) if state is None else state.copy(),
            factors=stacked,
            sums=stacked_sums,
            first_rows=bounds,
            contracted=np.array([*wanted.values()], np.int64),
            totals=totals[block.mode],
        )
        chosen, runs = self.passes[block.mode], self._runs(block, bounds)
        accuracy = Accuracy.within(tolerance, chosen.relaxation, precision, for_loss=only is None)
        contracts_own = only in (None, block.mode)
        task = FibreTask(fibres, runs, rows[block.mode], factors[block.mode], accuracy, contracts_own)
        own_sums = chosen(task)

        sums = {mode: stacked_sums[bounds[n] : bounds[n + 1], :rank] for mode, n in wanted.items()}
        if own_sums is not None:
            sums[block.mode] = own_sums
        return Contribution(sums, totals, fibres.log_v)

    def _runs(self, block: FibreBlock, bounds: Offsets) -> Runs:
        exposure, others = self._exposure, block.other_modes
        if exposure is None:  # An exposure of ones lets both kinds of fit share their compiled code.
            starts, stops, weights = np.empty((0, 0), np.int32), np.empty(0, np.int32), np.empty(0)
            fill, columns = 1.0, []
        else:
            exposure = exposure.along(block.mode) if block.mode in exposure.modes else exposure
            starts, stops, weights, fill = exposure.starts, exposure.stops, exposure.weights, exposure.fill
            columns = [others.index(mode) for mode in exposure.modes if mode != block.mode]
        return Runs(
            starts=frozen(starts),
            stops=frozen(stops),
            weights=frozen(weights),
            fill=float(fill),
            peak=self._peak,
            columns=np.array(columns, np.int64),
            indices=np.concatenate([block.rows[mode] for mode in others]),
            first_rows=bounds,
            memo=np.full(5, -1),
        )
