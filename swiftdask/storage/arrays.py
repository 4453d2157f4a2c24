"""Zarr arrays of one uncompressed chunk, checked against a digest whenever they are read.

A general Zarr reader takes a missing chunk for zeros, and notices no swapped one. With one raw chunk, a
reader can instead fetch any span of an array in one request and check it.
"""

import hashlib
import json
from typing import Any

import numpy as np

from swiftdask.native.arrays import Array
from swiftdask.storage.errors import StoreError
from swiftdask.storage.locations import Location

METADATA = "zarr.json"


def digest(content: bytes | memoryview) -> str:
    """Return the SHA-256 digest of some bytes."""
    return hashlib.sha256(content).hexdigest()


def raw_bytes(array: Array) -> memoryview:
    """Return an array's elements in row-major order and little-endian, without a copy if they are so."""
    return np.ascontiguousarray(array, array.dtype.newbyteorder("<")).reshape(-1).view(np.uint8).data


def write_group(folder: Location, attributes: dict[str, Any]) -> None:
    """Create a Zarr group, or replace its attributes, all at once."""
    metadata = {"zarr_format": 3, "node_type": "group", "attributes": attributes}
    (folder / METADATA).write(json.dumps(metadata, allow_nan=False).encode())


def write_array(root: Location, path: str, array: Array) -> str:
    """Write a numeric array at `path` within `root`, and return the path of its chunk."""
    chunk = f"{path}/{'.'.join(['c'] + ['0'] * array.ndim)}"
    metadata = {
        "zarr_format": 3,
        "node_type": "array",
        "shape": array.shape,
        "data_type": array.dtype.name,
        "chunk_grid": {"name": "regular", "configuration": {"chunk_shape": array.shape}},
        "chunk_key_encoding": {"name": "default", "configuration": {"separator": "."}},
        "fill_value": array.dtype.type(0).item(),
        "codecs": [{"name": "bytes", "configuration": {"endian": "little"}}],
    }
    (root / chunk).write(raw_bytes(array))
    (root / path / METADATA).write(json.dumps(metadata).encode())
    return chunk


def read_checked(root: Location, chunk: str, sha256: str, span: tuple[int, int] | None = None) -> memoryview:
    """Return the bytes of a chunk, or of a span of it, provided that they have the recorded digest."""
    remedy = "Restore it from a copy, or write it again."
    try:
        content = (root / chunk).read(span)
    except FileNotFoundError:
        raise StoreError(
            f"{root} is damaged, or was replaced while in use: the chunk {chunk} is missing. {remedy}"
        ) from None
    except OSError:
        # An object store refuses a span that starts past the end, as it would in a truncated chunk.
        if span is None:
            raise
        content = (root / chunk).read()[span[0] : span[1]]
    if digest(content) != sha256:
        raise StoreError(
            f"{root} is damaged: the chunk {chunk} does not match its checksum, so it is truncated, "
            f"swapped or corrupt. {remedy}"
        )
    return content
