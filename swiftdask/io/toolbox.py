"""The reader for each format of tensor file, and those for Tensor Toolbox's text and MATLAB files."""

import io
import math
from collections.abc import Callable, Iterator
from itertools import islice
from typing import Any, TypeAlias

import numpy as np

from swiftdask.cp.model import CPModel
from swiftdask.io import array_files, single_cell, tns
from swiftdask.io.tables.files import File, TenxMatrix
from swiftdask.io.tables.options import ReadOptions, check_limit
from swiftdask.native.arrays import Floats
from swiftdask.tensor.base import Tensor
from swiftdask.tensor.conversion import as_tensor
from swiftdask.tensor.sparse_tensor import SparseTensor

_Reader: TypeAlias = Callable[[File, ReadOptions], Any]

TENSOR_SUFFIXES = (".tns", ".sptensor", ".ktensor", ".mat", ".mtx", ".npy", ".npz", ".h5ad", ".h5")


def read_tensor_file(file: File, options: ReadOptions) -> SparseTensor:
    """Read a tensor file of any format into memory."""
    dialect, read = _format_of(file, options)
    tensor = read(file, options)
    if read is tns.read_sparse:  # It knows its dialect, and is large enough that a copy is worth avoiding.
        return tensor if options.modes in ((), tensor.modes) else renamed(tensor, options)
    return renamed(tensor, options, dialect=dialect)


def reader_of(file: File, options: ReadOptions) -> _Reader:
    """Return the function that reads a tensor file."""
    return _format_of(file, options)[1]


def _format_of(file: File, options: ReadOptions) -> tuple[str, _Reader]:
    """Return a format's name and its reader, from a binary file's suffix or a text file's first word."""
    by_suffix: dict[str, tuple[str, _Reader]] = {
        ".mat": ("matlab", read_matlab),
        ".npy": ("numpy", array_files.read_numpy),
        ".npz": ("numpy", array_files.read_numpy),
        ".h5ad": ("anndata", single_cell.read_h5ad),
        ".h5": ("10x", single_cell.read_10x_hdf5),
    }
    by_keyword: dict[str, tuple[str, _Reader]] = {
        "ktensor": ("ktensor", read_expanded),
        "tensor": ("tensor", read_dense),
        tns.MATRIX_MARKET: ("matrix market", array_files.read_matrix_market),
    }
    if isinstance(file, TenxMatrix):
        return "10x", single_cell.read_10x_folder
    return by_suffix.get(file.suffix) or by_keyword.get(tns.keyword(file, options), ("", tns.read_sparse))


class _Words:
    """The words of a text file, taken in order."""

    def __init__(self, file: File, options: ReadOptions) -> None:
        check_limit(file.entry.size, "bytes", file.url, "")
        self._file, lines = file, tns.content_lines("".join(file.text(options.encoding)))
        self._words: Iterator[str] = (word for _, words in lines for word in words)

    def keyword(self, *allowed: str) -> None:
        if (word := next(self._words, "")) not in allowed:
            raise ValueError(f"{self._file.url} has {word[:40]!r} where {allowed[0]!r} should be.")

    def numbers(self, count: int, meaning: str, dtype: type = np.float64) -> Any:
        try:
            return np.fromiter(islice(self._words, count), dtype, count)
        except (ValueError, OverflowError):
            raise ValueError(f"{self._file.url} does not give {meaning} as {count:,} numbers.") from None

    def shape(self) -> tuple[int, ...]:
        (order,) = self.numbers(1, "the number of modes", np.uint8)
        return tuple(self.numbers(int(order), "a shape", np.uint32).tolist())

    def array(self, shape: tuple[int, ...], meaning: str) -> Floats:
        check_limit(math.prod(shape), "dense cells", self._file.url, "Save it as an sptensor.")
        return self.numbers(math.prod(shape), meaning)


def read_ktensor(file: File, options: ReadOptions) -> CPModel:
    """Read a model's weights and factors, as they are written."""
    words = _Words(file, options)
    words.keyword("ktensor")
    shape = words.shape()
    rank = int(words.numbers(1, "the rank", np.uint32)[0])
    weights, factors = words.array((rank,), "the weights"), []
    for size in shape:
        words.keyword("matrix", "facmatrix")
        if (stated := words.shape()) != (size, rank):
            raise ValueError(f"{file.url} has a factor of shape {stated}, where {(size, rank)} should be.")
        factors.append(words.array(stated, "a factor").reshape(stated))
    return CPModel(weights, factors)


def read_expanded(file: File, options: ReadOptions) -> SparseTensor:
    """Read the full tensor that a ktensor file stands for."""
    weights, factors = read_ktensor(file, options)
    shape = tuple(map(len, factors))
    check_limit(math.prod(shape), "dense cells", file.url, "read_ktensor reads the factors alone.")
    dense = np.zeros(shape)
    for component, weight in enumerate(weights):
        dense += weight * math.prod(np.ix_(*(factor[:, component] for factor in factors)))
    return renamed(as_tensor(dense), options, rank=len(weights))


def read_dense(file: File, options: ReadOptions) -> Tensor:
    """Read a dense tensor, whose first index runs fastest."""
    words = _Words(file, options)
    words.keyword("tensor")
    shape = words.shape()
    dense = words.array(shape, "the values").reshape(shape, order="F")
    return as_tensor(dense)


def read_matlab(file: File, options: ReadOptions) -> Tensor:
    """Read the sptensor, tensor or array in a MATLAB file."""
    import scipy.io

    content = io.BytesIO(file.content())
    try:
        variables = scipy.io.loadmat(content, struct_as_record=False)
    except NotImplementedError:
        raise ValueError(f"{file.url} is in MATLAB's format 7.3. Save it again with '-v7'.") from None
    except Exception as error:  # SciPy reports damage with whatever its parser runs into.
        raise ValueError(f"Cannot read {file.url} as a MATLAB file: {error}") from error
    found = {name: tensor for name, held in variables.items() if (tensor := _unwrapped(held)) is not None}
    tensor = array_files.chosen_variable(found, file, options)
    if not hasattr(tensor, "subs"):
        return as_tensor(tensor)
    # MATLAB stores whole numbers in the narrowest type that holds them.
    coords, shape = tensor.subs.astype(np.float64) - 1, tensor.size.ravel().astype(np.int64)
    return SparseTensor(coords, tensor.vals.ravel(), shape, attrs={"index_base": [1] * len(shape)})


def _unwrapped(variable: Any) -> Any:
    """Return a variable's sptensor or array, or ``None`` if it is something else."""
    if not hasattr(variable, "dtype"):
        return None
    if variable.dtype.kind in "biuf":
        return variable if sum(size > 1 for size in variable.shape) > 1 else None
    record = variable.flat[0] if variable.size == 1 else None
    fields = set(getattr(record, "_fieldnames", ()))
    if {"data", "size"} <= fields:
        return record.data.reshape(record.size.ravel().astype(np.int64), order="F")  # type: ignore[union-attr]
    return record if {"subs", "vals", "size"} <= fields else None


def renamed(tensor: Any, options: ReadOptions, **attrs: Any) -> SparseTensor:
    """Return a tensor in memory with the modes' names of `options`, and more attributes."""
    modes = options.modes or tensor.modes
    if any(new != old and new in tensor.modes for new, old in zip(modes, tensor.modes, strict=False)):
        raise ValueError(
            f"The input has the modes {', '.join(tensor.modes)}, in that order, and modes only renames them. "
            "To put them in another order, transpose the array first."
        )
    labels = dict(zip(modes, tensor.labels.values(), strict=False))
    return SparseTensor(
        tensor.coords,
        tensor.values,
        tensor.shape,
        modes=modes,
        labels=labels,
        attrs=tensor.attrs | attrs,
        exposure=tensor.exposure,
    )
