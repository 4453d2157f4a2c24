"""A tensor's fibre blocks in a Zarr store, from which any process loads just those that it needs.

`write_tensor` writes a tensor that one process can read. To write from many, call `begin_tensor`, hand its
draft to each for `write_entries`, and give all their records to `commit_tensor`.

A store is a list of *segments*: its first writing, and each batch of samples appended since. A segment's
blocks keep the indices with which they were written, and the manifest says where those now lie.
"""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from swiftdask.io.errors import StoreError
from swiftdask.io.locations import Url
from swiftdask.io.stores import released
from swiftdask.io.stores.appending import joined_exposure, joined_labels, joined_samples
from swiftdask.io.stores.archive import Draft, begin_archive, open_archive
from swiftdask.io.stores.arrays import digest
from swiftdask.io.stores.blocks import BlockRecord, StoredBlock, write_blocks
from swiftdask.io.stores.encoding import Json
from swiftdask.io.tables.ledger import appended_attrs
from swiftdask.native.arrays import Array, Floats, Indices
from swiftdask.runners.progress import with_progress
from swiftdask.tensor import checks
from swiftdask.tensor.blocks import BLOCKS_A_MODE, BlockSource, Partition, cut_blocks
from swiftdask.tensor.conversion import as_tensor
from swiftdask.tensor.exposure import Exposure
from swiftdask.tensor.labels import is_labelled
from swiftdask.tensor.shards import LazyDict, Sharded, stored
from swiftdask.tensor.sparse_tensor import SparseTensor, fingerprint_with
from swiftdask.tensor.views import IndexMap, LazyTensor, batches, edited_blocks


class _Segment(NamedTuple):
    """Samples that were written together: their shape then, and the records of their blocks.

    `positions` has, for each mode but the first, where their indices lie in the store's.
    """

    shape: tuple[int, ...]
    records: list[BlockRecord]
    positions: list[range | Array]


class StoredTensor(LazyTensor):
    """A tensor in a store. Its blocks, its exposure and its samples' labels are read when they are used.

    Attributes
    ----------
    url
        The store's URL, or its absolute path.
    sha256
        A digest of all that the store held when it was opened. Writing it again, or appending, changes it.
    version
        The version of the format in which the store was last written.
    """

    def __init__(self, url: Url) -> None:
        self._archive = archive = open_archive(url, "tensor store")
        self._contents = contents = released.current_contents(archive)
        self.url, self.sha256, self.version = archive.root.url, archive.sha256, archive.version
        self.shape, self.modes = tuple(contents["shape"]), tuple(contents["modes"])
        labels = archive.decode(contents["labels"])
        self.labels = LazyDict({mode: stored(labels, number) for number, mode in enumerate(self.modes)})
        self.attrs = archive.decode(contents["attrs"])
        self._segments = list(map(self._segment, contents["segments"]))
        self._blocks: dict[int, list[BlockSource]] = {}

    @cached_property
    def exposure(self) -> Exposure | None:
        exposure = self._archive.decode(self._contents["exposure"])
        return checks.checked_exposure(exposure, self.shape)

    @property
    def nnz(self) -> int:
        return sum(record.nnz for record in self._last_records())

    def sum(self) -> float:
        return math.fsum(record.total for record in self._last_records())

    def fingerprint(self) -> str:
        return str(self._contents["fingerprint"])

    def blocks(self, mode: int) -> Sequence[BlockSource]:
        return self._unread_blocks(mode) if released.is_cut_by_mode(self._archive) else super().blocks(mode)

    def partitions(self, modes: Iterable[int] | None = None) -> list[Partition]:
        if not released.is_cut_by_mode(self._archive):
            return super().partitions(modes)
        chosen = range(1, self.ndim) if modes is None else modes
        return [Partition(range(len(self)), {mode: list(self.blocks(mode)) for mode in chosen})]

    def _unread_blocks(self, mode: int) -> list[BlockSource]:
        if mode not in self._blocks:
            blocks: list[BlockSource] = []
            start = 0
            for shape, records, positions in self._segments:
                own = [StoredBlock(self._archive.root, shape, r) for r in records if r.mode == mode]
                maps = _index_maps(range(start, start + shape[0]), positions)
                start += shape[0]
                moved = {m: to for m, to in maps.items() if not _is_in_place(to.new)}
                blocks += edited_blocks(own, moved) if moved else own
            self._blocks[mode] = blocks
        return self._blocks[mode]

    def _segment(self, listed: Json) -> _Segment:
        shape, positions = tuple(listed["shape"]), self._archive.decode(listed["positions"])
        for moved, old, new in zip(positions, shape[1:], self.shape[1:], strict=True):
            needed = IndexMap(range(old), moved).span().stop if len(moved) else 0
            if len(moved) != old or needed > new:
                raise StoreError(f"{self.url} is damaged: a segment has indices out of range.")
        return _Segment(shape, list(map(BlockRecord.from_json, listed["blocks"])), positions)

    def _last_records(self) -> Iterator[BlockRecord]:
        return (r for segment in self._segments for r in segment.records if r.mode == self.ndim - 1)

    def _segments_among(self, positions: Sequence[range | Array]) -> Iterator[_Segment]:
        """Yield the segments as a larger store has them, given where this one's indices lie in that."""
        for shape, records, old in self._segments:
            blocks = [StoredBlock(self._archive.root, shape, record) for record in records if record.mode > 0]
            records = [block.record._replace(samples=(block.span.start, block.span.stop)) for block in blocks]
            pairs = zip(positions, old, strict=True)
            moved = [own if _is_in_place(new) else np.take(new, own) for new, own in pairs]
            yield _Segment(shape, records, moved)


def open_tensor(url: Url) -> StoredTensor:
    """Open the tensor store at a path or URL. Blocks are read, and checked, when they are used."""
    return StoredTensor(url)


def write_tensor(tensor: Any, url: Url, *, overwrite: bool = False, append: bool = False) -> StoredTensor:
    """Write a tensor to a Zarr store, and return the stored tensor.

    Parameters
    ----------
    tensor
        A tensor, or an array from NumPy, SciPy or ``sparse``. One in a store is copied in batches.
    url
        A local path or an object-store URL.
    overwrite
        Whether to replace a tensor store that is there. It stays whole until the new one is.
    append
        Whether to add the tensor's samples to a store that is there, without rewriting that. The samples must
        be new, and they may bring new labels in the other modes.
    """
    source = as_tensor(tensor)
    with begin_tensor(url, overwrite=overwrite, append=append) as draft:
        records = []
        if isinstance(source, SparseTensor):
            for mode in range(1, source.ndim):
                records += write_blocks(draft, f"mode{mode}", source.blocks(mode))
        else:
            divided = batches(source)
            for number, batch in enumerate(with_progress(divided, len(divided), "batches")):
                columns, values = batch.entries()
                most = math.ceil(BLOCKS_A_MODE / len(divided))
                records += write_entries(draft, f"batch{number}", columns, values, source.shape, most)
        return commit_tensor(
            draft,
            records,
            source.labels,
            attrs=source.attrs,
            exposure=source.exposure,
            fingerprint=source.fingerprint(),
        )


def begin_tensor(url: Url, *, overwrite: bool = False, append: bool = False) -> Draft:
    """Start a store or a segment. Use the draft in a ``with`` block, which tidies up on failure."""
    if overwrite and append:
        raise ValueError("Give either overwrite=True (--force) or append=True (--append), not both.")
    return begin_archive(url, "tensor store", overwrite=overwrite, append=append)


def write_entries(
    draft: Draft,
    name: str,
    columns: Indices | Sequence[Indices],
    values: Floats,
    shape: Sequence[int],
    most_blocks: int = BLOCKS_A_MODE,
) -> list[BlockRecord]:
    """Cut all the entries of some samples, distinct and in lexical order, into blocks, and write those."""
    blocks = (
        block
        for mode in range(1, len(shape))
        for block in cut_blocks(list(columns), values, mode, shape[mode], most_blocks=most_blocks)
    )
    return write_blocks(draft, name, blocks)


def commit_tensor(
    draft: Draft,
    records: Sequence[BlockRecord],
    labels: Mapping[str, Any],
    *,
    attrs: Mapping[str, Any],
    exposure: Exposure | None = None,
    fingerprint: str | None = None,
) -> StoredTensor:
    """Write the labels and then the manifest, which finishes the store.

    Parameters
    ----------
    draft, records
        The store, and the blocks of every mode but the first. Each mode's are in the order of their samples.
    labels
        An index for every mode, by name and in order. A ``RangeIndex`` stands for no labels, and the samples'
        may be in shards. When appending, these and the blocks describe the new samples alone.
    attrs, exposure, fingerprint
        Those of the tensor that was written. The fingerprint is by default a digest of the blocks.
    """
    indexes = {mode: _named(stored(labels, mode), mode) for mode in labels}
    shape = checks.checked_shape([len(index) for index in indexes.values()])
    _check_written(draft, records, len(shape))
    exposure = checks.checked_exposure(exposure, shape)
    blocks_digest = digest(repr([shape, *(r.sha256 for r in records if r.mode == len(shape) - 1)]).encode())
    fingerprint = fingerprint or fingerprint_with(blocks_digest, exposure)
    segments = [_Segment(shape, list(records), [*map(range, shape[1:])])]
    if draft.appends:
        earlier = StoredTensor(draft.root)
        indexes, segments, exposure = _appended(earlier, indexes, segments[0], exposure)
        attrs = appended_attrs(earlier.attrs, attrs)
        placed = [p if isinstance(p, range) else p.tolist() for p in segments[-1].positions]
        fingerprint = digest(repr([earlier.fingerprint(), fingerprint, placed]).encode())

    samples, *others = indexes.values()
    contents = {
        "shape": checks.checked_shape([len(index) for index in indexes.values()]),
        "modes": list(indexes),
        "labels": draft.encode([Sharded.of(samples) if is_labelled(samples) else samples, *others], "labels"),
        "attrs": draft.encode(dict(attrs), "attrs"),
        "exposure": draft.encode(exposure, "exposure"),
        "fingerprint": fingerprint,
        "segments": [_segment_json(draft, segment) for segment in segments],
    }
    draft.commit(contents)
    return StoredTensor(draft.root)


def _named(labels: Any, mode: str) -> Any:
    return labels if isinstance(labels, Sharded) else labels.rename(mode)


def _check_written(draft: Draft, records: Sequence[BlockRecord], ndim: int) -> None:
    counts = [sum(record.nnz for record in records if record.mode == mode) for mode in range(1, ndim)]
    if len(set(counts)) > 1:
        raise ValueError(f"The blocks of every mode must hold the same entries, but they hold {counts}.")
    present = {f"{draft.generation}/{name}" for name in (draft.root / draft.generation).names()}
    if not all(record.chunk.rpartition("/")[0] in present for record in records):
        raise StoreError(
            f"Some blocks that were written to {draft.root} are not there. Either another process replaced "
            "the store, or the writers do not share this file system: then give an object-store URL."
        )


def _appended(
    earlier: StoredTensor, labels: Mapping[str, Any], added: _Segment, exposure: Exposure | None
) -> tuple[dict[str, Any], list[_Segment], Exposure | None]:
    """Return the labels, the segments and the exposure of a store with one more segment."""
    if tuple(labels) != earlier.modes:
        raise ValueError(
            f"The store's modes are {', '.join(earlier.modes)}, but the new data's are {', '.join(labels)}. "
            "Read the data with the store's modes, in their order."
        )
    first, *others = earlier.modes
    samples = joined_samples(stored(earlier.labels, first), labels[first], first)
    indexes, old, new = zip(*(joined_labels(earlier.labels[m], labels[m], m) for m in others), strict=True)
    shape = (len(samples), *map(len, indexes))
    maps = [_index_maps(range(len(earlier)), old), _index_maps(range(len(earlier), len(samples)), new)]
    return (
        dict(zip(earlier.modes, [samples, *indexes], strict=True)),
        [*earlier._segments_among(old), added._replace(positions=list(new))],
        joined_exposure([earlier.exposure, exposure], maps, shape),
    )


def _index_maps(samples: range, positions: Sequence[range | Array]) -> dict[int, IndexMap]:
    return {mode: IndexMap(range(len(new)), new) for mode, new in enumerate([samples, *positions])}


def _is_in_place(positions: range | Array) -> bool:
    if isinstance(positions, range):
        return positions.start == 0
    return np.array_equal(positions, np.arange(len(positions)))


def _segment_json(draft: Draft, segment: _Segment) -> Json:
    positions = [range(len(moved)) if _is_in_place(moved) else moved for moved in segment.positions]
    blocks = [record._asdict() for record in segment.records]
    return {"shape": segment.shape, "positions": draft.encode(positions, "positions"), "blocks": blocks}
