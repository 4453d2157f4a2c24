import numpy as np
import pandas as pd
import pytest

import swiftdask as sd
from swiftdask.tensor.exposure import Exposure
from tests import reference
from tests.fixtures import optima
from tests.fixtures.exposures import random_exposure
from tests.fixtures.toy_work import FinelyCut

LAM = (1, 10)


def shop(households=240, seed=0, aisles=6, products=20):
    """Purchases of three kinds of household, each from two aisles. Products are named aisle|number."""
    rng = np.random.default_rng(seed)
    who = np.repeat(np.arange(households), 8)
    aisle = 2 * (who % 3) + rng.integers(2, size=len(who))
    names = [f"{a}|{p}" for a, p in zip(aisle % aisles, rng.zipf(1.3, len(who)) % products, strict=True)]
    return pd.DataFrame({"household": who, "product": names, "week": rng.integers(4, size=len(who))})


def read(events):
    return sd.read(events, modes=list(events))


def pooled(**options):
    return sd.SWIFT(
        3, **{"costs": {"product": sd.costs.Hierarchy(separator="|")}, "resolution": 12} | options
    )


@pytest.fixture(scope="module")
def model():
    return pooled().fit(read(shop()))


@pytest.mark.parametrize("kind", [None, "spans", "labels", "cells"])
@pytest.mark.parametrize("pooled_modes", [(1,), (1, 2)])
def test_a_fit_is_an_optimum_of_the_dense_objective_on_pools(kind, pooled_modes):
    rng, shape = np.random.default_rng(0), (4, 7, 5)
    exposure, weights = random_exposure(kind, shape, rng) if kind else (None, np.ones(shape))
    data = reference.random_problem(shape, density=0.7)[0] * (weights > 0)
    costs = [None, *(sd.costs.Features(rng.normal(size=(size, 3)), shaped=False) for size in shape[1:])]
    options = {"rho": 3, "lam": LAM, "tol": 1e-6, "max_iter": 1000}
    model = sd.SWIFT(2, costs=costs, resolution={1: 3, 2: 3 if 2 in pooled_modes else None}, **options)
    model.fit(sd.read(data).with_exposure(exposure))

    rates, width = reference.reconstruct(model.factors_, model.weights_), LAM[0] + 1 / 3
    prices = weights
    for mode in (1, 2):  # The prior takes a pool's cell for observed if any of its labels' is.
        shares = (
            model.factors_[mode][:, 0]
            * np.eye(shape[mode])[model.pools(mode)].T[: model.pools(mode).nunique()]
        )
        prices = np.moveaxis(np.tensordot(prices, shares / shares.sum(1, keepdims=True), (mode, 1)), -1, mode)
    prices = optima.charged(prices)[:, model.pools(1)][:, :, model.pools(2)]
    objective, ratios = 2 * LAM[0] * (rates * (prices - weights)).sum(), 0
    for mode in (1, 2):
        members = np.eye(shape[mode])[model.pools(mode)][:, : model.pools(mode).nunique()]
        assert (members.shape[1] <= 3) == (mode in pooled_modes)
        kernel = members.T @ np.exp(-model.costs_[mode].to_dense() / width) / members.sum(0)[:, None]
        by_pool = np.moveaxis(np.tensordot(rates * weights, members, (mode, 0)), -1, mode)
        loss, deltas = optima.transport(data, by_pool, mode, -width * np.log(kernel), 3, LAM, 1)
        objective += loss
        ratios += weights * np.take(deltas / np.maximum(by_pool, 1e-300), model.pools(mode), mode) / 2
    assert model.objective_ == pytest.approx(objective, rel=1e-5)
    for mode in range(3):
        assert optima.imbalance(model, ratios, prices, mode, model.pools(mode).to_numpy()) < 5e-3


def test_every_label_keeps_a_row_which_is_its_share_of_its_pools(model):
    events = shop()
    pools, factor, counts = model.pools("product"), model.factor("product"), events["product"].value_counts()
    assert pools.nunique() == 12
    assert list(factor.index) == list(pools.index) == sorted(counts.index, key=list(pools.index).index)
    shares = (counts / counts.groupby(pools).transform("sum")).reindex(pools.index)
    np.testing.assert_allclose(factor, factor.groupby(pools).transform("sum").mul(shares, axis=0), rtol=1e-6)
    assert pools.groupby(pools).agg(lambda own: own.index.str[0].nunique()).max() == 1
    assert model.pools("week").tolist() == [0, 1, 2, 3]


def test_under_an_exposure_a_pool_is_divided_by_rates():
    counts = pd.DataFrame(
        {"s": np.repeat(np.arange(30), 4), "code": ["a|1", "a|2", "b|1", "b|2"] * 30, "n": 6.0}
    )
    tensor = sd.read(counts, modes=["s", "code"], value="n")
    tensor = tensor.with_exposure(Exposure.of(tensor.shape, [1], [[0]], weights=3, fill=1))
    model = sd.SWIFT(1, costs={"code": sd.costs.Hierarchy(separator="|")}, resolution=2).fit(tensor)
    factor = model.factor("code")[0]
    assert factor["a|2"] / factor["a|1"] == pytest.approx(3, rel=1e-3)


@pytest.mark.parametrize(
    "options",
    [
        {"resolution": None},
        {"resolution": 120},
        {"resolution": {"week": 2}},
        {"costs": "auto"},
        {"costs": {"product": sd.costs.Neighbours(sd.costs.Hierarchy(separator="|"))}},
        {"method": "paper", "max_iter": 1, "tol": 0},
    ],
)
def test_short_modes_and_other_costs_and_methods_have_no_pools(options):
    assert pooled(**options).fit(read(shop(60))).pools("product").is_unique


def test_a_fixed_mode_has_no_pools_and_a_given_start_is_summed(model):
    tensor, start = read(shop()), (model.weights_, model.factors_)
    assert pooled(init=start, fixed_modes=["product"]).fit(tensor).pools("product").is_unique
    assert pooled(init=start, max_iter=0).fit(tensor).objective_ == pytest.approx(model.objective_, rel=1e-5)


@pytest.mark.parametrize("resolution", [0, 2.5, "many", True, {"product": -1}, {"shelf": 4}])
def test_a_wrong_resolution_is_refused(resolution):
    with pytest.raises(ValueError, match=r"resolution|no mode 'shelf'"):
        pooled(resolution=resolution).fit(read(shop(9)))


def test_transform_finds_the_fitted_rows_and_prices_unseen_labels(model, tmp_path):
    model.save(tmp_path, samples=False)
    loaded = sd.load_model(tmp_path)
    pd.testing.assert_series_equal(loaded.pools("product"), model.pools("product"))
    fitted = model.factor("household") * model.weights_
    np.testing.assert_allclose(loaded.transform(read(shop())), fitted, atol=0.02 * fitted.sum(axis=1).mean())
    new = pd.DataFrame({"household": [0, 1, 2, 2], "product": ["1|new", "3|new", "5|new", "?"], "week": 0})
    with pytest.warns(sd.UnseenLabelsWarning) as caught:
        rows = loaded.transform(read(new))
    assert caught[0].filename == __file__
    assert rows.idxmax(axis=1).tolist() == fitted[:3].idxmax(axis=1).tolist()


def test_an_update_keeps_the_pools_and_gives_a_new_label_its_nearest(model):
    more = pd.DataFrame({"household": 999, "product": ["4|new"] * 200, "week": 0})
    before = model.pools("product")
    after = pooled().fit(read(shop())).update(read(pd.concat([shop(), more]))).pools("product")
    assert after[before.index].groupby(before).nunique().max() == 1
    assert after.nunique() == before.nunique()
    assert set(after[after == after["4|new"]].index.str[0]) == {"4"}


def test_an_update_gives_a_new_branch_pools_of_its_own():
    events = shop(products=60)
    model = pooled(resolution=40).fit(read(events[events["product"] < "4"])).update(read(events))
    assert model.pools("product").equals(pooled(resolution=40).fit(read(events)).pools("product"))


@pytest.mark.parametrize("resolution", [6, 24])
def test_an_update_follows_a_changed_resolution(resolution):
    model = pooled().fit(read(shop())).set_params(resolution=resolution).update(read(shop()))
    assert model.pools("product").nunique() == resolution


def test_another_models_pools_can_be_given(model):
    other = pooled(resolution={"product": model.pools("product")}).fit(read(shop(seed=1)))
    pairs = pd.concat([model.pools("product"), other.pools("product")], axis=1, keys=["a", "b"]).dropna()
    assert pairs.groupby("a")["b"].nunique().max() == 1


def test_a_resumed_fit_takes_its_pools_from_the_checkpoint(tmp_path, monkeypatch):
    tensor = read(shop())
    whole = pooled(max_iter=5, tol=0).fit(tensor)
    pooled(max_iter=2, tol=0).fit(tensor, checkpoint=tmp_path)
    monkeypatch.setattr("swiftdask.estimators.swift.choose_groups", None)
    resumed = pooled(max_iter=5, tol=0).fit(tensor, checkpoint=tmp_path, resume=True)
    assert resumed.objective_ == pytest.approx(whole.objective_, rel=1e-4)


def test_rows_that_stay_on_the_workers_give_the_same_model(client, tmp_path, few_samples_are_partitioned):
    tensor = read(shop())
    costs = {"product": sd.costs.Hierarchy(separator="|"), "week": "line"}
    local = pooled(costs=costs, max_iter=3, tol=0).fit(tensor)
    cut = FinelyCut(tensor.coords, tensor.values, tensor.shape, modes=tensor.modes, labels=tensor.labels)
    remote = pooled(costs=costs, max_iter=3, tol=0).fit(cut, client=client, output=tmp_path)
    assert remote.objective_ == pytest.approx(local.objective_, rel=1e-3)
    assert sd.factor_match_score(remote.factors_[1:], local.factors_[1:]) > 0.99


def test_patterns_that_the_tree_cuts_across_are_still_told_apart():
    rng = np.random.default_rng(0)
    truth = [rng.dirichlet(np.full(size, 0.2), 6).T for size in (400, 900)]
    tree = rng.integers(40, size=900)
    cost = sd.costs.Hierarchy(np.column_stack([tree // 8, tree]))
    model = sd.SWIFT(6, costs={1: cost}, resolution=200).fit(rng.poisson(15_000 * truth[0] @ truth[1].T))
    assert sd.factor_match_score(model.calibrated().factors, truth) > 0.9
