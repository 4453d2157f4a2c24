"""What every tensor offers, whether it is in memory or in a store."""

import html
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from numbers import Integral
from typing import Any

import pandas as pd

from swiftdask.tensor.blocks import BlockSource
from swiftdask.tensor.exposure import Exposure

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
    """

    shape: tuple[int, ...]
    modes: tuple[str, ...]
    labels: Mapping[str, pd.Index]
    attrs: dict[str, Any]
    exposure: Exposure | None = None

    @property
    def ndim(self) -> int:
        """The number of modes."""
        return len(self.shape)

    @property
    @abstractmethod
    def nnz(self) -> int:
        """The number of positive entries."""

    @abstractmethod
    def sum(self) -> float:
        """Return the sum of the entries."""

    @abstractmethod
    def blocks(self, mode: int) -> Sequence[BlockSource]:
        """Return the nonzero fibres along `mode`, in blocks. Every call returns the same objects."""

    @abstractmethod
    def fingerprint(self) -> str:
        """Return a digest that differs between tensors with different entries."""

    def __repr__(self) -> str:
        sizes = " x ".join(f"{size:,} {mode}" for size, mode in zip(self.shape, self.modes, strict=True))
        return f"<{type(self).__name__}: {sizes}, {self.nnz:,} nonzeros>"

    def _repr_html_(self) -> str:
        """List the modes. No sample is named, as notebooks get passed around."""
        rows = []
        for mode, labels in self.labels.items():
            is_named = is_labelled(labels) and mode != self.modes[0]
            first = [*labels[:_SHOWN_LABELS].astype("str"), *["…"] * (len(labels) > _SHOWN_LABELS)]
            rows.append([mode, f"{len(labels):,}", ", ".join(first) if is_named else ""])
        caption = f"{type(self).__name__} with {self.nnz:,} nonzeros that sum to {self.sum():,.10g}"
        return html_table(caption, ["mode", "size", "labels"], rows)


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


def mode_number(modes: Sequence[str], mode: str | int) -> int:
    """Return the position of a mode that is given by name or by position."""
    if isinstance(mode, Integral) and -len(modes) <= int(mode) < len(modes):
        return int(mode) % len(modes)
    if isinstance(mode, str) and mode in modes:
        return modes.index(mode)
    raise ValueError(f"There is no mode {mode!r}. The modes are {', '.join(modes)}.")


def is_labelled(labels: pd.Index) -> bool:
    """Say whether a mode's labels name its indices, rather than merely number them."""
    return not isinstance(labels, pd.RangeIndex)
