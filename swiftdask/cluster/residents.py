"""Objects that stay on a worker from one task to the next. Everything here runs on workers.

Dask would spill, copy and move such an object if it were a task's result. So it lives outside Dask's data,
and the task that made it is its *lease*: when Dask forgets that task, because its future was dropped or its
client died, the object goes too.
"""

import asyncio
import pickle
from dataclasses import dataclass
from typing import Any, TypeAlias

from dask.typing import Key
from distributed import get_worker

from swiftdask.cluster.errors import LostError
from swiftdask.native.blas import single_threaded_blas

_LEASE_CHECK_SECONDS = 0.1

_residents: dict[str, Any] = {}


@dataclass(frozen=True)
class Parcel:
    """A value that Dask carries whole, without looking in it for keys or for futures."""

    content: Any


Shipped: TypeAlias = bytes | Parcel
"""A small value comes pickled within its task, and a large one is scattered."""


def unwrap(shipped: Shipped) -> Any:
    """Return the value that was shipped."""
    return shipped.content if isinstance(shipped, Parcel) else pickle.loads(shipped)


def run(*shipped: Shipped) -> Any:
    """Call the first value with the others. This is the function of every task."""
    function, *arguments = map(unwrap, shipped)
    with single_threaded_blas():
        return function(*arguments)


def settle(name: str, resident: Any) -> None:
    """Keep `resident` under `name`, for as long as the calling task is known to this worker."""
    worker = get_worker()
    _residents[name] = resident
    worker.loop.add_callback(_expire, worker, worker.get_current_task(), name)


def resident(name: str) -> Any:
    """Return what was settled under `name`."""
    try:
        return _residents[name]
    except KeyError:
        raise LostError("A worker was restarted, and has lost its share of the work.") from None


async def _expire(worker: Any, lease: Key, name: str) -> None:
    try:
        while lease in worker.state.tasks and worker.status.name != "closed":
            await asyncio.sleep(_LEASE_CHECK_SECONDS)
    finally:
        _residents.pop(name, None)
