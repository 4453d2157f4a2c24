"""A worker's side of the runner: the blocks, warm starts and samples' rows that it holds between tasks.

Dask would copy and move these if they were a task's result. So they live outside Dask's data, in a
`Session`, and the task that opened it is its *lease*: when Dask forgets that task, because its future was
dropped or its client died, the session goes too.
"""

import asyncio
import contextlib
import functools
import itertools
import threading
import time
import weakref
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

import numpy as np
from dask.typing import Key
from distributed import get_worker, secede
from distributed.system import MEMORY_LIMIT

from swiftdask.cluster.errors import LostError, UnreadableError
from swiftdask.cluster.memory import (
    SENT_ROW_COPIES,
    Cache,
    MemoryPool,
    Priority,
    array_bytes,
    cache_limit,
    reuse_freed_memory,
)
from swiftdask.native.arrays import Array, Floats, Indices
from swiftdask.runners.base import BlockWork, BoundWork, Contribution, Gathered, Result, Rows
from swiftdask.runners.partitioned import Program
from swiftdask.runners.threads import ThreadRunner
from swiftdask.tensor.blocks import BlockSource, FibreBlock
from swiftdask.tensor.shards import Sharded

_LEASE_CHECK_SECONDS = 0.02

_sessions: dict[str, "Session"] = {}
_resources: weakref.WeakKeyDictionary[Any, tuple[MemoryPool, ThreadRunner]] = weakref.WeakKeyDictionary()
_resources_lock = threading.Lock()


class Session:
    """What one runner has given to one worker. Only the samples' rows outlast a change of workers."""

    def __init__(self, pool: MemoryPool, threads: ThreadRunner, earlier: "Session | None") -> None:
        self._pool, self._in_order = pool, threads.in_order
        self._blocks = _Blocks(pool)
        self._reserved: Cache[None, None] = Cache(pool, Priority.RESERVED)
        self._sweeps: dict[int, _WorkerSweep] = {}
        self._runs: dict[int, Sequence[Sequence[range]]] = {}
        self._supplies: Cache[tuple[int, range], Any] = Cache(pool, Priority.ROWS, spills=True)
        # A round that the driver has abandoned may still be running when the next one comes, so they share a
        # lock.
        self.lock: threading.Lock = earlier.lock if earlier else threading.Lock()
        self._rows: dict[tuple[int, range], Cache[int, Any]] = earlier._rows if earlier else {}

    def put_blocks(self, sources: Mapping[int, BlockSource]) -> None:
        """Take blocks by number, or the places from which to load them."""
        for number, source in sources.items():
            self._blocks.put(number, source)

    def put_supplies(self, supplies: Mapping[tuple[int, range], Any]) -> None:
        """Take the slices of sources that the next program reads, by key and partition."""
        self._supplies.update(supplies)

    def fold(
        self,
        function: Callable[[FibreBlock], Result],
        combine: Callable[[Result, Result], Result],
        runs: Sequence[Sequence[int]],
    ) -> list[Result]:
        """Fold each run of blocks into one result."""
        return self._fold_runs(lambda number: function(self._blocks.load(number)), combine, runs)

    def bind(
        self, key: int, work: BlockWork[Any], in_use: Collection[int], numbers: Mapping[int, list[int]]
    ) -> None:
        """Take a sweep's work, and its blocks by the first sample of their partition. Drop unused sweeps."""
        self._sweeps = {other: sweep for other, sweep in self._sweeps.items() if other in in_use}
        caches: list[Cache[int, Any]] = [Cache(self._pool, p) for p in (Priority.ROWS, Priority.WARM_STARTS)]
        self._sweeps[key] = _WorkerSweep(BoundWork(work, self._blocks.load, *caches), numbers)

    def rows_touched(self, key: int, sizes: Sequence[int]) -> Rows:
        """Return the rows of each factor that a sweep's blocks touch here. Only these will travel."""
        sweep, touched = self._sweeps[key], [np.zeros(size, dtype=bool) for size in sizes]
        for _, rows in self._in_order(sweep.work.load, sweep.numbers[0]):
            for marks, chosen in zip(touched, rows, strict=True):
                marks[chosen] = True
        sweep.places = [np.cumsum(marks, dtype=np.int32) - np.int32(1) for marks in touched]
        return tuple(np.flatnonzero(marks).astype(np.int32) for marks in touched)

    def sweep(
        self, key: int, settings: Any, factors: Sequence[Floats]
    ) -> tuple[Contribution, list[Array | None]]:
        """Sweep, given the rows that are touched. Return the sums for those rows, and each block's whole."""
        self._reserved.reserve(SENT_ROW_COPIES * array_bytes(factors))
        sweep, gathered, wholes = self._sweeps[key], Gathered([len(factor) for factor in factors]), []
        work_on = functools.partial(sweep.work, factors, sweep.place, settings)
        for places, contribution in self._in_order(work_on, sweep.numbers[0]):
            gathered.add(places, contribution)
            wholes.append(contribution.whole)
        return Contribution(gathered.sums, gathered.totals), wholes

    def run(
        self,
        partitioning: int,
        program: Program,
        combine: Callable[[Any, Any], Any],
        runs: Sequence[Sequence[range]] | None,
    ) -> tuple[list[Any], int]:
        """Run a program on some runs of partitions, or on all. Return their results, and the rows' bytes."""
        largest = max(array_bytes(args) for _, args in program.calls.values())
        self._reserved.reserve(SENT_ROW_COPIES * largest)

        def run_on(span: range) -> Any:
            return program.run(span, self._held(partitioning, span), functools.partial(self._supplied, span))

        results = self._fold_runs(run_on, combine, runs or self._runs[partitioning])
        for key in self._supplies:
            del self._supplies[key]
        return results, sum(rows.nbytes + rows.spilled_bytes for rows in self._rows.values())

    def take_rows(self, partitioning: int, span: range) -> dict[int, Any]:
        """Give up a partition's rows."""
        return dict(self._rows.pop((partitioning, span), {}))

    def put_rows(self, partitioning: int, span: range, rows: Mapping[int, Any]) -> None:
        """Take over a partition's rows."""
        self._held(partitioning, span).update(rows)

    def assign(self, partitioning: int, runs: Sequence[Sequence[range]]) -> None:
        """Take note of this worker's runs of partitions, and drop the rows of any others."""
        self._runs[partitioning], own = runs, set(itertools.chain(*runs))
        for key, span in list(self._rows):
            if key == partitioning and span not in own:
                del self._rows[key, span]

    def _fold_runs(
        self,
        function: Callable[[Any], Result],
        combine: Callable[[Result, Result], Result],
        runs: Sequence[Any],
    ) -> list[Result]:
        results = self._in_order(function, itertools.chain.from_iterable(runs))
        with contextlib.closing(results):
            return [functools.reduce(combine, itertools.islice(results, len(run))) for run in runs]

    def _held(self, partitioning: int, span: range) -> Cache[int, Any]:
        if (partitioning, span) not in self._rows:
            self._rows[partitioning, span] = Cache(self._pool, Priority.ROWS, spills=True)
        return self._rows[partitioning, span]

    def _supplied(self, span: range, key: int) -> Any:
        if sweep := self._sweeps.get(key):
            return functools.partial(sweep.work.on_partition, sweep.numbers[span.start])
        if (key, span) not in self._supplies:
            raise LostError("A worker has lost some of the samples' rows.")
        supply = self._supplies.pop((key, span))
        return read(supply) if isinstance(supply, Sharded) else supply


class _Blocks:
    """Blocks by number. One that does not stay in memory is read again, from its store or from a spill."""

    def __init__(self, pool: MemoryPool) -> None:
        self._sources: dict[int, BlockSource] = {}
        self._loaded: Cache[int, FibreBlock] = Cache(pool, Priority.BLOCKS)
        self._sent: Cache[int, FibreBlock] = Cache(pool, Priority.BLOCKS, spills=True)

    def put(self, number: int, source: BlockSource) -> None:
        if isinstance(source, FibreBlock):
            self._sent[number] = source
        else:
            self._sources[number] = source

    def load(self, number: int) -> FibreBlock:
        if number not in self._sources:
            return self._sent[number]
        if (block := self._loaded.get(number)) is None:
            block = self._loaded[number] = read(self._sources[number])
        return block


class _WorkerSweep:
    """A sweep's work, its blocks here, and the place of each factor row among those that are sent."""

    def __init__(self, work: BoundWork, numbers: Mapping[int, list[int]]) -> None:
        self.work, self.numbers = work, numbers
        self.places: list[Indices] = []

    def place(self, rows: Rows) -> Rows:
        return tuple(places[chosen] for places, chosen in zip(self.places, rows, strict=True))


def read(source: Any) -> Any:
    """Load a source, or raise `UnreadableError`."""
    try:
        return source.load()
    except (OSError, ValueError) as error:
        raise UnreadableError(str(error)) from None


def open_session(name: str) -> None:
    """Keep a new session under `name`, for as long as the calling task is known to this worker."""
    worker = get_worker()
    with _resources_lock:
        if worker not in _resources:
            limit = cache_limit(worker.memory_manager.memory_limit or MEMORY_LIMIT)
            _resources[worker] = (
                MemoryPool(limit, worker.local_directory),
                ThreadRunner(worker.state.nthreads),
            )
    session = _sessions[name] = Session(*_resources[worker], _sessions.get(name))
    worker.loop.add_callback(_watch, worker, worker.get_current_task(), name, session)


def hold_worker(name: str) -> None:
    """Run for as long as a session is open, without a thread of the worker's pool.

    An adaptive cluster retires workers that look idle, as they do between rounds, but never one that has a
    long-running task.
    """
    secede()
    opened = id(_sessions.get(name))
    while name in _sessions and id(_sessions.get(name)) == opened:
        time.sleep(_LEASE_CHECK_SECONDS)


def in_session(method: Callable[..., Result], shared: Sequence[Any], name: str, *own: Any) -> Result:
    """Call a method of the session with this name."""
    if (session := _sessions.get(name)) is None:
        raise LostError("A worker was restarted, and has lost what it was given.")
    with session.lock:
        return method(session, *shared, *own)


async def _watch(worker: Any, lease: Key, name: str, session: Session) -> None:
    """Keep the worker's freed memory in check while a session's lease lasts, and then drop the session."""
    limit = worker.memory_manager.memory_limit or MEMORY_LIMIT
    try:
        while lease in worker.state.tasks and worker.status.name not in ("closing", "closed"):
            reuse_freed_memory(worker.monitor.get_process_memory() / limit)
            await asyncio.sleep(_LEASE_CHECK_SECONDS)
    finally:
        if _sessions.get(name) is session:
            del _sessions[name]
