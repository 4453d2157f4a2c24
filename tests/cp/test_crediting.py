"""Loadings are the data credited to each component."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import swiftdask as sd
from swiftdask.cp import crediting
from swiftdask.cp.calibration import fit_totals
from swiftdask.cp.marginals import label_totals
from swiftdask.cp.model import CPModel
from swiftdask.runners.partitioned import Partitioned
from swiftdask.runners.threads import ThreadRunner
from swiftdask.tensor.exposure import Exposure
from tests.fixtures.toy_work import FinelyCut, counts, random_factors

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

PLACES = sd.costs.Features(np.random.default_rng(0).normal(size=(20, 3)))


@pytest.mark.parametrize("is_exposed", [False, True])
def test_the_loadings_follow_the_dense_formula(is_exposed, monkeypatch):
    rng, shape = np.random.default_rng(0), (12, 6, 5)
    seen = rng.choice([0.5, 1, 2], shape[1:]) if is_exposed else np.ones(shape[1:])
    data = rng.poisson(seen * rng.gamma(0.5, 3, shape)).astype(float)
    exposure = Exposure.of(shape, (1, 2), np.nonzero(seen), weights=seen.ravel()) if is_exposed else None
    tensor = sd.SparseTensor(np.argwhere(data), data[data > 0], shape, exposure=exposure)
    model = CPModel.from_factors(random_factors(shape))
    monkeypatch.setattr(crediting, "_TOLERANCE", 0)
    with ThreadRunner(1) as runner:
        totals = label_totals(tensor, runner)
        found = crediting.credited(model, tensor, totals, [1], runner).factors[1]

    weights, (samples, rates, last) = fit_totals(model, totals, exposure)[0]
    observed, total, k = seen @ last, totals[1][:, None], 3 * data[data > 0].mean()
    rates = rates * weights
    shares = rates * observed / (rates * observed).sum(axis=1, keepdims=True)
    for _ in range(10):
        terms = np.einsum("ir,jr,kr->ijkr", samples, rates, last)
        credited = np.einsum("ijk,ijkr->jr", data / terms.sum(axis=3), terms)
        rates = total * (credited + k * shares) / (total + k) / observed
    assert_allclose(found, rates / rates.sum(axis=0), rtol=0.01 if is_exposed else 1e-4)


@pytest.mark.parametrize("cap", [None, 2])
def test_a_component_lists_its_own_label_before_a_more_common_neighbour(cap):
    kinds = [("type 1", "insulin", 20), ("type 2", "metformin", 200), ("asthma", "salbutamol", 60)]
    rows = [(f"{a} {n}", code) for a, b, size in kinds for n in range(size) for code in (a, a, a, b)]
    tensor = sd.read(pd.DataFrame(rows, columns=["patient", "code"]), modes=["patient", "code"])
    cost = pd.DataFrame(6 - 6 * np.eye(6), tensor.labels["code"], tensor.labels["code"])
    cost.loc["type 1", "type 2"] = cost.loc["type 2", "type 1"] = 0.05
    model = sd.SWIFT(3, costs={"code": cost}, rho=2, cap=cap).fit(tensor)
    raw, shown = model.factor("code")[2], model.factor("code", raw=False)[2]
    assert raw["type 2"] > 0.3 * raw["type 1"]
    assert_allclose(shown[["type 1", "insulin", "type 2"]], [0.75, 0.25, 0], atol=0.04)
    expected = model.reconstruct({"patient": "type 1 0", "code": ["type 1", "type 2"]})
    assert_allclose(expected, [3, 0], atol=0.3)


@pytest.mark.parametrize("where", ["threads", "cluster"])
def test_rows_in_a_store_are_credited_and_read_where_they_are(
    where, few_samples_are_partitioned, request, monkeypatch, tmp_path
):
    plain = counts()
    is_seen = np.random.default_rng(0).random((300, 15)) < 0.7
    is_seen[7] = False
    kept = is_seen[plain.coords[:, 0], plain.coords[:, 2]]
    exposure = Exposure.of(plain.shape, (0, 2), np.nonzero(is_seen))
    tensor = FinelyCut(plain.coords[kept], plain.values[kept], plain.shape, exposure=exposure)
    options = {"costs": {1: PLACES}, "max_iter": 1, "tol": 0, "init": random_factors(plain.shape)}
    whole = sd.SWIFT(3, **options).fit(
        sd.SparseTensor(tensor.coords, tensor.values, tensor.shape, exposure=exposure)
    )

    monkeypatch.delattr(Partitioned, "__array__")
    client = request.getfixturevalue("client") if where == "cluster" else None
    sd.SWIFT(3, **options).fit(sd.write_tensor(tensor, tmp_path / "X"), client=client, output=tmp_path / "m")
    loaded = sd.load_model(tmp_path / "m")
    for found, expected in zip(loaded.calibrated().factors, whole.calibrated().factors, strict=True):
        assert_allclose(found, expected, rtol=0.01, atol=1e-5)
        assert_allclose(found.sum(axis=0), 1)
    weights, factors = loaded.calibrated()
    means = np.einsum("r,ir,jr,kr,ik->ijk", weights, *factors, is_seen)
    assert_allclose(means.sum(axis=(1, 2)), tensor.to_dense().sum(axis=(1, 2)), atol=1e-9)
    assert_allclose(means.sum(axis=(0, 2)), tensor.to_dense().sum(axis=(0, 2)), rtol=1e-3)
