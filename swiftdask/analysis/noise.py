"""The paper's noise: counts in cells that were empty."""

import math
from typing import Any

import numpy as np

from swiftdask.native.arrays import Array
from swiftdask.tensor.conversion import as_tensor
from swiftdask.tensor.sparse_tensor import SparseTensor, in_memory


def with_noise(tensor: Any, chance: float, random_state: int | None = 0) -> SparseTensor:
    """Draw as many empty cells as there are nonzeros, and fill each with the given `chance`.

    A filled cell gets a uniform whole number from one to the tensor's largest value. A cell that was not
    observed stays empty. A tensor in a store is loaded into memory.

    Examples
    --------
    >>> with_noise(SparseTensor([[0, 0], [1, 1]], [1, 1], (2, 2)), 1.0).to_dense()
    array([[1., 1.],
           [1., 1.]])
    """
    if not 0 <= chance <= 1:
        raise ValueError(f"noise must be a chance from 0 to 1, not {chance!r}.")
    return _with_filled_cells(in_memory(as_tensor(tensor)), chance, random_state)


def _with_filled_cells(tensor: SparseTensor, chance: float, random_state: int | None) -> SparseTensor:
    if chance == 0:
        return tensor
    rng = np.random.default_rng(random_state)
    empty = math.prod(tensor.shape) - tensor.nnz
    cells = _empty_cells(tensor, rng.binomial(min(tensor.nnz, empty), chance), empty, rng)
    if tensor.exposure is not None:
        cells = cells[tensor.exposure.at(cells.T) > 0]
    counts = 1 + np.floor(rng.random(len(cells)) * max(np.floor(tensor.values.max(initial=1)), 1))
    coords, values = np.vstack([tensor.coords, cells]), np.append(tensor.values, counts)
    return with_entries(tensor, coords, values)


def with_entries(tensor: SparseTensor, coords: Array, values: Array) -> SparseTensor:
    """Return a tensor that is like this one in all but its entries."""
    kept = {name: getattr(tensor, name) for name in ("modes", "labels", "attrs", "exposure")}
    return SparseTensor(coords, values, tensor.shape, **kept)


def _empty_cells(tensor: SparseTensor, count: int, empty: int, rng: np.random.Generator) -> Array:
    if empty >= 2**62:  # So many cells cannot be numbered, and no draw will meet another entry.
        return rng.integers(tensor.shape, size=(count, tensor.ndim))
    chosen = rng.choice(empty, count, replace=False)
    empty_before = np.ravel_multi_index(tuple(tensor.coords.T), tensor.shape) - np.arange(tensor.nnz)
    numbers = chosen + np.searchsorted(empty_before, chosen, side="right")
    return np.column_stack(np.unravel_index(numbers, tensor.shape))
