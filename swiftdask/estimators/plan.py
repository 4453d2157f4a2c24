"""A fit's plan: its memory and time, estimated before any work, and what to change if it cannot fit."""

import bisect
import logging
import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import starmap
from typing import Any, NamedTuple

import numpy as np

from swiftdask.cluster.cost_model import CostModel, Machines, ModeWork, core_slowness
from swiftdask.cluster.memory import BASE_BYTES, driver_limit
from swiftdask.costs.learned import MOST_GATHERED
from swiftdask.costs.recipe import NEIGHBOURS
from swiftdask.costs.resolve import resolve_forms
from swiftdask.costs.structure import Form
from swiftdask.runners.base import Runner, partition_spans
from swiftdask.runners.demand import Demand, Workload
from swiftdask.runners.threads import ThreadRunner
from swiftdask.tensor.base import Tensor
from swiftdask.tensor.parts import STACKED_MODE
from swiftdask.tensor.sparse_tensor import SparseTensor
from swiftdask.transport.choice import estimate_demand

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
        The time of an iteration. The first takes longer, as it also descends the Poisson loss.
    driver_bytes, worker_bytes
        The peak memory of the driver and of each Dask worker, by what it is for. Without a client, the
        driver does the workers' part.
    streamed, cold
        The share of the blocks that workers read again in each iteration, and of the fibres that get no warm
        start, for want of memory.
    refusal
        Why the fit would be refused and what would make it fit, or None.
    spilled
        The share of the samples' rows that workers keep on disk, for want of memory.
    seconds_by_purpose
        What an iteration's time is spent on.
    """

    seconds: float
    driver_bytes: dict[str, float]
    worker_bytes: dict[str, float]
    streamed: float
    cold: float
    refusal: str | None
    spilled: float
    seconds_by_purpose: dict[str, float]

    def __str__(self) -> str:
        memory = _size(sum(self.driver_bytes.values()))
        time = "Under 0.01" if self.seconds < 0.01 else f"About {_rounded(self.seconds)}"
        text = f"{time} s an iteration, and {memory} of memory"
        if self.worker_bytes:
            text += f" in the driver and {_size(sum(self.worker_bytes.values()))} in each worker"
        if self.streamed:
            text += f". Workers read {self.streamed:.0%} of the blocks again in each iteration"
        if self.spilled:
            text += f", keep {self.spilled:.0%} of the samples' rows on disk"
        if self.cold:
            text += f", and have no memory for {self.cold:.0%} of the warm starts"
        return f"{text}. {self.refusal or ''}".strip()

    def enforce(self) -> None:
        """Log the plan, or raise `TooLargeError` if it cannot fit."""
        if self.refusal:
            raise TooLargeError(self.refusal)
        logger.info("%s", self)


def make_plan(
    tensor: Tensor,
    runner: Runner,
    rank: int,
    costs: Any,
    sinkhorn_steps: int,
    *,
    resolutions: Mapping[str, int] | None = None,
    returns_samples: bool = True,
    device: str = "cpu",
) -> Plan:
    """Plan a SWIFT fit from the sizes of its blocks.

    `sinkhorn_steps` is zero for the default method, and `returns_samples` is false for a fit with an output.
    """
    listed = resolve_forms(costs, tensor, runner) if tensor.nnz else []
    forms = {mode: form for mode, form in enumerate(listed) if form is not None}
    is_partitioned = 0 not in forms and not sinkhorn_steps and partition_spans(tensor) is not None
    is_in_memory = isinstance(tensor, SparseTensor) or 0 in forms  # Its fibres need the whole store.
    sweeps = _Sweeps(tensor, forms, device)
    modes, machines = sweeps.work(rank), _machines(runner)
    fit = CostModel(
        tensor.shape, rank, modes, machines, is_partitioned, returns_samples, sinkhorn_steps, is_in_memory
    )
    return Plan(
        sum(fit.seconds().values()),
        fit.driver_bytes(),
        fit.worker_bytes() if machines.workers else {},
        fit.share_outside("blocks"),
        fit.share_outside("warm starts"),
        _refusal(fit, sweeps),
        fit.share_outside("the samples' rows"),
        fit.seconds(),
    )


@dataclass(frozen=True)
class _Sweeps:
    """A tensor, and the form of the cost along each mode that has one."""

    tensor: Tensor
    forms: dict[int, Form]
    device: str

    def work(self, rank: int) -> dict[int, ModeWork]:
        return {mode: self._mode_work(mode, form, rank) for mode, form in self.forms.items()}

    def _mode_work(self, mode: int, form: Form, rank: int) -> ModeWork:
        tensor = self.tensor
        if mode or isinstance(tensor, SparseTensor):
            blocks, fibres = len(tensor.blocks(mode)), sum(block.n_fibres for block in tensor.blocks(mode))
        else:  # Counting them would read the store.
            blocks, fibres = len(tensor.blocks(1)), min(tensor.nnz, math.prod(tensor.shape[1:]))
        length, demand_of = tensor.shape[mode], partial(estimate_demand, device=self.device)
        whole = Workload(length, length, blocks, fibres, tensor.nnz, rank)
        if form.parts:
            parts = [
                (own, Workload(size, size, blocks, fibres * of_fibres, tensor.nnz * of_nnz, rank))
                for (size, own), (of_fibres, of_nnz) in zip(form.parts, self._part_shares, strict=True)
            ]
        else:
            parts = [(form, whole)]
        demand = Demand(*map(sum, zip(*starmap(demand_of, parts), strict=True)))
        # A learnt matrix is added up where the blocks are.
        searches = [work.nnz for own, work in parts if own.is_searched and own.kind != "matrix"]
        return ModeWork(demand, blocks, fibres, tensor.nnz, min(max(searches, default=0), MOST_GATHERED))

    @cached_property
    def _part_shares(self) -> list[tuple[float, float]]:
        """Each part's share of the fibres along the stacked mode and of the nonzeros, in one block."""
        blocks = self.tensor.blocks(STACKED_MODE)
        block = blocks[len(blocks) // 2].load()
        labels, shares = block.column(STACKED_MODE), []
        for part in self.tensor.parts.values():
            is_inside = (part.span.start <= labels) & (labels < part.span.stop)
            shares.append((np.logical_or.reduceat(is_inside, block.offsets[:-1]).mean(), is_inside.mean()))
        return shares


def _machines(runner: Any) -> Machines:
    if isinstance(runner, ThreadRunner):
        return Machines(runner.threads, slowness=core_slowness())
    machines: Machines = runner.machines()
    return machines


class _Shortage(NamedTuple):
    process: str
    needs: dict[str, float]
    limit: float


def _shortage(fit: CostModel) -> _Shortage | None:
    needs = fit.driver_bytes()
    if sum(needs.values()) > _SURELY_AVAILABLE and sum(needs.values()) > (limit := driver_limit()):
        return _Shortage("the driver" if fit.machines.workers else "this process", needs, limit)
    usable = _USABLE_SHARE * fit.machines.memory_limit
    if fit.machines.workers and sum((needs := fit.worker_bytes()).values()) > usable:
        return _Shortage("each worker", needs, usable)
    return None


def _refusal(fit: CostModel, sweeps: _Sweeps) -> str | None:
    if (shortage := _shortage(fit)) is None:
        return None
    process, needs, limit = shortage
    largest = max(needs, key=needs.__getitem__)
    fitting = [advice for advice, changed in _alternatives(fit, sweeps) if not _shortage(changed)]
    if process != "each worker":
        fitting.append(f"{_size(sum(needs.values()))} of memory for {process}")
    return (
        f"The fit cannot start: {process} would need {_size(sum(needs.values()))}, of which "
        f"{_size(needs[largest])} is for {largest}, and can use {_size(limit)}. "
        f"It would fit with {', or with '.join(fitting)}."
    )


def _alternatives(fit: CostModel, sweeps: _Sweeps) -> Iterator[tuple[str, CostModel]]:
    """Yield changes that might save enough, each with the fit that it would leave."""
    if fit.sinkhorn_steps:
        yield "method='newton'", replace(fit, sinkhorn_steps=0)
    if fit.machines.workers and fit.is_partitioned and fit.returns_samples:
        yield "output= (the workers then write the samples' rows)", replace(fit, returns_samples=False)
    for advice, forms in _cheaper_costs(sweeps):
        yield advice, replace(fit, modes=replace(sweeps, forms=forms).work(fit.rank))

    def with_rank(rank: int) -> CostModel:
        return replace(fit, rank=rank, modes=sweeps.work(rank))

    if rank := bisect.bisect(range(1, fit.rank), False, key=lambda rank: bool(_shortage(with_rank(rank)))):
        yield f"rank={rank}", with_rank(rank)
    if fit.is_in_memory and 0 not in fit.modes:
        yield "the tensor in a store, from swiftdask.ingest", replace(fit, is_in_memory=False)
    if fit.machines.workers:

        def with_gigabytes(limit: int) -> CostModel:
            return replace(fit, machines=fit.machines._replace(memory_limit=limit * 10**9))

        def is_enough(limit: int) -> bool:
            return sum(with_gigabytes(limit).worker_bytes().values()) <= _USABLE_SHARE * limit * 10**9

        limit = bisect.bisect(range(2**40), False, key=is_enough)
        yield f"a memory limit of {limit:,} GB for each worker", with_gigabytes(limit)


def _cheaper_costs(sweeps: _Sweeps) -> Iterator[tuple[str, dict[int, Form]]]:
    for mode, form in sweeps.forms.items():
        name = sweeps.tensor.modes[mode]
        others = {other: its_form for other, its_form in sweeps.forms.items() if other != mode}
        if form.reach > NEIGHBOURS:
            graph = Form("graph", NEIGHBOURS, form.is_searched and form.kind != "matrix")
            yield f"costs.Neighbours as the cost of {name!r}", others | {mode: graph}
        elif others:
            yield f"None as the cost of {name!r}", others


def _size(nbytes: float) -> str:
    return f"{nbytes / 1e9:,.1f} GB"


def _rounded(number: float) -> str:
    return f"{number:,.0f}" if number >= 10 else f"{number:.2g}"
