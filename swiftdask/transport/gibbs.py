"""A mode's Gibbs kernel K = unit exp(−ρC − 1), as the table that a compiled pass reads."""

import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from swiftdask.native.arrays import Array, Floats, Indices, aligned_zeros, frozen
from swiftdask.native.simd import padded
from swiftdask.transport.fibre_kernels import Problem
from swiftdask.transport.relaxation import Relaxation
from swiftdask.transport.tile_kernels import Fibres

# A table with more entries than the first number is held in float32 alone. One with more than the second, or
# 2 GiB, is not held: its columns are made again for each batch of fibres.
SHORT_TABLE_ENTRIES, MOST_TABLE_ENTRIES = 4096**2, 2**29
_CHUNK_ENTRIES = 2**19


def storage(shape: tuple[int, int], precision: Any) -> tuple[Any, bool]:
    """Return the precision of a matrix's table for work in `precision`, and whether to hold it."""
    entries = math.prod(shape)
    return precision if entries <= SHORT_TABLE_ENTRIES else np.float32, entries <= MOST_TABLE_ENTRIES


def table_bytes(shape: tuple[int, int]) -> int:
    """Return the size of the tables that are held for a matrix, once a fit has worked in both precisions."""
    held = {kept for kept, is_held in (storage(shape, each) for each in (np.float32, np.float64)) if is_held}
    return math.prod(shape) * sum(np.dtype(precision).itemsize for precision in held)


def _largest_bias(precision: Any) -> int:
    """Return the largest `Problem.bias` at which sums of Kv, whose terms reach exp(3 bias), stay in range."""
    return int(0.23 * np.log(np.finfo(precision).max))


class GibbsTable:
    """K at one precision. A column is made when data first need it.

    Parameters
    ----------
    columns
        Returns a row of costs for each of some data indices.
    shape
        The number of data indices, and the length of a row.
    ceiling
        No cost is higher. An infinite one asks for logarithms.
    is_held
        If not, columns are made again for each of the `batches`.
    """

    def __init__(
        self,
        columns: Callable[[Indices], Floats],
        shape: tuple[int, int],
        ceiling: float,
        relaxation: Relaxation,
        precision: Any,
        is_held: bool = True,
    ) -> None:
        self._columns, (self._count, self._length), self._relaxation = columns, shape, relaxation
        self._precision, self._stride = precision, padded(self._length)
        # The least of K is exp(bias − span), which must be a normal float.
        most, span = _largest_bias(precision), relaxation.rho * ceiling
        self._is_log = bool(span > 5.25 * most)
        self.bias = float(math.ceil(min(span / 5, most)))
        self._is_held = is_held
        self._table = aligned_zeros((self._count * self._is_held, self._stride), precision)
        # Chunks are fixed, so that a column's rounding does not depend on which block asked for it first.
        self._chunk = max(_CHUNK_ENTRIES // self._stride, 1)
        self._is_made = np.zeros(self._count // self._chunk + 1, bool)

    def problem(self, max_divergence: float) -> Problem:
        """Return the constants that the solver needs with this table."""
        relaxation = self._relaxation
        log_scale = math.log(relaxation.unit) - 1 - self.bias
        return Problem(
            self._is_log, self.bias, log_scale, relaxation.q, relaxation.kappa, float(max_divergence)
        )

    def batches(self, fibres: Fibres, precision: Any) -> Iterator[tuple[Array, Fibres]]:
        """Yield tables in `precision`, each with the fibres that it serves, whose `columns` are its rows."""
        offsets, indices = fibres.offsets, fibres.columns
        if self._is_held and precision == self._precision:
            yield self.filled(indices), fibres
            return
        first = 0
        while first < len(fibres.keys):
            fitting = np.searchsorted(offsets, offsets[first] + SHORT_TABLE_ENTRIES // (4 * self._stride))
            last = int(np.clip(fitting, first + 1, len(fibres.keys)))
            used = np.unique(fibres.positions[offsets[first] : offsets[last]])
            columns, table = np.zeros_like(indices), aligned_zeros((len(used), self._stride), precision)
            columns[used], needed = np.arange(len(used)), indices[used]
            table[:] = self.filled(needed)[needed] if self._is_held else self._compute(needed)
            batch = fibres._replace(keys=fibres.keys[first:last], offsets=offsets[first : last + 1])
            yield table, batch._replace(columns=frozen(columns))
            first = last

    def filled(self, indices: Indices) -> Array:
        """Return the whole table, in which at least these columns have been made."""
        chunks = indices // self._chunk
        for chunk in set(chunks[~self._is_made[chunks]].tolist()):
            # Two threads may make one chunk at once. They write the same bytes.
            if not self._is_made[chunk]:
                first, last = chunk * self._chunk, min((chunk + 1) * self._chunk, self._count)
                self._table[first:last] = self._compute(np.arange(first, last, dtype=np.int32))
                self._is_made[chunk] = True
        return self._table

    def _compute(self, indices: Indices) -> Array:
        with np.errstate(over="ignore"):
            logs = self._columns(indices) * -self._relaxation.rho
        if self._is_log:
            np.maximum(logs, np.finfo(self._precision).min / 4, out=logs)
        else:
            logs += self.bias
            np.exp(logs, out=logs)
        # Padding repeats a real cell, so it needs no care in the solver's divisions and maxima.
        table = np.empty((len(indices), self._stride), self._precision)
        table[:, : self._length], table[:, self._length :] = logs, logs[:, -1:]
        return table
