"""A client's calls to the service, all of which go to the scheduler's one port."""

import contextlib
import io
import logging
import threading
from collections.abc import Iterator
from functools import partial
from typing import IO, Any

import dask.config
from dask.utils import parse_timedelta
from distributed import Client
from tenacity import RetryError, Retrying, retry_if_result, stop_after_attempt, wait_fixed

from swiftdask.cluster.choice import current_client, is_client
from swiftdask.cluster.errors import ClusterError
from swiftdask.service import plugin, versions

logger = logging.getLogger(__name__)

# The scheduler copies each message on its event loop, which takes milliseconds at this size.
_CHUNK_BYTES = 2**22


class Connection:
    """Reaches the service through `client`, or else through the current Dask client."""

    def __init__(self, client: Any) -> None:
        client = current_client() if client is None else client
        if not is_client(client) or client.asynchronous:
            raise ValueError(
                "Jobs live on a Dask scheduler, so client must be a blocking distributed.Client, "
                f"not {client!r}. Make one with distributed.Client(address)."
            )
        if client.status == "closed":
            raise ValueError("client is closed. Connect a new one.")
        self.client: Client = client
        self._is_installed = False

    def call(self, action: str, timeout: float | None = None, /, **arguments: Any) -> Any:
        """Have the service act, and start it first if need be. This outlasts a restart of the scheduler.

        Raises
        ------
        ValueError
            If the service refuses.
        TimeoutError
            If it has not answered after `timeout` seconds.
        ClusterError
            If the scheduler is gone, or, without a `timeout`, is silent for as long as a fit would wait.
        """
        retrying = Retrying(
            retry=retry_if_result(lambda reply: reply is None),
            stop=stop_after_attempt(5),
            wait=wait_fixed(0.2),
        )
        patience = timeout or parse_timedelta(dask.config.get("swiftdask.worker-timeout", "10 minutes"))
        notice = "The scheduler has not answered yet. Waiting up to %g seconds."
        warning = threading.Timer(15, logger.warning, [notice, patience])
        warning.start()
        try:
            reply = retrying(self._ask, action, arguments, patience)
        except TimeoutError:
            message = f"The scheduler has not answered for {patience:g} seconds. Its jobs may go on."
            raise (ClusterError if timeout is None else TimeoutError)(message) from None
        except RetryError:
            raise ClusterError(
                "The Dask client was closed, or has lost its scheduler. Submitted jobs do not depend on it: "
                "connect a new client, and find them with swiftdask.jobs(client)."
            ) from None
        finally:
            warning.cancel()
        if "refusal" in reply:
            raise ValueError(reply["refusal"])
        return reply["value"]

    @contextlib.contextmanager
    def upload(self) -> Iterator[tuple[str, IO[bytes]]]:
        """Yield a new job's id and the stream for its request, which is deleted if the block fails."""
        job_id = self.call("begin_upload")
        try:
            with io.BufferedWriter(_Upload(self, job_id), _CHUNK_BYTES) as stream:
                yield job_id, stream
        except BaseException:
            with contextlib.suppress(ValueError, ClusterError):
                self.call("discard_upload", job_id=job_id)
            raise

    def download(self, job_id: str, part: str) -> Iterator[bytes]:
        """Yield one of a job's files, piece by piece."""
        offset = 0
        while True:
            piece = self.call("read", job_id=job_id, part=part, offset=offset, size=_CHUNK_BYTES)
            yield piece
            if len(piece) < _CHUNK_BYTES:
                return
            offset += len(piece)

    def _ask(self, action: str, arguments: dict[str, Any], timeout: float) -> Any:
        """Return the service's reply, or None if it is not there."""
        reply, ask = None, partial(self.client.sync, callback_timeout=timeout)
        if (scheduler := self.client.scheduler) is not None:
            try:
                if not (self._is_installed or ask(scheduler.get_metadata, keys=[plugin.NAME], default=False)):
                    versions.scheduler_version(self.client)  # This has the scheduler import us, in a thread.
                    self.client.run_on_scheduler(plugin.install)
                reply = ask(getattr(scheduler, plugin.NAME), action=action, arguments=arguments)
            except TimeoutError:
                raise
            except (OSError, RuntimeError):  # Dask raises the latter once the client has given up and closed.
                pass
        self._is_installed = reply is not None
        return reply


class _Upload(io.RawIOBase):
    def __init__(self, connection: Connection, job_id: str) -> None:
        self._connection, self._job_id, self._offset = connection, job_id, 0

    def writable(self) -> bool:
        return True

    def write(self, content: Any) -> int:
        piece = bytes(content[:_CHUNK_BYTES])
        self._connection.call("write_upload", job_id=self._job_id, offset=self._offset, content=piece)
        self._offset += len(piece)
        return len(piece)
