"""A fit's plan: its memory and time, estimated before any work, and what to change if it cannot fit."""

import bisect
import logging
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from swiftdask.cluster.cost_model import CostModel, Machines, core_slowness
from swiftdask.cluster.memory import BASE_BYTES, driver_limit
from swiftdask.costs.recipe import NEIGHBOURS
from swiftdask.costs.structure import Form
from swiftdask.estimators.terms import Term, list_terms, work_by_mode
from swiftdask.runners.base import Runner, partition_spans
from swiftdask.runners.threads import ThreadRunner
from swiftdask.tensor.base import Tensor
from swiftdask.tensor.sparse_tensor import SparseTensor

logger = logging.getLogger(__name__)

# Dask restarts a worker at this share of its limit.
_USABLE_SHARE = 0.95
# Looking up the driver's limit takes a slow import, which a fit this small is spared.
_SURELY_AVAILABLE = BASE_BYTES + 500_000_000
_ADVISED_RESOLUTIONS = 1024, 512, 256, 128


class TooLargeError(ValueError):
    """A fit needs more memory than its driver or its workers have."""


@dataclass(frozen=True)
class Plan:
    """What a fit is expected to take. It prints as a sentence or two.

    Attributes
    ----------
    seconds
        The time of an iteration. The first few take longer, as they also descend the Poisson loss and make
        the kernels. Building the costs and the pools is not counted. An automatic cost is taken to allow few
        moves, and takes longer if it finds many.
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
    `resolutions` has the most pools of each mode or part that may have any.
    """
    terms = list_terms(tensor, runner, costs, resolutions or {})
    modes, machines = work_by_mode(terms, rank, device), _machines(runner)
    is_partitioned = 0 not in modes and not sinkhorn_steps and partition_spans(tensor) is not None
    is_in_memory = isinstance(tensor, SparseTensor) or 0 in modes  # Fibres of mode 0 load a whole store.
    fit = CostModel(
        tensor.shape, rank, modes, machines, is_partitioned, returns_samples, sinkhorn_steps, is_in_memory
    )
    return Plan(
        sum(fit.seconds().values()),
        fit.driver_bytes(),
        fit.worker_bytes() if machines.workers else {},
        fit.share_outside("blocks"),
        fit.share_outside("warm starts"),
        _refusal(fit, terms, device),
        fit.share_outside("the samples' rows"),
        fit.seconds(),
    )


def _machines(runner: Any) -> Machines:
    if isinstance(runner, ThreadRunner):
        return Machines(runner.threads, slowness=core_slowness())
    return runner.machines()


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


def _refusal(fit: CostModel, terms: Sequence[Term], device: str) -> str | None:
    if (shortage := _shortage(fit)) is None:
        return None
    process, needs, limit = shortage
    largest = max(needs, key=needs.__getitem__)
    fitting = [advice for advice, changed in _alternatives(fit, terms, device) if not _shortage(changed)]
    if process != "each worker":
        fitting.append(f"{_size(sum(needs.values()))} of memory for {process}")
    return (
        f"The fit cannot start: {process} would need {_size(sum(needs.values()))}, of which "
        f"{_size(needs[largest])} is for {largest}, and can use {_size(limit)}. "
        f"It would fit with {', or with '.join(fitting)}."
    )


def _alternatives(fit: CostModel, terms: Sequence[Term], device: str) -> Iterator[tuple[str, CostModel]]:
    """Yield changes that might save enough, each with the fit that it would leave."""
    if fit.sinkhorn_steps:
        yield "method='newton'", replace(fit, sinkhorn_steps=0)
    if fit.machines.workers and fit.is_partitioned and fit.returns_samples:
        yield "output= (the workers then write the samples' rows)", replace(fit, returns_samples=False)
    for term in terms:
        others = [each for each in terms if each is not term]
        for advice, cheaper in _cheaper_terms(term, is_alone=not others, can_pool=not fit.sinkhorn_steps):
            changed = replace(fit, modes=work_by_mode([*others, *cheaper], fit.rank, device))
            if not _shortage(changed):
                yield advice, changed
                break

    def with_rank(rank: int) -> CostModel:
        return replace(fit, rank=rank, modes=work_by_mode(terms, rank, device))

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


def _cheaper_terms(term: Term, *, is_alone: bool, can_pool: bool) -> Iterator[tuple[str, list[Term]]]:
    """Yield what might replace a term, from the least change to the greatest, each with its advice."""
    if term.most_pools and can_pool:
        for pools in (pools for pools in _ADVISED_RESOLUTIONS if pools < term.size):
            yield f"resolution={{{term.name!r}: {pools}}}", [term._replace(most_pools=pools)]
    if term.form.reach > NEIGHBOURS:
        is_searched = term.form.is_searched and term.form.kind != "matrix"
        graph = Form("graph", NEIGHBOURS, is_searched, source_bytes=term.form.source_bytes)
        yield f"costs.Neighbours as the cost of {term.name!r}", [term._replace(form=graph, most_pools=None)]
    elif not is_alone:
        yield f"None as the cost of {term.name!r}", []


def _size(nbytes: float) -> str:
    return f"{nbytes / 1e9:,.1f} GB"


def _rounded(number: float) -> str:
    return f"{number:,.0f}" if number >= 10 else f"{number:.2g}"
