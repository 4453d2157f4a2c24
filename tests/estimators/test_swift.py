import tracemalloc

import numpy as np
import pytest
import scipy.stats
from sklearn.exceptions import ConvergenceWarning

import swiftdask as sd
from swiftdask.transport.contraction import TransportWork
from tests import reference

pytestmark = pytest.mark.filterwarnings("ignore::swiftdask.costs.CostWarning")
SHAPES = [(5, 7), (4, 6, 3), (2, 3, 4, 5), (2, 1, 3, 4, 2)]


def dense(model):
    return reference.reconstruct(model.factors_, model.weights_)


@pytest.mark.parametrize(
    ("shape", "rho", "lam"),
    [*((shape, 10, 1) for shape in SHAPES), ((5, 7), 1000, 10), ((5, 7), 20, (1, 10))],
)
def test_the_paper_method_is_the_published_iteration(shape, rho, lam):
    data, costs, factors = reference.random_problem(shape)
    settings = {"rho": rho, "lam": lam, "costs": costs, "init": factors, "max_iter": 5, "tol": 0}
    model = sd.SWIFT(3, method="paper", sinkhorn_steps=4, **settings).fit(data)
    for _ in range(5):
        factors = reference.published_iteration(data, factors, costs, rho, lam, steps=4)
    np.testing.assert_allclose(dense(model), reference.reconstruct(factors), rtol=1e-8, atol=1e-12)
    assert model.objective_ == pytest.approx(
        reference.objective(data, dense(model), costs, rho, lam), rel=1e-6
    )


@pytest.mark.parametrize("rho", [10, 20, 50, 100, 1000])
@pytest.mark.parametrize("lam", [0.1, 1, 10, (1, 10)])
def test_over_the_papers_grid_the_objective_is_right_and_never_rises(rho, lam):
    seed = int(rho + 10 * np.sum(lam))
    for shape in (SHAPES[seed % 4], (3, 35)):
        data, costs, factors = reference.random_problem(shape, seed=seed)
        model = sd.SWIFT(3, rho=rho, lam=lam, costs=costs, init=factors, max_iter=40, tol=0).fit(data)
        assert model.objective_ == pytest.approx(
            reference.objective(data, dense(model), costs, rho, lam), 1e-6
        )
        history = model.history_["objective"]
        scale = np.ravel(lam)[0] * data.ndim * model.weights_.sum()
        assert history.diff().max() < 2e-6 * scale
        assert history.iloc[-1] == model.objective_ < history[0]


@pytest.mark.parametrize("seed", range(4))
def test_the_history_does_not_rise_when_a_fit_converges_at_a_stroke(seed):
    data, costs, factors = reference.random_problem((1, 40), seed=seed)
    model = sd.SWIFT(3, rho=1000, lam=0.1, costs=costs, init=factors, max_iter=20, tol=0).fit(data)
    assert model.history_["objective"].diff().max() < 2e-6 * 0.1 * 2 * model.weights_.sum()


def test_the_fit_ends_where_the_published_iteration_stands_still():
    data, costs, factors = reference.random_problem((4, 6, 3))
    costs[0] = None
    model = sd.SWIFT(3, rho=5, lam=1, costs=costs, init=factors, max_iter=300, tol=0).fit(data)
    start = [model.factors_[0] * model.weights_, *model.factors_[1:]]
    moved = reference.reconstruct(reference.published_iteration(data, start, costs, 5, 1, steps=60))
    np.testing.assert_allclose(moved, dense(model), atol=2e-3)


def test_fitted_attributes():
    data, costs, factors = reference.random_problem((4, 6, 3))
    with pytest.warns(ConvergenceWarning):
        model = sd.SWIFT(3, costs=costs, init=factors, max_iter=2).fit(data)
    assert list(model.weights_) == sorted(model.weights_, reverse=True)
    np.testing.assert_allclose([factor.sum(axis=0) for factor in model.factors_], 1)
    assert (model.n_iter_, list(model.history_), len(model.history_)) == (2, ["objective", "seconds"], 3)
    first = reference.objective(data, reference.reconstruct(factors), costs, 10, (1, 100))
    assert model.history_["objective"][0] == pytest.approx(first, rel=1e-4)
    listed = model.components(top=2).query("component == 1 and mode == 'mode1'")
    loadings = model.calibrated().factors[1][:, 1]
    assert list(listed["label"]) == list(np.argsort(-loadings)[:2])
    assert list(listed["loading"]) == list(loadings[listed["label"]])


@pytest.mark.parametrize("init", ["auto", "random"])
def test_a_seed_gives_the_same_bits_on_any_number_of_threads(init):
    rng = np.random.default_rng(0)
    tensor = sd.SparseTensor(rng.integers(0, (300, 200, 150), (30000, 3)), np.ones(30000), (300, 200, 150))
    assert len(tensor.blocks(1)) > 3
    before = np.random.get_state()[1].copy()  # noqa: NPY002
    one, *many = (sd.SWIFT(5, init=init, max_iter=4, tol=0, n_jobs=n).fit(tensor) for n in (1, 2, 5))
    for other in many:
        np.testing.assert_equal([other.weights_, other.factors_], [one.weights_, one.factors_])
    np.testing.assert_array_equal(np.random.get_state()[1], before)  # noqa: NPY002


def test_losing_every_warm_start_does_not_change_the_model(monkeypatch):
    coords = np.random.default_rng(2).integers(0, (80, 30, 20), (9000, 3))
    tensor = sd.SparseTensor(coords, np.ones(9000), (80, 30, 20))
    warm, work = sd.SWIFT(8, costs="uniform", max_iter=30, tol=0).fit(tensor), TransportWork.__call__
    monkeypatch.setattr(TransportWork, "__call__", lambda *arguments: work(*arguments[:-1], None))
    cold = sd.SWIFT(**warm.get_params()).fit(tensor)
    assert reference.match_score(cold.factors_, warm.factors_) > 1 - 2e-4


@pytest.mark.parametrize("scale", [1e-100, 1e-12, 1e12, 1e100])
def test_scaling_the_data_leaves_the_components_alone(scale):
    data, costs, _ = reference.random_problem((6, 7, 5))
    plain, scaled = (sd.SWIFT(3, costs=costs, tol=1e-5).fit(data * by) for by in (1, scale))
    assert reference.match_score(plain.factors_, scaled.factors_) > 0.999


@pytest.mark.parametrize("scale", [1e-9, 1000])
def test_under_unequal_rho_scaling_the_data_scales_the_model_and_its_loss(scale, tmp_path):
    data, costs, _ = reference.random_problem((6, 7, 5))
    options = {
        "costs": [None, *costs[1:]],
        "rho": {1: 0.7, "mode2": 50},
        "lam": (1, 10),
        "max_iter": 8,
        "tol": 0,
    }
    plain, scaled = (sd.SWIFT(3, **options).fit(data * by) for by in (1, scale))
    assert plain.rho_ == {"mode1": 0.7, "mode2": 50}
    assert scaled.objective_ / scale == pytest.approx(plain.objective_, rel=1e-4)
    np.testing.assert_allclose(dense(scaled) / scale, dense(plain), atol=2e-3)
    scaled.save(tmp_path)
    rows = sd.load_model(tmp_path).transform(data * scale)
    np.testing.assert_allclose(rows / scale, plain.transform(data), atol=0.01 * plain.weights_.max())


def test_each_cost_proposes_its_rho_unless_one_is_given():
    data, costs = reference.random_problem((6, 7, 5))[0], [None, "uniform", "line"]
    auto, half, given = (
        sd.SWIFT(2, costs=costs, rho=rho, max_iter=0).fit(data) for rho in ("auto", {1: 3}, 3)
    )
    proposed = [cost.proposed_rho for cost in auto.costs_[1:]]
    assert [relaxation.rho for relaxation in auto.relaxations_[1:]] == proposed
    assert half.rho_ == {"mode1": 3, "mode2": proposed[1]}
    assert (given.rho_, given.entropy_unit_, given.relaxations_[0]) == (3, 1, None)


def test_values_of_very_different_sizes_are_fitted_in_range():
    data, costs, factors = reference.random_problem((5, 6, 4))
    data *= 10.0 ** np.random.default_rng(0).integers(-25, 8, data.shape)
    model = sd.SWIFT(3, lam=1, costs=costs, init=factors, max_iter=60, tol=0).fit(data)
    assert np.isfinite(model.history_).all(axis=None)
    assert model.objective_ == pytest.approx(reference.objective(data, dense(model), costs, 10, 1), rel=1e-6)


def test_a_start_with_zeros_can_leave_them():
    start = [np.array([[1.0], [0.0]]), np.array([[1.0], [0.0], [0.0]])]
    model = sd.SWIFT(1, costs="uniform", init=start, max_iter=80, tol=0).fit(np.ones((2, 3)))
    np.testing.assert_allclose(model.factors_[1], 1 / 3, rtol=1e-2)


def test_a_huge_shape_with_few_entries_needs_little_memory():
    shape = (12, 30000, 30000)
    tensor = sd.SparseTensor(np.random.default_rng(0).integers(0, shape, (100, 3)), np.ones(100), shape)
    sd.SWIFT(3, max_iter=1, tol=0).fit(tensor)  # Compiles.
    tracemalloc.start()
    model = sd.SWIFT(3, max_iter=3, tol=0).fit(tensor)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert np.isfinite(model.objective_)
    assert peak < 150e6


def test_fixed_modes_stay_while_the_others_fit():
    data, costs, factors = reference.random_problem((4, 6, 3))
    model = sd.SWIFT(3, costs=costs, init=factors, fixed_modes=["mode1"]).fit(data)
    assert reference.match_score([model.factors_[1]], [factors[1]]) == pytest.approx(1, abs=1e-12)
    assert reference.match_score([model.factors_[0]], [factors[0]]) < 0.99


def test_sparsity_concentrates_components_and_counts_in_the_objective():
    data, costs, factors = reference.random_problem((6, 9, 5))
    settings = {"costs": costs, "init": factors, "max_iter": 60, "tol": 0}
    plain, sparse = (sd.SWIFT(3, sparsity=strength, **settings).fit(data) for strength in (0, {1: 0.3}))
    entropies = [model.weights_ @ scipy.stats.entropy(model.factors_[1]) for model in (plain, sparse)]
    assert entropies[1] / sparse.weights_.sum() < 0.9 * entropies[0] / plain.weights_.sum()
    loss = reference.objective(data, dense(sparse), costs, 10, (1, 100))
    assert sparse.objective_ == pytest.approx(loss + 3 * 0.3 * entropies[1], rel=1e-6)
    assert sparse.history_["objective"].diff().max() < 1e-5 * abs(loss)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"rank": 0}, "rank"),
        ({"rho": -1}, "rho"),
        ({"rho": {1: "high"}}, "rho"),
        ({"rho": {"drug": 1}}, "no mode 'drug'"),
        ({"rho": {1: 1, "mode1": 2}}, "twice"),
        ({"lam": (1, 0)}, "lam"),
        ({"method": "fast"}, "method"),
        ({"device": "cuda"}, "device"),
        ({"n_jobs": 0}, "n_jobs"),
        ({"init": "best"}, "init"),
        ({"init": [np.ones((3, 2)), np.ones((3, 2))]}, "init"),
        ({"init": [np.ones((3, 2)), -np.ones((4, 2))]}, "nonnegative"),
        ({"costs": [None, np.ones((3, 3))]}, "mode1"),
        ({"costs": [None, np.full((4, 4), 1e6)]}, "costs are too large"),
        ({"sparsity": {"drug": 1}}, "no mode 'drug'"),
        ({"sparsity": {1: -1}}, "nonnegative"),
        ({"fixed_modes": [1]}, "init must give factors"),
        ({"sparsity": 0.1, "method": "paper"}, "published iteration"),
    ],
)
def test_bad_settings_are_named(settings, message):
    with pytest.raises(ValueError, match=message):
        sd.SWIFT(**{"rank": 2} | settings).fit(np.arange(12.0).reshape(3, 4))


@pytest.mark.parametrize(("coords", "values"), [([], []), ([[0, 1, 0]], [0])])
def test_an_empty_tensor_is_refused(coords, values):
    with pytest.raises(ValueError, match="no positive entries"):
        sd.SWIFT(2).fit(sd.SparseTensor(coords, values, (2, 2, 2)))
