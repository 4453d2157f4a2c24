"""The exposure of a stacked tensor, in which each part keeps its own."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import accumulate, pairwise

import numpy as np
import pandas as pd

from swiftdask.native.arrays import Array, Floats, Indices
from swiftdask.tensor.exposure import Exposure, ExposureTable
from swiftdask.tensor.index_maps import IndexMap
from swiftdask.tensor.ordering import run_starts
from swiftdask.tensor.parts import STACKED_MODE, Part, part_numbers


@dataclass(frozen=True, eq=False)
class StackedExposure(Exposure):
    """Tables side by side along the second mode.

    A single table would have to repeat a part's spans for each of its labels.

    Attributes
    ----------
    names, by_part
        Each part's name, and its table, whose second mode is as long as the part.
    """

    names: tuple[str, ...]
    by_part: tuple[ExposureTable, ...]
    shape: tuple[int, ...] = field(init=False)
    modes: tuple[int, ...] = field(init=False)

    def __post_init__(self) -> None:
        shared = {(table.shape[0], *table.shape[2:]) for table in self.by_part}
        if len(shared) != 1 or len(self.names) != len(self.by_part):
            raise ValueError(
                "The exposures of parts need a name each, and may differ only in their second mode."
            )
        samples, *further = shared.pop()
        vars(self)["shape"] = (samples, sum(table.shape[STACKED_MODE] for table in self.by_part), *further)
        vars(self)["modes"] = tuple(sorted({STACKED_MODE}.union(*(table.modes for table in self.by_part))))

    @property
    def tables(self) -> list[tuple[range, ExposureTable]]:
        return [pair for pair in zip(self._spans(), self.by_part, strict=True) if pair[0]]

    @property
    def peak(self) -> float:
        return max(table.peak for table in self.by_part)

    def mean(self) -> float:
        return sum(len(span) * table.mean() for span, table in self.tables) / max(self.shape[STACKED_MODE], 1)

    def at(self, columns: Sequence[Indices] | Indices) -> Floats:
        labels = columns[STACKED_MODE]
        weights = np.zeros(len(labels))
        for span, table in self.tables:
            inside = np.flatnonzero((span.start <= labels) & (labels < span.stop))
            own = [column[inside] for column in columns]
            own[STACKED_MODE] -= span.start
            weights[inside] = table.at(own)
        return weights

    def map_tables(self, function: Callable[[ExposureTable], ExposureTable]) -> "StackedExposure":
        return StackedExposure(self.names, tuple(map(function, self.by_part)))

    def take(self, mode: int, indices: Array) -> "StackedExposure":
        if mode != STACKED_MODE:
            return self.map_tables(lambda table: table.take(mode, indices))

        def taken(table: ExposureTable, old: range, new: range) -> ExposureTable:
            return table.take(mode, np.maximum(indices[new.start : new.stop] - old.start, -1))

        return self._regrouped(self._owners(indices), taken)

    def renumbered(
        self,
        mode: int,
        indices: IndexMap,
        size: int,
        labels: pd.Index | None = None,
        *,
        shares: Floats | None = None,
    ) -> "StackedExposure":
        if mode != STACKED_MODE:
            return self.map_tables(lambda table: table.renumbered(mode, indices, size, shares=shares))
        sources, targets = np.asarray(indices.old, np.intp), np.asarray(indices.new, np.intp)
        owners = np.full(size, -1) if labels is None else part_numbers(labels, self.names)
        owners[targets] = self._owners(sources)
        if (owners[targets] != self._owners(sources)).any():
            raise ValueError("Labels of different parts cannot become one, as their exposures differ.")

        def moved(table: ExposureTable, old: range, new: range) -> ExposureTable:
            inside = (new.start <= targets) & (targets < new.stop)
            own = IndexMap(sources[inside] - old.start, targets[inside] - new.start)
            own_shares = None if shares is None else shares[old.start : old.stop]
            return table.renumbered(mode, own, len(new), shares=own_shares)

        return self._regrouped(owners, moved)

    def _spans(self) -> list[range]:
        bounds = accumulate((table.shape[STACKED_MODE] for table in self.by_part), initial=0)
        return [range(*pair) for pair in pairwise(bounds)]

    def _owners(self, indices: Array) -> Array:
        """Return the number of the table that holds each index, and -1 for -1."""
        return np.searchsorted([span.start for span in self._spans()], indices, side="right") - 1

    def _regrouped(
        self, owners: Array, make: Callable[[ExposureTable, range, range], ExposureTable]
    ) -> "StackedExposure":
        """Make a table for each run of new indices that come from one old table, their owner.

        `make` takes that table, its old span and the run. An index without an owner joins the run before it.
        """
        owners = np.array(pd.Series(owners).where(owners >= 0).ffill().bfill().fillna(0), np.int32)
        bounds = [*run_starts([owners]).tolist(), len(owners)]
        runs = [(int(owners[start]), range(start, stop)) for start, stop in pairwise(bounds)]
        runs = runs or [(0, range(0))]
        spans = self._spans()
        tables = tuple(make(self.by_part[owner], spans[owner], new) for owner, new in runs)
        return StackedExposure(tuple(self.names[owner] for owner, _ in runs), tables)


def uniform_exposure(shape: Sequence[int], weight: float) -> ExposureTable:
    """Return the exposure of a part whose cells all have one weight."""
    return Exposure.of(shape, [STACKED_MODE], [], fill=weight)


def stacked_exposure(tables: Mapping[str, ExposureTable]) -> StackedExposure | None:
    """Return the exposure of parts with these tables, or None if all their cells have a weight of one."""
    is_plain = all(map(_is_all_ones, tables.values()))
    return None if is_plain else StackedExposure(tuple(tables), tuple(tables.values()))


def part_exposure(exposure: Exposure | None, part: Part) -> Exposure | None:
    """Return a part's own exposure, given that of its stacked tensor."""
    if isinstance(exposure, StackedExposure):
        table = dict(zip(exposure.names, exposure.by_part, strict=True)).get(part.name)
        return None if table is None or _is_all_ones(table) else table
    return exposure and exposure.take(STACKED_MODE, np.array(part.span, np.intp))


def _is_all_ones(table: ExposureTable) -> bool:
    return table.fill == 1 and len(table.weights) == 0
