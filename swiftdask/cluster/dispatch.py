"""Tasks on chosen workers, and waiting for them in a way that notices a worker that has gone or stalled."""

import asyncio
import concurrent.futures
import itertools
import logging
import pickle
import time
import uuid
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import cloudpickle
import dask.config
from dask.base import annotate
from dask.task_spec import Task, TaskRef
from dask.typing import Key
from dask.utils import parse_timedelta
from distributed import Client, Future

from swiftdask.cluster.errors import ClusterError, LostError
from swiftdask.native.blas import single_threaded_blas

logger = logging.getLogger(__name__)

# Larger values are scattered: the client and the scheduler each keep their last thousand messages.
_MAX_INLINE_BYTES = 4096
_CHECK_SECONDS = 0.5
# A worker is stalled after this long without progress. That is four heartbeats on the largest clusters, and
# far longer than Dask needs to spill a paused worker's data.
_STALL_SECONDS = 20.0


class WorkerCall(NamedTuple):
    """A task's worker and its own arguments. The result of call number `after` is appended to those."""

    worker: str
    args: Sequence[Any]
    after: int | None = None


class Dispatcher:
    """Runs functions on the workers of a blocking client.

    Tasks are pinned strictly, for Dask would steal a loosely pinned one away from its blocks. A task that is
    pinned to a dead, frozen or paused worker waits for ever, so every wait here also watches the workers.

    Attributes
    ----------
    memory_limits
        Each worker's limit, or None if it has none.
    """

    def __init__(self, client: Client) -> None:
        if client.asynchronous:
            raise ValueError("client is asynchronous. Give a blocking one: Client(..., asynchronous=False).")
        if client.status != "running":
            raise ValueError(f"client is {client.status}. Connect a new one, or give None to use threads.")
        self._client = client
        self._token = uuid.uuid4().hex
        self._numbers = itertools.count()
        self._patience = parse_timedelta(dask.config.get("swiftdask.worker-timeout", "10 minutes"))
        self._threads: dict[str, int] = {}
        self.memory_limits: dict[str, int | None] = {}
        # For each worker, its last heartbeat, and when it was last seen able to work.
        self._signs_of_life: dict[str, tuple[float, float]] = {}
        self._stalled: set[str] = set()
        self._checked = 0.0
        self._started: list[Future[Any]] = []

    def close(self) -> None:
        """Release the last tasks."""
        self._started = []

    def check_connection(self) -> None:
        """Raise `ClusterError` if the client can no longer run anything."""
        if self._client.status != "running":
            raise ClusterError("The Dask client was closed, or has lost its scheduler.")

    def workers(self, *, fresh: bool = False) -> dict[str, int]:
        """Return the number of threads of each worker that can work, as of a moment ago."""
        if fresh or time.monotonic() - self._checked > _CHECK_SECONDS:
            self._refresh_workers()
        return self._threads

    def await_workers(self) -> dict[str, int]:
        """Return `workers`, having waited for one if there are none."""
        if self.workers():
            return self._threads
        lack = "no workers but paused or silent ones" if self._stalled else "no workers"
        logger.warning("The cluster has %s. Waiting up to %g seconds for one.", lack, self._patience)
        deadline = time.monotonic() + self._patience
        waiting = self._client.submit(int, pure=False)  # An adaptive cluster grows only for a waiting task.
        while not self.workers(fresh=True):
            if time.monotonic() > deadline:
                raise ClusterError(
                    f"The cluster has had {lack} for {self._patience:g} seconds. Start some, or allow more "
                    "time with the Dask setting swiftdask.worker-timeout."
                )
            time.sleep(_CHECK_SECONDS / 5)
        waiting.release()
        return self._threads

    def submit(
        self,
        name: str,
        function: Callable[..., Any],
        shared: Sequence[Any],
        calls: Sequence[WorkerCall],
        *,
        is_pinned: bool = True,
    ) -> list[Future[Any]]:
        """Start ``function(*shared, *call.args)`` for each call that no other comes after.

        What is shared is sent only once. A call that is not pinned may run on any worker that can work.
        """
        workers = list(dict.fromkeys(call.worker for call in calls))
        sent = [([function, *shared], workers), *((call.args, [call.worker]) for call in calls)]
        common, *own = self._send(name, sent, workers)
        keys = [self._new_key(name) for _ in calls]
        graph, places = {}, {}
        # Unpinned tasks are restricted only to avoid a stalled worker, as Dask otherwise balances them
        # better.
        able = list(self._threads) if self._stalled else []
        for key, call, args in zip(keys, calls, own, strict=True):
            earlier = [] if call.after is None else [TaskRef(keys[call.after])]
            refs = [TaskRef(arg.key) if isinstance(arg, Future) else arg for arg in (*common, *args)]
            graph[key] = Task(key, _run, len(refs), *refs, *earlier)
            places[key] = [call.worker] if is_pinned else able
        inner = {call.after for call in calls}
        # The client sends its messages in batches, 10 ms apart. So all the tasks go in one message, and the
        # last round's are released only after it. Releasing them earlier would delay this round by a batch.
        with annotate(workers=places.get, allow_other_workers=not is_pinned):
            wanted = [key for number, key in enumerate(keys) if number not in inner]
            self._started = self._client.get(graph, wanted, sync=False)
        return list(self._started)

    def gather(self, futures: list[Future[Any]], needed: Collection[str]) -> list[Any]:
        """Return the results of tasks. Raise `LostError` if a `needed` worker goes, all do, or one stalls."""

        async def gathering() -> Any:
            # Dask logs a traceback if its gathering is cancelled, so that is ended by releasing the tasks.
            task = asyncio.ensure_future(self._client.gather(futures, asynchronous=True))
            task.add_done_callback(lambda ended: ended.cancelled() or ended.exception())
            return await asyncio.shield(task)

        try:
            return list(self._watch(gathering, needed))
        except BaseException:
            for future in futures:
                future.release()
            raise

    def _new_key(self, name: str) -> Key:
        # The scheduler never forgets a group of tasks, so all tasks of one name share a group with their
        # inputs.
        return f"swiftdask-{name.strip('_').replace('_', '-')}-{self._token}", next(self._numbers)

    def _send(
        self, name: str, sent: Sequence[tuple[Sequence[Any], list[str]]], needed: Collection[str]
    ) -> list[list[Any]]:
        """Return each value as a pickle if it is small, or else as a future on one of the workers with it."""
        packed: list[list[Any]] = [[_pickle_if_small(value) for value in values] for values, _ in sent]

        async def scatter(group: int, place: int) -> None:
            values, workers = sent[group]
            data = {self._new_key(name): _Opaque(values[place])}
            futures = await self._client.scatter(data, workers, timeout=self._patience, asynchronous=True)
            [packed[group][place]] = futures.values()

        large = [(g, p) for g, pickles in enumerate(packed) for p, small in enumerate(pickles) if not small]
        if large:
            self._watch(lambda: asyncio.gather(*itertools.starmap(scatter, large)), needed)
        return packed

    def _watch(self, start: Callable[[], Any], needed: Collection[str]) -> Any:
        """Run one of the client's coroutines, and watch the workers until it ends."""
        known = set(self._threads)
        pending = self._on_loop(start)
        try:
            while not concurrent.futures.wait([pending], _CHECK_SECONDS).done:
                self._require(needed, known)
            if pending.exception() is not None:  # Dask's errors for a worker that has just left vary.
                self._require(needed, known)
            return pending.result()
        finally:
            pending.cancel()

    def _on_loop(self, start: Callable[[], Any]) -> concurrent.futures.Future[Any]:
        async def call() -> Any:
            return await start()

        self.check_connection()
        return asyncio.run_coroutine_threadsafe(call(), self._client.loop.asyncio_loop)  # type: ignore[union-attr]

    def _require(self, needed: Collection[str], known: set[str]) -> None:
        self._refresh_workers()
        if not self._threads or not self._threads.keys() >= set(needed) or known & self._stalled:
            raise LostError("A worker left the cluster, or has stalled.")

    def _refresh_workers(self) -> None:
        asked = time.monotonic()
        workers = self._ask_scheduler()
        now = time.monotonic()
        if now - asked > _STALL_SECONDS / 4:  # A scheduler that was held up has missed the heartbeats.
            self._signs_of_life.clear()
        stalled = {address for address, worker in workers.items() if self._is_stalled(address, worker, now)}
        for address in stalled - self._stalled:
            is_paused = workers[address]["status"] == "paused"
            cause = "paused, as Dask does when its memory is 80% full," if is_paused else "silent"
            logger.warning("The worker %s has been %s for too long. Going on without it.", address, cause)
        able = {address: worker for address, worker in workers.items() if address not in stalled}
        threads = ((address, worker["nthreads"]) for address, worker in able.items())
        self._threads = dict(sorted(threads, key=lambda worker: worker[::-1]))
        self.memory_limits = {address: worker["memory_limit"] for address, worker in able.items()}
        self._stalled, self._checked = stalled, now

    def _is_stalled(self, address: str, worker: Mapping[str, Any], now: float) -> bool:
        """Go by changes in a worker's last heartbeat, for the scheduler's clock may differ from this one."""
        beat, since = self._signs_of_life.get(address, (worker["last_seen"], now))
        is_paused = worker["status"] == "paused"
        # A paused worker finishes the tasks that it has begun, and starts no others.
        is_busy = worker["metrics"].get("task_counts", {}).get("executing", 0) > 0
        if worker["last_seen"] != beat and (is_busy or not is_paused):
            since = now
        self._signs_of_life[address] = worker["last_seen"], since
        return now - since > (min(_STALL_SECONDS, self._patience) if is_paused else _STALL_SECONDS)

    def _ask_scheduler(self) -> dict[str, Any]:
        pending = self._on_loop(lambda: self._client.scheduler.identity(n_workers=-1))  # type: ignore[union-attr]
        began, has_warned = time.monotonic(), False
        try:
            while not concurrent.futures.wait([pending], _CHECK_SECONDS).done:
                self.check_connection()
                if (waited := time.monotonic() - began) > max(self._patience, _STALL_SECONDS / 4):
                    raise ClusterError(
                        f"The Dask scheduler has not answered for {waited:.0f} seconds. Restart it, or allow "
                        "more time with the Dask setting swiftdask.worker-timeout."
                    )
                if waited > _STALL_SECONDS / 2 and not has_warned:
                    has_warned = True
                    logger.warning("The Dask scheduler does not answer. Waiting up to %g s.", self._patience)
            workers: dict[str, Any] = pending.result()["workers"]
        except (OSError, concurrent.futures.CancelledError) as error:
            raise ClusterError(f"The Dask scheduler cannot be reached: {error}") from None
        finally:
            pending.cancel()
        return workers


@dataclass(frozen=True)
class _Opaque:
    """A value that Dask carries whole, without looking in it for keys or for futures."""

    content: Any


def _pickle_if_small(value: Any) -> bytes | None:
    buffers: list[pickle.PickleBuffer] = []  # Arrays are measured without being copied.
    outline = cloudpickle.dumps(value, protocol=5, buffer_callback=buffers.append)
    if len(outline) + sum(memoryview(buffer).nbytes for buffer in buffers) > _MAX_INLINE_BYTES:
        return None
    return cloudpickle.dumps(value, protocol=5) if buffers else outline


def _run(n_sent: int, *values: Any) -> Any:
    """Call the first value with the others, of which the first few were sent. Every task runs this."""
    function, *args = (v.content if isinstance(v, _Opaque) else pickle.loads(v) for v in values[:n_sent])
    with single_threaded_blas():
        return function(*args, *values[n_sent:])
