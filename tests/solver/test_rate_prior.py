"""The prior on unobserved cells, against objectives written out on dense arrays."""

import numpy as np
import pytest
from scipy.optimize import minimize
from scipy.special import kl_div

import swiftdask as sd
from swiftdask.cp.model import CPModel
from swiftdask.runners.threads import ThreadRunner
from swiftdask.solver.driver import drive
from swiftdask.solver.multiplicative import MultiplicativeStep
from swiftdask.solver.poisson import PoissonLoss
from swiftdask.solver.projection import project
from swiftdask.solver.rate_prior import RATE_PRIOR
from swiftdask.tensor.exposure import Exposure
from tests import reference
from tests.fixtures.exposures import KINDS, random_exposure

SHAPE, STRENGTH = (5, 4, 6), 0.2


@pytest.fixture
def runner():
    with ThreadRunner(1) as opened:
        yield opened


@pytest.fixture(params=KINDS)
def problem(request):
    exposure, weights = random_exposure(request.param, SHAPE, np.random.default_rng(1))
    data, _, factors = reference.random_problem(SHAPE, rank=2, density=0.7)
    data *= weights > 0
    return sd.read(data).with_exposure(exposure), data, weights, CPModel.from_factors(factors)


def test_a_fit_ends_at_a_minimum_of_the_loss_with_the_prior(problem, runner):
    tensor, data, weights, start = problem

    def objective(factors):
        rates = reference.reconstruct(factors)
        return kl_div(data, weights * rates).sum() + STRENGTH * weights.mean() * rates[weights == 0].sum()

    fit = drive(
        MultiplicativeStep(PoissonLoss(tensor, runner), rate_prior=STRENGTH), start, max_iter=500, tol=1e-10
    )
    factors, rng = fit.iterate.model.weighted_factors(), np.random.default_rng(0)
    assert fit.objectives[0] == pytest.approx(objective(start.weighted_factors()))
    assert fit.objectives[-1] == pytest.approx(objective(factors))
    assert np.diff(fit.objectives).max() < 1e-9
    for _ in range(20):
        assert objective([f * rng.normal(1, 1e-3, f.shape) for f in factors]) > fit.objectives[-1]


def test_a_projected_row_is_charged_at_its_own_slices_mean_exposure(problem, runner):
    tensor, data, weights, model = problem
    rows = project(PoissonLoss(tensor, runner), model, 0, rate_prior=STRENGTH)
    parts = np.einsum("jr,kr->jkr", *model.factors[1:])
    for row, counts, observed in zip(rows, data, weights, strict=True):
        prices = STRENGTH * np.einsum("jk,jkr->r", observed, parts).mean() * parts[observed == 0].sum(axis=0)

        def objective(row, counts=counts, observed=observed, prices=prices):
            return kl_div(counts, observed * (parts @ row)).sum() + prices @ row

        best = minimize(objective, np.full(2, counts.sum()), bounds=[(1e-12, None)] * 2, tol=1e-12).x
        np.testing.assert_allclose(row, best, atol=2e-3 * best.sum() + 1e-6)


def test_a_stray_event_out_of_season_gets_a_bounded_rate_and_a_brief_stay_is_not_shrunk(runner):
    # Only the second component has the second code, and it lies almost wholly in the second half of the year.
    days = np.ones((360, 2))
    days[:180, 1] = 1e-8
    model = CPModel.from_factors([np.ones((1, 2)), np.eye(2), days])
    stays = Exposure.of((2, 2, 360), (0, 2), [[0, 1], [0, 0]], [180, 1])
    tensor = sd.SparseTensor([[0, 1, 0], [1, 0, 0]], [1, 1], stays.shape, exposure=stays)
    free, rows = (project(PoissonLoss(tensor, runner), model, 0, rate_prior=each) for each in (0, RATE_PRIOR))
    assert free[0, 1] == pytest.approx(1e8, rel=1e-3)
    assert rows[0, 1] == pytest.approx(1 / (0.003 * 0.25), rel=1e-3)
    assert rows[1, 0] == pytest.approx(360, rel=0.002)
