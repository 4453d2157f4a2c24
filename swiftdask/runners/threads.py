"""A runner on local threads. Its results are the same, bit for bit, on any number of them."""

import contextlib
import functools
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from dataclasses import dataclass
from typing import Any, Generic, Self, TypeVar

import joblib

from swiftdask.native.arrays import Array
from swiftdask.native.blas import single_threaded_blas
from swiftdask.runners.base import (
    BlockWork,
    BoundWork,
    Gathered,
    Result,
    Sweep,
    blocks_by_partition,
    partition_spans,
    sweep_partitions,
)
from swiftdask.runners.partitioned import Node, Partitioned, Partitioning, loaded
from swiftdask.tensor.base import Tensor
from swiftdask.tensor.blocks import BlockSource, FibreBlock
from swiftdask.tensor.shards import Sharded

SweepSettings = TypeVar("SweepSettings")

# Blocks from a store are kept in this many bytes, or this share of the memory limit if that is more. The rest
# are read again in each sweep.
_MIN_CACHE_BYTES, _CACHE_SHARE = 2e8, 0.2
_BYTES_PER_NONZERO = 32


class ThreadRunner:
    """Runs work on `n_jobs` threads, within a ``with`` block. -1 is every core, -2 all but one.

    `memory_limit` gives the bytes that the process may use. It is called only for a large store. If the work
    `uses_blas`, that library is loaded now and held to one thread.
    """

    def __init__(
        self, n_jobs: int | None = -1, memory_limit: Callable[[], int] = lambda: 0, *, uses_blas: bool = True
    ) -> None:
        self._uses_blas = uses_blas
        wanted = 1 if n_jobs is None else n_jobs
        self.threads = wanted if wanted > 0 else max(joblib.cpu_count() + 1 + wanted, 1)
        self._pool = ThreadPoolExecutor(self.threads, thread_name_prefix="swiftdask")
        self._resources = contextlib.ExitStack()
        self._kept: dict[BlockSource, FibreBlock] = {}
        self._kept_bytes, self._memory_limit = 0, functools.cache(memory_limit)
        self._partitionings: dict[tuple[range, ...], Partitioning] = {}

    def __enter__(self) -> Self:
        if self._uses_blas:
            self._resources.enter_context(single_threaded_blas())
        self._resources.callback(self._pool.shutdown, cancel_futures=True)
        return self

    def __exit__(self, *exception: object) -> None:
        self._resources.close()
        self._kept.clear()
        while self._partitionings:
            self._partitionings.popitem()[1].close()

    def fold(
        self,
        function: Callable[[FibreBlock], Result],
        blocks: Sequence[BlockSource],
        combine: Callable[[Result, Result], Result],
    ) -> Result:
        return functools.reduce(combine, self.in_order(lambda source: function(self.load(source)), blocks))

    def map(self, function: Callable[[Any], Result], items: Sequence[Any]) -> list[Result]:
        return list(self.in_order(function, items))

    def stream(self, function: Callable[[Any], Result], sources: Sequence[Any]) -> Iterator[Result]:
        return self.in_order(lambda source: function(source.load()), sources)

    def partition(self, tensor: Tensor, rows: Array | Sharded) -> Any:
        if (spans := partition_spans(tensor)) is None:
            return loaded(rows)
        return Partitioned(
            self._partitionings.setdefault(spans, _ThreadPartitioning(self, spans)), Node(source=rows)
        )

    def sweep(self, work: BlockWork[SweepSettings], blocks: Sequence[BlockSource]) -> Sweep[SweepSettings]:
        return _ThreadSweep(self, work, blocks)

    def load(self, source: BlockSource) -> FibreBlock:
        """Return a block, and keep it if memory allows."""
        if source in self._kept:
            return self._kept[source]
        block = source.load()
        if block is not source and self._has_memory():
            self._kept_bytes += _BYTES_PER_NONZERO * block.nnz
            self._kept[source] = block
        return block

    def _has_memory(self) -> bool:
        return self._kept_bytes < _MIN_CACHE_BYTES or self._kept_bytes < _CACHE_SHARE * self._memory_limit()

    def in_order(
        self, function: Callable[[Any], Result], items: Iterable[Any]
    ) -> Generator[Result, None, None]:
        """Yield results in order, starting only a few ahead so that few wait in memory."""
        if self.threads == 1:
            yield from map(function, items)
            return
        started: deque[Future[Result]] = deque()
        try:
            for item in items:
                started.append(self._pool.submit(function, item))
                if len(started) > 4 * self.threads:
                    yield _first_result(started)
            while started:
                yield _first_result(started)
        finally:
            # After an error or Ctrl-C, a function that still ran could change what the next round reads.
            wait([future for future in started if not future.cancel()])


def _first_result(started: deque[Future[Result]]) -> Result:
    result = started[0].result()
    started.popleft()
    return result


class _ThreadSweep(Generic[SweepSettings]):
    def __init__(
        self, runner: ThreadRunner, work: BlockWork[SweepSettings], blocks: Sequence[BlockSource]
    ) -> None:
        self._runner, self._blocks = runner, blocks
        self._work = BoundWork(work, lambda number: runner.load(blocks[number]), {}, {})

    def __call__(self, factors: Sequence[Any], settings: SweepSettings) -> Gathered:
        if isinstance(factors[0], Partitioned):
            bound = _ByPartition(self._work, blocks_by_partition(self._blocks, factors[0].partitioning.spans))
            return sweep_partitions(Node(source=bound, is_kept=False), factors[0], factors[1:], settings)
        gathered = Gathered([len(factor) for factor in factors])
        work_on = functools.partial(self._work, factors, tuple, settings)
        for rows, contribution in self._runner.in_order(work_on, range(len(self._blocks))):
            gathered.add(rows, contribution)
        return gathered


@dataclass(frozen=True)
class _ByPartition:
    work: BoundWork
    numbers: dict[int, list[int]]

    def __getitem__(self, span: slice) -> Callable[..., Any]:
        return functools.partial(self.work.on_partition, self.numbers[span.start])


class _ThreadPartitioning(Partitioning):
    def __init__(self, runner: ThreadRunner, spans: Sequence[range]) -> None:
        super().__init__(spans)
        self._runner, self.batch = runner, runner.threads
        self._rows: dict[range, dict[int, Any]] = {span: {} for span in spans}

    def fold(self, target: Node, combine: Callable[[Any, Any], Any], spans: Sequence[range]) -> Any:
        kept = self.kept_nodes()
        program, unread = self.program(target, kept)
        sources = {node.key: node.source for node in unread}

        def run(span: range) -> Any:
            own = slice(span.start, span.stop)
            return program.run(span, self._rows[span], lambda key: loaded(sources[key][own]))

        result = functools.reduce(combine, self._runner.in_order(run, spans))
        if len(spans) == len(self.spans):
            self.held = program.kept
            for node in kept:  # Threads lose nothing, so they need no lineage.
                node.cut(None)
        return result
