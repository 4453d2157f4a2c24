"""The cost model: the memory and the time that a fit takes.

docs/clusters.md describes it, and ``python -m benchmarks.cost_model`` checks it against real runs.
"""

import functools
import math
import timeit
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from swiftdask.cluster.memory import BASE_BYTES, SENT_ROW_COPIES, cache_limit
from swiftdask.native.simd import padded
from swiftdask.runners.demand import Demand

# Times are those of a reference core, which takes this long for the matrix product in `core_slowness`.
_NANOSECONDS_PER_TRIAL_PRODUCT = 14_500.0
_NANOSECONDS_PER_SINKHORN_CELL = 10.0
_NANOSECONDS_PER_BLOCK, _NANOSECONDS_PER_BLOCK_FACTOR_ENTRY = 120_000.0, 4.0
_NANOSECONDS_PER_UPDATED_ENTRY = 30.0
_NANOSECONDS_PER_MERGED_ENTRY = 2.0
_NANOSECONDS_PER_STREAMED_NONZERO = 40.0
_NANOSECONDS_PER_SPILLED_BYTE = 1.0
_NANOSECONDS_PER_ROUND, _NANOSECONDS_PER_WORKER_AND_ROUND = 15e6, 3.9e6
_NANOSECONDS_PER_SENT_BYTE = 1.8
# A fibre without a warm start takes about this many times as long.
_COLD_SLOWDOWN = 2.0
# An extrapolation that raises the loss costs a second sweep.
_SWEEPS_PER_ITERATION = 1.2
_PARTITIONED_ROUNDS = 3

# The model, its update, their acceleration and the next of each. The driver also has the sums on their way,
# and the updates' temporaries for all the rows at once.
_PARTITIONED_COPIES, _DRIVER_COPIES = 6, 11
_BLOCK_FACTOR_COPIES = 4
# A cost, and the temporaries in which it is made or checked.
_DRIVER_COST_COPIES = 2.5
_SEARCH_BYTES_PER_ENTRY = 40
_PASS_BYTES_PER_NONZERO = 40
# The choice of pools, and the tensor summed by pool.
_POOLING_BYTES, _POOLED_BYTES_PER_NONZERO = 10**8, 16


class ModeWork(NamedTuple):
    """The transport along one mode.

    Attributes
    ----------
    demand
        What its pass needs for a sweep.
    blocks, fibres, nnz
        The numbers of the mode's blocks, nonzero fibres and nonzeros.
    searched
        The nonzeros that the driver gathers in order to find the cost.
    merged
        How many fewer pools than labels the mode has.
    """

    demand: Demand
    blocks: int
    fibres: int
    nnz: int
    searched: int = 0
    merged: int = 0


class Machines(NamedTuple):
    """Where a fit runs: on `threads` in all, which are the driver's own if there are no `workers`.

    `bandwidth` is that of the driver's link, in bytes a second. `slowness` is from `core_slowness`.
    """

    threads: int
    workers: int = 0
    memory_limit: int = 0
    bandwidth: float = math.inf
    slowness: float = 1.0


@functools.cache
def core_slowness() -> float:
    """Return this machine's time for a small matrix product, over that of the reference core."""
    square = np.ones((96, 96), np.float32)
    seconds = min(timeit.repeat(lambda: square @ square, number=1, repeat=30))
    return 1e9 * seconds / _NANOSECONDS_PER_TRIAL_PRODUCT


@dataclass(frozen=True)
class CostModel:
    """What a fit asks of its machines.

    Attributes
    ----------
    modes
        The work along each mode that has a cost.
    is_partitioned
        Whether the samples' rows stay with their blocks.
    returns_samples
        Whether the driver collects those rows at the end.
    sinkhorn_steps
        The steps in an iteration of the published method, or zero for the default one.
    is_in_memory
        Whether the driver holds the tensor.
    """

    shape: tuple[int, ...]
    rank: int
    modes: dict[int, ModeWork]
    machines: Machines
    is_partitioned: bool = False
    returns_samples: bool = True
    sinkhorn_steps: int = 0
    is_in_memory: bool = False

    def driver_bytes(self) -> dict[str, float]:
        """Return the driver's peak memory, by what it is for. Blocks that it can read again do not count."""
        nnz = max((work.nnz for work in self.modes.values()), default=0)
        searched = max((work.searched for work in self.modes.values()), default=0)
        returned = self.returns_samples * self._partitioned_rows
        needs: dict[str, float] = {
            "Python": BASE_BYTES,
            "the tensor": (self._block_bytes() + nnz * (4 * len(self.shape) + 8)) * self.is_in_memory,
            "the factors": 8 * self.rank * (_DRIVER_COPIES * self._driver_rows + returned),
            # The process keeps much of what the search frees, so this adds to the factors.
            "the neighbour search": _SEARCH_BYTES_PER_ENTRY * searched,
            "the costs": _DRIVER_COST_COPIES * self._cost_bytes(),
            "the pools": (_POOLING_BYTES + _POOLED_BYTES_PER_NONZERO * nnz * self.is_in_memory)
            * (self._merged_rows > 0),
            "the Δ blocks": self._delta_bytes() * (2 if self.machines.workers else 1),
        }
        if self.machines.workers:
            return needs
        needs["the factors"] += self._partitioned_bytes() - 8 * self.rank * returned
        return needs | self._pass_bytes(self.machines.threads) | {"warm starts": self._state_bytes()}

    def worker_bytes(self) -> dict[str, float]:
        """Return each worker's peak memory, by what it is for."""
        threads, workers, *_ = self.machines
        return {
            "Python": BASE_BYTES,
            **{use: held for use, (held, _) in self._cached().items()},
            "the factors": SENT_ROW_COPIES * 8 * self.rank * self._sent_rows() + 4 * self._driver_rows,
            "the costs": self._cost_bytes(),
            "the Δ blocks": 2 * self._delta_bytes() / workers,
        } | self._pass_bytes(math.ceil(threads / workers))

    def share_outside(self, use: str) -> float:
        """Return the share of the "warm starts", "the samples' rows" or "blocks" that workers cannot hold."""
        held, wanted = self._cached()[use] if self.machines.workers else (0, 0)
        return 1 - held / wanted if wanted else 0

    def seconds(self) -> dict[str, float]:
        """Return the time of an iteration, by what it is spent on."""
        threads, workers, _, bandwidth, slowness = self.machines
        busy = max(min(threads, sum(work.blocks for work in self.modes.values())), 1)
        solving = sum(map(self._solving_time, self.modes))
        solving *= 1 + (_COLD_SLOWDOWN - 1) * self.share_outside("warm starts")
        block_rows = sum(work.blocks * self._block_rows(mode) for mode, work in self.modes.items())
        streamed = self.share_outside("blocks") * sum(work.nnz for work in self.modes.values())
        spilled = self.share_outside("the samples' rows") * self._partitioned_bytes()
        sent = self.rank * workers * self._sent_rows()
        traffic = 2 * 8 * sent + self._delta_bytes() * (workers > 0)  # Rows go out, and their sums come back.
        rounds = _PARTITIONED_ROUNDS if self.is_partitioned else 1
        copying = _NANOSECONDS_PER_BLOCK_FACTOR_ENTRY * self.rank * block_rows
        per_row = _NANOSECONDS_PER_UPDATED_ENTRY * self.rank
        disk = _NANOSECONDS_PER_STREAMED_NONZERO * streamed + _NANOSECONDS_PER_SPILLED_BYTE * spilled
        per_round = _NANOSECONDS_PER_ROUND + _NANOSECONDS_PER_WORKER_AND_ROUND * workers
        nanoseconds = {
            "transport": (solving + copying) / busy,
            "the samples' rows": per_row * self._partitioned_rows / busy,
            "the disk": disk / busy,
            "the driver": per_row * (self._driver_rows - self._merged_rows)
            + _NANOSECONDS_PER_MERGED_ENTRY * sent,
            "scheduling": rounds * per_round * (workers > 0),
            "the network": _NANOSECONDS_PER_SENT_BYTE * traffic,
        }
        seconds = {purpose: slowness * time / 1e9 for purpose, time in nanoseconds.items()}
        seconds["the network"] += traffic / bandwidth
        return {purpose: _SWEEPS_PER_ITERATION * time for purpose, time in seconds.items()}

    @property
    def _partitioned_rows(self) -> int:
        return self.shape[0] * self.is_partitioned

    @property
    def _driver_rows(self) -> int:
        return sum(self.shape) - self._partitioned_rows

    @property
    def _merged_rows(self) -> int:
        return sum(work.merged for work in self.modes.values())

    def _solving_time(self, mode: int) -> float:
        work = self.modes[mode]
        sinkhorn_step = self.shape[mode] * (_NANOSECONDS_PER_SINKHORN_CELL * work.fibres + work.nnz)
        return (
            work.demand.nanoseconds
            + _NANOSECONDS_PER_BLOCK * work.blocks
            + self.sinkhorn_steps * sinkhorn_step
        )

    def _cached(self) -> dict[str, tuple[float, float]]:
        """Return the bytes that a worker holds, and would like to, for each use in the order of priority."""
        spare = cache_limit(self.machines.memory_limit) - SENT_ROW_COPIES * 8 * self.rank * self._sent_rows()
        uses = {
            "warm starts": self._state_bytes(),
            "the samples' rows": self._partitioned_bytes(),
            "blocks": self._block_bytes(),
        }
        cached = {}
        for use, nbytes in uses.items():
            wanted = nbytes / self.machines.workers
            cached[use] = min(wanted, max(spare, 0)), wanted
            spare -= wanted
        return cached

    def _partitioned_bytes(self) -> int:
        return _PARTITIONED_COPIES * 8 * self.rank * self._partitioned_rows

    def _block_bytes(self) -> int:
        return sum(12 * work.nnz + (4 * len(self.shape) + 4) * work.fibres for work in self.modes.values())

    def _state_bytes(self) -> int:
        return sum(4 * work.nnz for work in self.modes.values())

    def _cost_bytes(self) -> float:
        return sum(work.demand.cost_bytes for work in self.modes.values())

    def _delta_bytes(self) -> int:
        cells = sum(self.shape[mode] * work.fibres for mode, work in self.modes.items())
        return 8 * cells if self.sinkhorn_steps else 0

    def _pass_bytes(self, threads: int) -> dict[str, float]:
        """Return what a process needs for its kernels, and for the block that each of its threads is on."""
        largest = 0.0
        for mode, work in self.modes.items():
            rows = _BLOCK_FACTOR_COPIES * 8 * padded(self.rank) * self._block_rows(mode)
            deltas = 3 * 8 * self.shape[mode] * work.fibres * bool(self.sinkhorn_steps)
            rows += work.demand.scratch_bytes
            largest = max(largest, rows + (_PASS_BYTES_PER_NONZERO * work.nnz + deltas) / work.blocks)
        busy = min(threads, sum(work.blocks for work in self.modes.values()))
        tables = sum(work.demand.table_bytes for work in self.modes.values())
        return {"the kernels": tables, "the blocks in hand": busy * largest}

    def _block_rows(self, mode: int) -> float:
        """Return the number of factor rows that one block of a mode touches."""
        work = self.modes[mode]
        first, *others = (size for other, size in enumerate(self.shape) if other != mode)
        keyed = sum(min(size, work.fibres / work.blocks) for size in (first / work.blocks, *others))
        return keyed + work.demand.block_rows

    def _sent_rows(self) -> float:
        """Return the number of factor rows that one worker is sent. Its blocks are stretches of samples."""
        if self.is_partitioned:  # Only the fibres of another mode need a pooled mode's row for each label.
            return self._driver_rows - self._merged_rows * (len(self.modes) == 1)
        workers = max(self.machines.workers, 1)
        touched = sum(self._block_rows(mode) * work.blocks for mode, work in self.modes.items()) / workers
        return min(touched, self.shape[0] / (1 if 0 in self.modes else workers) + sum(self.shape[1:]))
