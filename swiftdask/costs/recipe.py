"""Recipes: how to make a mode's cost once its tensor is known."""

import warnings
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from numbers import Integral, Real
from typing import Any

import numpy as np
import pandas as pd

from swiftdask.costs.base import Cost, CostWarning
from swiftdask.costs.derived import PrunedCost
from swiftdask.costs.structure import Form
from swiftdask.runners.base import Runner
from swiftdask.tensor.base import Tensor
from swiftdask.tensor.labels import listing

LONGEST_DENSE = 4096
"""A cosine cost from the data is a matrix up to this many indices, and a neighbour graph above."""

NEIGHBOURS = 16
"""The number of moves that a neighbour graph keeps for each index, by default."""


@dataclass(frozen=True)
class TensorMode:
    """The mode of a tensor for which a cost is wanted.

    Attributes
    ----------
    shaped
        Whether the cost may shape itself for a fit, rather than give plain distances.
    column
        For a part of a stacked tensor, the name that its mode had before, which a table's key may have.
    """

    tensor: Tensor
    number: int
    runner: Runner
    shaped: bool = True
    column: str | None = None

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

    def part(self, name: str) -> "TensorMode":
        """Return one part of this stacked mode, as the same mode of that part's own tensor."""
        return replace(self, tensor=self.tensor.part(name), column=self.tensor.parts[name].column)


class Recipe(ABC):
    """How to make a mode's cost, once the tensor is known."""

    @property
    def is_outside(self) -> bool:
        """Whether the cost brings knowledge from outside the tensor."""
        return True

    @property
    def is_automatic(self) -> bool:
        """Whether this is the recipe of ``"auto"``, which `recipes_by_name` drops from some modes."""
        return False

    @property
    def is_poolable(self) -> bool:
        """Whether labels that the cost finds near may share one row of the factor."""
        return False

    @abstractmethod
    def build(self, mode: TensorMode) -> Cost:
        """Return the cost."""

    def form(self, mode: TensorMode) -> Form:
        """Return the outline of the cost's structure, without reading the tensor's entries."""
        return Form("formula", mode.size)

    def graph(self, mode: TensorMode, k: int) -> Cost:
        """Return the cost with only the `k` cheapest moves of each data index allowed."""
        full = self.build(mode)
        moves = full.nearest(k, mode.runner)
        return PrunedCost(full, moves.description, moves)


@contextmanager
def naming_errors(name: str, kind: str = "mode") -> Iterator[None]:
    """Say in any `ValueError` which mode's or part's cost it is about."""
    try:
        yield
    except ValueError as error:
        if str(error).startswith("The cost of "):
            raise
        raise ValueError(f"The cost of {kind} {name!r}: {error}") from None


def warn_of_missing(missing: pd.Index, labels: pd.Index) -> None:
    """Say that a cost's table lacks some of a mode's labels."""
    message = (
        f"The cost of {labels.name} knows nothing of {len(missing):,} of its {len(labels):,} labels, which "
        f"count as far from all others: {listing(missing)}."
    )
    warnings.warn(message, CostWarning, stacklevel=2)


def check_positive(name: str, value: Any) -> None:
    """Refuse a setting that is not a finite positive number."""
    if not (isinstance(value, Real) and 0 < float(value) < np.inf):
        raise ValueError(f"{name} must be a positive number, not {value!r}.")


def check_count(name: str, value: Any) -> None:
    """Refuse a setting that is not a positive whole number."""
    if not (isinstance(value, Integral) and int(value) > 0):
        raise ValueError(f"{name} must be a whole number of at least 1, not {value!r}.")
