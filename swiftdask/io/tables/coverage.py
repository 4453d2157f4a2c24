"""Which cells were observed, in the data's own labels, from which follows the exposure for any labels."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np
import pandas as pd

from swiftdask.io.tables.labels import Coded, natural_order, spelling
from swiftdask.io.tables.options import check_limit
from swiftdask.native.arrays import Array, Floats
from swiftdask.tensor.exposure import Exposure, ExposureTable
from swiftdask.tensor.labels import locate_exactly


@dataclass(frozen=True)
class Coverage:
    """A table of cells or of spans of whole periods, with their weights. Stores keep its fields by name.

    Attributes
    ----------
    modes, keys
        The positions of some modes, and each row's labels in them.
    weights, fill
        Each row's weight, and that of the cells that no row lists.
    time, ends, date_format
        The position of the mode along which spans lie, if there are any, their first and last periods, of
        which an empty one is open, and the format in which those are ordered if they are dates as text.
    gaps
        The empty cells of a wide table, whose weights multiply these.
    """

    modes: list[int]
    keys: list[Coded]
    weights: Floats
    fill: float
    time: int | None = None
    ends: list[Coded] = field(default_factory=list)
    date_format: str | None = None
    gaps: "Coverage | None" = None

    def take(self, rows: Array) -> Self:
        """Select rows."""
        keys, ends = ([column.take(rows) for column in columns] for columns in (self.keys, self.ends))
        return replace(self, keys=keys, ends=ends, weights=self.weights[rows])

    def exposure(self, labels: Sequence[pd.Index]) -> ExposureTable:
        """Return the exposure of a tensor with these labels, in order. Rows of other labels are ignored."""
        modes, lengths = self.modes, np.ones(len(self.weights), np.int64)
        starts = [column.positions(labels[mode]) for mode, column in zip(modes, self.keys, strict=True)]
        if self.time is not None:
            first, lengths = self._runs(labels[self.time])
            modes, starts = [*modes, self.time], [*starts, first]
        kept = (np.min(starts, axis=0) >= 0) & (lengths > 0)
        runs = np.array(starts)[:, kept], lengths[kept], self.weights[kept]
        exposure = Exposure.of(list(map(len, labels)), modes, *runs, self.fill)
        return exposure if self.gaps is None else _product(exposure, self.gaps.exposure(labels))

    def in_order(self, periods: pd.Index) -> pd.Index:
        """Sort labels of the mode of time."""
        return natural_order(periods, spelling(periods, self.date_format))

    def _runs(self, periods: pd.Index) -> tuple[Array, Array]:
        """Return the first of some ordered periods in each span, and their number."""
        every = self.in_order(Coded.joined([Coded.each(periods), *self.ends]).labels)
        places, (start, end) = locate_exactly(periods, every), (side.positions(every) for side in self.ends)
        if (np.diff(places) < 0).any():
            raise ValueError(f"Spans need the labels of {periods.name or 'time'} in order. Sort them.")
        first = np.searchsorted(places, start)
        return first, np.searchsorted(places, np.where(end < 0, len(every), end), "right") - first


def cell_numbers(columns: Sequence[Coded], labels: Sequence[pd.Index]) -> Array:
    """Return a number for each row's combination of labels, or -1 if any of them is not among `labels`."""
    positions = np.array(list(map(Coded.positions, columns, labels)))
    sizes = [max(len(index), 1) for index in labels]
    return np.where(positions.min(axis=0) < 0, -1, np.ravel_multi_index(tuple(positions), sizes, mode="clip"))


def _product(first: Exposure, second: Exposure) -> ExposureTable:
    """Multiply two exposures cell by cell, which a wide table can afford, as it lists every cell itself."""
    remedy = "List its empty cells in missing and give empty_as_zero, or leave out observed."
    check_limit(
        math.prod(first.shape), "dense cells", "A wide table with an exposure and empty cells", remedy
    )
    cells = np.indices(first.shape, np.int32).reshape(len(first.shape), -1)
    weights = first.at(cells) * second.at(cells)
    return Exposure.of(first.shape, range(len(cells)), cells[:, weights > 0], 1, weights[weights > 0])
