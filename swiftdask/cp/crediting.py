"""Loadings as the data that each component is credited with.

A cost from outside lets a component explain a label by its neighbours, so its factor is blurred over them,
and the labels of one pool share one row. Calibration scales whole rows, which keeps that blur. So each entry
is divided among the components as in the E-step of Poisson CP, and the pieces are summed by label.

With cⱼᵣ those sums, tⱼ the label's total and pⱼᵣ the calibrated model's shares of it, the label's new count
in component r is tⱼ (cⱼᵣ + k pⱼᵣ) / (tⱼ + k). A common label follows its own data, and a rare one keeps what
its neighbours say of it.
"""

from collections.abc import Collection, Sequence

import numpy as np

from swiftdask.cp.calibration import fit_totals
from swiftdask.cp.model import CPModel, floored_columns
from swiftdask.cp.observed import denominator
from swiftdask.cp.products import CellWork, bind
from swiftdask.native.arrays import Floats
from swiftdask.runners.base import Runner, Sweep
from swiftdask.runners.progress import showing_progress
from swiftdask.tensor.base import Tensor

# The k above, in nonzeros of the average value.
_PRIOR_NONZEROS = 3
_MAX_STEPS = 10
# The steps end once one moves less than this share of the data.
_TOLERANCE = 3e-3
# Steps are damped by this share of a label's mean denominator. A rate whose own denominator is smaller,
# because its component was barely observed at that label, then hardly moves.
_DAMPING = 0.01


@showing_progress("Crediting the data to the components")
def credited(
    model: CPModel, tensor: Tensor, totals: Sequence[Floats], modes: Collection[int], runner: Runner
) -> CPModel:
    """Return `model` with credited loadings in some `modes` after the first, ready to be calibrated.

    Every factor has a row for each label. The samples' factor and `totals` may be `Partitioned`, and that
    factor is returned as it is.
    """
    calibrated, sample_weights = fit_totals(model, totals, tensor.exposure)
    sweep, factors = bind(_RatioWork(), tensor, runner), [model.factors[0], *calibrated.factors[1:]]
    growths = []
    for mode in modes:
        rates = _credited_rates(calibrated, mode, totals[mode], tensor, sweep)
        factors[mode] = floored_columns(rates)
        growths.append(rates.sum(axis=0) / calibrated.weights)
    # Each mode was credited against the same model, so each gives its own estimate of the new weights.
    return CPModel(sample_weights * np.mean(growths, axis=0), factors)


def _credited_rates(
    calibrated: CPModel, mode: int, totals: Floats, tensor: Tensor, sweep: Sweep[int | None]
) -> Floats:
    """Return the credited factor of `mode`, times the weights. The other factors are held."""
    factors = calibrated.weighted_factors(mode)
    prior, observed = factors[mode], denominator(tensor.exposure, calibrated.factors, mode)
    data_weight = (totals / (totals + _PRIOR_NONZEROS * tensor.sum() / tensor.nnz))[:, None]
    damping = 0.0 if tensor.exposure is None else _DAMPING * observed.mean(axis=1, keepdims=True)
    for _ in range(_MAX_STEPS):
        rates, ratios = factors[mode], sweep(factors, mode).sums[mode]
        gains = np.divide(ratios + damping, observed + damping, out=np.ones(rates.shape), where=observed > 0)
        factors[mode] = data_weight * gains * rates + (1 - data_weight) * prior
        if (np.abs(factors[mode] - rates) * observed).sum() < _TOLERANCE * tensor.sum():
            break
    return factors[mode]


class _RatioWork(CellWork):
    """Contracts the ratios of the data to the model. The exposure cancels in the E-step's shares."""

    def at_nonzeros(self, values: Floats, model: Floats) -> tuple[Floats, Floats]:
        return values, values / model
