"""The prior towards which `transform` draws rows, and the encoder that gives it."""

import numpy as np
import pytest
from scipy.linalg import orthogonal_procrustes
from sklearn.decomposition import PCA
from sklearn.preprocessing import normalize

import swiftdask as sd
from swiftdask.runners.threads import ThreadRunner
from swiftdask.solver import sketch
from swiftdask.solver.smoothing import encoded_rows
from tests.fixtures.clumps import TRUTH, paired_labels

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")


def encoded(model, tensor):
    with ThreadRunner(1) as runner:
        return encoded_rows(model.encoder_, tensor, runner)


@pytest.fixture(scope="module")
def smoothed():
    return sd.SWIFT(4, smoothing=200).fit(paired_labels()[0])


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


@pytest.mark.parametrize("estimator", [sd.CPAPR, sd.CPNMU, sd.GCP, sd.SimilarityCP])
def test_a_baselines_rows_are_drawn_towards_the_prior(estimator):
    tensor, _ = paired_labels(60)
    model, plain = (estimator(4, smoothing=strength, max_iter=10).fit(tensor) for strength in (200, 0))
    prior = normalize(encoded(model, tensor), "l1")
    near, far = (np.abs(normalize(m.transform(tensor), "l1") - prior).mean() for m in (model, plain))
    assert near < far / 4
    np.testing.assert_array_equal(model.factors_[1], plain.factors_[1])


def test_members_of_small_groups_are_not_given_to_a_large_one():
    tensor, kinds = paired_labels(1500, chances=[0.7, 0.15, 0.1, 0.05])
    model = sd.SWIFT(4, smoothing=200, init=[np.eye(4)[kinds] + 0.01, *TRUTH[1:]]).fit(tensor)
    profiles = (TRUTH[1].T @ model.factors_[1]).argmax(axis=0)
    is_right = profiles[model.transform(tensor).argmax(axis=1)] == kinds
    assert min(is_right[kinds == kind].mean() for kind in range(4)) > 0.85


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


def test_the_encoder_is_a_principal_component_analysis_turned_to_face_the_fit():
    rng = np.random.default_rng(0)
    dense = rng.poisson(0.2, (80, 7, 5)).astype(float)
    tensor = sd.SparseTensor(np.argwhere(dense), dense[dense > 0], dense.shape)
    model = sd.SWIFT(3, smoothing=1).fit(tensor)

    def weighed(totals):
        counts = (totals > 0).sum(axis=1, keepdims=True)
        rows = normalize(totals**0.4 * ((totals > 0).mean(axis=0) + 0.05) ** -0.7)
        return rows * np.sqrt(counts / (counts + np.median(counts)))

    features = np.hstack([weighed(dense.sum(axis=2)), weighed(dense.sum(axis=1))])
    points = PCA(3).fit_transform(features)
    points *= points.std(axis=0) ** 0.5
    roots = np.sqrt(normalize(model.factors_[0] * model.weights_, "l1"))
    centred = roots - roots.mean(axis=0)
    turned = points @ orthogonal_procrustes(points, centred)[0]
    expected = roots.mean(axis=0) + turned * centred.std() / turned.std()
    expected -= min(np.quantile(expected, 0.05), 0)
    np.testing.assert_allclose(encoded(model, tensor), np.maximum(expected, 0) ** 2, atol=1e-9)


def test_smoothed_shares_do_not_depend_on_the_unit(smoothed):
    tensor, _ = paired_labels()
    tiny = tensor.with_values(1e-30 * tensor.values)
    np.testing.assert_allclose(
        encoded(sd.SWIFT(4, smoothing=200).fit(tiny), tiny), encoded(smoothed, tensor), atol=1e-3
    )


def test_an_encoder_from_a_sketch_names_the_profile(monkeypatch):
    monkeypatch.setattr(sketch, "_TOPIC_NONZEROS", (5000, 5000))
    monkeypatch.setattr(sketch, "_MIN_SLICES", 100)
    tensor, kinds = paired_labels(1000)
    model = sd.SWIFT(4, smoothing=200).fit(tensor)
    profiles = (TRUTH[1].T @ model.factors_[1]).argmax(axis=0)
    assert np.mean(profiles[encoded(model, tensor).argmax(axis=1)] == kinds) > 0.8


@pytest.mark.parametrize(
    ("dense", "rank"),
    [
        (np.ones((1, 3, 2)), 2),
        (np.ones((6, 3, 2)), 3),
        (np.ones((4, 1)), 1),
        (np.eye(3), 8),
        (np.pad(np.eye(2), (0, 2)), 2),
    ],
    ids=["one sample", "equal samples", "one label", "more components than labels", "unused indices"],
)
def test_degenerate_data_keeps_each_samples_mass(dense, rank):
    rows, plain = (sd.SWIFT(rank, smoothing=strength).fit_transform(dense) for strength in (50, 0))
    assert (rows >= 0).all()
    np.testing.assert_allclose(rows.sum(axis=1), plain.sum(axis=1), rtol=0.5)


def test_a_sample_of_labels_that_the_encoder_never_saw_gets_no_prior():
    dense = np.pad(paired_labels()[0].to_dense(), [(0, 0), (0, 1), (0, 1)])
    stranger = sd.SparseTensor([[0, 60, 50]], [1.0], (1, 61, 51))
    assert not encoded(sd.SWIFT(4, smoothing=200).fit(dense), stranger).any()


def test_a_sketch_that_misses_every_sample_leaves_rows_unsmoothed(monkeypatch):
    monkeypatch.setattr(sketch, "_TOPIC_NONZEROS", (1e-9, 1e-9))
    monkeypatch.setattr(sketch, "_MIN_SLICES", 1e-9)
    tensor, _ = paired_labels(20)
    rows, plain = (sd.SWIFT(4, smoothing=strength).fit_transform(tensor) for strength in (50, 0))
    np.testing.assert_allclose(rows, plain)


def test_an_interrupted_fit_has_an_encoder_and_a_plain_refit_has_none():
    def interrupt(progress):
        if progress.iteration == 2:
            raise KeyboardInterrupt

    tensor, _ = paired_labels()
    model = sd.SWIFT(4, smoothing=200)
    with pytest.raises(KeyboardInterrupt):
        model.fit(tensor, observers=[interrupt])
    expected = sd.SWIFT(4, smoothing=200, max_iter=2).fit(tensor)
    np.testing.assert_allclose(encoded(model, tensor), encoded(expected, tensor), atol=1e-9)
    assert model.set_params(smoothing=0).fit(tensor).encoder_ is None
