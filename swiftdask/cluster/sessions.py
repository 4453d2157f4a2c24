"""The driver's record of its session on each worker, and of what those have been given."""

import time
import uuid
import weakref
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from distributed import Future

from swiftdask.cluster.dispatch import Dispatcher, WorkerCall
from swiftdask.cluster.errors import ClusterError
from swiftdask.cluster.memory import array_bytes
from swiftdask.cluster.worker import Session, hold_worker, in_session, open_session
from swiftdask.tensor.blocks import BlockSource

# What the caller has to send goes in batches of about this size, so that it holds little.
_BATCH_BYTES = 2**25
_CLOSING_SECONDS = 0.5


class Sessions:
    """One runner's sessions. They are opened again whenever the workers change or a round has failed.

    Attributes
    ----------
    workers
        The number of threads of each worker that has a session.
    opening
        How many times they have been opened.
    sweeps
        The sweeps that are bound in them, and still in use, by key.
    workers_read_stores
        Whether the workers load stored data themselves. If they cannot, it is loaded here and sent.
    """

    def __init__(self, dispatcher: Dispatcher) -> None:
        self._dispatcher, self._token = dispatcher, uuid.uuid4().hex
        self.workers: dict[str, int] = {}
        self.opening, self.workers_read_stores = 0, True
        self.sweeps: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()
        self._leases: dict[str, list[Future[Any]]] = {}
        self._numbers: dict[BlockSource, int] = {}
        self._placed: set[tuple[str, int]] = set()
        self._is_closed = False

    def opened(self) -> "Sessions":
        """Return these sessions, open on the workers of the moment. Wait for one, if there are none."""
        if self._is_closed:
            raise ClusterError("The samples' rows were on the workers, and went when the fit ended.")
        present = self._dispatcher.workers(fresh=not self.workers)
        if not present or present != self.workers:
            self.invalidate()
            # Freeing a paused worker's memory is what lets it work again.
            self._release(self._leases.keys() - present.keys())
            self._open(self._dispatcher.await_workers())
        return self

    def invalidate(self) -> None:
        """Have the sessions opened again before they are next used."""
        self.workers = {}
        self._dispatcher.close()

    def close(self) -> None:
        """Let the workers drop all that they hold."""
        holds = [self._leases[worker].pop() for worker in self.workers]
        self.invalidate()
        self._release(list(self._leases))
        self._is_closed = True
        # Dask warns of every task that is still running when a cluster is closed, as it may be next.
        deadline = time.monotonic() + _CLOSING_SECONDS
        while not all(hold.done() for hold in holds) and time.monotonic() < deadline:
            time.sleep(_CLOSING_SECONDS / 100)
        for hold in holds:
            hold.release()

    def call(
        self, method: Callable[..., Any], shared: Sequence[Any], own: Mapping[str, Any]
    ) -> dict[str, Any]:
        """Return ``method(session, *shared, own[worker])`` from each of some workers, in one round."""
        calls = [WorkerCall(worker, [self._name(worker), value]) for worker, value in own.items()]
        futures = self._dispatcher.submit(method.__name__, in_session, [method, shared], calls)
        return dict(zip(own, self._dispatcher.gather(futures, own), strict=True))

    def put(self, method: Callable[..., Any], items: Iterable[tuple[str, Any, Any]]) -> None:
        """Give `method` on each worker its arrays or sources by key, given as (worker, key, value)."""
        batch: dict[str, dict[Any, Any]] = defaultdict(dict)
        nbytes = 0
        for worker, key, value in items:
            is_loaded_here = not self.workers_read_stores and hasattr(value, "load")
            sent = batch[worker][key] = value.load() if is_loaded_here else value
            if (nbytes := nbytes + array_bytes(sent)) >= _BATCH_BYTES:
                self.call(method, (), batch)
                batch, nbytes = defaultdict(dict), 0
        if batch:
            self.call(method, (), batch)

    def put_blocks(self, blocks: Sequence[BlockSource], workers: Sequence[str]) -> list[int]:
        """See that each block is on its worker, and return the number by which it goes there."""
        numbers = [self._numbers.setdefault(block, len(self._numbers)) for block in blocks]
        placed = zip(workers, numbers, blocks, strict=True)
        self.put(Session.put_blocks, (place for place in placed if place[:2] not in self._placed))
        self._placed.update(zip(workers, numbers, strict=True))
        return numbers

    def move_rows(self, partitioning: int, moves: Sequence[tuple[range, str, str]]) -> None:
        """Send partitions' rows straight from one worker to another, given as (samples, sender, receiver)."""
        calls: list[WorkerCall] = []
        for span, sender, receiver in moves:
            taking = len(calls)
            calls.append(WorkerCall(sender, [Session.take_rows, [partitioning], self._name(sender), span]))
            calls.append(
                WorkerCall(receiver, [Session.put_rows, [partitioning], self._name(receiver), span], taking)
            )
        if calls:
            futures = self._dispatcher.submit("move_rows", in_session, (), calls)
            self._dispatcher.gather(futures, {call.worker for call in calls})

    def _name(self, worker: str) -> str:
        return f"{self._token} {worker}"  # Workers may share a process.

    def _open(self, workers: dict[str, int]) -> None:
        calls = [WorkerCall(worker, [self._name(worker)]) for worker in workers]
        leases = self._dispatcher.submit("open_session", open_session, (), calls)
        # The earlier leases stay until the new sessions have taken over their rows.
        for worker, lease in zip(workers, leases, strict=True):
            self._leases.setdefault(worker, []).append(lease)
        self._dispatcher.gather(leases, workers)
        holds = self._dispatcher.submit("hold_worker", hold_worker, (), calls)
        self._leases = {worker: tasks for worker, *tasks in zip(workers, leases, holds, strict=True)}
        self.workers, self.opening = workers, self.opening + 1
        self.sweeps.clear()
        self._placed.clear()

    def _release(self, workers: Iterable[str]) -> None:
        for worker in workers:
            for lease in self._leases.pop(worker):
                lease.release()
