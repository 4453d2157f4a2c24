"""A small random part of a tensor, for choices that the driver makes before a fit."""

import operator
from functools import partial
from typing import NamedTuple

import numpy as np

from swiftdask.native.arrays import Array, Floats, Indices
from swiftdask.runners.base import Runner
from swiftdask.tensor.base import Tensor
from swiftdask.tensor.blocks import FibreBlock
from swiftdask.tensor.ordering import renumber

_LEAST_SLICES = 2_000


class Sketch(NamedTuple):
    """Some of a tensor's entries, with each mode's indices renumbered from zero.

    Attributes
    ----------
    indices
        For each mode, the tensor's indices that the entries hold.
    positions, values
        For each mode, the entries' positions in `indices`, and the entries' values.
    completeness
        The share of each slice's entries that was kept.
    """

    indices: tuple[Indices, ...]
    positions: tuple[Indices, ...]
    values: Floats
    completeness: float


def sketch(tensor: Tensor, mode: int, nonzeros: float, runner: Runner, rng: np.random.Generator) -> Sketch:
    """Draw about so many `nonzeros`, or take them all if there are no more.

    Slices of `mode` are kept whole, since what they hold together is what a factorization finds. Only where
    too few of them would be left are more kept, and thinned.
    """
    share = min(nonzeros / tensor.nnz, 1)
    slice_share = min(max(share, _LEAST_SLICES / tensor.shape[mode]), 1)
    kept = rng.random(tensor.shape[mode]) < slice_share
    select = partial(_select, mode, kept, share / slice_share, int(rng.integers(2**32)))
    columns, values = zip(*runner.fold(select, tensor.blocks(tensor.ndim - 1), operator.iadd), strict=True)
    indices, positions = zip(*map(renumber, np.concatenate(columns, axis=1)), strict=True)
    return Sketch(indices, positions, np.concatenate(values), share / slice_share)


def _select(
    mode: int, kept: Array, share: float, seed: int, block: FibreBlock
) -> list[tuple[Indices, Floats]]:
    entries = np.flatnonzero(kept[block.rows[mode]][block.local_column(mode)])
    if share < 1:
        rng = np.random.default_rng([seed, block.nnz, *(rows[0] for rows in block.rows)])
        entries = entries[rng.random(len(entries), np.float32) < share]
    columns = [rows[block.local_column(number)[entries]] for number, rows in enumerate(block.rows)]
    return [(np.array(columns), block.values[entries])]
