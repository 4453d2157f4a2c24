"""Other libraries' arrays as tensors."""

import os
import sys
from typing import Any

import numpy as np
import scipy.sparse

from swiftdask.tensor.base import Tensor
from swiftdask.tensor.exposure import Exposure
from swiftdask.tensor.sparse_tensor import SparseTensor


def as_tensor(data: Any) -> Tensor:
    """Return `data` as a tensor. It may be one, or an array from NumPy, SciPy, ``sparse``, xarray or AnnData.

    Arrays keep their labels, and the masked cells of a masked array are unobserved.
    """
    if isinstance(data, Tensor):
        return data
    if isinstance(data, str | os.PathLike) or hasattr(type(data), "columns"):
        raise ValueError(
            f"Expected a tensor or an array, not a {type(data).__name__}. "
            "Make a tensor of a table or a file with swiftdask.read(source, modes=[...])."
        )
    if _is_a(data, "xarray", "Dataset"):
        raise ValueError(f"Choose one of the Dataset's variables: {', '.join(map(str, data.data_vars))}.")
    if _is_a(data, "xarray", "DataArray"):
        array = data.compute().data
        if data.dtype.kind == "f" and isinstance(array, np.ndarray) and np.isnan(array).any():
            raise ValueError(
                "The DataArray holds NaN. If those cells are zeros, give fillna(0). If they were not "
                "observed, list them with missing as well, or give to_masked_array()."
            )
        labels = {str(mode): data.indexes[mode].to_flat_index() for mode in data.dims if mode in data.indexes}
        return _from_array(array, modes=data.dims, labels=labels)
    if _is_a(data, "anndata", "AnnData"):
        names = [data.obs_names.name or "obs", data.var_names.name or "var"]
        modes = names if names[0] != names[1] else ["obs", "var"]
        if (matrix := data.to_memory().X if data.isbacked else data.X) is None:
            raise ValueError("The AnnData has no X. Give one of its layers as X.")
        labels = dict(zip(modes, (data.obs_names, data.var_names), strict=True))
        return _from_array(matrix, modes=modes, labels=labels)
    return _from_array(data)


def _is_a(data: Any, module: str, name: str) -> bool:
    # These are slow to import, and whoever holds one of their arrays has done so.
    return module in sys.modules and isinstance(data, getattr(sys.modules[module], name))


def _from_array(data: Any, **names: Any) -> SparseTensor:
    if scipy.sparse.issparse(data):
        coo = data.tocoo()
        return SparseTensor(np.column_stack(coo.coords), coo.data, coo.shape, **names)
    if _is_a(data, "sparse", "SparseArray"):
        if data.fill_value != 0:
            raise ValueError(f"A sparse array must have a fill value of 0, not {data.fill_value}.")
        coo = data.asformat("coo")
        return SparseTensor(coo.coords.T, coo.data, coo.shape, **names)
    dense, exposure = np.asarray(np.ma.filled(data, 0)), None
    if np.ma.is_masked(data):
        fill = 2 * data.mask.sum() < data.size  # List whichever are fewer: masked cells or the others.
        cells = np.nonzero(data.mask == fill)
        exposure = Exposure.of(data.shape, range(data.ndim), cells, weights=not fill, fill=fill)
    return SparseTensor(np.argwhere(dense != 0), dense[dense != 0], dense.shape, exposure=exposure, **names)
