"""A model in the data's own units.

SWIFT's weights belong to the relaxed problem, which damps heavy cells and gains mass from the entropy. So
each label gets a multiplier, such that the model has the data's total for every label of every mode. These
are the multipliers of greatest Poisson likelihood, and finding them takes the totals alone, not the data.
"""

import math
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from swiftdask.cp.model import CPModel, floored_weights
from swiftdask.cp.observed import denominator, observed_parts
from swiftdask.native.arrays import Array, Floats
from swiftdask.runners.partitioned import fold_rows, map_rows, sum_rows, view_rows
from swiftdask.runners.progress import showing_progress
from swiftdask.tensor.exposure import Exposure

# This multiple of each label's share of the data is added to all of its loadings. A label that the fit
# discarded is then divided among the components by their sizes, and not by the noise in its tiny loadings.
_BACKGROUND = 1e-6
_TOLERANCE = 1e-5
_MAX_ROUNDS = 200


class Calibration(NamedTuple):
    """A model in the data's units. Finding it takes the samples' factor, but it holds no row of any sample.

    Attributes
    ----------
    model
        The calibrated model, with no rows in its first factor.
    sizes
        How much of the data each component holds.
    overall
        For each mode after the first, each label's share of the data, adjusted for exposure.
    sample_weights
        The weights that go with the samples' uncalibrated factor, from which `sample_rows` starts.
    concentrations
        The largest share of each component's data that one sample holds, or NaN if that is not known.
    """

    model: CPModel
    sizes: Floats
    overall: list[Floats]
    sample_weights: Floats
    concentrations: Floats

    @classmethod
    def of(cls, model: CPModel, totals: Sequence[Floats], exposure: Exposure | None) -> "Calibration":
        """Calibrate a model as `fit_totals` does, and keep all but the samples' rows."""
        (weights, factors), sample_weights = fit_totals(model, totals, exposure)
        held = view_rows(np.multiply, factors[0], denominator(exposure, factors, 0))
        parts, largest = held.sum(axis=0), fold_rows(partial(np.max, axis=0), np.maximum, held)
        return cls(
            CPModel(weights, [np.empty((0, len(weights))), *factors[1:]]),
            weights * parts,
            overall_shares(totals, exposure),
            sample_weights,
            largest / np.maximum(parts, np.finfo(float).tiny),
        )

    def reordered(self, order: Array) -> "Calibration":
        """Return the calibration with its components in another order."""
        return self._replace(
            model=self.model.reordered(order),
            sizes=self.sizes[order],
            sample_weights=self.sample_weights[order],
            concentrations=self.concentrations[order],
        )

    def sample_rows(self, factor: Floats, totals: Floats, exposure: Exposure | None, size: int) -> Floats:
        """Calibrate the nonnegative rows of some of the `size` samples, given their totals and exposure."""
        observed = denominator(exposure, self.model.factors, 0) * self.sample_weights
        rows = _scaled_rows(_with_background(factor, totals, self.sizes.sum()), totals, observed)
        return _with_unobserved_filled(rows * (self.sample_weights / self.model.weights), observed, 1 / size)


@showing_progress("Calibrating the model")
def fit_totals(model: CPModel, totals: Sequence[Floats], exposure: Exposure | None) -> tuple[CPModel, Floats]:
    """Scale the rows of `model` to the data's `totals`, by iterative proportional fitting.

    With an `exposure` the result holds rates, and its product with the exposure has those totals. The
    samples' factor and totals may be `Partitioned`, and are then never gathered.

    Returns
    -------
    The calibrated model, and the weights that would go with its other factors and the samples' given one.
    """
    (weights, given), mass = nonnegative_part(model), totals[-1].sum()
    given = [view_rows(_with_background, f, total, mass) for f, total in zip(given, totals, strict=True)]
    weights = floored_weights(weights) * mass / (floored_weights(weights) @ observed_parts(exposure, given))
    factors, sums = list(given), [np.ones(len(weights))] * len(given)

    def scale(mode: int) -> Floats:
        """Scale one mode's rows to its totals, and return the expected total per unit of each entry."""
        # Every round starts from the given rows, so lazy views of partitioned rows do not pile up.
        factors[mode] = given[mode]
        observed = denominator(exposure, factors, mode) * (
            weights * math.prod(sums[:mode] + sums[mode + 1 :])
        )
        factors[mode], sums[mode] = _scaled(given[mode], totals[mode], observed)
        return observed

    scale(0)
    for _ in range(_MAX_ROUNDS):
        misplaced = 0.0
        for mode in range(1, len(given)):
            before = factors[mode] * sums[mode]
            misplaced += np.abs(np.vecdot(before, scale(mode)) - totals[mode]).sum()
        # The samples come last, so that their rows follow from the other factors alone.
        scale(0)
        if misplaced < _TOLERANCE * mass:
            break
    return CPModel(weights * math.prod(sums), factors), weights * math.prod(sums[1:])


def overall_shares(totals: Sequence[Floats], exposure: Exposure | None) -> list[Floats]:
    """Return each label's share of the data, adjusted for exposure, in every mode but the samples'."""
    if exposure is None:
        return [total / total.sum() for total in totals[1:]]
    flat = CPModel.from_factors([map_rows(_column_of_ones, total) for total in totals])
    return [factor[:, 0] for factor in fit_totals(flat, totals, exposure)[0].factors[1:]]


def sizes(model: CPModel, exposure: Exposure | None) -> Floats:
    """Return how much of the data each component of a calibrated model holds."""
    return model.weights * observed_parts(exposure, model.factors)


def nonnegative_part(model: CPModel) -> CPModel:
    """Return `model` with each column's sign flipped to a positive sum, and negative entries set to zero."""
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


def _column_of_ones(totals: Floats) -> Floats:
    return np.ones((len(totals), 1))


def _with_background(factor: Floats, total: Floats, mass: float) -> Floats:
    return factor + _BACKGROUND / mass * total[:, None]


def _scaled(factor: Floats, total: Floats, observed: Floats) -> tuple[Floats, Floats]:
    """Scale rows to give these totals with `observed`. Return them with columns of sum one, and the sums."""
    rows = view_rows(_scaled_rows, factor, total, observed)
    found = sum_rows(_sums_and_count, rows, observed)
    sums, n_observed = found[:-1], found[-1]
    # Nothing is known of a label that was never observed, so it is taken to be an average one.
    mean = sums / n_observed
    if n_observed < len(factor):
        rows = view_rows(_with_unobserved_filled, rows, observed, mean)
    return rows / (mean * len(factor)), mean * len(factor)


def _scaled_rows(factor: Floats, total: Floats, observed: Floats) -> Floats:
    expected = np.einsum("ir,ir->i", factor, observed)
    scales: Floats = np.divide(total, expected, out=np.zeros(len(total)), where=expected > 0)
    return factor * scales[:, None]


def _sums_and_count(rows: Floats, observed: Floats) -> Floats:
    is_observed = observed.any(axis=1)  # One row of `observed` may stand for all.
    count = np.count_nonzero(is_observed) * (len(rows) if len(observed) == 1 else 1)
    return np.concatenate([np.einsum("ir->r", rows), [count]])


def _with_unobserved_filled(rows: Floats, observed: Floats, mean: Floats | float) -> Floats:
    return np.where(observed.any(axis=1, keepdims=True), rows, mean)
