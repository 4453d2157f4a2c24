"""Costs from what the indices share: members of a set, or ancestors in a tree of codes."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse

from swiftdask.costs.base import Cost
from swiftdask.costs.recipe import Mode, Recipe, check_count
from swiftdask.costs.structured import SetCost
from swiftdask.native.arrays import Array
from swiftdask.tensor.labels import keyed, listing, locate, require_all, rows_for


@dataclass(frozen=True, eq=False)
class Sets(Recipe):
    """Cosine distances between sets, such as genres or tags: 1 − |A ∩ B| / √(|A| |B|).

    Parameters
    ----------
    table
        Text such as ``"Comedy|Drama"``: a Series or DataFrame indexed by label, or an array in the mode's
        order. A label may have several rows, and each column has members of its own.
    separator
        What stands between the members in a cell.
    """

    table: Any
    separator: str = "|"

    def build(self, mode: Mode) -> Cost:
        if isinstance(self.table, pd.DataFrame | pd.Series):
            frame = keyed(self.table, mode.labels)
        else:
            frame = rows_for(self.table, mode.labels)
        owners = locate(frame.index, mode.labels)
        require_all(owners, frame.index, mode.labels, "the table's rows")
        frame = frame.set_axis(owners)[owners >= 0]
        cells = pd.concat({column: frame.iloc[:, column] for column in range(frame.shape[1])})
        listed = cells.explode().dropna().astype(str).str.split(self.separator, regex=False).explode()
        listed = listed.astype(str).str.strip()
        listed = listed[listed != ""]
        members, distinct = pd.MultiIndex.from_arrays([listed.index.get_level_values(0), listed]).factorize()
        description = f"cosine distance between sets, from {len(distinct):,} members"
        return _set_cost(listed.index.get_level_values(1).to_numpy(), members, mode.size, description)


@dataclass(frozen=True, eq=False)
class Hierarchy(Recipe):
    """Distances in a tree of codes: the share of their levels at which two indices differ.

    An index is its own last level. Between paths of unequal depths d and e that share s levels, the cost is
    1 − s / √(d e). Give at most one argument; with none, each character of a label is a level.

    Parameters
    ----------
    table
        The groups of each index, a column for each level from the broadest: a DataFrame indexed by label, or
        an array in the mode's order.
    separator
        The labels are paths, such as ``"heart|rhythm|slow"``, with this between the levels.
    prefixes
        The labels are codes whose first so many characters name a group: (1, 3) for I, I50, I50.9.
    """

    table: Any = None
    separator: str | None = None
    prefixes: Sequence[int] | None = None

    def __post_init__(self) -> None:
        if sum(given is not None for given in (self.table, self.separator, self.prefixes)) > 1:
            raise ValueError("Give a hierarchy just one of table, separator and prefixes.")
        for length in self._lengths:
            check_count("Each of prefixes", length)

    @property
    def _lengths(self) -> list[int]:
        return [] if self.prefixes is None else np.unique(self.prefixes).tolist()

    def build(self, mode: Mode) -> Cost:
        paths = self._paths(mode)
        nodes: dict[tuple[int, Any], int] = {}
        members = []
        for path in paths:
            node = -1
            for step in path:
                node = nodes.setdefault((node, step), len(nodes))
                members.append(node)
        depths = [len(path) for path in paths]
        if len(nodes) == len(members) and mode.size > 1:
            raise ValueError(f"no two of the labels {listing(mode.labels)} share a group in this hierarchy.")
        owners = np.repeat(np.arange(mode.size), depths)
        return _set_cost(owners, np.array(members), mode.size, f"hierarchy of up to {max(depths)} levels")

    def _paths(self, mode: Mode) -> Sequence[Sequence[Any]]:
        if self.table is not None:
            rows = rows_for(self.table, mode.labels).astype(str).fillna("").to_numpy()
            return [[*filter(None, row), index] for index, row in enumerate(rows)]
        codes = mode.labels.astype(str).tolist()
        if self.separator is not None:
            return [code.split(self.separator) for code in codes]
        if lengths := self._lengths:
            return [[*(code[:length] for length in lengths if length < len(code)), code] for code in codes]
        return codes


def _set_cost(owners: Array, members: Array, size: int, description: str) -> SetCost:
    shape = (size, int(members.max(initial=0)) + 1)
    sets = scipy.sparse.csr_array((np.ones(len(owners)), (owners, members)), shape=shape)
    return SetCost(sets.indptr.astype(np.int64), sets.indices.astype(np.int32), shape[1], description)
