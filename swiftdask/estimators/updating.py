"""Carries a fitted model over to a tensor that has grown, as the start of an update."""

import logging
from functools import partial

import numpy as np
import pandas as pd

from swiftdask.costs.base import Cost
from swiftdask.costs.resolve import entries_by_mode
from swiftdask.cp.calibration import is_signed
from swiftdask.cp.model import CPModel, carried_rows, floored
from swiftdask.cp.observed import denominator, observed_parts
from swiftdask.estimators.alignment import check_matchable
from swiftdask.estimators.fitted import FittedCP
from swiftdask.native.arrays import Array, Floats, Indices
from swiftdask.runners.base import Runner
from swiftdask.solver.poisson import PoissonLoss
from swiftdask.solver.updates import MultiplicativeUpdate
from swiftdask.tensor.base import Tensor, mode_number
from swiftdask.tensor.labels import is_labelled, locate
from swiftdask.tensor.views import revalued

logger = logging.getLogger(__name__)

# New rows need only come near their values, as the fit goes on from there.
_SWEEPS = 8
_BLUR = 0.05


def earlier_positions(model: FittedCP, tensor: Tensor) -> list[Array]:
    """Return, for each mode of `tensor`, the model's index of every label, or -1 for a new one."""
    if tensor.modes != model.modes_:
        raise ValueError(
            f"The model's modes are {', '.join(model.modes_)}, but the data's are {', '.join(tensor.modes)}. "
            "Read the data with the model's modes, in their order."
        )
    check_matchable(tensor, model, range(1, tensor.ndim))
    if tensor.exposure is None and model.fitted_.has_exposure:
        raise ValueError(
            "The model knows which cells were observed, and the data do not, so the update would take the "
            "others for zeros. Read the data with observed (--observed) or missing (--missing), or call fit."
        )
    positions = [_positions(tensor.labels[mode], model.labels_[mode]) for mode in tensor.modes]
    if all((found < 0).all() for found in positions[1:]):
        raise ValueError("The data share no label with the model, so there is nothing to update. Call fit.")
    entries, fixed = entries_by_mode(getattr(model, "costs", None), tensor.modes), _fixed_modes(model)
    for number, (mode, found, entry) in enumerate(zip(tensor.modes, positions, entries, strict=True)):
        if isinstance(entry, Cost) and not np.array_equal(found, np.arange(len(model.labels_[mode]))):
            raise ValueError(
                f"The labels of {mode} have changed, and its cost was built for the earlier ones. "
                "Give its recipe or its table again, with set_params(costs=...)."
            )
        if number in fixed and (found < 0).any():
            raise ValueError(
                f"The factor of {mode} is fixed, and the data have new labels there. Leave those out, or "
                "free the mode with set_params(fixed_modes=...)."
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
    """Return the model in `tensor`'s indices, having taken in the entries that have a new label.

    This is incremental EM under the Poisson loss (Neal and Hinton, 1998). The earlier entries' sums are those
    that the model expects, so only the new entries are swept.
    """
    weights = model.weights_
    pairs = zip(model.factors_, positions, strict=True)
    known = [carried_rows(factor, found, 0) for factor, found in pairs]
    # A label that had no data is as good as new.
    is_new = [np.append(total, 0)[found] == 0 for total, found in zip(model.totals_, positions, strict=True)]
    # Least squares of any sign finds each row in one step, wherever it starts.
    if is_signed(model.cp_):
        return CPModel.from_factors(list(map(_filled, known, is_new)), weights)
    entries = revalued(tensor, partial(_if_new, is_new), runner.fold)
    if entries.nnz == 0:
        return CPModel.from_factors(known, weights)

    # SWIFT's model has a scale of its own, and these sums must be in the data's units.
    mass = weights @ observed_parts(model.exposure_, model.factors_)
    scale = model.totals_[-1].sum() / mass if len(model.factors_[0]) else 1.0
    old_rows = [factor * ~new[:, None] for factor, new in zip(known, is_new, strict=True)]
    earlier = CPModel.from_factors(old_rows, scale * weights)
    sums = [
        earlier.weights * factor * denominator(tensor.exposure, earlier.factors, mode)
        for mode, factor in enumerate(earlier.factors)
    ]
    # No entry starts near zero, from which the new data could hardly raise it.
    blurred = [f + _BLUR * f.mean(axis=1, keepdims=True) for f in map(_filled, known, is_new)]
    fixed = _fixed_modes(model)
    factors = [known[mode] if mode in fixed else factor for mode, factor in enumerate(blurred)]
    current, loss = CPModel.from_factors(factors, scale * weights), PoissonLoss(entries, runner)
    for _ in range(_SWEEPS):
        added = loss.evaluate(floored(current), 0).sums
        current, _ = MultiplicativeUpdate(fixed)(current, list(map(np.add, sums, added)), tensor.exposure)
    return CPModel(current.weights / scale, current.factors)


def _fixed_modes(model: FittedCP) -> set[int]:
    return {mode_number(model.modes_, mode) for mode in getattr(model, "fixed_modes", ())}


def _filled(factor: Floats, is_new: Array) -> Floats:
    """Give the new labels the others' mean row."""
    typical = None if is_new.all() else factor[~is_new].mean(axis=0)
    return carried_rows(factor, np.where(is_new, -1, np.arange(len(factor))), typical)


def _positions(given: pd.Index, fitted: pd.Index) -> Array:
    if is_labelled(given):
        return locate(given, fitted) if len(fitted) else np.full(len(given), -1)
    numbers = np.arange(len(given))
    return np.where(numbers < len(fitted), numbers, -1)


def _if_new(is_new: list[Array], columns: Indices, values: Floats) -> Floats:
    return values * np.any(list(map(np.take, is_new, columns)), axis=0)
