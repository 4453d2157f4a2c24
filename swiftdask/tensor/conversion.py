"""Other libraries' arrays as tensors."""

import os
import sys
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse

from swiftdask.tensor.base import Tensor
from swiftdask.tensor.sparse_tensor import SparseTensor


def as_tensor(data: Any) -> Tensor:
    """Return `data` as a tensor. It may be one, or an array from NumPy, SciPy or ``sparse``."""
    if isinstance(data, Tensor):
        return data
    if isinstance(data, pd.DataFrame | str | os.PathLike):
        raise ValueError(
            f"Expected a tensor or an array, not a {type(data).__name__}. "
            "Make a tensor of a table or a file with swiftdask.read(source, modes=[...])."
        )
    if scipy.sparse.issparse(data):
        coo = data.tocoo()
        return SparseTensor(np.column_stack(coo.coords), coo.data, coo.shape)
    # Importing sparse is slow, and whoever holds one of its arrays has done so.
    if "sparse" in sys.modules and isinstance(data, sys.modules["sparse"].SparseArray):
        if data.fill_value != 0:
            raise ValueError(f"A sparse array must have a fill value of 0, not {data.fill_value}.")
        coo = data.asformat("coo")
        return SparseTensor(coo.coords.T, coo.data, coo.shape)
    if np.ma.is_masked(data):
        raise ValueError("The array has masked entries. Missing cells are not modelled: fill them first.")
    dense = np.asarray(data)
    return SparseTensor(np.argwhere(dense != 0), dense[dense != 0], dense.shape)
