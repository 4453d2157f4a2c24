"""Samples of cells, from which a sum over every cell of a tensor is estimated without bias.

A uniform sample of a very sparse tensor all but misses the few cells where the model is large. These
samples come from a mixture of rank-one distributions instead, one for each component.
"""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from swiftdask.cp.model import CPModel
from swiftdask.cp.products import Products
from swiftdask.native.arrays import Floats, Indices
from swiftdask.tensor.blocks import FibreBlock

# This share of each distribution is spread evenly, which bounds the weight of any cell.
_UNIFORM_SHARE = 0.1


def draw_cells(model: CPModel, saturation: float, size: int, rng: np.random.Generator) -> FibreBlock:
    """Draw about `size` cells, in proportion to a positive model's values, softly capped at `saturation`.

    Returns
    -------
    A block in which each cell is a fibre, and its value the number of cells that it stands for. If the
    tensor has no more than `size` cells, the block holds each of them once.
    """
    shape = [len(factor) for factor in model.factors]
    if math.prod(shape) <= size:
        return _as_block(shape, list(np.indices(shape, np.int32)))
    proposal = _proposal(model, saturation)
    each = -(-size // len(model.weights))
    first, *others = (_systematic_sample(factor, each, rng) for factor in proposal)
    cells = _as_block(shape, [first, *(rng.permuted(indices, axis=1) for indices in others)])
    return replace(cells, values=1 / (each * Products(cells, proposal).model_values()))


def typical_entries(factor: Floats) -> Floats:
    """Return each column's expected entry, if entries are drawn with their own values as probabilities."""
    return np.square(factor).sum(axis=0)


def _as_block(shape: Sequence[int], columns: Sequence[Indices]) -> FibreBlock:
    rows = tuple(np.arange(length, dtype=np.int32) for length in shape)
    keys = np.column_stack([column.ravel() for column in columns[1:]])
    return FibreBlock(0, rows, keys, np.arange(len(keys) + 1), columns[0].ravel(), np.ones(len(keys)))


def _proposal(model: CPModel, saturation: float) -> list[Floats]:
    """Return the distributions, as factors whose columns sum to one."""
    typical = np.array([typical_entries(factor) for factor in model.factors])
    heights = model.weights * typical.prod(axis=0) / saturation
    proposal = []
    for factor, entries in zip(model.factors, typical, strict=True):
        saturated = factor / (1 + factor * (heights / entries))
        proposal.append(
            saturated * ((1 - _UNIFORM_SHARE) / saturated.sum(axis=0)) + _UNIFORM_SHARE / len(factor)
        )
    return proposal


def _systematic_sample(factor: Floats, size: int, rng: np.random.Generator) -> Indices:
    """Return (rank, size) indices, among which each occurs as often as its column expects, to within one."""
    length, rank = factor.shape
    ends = np.minimum((size * factor.T.cumsum(axis=1) + rng.random((rank, 1))).astype(np.int64), size)
    ends[:, -1] = size
    counts = np.diff(ends, prepend=0).ravel()
    return np.repeat(np.tile(np.arange(length, dtype=np.int32), rank), counts).reshape(rank, size)
