"""What a reader is shown of a model's summary: which modes, under which names, with what beside them."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import pandas as pd
from scipy.sparse import csr_array
from scipy.special import softmax

from swiftdask.analysis.scores import congruences
from swiftdask.costs.base import Categories, Cost
from swiftdask.cp.summary import ModeSummary, Summary, is_time
from swiftdask.estimators.base import CPEstimator
from swiftdask.native.arrays import Floats
from swiftdask.tensor.base import mode_number
from swiftdask.tensor.keying import file_key, keyed, matching
from swiftdask.tensor.labels import listing
from swiftdask.transport.relaxation import Relaxation

Tables: TypeAlias = Mapping[str, Any]
"""By mode, something about its labels: a dict or a Series by label, or a table with a column of labels."""

# The rows of more samples than this may be in shards, and are read only if the user asks to see them.
_FEW_SAMPLES = 100_000
_NAME_COLUMNS = ("name", "title", "label", "description")


def presented(
    model: CPEstimator, names: Tables | None, ordered: Collection[str], show_samples: bool
) -> tuple[Summary, dict[int, ModeSummary]]:
    """Return a model's summary with display names, and the modes to show, by number.

    Those in `ordered` are curves. The first mode is shown only if it is time, or if `show_samples`.
    """
    summary = model.summary(samples=show_samples or model.shape_[0] <= _FEW_SAMPLES)
    modes, first = list(summary.modes), summary.modes[0]
    if show_samples and first.labels.empty:
        raise ValueError("The model was saved without its samples, so they cannot be shown.")
    is_shown = show_samples or (first.is_ordered and is_time(first.mode, first.labels))
    for mode, table in (names or {}).items():
        if (number := mode_number(model.modes_, mode)) or is_shown:
            shown = _display_names(table, modes[number].labels, modes[number].mode)
            modes[number] = replace(modes[number], names=shown, is_ordered=False)
    for mode in [ordered] if isinstance(ordered, str) else ordered:
        number = mode_number(model.modes_, mode)
        modes[number] = replace(modes[number], is_ordered=len(modes[number].labels) > 2)
    return replace(summary, modes=tuple(modes)), {n: mode for n, mode in enumerate(modes) if n or is_shown}


def similarities(summary: Summary) -> Floats:
    """Return how alike each two components are, from 0 to 1, in all modes but the samples'."""
    loadings = [mode.loadings for mode in summary.modes[1:]]
    return congruences(loadings, loadings)


def ticks(mode: ModeSummary) -> list[int]:
    """Return the positions to name on an axis: both ends, and as many between as have room."""
    last = len(mode.labels) - 1
    most = max(44 // (max(map(len, mode.text([0, last // 2, last]))) + 3), 2)
    step = -(-last // (most - 1))
    return [*range(0, last - step * 2 // 3, step), last]


def rolled_up(mode: ModeSummary, cost: Cost | None) -> list[ModeSummary]:
    """Add a mode's labels up by their cost's categories, or else by the start of paths such as ``a|b|c``."""
    levels = cost.knowledge.categories() if cost else []
    is_text = mode.labels.inferred_type == "string"
    if not levels and is_text and mode.labels.str.contains("|", regex=False).all():
        codes, tops = mode.labels.str.split("|").str[0].factorize()
        members = csr_array((np.ones(len(codes)), (np.arange(len(codes)), codes)))
        levels = [Categories("level 1", pd.Index(tops), members)]
    return [
        ModeSummary(title, labels, members.T @ mode.loadings, members.T @ mode.overall, mode.nonzeros)
        for title, labels, members in levels
        if 1 < len(labels) < len(mode.labels)
    ]


class CostEffect(NamedTuple):
    """The share of a lone entry that a cost credits to other labels, and the largest such credits.

    Each of `examples` is a common label, the label that gets most of it, and that share.
    """

    share: float
    examples: list[tuple[str, str, float]]


def cost_effect(cost: Cost, relaxation: Relaxation, mode: ModeSummary, modelled: Floats) -> CostEffect:
    """Solve the plan of a lone entry at each common label, against the model's fibre `modelled`."""
    common = np.argsort(-mode.overall)[:100].astype(np.int32)
    kernel_width = relaxation.lam_model + 1 / relaxation.rho
    logits = relaxation.lam_model * np.log(np.maximum(modelled, np.finfo(float).tiny)) - cost.columns(common)
    given = softmax(logits / kernel_width, axis=1)
    given[np.arange(len(common)), common] = 0
    largest = given.max(axis=1)
    chosen = [place for place in np.argsort(-largest * mode.overall[common])[:3] if largest[place] >= 0.005]
    receivers = mode.text(given.argmax(axis=1)[chosen])
    examples = list(zip(mode.text(common[chosen]), receivers, largest[chosen], strict=True))
    return CostEffect(float(np.average(given.sum(axis=1), weights=mode.overall[common])), examples)


def _display_names(table: Any, labels: pd.Index, mode: str) -> pd.Series:
    """Return a name or NaN for each label. A table may hold other labels too, and lack some."""
    names = _name_column(table, labels, mode) if isinstance(table, pd.DataFrame) else pd.Series(table)
    names = names.astype("str")[lambda text: text.str.strip().str.len() > 0]
    found = matching(names, labels.rename(mode), "The names")
    return found[~found.index.duplicated()].reindex(range(len(labels)))


def _name_column(table: pd.DataFrame, labels: pd.Index, mode: str) -> pd.Series:
    is_numbered = isinstance(table.index, pd.RangeIndex)
    table = table.set_index(file_key(table, mode)) if is_numbered else keyed(table, labels)
    likely = [column for column in table.columns if str(column).lower() in _NAME_COLUMNS]
    if not likely and table.shape[1] != 1:
        raise ValueError(
            f"The names for {mode} need a column of labels and one of names, but beside the labels there "
            f"are: {listing(table.columns) or 'none'}. Say which holds the names, or call it 'name'."
        )
    return table[(likely or table.columns)[0]]
