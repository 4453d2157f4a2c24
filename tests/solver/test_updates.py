"""Constraints on a part of a mode, against objectives written out on dense arrays."""

import numpy as np
import pytest
from scipy.special import entr, kl_div

import swiftdask as sd
from swiftdask.cp.model import CPModel
from swiftdask.runners.threads import ThreadRunner
from swiftdask.solver.driver import drive
from swiftdask.solver.multiplicative import MultiplicativeStep
from swiftdask.solver.poisson import PoissonLoss
from swiftdask.solver.updates import MultiplicativeUpdate
from swiftdask.tensor.exposure import Exposure
from tests import reference

FIRST, SECOND = range(3), range(3, 7)


@pytest.fixture(params=[False, True], ids=["all observed", "an exposure by part"])
def problem(request):
    data, _, factors = reference.random_problem((6, 7, 4), rank=2, density=0.7)
    first, second = (sd.read(data[:, part]) for part in (FIRST, SECOND))
    weights = np.ones(data.shape)
    if request.param:
        days = np.arange(10.0, 70, 10)
        second = second.with_exposure(Exposure.of(second.shape, [0], np.arange(6), weights=days))
        weights[:, SECOND] = days[:, None, None]
    return sd.stack({"first": first, "second": second}), data, weights, CPModel.from_factors(factors)


def fit(tensor, start, update):
    with ThreadRunner(1) as runner:
        progress = drive(
            MultiplicativeStep(PoissonLoss(tensor, runner), update), start, max_iter=400, tol=1e-11
        )
    assert np.diff(progress.objectives).max() < 1e-9
    return progress.iterate.model.weighted_factors(), progress.objectives[-1]


def test_a_fixed_part_keeps_its_shape_and_takes_its_best_share(problem):
    tensor, data, weights, start = problem
    factors, objective = fit(tensor, start, MultiplicativeUpdate(fixed_modes=[(1, FIRST)]))
    ratios = factors[1] / start.factors[1]
    np.testing.assert_allclose(ratios[FIRST], np.tile(ratios[0], (3, 1)), rtol=1e-5)
    assert np.ptp(np.log(ratios[SECOND])) > 0.1

    rng = np.random.default_rng(0)
    assert objective == pytest.approx(kl_div(data, weights * reference.reconstruct(factors)).sum())
    for _ in range(20):
        changes = [rng.normal(1, 1e-3, factor.shape) for factor in factors]
        changes[1][FIRST] = changes[1][0]
        moved = reference.reconstruct(list(map(np.multiply, factors, changes)))
        assert kl_div(data, weights * moved).sum() > objective


def test_a_parts_sparsity_is_the_entropy_within_it_in_its_own_unit(problem):
    tensor, data, weights, start = problem
    factors, objective = fit(tensor, start, MultiplicativeUpdate(sparsity={(1, SECOND): 0.2}))

    def expected(factors):
        rates = factors[1][SECOND] * factors[0].sum(axis=0) * factors[2].sum(axis=0)
        penalty = entr(rates / rates.sum(axis=0)).sum(axis=0) @ rates.sum(axis=0)
        loss = kl_div(data, weights * reference.reconstruct(factors)).sum()
        return loss + 0.2 * weights[:, SECOND].mean() * penalty

    rng = np.random.default_rng(0)
    assert objective == pytest.approx(expected(factors))
    for _ in range(20):
        assert expected([factor * rng.normal(1, 1e-3, factor.shape) for factor in factors]) > objective
