"""Costs from what is known of each label: matching a table to the mode, and pricing unseen labels."""

from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar

import numpy as np
import pandas as pd

from swiftdask.costs.base import Categories, Cost, DenseCost, Knowledge, spare_rows, without_people
from swiftdask.costs.derived import DerivedCost, RectangularCost
from swiftdask.costs.recipe import LONGEST_DENSE, Recipe, TensorMode, warn_of_missing
from swiftdask.costs.structure import Form, Groups
from swiftdask.native.arrays import Array, Floats, Indices
from swiftdask.runners.progress import with_progress
from swiftdask.tensor.keying import NULL_WORDS, by_position, keyed, one_each, without_words
from swiftdask.tensor.labels import as_numbers, listing, locate, require_all

# On a long mode, an unseen label's least cost is estimated from this many of the model's labels.
_MOST_CANDIDATES = 2**13
_UNSEEN_PER_BATCH = 256

DESCRIBED_BY_SAMPLES = (
    "A cost describes its labels by the samples{}, so a model without samples can keep it only as a matrix, "
    f"for up to {LONGEST_DENSE:,} labels and without pools of sets. If the names agree by chance, rename "
    "them in the cost's table. Otherwise fit with the cost 'cosine', which names no sample."
)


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

    @abstractmethod
    def features(self, rows: pd.DataFrame, known: pd.DataFrame | None) -> pd.DataFrame:
        """Return the rows' features under the same index, leaving out the rows that have none.

        For the model's own labels `known` is None, and a bad row is refused. For unseen labels it holds the
        features that the model has `retained`, and a bad row is left out.
        """

    @abstractmethod
    def measure(self, features: pd.DataFrame, size: int, total: int) -> Cost:
        """Return the square cost of `total` labels, whose positions index the `features`.

        The first `size` are the model's, and any scale must come from those alone.
        """

    def extend(self, fitted: "LabelCost", new: pd.DataFrame, total: int) -> Cost:
        """Return what `measure` does, given the `new` features of unseen labels. A subclass may save work."""
        return self.measure(pd.concat([fitted.features, new]), fitted.size, total)

    def retained(self, features: pd.DataFrame) -> pd.DataFrame:
        """Return as much of the features as a fitted model needs beside its cost."""
        return features

    def candidates(self, square: Cost, size: int, unseen: Indices) -> Indices:
        """Return model indices among which each `unseen` index finds its cheapest move, and a costly one."""
        if size <= _MOST_CANDIDATES or not self.is_poolable:
            return np.arange(size, dtype=np.int32)
        return np.linspace(0, size - 1, _MOST_CANDIDATES).astype(np.int32)

    def quality(self, least: Floats, cost: Cost) -> Floats:
        """Return how well labels are priced, given their `least` costs of a move.

        That is the move's weight in the kernel, rescaled so that the costliest move has 0 and a free one 1.
        """
        width = 1 + 1 / cost.proposed_rho
        return 1 - np.expm1(-least / width) / np.expm1(-cost.ceiling / width)

    def places(self, features: pd.DataFrame, size: int) -> Floats | None:
        """Return what `Knowledge.places` does."""
        return None

    def categories(self, features: pd.DataFrame, size: int) -> list[Categories]:
        """Return what `Knowledge.categories` does."""
        return []

    def build(self, mode: TensorMode) -> "LabelCost":
        labels, table = mode.labels, self.keyed_table(mode)
        features, positions = self.read(table, labels, None)
        _check_missing(labels.delete(positions), labels)
        # The rest of the table can price unseen labels later. It is a copy, safe from the user's edits.
        rest = None if table is None else spare_rows(table, locate(table.index, labels) < 0)
        spare: dict[str, Any] = {self.table_field: rest}
        recipe = replace(self, shaped=self.shaped and mode.shaped, **spare)
        cost = recipe.measure(features, mode.size, mode.size)
        return LabelCost(cost, cost.description, recipe, recipe.retained(features))

    def measured_form(self, mode: TensorMode) -> Form:
        """Return the `form` of a recipe whose structure depends on its table, by measuring the labels."""
        features, positions = self.read(self.keyed_table(mode), mode.labels, None)
        if 2 * len(positions) < mode.size:
            _check_missing(mode.labels.delete(positions), mode.labels)
        return self.measure(features, mode.size, mode.size).structure.form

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
            if any(dtype.kind in "OU" for dtype in rows.dtypes):
                rows = rows.apply(without_words, words=NULL_WORDS)
            rows = rows.set_axis(labels[rows.index])
        features = self.features(rows, known)
        features = features.set_axis(labels.get_indexer(features.index))
        if not self.has_many_rows:
            features = one_each(features, labels, "the table's rows" if known is None else None)
        return features, features.index.unique().to_numpy()

    def keyed_table(self, mode: TensorMode) -> pd.DataFrame | None:
        """Return the user's table, indexed by label."""
        table = getattr(self, self.table_field)
        return None if table is None else keyed(table, mode.labels, mode.column)


class CategoryRecipe(LabelRecipe):
    """A recipe whose labels fall into groups, so that a move within a smaller group costs less."""

    def candidates(self, square: Cost, size: int, unseen: Indices) -> Indices:
        if not isinstance(groups := square.structure, Groups):
            return np.arange(size, dtype=np.int32)
        examples = np.full(groups.count, -1, np.int32)
        examples[groups.of_model[:size]] = np.arange(size)
        return examples[examples >= 0]

    def quality(self, least: Floats, cost: Cost) -> Floats:
        """Return the share of the entropy over all labels that knowing a label's smallest group removes."""
        return 1 - least / cost.ceiling


@dataclass(frozen=True, eq=False, repr=False)
class LabelCost(DerivedCost):
    """A `LabelRecipe`'s cost, with the `features` of the model's labels, against which it prices others."""

    recipe: LabelRecipe
    features: pd.DataFrame
    display_names: pd.Series | None = None

    @property
    def knowledge(self) -> Knowledge:
        return _LabelKnowledge(self, self.inner.knowledge.is_ordered, self.recipe.is_poolable)

    def moves_from(self, model: Indices) -> Callable[[Indices], Floats]:
        return self.inner.moves_from(model)


@dataclass(frozen=True, eq=False)
class _LabelKnowledge(Knowledge):
    """What a recipe read of the model's labels, and the rows that its table has for other labels."""

    cost: LabelCost

    @property
    def places(self) -> Floats | None:
        return self.cost.recipe.places(self.cost.features, self.cost.size)

    @property
    def display_names(self) -> pd.Series | None:
        return self.cost.display_names

    def categories(self) -> list[Categories]:
        return self.cost.recipe.categories(self.cost.features, self.cost.size)

    def _priced(self, unseen: pd.Index) -> tuple[Cost, Floats]:
        cost, size, quality = self.cost, self.cost.size, np.zeros(len(unseen))
        new, found = cost.recipe.read(self._spare_rows, unseen, cost.features)
        if len(found) == 0:
            return cost, quality
        new = new.set_axis(size + np.searchsorted(found, new.index))
        square = cost.recipe.extend(cost, new, size + len(found))
        indices = np.arange(size, square.size, dtype=np.int32)
        batches = np.array_split(indices, 1 + len(indices) // _UNSEEN_PER_BATCH)
        shown = with_progress(batches, len(batches), "batches of unseen labels")
        quality[found] = np.concatenate([self._quality(square, batch) for batch in shown])
        chosen = np.append(np.arange(size, dtype=np.int32), indices[quality[found] > 0])
        return RectangularCost(square, cost.description, size, chosen), quality

    def _quality(self, square: Cost, unseen: Indices) -> Floats:
        recipe = self.cost.recipe
        costs = square.between(recipe.candidates(square, self.cost.size, unseen), unseen)
        least, most = costs.min(axis=0), costs.max(axis=0)
        # A label that is equally far from all of the model's labels resembles none, so it is not priced.
        is_priced, quality = most - least > 1e-9 * most, np.zeros(len(unseen))
        quality[is_priced] = np.clip(recipe.quality(least[is_priced], square), np.finfo(float).tiny, 1)
        return quality

    def _without(self, labels: pd.Index) -> Cost:
        cost, spare = self.cost, self._spare_rows
        if spare is None:
            return cost
        named = [_named_samples(names, labels) for names in (spare.columns, *_texts(cost.features))]
        if not any(map(len, named)):
            kept: dict[str, Any] = {cost.recipe.table_field: without_people(spare, labels)}
            return replace(cost, recipe=replace(cost.recipe, **kept))
        # The labels are described by the samples that hold them, so only the prices between them may stay.
        if cost.size > LONGEST_DENSE:
            raise ValueError(DESCRIBED_BY_SAMPLES.format(f" ({listing(max(named, key=len))})"))
        return DenseCost(cost.to_dense(), cost.description, rho=cost.proposed_rho)

    @property
    def _spare_rows(self) -> pd.DataFrame | None:
        return getattr(self.cost.recipe, self.cost.recipe.table_field)


def _texts(features: pd.DataFrame) -> list[pd.Index]:
    """Return the distinct cells of each column of text, such as the members of sets."""
    return [
        pd.Index(cells.dropna().unique()) for _, cells in features.select_dtypes(exclude="number").items()
    ]


def _named_samples(names: pd.Index, samples: pd.Index) -> pd.Index:
    """Return the samples that a table's columns or cells name. Numbers must nearly coincide with theirs."""
    if names.equals(pd.RangeIndex(len(names))):
        return names[:0]
    found = names[locate(names, samples) >= 0]
    is_chance = as_numbers(found).notna().all() and len(found) <= 0.9 * max(len(names), len(samples))
    return found[:0] if is_chance else found


def _check_missing(missing: pd.Index, labels: pd.Index) -> None:
    if 2 * len(missing) > len(labels):
        raise ValueError(
            f"its table has gaps for {len(missing):,} of the mode's {len(labels):,} labels: "
            f"{listing(missing)}. Fill them in."
        )
    if len(missing):
        warn_of_missing(missing, labels)
