"""A small random part of a tensor, for choices that the driver makes before a fit."""

import operator
from functools import partial

import numpy as np

from swiftdask.native.arrays import Array, Floats, Indices
from swiftdask.runners.base import Runner
from swiftdask.tensor.base import Tensor
from swiftdask.tensor.blocks import FibreBlock

# A sketch holds about this share of the nonzeros, within these bounds.
_SHARE = 0.1
_LEAST_NONZEROS, _MOST_NONZEROS = 300_000, 1_500_000
_LEAST_SLICES = 2_000


def sketch(tensor: Tensor, mode: int, runner: Runner, rng: np.random.Generator) -> tuple[Indices, Floats]:
    """Return the (modes, entries) indices and the values of some entries: all, if the tensor is small.

    Slices of `mode` are kept whole, since what they hold together is what a factorization finds. Only where
    too few of them would be left are more kept, and thinned.
    """
    share = np.clip(_SHARE * tensor.nnz, _LEAST_NONZEROS, _MOST_NONZEROS) / tensor.nnz
    slice_share = min(max(share, _LEAST_SLICES / tensor.shape[mode]), 1)
    kept = rng.random(tensor.shape[mode]) < slice_share
    select = partial(_select, mode, kept, share / slice_share, int(rng.integers(2**32)))
    columns, values = zip(*runner.fold(select, tensor.blocks(tensor.ndim - 1), operator.iadd), strict=True)
    return np.concatenate(columns, axis=1), np.concatenate(values)


def _select(
    mode: int, kept: Array, share: float, seed: int, block: FibreBlock
) -> list[tuple[Indices, Floats]]:
    entries = np.flatnonzero(kept[block.rows[mode]][block.local_column(mode)])
    if share < 1:
        rng = np.random.default_rng([seed, block.nnz, *(rows[0] for rows in block.rows)])
        entries = entries[rng.random(len(entries), np.float32) < share]
    columns = [rows[block.local_column(number)[entries]] for number, rows in enumerate(block.rows)]
    return [(np.array(columns), block.values[entries])]
