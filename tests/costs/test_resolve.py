import logging
import warnings

import numpy as np
import pytest

import swiftdask as sd
from swiftdask.costs.resolve import resolve_forms, warn_of_scale
from swiftdask.runners.threads import ThreadRunner
from swiftdask.tensor.conversion import as_tensor

MOVES = 1 - np.eye(2)
NAMED = [
    "names",
    "line",
    "cycle",
    "hierarchy",
    "cosine",
    "tfidf",
    "fibres",
    "embedding",
    "neighbours",
    "uniform",
    "identity",
]


def test_modes_left_out_are_automatic_and_each_is_logged(resolve, straddling, caplog):
    with caplog.at_level(logging.INFO, "swiftdask.costs"):
        resolve({"mode2": None, -1: "uniform"}, straddling)
    assert caplog.messages == [
        "Cost of mode0: none",
        "Cost of mode1: shared samples: no move is clearly nearer than chance",
        "Cost of mode2: none",
        "Cost of mode3: uniform, 1 a move",
    ]


def test_a_cost_from_outside_leaves_the_automatic_modes_without_one_however_it_is_spelt(resolve, straddling):
    for costs in ({1: "line"}, ["auto", sd.costs.Line(), "auto", "auto"], {1: sd.costs.Scaled("line", 0)}):
        assert [cost is not None for cost in resolve(costs, straddling)] == [False, True, False, False]
    assert all(resolve({1: "cosine"}, straddling)[1:])


@pytest.mark.parametrize(
    "name", ["auto", *NAMED, sd.costs.Neighbours("line", 3), sd.costs.Scaled("cosine", 0)]
)
def test_a_recipe_tells_its_form_and_a_cost_its_ceiling(resolve, straddling, name):
    cost = resolve({1: name}, straddling)[1]
    with ThreadRunner(1) as runner:
        form = resolve_forms({1: name}, straddling, runner)[1]
    assert form.kind == cost.structure.form.kind
    assert form.reach == cost.structure.reach or name == "auto"  # Only the data tell how many moves it keeps.
    matrix = cost.to_dense()
    assert matrix[np.isfinite(matrix)].max() <= cost.ceiling * (1 + 1e-12)


def test_resolved_costs_can_be_given_again(resolve, straddling):
    costs = resolve("auto", straddling)
    assert resolve(costs, straddling) == costs
    with pytest.raises(ValueError, match="has size 4, but the mode has size 30"):
        resolve(costs[::-1], straddling)


@pytest.mark.parametrize("name", ["auto", *NAMED])
def test_every_name_copes_with_a_mode_of_one_index(resolve, name):
    cost = resolve({1: name}, as_tensor(np.ones((3, 1))))[1]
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
        (sd.costs.Scaled, {"strength": -1, "of": "line"}),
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
    cost = cost_for(scale * MOVES, 2)
    with pytest.warns(sd.costs.CostWarning, match=note):
        warn_of_scale(cost, "item", 10, 1)
    np.testing.assert_array_equal(cost.to_dense(), scale * MOVES)


@pytest.mark.parametrize(
    ("entry", "rho", "lam"), [(MOVES, 1, 1), (MOVES, 1000, 0.1), (1e4 * MOVES, 10, 1e4), ("identity", 10, 1)]
)
def test_a_cost_that_suits_the_settings_gets_no_note(cost_for, entry, rho, lam):
    with warnings.catch_warnings(record=True) as notes:
        warnings.simplefilter("always")
        warn_of_scale(cost_for(entry, 2), "item", rho, lam)
    assert not notes
