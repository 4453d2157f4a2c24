"""Transport between fibres whose model values are given, rather than made from factors."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse

from swiftdask.costs.base import Cost
from swiftdask.native.arrays import Floats, Indices
from swiftdask.tensor.blocks import FibreBlock
from swiftdask.tensor.ordering import renumber
from swiftdask.transport.accuracy import Accuracy
from swiftdask.transport.contraction import TransportWork
from swiftdask.transport.relaxation import Relaxation

_BATCH = 64
_SLACK = 1e-12


class Plans(NamedTuple):
    """The optimal plans of a batch of fibres.

    Attributes
    ----------
    fibres
        The batch's rows in the model and the data.
    cells, deltas
        The model indices that the plans reach, and each plan's marginal Δ there: (fibres, cells).
    log_v
        The data side's scalings, one for each nonzero, up to a constant in each fibre.
    """

    fibres: Any
    cells: Indices
    deltas: Floats
    log_v: Floats


def optimal_plans(model: Any, data: Any, cost: Cost, relaxation: Relaxation) -> Iterator[Plans]:
    """Solve the rows of two (fibres, size) CSR arrays against each other. Rows without data are left out.

    A batch is a matrix whose CP model has one component for each fibre, so the fit's own pass solves it.
    """
    work = TransportWork([None, cost], relaxation)
    accuracy = Accuracy.within(_SLACK, relaxation)
    held = np.flatnonzero(np.diff(data.indptr))
    for fibres in np.split(held, range(_BATCH, len(held), _BATCH)) if len(held) else ():
        batch, numbers = data[fibres], np.arange(len(fibres), dtype=np.int32)
        indices, positions = renumber(batch.indices.astype(np.int32))
        offsets, values = batch.indptr.astype(np.int64), batch.data.astype(np.float64)
        block = FibreBlock(1, (numbers, indices), numbers[:, None], offsets, positions, values)
        rows = work.rows(block)
        factors = [np.eye(len(fibres)), model[fibres][:, rows[1]].toarray().T]
        solved = work(block, rows, factors, accuracy, None)
        assert solved.state is not None
        yield Plans(fibres, rows[1], solved.sums[1].T, solved.state[: batch.nnz].astype(np.float64))


def relaxed_losses(model: Any, data: Any, cost: Cost, relaxation: Relaxation) -> Floats:
    """Return the loss of each row of `data` against that of `model`. Both are (fibres, size) CSR arrays."""
    model, data = scipy.sparse.csr_array(model), scipy.sparse.csr_array(data, copy=True)
    data.eliminate_zeros()
    plan_masses = np.zeros(data.shape[0])
    for plans in optimal_plans(model, data, cost, relaxation):
        plan_masses[plans.fibres] = plans.deltas.sum(axis=1)
    losses: Floats = relaxation.loss(model.sum(axis=1), data.sum(axis=1), plan_masses)
    return losses
