"""How much each cell of a tensor was observed.

Spans of time, weights for labels, tables over some modes and lists of cells all have one representation: a
table over some of the modes, stored as runs of equal weight along the last of them. It is never made dense.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from swiftdask.native.arrays import Array, Floats, Indices, Offsets
from swiftdask.tensor.index_maps import IndexMap
from swiftdask.tensor.ordering import lexical_order, run_starts

_MOST_RUNS = 50_000_000


class Exposure(ABC):
    """A weight E ≥ 0 for every cell. The model of the data is E ∗ X̂, and a cell with E = 0 was not observed.

    Make one with `Exposure.of`.

    Attributes
    ----------
    shape
        The tensor's shape.
    modes
        The modes on which the weight depends.

    Examples
    --------
    Of two members, the first is observed in months 0 to 2, and the second in months 2 and 3:

    >>> spans = Exposure.of((2, 50, 4), modes=(0, 2), starts=[[0, 1], [0, 2]], lengths=[3, 2])
    >>> spans.at(np.array([[0, 0, 1], [7, 7, 7], [2, 3, 3]]))
    array([1., 0., 1.])
    """

    shape: tuple[int, ...]
    modes: tuple[int, ...]

    @staticmethod
    def of(
        shape: Sequence[int],
        modes: Sequence[int],
        starts: ArrayLike,
        lengths: ArrayLike = 1,
        weights: ArrayLike = 1.0,
        fill: float = 0.0,
    ) -> "ExposureTable":
        """Make an exposure of runs in any order. Those that overlap must agree, and then count once."""
        cells = np.asarray(starts, np.int32).reshape(len(modes), -1)
        lengths, weights = (np.broadcast_to(given, cells.shape[1:]) for given in (lengths, weights))
        parts = cells, lengths.astype(np.int32), weights.astype(np.float64)
        return ExposureTable(tuple(shape), tuple(modes), *parts, float(fill))._merged()

    @property
    @abstractmethod
    def tables(self) -> list[tuple[range, "ExposureTable"]]:
        """The tables that hold the weights, each with its indices along the second mode.

        There is one for each part of a stacked tensor, and otherwise one in all.
        """

    @property
    @abstractmethod
    def peak(self) -> float:
        """The largest weight."""

    @abstractmethod
    def mean(self) -> float:
        """Return the mean weight of a cell."""

    @abstractmethod
    def at(self, columns: Sequence[Indices] | Indices) -> Floats:
        """Return the weight of some cells, given their indices in every mode of the tensor."""

    @abstractmethod
    def map_tables(self, function: Callable[["ExposureTable"], "ExposureTable"]) -> "Exposure":
        """Return the exposure with each of its tables replaced."""

    def squared(self) -> "Exposure":
        """Return the exposure whose weights are the squares of these."""
        return self.map_tables(lambda table: replace(table, weights=table.weights**2, fill=table.fill**2))

    @abstractmethod
    def take(self, mode: int, indices: Array) -> "Exposure":
        """Return the exposure of a tensor whose index k along `mode` is this one's ``indices[k]``.

        An index may be taken several times, and -1 stands for a new one, which no run covers.
        """

    @abstractmethod
    def renumbered(
        self,
        mode: int,
        indices: IndexMap,
        size: int,
        labels: pd.Index | None = None,
        *,
        shares: Floats | None = None,
    ) -> "Exposure":
        """Return the exposure with `size` new indices along `mode`. Merged cells get their mean weight.

        Along a stacked mode, the new `labels` tell the part of an index that has no old one. `shares`
        weighs the mean: it has each old index's share of its new one.
        """


@dataclass(frozen=True, eq=False)
class ExposureTable(Exposure):
    """An exposure as runs of cells of equal weight.

    Attributes
    ----------
    shape, modes
        As for any exposure. Runs lie along the last of `modes`.
    starts
        (len(modes), runs). Each run's first cell, in lexical order.
    lengths, weights
        Each run's number of cells, and their weight. No two runs overlap.
    fill
        The weight outside the runs.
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

    @cached_property
    def stops(self) -> Indices:
        """The index after each run's last, along the last of `modes`."""
        return self.starts[-1] + self.lengths

    @property
    def tables(self) -> list[tuple[range, "ExposureTable"]]:
        return [(range(self.shape[1]), self)]

    @cached_property
    def peak(self) -> float:
        return float(self.weights.max(initial=self.fill))

    def map_tables(self, function: Callable[["ExposureTable"], "ExposureTable"]) -> "ExposureTable":
        return function(self)

    def mean(self) -> float:
        cells = math.prod(self.shape[mode] for mode in self.modes)
        return self.fill + float((self.weights - self.fill) @ self.lengths) / max(cells, 1)

    def at(self, columns: Sequence[Indices] | Indices) -> Floats:
        *keys, along = (columns[mode] for mode in self.modes)
        if len(self.weights) == 0:
            return np.full(len(along), self.fill)
        rows = np.zeros(len(along), np.int64)
        for column, (level, indices) in enumerate(zip(self._trie_levels, keys, strict=False)):
            places = self._trie_key(rows, indices, column)
            found = np.searchsorted(level, places)
            rows = np.where(level.take(found, mode="clip") == places, found, -1)
        places = self._trie_key(rows, along, -1)
        runs = np.searchsorted(self._trie_levels[-1], places, side="right") - 1
        is_inside = (runs >= 0) & (places < self._trie_levels[-1][runs] + self.lengths[runs])
        return np.where(is_inside, self.weights[runs], self.fill)

    def along(self, mode: int) -> "ExposureTable":
        """Return the same weights, with their runs along another of `modes`."""
        if mode == self.modes[-1]:
            return self
        if mode not in self._along_cache:
            runs, indices = expand_ranges(self.starts[-1], self.stops)
            cells = dict(zip(self.modes, [*self.starts[:-1, runs], indices], strict=True))
            modes = [*(other for other in self.modes if other != mode), mode]
            starts = [cells[other] for other in modes]
            self._along_cache[mode] = self.of(self.shape, modes, starts, 1, self.weights[runs], self.fill)
        return self._along_cache[mode]

    def take(self, mode: int, indices: Array) -> "ExposureTable":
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
        stop_piece = np.where(first < last, np.searchsorted(pieces, last), first_piece)
        runs, piece = expand_ranges(first_piece, stop_piece)
        first = np.maximum(first[runs], pieces[piece])
        last = np.minimum(last[runs], np.append(pieces, len(new))[piece + 1])
        starts = self.starts[:, runs]
        starts[column] = new[first]
        lengths = last - first if is_along else self.lengths[runs]
        return self.of(shape, self.modes, starts, lengths, self.weights[runs], self.fill)

    def renumbered(
        self,
        mode: int,
        indices: IndexMap,
        size: int,
        labels: pd.Index | None = None,
        *,
        shares: Floats | None = None,
    ) -> "ExposureTable":
        shape = (*self.shape[:mode], size, *self.shape[mode + 1 :])
        if mode not in self.modes:
            return replace(self, shape=shape)
        if indices.merges():
            return self._averaged(mode, indices, shape, shares)
        near = self
        if mode == self.modes[0] != self.modes[-1] and len(indices.old):
            # The runs are in the order of this mode, so a batch need not look at all of them.
            ends = np.array([indices.old[0], indices.old[-1] + 1], np.int32)
            runs = slice(*np.searchsorted(self.starts[0], ends))
            near = replace(
                self, starts=self.starts[:, runs], lengths=self.lengths[runs], weights=self.weights[runs]
            )
        sources = np.full(size, -1)
        sources[np.asarray(indices.new, np.intp)] = indices.old
        return near.take(mode, sources)

    def hiding(self, mode: int, new: Array) -> "ExposureTable":
        """Return the exposure with a weight of zero at some indices that `take` has added to a mode."""
        if len(new) == 0 or (self.fill == 0 and mode in self.modes):
            return self
        if len(self.weights) == 0:
            return self.of(self.shape, [mode], new, 1, 0.0, self.fill)
        modes, starts, lengths, weights = self.modes, self.starts, self.lengths, self.weights
        if mode not in modes:  # Runs spanned all of this mode, and must now span only its old indices.
            old = np.delete(np.arange(self.shape[mode]), new)
            _check_runs(len(old) * len(weights))
            modes, starts = (mode, *modes), np.vstack([old.repeat(len(weights)), np.tile(starts, len(old))])
            lengths, weights = np.tile(lengths, len(old)), np.tile(weights, len(old))
        if self.fill:  # Runs of zeros must cover the cells at the new indices.
            axes = [new if key == mode else np.arange(self.shape[key]) for key in modes]
            length = 1 if mode == modes[-1] else self.shape[modes[-1]]
            axes[-1] = axes[-1][::length]
            _check_runs(count := math.prod(map(len, axes)))
            starts = np.hstack([starts, np.reshape(np.meshgrid(*axes), (len(modes), count))])
            lengths, weights = np.append(lengths, np.full(count, length)), np.append(weights, np.zeros(count))
        return self.of(self.shape, modes, starts, lengths, weights, self.fill)

    def __reduce__(self) -> tuple[type, tuple[object, ...]]:
        return ExposureTable, (self.shape, self.modes, self.starts, self.lengths, self.weights, self.fill)

    @cached_property
    def _along_cache(self) -> dict[int, "ExposureTable"]:
        return {}

    @cached_property
    def _trie_levels(self) -> list[Offsets]:
        """The runs' starts as a trie, since a linear cell index could overflow.

        Level k holds the sorted distinct keys of the starts' first k + 1 indices. A key combines the index
        with its parent's position in the level before. The last level has one key for each run.
        """
        levels, rows = [], np.zeros(len(self.weights), np.int64)
        for column, indices in enumerate(self.starts):
            places = self._trie_key(rows, indices, column)
            is_new = np.diff(places, prepend=-1) > 0
            levels.append(places[is_new])
            rows = np.cumsum(is_new) - 1
        return levels

    def _trie_key(self, rows: Offsets, indices: Array, column: int) -> Offsets:
        return rows * self.shape[self.modes[column]] + indices

    def _averaged(
        self, mode: int, indices: IndexMap, shape: tuple[int, ...], shares: Floats | None
    ) -> "ExposureTable":
        """Merge indices of one of `modes`, cell by cell."""
        owners, along = expand_ranges(self.starts[-1], self.stops)
        cells, column = np.array([*self.starts[:-1, owners], along], np.int32), self.modes.index(mode)
        excess = (self.weights[owners] - self.fill) * (1 if shares is None else shares[cells[column]])
        cells[column] = indices(cells[column])
        kept = np.flatnonzero(cells[column] >= 0)
        kept = kept[lexical_order(list(cells[:, kept]))]
        first = run_starts(list(cells[:, kept]))
        cells, sums = cells[:, kept[first]], np.add.reduceat(excess[kept], first)
        means = sums / np.bincount(indices.new)[cells[column]] if shares is None else sums
        return self.of(shape, self.modes, cells, 1, np.maximum(self.fill + means, 0), self.fill)

    def _merged(self) -> Self:
        order = lexical_order(list(self.starts))
        starts, weights = self.starts[:, order], self.weights[order]
        rows = np.zeros(len(order), np.int64)
        if len(self.modes) > 1:
            rows[run_starts(list(starts[:-1]))] = 1
        # Rows are laid end to end with one cell between them, so that no run merges with the next row's.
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


def _check_runs(count: int) -> None:
    if count > _MOST_RUNS:
        raise ValueError(
            f"The exposure would take {count:,} runs of cells, and the limit is {_MOST_RUNS:,}. "
            "Give observed or missing a column for the samples, with spans for the time."
        )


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
