"""Chooses where work runs."""

import contextlib
import sys
from contextlib import AbstractContextManager
from typing import Any

from swiftdask.cluster.memory import driver_limit
from swiftdask.runners.base import Runner
from swiftdask.runners.threads import ThreadRunner


def open_runner(client: Any, n_jobs: int | None, *, uses_blas: bool = True) -> AbstractContextManager[Runner]:
    """Return a runner on `client`, else on the current Dask client, else on `n_jobs` threads.

    Inside a Dask task the work stays on threads, by default the task's own one: the task holds a thread of
    the cluster, and might wait for ever for work that needs it.
    """
    if client is not None and not is_client(client):
        raise ValueError(
            f"client must be a distributed.Client or None, not a {type(client).__name__}. "
            "Make one of a cluster or an address with distributed.Client(...)."
        )
    if _is_in_task():
        return ThreadRunner(max(n_jobs or 1, 1))
    if client is None:
        client = current_client()
    if client is None:
        return ThreadRunner(n_jobs, driver_limit, uses_blas=uses_blas)

    from swiftdask.cluster.runner import DaskRunner

    return DaskRunner(client)


def is_client(candidate: Any) -> bool:
    """Say whether `candidate` is a Dask client."""
    distributed = _imported_distributed()
    return distributed is not None and isinstance(candidate, distributed.Client)


def current_client() -> Any:
    """Return the current Dask client if there is one that blocking code can use, or else None."""
    if distributed := _imported_distributed():
        with contextlib.suppress(ValueError):
            client = distributed.Client.current()
            return None if client.asynchronous else client
    return None


def _is_in_task() -> bool:
    if distributed := _imported_distributed():
        with contextlib.suppress(ValueError):
            return distributed.get_worker() is not None
    return False


def _imported_distributed() -> Any:
    # Importing distributed is slow, and any process with a client or a worker has done so.
    return sys.modules.get("distributed")
