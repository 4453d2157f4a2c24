"""The array types that cross module boundaries."""

import ctypes
import math
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Floats: TypeAlias = NDArray[np.float64]
Indices: TypeAlias = NDArray[np.int32]
Offsets: TypeAlias = NDArray[np.int64]
Array: TypeAlias = NDArray[Any]

_CACHE_LINE = 64


def frozen(array: Array) -> Array:
    """Return a contiguous read-only view.

    Numba compiles once for writable arrays and again for read-only ones, and arrays can reach a Dask
    worker read-only. Kernels therefore take every input in this form.
    """
    view = np.ascontiguousarray(array).view()
    view.flags.writeable = False
    return view


def aligned_zeros(shape: tuple[int, ...], dtype: Any) -> Array:
    """Return zeros that start on a cache line, so that no SIMD vector straddles two."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    room = np.zeros(size + _CACHE_LINE, np.uint8)
    # This finds the address in a third of the time that `room.ctypes` takes.
    skipped = -ctypes.addressof(ctypes.c_char.from_buffer(room.data)) % _CACHE_LINE
    return np.ndarray(shape, dtype, room, skipped)
