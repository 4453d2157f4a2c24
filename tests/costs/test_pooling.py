import numpy as np
import pandas as pd
import pytest

import swiftdask as sd
from swiftdask.costs.pooled import pooled_cost
from swiftdask.costs.pooling import group_labels, with_new_labels
from swiftdask.costs.resolve import resolve_costs
from swiftdask.runners.threads import ThreadRunner


def built(recipe, labels):
    tensor = sd.read(pd.DataFrame([np.ones(len(labels))], columns=labels).to_numpy())
    tensor = sd.SparseTensor(tensor.coords, tensor.values, tensor.shape, labels={"mode1": labels})
    with ThreadRunner(1) as runner:
        return resolve_costs([None, recipe], tensor, runner)[1]


def partition(groups, labels):
    return sorted("".join(own) for _, own in pd.Series(list(labels)).groupby(np.asarray(groups)))


LETTERS = list("abcdefgh")
TREE = pd.DataFrame({"top": list("LLLLLRRR"), "low": list("11122333")}, LETTERS)
MASSES = np.array([50.0, 1, 1, 4, 4, 9, 1, 1])


@pytest.mark.parametrize(
    ("most", "pools"),
    [
        (1, ["abcdefgh"]),
        (3, ["abc", "de", "fgh"]),
        (4, ["a", "bc", "de", "fgh"]),
        (5, ["a", "bc", "de", "f", "gh"]),
    ],
)
def test_a_trees_heaviest_nodes_are_split_first(most, pools):
    cost = built(sd.costs.Hierarchy(TREE), LETTERS)
    assert partition(group_labels(cost, MASSES, most, 1.2), LETTERS) == pools


def test_labels_with_one_set_share_a_pool_unless_they_are_heavy_and_a_light_set_joins_the_nearest():
    sets = pd.Series(["x", "x", "x", "y|z", "y|z", "y|z", "y|z", "z|w"], LETTERS)
    masses = np.array([50.0, 2, 2, 3, 3, 3, 3, 1])
    groups = group_labels(built(sd.costs.Sets(sets), LETTERS), masses, 4, 1.2)
    assert ["bc" in partition(groups, LETTERS), groups[7] == groups[3], (groups == groups[0]).sum()] == [
        1,
        1,
        1,
    ]


def test_places_are_pooled_within_their_towns_even_if_most_are_never_candidates():
    rng = np.random.default_rng(0)
    towns = rng.integers(6, size=5000)
    points = 100 * rng.normal(size=(6, 2))[towns] + rng.normal(size=(5000, 2))
    cost = built(sd.costs.Features(points, "euclidean"), range(5000))
    groups = group_labels(cost, rng.exponential(size=5000), 40, 1.3)
    assert 30 < len(set(groups)) <= 40
    assert pd.Series(towns)[groups >= 0].groupby(groups[groups >= 0]).nunique().max() == 1
    assert (groups < 0).mean() < 0.05


def test_names_that_resemble_no_medoid_do_not_join_a_heavy_one():
    names = ["warfarin", "warfarin sodium", "insulin", "insulin lispro", "qqq", "zzz", "kkk"]
    groups = group_labels(built("names", names), np.array([1e6, 1, 1e6, 1, 1e-6, 1e-6, 1e-6]), 3, 1.7)
    assert pd.factorize(groups)[0].tolist() == [0, 0, 1, 1, 2, 2, 2]


def test_a_pools_kernel_is_the_mean_of_its_members():
    points = np.random.default_rng(0).normal(size=(9, 4))
    cost, of = built(sd.costs.Features(points), range(9)), np.array([0, 1, 0, 2, 1, 0, 0, 2, 3], np.int32)
    kernel = pd.DataFrame(np.exp(-cost.to_dense() / 2.5)).groupby(of).mean()
    np.testing.assert_allclose(pooled_cost(cost, of, 2, 2).to_dense(), -2.5 * np.log(kernel), atol=1e-6)


def test_a_large_pool_is_represented_by_a_bounded_number_of_members():
    cost = built(sd.costs.Features(np.random.default_rng(0).normal(size=(400, 4))), range(400))
    of = np.r_[np.arange(4), np.full(396, 4)].astype(np.int32)
    assert np.diff(pooled_cost(cost, of, 1, 1).offsets).tolist() == [1, 1, 1, 1, 36]


@pytest.mark.parametrize("recipe", [sd.costs.Hierarchy(TREE), sd.costs.Sets(TREE)], ids=["tree", "sets"])
def test_a_label_stays_free_in_its_pool_and_the_structure_gives_the_matrix(recipe):
    cost, of = built(recipe, LETTERS), np.array([0, 1, 1, 2, 2, 3, 4, 4], np.int32)
    pooled = pooled_cost(cost, of, 1, 5)
    firsts = np.array([0, 1, 3, 5, 6])
    expected = cost.to_dense()[np.ix_(firsts, firsts[of])]
    np.testing.assert_allclose(pooled.to_dense(), expected)
    groups = pooled.structure
    moves = groups.columns(groups.of_data)[:, groups.of_model].T
    np.testing.assert_allclose(np.where(np.arange(5)[:, None] == groups.homes, 0, moves), expected)


def test_a_new_label_joins_its_light_siblings_and_not_a_heavy_one():
    groups = with_new_labels(
        np.array([0, 1, -1, 2, 2, 3, 3, -1]), built(sd.costs.Hierarchy(TREE), LETTERS), 1.2
    )
    assert groups[7] == 3
    four = built(sd.costs.Hierarchy(TREE.assign(low=list("11112333"))), LETTERS)
    assert with_new_labels(np.array([0, 1, 1, -1, 2, 3, 3, 3]), four, 1.2)[3] == 1
