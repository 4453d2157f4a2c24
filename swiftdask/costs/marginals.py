"""Sample x mode marginals and their Gram matrices, computed block by block.

The marginal of a mode sums the tensor over every mode but that one and the samples. It has a row for each
sample and a column for each index.
"""

import operator
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial, reduce
from typing import Any, Generic, TypeAlias

import numpy as np
import scipy.sparse

from swiftdask.native.arrays import Array, Floats, Indices
from swiftdask.runners.base import Result, Runner
from swiftdask.tensor.base import Tensor
from swiftdask.tensor.blocks import FibreBlock
from swiftdask.tensor.ordering import run_starts

Sparse: TypeAlias = Any
"""A SciPy CSR array."""

# Above this share of nonzeros, BLAS on the dense matrix beats a sparse product.
_DENSE_SHARE = 0.04
_MOST_DENSE_CELLS = 2**24
_SMALL_GRAM = 2**20


def fold_samples(
    tensor: Tensor,
    mode: int,
    runner: Runner,
    function: Callable[[Indices, Sparse], Result],
    combine: Callable[[Result, Result], Result],
) -> Result:
    """Reduce the marginal of a mode other than the first, without holding it whole.

    Parameters
    ----------
    function
        Is given some samples, perhaps none, and their whole rows of the marginal. Every sample that holds
        anything is given once, in an order that is fixed but not sorted.
    combine
        Associative. It may reuse its first argument.
    """
    size = tensor.shape[mode]
    folded = runner.fold(partial(_fold_block, function, size), tensor.blocks(mode), partial(_join, combine))
    samples = np.concatenate(folded.edge_samples)
    starts = run_starts([samples])
    rows = _sum_runs(scipy.sparse.vstack(folded.edge_rows, format="csr"), starts)
    return combine(folded.result, function(samples[starts], rows))


def sample_marginal(
    tensor: Tensor, mode: int, runner: Runner, select: Callable[[Indices, Sparse], Sparse]
) -> Sparse:
    """Gather a mode's (samples, size) marginal.

    It can be as large as the tensor, so `select` may drop entries from the rows where the blocks are.
    """
    parts = fold_samples(tensor, mode, runner, partial(_listed, select), operator.iadd)
    samples = np.concatenate([samples for samples, _ in parts])
    stacked = scipy.sparse.vstack([rows for _, rows in parts], format="csr")
    del parts
    order = np.argsort(samples)
    stacked = stacked[order]
    offsets = stacked.indptr[np.searchsorted(samples[order], np.arange(tensor.shape[0] + 1))]
    shape = (tensor.shape[0], tensor.shape[mode])
    return scipy.sparse.csr_array((stacked.data, stacked.indices, offsets), shape=shape)


def add_by_sample(
    tensor: Tensor, mode: int, runner: Runner, function: Callable[[Sparse], Floats], sums: Floats
) -> None:
    """Add to each sample's row of `sums` what `function` makes of its row of a mode's marginal."""
    for samples, rows in fold_samples(tensor, mode, runner, partial(_mapped, function), operator.iadd):
        sums[samples] += rows


def holder_counts(tensor: Tensor, mode: int, runner: Runner) -> Array:
    """Count the samples that hold each index of a mode."""
    return fold_samples(tensor, mode, runner, _column_counts, operator.iadd)


def sample_gram(tensor: Tensor, mode: int, runner: Runner, weigh: Callable[[Sparse], Sparse]) -> Floats:
    """Return MᵀM, where M is a mode's marginal after `weigh`, which must treat each row by itself."""
    return as_dense(fold_samples(tensor, mode, runner, partial(_weighed_gram, weigh), operator.add))


def presence(rows: Sparse) -> Sparse:
    """Return ones in place of the nonzeros."""
    return scipy.sparse.csr_array((np.ones(rows.nnz), rows.indices, rows.indptr), shape=rows.shape)


def tfidf(rows: Sparse, holders: Array, n_samples: int) -> Sparse:
    """Weigh columns by their smoothed inverse document frequency, and give each row unit length."""
    weights = (np.log((1 + n_samples) / (1 + holders[rows.indices])) + 1) * rows.data
    return unit_rows(scipy.sparse.csr_array((weights, rows.indices, rows.indptr), shape=rows.shape))


def unit_rows(rows: Sparse) -> Sparse:
    """Give each row of positive entries unit length."""
    counts = np.diff(rows.indptr)
    starts, counts = rows.indptr[:-1][counts > 0], counts[counts > 0]
    # Dividing by the largest entry first keeps the squares within range.
    data = rows.data / np.repeat(np.maximum.reduceat(rows.data, starts), counts)
    data /= np.repeat(np.sqrt(np.add.reduceat(data * data, starts)), counts)
    return scipy.sparse.csr_array((data, rows.indices, rows.indptr), shape=rows.shape)


def gram(rows: Sparse) -> Floats | Sparse:
    """Return ``rows.T @ rows``, dense or sparse as suits it. Results of either kind can be added."""
    count, size = rows.shape
    if rows.nnz > _DENSE_SHARE * count * size:
        rows, step = rows.tocsr(), 1 + _MOST_DENSE_CELLS // size
        parts = (rows[start : start + step].toarray() for start in range(0, count, step))
        return reduce(operator.iadd, (part.T @ part for part in parts))
    product = rows.T @ rows
    return product.toarray() if size * size <= _SMALL_GRAM else product


def as_dense(matrix: Floats | Sparse) -> Floats:
    """Return a result of `gram` as a NumPy array."""
    return matrix if isinstance(matrix, np.ndarray) else np.asarray(matrix.toarray())


def fibre_rows(block: FibreBlock, size: int) -> Sparse:
    """Return a block as a (fibres, size) matrix."""
    entries = (block.values, block.column(block.mode), block.offsets.astype(np.int32))
    return scipy.sparse.csr_array(entries, shape=(block.n_fibres, size))


@dataclass
class _Folded(Generic[Result]):
    """A result over whole samples, and each block's first and last rows, which other blocks may continue."""

    result: Result
    edge_samples: list[Indices]
    edge_rows: list[Sparse]


def _fold_block(
    function: Callable[[Indices, Sparse], Result], size: int, block: FibreBlock
) -> _Folded[Result]:
    starts = run_starts([block.keys[:, 0]])
    samples = block.rows[0][block.keys[starts, 0]]
    rows = _sum_runs(fibre_rows(block, size), starts)
    edges = np.unique([0, len(samples) - 1])
    return _Folded(function(samples[1:-1], rows[1:-1]), [samples[edges]], [rows[edges]])


def _join(
    combine: Callable[[Result, Result], Result], first: _Folded[Result], second: _Folded[Result]
) -> _Folded[Result]:
    samples, rows = first.edge_samples + second.edge_samples, first.edge_rows + second.edge_rows
    return _Folded(combine(first.result, second.result), samples, rows)


def _sum_runs(rows: Sparse, starts: Array) -> Sparse:
    """Add up each run of rows. A product does so in linear time, where summing duplicates would sort."""
    count = rows.shape[0]
    runs = (np.ones(count), np.arange(count, dtype=np.int32), np.append(starts, count).astype(np.int32))
    return scipy.sparse.csr_array(runs, shape=(len(starts), count)) @ rows


def _listed(
    select: Callable[[Indices, Sparse], Sparse], samples: Indices, rows: Sparse
) -> list[tuple[Indices, Sparse]]:
    return [(samples, select(samples, rows))]


def _mapped(
    function: Callable[[Sparse], Floats], samples: Indices, rows: Sparse
) -> list[tuple[Indices, Floats]]:
    return [(samples, function(rows))]


def _column_counts(samples: Indices, rows: Sparse) -> Array:
    return np.bincount(rows.indices, minlength=rows.shape[1])


def _weighed_gram(weigh: Callable[[Sparse], Sparse], samples: Indices, rows: Sparse) -> Floats | Sparse:
    return gram(weigh(rows))
