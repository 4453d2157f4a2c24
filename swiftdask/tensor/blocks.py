"""Blocks of whole nonzero fibres: the unit in which a tensor is stored, sent and worked on.

The blocks of every mode but the first are cut at the same samples, so that they group into partitions.
"""

from bisect import bisect_right
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple, Protocol

import numpy as np

from swiftdask.native.arrays import Array, Floats, Indices, Offsets
from swiftdask.tensor.ordering import lexical_order, renumber, run_starts

# Work is counted in entries of the kernel that are read. A fibre's products with the factors take about as
# long as this many of its nonzeros do.
_NONZEROS_PER_FIBRE = 24
# A longer mode is solved on this many pools by default, or on a graph, so its work grows no further.
_LONGEST_SOLVED = 1024
# A block takes about a millisecond or more, so that Python's overhead stays small.
_LEAST_BLOCK_WORK = 2**24
_LEAST_PARTITION_NONZEROS = 2**15
BLOCKS_A_MODE = 32
MOST_BLOCK_NONZEROS = 2**19


class BlockSource(Protocol):
    """A block that may not be in memory. One that is not is small when pickled."""

    @property
    def mode(self) -> int:
        """The mode along which the fibres run."""

    @property
    def n_fibres(self) -> int:
        """The number of fibres."""

    @property
    def nnz(self) -> int:
        """The number of nonzeros."""

    @property
    def span(self) -> range:
        """A range that holds all of the block's samples."""

    def load(self) -> "FibreBlock":
        """Return the block itself."""


@dataclass(frozen=True, eq=False)
class FibreBlock:
    """Whole nonzero fibres of one mode, in the lexical order of their keys.

    Positions are local: they point into `rows`, so that work on a block needs only those factor rows.

    Attributes
    ----------
    mode
        The mode along which the fibres run.
    rows
        For every mode, the sorted indices that the block touches.
    keys
        (fibres, modes - 1). Each fibre's position in the `rows` of the other modes.
    offsets
        (fibres + 1,). Fibre f holds the nonzeros from ``offsets[f]`` up to ``offsets[f + 1]``.
    positions
        (nonzeros,). Each nonzero's position in ``rows[mode]``, rising within a fibre.
    values
        (nonzeros,). Positive.
    """

    mode: int
    rows: tuple[Indices, ...]
    keys: Indices
    offsets: Offsets
    positions: Indices
    values: Floats

    @property
    def n_fibres(self) -> int:
        return len(self.keys)

    @property
    def nnz(self) -> int:
        return len(self.values)

    @property
    def span(self) -> range:
        samples = self.rows[0]
        return range(samples[0], samples[-1] + 1) if len(samples) else range(0)

    @property
    def other_modes(self) -> list[int]:
        """The modes that the columns of `keys` stand for."""
        return [mode for mode in range(len(self.rows)) if mode != self.mode]

    def load(self) -> "FibreBlock":
        return self

    def rows_with(self, own_rows: Indices) -> tuple[Indices, ...]:
        """Return `rows` with those of the fibres' own mode replaced."""
        return (*self.rows[: self.mode], own_rows, *self.rows[self.mode + 1 :])

    def local_column(self, mode: int) -> Indices:
        """Return each nonzero's position in ``rows[mode]``."""
        if mode == self.mode:
            return self.positions
        return np.repeat(self.keys[:, self.other_modes.index(mode)], np.diff(self.offsets))

    def column(self, mode: int) -> Indices:
        """Return each nonzero's index along `mode` in the whole tensor."""
        return self.rows[mode][self.local_column(mode)]

    def columns(self) -> Indices:
        """Return the (modes, nonzeros) indices of the nonzeros in the whole tensor."""
        return np.array([self.column(mode) for mode in range(len(self.rows))])


@dataclass(frozen=True, eq=False)
class Partition:
    """Consecutive samples, and by mode the blocks that hold all of their fibres and no others."""

    samples: range
    blocks: dict[int, list[BlockSource]]


def group_blocks(blocks: Mapping[int, Sequence[BlockSource]], n_samples: int) -> list[Partition]:
    """Cut the samples into ranges at every point that no block straddles. No block may be of mode 0."""
    starts, reached = [0], 0
    for start, stop in sorted((b.span.start, b.span.stop) for some in blocks.values() for b in some):
        if 0 < reached <= start:
            starts.append(start)
        reached = max(reached, stop)
    partitions = [
        Partition(range(*bounds), {mode: [] for mode in blocks}) for bounds in pairwise([*starts, n_samples])
    ]
    for mode, some in blocks.items():
        for block in some:
            partitions[bisect_right(starts, block.span.start) - 1].blocks[mode].append(block)
    return partitions


def fibre_work(size: int, n_fibres: int | Offsets, nnz: int | Offsets) -> int | Offsets:
    """Estimate the work of a pass over fibres of length `size`, in arbitrary units."""
    return min(size, _LONGEST_SOLVED) * (_NONZEROS_PER_FIBRE * n_fibres + nnz)


def cut_blocks(
    columns: Sequence[Indices],
    values: Floats,
    mode: int,
    size: int,
    *,
    most_blocks: int = BLOCKS_A_MODE,
    divisions: Array | None = None,
) -> list[FibreBlock]:
    """Cut entries into blocks of about equal work. The cuts depend on the data alone.

    Parameters
    ----------
    columns, values
        Each mode's indices, and the values: distinct entries in lexical order.
    mode, size
        The mode along which the fibres run, and its length.
    most_blocks
        How many blocks to cut for the sake of parallelism. More are cut where they would otherwise hold
        far over `MOST_BLOCK_NONZEROS`.
    divisions
        The samples at which to cut, unless `mode` is 0. By default they share out the entries evenly, and
        so are the same for every mode.
    """
    if len(values) == 0:
        return []
    fibres = _sorted_fibres(columns, values, mode)
    bounds = [0, len(fibres.offsets) - 1]
    if mode > 0:
        samples = _divisions(columns[0], most_blocks) if divisions is None else divisions
        entries = np.searchsorted(columns[0], np.asarray(samples, columns[0].dtype))
        bounds += np.searchsorted(fibres.offsets, entries).tolist()
    cuts = _cuts(fibres.offsets, size, most_blocks, np.unique(bounds))
    return [_block(fibres, mode, first, last) for first, last in pairwise(cuts)]


def single_block(columns: Sequence[Indices], values: Floats, mode: int) -> FibreBlock:
    """Make one block of distinct entries in lexical order, however many or few there are."""
    fibres = _sorted_fibres(columns, values, mode)
    return _block(fibres, mode, 0, len(fibres.offsets) - 1)


class _Fibres(NamedTuple):
    key_columns: list[Indices]
    indices: Indices
    values: Floats
    offsets: Offsets


def _sorted_fibres(columns: Sequence[Indices], values: Floats, mode: int) -> _Fibres:
    key_columns = [column for other, column in enumerate(columns) if other != mode]
    order = slice(None) if mode == len(columns) - 1 else lexical_order(key_columns)
    key_columns = [column[order] for column in key_columns]
    offsets = np.append(run_starts(key_columns), len(values))
    return _Fibres(key_columns, columns[mode][order], values[order], offsets)


def _block(fibres: _Fibres, mode: int, first: int, last: int) -> FibreBlock:
    offsets = fibres.offsets[first : last + 1]
    entries = slice(offsets[0], offsets[-1])
    rows, keys = zip(*(renumber(column[offsets[:-1]]) for column in fibres.key_columns), strict=True)
    own_rows, positions = renumber(fibres.indices[entries])
    all_rows = (*rows[:mode], own_rows, *rows[mode:])
    values = fibres.values[entries]
    return FibreBlock(mode, all_rows, np.column_stack(keys), offsets - offsets[0], positions, values)


def _divisions(samples: Indices, most_blocks: int) -> Indices:
    """Return the samples at which partitions start, given each entry's sample in rising order."""
    nnz = len(samples)
    count = max(min(nnz // _LEAST_PARTITION_NONZEROS, most_blocks), -(-nnz // MOST_BLOCK_NONZEROS))
    return samples[np.arange(count) * nnz // count]


def _cuts(offsets: Offsets, size: int, most_blocks: int, bounds: Offsets) -> Offsets:
    """Return the fibres at which blocks start, and the number of fibres. They include `bounds`."""
    work = np.asarray(fibre_work(size, np.arange(len(offsets)), offsets))
    block_work = work[-1] / np.clip(work[-1] // _LEAST_BLOCK_WORK, 1, most_blocks)
    # A fibre's share of a block is the larger of its shares of a block's work and of a block's nonzeros.
    shares = np.maximum(np.diff(work) / block_work, np.diff(offsets) / MOST_BLOCK_NONZEROS)
    filled = np.append(0, np.cumsum(shares))
    ends = [np.linspace(a, b, max(round(b - a), 1) + 1)[1:-1] for a, b in pairwise(filled[bounds])]
    return np.union1d(bounds, np.searchsorted(filled[1:], np.concatenate(ends)))
