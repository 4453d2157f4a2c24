"""Matches new data to a fitted model by label."""

import warnings
from collections.abc import Mapping
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from swiftdask.io.tables.options import ReadOptions
from swiftdask.native.arrays import Floats, Indices
from swiftdask.runners.base import Runner
from swiftdask.tensor.base import Tensor, is_labelled
from swiftdask.tensor.labels import locate
from swiftdask.tensor.sparse_tensor import SparseTensor
from swiftdask.tensor.views import edited

if TYPE_CHECKING:
    from swiftdask.estimators.base import CPEstimator


class UnseenLabelsWarning(UserWarning):
    """New data holds labels that the model was not fitted on, and their entries were left out."""


def aligned(tensor: Tensor, model: "CPEstimator", free_mode: int, runner: Runner) -> Tensor:
    """Return `tensor` with every mode but `free_mode` indexed as the fitted model's are."""
    labels, (samples, *_) = model.labels_, model.modes_
    if free_mode != 0 and labels[samples].empty:
        raise ValueError(
            f"The model was saved without its samples, so it takes only new ones of {samples}. "
            "Use a model that was saved with them."
        )
    given_bins, fitted_bins = _date_bins(tensor.attrs), _date_bins(model.attrs_)
    for name in given_bins.keys() & fitted_bins.keys() - {model.modes_[free_mode]}:
        if given_bins[name] != fitted_bins[name]:
            raise ValueError(
                f"The model's {name} is binned by {fitted_bins[name]}, but the data's by {given_bins[name]}. "
                f"Read the data with {name}:{fitted_bins[name]}."
            )
    tensor = _with_modes_in_order(tensor, tuple(labels))
    targets = {mode: index for mode, index in enumerate(labels.values()) if mode != free_mode}
    maps = {
        mode: positions
        for mode, target in targets.items()
        if (positions := _positions(tensor.labels[tensor.modes[mode]], target, list(labels)[mode]))
        is not None
    }
    if not maps:
        return tensor
    new_labels = {name: targets.get(mode, tensor.labels[name]) for mode, name in enumerate(tensor.modes)}
    result = edited(tensor, partial(_mapped, maps), new_labels, runner)
    if result.nnz < tensor.nnz:
        _report_unseen(tensor, result, maps)
    return result


def _date_bins(attrs: Mapping[str, Any]) -> dict[str, str]:
    """Return the bins of a table's modes. Different bins share labels, as a week and its Monday do."""
    modes = ReadOptions.of(modes=attrs.get("read", {}).get("modes")).table_modes
    return {mode.name: mode.date_bin for mode in modes if mode.date_bin}


def _with_modes_in_order(tensor: Tensor, modes: tuple[str, ...]) -> Tensor:
    """Match modes by name, or by position if they share no name that is out of place."""
    misplaced = any(name in modes and modes.index(name) != mode for mode, name in enumerate(tensor.modes))
    if tensor.ndim == len(modes) and not misplaced:
        return tensor
    if sorted(tensor.modes) != sorted(modes) or not isinstance(tensor, SparseTensor):
        raise ValueError(
            f"The model's modes are {', '.join(modes)}, but the data's are {', '.join(tensor.modes)}. "
            "Read the data with the model's modes, in their order."
        )
    order = [tensor.modes.index(name) for name in modes]
    shape = [tensor.shape[mode] for mode in order]
    return SparseTensor(tensor.coords[:, order], tensor.values, shape, modes=modes, labels=tensor.labels)


def _positions(given: pd.Index, target: pd.Index, name: str) -> Indices | None:
    """Return the model's index for each of the data's, -1 for an unseen label, or None if all are alike."""
    if is_labelled(given) and not given.equals(target):
        positions = locate(given, target).astype(np.int32)
        if is_labelled(target) or (positions >= 0).any():
            return positions
    if len(given) != len(target):
        raise ValueError(
            f"Mode {name!r} has size {len(given):,} in the data but {len(target):,} in the model. "
            "Without labels to match by, the sizes must be equal."
        )
    return None


def _mapped(maps: Mapping[int, Indices], columns: Indices, values: Floats) -> tuple[Indices, Floats]:
    """Overwrite `columns` with the model's indices, and drop the entries that have none."""
    for mode, positions in maps.items():
        columns[mode] = positions[columns[mode]]
    seen = (columns >= 0).all(axis=0)
    return columns[:, seen], values[seen]


def _report_unseen(tensor: Tensor, kept: Tensor, maps: Mapping[int, Indices]) -> None:
    unseen = {tensor.modes[mode]: positions < 0 for mode, positions in maps.items() if (positions < 0).any()}
    listed = "; ".join(
        f"{where.sum():,} of {name}, such as {str(tensor.labels[name][where][0])!r}"
        for name, where in unseen.items()
    )
    if kept.nnz == 0:
        warnings.warn(f"No entry has labels that the model has seen ({listed}).", UnseenLabelsWarning, 4)
        return
    lost = tensor.sum() - kept.sum()
    message = (
        f"Left out a mass of {lost:,.6g} ({lost / tensor.sum():.1%}) on labels that the model has not seen"
    )
    warnings.warn(f"{message}: {listed}.", UnseenLabelsWarning, stacklevel=4)
