"""`ingest`, which joins the reader to a cluster or to local threads."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import CancelledError
from contextlib import contextmanager
from functools import partial
from typing import Any

import dask.config
import joblib
from dask.base import compute
from dask.delayed import delayed

from swiftdask.cluster.choice import current_client, open_runner
from swiftdask.cluster.errors import ClusterError
from swiftdask.io.errors import MissingStoreError, UnfinishedStoreError
from swiftdask.io.ingest import Ingest
from swiftdask.io.locations import Url
from swiftdask.io.reading import Request
from swiftdask.io.shuffle import Workspace
from swiftdask.io.stores.tensor_store import StoredTensor, begin_tensor, open_tensor
from swiftdask.io.tables.sources import BATCH_ROWS
from swiftdask.io.termination import interrupt_on_termination
from swiftdask.runners.threads import ThreadRunner

# Each thread holds a batch, and more than these would wait for the disk.
_MOST_THREADS = 8


def ingest(
    source: Any,
    store: Url,
    modes: Sequence[str] | None = None,
    value: str | None = None,
    *,
    client: Any = None,
    overwrite: bool = False,
    append: bool = False,
    **options: Any,
) -> StoredTensor:
    """Write the tensor that `swiftdask.read` would give to a store, without holding it in any process.

    Joins other than lookups, arrays and dense tensor files are read in the caller's memory instead.

    Parameters
    ----------
    source
        A Dask DataFrame, or whatever `swiftdask.read` takes: a path, a URL, a glob, a DataFrame or a list.
    store
        The path or object-store URL of the Zarr store to write. It also holds the work in progress.
    modes, value, **options
        As for `swiftdask.read`.
    client
        The Dask client to run on. By default the current one, or else local threads. Files that its workers
        cannot see are read by the caller, and a store that they cannot see is written by the caller.
    overwrite
        Whether to replace a tensor store that is there. It stays whole until the new one is.
    append
        Whether to add new samples to the store. They are read as its own were, and nothing is rewritten.
        The store then holds what one reading of all the tables gives, with the new samples last.

    Examples
    --------
    >>> import pandas as pd, tempfile
    >>> events = pd.DataFrame({"patient": ["b", "a", "b"], "drug": ["x", "y", "x"]})
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     ingest(events, f"{folder}/events.zarr", modes=["patient", "drug"])
    <StoredTensor: 2 patient x 2 drug, 2 nonzeros>
    """
    options = options_for_append(store, options) if append else options
    request = Request.of(source, modes=modes, value=value, **options)
    with opened_ingest(store, client, overwrite=overwrite, append=append) as run:
        return run(request)


def options_for_append(store: Url, options: Mapping[str, Any]) -> dict[str, Any]:
    """Return the options of `swiftdask.read` with which new samples are read as a store's own were."""
    given = {name: option for name, option in options.items() if option is not None}
    try:
        tensor = open_tensor(store)
    except (MissingStoreError, UnfinishedStoreError):  # The first append to finish makes the store.
        return given
    return {"like": tensor, "window": tensor.attrs.get("window")} | given


@contextmanager
def opened_ingest(store: Url, client: Any, *, overwrite: bool, append: bool = False) -> Iterator[Ingest]:
    """Begin a store, and yield the ingest that fills it. Unless that commits, nothing is left behind."""
    rows = dask.config.get("swiftdask.ingest-rows", BATCH_ROWS)
    if not isinstance(rows, int) or rows < 1:
        raise ValueError(f"The Dask setting swiftdask.ingest-rows must be a number of rows, not {rows!r}.")
    client, threads = current_client() if client is None else client, min(joblib.cpu_count(), _MOST_THREADS)
    with (
        interrupt_on_termination(),
        open_runner(client, threads, uses_blas=False) as runner,
        ThreadRunner(threads, uses_blas=False) as local,
        begin_tensor(store, overwrite=overwrite, append=append) as draft,
    ):
        here = runner if client is None else local
        yield Ingest(Workspace(draft, rows), runner, here, partial(_on_partitions, client))


def _on_partitions(client: Any, function: Callable[[int, Any], Any], frame: Any) -> list[Any]:
    tasks = [delayed(function)(number, partition) for number, partition in enumerate(frame.to_delayed())]
    try:
        return list(compute(*tasks, scheduler=client or "threads"))
    except CancelledError as error:
        raise ClusterError(
            "The scheduler was lost while it read the DataFrame, so nothing was written. Connect again."
        ) from error
