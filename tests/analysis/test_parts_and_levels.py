"""Every analysis takes a part's name for a mode's, and some add labels up by a level of their hierarchy."""

import re

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import swiftdask as sd
from tests.fixtures.clinic import labelled

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

CODES = ["I10", "I11", "I50", "J18", "J44", "J45"]
DRUGS = [11, 12, 21, 22]
STAYS = [f"s{number:02}" for number in range(60)]
COSTS = {"diagnosis": sd.costs.Hierarchy(prefixes=[1], names={"I": "Heart", "I50": "Heart failure"})}


@pytest.fixture(scope="module")
def tables():
    """Cardiac and lung stays in turn. The first has far too much of I11, and ten have no table of drugs."""
    rng, kinds = np.random.default_rng(0), np.eye(2)[np.arange(60) % 2]
    codes, drugs = rng.poisson(np.kron(kinds, [10, 10, 40])), rng.poisson(np.kron(kinds, [30, 10]))
    codes[0, 1] = 100
    return {
        "diagnosis": labelled(codes, stay=STAYS, icd=CODES),
        "drug": labelled(drugs[:50], stay=STAYS[:50], rx=DRUGS),
    }


@pytest.fixture(scope="module")
def X(tables):
    return sd.stack(tables, unobserved=["drug"])


@pytest.fixture(scope="module")
def model(X):
    return sd.SWIFT(2, costs=COSTS, n_jobs=1).fit(X)


def test_anomalies_name_the_part_and_expect_nothing_of_an_unobserved_one(model, X):
    table = sd.anomalies(model, X)
    assert table.index[table["score"] > 4].tolist() == ["s00"]
    assert table.loc["s00", ["mode", "label"]].tolist() == ["diagnosis", "I11"]
    assert table["volume"][50:].abs().max() < 4
    lacking, whole = (
        sd.explain(model, X, stay).query("mode == 'drug'").set_index("label") for stay in ("s50", "s02")
    )
    assert not lacking["expected"].any()
    assert whole.loc[11, "expected"] == pytest.approx(30, rel=0.3)


def test_the_labels_of_one_part_can_be_scored():
    rng = np.random.default_rng(0)
    counts = rng.poisson(np.kron(np.eye(2), np.full((20, 8), 9)))
    counts[:, 3] = rng.poisson(np.arange(40) % 2 * 9)
    X = sd.stack(
        {
            "lab": labelled(counts, stay=STAYS[:40], test=100 + np.arange(16)),
            "ward": labelled(counts[:, [0, 15]], stay=STAYS[:40], ward=["a", "b"]),
        }
    )
    scores = sd.anomaly_scores(sd.CPAPR(2, n_jobs=1).fit(X), X, mode="lab")
    assert scores.index.tolist() == list(range(100, 116))
    assert scores.idxmax() == 103


def test_a_sample_is_explained_at_a_level_with_display_names(model, X):
    by_label = sd.explain(model, X, "s02", names={"drug": {11: "digoxin"}}).set_index("label")
    assert by_label["description"].dropna().to_dict() == {"I50": "Heart failure", 11: "digoxin"}
    by_node = sd.explain(model, X, "s02", level=1).set_index("label")
    assert set(by_node.index) == {"Heart", "J", *DRUGS}
    columns = ["observed", "expected"]
    assert_allclose(by_node.loc["Heart", columns].astype(float), by_label.loc[CODES[:3], columns].sum())
    assert sd.explain(model, X, "s00", level={"diagnosis": 1}).set_index("label").loc["Heart", "surprise"] > 1
    with pytest.raises(ValueError, match="no level 2"):
        sd.explain(model, X, "s02", level=2)


def test_each_part_has_its_panel_and_its_intervals(model, X):
    found = sd.bootstrap(model, X, 3)
    assert found.stability.min() > 0.95
    assert found.intervals.groupby(["component", "mode"])["loading"].sum().tolist() == pytest.approx([1] * 4)
    names = {
        "drug": pd.DataFrame({"row": [0], "rx": [11], "name": ["digoxin"]}),
        "diagnosis:level 1": {"J": "Lung"},
    }
    page = sd.report(model, bootstrap=found.table, names=names)
    shares = re.findall(r"<h4>(\w+) <small>([\d.]+)% of", page)
    assert [name for name, _ in shares] == ["diagnosis", "drug"] * 2
    assert [float(share) for _, share in shares] == pytest.approx([60, 40] * 2, abs=3)
    assert all(f"<bdi>{name}</bdi>" in page for name in ("digoxin", "Heart failure", "Heart", "Lung"))
    at_level = sd.report(model, bootstrap=found, level=1)
    assert "<h4>diagnosis by level 1" in at_level
    assert "I50" not in at_level.partition("What the costs did")[0]
    assert [axes.get_title() for axes in sd.plot_components(model, [0], level=1).axes] == [
        "diagnosis",
        "drug",
    ]


def test_a_strength_may_be_one_parts(X):
    found = sd.select(
        X,
        [2],
        strengths={"diagnosis": [1]},
        estimator=sd.SWIFT(costs=COSTS, max_iter=3, n_jobs=1),
        restarts=2,
    )
    assert found.table["diagnosis strength"].tolist() == [0, 1]
    assert found.table["gain"].min() > 0.9
    assert list(found.estimator.fit(X).costs_[1].parts) == ["diagnosis", "drug"]


def test_a_part_aligns_with_a_mode_of_its_name_and_outcomes_list_each_part(model, X):
    alone = sd.CPAPR(2, n_jobs=1).fit(X.part("drug"))
    assert sd.align(model, alone)["score"].min() > 0.99
    assert sd.align(model, model, modes=["diagnosis"])["score"].tolist() == pytest.approx([1, 1])
    y = np.arange(60) % 2
    assert list(sd.phenotypes(model, X, y))[-2:] == ["diagnosis", "drug"]
    compared = sd.compare(
        X, y, [2], models=[sd.SWIFT(costs=COSTS, max_iter=3), "marginals"], folds=3, noise=[0.1], n_jobs=1
    )
    assert compared.table["score"].min() > 0.9


@pytest.fixture(scope="module")
def pooled(X):
    return sd.SWIFT(2, costs=COSTS, resolution=4, n_jobs=1).fit(X)


def test_an_unseen_label_of_a_pooled_part_is_explained_and_has_sources(pooled, X):
    new = sd.stack({"diagnosis": labelled(np.array([[10, 10, 40]]), stay=["new"], icd=["I10", "I99", "I50"])})
    explained = sd.explain(pooled, new, "new", reference=X).set_index("label")
    assert explained.loc["I99", ["mode", "observed"]].tolist() == ["diagnosis", 10]
    assert sd.anomaly_scores(pooled, new, reference=X)["new"] < 4
    moves = sd.transfers(pooled, new, "diagnosis").query("target == 'I99'")
    assert moves.loc[moves["source"].str.startswith("I"), "share"].sum() > 0.95
    with pytest.raises(ValueError, match=r"these do: \['diagnosis', 'drug'\]"):
        sd.transfers(pooled, X, "feature")


def test_the_bootstrap_keeps_pools_that_a_new_fit_would_not_choose(X):
    pools = pd.Series([0, 0, 1, 2, 2, 2], CODES)
    model = sd.SWIFT(2, costs=COSTS, resolution={"diagnosis": pools}, n_jobs=1).fit(X)
    assert "in 3 pools" in sd.report(model)
    found = sd.bootstrap(model.set_params(resolution=4).update(X), X, 2)
    assert found.stability.min() > 0.95
    assert found.consensus.pools("diagnosis").tolist() == pools.tolist()


def test_resolutions_are_compared_on_held_out_data(X):
    estimator = sd.SWIFT(costs=COSTS, max_iter=3, n_jobs=1)
    found = sd.select(X.part("diagnosis"), [2], resolutions=[1, None], estimator=estimator, restarts=2)
    assert found.table["resolution"].tolist() == [1, None]
    assert found.best_params == {"rank": 2, "resolution": None}
    assert "resolution None" in repr(found)


def test_a_part_of_which_a_component_holds_next_to_nothing_lists_no_labels(run):
    # The first component has a trace of the large part "post", and most of the tiny part "award".
    amounts = {"team": [[9900, 0], [0, 2000]], "post": [[60, 0], [0, 4000]], "award": [[40, 0], [0, 0.01]]}
    kinds = np.eye(2)[np.arange(60) % 2] / 30
    X = sd.stack(
        {
            part: labelled(kinds @ np.transpose(rows), stay=STAYS, label=[f"{part}0", f"{part}1"])
            for part, rows in amounts.items()
        }
    )
    model = sd.CPAPR(2, init=[kinds, np.vstack(list(amounts.values()))], max_iter=0).fit(X)
    for by in "auto", "loading", "lift":
        listed = model.components(1, by).query("mode != 'stay'")
        assert listed["label"].tolist() == ["team0", "award0", "team1", "post1"]
    found = sd.phenotypes(model, X, np.arange(60) % 3 == 0).set_index("component").sort_index()
    assert found[["post", "award"]].to_numpy().tolist() == [["", "award0"], ["post1", ""]]
    model.save("model.zarr")
    printed = run("components model.zarr").stdout
    assert (
        "  post   next to none of the component\n  award  0.40% of the component: award0 (100.0%" in printed
    )
    drawn = " ".join(
        text.get_text().lower() for axes in sd.plot_components(model).axes for text in axes.texts
    )
    for shown in printed, drawn, sd.report(model), model.summary().html(""):
        assert shown.count("next to none of the component") == 2
        assert not re.search("post0|award1", shown)


def test_nodes_of_one_name_are_told_apart_by_their_ancestors():
    paths = ["AL West Bay", "AL West Bay", "NL West Bay", "NL West Bay", "NL East Bay", "NL East Lake"]
    tree = pd.DataFrame(map(str.split, paths), list("abcdef"), ["league", "division", "area"])
    counts = np.kron(np.eye(3), np.full((10, 2), 9))
    X = labelled(counts, player=range(30), team=tree.index)
    model = sd.SWIFT(3, costs={"team": sd.costs.Hierarchy(tree)}, n_jobs=1).fit(X)
    divisions = {"West in AL", "West in NL", "East"}
    assert set(model.components(1, level="division").query("mode == 'team'")["label"]) == divisions
    assert set(sd.explain(model, X, 0, level="division")["label"]) == divisions
    titles = model.summary(level="division").overview()["title"]
    assert set(titles) == {f"team: {name}" for name in divisions}
    areas = model.summary(level="area").mode("team").labels.tolist()
    assert areas == ["Bay in West in AL", "Bay in West in NL", "Bay in East", "Lake"]
    assert "<bdi>West in NL</bdi>" in sd.report(model)
    for names, shown in ({"West": "Pacific"}, "Pacific in NL"), ({"West in NL": "Pacific"}, "Pacific"):
        assert f"<bdi>{shown}</bdi>" in sd.report(model, names={"division": names})


def test_children_of_one_parent_with_one_display_name_keep_their_codes(X):
    costs = {
        "diagnosis": sd.costs.Hierarchy(prefixes=[1, 2], names=dict.fromkeys(["I1", "I5", "J1"], "Other"))
    }
    model = sd.SWIFT(2, costs=costs, max_iter=1, n_jobs=1).fit(X)
    labels = model.summary(level=2).mode("diagnosis").labels
    assert labels.tolist() == ["Other [I1]", "Other [I5]", "Other", "J4"]
