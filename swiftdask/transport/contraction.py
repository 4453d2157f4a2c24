"""Transport on one block, with Δ contracted for every factor: the work that a SWIFT sweep sends out."""

import sys
from collections.abc import Sequence
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np

from swiftdask.costs.base import Cost, NeighbourCost
from swiftdask.native.arrays import Array, Floats, aligned_zeros, frozen
from swiftdask.native.simd import padded
from swiftdask.runners.base import Contribution, Rows
from swiftdask.tensor.blocks import FibreBlock
from swiftdask.transport.accuracy import Accuracy
from swiftdask.transport.gibbs import GibbsKernel
from swiftdask.transport.pass_kernels import dense_pass, graph_pass
from swiftdask.transport.relaxation import Relaxation
from swiftdask.transport.run_kernels import Fibres
from swiftdask.transport.state_kernels import Problem


class Request(NamedTuple):
    """What one sweep of transport asks for.

    Attributes
    ----------
    slack
        The error allowed in each mode's loss, as a share of λ₁ΣΔ.
    only
        The one mode whose sums are wanted, or None for all. It must not be the fibres' own.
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
    """

    def __init__(self, costs: Sequence[Cost | None], relaxations: Sequence[Relaxation | None]) -> None:
        self.kernels = {
            mode: GibbsKernel(cost, relaxation)
            for mode, (cost, relaxation) in enumerate(zip(costs, relaxations, strict=True))
            if cost is not None and relaxation is not None
        }

    def rows(self, block: FibreBlock) -> Rows:
        return block.rows_with(self.kernels[block.mode].reach(block.rows[block.mode]))

    def __call__(
        self,
        block: FibreBlock,
        rows: Rows,
        factors: Sequence[Floats],
        settings: Request,
        state: Array | None,
    ) -> Contribution:
        kernel = self.kernels[block.mode]
        q, kappa = kernel.relaxation.q, kernel.relaxation.kappa
        accuracy = Accuracy.within(settings.slack, kernel.relaxation, settings.precision)
        others, rank = [factors[mode] for mode in block.other_modes], factors[0].shape[1]
        bounds = np.array([0, *accumulate(map(len, others))])
        stacked, other_sums = aligned_zeros((2, bounds[-1], padded(rank)), np.float64)
        np.concatenate(others, out=stacked[:, :rank])
        # The fibres' own factor may be rounded to float32, so its scale moves to one that is not.
        peaks = factors[block.mode].max(axis=0, initial=sys.float_info.min)
        own = np.divide(factors[block.mode], peaks, order="C")
        stacked[: bounds[1], :rank] *= peaks

        log_v = np.zeros(block.nnz, np.float32) if state is None else state.copy()
        own_sums, totals = np.zeros(own.shape), np.zeros((len(factors), 3))
        for run, table, columns in kernel.runs(block, accuracy.precision):
            offsets = block.offsets[run.start : run.stop + 1]
            inputs: list[Array] = [block.keys[run], offsets, block.positions, block.values, columns]
            fibres = Fibres._make(
                [*map(frozen, inputs), log_v, stacked, other_sums, bounds, totals[block.mode]]
            )
            problem = Problem(*table, q, kappa, float(accuracy.tolerance))
            if isinstance(kernel.cost, NeighbourCost):
                graph_pass(
                    problem, fibres, own, own_sums, frozen(rows[block.mode]), frozen(kernel.cost.neighbours)
                )
            else:
                dense_pass(problem, fibres, own, own_sums)

        sums = {
            mode: other_sums[bounds[n] : bounds[n + 1], :rank] for n, mode in enumerate(block.other_modes)
        }
        sums[block.mode] = own_sums
        wanted = sums if settings.only is None else {settings.only: sums[settings.only]}
        return Contribution(wanted, totals, log_v)
