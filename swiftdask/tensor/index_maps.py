"""Where the indices of a mode go when a tensor is sliced, or matched to other labels."""

from bisect import bisect_left
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from swiftdask.native.arrays import Array, Indices


class IndexMap(NamedTuple):
    """Some old indices of a mode, in rising order, and their new ones. Ranges take no memory."""

    old: range | Array
    new: range | Array

    @classmethod
    def of(cls, positions: Array) -> "IndexMap":
        """Make the map that gives each old index its position, unless that is -1."""
        old = np.flatnonzero(positions >= 0).astype(np.int32)
        return cls(old, positions[old].astype(np.int32))

    @classmethod
    def from_zero(cls, span: range) -> "IndexMap":
        """Make the map that numbers some consecutive indices from zero."""
        return cls(span, range(len(span)))

    def within(self, span: range) -> "IndexMap":
        """Return the part of the map whose old indices are in `span`."""
        old: Any = self.old
        part = slice(bisect_left(old, span.start), bisect_left(old, span.stop))
        return IndexMap(self.old[part], self.new[part])

    def span(self) -> range:
        """Return a range that holds the new indices, of which there must be some."""
        return self.new if isinstance(self.new, range) else range(self.new.min(), self.new.max() + 1)

    def merges(self) -> bool:
        """Say whether any two old indices get the same new one."""
        return not isinstance(self.new, range) and not pd.Index(self.new).is_unique

    def __call__(self, indices: Indices) -> Indices:
        """Return the new indices, with -1 for those that are left out."""
        old, new = self
        found: Array
        if isinstance(old, range):
            is_kept, found = (old.start <= indices) & (indices < old.stop), indices - old.start
        else:
            found = np.searchsorted(old, indices)
            is_kept = np.searchsorted(old, indices, side="right") > found
        mapped = np.full(len(indices), -1, np.int32)
        mapped[is_kept] = new.start + found[is_kept] if isinstance(new, range) else new[found[is_kept]]
        return mapped
