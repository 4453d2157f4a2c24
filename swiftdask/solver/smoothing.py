"""A prior for each sample's shares, from the labels that it holds.

The loss takes each nonzero as separate evidence. Where a slice pairs all of a few labels, its nonzeros
repeat the same few facts, and the least loss stakes the whole row on one or two components. The labels
themselves, each counted about once, are then the steadier guide.
"""

import operator
from typing import NamedTuple

import numpy as np

from swiftdask.native.arrays import Array, Floats, Indices
from swiftdask.runners.base import Runner
from swiftdask.tensor.base import Tensor
from swiftdask.tensor.blocks import FibreBlock


class RowPrior(NamedTuple):
    """For each sample, the shares towards which its row is drawn, and their part against its data's."""

    shares: Floats
    parts: Floats

    @classmethod
    def of(cls, rows: Floats, strength: float, tensor: Tensor, runner: Runner) -> "RowPrior":
        """Return the prior at the shares of `rows`, worth `strength` nonzeros. A row of zeros gives none."""
        nonzeros = np.zeros((len(rows), 1))
        for samples, counts in runner.fold(_nonzero_counts, tensor.blocks(tensor.ndim - 1), operator.iadd):
            nonzeros[samples, 0] += counts
        sums = rows.sum(axis=1, keepdims=True)
        return cls(rows / np.where(sums > 0, sums, 1), (sums > 0) * strength / (strength + nonzeros))

    def blended(self, sums: Floats) -> Floats:
        """Return a sweep's sums with the prior's part of each row's mass given to the prior's shares."""
        blended: Floats = sums + self.parts * (sums.sum(axis=1, keepdims=True) * self.shares - sums)
        return blended


def _nonzero_counts(block: FibreBlock) -> list[tuple[Indices, Array]]:
    return [(block.rows[0], np.bincount(block.keys[:, 0], np.diff(block.offsets)))]
