import numpy as np
import pandas as pd
import pytest

import swiftdask as sd
from swiftdask.analysis.selection import recommend
from tests.fixtures.clinic import planted_counts
from tests.fixtures.exposures import random_exposure

SERIAL = sd.SWIFT(n_jobs=1)


def kinds_of_data():
    sparse, rng = planted_counts((100, 20, 15), 4, 5000), np.random.default_rng(1)
    dense = planted_counts((30, 14, 10), 4, 500_000)
    return {
        "sparse counts": sparse,
        "binary": sparse > 0,
        "real": sparse * rng.lognormal(5, 1, sparse.shape),
        "dense counts": dense,
        "overdispersed": dense * rng.gamma(4, size=dense.shape),
        "matrix": planted_counts((200, 40), 4, 20_000),
    }


@pytest.mark.parametrize("kind", kinds_of_data())
def test_a_planted_rank_is_recovered(kind):
    found = sd.select(kinds_of_data()[kind], [8, 3, 4, 5], estimator=SERIAL)
    table = found.table.set_index("rank")
    assert found.best_params == {"rank": 4}
    assert found.estimator.rank == 4
    assert table.loc[8, "gain"] < table.loc[4, "gain"]
    assert table.loc[8, "stability"] < table.loc[4, "stability"] < 1


def test_noise_gets_the_smallest_rank():
    found = sd.select(np.random.default_rng(0).poisson(0.2, (60, 15, 15)), [1, 2, 4], estimator=SERIAL)
    assert found.best_params == {"rank": 1}
    assert "overall shares" in found.recommendation


@pytest.mark.filterwarnings("ignore::swiftdask.costs.CostWarning")
def test_a_sharp_rho_predicts_planted_counts_better_than_a_blurring_one(clinic):
    moving = sd.SWIFT(3, costs=[None, "cosine", "cosine"], n_jobs=1)
    found = sd.select(clinic, np.array([3]), rhos=[0.3, 30], lams=[(1, 10)], estimator=moving, restarts=2)
    assert found.best_params == {"rank": 3, "rho": 30, "lam": (1, 10)}
    assert len(found.plot().axes[1].lines) == 3
    assert "rho 30" in repr(found)


def test_a_warning_is_given_once_for_the_whole_sweep(clinic):
    stuck = sd.SWIFT(costs={"drug": 1e4 * (1 - np.eye(14)), "week": "line"}, max_iter=1)
    with pytest.warns(sd.costs.CostWarning, match="no mass moves") as caught:
        sd.select(clinic, [1, 2], estimator=stuck)
    assert len(caught) == 1


def test_threads_a_store_and_a_cluster_give_one_table(clinic, clinic_store, client):
    expected = sd.select(clinic, [2, 3], estimator=sd.CPAPR(n_jobs=2), restarts=2).table
    found = sd.select(clinic_store, [2, 3], estimator=sd.CPAPR(), restarts=2, client=client).table
    pd.testing.assert_frame_equal(found, expected, rtol=1e-4)


def test_swift_is_selected_from_a_store(clinic_store):
    assert sd.select(clinic_store, [2, 3, 6], estimator=SERIAL, restarts=2).best_params == {"rank": 3}


@pytest.mark.parametrize(
    ("gains", "stabilities", "chosen", "reason"),
    [
        ([1, 2, 2.01], [0.9, 0.9, 0.9], 1, "smallest stable"),
        ([1, 2, 3], [0.9, 0.9, 0.5], 1, "change between restarts"),
        ([1, 2, 3], [0.9, 0.9, 0.9], 2, "try larger"),
        ([1, 2, 3], [0.6, 0.5, 0.4], 0, "No setting is stable"),
    ],
)
def test_the_recommendation_says_why(gains, stabilities, chosen, reason):
    grid = [{"rank": rank} for rank in (2, 4, 8)]
    number, words = recommend(grid, np.add.outer(gains, [0, 0.1]), np.array(stabilities))
    assert number == chosen
    assert reason in words


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"ranks": []}, "one or more"),
        ({"ranks": 5}, "a list"),
        ({"ranks": [2, 0]}, "rank"),
        ({"ranks": [2], "rhos": [10, -1]}, "rho must be"),
        ({"ranks": [2], "strengths": [0]}, "not all zero"),
        ({"ranks": [2], "strengths": [1], "estimator": sd.CPAPR()}, "moves no mass"),
        ({"ranks": [2], "strengths": {"drug": [1]}, "estimator": sd.SWIFT(costs={"drug": None})}, "no cost"),
        ({"ranks": [2], "restarts": 1}, "at least 2"),
        ({"ranks": [2], "lams": [1], "estimator": sd.CPAPR()}, "CPAPR has no lam"),
        ({"ranks": [2], "estimator": sd.SWIFT(init=[np.eye(2)])}, "starts of their own"),
    ],
)
def test_a_bad_sweep_is_refused(clinic, options, message):
    with pytest.raises(ValueError, match=message):
        sd.select(clinic, **options)


def test_outcomes_reach_a_supervised_estimator():
    counts, y = planted_counts((30, 8, 6), 2, 2000), np.arange(30) % 2
    gains = [
        sd.select(counts, [2], y=y, estimator=sd.SupervisedCP(omega=omega, max_iter=5, n_jobs=1)).table[
            "gain"
        ][0]
        for omega in (0, 1e4)
    ]
    assert gains[0] > gains[1]


def test_one_unstable_component_rules_a_rank_out(clinic):
    table = sd.select(clinic, [3, 4], estimator=sd.CPAPR(n_jobs=1)).table.set_index("rank")
    assert table.loc[4, "weakest"] < 0.7 < table.loc[4, "stability"]
    assert table.loc[3, "recommended"]


@pytest.mark.parametrize("is_shuffled", [False, True])
def test_the_worth_of_a_cost_is_its_gain_over_none(is_shuffled):
    rng = np.random.default_rng(0)
    kinds = np.arange(400) // 100  # Each word is too rare to show its kind, but its features do.
    counts = rng.poisson(0.04 * (np.arange(200)[:, None] % 4 == kinds))
    features = np.eye(4)[rng.permutation(kinds) if is_shuffled else kinds] + rng.normal(0, 0.1, (400, 4))
    estimator = sd.SWIFT(costs={1: sd.costs.Features(features)}, n_jobs=1)
    found = sd.select(counts, [4], strengths=[1], estimator=estimator)
    assert found.table["strength"].tolist() == [0, 1]
    assert f"worth {np.diff(found.table['gain'])[0]:+.3f}" in found.recommendation
    assert ("cost helps" in found.recommendation) != is_shuffled
    assert sd.SWIFT(**found.best_params).fit(counts).costs_[1].size == 400


def test_each_mode_can_have_its_own_strengths(clinic):
    found = sd.select(clinic, [3], strengths={"drug": [1], 2: [0.5]}, estimator=SERIAL, restarts=2)
    assert found.table[["drug strength", "week strength"]].to_numpy().tolist() == [
        [0, 0],
        [0, 0.5],
        [1, 0],
        [1, 0.5],
    ]
    assert "The week cost" in found.recommendation
    assert len(found.plot().axes[1].lines) == 5


def test_a_rank_is_selected_under_an_exposure():
    exposure, dense = random_exposure("spans", (150, 20, 12), np.random.default_rng(0))
    counts = planted_counts(dense.shape, 3, 20_000) * dense
    X = sd.SparseTensor(np.argwhere(counts), counts[counts > 0], counts.shape, exposure=exposure)
    assert sd.select(X, [2, 3, 5], estimator=sd.CPAPR(n_jobs=1)).best_params == {"rank": 3}
    assert sd.bootstrap(sd.CPAPR(3, n_jobs=1).fit(X), X, 3).stability.min() > 0.95
