"""The interface of a pass, which is the solver of a block's fibres under one cost."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from typing import NamedTuple, Self

import numpy as np

from swiftdask.costs.base import Cost
from swiftdask.native.arrays import Array, Floats, Indices
from swiftdask.tensor.blocks import FibreBlock
from swiftdask.tensor.exposure import Exposure
from swiftdask.transport.accuracy import Accuracy
from swiftdask.transport.relaxation import Relaxation


class BlockTask(NamedTuple):
    """One block, as a pass takes it.

    Attributes
    ----------
    block, exposure
        The fibres, whose own mode has data indices, and the exposure of the model's cells.
    reached, factors
        The model indices that the fibres reach in their own mode. Those rows of its factor, and the block's
        rows of the others.
    contracted
        The modes whose sums are wanted.
    accuracy
        Says how exactly fibres must be solved under a relaxation.
    log_v
        Each nonzero's warm start, which the pass improves in place.
    """

    block: FibreBlock
    exposure: Exposure | None
    reached: Indices
    factors: Sequence[Floats]
    contracted: Collection[int]
    accuracy: Callable[[Relaxation], Accuracy]
    log_v: Array

    def only(self, nonzeros: Array) -> Self:
        """Return the task for the nonzeros at some sorted positions, without the fibres that are left empty.

        Its warm starts are a copy.
        """
        block, offsets = self.block, np.searchsorted(nonzeros, self.block.offsets)
        kept = np.flatnonzero(np.diff(offsets))
        piece = replace(
            block,
            keys=block.keys.take(kept, axis=0),
            offsets=np.append(offsets[kept], len(nonzeros)),
            positions=block.positions.take(nonzeros),
            values=block.values.take(nonzeros),
        )
        return self._replace(block=piece, log_v=self.log_v.take(nonzeros))

    def no_result(self) -> "BlockResult":
        """Return zeros, to which the results of pieces of the block can be added."""
        sums = {mode: np.zeros(self.factors[mode].shape) for mode in self.contracted}
        return BlockResult(sums, np.zeros(4))


class BlockResult(NamedTuple):
    """What a pass found on a block.

    Attributes
    ----------
    sums
        For each mode that is wanted, and each of the task's rows of it, every component's share of Δ.
    totals
        The plans' mass, their gain, their mass times their model power, and the number of evaluations.
    """

    sums: dict[int, Floats]
    totals: Floats


class Pass(ABC):
    """Solves fibres under one cost. Its tables are not pickled, but made where they are used."""

    def __init__(self, cost: Cost, relaxation: Relaxation) -> None:
        self.cost, self.relaxation = cost, relaxation

    @property
    def model_power(self) -> float:
        """`Relaxation.model_power`, or its mean if the cost's parts have several."""
        return self.relaxation.model_power

    def reach(self, indices: Indices) -> Indices:
        """Return, in rising order, the model indices that data at `indices` can exchange mass with."""
        return np.arange(self.cost.size, dtype=np.int32)

    @abstractmethod
    def __call__(self, task: BlockTask) -> BlockResult:
        """Solve a block's fibres, and contract their Δ."""
