"""A runner on a Dask client.

Each worker keeps a share of the blocks, and a round is one task on each worker, which spreads its blocks over
its own threads. When the workers change, or anything is lost, the blocks are dealt out again and the round
is repeated. Only warm starts are lost by that.
"""

import functools
import itertools
import logging
import time
import uuid
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import CancelledError
from typing import Any, Generic, Self, TypeVar

from distributed import Client, Future, KilledWorker

from swiftdask.cluster.dispatch import Dispatcher
from swiftdask.cluster.errors import ClusterError, UnreadableError
from swiftdask.cluster.placement import place_blocks
from swiftdask.cluster.shelf import fold_runs, open_share, open_shelf, stock_shelf, sweep_share
from swiftdask.native.arrays import Floats
from swiftdask.runners.base import BlockWork, Gathered, Result, Rows, Sweep, take_rows
from swiftdask.tensor.blocks import BlockSource, FibreBlock

logger = logging.getLogger(__name__)

Settings = TypeVar("Settings")

_MOST_ATTEMPTS = 6
_SECONDS_BETWEEN_ATTEMPTS = 0.1
# Blocks that the caller has to send go in batches of about this many nonzeros, so that it holds few.
_BATCH_NONZEROS = 2**21
_MAP_TASKS_A_THREAD = 8


class DaskRunner:
    """Runs work on the workers of `client`, within a ``with`` block."""

    def __init__(self, client: Client) -> None:
        self._dispatcher = Dispatcher(client)
        self._shelves: _Shelves | None = None
        self._workers_read_stores = True

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._clear_shelves()

    def fold(
        self,
        function: Callable[[FibreBlock], Result],
        blocks: Sequence[BlockSource],
        combine: Callable[[Result, Result], Result],
    ) -> Result:
        def attempt(shelves: _Shelves) -> Result:
            order, runs = [], defaultdict(list)
            for worker, run in itertools.groupby(shelves.stock(blocks), key=lambda placed: placed[0]):
                order.append(worker)
                runs[worker].append([number for _, number in run])
            own = {worker: (shelves.names[worker], runs[worker]) for worker in runs}
            folded = self._dispatcher.gather(self._dispatcher.submit(fold_runs, (function, combine), own))
            parts: list[Result] = [folded[worker].pop(0) for worker in order]
            return functools.reduce(combine, parts)

        return self.on_shelves(attempt)

    def map(self, function: Callable[[Any], Result], items: Sequence[Any]) -> list[Result]:
        def attempt() -> list[Result]:
            size = 1 + (len(items) - 1) // (_MAP_TASKS_A_THREAD * sum(self._dispatcher.workers().values()))
            batches = [items[start : start + size] for start in range(0, len(items), size)]
            futures = self._dispatcher.submit_anywhere(_map_batch, function, batches)
            return list(itertools.chain.from_iterable(self._dispatcher.results(futures)))

        return self._persist(attempt) if len(items) else []

    def sweep(self, work: BlockWork[Settings], blocks: Sequence[BlockSource]) -> Sweep[Settings]:
        return _DaskSweep(self, work, blocks)

    def capacities(self) -> list[tuple[int, int | None]]:
        """Return each worker's number of threads and its memory limit, if it has one."""
        return self._persist(self._dispatcher.capacities)

    def on_shelves(self, attempt: Callable[["_Shelves"], Result]) -> Result:
        """Call `attempt` with shelves on the present workers, again if something is lost on the way."""

        def with_shelves() -> Result:
            workers = self._dispatcher.workers()
            if self._shelves is None or self._shelves.workers != workers:
                self._clear_shelves()
                self._shelves = _Shelves(self._dispatcher, workers, self._workers_read_stores)
            return attempt(self._shelves)

        return self._persist(with_shelves)

    def _persist(self, attempt: Callable[[], Result]) -> Result:
        for number in range(_MOST_ATTEMPTS):
            try:
                return attempt()
            except UnreadableError as error:
                # If the store is damaged, reading it here raises the error that says so.
                logger.info("A worker cannot read its blocks, so they are sent from here. It said: %s", error)
                self._workers_read_stores, failure = False, repr(error)
            except (CancelledError, KilledWorker, OSError) as error:
                logger.warning("Repeating a round on the cluster, after %r", error)
                failure = repr(error)
            self._clear_shelves()
            time.sleep(_SECONDS_BETWEEN_ATTEMPTS * 2**number)
            self._dispatcher.workers(fresh=True)
        raise ClusterError(
            f"A round on the cluster failed {_MOST_ATTEMPTS} times in a row, last with {failure}. "
            "See the workers' logs: if they ran out of memory, raise their limit or lower the rank."
        )

    def _clear_shelves(self) -> None:
        if self._shelves is not None:
            self._shelves.release()
        self._shelves = None
        self._dispatcher.close()


class _Shelves:
    """The driver's record of one shelf on each of a fixed set of workers."""

    def __init__(self, dispatcher: Dispatcher, workers: dict[str, int], workers_read_stores: bool) -> None:
        self.dispatcher, self.workers = dispatcher, workers
        self.names = {worker: uuid.uuid4().hex for worker in workers}
        # The leases of every sweep's shares, which last until the sweep or the shelves go.
        self.shares: dict[str, dict[str, Future[Any]]] = {}
        self._workers_read_stores = workers_read_stores
        self._numbers: dict[BlockSource, int] = {}
        self._stocked: set[tuple[str, int]] = set()
        self._leases = dispatcher.submit(open_shelf, (), {w: (name,) for w, name in self.names.items()})
        dispatcher.gather(self._leases)

    def stock(self, blocks: Sequence[BlockSource]) -> list[tuple[str, int]]:
        """See that each block is on its worker's shelf, and return the worker and number of each."""
        numbers = [self._numbers.setdefault(block, len(self._numbers)) for block in blocks]
        placed = list(zip(place_blocks(blocks, self.workers), numbers, strict=True))
        missing = {place: b for place, b in zip(placed, blocks, strict=True) if place not in self._stocked}
        for batch in self._batches(missing):
            own = {worker: (self.names[worker], sources) for worker, sources in batch.items()}
            self.dispatcher.gather(self.dispatcher.submit(stock_shelf, (), own))
        self._stocked.update(missing)
        return placed

    def release(self) -> None:
        """Let the workers drop all that they hold."""
        for leases in (self._leases, *self.shares.values()):
            for lease in leases.values():
                lease.release()

    def _batches(
        self, blocks: Mapping[tuple[str, int], BlockSource]
    ) -> Iterator[dict[str, dict[int, BlockSource]]]:
        batch: dict[str, dict[int, BlockSource]] = defaultdict(dict)
        nonzeros = 0
        for (worker, number), source in blocks.items():
            sent = batch[worker][number] = source if self._workers_read_stores else source.load()
            nonzeros += sent.nnz if isinstance(sent, FibreBlock) else 0
            if nonzeros >= _BATCH_NONZEROS:
                yield batch
                batch, nonzeros = defaultdict(dict), 0
        if batch:
            yield batch


class _DaskSweep(Generic[Settings]):
    def __init__(self, runner: DaskRunner, work: BlockWork[Settings], blocks: Sequence[BlockSource]) -> None:
        self._runner, self._work, self._blocks = runner, work, blocks
        self._name = uuid.uuid4().hex
        self._shelves: _Shelves | None = None
        self._order: list[str] = []
        self._names: dict[str, str] = {}
        self._rows: dict[str, Rows] = {}

    def __call__(self, factors: Sequence[Floats], settings: Settings) -> Gathered:
        sizes = [len(factor) for factor in factors]

        def attempt(shelves: _Shelves) -> dict[str, Any]:
            if shelves is not self._shelves:
                self._bind(shelves, sizes)
            own = {w: (self._names[w], take_rows(factors, rows)) for w, rows in self._rows.items()}
            return shelves.dispatcher.gather(shelves.dispatcher.submit(sweep_share, (settings,), own))

        gathered, wholes = Gathered(sizes), {}
        results = self._runner.on_shelves(attempt) if self._blocks else {}
        for worker in list(results):
            contribution, wholes[worker] = results.pop(worker)
            gathered.add(self._rows[worker], contribution)
        in_order = (wholes[worker].pop(0) for worker in self._order)
        gathered.wholes = [whole for whole in in_order if whole is not None]
        return gathered

    def __del__(self) -> None:
        if self._shelves is not None:
            self._shelves.shares.pop(self._name, None)

    def _bind(self, shelves: _Shelves, sizes: Sequence[int]) -> None:
        """Give each worker the work and its blocks, and learn which factor rows those touch."""
        placed = shelves.stock(self._blocks)
        numbers = defaultdict(list)
        for worker, number in placed:
            numbers[worker].append(number)
        self._order = [worker for worker, _ in placed]
        self._names = {worker: uuid.uuid4().hex for worker in numbers}
        own = {worker: (name, shelves.names[worker], numbers[worker]) for worker, name in self._names.items()}
        leases = shelves.shares[self._name] = shelves.dispatcher.submit(open_share, (self._work, sizes), own)
        self._rows, self._shelves = shelves.dispatcher.gather(leases), shelves


def _map_batch(function: Callable[[Any], Result], items: Sequence[Any]) -> list[Result]:
    return [function(item) for item in items]
