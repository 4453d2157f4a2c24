"""Tasks on chosen workers, and waiting for them in a way that notices when a worker has gone."""

import asyncio
import concurrent.futures
import itertools
import logging
import pickle
import time
import uuid
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, TypeAlias

import cloudpickle
import dask.config
from dask.base import annotate
from dask.task_spec import Task, TaskRef
from dask.typing import Key
from dask.utils import parse_timedelta
from distributed import Client, Future

from swiftdask.cluster.errors import ClusterError, LostError
from swiftdask.cluster.residents import Parcel, run

logger = logging.getLogger(__name__)

_Cargo: TypeAlias = tuple[Sequence[Any], Collection[str]]
"""Values, and the workers to which they may be sent."""

# Larger values are scattered: the client and the scheduler each keep their last thousand messages.
_MOST_INLINE_BYTES = 4096
_CHECK_SECONDS = 0.5


class Dispatcher:
    """Runs functions on the workers of a blocking client.

    Tasks are pinned strictly, for Dask would steal a loosely pinned one away from its blocks. A task that is
    pinned to a dead worker waits for ever, so every wait here also watches the workers.
    """

    def __init__(self, client: Client) -> None:
        if client.asynchronous:
            raise ValueError("client is asynchronous. Give a blocking one: Client(..., asynchronous=False).")
        if client.status != "running":
            raise ValueError(f"client is {client.status}. Connect a new one, or give None to use threads.")
        self._client = client
        self._token = uuid.uuid4().hex
        self._numbers = itertools.count()
        self._threads: dict[str, int] = {}
        self._checked = 0.0
        self._started: list[Future[Any]] = []

    def close(self) -> None:
        """Release the last tasks."""
        self._started = []

    def workers(self, *, fresh: bool = False) -> dict[str, int]:
        """Return each worker's number of threads, as of a moment ago. Wait for one, if there are none."""
        if fresh or time.monotonic() - self._checked > _CHECK_SECONDS:
            self._look()
        if not self._threads:
            self._await_workers()
        return self._threads

    def capacities(self) -> list[tuple[int, int | None]]:
        """Return each worker's number of threads and its memory limit. Wait for one, if there are none."""
        self.workers()
        if not (workers := self._client.scheduler_info(n_workers=-1)["workers"]):
            raise LostError("The last worker left the cluster.")
        return [(worker["nthreads"], worker["memory_limit"]) for worker in workers.values()]

    def submit(
        self, function: Callable[..., Any], shared: Sequence[Any], own: Mapping[str, Sequence[Any]]
    ) -> dict[str, Future[Any]]:
        """Start ``function(*shared, *own[worker])`` on each worker. What is shared is sent only once."""
        keys = {self._new_key(function): worker for worker in own}
        tasks = {key: (own[worker], [worker]) for key, worker in keys.items()}
        with annotate(workers=keys.get, allow_other_workers=False):
            return dict(zip(own, self._start(function, shared, tasks, own), strict=True))

    def submit_anywhere(
        self, function: Callable[..., Any], shared: Any, items: Sequence[Any]
    ) -> list[Future[Any]]:
        """Start ``function(shared, item)`` for each item, wherever Dask sees fit."""
        workers = self.workers()
        homes = itertools.cycle(workers)
        tasks = {self._new_key(function): ([item], [next(homes)]) for item in items}
        return self._start(function, [shared], tasks, workers)

    def gather(self, futures: Mapping[str, Future[Any]]) -> dict[str, Any]:
        """Return the result of each worker's task. Raise `LostError` if one of them goes."""
        return dict(zip(futures, self.results(list(futures.values()), futures), strict=True))

    def results(self, futures: list[Future[Any]], needed: Collection[str] = ()) -> list[Any]:
        """Return the results of tasks. Raise `LostError` if a `needed` worker goes, or if all do."""
        return list(self._watch(lambda: self._client.gather(futures, asynchronous=True), needed))

    def _new_key(self, function: Callable[..., Any]) -> Key:
        # The scheduler remembers every group of tasks, so a function's tasks and their inputs are one.
        name = function.__name__.strip("_").replace("_", "-")
        return f"swiftdask-{name}-{self._token}", next(self._numbers)

    def _start(
        self,
        function: Callable[..., Any],
        shared: Sequence[Any],
        tasks: Mapping[Key, _Cargo],
        workers: Collection[str],
    ) -> list[Future[Any]]:
        """Start tasks that call `function` with the shared values and then their own."""
        common, *own = self._ship([([function, *shared], workers), *tasks.values()], workers, function)
        graph = {key: _task(key, [*common, *given]) for key, given in zip(tasks, own, strict=True)}
        # The client sends messages in batches, 10 ms apart. So all the tasks are one message, and those of
        # the last round are released only now, where that message cannot hold this one up.
        self._started = self._client.get(graph, list(graph), sync=False)
        return list(self._started)

    def _ship(
        self, cargoes: Sequence[_Cargo], needed: Collection[str], function: Callable[..., Any]
    ) -> list[list[Any]]:
        """Return each value as a pickle if it is small, or else as a future on one of its workers."""
        shipped: list[list[Any]] = [[_pickle_if_small(value) for value in values] for values, _ in cargoes]

        async def scatter(cargo: int, place: int) -> None:
            values, workers = cargoes[cargo]
            parcels = {self._new_key(function): Parcel(values[place])}
            futures = await self._client.scatter(parcels, list(workers), timeout=5, asynchronous=True)
            [shipped[cargo][place]] = futures.values()

        large = [(c, p) for c, pickles in enumerate(shipped) for p, small in enumerate(pickles) if not small]
        if large:
            self._watch(lambda: asyncio.gather(*itertools.starmap(scatter, large)), needed)
        return shipped

    def _watch(self, start: Callable[[], Any], needed: Collection[str]) -> Any:
        """Run one of the client's coroutines on its event loop, and watch the workers until it ends."""

        async def call() -> Any:
            return await start()

        self._check_connection()
        pending = asyncio.run_coroutine_threadsafe(call(), self._client.loop.asyncio_loop)  # type: ignore[union-attr]
        try:
            while not concurrent.futures.wait([pending], _CHECK_SECONDS).done:
                self._require(needed)
            if pending.exception() is not None:  # Dask's errors for a worker that has just left vary.
                self._require(needed)
            return pending.result()
        finally:
            pending.cancel()

    def _require(self, needed: Collection[str]) -> None:
        self._look()
        if not self._threads or not self._threads.keys() >= set(needed):
            raise LostError("A worker left the cluster.")

    def _look(self) -> None:
        self._check_connection()
        try:
            threads = self._client.nthreads()
        except OSError as error:
            raise ClusterError(f"The Dask scheduler cannot be reached: {error}") from None
        self._threads = dict(sorted(threads.items(), key=lambda worker: (worker[1], worker[0])))
        self._checked = time.monotonic()

    def _check_connection(self) -> None:
        if self._client.status != "running":
            raise ClusterError("The Dask client was closed, or has lost its scheduler.")

    def _await_workers(self) -> None:
        patience = parse_timedelta(dask.config.get("swiftdask.worker-timeout", "10 minutes"))
        logger.warning("The cluster has no workers. Waiting up to %g seconds for one.", patience)
        deadline = time.monotonic() + patience
        demand = self._client.submit(int, pure=False)  # An adaptive cluster grows only for a waiting task.
        while not self._threads:
            if time.monotonic() > deadline:
                raise ClusterError(
                    f"The cluster has had no workers for {patience:g} seconds. Start some, or allow more "
                    "time with the Dask setting swiftdask.worker-timeout."
                )
            time.sleep(_CHECK_SECONDS / 5)
            self._look()
        demand.release()


def _pickle_if_small(value: Any) -> bytes | None:
    buffers: list[pickle.PickleBuffer] = []  # Arrays are measured without being copied.
    outline = cloudpickle.dumps(value, protocol=5, buffer_callback=buffers.append)
    if len(outline) + sum(memoryview(buffer).nbytes for buffer in buffers) > _MOST_INLINE_BYTES:
        return None
    pickled: bytes = cloudpickle.dumps(value, protocol=5) if buffers else outline
    return pickled


def _task(key: Key, arguments: Sequence[Any]) -> Task:
    return Task(
        key, run, *(TaskRef(given.key) if isinstance(given, Future) else given for given in arguments)
    )
