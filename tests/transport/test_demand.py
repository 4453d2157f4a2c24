"""Each pass's estimate of its demand, against a real sweep. The margins allow for any processor."""

import time
import timeit
import tracemalloc

import numpy as np
import pytest

import swiftdask as sd
from swiftdask.cluster.cost_model import CostModel, Machines, ModeWork, core_slowness
from swiftdask.costs.base import DenseCost, NeighbourCost
from swiftdask.costs.distances import PointCost, TreeCost
from swiftdask.costs.shaping import as_shifts
from swiftdask.runners.demand import Workload
from swiftdask.runners.threads import ThreadRunner
from swiftdask.transport.choice import estimate_demand
from swiftdask.transport.contraction import TransportSettings, TransportWork
from swiftdask.transport.relaxation import Relaxation

SHAPE, RANK = (2000, 1500), 16


def matrix(rng):
    return DenseCost(rng.random((SHAPE[1], SHAPE[1])))


def tree(rng):
    parents, heights = np.r_[-1, np.arange(110) // 10], np.repeat([1, 0.6, 0.3], [1, 10, 100])
    return TreeCost(rng.integers(11, 111, SHAPE[1], dtype=np.int32), parents, heights, "tree", 10)


def graph(rng):
    others = (np.arange(SHAPE[1])[:, None] + 7 * np.arange(1, 16)) % SHAPE[1]
    return NeighbourCost.of(others, rng.random(others.shape), "chance")


def line(rng):
    return as_shifts(PointCost(np.arange(SHAPE[1], dtype=float)[:, None], "line"), 1.0, SHAPE[1], None)


@pytest.mark.parametrize("make_cost", [matrix, tree, graph, line])
def test_a_sweep_takes_about_the_time_and_the_memory_that_were_estimated(make_cost):
    rng = np.random.default_rng(0)
    tensor = sd.SparseTensor(rng.integers(0, SHAPE, (20_000, 2)), np.ones(20_000), SHAPE)
    cost, blocks, factors = make_cost(rng), tensor.blocks(1), [rng.random((n, RANK)) / 20 for n in SHAPE]
    demand = estimate_demand(
        cost.structure.form, Workload(*cost.shape, len(blocks), SHAPE[0], tensor.nnz, RANK)
    )
    work = {1: ModeWork(demand, len(blocks), SHAPE[0], tensor.nnz)}
    planned = CostModel(SHAPE, RANK, work, Machines(1, slowness=core_slowness())).seconds()["transport"]

    def warmed(runner):
        sweep = runner.sweep(
            TransportWork([None, cost], [Relaxation.of(cost.proposed_rho, (1, 100))] * 2), blocks
        )
        for tolerance in 1e-9, 1e-4:
            sweep(factors, TransportSettings(tolerance))
        # The model changes from one sweep to the next, as it does in a fit.
        return lambda: sweep(
            [factors[0], factors[1] * rng.lognormal(0, 0.2, (SHAPE[1], 1))], TransportSettings(1e-4)
        )

    with ThreadRunner(1) as runner:
        measured = min(timeit.repeat(warmed(runner), timer=time.process_time, number=1, repeat=3))
        tracemalloc.start()
        sweep = warmed(runner)
        held = tracemalloc.get_traced_memory()[0]
        tracemalloc.stop()
        del sweep
    assert measured / 6 < planned < 15 * measured
    assert 0.3 < (demand.table_bytes + demand.scratch_bytes + 4 * tensor.nnz) / held < 4
