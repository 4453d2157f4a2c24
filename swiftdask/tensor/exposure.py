"""How much each cell of a tensor was observed.

Spans of time, weights for labels, tables over some modes and lists of cells are all one thing here: a table
over some of the modes, stored as runs of equal weight along the last of them. It is never made dense.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from swiftdask.native.arrays import Array, Floats, Indices, Offsets
from swiftdask.tensor.ordering import lexical_order, run_starts


@dataclass(frozen=True, eq=False)
class Exposure:
    """A weight E ≥ 0 for every cell. The model of the data is E ∗ X̂, and a cell with E = 0 was not observed.

    Make one with `Exposure.of`.

    Attributes
    ----------
    shape
        The tensor's shape.
    modes
        The modes on which the weight depends. Runs lie along the last.
    starts
        (len(modes), runs). Each run's first cell, in lexical order.
    lengths, weights
        Each run's number of cells, and their weight. No two runs overlap.
    fill
        The weight outside the runs.

    Examples
    --------
    Of two members, the first is observed in months 0 to 2, and the second in months 2 and 3:

    >>> spans = Exposure.of((2, 50, 4), modes=(0, 2), starts=[[0, 1], [0, 2]], lengths=[3, 2])
    >>> spans.at(np.array([[0, 0, 1], [7, 7, 7], [2, 3, 3]]))
    array([1., 0., 1.])
    """

    shape: tuple[int, ...]
    modes: tuple[int, ...]
    starts: Indices
    lengths: Indices
    weights: Floats
    fill: float

    def __post_init__(self) -> None:
        # Kernels follow these indices without checking them, and they may come from a file.
        modes, runs = self.modes, self.weights.shape
        if not modes or len(set(modes) & set(range(len(self.shape)))) != len(modes):
            raise ValueError(f"An exposure needs one or more different modes of the tensor, not {modes}.")
        if self.starts.shape != (len(modes), *runs) or self.lengths.shape != runs:
            raise ValueError("An exposure needs a start in each of its modes, and a length, for each weight.")
        sizes = np.array([[self.shape[mode]] for mode in modes])
        is_inside = (self.starts >= 0) & (self.starts < sizes) & (self.lengths <= sizes[-1] - self.starts[-1])
        if not (is_inside.all() and (self.lengths > 0).all()):
            raise ValueError(f"The exposure has a run of cells outside the tensor's shape, {self.shape}.")
        weights = np.append(self.weights, self.fill)
        if not (is_valid := np.isfinite(weights) & (weights >= 0)).all():
            raise ValueError(f"An exposure must be finite and nonnegative, not {weights[~is_valid][0]}.")

    @classmethod
    def of(
        cls,
        shape: Sequence[int],
        modes: Sequence[int],
        starts: ArrayLike,
        lengths: ArrayLike = 1,
        weights: ArrayLike = 1.0,
        fill: float = 0.0,
    ) -> Self:
        """Make an exposure of runs in any order. Those that overlap must agree, and then count once."""
        cells = np.asarray(starts, np.int32).reshape(len(modes), -1)
        lengths, weights = (np.broadcast_to(given, cells.shape[1:]) for given in (lengths, weights))
        parts = cells, lengths.astype(np.int32), weights.astype(np.float64)
        return cls(tuple(shape), tuple(modes), *parts, float(fill))._merged()

    @cached_property
    def stops(self) -> Indices:
        """The index after each run's last, along the last of `modes`."""
        return self.starts[-1] + self.lengths

    def mean(self) -> float:
        """Return the mean weight of a cell."""
        cells = math.prod(self.shape[mode] for mode in self.modes)
        return self.fill + float((self.weights - self.fill) @ self.lengths) / max(cells, 1)

    def at(self, columns: Sequence[Indices] | Indices) -> Floats:
        """Return the weight of some cells, given their indices in every mode of the tensor."""
        *keys, along = (columns[mode] for mode in self.modes)
        if len(self.weights) == 0:
            return np.full(len(along), self.fill)
        rows = np.zeros(len(along), np.int64)
        for column, (level, indices) in enumerate(zip(self._levels, keys, strict=False)):
            places = self._place(rows, indices, column)
            found = np.searchsorted(level, places)
            rows = np.where(level.take(found, mode="clip") == places, found, -1)
        places = self._place(rows, along, -1)
        runs = np.searchsorted(self._levels[-1], places, side="right") - 1
        is_inside = (runs >= 0) & (places < self._levels[-1][runs] + self.lengths[runs])
        return np.where(is_inside, self.weights[runs], self.fill)

    def along(self, mode: int) -> "Exposure":
        """Return the same weights, with their runs along another of `modes`."""
        if mode == self.modes[-1]:
            return self
        if mode not in self._turned:
            runs, indices = expand_ranges(self.starts[-1], self.stops)
            cells = dict(zip(self.modes, [*self.starts[:-1, runs], indices], strict=True))
            modes = [*(other for other in self.modes if other != mode), mode]
            starts = [cells[other] for other in modes]
            self._turned[mode] = self.of(self.shape, modes, starts, 1, self.weights[runs], self.fill)
        return self._turned[mode]

    def take(self, mode: int, indices: Array) -> "Exposure":
        """Return the exposure of a tensor whose index k along `mode` is this one's ``indices[k]``.

        An index may be taken several times, and -1 stands for a new one, which gets the weight `fill`.
        """
        shape = (*self.shape[:mode], len(indices), *self.shape[mode + 1 :])
        if mode not in self.modes:
            return replace(self, shape=shape)
        column, is_along = self.modes.index(mode), mode == self.modes[-1]
        new = np.argsort(indices, kind="stable")
        first = np.searchsorted(indices[new], self.starts[column])
        last = np.searchsorted(indices[new], self.stops if is_along else self.starts[column] + 1)
        # A run stays whole where its new indices follow each other, and so is not cut into cells.
        pieces = np.flatnonzero((np.diff(new, prepend=-2) != 1) | (not is_along))
        first_piece = np.searchsorted(pieces, first, side="right") - 1
        runs, piece = expand_ranges(
            first_piece, np.where(first < last, np.searchsorted(pieces, last), first_piece)
        )
        first = np.maximum(first[runs], pieces[piece])
        last = np.minimum(last[runs], np.append(pieces, len(new))[piece + 1])
        starts = self.starts[:, runs]
        starts[column] = new[first]
        lengths = last - first if is_along else self.lengths[runs]
        return self.of(shape, self.modes, starts, lengths, self.weights[runs], self.fill)

    def __reduce__(self) -> tuple[type, tuple[object, ...]]:
        return Exposure, (self.shape, self.modes, self.starts, self.lengths, self.weights, self.fill)

    @cached_property
    def _turned(self) -> dict[int, "Exposure"]:
        return {}

    @cached_property
    def _levels(self) -> list[Offsets]:
        """The runs' keys as a trie, since the cells may be too many to number.

        Each level lists the distinct places of the starts in one more mode. The last has every run's.
        """
        levels, rows = [], np.zeros(len(self.weights), np.int64)
        for column, indices in enumerate(self.starts):
            places = self._place(rows, indices, column)
            is_new = np.diff(places, prepend=-1) > 0
            levels.append(places[is_new])
            rows = np.cumsum(is_new) - 1
        return levels

    def _place(self, rows: Offsets, indices: Array, column: int) -> Offsets:
        return rows * self.shape[self.modes[column]] + indices

    def _merged(self) -> Self:
        order = lexical_order(list(self.starts))
        starts, weights = self.starts[:, order], self.weights[order]
        rows = np.zeros(len(order), np.int64)
        if len(self.modes) > 1:
            rows[run_starts(list(starts[:-1]))] = 1
        # A spare place after each row keeps its last run apart from the next row's first.
        begins = np.cumsum(rows) * (self.shape[self.modes[-1]] + 1) + starts[-1]
        ends = np.maximum.accumulate(begins + self.lengths[order])
        gaps, differs = begins[1:] - ends[:-1], weights[1:] != weights[:-1]
        if (clashes := np.flatnonzero((gaps < 0) & differs)).size:
            raise ValueError(
                f"The exposure gives one cell both {weights[clashes[0]]:g} and {weights[clashes[0] + 1]:g}. "
                "Give each cell one weight."
            )
        first = np.flatnonzero(np.append(True, (gaps > 0) | differs)[: len(order)])
        lengths = (np.maximum.reduceat(ends, first) - begins[first]).astype(np.int32)
        kept = weights[first] != self.fill
        starts = np.ascontiguousarray(starts[:, first[kept]])
        return replace(self, starts=starts, lengths=lengths[kept], weights=weights[first[kept]])


ExposureTable = Exposure


def expand_ranges(starts: Array, stops: Array) -> tuple[Offsets, Offsets]:
    """Return, for every number in some ranges, which range it is in, and the number.

    Examples
    --------
    >>> expand_ranges(np.array([5, 0]), np.array([7, 1]))
    (array([0, 0, 1]), array([5, 6, 0]))
    """
    counts = stops - starts
    owners = np.repeat(np.arange(len(counts)), counts)
    return owners, np.arange(len(owners)) + (stops - np.cumsum(counts))[owners]
