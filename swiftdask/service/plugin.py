"""The scheduler's side of the service: a plugin that answers clients on the scheduler's own port."""

import asyncio
import os
import re
import socket
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import dask.config
import dask.utils
from distributed import Scheduler, SchedulerPlugin

from swiftdask.service.queue import JobQueue, Limits

NAME = "swiftdask"
"""The name of the plugin, of its handler, and of the metadata that shows it to be there."""


class Service(SchedulerPlugin):
    """Hosts a `JobQueue`, whose work it keeps off the event loop."""

    name = NAME

    def __init__(self) -> None:
        self._queue: JobQueue | None = None
        self._starting = asyncio.Lock()
        # The loop's own executor also resolves addresses, which a slow object store must not hold up.
        self._threads = ThreadPoolExecutor(thread_name_prefix="swiftdask-service")

    async def start(self, scheduler: Scheduler) -> None:
        """Open the queue, unless it is open."""
        async with self._starting:
            if self._queue is None:
                if scheduler.address.startswith("inproc://"):  # No other process can reach such an address.
                    await scheduler.listen("tcp://127.0.0.1:0", allow_offload=False)
                self._queue = await self._in_thread(_open_queue, scheduler)
            scheduler.handlers[NAME] = self._answer
            scheduler.set_metadata([NAME], True)

    async def before_close(self) -> None:
        """Stop the drivers before they can take the loss of the cluster for their jobs' failure."""
        queue, self._queue = self._queue, None
        if queue is not None:
            await self._in_thread(queue.close)
        self._threads.shutdown(wait=False)

    async def _answer(self, action: str, arguments: dict[str, Any]) -> dict[str, Any] | None:
        if (queue := self._queue) is None:
            return None
        actions: list[Callable[..., Any]] = [
            *(check_destination, store_digest),
            *(queue.begin_upload, queue.write_upload, queue.discard_upload, queue.submit),
            *(queue.describe, queue.describe_all, queue.read, queue.cancel, queue.retry, queue.delete),
        ]
        function = {known.__name__: known for known in actions}.get(action)
        if function is None:
            return {"refusal": f"The scheduler's swiftdask is too old to {action}. Upgrade it."}
        try:
            await self._in_thread(queue.check_lease)
            return {"value": await self._in_thread(lambda: function(**arguments))}
        except (ValueError, OSError) as error:
            return {"refusal": str(error)}

    async def _in_thread(self, function: Callable[..., Any], *arguments: Any) -> Any:
        return await asyncio.get_running_loop().run_in_executor(self._threads, function, *arguments)


def dask_setup(scheduler: Scheduler) -> None:
    """Add the service to a scheduler that is starting. Dask calls this for ``--preload``."""
    scheduler.add_plugin(Service(), idempotent=True)


async def install(dask_scheduler: Scheduler) -> None:
    """Start the service on a running scheduler, unless it is there."""
    dask_setup(dask_scheduler)
    await dask_scheduler.plugins[NAME].start(dask_scheduler)


# These two use the scheduler's files and credentials, which are the driver's and not the client's. Their
# imports are slow, so they wait for the thread that first needs them.
def store_digest(url: str) -> str:
    """Return the digest of the manifest of the tensor store at `url`."""
    from swiftdask.io.stores.archive import open_archive

    return open_archive(url, "tensor store").sha256


def check_destination(url: str, overwrite: bool) -> None:
    """Raise unless a model can be written at `url`."""
    from swiftdask.io.stores.archive import begin_archive

    begin_archive(url, "model", overwrite=overwrite).discard()


def _open_queue(scheduler: Scheduler) -> JobQueue:
    if os.name != "posix":  # A driver is supervised through its pipes, on which Windows cannot wait.
        raise ValueError("Jobs need a scheduler on Linux or macOS. Use one, or call fit(X, client=client).")
    address = re.sub(r"//(0\.0\.0\.0|):", "//127.0.0.1:", scheduler.listeners[-1].listen_address)
    default = f"~/.local/state/swiftdask/{socket.gethostname()}-{address.rpartition(':')[2]}"
    state_dir = Path(str(dask.config.get("swiftdask.state-dir", None) or default)).expanduser().absolute()
    limits = _limits()
    try:
        return JobQueue(state_dir, limits, _driver_settings(scheduler, address))
    except (ValueError, OSError) as error:
        raise ValueError(
            f"The scheduler cannot keep its jobs in {state_dir}. {error} Give it another folder "
            "in the Dask setting swiftdask.state-dir (DASK_SWIFTDASK__STATE_DIR)."
        ) from None


def _limits() -> Limits:
    limits = {}
    for name, default in vars(Limits()).items():
        key = f"swiftdask.{name.replace('_', '-')}"
        value = dask.config.get(key, default)
        limits[name] = dask.utils.parse_timedelta(value) if name.endswith("timeout") else value
        if not isinstance(limits[name], int | float) or limits[name] <= 0:
            raise ValueError(f"The Dask setting {key} must be a positive number, not {value!r}.")
    return Limits(**limits)


def _driver_settings(scheduler: Scheduler, address: str) -> dict[str, Any]:
    """Return how a driver connects: as a client that shows the scheduler's own certificate."""
    tls = scheduler.security.get_tls_config_for_role("scheduler")
    security = {
        "require_encryption": scheduler.security.require_encryption,
        "tls_ca_file": tls["ca_file"],
        "tls_ciphers": tls["ciphers"],
        "tls_client_cert": tls["cert"],
        "tls_client_key": tls["key"],
    }
    return {
        "address": address,
        "security": security,
        "direct_to_workers": not scheduler.address.startswith("inproc://"),
        "config": {section: dask.config.get(section, {}) for section in ("distributed", "swiftdask")},
    }
