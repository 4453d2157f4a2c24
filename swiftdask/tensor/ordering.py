"""Sorting and grouping of coordinates, without a linear cell index: shapes can pass 2⁶³ cells."""

from collections.abc import Sequence

import numpy as np

from swiftdask.native.arrays import Array, Indices, Offsets


def lexical_order(columns: Sequence[Indices]) -> Offsets:
    """Return the stable order that sorts entries by their first column, then their second, and so on."""
    # NumPy radix-sorts keys of up to 16 bits, several times faster than it merges wider ones.
    digits: list[Array] = []
    for column in reversed(columns):
        largest = column.max(initial=0)
        digits.append(column.astype(np.uint8 if largest < 2**8 else np.uint16))
        if largest >= 2**16:
            digits.append((column >> 16).astype(np.uint16))
    return np.lexsort(digits)


def is_strictly_sorted(columns: Sequence[Indices]) -> bool:
    """Say whether entries are in lexical order, with no repeats."""
    rises = np.zeros(max(len(columns[0]) - 1, 0), dtype=bool)
    for column in reversed(columns):
        rises = (column[1:] > column[:-1]) | ((column[1:] == column[:-1]) & rises)
    return bool(rises.all())


def run_starts(columns: Sequence[Indices]) -> Offsets:
    """Return where each run of equal entries starts."""
    starts = np.zeros(len(columns[0]), dtype=bool)
    starts[:1] = True
    for column in columns:
        starts[1:] |= column[1:] != column[:-1]
    return np.flatnonzero(starts)


def renumber(indices: Indices) -> tuple[Indices, Indices]:
    """Return the distinct indices in order, and the position of each entry among them."""
    if len(indices) == 0 or np.ptp(indices) > 16 * len(indices):
        distinct, positions = np.unique(indices, return_inverse=True)
        return distinct, positions.astype(np.int32)
    lowest = indices.min()
    shifted = np.subtract(indices, lowest, dtype=np.intp)
    present = np.bincount(shifted) > 0
    ranks = np.cumsum(present, dtype=np.int32) - 1
    return (np.flatnonzero(present) + lowest).astype(np.int32), ranks[shifted]
