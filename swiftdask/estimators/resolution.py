"""From SWIFT's ``resolution`` to the pools of each mode."""

import logging
from collections.abc import Callable, Collection, Mapping, Sequence
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd

from swiftdask.costs.base import Cost
from swiftdask.costs.parts import costs_by_name
from swiftdask.costs.pooling import group_labels, with_new_labels
from swiftdask.estimators.fitted_model import FittedModel
from swiftdask.native.arrays import Array, Floats
from swiftdask.runners.progress import showing_progress
from swiftdask.tensor.base import Tensor
from swiftdask.tensor.keying import by_position, one_each
from swiftdask.tensor.parts import mode_ranges, settings_by_name

logger = logging.getLogger(__name__)

RESOLUTION = 1024
"""The most pools along a mode by default. A fit's time for each nonzero is in proportion to it."""

# An update keeps a model's pools if they are at least this share of those allowed, and if no pool's new
# labels have more than this many times the data of an average pool.
_LEAST_USED_SHARE = 0.75
_MOST_NEW_DATA = 10


def check_resolution(resolution: Any) -> None:
    """Refuse a `resolution` that is wrong whatever the data."""
    entries = resolution.values() if isinstance(resolution, Mapping) else [resolution]
    for entry in entries:
        is_count = isinstance(entry, Integral) and not isinstance(entry, bool) and int(entry) > 0
        if not (is_count or entry is None or (isinstance(entry, pd.Series) and entry is not resolution)):
            raise ValueError(
                "resolution (--resolution) must be a whole number of at least 1, None for every label, or a "
                f"dict of those by mode, not {entry!r}."
            )


def resolutions_by_name(
    resolution: Any, tensor: Tensor, fixed: Collection[str]
) -> dict[str, int | pd.Series]:
    """Return the most pools, or else the pools given, of each mode or part that may have any.

    The samples and the `fixed` factors keep every label.
    """
    entries = settings_by_name(resolution, tensor.modes, tensor.parts, RESOLUTION, "resolution")
    unpooled = {tensor.modes[0], *fixed}
    return {name: entry for name, entry in entries.items() if entry is not None and name not in unpooled}


def most_pools(resolutions: Mapping[str, int | pd.Series]) -> dict[str, int]:
    """Return how many pools each entry of `resolutions_by_name` allows."""
    return {
        name: each.nunique() if isinstance(each, pd.Series) else each for name, each in resolutions.items()
    }


def choose_groups(
    resolutions: Mapping[str, int | pd.Series],
    tensor: Tensor,
    costs: Sequence[Cost | None],
    widths: Mapping[str, float],
    totals: Callable[[], Sequence[Floats]],
    earlier: FittedModel | None = None,
) -> dict[int, Array]:
    """Return, for each mode that gets pools, a number for each label that those of one pool share.

    Parameters
    ----------
    widths
        The λ₁ + ε of each mode or part that has a cost.
    totals
        Returns the data's sums by mode and label, which takes a sweep.
    earlier
        The model that is updated. Its pools are kept wherever they still suit the data.
    """
    groups: dict[int, Array] = {}
    named = costs_by_name(costs, tensor.modes)
    for name, (mode, span) in mode_ranges(tensor.modes, tensor.shape, tensor.parts).items():
        cost, entry = named.get(name), resolutions.get(name)
        if cost is None or entry is None or cost.structure.forbids_moves or not cost.knowledge.is_poolable:
            continue
        if not isinstance(entry, pd.Series) and len(span) <= entry:
            continue
        labels = (tensor.parts[name].labels if name in tensor.parts else tensor.labels[name]).rename(name)
        with showing_progress(f"Pooling the labels of {name}"):
            if isinstance(entry, pd.Series):
                own = with_new_labels(_given_groups(entry, labels), cost, widths[name])
            else:
                masses = totals()[mode][span.start : span.stop]
                kept = _kept_groups(earlier, labels, cost, masses, entry, widths[name])
                own = group_labels(cost, masses, entry, widths[name]) if kept is None else kept
        own, distinct = pd.factorize(own)
        if len(distinct) < len(span):
            logger.info("The %d labels of %s share %d pools", len(span), name, len(distinct))
            groups.setdefault(mode, np.arange(tensor.shape[mode]))[span.start : span.stop] = span.start + own
    return groups


def _kept_groups(
    earlier: FittedModel | None, labels: pd.Index, cost: Cost, masses: Floats, most: int, width: float
) -> Array | None:
    """Return a model's pools with each new label in its nearest, or None if they no longer suit the data."""
    if earlier is None or (name := str(labels.name)) not in earlier.named_modes:
        return None
    pools = earlier.pools_of(name)
    known = _groups_by_label(pools, labels)
    if pools.is_unique or (known < 0).all() or not _LEAST_USED_SHARE * most - 1 <= pools.nunique() <= most:
        return None
    groups = with_new_labels(known, cost, width)
    if np.bincount(groups, masses * (known < 0)).max() > _MOST_NEW_DATA * masses.sum() / most:
        logger.info("The new labels of %s would crowd a pool, so the pools are chosen again", name)
        return None
    return groups


def _groups_by_label(pools: pd.Series, labels: pd.Index) -> Array:
    """Return the number of each label's pool in a Series by label, or -1."""
    found = one_each(by_position(pools, labels), labels, f"The pools of {labels.name}")
    return pd.factorize(found.reindex(range(len(labels))))[0]


def _given_groups(pools: pd.Series, labels: pd.Index) -> Array:
    groups = _groups_by_label(pools, labels)
    if (groups < 0).all():
        raise ValueError(
            f"The pools in resolution are for none of the labels of {labels.name}. Give a Series that is "
            "indexed by label, as model.pools() returns, or a number."
        )
    return groups
