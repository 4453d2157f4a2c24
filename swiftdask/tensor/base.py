"""What every tensor offers, whether it is in memory or in a store."""

import html
import logging
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from typing import Any, NoReturn

import numpy as np
import pandas as pd

from swiftdask.native.arrays import Array, Floats, Indices
from swiftdask.tensor.blocks import BlockSource, Partition, group_blocks
from swiftdask.tensor.exposure import Exposure
from swiftdask.tensor.labels import find_labels, is_labelled
from swiftdask.tensor.parts import STACKED_MODE, Part, mode_range, part_numbers, parts_of
from swiftdask.tensor.shards import LazyDict, Sharded, sharded, stored

logger = logging.getLogger(__name__)

_SHOWN_LABELS = 5


class Tensor(ABC):
    """A labelled sparse nonnegative tensor that can be read block by block.

    Attributes
    ----------
    shape
        The length of each mode. The first mode holds the samples.
    modes
        The name of each mode.
    labels
        The labels of each mode, by its name. A mode without labels has a ``pandas.RangeIndex``.
    attrs
        JSON values that stores and models keep, such as how the tensor's table was read.
    coverages
        For a tensor fresh from `swiftdask.read`, the table of ``observed`` or ``missing``. A store keeps
        it, since the exposure alone does not say what was observed in periods that an append adds.
    """

    shape: tuple[int, ...]
    modes: tuple[str, ...]
    labels: Mapping[str, pd.Index]
    attrs: dict[str, Any]
    coverages: tuple[Any, ...] = ()

    @property
    def ndim(self) -> int:
        """The number of modes."""
        return len(self.shape)

    @cached_property
    def parts(self) -> dict[str, Part]:
        """The tables that `swiftdask.stack` put side by side along the second mode, by name, if any."""
        return parts_of(self.labels[self.modes[STACKED_MODE]], self.attrs) if "parts" in self.attrs else {}

    @property
    @abstractmethod
    def exposure(self) -> Exposure | None:
        """How much each cell was observed, or None if all were observed alike."""

    @property
    @abstractmethod
    def nnz(self) -> int:
        """The number of positive entries."""

    @property
    @abstractmethod
    def coords(self) -> Indices:
        """The (nonzeros, modes) indices of the positive entries, in lexical order."""

    @property
    @abstractmethod
    def values(self) -> Floats:
        """The positive entries, in the order of `coords`."""

    @abstractmethod
    def sum(self) -> float:
        """Return the sum of the entries."""

    @abstractmethod
    def blocks(self, mode: int) -> Sequence[BlockSource]:
        """Return the nonzero fibres along `mode`, in blocks. Every call returns the same objects."""

    @abstractmethod
    def fingerprint(self) -> str:
        """Return a digest that differs between tensors with different entries or exposures."""

    @abstractmethod
    def subset(self, mode: int, positions: range | Array, labels: pd.Index | Sharded) -> "Tensor":
        """Return the tensor whose `mode` has the given positions of this one's, under these labels."""

    @abstractmethod
    def _part_tensor(self, part: Part, labels: Mapping[str, Any]) -> "Tensor":
        """Return the tensor of one part, given the labels of all its modes."""

    def part(self, name: str) -> "Tensor":
        """Return one part of a stacked tensor, with all the samples and its own labels, attrs and exposure.

        Its second mode has the part's name. The part of a store is read only when it is used.
        """
        if name not in self.parts:
            advice = f"The parts are {', '.join(self.parts)}" if self.parts else "The tensor is not stacked"
            raise ValueError(f"There is no part {name!r}. {advice}.")
        if name not in self._part_views:
            labels = [(mode, stored(self.labels, mode)) for mode in self.modes]
            labels[STACKED_MODE] = name, self.parts[name].labels
            self._part_views[name] = self._part_tensor(self.parts[name], LazyDict(dict(labels)))
        return self._part_views[name]

    @cached_property
    def _part_views(self) -> dict[str, "Tensor"]:
        return {}

    def partitions(self, modes: Iterable[int] | None = None) -> list[Partition]:
        """Divide the samples into ranges, each with its blocks of `modes`: by default all but the first."""
        chosen = range(1, self.ndim) if modes is None else modes
        return group_blocks({mode: self.blocks(mode) for mode in chosen}, len(self))

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, samples: Any) -> "Tensor":
        """Select samples by position, slice or mask. The other modes stay whole.

        A sample that is selected twice cannot keep its label, so the result's samples are then numbered.
        """
        if isinstance(samples, tuple):  # scikit-learn asks for X[rows, ...]
            if not all(key is ... or (isinstance(key, slice) and key == slice(None)) for key in samples[1:]):
                raise IndexError("A tensor is indexed by sample only. Use sel() for the other modes.")
            samples = samples[0]
        chosen = _positions(samples, len(self))
        labels = stored(self.labels, self.modes[0])
        if not is_labelled(labels) or not (isinstance(chosen, range) or pd.Index(chosen).is_unique):
            labels = pd.RangeIndex(len(chosen), name=self.modes[0])
        else:
            labels = labels[chosen.start : chosen.stop] if isinstance(chosen, range) else labels.take(chosen)
        return self.subset(0, chosen, labels)

    def sel(self, labels: Mapping[str, Any] | None = None, /, **labels_by_mode: Any) -> "Tensor":
        """Select by label, along any modes. No mode is dropped.

        Parameters
        ----------
        labels, **labels_by_mode
            For each mode to select from: one label, a list in the order wanted, or a slice of labels that
            includes both its ends. A mode without labels is selected from by its numbers, and keeps them.
            A part's name selects among that part's labels, and the other parts stay whole.
        """
        tensor = self
        for name, sought in {**(labels or {}), **labels_by_mode}.items():
            mode, span = mode_range(name, self.modes, tensor.shape, tensor.parts)
            index = sharded(tensor.labels, self.modes[mode])
            if name in self.parts:
                own = span.start + find_labels(sought, Sharded.of(tensor.parts[name].labels), name)
                positions = np.r_[: span.start, own, span.stop : len(index)]
            else:
                positions = find_labels(sought, index, self.modes[mode])
            if self.parts and mode == STACKED_MODE:  # The labels of a part must stay together.
                owners = part_numbers(index.take(positions), list(self.parts))
                positions = positions[np.argsort(owners, kind="stable")]
            kept = index.take(positions)
            kept = kept if is_labelled(kept) else pd.Index(kept.to_numpy(), name=kept.name)
            tensor = tensor.subset(mode, positions, kept)
        return tensor

    def to_sparse(self) -> Any:
        """Return the entries as a ``sparse.COO``."""
        import sparse

        warn_of_lost_exposure(self, "A sparse array")
        columns, values = self.coords.T.astype(np.intp), self.values.copy()
        return sparse.COO(columns, values, self.shape, has_duplicates=False, sorted=True)

    def to_dense(self) -> Floats:
        """Return the entries as a NumPy array."""
        warn_of_lost_exposure(self, "A NumPy array")
        dense = np.zeros(self.shape)
        dense[tuple(self.coords.T)] = self.values
        return dense

    def __array__(self, *arguments: Any, **options: Any) -> NoReturn:
        # NumPy would otherwise take the tensor apart as a sequence, sample by sample.
        raise ValueError(
            "A tensor is not made dense unasked. Give X.to_dense() for its cells, or X.coords for the "
            "positions of its entries."
        )

    def __repr__(self) -> str:
        sizes = " x ".join(f"{size:,} {mode}" for size, mode in zip(self.shape, self.modes, strict=True))
        parts = ", ".join(f"{len(part.span):,} {name}" for name, part in self.parts.items())
        sizes += f" ({parts})" if parts else ""
        return f"<{type(self).__name__}: {sizes}, {self.nnz:,} nonzeros{self._exposure_clause()}>"

    def _repr_html_(self) -> str:
        """List the modes. No sample is named, as notebooks get passed around."""
        rows = [[self.modes[0], f"{len(self):,}", ""]]
        for mode in [*(self.parts or self.modes[1:2]), *self.modes[2:]]:
            labels = self.parts[mode].labels if mode in self.parts else self.labels[mode]
            first = [*labels[:_SHOWN_LABELS].astype("str"), *["…"] * (len(labels) > _SHOWN_LABELS)]
            rows.append([mode, f"{len(labels):,}", ", ".join(first) if is_labelled(labels) else ""])
        caption = f"{type(self).__name__} with {self.nnz:,} nonzeros that sum to {self.sum():,.10g}"
        return html_table(caption + self._exposure_clause(), ["mode", "size", "labels"], rows)

    def _exposure_clause(self) -> str:
        if self.exposure is None:
            return ""
        return f", exposure by {' and '.join(self.modes[mode] for mode in self.exposure.modes)}"


def _positions(samples: Any, size: int) -> range | Array:
    """Return the positions that a key selects. Consecutive ones are a range, however many they are."""
    if samples is ... or isinstance(samples, slice):
        chosen = range(size) if samples is ... else range(size)[samples]
        return chosen if chosen.step == 1 else np.array(chosen, np.int64)
    key = np.atleast_1d(samples)
    if key.dtype == bool and key.shape == (size,):
        return np.flatnonzero(key)
    if key.ndim > 1 or (key.size and key.dtype.kind not in "iu"):
        raise IndexError(
            f"Give a slice, positions, or a mask of {size:,} samples. To select by label, use sel()."
        )
    if (is_outside := (key < -size) | (key >= size)).any():
        raise IndexError(f"There is no sample at position {key[is_outside][0]}: the tensor has {size:,}.")
    return key.astype(np.int64) % max(size, 1)


def warn_of_lost_exposure(tensor: Tensor, target: str) -> None:
    """Say that `target` cannot hold the tensor's exposure, if it has one."""
    if tensor.exposure is not None:
        logger.warning("%s cannot hold the tensor's exposure, so unobserved cells are zeros in it.", target)


def html_table(caption: str, header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    """Return a table for a notebook, in which text is neither markup nor mathematics."""
    lines = [
        "".join(f'<{tag} style="text-align: left">{html.escape(cell)}</{tag}>' for cell in cells)
        for tag, cells in [("th", header), *(("td", row) for row in rows)]
    ]
    body = "".join(f"<tr>{line}</tr>" for line in lines)
    return (
        f'<div class="tex2jax_ignore mathjax_ignore"><b>{html.escape(caption)}</b><table>{body}</table></div>'
    )
