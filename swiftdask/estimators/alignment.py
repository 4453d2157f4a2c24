"""Matches new data to a fitted model by label, and finds a use for the labels that the model has not seen.

In each mode the data's indices become the model's labels, then the unseen ones that the mode's cost can
price, and last one index for all the others. A new index gets a column of the cost and a factor row.
"""

import logging
import warnings
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Protocol, Self

import numpy as np
import pandas as pd

from swiftdask.costs.base import Cost, in_batches
from swiftdask.costs.derived import with_unknown
from swiftdask.cp.marginals import label_totals
from swiftdask.cp.model import CPModel
from swiftdask.io.tables.options import ReadOptions
from swiftdask.native.arrays import Floats, Indices
from swiftdask.runners.base import Runner
from swiftdask.tensor.base import Tensor
from swiftdask.tensor.labels import is_labelled, listing, locate
from swiftdask.tensor.sparse_tensor import SparseTensor
from swiftdask.tensor.views import renumbered, revalued
from swiftdask.transport.relaxation import Relaxation

logger = logging.getLogger(__name__)

_UNKNOWN = "(unknown labels)"


class UnseenLabelsWarning(UserWarning):
    """New data holds labels that the model was not fitted on, and that its costs cannot price."""


class Matchable(Protocol):
    """What matching reads of a fitted estimator. SWIFT also has `relaxations_`, for the modes with a cost."""

    @property
    def modes_(self) -> tuple[str, ...]:
        """The modes' names."""

    @property
    def attrs_(self) -> Mapping[str, Any]:
        """How the fitted tensor was read."""

    @property
    def labels_(self) -> Mapping[str, pd.Index]:
        """Each mode's labels."""

    @property
    def costs_(self) -> Sequence[Cost | None]:
        """Each mode's cost."""

    @property
    def cp_(self) -> CPModel:
        """The weights and the factors."""


@dataclass(frozen=True, eq=False)
class _Extension:
    """One mode's new indices.

    Attributes
    ----------
    positions, labels
        The new index of each of the data's labels, or -1, and the labels of the new indices.
    unpriced
        The unseen labels that the cost cannot price.
    cost, width
        The cost with a column for each label that it prices, and the λ₁ + ε of its kernel.
    unknown
        The multiple of the column sums that stands for the unpriced labels, or 0 if they get no index.
    """

    positions: Indices
    labels: pd.Index
    unpriced: pd.Index
    cost: Cost | None
    width: float
    unknown: float = 0.0

    @classmethod
    def of(cls, given: pd.Index, positions: Indices, model: Matchable, mode: int) -> Self:
        """Price the `given` labels that have no position in the model."""
        labels, cost, width = model.labels_[model.modes_[mode]], model.costs_[mode], 1.0
        if cost is not None and len(unseen := np.flatnonzero(positions < 0)):
            cost, is_priced = cost.knowledge.extended(given[unseen])
            relaxation: Relaxation = model.relaxations_[mode]  # type: ignore[attr-defined]
            width = relaxation.lam_model + 1 / relaxation.rho
            if len(priced := unseen[is_priced]):
                logger.info("The cost of %s prices %s unseen labels", model.modes_[mode], f"{len(priced):,}")
                positions[priced], labels = len(labels) + np.arange(len(priced)), labels.append(given[priced])
        return cls(positions, labels, given[positions < 0], cost, width)

    def with_unknown(self, multiple: float) -> Self:
        """Give the unpriced labels their one index."""
        positions = np.where(self.positions < 0, len(self.labels), self.positions)
        return replace(
            self, positions=positions, labels=self.labels.append(pd.Index([_UNKNOWN])), unknown=multiple
        )

    def __call__(self, factor: Floats) -> Floats:
        rows, cost = [factor], self.cost
        if cost is not None and cost.n_columns > cost.size:
            for indices in in_batches(cost, cost.size, cost.n_columns):
                costs = cost.columns(indices)
                kernel = np.exp((costs.min(axis=1, keepdims=True) - costs) / self.width)
                rows.append(kernel @ factor / kernel.sum(axis=1, keepdims=True))
        return np.vstack([*rows, self.unknown * factor.sum(axis=0)] if self.unknown else rows)


@dataclass(frozen=True, eq=False)
class Matched:
    """New data, and a model that shares their indices in every mode but the free one.

    Attributes
    ----------
    tensor, costs, model
        All in the extended indices. The tensor has the extended labels.
    sizes
        In each mode, the number of rows that hold the model's mass. Later rows only stand for unseen labels.
    unknown
        By mode, the index of the labels that could not be priced, where there is one.
    """

    tensor: Tensor
    costs: list[Cost | None]
    model: CPModel
    sizes: tuple[int, ...]
    unknown: dict[int, int]
    _given: Tensor
    _free_mode: int
    _extensions: dict[int, _Extension]

    def extend(self, factors: Sequence[Floats]) -> list[Floats]:
        """Give other factors of the model their further rows.

        A priced label gets the kernel's mean of the known rows. The unknown ones get the column sums, which
        sums their mode out.
        """
        return [self._extensions.get(mode, np.asarray)(factor) for mode, factor in enumerate(factors)]

    def without_data(self) -> Self:
        """Return a copy with an empty tensor, which is small enough to send to workers."""
        empty = SparseTensor(np.empty((0, self.tensor.ndim), np.int32), [], [0] * self.tensor.ndim)
        return replace(self, tensor=empty, _given=empty)

    def coverage(self, runner: Runner) -> Floats:
        """Return the share of each slice's data that is used, which is zero for a slice without any."""
        used, given = (label_totals(tensor, runner)[self._free_mode] for tensor in (self.tensor, self._given))
        return np.minimum(np.divide(used, given, out=np.zeros(len(given)), where=given > 0), 1)


def match(
    tensor: Tensor,
    model: Matchable,
    runner: Runner,
    mode: int = 0,
    *,
    over: Collection[int] = (),
    drops_unpriced: bool = False,
) -> Matched:
    """Match every mode of `tensor` but `mode` to the model, without the entries that have no usable label.

    Parameters
    ----------
    over
        Modes that keep the data's own labels, with a flat factor and no cost.
    drops_unpriced
        Whether one label that cannot be priced is enough to leave an entry out.
    """
    matching = [other for other in range(len(model.modes_)) if other != mode and other not in over]
    check_matchable(tensor, model, matching)
    given = tensor = _with_modes_in_order(tensor, model.modes_)
    costs, sizes, (weights, factors) = list(model.costs_), list(tensor.shape), model.cp_
    extensions: dict[int, _Extension] = {}
    for other in matching:
        new, known = tensor.labels[tensor.modes[other]], model.labels_[model.modes_[other]]
        if (positions := _positions(new, known, model, other)) is None:
            continue
        found = _Extension.of(new, positions, model, other)
        costs[other] = found.cost
        # Where an exposure says that a new label was observed, the model expects an average label's data.
        is_exposed = tensor.exposure is not None and other in tensor.exposure.modes
        if len(found.unpriced) and len(matching) > 1 and not drops_unpriced:
            found = found.with_unknown(len(found.unpriced) / len(known) if is_exposed else 1.0)
            if found.cost is not None and (fitted := model.costs_[other]) is not None:
                costs[other] = with_unknown(found.cost, fitted.ceiling)
        extensions[other], sizes[other] = found, len(found.labels if is_exposed else known)

    unknown = {other: len(found.labels) - 1 for other, found in extensions.items() if found.unknown}
    if extensions:
        labels = {tensor.modes[other]: found.labels for other, found in extensions.items()}
        maps = {other: found.positions for other, found in extensions.items()}
        tensor = renumbered(tensor, maps, labels, runner.fold)
    if len(unknown) == len(matching) > 0:
        tensor = revalued(tensor, partial(_if_any_known, unknown), runner.fold)
    unpriced = {tensor.modes[other]: found.unpriced for other, found in extensions.items()}
    if any(map(len, unpriced.values())):
        _warn_of_unpriced(given, tensor, unpriced)

    extended = [np.empty((0, len(weights)))] * tensor.ndim
    for other in matching:
        extended[other] = extensions.get(other, np.asarray)(factors[other])
    for other in over:
        extended[other], costs[other] = np.full((sizes[other], len(weights)), 1 / max(sizes[other], 1)), None
    return Matched(tensor, costs, CPModel(weights, extended), tuple(sizes), unknown, given, mode, extensions)


def check_matchable(tensor: Tensor, model: Matchable, matching: Sequence[int]) -> None:
    """Refuse data whose labels in the `matching` modes cannot mean what the model's do."""
    samples = model.modes_[0]
    if 0 in matching and model.labels_[samples].empty:
        raise ValueError(
            f"The model was saved without its samples, so it takes only new ones of {samples}. "
            "Use a model that was saved with them."
        )
    given_bins, fitted_bins = _date_bins(tensor.attrs), _date_bins(model.attrs_)
    for name in given_bins.keys() & fitted_bins.keys() & {model.modes_[mode] for mode in matching}:
        if given_bins[name] != fitted_bins[name]:
            raise ValueError(
                f"The model's {name} is binned by {fitted_bins[name]}, but the data's by {given_bins[name]}. "
                f"Read the data with {name}:{fitted_bins[name]}."
            )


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
    exposure = tensor.exposure and replace(
        tensor.exposure, shape=tuple(shape), modes=tuple(map(order.index, tensor.exposure.modes))
    )
    return SparseTensor(
        tensor.coords[:, order], tensor.values, shape, modes=modes, labels=tensor.labels, exposure=exposure
    )


def _positions(given: pd.Index, target: pd.Index, model: Matchable, mode: int) -> Indices | None:
    """Return the model's index for each of the data's, -1 for an unseen label, or None if all are alike."""
    if is_labelled(given) and not given.equals(target):
        positions = locate(given, target).astype(np.int32)
        if is_labelled(target) or (positions >= 0).any():
            return positions
    if len(given) != len(target):
        name, new, known = model.modes_[mode], len(given), len(target)
        sizes = f"Mode {name!r} has size {new:,} in the data but {known:,} in the model"
        if (mode, len(model.modes_)) == (1, 2):  # In scikit-learn's words, for a matrix.
            sizes = f"X has {new} features, but {type(model).__name__} is expecting {known} features as input"
        raise ValueError(f"{sizes}. Without labels to match by, the sizes must be equal.")
    return None


def _if_any_known(unknown: Mapping[int, int], columns: Indices, values: Floats) -> Floats:
    return values * np.any([columns[mode] != index for mode, index in unknown.items()], axis=0)


def _warn_of_unpriced(given: Tensor, kept: Tensor, unpriced: Mapping[str, pd.Index]) -> None:
    listed = "; ".join(
        f"{len(labels):,} of {name}, such as {listing(labels[:1])}"
        for name, labels in unpriced.items()
        if len(labels)
    )
    lost = given.sum() - kept.sum()
    if kept.nnz == 0:
        message = f"No entry has labels that the model has seen ({listed})."
    elif lost > 1e-9 * given.sum():
        message = (
            f"Left out a mass of {lost:,.6g} ({lost / given.sum():.1%}) on labels that the model has not "
            f"seen: {listed}."
        )
    else:
        message = f"Entries count only through their other labels where the model has not seen one: {listed}."
    warnings.warn(message, UnseenLabelsWarning, stacklevel=5)
