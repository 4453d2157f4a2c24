"""Transport between fibres whose model values are given, rather than made from factors."""

from typing import Any

import numpy as np

from swiftdask.costs.base import Cost
from swiftdask.native.arrays import Floats
from swiftdask.runners.base import Runner
from swiftdask.tensor.blocks import FibreBlock
from swiftdask.tensor.ordering import renumber
from swiftdask.transport.contraction import Request, TransportWork
from swiftdask.transport.relaxation import Relaxation

_BATCH = 128
_SLACK = 1e-11


def relaxed_losses(model: Any, data: Any, cost: Cost, relaxation: Relaxation, runner: Runner) -> Floats:
    """Return the loss of each row of `data` against that of `model`. Both are (fibres, size) CSR arrays."""
    work, held = TransportWork([None, cost], [None, relaxation]), np.flatnonzero(np.diff(data.indptr))
    held_model, held_data = model[held], data[held]

    def batch_masses(first: int) -> Floats:
        masses: Floats = marginals(held_model, held_data, work, slice(first, first + _BATCH)).sum(axis=0)
        return masses

    plan_masses = np.zeros(data.shape[0])
    plan_masses[held] = np.concatenate([[], *runner.map(batch_masses, range(0, len(held), _BATCH))])
    losses: Floats = relaxation.loss(model.sum(axis=1), data.sum(axis=1), plan_masses)
    return losses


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
    return work(block, rows, [np.eye(len(numbers)), columns], Request(_SLACK), None).sums[1]
