"""How an estimator's values are written: its class, its parameters, and rows that are still with workers."""

import copy
from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np

from swiftdask.costs.catalogue import STORED
from swiftdask.estimators.released.models import Chosen
from swiftdask.io.locations import Url
from swiftdask.io.stores.archive import Draft, StoredShard, begin_archive, open_archive
from swiftdask.native.arrays import Array
from swiftdask.runners.partitioned import Partitioned, save_rows
from swiftdask.tensor.shards import LazyDict, LazyList, Sharded, lazy_list

CLASSES = STORED | {"Chosen": Chosen}
"""The only classes that an estimator's parameters and attributes may name, beside plain values."""


def write_model(url: Url, estimator: Any, fitted: Mapping[str, Any], *, overwrite: bool) -> dict[str, Any]:
    """Write an estimator with these fitted attributes, and return them as the store has them.

    Rows that were `Partitioned`, and labels that were in another store's shards, are now in this one's.
    """
    with begin_archive(url, "model", overwrite=overwrite) as draft:
        written = {name: _with_shards(draft, name.rstrip("_"), value) for name, value in fitted.items()}
        contents = {
            part: {
                name: draft.encode(value, name.rstrip("_"), classes=CLASSES) for name, value in values.items()
            }
            for part, values in {"parameters": stored_parameters(estimator), "fitted": written}.items()
        }
        draft.commit({"estimator": class_name(type(estimator)), **contents})
    archive = open_archive(url, "model")
    lazy = [name for name, value in written.items() if isinstance(value, LazyList | LazyDict)]
    return written | {name: archive.decode(contents["fitted"][name]) for name in lazy}


def write_rows(draft: Draft, name: str, rows: Partitioned) -> Sharded:
    """Write each partition as a shard: from its worker, or through this process if workers cannot."""
    return Sharded(save_rows(partial(_write_shard, draft, name), rows))


def stored_parameters(estimator: Any) -> dict[str, Any]:
    """Return an estimator's parameters as plain values, which give the same fit."""
    parameters: dict[str, Any] = estimator.get_params(deep=False)
    if not isinstance(estimator.init, str | list | tuple | np.ndarray):
        parameters["init"] = tuple(estimator.init)
    if "random_state" in parameters:
        parameters["random_state"] = draw_seed(copy.deepcopy(parameters["random_state"]))
    return parameters


def draw_seed(random_state: Any) -> int | None:
    """Return a seed as it is, or the next that a generator gives."""
    if isinstance(random_state, np.random.RandomState | np.random.Generator):
        return int.from_bytes(random_state.bytes(4))
    return None if random_state is None else int(random_state)


def class_name(estimator_class: type) -> str:
    """Return the name under which a class is stored. Ours have their public names, wherever they move."""
    if estimator_class.__module__.startswith("swiftdask."):
        return estimator_class.__name__
    return f"{estimator_class.__module__}.{estimator_class.__qualname__}"


def _with_shards(draft: Draft, name: str, value: Any) -> Any:
    is_by_mode = isinstance(value, list) and value and isinstance(value[0], Partitioned)
    return lazy_list([write_rows(draft, name, value[0]), *value[1:]]) if is_by_mode else value


def _write_shard(draft: Draft, name: str, span: slice, rows: Array) -> StoredShard:
    return draft.write_shard(f"{name}-from-{span.start}", rows)
