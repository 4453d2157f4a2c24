"""The paper's noise: counts in cells that were empty."""

import math

import numpy as np

from swiftdask.native.arrays import Array
from swiftdask.tensor.sparse_tensor import SparseTensor


def with_noise(tensor: SparseTensor, chance: float, random_state: int | None = 0) -> SparseTensor:
    """Draw as many empty cells as there are nonzeros, and fill each with the given `chance`.

    A filled cell gets a uniform whole number from one to the tensor's largest value.

    Examples
    --------
    >>> with_noise(SparseTensor([[0, 0], [1, 1]], [1, 1], (2, 2)), 1.0).to_dense()
    array([[1., 1.],
           [1., 1.]])
    """
    if not 0 <= chance <= 1:
        raise ValueError(f"noise must be a chance from 0 to 1, not {chance!r}.")
    if chance == 0:
        return tensor
    rng = np.random.default_rng(random_state)
    empty = math.prod(tensor.shape) - tensor.nnz
    cells = _empty_cells(tensor, rng.binomial(min(tensor.nnz, empty), chance), empty, rng)
    counts = 1 + np.floor(rng.random(len(cells)) * max(np.floor(tensor.values.max(initial=1)), 1))
    coords, values = np.vstack([tensor.coords, cells]), np.append(tensor.values, counts)
    return SparseTensor(
        coords, values, tensor.shape, modes=tensor.modes, labels=tensor.labels, attrs=tensor.attrs
    )


def _empty_cells(tensor: SparseTensor, count: int, empty: int, rng: np.random.Generator) -> Array:
    if empty >= 2**62:  # So many cells cannot be numbered, and no draw will meet another entry.
        return rng.integers(tensor.shape, size=(count, tensor.ndim))
    chosen = rng.choice(empty, count, replace=False)
    empty_before = np.ravel_multi_index(tuple(tensor.coords.T), tensor.shape) - np.arange(tensor.nnz)
    numbers = chosen + np.searchsorted(empty_before, chosen, side="right")
    return np.column_stack(np.unravel_index(numbers, tensor.shape))
