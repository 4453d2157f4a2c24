"""From an estimator's ``costs`` argument to one cost, or none, for each mode."""

import logging
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import scipy.sparse

from swiftdask.costs.base import Cost, NeighbourCost
from swiftdask.costs.features import Cycle, Line
from swiftdask.costs.given import Graph, Identity, Matrix, Uniform
from swiftdask.costs.learned import Cosine, Embedding, automatic_cost
from swiftdask.costs.notes import warn_of_scale
from swiftdask.costs.recipe import LONGEST_DENSE, NEIGHBOURS, Mode, Recipe, check_count
from swiftdask.costs.sets import Hierarchy
from swiftdask.runners.base import Runner
from swiftdask.tensor.base import Tensor, mode_number

logger = logging.getLogger(__name__)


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
        The most neighbours that an index has, itself included.
    above
        A mode of up to this many indices keeps the full cost.
    """

    of: Any = "cosine"
    k: int = NEIGHBOURS
    above: int = 0

    def __post_init__(self) -> None:
        check_count("k", self.k)
        if self.of is None or (isinstance(self.of, str) and self.of in ("auto", "none")):
            raise ValueError(f"Neighbours need a cost to be nearest by, such as 'cosine', not {self.of!r}.")

    def build(self, mode: Mode) -> Cost:
        recipe = _as_recipe(self.of)
        return (
            recipe.graph(mode, min(int(self.k), mode.size)) if mode.size > self.above else recipe.build(mode)
        )


NAMED: dict[str, Callable[..., Recipe]] = {
    "cosine": Cosine,
    "presence": partial(Cosine, "presence"),
    "tfidf": partial(Cosine, "tfidf"),
    "fibres": partial(Cosine, "fibres"),
    "embedding": Embedding,
    "neighbours": Neighbours,
    "line": Line,
    "cycle": Cycle,
    "hierarchy": Hierarchy,
    "uniform": Uniform,
    "identity": Identity,
}
"""The recipes that need no table, by the name that stands for them."""


def resolve_costs(
    costs: Any,
    tensor: Tensor,
    runner: Runner,
    *,
    rho: float | None,
    lam: float = 1.0,
    is_sparing: bool = False,
) -> list[Cost | None]:
    """Return the cost of each mode of `tensor`, and log what each got.

    Parameters
    ----------
    costs
        A name or a recipe for all modes, a list with an entry for each, or a dict by mode in which the modes
        left out are ``"auto"``. An entry is a name, a recipe, a matrix, a `Cost` or None.
    rho, lam
        The regularisation and the model side's λ, against which the costs' scale is judged, unless `rho` is
        None. They do not change the costs.
    is_sparing
        Whether ``"auto"`` is to allow only moves between close neighbours, on short modes too.
    """
    resolved = []
    for number, entry in enumerate(entries_by_mode(costs, tensor.modes)):
        mode = Mode(tensor, number, runner)
        try:
            cost = _resolve(entry, mode, is_sparing)
        except ValueError as error:
            raise ValueError(f"The cost of mode {mode.name!r}: {error}") from None
        logger.info("Cost of %s: %s", mode.name, "none" if cost is None else cost.description)
        # An automatic graph is meant to move little, so its scale is nothing to warn of.
        is_automatic_graph = isinstance(cost, NeighbourCost) and isinstance(entry, str) and entry == "auto"
        if cost is not None and rho is not None and not is_automatic_graph:
            if mode.size > LONGEST_DENSE and not isinstance(cost, NeighbourCost):
                logger.info("A full cost is slow on so long a mode. Its neighbours would be far faster.")
            warn_of_scale(cost, mode.name, rho, lam)
        resolved.append(cost)
    if all(cost is None for cost in resolved):
        raise ValueError("costs is None for every mode, which leaves no loss. Give at least one mode a cost.")
    return resolved


def entries_by_mode(costs: Any, modes: Sequence[str]) -> list[Any]:
    """Return the entry that `costs` gives to each mode."""
    if costs is None or isinstance(costs, str | Recipe):
        return [costs] * len(modes)
    if isinstance(costs, Mapping):
        named = {mode_number(modes, mode): entry for mode, entry in costs.items()}
        if len(named) < len(costs):
            raise ValueError(f"costs names a mode twice, by name and by position: {list(costs)}.")
        return [named.get(number, "auto") for number in range(len(modes))]
    if not (isinstance(costs, list | tuple) or (isinstance(costs, np.ndarray) and costs.ndim == 3)):
        raise ValueError(
            f"costs must be a name, a list with one cost for each mode, or a dict by mode, not a "
            f"{type(costs).__name__}. For one mode's matrix, write costs={{{modes[-1]!r}: matrix}}."
        )
    if len(costs) != len(modes):
        raise ValueError(
            f"costs has {len(costs)} entries, but there are {len(modes)} modes: {', '.join(modes)}. "
            "Give one for each, with None for a mode without transport."
        )
    return list(costs)


def _resolve(entry: Any, mode: Mode, is_sparing: bool) -> Cost | None:
    name = entry if isinstance(entry, str) else None
    if entry is None or name == "none":
        return None
    if name == "auto":
        return automatic_cost(mode, is_sparing=is_sparing)
    if not isinstance(entry, Cost):
        return _as_recipe(entry).build(mode)
    if entry.size != mode.size:
        raise ValueError(f"it has size {entry.size}, but the mode has size {mode.size}.")
    return entry


def _as_recipe(entry: Any) -> Recipe:
    if isinstance(entry, str):
        if entry not in NAMED:
            raise ValueError(f"{entry!r} names no cost. The names are auto, none, {', '.join(NAMED)}.")
        return NAMED[entry]()
    if isinstance(entry, Recipe):
        return entry
    return Graph(entry) if scipy.sparse.issparse(entry) else Matrix(entry)
