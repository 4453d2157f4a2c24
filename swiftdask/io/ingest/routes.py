"""Ranges of fibres that hold about equally many entries, chosen from a sample of the runs."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from swiftdask.io.ingest.runs import Run, as_block, as_entries
from swiftdask.native.arrays import Indices, Offsets
from swiftdask.tensor.blocks import FibreBlock
from swiftdask.tensor.ordering import lexical_order


@dataclass(frozen=True, eq=False)
class Route:
    """Ranges that hold whole fibres of each of `modes`. They divide the lexical order of the other modes.

    Attributes
    ----------
    splitters
        The key with which each range but the first starts.
    """

    shape: tuple[int, ...]
    modes: tuple[int, ...]
    splitters: Offsets

    @classmethod
    def through(cls, shape: tuple[int, ...], modes: Iterable[int], sample: Indices, ranges: int) -> "Route":
        """Cut up to so many ranges, each with about as much of the sample."""
        modes = tuple(modes)
        keys = np.sort(_keys(shape, modes, sample))
        splitters = np.unique(keys[np.arange(1, ranges) * len(keys) // ranges])
        return cls(shape, modes, splitters[splitters > keys[0]])

    def __len__(self) -> int:
        return len(self.splitters) + 1

    def split(self, run: FibreBlock) -> dict[int, FibreBlock]:
        """Return the piece of a run that falls in each range, if any does."""
        columns, values = as_entries(run)
        ranges = np.searchsorted(self.splitters, _keys(self.shape, self.modes, columns), "right")
        order, ends = lexical_order([ranges.astype(np.int32)]), np.cumsum(np.bincount(ranges))
        return {
            number: as_block(columns.take(order[start:stop], axis=1), values[order[start:stop]])
            for number, (start, stop) in enumerate(pairwise([0, *ends]))
            if stop > start
        }


def _keys(shape: Sequence[int], modes: Sequence[int], columns: Indices) -> Offsets:
    """Return a number that rises with as many of the other modes' indices as fit in it: two at least."""
    keys, cells = np.zeros(columns.shape[1], np.int64), 1
    for mode in (mode for mode in range(len(shape)) if mode not in modes):
        cells *= shape[mode]
        if cells >= 2**63:
            break
        keys *= shape[mode]
        keys += columns[mode]
    return keys


def choose_routes(runs: Sequence[Run], rows: int) -> list[Route]:
    """Return routes for all the modes, with ranges of about `rows` entries."""
    shape, sample = runs[0].block.shape, np.concatenate([run.sample for run in runs], axis=1)
    ranges = math.ceil(sum(run.block.nnz for run in runs) / rows)
    modes = range(len(shape))
    if ranges == 1:
        return [Route.through(shape, modes, sample, 1)]
    # Ranges of whole samples serve every mode but the first, unless one sample would overfill its range.
    heaviest = np.unique(sample[0], return_counts=True)[1].max() / sample.shape[1]
    groups = [modes[:1], modes[1:]] if heaviest * ranges <= 0.5 else [[mode] for mode in modes]
    return [Route.through(shape, group, sample, ranges) for group in groups]
