"""The array types that cross module boundaries."""

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Floats: TypeAlias = NDArray[np.float64]
Indices: TypeAlias = NDArray[np.int32]
Offsets: TypeAlias = NDArray[np.int64]
Array: TypeAlias = NDArray[Any]


def frozen(array: Array) -> Array:
    """Return a contiguous read-only view.

    Numba compiles once for writable arrays and again for read-only ones, and arrays can reach a Dask
    worker read-only. Kernels therefore take every input in this form.
    """
    view = np.ascontiguousarray(array).view()
    view.flags.writeable = False
    return view
