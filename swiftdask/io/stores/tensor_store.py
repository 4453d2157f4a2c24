"""A tensor's fibre blocks in a Zarr store, from which any process loads just those that it needs.

`write_tensor` writes a tensor that one process can read. To write from many, call `begin_tensor`, hand its
draft to each for `write_entries`, and give all their records to `commit_tensor`.
"""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from itertools import chain
from typing import Any

from swiftdask.io.errors import StoreError
from swiftdask.io.locations import Url
from swiftdask.io.stores import released
from swiftdask.io.stores.appending import Side, joined
from swiftdask.io.stores.archive import Draft, begin_archive, open_archive
from swiftdask.io.stores.arrays import digest
from swiftdask.io.stores.blocks import BlockRecord, StoredBlock, write_blocks
from swiftdask.io.stores.exposures import ExposurePiece, check_append, joined_exposure
from swiftdask.io.stores.segments import Placement, Segment, decoded_segments, is_in_place
from swiftdask.native.arrays import Floats, Indices
from swiftdask.runners.progress import with_progress
from swiftdask.tensor import checks
from swiftdask.tensor.base import Tensor
from swiftdask.tensor.blocks import BLOCKS_A_MODE, BlockSource, Partition, cut_blocks
from swiftdask.tensor.conversion import as_tensor
from swiftdask.tensor.exposure import Exposure
from swiftdask.tensor.labels import is_labelled
from swiftdask.tensor.shards import LazyDict, Sharded, stored
from swiftdask.tensor.sparse_tensor import SparseTensor, fingerprint_with
from swiftdask.tensor.views import LazyTensor, batches, edited_blocks


class StoredTensor(LazyTensor):
    """A tensor in a store. Its blocks, its exposure and its samples' labels are read when they are used.

    Attributes
    ----------
    url
        The store's URL, or its absolute path.
    sha256
        A digest of all that the store held when it was opened. Writing it again, or appending, changes it.
    """

    def __init__(self, url: Url) -> None:
        self._archive = archive = open_archive(url, "tensor store")
        self._contents = contents = released.current_contents(archive)
        self.url, self.sha256 = archive.root.url, archive.sha256
        self.shape, self.modes = tuple(contents["shape"]), tuple(contents["modes"])
        labels = archive.decode(contents["labels"])
        self.labels = LazyDict({mode: stored(labels, number) for number, mode in enumerate(self.modes)})
        self.attrs = archive.decode(contents["attrs"])
        self._segments = decoded_segments(archive, contents["segments"])
        self._placements = [
            Placement.decoded(archive, piece["start"], piece) for piece in contents["exposures"]
        ]
        self._blocks: dict[int, list[BlockSource]] = {}

    @cached_property
    def exposure(self) -> Exposure | None:
        exposure = joined_exposure(self._pieces(), self.labels, self.shape)
        return checks.checked_exposure(exposure, self.shape)

    @cached_property
    def coverages(self) -> tuple[Any, ...]:  # type: ignore[override]
        own = [piece.coverages for piece in self._pieces()]
        return tuple(chain(*own)) if all(own) else ()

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
            for placement, records in self._segments:
                own = [StoredBlock(self._archive.root, placement.shape, r) for r in records if r.mode == mode]
                moved = {m: to for m, to in placement.maps().items() if not is_in_place(to.new)}
                blocks += edited_blocks(own, moved) if moved else own
            self._blocks[mode] = blocks
        return self._blocks[mode]

    def _last_records(self) -> Iterator[BlockRecord]:
        return (r for segment in self._segments for r in segment.records if r.mode == self.ndim - 1)

    def _pieces(self) -> list[ExposurePiece]:
        return [
            ExposurePiece.decoded(self._archive, placement, piece["value"])
            for placement, piece in zip(self._placements, self._contents["exposures"], strict=True)
        ]

    def _segments_within(self, store: Placement) -> Iterator[Segment]:
        """Yield the segments as they are listed once samples have been appended."""
        for placement, records in self._segments:
            blocks = [StoredBlock(self._archive.root, placement.shape, r) for r in records if r.mode > 0]
            records = [block.record._replace(samples=(block.span.start, block.span.stop)) for block in blocks]
            yield Segment(placement.within(store), records)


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
        be new, and they may bring new labels in the other modes. They come after the store's own.
    """
    source = as_tensor(tensor)
    with begin_tensor(url, overwrite=overwrite, append=append) as draft:
        return write_and_commit(draft, source)


def write_and_commit(draft: Draft, tensor: Tensor) -> StoredTensor:
    """Finish a store, or a segment, with a tensor that this process can read."""
    records = []
    if isinstance(tensor, SparseTensor):
        for mode in range(1, tensor.ndim):
            records += write_blocks(draft, f"mode{mode}", tensor.blocks(mode))
    else:
        divided = batches(tensor)
        for number, batch in enumerate(with_progress(divided, len(divided), "batches")):
            columns, values = batch.entries()
            most = math.ceil(BLOCKS_A_MODE / len(divided))
            records += write_entries(draft, f"batch{number}", columns, values, tensor.shape, most)
    return commit_tensor(
        draft,
        records,
        tensor.labels,
        attrs=tensor.attrs,
        exposure=tensor.exposure,
        coverages=tensor.coverages,
        fingerprint=tensor.fingerprint(),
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
    coverages: Sequence[Any] = (),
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
    attrs, exposure, coverages, fingerprint
        Those of the tensor that was written. The fingerprint is by default a digest of the blocks.
    """
    indexes = {mode: _named(stored(labels, mode), mode) for mode in labels}
    shape = checks.checked_shape([len(index) for index in indexes.values()])
    _check_written(draft, records, len(shape))
    exposure = checks.checked_exposure(exposure, shape)
    blocks_digest = digest(repr([shape, *(r.sha256 for r in records if r.mode == len(shape) - 1)]).encode())
    fingerprint = fingerprint or fingerprint_with(blocks_digest, exposure)
    tensor, segments = Side(indexes, attrs), [Segment(Placement.whole(shape), records)]
    samples = next(iter(indexes.values()))
    pieces = [] if exposure is None else [ExposurePiece.written(draft, exposure, coverages, samples)]
    if draft.appends:
        earlier = StoredTensor(draft.root)
        tensor, old, new = joined(Side(earlier.labels, earlier.attrs), tensor)
        segments = [*earlier._segments_within(old), Segment(new, records)]
        pieces = [
            *(piece._replace(placement=piece.placement.within(old)) for piece in earlier._pieces()),
            *(piece._replace(placement=new) for piece in pieces),
        ]
        check_append(pieces, [(old, earlier.exposure), (new, exposure)], tensor)
        placed = [p if isinstance(p, range) else p.tolist() for p in new.positions]
        fingerprint = digest(repr([earlier.fingerprint(), fingerprint, placed]).encode())

    samples, *others = tensor.labels.values()
    contents = {
        "shape": checks.checked_shape(tensor.shape),
        "modes": list(tensor.labels),
        "labels": draft.encode([Sharded.of(samples) if is_labelled(samples) else samples, *others], "labels"),
        "attrs": draft.encode(dict(tensor.attrs), "attrs"),
        "fingerprint": fingerprint,
        "segments": [segment.encoded(draft) for segment in segments],
        "exposures": [piece.encoded(draft) for piece in pieces],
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
