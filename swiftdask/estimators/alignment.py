"""Matches new data to a fitted model by label, including the labels that the model has not seen.

In each mode the data's indices become the model's labels, then the unseen ones that the mode's cost can
price, and last one index for all the others. A new index gets a column of the cost and a factor row.
"""

import inspect
import logging
import traceback
import warnings
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import takewhile
from typing import Any, Self

import numpy as np
import pandas as pd

from swiftdask.costs.base import Cost, in_batches
from swiftdask.costs.derived import with_unknown
from swiftdask.costs.parts import PartsCost
from swiftdask.costs.pooled import pooled_cost
from swiftdask.cp.marginals import label_totals
from swiftdask.cp.model import CPModel
from swiftdask.estimators.fitted import FittedCP
from swiftdask.io.stacking import with_parts_of
from swiftdask.io.tables.options import ReadOptions
from swiftdask.native.arrays import Array, Floats, Indices
from swiftdask.runners.base import Runner
from swiftdask.tensor.base import Tensor
from swiftdask.tensor.labels import is_labelled, listing, locate
from swiftdask.tensor.parts import STACKED_MODE, Part
from swiftdask.tensor.pools import Pools, pooled, summed_factors
from swiftdask.tensor.sparse_tensor import SparseTensor
from swiftdask.tensor.views import renumbered, revalued
from swiftdask.transport.passes import Pass
from swiftdask.transport.relaxation import Relaxation

logger = logging.getLogger(__name__)

_UNKNOWN = "(unknown labels)"
_LIBRARIES = ("swiftdask.", "sklearn.", "contextlib")


class UnseenLabelsWarning(UserWarning):
    """New data holds labels that the model was not fitted on, and that its costs cannot price."""


@dataclass(frozen=True, eq=False)
class _Extension:
    """One mode's new indices.

    Attributes
    ----------
    positions, labels
        The new index of each of the data's labels, or -1, and the labels of the new indices.
    quality
        How well each new index is priced, which is 1 for the model's own.
    unpriced
        The data's indices of the unseen labels that the cost cannot price.
    cost
        The cost between labels, with a column for each that it prices.
    pools, relaxation
        Those of the mode in the fit, if it has any.
    unknown
        The multiple of the column sums that stands for the unpriced labels, or 0 if they get no index.
    """

    positions: Indices
    labels: pd.Index
    quality: Floats
    unpriced: Array
    cost: Cost | None
    pools: Pools | None
    relaxation: Relaxation | None
    unknown: float = 0.0

    @classmethod
    def of(cls, given: pd.Index, positions: Indices, model: FittedCP, mode: int) -> Self:
        """Price the `given` labels that have no position in the model."""
        labels, cost = model.labels_[model.modes_[mode]], model.costs_[mode]
        quality = np.ones(len(labels))
        if cost is not None and len(unseen := np.flatnonzero(positions < 0)):
            cost, of_unseen = cost.knowledge.priced(given[unseen])
            if len(priced := unseen[of_unseen > 0]):
                logger.info("The cost of %s prices %d unseen labels", model.modes_[mode], len(priced))
                positions[priced], labels = len(labels) + np.arange(len(priced)), labels.append(given[priced])
                quality = np.append(quality, of_unseen[of_unseen > 0])
        unpriced = np.flatnonzero(positions < 0)
        return cls(positions, labels, quality, unpriced, cost, *_pools_and_relaxation(model, mode))

    def with_unknown(self, multiple: float, fitted: Cost | None) -> Self:
        """Give the unpriced labels their one index, along a mode with this `fitted` cost."""
        positions = np.where(self.positions < 0, len(self.labels), self.positions)
        # If the cost can price no label at all, an entry's coverage depends on its other labels alone.
        has_failed = fitted is not None and fitted.knowledge.prices_labels
        labels, quality = self.labels.append(pd.Index([_UNKNOWN])), np.append(self.quality, not has_failed)
        return replace(self, positions=positions, labels=labels, quality=quality, unknown=multiple)

    def __call__(self, factor: Floats) -> Floats:
        rows = [factor]
        if self.cost is not None and self.relaxation is not None and self.cost.n_columns > len(factor):
            # A last column of ones gives the sum of the kernel over the labels.
            sums = np.column_stack([factor, np.ones(len(factor))])
            sums = sums if self.pools is None else self.pools.summed(sums)
            cost = _from_pools(self.cost, self.pools, self.relaxation)
            rhos = np.take(cost.rhos, cost.part_of) if isinstance(cost, PartsCost) else self.relaxation.rho
            widths = np.broadcast_to(self.relaxation.lam_model + 1 / rhos, cost.n_columns)
            for indices in in_batches(cost, len(factor), cost.n_columns):
                costs = cost.columns(indices)
                weighted = np.exp((costs.min(axis=1, keepdims=True) - costs) / widths[indices, None]) @ sums
                rows.append(weighted[:, :-1] / weighted[:, -1:])
        return np.vstack([*rows, self.unknown * factor.sum(axis=0)] if self.unknown else rows)


@dataclass(frozen=True, eq=False)
class Matched:
    """New data, and a model that shares their indices in every mode but the free one.

    Attributes
    ----------
    tensor, model
        Both in the extended indices. The tensor has the extended labels.
    costs, pools
        The costs to those indices, which are from the pools in the modes that have any. An unseen label has a
        pool to itself.
    sizes
        In each mode, the number of rows that hold the model's mass. Later rows only stand for unseen labels.
    unknown
        By mode, the index of the labels that could not be priced, where there is one.
    passes
        The passes that have been made for `costs`. Batches of the data share them, and so their tables.
    """

    tensor: Tensor
    costs: list[Cost | None]
    pools: dict[int, Pools]
    model: CPModel
    sizes: tuple[int, ...]
    unknown: dict[int, int]
    _given: Tensor
    _free_mode: int
    _extensions: dict[int, _Extension]
    passes: dict[int, Pass] = field(default_factory=dict)

    def extend(self, factors: Sequence[Floats]) -> list[Floats]:
        """Append the rows for unseen labels to other factors of this model, such as its calibrated ones.

        A priced label gets the kernel-weighted mean of the known rows. The unknown ones get the column sums,
        which sums their mode out.
        """
        return [self._extensions.get(mode, np.asarray)(factor) for mode, factor in enumerate(factors)]

    def by_pool(self) -> tuple[Tensor, CPModel, tuple[int, ...]]:
        """Return `tensor`, `model` and `sizes` with an index for each pool, as `costs` take them."""
        weights, factors = self.model
        sizes = tuple(
            len(self.pools[mode].of_span(range(size))) if mode in self.pools else size
            for mode, size in enumerate(self.sizes)
        )
        return pooled(self.tensor, self.pools), CPModel(weights, summed_factors(factors, self.pools)), sizes

    def without_data(self) -> Self:
        """Return a copy with an empty tensor, which is small enough to send to workers."""
        empty = SparseTensor(np.empty((0, self.tensor.ndim), np.int32), [], [0] * self.tensor.ndim)
        return replace(self, tensor=empty, _given=empty)

    def used_shares(self, runner: Runner) -> Floats:
        """Return the share of each slice's data that is not left out, which is zero if it has none."""
        return self._shares(self.tensor, runner)

    def coverage(self, runner: Runner) -> Floats:
        """Return `used_shares`, with each entry counted by how well its labels were priced."""
        qualities = {
            mode: found.quality for mode, found in self._extensions.items() if found.quality.min() < 1
        }
        if not qualities:
            return self.used_shares(runner)
        return self._shares(revalued(self.tensor, partial(_by_quality, qualities), runner.fold), runner)

    def _shares(self, tensor: Tensor, runner: Runner) -> Floats:
        used, given = (label_totals(each, runner)[self._free_mode] for each in (tensor, self._given))
        return np.minimum(np.divide(used, given, out=np.zeros(len(given)), where=given > 0), 1)


def match(
    tensor: Tensor,
    model: FittedCP,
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
    fitted = model.fitted_
    matching = [other for other in range(len(fitted.modes)) if other != mode and other not in over]
    check_matchable(tensor, model, matching)
    if fitted.parts and STACKED_MODE in matching and is_labelled(tensor.labels[tensor.modes[STACKED_MODE]]):
        tensor = with_parts_of(tensor, fitted.parts)
    given = tensor = _with_modes_in_order(tensor, fitted.modes)
    costs, sizes, (weights, factors) = list(fitted.costs), list(tensor.shape), fitted.cp
    extensions: dict[int, _Extension] = {}
    for other in matching:
        if (positions := _positions(tensor, model, other)) is None:
            continue
        found = _Extension.of(tensor.labels[tensor.modes[other]], positions, model, other)
        costs[other], known = found.cost, len(factors[other])
        # Where an exposure says that a new label was observed, the model expects an average label's data.
        is_exposed = tensor.exposure is not None and other in tensor.exposure.modes
        # One index cannot stand for the unknown labels of parts whose exposures differ.
        can_merge = not (is_exposed and other == STACKED_MODE and fitted.parts)
        if len(found.unpriced) and len(matching) > 1 and can_merge and not drops_unpriced:
            found = found.with_unknown(
                len(found.unpriced) / known if is_exposed else 1.0, fitted.costs[other]
            )
            if found.cost is not None and (of_fit := fitted.costs[other]) is not None:
                costs[other] = with_unknown(found.cost, of_fit.ceiling)
        extensions[other], sizes[other] = found, len(found.labels) if is_exposed else known

    unknown = {other: len(found.labels) - 1 for other, found in extensions.items() if found.unknown}
    tensor = _in_new_indices(tensor, extensions, runner)
    if len(unknown) == len(matching) > 0:
        tensor = revalued(tensor, partial(_if_any_known, unknown), runner.fold)
    if unpriced := _unpriced_with_data(given, extensions, runner):
        _warn_of_unpriced(given, tensor, unpriced)

    extended, pools = [np.empty((0, len(weights)))] * tensor.ndim, {}
    for other in matching:
        extended[other] = extensions.get(other, np.asarray)(factors[other])
        own, relaxation = _pools_and_relaxation(model, other)
        if own is not None and relaxation is not None and (cost := costs[other]) is not None:
            costs[other], pools[other] = _from_pools(cost, own, relaxation), own.padded(tensor.shape[other])
    for other in over:
        extended[other] = np.full((sizes[other], len(weights)), fitted.even_share(other, tensor))
        costs[other] = None
    matched = CPModel(weights, extended)
    return Matched(tensor, costs, pools, matched, tuple(sizes), unknown, given, mode, extensions)


def _pools_and_relaxation(model: FittedCP, mode: int) -> tuple[Pools | None, Relaxation | None]:
    """Return a mode's pools and its relaxation. Only SWIFT has either, and only along a mode with a cost."""
    fitted = model.fitted_
    of = fitted.others[mode - 1].pools if mode else None
    pools = None if of is None else Pools.weighted(of, fitted.factors[mode].sum(axis=1))
    return pools, None if fitted.costs[mode] is None else model.relaxations_[mode]


def _from_pools(cost: Cost, pools: Pools | None, relaxation: Relaxation) -> Cost:
    return cost if pools is None else pooled_cost(cost, pools.of, relaxation.lam_model, relaxation.rho)


def _in_new_indices(tensor: Tensor, extensions: Mapping[int, _Extension], runner: Runner) -> Tensor:
    if not extensions:
        return tensor
    labels = {tensor.modes[mode]: found.labels for mode, found in extensions.items()}
    positions = {mode: found.positions for mode, found in extensions.items()}
    result = renumbered(tensor, positions, labels, runner.fold)
    if STACKED_MODE in extensions:
        # Unseen labels come after those of all the parts, which are then no longer ranges of the mode.
        result.attrs = {name: value for name, value in result.attrs.items() if name != "parts"}
    return result


def check_matchable(tensor: Tensor, model: FittedCP, matching: Sequence[int]) -> None:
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
    """Match modes by name, or by position if no shared name is at a different position."""
    misplaced = any(name in modes and modes.index(name) != mode for mode, name in enumerate(tensor.modes))
    if tensor.ndim == len(modes) and not misplaced:
        return tensor
    if sorted(tensor.modes) != sorted(modes) or not isinstance(tensor, SparseTensor) or tensor.parts:
        raise ValueError(
            f"The model's modes are {', '.join(modes)}, but the data's are {', '.join(tensor.modes)}. "
            "Read the data with the model's modes, in their order."
        )
    order = [tensor.modes.index(name) for name in modes]
    shape = [tensor.shape[mode] for mode in order]
    exposure = tensor.exposure and tensor.exposure.map_tables(
        lambda table: replace(table, shape=tuple(shape), modes=tuple(map(order.index, table.modes)))
    )
    return SparseTensor(
        tensor.coords[:, order], tensor.values, shape, modes=modes, labels=tensor.labels, exposure=exposure
    )


def _positions(tensor: Tensor, model: FittedCP, mode: int) -> Indices | None:
    """Return the model's index for each of the data's, -1 for an unseen label, or None if they agree."""
    given, target = tensor.labels[tensor.modes[mode]], model.labels_[model.modes_[mode]]
    if mode == STACKED_MODE and tensor.parts and model.fitted_.parts and not given.equals(target):
        return np.concatenate(list(map(_part_positions, tensor.parts.values(), model.fitted_.parts.values())))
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


def _part_positions(given: Part, fitted: Part) -> Indices:
    """Match a part's labels in their own type, in which 7 equals 7.0."""
    found = locate(given.labels, fitted.labels)
    return np.where(found < 0, -1, fitted.span.start + found).astype(np.int32)


def _by_quality(qualities: Mapping[int, Floats], columns: Indices, values: Floats) -> Floats:
    return values * np.prod([quality[columns[mode]] for mode, quality in qualities.items()], axis=0)


def _if_any_known(unknown: Mapping[int, int], columns: Indices, values: Floats) -> Floats:
    return values * np.any([columns[mode] != index for mode, index in unknown.items()], axis=0)


def _unpriced_with_data(
    given: Tensor, extensions: Mapping[int, _Extension], runner: Runner
) -> dict[str, pd.Index]:
    """Return the unpriced labels that have entries, by mode. A slice of a tensor keeps those of the whole."""
    unpriced = {mode: found.unpriced for mode, found in extensions.items() if len(found.unpriced)}
    totals = label_totals(given, runner) if unpriced else []
    used = {mode: indices[totals[mode][indices] > 0] for mode, indices in unpriced.items()}
    names = dict(enumerate(given.modes)) | ({STACKED_MODE: " or ".join(given.parts)} if given.parts else {})
    return {names[mode]: given.labels[given.modes[mode]][own] for mode, own in used.items() if len(own)}


def _warn_of_unpriced(given: Tensor, kept: Tensor, unpriced: Mapping[str, pd.Index]) -> None:
    listed = "; ".join(
        f"{len(labels):,} of {name}, such as {listing(labels[:1])}" for name, labels in unpriced.items()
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
    warnings.warn(message, UnseenLabelsWarning, stacklevel=_caller_level())


def _caller_level() -> int:
    """Return the ``stacklevel`` of the user's own line, above ours, scikit-learn's and `contextlib`'s."""
    names = (frame.f_globals.get("__name__", "") for frame, _ in traceback.walk_stack(inspect.currentframe()))
    return sum(1 for _ in takewhile(lambda name: name.startswith(_LIBRARIES), names))
