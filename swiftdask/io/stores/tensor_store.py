"""A tensor's fibre blocks in a Zarr store, from which any process loads just those that it needs.

`write_tensor` writes a tensor that one process can read. To write from many, call `begin_tensor`, hand its
draft to each for `write_blocks`, and give all their records to `commit_tensor`.
"""

import itertools
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from swiftdask.io.errors import StoreError
from swiftdask.io.locations import Location, Url
from swiftdask.io.stores.archive import Draft, begin_archive, open_archive
from swiftdask.io.stores.arrays import digest, read_checked
from swiftdask.tensor import checks
from swiftdask.tensor.blocks import BlockSource, FibreBlock
from swiftdask.tensor.conversion import as_tensor
from swiftdask.tensor.packing import is_within_bounds, pack_block, unpack_block
from swiftdask.tensor.views import LazyTensor

# Blocks share an array until it has this size, so that a small tensor is a few files.
_ARRAY_BYTES = 2**25


class BlockRecord(NamedTuple):
    """What the manifest says of a block: its size, its sum, and the span of a chunk that holds it."""

    mode: int
    n_fibres: int
    nnz: int
    total: float
    chunk: str
    start: int
    stop: int
    sha256: str


@dataclass(frozen=True)
class StoredBlock:
    """A block in the store at `root`, of a tensor with the given `shape`."""

    root: Location
    shape: tuple[int, ...]
    record: BlockRecord

    @property
    def mode(self) -> int:
        return self.record.mode

    @property
    def n_fibres(self) -> int:
        return self.record.n_fibres

    @property
    def nnz(self) -> int:
        return self.record.nnz

    @cached_property
    def span(self) -> range:
        return self.load().span

    def load(self) -> FibreBlock:
        """Read the block. Raise `StoreError` unless it is the one that was written."""
        record = self.record
        packed = read_checked(self.root, record.chunk, record.sha256, (record.start, record.stop))
        block = unpack_block(packed, self.mode, len(self.shape))
        if not is_within_bounds(block, self.shape):
            raise StoreError(f"{self.root} is damaged: a block in {record.chunk} has indices out of range.")
        return block


class StoredTensor(LazyTensor):
    """A tensor in a store. Only its labels and the list of its blocks are in memory.

    Attributes
    ----------
    url
        The store's URL, or its absolute path.
    """

    def __init__(self, url: Url) -> None:
        archive = open_archive(url, "tensor store")
        contents = archive.contents
        self.url = archive.root.url
        self.shape, self.modes = tuple(contents["shape"]), tuple(contents["modes"])
        self.labels = dict(zip(self.modes, archive.decode(contents["labels"]), strict=True))
        self.attrs = archive.decode(contents["attrs"])
        self._fingerprint: str = contents["fingerprint"]
        self._blocks = [
            [StoredBlock(archive.root, self.shape, BlockRecord(**record)) for record in records]
            for records in contents["blocks"]
        ]

    @property
    def nnz(self) -> int:
        return sum(block.nnz for block in self._blocks[-1])

    def sum(self) -> float:
        return math.fsum(block.record.total for block in self._blocks[-1])

    def blocks(self, mode: int) -> list[StoredBlock]:
        return self._blocks[mode]

    _unread_blocks = blocks

    def fingerprint(self) -> str:
        return self._fingerprint

    @property
    def exposure(self) -> None:
        return None


def open_tensor(url: Url) -> StoredTensor:
    """Open the tensor store at a path or URL. Blocks are read, and checked, when they are used."""
    return StoredTensor(url)


def write_tensor(tensor: Any, url: Url, *, overwrite: bool = False) -> StoredTensor:
    """Write a tensor to a Zarr store, and return the stored tensor.

    Parameters
    ----------
    tensor
        A tensor, or an array from NumPy, SciPy or ``sparse``.
    url
        A local path or an object-store URL.
    overwrite
        Whether to replace a tensor store that is there. It stays whole until the new one is.
    """
    source = as_tensor(tensor)
    with begin_tensor(url, overwrite=overwrite) as draft:
        records = [
            record
            for mode in range(source.ndim)
            for record in write_blocks(draft, f"mode{mode}", source.blocks(mode))
        ]
        labels = {mode: source.labels[mode] for mode in source.modes}
        return commit_tensor(draft, records, labels, attrs=source.attrs, fingerprint=source.fingerprint())


def begin_tensor(url: Url, *, overwrite: bool = False) -> Draft:
    """Start a store. Use the draft in a ``with`` block, which tidies up unless it is committed."""
    return begin_archive(url, "tensor store", overwrite=overwrite)


def write_blocks(draft: Draft, name: str, blocks: Iterable[BlockSource]) -> list[BlockRecord]:
    """Write blocks, from any process, under a name that no other blocks have. It may be repeated."""
    records = []
    remaining = iter(blocks)
    for number in itertools.count():
        packed = bytearray()
        spans = list(_pack_some(remaining, packed))
        if not spans:
            break
        chunk = draft.write_array(f"{name}-{number}", np.frombuffer(packed, np.uint8))
        records += [span._replace(chunk=chunk) for span in spans]
    return records


def commit_tensor(
    draft: Draft,
    records: Sequence[BlockRecord],
    labels: Mapping[str, pd.Index],
    *,
    attrs: Mapping[str, Any],
    fingerprint: str | None = None,
) -> StoredTensor:
    """Write the labels and then the manifest, which finishes the store.

    Parameters
    ----------
    draft, records
        The store, and the blocks of all modes. Each mode's blocks keep the order that they have here.
    labels
        An index for every mode, by name and in order. A ``RangeIndex`` stands for no labels.
    attrs, fingerprint
        Those of the tensor. The fingerprint is by default a digest of the blocks.
    """
    shape = checks.checked_shape([len(index) for index in labels.values()])
    by_mode = [[record for record in records if record.mode == mode] for mode in range(len(shape))]
    counts = [sum(record.nnz for record in blocks) for blocks in by_mode]
    if len(set(counts)) > 1:
        raise ValueError(f"The blocks of every mode must hold the same entries, but they hold {counts}.")
    present = {f"{draft.generation}/{name}" for name in (draft.root / draft.generation).names()}
    if not all(record.chunk.rpartition("/")[0] in present for record in records):
        raise StoreError(
            f"Some blocks that were written to {draft.root} are not there. Either another process replaced "
            "the store, or the writers do not share this file system: then give an object-store URL."
        )
    contents = {
        "shape": shape,
        "modes": list(labels),
        "labels": draft.encode([index.rename(mode) for mode, index in labels.items()], "labels"),
        "attrs": draft.encode(dict(attrs), "attrs"),
        "fingerprint": fingerprint or digest(repr([shape, *(r.sha256 for r in by_mode[-1])]).encode()),
        "blocks": [[record._asdict() for record in blocks] for blocks in by_mode],
    }
    draft.commit(contents)
    return StoredTensor(draft.root)


def _pack_some(blocks: Iterator[BlockSource], packed: bytearray) -> Iterator[BlockRecord]:
    """Append blocks to `packed` until it is full, and yield their records, which name no chunk yet."""
    for source in blocks:
        block = source.load()
        start, content = len(packed), pack_block(block)
        packed += content
        total = float(block.values.sum())
        yield BlockRecord(
            block.mode, block.n_fibres, block.nnz, total, "", start, len(packed), digest(content)
        )
        if len(packed) >= _ARRAY_BYTES:
            return
