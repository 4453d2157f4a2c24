"""A small random part of a tensor, for choices that the driver makes before a fit."""

import copy
import operator
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from swiftdask.native.arrays import Floats, Indices
from swiftdask.runners.base import Runner
from swiftdask.tensor.base import Tensor
from swiftdask.tensor.blocks import FibreBlock
from swiftdask.tensor.exposure import Exposure
from swiftdask.tensor.ordering import renumber
from swiftdask.tensor.sparse_tensor import SparseTensor

# A sketch holds entries from at least this many slices, if the tensor has them.
_MIN_SLICES = 2_000
# Topics come from about this share of the nonzeros, within these bounds.
_TOPIC_SHARE = 0.1
_TOPIC_NONZEROS = (300_000, 1_500_000)
# They come from at most this many slices, as their fit holds about ten copies of those slices' factor.
_MAX_TOPIC_SLICES = 2**16


class RandomRows:
    """A lazy ``rng.random((size, width))``, of which any process can generate just a slice."""

    def __init__(self, rng: np.random.Generator, size: int, width: int) -> None:
        bits: Any = rng.bit_generator
        self._bits, self._width = copy.deepcopy(bits), width
        bits.advance(size * width)

    def __getitem__(self, span: slice) -> Floats:
        bits = copy.deepcopy(self._bits).advance(int(span.start) * self._width)
        return np.random.Generator(bits).random((span.stop - span.start, self._width))


class Sketch(NamedTuple):
    """Some of a tensor's entries, with each mode's indices renumbered from zero.

    Attributes
    ----------
    indices
        For each mode, the tensor's indices that the entries hold.
    positions, values
        For each mode, the entries' positions in `indices`, and the entries' values.
    """

    indices: tuple[Indices, ...]
    positions: tuple[Indices, ...]
    values: Floats

    def as_tensor(self, exposure: Exposure | None) -> SparseTensor:
        """Return the entries divided by the largest, given the whole tensor's exposure."""
        for mode, indices in enumerate(self.indices):
            exposure = exposure and exposure.take(mode, indices)
        coords, shape = np.column_stack(self.positions), [len(indices) for indices in self.indices]
        return SparseTensor(coords, self.values / self.values.max(), shape, exposure=exposure)


def sketch(tensor: Tensor, mode: int, nonzeros: float, runner: Runner, rng: np.random.Generator) -> Sketch:
    """Draw about so many `nonzeros`, or take them all if there are no more.

    Slices of `mode` are kept whole, since a factorization learns from what occurs together in them. If that
    would leave too few slices, more are kept and their entries are subsampled.
    """
    share = min(nonzeros / tensor.nnz, 1)
    slice_share = min(max(share, _MIN_SLICES / tensor.shape[mode]), 1)
    draws = RandomRows(rng, tensor.shape[mode], 1)
    select = partial(_select, mode, draws, slice_share, share / slice_share, int(rng.integers(2**32)))
    columns, values = zip(*runner.fold(select, tensor.blocks(tensor.ndim - 1), operator.iadd), strict=True)
    indices, positions = zip(*map(renumber, np.concatenate(columns, axis=1)), strict=True)
    return Sketch(indices, positions, np.concatenate(values))


def topic_sketch(tensor: Tensor, mode: int, runner: Runner, rng: np.random.Generator) -> Sketch:
    """Draw a sketch that is large enough to find topics in."""
    nonzeros = np.clip(_TOPIC_SHARE * tensor.nnz, *_TOPIC_NONZEROS)
    nonzeros = min(nonzeros, tensor.nnz * _MAX_TOPIC_SLICES / tensor.shape[mode])
    return sketch(tensor, mode, nonzeros, runner, rng)


def _select(
    mode: int, draws: RandomRows, slice_share: float, share: float, seed: int, block: FibreBlock
) -> list[tuple[Indices, Floats]]:
    indices = block.rows[mode]
    if len(indices) == 0:
        return [(block.columns(), block.values)]
    kept = draws[indices[0] : indices[-1] + 1][indices - indices[0], 0] < slice_share
    entries = np.flatnonzero(kept[block.local_column(mode)])
    if share < 1:
        rng = np.random.default_rng([seed, block.nnz, *(rows[0] for rows in block.rows)])
        entries = entries[rng.random(len(entries), np.float32) < share]
    columns = [rows[block.local_column(number)[entries]] for number, rows in enumerate(block.rows)]
    return [(np.array(columns), block.values[entries])]
