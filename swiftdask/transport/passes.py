"""What a pass is: the solver of a block's fibres for one structure of cost, on one device."""

from abc import ABC, abstractmethod
from typing import Any, ClassVar, NamedTuple

import numpy as np

from swiftdask.costs.base import Cost
from swiftdask.costs.structure import Form, Structure
from swiftdask.native.arrays import Floats, Indices
from swiftdask.runners.demand import Demand, Workload
from swiftdask.transport.accuracy import Accuracy
from swiftdask.transport.exposure_kernels import Runs
from swiftdask.transport.relaxation import Relaxation
from swiftdask.transport.tile_kernels import Fibres

NANOSECONDS_PER_FIBRE = 300.0
"""The part of a fibre's time that does not grow with its length."""


class FibreTask(NamedTuple):
    """One block, as a pass takes it.

    Attributes
    ----------
    fibres, runs
        The fibres, whose `columns` are data indices, and their exposure.
    rows, own
        The model indices that they reach in their own mode, and those rows of its factor.
    accuracy, contracts_own
        How exactly to solve them, and whether their own mode's sums are wanted.
    """

    fibres: Fibres
    runs: Runs
    rows: Indices
    own: Floats
    accuracy: Accuracy
    contracts_own: bool

    @property
    def most_entries(self) -> int:
        """The number of nonzeros in the fullest fibre."""
        return int(np.diff(self.fibres.offsets).max(initial=0))


class Pass(ABC):
    """Solves fibres under one cost. Its tables are made where they are used, and do not travel.

    A new one is listed in `DEVICES`, in choice.py. Neither the loss nor the plan needs to know more of it.
    """

    structure: ClassVar[type[Structure]]
    """The structures that it can solve."""

    kinds: ClassVar[tuple[str, ...]]
    """The kinds of `Form` that those have."""

    def __init__(self, cost: Cost, relaxation: Relaxation) -> None:
        self.cost, self.relaxation = cost, relaxation

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.cost, self.relaxation)

    @classmethod
    def suits(cls, cost: Cost, relaxation: Relaxation) -> bool:
        """Say whether this pass is a good way to solve a cost that has its structure."""
        return True

    @staticmethod
    @abstractmethod
    def demand(form: Form, workload: Workload) -> Demand:
        """Estimate the time and the memory of a sweep, before the cost is built."""

    def reach(self, indices: Indices) -> Indices:
        """Return the model indices that data at `indices` can exchange mass with."""
        return np.arange(self.cost.size, dtype=np.int32)

    @abstractmethod
    def __call__(self, task: FibreTask) -> Floats | None:
        """Solve the fibres, add to the other modes' sums, and return their own mode's if they are wanted."""
