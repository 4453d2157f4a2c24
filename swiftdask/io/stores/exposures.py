"""A store's exposure. Each writing adds a piece for its own samples, and no later one writes that again."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd

from swiftdask.io.stores.appending import Side
from swiftdask.io.stores.archive import Archive, Draft
from swiftdask.io.stores.encoding import Json
from swiftdask.io.stores.segments import Placement
from swiftdask.io.tables.coverage import Coverage
from swiftdask.io.tables.labels import Coded
from swiftdask.io.tables.modes import is_time, mode_as_read
from swiftdask.tensor.exposure import Exposure, ExposureTable
from swiftdask.tensor.shards import Sharded, sharded
from swiftdask.tensor.sparse_tensor import fingerprint_with

_CLASSES = {"Coverage": Coverage, "Coded": Coded}


class ExposurePiece(NamedTuple):
    """The exposure of samples that were written together.

    Attributes
    ----------
    placement, exposure
        Where those samples and their labels lie in the store, and their exposure as it was written.
    coverages
        The tables from which that was read, if it was. They also speak of labels that the store has gained
        since, as a span with no end does of every later period.
    value
        The JSON of those two in the manifest.
    """

    placement: Placement
    exposure: Exposure
    coverages: Sequence[Coverage]
    value: Json

    @classmethod
    def written(cls, draft: Draft, exposure: Exposure, coverages: Sequence[Coverage], samples: Any) -> Self:
        """Write the exposure of a tensor whose samples' labels are an index or are in shards."""
        own = [_of_samples(coverage, Sharded.of(samples).load()) for coverage in coverages]
        value = draft.encode([exposure, own], "exposure", classes=_CLASSES)
        return cls(Placement.whole(exposure.shape), exposure, own, value)

    @classmethod
    def decoded(cls, archive: Archive, placement: Placement, value: Json) -> Self:
        """Read a piece that a manifest lists."""
        exposure, coverages = archive.decode(value, classes=_CLASSES)
        return cls(placement, exposure, coverages, value)

    def encoded(self, draft: Draft) -> Json:
        """Return the piece as a manifest lists it."""
        return self.placement.encoded(draft) | {"start": self.placement.samples.start, "value": self.value}

    def in_store(self, labels: Mapping[str, Any], shape: Sequence[int]) -> Iterator[Any]:
        """Yield exposures in the store's indices, whose runs together are the piece's."""
        samples, moves = self.placement.samples, self.placement.maps()
        own: Sequence[Exposure] = [self.exposure]
        if self.coverages and self.exposure.shape[1:] != tuple(shape[1:]):
            first, *others = labels
            every = [
                sharded(labels, first)[samples.start : samples.stop].load(),
                *(labels[m] for m in others),
            ]
            own, moves = [coverage.exposure(every) for coverage in self.coverages], {0: moves[0]}
        for exposure in own:
            for mode, indices in moves.items():
                exposure = exposure.renumbered(mode, indices, shape[mode])
            yield exposure


def _of_samples(coverage: Coverage, samples: pd.Index) -> Coverage:
    """Leave out the rows about other samples, of whom a store must hold nothing."""
    if 0 in coverage.modes:
        coverage = coverage.take(coverage.keys[coverage.modes.index(0)].positions(samples) >= 0)
    return replace(coverage, gaps=coverage.gaps and _of_samples(coverage.gaps, samples))


def joined_exposure(
    pieces: Sequence[ExposurePiece], labels: Mapping[str, Any], shape: tuple[int, ...]
) -> Exposure | None:
    """Return the exposure of a store with these labels, of which the samples' may be in shards."""
    if not pieces:
        return None
    if len(pieces) == 1 and pieces[0].exposure.shape == shape:
        return pieces[0].exposure
    tables = [table for piece in pieces for table in piece.in_store(labels, shape)]
    starts, lengths, weights = map(
        np.hstack, zip(*((t.starts, t.lengths, t.weights) for t in tables), strict=True)
    )
    return Exposure.of(shape, tables[0].modes, starts, lengths, weights, tables[0].fill)


def check_append(
    pieces: Sequence[ExposurePiece], sides: Sequence[tuple[Placement, Any]], store: Side
) -> None:
    """Refuse an append whose exposure does not go with the store's.

    Parameters
    ----------
    pieces, store
        What the store would then hold.
    sides
        The store as it is and the new samples: where each would lie, and its exposure or None.
    """
    given = [exposure for _, exposure in sides if exposure is not None]
    if not given:
        return
    modes, fill = given[0].modes, given[0].fill
    # Having no exposure is having an empty list of missing cells.
    if any((e.modes, e.fill) != (modes, fill) for e in given) or (len(given) < len(sides) and fill != 1):
        raise ValueError(
            "The store and the new samples do not say in the same way what was observed. "
            "Read both with the same kind of table as observed= or missing=."
        )
    along = list(store.labels)[modes[-1]]
    is_period = is_time(along, store.attrs) or mode_as_read(along, store.attrs).date_bin
    if modes[-1] and is_period and "missing" in store.attrs.get("side_tables", ()):
        _check_missing_spans(pieces, modes[-1], store.labels[along])
    whole: Any = joined_exposure(pieces, store.labels, tuple(store.shape))
    for (
        placement,
        exposure,
    ) in sides:  # A table without samples holds for all, so it could change the others'.
        own, moves = whole, placement.maps()
        for mode in modes:
            own = own.take(mode, np.asarray(moves[mode].new))
        expected = exposure or Exposure.of(own.shape, modes, [], fill=fill)
        if fingerprint_with("", own) != fingerprint_with("", expected):
            raise ValueError(
                "The new samples' exposure differs from the store's at labels that both have. "
                "Give the same table, or one with a column for the samples."
            )


def _check_missing_spans(pieces: Sequence[ExposurePiece], time: int, periods: pd.Index) -> None:
    """Refuse to add periods beside a missing span whose table was not kept, as it may go on through them."""
    for placement, exposure, coverages, _ in pieces:
        if coverages or not isinstance(exposure, ExposureTable):
            continue
        first, last = np.asarray(placement.positions[time - 1])[[0, -1]]
        reaches_first, reaches_last = exposure.starts[-1] == 0, exposure.stops == exposure.shape[time]
        if ((reaches_first & (first > 0)) | (reaches_last & (last < len(periods) - 1))).any():
            raise ValueError(
                f"The append adds labels of {periods.name} beside a missing span, and it is not known "
                "whether that span goes on through them: its samples were selected from a larger tensor, or "
                "were read by an earlier release. Ingest all the tables again with overwrite=True (--force)."
            )
