import tracemalloc

import numpy as np
import ot
import pandas as pd
import pytest
import scipy.sparse
import sparse
from scipy.special import kl_div, xlogy
from scipy.stats import wasserstein_distance as distance_on_a_line

import swiftdask as sd
from swiftdask.tensor.conversion import as_tensor
from tests import reference
from tests.fixtures.exposures import random_exposure

MOVES = 1 - np.eye(2)


def random_pair(size, seed):
    rng = np.random.default_rng(seed)
    a, b = rng.random((2, size)) * (rng.random((2, size)) < 0.8) + np.eye(2, size)
    return 3 * a / a.sum(), 3 * b / b.sum(), rng.random((size, size))


def fibres(tensor, mode):
    return np.moveaxis(tensor, mode, -1).reshape(-1, tensor.shape[mode])


@pytest.mark.parametrize("unit", [1e-12, 1, 1e12])
def test_exact_distance_on_a_line_matches_scipy(unit):
    a, b, _ = random_pair(30, 0)
    positions = unit * np.random.default_rng(0).random(30)
    expected = 3 * distance_on_a_line(positions, positions, a, b)
    matrix = np.abs(positions - positions[:, None])
    for costs in (matrix, [matrix], matrix.tolist(), sd.costs.Line(positions, scale=1)):
        assert sd.wasserstein_distance(a, b, costs, rho=None) == pytest.approx(expected, rel=1e-9, abs=0)


@pytest.mark.parametrize("rho", [0.1, 1, 10, 30])
def test_entropic_distance_is_the_objective_of_sinkhorns_plan(rho):
    a, b, costs = random_pair(12, 1)
    held = costs[np.ix_(a > 0, b > 0)]
    plan = ot.sinkhorn(a[a > 0], b[b > 0], held, 1 / rho, numItermax=100_000, stopThr=1e-13)
    expected = np.sum(plan * held + xlogy(plan, plan) / rho)
    assert sd.wasserstein_distance(a, b, costs, rho) == pytest.approx(expected, rel=1e-9)


@pytest.mark.parametrize("rho", [100, 1000, 1e6])
@pytest.mark.parametrize("seed", range(5))
def test_at_large_rho_the_distance_is_the_same_from_both_sides_and_near_the_exact_one(rho, seed):
    a, b, costs = random_pair(40, seed)
    if seed % 2:  # Equal and tiny masses make the exact plan degenerate.
        a = b[::-1] = a**20 if seed == 1 else np.ceil(a)
    plan = ot.emd(a, b, costs)
    distance = sd.wasserstein_distance(a, b, costs, rho)
    assert distance == pytest.approx(sd.wasserstein_distance(b, a, costs.T, rho), rel=1e-8)
    spread = np.outer(a, b) / a.sum()
    least, most = (np.sum(plan * costs + xlogy(shares, shares) / rho) for shares in (spread, plan))
    assert least <= distance <= most + 1e-9 * abs(most)


def test_sign_and_constants():
    stays = 1 / (2 + 2 / np.e)
    assert sd.wasserstein_distance([0.5, 0.5], [0.5, 0.5], MOVES, rho=1) == pytest.approx(np.log(stays))
    assert sd.wasserstein_distance([0, 1], [1, 0], MOVES, rho=1000) == pytest.approx(1)
    assert sd.wasserstein_distance([0, 0], [0, 0], MOVES) == 0


@pytest.mark.parametrize("shape", [(3, 4), (2, 3, 4), (2, 1, 3, 4)])
def test_tensor_distance_adds_up_the_fibres_of_modes_with_a_cost(shape):
    rng = np.random.default_rng(0)
    A, change = 1 + rng.random(shape), rng.random(shape)
    for mode in range(len(shape)):
        change -= change.mean(axis=mode, keepdims=True) if shape[mode] > 1 else 0
    B = A + change
    costs = [rng.random((size, size)) if size > 2 else None for size in shape]
    expected = sum(
        ot.emd2(a.copy(), b.copy(), cost)
        for mode, cost in enumerate(costs)
        if cost is not None
        for a, b in zip(fibres(A, mode), fibres(B, mode), strict=True)
    )
    assert sd.wasserstein_distance(A, sparse.COO(B), costs, rho=None) == pytest.approx(expected)


@pytest.mark.parametrize("rho", [None, 10, 1000])
def test_a_forbidden_move_is_avoided_or_makes_the_distance_infinite(rho):
    steps = scipy.sparse.diags_array([[1.0, 1.0], [1.0, 1.0]], offsets=[-1, 1])
    assert sd.wasserstein_distance([1, 1, 0], [0, 1, 1], steps, rho) == pytest.approx(2)
    assert sd.wasserstein_distance([1, 0, 0], [0, 0, 1], steps, rho) == np.inf


def test_labels_are_matched():
    costs = pd.DataFrame([[0, 1], [5, 0]], ["a", "b"], ["a", "b"])
    A, B = pd.Series({"a": 1, "b": 0}), pd.Series({"b": 1, "a": 0})
    assert sd.wasserstein_distance(A, B, costs, rho=None) == 1


def test_sparse_input_is_never_densified():
    size = 10**6
    A, B = (scipy.sparse.coo_array(([2, 2], ([3, 9], [at, 0])), shape=(size, size)) for at in (5, 905))
    tracemalloc.start()
    distance = sd.wasserstein_distance(A, B, [None, sd.costs.Uniform(3)], rho=None)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert distance == 6
    assert peak < 10e6


@pytest.mark.parametrize(
    ("A", "B", "settings", "message"),
    [
        ([1, 1], [1, 2], {}, "A sums to 2 and B to 3.*lam"),
        ([[1, 0], [1, 0]], [[1, 1], [0, 0]], {"costs": [MOVES, None]}, r"A\[:, 0\] sums to 2"),
        ([[1, 0], [0, 0]], [[0, 0], [0, 1]], {"costs": [None, MOVES]}, r"B\[0, :\] to 0"),
        ([1, 1], [1, 1, 0], {}, "one shape"),
        ([1, -1], [0, 0], {}, "negative"),
        ([1, 1, 1], [1, 1, 1], {}, "has size 3"),
        ([1, 1], [1, 1], {"costs": None}, "None for every mode"),
        ([1, 1], [0, 0], {"costs": "cosine"}, "no positive entries"),
        ([1, 1], [1, 1], {"rho": 0}, "rho must be"),
        ([1, 1], [1, 1], {"lam": -1}, "lam must be"),
        ([1, 1], [1, 1], {"rho": None, "lam": 1}, "give rho"),
        (pd.Series({"a": 1, "b": 0}), pd.Series({"a": 1, "c": 0}), {}, "B's labels lack 1.*'b'"),
    ],
)
def test_bad_input_is_named(A, B, settings, message):
    with pytest.raises(ValueError, match=message):
        sd.wasserstein_distance(A, B, **{"costs": MOVES} | settings)


@pytest.mark.parametrize("lam", [0.1, 1, (1, 10)])
def test_relaxed_distance_is_the_objective_of_pots_unbalanced_plan(lam):
    rng, rho, (on_model, on_data) = np.random.default_rng(0), 5, np.broadcast_to(lam, 2)
    a, b, costs = rng.random(8), 3 * rng.random(8), rng.random((8, 8))
    settings = {"c": np.full((8, 8), 1 / np.e), "numItermax": 10_000, "stopThr": 1e-14}
    plan = ot.sinkhorn_unbalanced(a, b, costs, 1 / rho, (on_model, on_data), **settings)
    expected = np.sum(plan * costs + xlogy(plan, plan) / rho)
    expected += on_model * kl_div(plan.sum(axis=1), a).sum() + on_data * kl_div(plan.sum(axis=0), b).sum()
    assert sd.wasserstein_distance(a, b, costs, rho, lam) == pytest.approx(expected, rel=1e-8)


@pytest.mark.parametrize("rho", [10, 1000])
def test_relaxed_distance_between_single_cells_has_its_closed_form(rho):
    plan = np.exp(-(1 + 1 / rho) / (2 + 1 / rho))
    distance = sd.wasserstein_distance([0, 1], [1, 0], MOVES, rho, lam=1)
    assert distance == pytest.approx(2 - (2 + 1 / rho) * plan)


def test_mass_with_nowhere_to_go_costs_its_lambda():
    A, B = [[2, 0], [0, 0]], [[0, 0], [0, 3]]
    assert sd.wasserstein_distance(A, B, [None, MOVES], lam=(1, 10)) == pytest.approx(32)
    assert sd.wasserstein_distance([2, 0], [0, 3], "identity", lam=(1, 10)) == pytest.approx(32)


def test_a_huge_cost_gives_the_result_without_transport_and_a_note():
    with pytest.warns(sd.costs.CostWarning, match="no mass moves"):
        distance = sd.wasserstein_distance([1, 2], [3, 1], 1e4 * MOVES, lam=1)
    assert distance == pytest.approx(sd.wasserstein_distance([1, 2], [3, 1], "identity", lam=1))


def test_the_datas_exposure_multiplies_the_model():
    data, costs, factors = reference.random_problem((4, 5, 3))
    exposure, weights = random_exposure("table", data.shape, np.random.default_rng(0))
    model, observed = reference.reconstruct(factors), as_tensor(data * (weights > 0)).with_exposure(exposure)
    expected = reference.objective(data * (weights > 0), model * weights, costs, 10, 1)
    assert sd.wasserstein_distance(model, observed, costs, lam=1) == pytest.approx(expected, rel=1e-7)
    with pytest.raises(ValueError, match="can have no exposure"):
        sd.wasserstein_distance(observed, model, costs, lam=1)
