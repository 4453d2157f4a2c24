"""A runner on local threads. Its results are the same, bit for bit, on any number of them."""

import contextlib
import functools
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, Generic, Self, TypeVar

import joblib

from swiftdask.native.arrays import Array, Floats
from swiftdask.native.blas import single_threaded_blas
from swiftdask.runners.base import BlockWork, Contribution, Gathered, Result, Rows, Sweep, take_rows
from swiftdask.tensor.blocks import BlockSource, FibreBlock

Settings = TypeVar("Settings")

# Blocks from a store are kept in this many bytes, or this share of the memory limit if that is more. The rest
# are read again in each sweep.
_LEAST_ROOM, _KEPT_SHARE = 2e8, 0.2
_BYTES_A_NONZERO = 32


class ThreadRunner:
    """Runs work on `n_jobs` threads, within a ``with`` block. -1 is every core, -2 all but one.

    `memory_limit` gives the bytes that the process may use. It is called only for a large store.
    """

    def __init__(self, n_jobs: int | None = -1, memory_limit: Callable[[], int] = lambda: 0) -> None:
        wanted = 1 if n_jobs is None else n_jobs
        self.threads = wanted if wanted > 0 else max(joblib.cpu_count() + 1 + wanted, 1)
        self._pool = ThreadPoolExecutor(self.threads, thread_name_prefix="swiftdask")
        self._resources = contextlib.ExitStack()
        self._kept: dict[BlockSource, FibreBlock] = {}
        self._kept_bytes, self._memory_limit = 0, functools.cache(memory_limit)

    def __enter__(self) -> Self:
        self._resources.enter_context(single_threaded_blas())
        self._resources.callback(self._pool.shutdown, cancel_futures=True)
        return self

    def __exit__(self, *exception: object) -> None:
        self._resources.close()
        self._kept.clear()

    def fold(
        self,
        function: Callable[[FibreBlock], Result],
        blocks: Sequence[BlockSource],
        combine: Callable[[Result, Result], Result],
    ) -> Result:
        return functools.reduce(combine, self.in_order(lambda source: function(self.load(source)), blocks))

    def map(self, function: Callable[[Any], Result], items: Sequence[Any]) -> list[Result]:
        return list(self.in_order(function, items))

    def sweep(self, work: BlockWork[Settings], blocks: Sequence[BlockSource]) -> Sweep[Settings]:
        return _ThreadSweep(self, work, blocks)

    def load(self, source: BlockSource) -> FibreBlock:
        """Return a block, and keep it while there is room."""
        if source in self._kept:
            return self._kept[source]
        block = source.load()
        if block is not source and self._has_room():
            self._kept_bytes += _BYTES_A_NONZERO * block.nnz
            self._kept[source] = block
        return block

    def _has_room(self) -> bool:
        return self._kept_bytes < _LEAST_ROOM or self._kept_bytes < _KEPT_SHARE * self._memory_limit()

    def in_order(self, function: Callable[[Any], Result], items: Iterable[Any]) -> Iterator[Result]:
        """Yield results in order, starting only a few ahead so that few wait in memory."""
        if self.threads == 1:
            yield from map(function, items)
            return
        started: deque[Future[Result]] = deque()
        for item in items:
            started.append(self._pool.submit(function, item))
            if len(started) > 4 * self.threads:
                yield started.popleft().result()
        while started:
            yield started.popleft().result()


class _ThreadSweep(Generic[Settings]):
    def __init__(
        self, runner: ThreadRunner, work: BlockWork[Settings], blocks: Sequence[BlockSource]
    ) -> None:
        self._runner, self._work, self._blocks = runner, work, blocks
        self._rows: dict[int, Rows] = {}
        self._states: dict[int, Array | None] = {}

    def __call__(self, factors: Sequence[Floats], settings: Settings) -> Gathered:
        def work_on(number: int) -> Contribution:
            block = self._runner.load(self._blocks[number])
            if number not in self._rows:
                self._rows[number] = self._work.rows(block)
            rows = self._rows[number]
            return self._work(block, rows, take_rows(factors, rows), settings, self._states.get(number))

        gathered = Gathered([len(factor) for factor in factors])
        for number, contribution in enumerate(self._runner.in_order(work_on, range(len(self._blocks)))):
            gathered.add(self._rows[number], contribution)
            self._states[number] = contribution.state
        return gathered
