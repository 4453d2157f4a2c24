"""A runner on a Dask client.

Each worker keeps some of the blocks, and a round is one task on each worker, which spreads its blocks over
its own threads. When the workers change, or anything is lost, the blocks are dealt out again and the round
is repeated. The samples' rows move with their partitions, and lost ones are computed again.
"""

import functools
import itertools
import logging
import operator
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import CancelledError
from typing import Any, Generic, Self, TypeVar

import dask.config
import numpy as np
import tenacity
from dask.utils import parse_bytes
from distributed import Client, KilledWorker

from swiftdask.cluster.cost_model import Machines, core_slowness
from swiftdask.cluster.dispatch import Dispatcher, WorkerCall
from swiftdask.cluster.errors import ClusterError, UnreadableError
from swiftdask.cluster.memory import array_bytes, driver_limit
from swiftdask.cluster.placement import block_work, place_blocks, place_partitions
from swiftdask.cluster.sessions import Sessions
from swiftdask.cluster.worker import Session, read
from swiftdask.native.arrays import Array
from swiftdask.runners.base import (
    BlockWork,
    Gathered,
    Result,
    Rows,
    Sweep,
    blocks_by_partition,
    partition_spans,
    sweep_partitions,
    take_rows,
)
from swiftdask.runners.partitioned import Node, Partitioned, Partitioning, ancestry, loaded, new_key
from swiftdask.tensor.base import Tensor
from swiftdask.tensor.blocks import BlockSource, FibreBlock
from swiftdask.tensor.shards import Sharded

logger = logging.getLogger(__name__)

SweepSettings = TypeVar("SweepSettings")

_MAX_ATTEMPTS = 6
_SECONDS_BETWEEN_ATTEMPTS = 0.1
_TASKS_PER_THREAD = 8


class DaskRunner:
    """Runs work on the workers of `client`, within a ``with`` block."""

    def __init__(self, client: Client) -> None:
        self._dispatcher = Dispatcher(client)
        self._sessions = Sessions(self._dispatcher)
        self._partitionings: dict[tuple[range, ...], Partitioning] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._sessions.close()
        while self._partitionings:
            self._partitionings.popitem()[1].close()

    @property
    def threads(self) -> int:
        return sum(self._dispatcher.await_workers().values())

    def machines(self) -> Machines:
        """Describe the cluster. A worker without a memory limit is taken to be on a machine like this one."""
        [slowness] = self.map(operator.call, [core_slowness])
        workers = self._dispatcher.await_workers()
        limit = min(limit or driver_limit() for limit in self._dispatcher.memory_limits.values())
        bandwidth = parse_bytes(dask.config.get("swiftdask.bandwidth", "1.25 GB"))
        return Machines(sum(workers.values()), len(workers), limit, bandwidth, slowness)

    def fold(
        self,
        function: Callable[[FibreBlock], Result],
        blocks: Sequence[BlockSource],
        combine: Callable[[Result, Result], Result],
    ) -> Result:
        def attempt(sessions: Sessions) -> Result:
            workers = place_blocks(blocks, sessions.workers)
            order, runs = _runs(workers, sessions.put_blocks(blocks, workers))
            folded = sessions.call(Session.fold, (function, combine), runs)
            in_order: Iterator[Result] = (folded[worker].pop(0) for worker in order)
            return functools.reduce(combine, in_order)

        return self.retrying(attempt)

    def map(self, function: Callable[[Any], Result], items: Sequence[Any]) -> list[Result]:
        return self.retrying(lambda sessions: self._map(function, items)) if len(items) else []

    def stream(self, function: Callable[[Any], Result], sources: Sequence[Any]) -> Iterator[Result]:
        def attempt(batch: Sequence[Any], sessions: Sessions) -> list[Result]:
            if sessions.workers_read_stores:
                return self._map(functools.partial(_on_loaded, function), batch)
            return self._map(function, [source.load() for source in batch])

        remaining = iter(sources)
        while batch := list(itertools.islice(remaining, 2 * self.threads)):
            yield from self.retrying(functools.partial(attempt, batch))

    def partition(self, tensor: Tensor, rows: Array | Sharded) -> Any:
        if (spans := partition_spans(tensor)) is None:
            return loaded(rows)
        if spans not in self._partitionings:
            blocks = (itertools.chain(*partition.blocks.values()) for partition in tensor.partitions())
            self._partitionings[spans] = _DaskPartitioning(
                self, spans, [sum(map(block_work, own)) + 1 for own in blocks]
            )
        return Partitioned(self._partitionings[spans], Node(source=rows))

    def sweep(self, work: BlockWork[SweepSettings], blocks: Sequence[BlockSource]) -> Sweep[SweepSettings]:
        return _DaskSweep(self, work, blocks)

    def retrying(self, attempt: Callable[[Sessions], Result]) -> Result:
        """Call `attempt` with sessions on the present workers, again if something is lost on the way."""
        retry = tenacity.Retrying(
            retry=tenacity.retry_if_exception_type((CancelledError, KilledWorker, OSError, UnreadableError)),
            stop=tenacity.stop_after_attempt(_MAX_ATTEMPTS),
            wait=tenacity.wait_exponential(_SECONDS_BETWEEN_ATTEMPTS),
            before_sleep=self._note_failure,
        )
        try:
            return retry(lambda: attempt(self._sessions.opened()))
        except tenacity.RetryError as error:
            raise ClusterError(
                f"A round on the cluster failed {_MAX_ATTEMPTS} times in a row, last with "
                f"{error.last_attempt.exception()!r}. See the workers' logs: if they ran out of memory, "
                "raise their limit or lower the rank."
            ) from None
        except Exception:
            # A client can close between any two calls, and Dask's errors for that vary.
            self._dispatcher.check_connection()
            raise

    def _note_failure(self, state: tenacity.RetryCallState) -> None:
        error = state.outcome and state.outcome.exception()
        if isinstance(error, UnreadableError):
            # If the store is damaged, reading it here raises the error that says so.
            logger.info("A worker cannot read a store, so its data are sent from here. It said: %s", error)
            self._sessions.workers_read_stores = False
        else:
            logger.warning("Repeating a round on the cluster, after %r", error)
        self._sessions.invalidate()

    def _map(self, function: Callable[[Any], Result], items: Sequence[Any]) -> list[Result]:
        workers = self._sessions.workers
        size = 1 + (len(items) - 1) // (_TASKS_PER_THREAD * sum(workers.values()))
        batches = ([items[start : start + size]] for start in range(0, len(items), size))
        calls = list(map(WorkerCall, itertools.cycle(workers), batches))
        futures = self._dispatcher.submit("map", _map_batch, [function], calls, is_pinned=False)
        return list(itertools.chain.from_iterable(self._dispatcher.gather(futures, ())))


class _DaskSweep(Generic[SweepSettings]):
    def __init__(
        self, runner: DaskRunner, work: BlockWork[SweepSettings], blocks: Sequence[BlockSource]
    ) -> None:
        self._runner, self._work, self._blocks = runner, work, blocks
        # Its blocks are placed in one way if the driver has the samples' rows, and in another if not.
        self._key, self._partitioned_key = new_key(), new_key()
        self._order: list[str] = []
        self._rows: dict[str, Rows] = {}

    def __call__(self, factors: Sequence[Any], settings: SweepSettings) -> Gathered:
        if isinstance(factors[0], Partitioned):
            bound = Node(source=self, is_kept=False, key=self._partitioned_key)
            return sweep_partitions(bound, factors[0], factors[1:], settings)
        sizes = [len(factor) for factor in factors]

        def attempt(sessions: Sessions) -> dict[str, Any]:
            if self._key not in sessions.sweeps:
                self._bind(sessions, sizes)
            own = {worker: take_rows(factors, rows) for worker, rows in self._rows.items()}
            return sessions.call(Session.sweep, (self._key, settings), own)

        gathered, wholes = Gathered(sizes), {}
        results = self._runner.retrying(attempt) if self._blocks else {}
        for worker in list(results):
            contribution, wholes[worker] = results.pop(worker)
            gathered.add(self._rows[worker], contribution)
        in_order = (wholes[worker].pop(0) for worker in self._order)
        gathered.wholes = [whole for whole in in_order if whole is not None]
        return gathered

    def bind_partitions(self, sessions: Sessions, owners: dict[range, str]) -> None:
        """Give the owner of each partition the work and its blocks, unless it has them."""
        if self._partitioned_key in sessions.sweeps:
            return
        positions = blocks_by_partition(self._blocks, list(owners))
        homes = {position: worker for span, worker in owners.items() for position in positions[span.start]}
        numbers = sessions.put_blocks(self._blocks, [homes[position] for position in sorted(homes)])
        own: dict[str, dict[int, list[int]]] = defaultdict(dict)
        for span, worker in owners.items():
            own[worker][span.start] = [numbers[position] for position in positions[span.start]]
        sessions.call(Session.bind, (self._partitioned_key, self._work, set(sessions.sweeps)), own)
        sessions.sweeps[self._partitioned_key] = self

    def _bind(self, sessions: Sessions, sizes: Sequence[int]) -> None:
        """Give each worker the work and its blocks, and learn which factor rows those touch."""
        self._order = place_blocks(self._blocks, sessions.workers)
        own: dict[str, dict[int, list[int]]] = defaultdict(lambda: {0: []})
        for worker, number in zip(self._order, sessions.put_blocks(self._blocks, self._order), strict=True):
            own[worker][0].append(number)
        sessions.call(Session.bind, (self._key, self._work, set(sessions.sweeps)), own)
        self._rows = sessions.call(Session.rows_touched, (self._key,), dict.fromkeys(own, sizes))
        sessions.sweeps[self._key] = self


class _DaskPartitioning(Partitioning):
    """Partitions that each belong to one worker, for as long as the workers' loads stay even."""

    def __init__(self, runner: DaskRunner, spans: Sequence[range], work: Sequence[float]) -> None:
        super().__init__(spans)
        self._runner, self._work, self._key = runner, work, new_key()
        self._owners: dict[range, str] = {}
        self._order: list[str] = []
        self._opening = -1
        self._lineage_bytes = 0

    def fold(self, target: Node, combine: Callable[[Any, Any], Any], spans: Sequence[range]) -> Any:
        kept, is_whole = self.kept_nodes(), len(spans) == len(self.spans)

        def attempt(sessions: Sessions) -> tuple[Any, int]:
            if self._opening != sessions.opening:
                self._place(sessions)
            program, sources = self.program(target, kept)
            # If this round fails, the next sends the whole lineage, and each partition uses what it needs.
            held, self.held = self.held, frozenset()
            self._supply(sessions, sources, spans)
            runs: Mapping[str, Any]
            if is_whole:  # Workers know their own partitions, so the message does not grow with the samples.
                order, runs = self._order, dict.fromkeys(self._order)
            else:
                order, runs = _runs([self._owners[span] for span in spans], spans)
            found = sessions.call(Session.run, (self._key, program, combine), runs)
            self.held = program.kept if is_whole else held
            self._lineage_bytes += array_bytes(list(program.calls.values()))
            result = functools.reduce(combine, (found[worker][0].pop(0) for worker in order))
            return result, sum(nbytes for _, nbytes in found.values())

        result, row_bytes = self._runner.retrying(attempt)
        if is_whole and self._lineage_bytes > row_bytes:
            self._shorten_lineage(kept, row_bytes)
        return result

    def _place(self, sessions: Sessions) -> None:
        """Divide the partitions among the present workers, and move the rows of those that change hands."""
        workers, before = sessions.workers, self._owners
        after = place_partitions(self._work, [before.get(span) for span in self.spans], workers)
        self._owners, self.held = dict(zip(self.spans, after, strict=True)), frozenset()
        if lost := sum(owner not in workers for owner in before.values()):
            logger.warning("Computing the rows of %d of %d partitions again.", lost, len(self.spans))
        moves = [(span, owner, self._owners[span]) for span, owner in before.items() if owner in workers]
        sessions.move_rows(self._key, [(span, old, new) for span, old, new in moves if old != new])
        self._order, runs = _runs(after, self.spans)
        sessions.call(Session.assign, (self._key,), {worker: runs.get(worker, []) for worker in workers})
        self._opening, self.batch = sessions.opening, 2 * len(workers)

    def _supply(self, sessions: Sessions, sources: Sequence[Node], spans: Sequence[range]) -> None:
        for node in sources:
            if isinstance(node.source, _DaskSweep):
                node.source.bind_partitions(sessions, self._owners)
        slices = (
            (self._owners[span], (node.key, span), node.source[span.start : span.stop])
            for node in sources
            if not isinstance(node.source, _DaskSweep)
            for span in spans
        )
        sessions.put(Session.put_supplies, slices)

    def _shorten_lineage(self, kept: Sequence[Node], row_bytes: int) -> None:
        """Fetch the rows if their lineage has outgrown them, as it does where another mode is long.

        That at most doubles the driver's traffic. A checkpoint cuts the lineage too, and then this is rare.
        """
        self._lineage_bytes = array_bytes([node.values for node in ancestry(kept)])
        if self._lineage_bytes > row_bytes:
            self._lineage_bytes = 0
            for node in kept:
                if node.function is not None:
                    node.cut(np.asarray(Partitioned(self, node)))


def _runs(workers: Sequence[str], items: Sequence[Any]) -> tuple[list[str], dict[str, list[list[Any]]]]:
    """Group consecutive items of one worker. Return the worker of each such run, and each worker's runs."""
    order, runs = [], defaultdict(list)
    for worker, run in itertools.groupby(zip(workers, items, strict=True), key=lambda placed: placed[0]):
        order.append(worker)
        runs[worker].append([item for _, item in run])
    return order, runs


def _map_batch(function: Callable[[Any], Result], items: Sequence[Any]) -> list[Result]:
    return [function(item) for item in items]


def _on_loaded(function: Callable[[Any], Result], source: Any) -> Result:
    return function(read(source))
