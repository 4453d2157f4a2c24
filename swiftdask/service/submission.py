"""Checks a fit, and sends it to the service."""

import contextlib
import logging
import os
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from swiftdask.estimators.base import CPEstimator
from swiftdask.estimators.persistence import class_name
from swiftdask.io.locations import Location, Url, is_remote, locate
from swiftdask.io.reading import read
from swiftdask.io.stores.tensor_store import StoredTensor, write_tensor
from swiftdask.service import bundles, versions
from swiftdask.service.connection import Connection
from swiftdask.tensor.conversion import as_tensor

logger = logging.getLogger(__name__)


def send(connection: Connection, estimator: Any, X: Any, y: Any, output: Url | None, overwrite: bool) -> str:
    """Queue a fit, and return the job's id. What can be found wrong now is refused before data are sent."""
    _check_estimator(estimator)
    if isinstance(y, str | os.PathLike):
        raise ValueError(f"y holds the samples' outcomes, not {y!r}. Give a location as output=.")
    fit = bundles.describe_fit(estimator, y if y is None or isinstance(y, pd.Series) else np.asarray(y))
    destination = None if output is None else locate(output).url
    versions.check_scheduler(connection.client)
    versions.check_workers(connection.client)
    if destination is not None:
        with _on_scheduler():
            connection.call("check_destination", url=destination, overwrite=bool(overwrite))

    with _as_store(connection, X) as (store, name), connection.upload() as (job_id, stream):
        bundles.write_request(stream, fit, store)
        stream.flush()
        connection.call(
            "submit",
            job_id=job_id,
            description=f"{type(estimator).__name__} of rank {estimator.rank} on {name}",
            max_iter=int(estimator.max_iter),
            output=destination,
            overwrite=bool(overwrite),
        )
    return job_id


def _check_estimator(estimator: Any) -> None:
    if not isinstance(estimator, CPEstimator) or "." in class_name(type(estimator)):
        raise ValueError(
            f"estimator must be one of swiftdask's own, such as SWIFT(rank=10), not {estimator!r}: "
            "a job holds no code. Call fit(X, client=client) to run a class of yours on the cluster."
        )
    estimator._validate_params()


@contextlib.contextmanager
def _on_scheduler() -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise ValueError(f"On the scheduler: {error}") from None


@contextlib.contextmanager
def _as_store(connection: Connection, X: Any) -> Iterator[tuple[str | Path, str]]:
    """Yield the URL of a store that the scheduler can read, or the path of one to send; and its name."""
    if isinstance(X, str | os.PathLike | Location):
        url = locate(X).url
        # This machine may have no way into the object store, so it does not try.
        if is_remote(url) or not Path(url).exists():
            with _on_scheduler():
                connection.call("store_fingerprint", url=url)
            yield url, url
            return
        X = read(url)
    tensor = as_tensor(X)
    if tensor.nnz == 0:
        raise ValueError("The tensor is empty: it has no positive entries, so there is nothing to fit.")
    if isinstance(tensor, StoredTensor) and _is_seen_by_scheduler(connection, tensor):
        yield tensor.url, tensor.url
        return
    logger.info("Sending %s to the scheduler", tensor)
    if isinstance(tensor, StoredTensor) and not is_remote(tensor.url):
        yield Path(tensor.url), tensor.url
        return
    with tempfile.TemporaryDirectory(prefix="swiftdask-") as folder:
        write_tensor(tensor, folder)
        yield Path(folder), f"{' x '.join(f'{size:,}' for size in tensor.shape)}, {tensor.nnz:,} nonzeros"


def _is_seen_by_scheduler(connection: Connection, tensor: StoredTensor) -> bool:
    try:
        return bool(connection.call("store_fingerprint", url=tensor.url) == tensor.fingerprint())
    except ValueError:
        return False
