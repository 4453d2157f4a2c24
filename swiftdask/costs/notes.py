"""Notes on costs that are valid, but unlikely to do what the user hopes."""

import warnings

import numpy as np

from swiftdask.costs.base import Cost, NeighbourCost
from swiftdask.native.arrays import Floats

_SAMPLED_COLUMNS = 64
_SAMPLED_ENTRIES = 2**21
# A move takes mass in proportion to exp(−C / (λ + 1/ρ)), which is negligible from this exponent on.
_STUCK = 12
# Below this ρ·C, the kernel weighs a move about as it does staying in place.
_BLURRED = 0.5


class CostWarning(UserWarning):
    """A cost is on a scale at which no mass moves, or at which it tells no indices apart."""


def sampled_moves(cost: Cost) -> Floats:
    """Return the costs of moves into evenly spread data indices: a row for each, without the index itself."""
    count = min(cost.size, _SAMPLED_COLUMNS, max(_SAMPLED_ENTRIES // cost.size, 3))
    indices = np.linspace(0, cost.size - 1, count).astype(np.int32)
    if isinstance(cost, NeighbourCost):
        return cost.costs[indices, 1:]
    others = np.arange(cost.size) != indices[:, None]
    return np.reshape(cost.columns(indices)[others], (count, -1))


def warn_of_scale(cost: Cost, mode: str, rho: float, lam: float) -> None:
    """Warn if, at `rho` and the model side's `lam`, moves are all but impossible or all but free."""
    moves = sampled_moves(cost)
    moves = moves[np.isfinite(moves).any(axis=1)]
    if moves.size == 0:
        return
    cheapest, typical = np.median(moves.min(axis=1)), np.median(moves)
    if cheapest > _STUCK * (lam + 1 / rho):
        note = (
            f"At the scale of the cost of {mode!r}, no mass moves: an index's cheapest move typically costs "
            f"{cheapest:.3g}. Rescale it so that near indices cost under 1: divide it by about "
            f"{2 * cheapest:.2g}, or give its recipe a larger scale."
        )
    elif rho * typical < _BLURRED and not isinstance(cost, NeighbourCost):
        note = (
            f"The cost of {mode!r} tells no indices apart at rho={rho:g}: a typical move costs "
            f"{typical:.3g}, so mass spreads freely. Rescale it so that unrelated indices cost about 1."
        )
    else:
        return
    warnings.warn(note, CostWarning, stacklevel=2)
