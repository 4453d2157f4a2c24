import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import swiftdask as sd
from swiftdask.cp.calibration import fit_totals, sizes
from swiftdask.cp.marginals import label_totals
from swiftdask.cp.model import CPModel
from swiftdask.runners.partitioned import Partitioned
from swiftdask.runners.threads import ThreadRunner
from tests.fixtures import toy_work
from tests.fixtures.clinic import planted_factors
from tests.fixtures.exposures import KINDS, random_exposure
from tests.reference import reconstruct

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")


def everywhere(model):
    return model.reconstruct(np.argwhere(np.ones(model.shape_))).reshape(model.shape_)


def marginals(array):
    return [
        np.moveaxis(array, mode, 0).reshape(size, -1).sum(axis=1) for mode, size in enumerate(array.shape)
    ]


@pytest.mark.parametrize("estimator", [sd.SWIFT(3), sd.SWIFT(3, lam=1), sd.CPNMU(3), sd.GCP(3)], ids=repr)
def test_a_reconstruction_has_the_totals_of_the_data(clinic, estimator):
    model = estimator.set_params(max_iter=20, n_jobs=1).fit(clinic)
    for recorded, found, true in zip(
        model.totals_, marginals(everywhere(model)), marginals(clinic.to_dense()), strict=True
    ):
        assert_allclose(recorded, true)
        assert_allclose(found, true, rtol=1e-3)


@pytest.mark.parametrize("unit", [1, 1e6])
def test_a_reconstruction_is_near_the_planted_means_where_the_relaxed_model_is_not(unit):
    rng = np.random.default_rng(0)
    means = reconstruct(planted_factors((30, 12, 10), 3, rng), [2e5, 5e4, 1e4])
    model = sd.SWIFT(3, lam=1, n_jobs=1).fit(unit * rng.poisson(means))

    def error(values):
        return np.abs(values / unit - means).sum() / means.sum()

    assert error(everywhere(model)) < 0.08
    assert error(reconstruct(model.factors_, model.weights_)) > 0.2
    assert_allclose(model.calibrated().weights / unit, [2e5, 5e4, 1e4], rtol=0.1)


def test_a_signed_model_is_reconstructed_as_it_is(clinic):
    model = sd.CPALS(4, max_iter=20).fit(clinic)
    assert min(factor.min() for factor in model.factors_) < 0
    assert_allclose(everywhere(model), reconstruct(model.factors_, model.weights_), atol=1e-9)
    assert model.calibrated().weights.sum() == pytest.approx(clinic.sum())


def test_labels_find_the_cells_that_positions_do(clinic_model):
    table = pd.DataFrame(
        {
            "week": ["2024-01-15", "2024-01-01"],
            "note": 0,
            "drug": "drug b",
            "patient": ["secret-07", "secret-03"],
        },
        index=["x", "y"],
    )
    found = clinic_model.reconstruct(table)
    assert found.index.tolist() == ["x", "y"]
    assert_allclose(found, clinic_model.reconstruct([[7, 1, 2], [3, 1, 0]]))


def test_modes_left_out_are_summed_over_even_without_the_samples(clinic_model, clinic_model_without_samples):
    expected = everywhere(clinic_model).sum(axis=0)[:, 4]
    at = {"drug": clinic_model.labels_["drug"], "week": clinic_model.labels_["week"][4]}
    assert_allclose(clinic_model.reconstruct(at), expected)
    assert_allclose(clinic_model_without_samples.reconstruct(at), expected, rtol=1e-3)


def test_a_model_without_its_samples_keeps_their_counts_and_no_total_of_theirs(
    clinic_model, clinic_model_without_samples
):
    bare = clinic_model_without_samples
    assert len(bare.totals_[0]) == 0
    assert_allclose(bare.calibrated().weights, clinic_model.calibrated().weights, rtol=1e-4)
    for at in [[0, 0, 0]], {"patient": "secret-01"}:
        with pytest.raises(ValueError, match="saved without its samples"):
            bare.reconstruct(at)


@pytest.mark.parametrize(
    ("at", "message"),
    [
        ({"drug": "aspirin"}, "no drug 'aspirin'"),
        ({"drug": [None]}, "no drug"),
        ({"drgu": "drug a"}, "no mode 'drgu'"),
        (pd.DataFrame({"other": [1]}), "needs a column"),
        ([[0, 14, 0]], "out of range"),
        ([[0, -1, 0]], "out of range"),
        ([("secret-01", "drug a", "2024-01-01")], "DataFrame"),
    ],
)
def test_cells_that_do_not_exist_are_refused(clinic_model, at, message):
    with pytest.raises(ValueError, match=message):
        clinic_model.reconstruct(at)


@pytest.mark.parametrize("kind", KINDS)
def test_rates_times_the_exposure_have_the_totals_of_the_data(kind):
    rng, shape = np.random.default_rng(0), (12, 7, 6)
    exposure, dense = random_exposure(kind, shape, rng)
    data = rng.poisson(5 * dense).astype(float)
    model = CPModel.from_factors([rng.random((size, 3)) for size in shape])
    rates = fit_totals(model, marginals(data), exposure)[0]
    filled = reconstruct(rates.factors, rates.weights)
    for found, true in zip(marginals(dense * filled), marginals(data), strict=True):
        assert_allclose(found, true, rtol=1e-3)
    assert_allclose(sizes(rates, exposure), np.einsum("ijk,ir,jr,kr->r", dense, *rates.weighted_factors()))
    assert filled[dense == 0].mean() == pytest.approx(5, rel=0.15)


@pytest.mark.usefixtures("few_samples_are_partitioned")
@pytest.mark.parametrize("kind", [None, "spans", "labels"])
def test_partitioned_rows_are_calibrated_where_they_are(kind):
    tensor, rng = toy_work.counts(), np.random.default_rng(0)
    exposure = None
    if kind:
        exposure, dense = random_exposure(kind, tensor.shape, rng)
        tensor = toy_work.FinelyCut(tensor.coords, dense[tuple(tensor.coords.T)], tensor.shape)
    weights, factors = CPModel.from_factors([rng.random((size, 3)) for size in tensor.shape])
    with ThreadRunner(1) as runner:
        expected = fit_totals(CPModel(weights, factors), label_totals(tensor, runner), exposure)[0]
        model = CPModel(weights, [runner.partition(tensor, factors[0]), *factors[1:]])
        found = fit_totals(model, label_totals(tensor, runner, partitioned=True), exposure)[0]
        assert isinstance(found.factors[0], Partitioned)
        assert_allclose(sizes(found, exposure), sizes(expected, exposure))
        for ours, theirs in zip(found.factors, expected.factors, strict=True):
            assert_allclose(np.asarray(ours), theirs)
