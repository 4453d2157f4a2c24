import tracemalloc

import numpy as np
import pytest
import scipy.optimize

import swiftdask as sd
from swiftdask.costs.base import DenseCost
from swiftdask.cp.model import CPModel
from swiftdask.runners.threads import ThreadRunner
from swiftdask.solver.poisson import PoissonLoss
from swiftdask.solver.projection import Prior, project, project_poisson
from swiftdask.solver.wasserstein import WassersteinLoss
from swiftdask.tensor.conversion import as_tensor
from swiftdask.transport.relaxation import Relaxation
from tests import reference


@pytest.fixture
def runner():
    with ThreadRunner(1) as runner:
        yield runner


def loss_of(data, costs, runner, rhos=(10, 10, 10)):
    relaxations = [Relaxation.of(rho, (1, 10)) for rho in rhos]
    return WassersteinLoss.across(0, as_tensor(data), list(map(DenseCost, costs)), relaxations, runner)


def test_rows_are_those_of_least_loss_when_the_modes_differ_in_rho(runner):
    data, costs, factors = reference.random_problem((2, 5, 4))
    model = CPModel.from_factors(factors)
    row = project(loss_of(1000 * data, costs, runner, (1, 0.5, 50)), model, 0)[0]

    def loss(row):
        fitted = reference.reconstruct([row[None], *model.factors[1:]])
        terms = ([None, costs[1], None], 0.5), ([None, None, costs[2]], 50)
        return sum(reference.objective(1000 * data[:1], fitted, *term, (1, 10)) for term in terms)

    best = scipy.optimize.minimize(
        lambda x: loss(x * row.sum()) / row.sum(), [0.3] * 3, bounds=[(1e-9, 2)] * 3
    )
    np.testing.assert_allclose(row / row.sum(), best.x, atol=0.01)


@pytest.mark.parametrize("steepness", [0.1, 1, 30])
def test_every_row_settles_in_few_sweeps(steepness, runner, monkeypatch):
    data, costs, factors = reference.random_problem((200, 30, 5), rank=8, density=0.1)
    loss, sweeps = loss_of(data, [steepness * cost for cost in costs], runner), []
    row_sums = WassersteinLoss.row_sums
    monkeypatch.setattr(WassersteinLoss, "row_sums", lambda *given: sweeps.append(1) or row_sums(*given))
    project(loss, CPModel.from_factors([factor**4 for factor in factors]), 0)
    assert 0 < len(sweeps) < 45


def test_rows_that_settle_late_do_not_depend_on_their_batch(runner):
    data, costs, factors = reference.random_problem((40, 30, 5), rank=8, density=0.1)
    model = CPModel.from_factors(factors)
    rows = [project(loss_of(part, costs, runner), model, 0) for part in (data, data[:20], data[20:])]
    np.testing.assert_allclose(rows[0], np.vstack(rows[1:]), atol=1e-9)


def test_a_prior_gets_its_part_of_each_row(runner):
    # With components that share no cell, the data's own shares are those of the counts.
    counts, prior = np.array([[3.0, 1.0], [0, 0]]), Prior(np.array([[0.2, 0.8]] * 2), np.full((2, 1), 0.5))
    rows = project(
        PoissonLoss(as_tensor(counts), runner), CPModel(np.ones(2), [np.eye(2)] * 2), 0, prior=prior
    )
    np.testing.assert_allclose(rows, [[1.9, 2.1], [0, 0]], rtol=1e-4)


def test_many_rows_reach_their_optimum_in_a_few_copies_of_the_factor(runner):
    counts = np.random.default_rng(0).integers(1, 9, (50_000, 16)).astype(float)
    tensor, model = sd.read(counts), CPModel(np.ones(16), [np.empty((0, 16)), np.eye(16)])
    project_poisson(model, tensor, 0, runner)
    tracemalloc.start()
    try:
        rows = project_poisson(model, tensor, 0, runner)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    np.testing.assert_allclose(rows, counts, rtol=1e-3)
    assert peak < 16 * counts.nbytes
