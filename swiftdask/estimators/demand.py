"""The cost model: the memory and the time that a fit takes. docs/scaling.md checks it against real runs."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from swiftdask.cluster.memory import BASE_BYTES, ROW_COPIES, block_room, state_room
from swiftdask.costs.forms import Form
from swiftdask.costs.learned import MOST_GATHERED
from swiftdask.costs.recipe import LONGEST_DENSE
from swiftdask.native.simd import padded

# Nanoseconds on one core of the machine in docs/scaling.md.
_A_FIBRE = 100.0
_A_CELL_AND_COMPONENT = 0.06
_A_CELL_AND_NONZERO = 0.12
_A_MADE_CELL = 3.5
_A_GRAPH_MOVE = 27.0
_A_SINKHORN_CELL = 5.0
_A_BLOCK_FACTOR_ENTRY = 4.0
_A_DRIVER_FACTOR_ENTRY = 40.0
_A_STREAMED_NONZERO = 20.0
_A_ROUND, _A_WORKER_IN_A_ROUND = 15e6, 2e6
# A fibre without a warm start takes about this many times as long.
_COLD_SLOWDOWN = 2.0

# The model, its update, their acceleration and the next of each, with the sums on their way.
_DRIVER_FACTOR_COPIES = 9
_BLOCK_FACTOR_COPIES = 4
# Bytes for each entry of a kernel: its tables in both precisions, and a temporary to make one.
_TABLE_BYTES = 20
_SEARCH_BYTES_AN_ENTRY = 40
_PASS_BYTES_A_NONZERO = 40
# A worker knows, for every index of the tensor, its place among the rows that it is sent.
_PLACE_BYTES = 4


class Blocks(NamedTuple):
    """How many blocks, fibres and nonzeros a mode has."""

    number: int
    fibres: int
    nnz: int


class Machines(NamedTuple):
    """Where a fit runs: on `threads` in all, which are the driver's own if there are no `workers`."""

    threads: int
    workers: int = 0
    memory_limit: int = 0


@dataclass(frozen=True)
class Demand:
    """What a fit asks of its machines.

    Attributes
    ----------
    transports
        For each mode that has a cost, the cost's form and the mode's blocks.
    sinkhorn_steps
        The steps in an iteration of the published method, or zero for the default one.
    is_in_memory
        Whether the driver holds the tensor.
    """

    shape: tuple[int, ...]
    rank: int
    transports: dict[int, tuple[Form, Blocks]]
    machines: Machines
    sinkhorn_steps: int = 0
    is_in_memory: bool = False

    def driver_bytes(self) -> dict[str, float]:
        """Return the driver's peak memory, by what it is for. Blocks that it can read again do not count."""
        nnz = max((blocks.nnz for _, blocks in self.transports.values()), default=0)
        factors = _DRIVER_FACTOR_COPIES * 8 * self.rank * sum(self.shape)
        is_searched = any(form.is_searched for form, _ in self.transports.values())
        search = _SEARCH_BYTES_AN_ENTRY * min(nnz, MOST_GATHERED) * is_searched
        held = self._block_bytes() + nnz * (4 * len(self.shape) + 8) if self.is_in_memory else 0
        needs: dict[str, float] = {
            "Python": BASE_BYTES,
            "the tensor": held,
            "the factors": factors,
            # The process keeps much of what the search frees, so this adds to the factors.
            "the neighbour search": search,
            "the costs": self._cost_bytes(),
            "the Δ blocks": self._delta_bytes() * (2 if self.machines.workers else 1),
        }
        if self.machines.workers:
            return needs
        return needs | self._pass_bytes(self.machines.threads) | {"warm starts": self._state_bytes()}

    def worker_bytes(self) -> dict[str, float]:
        """Return each worker's peak memory, by what it is for."""
        threads, workers, limit = self.machines
        return {
            "Python": BASE_BYTES,
            "blocks": min(self._block_bytes() / workers, self._block_room()),
            "warm starts": min(self._state_bytes() / workers, state_room(limit)),
            "the factors": self._row_bytes() + _PLACE_BYTES * sum(self.shape),
            "the costs": self._cost_bytes(),
            "the Δ blocks": 2 * self._delta_bytes() / workers,
        } | self._pass_bytes(math.ceil(threads / workers))

    def streamed_share(self) -> float:
        """Return the share of the blocks that workers have no room for, and read again in each round."""
        return self._share_outside(self._block_bytes(), self._block_room())

    def cold_share(self) -> float:
        """Return the share of the fibres for whose warm starts workers have no room."""
        return self._share_outside(self._state_bytes(), state_room(self.machines.memory_limit))

    def seconds(self) -> dict[str, float]:
        """Return the time of an iteration, by what it is spent on."""
        threads, workers, _ = self.machines
        busy = max(min(threads, sum(blocks.number for _, blocks in self.transports.values())), 1)
        solving = sum(self._solving_times()) * (1 + (_COLD_SLOWDOWN - 1) * self.cold_share())
        nnz = sum(blocks.nnz for _, blocks in self.transports.values())
        rows = sum(blocks.number * self._block_rows(mode) for mode, (_, blocks) in self.transports.items())
        # The driver sends each worker its rows, and merges their sums, one worker at a time.
        driver_rows = max(sum(self.shape), workers * self._worker_rows())
        nanoseconds = {
            "transport": (solving + _A_BLOCK_FACTOR_ENTRY * self.rank * rows) / busy,
            "reading blocks": _A_STREAMED_NONZERO * nnz * self.streamed_share() / busy,
            "the driver": _A_DRIVER_FACTOR_ENTRY * self.rank * driver_rows,
            "scheduling": _A_ROUND + _A_WORKER_IN_A_ROUND * workers if workers else 0,
        }
        return {purpose: time / 1e9 for purpose, time in nanoseconds.items()}

    def _solving_times(self) -> Iterator[float]:
        for mode, (form, (_, fibres, nnz)) in self.transports.items():
            yield _A_FIBRE * fibres
            if form.kind == "graph":
                yield _A_GRAPH_MOVE * form.reach * nnz
            else:
                yield form.reach * (_A_CELL_AND_COMPONENT * self.rank * fibres + _A_CELL_AND_NONZERO * nnz)
            if form.kind == "formula" and form.reach > LONGEST_DENSE:
                yield _A_MADE_CELL * form.reach * nnz
            yield self.sinkhorn_steps * self.shape[mode] * (_A_SINKHORN_CELL * fibres + nnz)

    def _block_bytes(self) -> int:
        return sum(12 * b.nnz + (4 * len(self.shape) + 4) * b.fibres for _, b in self.transports.values())

    def _block_room(self) -> float:
        return max(block_room(self.machines.memory_limit) - self._row_bytes(), 0)

    def _row_bytes(self) -> float:
        return ROW_COPIES * 8 * self.rank * self._worker_rows()

    def _state_bytes(self) -> int:
        return sum(4 * blocks.nnz for _, blocks in self.transports.values())

    def _cost_bytes(self) -> int:
        entry_bytes = {"matrix": 8, "graph": 12, "formula": 0}
        return sum(
            entry_bytes[f.kind] * f.reach * self.shape[mode] for mode, (f, _) in self.transports.items()
        )

    def _delta_bytes(self) -> int:
        cells = sum(self.shape[mode] * blocks.fibres for mode, (_, blocks) in self.transports.items())
        return 8 * cells if self.sinkhorn_steps else 0

    def _pass_bytes(self, threads: int) -> dict[str, float]:
        """Return what a process needs for its kernels, and for the block that each of its threads is on."""
        tables, largest = 0, 0.0
        for mode, (form, blocks) in self.transports.items():
            entries = form.reach * self.shape[mode]
            tables += _TABLE_BYTES * (min(entries, LONGEST_DENSE**2) if form.kind == "formula" else entries)
            rows = _BLOCK_FACTOR_COPIES * 8 * padded(self.rank) * self._block_rows(mode)
            deltas = 3 * 8 * self.shape[mode] * blocks.fibres * bool(self.sinkhorn_steps)
            largest = max(largest, rows + (_PASS_BYTES_A_NONZERO * blocks.nnz + deltas) / blocks.number)
        busy = min(threads, sum(blocks.number for _, blocks in self.transports.values()))
        return {"the kernels": tables, "the blocks in hand": busy * largest}

    def _block_rows(self, mode: int) -> float:
        """Return the number of factor rows that one block of a mode touches."""
        form, blocks = self.transports[mode]
        first, *others = (size for other, size in enumerate(self.shape) if other != mode)
        keyed = sum(min(size, blocks.fibres / blocks.number) for size in (first / blocks.number, *others))
        reached = form.reach * blocks.nnz / blocks.number if form.kind == "graph" else form.reach
        return keyed + min(reached, self.shape[mode])

    def _worker_rows(self) -> float:
        """Return the number of factor rows that one worker touches. Its blocks are stretches of samples."""
        workers = max(self.machines.workers, 1)
        touched = sum(self._block_rows(mode) * b.number for mode, (_, b) in self.transports.items()) / workers
        return min(touched, self.shape[0] / (1 if 0 in self.transports else workers) + sum(self.shape[1:]))

    def _share_outside(self, needed: int, room: float) -> float:
        workers = self.machines.workers
        return max(1 - workers * room / needed, 0) if workers and needed else 0
