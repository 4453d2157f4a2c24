"""Blocks of whole nonzero fibres: the unit in which a tensor is stored, sent and worked on."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple, Protocol

import numpy as np

from swiftdask.native.arrays import Floats, Indices, Offsets
from swiftdask.tensor.ordering import lexical_order, renumber, run_starts

# Work is counted in kernel entries read. The products with the factors cost a fibre about as much as
# this many nonzeros do, and a mode longer than the cap is solved on a neighbour graph.
_FIBRE_WORK = 24
_LENGTH_CAP = 4096
# A block is worth about a millisecond or more, so that Python's share of it stays small.
_LEAST_BLOCK_WORK = 2**24
_BLOCKS_A_MODE = 32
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


def fibre_work(size: int, n_fibres: int | Offsets, nnz: int | Offsets) -> int | Offsets:
    """Estimate the work of a pass over fibres of length `size`, in arbitrary units."""
    return min(size, _LENGTH_CAP) * (_FIBRE_WORK * n_fibres + nnz)


def cut_blocks(
    columns: Sequence[Indices], values: Floats, mode: int, size: int, *, most_blocks: int = _BLOCKS_A_MODE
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
    """
    if len(values) == 0:
        return []
    fibres = _sorted_fibres(columns, values, mode)
    return [
        _block(fibres, mode, first, last)
        for first, last in pairwise(_cuts(fibres.offsets, size, most_blocks))
    ]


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
    return FibreBlock(
        mode, all_rows, np.column_stack(keys), offsets - offsets[0], positions, fibres.values[entries]
    )


def _cuts(offsets: Offsets, size: int, most_blocks: int) -> Offsets:
    """Return the fibres at which blocks start, and the number of fibres."""
    work = np.asarray(fibre_work(size, np.arange(len(offsets)), offsets))
    block_work = work[-1] / np.clip(work[-1] // _LEAST_BLOCK_WORK, 1, most_blocks)
    # A fibre fills a block by its work or by its nonzeros, whichever is the larger share of one.
    filled = np.cumsum(np.maximum(np.diff(work) / block_work, np.diff(offsets) / MOST_BLOCK_NONZEROS))
    ends = np.linspace(0, filled[-1], max(round(filled[-1]), 1) + 1)[1:-1]
    return np.unique([0, *np.searchsorted(filled, ends), len(filled)])
