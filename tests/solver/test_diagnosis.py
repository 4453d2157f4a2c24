"""The choices that default settings make from the data: λ, the cap and the smoothing."""

import numpy as np
import pytest

import swiftdask as sd
from benchmarks.planted import planted
from swiftdask.runners.threads import ThreadRunner
from swiftdask.solver.diagnosis import Diagnosis, diagnose
from tests.reference import match_score

EVENTS, TRUTH = planted((100, 60, 50), 6000, 4)
SCATTERED, _ = planted((500, 200, 100), 4000, 4, law="flat")


def diagnosed(tensor):
    with ThreadRunner(1) as runner:
        return diagnose(tensor, 4, runner)


def with_outliers(tensor, count=600):
    rng = np.random.default_rng(0)
    coords = np.vstack([tensor.coords, rng.integers(tensor.shape, size=(count, 3))])
    return sd.SparseTensor(coords, np.append(tensor.values, rng.integers(1, 30, count)), tensor.shape)


def paired_labels(samples=300, seed=0):
    """Return slices that pair five codes with five drugs, and the profile that each drew them from."""
    rng = np.random.default_rng(seed)
    kinds = rng.integers(4, size=samples)
    held = [np.zeros((samples, len(factor))) for factor in TRUTH[1:]]
    for rows, factor in zip(held, TRUTH[1:], strict=True):
        for row, kind in zip(rows, kinds, strict=True):
            row[rng.choice(len(row), 5, replace=False, p=factor[:, kind])] = 1
    dense = np.einsum("ij,ik->ijk", *held)
    return sd.SparseTensor(np.argwhere(dense), dense[dense > 0], dense.shape), kinds


@pytest.mark.parametrize("scale", [1.0, 0.37e-9])
def test_each_kind_of_data_is_told_apart_at_any_scale(scale):
    def found(tensor):
        return diagnosed(tensor.with_values(scale * tensor.values))

    assert found(EVENTS) == Diagnosis()
    assert found(SCATTERED) == Diagnosis(is_scattered=True)
    assert found(with_outliers(EVENTS)) == Diagnosis(cap=scale)
    assert found(paired_labels()[0]) == Diagnosis(is_clumped=True)


def test_large_counts_that_the_components_explain_are_not_capped():
    tensor, _ = planted((100, 100, 100), 100_000, 2)
    assert tensor.sum() > 1.4 * tensor.nnz
    assert diagnosed(tensor) == Diagnosis()


def test_measurements_small_tensors_and_dense_tensors_are_left_alone():
    rng = np.random.default_rng(0)
    dense = sd.SparseTensor(np.argwhere(np.ones((20, 20, 20))), 1 + rng.poisson(0.3, 8000), (20, 20, 20))
    for tensor in (EVENTS.with_values(rng.lognormal(size=EVENTS.nnz)), with_outliers(EVENTS)[:15], dense):
        assert diagnosed(tensor) == Diagnosis()


@pytest.mark.parametrize(
    ("shape", "events", "law"),
    [
        ((2000, 300, 200), 30_000, "zipf"),
        ((100, 100, 100), 10_000, "flat"),
        ((5000, 5000, 40), 10_000, "zipf"),
        ((2000, 1000, 500), 10_000, "flat"),
    ],
)
def test_defaults_recover_planted_components_nearly_as_well_as_poisson_cp(shape, events, law):
    tensor, truth = planted(shape, events, 5, law=law)
    ours, theirs = (match_score(kind(5).fit(tensor).factors_, truth) for kind in (sd.SWIFT, sd.CPAPR))
    assert ours > max(theirs - 0.02, 0.75)


def test_the_cap_keeps_outliers_from_taking_components():
    noisy = with_outliers(EVENTS)
    model = sd.SWIFT(4).fit(noisy)
    assert model.cap_ == 1
    assert match_score(model.factors_, TRUTH) > match_score(sd.SWIFT(4, cap=None).fit(noisy).factors_, TRUTH)
    assert model.calibrated().weights.sum() == pytest.approx(noisy.sum())


@pytest.mark.parametrize("stored", [False, True])
def test_a_cap_is_the_same_as_lowering_the_values(stored, client, tmp_path):
    noisy = given = with_outliers(EVENTS)
    lowered = noisy.with_values(np.minimum(noisy.values, 3))
    if stored:
        sd.write_tensor(noisy, tmp_path / "X.zarr")
        given = sd.read(tmp_path / "X.zarr")
    options = {"rank": 4, "lam": 1, "max_iter": 3, "tol": 0}
    expected = sd.SWIFT(**options).fit(lowered)
    model = sd.SWIFT(cap=3, **options).fit(given, client=client if stored else None)
    assert model.objective_ == pytest.approx(expected.objective_, rel=1e-5)
    np.testing.assert_allclose(model.transform(noisy[:9]), expected.transform(lowered[:9]), atol=0.01)


@pytest.mark.parametrize("stated", [{"lam": 1.0}, {"costs": [None, "uniform", "uniform"]}])
def test_a_stated_problem_is_solved_as_it_is(stated):
    for tensor in (with_outliers(EVENTS), paired_labels()[0]):
        model = sd.SWIFT(4, max_iter=0, **stated).fit(tensor)
        assert (model.cap_, model.smoothing_) == (None, 0)


def test_lam_rises_for_scattered_counts_unless_they_are_noisy_or_it_is_given():
    def lam(tensor, **options):
        return sd.SWIFT(4, max_iter=0, **options).fit(tensor).lam_

    assert lam(SCATTERED) == (1, 100)
    assert lam(EVENTS) == lam(with_outliers(SCATTERED)) == (1, 10)
    assert lam(SCATTERED, lam=(1, 10)) == lam(SCATTERED, costs=[None, "auto", "auto"]) == (1, 10)


@pytest.fixture(scope="module")
def smoothed():
    return sd.SWIFT(4).fit(paired_labels()[0])


def test_smoothed_rows_name_the_profile_and_do_not_depend_on_the_batch(smoothed):
    tensor, kinds = paired_labels(100, seed=1)
    dense = np.concatenate([tensor.to_dense(), np.zeros((1, 60, 50))])
    rows = smoothed.transform(dense)
    assert smoothed.smoothing_ == 200
    assert (
        np.mean((TRUTH[1].T @ smoothed.factors_[1]).argmax(axis=0)[rows[:-1].argmax(axis=1)] == kinds) > 0.8
    )
    assert not rows[-1].any()
    np.testing.assert_allclose(np.vstack([smoothed.transform(one[None]) for one in dense[-4:]]), rows[-4:])


def test_the_prior_fades_as_a_sample_has_more_nonzeros(smoothed):
    row = np.array([4.0, 2.0, 1.0, 0.5])
    full = np.einsum("r,jr,kr->jk", 1000 * row, *smoothed.factors_[1:])[None]
    plain = sd.SWIFT(4, smoothing=0).fit(paired_labels()[0]).transform(full)
    np.testing.assert_allclose(smoothed.transform(full), plain, atol=0.04 * plain.sum())


def test_a_saved_model_smooths_a_store_on_a_cluster_alike(smoothed, client, tmp_path):
    tensor, _ = paired_labels(40, seed=2)
    smoothed.save(tmp_path / "model.zarr", samples=False)
    stored = sd.write_tensor(tensor, tmp_path / "X.zarr")
    rows = sd.load_model(tmp_path / "model.zarr").transform(stored, client=client)
    np.testing.assert_allclose(rows, smoothed.transform(tensor), rtol=1e-6, atol=1e-9)
