"""The pass for a mode of several parts. No mass moves between them, so each is a problem of its own."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import pairwise
from typing import Any, cast

import numpy as np

from swiftdask.costs.base import Cost
from swiftdask.costs.parts import Parts
from swiftdask.native.arrays import Array, Indices
from swiftdask.tensor.exposure import Exposure
from swiftdask.transport.passes import BlockResult, BlockTask, Pass
from swiftdask.transport.relaxation import Relaxation


class PartsPass(Pass):
    """Gives each fibre's piece in a part to that part's own pass. A piece without data has no plan."""

    def __init__(self, cost: Cost, relaxation: Relaxation, passes: Sequence[Pass]) -> None:
        super().__init__(cost, relaxation)
        self.passes, self._parts = passes, cast(Parts, cost.structure)
        self._last_split: tuple[Exposure | None, list[Exposure]] = None, []

    def __reduce__(self) -> tuple[Any, ...]:
        return PartsPass, (self.cost, self.relaxation, self.passes)

    @property
    def model_power(self) -> float:
        return float(np.mean([own.model_power for own in self.passes]))

    def reach(self, indices: Indices) -> Indices:
        reached = [
            self.passes[part].reach(columns) + np.int32(self._parts.model_starts[part])
            for part, _, columns in self._split(indices)
        ]
        return np.concatenate([np.empty(0, np.int32), *reached])

    def __call__(self, task: BlockTask) -> BlockResult:
        block, mode, result = task.block, task.block.mode, task.no_result()
        starts = self._parts.model_starts
        bounds = np.searchsorted(task.reached, starts)
        for part, positions, columns in self._split(block.rows[mode]):
            renumbered = np.full(len(block.rows[mode]), -1, np.int32)
            renumbered[positions] = np.arange(len(positions))
            renumbered = renumbered.take(block.positions)
            nonzeros, rows = np.flatnonzero(renumbered >= 0), slice(*bounds[part : part + 2])
            piece = task._replace(
                block=replace(block, rows=block.rows_with(columns), positions=renumbered),
                exposure=task.exposure and self._exposures_by_part(task.exposure, mode)[part],
                reached=task.reached[rows] - np.int32(starts[part]),
                factors=[*task.factors[:mode], task.factors[mode][rows], *task.factors[mode + 1 :]],
            ).only(nonzeros)
            found = self.passes[part](piece)
            task.log_v[nonzeros] = piece.log_v
            result.totals[:] += found.totals
            for other, sums in found.sums.items():
                result.sums[other][rows if other == mode else slice(None)] += sums
        return result

    def _split(self, indices: Indices) -> Iterator[tuple[int, Array, Indices]]:
        """Yield each part that has some of the data `indices`, their positions, and its columns for them."""
        owners = self._parts.part_of[indices]
        for part in range(len(self.passes)):
            if len(positions := np.flatnonzero(owners == part)):
                yield part, positions, self._parts.index_in_part[indices[positions]].astype(np.int32)

    def _exposures_by_part(self, exposure: Exposure, mode: int) -> list[Exposure]:
        # Only the last is kept, as each batch of a projection brings another.
        whole, by_part = self._last_split
        if whole is not exposure:
            by_part = [exposure.take(mode, np.arange(*span)) for span in pairwise(self._parts.model_starts)]
            self._last_split = exposure, by_part
        return by_part
