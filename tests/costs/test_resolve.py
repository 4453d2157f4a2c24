import logging
import warnings

import numpy as np
import pytest

import swiftdask as sd
from swiftdask.costs.resolve import NAMED
from swiftdask.tensor.conversion import as_tensor

MOVES = 1 - np.eye(2)


def test_modes_left_out_are_automatic_and_each_is_logged(resolve, straddling, caplog):
    with caplog.at_level(logging.INFO, "swiftdask.costs"):
        resolve({"mode2": None, -1: 1 - np.eye(4)}, straddling)
    assert caplog.messages == [
        "Cost of mode0: none",
        "Cost of mode1: cosine distance between presence vectors",
        "Cost of mode2: none",
        "Cost of mode3: given matrix",
    ]


def test_resolved_costs_can_be_given_again(resolve, straddling):
    costs = resolve("auto", straddling)
    assert resolve(costs, straddling) == costs
    with pytest.raises(ValueError, match="has size 4, but the mode has size 30"):
        resolve(costs[::-1], straddling)


@pytest.mark.parametrize("name", ["auto", *NAMED])
def test_every_name_copes_with_a_mode_of_one_index(resolve, name):
    cost = resolve({1: name}, as_tensor(np.ones((3, 1))), rho=10)[1]
    np.testing.assert_array_equal(cost.to_dense(), [[0]])


@pytest.mark.parametrize("name", NAMED)
def test_entries_agree_with_columns(resolve, straddling, name):
    cost = resolve({1: name}, straddling)[1]
    model, data = np.array([11, 0, 5, 1]), np.array([5, 10, 1])
    np.testing.assert_allclose(cost.between(model, data), cost.to_dense()[np.ix_(model, data)], atol=1e-12)


@pytest.mark.parametrize(
    ("costs", "message"),
    [
        (None, "None for every mode"),
        ([None] * 4, "None for every mode"),
        (["auto"] * 3, "3 entries, but there are 4 modes"),
        ({"drug": None}, "no mode 'drug'"),
        ({"mode1": None, 1: None}, "twice"),
        ("cosin", "'cosin' names no cost.*cosine"),
        (np.zeros((4, 4)), "one cost for each mode"),
        (sd.costs.Neighbours("uniform"), "no index is nearer"),
    ],
)
def test_bad_costs_are_named(resolve, straddling, costs, message):
    with pytest.raises(ValueError, match=message):
        resolve(costs, straddling)


@pytest.mark.parametrize(
    ("recipe", "settings"),
    [
        (sd.costs.Cosine, {"vectors": "counts"}),
        (sd.costs.Embedding, {"dimensions": 0}),
        (sd.costs.Neighbours, {"k": 2.5}),
        (sd.costs.Uniform, {"cost": -1}),
        (sd.costs.Hierarchy, {"prefixes": (0, 1)}),
        (sd.costs.Features, {"metric": "manhattan", "table": MOVES}),
        (sd.costs.Features, {"scale": 2, "table": MOVES}),
    ],
)
def test_bad_settings_are_named(recipe, settings):
    with pytest.raises(ValueError, match=next(iter(settings))):
        recipe(**settings)


@pytest.mark.parametrize(
    ("scale", "note"), [(1e4, "no mass moves.*divide"), (1e-3, "tells no indices apart")]
)
def test_a_cost_on_a_useless_scale_gets_a_note_and_is_kept(cost_for, scale, note):
    with pytest.warns(sd.costs.CostWarning, match=note):
        cost = cost_for(scale * MOVES, 2, rho=10)
    np.testing.assert_array_equal(cost.to_dense(), scale * MOVES)


@pytest.mark.parametrize(
    ("entry", "rho", "lam"), [(MOVES, 1, 1), (MOVES, 1000, 0.1), (1e4 * MOVES, 10, 1e4), ("identity", 10, 1)]
)
def test_a_cost_that_suits_the_settings_gets_no_note(cost_for, entry, rho, lam):
    with warnings.catch_warnings(record=True) as notes:
        warnings.simplefilter("always")
        cost_for(entry, 2, rho=rho, lam=lam)
    assert not notes
