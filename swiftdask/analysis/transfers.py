"""What only a transport model can show: which labels' mass moved to which."""

from collections.abc import Sequence
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd
from scipy.sparse import csr_array
from scipy.special import softmax

from swiftdask.cluster.choice import open_runner
from swiftdask.costs.base import Cost, NeighbourCost
from swiftdask.cp.calibration import label_totals
from swiftdask.cp.reconstruction import positions_of
from swiftdask.estimators.alignment import aligned
from swiftdask.estimators.swift import SWIFT
from swiftdask.native.arrays import Array, Floats, Indices
from swiftdask.runners.base import Contribution, Rows, Runner
from swiftdask.solver.capping import capped
from swiftdask.tensor.base import Tensor, mode_number
from swiftdask.tensor.blocks import FibreBlock
from swiftdask.tensor.conversion import as_tensor
from swiftdask.tensor.ordering import renumber
from swiftdask.tensor.views import edited
from swiftdask.transport.contraction import Request, TransportWork
from swiftdask.transport.relaxation import Relaxation

_SLACK = 1e-10
_MOVES_AT_ONCE = 2**20
# Every move takes some mass. Without a floor, as a share of its target's, a long mode would give I² of them.
_LEAST_SHARE = 1e-4
_MOVE = np.dtype([("source", np.int32), ("target", np.int32), ("mass", np.float64), ("cost", np.float64)])


def transfers(
    model: SWIFT, X: Any, mode: str | int, *, sample: Any = None, component: int | None = None
) -> pd.DataFrame:
    """Return the mass that the model puts on one label and the data hold on another, largest first.

    Each entry of the data is divided among the model's labels as the optimal plan of its fibre divides it.
    If the model has a cap, entries count as they did in the fit: up to that cap.

    Parameters
    ----------
    model
        A fitted `SWIFT`.
    X
        Samples: those that were fitted, or new ones.
    mode
        A mode that has a cost, other than the samples'.
    sample
        The label of one sample of `X`. By default, all of them.
    component
        The number of one component, to count only the mass that it supplies. By default, all of them.

    Returns
    -------
    DataFrame
        ``source`` is the model's label and ``target`` the data's. ``mass`` is in the data's units, ``share``
        is its part of the target's mass, and ``cost`` is that of the move. Mass that stayed on its label is
        not listed, and a move of under a ten-thousandth of a target's mass may be left out.
    """
    if not isinstance(model, SWIFT):
        raise ValueError(f"Only SWIFT moves mass between labels, and this model is a {type(model).__name__}.")
    rank = len(model._model.weights)
    number = mode_number(model.modes_, mode)
    cost = model.costs_[number]
    if number == 0 or cost is None:
        choices = [name for name, c in zip(model.modes_[1:], model.costs_[1:], strict=True) if c is not None]
        raise ValueError(f"mode must have a cost and not be the samples', as these do: {choices}.")
    if isinstance(cost, NeighbourCost) and cost.neighbours.shape[1] == 1:
        raise ValueError(
            f"No mass can move along {mode!r}, as its cost is the identity. Fit with a cost that relates its "
            f"labels, such as costs={{{mode!r}: 'cosine'}}."
        )
    if component is not None and component not in range(rank):
        raise ValueError(f"component must be from 0 to {rank - 1}, not {component!r}.")

    with open_runner(None, model.n_jobs) as runner:
        tensor = aligned(as_tensor(X), model, 0, runner)
        if sample is not None:
            tensor = _one_sample(tensor, sample, runner)
        factors = [_sample_rows(model, tensor, runner), *model.factors_[1:]]
        work = _TransferWork(number, cost, model._relaxation, component)
        gathered = runner.sweep(work, capped(tensor, model.cap_, runner).blocks(number))(factors, None)

    moves = pd.DataFrame(_added_up(gathered.wholes))
    moves = moves.sort_values("mass", ascending=False, kind="stable", ignore_index=True)
    received = gathered.sums.get(number, np.zeros((cost.size, 1)))[:, 0]
    moves.insert(3, "share", moves["mass"] / received[moves["target"]])
    labels = model.labels_[model.modes_[number]]
    return moves.assign(source=labels[moves["source"]], target=labels[moves["target"]])


def _sample_rows(model: SWIFT, tensor: Tensor, runner: Runner) -> Floats:
    """Return the fit's own rows if the tensor is the one that was fitted, and else project it."""
    is_fitted = tensor.nnz == model.nnz_ and all(
        ours.shape == theirs.shape and np.allclose(ours, theirs, rtol=1e-9, atol=0)
        for ours, theirs in zip(label_totals(tensor, runner), model.totals_, strict=True)
    )
    return model._model.weighted_factors()[0] if is_fitted else model._project(tensor, 0, runner)


def _one_sample(tensor: Tensor, sample: Any, runner: Runner) -> Tensor:
    name = tensor.modes[0]
    position = positions_of(pd.Series([sample]), tensor.labels, name)
    labels = {**tensor.labels, name: tensor.labels[name][position]}
    return edited(tensor, partial(_entries_of, position[0]), labels, runner)


def _entries_of(sample: int, columns: Indices, values: Floats) -> tuple[Indices, Floats]:
    chosen = columns[0] == sample
    columns[0] = 0
    return columns[:, chosen], values[chosen]


class _TransferWork:
    """Solves a block's fibres. It sums the mass that each target receives, and returns the moves whole."""

    def __init__(self, mode: int, cost: Cost, relaxation: Relaxation, component: int | None) -> None:
        self._transport = TransportWork([*[None] * mode, cost], [*[None] * mode, relaxation])
        self._cost, self._relaxation = cost, relaxation
        self._components = slice(None) if component is None else slice(component, component + 1)

    def rows(self, block: FibreBlock) -> Rows:
        return self._transport.rows(block)

    def __call__(
        self, block: FibreBlock, rows: Rows, factors: Sequence[Floats], settings: None, state: Array | None
    ) -> Contribution:
        if block.nnz == 0:
            return Contribution({}, np.zeros(()))
        log_v = self._transport(block, rows, factors, Request(_SLACK), None).state
        assert log_v is not None
        cells, indices = rows[block.mode], block.column(block.mode)
        received, moves = np.zeros((len(cells), 1)), []
        for first, last in pairwise(self._cuts(block)):
            entries = slice(block.offsets[first], block.offsets[last])
            targets, columns = renumber(indices[entries])
            sources, costs = self._moves_into(targets)
            keys = zip(block.other_modes, block.keys[first:last].T, strict=True)
            terms = np.prod([factors[mode][key] for mode, key in keys], axis=0)
            fibres = np.repeat(np.arange(last - first), np.diff(block.offsets[first : last + 1]))
            reach = np.searchsorted(cells, sources)[columns] if self._is_graph else np.arange(len(cells))
            slots = fibres[:, None] * len(cells) + reach
            shares = self._shares(terms, factors[block.mode], slots, costs[columns], log_v[entries])

            masses = csr_array((block.values[entries], (columns, np.arange(len(columns))))) @ shares
            totals = masses.sum(axis=1, keepdims=True)
            received[np.searchsorted(cells, targets)] += totals
            listed = np.nonzero((masses > _LEAST_SHARE * totals) & (sources != targets[:, None]))
            found = sources[listed], targets[listed[0]], masses[listed], costs[listed]
            moves.append(np.rec.fromarrays(found, dtype=_MOVE))
        return Contribution({block.mode: received}, np.zeros(()), whole=_added_up(moves))

    @property
    def _is_graph(self) -> bool:
        return isinstance(self._cost, NeighbourCost)

    def _cuts(self, block: FibreBlock) -> Array:
        """Return the fibres at which to cut the block, so that each run has a bounded number of moves."""
        width = self._moves_into(block.rows[block.mode][:1])[0].size
        ends = np.arange(0, block.nnz, max(_MOVES_AT_ONCE // width, 1))
        return np.unique([*np.searchsorted(block.offsets, ends), block.n_fibres])

    def _moves_into(self, targets: Indices) -> tuple[Array, Floats]:
        """Return the sources that each target can reach, and their costs: both (targets, reach)."""
        if isinstance(self._cost, NeighbourCost):
            return self._cost.neighbours[targets], self._cost.costs[targets]
        costs = self._cost.columns(targets)
        return np.broadcast_to(np.arange(self._cost.size), costs.shape), costs

    def _shares(self, terms: Floats, own: Floats, slots: Array, costs: Floats, log_v: Array) -> Floats:
        """Return the share of each entry that comes from the chosen components by each of its moves.

        `terms` are the fibres' weights on the components, and `own` is their mode's factor. A move's slot
        numbers its fibre and its source together.
        """
        chosen = self._components
        if self._is_graph:
            distinct, slots = np.unique(slots, return_inverse=True)
            parts = terms[distinct // len(own)] * own[distinct % len(own)]
            supply, wanted = parts.sum(axis=1), parts[:, chosen].sum(axis=1)
        else:
            supply, wanted = (terms @ own.T).ravel(), (terms[:, chosen] @ own[:, chosen].T).ravel()
        supply = np.maximum(supply, np.finfo(float).tiny)

        # The plan is u K v, with u = (supply / Kv)^(1 − q). Its columns need no v once they are normalised.
        log_kernel = -self._relaxation.rho * costs
        logits = (log_kernel + log_v[:, None]).ravel()
        peaks = np.full(len(supply), -np.inf)
        np.maximum.at(peaks, slots.ravel(), logits)
        log_kv = peaks + np.log(np.bincount(slots.ravel(), np.exp(logits - peaks[slots.ravel()])))
        log_u = (1 - self._relaxation.q) * (np.log(supply) - log_kv)
        shares: Floats = softmax(log_u[slots] + log_kernel, axis=1) * (wanted / supply)[slots]
        return shares


def _added_up(moves: Sequence[Array]) -> Array:
    """Merge the records of each move."""
    table = pd.DataFrame(np.concatenate([np.empty(0, _MOVE), *moves]))
    merged = table.groupby(["source", "target"], as_index=False).agg({"mass": "sum", "cost": "first"})
    return np.asarray(merged.to_records(index=False), _MOVE)
