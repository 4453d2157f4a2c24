import logging
import re
import tracemalloc

import numpy as np
import pandas as pd
import pytest

import swiftdask as sd
from swiftdask.estimators import plan

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")


def scattered(shape, entries):
    coords = np.random.default_rng(0).integers(shape, size=(entries, len(shape)))
    return sd.SparseTensor(coords, np.ones(entries), shape, modes=["sample", "code", "day"][: len(shape)])


@pytest.fixture
def two_gigabytes(monkeypatch):
    monkeypatch.setattr(plan, "driver_limit", lambda: 2 * 10**9)


@pytest.mark.parametrize(
    ("shape", "entries", "settings"),
    [
        ((100_000, 20, 20), 20_000, {"rank": 16}),
        ((50, 1500, 20), 20_000, {"rank": 4}),
        ((1000, 200, 20), 20_000, {"rank": 4, "method": "paper", "sinkhorn_steps": 1}),
    ],
)
def test_the_planned_memory_is_about_what_a_fit_allocates(shape, entries, settings):
    tensor, costs = scattered(shape, entries), {1: "cosine", 2: "uniform"}
    model = sd.SWIFT(costs=costs, init="random", max_iter=3, n_jobs=1, **settings)
    model.fit(scattered((5, 5, 5), 20))  # Imports and compilation are counted under "Python".
    planned = sum(nbytes for use, nbytes in model.plan(tensor).driver_bytes.items() if use != "Python")
    tracemalloc.start()
    try:
        model.fit(tensor)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert 0.6 * planned < peak < 1.25 * planned


def test_a_fit_logs_its_plan_before_its_costs(caplog):
    with caplog.at_level(logging.INFO, "swiftdask"):
        sd.SWIFT(2, max_iter=0).fit(scattered((9, 8), 30))
    assert 0 < caplog.text.index("s an iteration") < caplog.text.index("Cost of")


@pytest.mark.usefixtures("two_gigabytes")
def test_a_refusal_allocates_nothing_and_names_the_highest_rank_that_fits():
    tensor, model = scattered((5_000_000, 30, 30), 100), sd.SWIFT(64)
    tracemalloc.start()
    try:
        with pytest.raises(plan.TooLargeError, match="is for the factors") as refusal:
            model.fit(tensor)
        assert tracemalloc.get_traced_memory()[1] < 10**6
    finally:
        tracemalloc.stop()
    assert not hasattr(model, "costs_")
    rank = int(re.search(r"rank=(\d+)", str(refusal.value))[1])
    assert sd.SWIFT(rank).plan(tensor).refusal is None
    assert sd.SWIFT(rank + 1).plan(tensor).refusal


@pytest.mark.usefixtures("two_gigabytes")
def test_a_refusal_names_only_the_settings_that_would_be_enough():
    tensor = scattered((3000, 4000, 30), 100_000)
    refusal = sd.SWIFT(4, method="paper").plan(tensor).refusal
    assert "is for the Δ blocks" in refusal
    assert "method='newton'" in refusal
    assert "rank=" not in refusal

    huge = np.broadcast_to(1.0, (30_000, 30_000))
    refusal = sd.SWIFT(4, costs={"code": huge}).plan(scattered((12, 30_000, 30_000), 100)).refusal
    assert "costs.Neighbours as the cost of 'code'" in refusal
    assert "'day'" not in refusal


def test_a_wrong_cost_is_reported_as_wrong_and_not_as_too_large():
    tensor = scattered((12, 1_000_000), 100)
    with pytest.raises(ValueError, match=r"the matrix has shape \(1000000, 2\)"):
        sd.SWIFT(2, costs={"code": np.zeros((1_000_000, 2))}).fit(tensor)


def test_workers_are_held_to_their_own_limit(client, monkeypatch):
    monkeypatch.setattr(plan, "driver_limit", lambda: 10**12)
    tensor, huge = scattered((12, 15_000), 100), np.broadcast_to(1.0, (15_000, 15_000))
    assert sd.SWIFT(2).plan(tensor, client=client).worker_bytes
    assert sd.SWIFT(2, costs={"code": huge}).plan(tensor).refusal is None
    with pytest.raises(plan.TooLargeError, match=r"each worker would need 3\.1 GB.*limit of 4 GB"):
        sd.SWIFT(2, costs={"code": huge}).fit(tensor, client=client)


def planned_bytes(model, tensor, use):
    return model.plan(tensor).driver_bytes[use]


@pytest.mark.usefixtures("two_gigabytes")
def test_the_table_of_a_pooled_mode_has_four_bytes_for_each_pool_and_label():
    tensor, costs = scattered((12, 600_000), 100), {"code": sd.costs.Features(np.ones((600_000, 1)))}
    assert planned_bytes(sd.SWIFT(2, costs=costs, resolution=100), tensor, "the kernels") == 4 * 100 * 600_000
    assert "resolution={'code': 512}" in sd.SWIFT(2, costs=costs).plan(tensor).refusal
    assert sd.SWIFT(2, costs=costs, resolution={"code": 512}).plan(tensor).refusal is None


def test_many_distinct_sets_need_a_table_and_a_hierarchy_does_not():
    tensor = scattered((12, 5000), 100)
    sets = sd.costs.Sets(pd.Series([f"a{code % 71}|b{code // 71}" for code in range(5000)]))
    tree = sd.costs.Hierarchy(pd.DataFrame({"kind": np.arange(5000) // 71}))
    of_sets, of_tree = (
        planned_bytes(sd.SWIFT(2, costs={"code": cost}, resolution=None), tensor, "the kernels")
        for cost in (sets, tree)
    )
    assert (of_sets, of_tree) == (4 * 5000**2, pytest.approx(0, abs=10**6))


def test_parts_are_planned_as_the_sum_of_their_tensors():
    parts = {"code": scattered((3000, 900), 30_000), "drug": scattered((3000, 2000), 6000)}
    model = sd.SWIFT(8, costs={1: "cosine"}, n_jobs=1)
    whole, alone = model.plan(sd.stack(parts)), [model.plan(part) for part in parts.values()]
    assert whole.seconds == pytest.approx(sum(each.seconds for each in alone), rel=0.25)
    assert whole.driver_bytes["the kernels"] == 12 * (900**2 + 2000**2)
