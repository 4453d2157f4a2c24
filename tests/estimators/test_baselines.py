"""What every baseline promises."""

import copy
import tracemalloc

import numpy as np
import pytest
import scipy.optimize
from sklearn.base import clone

from swiftdask.estimators.baselines import CPALS, CPAPR, CPNMU, GCP, SimilarityCP, SupervisedCP
from swiftdask.estimators.fitting import FitArguments
from swiftdask.estimators.persistence import load_model
from swiftdask.io.stores.tensor_store import write_tensor
from swiftdask.runners.threads import ThreadRunner
from swiftdask.solver.driver import drive
from swiftdask.tensor import blocks
from swiftdask.tensor.sparse_tensor import SparseTensor
from tests.solver.baselines import dense

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")

BASELINES = {
    "als": (CPALS(), "squared"),
    "nmu": (CPNMU(), "squared"),
    "apr": (CPAPR(), "poisson"),
    "bernoulli": (GCP(loss="bernoulli"), "bernoulli"),
    "gamma": (GCP(loss="gamma"), "gamma"),
    "supervised": (SupervisedCP(omega=0.0), "squared"),
    "similarity": (SimilarityCP(mu=0.0), "squared"),
}
ARRAY = dense.counts((14, 8, 11))
LARGER = dense.counts((12, 50, 45), mean=0.1)  # Too many cells for GCP to visit them all.


@pytest.fixture(scope="module", params=BASELINES)
def name(request):
    return request.param


@pytest.fixture(scope="module")
def fitted(name):
    return fit(name, ARRAY, max_iter=12)


def outcomes(X):
    return np.arange(X.shape[0]) % 2


def fit(name, X, *, observers=(), penalised=False, **parameters):
    estimator = type(BASELINES[name][0])() if penalised and name != "gamma" else clone(BASELINES[name][0])
    estimator.set_params(**{"rank": 3, "init": "random", "max_iter": 2, "tol": 0, "n_jobs": 1} | parameters)
    return estimator.fit(X, outcomes(X), observers=observers)


def assert_objective_is_the_dense_loss(name, model, array):
    exact = dense.loss_of(BASELINES[name][1], array, model.factors_, model.weights_)
    assert model.objective_ == pytest.approx(exact, rel=1e-9, abs=1e-9 * np.sum(array**2))


def test_attributes_and_history(name, fitted):
    assert list(fitted.history_.columns) == ["objective", "seconds"]
    assert len(fitted.history_) == fitted.n_iter_ + 1 == 13
    assert fitted.history_["objective"].iloc[-1] == fitted.objective_ < fitted.history_["objective"].iloc[0]
    assert np.diff(fitted.history_["objective"].iloc[:-1]).max() <= 1e-9
    assert (np.diff(fitted.weights_ if name == "als" else fitted.summary().sizes) <= 0).all()
    for factor in fitted.factors_:
        np.testing.assert_allclose(np.abs(factor).sum(axis=0), 1)
        assert name == "als" or factor.min() >= 0
    assert_objective_is_the_dense_loss(name, fitted, ARRAY)


@pytest.mark.parametrize("shape", [(2, 3), (2, 3, 4, 5), (2, 1, 3, 4, 5)])
def test_any_order_even_with_more_components_than_it_can_use(name, shape):
    array = dense.counts(shape, mean=2.0)
    assert_objective_is_the_dense_loss(name, fit(name, array), array)


@pytest.mark.parametrize("array", [np.ones((3, 4, 2)), np.pad([[[5.0]]], 1)], ids=["full", "one entry"])
def test_degenerate_tensors_give_finite_models(name, array):
    model = fit(name, array, max_iter=60)
    assert np.isfinite(fit(name, array, max_iter=60, penalised=True).objective_)
    assert np.isfinite(np.asarray(model.transform(array))).all()
    rebuilt = dense.full(model.factors_, model.weights_)
    assert array.flat[rebuilt.argmax()] == array.max()


def test_a_start_with_zeros_is_harmless(name):
    start = dense.random_factors(ARRAY.shape, 3)
    start[0][:5], start[1][:, 2] = 0, 0
    assert_objective_is_the_dense_loss(name, fit(name, ARRAY, init=start), ARRAY)


def test_same_bits_on_any_number_of_threads(name, monkeypatch):
    one_block = fit(name, LARGER, penalised=True)
    monkeypatch.setattr(blocks, "_LEAST_BLOCK_WORK", 100_000)
    tensor = dense.sparse(LARGER)
    assert len(tensor.blocks(2)) > 4
    state = np.random.get_state()[1].copy()  # noqa: NPY002
    one, three = (fit(name, tensor, penalised=True, n_jobs=n_jobs) for n_jobs in (1, 3))
    assert one.objective_ == three.objective_ == pytest.approx(one_block.objective_)
    for ours, theirs in zip(one.factors_, three.factors_, strict=True):
        np.testing.assert_array_equal(ours, theirs)
    np.testing.assert_array_equal(one.transform(tensor), three.transform(tensor))
    np.testing.assert_array_equal(np.random.get_state()[1], state)  # noqa: NPY002


def test_a_new_step_resumes_exactly_from_a_read_only_iterate(name):
    seen = []
    whole = fit(name, LARGER, max_iter=4, penalised=True, random_state=None, observers=[seen.append])
    halfway = copy.deepcopy(seen[2])
    for part in (*halfway.iterate.memory.to_arrays().values(), *halfway.iterate.model.factors):
        part.flags.writeable = False
    with ThreadRunner(1) as runner:
        tensor, call = (
            dense.sparse(LARGER),
            FitArguments(outcomes(LARGER), None, returns_samples=True),
        )
        step = clone(whole)._settle(call, tensor, runner).make_step(tensor, runner)
        resumed = drive(step, halfway, max_iter=4, tol=0)
    assert list(resumed.objectives) == whole.history_["objective"].tolist()


def test_memory_follows_the_factors_not_the_cells(name):
    shape, rng = (12, 30_000, 30_000), np.random.default_rng(0)
    tensor = SparseTensor(rng.integers(shape, size=(100, 3)), np.ones(100), shape)
    fit(name, ARRAY, max_iter=0, penalised=True)  # Compile first.
    tracemalloc.start()
    model = fit(name, tensor, rank=2, max_iter=1, penalised=True)
    loadings = model.transform(tensor)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 80e6
    assert np.isfinite(model.objective_)
    assert loadings.shape == (12, 2)


@pytest.mark.parametrize("mode", [0, 1, 2])
def test_transform_minimises_each_slices_loss(name, fitted, mode):
    new = np.take(ARRAY, [2, 5], axis=mode)
    rows = np.asarray(fitted.transform(new, mode=mode))

    def loss(row, index):
        factors = [row[None] if m == mode else factor for m, factor in enumerate(fitted.factors_)]
        return dense.loss_of(BASELINES[name][1], np.take(new, [index], axis=mode), factors)

    for index, row in enumerate(rows):
        # Search in units of each loading's own size, which differ by many powers of ten under the gamma loss.
        units = np.maximum(np.abs(row), fitted.factors_[mode][[2, 5][index]] * fitted.weights_) + 1e-9
        bounds = None if name == "als" else [(1e-12, None)] * 3
        best = scipy.optimize.minimize(
            lambda x, u, i: loss(x * u, i), row / units, (units, index), bounds=bounds
        )
        assert loss(row, index) <= best.fun + 0.01


def test_transform_rows_do_not_depend_on_the_batch(fitted):
    new = dense.counts((40, 8, 11), seed=1)
    new[3] = 0
    together = np.asarray(fitted.transform(new))
    assert together.shape == (40, 3)
    assert not together[3].any()
    for sample in (0, 3, 39):
        np.testing.assert_allclose(fitted.transform(new[[sample]]), together[[sample]], rtol=1e-9, atol=1e-12)


def test_a_model_saved_without_its_samples_transforms_alike(fitted, tmp_path):
    fitted.save(tmp_path / "model.zarr", samples=False)
    loaded = load_model(tmp_path / "model.zarr")
    np.testing.assert_array_equal(loaded.transform(ARRAY), fitted.transform(ARRAY))


def test_a_cluster_and_a_store_give_the_local_result(name, client, tmp_path, monkeypatch):
    monkeypatch.setattr(blocks, "_LEAST_BLOCK_WORK", 400_000)
    tensor = dense.sparse(LARGER)
    local = fit(name, tensor, max_iter=1, penalised=True)

    stored = write_tensor(tensor, tmp_path / "tensor.zarr")
    remote = clone(local).fit(stored, outcomes(LARGER), client=client)
    assert remote.objective_ == pytest.approx(local.objective_, rel=1e-9)
    np.testing.assert_allclose(remote.factors_[1], local.factors_[1], rtol=1e-6, atol=1e-12)
