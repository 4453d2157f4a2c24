"""From an estimator's ``costs`` argument to one cost, or none, for each mode."""

import logging
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from swiftdask.costs.base import Cost, CostWarning, sampled_moves
from swiftdask.costs.catalogue import as_recipe
from swiftdask.costs.learned import BeyondChance, Cosine
from swiftdask.costs.recipe import Recipe, TensorMode
from swiftdask.costs.structure import Form, NeighbourGraph
from swiftdask.runners.base import Runner
from swiftdask.tensor.base import Tensor, mode_number

logger = logging.getLogger(__name__)


def resolve_costs(costs: Any, tensor: Tensor, runner: Runner, *, shaped: bool = True) -> list[Cost | None]:
    """Return the cost of each mode of `tensor`, and log what each got.

    Parameters
    ----------
    costs
        A name or a recipe for all modes, a list with an entry for each, or a dict by mode in which the modes
        left out are ``"auto"``. An entry is a name, a recipe, a matrix, a `Cost` or None.
    shaped
        Whether the costs are for a fit. If not, recipes give plain distances, and ``"auto"`` is the cosine.
    """
    resolved = []
    for number, recipe in enumerate(recipes_by_mode(costs, tensor.modes, shaped=shaped)):
        with _naming(tensor.modes[number]):
            cost = recipe.build(TensorMode(tensor, number, runner, shaped)) if recipe else None
        logger.info("Cost of %s: %s", tensor.modes[number], cost.description if cost else "none")
        resolved.append(cost)
    if not any(resolved):
        raise ValueError("costs is None for every mode, which leaves no loss. Give at least one mode a cost.")
    return resolved


def resolve_forms(costs: Any, tensor: Tensor, runner: Runner) -> list[Form | None]:
    """Return the form that each mode's cost will take, or None, without reading the tensor's entries."""
    return cost_forms(costs, tensor.modes, tensor.shape)


def cost_forms(costs: Any, modes: Sequence[str], shape: Sequence[int]) -> list[Form | None]:
    """Return the form that each mode's cost will take, or None, without computing any."""
    recipes = recipes_by_mode(costs, modes)
    return [recipe.form(size) if recipe else None for recipe, size in zip(recipes, shape, strict=True)]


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


def warn_of_scale(cost: Cost, mode: str, rho: float, lam: float) -> None:
    """Warn if, at `rho` and the model side's `lam`, moves are all but impossible or all but free."""
    moves = sampled_moves(cost)
    moves = moves[np.isfinite(moves).any(axis=1)]
    if moves.size == 0:
        return
    cheapest, typical = np.median(moves.min(axis=1)), np.median(moves)
    # A move takes mass in proportion to exp(−C / (λ + 1/ρ)), which is negligible at an exponent of 20.
    if cheapest > 20 * (lam + 1 / rho):
        note = (
            f"At the scale of the cost of {mode!r}, no mass moves: an index's cheapest move typically costs "
            f"{cheapest:.3g}. Rescale it so that near indices cost under 1: divide it by about "
            f"{2 * cheapest:.2g}, or give its recipe a larger scale."
        )
    elif rho * moves.max() < 0.5 and not isinstance(cost.structure, NeighbourGraph):
        note = (
            f"The cost of {mode!r} tells no indices apart at rho={rho:g}: a typical move costs "
            f"{typical:.3g}, so mass spreads freely. Rescale it so that unrelated indices cost about 1."
        )
    else:
        return
    warnings.warn(note, CostWarning, stacklevel=2)


def recipes_by_mode(costs: Any, modes: Sequence[str], *, shaped: bool = True) -> list[Recipe | None]:
    """Return each mode's recipe, or None.

    The samples get no automatic cost. Nor does any mode beside a cost from outside the data: the fibres of a
    second mode would hold each entry to its own label in the first, and so undo what that cost allows.
    """
    recipes: list[Recipe | None] = [None] * len(modes)
    automatic = []
    for number, entry in enumerate(entries_by_mode(costs, modes)):
        name = entry if isinstance(entry, str) else None
        if name == "auto":
            automatic.append(number)
        elif entry is not None and name != "none":
            with _naming(modes[number]):
                recipes[number] = as_recipe(entry)
    if not (shaped and any(recipe.is_outside for recipe in recipes if recipe)):
        for number in set(automatic) - {0}:
            recipes[number] = BeyondChance() if shaped else Cosine()
    return recipes


@contextmanager
def _naming(mode: str) -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise ValueError(f"The cost of mode {mode!r}: {error}") from None
