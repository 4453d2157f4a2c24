"""Zarr groups and arrays that are durable when written, and checked against a digest when read.

Zarr alone takes a missing chunk for zeros, and notices no swapped one. It is imported only on use, as
looking for a store should not cost its 0.3 s.
"""

import hashlib
import json
import re
from typing import Any

import numpy as np

from swiftdask.io.errors import StoreError
from swiftdask.io.locations import Location
from swiftdask.native.arrays import Array

METADATA = "zarr.json"


def digest(content: bytes | memoryview) -> str:
    """Return the SHA-256 digest of some bytes."""
    return hashlib.sha256(content).hexdigest()


def raw_bytes(array: Array) -> memoryview:
    """Return an array's elements in row-major order and little-endian, without a copy if they are so."""
    return np.ascontiguousarray(array, array.dtype.newbyteorder("<")).reshape(-1).view(np.uint8).data


def narrowed(array: Array) -> Array:
    """Return whole numbers in the narrowest integer type that holds them exactly, and others as they are.

    On indices and counts that saves about as much as compression would, and undoing it is one copy.
    """
    if array.dtype.kind == "b" or array.itemsize == 1:
        return array
    least, most = array.min(initial=0).item(), array.max(initial=0).item()
    if not -(2**31) <= least <= most < 2**32:
        return array
    narrow = array.astype(np.min_scalar_type(int(min(least, -most - 1) if least < 0 else most)))
    return narrow if array.dtype.kind != "f" or np.array_equal(narrow, array) else array


def is_zarr_file(name: str) -> bool:
    """Say whether a file in the folder of a group or an array is its metadata or its one chunk."""
    return name == METADATA or bool(re.fullmatch(r"c(\.0)*", name))


def group_metadata(attributes: dict[str, Any]) -> bytes:
    """Return the content of a group's metadata file."""
    return json.dumps({"zarr_format": 3, "node_type": "group", "attributes": attributes}, indent=1).encode()


def write_array(root: Location, path: str, array: Array) -> str:
    """Write a numeric array at `path` within `root`, as one raw chunk, and return that chunk's path."""
    import zarr

    # Zarr's own local store does not flush its files to disk, so it only makes the metadata.
    files: dict[str, Any] = {}
    described = zarr.create_array(
        zarr.storage.MemoryStore(files),
        shape=array.shape,
        dtype=array.dtype.name,
        chunks=array.shape,
        compressors=None,
        serializer={"name": "bytes", "configuration": {"endian": "little"}},
        chunk_key_encoding={"name": "default", "separator": "."},
        zarr_format=3,
    )
    chunk = f"{path}/{described.metadata.encode_chunk_key((0,) * array.ndim)}"
    (root / chunk).write(raw_bytes(array))
    (root / path / METADATA).write(files[METADATA].to_bytes())
    return chunk


def read_array(root: Location, record: dict[str, str]) -> Array:
    """Return the array at a record's ``path`` within `root`, provided that it has the record's digest."""
    import zarr

    path = record["path"]
    try:
        with root.zarr_store() as (store, prefix):
            array = np.asarray(zarr.open_array(store, path=f"{prefix}/{path}", mode="r", zarr_format=3)[...])
    except (FileNotFoundError, ValueError, KeyError, TypeError) as error:
        raise _damage(root, path) from error
    if digest(raw_bytes(array)) != record["sha256"]:
        raise _damage(root, path)
    return array


def read_checked(root: Location, chunk: str, sha256: str, span: tuple[int, int] | None = None) -> memoryview:
    """Return the bytes of a chunk, or of a span of it, provided that they have the recorded digest.

    Blocks are streamed this way in every iteration. Zarr would fetch the metadata and then the whole chunk,
    which holds many blocks.
    """
    try:
        content = (root / chunk).read(span)
    except FileNotFoundError as error:
        raise _damage(root, chunk) from error
    except OSError:
        if span is None:
            raise
        # An object store refuses a span that starts past the end, as it would in a truncated chunk.
        content = (root / chunk).read()[span[0] : span[1]]
    if digest(content) != sha256:
        raise _damage(root, chunk)
    return content


def _damage(root: Location, path: str) -> StoreError:
    return StoreError(
        f"{root} is damaged, or was replaced while in use: {path} does not match its checksum, so a chunk "
        "is missing, truncated, swapped or corrupt. Restore it from a copy, or write it again."
    )
