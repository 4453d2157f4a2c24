"""A job's request: it is checked and sent by the client, and read by the driver.

A request, like the model that comes back, is one zip file with no pickle. It holds ``request.json``, and
under ``tensor/`` a store, unless it names one that the scheduler can read.
"""

import contextlib
import json
import logging
import os
import tempfile
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np
import pandas as pd

from swiftdask.estimators.base import CPEstimator
from swiftdask.estimators.persistence import estimator_from_json, estimator_to_json
from swiftdask.estimators.storing import class_name
from swiftdask.io.locations import Location, Url, is_remote, locate
from swiftdask.io.reading import read
from swiftdask.io.stores.archive import Kind, archive_files
from swiftdask.io.stores.encoding import decode, encode
from swiftdask.io.stores.tensor_store import StoredTensor, write_tensor
from swiftdask.io.termination import interrupt_on_termination
from swiftdask.service import versions
from swiftdask.service.connection import Connection
from swiftdask.service.records import FORMAT_VERSION
from swiftdask.tensor.conversion import as_tensor

logger = logging.getLogger(__name__)


_REQUEST = "request.json"
_TENSOR = "tensor"


class _Input(NamedTuple):
    """A job's store: where it is, what it held at submission, how lists name it, and whether it is sent."""

    url: str
    digest: str
    name: str
    is_sent: bool


def send(connection: Connection, estimator: Any, X: Any, y: Any, output: Url | None, overwrite: bool) -> str:
    """Queue a fit, and return the job's id. What can be found wrong now is refused before data are sent."""
    _check_estimator(estimator)
    if isinstance(y, str | os.PathLike):
        raise ValueError(f"y holds the samples' outcomes, not {y!r}. Give a location as output=.")
    outcomes = encode(y if y is None or isinstance(y, pd.Series) else np.asarray(y), "y")
    request = {"version": FORMAT_VERSION, "estimator": estimator_to_json(estimator), "y": outcomes}
    destination = None if output is None else locate(output).url
    versions.check_scheduler(connection.client)
    versions.check_workers(connection.client)
    if destination is not None:
        with _on_scheduler():
            connection.call("check_destination", url=destination, overwrite=bool(overwrite))

    with (
        interrupt_on_termination(),
        _as_store(connection, X) as store,
        connection.upload() as (job_id, stream),
    ):
        with zipfile.ZipFile(stream, "w", strict_timestamps=False) as bundle:
            request |= {"store": None if store.is_sent else store.url, "digest": store.digest}
            bundle.writestr(_REQUEST, json.dumps(request))
            if store.is_sent:
                _add_archive(bundle, Path(store.url), "tensor store", _TENSOR)
        stream.flush()
        connection.call(
            "submit",
            job_id=job_id,
            description=f"{type(estimator).__name__} of rank {estimator.rank} on {store.name}",
            max_iter=int(estimator.max_iter),
            output=destination,
            overwrite=bool(overwrite),
        )
    return job_id


def read_request(path: Path, scratch: Path) -> tuple[CPEstimator, StoredTensor, Any]:
    """Unpack a request into `scratch`, and return its estimator, X and y."""
    unpack(path, scratch)
    request = json.loads((scratch / _REQUEST).read_bytes())
    tensor = StoredTensor(request["store"] or scratch / _TENSOR)
    if request.get("digest", tensor.sha256) != tensor.sha256:
        raise ValueError("The store has been changed since the job was submitted. Submit it again.")
    return estimator_from_json(request["estimator"]), tensor, decode(request["y"])


def pack(model: Path, stream: IO[bytes]) -> None:
    """Write a saved model as a zip file."""
    with zipfile.ZipFile(stream, "w") as bundle:
        _add_archive(bundle, model, "model", "")


def unpack(source: Path | IO[bytes], folder: Path) -> None:
    """Extract a zip file. `zipfile` keeps every name inside `folder`, and makes no links."""
    with zipfile.ZipFile(source) as bundle:
        bundle.extractall(folder)


def _add_archive(bundle: zipfile.ZipFile, root: Path, kind: Kind, folder: str) -> None:
    """Add an archive's own files. Its folder may hold the user's too."""
    for name in archive_files(root, kind):
        bundle.write(root / name, Path(folder, name))


def _check_estimator(estimator: Any) -> None:
    if not isinstance(estimator, CPEstimator) or "." in class_name(type(estimator)):
        raise ValueError(
            f"estimator must be one of swiftdask's own, such as SWIFT(rank=10), not {estimator!r}: "
            "a job holds no code. Call fit(X, client=client) to run a class of yours on the cluster."
        )
    estimator.check_params()


@contextlib.contextmanager
def _on_scheduler() -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise ValueError(f"On the scheduler: {error}") from None


@contextlib.contextmanager
def _as_store(connection: Connection, X: Any) -> Iterator[_Input]:
    """Yield a store that the scheduler can read, or else one on this machine to send."""
    if isinstance(X, str | os.PathLike | Location):
        url = locate(X).url
        # This machine may have no way into the object store, so it does not try.
        if is_remote(url) or not Path(url).exists():
            with _on_scheduler():
                digest = connection.call("store_digest", url=url)
            yield _Input(url, digest, url, is_sent=False)
            return
        X = read(url)
    tensor = as_tensor(X)
    if tensor.nnz == 0:
        raise ValueError("The tensor is empty: it has no positive entries, so there is nothing to fit.")
    if isinstance(tensor, StoredTensor):
        if StoredTensor(tensor.url).sha256 != tensor.sha256:
            raise ValueError(f"{tensor.url} has been changed since X was read from it. Read it again.")
        is_seen = _is_seen_by_scheduler(connection, tensor)
        if is_seen or not is_remote(tensor.url):
            yield _Input(tensor.url, tensor.sha256, tensor.url, is_sent=not is_seen)
            return
    logger.info("Sending %s to the scheduler", tensor)
    name = f"{' x '.join(f'{size:,}' for size in tensor.shape)}, {tensor.nnz:,} nonzeros"
    with tempfile.TemporaryDirectory(prefix="swiftdask-") as folder:
        yield _Input(folder, write_tensor(tensor, folder).sha256, name, is_sent=True)


def _is_seen_by_scheduler(connection: Connection, tensor: StoredTensor) -> bool:
    try:
        return bool(connection.call("store_digest", url=tensor.url) == tensor.sha256)
    except ValueError:
        return False
