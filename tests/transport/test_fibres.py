import numpy as np
import ot
import pytest
from scipy.sparse import csr_array

from swiftdask.costs.base import DenseCost, NeighbourCost
from swiftdask.runners.threads import ThreadRunner
from swiftdask.transport.contraction import TransportWork
from swiftdask.transport.distance import marginals, relaxed_losses
from swiftdask.transport.graph import GraphPass
from swiftdask.transport.relaxation import Relaxation
from tests import reference


def random_fibres(size, seed, count=6):
    rng = np.random.default_rng(seed)
    model = rng.lognormal(0, 2, (count, size))
    data = rng.lognormal(0, 1, (count, size)) * (
        rng.random((count, size)) < np.linspace(0, 1, count)[:, None]
    )
    return model, data, rng.random((size, size))


def losses(model, data, cost, rho, lam):
    cost = DenseCost(cost) if isinstance(cost, np.ndarray) else cost
    with ThreadRunner(1) as runner:
        return relaxed_losses(csr_array(model), csr_array(data), cost, Relaxation.of(rho, lam), runner)


@pytest.mark.filterwarnings("ignore:If reg_type = entropy")
@pytest.mark.parametrize(("rho", "lam"), [(10, (1, 1)), (10, (1, 10)), (3, (0.3, 0.1))])
def test_marginals_match_pot(rho, lam):
    model, data, cost = random_fibres(21, seed=0)
    work = TransportWork([None, DenseCost(cost)], [None, Relaxation.of(rho, lam)])
    deltas = marginals(csr_array(model), csr_array(data), work, slice(1, 6)).T
    for a, b, delta in zip(model[1:], data[1:], deltas, strict=True):
        # POT's entropy is Σ T log T − T, so ε more cost makes its problem ours.
        costs = cost[:, b > 0] + 1 / rho
        plan = ot.sinkhorn_unbalanced(a, b[b > 0], costs, 1 / rho, lam, reg_type="entropy", stopThr=1e-13)
        np.testing.assert_allclose(delta, plan.sum(axis=1), rtol=1e-4)


@pytest.mark.parametrize("rho", [0.1, 10, 50, 1000])
@pytest.mark.parametrize("lam", [0.1, 1, 10, (1, 10), (10, 0.1)])
def test_losses_match_the_log_domain_reference(rho, lam):
    for seed, size in enumerate([1, 2, 16, 37]):
        model, data, cost = random_fibres(size, seed)
        expected = [reference.fibre_loss(a, b, cost, rho, lam) for a, b in zip(model, data, strict=True)]
        np.testing.assert_allclose(losses(model, data, cost, rho, lam), expected, rtol=1e-7)


@pytest.mark.parametrize(("rho", "k"), [(10, 1), (10, 3), (1000, 3), (10, 18)])
def test_a_graph_matches_its_matrix_of_infinite_costs(only, rho, k):
    only(GraphPass)
    model, data, costs = random_fibres(40, seed=1)
    neighbours = (np.arange(40)[:, None] + np.arange(k) * 7).astype(np.int32) % 40
    graph = NeighbourCost(neighbours, costs[:, :k].copy())
    expected = [
        reference.fibre_loss(a, b, graph.to_dense(), rho, 1) for a, b in zip(model, data, strict=True)
    ]
    np.testing.assert_allclose(losses(model, data, graph, rho, 1), expected, rtol=1e-7)


def test_a_wide_fibre_on_a_line_converges_at_the_hardest_setting():
    positions = np.linspace(0, 1, 150)
    cost, model, data = abs(positions[:, None] - positions), 2 - positions, 1 + positions**2
    expected = reference.fibre_loss(model, data, cost, 1000, 10)
    assert losses([model], [data], cost, 1000, 10) == pytest.approx([expected], rel=1e-7)


@pytest.mark.parametrize(("distance", "rho"), [(1, 1000), (1e4, 10)])
def test_disjoint_fibres_have_the_loss_of_their_one_move(distance, rho):
    moved = np.exp(-(distance + 1 / rho) / (2 + 1 / rho))
    loss = losses([[0.0, 1.0]], [[1.0, 0.0]], distance * (1 - np.eye(2)), rho, 1)
    assert loss == pytest.approx([2 - (2 + 1 / rho) * moved], rel=1e-10)


@pytest.mark.parametrize("rho", [1e-3, 1])
def test_zeros_in_either_fibre_count_for_nothing(rho):
    model, data, cost = np.array([[0, 1, 0], [0, 0, 0.0]]), np.array([[0, 1, 0], [2, 0, 1.0]]), 1 - np.eye(3)
    expected = [reference.fibre_loss(a, b, cost, rho, 2) for a, b in zip(model, data, strict=True)]
    np.testing.assert_allclose(losses(model, data, cost, rho, 2), expected, rtol=1e-10)


@pytest.mark.parametrize(
    ("rho", "lam"), [(0, 1), (np.inf, 1), ("10", 1), (10, -1), (10, (1, 2, 3)), (10, "12")]
)
def test_bad_constants_are_refused(rho, lam):
    with pytest.raises(ValueError, match="must be a positive finite number"):
        Relaxation.of(rho, lam)


def test_batches_do_not_show_in_the_losses():
    model, data, cost = random_fibres(5, seed=2, count=300)
    alone = [losses(a[None], b[None], cost, 10, 1)[0] for a, b in zip(model, data, strict=True)]
    np.testing.assert_allclose(losses(model, data, cost, 10, 1), alone, rtol=1e-9)
