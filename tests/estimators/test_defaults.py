"""Defaults leave the data alone, and follow one rule whatever the values and the spelling."""

import logging

import numpy as np
import pytest
from sklearn.base import clone

import swiftdask as sd
from benchmarks.planted import planted
from tests.fixtures.clumps import EVENTS, TRUTH, paired_labels
from tests.reference import match_score

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

_rng = np.random.default_rng(0)
NOISY = sd.SparseTensor(
    np.vstack([EVENTS.coords, _rng.integers(EVENTS.shape, size=(600, 3))]),
    np.append(EVENTS.values, _rng.integers(1, 30, 600)),
    EVENTS.shape,
)
NONNEGATIVE = [sd.SWIFT, sd.CPAPR, sd.CPNMU, sd.GCP, sd.SimilarityCP, sd.SupervisedCP]


@pytest.mark.parametrize("tensor", [EVENTS, NOISY, paired_labels()[0]], ids=["events", "outliers", "clumps"])
def test_every_kind_of_data_gets_the_same_choices(tensor):
    model = sd.SWIFT(4, max_iter=0).fit(tensor)
    assert (model.cap_, model.removed_mass_, model.smoothing_, model.lam_) == (None, 0, 0, (1, 100))


def test_rounding_in_one_cell_changes_nothing():
    values = NOISY.values.copy()
    values[np.argmax(values == 1)] = 1 - 1e-16
    first, second = (sd.SWIFT(4, max_iter=10).fit(X) for X in (NOISY, NOISY.with_values(values)))
    assert first.objective_ == pytest.approx(second.objective_, rel=1e-5)


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ({}, {"costs": [None, "auto", "auto"], "lam": (1, 100), "rho": {}}),
        ({"costs": {1: "cosine", "mode2": "cosine"}}, {"costs": [None, "cosine", "cosine"]}),
        ({"rho": 5}, {"rho": {1: 5, "mode2": 5.0}}),
    ],
)
def test_the_spelling_of_a_parameter_changes_nothing(first, second):
    tensor, _ = paired_labels(100)
    rows = [sd.SWIFT(4, max_iter=3, **given).fit_transform(tensor) for given in (first, second)]
    np.testing.assert_array_equal(*rows)


def test_transform_gives_the_fitted_samples_their_fitted_rows():
    tensor, _ = paired_labels()
    model = sd.SWIFT(4, tol=1e-6).fit(tensor)
    fitted = model.factors_[0] * model.weights_
    assert np.abs(model.transform(tensor) - fitted).sum() < 0.02 * fitted.sum()


@pytest.mark.parametrize(
    ("shape", "events", "law"),
    [
        ((2000, 300, 200), 30_000, "zipf"),
        ((100, 100, 100), 10_000, "flat"),
        ((5000, 5000, 40), 10_000, "zipf"),
        ((50, 50, 40), 1000, "flat"),
        ((500, 200, 100), 10_000, "dirichlet"),
    ],
)
def test_defaults_recover_planted_components_as_well_as_poisson_cp(shape, events, law):
    tensor, truth = planted(shape, events, 5, law=law)
    ours, theirs = (match_score(kind(5).fit(tensor).factors_, truth) for kind in (sd.SWIFT, sd.CPAPR))
    assert ours > max(theirs - 0.03, 0.75)


def test_a_cap_keeps_outliers_from_taking_components_and_says_what_it_removed(caplog):
    with caplog.at_level(logging.INFO, "swiftdask"):
        model = sd.SWIFT(4, cap=1).fit(NOISY)
    removed = NOISY.sum() - NOISY.nnz
    assert model.removed_mass_ == pytest.approx(removed)
    assert f"{removed:,.0f}, {removed / NOISY.sum():.1%} of the data" in caplog.text
    assert match_score(model.factors_, TRUTH) > match_score(sd.SWIFT(4).fit(NOISY).factors_, TRUTH)
    assert model.calibrated().weights.sum() == pytest.approx(NOISY.sum())


@pytest.mark.parametrize("estimator", NONNEGATIVE)
def test_a_cap_is_the_same_as_lowering_the_values(estimator):
    lowered, y = NOISY.with_values(np.minimum(NOISY.values, 3)), np.arange(100) % 2
    expected, model = estimator(4, max_iter=2).fit(lowered, y), estimator(4, max_iter=2, cap=3).fit(NOISY, y)
    assert model.objective_ == pytest.approx(expected.objective_, rel=1e-5)
    np.testing.assert_allclose(model.transform(NOISY[:9]), expected.transform(lowered[:9]), atol=0.01)


def test_a_store_is_capped_on_a_cluster(client, tmp_path):
    model = sd.SWIFT(4, cap=3, max_iter=3)
    stored = clone(model).fit(sd.write_tensor(NOISY, tmp_path / "X.zarr"), client=client)
    assert stored.objective_ == pytest.approx(model.fit(NOISY).objective_, rel=1e-5)
    assert stored.removed_mass_ == pytest.approx(model.removed_mass_)


@pytest.mark.parametrize("name", ["cap", "smoothing"])
def test_a_cap_and_a_smoothing_must_be_numbers(name):
    with pytest.raises(ValueError, match=f"'{name}' parameter .* must be a float"):
        sd.SWIFT(**{name: "auto"}).fit(EVENTS)


@pytest.mark.parametrize(
    ("estimator", "changes"),
    [
        (sd.SWIFT, {"rho": 1, "lam": 0.1, "costs": "uniform", "method": "paper"}),
        (sd.GCP, {"loss": "gamma"}),
        (sd.CPAPR, {}),
    ],
)
def test_set_params_after_a_fit_does_not_change_the_model(estimator, changes):
    model = estimator(3, max_iter=2).fit(NOISY)
    before = model.transform(NOISY[:9]), model.score(NOISY)
    model.set_params(rank=7, cap=1, smoothing=50, random_state=1, **changes)
    np.testing.assert_equal((model.transform(NOISY[:9]), model.score(NOISY)), before)
