import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import swiftdask as sd
from swiftdask.analysis import transfers as module
from swiftdask.tensor.conversion import as_tensor
from swiftdask.tensor.exposure import Exposure
from tests import reference
from tests.fixtures.clinic import labelled
from tests.fixtures.exposures import random_exposure

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")


def dense_transfers(model, X, mode, component, exposure=1):
    """Add up every fibre's plan, with its columns scaled to the data."""
    factors = [model.transform(X), *model.factors_[1:]]
    data = as_tensor(X).to_dense()
    whole = reference.reconstruct(factors)
    part = whole if component is None else reference.reconstruct([f[:, [component]] for f in factors])
    cost = model.costs_[mode].to_dense()
    moved = np.zeros(cost.shape)
    arrays = np.maximum(whole * exposure, 1e-30), part / whole, data
    for a, own, b in zip(*(reference.fibres(array, mode) for array in arrays), strict=True):
        if b.any():
            plan = reference.optimal_plan(a, b, cost, model.rho, model.lam_)
            moved += own[:, None] * plan * b / np.where(b > 0, plan.sum(axis=0), 1)
    return moved


@pytest.mark.parametrize("component", [None, 1])
@pytest.mark.parametrize(("rho", "is_graph"), [(5, False), (5, True), (1000, False)])
def test_transfers_are_those_of_the_dense_plans(monkeypatch, rho, is_graph, component):
    monkeypatch.setattr(module, "_MOVES_AT_ONCE", 40)
    data, costs, _ = reference.random_problem((5, 6, 3))
    cost = sd.costs.Neighbours(costs[1], k=3) if is_graph else costs[1]
    model = sd.SWIFT(2, rho=rho, costs=[None, cost, costs[2]], max_iter=2, n_jobs=1).fit(data)
    expected = dense_transfers(model, data, 1, component)
    moves = sd.transfers(model, data, 1, component=component)

    found = np.diag(np.diag(expected))
    found[moves["source"], moves["target"]] = moves["mass"]
    assert len(moves) > 3
    assert_allclose(found, expected, atol=2e-3)
    assert_allclose(moves["share"], moves["mass"] / expected.sum(axis=0)[moves["target"]], rtol=1e-3)
    assert_allclose(moves["cost"], costs[1][moves["source"], moves["target"]])
    assert moves["mass"].is_monotonic_decreasing


@pytest.mark.parametrize("kind", ["labels", "table"])
def test_transfers_follow_the_exposure(kind):
    data, costs, _ = reference.random_problem((5, 6, 3))
    exposure, dense = random_exposure(kind, data.shape, np.random.default_rng(1))
    X = as_tensor(data * dense).with_exposure(exposure)
    model = sd.SWIFT(2, rho=5, costs=[None, *costs[1:]], max_iter=2, n_jobs=1).fit(X)
    moves, expected = sd.transfers(model, X, 1), dense_transfers(model, X, 1, None, dense)
    assert len(moves) > 3
    assert_allclose(moves["mass"], expected[moves["source"], moves["target"]], atol=2e-3)


def pooled_plans(model, array, name, rows, rho, exposure=1):
    """Add up the plans of some fibres from the pools of a mode or a part, under their mean kernels."""
    pools, factor = model.pools(name).to_numpy(), model.factor(name).to_numpy()
    members = np.eye(pools.max() + 1)[pools]
    width = model.lam_[0] + 1 / rho
    kernel = np.exp(-model.fitted_.named_modes[name].cost.to_dense() / width)
    cost = -width * np.log(members.T @ kernel / members.sum(axis=0)[:, None])
    moved = np.zeros(cost.shape)
    for a, b in zip(np.maximum(rows @ factor.T * exposure @ members, 1e-30), array, strict=True):
        if b.any():
            plan = reference.optimal_plan(a, b, cost, rho, model.lam_)
            moved += plan * b / np.where(b > 0, plan.sum(axis=0), 1)
    return moved * (1 - members.T)


@pytest.mark.parametrize("is_stacked", [False, True])
@pytest.mark.parametrize("resolution", [4, None])
@pytest.mark.parametrize("is_masked", [False, True])
def test_mass_leaves_the_pools_of_a_mode_or_a_part(is_stacked, resolution, is_masked):
    rng = np.random.default_rng(0)
    seen = np.where(is_masked, rng.random((8, 10)) < 0.8, True)
    counts, stays, drugs = rng.poisson(2, (8, 10)) * seen, np.arange(8), 100 + np.arange(10)
    X = labelled(counts, stay=stays, drug=drugs)
    if is_masked:
        X = X.with_exposure(Exposure.of(X.shape, (0, 1), np.argwhere(seen).T))
    if is_stacked:
        X = sd.stack({"ward": labelled(rng.poisson(2, (8, 3)), stay=stays, ward=list("abc")), "drug": X})
    costs, rho = {"drug": sd.costs.Features(rng.normal(size=(10, 2)))}, {"drug": 4}
    model = sd.SWIFT(2, costs=costs, rho=rho, resolution=resolution, max_iter=2, n_jobs=1).fit(X)
    expected = pooled_plans(model, counts, "drug", model.transform(X).to_numpy(), 4, seen)

    moves, found = sd.transfers(model, X, "drug"), np.zeros(expected.shape)
    pools = model.pools("drug")
    found[pools[moves["source"]], moves["target"] - 100] = moves["mass"]
    assert found.sum() > 0.1
    assert_allclose(found, expected, atol=3e-3)
    if resolution:
        assert moves["pool"].tolist() == pools[moves["source"]].tolist()
        assert set(moves["source"]) <= set(pd.Series(counts.sum(axis=0), drugs).groupby(pools).idxmax())


def test_a_substituted_label_is_the_largest_transfer_of_its_sample():
    drugs = ["aspirin", "heparin", "insulin", "warfarin"]
    array = np.zeros((12, 4))
    array[:, [0, 1]] = 10
    array[0] = [10, 0, 0, 10]
    tensor = labelled(array, patient=list("abcdefghijkl"), drug=drugs)
    cost = pd.DataFrame(1 - np.eye(4), drugs, drugs)
    cost.loc["heparin", "warfarin"] = cost.loc["warfarin", "heparin"] = 0.1
    model = sd.SWIFT(1, costs={"drug": cost}).fit(tensor[1:])
    largest = sd.transfers(model, tensor, "drug", sample="a").iloc[0]
    assert (largest["source"], largest["target"]) == ("heparin", "warfarin")
    assert largest["mass"] == pytest.approx(10, rel=0.05)


def test_one_sample_of_a_store_needs_no_samples_in_the_model(
    clinic, clinic_store, clinic_model, clinic_model_without_samples
):
    found = sd.transfers(clinic_model_without_samples, clinic_store, "week", sample="secret-05")
    assert len(found) > 20
    pd.testing.assert_frame_equal(found, sd.transfers(clinic_model, clinic[5], "week"))


def test_samples_may_come_in_any_order(clinic, clinic_model):
    ours, theirs = (sd.transfers(clinic_model, X, "drug") for X in (clinic, clinic[::-1]))
    pd.testing.assert_frame_equal(ours.head(20), theirs.head(20), rtol=1e-3)


def test_a_sample_without_data_has_no_transfers(clinic, clinic_model):
    assert sd.transfers(clinic_model, np.zeros((1, *clinic.shape[1:])), "drug").empty


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"mode": "patient"}, "drug.*week"),
        ({"mode": "drug", "component": 3}, "from 0 to 2"),
        ({"mode": "drug", "sample": "nobody"}, "no patient 'nobody'"),
    ],
)
def test_bad_arguments_are_refused(clinic, clinic_model, options, message):
    with pytest.raises(ValueError, match=message):
        sd.transfers(clinic_model, clinic, **options)


def test_entries_count_up_to_the_cap():
    data, costs, _ = reference.random_problem((5, 6, 3))
    model = sd.SWIFT(2, costs=[None, *costs[1:]], cap=2, max_iter=2, n_jobs=1).fit(data)
    moves = sd.transfers(model, data, 1)
    assert_allclose(moves["mass"] / moves["share"], np.minimum(data, 2).sum(axis=(0, 2))[moves["target"]])


def test_the_identity_is_named_as_the_reason_that_nothing_moves(clinic):
    model = sd.SWIFT(2, costs={"drug": "identity"}, max_iter=1).fit(clinic)
    with pytest.raises(ValueError, match="its cost is the identity"):
        sd.transfers(model, clinic, "drug")


def test_a_baseline_moves_nothing(clinic):
    with pytest.raises(ValueError, match="Only SWIFT"):
        sd.transfers(sd.CPAPR(2, max_iter=1).fit(clinic), clinic, "drug")
