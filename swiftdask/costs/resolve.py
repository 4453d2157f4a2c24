"""From an estimator's ``costs`` argument to one cost, or none, for each mode."""

import logging
import warnings
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np

from swiftdask.costs.base import Cost, CostWarning, sampled_moves
from swiftdask.costs.catalogue import as_recipe
from swiftdask.costs.learned import BeyondChance, Cosine
from swiftdask.costs.parts import ByPart, PartsCost
from swiftdask.costs.recipe import Recipe, TensorMode, naming_errors
from swiftdask.costs.structure import Form
from swiftdask.runners.base import Runner
from swiftdask.runners.progress import showing_progress
from swiftdask.tensor.base import Tensor
from swiftdask.tensor.parts import STACKED_MODE, settings_by_name

logger = logging.getLogger(__name__)


def resolve_costs(costs: Any, tensor: Tensor, runner: Runner, *, shaped: bool = True) -> list[Cost | None]:
    """Return the cost of each mode of `tensor`, and log what each got.

    Parameters
    ----------
    costs
        A name or a recipe for all modes, a list with an entry for each, or a dict by mode in which the modes
        left out are ``"auto"``. An entry is a name, a recipe, a matrix, a `Cost` or None. The dict may also
        name the parts of a stacked tensor, and the stacked mode's entry is then for its other parts.
    shaped
        Whether the costs are for a fit. If not, recipes give plain distances, and ``"auto"`` is the cosine.
    """
    resolved = []
    for number, recipe in enumerate(recipes_by_mode(costs, tensor.modes, tensor.parts, shaped=shaped)):
        mode = tensor.modes[number]
        with naming_errors(mode), showing_progress(f"Making the cost of {mode}"):
            cost = recipe.build(TensorMode(tensor, number, runner, shaped)) if recipe else None
        named = cost.parts.items() if isinstance(cost, PartsCost) else [(mode, cost)]
        for name, each in named:
            logger.info("Cost of %s: %s", name, each.description if each else "none")
        resolved.append(cost)
    if not any(resolved):
        raise ValueError("costs is None for every mode, which leaves no loss. Give at least one mode a cost.")
    return resolved


def resolve_forms(costs: Any, tensor: Tensor, runner: Runner) -> list[Form | None]:
    """Return the form that each mode's cost will take, or None, without reading the tensor's entries."""
    forms = []
    for number, recipe in enumerate(recipes_by_mode(costs, tensor.modes, tensor.parts)):
        with naming_errors(tensor.modes[number]):
            forms.append(recipe.form(TensorMode(tensor, number, runner)) if recipe else None)
    return forms


def entries_by_mode(costs: Any, modes: Sequence[str], parts: Collection[str] = ()) -> list[Any]:
    """Return the entry that `costs` gives to each mode. A stacked mode's is a dict with one for each part."""
    named = entries_by_name(costs, modes, parts)
    entries = [named.get(mode) for mode in modes]
    if parts:
        entries[STACKED_MODE] = {part: named[part] for part in parts}
    return entries


def entries_by_name(costs: Any, modes: Sequence[str], parts: Collection[str] = ()) -> dict[str, Any]:
    """Return the entry that `costs` gives to each mode by name, with the parts in the stacked mode's place.

    Examples
    --------
    >>> entries_by_name({"drug": "names"}, ["stay", "feature"], ["diagnosis", "drug"])
    {'stay': 'auto', 'diagnosis': 'auto', 'drug': 'names'}
    """
    if not (costs is None or isinstance(costs, str | Recipe | Mapping)):
        _check_list(costs, modes)
        costs = dict(zip(modes, costs, strict=True))
    if parts and isinstance(costs, Mapping) and isinstance(costs.get(modes[STACKED_MODE]), Mapping):
        costs = {**costs[modes[STACKED_MODE]], **costs, modes[STACKED_MODE]: "auto"}
    return settings_by_name(costs, modes, parts, "auto", "costs")


def recipes_by_mode(
    costs: Any, modes: Sequence[str], parts: Collection[str] = (), *, shaped: bool = True
) -> list[Recipe | None]:
    """Return each mode's recipe, or None. A stacked mode's is a `ByPart`."""
    named = recipes_by_name(costs, modes, parts, shaped=shaped)
    recipes = [named.get(mode) for mode in modes]
    if any(of_parts := [named[part] for part in parts]):
        recipes[STACKED_MODE] = ByPart(dict(zip(parts, of_parts, strict=True)))
    return recipes


def recipes_by_name(
    costs: Any, modes: Sequence[str], parts: Collection[str] = (), *, shaped: bool = True
) -> dict[str, Recipe | None]:
    """Return the recipe of each mode or part, or None, by name.

    The samples get no automatic cost. Nor does any mode if another has a cost from outside the data:
    transport along a second mode keeps each entry's label in the first, and so would penalise the very moves
    that the outside cost allows. Parts of one mode share no entry, so an outside cost in one leaves the rest
    automatic.
    """
    recipes: dict[str, Recipe | None] = {}
    for name, entry in entries_by_name(costs, modes, parts).items():
        word = entry if isinstance(entry, str) else None
        with naming_errors(name, "part" if name in parts else "mode"):
            is_none = entry is None or word == "none"
            recipes[name] = None if is_none else BeyondChance() if word == "auto" else as_recipe(entry)
    outside = {name for name, recipe in recipes.items() if shaped and recipe and recipe.is_outside}
    for name, recipe in recipes.items():
        if recipe and recipe.is_automatic:
            is_beside_outside = bool(outside) and not (name in parts and outside.intersection(parts))
            recipes[name] = None if name == modes[0] or is_beside_outside else recipe if shaped else Cosine()
    return recipes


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
    elif rho * moves.max() < 0.5 and not cost.structure.forbids_moves:
        note = (
            f"The cost of {mode!r} tells no indices apart at rho={rho:g}: a typical move costs "
            f"{typical:.3g}, so mass spreads freely. Rescale it so that unrelated indices cost about 1."
        )
    else:
        return
    warnings.warn(note, CostWarning, stacklevel=2)


def _check_list(costs: Any, modes: Sequence[str]) -> None:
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
