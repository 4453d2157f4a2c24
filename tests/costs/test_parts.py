import pickle

import numpy as np
import pandas as pd
import pytest

import swiftdask as sd
from swiftdask.costs import Features, Hierarchy, Scaled
from swiftdask.costs.base import DenseCost, identity
from swiftdask.costs.catalogue import STORED
from swiftdask.costs.derived import ScaledCost, with_unknown
from swiftdask.costs.parts import PartsCost
from swiftdask.costs.resolve import recipes_by_name, resolve_forms
from swiftdask.io.stores.encoding import decode, encode
from swiftdask.runners.threads import ThreadRunner

LABELS = {"code": [410, 411, 520], "drug": ["heparin", "insulin", "insulin lispro"], "ward": ["a", "b"]}
COSTS = {"code": Hierarchy(prefixes=(1, 2)), "drug": "names", "ward": None}


@pytest.fixture(scope="module")
def tables():
    return {
        name: sd.read(
            pd.DataFrame({"stay": range(len(labels)), name.upper() + "_ID": labels}),
            modes=["stay", name.upper() + "_ID"],
        )
        for name, labels in LABELS.items()
    }


def block_diagonal(blocks):
    return np.block(
        [[a if a is b else np.full((len(a), b.shape[1]), np.inf) for b in blocks] for a in blocks]
    )


def from_structure(parts):
    matrix = np.full(parts.shape, np.inf)
    for column, (part, index) in enumerate(zip(parts.part_of, parts.index_in_part, strict=True)):
        matrix[slice(*parts.model_starts[part : part + 2]), column] = parts.costs[part].to_dense()[:, index]
    return matrix


def test_each_part_has_the_cost_and_the_rho_that_it_would_have_alone(resolve, tables):
    stacked = sd.stack(tables)
    cost = resolve(COSTS, stacked)[1]
    alone = [resolve({1: COSTS[name] or "identity"}, tensor)[1] for name, tensor in tables.items()]
    np.testing.assert_array_equal(cost.to_dense(), block_diagonal([each.to_dense() for each in alone]))
    assert cost.structure.rhos == (5, 1.5, 10)
    with ThreadRunner(1) as runner:
        planned = resolve_forms(COSTS, stacked, runner)[1].parts
        assert tuple((n, form._replace(source_bytes=0)) for n, form in planned) == cost.structure.form.parts
        assert cost.nearest(2, runner).neighbours[:, 1].tolist() == [1, 0, 2, 4, 5, 4, 6, 7]
    for again in (cost, Scaled(cost, 1), COSTS):
        np.testing.assert_array_equal(resolve([None, again], stacked)[1].to_dense(), cost.to_dense())
    for copy in (pickle.loads(pickle.dumps(cost)), decode(encode(cost, "c", classes=STORED), classes=STORED)):
        np.testing.assert_array_equal(copy.to_dense(), cost.to_dense())


def test_an_unseen_label_is_priced_by_its_own_part(resolve, tables):
    cost = resolve(COSTS, sd.stack(tables))[1]
    unseen = pd.Index(["drug:HEPARIN NA", "ward:heparin", "code:412", "other:410"])
    extended, is_priced = cost.knowledge.extended(unseen)
    assert is_priced.tolist() == [True, False, True, False]
    matrix = extended.to_dense()
    assert matrix[:, 8:].argmin(axis=0).tolist() == [3, 0]
    assert np.isfinite(matrix[:, 8:]).sum() == 6
    unknown = with_unknown(extended, cost.ceiling)
    assert np.flatnonzero(np.isfinite(unknown.to_dense()[:, 10])).tolist() == [10]
    for each in (extended, unknown, ScaledCost(extended, "", 2)):
        np.testing.assert_array_equal(from_structure(each.structure), each.to_dense())


def test_a_part_need_not_be_square():
    wide = np.arange(6.0).reshape(2, 3)
    cost = PartsCost.of({"pooled": DenseCost(wide), "plain": identity(1)})
    expected = block_diagonal([wide, np.zeros((1, 1))])
    np.testing.assert_array_equal(cost.to_dense(), expected)
    model, data = np.array([2, 0, 1]), np.array([3, 1])
    np.testing.assert_array_equal(cost.between(model, data), expected[np.ix_(model, data)])


def test_a_parts_table_may_be_keyed_by_its_earlier_column(resolve, tables):
    table = pd.DataFrame({"x": [0, 1, 5], "CODE_ID": [520, 411, 410]})
    cost = resolve({"code": Features(table, "euclidean", scale=1)}, sd.stack(tables))[1]
    np.testing.assert_array_equal(cost.to_dense()[0, :3], [0, 4, 5])


@pytest.mark.parametrize(
    ("costs", "kinds"),
    [
        ("auto", ["BeyondChance", "BeyondChance", "BeyondChance"]),
        ({"drug": "names"}, ["BeyondChance", "Names", "NoneType"]),
        ({"day": "line"}, ["NoneType", "NoneType", "Line"]),
        ({"feature": "names", "code": None}, ["NoneType", "Names", "NoneType"]),
    ],
)
def test_a_cost_from_outside_silences_other_modes_but_not_other_parts(costs, kinds):
    recipes = recipes_by_name(costs, ["stay", "feature", "day"], ["code", "drug"])
    assert [type(recipe).__name__ for recipe in recipes.values()] == ["NoneType", *kinds]


@pytest.mark.parametrize(
    ("costs", "message"),
    [
        ({"drugs": "names"}, "modes and parts are .*, code, drug, ward"),
        ({"ward": "line"}, "^The cost of part 'ward': positions"),
    ],
)
def test_a_mistake_names_the_parts(resolve, tables, costs, message):
    with pytest.raises(ValueError, match=message):
        resolve(costs, sd.stack(tables))
