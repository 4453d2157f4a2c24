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
        others, rank = [factors[mode] for mode in block.other_modes], factors[0].shape[1]
        bounds = np.array([0, *accumulate(map(len, others))])
        stacked, other_sums = aligned_zeros((2, bounds[-1], padded(rank)), np.float64)
        np.concatenate(others, out=stacked[:, :rank])
        wanted = {mode: n for n, mode in enumerate(block.other_modes) if settings.only in (None, mode)}
        log_v = np.zeros(block.nnz, np.float32) if state is None else state.copy()
        totals = np.zeros((len(factors), 3))

        inputs: list[Array] = [
            block.keys,
            block.offsets,
            block.positions,
            block.values,
            block.rows[block.mode],
        ]
        outputs = other_sums, bounds, np.array([*wanted.values()], np.int64), totals[block.mode]
        fibres = Fibres._make([*map(frozen, inputs), log_v, stacked, *outputs])
        chosen, own = self.passes[block.mode], (rows[block.mode], factors[block.mode])
        slack, only, precision = settings
        accuracy = Accuracy.within(slack, chosen.relaxation, precision, for_loss=only is None)
        own_sums = chosen(Task(fibres, self._runs(block, bounds), *own, accuracy, only in (None, block.mode)))
        sums = {mode: other_sums[bounds[n] : bounds[n + 1], :rank] for mode, n in wanted.items()}
        return Contribution(sums if own_sums is None else sums | {block.mode: own_sums}, totals, log_v)

    def _runs(self, block: FibreBlock, bounds: Offsets) -> Runs:
        exposure, others = self._exposure, block.other_modes
        table: list[Array]
        # No exposure is one without runs, so that both kinds of fit share their compiled code.
        if exposure is None:
            table, fill, columns = [np.empty((0, 0), np.int32), np.empty(0, np.int32), np.empty(0)], 1.0, []
        else:
            exposure = exposure.along(block.mode) if block.mode in exposure.modes else exposure
            table, fill = [exposure.starts, exposure.stops, exposure.weights], float(exposure.fill)
            columns = [others.index(mode) for mode in exposure.modes if mode != block.mode]
        keys = np.array(columns, np.int64), np.concatenate([block.rows[mode] for mode in others]), bounds
        return Runs._make([*map(frozen, table), fill, self._peak, *keys, np.full(5, -1)])
