import pickle

import numpy as np
import pytest

from swiftdask.costs.base import DenseCost
from swiftdask.costs.structured import UniformCost
from swiftdask.native.arrays import frozen
from swiftdask.runners.base import take_rows
from swiftdask.tensor.blocks import single_block
from swiftdask.tensor.conversion import as_tensor
from swiftdask.transport import gibbs
from swiftdask.transport.contraction import Request, TransportWork
from swiftdask.transport.relaxation import Relaxation
from tests import reference

DATA, COSTS, FACTORS = reference.random_problem((14, 19, 11), rank=18)
(BLOCK,) = as_tensor(DATA).blocks(1)


def contribution(cost, rho=10, precision=np.float64, block=BLOCK, state=None):
    work = TransportWork([None, cost, None], [None, Relaxation.of(rho, (1, 10)), None])
    rows = work.rows(block)
    return work(
        block, rows, list(map(frozen, take_rows(FACTORS, rows))), Request(1e-9, precision=precision), state
    )


@pytest.mark.parametrize("rho", [10, 100, 400])
def test_sums_are_each_components_share_of_delta(rho):
    model = reference.reconstruct(FACTORS)
    pairs = zip(reference.fibres(model, 1), reference.fibres(DATA, 1), strict=True)
    deltas = [reference.optimal_plan(a, b, COSTS[1], rho, (1, 10)).sum(1) if b.any() else b for a, b in pairs]
    ratios = np.reshape(deltas, (14, 11, 19)).swapaxes(1, 2) / model
    for precision in (np.float32, np.float64):
        sums = contribution(DenseCost(COSTS[1]), rho, precision).sums
        for mode, letter in enumerate("ijk"):
            np.testing.assert_allclose(
                sums[mode], np.einsum(f"ijk,ir,jr,kr->{letter}r", ratios, *FACTORS), 1e-4
            )


def test_work_repeats_exactly_and_writes_to_no_argument():
    state = frozen(contribution(DenseCost(COSTS[1].T)).state)
    before = state.copy()
    once, twice = (contribution(DenseCost(frozen(COSTS[1])), state=state) for _ in range(2))
    np.testing.assert_array_equal(state, before)
    np.testing.assert_equal(vars(once), vars(twice))


def test_a_warm_start_saves_evaluations():
    cold = contribution(DenseCost(COSTS[1]))
    warm = contribution(DenseCost(COSTS[1]), state=cold.state)
    assert warm.totals[1, 2] < 1.2 * BLOCK.n_fibres < cold.totals[1, 2] / 3


def test_an_empty_block_adds_nothing():
    empty = single_block([np.empty(0, np.int32)] * 3, np.empty(0), 1)
    result = contribution(DenseCost(COSTS[1]), block=empty)
    assert not any(part.any() for part in [result.totals, *result.sums.values()])


def test_a_kernel_too_long_to_keep_is_made_in_runs(monkeypatch):
    monkeypatch.setattr(gibbs, "_MOST_TABLE_ENTRIES", 300)
    cost = UniformCost(19, 0.5, "uniform")
    assert len(list(gibbs.GibbsKernel(cost, Relaxation.of(10, 1)).runs(BLOCK, np.float64))) > 10
    in_runs, whole = contribution(cost), contribution(DenseCost(cost.to_dense()))
    for mode in range(3):
        np.testing.assert_allclose(in_runs.sums[mode], whole.sums[mode], rtol=1e-9)


def test_tables_do_not_travel():
    kernel = gibbs.GibbsKernel(DenseCost(COSTS[1]), Relaxation.of(10, 1))
    size = len(pickle.dumps(kernel))
    list(kernel.runs(BLOCK, np.float64))
    assert len(pickle.dumps(kernel)) == size
