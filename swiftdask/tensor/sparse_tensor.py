"""The labelled sparse tensor, in memory."""

import hashlib
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from swiftdask.native.arrays import Floats, Indices, frozen
from swiftdask.tensor import checks
from swiftdask.tensor.base import Tensor, is_labelled
from swiftdask.tensor.blocks import FibreBlock, cut_blocks
from swiftdask.tensor.ordering import is_strictly_sorted, lexical_order, run_starts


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

    Examples
    --------
    >>> X = SparseTensor([[0, 1], [2, 0], [0, 1]], [1, 5, 2], (3, 2), modes=["patient", "drug"])
    >>> X
    <SparseTensor: 3 patient x 2 drug, 2 nonzeros>
    >>> X[[2, 0]].to_dense()
    array([[5., 0.],
           [0., 3.]])
    """

    def __init__(
        self,
        coords: ArrayLike,
        values: ArrayLike,
        shape: Sequence[int],
        *,
        modes: Sequence[str] | None = None,
        labels: Mapping[str, Any] | None = None,
        attrs: Mapping[str, Any] | None = None,
    ) -> None:
        self.shape = checks.checked_shape(shape)
        self.modes = checks.checked_modes(modes, self.ndim)
        self.labels = checks.checked_labels(labels, self.modes, self.shape)
        self.attrs = dict(attrs or {})
        columns = checks.checked_columns(coords, self.modes, self.shape)
        columns, summed = canonical_entries(columns, checks.checked_values(values, columns))
        self._columns: Indices = frozen(columns)
        self._values: Floats = frozen(summed)
        self._blocks: dict[int, list[FibreBlock]] = {}

    @property
    def coords(self) -> Indices:
        """The (nonzeros, modes) indices of the positive entries, in lexical order."""
        return self._columns.T

    @property
    def values(self) -> Floats:
        """The positive entries, in the order of `coords`."""
        return self._values

    @property
    def nnz(self) -> int:
        return len(self._values)

    def sum(self) -> float:
        return float(self._values.sum())

    def blocks(self, mode: int) -> list[FibreBlock]:
        if mode not in self._blocks:
            self._blocks[mode] = cut_blocks(list(self._columns), self._values, mode, self.shape[mode])
        return self._blocks[mode]

    def fingerprint(self) -> str:
        digest = hashlib.sha256(repr(self.shape).encode())
        digest.update(self._columns.data)
        digest.update(self._values.data)
        return digest.hexdigest()

    def with_values(self, values: ArrayLike) -> "SparseTensor":
        """Return a tensor with other values at the same coordinates."""
        return SparseTensor(
            self.coords, values, self.shape, modes=self.modes, labels=self.labels, attrs=self.attrs
        )

    def to_sparse(self) -> Any:
        """Return the tensor as a ``sparse.COO``."""
        import sparse

        columns, values = self._columns.astype(np.intp), self._values.copy()
        return sparse.COO(columns, values, self.shape, has_duplicates=False, sorted=True)

    def to_dense(self) -> Floats:
        """Return the tensor as a NumPy array."""
        dense = np.zeros(self.shape)
        dense[tuple(self._columns)] = self._values
        return dense

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, samples: Any) -> "SparseTensor":
        """Select samples by position, slice or mask. The other modes stay whole.

        A sample that is selected twice cannot keep its label, so the result's samples are then numbered.
        """
        if isinstance(samples, tuple):  # scikit-learn asks for X[rows, ...]
            if not all(key is ... or (isinstance(key, slice) and key == slice(None)) for key in samples[1:]):
                raise IndexError("A SparseTensor is sliced by sample only. Use to_sparse() for other modes.")
            samples = samples[0]
        chosen = np.atleast_1d(np.arange(len(self))[samples])
        starts = np.searchsorted(self._columns[0], chosen)
        counts = np.searchsorted(self._columns[0], chosen, side="right") - starts
        entries = np.repeat(starts - (np.cumsum(counts) - counts), counts) + np.arange(counts.sum())
        columns = self._columns[:, entries]
        columns[0] = np.repeat(np.arange(len(chosen)), counts)

        labels = dict(self.labels)
        sample_labels = labels.pop(self.modes[0])
        if is_labelled(sample_labels) and sample_labels[chosen].is_unique:
            labels[self.modes[0]] = sample_labels[chosen]
        shape = (len(chosen), *self.shape[1:])
        return SparseTensor(
            columns.T, self._values[entries], shape, modes=self.modes, labels=labels, attrs=self.attrs
        )

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_blocks": {}}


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
