"""How a worker's memory is shared out. Dask cannot spill what swiftdask holds, so it holds only so much."""

import ctypes
import os
import platform
import threading
import weakref
from collections.abc import Hashable
from typing import Any, Generic, TypeVar

Value = TypeVar("Value")

# What Python and the libraries take before any work.
BASE_BYTES = 400_000_000
# The rest is for kernels and the blocks in hand, and keeps the worker under the 80% at which Dask pauses it.
_BLOCK_SHARE = 0.25
_STATE_SHARE = 0.3
# A round's factor rows and their sums, and those of the last round until Dask forgets them.
ROW_COPIES = 4

# The numbers of two of glibc's settings, and the values that they get.
_MALLOC_TRIM_THRESHOLD, _MOST_BYTES_UNRETURNED = -1, 2**24
_MALLOC_MMAP_THRESHOLD, _LARGEST_REUSED_BYTES = -3, 2**21


def driver_limit() -> int:
    """Return the memory of this machine, or of this process's container or batch job if that is less."""
    from distributed.system import memory_limit

    return memory_limit()


def block_room(memory_limit: int) -> int:
    """Return how many bytes a worker has for factor rows, and then for blocks. Others are read each round."""
    return int(_BLOCK_SHARE * max(memory_limit - BASE_BYTES, 0))


def state_room(memory_limit: int) -> int:
    """Return how many bytes of warm starts a worker keeps. Its other blocks start cold in each round."""
    return int(_STATE_SHARE * max(memory_limit - BASE_BYTES, 0))


def reuse_scratch_memory() -> None:
    """Let this process reuse a few megabytes of freed memory.

    Dask's nanny by default has glibc return all but 64 kB at once. Every block would then fault its scratch
    arrays in afresh, which costs a tenth of a pass. A threshold that the user has chosen is left alone.
    """
    if os.environ.get("MALLOC_TRIM_THRESHOLD_") == "65536" and platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(_MALLOC_TRIM_THRESHOLD, _MOST_BYTES_UNRETURNED)
        libc.mallopt(_MALLOC_MMAP_THRESHOLD, _LARGEST_REUSED_BYTES)


class Room:
    """An amount of memory that the caches of all the jobs on one worker share."""

    def __init__(self, nbytes: int) -> None:
        self.nbytes = nbytes
        self.lock = threading.Lock()
        self.caches: weakref.WeakSet[Cache[Any]] = weakref.WeakSet()

    def spare(self) -> int:
        """Return how many bytes are not taken. Call it with the lock held."""
        return self.nbytes - sum(cache.nbytes for cache in self.caches)


class Cache(Generic[Value]):
    """Keeps what it is offered while there is room.

    Every round reads all its blocks in turn, so evicting the least recently used would never score a hit.
    """

    def __init__(self, room: Room) -> None:
        self.nbytes = self._reserved = 0
        self._room = room
        self._entries: dict[Hashable, tuple[Value, int]] = {}
        with room.lock:
            room.caches.add(self)

    def get(self, key: Hashable) -> Value | None:
        """Return the value kept under `key`, if there is one."""
        return self._entries.get(key, (None,))[0]

    def offer(self, key: Hashable, value: Value, nbytes: int) -> bool:
        """Drop what `key` held, keep `value` in its place if that fits, and say whether it did."""
        with self._room.lock:
            self.nbytes -= self._entries.pop(key, (None, 0))[1]
            fits = nbytes <= self._room.spare()
            if fits:
                self._entries[key] = (value, nbytes)
                self.nbytes += nbytes
            return fits

    def reserve(self, nbytes: int) -> dict[Any, Value]:
        """Keep at least so much of the room for another use. Return the values that had to go, by key."""
        evicted = {}
        with self._room.lock:
            self.nbytes += max(nbytes - self._reserved, 0)
            self._reserved = max(nbytes, self._reserved)
            while self._entries and self._room.spare() < 0:
                key, (value, freed) = self._entries.popitem()
                evicted[key] = value
                self.nbytes -= freed
        return evicted
