"""The terms of a SWIFT loss as a plan sees them, before any cost is built: one for each mode or part."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from swiftdask.cluster.cost_model import ModeWork
from swiftdask.costs.learned import MOST_GATHERED
from swiftdask.costs.resolve import recipes_by_name, resolve_forms
from swiftdask.costs.structure import Form
from swiftdask.runners.base import Runner
from swiftdask.runners.demand import Demand, Workload
from swiftdask.tensor.base import Tensor
from swiftdask.tensor.parts import mode_ranges
from swiftdask.tensor.sparse_tensor import SparseTensor
from swiftdask.transport.choice import estimate_demand


class Term(NamedTuple):
    """The transport along one mode, or along one part of a mode.

    Attributes
    ----------
    labels, most_pools
        The number of its labels, and how many pools they may share, or None if they cannot be pooled.
    blocks, fibres, nnz
        The numbers of blocks, nonzero fibres and nonzeros along it.
    """

    name: str
    mode: int
    form: Form
    labels: int
    most_pools: int | None
    blocks: int
    fibres: int
    nnz: int

    @property
    def size(self) -> int:
        """The number of rows that the solver's factor has for it."""
        return min(self.labels, self.most_pools or self.labels)


def list_terms(tensor: Tensor, runner: Runner, costs: Any, resolutions: Mapping[str, int]) -> list[Term]:
    """Return the terms of a fit. No entries are read, but for one block of a stacked tensor."""
    terms, forms = [], resolve_forms(costs, tensor, runner) if tensor.nnz else [None] * tensor.ndim
    recipes = recipes_by_name(costs, tensor.modes, tensor.parts)
    for name, (mode, span) in mode_ranges(tensor.modes, tensor.shape, tensor.parts).items():
        if (form := forms[mode]) is None:
            continue
        (blocks, fibres), nnz = _count_blocks_and_fibres(tensor, mode), tensor.nnz
        if name in tensor.parts:
            _, form = form.parts[list(tensor.parts).index(name)]
            of_fibres, of_nonzeros = _shares_within(tensor, mode, span)
            fibres, nnz = round(of_fibres * fibres), round(of_nonzeros * nnz)
        is_poolable = (recipe := recipes[name]) is not None and recipe.is_poolable and form.kind != "graph"
        most_pools = resolutions.get(name, len(span)) if is_poolable and mode > 0 else None
        terms.append(Term(name, mode, form, len(span), most_pools, blocks, fibres, nnz))
    return terms


def work_by_mode(terms: Sequence[Term], rank: int, device: str) -> dict[int, ModeWork]:
    """Return the work along each mode that has a term. Parts add up."""
    modes = {}
    for mode in dict.fromkeys(term.mode for term in terms):
        own = [term for term in terms if term.mode == mode]
        demands = [
            estimate_demand(t.form, Workload(t.size, t.labels, t.blocks, t.fibres, t.nnz, rank), device)
            for t in own
        ]
        # A learnt matrix is added up where the blocks are.
        searched = [term.nnz for term in own if term.form.is_searched and term.form.kind != "matrix"]
        modes[mode] = ModeWork(
            demand=Demand(*map(sum, zip(*demands, strict=True))),
            blocks=own[0].blocks,
            fibres=max(term.fibres for term in own),
            nnz=sum(term.nnz for term in own),
            searched=min(max(searched, default=0), MOST_GATHERED),
            merged=sum(term.labels - term.size for term in own),
        )
    return modes


def _count_blocks_and_fibres(tensor: Tensor, mode: int) -> tuple[int, int]:
    if mode or isinstance(tensor, SparseTensor):
        return len(tensor.blocks(mode)), sum(block.n_fibres for block in tensor.blocks(mode))
    # Counting the fibres along the samples would read the store.
    return len(tensor.blocks(1)), min(tensor.nnz, math.prod(tensor.shape[1:]))


def _shares_within(tensor: Tensor, mode: int, span: range) -> tuple[float, float]:
    """Estimate the shares of a mode's fibres, and of the nonzeros, that have data in a span of it."""
    blocks = tensor.blocks(mode)
    block = blocks[len(blocks) // 2].load()
    labels = block.column(mode)
    is_inside = (span.start <= labels) & (labels < span.stop)
    return np.logical_or.reduceat(is_inside, block.offsets[:-1]).mean(), is_inside.mean()
