"""Tensors that are read block by block, and views that edit their blocks as those are loaded.

A view of a tensor in memory is made at once, and is a `SparseTensor`.
"""

import hashlib
import operator
from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import pairwise
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from swiftdask.native.arrays import Array, Floats, Indices
from swiftdask.tensor.base import Tensor
from swiftdask.tensor.blocks import BlockSource, FibreBlock, group_blocks, single_block
from swiftdask.tensor.exposure import Exposure
from swiftdask.tensor.index_maps import IndexMap
from swiftdask.tensor.labels import is_labelled
from swiftdask.tensor.parts import STACKED_MODE, Part
from swiftdask.tensor.shards import LazyDict, Sharded, stored
from swiftdask.tensor.sparse_tensor import SparseTensor, canonical_entries, fingerprint_with, in_memory
from swiftdask.tensor.stacked_exposure import part_exposure

Fold: TypeAlias = Callable[[Callable[[FibreBlock], Any], Sequence[BlockSource], Callable[..., Any]], Any]
"""Applies a function to one or more blocks and combines the results in order, as a runner's `fold` does."""

NewValues: TypeAlias = Callable[[Indices, Floats], Floats]
"""Given some entries' (modes, entries) indices and their values, returns their new values."""


def revalued(tensor: Tensor, new_values: NewValues, fold: Fold) -> Tensor:
    """Return a tensor with other values in the same cells. An entry whose new value is zero is left out."""
    if isinstance(tensor, SparseTensor):
        return tensor.with_values(new_values(tensor.coords.T, tensor.values))
    return TensorView(tensor, {}, {}, new_values).measured(fold)


def capped(tensor: Tensor, cap: float | None, fold: Fold) -> Tensor:
    """Return min(tensor, cap), or the tensor itself if there is no cap."""
    return tensor if cap is None else revalued(tensor, partial(_capped_values, cap), fold)


def renumbered(
    tensor: Tensor, positions: Mapping[int, Array], labels: Mapping[str, pd.Index], fold: Fold
) -> Tensor:
    """Return a tensor with other indices in some modes. Entries that meet in a cell add up.

    Parameters
    ----------
    positions
        By the mode's number, the new index of each old one, or -1 to leave its entries out.
    labels
        By the mode's name, the labels of the new indices.
    """
    view = TensorView(tensor, {mode: IndexMap.of(new) for mode, new in positions.items()}, labels)
    return view.load() if isinstance(tensor, SparseTensor) else view.measured(fold)


@dataclass(frozen=True, eq=False)
class _EditedBlock:
    """The entries of some blocks, edited as they are loaded. Its counts are upper bounds."""

    sources: Sequence[BlockSource]
    maps: Mapping[int, IndexMap]
    new_values: NewValues | None = None

    @property
    def mode(self) -> int:
        return self.sources[0].mode

    @property
    def n_fibres(self) -> int:
        return sum(source.n_fibres for source in self.sources)

    @property
    def nnz(self) -> int:
        return sum(source.nnz for source in self.sources)

    @property
    def span(self) -> range:
        return self.maps[0].span() if 0 in self.maps else self.sources[0].span

    def load(self) -> FibreBlock:
        blocks = (self._edited(source.load()) for source in self.sources)
        if len(self.sources) > 1:
            return self._of_entries([_kept_entries(block) for block in blocks])
        block = next(blocks)
        is_sorted = all((np.diff(rows, prepend=-1) > 0).all() for rows in block.rows)
        is_canonical = is_sorted and block.values.all()
        return block if is_canonical else self._of_entries([_kept_entries(block)])

    def _edited(self, block: FibreBlock) -> FibreBlock:
        """Return a block whose rows may be out of order or -1, and whose values may be zero."""
        values = block.values if self.new_values is None else self.new_values(block.columns(), block.values)
        rows = (self.maps[mode](old) if mode in self.maps else old for mode, old in enumerate(block.rows))
        return replace(block, rows=tuple(rows), values=values)

    def _of_entries(self, entries: Sequence[tuple[Indices, Floats]]) -> FibreBlock:
        columns, values = _joined_entries(entries)
        return single_block(list(columns), values, self.mode)


def edited_blocks(
    blocks: Sequence[BlockSource], maps: Mapping[int, IndexMap], new_values: NewValues | None = None
) -> list[BlockSource]:
    """Return the blocks that may keep any entry, each with the part of the samples' map that it needs."""
    edited: list[BlockSource] = []
    for block in blocks:
        if 0 not in maps:
            edited.append(_EditedBlock([block], maps, new_values))
        elif len((samples := maps[0].within(block.span)).old):
            edited.append(_EditedBlock([block], {**maps, 0: samples}, new_values))
    return edited


def _whole_samples(blocks: Sequence[BlockSource]) -> list[BlockSource]:
    """Cut some blocks of one mode anew, in the order of the samples, so that no sample is in two."""
    starts, stops = np.array([[block.span.start, block.span.stop] for block in blocks]).reshape(-1, 2).T
    recut: list[BlockSource] = []
    for start, stop in pairwise([*np.unique(starts), stops.max(initial=0)]):
        sources = [blocks[number] for number in np.flatnonzero((starts < stop) & (start < stops)).tolist()]
        span = range(start, stop)
        recut.append(_EditedBlock(sources, {0: IndexMap(span, span)}))
    return recut


@dataclass(frozen=True, eq=False)
class SampleBatch:
    """Consecutive samples of a tensor, which any process that can read its blocks may load."""

    samples: range
    blocks: Sequence[BlockSource]
    labels: Mapping[str, pd.Index]
    attrs: dict[str, Any]
    exposure: Exposure | None

    def entries(self) -> tuple[Indices, Floats]:
        """Return the (modes, entries) indices in the whole tensor, in lexical order, and the values."""
        none = np.empty((len(self.labels), 0), np.int32), np.empty(0)
        return _joined_entries([none, *(_kept_entries(block.load()) for block in self.blocks)])

    def load(self) -> SparseTensor:
        """Return the samples as a tensor of their own, numbered from zero."""
        labels, (columns, values) = dict(self.labels), self.entries()
        columns[0] -= self.samples.start
        shape, modes = [len(index) for index in labels.values()], list(labels)
        tensor = SparseTensor(
            columns.T, values, shape, modes=modes, labels=labels, attrs=self.attrs, exposure=self.exposure
        )
        tensor.most_blocks = 1  # A batch is the work of one thread.
        return tensor


def batches(tensor: Tensor) -> list[SampleBatch]:
    """Divide all of a tensor's samples into batches, in order, of about a block each."""
    blocks = tensor.blocks(tensor.ndim - 1)
    # A block in memory is pickled whole, so a batch that took part of one would carry all its entries.
    recut = blocks if isinstance(tensor, SparseTensor) else _whole_samples(blocks)
    name, every = tensor.modes[0], stored(tensor.labels, tensor.modes[0])
    divided = []
    for partition in group_blocks({-1: recut}, len(tensor)):
        samples = partition.samples
        own = every[samples.start : samples.stop] if is_labelled(every) else pd.RangeIndex(len(samples))
        from_zero = IndexMap.from_zero(samples)
        exposure = tensor.exposure and tensor.exposure.renumbered(0, from_zero, len(samples))
        labels = LazyDict(tensor.labels) | {name: own}
        divided.append(SampleBatch(samples, partition.blocks[-1], labels, tensor.attrs, exposure))
    return divided


class LazyTensor(Tensor):
    """A tensor that is not in memory. `coords`, `values` and the conversions read all of it, and keep it."""

    @cached_property
    def _whole(self) -> SparseTensor:
        return self.load()

    @property
    def coords(self) -> Indices:
        return self._whole.coords

    @property
    def values(self) -> Floats:
        return self._whole.values

    def blocks(self, mode: int) -> Sequence[BlockSource]:
        """Return the blocks along `mode`. Those along the samples need the whole tensor to be read."""
        return self._unread_blocks(mode) if mode else self._whole.blocks(0)

    @abstractmethod
    def _unread_blocks(self, mode: int) -> Sequence[BlockSource]:
        """Return the blocks along a mode other than the first."""

    def load(self) -> SparseTensor:
        """Return the whole tensor, in memory."""
        return in_memory(self)

    def with_values(self, values: ArrayLike) -> SparseTensor:
        """Return a tensor in memory with other values at the same coordinates."""
        return self._whole.with_values(values)

    def with_exposure(self, exposure: Exposure | None) -> SparseTensor:
        """Return the same entries in memory, with another exposure or with none."""
        return self._whole.with_exposure(exposure)

    def subset(self, mode: int, positions: range | Array, labels: pd.Index | Sharded) -> Tensor:
        name = self.modes[mode]
        if isinstance(positions, range):
            return TensorView(self, {mode: IndexMap.from_zero(positions)}, {name: labels})
        distinct, first, places = np.unique(positions, return_index=True, return_inverse=True)
        if len(distinct) == len(positions):
            return TensorView(self, {mode: IndexMap(distinct, first)}, {name: labels})
        # A view cannot give one old index two new ones, so the selected indices are read into memory.
        once_each = in_memory(self.subset(mode, distinct, pd.RangeIndex(len(distinct))))
        return once_each.subset(mode, places, labels)

    def _part_tensor(self, part: Part, labels: Mapping[str, Any]) -> Tensor:
        return _PartView(self, part, labels)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name not in ("_whole", "_part_views")}


class _Measures(NamedTuple):
    nnz: int
    total: float
    digest: str


class TensorView(LazyTensor):
    """Another tensor with new indices or values. It is never held whole, and making it reads nothing."""

    def __init__(
        self,
        source: Tensor,
        maps: Mapping[int, IndexMap],
        labels: Mapping[str, Any],
        new_values: NewValues | None = None,
    ) -> None:
        self.modes, self.labels, self.attrs = source.modes, LazyDict(source.labels) | labels, source.attrs
        self.shape = tuple(len(stored(self.labels, mode)) for mode in self.modes)
        self._source, self._maps, self._new_values = source, maps, new_values
        self._blocks: dict[int, list[BlockSource]] = {}
        self._measures: _Measures | None = None

    @cached_property
    def exposure(self) -> Exposure | None:
        if (exposure := self._source.exposure) is None:
            return None
        for mode, indices in self._maps.items():
            labels = self.labels[self.modes[mode]] if mode == STACKED_MODE else None
            exposure = exposure.renumbered(mode, indices, self.shape[mode], labels)
        return exposure

    @property
    def nnz(self) -> int:
        return self._measure().nnz

    def sum(self) -> float:
        return self._measure().total

    def fingerprint(self) -> str:
        digest = hashlib.sha256(f"{self.shape} {self._measure().digest}".encode())
        return fingerprint_with(digest.hexdigest(), self.exposure)

    def _unread_blocks(self, mode: int) -> list[BlockSource]:
        if mode not in self._blocks:
            blocks = edited_blocks(self._source.blocks(mode), self._maps, self._new_values)
            # Fibres of one sample that become one fibre must be in one block.
            is_merging = any(indices.merges() for indices in self._maps.values())
            self._blocks[mode] = _whole_samples(blocks) if is_merging else blocks
        return self._blocks[mode]

    def measured(self, fold: Fold) -> "TensorView":
        """Count the entries now, with `fold`. Otherwise this process does so when it needs to."""
        self._measure(fold)
        return self

    def _measure(self, fold: Fold | None = None) -> _Measures:
        if self._measures is None:
            blocks = self.blocks(self.ndim - 1)
            if fold is not None and blocks:
                parts = fold(_measures_of, blocks, operator.add)
            else:
                parts = [part for block in blocks for part in _measures_of(block.load())]
            nnz, total, digests = zip(_Measures(0, 0.0, ""), *parts, strict=True)
            self._measures = _Measures(sum(nnz), sum(total), "".join(digests))
        return self._measures


class _PartView(TensorView):
    """One part of a stacked tensor, under its own labels and attributes."""

    def __init__(self, source: Tensor, part: Part, labels: Mapping[str, Any]) -> None:
        stacked = {source.modes[STACKED_MODE]: part.labels}
        super().__init__(source, {STACKED_MODE: IndexMap.from_zero(part.span)}, stacked)
        self.modes, self.labels, self.attrs, self._part = tuple(labels), labels, part.attrs, part

    @cached_property
    def exposure(self) -> Exposure | None:
        return part_exposure(self._source.exposure, self._part)


def _measures_of(block: FibreBlock) -> list[_Measures]:
    digest = hashlib.sha256(block.columns().tobytes() + block.values.tobytes())
    return [_Measures(block.nnz, float(block.values.sum()), digest.hexdigest())]


def _kept_entries(block: FibreBlock) -> tuple[Indices, Floats]:
    columns = block.columns()
    is_kept = (columns >= 0).all(axis=0)
    return columns[:, is_kept], block.values[is_kept]


def _joined_entries(entries: Sequence[tuple[Indices, Floats]]) -> tuple[Indices, Floats]:
    return canonical_entries(*map(np.hstack, zip(*entries, strict=True)))


def _capped_values(cap: float, columns: Indices, values: Floats) -> Floats:
    return np.minimum(values, cap)
