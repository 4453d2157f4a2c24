"""A model in the data's own units.

SWIFT's weights belong to the relaxed problem, which damps heavy cells and gains mass from the entropy. So
each label gets a multiplier, such that the model has the data's total for every label of every mode. These
are the multipliers of greatest Poisson likelihood, and finding them takes the totals alone, not the data.

With an exposure, a loading of least loss is the events that a component explains over the part of it that was
observed. For a member who was enrolled only out of a component's season, that part is next to zero, and one
stray event makes the loading millions. The loss cannot tell, as the excess lies in unobserved cells. So such
a label's exposure is first made up to a least one, in which it is taken to have had its usual share.
"""

from collections.abc import Sequence
from functools import partial

import numpy as np

from swiftdask.cp.marginals import label_totals as label_totals
from swiftdask.cp.model import CPModel, floored_weights
from swiftdask.cp.observed import denominator, observed_parts
from swiftdask.native.arrays import Floats
from swiftdask.runners.partitioned import fold_rows, map_rows, sum_rows, view_rows
from swiftdask.tensor.exposure import Exposure

# Every component gets this much of the overall shares, so that a label which the fit discarded is divided
# among them by their sizes, and not by the noise in its vanishing loadings.
_BACKGROUND = 1e-6
_TOLERANCE = 1e-5
_MOST_ROUNDS = 200
# A loading stands as it is if its label saw this much of the component, relative to the average component.
_ENOUGH = 0.2


def calibrated(model: CPModel, totals: Sequence[Floats], exposure: Exposure | None = None) -> CPModel:
    """Return `model` with its rows scaled to the data's `totals`, by iterative proportional fitting.

    With an `exposure` the result holds rates, and its product with the exposure has those totals. The
    samples' factor and totals may be `Partitioned`, and are then never gathered.
    """
    weights, given = _shrunk(nonnegative_part(model), exposure)
    mass = totals[-1].sum()
    given = [view_rows(_with_background, f, total, mass) for f, total in zip(given, totals, strict=True)]
    weights = floored_weights(weights) * mass / (floored_weights(weights) @ observed_parts(exposure, given))

    factors, sums = list(given), np.ones((len(given), len(weights)))
    for _ in range(_MOST_ROUNDS):
        misplaced = 0.0
        for mode, total in enumerate(totals):
            # Every round scales the given rows, so that partitioned ones depend on no earlier round.
            previous, factors[mode] = factors[mode], given[mode]
            observed = denominator(exposure, factors, mode) * (
                weights * np.delete(sums, mode, 0).prod(axis=0)
            )
            if mode:  # The samples' totals hold if the other modes no longer move.
                misplaced += np.abs(np.vecdot(previous, observed * sums[mode]) - total).sum()
            factors[mode], sums[mode] = _scaled(given[mode], total, observed)
        if misplaced < _TOLERANCE * mass:
            break
    return CPModel(weights * sums.prod(axis=0), factors)


def overall_shares(totals: Sequence[Floats], exposure: Exposure | None) -> list[Floats]:
    """Return how the labels of each mode but the samples' divide the data, had all been observed alike."""
    if exposure is None:
        return [total / total.sum() for total in totals[1:]]
    flat = CPModel.from_factors([map_rows(_column_of_ones, total) for total in totals])
    return [factor[:, 0] for factor in calibrated(flat, totals, exposure).factors[1:]]


def bounded(rows: Floats, factors: Sequence[Floats], mode: int, exposure: Exposure | None) -> Floats:
    """Limit each loading to a multiple of what its slice would hold, were all components observed alike.

    Unlike `calibrated`, this needs nothing of the fitted samples, nor of the other rows.
    """
    if exposure is None:
        return rows
    observed = denominator(exposure, factors, mode)
    masses, least = np.vecdot(rows, observed), _ENOUGH * observed.mean(axis=1)
    limits = np.divide(masses, least, out=np.full(len(rows), np.inf), where=least > 0)
    return np.minimum(rows, limits[:, None])


def sizes(model: CPModel, exposure: Exposure | None) -> Floats:
    """Return how much of the data each component of a calibrated model holds."""
    return model.weights * observed_parts(exposure, model.factors)


def nonnegative_part(model: CPModel) -> CPModel:
    """Return `model` with every column turned to its heavier side, and its negative entries dropped."""
    if not is_signed(model):
        return CPModel(model.weights, list(model.factors))
    weights, factors = model.weights.copy(), []
    for factor in model.factors:
        signs = np.where(factor.sum(axis=0) < 0, -1, 1)
        kept = np.maximum(signs * factor, 0)
        lengths = kept.sum(axis=0) if len(kept) else 1
        factors.append(kept / lengths)
        weights *= signs * lengths
    return CPModel(np.maximum(weights, 0), factors)


def is_signed(model: CPModel) -> bool:
    """Say whether any loading is negative, as those of least squares may be."""
    return any(fold_rows(partial(np.min, initial=0), min, factor) < 0 for factor in model.factors)


def _shrunk(model: CPModel, exposure: Exposure | None) -> CPModel:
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
    doubts = np.maximum(is_observed - seen / (_ENOUGH * average), 0)
    # The events that a row no longer explains go to the overall mixture, or calibration would restore them.
    masses = doubts * np.vecdot(rows, observed)[:, None] + np.vecdot(doubts * rows, observed)[:, None]
    return (1 - doubts) * rows + masses * shares / (usual * average)


def _column_of_ones(totals: Floats) -> Floats:
    return np.ones((len(totals), 1))


def _with_background(factor: Floats, total: Floats, mass: float) -> Floats:
    return factor + _BACKGROUND / mass * total[:, None]


def _scaled(factor: Floats, total: Floats, observed: Floats) -> tuple[Floats, Floats]:
    """Scale rows so that their products with `observed` are the totals. Return unit columns and sums."""
    rows = view_rows(_scaled_rows, factor, total, observed)
    sums, n_observed = np.split(sum_rows(_sums_and_count, rows, observed), [-1])
    # Nothing is known of a label that was never observed, so it is taken to be an average one.
    mean = sums / n_observed
    if n_observed < len(factor):
        rows = view_rows(_filled, rows, observed, mean)
    return rows / (mean * len(factor)), mean * len(factor)


def _scaled_rows(factor: Floats, total: Floats, observed: Floats) -> Floats:
    expected = np.einsum("ir,ir->i", factor, observed)
    scales: Floats = np.divide(total, expected, out=np.zeros(len(total)), where=expected > 0)
    return factor * scales[:, None]


def _sums_and_count(rows: Floats, observed: Floats) -> Floats:
    return np.append(np.einsum("ir->r", rows), np.broadcast_to(observed.any(axis=1), len(rows)).sum())


def _filled(rows: Floats, observed: Floats, mean: Floats) -> Floats:
    return np.where(observed.any(axis=1, keepdims=True), rows, mean)
