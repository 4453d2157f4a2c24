"""A tensor summed over all of its modes but one, or all but two."""

import operator
from collections.abc import Sequence
from functools import partial

import numpy as np
from scipy.sparse import coo_array, csr_array

from swiftdask.cp.products import NonzeroWork, bind
from swiftdask.native.arrays import Array, Floats
from swiftdask.runners.base import Contribution, Rows, Runner
from swiftdask.runners.partitioned import map_rows
from swiftdask.runners.threads import ThreadRunner
from swiftdask.tensor.base import Tensor
from swiftdask.tensor.blocks import FibreBlock
from swiftdask.tensor.sparse_tensor import SparseTensor


def label_totals(tensor: Tensor, runner: Runner, *, partitioned: bool = False) -> list[Floats]:
    """Return, for each mode, the sum of the entries at each of its indices.

    If `partitioned`, the samples' sums stay where the runner keeps their rows.
    """
    empty_factors = [np.empty((size, 0)) for size in tensor.shape]
    if partitioned:
        empty_factors[0] = runner.partition(tensor, empty_factors[0])
    sums = bind(_TotalsWork(), tensor, runner)(empty_factors, None).sums
    return [map_rows(np.ravel, sums[m]) if sums else np.zeros(size) for m, size in enumerate(tensor.shape)]


def marginal(tensor: Tensor, rows: int, columns: int, runner: Runner | None = None) -> csr_array:
    """Return the tensor summed over all modes but `rows` and `columns`.

    The `runner` reads the blocks of a tensor that is not in memory. By default this thread does.

    Examples
    --------
    >>> marginal(SparseTensor([[0, 0, 1], [0, 1, 1]], [2, 3], (1, 2, 2)), 0, 2).toarray()
    array([[0., 5.]])
    """
    shape = tensor.shape[rows], tensor.shape[columns]
    if isinstance(tensor, SparseTensor):
        return csr_array((tensor.values, (tensor.coords[:, rows], tensor.coords[:, columns])), shape)
    if runner is None:
        with ThreadRunner(1) as runner:
            return marginal(tensor, rows, columns, runner)
    if not (blocks := tensor.blocks(tensor.ndim - 1)):
        return csr_array(shape)
    parts = runner.fold(partial(_block_marginal, rows, columns), blocks, operator.iadd)
    values, *cells = map(np.concatenate, zip(*parts, strict=True))
    return csr_array((values, cells), shape)


def _block_marginal(first: int, second: int, block: FibreBlock) -> list[tuple[Floats, Array, Array]]:
    rows, columns = block.rows[first], block.rows[second]
    cells = block.local_column(first), block.local_column(second)
    sums = coo_array(csr_array((block.values, cells), (len(rows), len(columns))))
    return [(sums.data, rows[sums.row], columns[sums.col])]


class _TotalsWork(NonzeroWork):
    def __call__(
        self, block: FibreBlock, rows: Rows, factors: Sequence[Floats], settings: None, state: Array | None
    ) -> Contribution:
        of_fibres = np.add.reduceat(block.values, block.offsets[:-1])
        parts = {mode: (keys, of_fibres) for mode, keys in zip(block.other_modes, block.keys.T, strict=True)}
        parts[block.mode] = block.positions, block.values
        sums = {
            mode: np.bincount(*part, len(rows[mode])).astype(np.float64)[:, None]
            for mode, part in parts.items()
        }
        return Contribution(sums, np.zeros(()))
