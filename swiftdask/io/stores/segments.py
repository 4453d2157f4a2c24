"""A store is a list of *segments*: its first writing, and each batch of samples that was appended since.

What a segment wrote keeps the indices with which it was written, and the manifest says where those now lie.
"""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np

from swiftdask.io.errors import StoreError
from swiftdask.io.stores.archive import Archive, Draft
from swiftdask.io.stores.blocks import BlockRecord
from swiftdask.io.stores.encoding import Json
from swiftdask.native.arrays import Array
from swiftdask.tensor.index_maps import IndexMap


class Placement(NamedTuple):
    """Where a tensor lies in a store: its samples, and for each other mode the store's index for its own."""

    samples: range
    positions: Sequence[range | Array]

    @classmethod
    def whole(cls, shape: Sequence[int]) -> Self:
        """Return the placement of a tensor that is all of the store."""
        return cls(range(shape[0]), [range(size) for size in shape[1:]])

    @classmethod
    def decoded(cls, archive: Archive, start: int, listed: Json) -> Self:
        """Return what `encoded` wrote, given the first sample. Raise `StoreError` unless it is in bounds."""
        placement = cls(range(start, start + listed["shape"][0]), archive.decode(listed["positions"]))
        stops = [moved.span().stop if len(moved.new) else 0 for moved in placement.maps().values()]
        if list(placement.shape) != listed["shape"] or np.greater(stops, archive.contents["shape"]).any():
            raise StoreError(f"{archive.root} is damaged: a segment has indices out of range.")
        return placement

    def encoded(self, draft: Draft) -> Json:
        """Return the shape and the positions, for a manifest."""
        positions = [range(len(own)) if is_in_place(own) else own for own in self.positions]
        return {"shape": self.shape, "positions": draft.encode(positions, "positions")}

    @property
    def shape(self) -> tuple[int, ...]:
        """The tensor's own shape."""
        return len(self.samples), *map(len, self.positions)

    def maps(self) -> dict[int, IndexMap]:
        """Return, for each mode, the map from the tensor's indices to the store's."""
        every = [self.samples, *self.positions]
        return {mode: IndexMap(range(len(new)), new) for mode, new in enumerate(every)}

    def within(self, store: "Placement") -> "Placement":
        """Return the placement once samples have been appended, given where the earlier store then lies."""
        pairs = zip(store.positions, self.positions, strict=True)
        return self._replace(positions=[own if is_in_place(new) else np.take(new, own) for new, own in pairs])


class Segment(NamedTuple):
    """Samples that were written together, and the records of their blocks."""

    placement: Placement
    records: Sequence[BlockRecord]

    def encoded(self, draft: Draft) -> Json:
        """Return the segment as a manifest lists it."""
        return self.placement.encoded(draft) | {"blocks": [record._asdict() for record in self.records]}


def decoded_segments(archive: Archive, listed: Json) -> list[Segment]:
    """Return the segments that a manifest lists."""
    starts = np.cumsum([0, *(segment["shape"][0] for segment in listed)]).tolist()
    return [
        Segment(
            Placement.decoded(archive, start, segment), list(map(BlockRecord.from_json, segment["blocks"]))
        )
        for start, segment in zip(starts, listed, strict=False)
    ]


def is_in_place(positions: range | Array) -> bool:
    """Say whether every index is its own position."""
    if isinstance(positions, range):
        return positions.start == 0
    return np.array_equal(positions, np.arange(len(positions)))
