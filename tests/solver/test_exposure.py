"""Fits under an exposure, against dense references that multiply the model by it."""

import numpy as np
import pytest
from scipy.special import kl_div

import swiftdask as sd
from swiftdask.tensor.exposure import Exposure
from tests import reference
from tests.fixtures.exposures import KINDS, random_exposure

pytestmark = pytest.mark.filterwarnings(
    "ignore::swiftdask.costs.CostWarning", "ignore::sklearn.exceptions.ConvergenceWarning"
)


@pytest.fixture(params=[(7, 6), (5, 4, 6), (3, 4, 2, 4)], ids=str)
def shape(request):
    return request.param


@pytest.fixture(params=KINDS)
def problem(request, shape):
    exposure, weights = random_exposure(request.param, shape, np.random.default_rng(1))
    data, costs, factors = reference.random_problem(shape, rank=2, density=0.7)
    data *= weights > 0
    return sd.read(data).with_exposure(exposure), data, weights, costs, factors


def rates(model):
    return reference.reconstruct(model.factors_, model.weights_)


def prior(weights):
    """The weight with which the model's mass in each unobserved cell is charged."""
    return 0.003 * weights.mean() * (weights == 0)


def assert_reproduces(model, weights, target, tolerance):
    """At an optimum, each component's share of the target at each label is what the model expects there."""
    ratios = np.divide(target, rates(model), out=np.zeros(target.shape), where=weights > 0)
    for r, weight in enumerate(model.weights_):
        part = reference.reconstruct([factor[:, [r]] for factor in model.factors_], weight)
        for mode in range(target.ndim):
            excess = reference.fibres((ratios - weights - prior(weights)) * part, mode).sum(axis=0)
            assert np.abs(excess).max() < tolerance * target.sum()


def test_poisson_cp_reaches_an_optimum_of_the_masked_loss(problem):
    tensor, data, weights, _, factors = problem
    model = sd.CPAPR(2, init=factors, tol=1e-9, max_iter=500, n_jobs=1).fit(tensor)
    assert model.objective_ == pytest.approx(
        kl_div(data, weights * rates(model)).sum() + np.vdot(prior(weights), rates(model))
    )
    assert np.diff(model.history_["objective"]).max() < 1e-9
    assert_reproduces(model, weights, data, 1e-4)


def test_swift_reaches_an_optimum_of_the_masked_loss(problem):
    tensor, data, weights, costs, factors = problem
    model = sd.SWIFT(2, rho=5, lam=(1, 10), costs=costs, init=factors, tol=1e-7, max_iter=400, n_jobs=1)
    expected = weights * rates(model.fit(tensor))
    objective, target = len(costs) * np.vdot(prior(weights), rates(model)), np.zeros(data.shape)
    for mode, cost in enumerate(costs):
        pairs = list(zip(reference.fibres(expected, mode), reference.fibres(data, mode), strict=True))
        plans = [reference.optimal_plan(a, b, cost, 5, (1, 10)) if b.any() else 0 * cost for a, b in pairs]
        objective += sum(
            reference.plan_loss(plan, *pair, cost, 5, (1, 10))
            for plan, pair in zip(plans, pairs, strict=True)
        )
        along = np.moveaxis(target, mode, -1)
        along += np.sum(plans, axis=2).reshape(along.shape) / len(costs)
    assert model.objective_ == pytest.approx(objective, rel=1e-5, abs=1e-5)
    assert np.diff(model.history_["objective"]).max() < 1e-5 * data.sum() * len(costs)
    assert_reproduces(model, weights, target, 2e-3)


@pytest.mark.parametrize("estimator", [sd.SWIFT(2, n_jobs=1, sparsity=0.1), sd.CPAPR(2, n_jobs=1)], ids=str)
def test_an_exposure_of_ones_changes_nothing(estimator):
    data, _, _ = reference.random_problem((9, 6, 5))
    ones = Exposure.of(data.shape, (0, 2), [np.arange(9), np.zeros(9)], 5)
    plain = estimator.fit(data).factors_, estimator.objective_, estimator.transform(data)
    exposed = sd.read(data).with_exposure(ones)
    assert reference.match_score(estimator.fit(exposed).factors_, plain[0]) > 1 - 1e-6
    assert estimator.objective_ == pytest.approx(plain[1], rel=1e-5)
    np.testing.assert_allclose(estimator.transform(exposed), plain[2], atol=0.01)


@pytest.mark.parametrize("estimator", [sd.SWIFT(3, n_jobs=1), sd.CPAPR(3, n_jobs=1)], ids=str)
def test_members_who_come_and_go_give_the_seasons_and_not_the_calendar(estimator):
    rng = np.random.default_rng(0)
    codes, seasons = (
        rng.dirichlet(np.full(40, 0.2), 3).T,
        1.5 + np.sin(np.arange(24)[:, None] / 2 + [0, 2, 4]),
    )
    spans = Exposure.of((400, 40, 24), (0, 2), [np.arange(400), rng.integers(19, size=400)], 6)
    means = reference.reconstruct([rng.dirichlet(np.full(3, 0.5), 400), codes, seasons], 3)
    counts = rng.poisson(means * spans.at(np.indices(means.shape).reshape(3, -1)).reshape(means.shape))
    model = estimator.fit(sd.read(counts).with_exposure(spans))
    assert reference.match_score(model.factors_[1:], [codes, seasons]) > 0.97
    # A member's row is a rate, so it does not depend on how long they stayed.
    rows = model.transform(sd.read(counts).with_exposure(spans))
    np.testing.assert_allclose(rows.sum(axis=1), model.factors_[0] @ model.weights_, rtol=0.05)


@pytest.mark.parametrize("estimator", [sd.SWIFT(10, n_jobs=1), sd.CPAPR(10, n_jobs=1)], ids=str)
def test_spare_components_do_not_hide_huge_rates_in_unobserved_cells(estimator):
    rng = np.random.default_rng(0)
    members, first_days = np.repeat(np.arange(200), 4), rng.integers(270, size=200)
    spans = Exposure.of((200, 30, 300), (0, 2), [np.arange(200), first_days], 30)
    cells = np.column_stack(
        [members, rng.integers(30, size=800), first_days[members] + rng.integers(30, size=800)]
    )
    tensor = sd.SparseTensor(cells, np.ones(800), spans.shape, exposure=spans)
    # Each member was observed a tenth of the time, so the true rates add up to ten times the events.
    assert estimator.fit(tensor).weights_.sum() < 5 * 8000
    assert estimator.transform(tensor).sum() < 5 * 8000
