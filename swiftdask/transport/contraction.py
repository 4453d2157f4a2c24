"""Transport on one block, with Δ contracted for every factor: the work that a SWIFT sweep sends out."""

from collections.abc import Sequence

import numpy as np

from swiftdask.costs.base import Cost, NeighbourCost
from swiftdask.native.arrays import Array, Floats, aligned_zeros, frozen
from swiftdask.native.simd import LANES, padded
from swiftdask.runners.base import Contribution, Rows
from swiftdask.tensor.blocks import FibreBlock
from swiftdask.transport.accuracy import Accuracy
from swiftdask.transport.gibbs import GibbsKernel, log_span
from swiftdask.transport.pass_kernels import Fibres, dense_pass, graph_pass
from swiftdask.transport.product_kernels import GROUP
from swiftdask.transport.relaxation import Relaxation
from swiftdask.transport.state_kernels import Problem, Scratch

# BLAS has fast paths without packing for products of up to about this many terms.
_TILE_TERMS = 10**6
_TILE_FIBRES = (32, 128)


class TransportWork:
    """Solves a block's fibres against a CP model.

    Its sums are, for each mode and row, every component's share of Δ. Its totals are the plans' mass, that
    mass times the divergence left, and the number of evaluations. Its state is log v for each nonzero.
    """

    def __init__(self, costs: Sequence[Cost | None], relaxation: Relaxation) -> None:
        self.relaxation = relaxation
        self.kernels = {
            mode: GibbsKernel(cost, relaxation.rho) for mode, cost in enumerate(costs) if cost is not None
        }

    def rows(self, block: FibreBlock) -> Rows:
        return block.rows_with(self.kernels[block.mode].reach(block.rows[block.mode]))

    def __call__(
        self,
        block: FibreBlock,
        rows: Rows,
        factors: Sequence[Floats],
        settings: Accuracy,
        state: Array | None,
    ) -> Contribution:
        kernel, q, kappa = self.kernels[block.mode], self.relaxation.q, self.relaxation.kappa
        rank = factors[0].shape[1]
        bounds = np.cumsum([0, *(len(rows[mode]) for mode in block.other_modes)], dtype=np.int32)
        stacked = _stack([factors[mode] for mode in block.other_modes])
        # The fibres' own factor may be rounded to float32, so its scale moves to one that is not.
        peaks = factors[block.mode].max(axis=0, initial=np.finfo(float).tiny)
        own = factors[block.mode] / peaks
        stacked[: bounds[1], :rank] *= peaks

        keys, values = frozen(block.keys + bounds[:-1]), frozen(np.append(block.values, np.zeros(LANES)))
        log_v = np.zeros(len(values), np.float32) if state is None else state.copy()
        other_sums, totals, pulls = aligned_zeros(stacked.shape, np.float64), np.zeros(3), np.zeros(own.shape)
        for run, table, columns in kernel.runs(block, settings.precision):
            offsets = block.offsets[run.start : run.stop + 1]
            rest = slice(offsets[0], None)
            nonzeros = frozen(offsets - offsets[0]), frozen(columns), values[rest], log_v[rest]
            fibres = Fibres(keys[run], *nonzeros, stacked, other_sums, totals)
            problem = Problem(*table, log_span(settings.precision), q, kappa, float(settings.tolerance))
            if isinstance(kernel.cost, NeighbourCost):
                pulls += _on_graph(problem, fibres, own, kernel.cost.neighbours, rows[block.mode])
            else:
                pulls += _on_all_cells(problem, fibres, own)

        sums = dict(zip(block.other_modes, np.split(other_sums[:, :rank], bounds[1:-1]), strict=True))
        return Contribution(sums | {block.mode: pulls * own}, totals, log_v)


def _stack(factors: Sequence[Floats]) -> Floats:
    """Put factors one below the other, with their rank padded to whole vectors."""
    rank = factors[0].shape[1]
    stacked = aligned_zeros((sum(map(len, factors)), padded(rank)), np.float64)
    np.concatenate(factors, out=stacked[:, :rank])
    return stacked


def _on_all_cells(problem: Problem, fibres: Fibres, own: Floats) -> Floats:
    size, rank = own.shape
    factor = aligned_zeros((problem.stride, rank), problem.table.dtype)
    transposed = aligned_zeros((rank, problem.stride), problem.table.dtype)
    factor[:size], transposed[:, :size] = own, own.T
    sums = aligned_zeros(transposed.shape, np.float64)
    tile = min(max(_TILE_TERMS // factor.size, _TILE_FIBRES[0]), _TILE_FIBRES[1])
    scratch = _scratch(problem, int(np.diff(fibres.offsets).max(initial=0)), size)
    dense_pass(problem, fibres, scratch, factor, transposed, sums, tile)
    return sums[:, :size].T


def _on_graph(problem: Problem, fibres: Fibres, own: Floats, neighbours: Array, rows: Array) -> Floats:
    factor = _stack([own])
    sums = aligned_zeros(factor.shape, np.float64)
    entries = int(np.diff(fibres.offsets).max(initial=0))
    scratch = _scratch(problem, entries, min(len(rows), entries * neighbours.shape[1]) + 1)
    graph_pass(problem, fibres, scratch, frozen(neighbours), frozen(rows), factor, sums)
    return sums[:, : own.shape[1]]


def _scratch(problem: Problem, entries: int, cells: int) -> Scratch:
    """Allocate working arrays for fibres with up to so many entries and cells."""
    precision, room = problem.table.dtype, padded(entries + GROUP)
    over_cells = Scratch._fields.index("b")
    over_entries = Scratch._fields.index("starts") - over_cells
    own_table = aligned_zeros(((entries + GROUP) * problem.stride if problem.is_log else 0,), precision)
    vectors = [
        *aligned_zeros((over_cells, padded(cells)), precision),
        *aligned_zeros((over_entries, room), precision),
    ]
    return Scratch._make([*vectors, np.zeros(room, np.int64), np.arange(room) * problem.stride, own_table])
