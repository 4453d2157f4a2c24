"""What a model without its samples may keep of its parameters, attributes and labels.

Each function keeps what is known to say nothing of a sample, so whatever is added later is left out until it
is listed here.
"""

import dataclasses
import inspect
from collections.abc import Mapping
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from swiftdask.costs.base import Cost
from swiftdask.costs.recipe import Recipe, TensorMode

# These say how a table or a file was read, and count its rows.
_PUBLIC_ATTRS = {
    *("read", "side_tables", "window", "reach", "time", "min_count", "dialect", "index_base"),
    *("shape", "ledger", "rows", "empty_keys", "empty_values"),
}
WITHHELD = "it was left out with the model's samples. Give it again with set_params(costs=...), or --cost."


@dataclass(frozen=True)
class Withheld(Recipe):
    """Stands for a cost that was left out with a model's samples, so that a refit fails until it is given."""

    def build(self, mode: TensorMode) -> Cost:
        raise ValueError(WITHHELD)


def public_attrs(attrs: Mapping[str, Any]) -> dict[str, Any]:
    """Return the attributes that a reader gave to a tensor, and to each of its parts."""
    kept = {name: value for name, value in attrs.items() if name in _PUBLIC_ATTRS}
    if parts := attrs.get("parts"):
        kept["parts"] = {name: part | {"attrs": public_attrs(part["attrs"])} for name, part in parts.items()}
    return kept


def public_labels(labels: pd.Index) -> pd.Index:
    """Return labels without the unused categories or levels of their index, which may name anything."""
    if isinstance(labels, pd.MultiIndex):
        levels = [public_labels(labels.get_level_values(level)) for level in range(labels.nlevels)]
        return pd.MultiIndex.from_arrays(levels)
    if isinstance(labels, pd.CategoricalIndex):
        return pd.CategoricalIndex(pd.Categorical(labels).remove_unused_categories(), name=labels.name)
    return labels


def public_parameters(estimator: Any, names: set[str]) -> dict[str, Any]:
    """Return the parameters that are scalars, or scalars by the modes' `names`, and defaults for the rest."""
    defaults = inspect.signature(type(estimator)).parameters

    def is_setting(value: Any) -> bool:
        if isinstance(value, Mapping):
            keys_are_modes = all(key in names or key in range(-len(names), len(names)) for key in value)
            return keys_are_modes and all(map(_is_scalar, value.values()))
        if isinstance(value, list | tuple):
            return len(value) <= len(names) and all(map(_is_scalar, value))
        return _is_scalar(value) or isinstance(value, np.random.RandomState | np.random.Generator)

    given = estimator.get_params(deep=False)
    return {name: value if is_setting(value) else defaults[name].default for name, value in given.items()}


def public_cost(entry: Any, fitted: Cost | None, size: int) -> Any:
    """Return one entry of ``costs`` as it is if it holds no table, and else the cost that was made of it."""
    return (fitted or Withheld()) if tables_in(entry, size) else entry


def tables_in(entry: Any, size: int) -> list[Any]:
    """Return the tables, arrays and built costs in an entry of ``costs``, for a mode of `size` labels."""
    if isinstance(entry, Recipe) and dataclasses.is_dataclass(entry):
        parts = [getattr(entry, field.name) for field in dataclasses.fields(entry)]
        return [table for part in parts for table in tables_in(part, size)]
    is_few_numbers = (
        isinstance(entry, list | tuple) and len(entry) < size and all(isinstance(n, Real) for n in entry)
    )
    return [] if is_few_numbers or _is_scalar(entry) else [entry]


def _is_scalar(value: Any) -> bool:
    return value is None or isinstance(value, str | Real | np.bool_)
