"""Where an ingest keeps its work in progress, and which processes do that work."""

import asyncio
import concurrent.futures
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import dask.base
import joblib
import numpy as np

from swiftdask.io.errors import StoreError
from swiftdask.io.locations import Location, is_remote
from swiftdask.io.stores.archive import Draft
from swiftdask.io.stores.arrays import METADATA, digest, raw_bytes, read_checked
from swiftdask.io.stores.encoding import Json, decode, encode
from swiftdask.io.tables.files import File
from swiftdask.native.arrays import Array

# Each thread holds a part, and more than these would wait for the disk.
_MOST_LOCAL_THREADS = 8
_BYTES_COMPARED = 2**12


@dataclass(frozen=True)
class Bundle:
    """A staged value. Its arrays are in one chunk, and the rest of it is in `layout`."""

    root: Location
    chunk: str
    sha256: str
    layout: Json

    def load(self) -> Any:
        """Read the value."""
        content = np.frombuffer(read_checked(self.root, self.chunk, self.sha256), np.uint8)
        return decode(self.layout, lambda span: content[slice(*span)].copy())


@dataclass(frozen=True)
class Workspace:
    """An unfinished store, with folders for work in progress. They go with it if the ingest fails.

    Attributes
    ----------
    rows
        About how many rows or entries a task holds at once.
    """

    draft: Draft
    rows: int

    def is_visible(self) -> bool:
        """Say whether this process sees the store."""
        return (self.draft.root / self.draft.generation / METADATA).is_file()

    def writable(self, folder: str | None = None) -> Draft:
        """Return the draft, or a folder of it. This stops the tasks of an ingest that has failed."""
        if not self.is_visible():
            raise StoreError(
                f"The unfinished store {self.draft.root} has been deleted, or a worker that joined cannot "
                "see it. Give a store that every worker shares, such as one in an object store."
            )
        return replace(self.draft, generation=f"{self.draft.generation}/{folder}") if folder else self.draft

    def stage(self, name: str, value: Any) -> Bundle:
        """Write a value among the parts, under a name of its own. It may be repeated."""
        content = bytearray(1)  # Zarr has no empty chunks.

        def append(_: str, array: Array) -> Json:
            start = len(content)
            content.extend(raw_bytes(array))
            return [start, len(content)]

        layout = encode(value, name, append)
        chunk = self.writable("parts").write_array(name, np.frombuffer(content, np.uint8))
        return Bundle(self.draft.root, chunk, digest(memoryview(content)), layout)

    def remove(self, folder: str) -> None:
        """Delete a folder of work that is done with."""
        (self.draft.root / self.draft.generation / folder).remove()


def thread_count(client: Any) -> int:
    """Return how many tasks run at once on a client, or without one."""
    if client is None:
        return int(min(joblib.cpu_count(), _MOST_LOCAL_THREADS))
    return max(sum(client.nthreads().values()), 1)


def compute(tasks: Sequence[Any], client: Any) -> list[Any]:
    """Return the results of Dask tasks, from a client's workers or else from local threads."""
    if client is not None:
        return list(dask.base.compute(*tasks, scheduler=client))
    pool = concurrent.futures.ThreadPoolExecutor(thread_count(None))
    try:
        return list(dask.base.compute(*tasks, scheduler=pool))
    finally:
        pool.shutdown(wait=False, cancel_futures=True)


def workers_see_store(client: Any, space: Workspace) -> bool:
    """Say whether every worker sees the store. Wait for one, if there are none."""
    from swiftdask.cluster.dispatch import Dispatcher

    Dispatcher(client).workers()
    return _all_answer(client, space.is_visible, True)


def workers_see_files(client: Any, files: Sequence[File]) -> bool:
    """Say whether every worker finds these files at their paths, and not others of the same name."""
    # Whoever can read one object of a bucket reads the same objects as the caller.
    by_bucket = {file.name.split("/")[2] if is_remote(file.name) else file.name: file for file in files}
    probed = list(by_bucket.values())
    return _all_answer(client, lambda: _signature(probed), _signature(probed))


def _signature(files: Sequence[File]) -> str:
    """Return a digest of each file's length, start and end."""
    digests = []
    for file in files:
        with file.opener(file.name) as stream:
            head = stream.read(_BYTES_COMPARED)
            stream.seek(max(file.size - _BYTES_COMPARED, 0))
            digests.append(digest(head + stream.read(_BYTES_COMPARED + 1)))
    return digest("".join(digests).encode())


def _all_answer(client: Any, question: Callable[[], Any], expected: Any) -> bool:
    return all(answer == expected for answer in client.run(_answer, question).values())


async def _answer(question: Callable[[], Any]) -> Any:
    try:
        return await asyncio.to_thread(question)
    except OSError:
        return None
