"""Recipes: how to make a mode's cost once its tensor is known, and how to price labels that come later."""

import warnings
from abc import ABC, abstractmethod
from dataclasses import dataclass, field, replace
from numbers import Integral, Real
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd

from swiftdask.costs.base import Categories, Cost, CostWarning, Form, in_parts
from swiftdask.costs.derived import DerivedCost, PrunedCost, RectangularCost
from swiftdask.native.arrays import Array, Floats
from swiftdask.runners.base import Runner
from swiftdask.tensor.base import Tensor
from swiftdask.tensor.labels import keyed, listing, locate, require_all

LONGEST_DENSE = 4096
"""A cosine cost from the data is a matrix up to this many indices, and a neighbour graph above."""

NEIGHBOURS = 16

# "NA" and "None" are not here, because they also name real groups, such as North America.
_NULLS = ["\\N", "NULL", "null", "N/A", "n/a", "#N/A", "NaN", "nan"]


@dataclass(frozen=True)
class Mode:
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

    @abstractmethod
    def build(self, mode: Mode) -> Cost:
        """Return the cost."""

    def form(self, size: int) -> Form:
        """Return how the cost of a mode of this size will be held, without building it."""
        return Form("formula", size)

    def graph(self, mode: Mode, k: int) -> Cost:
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

    @classmethod
    def from_stored(cls, **parts: Any) -> Self:
        """Return a stored recipe. One from before recipes were shaped keeps its meaning."""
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
        """Return what `Cost.places` does."""
        return None

    def categories(self, features: pd.DataFrame, size: int) -> list[Categories]:
        """Return what `Cost.categories` does."""
        return []

    def build(self, mode: Mode) -> Cost:
        labels = mode.labels
        table = self._table(labels)
        features, positions = self.read(table, labels, None)
        _check_missing(labels.delete(positions), labels)
        # The cost keeps the rows of other labels only, as a copy that the user's edits do not reach.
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
            found = locate(table.index, labels)
            if known is None and 2 * len(np.unique(found[found >= 0])) < len(labels):
                require_all(found, table.index, labels, "the table's rows")
            order = np.argsort(found, kind="stable")[np.count_nonzero(found < 0) :]
            rows = table.iloc[order].apply(_without_nulls).set_axis(labels[found[order]])
        features = self.features(rows, known)
        features = features.set_axis(labels.get_indexer(features.index))
        if not (self.has_many_rows or features.index.is_unique):
            features = features[~features.rename_axis(" ").reset_index().duplicated().to_numpy()]
            is_repeated = features.index.duplicated(keep=False)
            if known is None and is_repeated.any():
                repeated = listing(labels[features.index[is_repeated].unique()])
                raise ValueError(f"the table's rows hold {repeated} more than once. Keep one of each.")
            features = features[~is_repeated]
        return features, features.index.unique().to_numpy()

    def _table(self, labels: pd.Index) -> pd.DataFrame | None:
        """Return the user's table, indexed by label."""
        table = getattr(self, self.table_field)
        if table is None:
            return None
        if isinstance(table, pd.DataFrame | pd.Series | dict):
            return keyed(pd.Series(table) if isinstance(table, dict) else table, labels)
        array = np.asarray(table)
        if array.ndim not in (1, 2) or len(array) != len(labels):
            raise ValueError(
                f"it needs a row for each of {len(labels):,} indices, but has shape {array.shape}."
            )
        return pd.DataFrame(array, labels)


@dataclass(frozen=True, eq=False, repr=False)
class LabelCost(DerivedCost):
    """A `LabelRecipe`'s cost, with the `features` of the model's labels, against which it prices others."""

    recipe: LabelRecipe
    features: pd.DataFrame

    @property
    def places(self) -> Floats | None:
        return self.recipe.places(self.features, self.size)

    def categories(self) -> list[Categories]:
        return self.recipe.categories(self.features, self.size)

    def extended(self, unseen: pd.Index) -> tuple[Cost, Array]:
        size, is_priced = self.size, np.zeros(len(unseen), dtype=bool)
        new, found = self.recipe.read(self._spare, unseen, self.features)
        if len(found) == 0:
            return self, is_priced
        features = pd.concat([self.features, new.set_axis(size + np.searchsorted(found, new.index))])
        square = self.recipe.measure(features, size, size + len(found))
        # A label that is equally far from all the model's says nothing of any.
        columns = (square.columns(part)[:, :size] for part in in_parts(square, size, square.size))
        is_priced[found] = np.concatenate(
            [np.ptp(part, axis=1) > 1e-9 * part.max(axis=1) for part in columns]
        )
        chosen = np.flatnonzero(np.append(np.ones(size, dtype=bool), is_priced[found])).astype(np.int32)
        return RectangularCost(square, self.description, size, chosen), is_priced

    def without(self, labels: pd.Index) -> Cost:
        if (spare := self._spare) is None:
            return self
        kept: dict[str, Any] = {self.recipe.table_field: spare[locate(spare.index, labels) < 0]}
        return replace(self, recipe=replace(self.recipe, **kept))

    @property
    def _spare(self) -> pd.DataFrame | None:
        spare: pd.DataFrame | None = getattr(self.recipe, self.recipe.table_field)
        return spare


def _without_nulls(cells: pd.Series) -> pd.Series:
    """Empty the cells that spell out a gap, so that their labels are not alike for sharing that text."""
    return cells.mask(cells.astype(str).isin(_NULLS)) if cells.dtype.kind in "OU" else cells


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
