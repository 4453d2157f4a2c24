"""Carries a fitted model over to a tensor that has grown, as the start of an update."""

import logging
from collections.abc import Mapping
from functools import partial

import numpy as np
import pandas as pd

from swiftdask.costs.base import Cost
from swiftdask.costs.resolve import entries_by_mode
from swiftdask.cp.calibration import is_signed
from swiftdask.cp.model import FLOOR, CPModel
from swiftdask.cp.observed import denominator, observed_parts
from swiftdask.estimators.fitted import FittedCP
from swiftdask.native.arrays import Array, Floats, Indices
from swiftdask.runners.base import Runner
from swiftdask.solver.poisson import PoissonLoss
from swiftdask.tensor.base import Tensor
from swiftdask.tensor.labels import is_labelled, locate
from swiftdask.tensor.views import revalued

logger = logging.getLogger(__name__)

# New rows need only come near their values, as the fit goes on from there.
_SWEEPS = 8


def earlier_positions(model: FittedCP, tensor: Tensor) -> list[Array]:
    """Return, for each mode of `tensor`, the model's index of every label, or -1 for a new one."""
    if tensor.modes != model.modes_:
        raise ValueError(
            f"The model's modes are {', '.join(model.modes_)}, but the data's are {', '.join(tensor.modes)}. "
            "Read the data with the model's modes, in their order."
        )
    positions = [_positions(tensor.labels[mode], model.labels_[mode]) for mode in tensor.modes]
    if all((found < 0).all() for found in positions[1:]):
        raise ValueError("The data share no label with the model, so there is nothing to update. Call fit.")
    entries = entries_by_mode(getattr(model, "costs", None), tensor.modes)
    for mode, found, entry in zip(tensor.modes, positions, entries, strict=True):
        if isinstance(entry, Cost) and not np.array_equal(found, np.arange(len(model.labels_[mode]))):
            raise ValueError(
                f"The labels of {mode} have changed, and its cost was built for the earlier ones. "
                "Give its recipe or its table again, with set_params(costs=...)."
            )
        if dropped := len(model.labels_[mode]) - len(np.unique(found[found >= 0])):
            logger.warning(
                "The data lack %s of the model's labels of %s, which the update drops. To keep them, give "
                "the earlier data too.",
                f"{dropped:,}",
                mode,
            )
    return positions


def carried_over(model: FittedCP, positions: list[Array], tensor: Tensor, runner: Runner) -> CPModel:
    """Return the model in `tensor`'s indices, with the rows of new labels fitted to their own entries."""
    weights, earlier = model.cp_
    factors = []
    for factor, found in zip(earlier, positions, strict=True):
        typical = factor.mean(axis=0) if len(factor) else np.full(len(weights), 1 / len(found))
        factors.append(np.vstack([factor, typical])[found])
    is_new = {mode: found < 0 for mode, found in enumerate(positions) if (found < 0).any()}
    # Least squares of any sign finds each row in one step, wherever it starts.
    if not is_new or is_signed(model.cp_):
        return CPModel.from_factors(factors, weights)

    # The Poisson loss wants a model in the data's units, and SWIFT's has a scale of its own.
    has_samples = len(earlier[0]) > 0
    mass = weights @ observed_parts(model.exposure_, earlier)
    scale = model.totals_[-1].sum() / mass if has_samples else 1.0
    factors = [np.maximum(factor, FLOOR) for factor in factors]
    factors[0] *= scale * weights
    _fit_new_rows(factors, is_new, revalued(tensor, partial(_if_new, is_new), runner.fold), runner)
    return CPModel.from_factors(factors, 1 / scale)


def _fit_new_rows(
    factors: list[Floats], is_new: Mapping[int, Array], entries: Tensor, runner: Runner
) -> None:
    """Take Poisson updates of the new rows alone, in place. They depend on no entry but those given."""
    if entries.nnz == 0:
        return
    loss = PoissonLoss(entries, runner)
    for _ in range(_SWEEPS):
        for mode, new in is_new.items():
            sums = loss.row_sums(factors, mode, 0)[new]
            lengths = [np.einsum("ir->r", factor) for factor in factors]
            shares = [factor / length for factor, length in zip(factors, lengths, strict=True)]
            observed = denominator(entries.exposure, shares, mode) * np.prod(np.delete(lengths, mode, 0), 0)
            observed = observed[new] if len(observed) > 1 else observed
            rows = np.divide(sums, observed, out=factors[mode][new], where=observed > 0)
            factors[mode][new] = np.maximum(rows, FLOOR * lengths[mode])


def _positions(given: pd.Index, fitted: pd.Index) -> Array:
    if is_labelled(given):
        return locate(given, fitted) if len(fitted) else np.full(len(given), -1)
    numbers = np.arange(len(given))
    return np.where(numbers < len(fitted), numbers, -1)


def _if_new(is_new: Mapping[int, Array], columns: Indices, values: Floats) -> Floats:
    kept: Floats = values * np.any([new[columns[mode]] for mode, new in is_new.items()], axis=0)
    return kept
