"""What every tensor offers, whether it is in memory or in a store."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from numbers import Integral
from typing import Any

import pandas as pd

from swiftdask.tensor.blocks import BlockSource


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
