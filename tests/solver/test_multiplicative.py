"""The multiplicative step's guide, and the sweeps that it saves."""

import numpy as np
import pytest

from benchmarks.planted import planted
from swiftdask.costs.base import DenseCost
from swiftdask.runners.threads import ThreadRunner
from swiftdask.solver.driver import drive
from swiftdask.solver.multiplicative import MultiplicativeMemory, MultiplicativeStep
from swiftdask.solver.poisson import PoissonLoss
from swiftdask.solver.starts import make_start
from swiftdask.solver.updates import MultiplicativeUpdate
from swiftdask.solver.wasserstein import WassersteinLoss
from swiftdask.transport.relaxation import Relaxation

TENSOR, _ = planted((80, 30, 20), 6000, 8, law="dirichlet")


class CountedLoss(WassersteinLoss):
    sweeps = 0

    def evaluate(self, model, tolerance):
        self.sweeps += 1
        return super().evaluate(model, tolerance)

    def measure(self, model, tolerance):
        self.sweeps += 1
        return super().measure(model, tolerance)


@pytest.fixture
def runner():
    with ThreadRunner(1) as opened:
        yield opened


def fit(runner, move_cost, *, is_guided=True, is_warm=False, max_iter=200):
    """Return the loss, and the progress at each iteration from a random start."""
    costs = [None, *(DenseCost(move_cost * (1 - np.eye(size))) for size in TENSOR.shape[1:])]
    loss, seen = CountedLoss(TENSOR, costs, [cost and Relaxation(10, 1, 100) for cost in costs], runner), []
    step = MultiplicativeStep(loss, guide=PoissonLoss(TENSOR, runner) if is_guided else None, is_warm=is_warm)
    start = make_start("random", TENSOR, 12, runner, np.random.default_rng(0))
    end = drive(step, start, max_iter=max_iter, tol=1e-4, observers=[seen.append])
    return loss, [*seen[:-1], end]


def test_the_guide_is_followed_while_it_leads_the_same_way_and_saves_most_sweeps(runner):
    (guided, seen), (plain, unguided) = fit(runner, 20), fit(runner, 20, is_guided=False)
    assert fit(runner, 20, max_iter=1)[0].sweeps > 2  # That is the start's sweep, and one for each rough fit.
    assert guided.sweeps < plain.sweeps / 3
    assert seen[-1].iterate.objective < unguided[-1].iterate.objective + 0.02 * seen[-1].iterate.scale
    assert np.diff(seen[-1].objectives).max() < 1e-6 * seen[-1].iterate.scale


def test_the_guide_is_dropped_where_transport_leads_another_way(runner):
    assert fit(runner, 1, max_iter=1)[0].sweeps == 2


def test_a_guide_that_gains_nothing_leaves_the_fit_as_it_would_be_without_one(runner):
    loss, seen = fit(runner, 1)
    update = MultiplicativeUpdate(sparsity={1: 1e-3})
    guided, unguided = (
        drive(MultiplicativeStep(loss, update, guide), seen[-1].iterate.model, max_iter=1, tol=0)
        for guide in (PoissonLoss(TENSOR, runner), None)
    )
    np.testing.assert_allclose(guided.objectives, unguided.objectives, atol=1e-4 * unguided.iterate.scale)
    np.testing.assert_allclose(guided.iterate.model.weights, unguided.iterate.model.weights, rtol=0.01)


def test_a_warm_start_takes_no_rough_fit(runner):
    warm, unguided = (
        fit(runner, 20, max_iter=2, **how)[1][-1] for how in ({"is_warm": True}, {"is_guided": False})
    )
    np.testing.assert_allclose(warm.objectives, unguided.objectives, rtol=1e-6)


@pytest.mark.parametrize("max_iter", [0, 2, 200])
def test_the_last_objective_is_exact_whether_or_not_it_takes_another_sweep(runner, max_iter):
    loss, seen = fit(runner, 3, max_iter=max_iter)
    last = seen[-1].iterate
    assert last.objective == pytest.approx(loss.evaluate(last.model, 1e-12).objective, rel=1e-6)


def test_the_memory_survives_its_stored_form(runner):
    memory = fit(runner, 1, max_iter=3)[1][-1].iterate.memory
    np.testing.assert_equal(vars(MultiplicativeMemory.from_arrays(memory.to_arrays(), 3)), vars(memory))
