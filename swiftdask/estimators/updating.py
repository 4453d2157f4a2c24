"""What a refit asks of its data, and where the data's labels are in the fitted model."""

import logging
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from swiftdask.costs.base import Cost
from swiftdask.estimators.alignment import check_matchable
from swiftdask.estimators.fitted import FittedCP
from swiftdask.estimators.privacy import WITHHELD, Withheld, tables_in
from swiftdask.estimators.released.costs import Chosen
from swiftdask.native.arrays import Array
from swiftdask.solver.updates import Span
from swiftdask.tensor.base import Tensor
from swiftdask.tensor.labels import is_labelled, locate
from swiftdask.tensor.parts import mode_range
from swiftdask.tensor.stacked_exposure import part_exposure

logger = logging.getLogger(__name__)

# Tables of these types are matched to a mode by label, and all others by position.
_KEYED = (pd.Series, pd.DataFrame, Mapping)


def check_refit(model: FittedCP, tensor: Tensor) -> None:
    """Refuse data on which the model's parameters would not mean what they did in its own fit."""
    fitted = model.fitted_
    if lacking := [name for name in fitted.parts if not _is_observed(tensor, name)]:
        raise ValueError(
            f"The data lack the model's part {lacking[0]}, so a refit would lose all that the model knows of "
            "it. Give every part."
        )
    if tensor.modes != fitted.modes:
        raise ValueError(
            f"The model's modes are {', '.join(fitted.modes)}, but the data's are {', '.join(tensor.modes)}. "
            "Read the data with the model's modes, in their order."
        )
    check_matchable(tensor, model, range(1, tensor.ndim))
    if tensor.exposure is None and fitted.has_exposure:
        raise ValueError(
            "The model knows which cells were observed, and the data do not, so a refit would take the "
            "others for zeros. Read the data with observed (--observed) or missing (--missing), or call fit."
        )
    for name, entry in model.cost_entries().items():
        if isinstance(entry, Withheld):
            raise ValueError(f"The cost of {name} is needed to fit again, but {WITHHELD}")
        labels = tensor.parts[name].labels if name in fitted.parts else tensor.labels[name]
        _check_cost(name, entry, labels, fitted.labels_of(name))


def earlier_positions(model: FittedCP, tensor: Tensor) -> list[Array]:
    """Return, for each mode of `tensor`, the model's index of every label, or -1 for a new one."""
    positions = [_positions(tensor.labels[mode], model.labels_[mode]) for mode in tensor.modes]
    if all((found < 0).all() for found in positions[1:]):
        raise ValueError("The data share no label with the model, so there is nothing to update. Call fit.")
    for key in getattr(model, "fixed_modes", ()):
        axis, span = mode_range(key, tensor.modes, tensor.shape, tensor.parts)
        if (positions[axis][span.start : span.stop] < 0).any():
            raise ValueError(
                f"The factor of {key if isinstance(key, str) else tensor.modes[axis]} is fixed, and the data "
                "have new labels there. Leave those out, or free it with set_params(fixed_modes=...)."
            )
    for mode, found in zip(tensor.modes, positions, strict=True):
        if dropped := len(model.labels_[mode]) - len(np.unique(found[found >= 0])):
            logger.warning(
                "The data lack %d of the model's labels of %s, which the update drops. To keep them, give "
                "the earlier data too.",
                dropped,
                mode,
            )
    return positions


def fixed_rows(model: FittedCP, tensor: Tensor) -> set[int | Span]:
    """Return the modes of `tensor`, and the spans of its parts, whose factors a refit holds."""
    keys = getattr(model, "fixed_modes", ())
    ranges = [mode_range(key, tensor.modes, tensor.shape, tensor.parts) for key in keys]
    return {mode if len(span) == tensor.shape[mode] else (mode, span) for mode, span in ranges}


def _is_observed(tensor: Tensor, name: str) -> bool:
    """Say whether a part has any observed cell. Reading `like` a model adds parts that have none."""
    if name not in tensor.parts:
        return False
    exposure = part_exposure(tensor.exposure, tensor.parts[name])
    return exposure is None or exposure.peak > 0


def _check_cost(name: str, entry: Any, given: pd.Index, fitted: pd.Index) -> None:
    """Refuse a cost that knows labels only by their positions, if those now belong to other labels."""
    unkeyed = [table for table in tables_in(entry, len(fitted)) if not isinstance(table, _KEYED)]
    if isinstance(entry, Chosen) or not unkeyed:
        return
    # If the number of labels has changed, a fit's own check of shapes refuses the earlier array.
    may_be_earlier = len(given) == len(fitted) or any(isinstance(table, Cost) for table in unkeyed)
    if may_be_earlier and not np.array_equal(_positions(given, fitted), np.arange(len(fitted))):
        raise ValueError(
            f"The labels of {name} have changed, and its cost was made for the earlier ones in their order. "
            "Give its recipe, or a table that is indexed by label, with set_params(costs=...)."
        )


def _positions(given: pd.Index, fitted: pd.Index) -> Array:
    if is_labelled(given):
        return locate(given, fitted) if len(fitted) else np.full(len(given), -1)
    numbers = np.arange(len(given))
    return np.where(numbers < len(fitted), numbers, -1)
