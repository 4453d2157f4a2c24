"""What the passes that run compiled code on the processor share: a block, turned into plain arrays."""

import threading
from abc import abstractmethod
from collections.abc import Callable
from itertools import accumulate
from typing import Any, ClassVar, NamedTuple, TypeVar

import numpy as np

from swiftdask.costs.base import Cost
from swiftdask.costs.structure import Form
from swiftdask.native.arrays import Array, Floats, Indices, Offsets, aligned_zeros, frozen
from swiftdask.native.simd import padded
from swiftdask.runners.demand import Demand, Workload
from swiftdask.tensor.blocks import FibreBlock
from swiftdask.tensor.exposure import ExposureTable
from swiftdask.tensor.parts import STACKED_MODE
from swiftdask.transport.accuracy import Accuracy, duality_gap
from swiftdask.transport.exposure_kernels import Runs
from swiftdask.transport.passes import BlockResult, BlockTask, Pass
from swiftdask.transport.relaxation import Relaxation
from swiftdask.transport.tile_kernels import Fibres

Arrays = TypeVar("Arrays")

# An exposure of ones, so that fits with and without one share their compiled code.
_NO_RUNS = Runs(
    starts=frozen(np.empty((0, 0), np.int32)),
    stops=frozen(np.empty(0, np.int32)),
    weights=frozen(np.empty(0)),
    fill=1.0,
    peak=1.0,
    first_index=0,
    columns=np.empty(0, np.int64),
    indices=np.empty(0, np.int32),
    first_rows=np.empty(0, np.int64),
    memo=np.empty(0, np.int64),
)


class FibreTask(NamedTuple):
    """A block, as compiled code takes it.

    Attributes
    ----------
    fibres, runs
        The fibres, whose `columns` are data indices, and their exposure.
    rows, own
        The model indices that they reach in their own mode, and those rows of its factor.
    accuracy, contracts_own
        How exactly to solve them, and whether their own mode's sums are wanted.
    most_entries
        The number of nonzeros in the fullest fibre.
    """

    fibres: Fibres
    runs: Runs
    rows: Indices
    own: Floats
    accuracy: Accuracy
    contracts_own: bool
    most_entries: int


class CompiledPass(Pass):
    """A pass for one structure of cost.

    A new one is listed in `DEVICES`, in choice.py. Neither the loss nor the plan needs to know more of it.
    """

    structure: ClassVar[type]
    """The class of `Structure` that it can solve."""

    def __init__(self, cost: Cost, relaxation: Relaxation) -> None:
        super().__init__(cost, relaxation)
        self._thread = threading.local()

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.cost, self.relaxation)

    @staticmethod
    @abstractmethod
    def takes(form: Form) -> bool:
        """Say whether this pass can solve costs of a form."""

    @classmethod
    def can_solve(cls, cost: Cost, relaxation: Relaxation) -> bool:
        """Say whether this pass can solve a cost that has its structure."""
        return cls.takes(cost.structure.form)

    @staticmethod
    @abstractmethod
    def demand(form: Form, workload: Workload) -> Demand:
        """Estimate the time and the memory of a sweep, before the cost is built."""

    @classmethod
    def built_demand(cls, cost: Cost, workload: Workload) -> Demand:
        """Estimate the demand under a cost that has been built, and so may say more than its form."""
        return cls.demand(cost.structure.form, workload)

    def __call__(self, task: BlockTask) -> BlockResult:
        if task.exposure is None:
            return self._on_table(task, None, 0)
        block, tables = task.block, task.exposure.tables
        if len(tables) > 1:
            touched = task.reached if block.mode == STACKED_MODE else block.rows[STACKED_MODE]
            tables = [(span, table) for span, table in tables if _is_within(span, touched).any()]
        if len(tables) == 1:
            return self._on_table(task, tables[0][1], tables[0][0].start)
        # Each part of a stacked tensor has an exposure of its own, so its fibres are solved apart.
        labels, result = block.column(STACKED_MODE), task.no_result()
        for span, table in tables:
            nonzeros = np.flatnonzero(_is_within(span, labels))
            if block.mode == STACKED_MODE:
                self._check_within(span, block.rows[STACKED_MODE])
            found = self._on_table(piece := task.only(nonzeros), table, span.start)
            task.log_v[nonzeros] = piece.log_v
            result.totals[:] += found.totals
            for mode, sums in found.sums.items():
                result.sums[mode] += sums
        return result

    @abstractmethod
    def _solve(self, task: FibreTask) -> Floats | None:
        """Solve the fibres, add to the other modes' sums, and return their own mode's if they are wanted."""

    def _reused(self, allocate: Callable[..., Arrays], room: int, *arguments: Any) -> Arrays:
        """Return the working arrays ``allocate(room, *arguments)``, or this thread's last, if they suffice.

        Those hold stale values. Allocating them anew can take longer than solving a small block.
        """
        held = vars(self._thread)
        last = held.get(allocate.__name__)
        if last is None or last[0] < room or last[1] != arguments:
            last = held[allocate.__name__] = room, arguments, allocate(room, *arguments)
        return last[2]

    def _check_within(self, span: range, indices: Indices) -> None:
        if not _is_within(span, self.reach(indices[_is_within(span, indices)])).all():
            raise ValueError(
                "Mass cannot move between parts that have exposures of their own. Give each part its own "
                "cost, by its name."
            )

    def _on_table(self, task: BlockTask, table: ExposureTable | None, first_label: int) -> BlockResult:
        """Solve fibres under one table of exposure, which starts at `first_label` of the stacked mode."""
        block, relaxation, own = task.block, self.relaxation, task.factors[task.block.mode]
        others, rank = [task.factors[mode] for mode in block.other_modes], own.shape[1]
        bounds = np.array([0, *accumulate(map(len, others))])
        stacked, stacked_sums = aligned_zeros((2, bounds[-1], padded(rank)), np.float64)
        np.concatenate(others, out=stacked[:, :rank])
        contracted = {mode: n for n, mode in enumerate(block.other_modes) if mode in task.contracted}
        fibres = Fibres(
            keys=frozen(block.keys),
            offsets=frozen(block.offsets),
            positions=frozen(block.positions),
            values=frozen(block.values),
            columns=frozen(block.rows[block.mode]),
            log_v=task.log_v,
            factors=stacked,
            sums=stacked_sums,
            first_rows=bounds,
            contracted=np.array([*contracted.values()], np.int64),
            totals=np.zeros(3),
        )
        runs = _NO_RUNS if table is None else _runs(block, table, first_label, bounds)
        entries = int((block.offsets[1:] - block.offsets[:-1]).max(initial=0))
        accuracy, contracts_own = task.accuracy(relaxation), block.mode in task.contracted
        own_sums = self._solve(FibreTask(fibres, runs, task.reached, own, accuracy, contracts_own, entries))

        sums = {mode: stacked_sums[bounds[n] : bounds[n + 1], :rank] for mode, n in contracted.items()}
        if own_sums is not None:
            sums[block.mode] = own_sums
        mass, divergence, evaluations = fibres.totals.tolist()
        gain = relaxation.mass_gain * mass - duality_gap(divergence, relaxation)
        return BlockResult(sums, np.array([mass, gain, relaxation.model_power * mass, evaluations]))


def _is_within(span: range, indices: Indices) -> Array:
    return (span.start <= indices) & (indices < span.stop)


def _runs(block: FibreBlock, table: ExposureTable, first_label: int, bounds: Offsets) -> Runs:
    others, peak = block.other_modes, table.peak
    table = table.along(block.mode) if block.mode in table.modes else table
    return Runs(
        starts=frozen(table.starts),
        stops=frozen(table.stops),
        weights=frozen(table.weights),
        fill=float(table.fill),
        peak=peak,
        first_index=first_label * (block.mode == STACKED_MODE),
        columns=np.array([others.index(mode) for mode in table.modes if mode != block.mode], np.int64),
        indices=np.concatenate([block.rows[mode] - first_label * (mode == STACKED_MODE) for mode in others]),
        first_rows=bounds,
        memo=np.full(5, -1),
    )
