"""Wasserstein distances between vectors, matrices and tensors."""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse

from swiftdask.costs.base import Cost
from swiftdask.costs.marginals import Sparse
from swiftdask.costs.parts import PartsCost
from swiftdask.costs.recipe import check_positive
from swiftdask.costs.resolve import resolve_costs, warn_of_scale
from swiftdask.native.arrays import Floats, Indices
from swiftdask.runners.base import Runner
from swiftdask.runners.threads import ThreadRunner
from swiftdask.tensor.base import Tensor
from swiftdask.tensor.blocks import FibreBlock
from swiftdask.tensor.conversion import as_tensor
from swiftdask.tensor.labels import is_labelled, positions_in
from swiftdask.tensor.ordering import lexical_order, renumber, run_starts
from swiftdask.tensor.sparse_tensor import SparseTensor
from swiftdask.transport.balanced import balanced_loss
from swiftdask.transport.contraction import TransportSettings, TransportWork
from swiftdask.transport.relaxation import Relaxation

# Masses that were rounded to float32 still count as equal.
_MASS_TOLERANCE = 1e-6
_FIBRES_PER_BATCH, _LOSS_TOLERANCE = 128, 1e-11


def wasserstein_distance(
    A: Any, B: Any, costs: Any, rho: float | None = 10.0, lam: float | Sequence[float] | None = None
) -> float:
    """Return the Wasserstein distance between two vectors, matrices or tensors.

    It is a sum over each mode that has a cost, and over each pair of fibres a and b along it, of

        min over T ≥ 0 of  <C,T> + Σ T log T / ρ + λ₁ KL(T1 ‖ a) + λ₂ KL(Tᵀ1 ‖ b)

    No constant is added and no bias removed: unless `rho` is None, the result can be negative, and is not
    zero for equal arguments.

    Parameters
    ----------
    A, B
        Nonnegative arrays, dense or sparse, or tensors, of one shape. A takes the model's place and B the
        data's. Where both have labels, they are matched by label. B's exposure multiplies A, as in a fit.
    costs
        As for `SWIFT`: one cost or None for each mode, or for vectors just the cost. ``C[i, j]`` is the cost
        between index i of A and index j of B. Costs from the data come from B, and arrays are in its order.
        Each part of a stacked tensor counts as a fibre of its own, under its own cost and the one `rho`.
    rho
        The inverse weight of the entropy. None leaves the entropy out, which gives the exact distance.
    lam
        λ₁ and λ₂, or one number for both, which gives the objective of a fit. None is balanced transport: the
        marginals of T are a and b, whose sums must be equal. It is infinite if it needs a forbidden move.

    Examples
    --------
    >>> wasserstein_distance([2, 0], [1, 1], [[0, 3], [5, 0]], rho=None)
    3.0
    >>> round(wasserstein_distance([0.5, 0.5], [0.5, 0.5], [[0, 1], [1, 0]], rho=1), 4)
    -1.0064
    """
    if rho is not None:
        check_positive("rho", rho)
    elif lam is not None:
        raise ValueError(
            "Relaxed transport needs the entropy: give rho, or set lam=None for exact transport."
        )
    relaxation = None if rho is None or lam is None else Relaxation.of(rho, lam)
    shapes = [given.shape if hasattr(given, "shape") else np.shape(given) for given in (A, B)]
    if shapes[0] != shapes[1]:
        raise ValueError(f"A and B must have one shape, but they have {shapes[0]} and {shapes[1]}.")
    if is_vector := len(shapes[0]) == 1:
        A, B, costs = _as_row(A), _as_row(B), [None, _only_cost(costs)]
    model, data = as_tensor(A), as_tensor(B)
    both = _observed(model, data), _entries(data, data)
    coords, values = np.concatenate([own[0] for own in both]), np.concatenate([own[1] for own in both])

    total = 0.0
    with ThreadRunner() as runner:
        for mode, cost in enumerate(resolve_costs(costs, data, runner, shaped=False)):
            if cost is None or len(values) == 0:
                continue
            keys, *whole = _paired_fibres(coords, values, len(both[0][1]), mode, cost.size)
            for name, own_cost, a, b in _pieces(data.modes[mode], cost, *whole):
                if relaxation is None:
                    along = ":" if own_cost is cost else repr(name)
                    _check_masses(keys, a.sum(axis=1), b.sum(axis=1), None if is_vector else (mode, along))
                    total += _balanced_losses(a, b, own_cost, rho)
                else:
                    # Only relaxed transport is sensitive to the costs' scale: balanced moves at any price.
                    warn_of_scale(own_cost, name, relaxation.rho, relaxation.lam_model)
                    total += relaxed_losses(a, b, own_cost, relaxation, runner).sum()
    return float(total)


def _pieces(mode: str, cost: Cost, model: Sparse, data: Sparse) -> Iterator[tuple[str, Cost, Sparse, Sparse]]:
    """Yield the name, the cost and both tensors' fibres for a mode, or for each of its parts."""
    if not isinstance(cost, PartsCost):
        yield mode, cost, model, data
        return
    spans = pairwise(cost.structure.model_starts)
    for (name, part), (start, stop) in zip(cost.parts.items(), spans, strict=True):
        yield name, part, model[:, start:stop], data[:, start:stop]


def _as_row(vector: Any) -> Tensor:
    """Return a vector as a tensor with one sample."""
    if not isinstance(vector, pd.Series):
        row = as_tensor((vector if hasattr(vector, "reshape") else np.asarray(vector)).reshape((1, -1)))
        return SparseTensor(*_entries(row, row), row.shape, modes=["", "vector"])
    coords = np.column_stack([np.zeros(len(vector)), np.arange(len(vector))])
    shape, labels = (1, len(vector)), {"vector": vector.index}
    return SparseTensor(coords, vector.to_numpy(), shape, modes=["", "vector"], labels=labels)


def _only_cost(costs: Any) -> Any:
    """Return a vector's cost, which may be in a list, unless that list is the matrix itself."""
    listed = isinstance(costs, list | tuple) and len(costs) == 1
    return costs[0] if listed and np.ndim(costs[0]) != 1 else costs


def _entries(tensor: Tensor, like: Tensor) -> tuple[Indices, Floats]:
    """Return a tensor's (nonzeros, modes) coordinates, in the order of another's labels, and its values."""
    if tensor.modes != like.modes and set(tensor.modes) == set(like.modes):
        raise ValueError(f"A and B must have their modes in one order, not {tensor.modes} and {like.modes}.")
    blocks = [source.load() for source in tensor.blocks(tensor.ndim - 1)]
    coords = np.empty((tensor.nnz, tensor.ndim), dtype=np.int32)
    if not blocks:
        return coords, np.empty(0)
    for mode, (name, like_name) in enumerate(zip(tensor.modes, like.modes, strict=True)):
        coords[:, mode] = np.concatenate([block.column(mode) for block in blocks])
        own, wanted = tensor.labels[name], like.labels[like_name]
        if (is_labelled(own) and is_labelled(wanted)) and not own.equals(wanted):
            coords[:, mode] = positions_in(wanted, own, f"In mode {like_name!r}, B's labels")[coords[:, mode]]
    return coords, np.concatenate([block.values for block in blocks])


def _observed(model: Tensor, data: Tensor) -> tuple[Indices, Floats]:
    """Return the model's entries, each multiplied by the data's exposure."""
    if model.exposure is not None:
        raise ValueError(
            "A takes the model's place, and so can have no exposure. Give the observed tensor as B, or pass "
            "A.with_exposure(None) to read its unobserved cells as zeros."
        )
    coords, values = _entries(model, data)
    if data.exposure is not None:
        values = values * data.exposure.at(coords.T)
    return coords[values > 0], values[values > 0]


def _paired_fibres(
    coords: Indices, values: Floats, n_model: int, mode: int, size: int
) -> tuple[Indices, Sparse, Sparse]:
    """Return the keys of the fibres that are nonzero in either tensor, and each tensor's fibres as rows.

    The first `n_model` entries are the model's, and the rest the data's.
    """
    keys = np.delete(coords, mode, axis=1)
    order = lexical_order(list(keys.T))
    starts = run_starts(list(keys[order].T))
    fibres = np.empty(len(order), dtype=np.int32)
    fibres[order] = np.repeat(np.arange(len(starts)), np.diff(starts, append=len(order)))
    model, data = (
        scipy.sparse.csr_array((values[own], (fibres[own], coords[own, mode])), shape=(len(starts), size))
        for own in (slice(n_model), slice(n_model, None))
    )
    return keys[order[starts]], model, data


def _check_masses(keys: Indices, model: Floats, data: Floats, along: tuple[int, str] | None) -> None:
    """Refuse unequal masses. `along` is the fibres' mode and how to write it, or None for vectors."""
    unequal = np.abs(model - data) > _MASS_TOLERANCE * np.maximum(model, data)
    if unequal.any():
        fibre = int(unequal.argmax())
        place = [str(key) for key in keys[fibre]]
        where = "" if along is None else f"[{', '.join([*place[: along[0]], along[1], *place[along[0] :]])}]"
        raise ValueError(
            f"Balanced transport needs equal mass in each pair of fibres, but A{where} sums to "
            f"{model[fibre]:.8g} and B{where} to {data[fibre]:.8g}. Normalise them, or give lam."
        )


def _balanced_losses(model: Sparse, data: Sparse, cost: Cost, rho: float | None) -> float:
    """Add up the losses of pairs of rows, each solved on its own nonzeros."""
    total = 0.0
    for in_model, in_data in zip(pairwise(model.indptr), pairwise(data.indptr), strict=True):
        a, b = slice(*in_model), slice(*in_data)
        costs = cost.between(model.indices[a], data.indices[b])
        total += balanced_loss(model.data[a], data.data[b], costs, rho)
    return total


def relaxed_losses(model: Any, data: Any, cost: Cost, relaxation: Relaxation, runner: Runner) -> Floats:
    """Return the loss of each row of `data` against that of `model`. Both are (fibres, size) CSR arrays."""
    work, held = TransportWork([None, cost], [None, relaxation]), np.flatnonzero(np.diff(data.indptr))
    held_model, held_data = model[held], data[held]

    def batch_masses(first: int) -> Floats:
        return marginals(held_model, held_data, work, slice(first, first + _FIBRES_PER_BATCH)).sum(axis=0)

    plan_masses = np.zeros(data.shape[0])
    batches = runner.map(batch_masses, range(0, len(held), _FIBRES_PER_BATCH))
    plan_masses[held] = np.concatenate([[], *batches])
    return relaxation.loss(model.sum(axis=1), data.sum(axis=1), plan_masses)


def marginals(model: Any, data: Any, work: TransportWork, fibres: slice) -> Floats:
    """Return Δ for some rows that all have data, as (cells that they reach, fibres).

    The rows are a matrix whose CP model has one component for each, so the fit's own pass solves them.
    """
    offsets, model_offsets = (matrix.indptr[fibres.start : fibres.stop + 1] for matrix in (data, model))
    entries, numbers = slice(offsets[0], offsets[-1]), np.arange(len(offsets) - 1, dtype=np.int32)
    indices, positions = renumber(data.indices[entries].astype(np.int32))
    local_offsets = (offsets - offsets[0]).astype(np.int64)
    block = FibreBlock(1, (numbers, indices), numbers[:, None], local_offsets, positions, data.data[entries])

    rows, entries = work.rows(block), slice(model_offsets[0], model_offsets[-1])
    cells = np.minimum(np.searchsorted(rows[1], model.indices[entries]), len(rows[1]) - 1)
    is_reached = rows[1][cells] == model.indices[entries]
    owners, columns = np.repeat(numbers, np.diff(model_offsets)), np.zeros((len(rows[1]), len(numbers)))
    columns[cells[is_reached], owners[is_reached]] = model.data[entries][is_reached]
    factors = [np.eye(len(numbers)), columns]
    return work(block, rows, factors, TransportSettings(_LOSS_TOLERANCE), None).sums[1]
