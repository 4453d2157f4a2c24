"""A cost from the members that labels share, such as genres or tags."""

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import pandas as pd

from swiftdask.costs import shaping
from swiftdask.costs.base import Categories, Cost
from swiftdask.costs.distances import SetCost, incidence, row_kinds
from swiftdask.costs.labelled import CategoryRecipe
from swiftdask.costs.marginals import Sparse
from swiftdask.costs.recipe import TensorMode
from swiftdask.costs.structure import Form


@dataclass(frozen=True, eq=False)
class Sets(CategoryRecipe):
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

    def form(self, mode: TensorMode) -> Form:
        return self.measured_form(mode)

    def features(self, rows: pd.DataFrame, known: pd.DataFrame | None) -> pd.DataFrame:
        cells = pd.concat(
            {number: rows.iloc[:, number].reset_index(drop=True) for number in range(rows.shape[1])}
        )
        listed = cells.explode().astype(str).fillna("").str.split(self.separator, regex=False).explode()
        columns, numbers = (listed.index.get_level_values(level) for level in (0, 1))
        members = listed.astype(str).str.strip().array
        return pd.DataFrame({"column": columns, "member": members}, rows.index[numbers])

    def measure(self, features: pd.DataFrame, size: int, total: int) -> Cost:
        sets, names = _members(features, total)
        cost = SetCost.of(sets, f"cosine distance between sets, from {len(names):,} members")
        if not self.shaped:
            return cost
        kinds = row_kinds(sets)
        return shaping.as_categories(cost, np.bincount(kinds[:size], minlength=total)[kinds], size)

    def categories(self, features: pd.DataFrame, size: int) -> list[Categories]:
        sets, names = _members(features, size)
        columns, members = names.get_level_values(0), names.get_level_values(1)
        titles = [name if isinstance(name, str) else "tag" for name in self.table.columns]
        owns = {title: np.flatnonzero(pd.Index(titles)[columns] == title) for title in titles}
        return [Categories(title, members[own], sets[:, own]) for title, own in owns.items() if len(own)]


def _members(features: pd.DataFrame, total: int) -> tuple[Sparse, pd.MultiIndex]:
    """Return which labels have each member, and the members, by their column and name."""
    listed = features[features["member"] != ""]
    members = pd.MultiIndex.from_frame(listed)
    distinct = members.unique()
    return incidence(listed.index.to_numpy(), distinct.get_indexer(members), (total, len(distinct))), distinct
