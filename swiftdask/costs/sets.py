"""Costs from what the labels share: members of a set, or ancestors in a tree of codes."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import zip_longest
from typing import Any, ClassVar

import numpy as np
import pandas as pd
import scipy.sparse

from swiftdask.costs import shaping
from swiftdask.costs.base import PLAIN_RHO, Categories, Cost, CostWarning
from swiftdask.costs.distances import SetCost, TreeCost, row_kinds
from swiftdask.costs.marginals import Sparse
from swiftdask.costs.recipe import LabelRecipe, check_count
from swiftdask.costs.structure import Form
from swiftdask.native.arrays import Array
from swiftdask.tensor.labels import as_text, listing


@dataclass(frozen=True, eq=False)
class Sets(LabelRecipe):
    """A cost from the members that labels share, such as genres or tags.

    Parameters
    ----------
    table
        Text such as ``"Comedy|Drama"``: a Series or DataFrame indexed by label, or an array in the mode's
        order. A label may have several rows, and each column has members of its own.
    separator
        What stands between the members in a cell.
    shaped
        False gives the plain cosine distance, 1 − |A ∩ B| / √(|A| |B|).
    """

    table: Any
    separator: str = "|"

    has_many_rows: ClassVar[bool] = True

    def form(self, size: int) -> Form:
        return Form("groups", size)

    def features(self, rows: pd.DataFrame, known: pd.DataFrame | None) -> pd.DataFrame:
        cells = pd.concat(
            {number: rows.iloc[:, number].reset_index(drop=True) for number in range(rows.shape[1])}
        )
        listed = cells.explode().astype(str).fillna("").str.split(self.separator, regex=False).explode()
        columns, numbers = (listed.index.get_level_values(level) for level in (0, 1))
        members = listed.astype(str).str.strip().array
        return pd.DataFrame({"column": columns, "member": members}, rows.index[numbers])

    def measure(self, features: pd.DataFrame, size: int, total: int) -> Cost:
        sets, names = _incidence(features[features["member"] != ""], total)
        cost = SetCost.of(sets, f"cosine distance between sets, from {len(names):,} members")
        if not self.shaped:
            return cost
        kinds = row_kinds(sets)
        return shaping.as_categories(cost, np.bincount(kinds[:size], minlength=total)[kinds], size)

    def categories(self, features: pd.DataFrame, size: int) -> list[Categories]:
        sets, names = _incidence(features[features["member"] != ""], size)
        title = " and ".join(name for name in self.table.columns if isinstance(name, str)) or "tag"
        return [Categories(title, names.get_level_values(1), sets)]


@dataclass(frozen=True, eq=False)
class Hierarchy(LabelRecipe):
    """A cost from a tree of codes: the smaller the group that two labels share, the cheaper a move.

    Give at most one of the first three arguments. With none, each character of a label is a level.

    Parameters
    ----------
    table
        The groups of each index, a column for each level from the broadest: a DataFrame indexed by label, or
        an array in the mode's order.
    separator
        The labels are paths, such as ``"heart|rhythm|slow"``, with this between the levels.
    prefixes
        The labels are codes whose first so many characters name a group: (1, 3) for I, I50, I50.9.
    shaped
        False gives the share of their levels at which two labels differ. A label is its own last level, and
        paths of depths d and e that share s levels cost 1 − s / √(d e).
    """

    table: Any = None
    separator: str | None = None
    prefixes: Sequence[int] | None = None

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

    def form(self, size: int) -> Form:
        return Form("groups", size)

    def features(self, rows: pd.DataFrame, known: pd.DataFrame | None) -> pd.DataFrame:
        """Return each label's path from the top, with NaN after its end."""
        cells = np.column_stack([as_text(pd.Index(column)).fillna("") for _, column in rows.items()]).tolist()
        if self.table is not None:
            paths = [[*filter(None, row)] for row in cells]
        elif self.separator is not None:
            paths = [code.split(self.separator) for (code,) in cells]
        elif self.prefixes is not None:
            paths = [self._groups_of(code) for (code,) in cells]
        else:
            paths = [list(code) for (code,) in cells]
        features = pd.DataFrame(dict(enumerate(zip_longest(*paths))), rows.index, dtype=str)
        if known is None and len(rows) > 1 and not features.iloc[:, :1].dropna().duplicated().any():
            raise ValueError(f"no two of the labels {listing(rows.index)} share a group in this hierarchy.")
        if known is None:
            _warn_of_order(pd.DataFrame(cells, columns=rows.columns))
        return features

    def measure(self, features: pd.DataFrame, size: int, total: int) -> Cost:
        paths = _node_paths(features, total)
        # A table's paths do not end in the label itself, as a code's do.
        description = f"hierarchy of up to {features.shape[1] + (self.table is not None)} levels"
        if self.shaped:
            nodes, parents, counts, _ = _tree(paths, size)
            description += ", shaped for categories"
            return TreeCost(
                nodes, parents, shaping.cost_within_group(counts), description, shaping.CATEGORY_RHO
            )
        if self.table is not None:
            paths = np.column_stack([paths, paths.max() + 1 + np.arange(total)])
        if paths.all():  # With all labels at one depth, this is a tree's distance, which is solved faster.
            nodes, parents, _, depths = _tree(paths, size)
            return TreeCost(nodes, parents, 1 - depths / paths.shape[1], description, PLAIN_RHO)
        owners, levels = np.nonzero(paths)
        return SetCost.of(_ones(owners, paths[owners, levels] - 1, (total, paths.max())), description)

    def categories(self, features: pd.DataFrame, size: int) -> list[Categories]:
        is_spelt = self.table is None and self.separator is None and self.prefixes is None
        titles = [] if self.table is None else [name for name in self.table.columns if isinstance(name, str)]
        levels = []
        for level in range(features.shape[1] - (self.table is None)):
            members, paths = _incidence(features.iloc[:, : level + 1].dropna(), size)
            names = pd.Index(map("".join, paths)) if is_spelt else paths.get_level_values(level)
            levels.append(
                Categories(titles[level] if titles[level:] else f"level {level + 1}", names, members)
            )
        return levels


def _warn_of_order(levels: pd.DataFrame) -> None:
    """Warn of a column that merges the groups of the one before it, which a tree cannot do."""
    for level in range(1, levels.shape[1]):
        pairs = levels.iloc[:, level - 1 : level + 1].drop_duplicates()
        pairs = pairs[(pairs != "").all(axis=1)]
        before, after = pairs.nunique()
        if 1 < after < before == len(pairs):
            message = (
                f"The hierarchy's column {pairs.columns[1]!r} has no effect, because its groups are broader "
                f"than those of {pairs.columns[0]!r} before it. Put the broadest column first."
            )
            warnings.warn(message, CostWarning, stacklevel=2)


def _ones(rows: Array, columns: Array, shape: tuple[int, int]) -> Sparse:
    return scipy.sparse.csr_array((np.ones(len(rows)), (rows, columns)), shape=shape).sign()


def _incidence(features: pd.DataFrame, total: int) -> tuple[Sparse, pd.MultiIndex]:
    """Return which labels have each distinct row of `features`, and those rows."""
    rows = pd.MultiIndex.from_frame(features)
    distinct = rows.unique()
    return _ones(features.index.to_numpy(), distinct.get_indexer(rows), (total, len(distinct))), distinct


def _node_paths(features: pd.DataFrame, total: int) -> Array:
    """Return each label's nodes, with zeros after its end. They are numbered from 1, parents first."""
    paths, above = np.zeros((total, features.shape[1]), np.int64), np.zeros(total, np.int64)
    for level, (_, steps) in enumerate(features.reindex(range(total)).items()):
        names = pd.factorize(steps)[0]
        goes_on = names >= 0
        paths[goes_on, level] = paths.max() + 1 + pd.factorize((above * total + names)[goes_on])[0]
        above = paths[:, level]
    return paths


def _tree(paths: Array, size: int) -> tuple[Array, Array, Array, Array]:
    """Return the tree of the nodes at which a label can meet one of the model's.

    That is each label's lowest node, and each node's parent, count of the model's labels, and depth.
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
