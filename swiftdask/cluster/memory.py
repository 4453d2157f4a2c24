"""A worker's memory. Dask cannot spill what swiftdask holds, so swiftdask's caches keep within a limit."""

import ctypes
import dataclasses
import enum
import functools
import os
import pickle
import platform
import tempfile
import threading
import weakref
from collections.abc import Iterator, MutableMapping
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

Key = TypeVar("Key")
Value = TypeVar("Value")

# What Python and the libraries take before any work.
BASE_BYTES = 400_000_000
# The rest is for kernels and the blocks in hand, and keeps the worker under the 80% at which Dask pauses it.
_CACHE_SHARE = 0.55
# The factor rows that a worker is sent, their sums, and those of the last round until Dask forgets them.
SENT_ROW_COPIES = 4

# The numbers of glibc's settings for the most freed bytes that it keeps and the largest array that it reuses.
_TRIM_THRESHOLD, _MMAP_THRESHOLD = -1, -3
_WITH_ROOM = {_TRIM_THRESHOLD: 2**26, _MMAP_THRESHOLD: 2**25}
_WHEN_FULL = {_TRIM_THRESHOLD: 2**24, _MMAP_THRESHOLD: 2**21}
# A worker counts as full from this share of its limit, which leaves time to give memory back before a pause.
_FULL_SHARE = 0.68


def driver_limit() -> int:
    """Return the memory of this machine, or of this process's container or batch job if that is less."""
    from distributed.system import memory_limit

    return memory_limit()


def cache_limit(memory_limit: int) -> int:
    """Return how many bytes a worker has for factor rows, warm starts and blocks."""
    return int(_CACHE_SHARE * max(memory_limit - BASE_BYTES, 0))


def array_bytes(value: Any) -> int:
    """Return the bytes of the arrays in a value, which may be a sequence or a dataclass of others."""
    if isinstance(value, np.ndarray):
        return value.nbytes
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        value = [getattr(value, field.name) for field in dataclasses.fields(value)]
    return sum(map(array_bytes, value)) if isinstance(value, list | tuple) else 0


def reuse_freed_memory(used_share: float) -> None:
    """Let this process reuse freed memory, or give it back if it is using too large a share of its limit.

    Dask's nanny by default has glibc return all but 64 kB at once. Every block would then fault its arrays in
    afresh, which costs a third of a large fit. But Dask counts freed memory as used, and would pause a full
    worker for it. A threshold that the user has chosen is left alone.
    """
    if libc := _tunable_libc():
        is_full = used_share > _FULL_SHARE
        for setting, value in (_WHEN_FULL if is_full else _WITH_ROOM).items():
            libc.mallopt(setting, value)
        if is_full:
            libc.malloc_trim(0)


@functools.cache
def _tunable_libc() -> ctypes.CDLL | None:
    is_tunable = os.environ.get("MALLOC_TRIM_THRESHOLD_") == "65536" and platform.libc_ver()[0] == "glibc"
    return ctypes.CDLL(None) if is_tunable else None


class Priority(enum.IntEnum):
    """What gives way to what, by the time that it takes to get a byte of it back."""

    BLOCKS = enum.auto()
    ROWS = enum.auto()
    WARM_STARTS = enum.auto()
    RESERVED = enum.auto()


class MemoryPool:
    """The bytes that the caches of all the fits on one worker may hold, and the folder that they spill to."""

    def __init__(self, limit: int, folder: str) -> None:
        self.limit, self.folder = limit, folder
        self.lock = threading.RLock()
        self.caches: weakref.WeakValueDictionary[int, Cache[Any, Any]] = weakref.WeakValueDictionary()

    def free(self, nbytes: int, priority: Priority) -> bool:
        """Evict values of a lower priority until `nbytes` are unused, and say whether they are."""
        caches = sorted(self.caches.values(), key=lambda cache: cache.priority)
        lacking = sum(cache.nbytes for cache in caches) + nbytes - self.limit
        for cache in caches:
            if cache.priority < priority and lacking > 0:
                lacking -= cache.evict(lacking)
        return lacking <= 0


class Cache(MutableMapping[Key, Value]):
    """Holds values while the pool has memory for them. It writes the others to disk, or forgets them.

    Every round reads all its values in turn, so evicting the least recently used would never score a hit.
    """

    def __init__(self, pool: MemoryPool, priority: Priority, *, spills: bool = False) -> None:
        self.priority, self.nbytes = priority, 0
        self._pool, self._spills = pool, spills
        self._held: dict[Key, Value] = {}
        self._spilled: dict[Key, _SpillFile] = {}
        with pool.lock:
            pool.caches[id(self)] = self

    def __getitem__(self, key: Key) -> Value:
        with self._pool.lock:
            if key in self._held:
                return self._held[key]
            file = self._spilled[key]
        value: Value = file.load()
        return value

    def __setitem__(self, key: Key, value: Value) -> None:
        nbytes = array_bytes(value)
        with self._pool.lock:
            if key in self:
                del self[key]
            if self._pool.free(nbytes, self.priority):
                self._held[key] = value
                self.nbytes += nbytes
                return
        self._spill(key, value)

    def __delitem__(self, key: Key) -> None:
        with self._pool.lock:
            if self._spilled.pop(key, None) is None:
                self.nbytes -= array_bytes(self._held.pop(key))

    def __contains__(self, key: object) -> bool:
        with self._pool.lock:
            return key in self._held or key in self._spilled

    def __iter__(self) -> Iterator[Key]:
        with self._pool.lock:
            return iter([*self._held, *self._spilled])

    def __len__(self) -> int:
        return len(self._held) + len(self._spilled)

    @property
    def spilled_bytes(self) -> int:
        """The bytes of the values that are on disk."""
        return sum(file.nbytes for file in self._spilled.values())

    def reserve(self, nbytes: int) -> None:
        """Count so many bytes, which are in use elsewhere, as this empty cache's."""
        with self._pool.lock:
            self._pool.free(nbytes - self.nbytes, self.priority)
            self.nbytes = nbytes

    def evict(self, nbytes: int) -> int:
        """Give up about so many bytes, and return how many. Call it with the pool's lock held."""
        before = self.nbytes
        while self._held and before - self.nbytes < nbytes:
            key, value = self._held.popitem()
            self.nbytes -= array_bytes(value)
            self._spill(key, value)
        return before - self.nbytes

    def _spill(self, key: Key, value: Value) -> None:
        if self._spills:
            self._spilled[key] = _SpillFile(self._pool.folder, value)


class _SpillFile:
    """A value in a file that only this user can read, and that is deleted with this object."""

    def __init__(self, folder: str, value: Any) -> None:
        with tempfile.NamedTemporaryFile(prefix="swiftdask-", dir=folder, delete=False) as file:
            self._path, self.nbytes = Path(file.name), array_bytes(value)
            weakref.finalize(self, self._path.unlink, missing_ok=True)
            pickle.dump(value, file, protocol=5)

    def load(self) -> Any:
        with self._path.open("rb") as file:
            return pickle.load(file)
