"""Recipes: how to make a mode's cost once its tensor is known, and how to price labels that come later."""

import warnings
from abc import ABC, abstractmethod
from dataclasses import dataclass, field, replace
from numbers import Integral, Real
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd

from swiftdask.costs.base import Categories, Cost, CostWarning, Knowledge, in_batches
from swiftdask.costs.derived import DerivedCost, PrunedCost, RectangularCost
from swiftdask.costs.structure import Form
from swiftdask.native.arrays import Array, Floats
from swiftdask.runners.base import Runner
from swiftdask.tensor.base import Tensor
from swiftdask.tensor.keying import NULL_WORDS, by_position, keyed, one_each, without_words
from swiftdask.tensor.labels import listing, locate, require_all

LONGEST_DENSE = 4096
"""A cosine cost from the data is a matrix up to this many indices, and a neighbour graph above."""

NEIGHBOURS = 16
"""The number of moves that a neighbour graph keeps for each index, by default."""


@dataclass(frozen=True)
class TensorMode:
    """The mode of a tensor for which a cost is wanted, and whether that cost may shape itself."""

    tensor: Tensor
    number: int
    runner: Runner
    shaped: bool = True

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

    @property
    def is_outside(self) -> bool:
        """Whether the cost brings knowledge from outside the tensor."""
        return True

    @property
    def is_poolable(self) -> bool:
        """Whether labels that the cost finds near may share one row of the factor."""
        return False

    @abstractmethod
    def build(self, mode: TensorMode) -> Cost:
        """Return the cost."""

    def form(self, size: int) -> Form:
        """Return how the cost of a mode of this size will be held, without building it."""
        return Form("formula", size)

    def graph(self, mode: TensorMode, k: int) -> Cost:
        """Return the cost with only the `k` cheapest moves of each data index allowed."""
        full = self.build(mode)
        moves = full.nearest(k, mode.runner)
        return PrunedCost(full, moves.description, moves)


@dataclass(frozen=True, eq=False)
class LabelRecipe(Recipe):
    """A cost from what is known of each label: its row in a table, or else the label itself.

    A subclass says what a row means (`features`) and what that makes a move cost (`measure`). Matching by
    label, missing labels and unseen ones are dealt with here.
    """

    shaped: bool = field(default=True, kw_only=True)

    table_field: ClassVar[str] = "table"
    has_many_rows: ClassVar[bool] = False
    """Whether a label may have several rows."""

    @property
    def is_poolable(self) -> bool:
        return True

    @classmethod
    def from_stored(cls, **parts: Any) -> Self:
        """Rebuild a stored recipe. One that was stored without `shaped` gave plain distances."""
        return cls(**{"shaped": False} | parts)

    @abstractmethod
    def features(self, rows: pd.DataFrame, known: pd.DataFrame | None) -> pd.DataFrame:
        """Return what the rows say, under the same index, without the rows that say nothing.

        For the model's own labels `known` is None, and a bad row is refused. For unseen labels it holds the
        model's features, and a bad row is left out.
        """

    @abstractmethod
    def measure(self, features: pd.DataFrame, size: int, total: int) -> Cost:
        """Return the square cost of `total` labels, whose positions index the `features`.

        The first `size` are the model's, and any scale must come from those alone.
        """

    def places(self, features: pd.DataFrame, size: int) -> Floats | None:
        """Return what `Knowledge.places` does."""
        return None

    def categories(self, features: pd.DataFrame, size: int) -> list[Categories]:
        """Return what `Knowledge.categories` does."""
        return []

    def build(self, mode: TensorMode) -> Cost:
        labels = mode.labels
        table = self.keyed_table(labels)
        features, positions = self.read(table, labels, None)
        _check_missing(labels.delete(positions), labels)
        # The rest of the table can price unseen labels later. It is a copy, safe from the user's edits.
        spare = None if table is None else table[locate(table.index, labels) < 0]
        recipe = replace(self, shaped=self.shaped and mode.shaped, **{self.table_field: spare})
        cost = recipe.measure(features, mode.size, mode.size)
        return LabelCost(cost, cost.description, recipe, features)

    def read(
        self, table: pd.DataFrame | None, labels: pd.Index, known: pd.DataFrame | None
    ) -> tuple[pd.DataFrame, Array]:
        """Return the features of those `labels` that have any, indexed by position, and those positions."""
        if table is None:
            rows = labels.to_flat_index().to_frame(name="label")
        else:
            rows = by_position(table, labels)
            if known is None and 2 * rows.index.nunique() < len(labels):
                require_all(rows.index.to_numpy(), table.index, labels, "the table's rows")
            rows = rows.apply(without_words, words=NULL_WORDS).set_axis(labels[rows.index])
        features = self.features(rows, known)
        features = features.set_axis(labels.get_indexer(features.index))
        if not self.has_many_rows:
            features = one_each(features, labels, "the table's rows" if known is None else None)
        return features, features.index.unique().to_numpy()

    def keyed_table(self, labels: pd.Index) -> pd.DataFrame | None:
        """Return the user's table, indexed by label."""
        table = getattr(self, self.table_field)
        return None if table is None else keyed(table, labels)


@dataclass(frozen=True, eq=False, repr=False)
class LabelCost(DerivedCost):
    """A `LabelRecipe`'s cost, with the `features` of the model's labels, against which it prices others."""

    recipe: LabelRecipe
    features: pd.DataFrame

    @property
    def knowledge(self) -> Knowledge:
        return _LabelKnowledge(self, self.inner.knowledge.is_ordered, self.recipe.is_poolable)


@dataclass(frozen=True, eq=False)
class _LabelKnowledge(Knowledge):
    """What a recipe read of the model's labels, and the rows that its table has for other labels."""

    cost: LabelCost

    @property
    def places(self) -> Floats | None:
        return self.cost.recipe.places(self.cost.features, self.cost.size)

    def categories(self) -> list[Categories]:
        return self.cost.recipe.categories(self.cost.features, self.cost.size)

    def _extended(self, unseen: pd.Index) -> tuple[Cost, Array]:
        cost, size, is_priced = self.cost, self.cost.size, np.zeros(len(unseen), dtype=bool)
        new, found = cost.recipe.read(self._spare_rows, unseen, cost.features)
        if len(found) == 0:
            return cost, is_priced
        features = pd.concat([cost.features, new.set_axis(size + np.searchsorted(found, new.index))])
        square = cost.recipe.measure(features, size, size + len(found))
        # A label that is equally far from all of the model's labels resembles none, so it is not priced.
        columns = (square.columns(batch)[:, :size] for batch in in_batches(square, size, square.size))
        is_priced[found] = np.concatenate(
            [np.ptp(batch, axis=1) > 1e-9 * batch.max(axis=1) for batch in columns]
        )
        chosen = np.flatnonzero(np.append(np.ones(size, dtype=bool), is_priced[found])).astype(np.int32)
        return RectangularCost(square, cost.description, size, chosen), is_priced

    def _without(self, labels: pd.Index) -> Cost:
        if (spare := self._spare_rows) is None:
            return self.cost
        recipe = self.cost.recipe
        kept: dict[str, Any] = {recipe.table_field: spare[locate(spare.index, labels) < 0]}
        return replace(self.cost, recipe=replace(recipe, **kept))

    @property
    def _spare_rows(self) -> pd.DataFrame | None:
        return getattr(self.cost.recipe, self.cost.recipe.table_field)


def _check_missing(missing: pd.Index, labels: pd.Index) -> None:
    if 2 * len(missing) > len(labels):
        raise ValueError(
            f"its table has gaps for {len(missing):,} of the mode's {len(labels):,} labels: "
            f"{listing(missing)}. Fill them in."
        )
    if len(missing):
        warn_of_missing(missing, labels)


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
