"""A model's values at cells that are given by position or by label."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from swiftdask.cp.model import CPModel
from swiftdask.native.arrays import Array, Floats
from swiftdask.tensor.checks import checked_columns
from swiftdask.tensor.labels import listing, locate
from swiftdask.tensor.parts import STACKED_MODE, Part

# The components' terms at this many cells stay in the processor's cache.
_CELLS_AT_ONCE = 2048


def reconstruct(
    model: CPModel, labels: Mapping[str, pd.Index], parts: Mapping[str, Part], at: Any
) -> Floats | pd.Series:
    """Return the values at a (cells, modes) array of positions, or at the rows of a table of labels.

    A table may have a column for one of the `parts`, in place of their mode's.
    """
    if not isinstance(at, pd.DataFrame | Mapping):
        if np.asarray(at).dtype.kind not in "iuf":
            raise ValueError(
                "An array gives positions. Give labels in a DataFrame, with a column for each mode."
            )
        shape = tuple(len(index) for index in labels.values())
        _require_labels(labels, next(iter(labels)))
        return values_at(model, dict(enumerate(checked_columns(at, tuple(labels), shape))))
    known = [*labels, *parts]
    if isinstance(at, Mapping):
        if unknown := [name for name in at if name not in known]:
            raise ValueError(f"There is no mode {unknown[0]!r}. The modes are {', '.join(known)}.")
        at = pd.DataFrame(at, index=None if any(map(pd.api.types.is_list_like, at.values())) else [0])
    columns = {
        mode: positions_of(at[name], labels, name) for mode, name in enumerate(labels) if name in at.columns
    }
    for name in parts.keys() & set(at.columns):
        if STACKED_MODE in columns:
            raise ValueError(
                f"A cell lies in just one of the parts {', '.join(parts)}. Ask for each part's cells apart."
            )
        columns[STACKED_MODE] = parts[name].span.start + positions_of(
            at[name], {name: parts[name].labels}, name
        )
    if not columns:
        raise ValueError(f"The table needs a column for one or more of the modes: {', '.join(known)}.")
    return pd.Series(values_at(model, columns), at.index, name="expected")


def positions_of(sought: pd.Series, labels: Mapping[str, pd.Index], mode: str) -> Array:
    """Return the position of each sought label in a mode, which must hold them all."""
    _require_labels(labels, mode)
    codes, distinct = pd.factorize(sought, use_na_sentinel=False)
    positions = locate(distinct, labels[mode])
    if (positions < 0).any():
        raise ValueError(
            f"There is no {mode} {listing(distinct[positions < 0])}. "
            f"The labels of {mode} are {listing(labels[mode])}"
        )
    return positions[codes]


def _require_labels(labels: Mapping[str, pd.Index], mode: str) -> None:
    if labels[mode].empty:
        raise ValueError(f"The model was saved without its samples. Give a table with no column for {mode}.")


def values_at(model: CPModel, columns: Mapping[int, Array]) -> Floats:
    """Sum over the modes that have no column."""
    summed = [f.sum(axis=0) for mode, f in enumerate(model.factors) if mode not in columns and len(f)]
    weights = model.weights * np.prod(summed, axis=0)
    (first, positions), *others = columns.items()
    values = np.empty(len(positions))
    for start in range(0, len(values), _CELLS_AT_ONCE):
        cells = slice(start, start + _CELLS_AT_ONCE)
        terms = model.factors[first][positions[cells]]
        for mode, column in others:
            terms *= model.factors[mode][column[cells]]
        values[cells] = terms @ weights
    return values
