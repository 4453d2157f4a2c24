"""The runner protocol: how pure functions of one block become sums over a whole tensor."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol, TypeAlias, TypeVar

import numpy as np

from swiftdask.native.arrays import Array, Floats, Indices
from swiftdask.tensor.blocks import BlockSource, FibreBlock

Result = TypeVar("Result")
Settings_contra = TypeVar("Settings_contra", contravariant=True)

Rows: TypeAlias = tuple[Indices, ...]
"""Sorted distinct indices for every mode."""


@dataclass(frozen=True)
class Contribution:
    """What one block adds to a sweep.

    Attributes
    ----------
    sums
        By mode, a matrix with one row for each of the block's rows. Modes may be left out.
    totals
        Numbers that are added up over all blocks.
    state
        What the block's next sweep starts from. It stays where the block is, and may be lost.
    whole
        A result that the driver receives as it is, not added up.
    """

    sums: dict[int, Floats]
    totals: Floats
    state: Array | None = None
    whole: Array | None = None


class BlockWork(Protocol[Settings_contra]):
    """The work of a sweep on one block. It holds what stays the same in a fit, and travels once."""

    def rows(self, block: FibreBlock) -> Rows:
        """Return the factor rows that work on `block` reads and adds to: `block.rows`, or more."""

    def __call__(
        self,
        block: FibreBlock,
        rows: Rows,
        factors: Sequence[Floats],
        settings: Settings_contra,
        state: Array | None,
    ) -> Contribution:
        """Do the work, given just those rows of each factor. No argument may be written to."""


@dataclass
class Gathered:
    """The contributions of many blocks, merged by mode and row.

    Attributes
    ----------
    sizes
        The number of rows of each mode.
    sums, totals
        The contributions' sums, with a row for every index, and their totals.
    wholes
        Their `whole` results, in the order of the blocks.
    """

    sizes: Sequence[int]
    sums: dict[int, Floats] = field(default_factory=dict)
    totals: Floats = field(default_factory=lambda: np.zeros(()))
    wholes: list[Array] = field(default_factory=list)

    def add(self, rows: Rows, contribution: Contribution) -> None:
        """Merge a contribution whose sums belong to `rows`."""
        for mode, sums in contribution.sums.items():
            if mode not in self.sums:
                self.sums[mode] = np.zeros((self.sizes[mode], sums.shape[1]))
            self.sums[mode][selector(rows[mode])] += sums
        self.totals = self.totals + contribution.totals
        if contribution.whole is not None:
            self.wholes.append(contribution.whole)


class Sweep(Protocol[Settings_contra]):
    """One piece of work bound to its blocks, to be run again and again with new factors."""

    def __call__(self, factors: Sequence[Floats], settings: Settings_contra) -> Gathered:
        """Run the work on every block, in one round. `settings` travels every round, so keep it small."""


class Runner(Protocol):
    """Runs pure functions on blocks, and reduces their results in a fixed order."""

    def fold(
        self,
        function: Callable[[FibreBlock], Result],
        blocks: Sequence[BlockSource],
        combine: Callable[[Result, Result], Result],
    ) -> Result:
        """Apply `function` to one or more blocks and combine the results in order.

        `combine` must be associative, as part of it runs where the blocks are. It may reuse its first
        argument.
        """

    def map(self, function: Callable[[Any], Result], items: Sequence[Any]) -> list[Result]:
        """Apply `function` to items that are not blocks, in parallel. The function travels once."""

    def sweep(
        self, work: BlockWork[Settings_contra], blocks: Sequence[BlockSource]
    ) -> Sweep[Settings_contra]:
        """Bind `work` to `blocks`. What the sweep holds is released with it, or with the runner."""


def selector(rows: Indices) -> Indices | slice:
    """Return an index for sorted distinct rows: a slice, which copies nothing, if they have no gaps."""
    if len(rows) and rows[-1] - rows[0] == len(rows) - 1:
        return slice(rows[0], rows[-1] + 1)
    return rows


def take_rows(factors: Sequence[Floats], rows: Rows) -> list[Floats]:
    """Return the given rows of each factor."""
    return [factor[selector(chosen)] for factor, chosen in zip(factors, rows, strict=True)]
