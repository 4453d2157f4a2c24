"""A mode's Gibbs kernel K = exp(−ρC − 1), as the tables that compiled passes read."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from swiftdask.costs.base import Cost, DenseCost, NeighbourCost
from swiftdask.native.arrays import Array, Floats, Indices, aligned_zeros, frozen
from swiftdask.native.simd import padded
from swiftdask.tensor.blocks import FibreBlock
from swiftdask.tensor.ordering import renumber
from swiftdask.transport.relaxation import Relaxation

# A kernel of up to this many entries is kept whole. A longer one is made for a run of fibres at a time.
_MOST_TABLE_ENTRIES = 4096**2


def log_span(precision: Any) -> float:
    """Return how far log K may range. The solver sums squares of 1 / Kv, and they must stay finite."""
    return 0.4 * float(np.log(np.finfo(precision).max))


class Table(NamedTuple):
    """The first fields of a `Problem`."""

    values: Array
    stride: int
    is_log: bool
    log_scale: float
    span: float


class GibbsKernel:
    """The kernel of one cost at one ρ. Its tables are made where they are used, and do not travel."""

    def __init__(self, cost: Cost, relaxation: Relaxation) -> None:
        self.cost, self.relaxation = cost, relaxation
        self._tables: dict[Any, Table] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return GibbsKernel, (self.cost, self.relaxation)

    def reach(self, indices: Indices) -> Indices:
        """Return the model indices that data at `indices` can exchange mass with."""
        if isinstance(self.cost, NeighbourCost):
            return renumber(self.cost.neighbours[indices].ravel())[0]
        return np.arange(self.cost.size, dtype=np.int32)

    def runs(self, block: FibreBlock, precision: Any) -> Iterator[tuple[slice, Table, Indices]]:
        """Yield runs of the block's fibres, each with a table and the column in it of each position."""
        indices, size = block.rows[block.mode], self.cost.size
        if isinstance(self.cost, DenseCost | NeighbourCost) or size**2 <= _MOST_TABLE_ENTRIES:
            yield slice(0, block.n_fibres), self._whole_table(precision), indices
            return
        first = 0
        while first < block.n_fibres:
            fitting = np.searchsorted(block.offsets, block.offsets[first] + _MOST_TABLE_ENTRIES // (4 * size))
            last = int(np.clip(fitting, first + 1, block.n_fibres))
            held = np.unique(block.positions[block.offsets[first] : block.offsets[last]])
            columns = np.zeros_like(indices)
            columns[held] = np.arange(len(held))
            yield slice(first, last), self._table(self.cost.columns(indices[held]), precision), columns
            first = last

    def _whole_table(self, precision: Any) -> Table:
        if precision not in self._tables:
            costs = self.cost.costs if isinstance(self.cost, NeighbourCost) else self.cost.to_dense().T
            self._tables[precision] = self._table(costs, precision)
        return self._tables[precision]

    def _table(self, columns: Floats, precision: Any) -> Table:
        count, length = columns.shape
        cheapest = float(columns.min())
        table = aligned_zeros((count, padded(length)), precision)
        with np.errstate(over="ignore"):
            table[:, :length] = (cheapest - columns) * self.relaxation.rho
        # Padding repeats a real cell, so it needs no care in the solver's divisions and maxima.
        table[:, length:] = table[:, length - 1 : length]
        np.maximum(table, np.finfo(precision).min / 4, out=table)
        # On a graph, entries that share no cell drift apart without bound, whatever the costs are.
        is_log = isinstance(self.cost, NeighbourCost) or bool(-table.min() > log_span(precision))
        if not is_log:
            np.exp(table, out=table)
        log_scale = float(np.log(self.relaxation.unit)) - 1 - self.relaxation.rho * cheapest
        return Table(frozen(table.ravel()), padded(length), is_log, log_scale, log_span(precision))
