from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.sparse import csr_array

import swiftdask as sd
from swiftdask.cp.levels import Level
from swiftdask.cp.mode_summary import ModeSummary
from swiftdask.cp.summary import Summary
from tests.fixtures.clinic import labelled


def test_a_notebook_shows_labels_as_text_and_names_no_sample():
    patients = [f"secret-{number}" for number in range(4)]
    tensor = labelled(np.eye(2)[[0, 0, 0, 1]], patient=patients, drug=["<i>a</i>", "telltale"])
    model = sd.CPAPR(2).fit(tensor)
    for page in tensor._repr_html_(), model._repr_mimebundle_()["text/html"]:
        assert "&lt;i&gt;a&lt;/i&gt;" in page
        assert "<i>" not in page
        assert "secret" not in page
    assert "75.0%" in page
    assert "mostly one patient" in page
    assert "telltale" not in page


def test_an_unfitted_model_shows_its_parameters():
    assert "sinkhorn_steps" in sd.SWIFT()._repr_html_()


def summary_of(counts, n_samples=10**6, **labels):
    """Summarize components that are given as (labels, rank) counts in every mode but the samples'."""
    sizes = np.sum(counts[0], axis=0, dtype=float)
    given = {"sample": ([], np.empty((0, len(sizes))))} | dict(
        zip(labels, zip(labels.values(), counts, strict=True), strict=True)
    )
    modes = [
        ModeSummary.of(mode, pd.Index(index), np.divide(rows, sizes), sizes, axis=axis, n_samples=n_samples)
        for axis, (mode, (index, rows)) in enumerate(given.items())
    ]
    return Summary(sizes, tuple(modes), {}, False, np.zeros(len(sizes)))


def test_lifts_average_one_when_weighted_by_size(clinic_model):
    summary = clinic_model.summary(samples=True)
    for mode, totals in zip(summary.modes, clinic_model.totals_, strict=True):
        lifts = np.column_stack([mode.lifts(component) for component in range(len(summary.sizes))])
        assert_allclose(lifts @ summary.shares, 1)
        assert_allclose(mode.loadings @ summary.sizes, totals, rtol=1e-3)


def test_a_label_without_support_neither_leads_by_lift_nor_titles():
    summary = summary_of([[[500, 1000], [495, 100], [5, 0]]], drug=["common", "telling", "rare"])
    table = summary.table(3, by="lift").query("component == 0")
    assert table["label"].tolist() == ["telling", "common"]
    assert table["lift"].iloc[0] == pytest.approx((495 / 1000) / (595 / 2100))
    assert summary.title(0) == "drug: telling"
    with pytest.raises(ValueError, match="by must be"):
        summary.table(by="size")


def test_a_title_names_the_modes_and_the_peak_of_the_curve():
    places, hours = [[900, 100], [100, 900]], [[50, 700], [600, 300], [350, 0]]
    summary = summary_of([places, places, hours], origin=["LAX", "BOS"], dest=["LAX", "BOS"], hour=[7, 8, 9])
    assert summary.title(0) == "origin: LAX · dest: LAX · hour peaks at 8"
    assert replace(summary, names={0: "West"}).overview()["title"][0] == "West"


def test_a_label_that_every_sample_holds_leads_only_where_it_stands_out():
    counts = [[300, 300, 700], [200, 0, 0], [0, 200, 0], *[[50, 50, 30]] * 10]
    summary = summary_of([counts], n_samples=1300, item=["milk", "nappies", "beer", *"abcdefghij"])
    assert summary.table(1)["label"].tolist() == ["nappies", "beer", "milk"]
    assert summary.table(1, by="loading")["label"].tolist() == ["milk"] * 3


def test_titles_differ_even_where_labels_share_a_display_name():
    counts = np.vstack([300 * np.eye(3), 100 * np.eye(3), np.full((3, 3), 10)])
    summary = summary_of([counts], item=range(9))
    names = pd.Series(["milk"] * 3 + ["beer", "tea", "soap", *"xyz"])
    named = replace(summary, modes=(summary.modes[0], replace(summary.modes[1], names=names)))
    assert named.overview()["title"].tolist() == ["item: milk, beer", "item: tea, milk", "item: soap, milk"]
    twins = summary_of([[[5, 5], [5, 5]]], item=["a", "b"])
    assert twins.title(0) != twins.title(1)


def test_a_title_takes_the_level_that_says_most():
    # The first component is spread over the wines, and the second is two of the cheeses.
    counts = np.array([[100, 5]] * 10 + [[5, 450]] * 2 + [[5, 5]] * 2 + [[300, 5]])
    summary = summary_of([counts], item=[f"item{n}" for n in range(15)])
    members = csr_array(np.eye(2)[[0] * 10 + [1] * 5])
    level = Level("aisle", pd.Index(["W", "C"]), members, pd.Series(["wine", np.nan]))
    summary = replace(summary, modes=(summary.modes[0], replace(summary.modes[1], levels=(level,))))
    assert [summary.title(0), summary.title(1)] == ["item: wine", "item: item10, item11"]
    titled = replace(
        summary.modes[1], names=pd.Series(["Merlot", *"bcdefghijklmno"]), levels=(level._replace(names=None),)
    )
    assert replace(summary, modes=(summary.modes[0], titled)).title(0) == "item: o, Merlot"
    table = summary.at_level("aisle").table(1)
    assert table[["label", "description"]].to_numpy().tolist() == [["W", "wine"], ["C", "C"]]
    assert table["loading"].tolist() == pytest.approx([1000 / 1320, 915 / 965])


def test_components_at_a_level_add_up_its_labels():
    codes = ["A10", "A11", "A20", "B10", "B11", "B"]
    tensor = labelled(np.random.default_rng(0).poisson(3, (20, 6)), stay=range(20), code=codes)
    model = sd.SWIFT(2, costs={"code": sd.costs.Hierarchy(prefixes=(1, 2))}).fit(tensor)
    loadings = model.factor("code", raw=False)
    for level, length in (1, 1), ("level 2", 2), ({"code": 2}, 2):
        table = model.components(level=level).query("mode == 'code'")
        expected = loadings.groupby(loadings.index.str[:length]).sum()
        assert_allclose(table.pivot_table("loading", "label", "component"), expected)
    with pytest.raises(ValueError, match="code has 'level 1', 'level 2'"):
        model.components(level="chapter")


def test_a_line_is_read_in_its_recovered_shape_and_predicts_the_smear():
    at, centres = np.arange(60), np.random.default_rng(0).normal(30, 4, (50, 1))
    spectra = np.exp(-0.5 * ((at - centres) / 1.5) ** 2)
    model = sd.SWIFT(1, costs={1: "line"}).fit(spectra * (spectra > 1e-6))
    mode, mean = model.summary().mode(1), spectra.sum(axis=0) / spectra.sum()
    assert_allclose(mode.loadings, model.factors_[1])
    assert_allclose(mode.loadings, model.as_read().factors[1])
    assert_allclose(mode.lifts(0), 1)
    assert mode.loadings.max() > 1.3 * mean.max()
    for smeared in mode.smeared, model.calibrated().factors[1]:
        assert_allclose(smeared[:, 0], mean, atol=1e-5)


def test_components_are_numbered_by_their_share_of_the_data_and_not_by_their_weights():
    # The relaxed problem damps heavy cells, so the few heavy ones have the smaller weight.
    data = np.zeros((40, 21))
    data[:4, 0], data[4:, 1:] = 200, 1
    model = sd.SWIFT(2, lam=1, costs={1: 5 - 5 * np.eye(21)}).fit(data)
    assert model.weights_[0] < model.weights_[1]
    assert_allclose(model.summary().sizes, [800, 720], rtol=0.01)
    assert_allclose(model.summary().concentrations, [1 / 4, 1 / 36], rtol=0.01)
    assert model.transform(data)[0].argmax() == model.factor(1).iloc[0].argmax() == 0


def test_a_title_leaves_out_a_part_that_holds_next_to_none_of_the_component():
    sizes = np.array([9e5, 1e5])
    rows = {
        "item": [[0.995, 0], [0, 0.9]],
        "coupon": [[0.0047, 0], [0, 0.1]],
        "hour": [[0.0003, 0], [0, 0], [0, 0]],
    }
    labels = {"item": ["fuel", "milk"], "coupon": ["a", "b"], "hour": [7, 8, 9]}
    parts = [
        ModeSummary.of(part, pd.Index(labels[part]), np.array(rows[part]), sizes, axis=1) for part in rows
    ]
    samples = ModeSummary.of("sample", pd.Index([]), np.empty((0, 2)), sizes)
    summary = Summary(sizes, (samples, *parts), {}, False, np.zeros(2))
    assert summary.overview()["title"].tolist() == ["item: fuel", "item: milk · coupon: b"]


def test_a_title_prefers_words_to_identifiers_and_large_groups_to_slight_excesses():
    summary = summary_of([[[700, 100], [100, 700], [70, 30], [130, 170]]], item=[11, 12, 13, 14])
    kinds = Level("kind", pd.Index(["cola", "cheese", "ham", "soap"]), csr_array(np.eye(4)))
    aisles = Level("aisle", pd.Index(["grocery", "meat", "home"]), csr_array(np.eye(3)[[0, 0, 1, 2]]))
    summary = replace(summary, modes=(summary.modes[0], replace(summary.modes[1], levels=(aisles, kinds))))
    assert summary.title(0) == "item: cola"
    assert summary.at_level("aisle").title(0) == "item: grocery, home"


@pytest.mark.parametrize(
    ("shares", "nonzeros", "is_held"),
    [
        ([0.05, 0.95], [1e3, 1e5], True),  # Far less than usual is still fifty nonzeros.
        ([0.002, 0.002], [100, 1e5], False),  # The usual share is a fifth of a nonzero.
        ([1e-6, 1e-6], [1e4, 1e5], True),  # The part is in much smaller units than the others.
    ],
)
def test_a_part_is_held_by_its_share_and_its_amount(shares, nonzeros, is_held):
    part = ModeSummary.of("award", pd.Index(["a"]), np.array([shares]), np.array(nonzeros), is_part=True)
    assert part.is_held(0) == bool(part.leaders(0, 1)) == is_held


def test_a_title_calls_a_node_of_one_label_by_that_labels_name():
    summary = summary_of([[[300, 0], [300, 0], [400, 0], [0, 1000]]], team=["BRO", "LAN", "CL", "NYA"])
    members = csr_array(np.eye(3)[[0, 0, 1, 2]])
    level = Level("franchise", pd.Index(["Dodgers", "CLE", "NYY"]), members)
    names = pd.Series(["Brooklyn", "Los Angeles", "Cleveland", "New York"])
    mode = replace(summary.modes[1], names=names, levels=(level,))
    assert replace(summary, modes=(summary.modes[0], mode)).title(0) == "team: Dodgers, Cleveland"
