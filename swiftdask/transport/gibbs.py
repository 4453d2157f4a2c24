"""A mode's Gibbs kernel K = unit exp(−ρC − 1), as the table that a compiled pass reads."""

import itertools
import math
import threading
from collections.abc import Callable, Iterator
from functools import lru_cache
from typing import Any

import numpy as np

from swiftdask.native.arrays import Array, Floats, Indices, aligned_zeros, frozen
from swiftdask.native.simd import padded
from swiftdask.transport.fibre_kernels import Problem
from swiftdask.transport.relaxation import Relaxation
from swiftdask.transport.tile_kernels import Fibres

SHORT_LENGTH = 4096
"""A table with more rows or columns than this is held in float32 alone."""

MOST_TABLE_ENTRIES = 2**29
"""A larger table, of over 2 GiB, is held only if its columns are short, as it then grows linearly."""

LEAST_LOGARITHM = float(np.finfo(np.float32).min / 4)
"""What stands for log 0, as the solver subtracts logarithms from each other."""

_BATCH_ENTRIES = 2**22
# A few new samples touch scattered columns, and should not wait for many others to be made.
_CHUNK_ENTRIES, _LEAST_CHUNK_COLUMNS = 2**16, 32
_MOST_LOCKS = 256


def storage(shape: tuple[int, int], precision: Any) -> tuple[Any, bool]:
    """Return the precision in which a (data, model) table is stored, and whether it is kept in memory.

    The columns of one that is not held are made again for each batch of fibres.
    """
    is_held = shape[1] <= SHORT_LENGTH or math.prod(shape) <= MOST_TABLE_ENTRIES
    return precision if max(shape) <= SHORT_LENGTH else np.float32, is_held


def table_bytes(shape: tuple[int, int]) -> int:
    """Return the size of the tables that are held for a matrix, once a fit has worked in both precisions."""
    held = {kept for kept, is_held in (storage(shape, each) for each in (np.float32, np.float64)) if is_held}
    return math.prod(shape) * sum(np.dtype(precision).itemsize for precision in held)


@lru_cache
def biased_problem(
    relaxation: Relaxation, ceiling: float, precision: Any, most_bias: float = math.inf
) -> Problem:
    """Return the solver's constants for costs up to a `ceiling`. Its `max_divergence` is still to be set."""
    # The terms of Kv reach exp(3 bias), and the least of K is exp(bias − span). Both must be normal floats.
    most, span = int(0.23 * np.log(np.finfo(precision).max)), relaxation.rho * ceiling
    bias = float(math.ceil(min(span / 5, most, most_bias)))
    log_scale = math.log(relaxation.unit) - 1 - bias
    return Problem(bool(span > 5.25 * most), bias, log_scale, relaxation.q, relaxation.kappa, 0.0)


class GibbsTable:
    """K at one precision. A column is made when data first need it.

    Parameters
    ----------
    columns
        Returns a row of costs for each of some data indices.
    shape
        The number of data indices, and the length of a row.
    ceiling
        No cost is higher. If it is infinite, the table holds logarithms.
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
        self.problem = biased_problem(relaxation, ceiling, precision)
        self._is_held = is_held
        self._table = aligned_zeros((self._count * self._is_held, self._stride), precision)
        # Chunks are fixed, so that a column's rounding does not depend on which block asked for it first.
        self._chunk = max(_CHUNK_ENTRIES // self._stride, _LEAST_CHUNK_COLUMNS)
        self._is_made = np.zeros(-(-self._count // self._chunk), bool)
        self._locks = [threading.Lock() for _ in self._is_made[:_MOST_LOCKS]]

    def batches(self, fibres: Fibres, precision: Any) -> Iterator[tuple[Array, Fibres]]:
        """Yield tables in `precision`, each with the fibres that it serves, whose `columns` are its rows."""
        offsets, indices = fibres.offsets, fibres.columns
        if self._is_held and precision == self._precision:
            yield self.filled(indices), fibres
            return
        first = 0
        while first < len(fibres.keys):
            fitting = np.searchsorted(offsets, offsets[first] + _BATCH_ENTRIES // self._stride)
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
        if self._is_made.all():
            return self._table
        chunks = indices // self._chunk
        missing = set(chunks[~self._is_made[chunks]].tolist())
        # A thread first makes the chunks that no other is making, and only then waits for the rest.
        for waits, chunk in itertools.product((False, True), missing):
            lock = self._locks[chunk % len(self._locks)]
            if not self._is_made[chunk] and lock.acquire(blocking=waits):
                try:
                    self._make_chunk(chunk)
                finally:
                    lock.release()
        return self._table

    def _make_chunk(self, chunk: int) -> None:
        if not self._is_made[chunk]:  # The thread that held the lock may have made it.
            first, last = chunk * self._chunk, min((chunk + 1) * self._chunk, self._count)
            self._table[first:last] = self._compute(np.arange(first, last, dtype=np.int32))
            self._is_made[chunk] = True

    def _compute(self, indices: Indices) -> Array:
        with np.errstate(over="ignore"):
            logs = self._columns(indices) * -self._relaxation.rho
        if self.problem.is_log:
            np.maximum(logs, LEAST_LOGARITHM, out=logs)
        else:
            logs += self.problem.bias
            np.exp(logs, out=logs)
        # Padding repeats a real cell, so it needs no care in the solver's divisions and maxima.
        table = np.empty((len(indices), self._stride), self._precision)
        table[:, : self._length], table[:, self._length :] = logs, logs[:, -1:]
        return table
