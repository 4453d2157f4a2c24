"""Carries a fitted model over to a tensor that has grown, as the start of an update.

The entries that have a new label are taken in by incremental EM under the Poisson loss (Neal and Hinton,
1998). The earlier entries' sums are those that the model expects, so only the new entries are swept.

A component that has lost most of its labels is emptied, unless Akaike's criterion says that it still helps.
An empty component is restarted on the new entries, and kept under the same criterion. So it never splits
another component, and it is still free when its labels return.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from scipy.special import entr

from swiftdask.cp.model import CPModel, carried_rows, floored
from swiftdask.cp.observed import denominator, observed_parts
from swiftdask.estimators.fitted_model import FittedModel
from swiftdask.native.arrays import Array, Floats, Indices
from swiftdask.runners.base import Runner
from swiftdask.runners.partitioned import Partitioned, map_rows
from swiftdask.solver.poisson import PoissonLoss
from swiftdask.solver.rate_prior import RATE_PRIOR, charged_exposure
from swiftdask.solver.updates import MultiplicativeUpdate, Span
from swiftdask.tensor.base import Tensor
from swiftdask.tensor.shards import Sharded, stored
from swiftdask.tensor.views import TensorView, revalued

# New rows need few sweeps, as the fit goes on from there. Restarting an empty component needs more.
_SWEEPS, _REVIVAL_SWEEPS = 8, 24
# No entry starts below this share of its row's mean, as the new data could hardly raise one from near zero.
_MIN_SHARE = 0.05
# A component may be emptied if, in some mode, the share of it whose labels remain is below this fraction of
# the largest such share.
_KEPT_SHARE = 0.5


def carried_over(
    fitted: FittedModel,
    positions: Sequence[Array],
    fixed: Collection[int | Span],
    tensor: Tensor,
    runner: Runner,
    partitioned: bool,
) -> CPModel:
    """Return the model in `tensor`'s indices, having taken in the entries that have a new label.

    Parameters
    ----------
    positions
        For each mode, the model's index of every label of `tensor`, or -1.
    fixed
        The modes, and the parts of one, whose factors stay as they are.
    partitioned
        Whether the samples' rows may be kept with their blocks. Those in a store then go straight there.
    """

    def carried(mode: int, found: Array) -> Any:
        factor = stored(fitted.factors, mode)
        if isinstance(factor, Sharded) and partitioned:
            return runner.partition(tensor, _carried_shards(factor, found))
        rows = carried_rows(fitted.factors[mode], found, 0)
        return runner.partition(tensor, rows) if partitioned and mode == 0 else rows

    # A label that had no data counts as new.
    is_new = [np.append(total, 0)[found] == 0 for total, found in zip(fitted.totals, positions, strict=True)]
    old = [carried(mode, np.where(is_new[mode], -1, found)) for mode, found in enumerate(positions)]
    if fitted.is_signed:  # Unconstrained least squares finds each row in one step from any start.
        return CPModel.from_factors(list(map(partial(_filled, 0), old, is_new)), fitted.weights)
    fixed_modes = {key if isinstance(key, int) else key[0] for key in fixed}
    given = {mode: carried(mode, positions[mode]) for mode in fixed_modes}
    with_fixed = partial(_with_fixed, given, fixed)
    factors = with_fixed(list(map(partial(_filled, _MIN_SHARE), old, is_new)))
    entries = _new_entries(tensor, is_new, runner, in_same_blocks=isinstance(old[0], Partitioned))
    earlier = CPModel.from_factors(old, fitted.weights)
    start = CPModel.from_factors(factors if entries.nnz else with_fixed(old), fitted.weights)

    # SWIFT's model has a scale of its own, and the sums of EM must be in the data's units.
    expected = earlier.weights @ observed_parts(tensor.exposure, earlier.factors)
    scale = fitted.calibration.model.weights.sum() / fitted.weights.sum()
    if expected > 0 and entries.nnz < tensor.nnz:
        scale = (tensor.sum() - entries.sum()) / expected or scale

    def without(is_empty: Array) -> CPModel:
        known, first = (CPModel(scale * each.weights * ~is_empty, each.factors) for each in (earlier, start))
        weights, factors = _incremental_em(known, entries, fixed, runner, first, _SWEEPS)
        return CPModel(weights * ~is_empty, factors)

    is_empty = fitted.is_empty
    model = without(is_empty)
    for component in np.flatnonzero(_has_lost_labels(fitted, positions) & ~is_empty):
        is_this = np.arange(fitted.rank) == component
        if not (is_empty | is_this).all():
            fewer = without(is_empty | is_this)
            if not _is_worth_keeping(model, fewer, is_this, tensor, runner):
                model, is_empty = fewer, is_empty | is_this
    if is_empty.any() and entries.nnz:
        seeded = CPModel.from_factors(with_fixed(_reseeded(start.factors, is_empty, is_new))).factors
        masses = entries.sum() / fitted.rank / observed_parts(tensor.exposure, seeded)
        known = CPModel(scale * earlier.weights * ~is_empty, earlier.factors)
        first = CPModel(np.where(is_empty, masses, scale * start.weights), seeded)
        revived = _incremental_em(known, entries, fixed, runner, first, _REVIVAL_SWEEPS)
        model = revived if _is_worth_keeping(revived, model, is_empty, tensor, runner) else model
    return floored(CPModel(model.weights / scale, model.factors))


def _has_lost_labels(fitted: FittedModel, positions: Sequence[Array]) -> Array:
    """Mark the components that have lost far more of their loadings, with dropped labels, than another."""
    pairs = zip(fitted.calibration.model.factors[1:], positions[1:], strict=True)
    kept = np.array([factor[found[found >= 0]].sum(axis=0) for factor, found in pairs])
    return np.asarray((kept < _KEPT_SHARE * kept.max(axis=1, keepdims=True)).any(axis=0))


def _new_entries(tensor: Tensor, is_new: list[Array], runner: Runner, *, in_same_blocks: bool) -> Tensor:
    """Return the entries that have a new label. Partitioned rows can sweep only their own tensor's blocks."""
    kept = partial(_if_new, is_new)
    if in_same_blocks:
        return TensorView(tensor, {}, {}, kept).measured(runner.fold)
    return revalued(tensor, kept, runner.fold)


def _incremental_em(
    earlier: CPModel,
    entries: Tensor,
    fixed: Collection[int | Span],
    runner: Runner,
    model: CPModel,
    sweeps: int,
) -> CPModel:
    """Improve `model` on the new `entries`, together with what the `earlier` model expects of the others."""
    if entries.nnz == 0:
        return model
    exposure = charged_exposure(entries.exposure, RATE_PRIOR)
    loss, update = PoissonLoss(entries, runner), MultiplicativeUpdate(fixed)
    sums = [
        factor * earlier.weights * denominator(exposure, earlier.factors, mode)
        for mode, factor in enumerate(earlier.factors)
    ]
    for _ in range(sweeps):
        added = loss.evaluate(floored(model), 0).sums
        model, _ = update(model, list(map(np.add, sums, added)), exposure)
    return model


def _with_fixed(
    given: Mapping[int, Floats], fixed: Collection[int | Span], factors: Sequence[Floats]
) -> list[Floats]:
    """Return `factors` with the `given` rows wherever those are `fixed`."""
    factors = [given[mode] if mode in fixed else factor for mode, factor in enumerate(factors)]
    for mode, span in (key for key in fixed if isinstance(key, tuple)):
        is_fixed = np.isin(np.arange(len(factors[mode])), span)
        factors[mode] = np.where(is_fixed[:, None], given[mode], factors[mode])
    return factors


def _reseeded(factors: Sequence[Floats], is_empty: Array, is_new: Sequence[Array]) -> list[Floats]:
    """Start the empty components on the new labels, a little unevenly so that they can diverge."""
    seeded, rng = [map_rows(np.where, is_empty, 1.0, factors[0])], np.random.default_rng(0)
    for factor, new in zip(factors[1:], is_new[1:], strict=True):
        seeds = (new[:, None] + _MIN_SHARE) * rng.uniform(0.5, 1.5, factor.shape)
        seeded.append(np.where(is_empty, seeds / seeds.sum(axis=0), factor))
    return seeded


def _is_worth_keeping(
    larger: CPModel, smaller: CPModel, is_added: Array, tensor: Tensor, runner: Runner
) -> bool:
    """Apply Akaike's criterion. A column has about as many free entries as the exponential of its entropy."""
    loss = PoissonLoss(tensor, runner)
    gain = loss.evaluate(floored(smaller), 0).objective - loss.evaluate(floored(larger), 0).objective
    entries = sum(np.exp(entr(factor).sum(axis=0))[is_added].sum() for factor in larger.factors)
    return bool(gain > entries * tensor.sum() / tensor.nnz)


def _filled(min_share: float, factor: Floats, is_new: Array) -> Floats:
    """Give new labels, whose rows are zero, the others' mean row. Add `min_share` of each row's mean."""
    n_old = np.count_nonzero(~is_new)
    return map_rows(_filled_rows, factor, factor.sum(axis=0) / n_old if n_old else 1 / len(factor), min_share)


def _filled_rows(rows: Floats, typical: Floats | float, min_share: float) -> Floats:
    rows = np.where(rows.any(axis=1, keepdims=True), rows, typical)
    return rows + min_share * rows.mean(axis=1, keepdims=True)


def _if_new(is_new: list[Array], columns: Indices, values: Floats) -> Floats:
    return values * np.any(list(map(np.take, is_new, columns)), axis=0)


def _carried_shards(factor: Sharded, positions: Array) -> Sharded:
    return Sharded(_CarriedShard(factor, part) for part in Sharded.of(positions, max(factor.lengths)).parts())


@dataclass(frozen=True, eq=False)
class _CarriedShard:
    """The stored rows at some positions, with zeros for -1."""

    factor: Sharded
    positions: Array

    def __len__(self) -> int:
        return len(self.positions)

    def load(self) -> Floats:
        is_known = self.positions >= 0
        places = np.where(is_known, np.cumsum(is_known) - 1, -1)
        return carried_rows(self.factor.take(self.positions[is_known]), places, 0)
