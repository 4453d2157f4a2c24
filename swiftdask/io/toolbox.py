"""Tensor files that are read whole: Tensor Toolbox's models and dense tensors, MATLAB and Matrix Market."""

import io
import math
from collections.abc import Callable, Iterator
from itertools import islice
from typing import Any

import numpy as np

from swiftdask.cp.model import CPModel
from swiftdask.io import tns
from swiftdask.io.tables.columns import listed
from swiftdask.io.tables.files import File
from swiftdask.io.tables.options import LIMITS, ReadOptions, check_limit
from swiftdask.native.arrays import Floats
from swiftdask.tensor.conversion import as_tensor
from swiftdask.tensor.sparse_tensor import SparseTensor

TENSOR_SUFFIXES = (".tns", ".sptensor", ".ktensor", ".mat", ".mtx")


def read_tensor_file(file: File, options: ReadOptions) -> SparseTensor:
    """Read a tensor file of any dialect into memory."""
    return reader_of(file, options)(file, options)


def reader_of(file: File, options: ReadOptions) -> Callable[[File, ReadOptions], SparseTensor]:
    """Return the function that reads a tensor file."""
    if file.suffix == ".mat":
        return read_matlab
    readers = {"ktensor": read_expanded, "tensor": read_dense, tns.MATRIX_MARKET: read_matrix_market}
    return readers.get(tns.keyword(file, options), tns.read_sparse)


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
    return renamed(as_tensor(dense), options, dialect="ktensor", rank=len(weights))


def read_dense(file: File, options: ReadOptions) -> SparseTensor:
    """Read a dense tensor, whose first index runs fastest."""
    words = _Words(file, options)
    words.keyword("tensor")
    shape = words.shape()
    dense = words.array(shape, "the values").reshape(shape, order="F")
    return renamed(as_tensor(dense), options, dialect="tensor")


def read_matrix_market(file: File, options: ReadOptions) -> SparseTensor:
    """Read a Matrix Market file, with both triangles of a symmetric one."""
    import scipy.io

    content = io.BytesIO(_content(file))
    try:
        matrix = scipy.io.mmread(content)
    except (ValueError, OverflowError) as error:
        raise ValueError(f"Cannot read {file.url} as a Matrix Market file: {error}") from error
    return renamed(as_tensor(matrix), options, dialect="matrix market")


def read_matlab(file: File, options: ReadOptions) -> SparseTensor:
    """Read the sptensor, tensor or array in a MATLAB file."""
    import scipy.io

    content = io.BytesIO(_content(file))
    try:
        variables = scipy.io.loadmat(content, struct_as_record=False)
    except NotImplementedError:
        raise ValueError(f"{file.url} is in MATLAB's format 7.3. Save it again with '-v7'.") from None
    except Exception as error:  # SciPy reports damage with whatever its parser runs into.
        raise ValueError(f"Cannot read {file.url} as a MATLAB file: {error}") from error
    found = {name: tensor for name, held in variables.items() if (tensor := _unwrapped(held)) is not None}
    names = [name for name in found if options.variable in (None, name)]
    if len(names) != 1:
        choice = f"the tensors {listed(list(found))}. Choose one with variable (--variable)"
        raise ValueError(f"{file.url} holds {choice if found else 'no tensor'}.")
    tensor = found[names[0]]
    if not hasattr(tensor, "subs"):
        return renamed(as_tensor(tensor), options, dialect="matlab")
    # MATLAB stores whole numbers in the narrowest type that holds them.
    coords, shape = tensor.subs.astype(np.float64) - 1, tensor.size.ravel().astype(np.int64)
    attrs = {"dialect": "matlab", "index_base": [1] * len(shape)}
    return SparseTensor(coords, tensor.vals.ravel(), shape, modes=options.modes or None, attrs=attrs)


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


def _content(file: File) -> bytes:
    with file.open() as stream:
        content = bytearray()
        while len(content) <= LIMITS["bytes"] and (block := stream.read(2**24)):
            content += block
    check_limit(len(content), "bytes", file.url, "")
    return bytes(content)
