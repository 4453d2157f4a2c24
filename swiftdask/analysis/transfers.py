"""What only a transport model can show: which labels' mass moved to which."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise, starmap
from typing import Any, cast

import numpy as np
import pandas as pd
from scipy.sparse import coo_array, csr_array
from scipy.special import softmax

from swiftdask.analysis.cost_effects import heaviest_labels, relaxation_of
from swiftdask.analysis.margins import labels_in_part
from swiftdask.cluster.choice import open_runner
from swiftdask.costs.base import Cost
from swiftdask.costs.parts import Parts
from swiftdask.costs.structure import NeighbourGraph
from swiftdask.estimators.alignment import Matched
from swiftdask.estimators.swift import SWIFT
from swiftdask.native.arrays import Array, Floats, Indices
from swiftdask.runners.base import take_rows
from swiftdask.tensor.base import Tensor
from swiftdask.tensor.blocks import FibreBlock
from swiftdask.tensor.conversion import as_tensor
from swiftdask.tensor.exposure import Exposure
from swiftdask.tensor.ordering import renumber
from swiftdask.tensor.parts import mode_range
from swiftdask.transport.contraction import NO_MODE, TransportSettings, TransportWork
from swiftdask.transport.relaxation import Relaxation

logger = logging.getLogger(__name__)

_PLAN_TOLERANCE = 1e-10
_MOVES_AT_ONCE = 2**19
# An entropic plan moves some mass between every two labels, so a long mode would list I² moves. Those that
# carry less than this share of their target's mass are left out.
_LEAST_SHARE = 1e-4
# On a very long pooled mode even those would fill the memory. So if there are more pairs of a pool and a
# target than this, the larger share applies.
_MOST_FINE_MOVES, _LEAST_COARSE_SHARE = 2**23, 1e-2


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
        A mode or a part that has a cost, other than the samples'.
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
        ``mass`` is in the data's units, ``share`` is its part of the target's mass, and ``cost`` is that of
        the move. Mass that stayed on its label is not listed, and a move of under a ten-thousandth of a
        target's mass may be left out.

        Along a mode with pools, mass leaves a pool and not a label. ``source`` is then the pool's heaviest
        label, a further column ``pool`` has its number, and mass within a target's own pool has not moved. If
        the pools times the targets exceed eight million, moves of under a hundredth may be left out.
    """
    if not isinstance(model, SWIFT):
        raise ValueError(f"Only SWIFT moves mass between labels, and this model is a {type(model).__name__}.")
    fitted = model.fitted_
    axis, _ = mode_range(mode, fitted.modes, fitted.shape, fitted.parts)
    name = mode if isinstance(mode, str) else fitted.modes[axis]
    choices = {name: each.cost for name, each in fitted.named_modes.items() if each.axis and each.cost}
    if name not in choices:
        raise ValueError(f"mode must have a cost and not be the samples', as these do: {list(choices)}.")
    if choices[name].structure.reach == 1:
        raise ValueError(
            f"No mass can move along {name!r}, as its cost is the identity. Fit with a cost that relates its "
            f"labels, such as costs={{{name!r}: 'cosine'}}."
        )
    if component is not None and component not in range(fitted.rank):
        raise ValueError(f"component must be from 0 to {fitted.rank - 1}, not {component!r}.")

    tensor = as_tensor(X)
    if sample is not None:
        samples = model.modes_[0] if model.modes_[0] in tensor.modes else tensor.modes[0]
        tensor = tensor.sel(**{samples: [sample]})
    with open_runner(client, model.n_jobs) as runner:
        matched = model.match(tensor, runner)
        tensor, plans = _problem(model, matched, name, model.project(matched, runner))
        if component is not None:
            plans = replace(plans, components=slice(component, component + 1))
        logger.info("Solving the plans of %s nonzeros along %s", f"{tensor.nnz:,}", name)
        blocks = tensor.blocks(axis)
        masses, received = runner.fold(plans.moves, blocks, _added) if blocks else plans.no_moves()

    table, labels = _table(masses.tocoo(), received, plans), tensor.labels[tensor.modes[axis]]
    if plans.cost.size < len(fitted.labels_of(name)):
        table["pool"] = table["source"]
        table["source"] = heaviest_labels(fitted, name)[table["source"]]
    table["source"], table["target"] = labels[table["source"]], labels[table["target"]]
    return table


def _problem(model: SWIFT, matched: Matched, name: str, rows: Floats) -> tuple[Tensor, "_PlanSums"]:
    """Return the data and the plans of one mode or part, given the samples' `rows`."""
    fitted, tensor = model.fitted_, matched.tensor
    axis = fitted.named_modes[name].axis
    cost, relaxation, exposure = cast(Cost, matched.costs[axis]), relaxation_of(model, name), tensor.exposure
    factors = [rows, *matched.model.factors[1:]]
    if (pools := matched.pools.get(axis)) is not None:
        factors[axis], exposure = pools.summed(factors[axis]), pools.exposure(exposure, axis)
    if isinstance(parts := cost.structure, Parts):
        number = list(fitted.parts).index(name)
        sources = np.arange(*parts.model_starts[number : number + 2])
        targets = np.flatnonzero(parts.part_of == number)
        labels = labels_in_part(fitted.parts[name], tensor.labels[tensor.modes[axis]][targets])
        tensor, cost = tensor.subset(axis, targets, labels), parts.costs[number]
        factors[axis], exposure = factors[axis][sources], exposure and exposure.take(axis, sources)

    homes, least_share = np.arange(cost.n_columns), _LEAST_SHARE
    if cost.size < len(of := fitted.pools_of(name).to_numpy()):
        homes = np.pad(of, (0, cost.n_columns - len(of)), constant_values=-1)
        if min(cost.n_columns, tensor.nnz) * cost.size > _MOST_FINE_MOVES:
            least_share = _LEAST_COARSE_SHARE
            logger.info(
                "%s is so long that only moves of over %g of their target are listed", name, least_share
            )
    costs = [cost if other == axis else None for other in range(tensor.ndim)]
    transport = TransportWork(costs, [relaxation] * tensor.ndim, exposure, device=model.device)
    return tensor, _PlanSums(transport, cost, relaxation, exposure, factors, homes, least_share)


def _table(masses: coo_array, received: Floats, plans: "_PlanSums") -> pd.DataFrame:
    """List the moves by index, looking their sources and costs up for a few targets at a time."""
    cost, (targets, places) = plans.cost, masses.coords
    sources, costs = np.empty(masses.nnz, np.int32), np.empty(masses.nnz)
    cuts = np.searchsorted(targets, np.unique(targets)[:: plans.entries_at_once])
    for run in starmap(slice, pairwise([*cuts, masses.nnz])):
        distinct, rows = np.unique(targets[run], return_inverse=True)
        sources[run], costs[run] = (each[rows, places[run]] for each in _moves_into(cost, distinct))
    shares = masses.data / received[targets]
    order = np.flatnonzero(shares > plans.least_share)
    order = order[np.argsort(-masses.data[order], kind="stable")]
    found = {"source": sources, "target": targets, "mass": masses.data, "share": shares, "cost": costs}
    return pd.DataFrame({name: column[order] for name, column in found.items()}, copy=False)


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
    """Adds up the optimal plans of fibres, a few at a time, so that memory follows the sum alone.

    Attributes
    ----------
    cost, exposure, factors
        Along the mode these are indexed by source, which is a pool if the mode has pools.
    homes
        For each target, the source from which mass has not moved.
    least_share
        The share of its target's mass under which a move is left out.
    """

    transport: TransportWork
    cost: Cost
    relaxation: Relaxation
    exposure: Exposure | None
    factors: Sequence[Floats]
    homes: Array
    least_share: float
    components: slice = field(default_factory=lambda: slice(None))

    @property
    def entries_at_once(self) -> int:
        return max(_MOVES_AT_ONCE // self.cost.structure.reach, 1)

    def no_moves(self) -> tuple[csr_array, Floats]:
        return csr_array((self.cost.n_columns, self.cost.structure.reach)), np.zeros(self.cost.n_columns)

    def moves(self, block: FibreBlock) -> tuple[csr_array, Floats]:
        """Return the (targets, reach) masses that moved, and all that each target received."""
        if block.nnz == 0:
            return self.no_moves()
        rows, settings = self.transport.rows(block), TransportSettings(_PLAN_TOLERANCE, NO_MODE)
        log_v = self.transport(block, rows, take_rows(self.factors, rows), settings, None).state
        assert log_v is not None
        # Sums are kept by the block's own targets, so that no step below takes time for every label.
        held, reach = block.rows[block.mode], self.cost.structure.reach
        moved, received = csr_array((len(held), reach)), np.zeros(self.cost.n_columns)
        starts = np.searchsorted(block.offsets, np.arange(0, block.nnz, self.entries_at_once))
        for first, last in pairwise(np.unique([*starts, block.n_fibres])):
            entries = slice(block.offsets[first], block.offsets[last])
            places, columns = renumber(block.positions[entries])
            targets = held[places]
            sources, costs = _moves_into(self.cost, targets)
            shares = self._shares(block, slice(first, last), sources[columns], costs[columns], log_v[entries])

            masses = csr_array((block.values[entries], (columns, np.arange(len(columns))))) @ shares
            totals = masses.sum(axis=1)
            received[targets] += totals
            is_move = sources != self.homes[targets, None]
            listed = np.nonzero(is_move & (masses > self.least_share * totals[:, None]))
            moved += csr_array((masses[listed], (places[listed[0]], listed[1])), moved.shape)
        found = moved.tocoo()
        return csr_array((found.data, (held[found.row], found.col)), (len(received), reach)), received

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
            where = {mode: key[cells // len(own)] for mode, key in keys.items()}
            where[block.mode] = cells % len(own)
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
