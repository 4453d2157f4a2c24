"""The labelled sparse tensor, in memory."""

import hashlib
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from swiftdask.native.arrays import Array, Floats, Indices, frozen
from swiftdask.tensor import checks
from swiftdask.tensor.base import Tensor
from swiftdask.tensor.blocks import BLOCKS_A_MODE, FibreBlock, cut_blocks
from swiftdask.tensor.exposure import Exposure, expand_ranges
from swiftdask.tensor.ordering import is_strictly_sorted, lexical_order, run_starts
from swiftdask.tensor.parts import STACKED_MODE, Part
from swiftdask.tensor.shards import Sharded
from swiftdask.tensor.stacked_exposure import part_exposure


class SparseTensor(Tensor):
    """A labelled sparse nonnegative tensor of order two or more.

    Repeated coordinates add up and zeros are dropped. The tensor copies its input and never changes.

    Parameters
    ----------
    coords
        (nonzeros, modes) indices, from zero.
    values
        (nonzeros,) finite nonnegative numbers.
    shape
        The length of each mode. The first mode holds the samples.
    modes
        The modes' names. By default, mode0, mode1 and so on.
    labels
        Distinct labels for some or all of the modes, by name.
    attrs
        JSON values to keep with the tensor.
    exposure
        How much each cell was observed. No entry may be in a cell that was not.

    Examples
    --------
    >>> X = SparseTensor([[0, 1], [2, 0], [0, 1]], [1, 5, 2], (3, 2), modes=["patient", "drug"])
    >>> X
    <SparseTensor: 3 patient x 2 drug, 2 nonzeros>
    >>> X[[2, 0]].to_dense()
    array([[5., 0.],
           [0., 3.]])
    """

    most_blocks = BLOCKS_A_MODE
    """How many blocks a mode is cut into, for threads to share."""

    def __init__(
        self,
        coords: ArrayLike,
        values: ArrayLike,
        shape: Sequence[int],
        *,
        modes: Sequence[str] | None = None,
        labels: Mapping[str, Any] | None = None,
        attrs: Mapping[str, Any] | None = None,
        exposure: Exposure | None = None,
    ) -> None:
        self.shape = checks.checked_shape(shape)
        self.modes = checks.checked_modes(modes, self.ndim)
        self.labels = checks.checked_labels(labels, self.modes, self.shape)
        self.attrs = dict(attrs or {})
        columns = checks.checked_columns(coords, self.modes, self.shape)
        columns, summed = canonical_entries(columns, checks.checked_values(values, columns))
        self._exposure = checks.checked_exposure(exposure, self.shape)
        checks.check_observed(exposure, columns, self.modes)
        self._columns: Indices = frozen(columns)
        self._values: Floats = frozen(summed)
        self._blocks: dict[int, list[FibreBlock]] = {}

    @property
    def exposure(self) -> Exposure | None:
        return self._exposure

    @property
    def coords(self) -> Indices:
        return self._columns.T

    @property
    def values(self) -> Floats:
        return self._values

    @property
    def nnz(self) -> int:
        return len(self._values)

    def sum(self) -> float:
        return float(self._values.sum())

    def blocks(self, mode: int) -> list[FibreBlock]:
        if mode not in self._blocks:
            self._blocks[mode] = cut_blocks(
                list(self._columns), self._values, mode, self.shape[mode], most_blocks=self.most_blocks
            )
        return self._blocks[mode]

    def fingerprint(self) -> str:
        digest = hashlib.sha256(repr(self.shape).encode())
        digest.update(self._columns.data)
        digest.update(self._values.data)
        return fingerprint_with(digest.hexdigest(), self.exposure)

    def load(self) -> "SparseTensor":
        """Return the tensor itself, as it is in memory already."""
        return self

    def with_values(self, values: ArrayLike) -> "SparseTensor":
        """Return a tensor with other values at the same coordinates."""
        return _like(self, self.coords, values, self.exposure)

    def with_exposure(self, exposure: Exposure | None) -> "SparseTensor":
        """Return the same entries with another exposure, or with none."""
        return _like(self, self.coords, self.values, exposure)

    def subset(self, mode: int, positions: range | Array, labels: pd.Index | Sharded) -> "SparseTensor":
        chosen = np.array(positions, np.int32)
        order = lexical_order([self._columns[mode]]) if mode else slice(None)
        along = self._columns[mode, order]
        indices, entries = expand_ranges(np.searchsorted(along, chosen), np.searchsorted(along, chosen + 1))
        columns = self._columns[:, order][:, entries]
        columns[mode] = indices
        subset = SparseTensor(
            columns.T,
            self._values[order][entries],
            (*self.shape[:mode], len(chosen), *self.shape[mode + 1 :]),
            modes=self.modes,
            labels={**self.labels, self.modes[mode]: labels},
            attrs=self.attrs,
            exposure=None if self.exposure is None else self.exposure.take(mode, chosen),
        )
        subset.most_blocks = self.most_blocks
        return subset

    def _part_tensor(self, part: Part, labels: Mapping[str, Any]) -> "SparseTensor":
        along = self._columns[STACKED_MODE]
        is_inside = (part.span.start <= along) & (along < part.span.stop)
        columns = self._columns[:, is_inside]
        columns[STACKED_MODE] -= part.span.start
        alone = SparseTensor(
            columns.T,
            self._values[is_inside],
            [len(index) for index in labels.values()],
            modes=list(labels),
            labels=labels,
            attrs=part.attrs,
            exposure=part_exposure(self.exposure, part),
        )
        alone.most_blocks = self.most_blocks
        return alone

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_blocks": {}, "_part_views": {}}


def in_memory(tensor: Tensor) -> SparseTensor:
    """Return any tensor as a `SparseTensor`. One in a store is read whole."""
    if isinstance(tensor, SparseTensor):
        return tensor
    sources = tensor.blocks(tensor.ndim - 1)  # Their entries are in lexical order, so they need no sorting.
    most = sum(source.nnz for source in sources)
    columns, values, count = np.empty((tensor.ndim, most), np.int32), np.empty(most), 0
    for source in sources:
        block = source.load()
        entries = slice(count, count + block.nnz)
        count = entries.stop
        columns[:, entries], values[entries] = block.columns(), block.values
    return _like(tensor, columns.T[:count], values[:count], tensor.exposure)


def fingerprint_with(fingerprint: str, exposure: Exposure | None) -> str:
    """Return the fingerprint of a tensor, given that of its entries."""
    if exposure is None:
        return fingerprint
    for _, table in exposure.tables:
        digest = hashlib.sha256(f"{fingerprint} {[*map(int, table.modes)]} {table.fill}".encode())
        for array in (table.starts, table.lengths, table.weights):
            digest.update(np.ascontiguousarray(array).data)
        fingerprint = digest.hexdigest()
    return fingerprint


def _like(tensor: Tensor, coords: Indices, values: ArrayLike, exposure: Exposure | None) -> SparseTensor:
    labels, attrs = tensor.labels, tensor.attrs
    return SparseTensor(
        coords, values, tensor.shape, modes=tensor.modes, labels=labels, attrs=attrs, exposure=exposure
    )


def canonical_entries(columns: Indices, values: Floats) -> tuple[Indices, Floats]:
    """Sort (modes, entries) indices and their values lexically, add up repeats, and drop zeros."""
    if not is_strictly_sorted(list(columns)):
        order = lexical_order(list(columns))
        columns = columns.take(order, axis=1)
        starts = run_starts(list(columns))
        columns, values = columns.take(starts, axis=1), np.add.reduceat(values[order], starts)
    if not values.all():
        columns, values = columns[:, values > 0], values[values > 0]
    return columns, values
