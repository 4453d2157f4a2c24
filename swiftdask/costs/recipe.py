"""What a recipe is, and what it is told about its mode."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any

import numpy as np
import pandas as pd

from swiftdask.costs.base import Cost, NeighbourCost
from swiftdask.costs.neighbours import nearest
from swiftdask.runners.base import Runner
from swiftdask.tensor.base import Tensor

LONGEST_DENSE = 4096
"""A cost from the data is a matrix up to this many indices, and a neighbour graph above."""

NEIGHBOURS = 16


@dataclass(frozen=True)
class Mode:
    """The mode of a tensor for which a cost is wanted."""

    tensor: Tensor
    number: int
    runner: Runner

    @property
    def name(self) -> str:
        """The mode's name."""
        return self.tensor.modes[self.number]

    @property
    def size(self) -> int:
        """The mode's length."""
        return self.tensor.shape[self.number]

    @property
    def labels(self) -> pd.Index:
        """The mode's labels, under its name."""
        return self.tensor.labels[self.name].rename(self.name)


class Recipe(ABC):
    """How to make a mode's cost, once the tensor is known."""

    @abstractmethod
    def build(self, mode: Mode) -> Cost:
        """Return the cost."""

    def graph(self, mode: Mode, k: int) -> NeighbourCost:
        """Return the cost with only the `k` cheapest moves of each data index allowed."""
        return nearest(self.build(mode), k, mode.runner)


def check_positive(name: str, value: Any) -> None:
    """Refuse a setting that is not a finite positive number."""
    if not (isinstance(value, Real) and 0 < float(value) < np.inf):
        raise ValueError(f"{name} must be a positive number, not {value!r}.")


def check_count(name: str, value: Any) -> None:
    """Refuse a setting that is not a positive whole number."""
    if not (isinstance(value, Integral) and int(value) > 0):
        raise ValueError(f"{name} must be a whole number of at least 1, not {value!r}.")
