"""The levels by which a mode's labels can be added up."""

from collections.abc import Sequence
from itertools import takewhile
from typing import Any, NamedTuple

import numpy as np
import pandas as pd


class Level(NamedTuple):
    """Groups of a mode's labels, such as a level of a hierarchy or the genres of films.

    `members` is a sparse (labels, nodes) matrix of ones, and `names` holds display names for the `nodes`.
    """

    title: str
    nodes: pd.Index
    members: Any
    names: pd.Series | None = None

    @property
    def text(self) -> pd.Index:
        """Each node's display name, or else the node."""
        return (
            self.nodes if self.names is None else self.nodes.where(self.names.isna(), self.names.to_numpy())
        )

    def qualified(self, levels: Sequence["Level"]) -> "Level":
        """Return the level with an ancestor's name after each ambiguous one, as in "West in AL".

        `levels` are all those of the mode, broadest first.
        """
        above = list(takewhile(lambda level: level.title != self.title, levels))[::-1]
        nodes = _told_apart(self.nodes, self.members, [(level.nodes, level.members) for level in above])
        if self.names is None:
            return self._replace(nodes=nodes)
        names = _told_apart(self.text, self.members, [(level.text, level.members) for level in above])
        return self._replace(nodes=nodes, names=pd.Series(names).where(self.names.notna().to_numpy()))


def _told_apart(names: pd.Index, members: Any, above: Sequence[tuple[pd.Index, Any]]) -> pd.Index:
    """Add to equal names those of their nearest ancestors that differ. `above` starts at the parents."""
    for upper_names, upper_members in above:
        if names.is_unique:
            break
        shared = (members.T.astype(float) @ upper_members).tocoo()
        is_inside = shared.data == members.sum(axis=0)[shared.row]
        suffixes = np.full(len(names), "", object)
        suffixes[shared.row[is_inside]] = " in " + upper_names[shared.col[is_inside]].astype("str")
        differs = pd.Series(suffixes).groupby(names.to_numpy()).transform("nunique").to_numpy() > 1
        names = names.where(~differs, names.astype("str") + suffixes)
    return names
