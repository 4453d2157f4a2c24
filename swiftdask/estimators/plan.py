"""A fit's plan: its memory and time, estimated before any work, and what to change if it cannot fit."""

import bisect
import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from swiftdask.cluster.memory import BASE_BYTES, driver_limit
from swiftdask.costs.forms import Form, cost_forms
from swiftdask.costs.recipe import NEIGHBOURS
from swiftdask.estimators.demand import Blocks, Demand, Machines
from swiftdask.runners.base import Runner
from swiftdask.runners.threads import ThreadRunner
from swiftdask.tensor.base import Tensor
from swiftdask.tensor.sparse_tensor import SparseTensor

logger = logging.getLogger(__name__)

# Dask restarts a worker at this share of its limit.
_USABLE_SHARE = 0.95
# Looking up the driver's limit takes a slow import, which a fit this small is spared.
_SURELY_AVAILABLE = BASE_BYTES + 500_000_000


class TooLargeError(ValueError):
    """A fit needs more memory than its driver or its workers have."""


@dataclass(frozen=True)
class Plan:
    """What a fit is expected to take. It prints as a sentence or two.

    Attributes
    ----------
    seconds
        The time of an iteration, to within about a factor of two on cores like those of docs/scaling.md.
    driver_bytes, worker_bytes
        The peak memory of the driver and of each Dask worker, by what it is for. Without a client, the
        driver does the workers' part.
    streamed, cold
        The share of the blocks that workers read again in each iteration, and of the fibres that get no warm
        start, for want of memory.
    refusal
        Why the fit would be refused and what would make it fit, or None.
    """

    seconds: float
    driver_bytes: dict[str, float]
    worker_bytes: dict[str, float]
    streamed: float
    cold: float
    refusal: str | None

    def __str__(self) -> str:
        memory = _size(sum(self.driver_bytes.values()))
        time = "Under 0.01" if self.seconds < 0.01 else f"About {_rounded(self.seconds)}"
        text = f"{time} s an iteration, and {memory} of memory"
        if self.worker_bytes:
            text += f" in the driver and {_size(sum(self.worker_bytes.values()))} in each worker"
        if self.streamed:
            text += f". Workers read {self.streamed:.0%} of the blocks again in each iteration"
        if self.cold:
            text += f", and have no room for {self.cold:.0%} of the warm starts"
        return f"{text}. {self.refusal or ''}".strip()

    def enforce(self) -> None:
        """Log the plan, or raise `TooLargeError` if it cannot fit."""
        if self.refusal:
            raise TooLargeError(self.refusal)
        logger.info("%s", self)


def make_plan(tensor: Tensor, runner: Runner, rank: int, costs: Any, sinkhorn_steps: int) -> Plan:
    """Plan a SWIFT fit from the sizes of its blocks. `sinkhorn_steps` is zero for the default method."""
    transports = {}
    for mode, form in enumerate(cost_forms(costs, tensor.modes, tensor.shape) if tensor.nnz else ()):
        if form is not None:
            blocks = tensor.blocks(mode)
            transports[mode] = form, Blocks(len(blocks), sum(block.n_fibres for block in blocks), tensor.nnz)
    is_in_memory = isinstance(tensor, SparseTensor)
    demand = Demand(tensor.shape, rank, transports, _machines(runner), sinkhorn_steps, is_in_memory)
    return Plan(
        sum(demand.seconds().values()),
        demand.driver_bytes(),
        demand.worker_bytes() if demand.machines.workers else {},
        demand.streamed_share(),
        demand.cold_share(),
        _refusal(demand, tensor.modes),
    )


def _machines(runner: Any) -> Machines:
    if isinstance(runner, ThreadRunner):
        return Machines(runner.threads)
    threads, limits = zip(*runner.capacities(), strict=True)
    # A worker without a limit of its own is taken to be on a machine like the driver's.
    return Machines(sum(threads), len(threads), min(limit or driver_limit() for limit in limits))


class _Shortage(NamedTuple):
    process: str
    needs: dict[str, float]
    limit: float


def _shortage(demand: Demand) -> _Shortage | None:
    needs = demand.driver_bytes()
    if sum(needs.values()) > _SURELY_AVAILABLE and sum(needs.values()) > (limit := driver_limit()):
        return _Shortage("the driver" if demand.machines.workers else "this process", needs, limit)
    usable = _USABLE_SHARE * demand.machines.memory_limit
    if demand.machines.workers and sum((needs := demand.worker_bytes()).values()) > usable:
        return _Shortage("each worker", needs, usable)
    return None


def _refusal(demand: Demand, modes: Sequence[str]) -> str | None:
    if (shortage := _shortage(demand)) is None:
        return None
    process, needs, limit = shortage
    largest = max(needs, key=needs.__getitem__)
    fitting = [advice for advice, changed in _alternatives(demand, modes) if not _shortage(changed)]
    if process != "each worker":
        fitting.append(f"{_size(sum(needs.values()))} of memory for {process}")
    return (
        f"The fit cannot start: {process} would need {_size(sum(needs.values()))}, of which "
        f"{_size(needs[largest])} is for {largest}, and can use {_size(limit)}. "
        f"It would fit with {', or with '.join(fitting)}."
    )


def _alternatives(demand: Demand, modes: Sequence[str]) -> Iterator[tuple[str, Demand]]:
    """Yield changes that might save enough, each with the demand that it would leave."""
    if demand.sinkhorn_steps:
        yield "method='newton'", replace(demand, sinkhorn_steps=0)
    for mode, (form, blocks) in demand.transports.items():
        others = {other: transport for other, transport in demand.transports.items() if other != mode}
        if form.reach > NEIGHBOURS:
            graph = {mode: (Form("graph", NEIGHBOURS), blocks)}
            yield (
                f"costs.Neighbours as the cost of {modes[mode]!r}",
                replace(demand, transports=others | graph),
            )
        elif others:
            yield f"None as the cost of {modes[mode]!r}", replace(demand, transports=others)
    ranks = range(1, demand.rank)
    if rank := bisect.bisect(ranks, False, key=lambda rank: bool(_shortage(replace(demand, rank=rank)))):
        yield f"rank={rank}", replace(demand, rank=rank)
    if demand.is_in_memory:
        yield "the tensor in a store, from swiftdask.ingest", replace(demand, is_in_memory=False)
    if demand.machines.workers:

        def with_gigabytes(limit: int) -> Demand:
            return replace(demand, machines=demand.machines._replace(memory_limit=limit * 10**9))

        def is_enough(limit: int) -> bool:
            return sum(with_gigabytes(limit).worker_bytes().values()) <= _USABLE_SHARE * limit * 10**9

        limit = bisect.bisect(range(2**40), False, key=is_enough)
        yield f"a memory limit of {limit:,} GB for each worker", with_gigabytes(limit)


def _size(nbytes: float) -> str:
    return f"{nbytes / 1e9:,.1f} GB"


def _rounded(number: float) -> str:
    return f"{number:,.0f}" if number >= 10 else f"{number:.2g}"
