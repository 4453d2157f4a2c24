"""The steps of an ingest, in order."""

import logging
from collections.abc import Sequence
from typing import Any

import numpy as np

from swiftdask.cluster.choice import current_client, is_client
from swiftdask.io.ingest.parsing import stage_tables, stage_tensor_file
from swiftdask.io.ingest.runs import sort_into_runs
from swiftdask.io.ingest.shuffle import write_fibre_blocks
from swiftdask.io.ingest.sources import Tables, TensorFile, part_rows, streamed
from swiftdask.io.ingest.workspace import Workspace, workers_see_files, workers_see_store
from swiftdask.io.locations import Url
from swiftdask.io.reading import read
from swiftdask.io.stores.archive import check_output
from swiftdask.io.stores.tensor_store import StoredTensor, begin_tensor, commit_tensor, write_tensor
from swiftdask.io.tables.options import ReadOptions

logger = logging.getLogger(__name__)


def ingest(
    source: Any,
    store: Url,
    modes: Sequence[str] | None = None,
    value: str | None = None,
    *,
    client: Any = None,
    overwrite: bool = False,
    join: Any = None,
    **options: Any,
) -> StoredTensor:
    """Write the tensor that `swiftdask.read` would give to a store, without holding it in any process.

    Small input, joins, arrays and dense tensor files are read in the caller's memory instead.

    Parameters
    ----------
    source
        A Dask DataFrame, or whatever `swiftdask.read` takes: a path, a URL, a glob, a DataFrame or a list.
    store
        The path or object-store URL of the Zarr store to write. It also holds the work in progress.
    modes, value, join, **options
        As for `swiftdask.read`.
    client
        The Dask client to run on. By default the current one, or else local threads. Files that its workers
        cannot see are read by the caller, and a store that they cannot see is written by the caller.
    overwrite
        Whether to replace a tensor store that is there. It stays whole until the new one is.

    Examples
    --------
    >>> import pandas as pd, tempfile
    >>> events = pd.DataFrame({"patient": ["b", "a", "b"], "drug": ["x", "y", "x"]})
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     ingest(events, f"{folder}/events.zarr", modes=["patient", "drug"])
    <StoredTensor: 2 patient x 2 drug, 2 nonzeros>
    """
    reading = ReadOptions.of(modes=modes, value=value, **options)
    client = current_client() if client is None else client
    if client is not None and not is_client(client):
        raise ValueError(f"client must be a distributed.Client or None, not a {type(client).__name__}.")
    check_output(store, "tensor store", overwrite=overwrite)
    large = streamed(source, reading, join)
    if large is None:
        return write_tensor(read(source, modes, value, join=join, **options), store, overwrite=overwrite)

    with begin_tensor(store, overwrite=overwrite) as draft:
        space = Workspace(draft, part_rows())
        readers, writers = _share_out(large, space, client)
        if isinstance(large, TensorFile):
            staged = stage_tensor_file(large, reading, space, readers)
        else:
            staged = stage_tables(large, reading, space, readers)
        shape = tuple(map(len, staged.labels.values()))
        logger.info("Read the input. Its shape is %s.", " x ".join(f"{size:,}" for size in shape))
        runs = sort_into_runs(staged, shape, space, writers)
        space.remove("parts")
        if np.isinf(sum(run.block.record.total for run in runs)):
            raise ValueError("The sum of the values is infinite in float64. Divide them by a constant.")
        records = write_fibre_blocks(runs, space, writers, binary=reading.aggregate == "binary")
        space.remove("runs")
        return commit_tensor(draft, records, staged.labels, attrs=staged.attrs)


def _share_out(source: Tables | TensorFile, space: Workspace, client: Any) -> tuple[Any, Any]:
    """Return the client that reads the input and the one that does the rest. None is the caller."""
    if client is None:
        return None, None
    files, held_by = (
        ([source.file], None) if isinstance(source, TensorFile) else (source.files, source.held_by)
    )
    if not workers_see_store(client, space):
        fault = f"The cluster's workers cannot see {space.draft.root}"
        remedy = (
            "Give a store on a shared file system, or in an object store for which they have credentials."
        )
        if held_by == "dask":
            raise ValueError(f"{fault}, so they cannot write their DataFrame there. {remedy}")
        logger.warning("%s, so this process does the whole ingest. %s", fault, remedy)
        return None, None
    if held_by == "caller":
        return None, client
    if not workers_see_files(client, files):
        logger.warning("The cluster's workers cannot see the input, so this process reads it for them.")
        return None, client
    return client, client
