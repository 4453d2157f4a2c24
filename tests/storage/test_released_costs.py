"""Costs of formats 1 to 3 keep their rules. The expected values are release 0.3.0's."""

import numpy as np
import pandas as pd
import pytest

import swiftdask as sd
from swiftdask.costs import Haversine, Hierarchy, Scaled
from swiftdask.estimators.released.costs import as_released
from swiftdask.estimators.storing import CLASSES
from swiftdask.io.stores.encoding import decode, encode
from swiftdask.tensor.conversion import as_tensor


def test_names_ignore_digits_and_are_still_bridged(cost_for):
    labels = ["CD4", "CD8", "ZOFRAN", "ondansetron", "Ondansetron (Zofran)"]
    cost = cost_for(as_released("names"), labels, shaped=True)
    loaded = decode(encode(cost, "cost", classes=CLASSES), classes=CLASSES)
    matrix = loaded.knowledge.extended(pd.Index(["CD3", "zofran odt"]))[0].to_dense()
    np.testing.assert_allclose(matrix[[0, 1, 2, 3], [1, 5, 3, 6]], [0, 0, 0.7657386, 1.9623019], atol=1e-6)


def test_a_cycle_of_weekdays_closes_after_its_last(cost_for):
    matrix = cost_for(as_released(Scaled("cycle", 2)), ["Mon", "Tue", "Wed", "Thu", "Fri"]).to_dense()
    assert matrix[0, 4] == pytest.approx(matrix[0, 1])


def test_columns_of_unknown_names_are_latitude_first_and_zero_zero_is_a_place(cost_for):
    recipe = as_released(Haversine(pd.DataFrame({"X": [0, 10], "Y": [0, 20]})))
    assert cost_for(recipe, 2).knowledge.places.tolist() == [[0, 0], [10, 20]]


def test_a_gap_in_a_hierarchy_moves_the_deeper_levels_up(cost_for):
    recipe = as_released(Hierarchy(pd.DataFrame([["a", "b"], [None, "a"], ["c", "d"]])))
    assert cost_for(recipe, 3).knowledge.categories()[0].members.sum(axis=0).tolist() == [2, 1]


@pytest.mark.parametrize("costs", ["auto", {}, [None, "auto"]])
def test_the_automatic_cost_keeps_every_move(resolve, costs):
    tensor = as_tensor(np.array([[1, 1, 0], [0, 0, 1], [0, 0, 1], [0, 0, 1.0]]))
    of_samples, cost = resolve(as_released(costs, tensor.modes), tensor)
    assert of_samples is None
    np.testing.assert_allclose(cost.to_dense()[0], [0, 2.5, 10])


def test_a_stored_recipe_has_the_rule_under_which_it_was_stored():
    earlier = decode({"type": "Cycle", "positions": None, "period": None, "scale": None}, classes=CLASSES)
    assert isinstance(earlier, sd.costs.Cycle)
    assert encode(earlier, "cost", classes=CLASSES)["type"] == "Cycle"
    assert encode(sd.costs.Cycle(), "cost", classes=CLASSES)["type"] == "Cycle/4"
