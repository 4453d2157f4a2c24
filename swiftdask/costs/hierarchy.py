"""A cost from the ancestors that labels share in a tree of codes."""

import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import zip_longest
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from swiftdask.costs import shaping
from swiftdask.costs.base import PLAIN_RHO, Categories, Cost, CostWarning
from swiftdask.costs.distances import SetCost, TreeCost, incidence
from swiftdask.costs.labelled import CategoryRecipe, LabelCost
from swiftdask.costs.marginals import Sparse
from swiftdask.costs.recipe import TensorMode, check_count
from swiftdask.costs.structure import Form
from swiftdask.native.arrays import Array
from swiftdask.tensor.display_names import name_column
from swiftdask.tensor.keying import by_position
from swiftdask.tensor.labels import as_text, listing, locate_exactly, plain


class _Level(NamedTuple):
    """The nodes of one level: each one's code, last step and parent's number, and the labels under it."""

    codes: pd.Index
    steps: pd.Index
    parents: Array
    members: Sparse


@dataclass(frozen=True, eq=False)
class Hierarchy(CategoryRecipe):
    """A cost from a tree of codes: the smaller the group that two labels share, the cheaper a move.

    Give at most one of the first three arguments. With none, each character of a label is a level.

    Parameters
    ----------
    table
        The groups of each index, a column for each level from the broadest: a DataFrame indexed by label, or
        an array in the mode's order. A label with a gap belongs to no group at that level.
    separator
        The labels are paths, such as ``"heart|rhythm|slow"``, with this between the levels.
    prefixes
        The labels are codes whose first so many characters name a group: (1, 3) for I, I50, I50.9.
    names
        What to show in place of codes, for groups and for labels: a mapping or a Series by code, or a table
        with a column of codes and one of titles. A group of paths has its whole path as its code, or its last
        step. Names change no cost, and a code without one is shown as it is.
    shaped
        False gives the share of their levels at which two labels differ. A label is its own last level, and
        paths of depths d and e that share s levels cost 1 − s / √(d e).
    """

    table: Any = None
    separator: str | None = None
    prefixes: Sequence[int] | None = None
    names: Any = field(default=None, kw_only=True)

    def __post_init__(self) -> None:
        if sum(given is not None for given in (self.table, self.separator, self.prefixes)) > 1:
            raise ValueError("Give a hierarchy just one of table, separator and prefixes.")
        for length in self._lengths:
            check_count("Each of prefixes", length)

    def _groups_of(self, code: str) -> list[str]:
        return [code[:length] for length in self._lengths if length < len(code)] + [code]

    @cached_property
    def _lengths(self) -> list[int]:
        return [] if self.prefixes is None else np.unique(self.prefixes).tolist()

    def form(self, mode: TensorMode) -> Form:
        return Form("groups", mode.size)

    def build(self, mode: TensorMode) -> LabelCost:
        cost = super().build(mode)
        if self.names is None:
            return cost
        names = name_column(self.names, mode.labels, mode.column)
        of_labels = by_position(names, mode.labels)
        of_nodes = self._node_names(names, cost.features, mode.labels)
        if of_labels.empty and of_nodes.empty:
            raise ValueError(
                f"its names are for {listing(names.index) or 'nothing'}, but the labels are "
                f"{listing(mode.labels)}. Put the codes in the index, or in a column called {mode.name}."
            )
        shown = of_labels[~of_labels.index.duplicated()]
        kept: dict[str, Any] = {"names": of_nodes}
        return replace(cost, recipe=replace(cost.recipe, **kept), display_names=shown)

    def paths(self, cells: list[list[str]]) -> list[list[str | None]]:
        """Return each label's steps from the top, given its cells. A level that it skips is None."""
        if self.table is not None:
            steps = cells
        elif self.separator is not None:
            steps = [code.split(self.separator) for (code,) in cells]
        elif self.prefixes is not None:
            steps = [self._groups_of(code) for (code,) in cells]
        else:
            steps = [list(code) for (code,) in cells]
        return [[step or None for step in path] for path in steps]

    def features(self, rows: pd.DataFrame, known: pd.DataFrame | None) -> pd.DataFrame:
        """Return each label's path from the top, with NaN at the levels that it lacks."""
        cells = np.column_stack([as_text(pd.Index(column)).fillna("") for _, column in rows.items()]).tolist()
        features = pd.DataFrame(dict(enumerate(zip_longest(*self.paths(cells)))), rows.index, dtype=str)
        if known is None:
            nodes = _node_paths(features.reset_index(drop=True), len(features))
            if len(rows) > 1 and np.bincount(nodes.ravel())[1:].max(initial=0) < 2:
                raise ValueError(
                    f"no two of the labels {listing(rows.index)} share a group in this hierarchy."
                )
            _warn_of_order(pd.DataFrame(cells, columns=rows.columns))
        return features

    def measure(self, features: pd.DataFrame, size: int, total: int) -> Cost:
        paths = _node_paths(features, total)
        # A table's paths do not end in the label itself, as a code's do.
        description = f"hierarchy of up to {features.shape[1] + (self.table is not None)} levels"
        if self.shaped:
            nodes, parents, counts, _ = _tree(paths, size)
            description += ", shaped for categories"
            heights = shaping.cost_within_group(counts)
            return TreeCost(nodes, parents, heights, description, shaping.CATEGORY_RHO)
        if self.table is not None:
            paths = np.column_stack([paths, paths.max() + 1 + np.arange(total)])
        if paths.all():  # With all labels at one depth, this is a tree's distance, which is solved faster.
            nodes, parents, _, depths = _tree(paths, size)
            return TreeCost(nodes, parents, 1 - depths / paths.shape[1], description, PLAIN_RHO)
        owners, levels = np.nonzero(paths)
        return SetCost.of(incidence(owners, paths[owners, levels] - 1, (total, paths.max())), description)

    def categories(self, features: pd.DataFrame, size: int) -> list[Categories]:
        columns = [] if self.table is None else [name for name in self.table.columns if isinstance(name, str)]
        found = []
        for number, (codes, steps, parents, members) in enumerate(self._levels(features, size)):
            shown = steps if self.separator is not None else codes
            if self.names is not None:
                shown = pd.Index(self.names.reindex(codes).fillna(dict(zip(codes, shown, strict=True))))
                # No ancestor can tell apart two children of one parent that were given the same name.
                is_twin = pd.MultiIndex.from_arrays([parents, shown]).duplicated(keep=False)
                shown = shown.where(~is_twin, shown.astype(str) + " [" + steps.astype(str) + "]")
            title = columns[number] if number < len(columns) else f"level {number + 1}"
            found.append(Categories(title, shown, members))
        return found

    def _levels(self, features: pd.DataFrame, size: int) -> Iterator[_Level]:
        """Yield the levels above the labels themselves, broadest first."""
        nodes, features = _node_paths(features, size), features.reindex(range(size))
        for level in range(features.shape[1] - (self.table is None)):
            labels = np.flatnonzero(nodes[:, level])
            _, first, numbers = np.unique(nodes[labels, level], return_index=True, return_inverse=True)
            paths = features.iloc[labels[first], : level + 1]
            codes = steps = pd.Index(paths.iloc[:, -1]).rename(None)
            if self.table is None and self.prefixes is None:
                codes = pd.Index(map((self.separator or "").join, paths.fillna("").to_numpy()), dtype=str)
            parents = nodes[labels[first], :level].max(axis=1, initial=0)
            yield _Level(codes, steps, parents, incidence(labels, numbers, (size, len(first))))

    def _node_names(self, names: pd.Series, features: pd.DataFrame, labels: pd.Index) -> pd.Series:
        """Return the names of the nodes that have one, by their codes. Nothing else of `names` is kept."""
        texts, keys = names.to_numpy(), as_text(plain(names.index))
        found: dict[str, str] = {}
        for codes, steps, _, members in self._levels(features, len(labels)):
            # A group's code may equal that of a label outside it, as numbers do by chance. The names are then
            # for the labels, so this level gets none.
            twins = locate_exactly(codes, labels)
            if members[twins[twins >= 0], np.flatnonzero(twins >= 0)].sum() < np.count_nonzero(twins >= 0):
                continue
            for key in (steps, codes) if self.separator is not None else (codes,):
                rows = locate_exactly(key, keys)
                found.update(zip(codes[rows >= 0], texts[rows[rows >= 0]], strict=True))
        return pd.Series(found, dtype=str)


def _warn_of_order(levels: pd.DataFrame) -> None:
    """Warn of a column that merges the groups of the one before it, which a tree cannot do."""
    for level in range(1, levels.shape[1]):
        pairs = levels.iloc[:, level - 1 : level + 1].drop_duplicates()
        pairs = pairs[(pairs != "").all(axis=1)]
        before, after = pairs.nunique()
        # Real tables reuse a few names, such as "other", under several groups, so the nesting is not exact.
        if 1 < after < before and len(pairs) < 1.5 * before:
            message = (
                f"The hierarchy's column {pairs.columns[1]!r} has little effect, as its groups are broader "
                f"than those of {pairs.columns[0]!r} before it. Put the broadest column first."
            )
            warnings.warn(message, CostWarning, stacklevel=2)


def _node_paths(features: pd.DataFrame, total: int) -> Array:
    """Return each label's nodes, with zeros at levels that it lacks. Nodes count from 1, parents first."""
    paths, above = np.zeros((total, features.shape[1]), np.int64), np.zeros(total, np.int64)
    for level, (_, steps) in enumerate(features.reindex(range(total)).items()):
        names = pd.factorize(steps)[0]
        goes_on = names >= 0
        paths[goes_on, level] = paths.max() + 1 + pd.factorize((above * total + names)[goes_on])[0]
        above = np.where(goes_on, paths[:, level], above)
    return paths


def _tree(paths: Array, size: int) -> tuple[Array, Array, Array, Array]:
    """Return the tree of the nodes that hold two or more labels, at least one of them the model's.

    The result is each label's lowest node, and each node's parent, count of the model's labels, and depth.
    """
    paths = np.pad(paths, [(0, 0), (1, 0)])
    held, in_model = (np.bincount(part.ravel(), minlength=paths.max() + 1) for part in (paths, paths[:size]))
    in_model[0] = size
    is_kept = (held > 1) & (in_model > 0)
    is_kept[0] = True
    # A child has a higher number than its parent, so a running maximum finds the lowest kept node.
    lowest = np.maximum.accumulate(((np.cumsum(is_kept) - 1) * is_kept)[paths], axis=1).astype(np.int32)
    parents, descends = np.zeros(is_kept.sum(), np.int32), lowest[:, 1:] > lowest[:, :-1]
    parents[lowest[:, 1:][descends]] = lowest[:, :-1][descends]
    depths = np.zeros(len(parents))
    depths[lowest[:, 1:][descends]] = 1 + np.nonzero(descends)[1]
    return lowest[:, -1].copy(), parents, in_model[is_kept], depths
