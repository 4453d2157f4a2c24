"""The cost model: the memory and the time that a fit takes. docs/clusters.md checks it against real runs."""

import functools
import math
import timeit
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from swiftdask.cluster.memory import BASE_BYTES, SENT_ROW_COPIES, cache_limit
from swiftdask.native.simd import padded

# Nanoseconds on one core of the Xeon in docs/clusters.md.
_A_TRIAL_PRODUCT = 14_500.0
_A_FIBRE = 300.0
_A_CELL_AND_COMPONENT = 0.08
_A_CELL_AND_NONZERO = 0.28
_A_MADE_CELL = 7.0
_A_GRAPH_MOVE, _A_CACHE_MISS = 45.0, 60.0
_A_GROUPED_NONZERO = 1400.0
_A_SINKHORN_CELL = 10.0
_A_BLOCK_FACTOR_ENTRY = 8.0
_AN_UPDATED_ENTRY = 30.0
_A_MERGED_ENTRY = 2.0
_A_STREAMED_NONZERO = 40.0
_A_SPILLED_BYTE = 1.0
_A_ROUND, _A_WORKER_IN_A_ROUND = 15e6, 3.9e6
_A_SENT_BYTE = 1.8
# A fibre without a warm start takes about this many times as long.
_COLD_SLOWDOWN = 2.0
# A leap that fails costs a second sweep.
_SWEEPS_AN_ITERATION = 1.2
_PARTITIONED_ROUNDS = 3
_CORE_CACHE_BYTES = 2**21

# The model, its update, their acceleration and the next of each. The driver also has the sums on their way.
_PARTITIONED_COPIES, _DRIVER_COPIES = 6, 9
_BLOCK_FACTOR_COPIES = 4
# A cost, and the temporaries in which it is made or checked.
_DRIVER_COST_COPIES = 2.5
# A thread's scratch arrays for each label of a mode that is not a graph: so many, and so many by component.
_SCRATCH_BYTES, _SCRATCH_BYTES_A_COMPONENT = 136, 28
_SEARCH_BYTES_AN_ENTRY = 40
_PASS_BYTES_A_NONZERO = 40


class ModeWork(NamedTuple):
    """The transport along one mode.

    Attributes
    ----------
    kind, reach
        Its cost's form ("matrix", "formula", "groups" or "graph"), and how many labels each can reach.
    blocks, fibres, nnz
        The numbers of the mode's blocks, nonzero fibres and nonzeros.
    table_bytes
        The size of the kernel's table. A formula without one makes its columns again in each sweep.
    searched
        The nonzeros that the driver gathers in order to find the graph.
    """

    kind: str
    reach: int
    blocks: int
    fibres: int
    nnz: int
    table_bytes: int
    searched: int = 0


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
    """Return this machine's time for a small matrix product, over that of the machine that was measured."""
    square = np.ones((96, 96), np.float32)
    return 1e9 * min(timeit.repeat(lambda: square @ square, number=1, repeat=30)) / _A_TRIAL_PRODUCT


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
            "the neighbour search": _SEARCH_BYTES_AN_ENTRY * searched,
            "the costs": _DRIVER_COST_COPIES * self._cost_bytes(),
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
        nanoseconds = {
            "transport": (solving + _A_BLOCK_FACTOR_ENTRY * self.rank * block_rows) / busy,
            "the samples' rows": _AN_UPDATED_ENTRY * self.rank * self._partitioned_rows / busy,
            "the disk": (_A_STREAMED_NONZERO * streamed + _A_SPILLED_BYTE * spilled) / busy,
            "the driver": _AN_UPDATED_ENTRY * self.rank * self._driver_rows + _A_MERGED_ENTRY * sent,
            "scheduling": rounds * (_A_ROUND + _A_WORKER_IN_A_ROUND * workers) * (workers > 0),
            "the network": _A_SENT_BYTE * traffic,
        }
        seconds = {purpose: slowness * time / 1e9 for purpose, time in nanoseconds.items()}
        seconds["the network"] += traffic / bandwidth
        return {purpose: _SWEEPS_AN_ITERATION * time for purpose, time in seconds.items()}

    @property
    def _partitioned_rows(self) -> int:
        return self.shape[0] * self.is_partitioned

    @property
    def _driver_rows(self) -> int:
        return sum(self.shape) - self._partitioned_rows

    def _solving_time(self, mode: int) -> float:
        kind, reach, _, fibres, nnz, table_bytes, _ = self.modes[mode]
        time = _A_FIBRE * fibres + self.sinkhorn_steps * self.shape[mode] * (_A_SINKHORN_CELL * fibres + nnz)
        if kind == "graph":
            # Moves read factor rows at random, so a long mode's are seldom in the core's cache.
            misses = max(1 - _CORE_CACHE_BYTES / (8 * self.rank * self.shape[mode]), 0)
            return time + (_A_GRAPH_MOVE + _A_CACHE_MISS * misses) * reach * nnz
        time += _A_CELL_AND_COMPONENT * self.rank * reach * fibres
        if kind == "groups":
            return time + _A_GROUPED_NONZERO * nnz
        return time + reach * nnz * (_A_CELL_AND_NONZERO + _A_MADE_CELL * (table_bytes == 0))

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

    def _cost_bytes(self) -> int:
        entry_bytes = {"matrix": 8, "graph": 12}
        return sum(entry_bytes.get(w.kind, 0) * w.reach * self.shape[mode] for mode, w in self.modes.items())

    def _delta_bytes(self) -> int:
        cells = sum(self.shape[mode] * work.fibres for mode, work in self.modes.items())
        return 8 * cells if self.sinkhorn_steps else 0

    def _pass_bytes(self, threads: int) -> dict[str, float]:
        """Return what a process needs for its kernels, and for the block that each of its threads is on."""
        largest = 0.0
        for mode, work in self.modes.items():
            rows = _BLOCK_FACTOR_COPIES * 8 * padded(self.rank) * self._block_rows(mode)
            deltas = 3 * 8 * self.shape[mode] * work.fibres * bool(self.sinkhorn_steps)
            rows += (_SCRATCH_BYTES + _SCRATCH_BYTES_A_COMPONENT * self.rank) * work.reach
            largest = max(largest, rows + (_PASS_BYTES_A_NONZERO * work.nnz + deltas) / work.blocks)
        busy = min(threads, sum(work.blocks for work in self.modes.values()))
        tables = sum(work.table_bytes for work in self.modes.values())
        return {"the kernels": tables, "the blocks in hand": busy * largest}

    def _block_rows(self, mode: int) -> float:
        """Return the number of factor rows that one block of a mode touches."""
        work = self.modes[mode]
        first, *others = (size for other, size in enumerate(self.shape) if other != mode)
        keyed = sum(min(size, work.fibres / work.blocks) for size in (first / work.blocks, *others))
        reached = work.reach * work.nnz / work.blocks if work.kind == "graph" else work.reach
        return keyed + min(reached, self.shape[mode])

    def _sent_rows(self) -> float:
        """Return the number of factor rows that one worker is sent. Its blocks are stretches of samples."""
        if self.is_partitioned:
            return self._driver_rows
        workers = max(self.machines.workers, 1)
        touched = sum(self._block_rows(mode) * work.blocks for mode, work in self.modes.items()) / workers
        return min(touched, self.shape[0] / (1 if 0 in self.modes else workers) + sum(self.shape[1:]))
