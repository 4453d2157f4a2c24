import numpy as np
import pandas as pd
import pytest

from swiftdask.costs import Hierarchy

TAXA = pd.DataFrame(
    {
        "order": ["O1"] * 5 + ["O2"],
        "family": ["F1", "F1", None, "NULL", None, "F2"],
        "genus": ["G1", "G2", "F1", "G3", "G3", "G4"],
    },
    list("abcdef"),
)


def test_a_gap_leaves_the_deeper_levels_where_they_are(cost_for):
    cost = cost_for(Hierarchy(TAXA), TAXA.index, shaped=True)
    sharers = np.exp(cost.to_dense() / (1 + 1 / cost.proposed_rho))
    # The genus of c is spelt as a family is, and c shares its gap with d, but only their order joins them.
    np.testing.assert_allclose(
        sharers[[0, 2, 3]], [[1, 2, 5, 5, 5, 6], [5, 5, 1, 5, 5, 6], [5, 5, 5, 1, 2, 6]]
    )
    _, families, genera = cost.knowledge.categories()
    assert (list(families.names), list(genera.names)) == (["F1", "F2"], ["G1", "G2", "F1", "G3", "G4"])
    assert families.members.sum(axis=1).tolist() == [1, 1, 0, 0, 0, 1]


def test_quality_is_the_share_of_the_doubt_that_a_group_removes(cost_for):
    cost = cost_for(Hierarchy(), [f"{number:04b}" for number in range(16)], shaped=True)
    np.testing.assert_allclose(cost.knowledge.priced(pd.Index(["000x", "00x", "x"]))[1], [0.75, 0.5, 0])


TITLES = {"428": "Heart failure", "4280": "Congestive", "25000": "Diabetes", "999": "Unused", "4": " "}


@pytest.mark.parametrize(
    "names",
    [
        TITLES,
        pd.Series(TITLES),
        pd.DataFrame({"row": range(5), "ITEM": list(TITLES), "SHORT_TITLE": TITLES.values()}),
    ],
)
@pytest.mark.parametrize("dtype", [str, int])
def test_names_are_shown_for_groups_and_labels(cost_for, names, dtype):
    codes = pd.Index(["4280", "4281", "25000"]).astype(dtype)
    cost, bare = (cost_for(Hierarchy(prefixes=(1, 3), names=given), codes) for given in (names, None))
    assert [list(level.names) for level in cost.knowledge.categories()] == [
        ["4", "2"],
        ["Heart failure", "250"],
    ]
    assert cost.knowledge.display_names.to_dict() == {0: "Congestive", 2: "Diabetes"}
    np.testing.assert_array_equal(cost.to_dense(), bare.to_dense())


def test_a_group_of_paths_is_named_by_its_path_or_else_its_last_step(cost_for):
    recipe = Hierarchy(separator="/", names={"x": "Any x", "b/x": "The x of b"})
    levels = cost_for(recipe, ["a/x/1", "a/y/2", "b/x/3"]).knowledge.categories()
    assert list(levels[1].names) == ["Any x", "y", "The x of b"]


def test_a_numbered_group_does_not_take_the_name_of_a_label_with_its_number(cost_for):
    recipe = Hierarchy(pd.Series([2, 1, 1], [1, 2, 3]), names={1: "milk", 2: "soap", 3: "bleach"})
    assert list(cost_for(recipe, [1, 2, 3]).knowledge.categories()[0].names) == ["2", "1"]


def test_names_for_other_codes_are_refused(cost_for):
    with pytest.raises(ValueError, match="its names are for 'z'"):
        cost_for(Hierarchy(names={"z": "Zed"}), ["a1", "a2"])
