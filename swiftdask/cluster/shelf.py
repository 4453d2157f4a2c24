"""A worker's side of the runner: the blocks that it holds, and its share of each sweep."""

import functools
import tempfile
import threading
import weakref
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from distributed import get_worker
from distributed.system import MEMORY_LIMIT

from swiftdask.cluster.errors import LostError, UnreadableError
from swiftdask.cluster.memory import ROW_COPIES, Cache, Room, block_room, reuse_scratch_memory, state_room
from swiftdask.cluster.residents import resident, settle
from swiftdask.io.errors import StoreError
from swiftdask.native.arrays import Array, Floats
from swiftdask.runners.base import BlockWork, Contribution, Gathered, Result, Rows, take_rows
from swiftdask.runners.threads import ThreadRunner
from swiftdask.tensor.blocks import BlockSource, FibreBlock
from swiftdask.tensor.packing import pack_block, unpack_block


class _Resources:
    """The memory and threads of one worker, which all its jobs share."""

    def __init__(self, worker: Any) -> None:
        limit = worker.memory_manager.memory_limit or MEMORY_LIMIT
        self.block_room, self.state_room = Room(block_room(limit)), Room(state_room(limit))
        self.in_order = ThreadRunner(worker.state.nthreads).in_order
        self.scratch: str = worker.local_directory
        reuse_scratch_memory()


_resources: weakref.WeakKeyDictionary[Any, _Resources] = weakref.WeakKeyDictionary()
_resources_lock = threading.Lock()


@dataclass(frozen=True)
class _SpilledBlock:
    """A block that was sent to a worker which had no room for it."""

    path: Path
    mode: int
    ndim: int

    def load(self) -> FibreBlock:
        return unpack_block(memoryview(self.path.read_bytes()), self.mode, self.ndim)


class Shelf:
    """The blocks that one runner has given to one worker, by number: in memory, or else on a disk."""

    def __init__(self, resources: _Resources) -> None:
        self.resources = resources
        self._kept: Cache[FibreBlock] = Cache(resources.block_room)
        self._sources: dict[int, BlockSource | _SpilledBlock] = {}

    @functools.cached_property
    def _spill_folder(self) -> tempfile.TemporaryDirectory[str]:
        return tempfile.TemporaryDirectory(prefix="swiftdask-", dir=self.resources.scratch)

    def stock(self, number: int, source: BlockSource) -> None:
        """Take a block, or the place from which to load it."""
        if not isinstance(source, FibreBlock):
            self._sources[number] = source
        elif not self._keep(number, source):
            path = Path(self._spill_folder.name, str(number))
            path.write_bytes(pack_block(source))
            self._sources[number] = _SpilledBlock(path, source.mode, len(source.rows))

    def reserve(self, nbytes: int) -> None:
        """Make room for a round's factor rows. Blocks give way, for they are quick to read again."""
        for number, block in self._kept.reserve(nbytes).items():
            if number not in self._sources:
                self.stock(number, block)

    def load(self, number: int) -> FibreBlock:
        """Return a block, and keep it if there is room."""
        if (block := self._kept.get(number)) is not None:
            return block
        if number not in self._sources:
            raise LostError("A worker was restarted, and has lost its blocks.")
        try:
            block = self._sources[number].load()
        except (OSError, StoreError) as error:
            raise UnreadableError(str(error)) from None
        self._keep(number, block)
        return block

    def _keep(self, number: int, block: FibreBlock) -> bool:
        arrays: tuple[Array, ...] = (*block.rows, block.keys, block.offsets, block.positions, block.values)
        return self._kept.offer(number, block, sum(array.nbytes for array in arrays))


class Share:
    """One worker's blocks of a sweep, with their warm starts.

    Attributes
    ----------
    rows
        The rows of each factor that any of the blocks touches. Only these travel.
    """

    def __init__(self, shelf: Shelf, work: BlockWork[Any], numbers: list[int], sizes: Sequence[int]) -> None:
        self._shelf, self._work, self._numbers = shelf, work, numbers
        self._states: Cache[Array] = Cache(shelf.resources.state_room)
        self._wider_rows: Cache[Rows] = Cache(shelf.resources.block_room)
        touched = [np.zeros(size, dtype=bool) for size in sizes]
        for _, rows in shelf.resources.in_order(self._load, numbers):
            for marks, chosen in zip(touched, rows, strict=True):
                marks[chosen] = True
        self.rows: Rows = tuple(np.flatnonzero(marks).astype(np.int32) for marks in touched)
        self._places = [np.cumsum(marks, dtype=np.int32) - np.int32(1) for marks in touched]

    def __call__(self, factors: Sequence[Floats], settings: Any) -> tuple[Contribution, list[Array | None]]:
        """Sweep, given `rows` of each factor. Return the sums for those rows, and each block's whole."""

        def work_on(number: int) -> tuple[Rows, Contribution]:
            block, rows = self._load(number)
            places = tuple(place[chosen] for place, chosen in zip(self._places, rows, strict=True))
            state = self._states.get(number)
            contribution = self._work(block, rows, take_rows(factors, places), settings, state)
            if contribution.state is not None:
                self._states.offer(number, contribution.state, contribution.state.nbytes)
            return places, contribution

        self._shelf.reserve(ROW_COPIES * sum(factor.nbytes for factor in factors))
        gathered, wholes = Gathered([len(rows) for rows in self.rows]), []
        for places, contribution in self._shelf.resources.in_order(work_on, self._numbers):
            gathered.add(places, contribution)
            wholes.append(contribution.whole)
        return Contribution(gathered.sums, gathered.totals), wholes

    def _load(self, number: int) -> tuple[FibreBlock, Rows]:
        block = self._shelf.load(number)
        rows = self._wider_rows.get(number) or self._work.rows(block)
        if rows is not block.rows:
            self._wider_rows.offer(number, rows, sum(chosen.nbytes for chosen in rows))
        return block, rows


def open_shelf(name: str) -> None:
    """Settle an empty shelf on this worker."""
    worker = get_worker()
    with _resources_lock:
        if worker not in _resources:
            _resources[worker] = _Resources(worker)
    settle(name, Shelf(_resources[worker]))


def stock_shelf(name: str, sources: Mapping[int, BlockSource]) -> None:
    """Put blocks on a shelf."""
    for number, source in sources.items():
        resident(name).stock(number, source)


def fold_runs(
    function: Callable[[FibreBlock], Result],
    combine: Callable[[Result, Result], Result],
    shelf_name: str,
    runs: Sequence[Sequence[int]],
) -> list[Result]:
    """Fold each run of blocks into one result."""
    shelf: Shelf = resident(shelf_name)
    in_order = shelf.resources.in_order
    return [functools.reduce(combine, in_order(lambda n: function(shelf.load(n)), run)) for run in runs]


def open_share(
    work: BlockWork[Any], sizes: Sequence[int], name: str, shelf_name: str, numbers: list[int]
) -> Rows:
    """Settle a share of a sweep on this worker, and return the factor rows that it needs."""
    share = Share(resident(shelf_name), work, numbers, sizes)
    settle(name, share)
    return share.rows


def sweep_share(settings: Any, name: str, factors: Sequence[Floats]) -> Any:
    """Run one round of a share."""
    return resident(name)(factors, settings)
