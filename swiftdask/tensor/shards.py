"""Arrays and labels that are too long to hold, and lists and dicts that load them on first use."""

from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate, pairwise
from typing import Any, Protocol

import numpy as np
import pandas as pd

from swiftdask.native.arrays import Array

_SHARD_LENGTH = 2**17


class Shard(Protocol):
    """Consecutive rows of an array, or consecutive labels. A stored one is small when pickled."""

    def __len__(self) -> int: ...

    def load(self) -> Any:
        """Return the array or the index."""


class Sharded:
    """An array or a pandas index in one or more shards, which are read only when they are used.

    Examples
    --------
    >>> rows = Sharded.of(np.arange(10), length=4)
    >>> list(rows[3:].parts())
    [array([3]), array([4, 5, 6, 7]), array([8, 9])]
    """

    def __init__(self, shards: Iterable[Shard]) -> None:
        self.shards = tuple(shards)
        self.lengths = [len(shard) for shard in self.shards]
        self._bounds = list(pairwise(accumulate(self.lengths, initial=0)))

    @classmethod
    def of(cls, value: Any, length: int | None = None) -> "Sharded":
        """Cut an array or an index into shards, without a copy. One that is in shards stays as it is."""
        if isinstance(value, Sharded):
            return value
        # Every slice of categorical labels holds all the categories.
        step = max(len(value), 1) if isinstance(value, pd.CategoricalIndex) else length or _SHARD_LENGTH
        return cls(_Held(value[start : start + step]) for start in range(0, max(len(value), 1), step))

    def __len__(self) -> int:
        return self._bounds[-1][1]

    def __getitem__(self, span: slice) -> "Sharded":
        """Return consecutive rows, without reading any."""
        first, last, step = span.indices(len(self))
        if step != 1:
            raise ValueError("Shards are sliced without a step. Use take() for other rows.")
        cuts = [
            (shard, range(max(first, start) - start, min(last, stop) - start))
            for shard, (start, stop) in zip(self.shards, self._bounds, strict=True)
        ]
        kept = [shard if len(rows) == len(shard) else _Slice(shard, rows) for shard, rows in cuts if rows]
        return Sharded(kept or [_Slice(self.shards[0], range(0))])

    def take(self, positions: Array) -> Any:
        """Return the rows at some positions, having read only the shards that hold them."""
        distinct, places = np.unique(positions, return_inverse=True)
        ends = np.searchsorted(distinct, self._bounds)
        parts = [
            shard.load()[distinct[first:last] - start]
            for shard, (start, _), (first, last) in zip(self.shards, self._bounds, ends, strict=True)
            if first < last
        ]
        return _joined(parts)[places] if parts else self[:0].load()

    def parts(self, lengths: Iterable[int] | None = None) -> Iterator[Any]:
        """Yield the rows shard by shard, or in parts of other `lengths`. Each shard is read once."""
        loaded = (shard.load() for shard in self.shards)
        if lengths is None:
            yield from loaded
            return
        held = [next(loaded)]
        for length in lengths:
            while sum(map(len, held)) < length:
                held.append(next(loaded))
            rows = _joined(held)
            held = [rows[length:]]
            yield rows[:length]

    def load(self) -> Any:
        """Return the whole array or index."""
        return _joined(list(self.parts()))


@dataclass(frozen=True, eq=False)
class _Held:
    rows: Any

    def __len__(self) -> int:
        return len(self.rows)

    def load(self) -> Any:
        return self.rows


@dataclass(frozen=True, eq=False)
class _Slice:
    shard: Shard
    rows: range

    def __len__(self) -> int:
        return len(self.rows)

    def load(self) -> Any:
        return self.shard.load()[self.rows.start : self.rows.stop]


def _joined(parts: Sequence[Any]) -> Any:
    first, *others = parts
    if not others:
        return first
    if not isinstance(first, pd.Index):
        return np.concatenate(parts)
    # Appending infers a type for labels that are Python objects.
    joined = first.append(others)
    return joined.astype(object) if first.dtype == object else joined


class _Lazy:
    """A container whose `Sharded` items are loaded, and then kept, when they are first used."""

    _items: Any

    @cached_property
    def _loaded(self) -> dict[Hashable, Any]:
        return {}

    def __len__(self) -> int:
        return len(self._items)

    def __repr__(self) -> str:
        return f"<{type(self).__name__} of {len(self)} items>"

    def stored(self, key: Any) -> Any:
        """Return an item as it is held now: still in shards, unless it has been used."""
        return self._loaded.get(key, self._items[key])

    def _load(self, key: Any) -> Any:
        if isinstance(item := self.stored(key), Sharded):
            item = self._loaded[key] = item.load()
        return item


class LazyList(_Lazy, Sequence[Any]):
    """A list in which a `Sharded` item is loaded when it is first used. Slicing loads nothing."""

    def __init__(self, items: Sequence[Any]) -> None:
        self._items = [stored(items, position) for position in range(len(items))]

    def __getitem__(self, position: Any) -> Any:
        chosen = range(len(self))[position]
        if isinstance(chosen, range):
            return lazy_list([self.stored(each) for each in chosen])
        return self._load(chosen)


class LazyDict(_Lazy, Mapping[Any, Any]):
    """A dict in which a `Sharded` value is loaded when it is first used. Merging with ``|`` loads nothing."""

    _items: dict[Any, Any]

    def __init__(self, items: Mapping[Any, Any]) -> None:
        self._items = {key: stored(items, key) for key in items}

    def __getitem__(self, key: Any) -> Any:
        return self._load(key)

    def __iter__(self) -> Iterator[Any]:
        return iter(self._items)

    def __contains__(self, key: object) -> bool:
        return key in self._items

    def __or__(self, other: Mapping[Any, Any]) -> "LazyDict":
        return LazyDict({key: stored(part, key) for part in (self, other) for key in part})


def lazy_list(items: list[Any]) -> Any:
    """Return a list as it is, or as a `LazyList` if any item is in shards."""
    return LazyList(items) if any(isinstance(item, Sharded) for item in items) else items


def stored(container: Any, key: Any) -> Any:
    """Return an item of any list or dict without loading it: a `Sharded`, or else the item itself."""
    return container.stored(key) if isinstance(container, _Lazy) else container[key]


def sharded(container: Any, key: Any) -> Sharded:
    """Return an array or an index of any list or dict in shards, without loading it."""
    return Sharded.of(stored(container, key))
