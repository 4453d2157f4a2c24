import numpy as np
import pandas as pd
import pytest
from sklearn.metrics.pairwise import cosine_distances

from swiftdask.costs import Hierarchy, Sets

GENRES = cosine_distances([[1, 1, 0], [1, 0, 0], [0, 1, 1], [0, 0, 0]])
TREE = np.array([[0, 1, 2, 3], [1, 0, 2, 3], [2, 2, 0, 3], [3, 3, 3, 0]]) / 3


@pytest.mark.parametrize(
    "recipe",
    [
        Sets(["a|b", "a|a", "c | b", ""]),
        Sets(pd.Series({"4": None, "3": "b;c", "2": "a", "1": "a;b;", "9": "z"}), separator=";"),
        Sets(pd.DataFrame({"item": [1, 1, 2, 3, 3, 4], "tag": ["a", "b", "a", "b", "c", None]})),
        Sets(pd.Series({1: {"a", "b"}, 2: ["a"], 3: ("b", "c"), 4: []})),
        Sets(pd.DataFrame({"one": ["x", "x", "y", ""], "other": ["x", "", "x", ""]}, [1, 2, 3, 4])),
    ],
)
def test_sets_in_any_layout(cost_for, recipe):
    np.testing.assert_allclose(cost_for(recipe, [1, 2, 3, 4]).to_dense(), GENRES)


@pytest.mark.parametrize(
    ("recipe", "labels"),
    [
        (Hierarchy(), ["I50", "I51", "I10", "J50"]),
        (Hierarchy(prefixes=(1, 3)), ["I50.1", "I50.22", "I10.1", "J50.1"]),
        (Hierarchy(separator="|"), ["a|x|1", "a|x|2", "a|y|1", "b|x|1"]),
        (Hierarchy(pd.DataFrame({"top": list("baaa"), "mid": list("xyxx")}, list("srqp"))), list("pqrs")),
    ],
)
def test_a_hierarchy_counts_the_levels_that_differ(cost_for, recipe, labels):
    np.testing.assert_allclose(cost_for(recipe, labels).to_dense(), TREE, atol=1e-12)


def test_a_code_is_near_its_own_parent(cost_for):
    cost = cost_for(Hierarchy(prefixes=(1, 3)), ["I50", "I50.1", "I10"]).to_dense()
    np.testing.assert_allclose(cost[0], [0, 1 - 2 / np.sqrt(6), 1 / 2])


@pytest.mark.parametrize(
    ("recipe", "message"),
    [(Hierarchy(separator="/"), "no two of the labels"), (Sets(pd.Series({"b|x": "t"})), "lack 2 of")],
)
def test_bad_sets_are_named(cost_for, recipe, message):
    with pytest.raises(ValueError, match=message):
        cost_for(recipe, ["a|x", "a|y"])


def test_each_column_is_a_level_of_its_own(cost_for):
    table = pd.DataFrame({"kind": ["tea", "tea", "jam"], "maker": ["1", "2", "2"]}, list("abc"))
    kind, maker = cost_for(Sets(table), list("abc")).knowledge.categories()
    assert (kind.title, list(kind.names), maker.title) == ("kind", ["tea", "jam"], "maker")
    assert maker.members.toarray().tolist() == [[1, 0], [0, 1], [0, 1]]
