"""The bounds on rates that models of formats 1 to 3 need, as they were fitted without a prior on them.

With an exposure, a loading of least loss is the events that a component explains over the part of it that was
observed. For a member who was enrolled only out of a component's season, that part is next to zero, and one
stray event makes the loading millions. So such a label's exposure is topped up to a minimum, and the added
exposure is taken to have had the overall mixture's rate.
"""

from collections.abc import Sequence

import numpy as np

from swiftdask.cp.model import CPModel, floored_weights
from swiftdask.cp.observed import denominator
from swiftdask.native.arrays import Floats
from swiftdask.runners.partitioned import map_rows, sum_rows
from swiftdask.tensor.exposure import Exposure

# A loading is not shrunk if its label's exposure to the component is this share of that to the average one.
_MIN_EXPOSURE = 0.2


def bounded(rows: Floats, factors: Sequence[Floats], mode: int, exposure: Exposure | None) -> Floats:
    """Limit each loading to a multiple of what its slice would hold, were all components observed alike.

    Unlike `shrunk`, this needs nothing of the fitted samples, nor of the other rows.
    """
    if exposure is None:
        return rows
    observed = denominator(exposure, factors, mode)
    masses, least = np.vecdot(rows, observed), _MIN_EXPOSURE * observed.mean(axis=1)
    limits = np.divide(masses, least, out=np.full(len(rows), np.inf), where=least > 0)
    return np.minimum(rows, limits[:, None])


def shrunk(model: CPModel, exposure: Exposure | None) -> CPModel:
    """Return `model` with its hardly observed loadings drawn towards those of the overall mixture."""
    weights, factors = model.weights, list(model.factors)
    for mode in sorted(exposure.modes) if exposure is not None else ():
        observed = denominator(exposure, factors, mode)
        parts, squares = np.maximum(sum_rows(_moments, factors[mode], observed), np.finfo(float).tiny)
        rows = map_rows(_shrunk_rows, factors[mode], observed, weights, parts, squares / parts)
        sums = floored_weights(rows.sum(axis=0))
        weights, factors[mode] = sums, rows / sums
    return CPModel(weights, factors)


def _moments(factor: Floats, observed: Floats) -> Floats:
    return np.array([np.einsum("ir,ir->r", factor, observed**power) for power in (1, 2)])


def _shrunk_rows(factor: Floats, observed: Floats, weights: Floats, parts: Floats, usual: Floats) -> Floats:
    """Return weighted rows. `usual` is how much of each component is observed where its data lie."""
    rows, shares, seen = weights * factor, weights * parts / (weights @ parts), observed / usual
    average = (seen @ shares)[:, None]
    is_observed = average > 0
    average[~is_observed] = 1
    shrinkage = np.maximum(is_observed - seen / (_MIN_EXPOSURE * average), 0)
    # The events that a row no longer explains go to the overall mixture, or calibration would restore them.
    masses = shrinkage * np.vecdot(rows, observed)[:, None] + np.vecdot(shrinkage * rows, observed)[:, None]
    return (1 - shrinkage) * rows + masses * shares / (usual * average)
