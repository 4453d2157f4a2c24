"""`stack`, which puts tensors side by side in memory, or in a store on local threads or a cluster."""

from collections.abc import Collection, Mapping
from typing import Any

from swiftdask.ingestion import opened_ingest
from swiftdask.io.locations import Url
from swiftdask.io.reading import Request
from swiftdask.io.stacking import Stack
from swiftdask.io.stacking_stores import write_stack
from swiftdask.io.stores.tensor_store import write_tensor
from swiftdask.io.tables.sources import Table
from swiftdask.tensor.base import Tensor
from swiftdask.tensor.sparse_tensor import SparseTensor


def stack(
    parts: Mapping[str, Any],
    *,
    unobserved: str | Collection[str] = (),
    output: Url | None = None,
    client: Any = None,
    overwrite: bool = False,
) -> Tensor:
    """Put tensors that share their samples side by side along the second mode.

    The samples and any further modes, such as time, are joined by label, and none is lost. They keep their
    order if it is the same in every part, and are otherwise sorted. Each part keeps its own exposure, and
    the periods outside its window are unobserved.

    Parameters
    ----------
    parts
        Tensors, arrays or the paths of stores, by name. A part's name then serves wherever a mode's does.
    unobserved
        The parts in which a sample that they lack was not observed. In the others it has zeros.
    output
        The path or URL of a Zarr store to write, out of core. By default the result is in memory.
    client
        The Dask client that stacks stores into `output`. By default the current one, or else threads.
    overwrite
        Whether to replace a tensor store at `output`.

    Returns
    -------
    Tensor
        Its second mode is ``feature``, with labels such as ``drug:aspirin``. ``tensor.parts`` describes the
        parts, and ``tensor.part(name)`` gives one under its own labels.

    Examples
    --------
    >>> import pandas as pd
    >>> from swiftdask import read
    >>> diagnoses = read(pd.DataFrame({"stay": ["a", "b"], "icd": ["I10", "E11"]}), modes=["stay", "icd"])
    >>> drugs = read(pd.DataFrame({"stay": ["b", "c"], "name": "insulin"}), modes=["stay", "name"])
    >>> stack({"diagnosis": diagnoses, "drug": drugs})
    <SparseTensor: 3 stay x 3 feature (2 diagnosis, 1 drug), 4 nonzeros>
    """
    if not isinstance(parts, Mapping):
        raise ValueError(f"stack takes a dict of tensors by name, not a {type(parts).__name__}.")
    tensors = {name: _opened(name, part) for name, part in parts.items()}
    checked = Stack.of(tensors, unobserved)
    if output is None:
        return checked.in_memory()
    if all(isinstance(tensor, SparseTensor) for tensor in tensors.values()):
        return write_tensor(checked.in_memory(), output, overwrite=overwrite)
    with opened_ingest(output, client, overwrite=overwrite) as ingest:
        return write_stack(checked, ingest)


def _opened(name: str, part: Any) -> Tensor:
    request = Request.of(part)
    if isinstance(request.source, Table):
        raise ValueError(f"The part {name} is a table. Make a tensor of it first, with read or ingest.")
    return request.read()
