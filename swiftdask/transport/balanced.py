"""Balanced transport between one pair of fibres: exact, or entropic at any ρ."""

import numpy as np
import scipy.linalg

from swiftdask.native.arrays import Floats

# The share of the mass that may miss a marginal, and the share that rounding may leave on forbidden moves.
_TOLERANCE = 1e-9
_FORBIDDEN_TOLERANCE = 1e-12
_MOST_STEPS = 500
_MOST_PIVOTS = 2**40
_SHORTEST_STEP = 1e-9
_LONGEST_STEP = 10


def balanced_loss(model: Floats, data: Floats, costs: Floats, rho: float | None) -> float:
    """Return the least <C,T> + Σ T log T / ρ over plans with these marginals, or infinity if there is none.

    Parameters
    ----------
    model, data
        Positive, with equal sums.
    costs
        (model, data), and infinite where a move is forbidden.
    rho
        None leaves the entropy out.
    """
    import ot

    mass = model.sum()
    model, data = model / mass, data / data.sum()
    allowed = np.isfinite(costs)
    # The network simplex has absolute tolerances, so it is given costs of at most 1. A forbidden move gets a
    # cost above that of any path of allowed ones.
    unit = costs.max(where=allowed, initial=0) or 1.0
    bounded = np.where(allowed, costs / unit, sum(costs.shape))
    plan, exact = ot.emd(model, data, bounded, numItermax=_MOST_PIVOTS, log=True)
    if plan.sum(where=~allowed) > _FORBIDDEN_TOLERANCE:
        return np.inf
    if rho is None:
        return float(mass * (plan[allowed] @ costs[allowed]))
    # Drop the rows and columns without an allowed move. Their mass is within the tolerance just checked.
    rows, columns = allowed.any(axis=1), allowed.any(axis=0)
    exponents = rho * (unit * exact["v"] - costs)[np.ix_(rows, columns)]
    model, data, potentials = model[rows], data[columns], unit * exact["v"][columns]
    entropy = _maximise_dual(model, data, exponents) + model @ np.log(model) + np.log(mass)
    return float(mass * (data @ potentials + entropy / rho))


def _maximise_dual(model: Floats, data: Floats, exponents: Floats) -> float:
    """Maximise <data, y> − Σᵢ modelᵢ log Σⱼ exp(exponentsᵢⱼ + yⱼ) over y, by damped Newton steps.

    Sinkhorn's iteration is still 1e-3 from its marginals after thousands of steps at ρ = 1000. From the exact
    plan's potentials, which `exponents` hold, Newton's method needs a few dozen at any ρ.
    """

    def evaluate(y: Floats) -> tuple[float, Floats]:
        shares = exponents + y
        largest = shares.max(axis=1)
        shares = np.exp(shares - largest[:, None])
        totals = shares.sum(axis=1)
        return float(data @ y - model @ (largest + np.log(totals))), shares / totals[:, None]

    y = np.log(data)
    value, shares = evaluate(y)
    for _ in range(_MOST_STEPS):
        received = model @ shares
        gradient = data - received
        if np.abs(gradient).sum() < _TOLERANCE:
            return value
        # The damping makes the Hessian definite and bounds the step, and it vanishes with the gradient.
        hessian = np.diag(received + np.abs(gradient).max() / _LONGEST_STEP) - (shares.T * model) @ shares
        step = scipy.linalg.cho_solve(scipy.linalg.cho_factor(hessian), gradient)
        while (trial := evaluate(y + step))[0] <= value:
            step /= 2
            if np.abs(step).max() < _SHORTEST_STEP:  # Rounding hides any further rise.
                return value
        y, (value, shares) = y + step, trial
    raise ArithmeticError(f"Entropic transport did not converge in {_MOST_STEPS} steps. Try rho=None.")
