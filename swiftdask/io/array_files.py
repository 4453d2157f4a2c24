"""Files that hold one array: NumPy's, SciPy's and sparse's, and Matrix Market."""

import codecs
import io
import warnings
import zipfile
import zlib
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import numpy as np
import scipy.sparse

from swiftdask.io.tables.columns import listed
from swiftdask.io.tables.files import File
from swiftdask.io.tables.options import ReadOptions, check_limit
from swiftdask.native.arrays import Array
from swiftdask.tensor.base import Tensor
from swiftdask.tensor.conversion import as_tensor
from swiftdask.tensor.sparse_tensor import SparseTensor

_NUMPY_DAMAGE = (
    ValueError,
    KeyError,
    TypeError,
    EOFError,
    MemoryError,
    RuntimeError,
    zipfile.BadZipFile,
    zlib.error,
)
_FORTRAN_EXPONENTS = bytes.maketrans(b"Dd", b"Ee")


def chosen_variable(found: Mapping[str, Any], file: File, options: ReadOptions) -> Any:
    """Return the array that the option ``variable`` names, or else the only one that a file holds."""
    if not found:
        raise ValueError(f"{file.url} holds no tensor: no array of numbers with two or more dimensions.")
    names = [name for name in found if options.variable in (None, name)]
    if len(names) != 1:
        raise ValueError(
            f"{file.url} holds the tensors {listed(list(found))}. Choose one with variable (--variable)."
        )
    return found[names[0]]


def with_checked_indices(matrix: Any) -> Any:
    """Refuse a compressed matrix with damaged indices, which SciPy's conversions follow without checking."""
    if hasattr(matrix, "check_format"):
        matrix.check_format(full_check=True)
    return matrix


def read_numpy(file: File, options: ReadOptions) -> Tensor:
    """Read an ``.npy`` file, or an ``.npz`` file of NumPy, SciPy or ``sparse``. No pickle is ever loaded."""
    content = file.content()
    if not content.startswith((np.lib.format.MAGIC_PREFIX, b"PK")):
        raise ValueError(f"{file.url} is not a NumPy file. Save it with numpy.save, as no pickle is loaded.")
    try:
        arrays = _numpy_arrays(content)
    except _NUMPY_DAMAGE as error:
        raise ValueError(f"Cannot read {file.url} as arrays of numbers: {error}") from error
    found = {name: array for name, array in arrays.items() if array.ndim > 1 and array.dtype.kind in "biuf"}
    return as_tensor(chosen_variable(found, file, options))


def _numpy_arrays(content: bytes) -> dict[str, Any]:
    """Return a file's arrays by name. The members that make up a sparse one are returned as that one."""
    loaded = np.load(io.BytesIO(content), allow_pickle=False)
    if isinstance(loaded, np.ndarray):
        return {"array": loaded}
    size = sum(member.file_size for member in loaded.zip.infolist())
    check_limit(size, "bytes", "Unpacked, it", "Save its nonzeros as a table, and ingest that.")
    if {"format", "data", "shape"} <= {*loaded}:
        return {"array": with_checked_indices(scipy.sparse.load_npz(io.BytesIO(content)))}
    if {"fill_value", "data", "shape"} <= {*loaded}:
        import sparse

        return {"array": sparse.load_npz(io.BytesIO(content))}
    arrays = {}
    for name in loaded:
        with suppress(ValueError):  # NumPy refuses a member that is pickled, which cannot be the tensor.
            arrays[name] = np.asarray(loaded[name])
    return arrays


def read_matrix_market(file: File, options: ReadOptions) -> Tensor:
    """Read a Matrix Market file, with both triangles of a symmetric one.

    SciPy's reader stops within a number at the first character that it does not expect, so that R's integer
    ``1e+05`` becomes 1, and Fortran's ``1.5D+02`` becomes 1.5. NumPy's parser takes all of a number or none.
    """
    banner, _, body = file.content().removeprefix(codecs.BOM_UTF8).partition(b"\n")
    lines = io.BytesIO(body.translate(_FORTRAN_EXPONENTS))
    try:
        _, _, layout, field, symmetry = banner.decode().lower().split()
        if field == "complex" or symmetry == "skew-symmetric":
            raise ValueError(f"it is {field} and {symmetry}, but a tensor is real and nonnegative.")
        with warnings.catch_warnings(action="ignore", category=UserWarning):  # There may be no entries.
            sizes = np.loadtxt(lines, comments="%", max_rows=1, ndmin=1).astype(np.int64).tolist()
            numbers = np.loadtxt(lines, comments="%", ndmin=2)
        is_symmetric = symmetry != "general"
        if layout == "array":
            coords, values = _array_cells(sizes, numbers.size, is_symmetric), numbers.ravel()
        else:
            coords, values = _coordinate_entries(sizes, numbers, has_values=field != "pattern")
        if is_symmetric:
            coords, values = _mirrored(coords, values)
        return SparseTensor(coords, values, sizes[:2])
    except ValueError as error:
        raise ValueError(f"Cannot read {file.url} as a Matrix Market file: {error}") from error


def _array_cells(sizes: list[int], count: int, is_symmetric: bool) -> Array:
    """Return the cells of a dense matrix's values, which run down each column, or down its lower part."""
    rows, columns = sizes
    if count != (expected := rows * (rows + 1) // 2 if is_symmetric else rows * columns):
        raise ValueError(f"it has {count:,} values, but its header says {expected:,}.")
    column, row = np.triu_indices(rows) if is_symmetric else np.indices((columns, rows)).reshape(2, -1)
    return np.column_stack([row, column])


def _coordinate_entries(sizes: list[int], numbers: Array, *, has_values: bool) -> tuple[Array, Array]:
    _, _, count = sizes
    if numbers.size != count * (2 + has_values) or len(numbers) != count:
        raise ValueError(
            f"it has {len(numbers):,} lines of {numbers.shape[1]} numbers, but its header says {count:,} of "
            f"{2 + has_values}. It may have been cut short."
        )
    numbers = numbers.reshape(count, 2 + has_values)
    return numbers[:, :2] - 1, numbers[:, 2] if has_values else np.ones(count)


def _mirrored(coords: Array, values: Array) -> tuple[Array, Array]:
    side = np.sign(coords[:, 0] - coords[:, 1])
    if (side > 0).any() and (side < 0).any():
        raise ValueError("it says that it is symmetric, but lists both triangles. Change that to general.")
    return np.vstack([coords, coords[side != 0, ::-1]]), np.append(values, values[side != 0])
