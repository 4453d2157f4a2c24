"""A fibre block in a store: its arrays one after another in NumPy's ``.npy`` format, in a span of a chunk.

Each array takes the narrowest type that holds it exactly.
"""

import io
import itertools
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.lib import format as npy

from swiftdask.io.errors import StoreError
from swiftdask.io.locations import Location
from swiftdask.io.stores.archive import Draft
from swiftdask.io.stores.arrays import digest, narrowed, read_checked
from swiftdask.io.stores.encoding import Json
from swiftdask.native.arrays import Array
from swiftdask.tensor.blocks import BlockSource, FibreBlock

# Blocks share an array until it has this size, so that a small tensor is a few files.
_ARRAY_BYTES = 2**25


class BlockRecord(NamedTuple):
    """What the manifest says of a block: its size, its sum, and the span of a chunk that holds it.

    `samples` are the index of its first sample and the index after its last, if those were recorded.
    """

    mode: int
    n_fibres: int
    nnz: int
    total: float
    chunk: str
    start: int
    stop: int
    sha256: str
    samples: tuple[int, int] | None

    @classmethod
    def from_json(cls, listed: Json) -> "BlockRecord":
        """Return a record that a manifest lists."""
        return cls(**listed | {"samples": listed["samples"] and tuple(listed["samples"])})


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
        return range(*self.record.samples) if self.record.samples else self.load().span

    def load(self) -> FibreBlock:
        """Read the block. Raise `StoreError` unless it is the one that was written."""
        record = self.record
        packed = read_checked(self.root, record.chunk, record.sha256, (record.start, record.stop))
        block = _unpack_block(packed, self.mode, len(self.shape))
        if not _is_within_bounds(block, self.shape):
            raise StoreError(f"{self.root} is damaged: a block in {record.chunk} has indices out of range.")
        return block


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


def _pack_some(blocks: Iterator[BlockSource], packed: bytearray) -> Iterator[BlockRecord]:
    """Append blocks to `packed` until it is full, and yield their records, which name no chunk yet."""
    for source in blocks:
        block = source.load()
        start, content = len(packed), _pack_block(block)
        packed += content
        sizes = block.mode, block.n_fibres, block.nnz, float(block.values.sum())
        yield BlockRecord(
            *sizes, "", start, len(packed), digest(content), (block.span.start, block.span.stop)
        )
        if len(packed) >= _ARRAY_BYTES:
            return


def _pack_block(block: FibreBlock) -> memoryview:
    """Return the values, positions, fibre lengths, keys and each mode's rows."""
    arrays: list[Array] = [block.values, block.positions, np.diff(block.offsets), block.keys, *block.rows]
    packed = io.BytesIO()
    for array in arrays:
        npy.write_array(packed, narrowed(array), version=(1, 0), allow_pickle=False)
    return packed.getbuffer()


def _unpack_block(packed: memoryview, mode: int, ndim: int) -> FibreBlock:
    """Invert `_pack_block` for a block along `mode` of a tensor with `ndim` modes."""
    stream = io.BytesIO(packed)
    values, positions, lengths, keys, *rows = (npy.read_array(stream) for _ in range(4 + ndim))
    offsets = np.zeros(len(lengths) + 1, np.int64)
    np.cumsum(lengths, dtype=np.int64, out=offsets[1:])
    return FibreBlock(
        mode,
        tuple(indices.astype(np.int32) for indices in rows),
        keys.astype(np.int32, order="C"),
        offsets,
        positions.astype(np.int32),
        values.astype(np.float64, copy=False),
    )


def _is_within_bounds(block: FibreBlock, shape: Sequence[int]) -> bool:
    """Say whether every index in a block points where it may. Kernels take that on trust."""
    bounded = [
        *zip(block.rows, shape, strict=True),
        (block.positions, len(block.rows[block.mode])),
        *((key, len(block.rows[mode])) for key, mode in zip(block.keys.T, block.other_modes, strict=True)),
    ]
    return (
        all(indices.view(np.uint32).max(initial=0) < bound for indices, bound in bounded)
        and len(block.offsets) == block.n_fibres + 1
        and block.offsets[-1] == len(block.positions) == block.nnz
        and bool((block.offsets[1:] > block.offsets[:-1]).all())
    )
