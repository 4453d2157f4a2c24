"""What every cost from the labels promises: its structure, and its prices for missing and unseen labels."""

import pickle

import numpy as np
import pandas as pd
import pytest

import swiftdask as sd
from swiftdask.costs import (
    CostWarning,
    Cycle,
    Features,
    Haversine,
    Hierarchy,
    Line,
    Names,
    Neighbours,
    Scaled,
    Sets,
)
from swiftdask.costs.catalogue import STORED
from swiftdask.costs.derived import with_unknown
from swiftdask.costs.structure import Groups
from swiftdask.io.stores.encoding import decode, encode

RNG = np.random.default_rng(0)
EVERY = pd.Index([f"{a}{b}{c}" for a in ("cardio", "neuro", "gastro") for b in "xyz" for c in "abcd"])
UNSEEN = EVERY[[5, 30, 18]]
KNOWN = EVERY.difference(UNSEEN)


def table(columns):
    return pd.DataFrame(columns, EVERY)


TABLES = {
    "cosine": (Features, table(RNG.normal(size=(36, 5)))),
    "euclidean": (lambda rows, **rest: Features(rows, "euclidean", **rest), table(RNG.normal(size=(36, 2)))),
    "haversine": (Haversine, table(RNG.uniform(-60, 60, (36, 2)))),
    "line": (Line, table(np.arange(36) * 7)),
    "cycle": (Cycle, table(np.arange(36))),
    "sets": (Sets, table(["|".join(RNG.choice(list("abcd"), 2)) for _ in EVERY])),
    "hierarchy": (Hierarchy, table({"top": EVERY.str[:-2], "middle": EVERY.str[-2]})),
    "names": (Names, table(EVERY + " disease")),
}
RECIPES = {
    f"{name}, {'shaped' if shaped else 'plain'}": make(rows, shaped=shaped)
    for name, (make, rows) in TABLES.items()
    for shaped in (True, False)
}
RECIPES |= {
    "spelling": Names(),
    "prefixes": Hierarchy(prefixes=(1, 6)),
    "scaled sets": Scaled(RECIPES["sets, shaped"], 3),
    "scaled tree": Scaled(Hierarchy(), 0.5),
    "near places": Neighbours(RECIPES["haversine, shaped"], 4),
    "near codes": Scaled(Neighbours(Hierarchy(), 6), 2),
    "matrix": table(1 - np.eye(36)).set_axis(EVERY, axis=1) * RNG.random((36, 36)),
}


def from_groups(cost):
    """Return the matrix that a cost's groups describe, and that its tree does."""
    groups = cost.structure
    stays = np.arange(cost.size)[:, None] == groups.homes
    yield np.where(stays, 0, groups.columns(groups.of_data).T[groups.of_model])
    if groups.parents is not None:

        def above(node):
            return {node} | (above(groups.parents[node]) if node else set())

        meetings = [[max(above(i) & above(j)) for j in groups.of_data] for i in groups.of_model]
        yield np.where(stays, 0, groups.heights[meetings])


@pytest.mark.parametrize("name", RECIPES)
def test_unseen_labels_get_columns_that_depend_on_no_other(cost_for, name):
    cost = cost_for(RECIPES[name], KNOWN, shaped=True)
    extended, is_priced = cost.knowledge.extended(UNSEEN.insert(1, "###"))
    assert is_priced.tolist() == [True, False, True, True]
    assert (extended.size, extended.n_columns) == (33, 36)
    matrix = extended.to_dense()
    np.testing.assert_allclose(matrix[:, :33], cost.to_dense(), atol=1e-9)
    np.testing.assert_allclose(
        cost.knowledge.extended(UNSEEN[2:])[0].to_dense()[:, -1], matrix[:, -1], atol=1e-9
    )

    model, data = np.array([4, 0, 32]), np.array([35, 4, 33, 36])
    for each in (cost, extended, with_unknown(extended, cost.ceiling)):
        for described in from_groups(each) if isinstance(each.structure, Groups) else ():
            np.testing.assert_allclose(described, each.to_dense(), atol=1e-9)
    np.testing.assert_allclose(each.between(model, data), each.to_dense()[np.ix_(model, data)], atol=1e-9)


@pytest.mark.parametrize("name", ["cosine", "sets", "hierarchy"])
def test_an_unseen_label_has_the_distances_that_it_would_have_had(cost_for, name):
    recipe = RECIPES[f"{name}, plain"]
    whole = cost_for(recipe, KNOWN.append(UNSEEN)).to_dense()
    np.testing.assert_allclose(
        cost_for(recipe, KNOWN).knowledge.extended(UNSEEN)[0].to_dense(), whole[:33], atol=1e-9
    )


def test_new_dates_are_priced_while_they_are_near(cost_for):
    cost = cost_for("line", pd.date_range("2024-01-01", periods=30), shaped=True)
    extended, is_priced = cost.knowledge.extended(pd.Index(["2024-01-31", "2025-06-01", "soon"]))
    assert is_priced.tolist() == [True, False, False]
    assert extended.to_dense()[:, -1].argmin() == 29


@pytest.mark.parametrize("shaped", [True, False])
@pytest.mark.parametrize("name", TABLES)
def test_labels_that_a_table_lacks_are_far_from_all(cost_for, name, shaped):
    make, rows = TABLES[name]
    with pytest.warns(CostWarning, match="nothing of 2 of its 36 labels.*'cardioxa', 'cardioxb'"):
        cost = cost_for(make(rows[2:]), EVERY, shaped)
    matrix = cost.to_dense()
    assert np.isfinite(matrix).all()
    assert not matrix.diagonal().any()
    assert min(matrix[1:, 0].min(), matrix[0, 1:].min()) >= min(np.median(matrix), 1) - 1e-9
    assert np.ptp(matrix[1:, 0]) == 0


def test_a_gap_in_a_table_or_a_matrix_is_a_missing_label(cost_for):
    places = pd.DataFrame({"lat": ["1", "NULL", "3"], "lon": ["1", "", "1"]}, list("abc"))
    matrix = pd.DataFrame([[0, 2], [5, 0]], list("ac"), list("ac"))
    with pytest.warns(CostWarning, match="'b'"):
        np.testing.assert_array_equal(
            cost_for(Haversine(places), list("abc")).knowledge.places[:, 0], [1, np.nan, 3]
        )
    with pytest.warns(CostWarning, match="'b'"):
        np.testing.assert_array_equal(
            cost_for(matrix, list("abc")).to_dense(), [[0, 5, 2], [5, 0, 5], [5, 5, 0]]
        )


@pytest.mark.parametrize("name", ["cosine, shaped", "near places", "matrix"])
def test_a_cost_forgets_its_spare_rows_if_one_is_a_samples(cost_for, name):
    known = cost_for(RECIPES[name], KNOWN, shaped=True).knowledge
    assert not known.without(UNSEEN[:1]).knowledge.extended(UNSEEN)[1].any()
    assert known.without(pd.Index(["someone"])).knowledge.extended(UNSEEN)[1].all()


def test_a_cost_is_safe_from_later_edits_of_its_table(cost_for):
    rows = TABLES["cosine"][1].copy()
    cost = cost_for(Features(rows), KNOWN, shaped=True)
    before = cost.knowledge.extended(UNSEEN)[0].to_dense()
    rows.iloc[:] = 1.0
    np.testing.assert_array_equal(cost.knowledge.extended(UNSEEN)[0].to_dense(), before)


@pytest.mark.parametrize("name", ["euclidean", "line", "cycle"])
def test_a_shape_does_not_depend_on_the_unit(cost_for, name):
    make, rows = TABLES[name]
    small, large = (cost_for(make(rows * unit), EVERY, shaped=True) for unit in (1e-3, 1e6))
    np.testing.assert_allclose(small.to_dense(), large.to_dense(), atol=1e-7)
    assert small.proposed_rho == large.proposed_rho


def test_a_given_scale_keeps_its_meaning(cost_for):
    cost = cost_for(Line(scale=2), 3, shaped=True)
    np.testing.assert_array_equal(cost.to_dense()[0], [0, 0.5, 1])
    assert cost.proposed_rho == 10


def test_a_hierarchy_weighs_a_move_by_the_size_of_the_group(cost_for):
    cost = cost_for(Hierarchy(separator="|"), ["a|x|1", "a|x|2", "a|y|1", "b|x|1"], shaped=True)
    kernel = np.exp(-cost.to_dense()[0] / (1 + 1 / cost.proposed_rho))
    np.testing.assert_allclose(kernel, [1, 1 / 2, 1 / 3, 1 / 4])
    top, middle = cost.knowledge.categories()
    assert (list(top.names), list(middle.names)) == (["a", "b"], ["x", "y", "x"])
    np.testing.assert_array_equal(middle.members.toarray(), np.eye(3)[[0, 0, 1, 2]])


@pytest.mark.parametrize("name", ["hierarchy, shaped", "sets, shaped", "haversine, shaped", "spelling"])
def test_the_neighbours_of_a_shaped_cost_are_its_cheapest_moves(cost_for, name):
    full, graph = (cost_for(entry, EVERY, True) for entry in (RECIPES[name], Neighbours(RECIPES[name], 5)))
    np.testing.assert_allclose(graph.structure.costs, np.sort(full.to_dense(), axis=0)[:5].T, atol=1e-5)
    assert graph.proposed_rho == full.proposed_rho


@pytest.mark.filterwarnings("ignore::swiftdask.costs.CostWarning")
@pytest.mark.parametrize("dtype", [str, object, "category"])
@pytest.mark.parametrize("null", ["NULL", "\\N"])
@pytest.mark.parametrize("make", [Names, Sets, Hierarchy])
def test_labels_are_not_alike_for_sharing_a_null(cost_for, make, null, dtype):
    groups = pd.Series(["NA", "NA", "EU", "EU", null, null, null], list("abcdefg"), dtype)
    cost = cost_for(make(groups), list("abcdef"), shaped=True)
    matrix = cost.to_dense()
    assert matrix[0, 1] < matrix[0, 2] == pytest.approx(matrix[4, 5])
    assert not cost.knowledge.extended(pd.Index(["g"]))[1].any()


@pytest.mark.parametrize("name", RECIPES)
def test_a_cost_prints_as_its_description(cost_for, name):
    cost = cost_for(RECIPES[name], KNOWN, shaped=True)
    assert repr(cost) == f"<Cost of 33 labels: {cost.description}>"


def test_a_hierarchy_from_narrow_to_broad_is_pointed_out(cost_for):
    levels = table({"block": EVERY.str[:-1], "chapter": EVERY.str[:-2]})
    with_shared_name = levels.assign(block=["other", *levels["block"][1:-1], "other"])
    for given in levels, with_shared_name:
        with pytest.warns(CostWarning, match="'chapter' has little effect.*'block'"):
            cost_for(Hierarchy(given), EVERY)


@pytest.mark.parametrize("make", [list, np.array, tuple])
def test_a_tables_cells_may_be_lists(cost_for, make):
    tags = pd.Series([make(["x", "y"]), make(["y", "x"]), make(["z"]), make([]), "NULL"], list("abcde"))
    np.testing.assert_allclose(cost_for(Sets(tags), list("abcde")).to_dense()[0], [0, 0, 1, 1, 1], atol=1e-9)


@pytest.mark.parametrize("name", ["cosine", "hierarchy", "sets", "names"])
def test_nothing_is_left_of_the_rows_that_a_cost_forgets(cost_for, name):
    make, rows = TABLES[name]
    secret = rows.iloc[:1].set_axis(["SECRET"]).map(lambda cell: "SECRET" if isinstance(cell, str) else cell)
    rows = pd.concat([rows, secret]).astype(dict.fromkeys(rows.select_dtypes(exclude="number"), "category"))
    rows = rows.set_axis(rows.index.astype("category")).rename(columns={1: "SECRET"})
    cost = cost_for(make(rows), KNOWN, shaped=True)
    assert b"SECRET" in pickle.dumps(cost)
    bare = cost.knowledge.without(pd.Index(["SECRET"]))
    assert b"SECRET" not in pickle.dumps(bare)
    np.testing.assert_array_equal(bare.to_dense(), cost.to_dense())


@pytest.mark.parametrize("name", RECIPES)
def test_a_stored_cost_prices_unseen_labels_as_it_did(cost_for, name):
    cost = cost_for(RECIPES[name], KNOWN, shaped=True)
    loaded = decode(encode(cost, "cost", classes=STORED), classes=STORED)
    (before, quality), (after, same) = (each.knowledge.priced(UNSEEN) for each in (cost, loaded))
    np.testing.assert_array_equal(after.to_dense(), before.to_dense())
    np.testing.assert_array_equal(same, quality)
    assert 0 < quality.min() <= quality.max() <= 1


def test_numbered_samples_do_not_cost_a_model_the_rows_of_its_unseen_labels():
    films = pd.DataFrame(np.random.default_rng(0).normal(size=(60, 3)), range(1, 61))
    seen = pd.DataFrame(
        {"user": np.arange(80) % 10 + 1, "film": np.arange(80) % 40 + 3}
    )  # Not films 1 and 2.
    model = sd.SWIFT(2, costs={"film": sd.costs.Features(films)}).fit(sd.read(seen, modes=["user", "film"]))
    quality = model.without_samples().costs_[1].knowledge.priced(pd.Index([1, 2, 55, 60]))[1]
    assert (quality > 0).tolist() == [False, False, True, True]


@pytest.mark.parametrize("kind", ["sets", "features"])
def test_a_cost_that_describes_labels_by_their_samples_stays_only_as_its_matrix(kind, tmp_path):
    rng = np.random.default_rng(0)
    events = pd.DataFrame(
        {"who": [f"SECRET{n}" for n in rng.integers(13, size=90)], "shop": rng.integers(7, size=90)}
    )
    buyers, counts = events.groupby("shop")["who"].agg("|".join), pd.crosstab(events["shop"], events["who"])
    recipe = sd.costs.Sets(buyers) if kind == "sets" else sd.costs.Features(counts)
    tensor = sd.read(events, modes=["who", "shop"])
    model = sd.SWIFT(2, costs={"shop": recipe}).fit(tensor)
    model.save(tmp_path, samples=False)
    assert not any(b"SECRET" in path.read_bytes() for path in tmp_path.rglob("*") if path.is_file())
    shared = sd.load_model(tmp_path)
    assert vars(shared.costs_[1])["matrix"].shape == (7, 7)
    np.testing.assert_allclose(shared.transform(tensor), model.transform(tensor), atol=0.05)
    assert shared.update(tensor).rho_ == model.rho_
    if kind == "sets":
        with pytest.raises(ValueError, match="by the samples"):
            model.set_params(resolution=3).fit(tensor).without_samples()


def test_a_refusal_to_keep_a_long_cost_names_the_samples_that_it_found():
    items = np.arange(5000)
    tensor = sd.read(
        pd.DataFrame({"who": np.where(items % 2, "perl", "vim"), "item": items}), modes=["who", "item"]
    )
    cost = sd.costs.Hierarchy(pd.DataFrame({"section": np.where(items < 99, "perl", "libs")}))
    with pytest.raises(ValueError, match=r"by the samples \('perl'\).* rename"):
        sd.SWIFT(1, costs={"item": cost}).fit(tensor).without_samples()
