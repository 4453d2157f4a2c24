"""The runner protocol: how pure functions of one block become sums over a whole tensor."""

import functools
import operator
from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator, MutableMapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Protocol, TypeAlias, TypeVar

import numpy as np

from swiftdask.native.arrays import Array, Floats, Indices
from swiftdask.runners.partitioned import Node, Partitioned, Ref
from swiftdask.tensor.base import Tensor
from swiftdask.tensor.blocks import BlockSource, FibreBlock
from swiftdask.tensor.shards import Sharded

Result = TypeVar("Result")
SweepSettings_contra = TypeVar("SweepSettings_contra", contravariant=True)

Rows: TypeAlias = tuple[Indices, ...]
"""Sorted distinct indices for every mode."""

# With fewer samples, the driver updates their rows in less time than the extra rounds would take.
_LEAST_SAMPLES = 2**15
_ENOUGH_PARTITIONS = 16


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


class BlockWork(Protocol[SweepSettings_contra]):
    """The work of a sweep on one block. It holds what stays the same in a fit, and travels once."""

    def rows(self, block: FibreBlock) -> Rows:
        """Return the factor rows that work on `block` reads and adds to: `block.rows`, or more."""

    def __call__(
        self,
        block: FibreBlock,
        rows: Rows,
        factors: Sequence[Floats],
        settings: SweepSettings_contra,
        state: Array | None,
        /,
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

    def add(self, rows: Rows | None, contribution: Contribution) -> None:
        """Merge a contribution whose sums belong to `rows`, or to all the rows."""
        for mode, sums in contribution.sums.items():
            if mode not in self.sums:
                self.sums[mode] = np.zeros((self.sizes[mode], sums.shape[1]))
            _add_rows(self.sums[mode], slice(None) if rows is None else _selector(rows[mode]), sums)
        self.totals = self.totals + contribution.totals
        if contribution.whole is not None:
            self.wholes.append(contribution.whole)


class Sweep(Protocol[SweepSettings_contra]):
    """One piece of work bound to its blocks, to be run again and again with new factors."""

    def __call__(self, factors: Sequence[Floats], settings: SweepSettings_contra) -> Gathered:
        """Run the work on every block, in one round. `settings` travels every round, so keep it small.

        If the samples' factor is `Partitioned`, so are its sums. No block may then run along the samples,
        and no `whole` comes back.
        """


class Runner(Protocol):
    """Runs pure functions on blocks, and reduces their results in a fixed order."""

    @property
    def threads(self) -> int:
        """How many functions run at once."""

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

    def stream(self, function: Callable[[Any], Result], sources: Sequence[Any]) -> Iterator[Result]:
        """Yield ``function(source.load())`` for each source in order, with only a few results in memory."""

    def partition(self, tensor: Tensor, rows: Array | Sharded) -> Any:
        """Return `rows`, one for each sample, `Partitioned` as the tensor is. If it is small, as an array."""

    def sweep(
        self, work: BlockWork[SweepSettings_contra], blocks: Sequence[BlockSource]
    ) -> Sweep[SweepSettings_contra]:
        """Bind `work` to `blocks`. What the sweep holds is released with it, or with the runner."""


class BoundWork:
    """Work on numbered blocks, in the process that keeps their warm starts."""

    def __init__(
        self,
        work: BlockWork[Any],
        load: Callable[[int], FibreBlock],
        rows: MutableMapping[int, Rows],
        states: MutableMapping[int, Array],
    ) -> None:
        self._work, self._load, self._rows, self._states = work, load, rows, states

    def load(self, number: int) -> tuple[FibreBlock, Rows]:
        """Return a block, and the factor rows that the work on it touches."""
        block = self._load(number)
        rows = self._rows.get(number) or self._work.rows(block)
        if rows is not block.rows and number not in self._rows:
            self._rows[number] = rows
        return block, rows

    def __call__(
        self, factors: Sequence[Floats], place: Callable[[Rows], Rows], settings: Any, number: int
    ) -> tuple[Rows, Contribution]:
        """Work on a block. `place` gives the positions of its rows in `factors`, which are returned too."""
        block, rows = self.load(number)
        places = place(rows)
        contribution = self._work(block, rows, take_rows(factors, places), settings, self._states.get(number))
        if contribution.state is not None:
            self._states[number] = contribution.state
        return places, contribution

    def on_partition(
        self, numbers: Sequence[int], span: slice, own: Floats, others: Sequence[Floats], settings: Any
    ) -> tuple[Floats, list[tuple[Rows, Contribution]]]:
        """Work on a partition's blocks. Return the sums of its samples, and all else that each block adds."""
        gathered, rest = Gathered([len(own)]), []
        for number in numbers:
            places, found = self([own, *others], lambda r: (r[0] - span.start, *r[1:]), settings, number)
            sums = dict(found.sums)
            if 0 in sums:
                gathered.add(places, Contribution({0: sums.pop(0)}, found.totals))
            rest.append((places, replace(found, sums=sums, state=None, whole=None)))
        return gathered.sums[0] if gathered.sums else np.zeros(own.shape), rest


def partition_spans(tensor: Tensor) -> tuple[range, ...] | None:
    """Return each partition's samples, or None if their rows are better off with the driver.

    That depends on the tensor alone, so that the number of threads cannot change a result.
    """
    if len(tensor) < _LEAST_SAMPLES:
        return None
    spans = tuple(partition.samples for partition in tensor.partitions())
    # A partition is worked on by one thread, so a few that hold many blocks would leave the others idle.
    blocks = max(len(tensor.blocks(mode)) for mode in range(1, tensor.ndim))
    return spans if len(spans) > 1 and len(spans) >= min(blocks / 2, _ENOUGH_PARTITIONS) else None


def blocks_by_partition(blocks: Sequence[BlockSource], spans: Sequence[range]) -> dict[int, list[int]]:
    """Return the positions of the blocks of each partition, by its first sample."""
    starts = [span.start for span in spans]
    positions: dict[int, list[int]] = {start: [] for start in starts}
    for position, block in enumerate(blocks):
        span = spans[bisect_right(starts, block.span.start) - 1]
        if block.mode == 0 or block.span.stop > span.stop:
            raise ValueError("A block reaches past its partition. Give the samples' factor as an array.")
        positions[span.start].append(position)
    return positions


def sweep_partitions(bound: Node, own: Partitioned, others: Sequence[Floats], settings: Any) -> Gathered:
    """Run a sweep in which each partition's slice of `bound` is its `BoundWork.on_partition`."""
    swept = Node(operator.call, [bound, Ref(), own.node, others, settings], is_kept=False)
    sums: Any = Partitioned(own.partitioning, Node(operator.itemgetter(0), [swept]))
    merge = functools.partial(_merged, [0, *map(len, others)])
    rest = Node(operator.itemgetter(1), [swept], is_kept=False)
    try:
        gathered = merge(own.partitioning.fold(rest, merge, own.partitioning.spans))
    except BaseException:
        # The traceback would keep `sums` alive, and the next round would then repeat the sweep to make them.
        del sums
        raise
    gathered.sums[0] = sums
    return gathered


def _merged(sizes: Sequence[int], *parts: Gathered | Iterable[tuple[Rows, Contribution]]) -> Gathered:
    """Add up what workers have gathered, and contributions that are still by block, which is sparser."""
    total = Gathered(sizes)
    for number, part in enumerate(parts):
        if not isinstance(part, Gathered):
            for rows, contribution in part:
                total.add(rows, contribution)
        elif number == 0:
            total = part
        else:
            total.add(None, Contribution(part.sums, part.totals))
    return total


def _selector(rows: Indices) -> Indices | slice:
    """Return an index for sorted distinct rows: a slice, which copies nothing, if they have no gaps."""
    if len(rows) and (last := rows.item(-1)) - (first := rows.item(0)) == len(rows) - 1:
        return slice(first, last + 1)
    return rows


def take_rows(factors: Sequence[Floats], rows: Rows) -> list[Floats]:
    """Return the given rows of each factor."""
    return [_rows_of(factor, _selector(chosen)) for factor, chosen in zip(factors, rows, strict=True)]


def _rows_of(matrix: Floats, index: Indices | slice) -> Floats:
    # On rows of a few numbers, `take` is three times as fast as indexing.
    return matrix[index] if isinstance(index, slice) else matrix.take(index, axis=0)


def _add_rows(matrix: Floats, index: Indices | slice, added: Floats) -> None:
    rows = _rows_of(matrix, index)
    rows += added
    if not isinstance(index, slice):
        matrix[index] = rows
