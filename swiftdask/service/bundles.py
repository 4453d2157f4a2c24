"""What travels through the scheduler: a job's request, and its model. Each is one zip file, with no pickle.

A request holds ``request.json``, and under ``tensor/`` a store, unless it names one that the scheduler can
read. One file needs no path from a client, and carries checksums.
"""

import json
import zipfile
from pathlib import Path
from typing import IO, Any

from swiftdask.estimators.base import CPEstimator
from swiftdask.estimators.persistence import estimator_from_json, estimator_to_json
from swiftdask.io.stores.encoding import decode, encode
from swiftdask.io.stores.tensor_store import StoredTensor
from swiftdask.service.records import FORMAT_VERSION

_REQUEST = "request.json"
_TENSOR = "tensor"


def describe_fit(estimator: CPEstimator, y: Any) -> dict[str, Any]:
    """Return the part of a request that is not the tensor."""
    return {"version": FORMAT_VERSION, "estimator": estimator_to_json(estimator), "y": encode(y, "y")}


def write_request(stream: IO[bytes], fit: dict[str, Any], store: str | Path) -> None:
    """Write a request. A store given as a `Path` goes into it, and one given as text is only named."""
    with zipfile.ZipFile(stream, "w", strict_timestamps=False) as bundle:
        bundle.writestr(_REQUEST, json.dumps(fit | {"store": None if isinstance(store, Path) else store}))
        if isinstance(store, Path):
            _add_folder(bundle, store, _TENSOR)


def read_request(path: Path, scratch: Path) -> tuple[CPEstimator, StoredTensor, Any]:
    """Unpack a request into `scratch`, and return its estimator, X and y."""
    unpack(path, scratch)
    request = json.loads((scratch / _REQUEST).read_bytes())
    tensor = StoredTensor(request["store"] or scratch / _TENSOR)
    return estimator_from_json(request["estimator"]), tensor, decode(request["y"])


def pack(folder: Path, stream: IO[bytes]) -> None:
    """Write a folder's files as a zip file."""
    with zipfile.ZipFile(stream, "w") as bundle:
        _add_folder(bundle, folder, "")


def unpack(source: Path | IO[bytes], folder: Path) -> None:
    """Extract a zip file. `zipfile` keeps every name inside `folder`, and makes no links."""
    with zipfile.ZipFile(source) as bundle:
        bundle.extractall(folder)


def _add_folder(bundle: zipfile.ZipFile, folder: Path, name: str) -> None:
    for path in sorted(folder.rglob("*")):
        if path.is_file():
            bundle.write(path, name / path.relative_to(folder))
