"""Transport for a model whose factors have a row for each pool, on data that keep every label.

Along a pooled mode, mass leaves the pools' rows F. A fibre along another mode lies at one label, and needs
its row of A = P F. So a sweep is given both, one below the other, and each block reads what it needs.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from swiftdask.costs.base import Cost
from swiftdask.native.arrays import Array, Floats
from swiftdask.runners.base import Contribution, Gathered, Rows, Runner, Sweep
from swiftdask.tensor.base import Tensor
from swiftdask.tensor.blocks import FibreBlock
from swiftdask.tensor.pools import PooledTensor, Pools
from swiftdask.transport.contraction import TransportSettings, TransportWork
from swiftdask.transport.passes import Pass
from swiftdask.transport.relaxation import Relaxation


def bind_transport(
    tensor: Tensor,
    costs: Sequence[Cost | None],
    relaxations: Sequence[Relaxation | None],
    runner: Runner,
    device: str = "cpu",
    passes: dict[int, Pass] | None = None,
) -> tuple[TransportWork, Sweep[TransportSettings]]:
    """Return the transport work on a tensor, and its sweep, whose factors and sums have the tensor's shape.

    Along a mode that the tensor has pooled, the cost is from the pools to the labels of its source.
    """
    data, pools = (tensor.source, tensor.pools) if isinstance(tensor, PooledTensor) else (tensor, {})
    modes = [mode for mode, cost in enumerate(costs) if cost is not None]
    exposures = {m: pools[m].exposure(data.exposure, m) if m in pools else data.exposure for m in modes}
    work = TransportWork(costs, relaxations, exposures, device, passes)
    blocks = [block for mode in modes for block in data.blocks(mode)]
    crossed = {mode: own for mode, own in pools.items() if modes != [mode]}
    if not crossed:
        return work, runner.sweep(work, blocks)
    shifted = _ShiftedWork(work, {mode: own.count for mode, own in crossed.items()})
    return work, _SpreadSweep(runner.sweep(shifted, blocks), crossed)


@dataclass(frozen=True)
class _ShiftedWork:
    """Work on factors whose labels' rows follow the pools'. `shifts` has each mode's number of pools."""

    work: TransportWork
    shifts: Mapping[int, int]

    def rows(self, block: FibreBlock) -> Rows:
        rows = enumerate(self.work.rows(block))
        return tuple(own if mode == block.mode else own + self.shifts.get(mode, 0) for mode, own in rows)

    def __call__(
        self,
        block: FibreBlock,
        rows: Rows,
        factors: Sequence[Floats],
        settings: TransportSettings,
        state: Array | None,
    ) -> Contribution:
        return self.work(block, block.rows_with(rows[block.mode]), factors, settings, state)


@dataclass(frozen=True)
class _SpreadSweep:
    """Puts the labels' rows below the pools', and adds the labels' sums to their pools'."""

    sweep: Sweep[TransportSettings]
    pools: Mapping[int, Pools]

    def __call__(self, factors: Sequence[Floats], settings: TransportSettings) -> Gathered:
        both = list(factors)
        for mode, pools in self.pools.items():
            both[mode] = np.vstack([factors[mode], pools.spread(factors[mode])])
        gathered = self.sweep(both, settings)
        for mode in self.pools.keys() & gathered.sums.keys():
            own, of_labels = np.split(gathered.sums[mode], [self.pools[mode].count])
            gathered.sums[mode] = own + self.pools[mode].summed(of_labels)
        return gathered
