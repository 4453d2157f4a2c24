"""What a report shows of outcomes, and what it withholds."""

import html
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import swiftdask as sd
from tests.fixtures.clinic import labelled

SIZES = {"common": 60, "usual": 40, "spared": 30, "seldom": 20, "handful": 7}


def text_of(page):
    return html.unescape(re.sub(r"\s+", " ", re.sub("<[^>]+>", " ", page.partition("<body>")[2])))


@pytest.fixture(scope="module")
def stays():
    """A model with a component for each kind of stay, the tensor, and a table of the stays."""
    kinds = np.repeat(range(5), list(SIZES.values()))
    within = pd.Series(kinds).groupby(kinds).cumcount().to_numpy()
    table = pd.DataFrame(
        {"died": within < np.array([30, 10, 0, 3, 6])[kinds], "age": 50.0 + 10 * kinds + within % 2 / 2}
    )
    table["site"] = np.where(np.arange(len(kinds)) < 2, "island", np.array(["north", "south"])[within % 2])
    table.index, counts = pd.Index([f"secret{n}" for n in table.index], name="stay"), np.eye(5)[kinds]
    X = labelled(counts, stay=table.index, code=list(SIZES))
    return sd.CPAPR(5, init=[counts, np.eye(5)], max_iter=0).fit(X), X, table


def test_figures_are_shown_only_where_enough_samples_support_them(stays):
    model, X, table = stays
    text = text_of(sd.report(model, outcomes={name: sd.phenotypes(model, X, table[name]) for name in table}))
    assert "code: common 60 50% (38% to 62%) 4.11 (2.01 to 8.37)" in text
    assert "code: spared 30 0% (0% to 11%) not estimable" in text
    assert "code: seldom 20 fewer than 5 with it too few to show" in text
    assert "code: seldom 20 80.2 (80.1 to 80.4)" in text
    assert text.count("code: handful few too few to show too few to show") == 4
    assert "site = north" in text
    assert not re.search(r"island|secret|90\.2|86%|\bnan\b", text)


def test_support_is_counted_in_groups(stays):
    model, X, table = stays
    groups = np.r_[np.arange(60) % 6, 60:157]
    text = text_of(sd.report(model, outcomes=sd.phenotypes(model, X, table["age"], groups=groups)))
    assert "code: common few too few to show" in text
    assert "50.2" not in text


def test_a_saved_table_gives_the_same_page_and_another_models_is_refused(stays, tmp_path):
    model, X, table = stays
    found = sd.phenotypes(model, X, table["died"], adjust=table["site"])
    found.to_csv(tmp_path / "died.csv", index=False)
    saved = pd.read_csv(tmp_path / "died.csv", dtype=str, keep_default_na=False)
    text = text_of(sd.report(model, outcomes=saved))
    assert text == text_of(sd.report(model, outcomes=found))
    assert "adjusted for site" in text
    with pytest.raises(ValueError, match="another model"):
        sd.report(sd.CPAPR(2).fit(X), outcomes=found)
    with pytest.raises(ValueError, match="tables from phenotypes"):
        sd.report(model, outcomes={"died": table["died"]})


def test_a_component_that_is_mostly_one_sample_keeps_its_labels_off_the_page():
    counts = np.c_[np.full(30, 5), np.r_[90, np.ones(29)]]
    X = labelled(counts, stay=np.arange(30), drug=["saline", "telltale"])
    costs = {"drug": 4 - 4 * np.eye(2)}
    model = sd.SWIFT(2, costs=costs, init=[counts, np.eye(2)], max_iter=0).fit(X)
    for each in model, model.without_samples():
        text = text_of(sd.report(each))
        assert "Mostly one stay" in text
        assert "saline" in text
        assert "telltale" not in text
    assert not sd.plot_components(model).axes[1].patches
    assert re.search("drug: telltale.*comes from one stay", text_of(sd.report(model, show_samples=True)))


def test_a_component_that_is_mostly_one_group_is_found_from_any_source_of_groups(stays):
    model, X, table = stays
    persons = pd.Series(np.r_[0:130, [130] * 13, 143:157], table.index, name="person")
    sources = {
        "groups": persons,
        "bootstrap": sd.bootstrap(model, X, 2, persons),
        "outcomes": sd.phenotypes(model, X, table["died"], groups=persons),
    }
    assert sources["bootstrap"].concentration[3] == pytest.approx(13 / 20, abs=1e-3)
    assert "65% of it is one person" in repr(sources["bootstrap"])
    assert "seldom" in sd.report(model)
    for name, source in sources.items():
        page = sd.report(model, **{name: source})
        assert "Mostly one person" in page
        assert "seldom" not in page


def test_the_page_says_on_how_many_samples_an_outcome_rests(stays):
    model, X, table = stays
    outcomes = {
        "All": sd.phenotypes(model, X, table["died"]),
        "Some": sd.phenotypes(model, X, table["died"][:100]),
    }
    text = text_of(sd.report(model, outcomes=outcomes))
    assert "The rate over all 157 samples is 31%. Odds" in text
    assert "The rate over 100 samples is 40%. Left out for lack of this outcome: 57 more." in text


def test_a_group_that_holds_most_of_all_the_data_hides_nothing(stays, caplog):
    model, X, table = stays
    countries = pd.Series(np.where(np.arange(157) % 5, "USA", "other"), table.index, name="country")
    sources = {
        "groups": countries,
        "bootstrap": sd.bootstrap(model, X, 2, countries),
        "outcomes": sd.phenotypes(model, X, table["age"], groups=countries),
    }
    for found in sources["bootstrap"].table, sources["outcomes"]:
        assert found["concentration"].min() > 0.7
        assert found["overall_concentration"].to_numpy() == pytest.approx(125 / 157, abs=1e-3)
    assert "one country" not in repr(sources["bootstrap"])
    for name, source in sources.items():
        assert "one country" not in sd.report(model, **{name: source})
    assert "hides" not in caplog.text


def test_a_hidden_component_loses_its_outcomes_and_the_command_says_so(stays, run):
    model, X, table = stays
    model.save("model.zarr")
    pd.Series(np.r_[0:130, [130] * 13, 143:157], table.index, name="person").to_csv("persons.csv")
    sd.phenotypes(model, X, table["age"]).to_csv("age.csv", index=False)
    for option, is_hidden in ("", True), ("--show-samples", False):
        said = run(f"report model.zarr --outcomes age.csv --groups persons.csv -o r.html --force {option}")
        text = text_of(Path("r.html").read_text())
        assert ("Component 3 is mostly one person, so the report hides" in said.stderr) == is_hidden
        assert ("80.2 (80.1 to 80.4)" not in text) == is_hidden
        assert "50.2" in text
