"""What only a transport model can show: which labels' mass moved to which."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd
from scipy.sparse import coo_array, csr_array
from scipy.special import softmax

from swiftdask.cluster.choice import open_runner
from swiftdask.costs.base import Cost
from swiftdask.costs.structure import NeighbourGraph
from swiftdask.estimators.swift import SWIFT
from swiftdask.native.arrays import Array, Floats, Indices
from swiftdask.runners.base import take_rows
from swiftdask.tensor.base import mode_number
from swiftdask.tensor.blocks import FibreBlock
from swiftdask.tensor.conversion import as_tensor
from swiftdask.tensor.exposure import Exposure
from swiftdask.tensor.ordering import renumber
from swiftdask.transport.contraction import TransportSettings, TransportWork
from swiftdask.transport.relaxation import Relaxation

logger = logging.getLogger(__name__)

_PLAN_TOLERANCE = 1e-10
_MOVES_AT_ONCE = 2**19
# An entropic plan moves some mass between every two labels, so a long mode would list I² moves. Those that
# carry less than this share of their target's mass are left out.
_LEAST_SHARE = 1e-4


def transfers(
    model: SWIFT,
    X: Any,
    mode: str | int,
    *,
    sample: Any = None,
    component: int | None = None,
    client: Any = None,
) -> pd.DataFrame:
    """Return the mass that the model puts on one label and the data hold on another, largest first.

    Each entry of the data is divided among the model's labels as the optimal plan of its fibre divides it.
    If the model has a cap, entries count as they did in the fit: up to that cap.

    Parameters
    ----------
    model
        A fitted `SWIFT`.
    X
        Samples: those that were fitted, or new ones. Each gets the row that `transform` gives it.
    mode
        A mode that has a cost, other than the samples'.
    sample
        The label of one sample of `X`. By default, all of them.
    component
        The number of one component, to count only the mass that it supplies. By default, all of them.
    client
        The Dask client to run on. By default the current one, or else local threads.

    Returns
    -------
    DataFrame
        ``source`` is the model's label and ``target`` the data's, which may be an unseen one.
        ``mass`` is in the data's units, ``share``
        is its part of the target's mass, and ``cost`` is that of the move. Mass that stayed on its label is
        not listed, and a move of under a ten-thousandth of a target's mass may be left out.
    """
    if not isinstance(model, SWIFT):
        raise ValueError(f"Only SWIFT moves mass between labels, and this model is a {type(model).__name__}.")
    rank = len(model.cp_.weights)
    number = mode_number(model.modes_, mode)
    cost = model.costs_[number]
    if number == 0 or cost is None:
        choices = [name for name, c in zip(model.modes_[1:], model.costs_[1:], strict=True) if c is not None]
        raise ValueError(f"mode must have a cost and not be the samples', as these do: {choices}.")
    if cost.structure.reach == 1:
        raise ValueError(
            f"No mass can move along {mode!r}, as its cost is the identity. Fit with a cost that relates its "
            f"labels, such as costs={{{mode!r}: 'cosine'}}."
        )
    if component is not None and component not in range(rank):
        raise ValueError(f"component must be from 0 to {rank - 1}, not {component!r}.")

    tensor = as_tensor(X)
    if sample is not None:
        samples = model.modes_[0] if model.modes_[0] in tensor.modes else tensor.modes[0]
        tensor = tensor.sel(**{samples: [sample]})
    with open_runner(client, model.n_jobs) as runner:
        matched = model.match(tensor, runner)
        tensor, cost, relaxation = matched.tensor, matched.costs[number], model.relaxations_[number]
        assert cost is not None
        assert relaxation is not None
        logger.info("Solving the plans of %s nonzeros along %s", f"{tensor.nnz:,}", model.modes_[number])
        factors = [model.project(matched, runner), *matched.model.factors[1:]]
        costs = [cost if other == number else None for other in range(tensor.ndim)]
        transport = TransportWork(costs, model.relaxations_, tensor.exposure, device=model.device)
        chosen = slice(None) if component is None else slice(component, component + 1)
        plans = _PlanSums(transport, cost, relaxation, tensor.exposure, factors, chosen)
        blocks = tensor.blocks(number)
        masses, received = runner.fold(plans.moves, blocks, _added) if blocks else plans.no_moves()
    return _table(masses.tocoo(), received, plans, tensor.labels[tensor.modes[number]])


def _table(masses: coo_array, received: Floats, plans: "_PlanSums", labels: pd.Index) -> pd.DataFrame:
    """List the moves, looking their sources and costs up for a few targets at a time."""
    cost, (targets, places) = plans.cost, masses.coords
    sources, costs = np.empty(masses.nnz, np.int32), np.empty(masses.nnz)
    cuts = np.searchsorted(targets, np.arange(0, cost.n_columns, plans.entries_at_once))
    for run in map(slice, cuts, [*cuts[1:], masses.nnz]):
        distinct, rows = np.unique(targets[run], return_inverse=True)
        sources[run], costs[run] = (each[rows, places[run]] for each in _moves_into(cost, distinct))
    shares = masses.data / received[targets]
    order = np.flatnonzero(shares > _LEAST_SHARE)
    order = order[np.argsort(-masses.data[order], kind="stable")]
    found = {"source": labels[sources[order]], "target": labels[targets[order]]}
    found |= {"mass": masses.data[order], "share": shares[order], "cost": costs[order]}
    return pd.DataFrame(found, copy=False)


def _moves_into(cost: Cost, targets: Indices) -> tuple[Array, Floats]:
    """Return the sources that each target can reach, and their costs: both (targets, reach)."""
    if isinstance(graph := cost.structure, NeighbourGraph):
        return graph.neighbours[targets], graph.costs[targets]
    costs = cost.columns(targets)
    return np.broadcast_to(np.arange(cost.size), costs.shape), costs


def _added(first: tuple[csr_array, Floats], second: tuple[csr_array, Floats]) -> tuple[csr_array, Floats]:
    return first[0] + second[0], first[1] + second[1]


@dataclass(frozen=True)
class _PlanSums:
    """Adds up the optimal plans of fibres, a few at a time, so that memory follows the sum alone."""

    transport: TransportWork
    cost: Cost
    relaxation: Relaxation
    exposure: Exposure | None
    factors: Sequence[Floats]
    components: slice

    @property
    def entries_at_once(self) -> int:
        return max(_MOVES_AT_ONCE // self.cost.structure.reach, 1)

    def no_moves(self) -> tuple[csr_array, Floats]:
        return csr_array((self.cost.n_columns, self.cost.structure.reach)), np.zeros(self.cost.n_columns)

    def moves(self, block: FibreBlock) -> tuple[csr_array, Floats]:
        """Return the (targets, reach) masses that moved, and all that each target received."""
        moved, received = self.no_moves()
        if block.nnz == 0:
            return moved, received
        rows, indices = self.transport.rows(block), block.column(block.mode)
        log_v = self.transport(
            block, rows, take_rows(self.factors, rows), TransportSettings(_PLAN_TOLERANCE), None
        ).state
        assert log_v is not None
        starts = np.searchsorted(block.offsets, np.arange(0, block.nnz, self.entries_at_once))
        for first, last in pairwise(np.unique([*starts, block.n_fibres])):
            entries = slice(block.offsets[first], block.offsets[last])
            targets, columns = renumber(indices[entries])
            sources, costs = _moves_into(self.cost, targets)
            shares = self._shares(block, slice(first, last), sources[columns], costs[columns], log_v[entries])

            masses = csr_array((block.values[entries], (columns, np.arange(len(columns))))) @ shares
            totals = masses.sum(axis=1)
            received[targets] += totals
            listed = np.nonzero((masses > _LEAST_SHARE * totals[:, None]) & (sources != targets[:, None]))
            moved += csr_array((masses[listed], (targets[listed[0]], listed[1])), moved.shape)
        return moved, received

    def _shares(
        self, block: FibreBlock, fibres: slice, sources: Array, costs: Floats, log_v: Array
    ) -> Floats:
        """Return the share of each entry of some fibres that the chosen components supply by each move."""
        chosen, own = self.components, self.factors[block.mode][: self.cost.size]
        keys = {m: block.rows[m][key] for m, key in zip(block.other_modes, block.keys[fibres].T, strict=True)}
        terms = np.prod([self.factors[mode][key] for mode, key in keys.items()], axis=0)
        # Each pair of a fibre and a source label gets one number, its slot, by which sums are gathered.
        owners = np.repeat(np.arange(len(terms)), np.diff(block.offsets[fibres.start : fibres.stop + 1]))
        slots = owners[:, None] * len(own) + sources
        if not isinstance(self.cost.structure, NeighbourGraph):
            cells = np.arange(len(terms) * len(own))
            supply, wanted = (terms @ own.T).ravel(), (terms[:, chosen] @ own[:, chosen].T).ravel()
        else:
            cells, slots = np.unique(slots, return_inverse=True)
            parts = terms[cells // len(own)] * own[cells % len(own)]
            supply, wanted = parts.sum(axis=1), parts[:, chosen].sum(axis=1)
        supply = np.maximum(supply, np.finfo(float).tiny)
        log_a = np.log(supply)
        if self.exposure is not None:
            where = {mode: key[cells // len(own)] for mode, key in keys.items()} | {
                block.mode: cells % len(own)
            }
            with np.errstate(divide="ignore"):
                log_a += np.log(self.exposure.at(np.array([where[mode] for mode in sorted(where)])))

        # The plan is diag(u) K diag(v), with u = (a / Kv)^(1 − q). Normalising its columns cancels v.
        log_kernel = -self.relaxation.rho * costs
        logits = (log_kernel + log_v[:, None]).ravel()
        peaks = np.full(len(supply), -np.inf)
        np.maximum.at(peaks, slots.ravel(), logits)
        log_kv = peaks + np.log(np.bincount(slots.ravel(), np.exp(logits - peaks[slots.ravel()])))
        log_u = (1 - self.relaxation.q) * (log_a - log_kv)
        return softmax(log_u[slots] + log_kernel, axis=1) * (wanted / supply)[slots]
