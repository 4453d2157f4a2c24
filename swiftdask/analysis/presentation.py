"""What a reader is shown of a model's summary: which modes, their display names, and their levels."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace
from itertools import groupby
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
from scipy.sparse import csr_array

from swiftdask.analysis.scores import congruences
from swiftdask.cp.levels import Level
from swiftdask.cp.mode_summary import MOSTLY, ModeSummary
from swiftdask.cp.ordering import is_time
from swiftdask.cp.summary import LevelChoice, Summary
from swiftdask.estimators.base import CPEstimator
from swiftdask.native.arrays import Array, Floats
from swiftdask.tensor.display_names import name_column
from swiftdask.tensor.keying import matching

Tables: TypeAlias = Mapping[str, Any]
"""By mode, something about its labels: a dict or a Series by label, or a table with a column of labels."""

# The rows of more samples than this may be in shards, and are read only if the user asks to see them.
_FEW_SAMPLES = 100_000
# A group dominates a component only if its share of it is this many times its share of the samples.
_LEAST_EXCESS = 2


def presented(
    model: CPEstimator, names: Tables | None, ordered: Collection[str], show_samples: bool
) -> tuple[Summary, dict[int, ModeSummary]]:
    """Return a model's summary with display names, and the modes and parts to show, by their places in it.

    Those in `ordered` are curves. The first mode is shown only if it is time, or if `show_samples`.
    """
    summary = model.summary(samples=show_samples or model.shape_[0] <= _FEW_SAMPLES)
    modes, first = {mode.mode: mode for mode in summary.modes}, summary.modes[0]
    if show_samples and first.labels.empty:
        raise ValueError("The model was saved without its samples, so they cannot be shown.")
    is_shown = show_samples or (first.is_ordered and is_time(first.mode, first.labels))
    for key, table in (names or {}).items():
        if having := _having_level(summary, key):
            for name, title in having.items():
                modes[name] = _with_named_nodes(modes[name], title, table)
        elif (mode := modes[summary.mode(key).mode]).axis or is_shown:
            shown = _display_names(table, mode.labels.rename(mode.mode), key_name(model, mode.mode))
            modes[mode.mode] = replace(mode, names=shown, is_ordered=False)
    for key in [ordered] if isinstance(ordered, str) else ordered:
        mode = modes[summary.mode(key).mode]
        modes[mode.mode] = replace(mode, is_ordered=len(mode.labels) > 2)
    summary = replace(summary, modes=tuple(modes.values()))
    return summary, {place: mode for place, mode in enumerate(summary.modes) if place or is_shown}


def at_level(
    summary: Summary, shown: dict[int, ModeSummary], level: LevelChoice | None
) -> tuple[Summary, dict[int, ModeSummary]]:
    """Return what `presented` does, with the modes that have a level added up by its nodes."""
    summary = summary if level is None else summary.at_level(level)
    return summary, {place: summary.modes[place] for place in shown}


def key_name(model: CPEstimator, mode: str) -> str:
    """Return the name of the column that a mode or a part was read from."""
    return model.fitted_.parts[mode].column if mode in model.fitted_.parts else mode


def dominated(summary: Summary, by_group: Iterable[tuple[str, Floats, Floats]] = ()) -> dict[int, str]:
    """Return the components that are mostly one sample or one group, with what that one is called.

    `by_group` holds the name of each way to group the samples, and the arguments of `is_mostly_one` under it.
    """
    every = [*by_group, (summary.modes[0].mode, summary.concentrations, None)]
    return {int(number): name for name, *each in every for number in np.flatnonzero(is_mostly_one(*each))}


def is_mostly_one(concentration: Any, overall: Any) -> Array:
    """Say which components are mostly one sample or group, given its shares of them and of the samples.

    A group with most of the samples holds most of an ordinary component too, so it must hold far more than
    its `overall` share. That is None for a single sample, whose labels may identify it however large it is.
    """
    usual = 0 if overall is None else np.nan_to_num(overall)
    return np.asarray((concentration > MOSTLY) & (concentration >= _LEAST_EXCESS * usual))


def whole_loadings(summary: Summary) -> list[Floats]:
    """Return the loadings of each mode after the first, with the parts of a stacked one put together."""
    by_axis = groupby(summary.modes[1:], key=lambda mode: mode.axis)
    return [np.vstack([part.loadings * part.shares for part in parts]) for _, parts in by_axis]


def similarities(summary: Summary) -> Floats:
    """Return how alike each two components are, from 0 to 1, in all modes but the samples'."""
    return congruences(whole_loadings(summary), whole_loadings(summary))


def ticks(mode: ModeSummary) -> list[int]:
    """Return the positions to name on an axis: both ends, and as many between as have room."""
    last = len(mode.labels) - 1
    most = max(44 // (max(map(len, mode.text([0, last // 2, last]))) + 3), 2)
    # The gap is a little short, so that rounding does not skip a label that is just far enough.
    places, gap, chosen = mode.spacing, 1 / (most - 1) - 1e-9, [0]
    while (
        places[following := min(int(places.searchsorted(places[chosen[-1]] + gap)), last)] <= 1 - 0.75 * gap
    ):
        chosen.append(following)
    return [*chosen, last]


def levels_of(mode: ModeSummary) -> list[Level]:
    """Return the levels that are worth listing: the cost's, or else the start of paths such as ``a|b|c``."""
    levels = mode.levels
    is_text = mode.labels.inferred_type == "string"
    if not levels and is_text and mode.labels.str.contains("|", regex=False).all():
        codes, tops = mode.labels.str.split("|").str[0].factorize()
        members = csr_array((np.ones(len(codes)), (np.arange(len(codes)), codes)))
        levels = (Level("level 1", pd.Index(tops), members),)
    return [level for level in levels if 1 < len(level.nodes) < len(mode.labels)]


def example_of(mode: ModeSummary, level: Level, node: int, component: int) -> str | None:
    """Return the display name of a node's largest label, if the node has no name of its own to go by."""
    if mode.names is None or node >= len(level.nodes):
        return None
    if level.names is not None and pd.notna(level.names.iloc[node]):
        return None
    members = level.members[:, [node]].nonzero()[0]
    return mode.text([members[mode.loadings[members, component].argmax()]])[0]


def _having_level(summary: Summary, key: str | int) -> dict[str, str]:
    """Return the title of the level that a key names in each mode: ``"aisle"``, or ``"product:aisle"``."""
    if any(key == mode.mode for mode in summary.modes):
        return {}
    pairs = [(mode.mode, level.title) for mode in summary.modes for level in mode.levels]
    return {name: title for name, title in pairs if key in (title, f"{name}:{title}")}


def _with_named_nodes(mode: ModeSummary, title: str, table: Any) -> ModeSummary:
    def named(level: Level) -> Level:
        # The table may name a node as it is shown, "W in AL", or all the nodes that are called "W".
        shown = level.qualified(mode.levels).nodes
        keys = level.nodes.append(shown).unique().rename(title)
        found = _display_names(table, keys, title)
        own, shared = (found.iloc[keys.get_indexer(each)].to_numpy() for each in (shown, level.nodes))
        return level._replace(names=pd.Series(np.where(pd.isna(own), shared, own)))

    levels = tuple(named(level) if level.title == title else level for level in mode.levels)
    return replace(mode, levels=levels)


def _display_names(table: Any, labels: pd.Index, column: str) -> pd.Series:
    """Return a name or NaN for each label. A table may hold other labels too, and lack some."""
    found = matching(name_column(table, labels, column), labels, "The names")
    return found[~found.index.duplicated()].reindex(range(len(labels)))
