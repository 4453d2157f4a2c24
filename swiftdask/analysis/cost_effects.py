"""What each cost did in a fit, as far as that can be told from the model alone."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple, cast

import numpy as np
from scipy.special import softmax

from swiftdask.costs.base import Cost
from swiftdask.costs.pooled import pooled_cost
from swiftdask.cp.mode_summary import ModeSummary
from swiftdask.cp.summary import Summary
from swiftdask.estimators.fitted_model import FittedModel
from swiftdask.estimators.swift import SWIFT
from swiftdask.native.arrays import Array
from swiftdask.transport.relaxation import Relaxation

_COMMON_LABELS, _EXAMPLES, _LEAST_EXAMPLE_SHARE = 100, 3, 0.005


class CostEffect(NamedTuple):
    """One mode's cost in words, or None, and what it does to an entry that is alone in its fibre.

    Attributes
    ----------
    share
        The share of such an entry that is credited to other labels, or None along the samples.
    examples
        The largest such credits: a common label, the label that gets most of it, and that share.
    """

    mode: str
    description: str | None
    share: float | None = None
    examples: tuple[tuple[str, str, float], ...] = ()


def cost_effects(model: SWIFT, summary: Summary, withheld: Sequence[int]) -> Iterator[CostEffect]:
    """Yield the effect along each mode or part of the model's `summary`.

    No example is a sample, or a label that lies mostly in the `withheld` components.
    """
    for mode in summary.modes:
        cost = model.fitted_.named_modes[mode.mode].cost
        if cost and mode.axis:
            yield _effect(model, cost, mode, withheld)
        else:
            yield CostEffect(mode.mode, cost.description if cost else None)


def relaxation_of(model: SWIFT, name: str) -> Relaxation:
    """Return the ρ and the λ of a mode or a part that has a cost."""
    relaxation = cast(Relaxation, model.relaxations_[model.fitted_.named_modes[name].axis])
    return relaxation._replace(rho=model.rho_[name]) if isinstance(model.rho_, dict) else relaxation


def heaviest_labels(fitted: FittedModel, name: str) -> Array:
    """Return the position of the label that holds most data in each pool of a mode or a part."""
    mode = fitted.named_modes[name]
    order = np.argsort(-fitted.totals[mode.axis][mode.span], kind="stable")
    return order[np.unique(fitted.pools_of(name).to_numpy()[order], return_index=True)[1]]


def _effect(model: SWIFT, cost: Cost, mode: ModeSummary, withheld: Sequence[int]) -> CostEffect:
    """Solve the plan of a lone entry at each common label, against the model's mean fibre."""
    relaxation, pools = relaxation_of(model, mode.mode), model.pools(mode.mode).to_numpy(np.int32)
    modelled = np.bincount(pools, model.factors_[mode.axis][mode.span] @ model.weights_)
    if len(modelled) < len(pools):
        cost = pooled_cost(cost, pools, relaxation.lam_model, relaxation.rho)
    common = np.argsort(-mode.overall)[:_COMMON_LABELS].astype(np.int32)
    logits = relaxation.lam_model * np.log(np.maximum(modelled, np.finfo(float).tiny)) - cost.columns(common)
    credited = softmax(logits / (relaxation.lam_model + 1 / relaxation.rho), axis=1)
    credited[np.arange(len(common)), pools[common]] = 0
    largest, weights = credited.max(axis=1), mode.overall[common] + np.finfo(float).tiny
    receivers = heaviest_labels(model.fitted_, mode.mode)[credited.argmax(axis=1)]
    amounts = mode.loadings * mode.nonzeros
    is_public = 2 * amounts[:, withheld].sum(axis=1) <= amounts.sum(axis=1)
    is_example = (largest >= _LEAST_EXAMPLE_SHARE) & is_public[common] & is_public[receivers]
    chosen = [place for place in np.argsort(-largest * weights) if is_example[place]][:_EXAMPLES]
    examples = zip(
        _named(mode, common[chosen]), _named(mode, receivers[chosen]), largest[chosen], strict=True
    )
    share = np.average(credited.sum(axis=1), weights=weights)
    return CostEffect(mode.mode, cost.description, share, tuple(examples))


def _named(mode: ModeSummary, positions: Array) -> list[str]:
    """Return display names with their labels, as labels that are alike often share a name."""
    pairs = zip(mode.text(positions), mode.labels[positions].astype("str"), strict=True)
    return [name if name == label else f"{name} ({label})" for name, label in pairs]
