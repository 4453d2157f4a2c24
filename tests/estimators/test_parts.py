import numpy as np
import pandas as pd
import pytest

import swiftdask as sd
from swiftdask.tensor.exposure import Exposure
from tests import reference
from tests.fixtures import optima
from tests.fixtures.exposures import KINDS, random_exposure

LAM, RHOS, SIZES = (1, 10), {"first": 2.0, "second": 15.0}, {"first": 4, "second": 5}


@pytest.mark.parametrize("further", [(), (3,)], ids=["order 2", "order 3"])
@pytest.mark.parametrize("is_exposed", [False, True])
@pytest.mark.parametrize("on_cluster", [False, True])
def test_a_fit_is_an_optimum_of_the_dense_objective(further, is_exposed, on_cluster, request):
    rng, tensors, arrays, weights = np.random.default_rng(0), {}, {}, {}
    for (name, size), kind in zip(SIZES.items(), KINDS, strict=False):
        shape = 6, size, *further
        exposure, weights[name] = random_exposure(kind, shape, rng) if is_exposed else (None, np.ones(shape))
        arrays[name] = reference.random_problem(shape, seed=size, density=0.6)[0] * (weights[name] > 0)
        tensors[name] = sd.read(arrays[name]).with_exposure(exposure)
    costs = {name: 2 * rng.random((size, size)) * (1 - np.eye(size)) for name, size in SIZES.items()}
    client = request.getfixturevalue("client") if on_cluster else None
    model = sd.SWIFT(2, costs=costs, rho=RHOS, lam=LAM, tol=1e-5)
    model.fit(sd.stack(tensors), client=client)

    assert model.rho_ == RHOS
    rates = np.split(reference.reconstruct(model.factors_, model.weights_), [SIZES["first"]], axis=1)
    objective, ratios = 0, []
    for name, own in zip(SIZES, rates, strict=True):
        terms = costs[name], RHOS[name], LAM, model.entropy_unit_
        loss, deltas = optima.transport(arrays[name], own * weights[name], 1, *terms)
        objective += loss + LAM[0] * (own * (optima.charged(weights[name]) - weights[name])).sum()
        ratios.append(deltas / own)
    assert model.objective_ == pytest.approx(objective, rel=1e-5)
    prices = np.concatenate([optima.charged(each) for each in weights.values()], axis=1)
    for mode in range(2 + len(further)):
        assert optima.imbalance(model, np.concatenate(ratios, axis=1), prices, mode) < 5e-3


def tables(stays=90, seed=0):
    """Three kinds of stay, each with its own chapter of codes, its own drug, and its own wards."""
    rng, stay = np.random.default_rng(seed), np.repeat(np.arange(stays), 5)
    kind, month = stay % 3, rng.integers(3, size=len(stay))
    drugs = np.array(["furosemide", "salbutamol", "metformin"])[kind]
    columns = {
        "code": [f"{'IJE'[k]}|{n}" for k, n in zip(kind, rng.integers(12, size=len(stay)), strict=True)],
        "drug": np.char.add(drugs, rng.choice(["", " tablet", " injection", " oral"], len(stay))),
        "ward": 2 * kind + rng.integers(2, size=len(stay)),
    }
    return {name: pd.DataFrame({"stay": stay, name: own, "month": month}) for name, own in columns.items()}


def stacked(parts, further=()):
    return sd.stack({name: sd.read(table, modes=["stay", name, *further]) for name, table in parts.items()})


COSTS = {"code": sd.costs.Hierarchy(separator="|"), "drug": "names", "ward": None}


@pytest.fixture(scope="module", params=[(), ("month",)], ids=["order 2", "order 3"])
def model(request):
    return sd.SWIFT(3, costs=COSTS, resolution={"code": 6, "drug": 4}).fit(stacked(tables(), request.param))


def test_each_part_has_its_own_pools_and_rho(model):
    assert [model.pools(name).nunique() <= most for name, most in [("code", 6), ("drug", 4)]] == [True, True]
    assert model.pools("ward").to_dict() == {ward: ward for ward in range(6)}
    assert (model.rho_["code"], model.rho_["drug"]) == (5, 1.5)


def test_new_data_may_lack_a_part_and_hold_labels_that_are_priced_or_unknown(model):
    kinds = model.factor("stay")[:3].idxmax(axis=1).tolist()
    new = {
        "code": pd.DataFrame({"stay": [0, 0], "code": ["I|new", "?"], "month": 0}),
        "drug": pd.DataFrame({"stay": [1, 2, 2], "drug": ["SALBUTAMOL 5", "Metformin XR", "qq"], "month": 1}),
    }
    for parts in (new, new | {"ward": pd.DataFrame({"stay": [0, 1], "ward": [1.0, 99.0], "month": 0})}):
        tensor = sd.read(parts, like=model)
        with pytest.warns(sd.UnseenLabelsWarning):
            assert model.transform(tensor).idxmax(axis=1).tolist() == kinds
        with pytest.warns(sd.UnseenLabelsWarning):
            assert 0.2 < model.coverage(tensor)[2] <= 0.5


def test_a_part_that_is_left_out_is_unobserved_and_not_zero(model):
    parts = tables(seed=1)
    whole = model.transform(sd.read(parts, like=model)).sum(axis=1)
    without = model.transform(sd.read({"code": parts["code"], "ward": parts["ward"]}, like=model)).sum(axis=1)
    assert (without / whole).median() == pytest.approx(1, abs=0.1)


@pytest.mark.parametrize("estimator", [sd.SWIFT, sd.CPAPR])
def test_a_component_of_a_lacking_part_gets_no_loading_from_its_stray_remainder(estimator):
    # The last component is nearly all prizes, and the rest of it is the first post alone.
    rows = 1000 * np.eye(3)[np.arange(30) % 3]
    posts, prizes = np.array([[0.5, 0, 0.01], [0.5, 0, 0], [0, 1, 0]]), np.array([[0, 0, 0.99]])
    parts = {"post": sd.read(rows @ posts.T), "prize": sd.read(rows @ prizes.T)}
    options = {"costs": {"post": sd.costs.Identity(), "prize": None}} if estimator is sd.SWIFT else {}
    model = estimator(3, init=[rows + 1e-6, np.vstack([posts, prizes]) + 1e-9], **options).fit(
        sd.stack(parts)
    )
    row = np.asarray(model.transform(sd.stack({"post": sd.read(np.array([[20.0, 0, 0]]))})))[0]
    assert row.argmax() == model.factors_[1][1].argmax()
    assert row.sum() < 2 * 20


def test_parts_whose_exposures_have_different_units_do_not_shrink_each_others_components():
    rates, days = np.array([[30.0, 10], [5, 20], [10, 10]]), Exposure.of((3, 1), (0,), [range(3)], 1, 365.0)
    tensor = sd.stack(
        {"daily": sd.read(365 * rates[:, :1]).with_exposure(days), "plain": sd.read(rates[:, 1:])}
    )
    model = sd.CPAPR(2, init=[rates, np.eye(2) + 1e-12]).fit(tensor)
    np.testing.assert_allclose(np.sort(model.transform(tensor)), np.sort(rates), rtol=0.01)


def test_rows_for_a_parts_labels(model):
    rows = model.transform(sd.read(tables(), like=model), mode="ward")
    assert rows.idxmax(axis=1).to_dict() == model.factor("ward").idxmax(axis=1).to_dict()


def test_a_part_can_be_fixed_beside_one_with_pools():
    tensor = stacked(tables())
    first = sd.SWIFT(3, costs=COSTS, resolution=6, max_iter=0, init="random").fit(tensor)
    second = sd.SWIFT(3, costs=COSTS, resolution=6, init=first.factors_, fixed_modes=["drug"]).fit(tensor)
    before, after = (each.factor("drug") / each.factor("drug").sum() for each in (first, second))
    np.testing.assert_allclose(np.sort(after), np.sort(before), rtol=1e-3)
    assert (second.pools("drug").is_unique, second.pools("code").nunique()) == (True, 6)
