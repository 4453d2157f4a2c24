"""How new samples join a tensor: the labels and the exposure of the two together."""

import contextlib
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from swiftdask.native.arrays import Array
from swiftdask.tensor.exposure import Exposure
from swiftdask.tensor.labels import is_labelled, listing, locate, locate_exactly, plain
from swiftdask.tensor.shards import Sharded
from swiftdask.tensor.sparse_tensor import fingerprint_with
from swiftdask.tensor.views import IndexMap, renumbered_exposure


def joined_samples(old: Any, new: Any, mode: str) -> pd.Index | Sharded:
    """Return the old samples' labels and then the new. Either is an index or is in shards."""
    if not _are_labelled(old, new, mode):
        return pd.RangeIndex(len(old) + len(new), name=mode)
    old, new = Sharded.of(old), Sharded.of(new)
    given = new.load()
    added = _in_type_of(given, old[:0].load(), mode)
    for part in old.parts():
        if (is_repeat := locate_exactly(plain(part), plain(added)) >= 0).any():
            raise ValueError(
                f"The store already holds the {mode} {listing(part[is_repeat])}, and only new samples can be "
                "appended. Leave them out, or write the whole tensor again with overwrite=True (--force)."
            )
    return Sharded([*old.shards, *(new if added is given else Sharded.of(added)).shards])


def joined_labels(old: pd.Index, new: pd.Index, mode: str) -> tuple[pd.Index, range | Array, range | Array]:
    """Return the labels of both, and where those of each lie in them. Sorted labels stay sorted."""
    if not _are_labelled(old, new, mode):
        return pd.RangeIndex(max(len(old), len(new)), name=mode), range(len(old)), range(len(new))
    found = locate(new, old).astype(np.int64)
    if not pd.Index(found[found >= 0]).is_unique:
        raise ValueError(f"Several new labels of {mode} stand for one of the store's. Spell each in one way.")
    labels = old if (found >= 0).all() else old.append(_in_type_of(new[found < 0], old, mode))
    found[found < 0] = np.arange(len(old), len(labels))
    order = np.arange(len(labels))
    if old.is_monotonic_increasing and (labels.dtype == "category") == (old.dtype == "category"):
        with contextlib.suppress(TypeError):  # Labels of mixed types have no order.
            order = labels.argsort()
    places = np.argsort(order)
    return labels[order].rename(mode), places[: len(old)], places[found]


def joined_exposure(
    exposures: Sequence[Exposure | None], maps: Sequence[Mapping[int, IndexMap]], shape: tuple[int, ...]
) -> Exposure | None:
    """Return the exposure of tensors that are put together, given where each one's indices go."""
    given = [exposure for exposure in exposures if exposure is not None]
    if not given:
        return None
    modes, fill = given[0].modes, given[0].fill
    # Having no exposure is having an empty list of missing cells.
    if any((e.modes, e.fill) != (modes, fill) for e in given) or (len(given) < len(exposures) and fill != 1):
        raise ValueError(
            "The store and the new samples do not say in the same way what was observed. "
            "Read both with the same kind of table as observed= or missing=."
        )
    placed: list[Any] = list(exposures)
    for number, part_maps in enumerate(maps):
        for mode, indices in part_maps.items():
            placed[number] = renumbered_exposure(placed[number], mode, indices, shape[mode])
    runs = [(part.starts, part.lengths, part.weights) for part in placed if part is not None]
    starts, lengths, weights = map(np.hstack, zip(*runs, strict=True))
    whole = Exposure.of(shape, modes, starts, lengths, weights, fill)
    if 0 not in modes:  # Such weights hold for every sample, so neither tensor may change the other's.
        for exposure, part_maps in zip(exposures, maps, strict=True):
            own = whole
            for mode in modes:
                own = own.take(mode, np.asarray(part_maps[mode].new))
            expected = exposure or Exposure.of(own.shape, modes, [], fill=fill)
            if fingerprint_with("", own) != fingerprint_with("", expected):
                raise ValueError(
                    "The new samples' exposure differs from the store's at labels that both have. "
                    "Give the same table, or one with a column for the samples."
                )
    return whole


def _are_labelled(old: Any, new: Any, mode: str) -> bool:
    if is_labelled(old) != is_labelled(new):
        has, lacks = ("store", "new data") if is_labelled(old) else ("new data", "store")
        raise ValueError(f"The {has} has labels for {mode}, but the {lacks} has none. Give both labels.")
    return is_labelled(old)


def _in_type_of(new: pd.Index, old: pd.Index, mode: str) -> pd.Index:
    """Return labels in the type of others, provided that they are then still spelt the same."""
    dtype = plain(old).dtype
    if new.dtype in (old.dtype, dtype) or (new.dtype.kind == dtype.kind and dtype.kind in "iuf"):
        return new
    with contextlib.suppress(TypeError, ValueError, OverflowError):
        if (converted := plain(new).astype(dtype)).astype("str").equals(new.astype("str")):
            return converted
    raise ValueError(
        f"The store's labels of {mode} are of type {dtype}, but new ones such as {listing(new)} are of type "
        f"{new.dtype}. Read the new data as the store's was read."
    )
