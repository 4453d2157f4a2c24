"""Every kind of cost, by the name that stands for it in arguments, on the command line and in files.

A new recipe gets one entry in `_RECIPES`. The recipes that take another recipe are here too.
"""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse

from swiftdask.costs.base import Cost, DenseCost, NeighbourCost, identity
from swiftdask.costs.derived import PrunedCost, ScaledCost
from swiftdask.costs.distances import ArcCost, CosineCost, PointCost, SetCost, TreeCost, UniformCost
from swiftdask.costs.features import Features, Haversine, coordinate_columns
from swiftdask.costs.given import Graph, Identity, Matrix, Uniform
from swiftdask.costs.hierarchy import Hierarchy
from swiftdask.costs.labelled import LabelCost, LabelRecipe
from swiftdask.costs.learned import BeyondChance, Cosine, Embedding
from swiftdask.costs.lines import Cycle, Line
from swiftdask.costs.names import Names
from swiftdask.costs.parts import PartsCost
from swiftdask.costs.recipe import NEIGHBOURS, Recipe, TensorMode, check_count
from swiftdask.costs.sets import Sets
from swiftdask.costs.shaping import ShapedCost
from swiftdask.costs.spelling import SpellingCost
from swiftdask.costs.structure import Form
from swiftdask.tensor.labels import listing, locate


@dataclass(frozen=True, eq=False)
class Neighbours(Recipe):
    """Another cost, with every move forbidden but those from each data index's nearest indices.

    A fibre then takes time in proportion to `k`, not to the length of the mode. It is a different model from
    the full cost, not an approximation of it.

    Parameters
    ----------
    of
        A recipe, its name, or a matrix.
    k
        The most neighbours that an index has, itself included. By default, 16.
    above
        A mode of up to this many indices keeps the full cost.
    """

    of: Any = "cosine"
    k: int = NEIGHBOURS
    above: int = 0

    def __post_init__(self) -> None:
        check_count("k", self.k)
        _check_of(self.of)

    @property
    def is_outside(self) -> bool:
        return as_recipe(self.of).is_outside

    def form(self, mode: TensorMode) -> Form:
        whole = as_recipe(self.of).form(mode)
        if mode.size <= self.above:
            return whole
        return Form("graph", min(int(self.k), mode.size), whole.is_searched, source_bytes=whole.source_bytes)

    def build(self, mode: TensorMode) -> Cost:
        recipe = as_recipe(self.of)
        if mode.size <= self.above:
            return recipe.build(mode)
        return recipe.graph(mode, min(int(self.k), mode.size))


@dataclass(frozen=True, eq=False)
class Scaled(Recipe):
    """Another cost, made stronger or weaker. It proposes the same ρ.

    Parameters
    ----------
    of
        A recipe, its name, a matrix, or a fitted model's cost.
    strength
        The number by which every cost is divided. At 2 moves cost half as much, and at 0 none is allowed.
    """

    of: Any
    strength: float = 1.0

    def __post_init__(self) -> None:
        if not (isinstance(self.strength, Real) and 0 <= float(self.strength) < np.inf):
            raise ValueError(f"strength must be a finite number of at least 0, not {self.strength!r}.")
        _check_of(self.of)

    @property
    def is_outside(self) -> bool:
        return as_recipe(self.of).is_outside

    @property
    def is_poolable(self) -> bool:
        return self.strength > 0 and as_recipe(self.of).is_poolable

    def form(self, mode: TensorMode) -> Form:
        return as_recipe(self.of).form(mode) if self.strength else Form("graph", 1)

    def build(self, mode: TensorMode) -> Cost:
        if self.strength == 0:
            return identity(mode.size)
        cost = as_recipe(self.of).build(mode)
        description = f"{cost.description}, at a strength of {self.strength:g}"
        return ScaledCost(cost, description, float(self.strength))


@dataclass(frozen=True, eq=False)
class _Built(Recipe):
    """A cost that is made already, such as a fitted model's."""

    cost: Cost

    @property
    def is_poolable(self) -> bool:
        return self.cost.knowledge.is_poolable and not self.cost.structure.forbids_moves

    def form(self, mode: TensorMode) -> Form:
        return self._of(mode).structure.form

    def build(self, mode: TensorMode) -> Cost:
        if (cost := self._of(mode)).n_columns != mode.size:
            raise ValueError(f"it has size {cost.n_columns}, but the mode has size {mode.size}.")
        return cost

    def _of(self, mode: TensorMode) -> Cost:
        """Return the cost, or its part if `mode` is one."""
        return self.cost.parts.get(mode.name, self.cost) if isinstance(self.cost, PartsCost) else self.cost


# Each recipe, with the names that make it. A `table` is indexed by label, and other parameters are options.
_RECIPES: dict[type[Recipe], dict[str, Callable[..., Recipe]]] = {
    Names: {"names": lambda table=None, model=None, shaped=True: Names(table, model, shaped=shaped)},
    Features: {
        "features": Features,
        "euclidean": lambda table, scale=None, shaped=True: Features(
            table, "euclidean", scale, shaped=shaped
        ),
    },
    Haversine: {"haversine": Haversine},
    Line: {
        "line": lambda table=None, shift=None, scale=None, shaped=True: Line(
            table, scale, shift=shift, shaped=shaped
        )
    },
    Cycle: {
        "cycle": lambda table=None, period=None, shift=None, scale=None, shaped=True: Cycle(
            table, period, scale, shift=shift, shaped=shaped
        )
    },
    Hierarchy: {"hierarchy": Hierarchy},
    Sets: {"sets": Sets},
    Matrix: {"matrix": lambda table: Matrix(table)},
    Graph: {"graph": lambda table: Graph(table.reset_index(allow_duplicates=True))},
    Cosine: {
        "cosine": lambda table=None, shaped=True: (
            Cosine() if table is None else Features(table, shaped=shaped)
        ),
        "presence": lambda: Cosine("presence"),
        "tfidf": lambda: Cosine("tfidf"),
        "fibres": lambda: Cosine("fibres"),
    },
    Embedding: {"embedding": Embedding},
    BeyondChance: {},
    Neighbours: {"neighbours": Neighbours},
    Scaled: {"scaled": Scaled},
    Uniform: {"uniform": Uniform},
    Identity: {"identity": Identity},
}
_COSTS: tuple[type, ...] = (
    *(DenseCost, NeighbourCost, UniformCost, PointCost, ArcCost, CosineCost, SetCost, TreeCost),
    *(LabelCost, SpellingCost, ShapedCost, ScaledCost, PrunedCost, PartsCost),
)

NAMED = {name: make for names in _RECIPES.values() for name, make in names.items()}
"""The constructor of each recipe, by the name that stands for it in ``costs`` and on the command line."""

STORED: dict[str, type] = {
    kind.__name__ + "/4" * issubclass(kind, LabelRecipe | BeyondChance): kind for kind in (*_RECIPES, *_COSTS)
}
"""The only classes that a file may name. Their names and fields are the format: add, but never change.

If the way in which a recipe builds its cost changes, its name gains the format version of the change, as in
``Names/4``, so that older files keep the earlier way.
"""


def as_recipe(entry: Any) -> Recipe:
    """Return the recipe that one mode's entry in ``costs`` stands for."""
    if isinstance(entry, str):
        if entry not in NAMED:
            names = ", ".join(name for name in NAMED if not _needs_arguments(name))
            raise ValueError(f"{entry!r} names no cost. The names are auto, none, {names}.")
        if _needs_arguments(entry):
            raise ValueError(f"{entry!r} needs a table or another cost. Use its recipe in swiftdask.costs.")
        return NAMED[entry]()
    if isinstance(entry, Recipe):
        return entry
    if isinstance(entry, Cost):
        return _Built(entry)
    return Graph(entry) if scipy.sparse.issparse(entry) else Matrix(entry)


def recognise(table: pd.DataFrame, kind: str | None = None, separator: str = "|") -> tuple[str, pd.DataFrame]:
    """Return the kind of cost that a table makes, where it leaves no doubt, and the columns that it uses."""
    if kind is None and (locate(table.index, table.columns) >= 0).all():
        return "matrix", table
    if kind in (None, "haversine") and (coordinates := coordinate_columns(table)):
        return "haversine", table[coordinates]
    if kind in (None, "sets"):
        listed = table.apply(lambda cells: cells.astype(str).str.contains(separator, regex=False).mean())
        # A stray separator in a title does not make a column of sets.
        if (sets := listed > 0.01).sum() == 1:
            return "sets", table.loc[:, sets]
    if kind is None:
        kinds = ", ".join(
            name for name, make in NAMED.items() if "table" in inspect.signature(make).parameters
        )
        raise ValueError(
            f"say what kind of cost the columns {listing(table.columns)} make, as in cosine:FILE or "
            f"names:FILE:COLUMN. The kinds for a table are {kinds}."
        )
    return kind, table


def _needs_arguments(name: str) -> bool:
    return any(each.default is each.empty for each in inspect.signature(NAMED[name]).parameters.values())


def _check_of(of: Any) -> None:
    if of is None or (isinstance(of, str) and of in ("auto", "none")):
        raise ValueError(f"of must be a cost, such as 'cosine', not {of!r}.")
