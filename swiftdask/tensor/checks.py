"""Checks on a tensor's arguments. Kernels do not check bounds, so nothing unchecked may reach one."""

import operator
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from swiftdask.native.arrays import Floats, Indices
from swiftdask.tensor.exposure import Exposure

LONGEST_MODE = 2**31 - 1


def checked_shape(shape: Sequence[int]) -> tuple[int, ...]:
    """Return the shape as Python integers."""
    try:
        sizes = tuple(operator.index(size) for size in shape)
    except TypeError:
        raise ValueError(f"shape must be a sequence of whole numbers, not {shape!r}.") from None
    if len(sizes) < 2:
        raise ValueError(f"A tensor needs at least two modes, but shape is {sizes}. Reshape your data.")
    if not all(0 <= size <= LONGEST_MODE for size in sizes):
        raise ValueError(f"Each size in shape must be from 0 to {LONGEST_MODE:,}, but shape is {sizes}.")
    return sizes


def checked_modes(modes: Sequence[str] | None, ndim: int) -> tuple[str, ...]:
    """Return the modes' names, which are mode0, mode1 and so on by default."""
    names = tuple(f"mode{mode}" for mode in range(ndim)) if modes is None else tuple(map(str, modes))
    if len(names) != ndim or len(set(names)) != ndim:
        raise ValueError(f"modes must be {ndim} different names, one for each mode, not {names}.")
    return names


def checked_labels(
    labels: Mapping[str, Any] | None, modes: Sequence[str], shape: Sequence[int]
) -> dict[str, pd.Index]:
    """Return an index of distinct labels for every mode. A mode without any is numbered."""
    checked: dict[str, pd.Index] = {
        mode: pd.RangeIndex(size, name=mode) for mode, size in zip(modes, shape, strict=True)
    }
    for mode, given in (labels or {}).items():
        if mode not in checked:
            raise ValueError(f"labels names the mode {mode!r}, but the modes are {', '.join(modes)}.")
        index = pd.Index(given, name=mode)
        if len(index) != len(checked[mode]):
            raise ValueError(f"Mode {mode!r} has size {len(checked[mode]):,} but {len(index):,} labels.")
        if not index.is_unique:
            repeat = str(index[index.duplicated()][0])
            raise ValueError(f"Mode {mode!r} has the label {repeat!r} more than once.")
        checked[mode] = index
    return checked


def checked_columns(coords: ArrayLike, modes: Sequence[str], shape: Sequence[int]) -> Indices:
    """Return a copy of the coordinates with one row for each mode."""
    expected = f"coords must have one row for each entry, with {len(shape)} indices in it"
    try:
        array = np.asarray(coords)
    except ValueError:
        rows: Any = coords
        entry = next(entry for entry, row in enumerate(rows) if np.shape(row) != (len(shape),))
        raise ValueError(f"{expected}, but entry {entry} is {rows[entry]}.") from None
    if array.size == 0:
        return np.empty((len(shape), 0), dtype=np.int32)
    if array.ndim != 2 or array.shape[1] != len(shape):
        raise ValueError(f"{expected}, but its shape is {array.shape}.")
    if array.dtype.kind not in "iuf":
        raise ValueError(f"coords must hold whole numbers, not {array.dtype}. Use read() for labels.")

    columns = np.empty(array.shape[::-1], dtype=np.int32)
    for column, given, mode, size in zip(columns, array.T, modes, shape, strict=True):
        with np.errstate(invalid="ignore"):
            column[:] = given
        wrong = (column != given) | (column < 0) | (column >= size)
        if wrong.any():
            entry = int(wrong.argmax())
            raise ValueError(
                f"Entry {entry} has index {given[entry]} in mode {mode!r}, which is out of range: "
                f"the mode has size {size}, so its indices are whole numbers from 0 to {size - 1}."
            )
    return columns


def checked_values(values: ArrayLike, columns: Indices) -> Floats:
    """Return a float64 copy of the values."""
    given = np.asarray(values)
    if given.dtype.kind == "c":
        raise ValueError("Complex data not supported: values must be real numbers.")
    if given.dtype.kind not in "biufO":
        raise ValueError(f"values must be real numbers, not {given.dtype}.")
    if given.shape != (columns.shape[1],):
        raise ValueError(f"coords has {columns.shape[1]:,} entries, but values has shape {given.shape}.")
    array = given.astype(np.float64)
    wrong = ~np.isfinite(array) | (array < 0)
    if wrong.any():
        entry = int(wrong.argmax())
        value = array[entry]
        fault = "NaN" if np.isnan(value) else "infinite" if np.isinf(value) else f"negative ({value:g})"
        summary = "Negative values in data. " if value < 0 else ""  # scikit-learn looks for these words.
        raise ValueError(
            f"{summary}Entry {entry}, at {tuple(columns[:, entry].tolist())}, is {fault}. "
            "Values must be finite and nonnegative: correct it or leave it out."
        )
    with np.errstate(over="ignore"):
        if np.isinf(array.sum()):
            raise ValueError("The sum of the values is infinite in float64. Divide them by a constant.")
    return array


def checked_exposure(exposure: Exposure | None, shape: tuple[int, ...]) -> Exposure | None:
    """Return an exposure, or None, if it suits a tensor of this shape."""
    if exposure is not None and not isinstance(exposure, Exposure):
        raise ValueError(
            f"exposure must be another tensor's, not a {type(exposure).__name__}. "
            "To make one, give swiftdask.read a table as observed= or missing=."
        )
    if exposure is not None and exposure.shape != shape:
        raise ValueError(f"The exposure has the shape {exposure.shape}, but the tensor has {shape}.")
    return exposure


def check_observed(exposure: Exposure | None, columns: Indices, modes: Sequence[str]) -> None:
    """Refuse entries, given by their (modes, entries) indices, in cells that were not observed."""
    if exposure is not None and (is_unobserved := exposure.at(columns) == 0).any():
        cell = zip(modes, columns[:, is_unobserved.argmax()], strict=True)
        raise ValueError(
            f"The entry at {', '.join(f'{mode} index {index}' for mode, index in cell)} is in a cell that "
            "was not observed. Leave out such entries, or mark their cells as observed."
        )
