import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss
from sklearn.metrics.pairwise import cosine_distances

from swiftdask.costs.base import DenseCost
from swiftdask.cp.model import CPModel
from swiftdask.runners.threads import ThreadRunner
from swiftdask.solver.baselines.penalised import OutcomePenalty, PenalisedStep, SimilarityPenalty
from swiftdask.solver.driver import drive
from tests.solver.baselines import dense

SHAPE = (30, 9, 12)


def cost_matrix(size):
    return cosine_distances(np.random.default_rng(size).random((size, 4)) ** 3)


def naive_similarity(cost):
    similarity = 1 - cost
    least = np.sort(similarity, axis=1)[:, [-int(np.log2(len(cost))) - 2]]
    similarity[similarity < least] = 0
    similarity = np.maximum(similarity, similarity.T)
    return similarity / np.sqrt(np.outer(similarity.sum(axis=0), similarity.sum(axis=0)))


def naive_outcome_loss(factor, classes, coefficients):
    odds = np.exp(factor @ coefficients[:-1] + coefficients[-1])
    return log_loss(classes, odds / odds.sum(axis=1, keepdims=True))


@pytest.mark.parametrize("as_graph", [False, True])
def test_similarity_is_sparsified_symmetrised_and_normalised(as_graph):
    cost = DenseCost(cost_matrix(40))
    with ThreadRunner(1) as runner:
        penalty = SimilarityPenalty.from_cost(cost.nearest(16, runner) if as_graph else cost, 1.0, runner)
    np.testing.assert_allclose(penalty.similarity.toarray(), naive_similarity(cost.matrix), atol=1e-14)


@pytest.mark.parametrize("n_classes", [2, 3])
def test_refitting_reaches_the_loss_of_logistic_regression(n_classes):
    (factor,), classes = dense.random_factors([60], 3), np.arange(60) % n_classes
    penalty, coefficients = OutcomePenalty(np.arange(60), classes, 1.0), None
    for _ in range(10):
        coefficients = penalty.refit(factor * [1e-3, 1, 1e3], coefficients)
    best = LogisticRegression(C=np.inf, tol=1e-10).fit(factor, classes).predict_proba(factor)
    loss, _ = penalty.evaluate(factor * [1e-3, 1, 1e3], coefficients)
    assert loss == pytest.approx(log_loss(classes, best), rel=1e-6)


def test_descent_reaches_a_stationary_point_of_the_written_objective():
    array, omega, mu = dense.counts(SHAPE), 100.0, 50.0
    known, classes = np.arange(4, 30), np.arange(26) % 3
    similarity = naive_similarity(cost_matrix(12))
    with ThreadRunner(1) as runner:
        penalties = {
            0: OutcomePenalty(known, classes, omega),
            2: SimilarityPenalty.from_cost(DenseCost(cost_matrix(12)), mu, runner),
        }
        start = CPModel.from_factors(dense.random_factors(SHAPE, 2))
        fit = drive(PenalisedStep(dense.sparse(array), runner, penalties), start, max_iter=400, tol=0)
    model, memory = fit.iterate.model, fit.iterate.memory
    factors = [factor * scale for factor, scale in zip(model.factors, memory.scales, strict=True)]

    def objective(a, b, c):
        outcomes = omega * naive_outcome_loss(a[known], classes, memory.parameters[0])
        return (
            dense.loss_of("squared", array, [a, b, c]) + outcomes + mu * np.sum((similarity - c @ c.T) ** 2)
        )

    assert fit.objectives[-1] == pytest.approx(objective(*factors), rel=1e-10)
    assert np.diff(fit.objectives).max() < 1e-9
    rng = np.random.default_rng(0)
    for _ in range(20):
        moved = [factor * rng.normal(1, 1e-3, factor.shape) for factor in factors]
        assert objective(*moved) > fit.objectives[-1]
