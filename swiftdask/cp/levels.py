"""The levels by which a mode's labels can be added up."""

from typing import Any, NamedTuple

import pandas as pd


class Level(NamedTuple):
    """Groups of a mode's labels, such as a level of a hierarchy or the genres of films.

    `members` is a sparse (labels, nodes) matrix of ones, and `names` holds display names for the `nodes`.
    """

    title: str
    nodes: pd.Index
    members: Any
    names: pd.Series | None = None
