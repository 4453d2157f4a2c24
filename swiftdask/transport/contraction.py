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
from swiftdask.transport.accuracy import Accuracy
from swiftdask.transport.observed_kernels import Runs
from swiftdask.transport.pass_kernels import Fibres
from swiftdask.transport.passes import Task, choose_pass
from swiftdask.transport.relaxation import Relaxation


class Request(NamedTuple):
    """What one sweep of transport asks for.

    Attributes
    ----------
    slack
        The error allowed in each mode's loss, as a share of λ₁ΣΔ.
    only
        The one mode whose sums are wanted, or None for all and for an exact loss.
    precision
        float32 or float64. None takes the cheaper one that keeps within the slack.
    """

    slack: float
    only: int | None = None
    precision: Any = None


class TransportWork:
    """Solves a block's fibres against a CP model.

    Its sums are, for each mode and row, every component's share of Δ. Its totals have a row for each mode:
    the mass of the plans along it, that mass times the divergence left, and the number of evaluations. Its
    state is log v for each nonzero. Data indices may pass the size of a rectangular cost.

    With an `exposure` E, a fibre's model values are multiplied by E.
    """

    def __init__(
        self,
        costs: Sequence[Cost | None],
        relaxations: Sequence[Relaxation | None],
        exposure: Exposure | None = None,
    ) -> None:
        self.passes = {
            mode: choose_pass(cost, relaxation)
            for mode, (cost, relaxation) in enumerate(zip(costs, relaxations, strict=True))
            if cost is not None and relaxation is not None
        }
        self._exposure = exposure
        self._peak = 1.0 if exposure is None else float(exposure.weights.max(initial=exposure.fill))

    def rows(self, block: FibreBlock) -> Rows:
        return block.rows_with(self.passes[block.mode].reach(block.rows[block.mode]))

    def __call__(
        self,
        block: FibreBlock,
        rows: Rows,
        factors: Sequence[Floats],
        settings: Request,
        state: Array | None,
    ) -> Contribution:
        slack, only, precision = settings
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
            wanted=np.array([*wanted.values()], np.int64),
            totals=totals[block.mode],
        )
        chosen, runs = self.passes[block.mode], self._runs(block, bounds)
        accuracy = Accuracy.within(slack, chosen.relaxation, precision, for_loss=only is None)
        contracts_own = only in (None, block.mode)
        own_sums = chosen(Task(fibres, runs, rows[block.mode], factors[block.mode], accuracy, contracts_own))

        sums = {mode: stacked_sums[bounds[n] : bounds[n + 1], :rank] for mode, n in wanted.items()}
        if own_sums is not None:
            sums[block.mode] = own_sums
        return Contribution(sums, totals, fibres.log_v)

    def _runs(self, block: FibreBlock, bounds: Offsets) -> Runs:
        exposure, others = self._exposure, block.other_modes
        if exposure is None:  # It is one without runs, so that both kinds of fit share their compiled code.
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
