from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import swiftdask as sd
from swiftdask.cp.model import CPModel
from swiftdask.cp.summary import summarize
from tests.fixtures.clinic import labelled


def test_a_notebook_shows_labels_as_text_and_names_no_sample():
    tensor = labelled(np.diag([3.0, 1.0]), patient=["secret-1", "secret-2"], drug=["<i>a</i>", "b"])
    model = sd.CPAPR(2).fit(tensor)
    for page in tensor._repr_html_(), model._repr_mimebundle_()["text/html"]:
        assert "&lt;i&gt;a&lt;/i&gt;" in page
        assert "<i>" not in page
        assert "secret" not in page
    assert "75.0%" in model._repr_html_()


def test_an_unfitted_model_shows_its_parameters():
    assert "sinkhorn_steps" in sd.SWIFT()._repr_html_()


def summary_of(counts, **labels):
    """Summarize components that are given as (labels, rank) counts in every mode but the samples'."""
    sizes = np.sum(counts[0], axis=0, dtype=float)
    factors = [np.empty((0, len(sizes))), *(np.divide(each, sizes) for each in counts)]
    indexes = {"sample": pd.Index([])} | {mode: pd.Index(index) for mode, index in labels.items()}
    return summarize(CPModel(sizes, factors), indexes, int(sizes.sum()))


def test_lifts_average_one_when_weighted_by_size(clinic_model):
    summary = summarize(clinic_model.calibrated(), clinic_model.labels_, clinic_model.nnz_)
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
