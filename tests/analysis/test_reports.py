import html
import json
import os
import re
import shutil
import subprocess

import numpy as np
import pandas as pd
import pytest

import swiftdask as sd
from tests import reference
from tests.fixtures.clinic import labelled
from tests.fixtures.exposures import random_exposure

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

MARKUP = '<img src=x onerror="alert(1)"> {{ 7 * 7 }} & $x$ 日本'

# The report runs no script, so a page around it reads what the browser made of it, wide and narrow.
INSPECTOR = """<!DOCTYPE html><meta charset="utf-8">
<iframe width="1200" srcdoc="PAGE"></iframe><iframe width="380" srcdoc="PAGE"></iframe>
<script>onload = () => document.body.textContent = JSON.stringify([frames[0], frames[1]].map(frame => {
  const page = frame.document, all = selector => [...page.querySelectorAll(selector)];
  return {
    text: page.body.innerText,
    images: all("img").map(image => image.naturalWidth > 0),
    curves: all("polygon").map(curve => curve.getBoundingClientRect().width > 200),
    links: all("a").map(link => page.getElementById(link.hash.slice(1)) !== null),
    overflow: page.documentElement.scrollWidth - page.documentElement.clientWidth,
    fetched: frame.performance.getEntriesByType("resource").length,
  };
}))</script>"""


def seen_in_chromium(page, folder):
    chromium = shutil.which("chromium") or pytest.skip("Chromium is not on the PATH.")
    inspector = folder / "inspector.html"
    inspector.write_text(INSPECTOR.replace("PAGE", html.escape(page)), "utf-8")
    flags = ["--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"]
    flags += ["--disable-background-networking", "--disable-component-update"]
    if hasattr(os, "geteuid") and os.geteuid() == 0:
        flags.append("--no-sandbox")
    command = [chromium, *flags, f"--user-data-dir={folder / 'profile'}", "--dump-dom", inspector.as_uri()]
    dumped = subprocess.run(command, capture_output=True, encoding="utf-8", check=True, timeout=120).stdout
    return json.loads(html.unescape(re.search(r"<body>(.*)</body>", dumped, re.DOTALL)[1]))


def test_a_browser_shows_the_whole_report_with_labels_as_text(clinic_model, tmp_path):
    first, second = clinic_model.factor("drug")[0].nlargest(2).index
    names = {"drug": {first: MARKUP, second: "long" * 60}}
    sd.report(clinic_model, tmp_path / "report.html", names=names, title=f"Title {MARKUP}")
    for seen in seen_in_chromium((tmp_path / "report.html").read_text("utf-8"), tmp_path):
        assert f"Title {MARKUP}" in seen["text"]
        assert f"{MARKUP} {first}" in seen["text"]
        assert seen["images"] == seen["curves"] == [True] * 3
        assert set(seen["links"]) == {True}
        assert seen["overflow"] == seen["fetched"] == 0


def test_the_report_gives_counts_lifts_and_settings(clinic, clinic_model):
    page = sd.report(clinic_model)
    loadings = clinic_model.calibrated().factors[1][:, 0]
    lift = loadings.max() / (clinic.to_dense()[:, loadings.argmax()].sum() / clinic.sum())
    assert re.search(rf"{loadings.max():.1%}</td>\s*<td[^>]*>×{lift:.1f}<", page)
    assert f"about {clinic_model.calibrated().weights[0]:,.0f} units." in page
    assert "<td>lam</td><td>(1.0, 100.0)</td>" in page
    assert clinic_model.costs_[1].description in page
    assert "still improving" not in page
    assert "secret" not in page
    assert "://" not in page


def test_samples_are_named_only_when_asked_for(clinic_model, clinic_model_without_samples):
    assert clinic_model.factor("patient")[0].idxmax() in sd.report(clinic_model, show_samples=True)
    assert "<b>80</b> patient" in sd.report(clinic_model_without_samples)
    with pytest.raises(ValueError, match="without its samples"):
        sd.report(clinic_model_without_samples, show_samples=True)


def test_a_cost_and_a_start_that_name_samples_stay_out(clinic, clinic_model):
    rows = clinic_model.factor("patient")
    start = [clinic_model.factor(mode) for mode in clinic.modes]
    model = sd.SWIFT(3, costs={"patient": sd.costs.Features(rows)}, init=start, max_iter=1).fit(clinic)
    page = sd.report(model)
    assert "secret" not in page
    assert "still improving" in page


@pytest.mark.parametrize("estimator", [sd.CPALS(4, max_iter=5), sd.CPAPR(1, max_iter=0)], ids=repr)
def test_a_baseline_with_empty_labels_has_no_gaps_in_its_report(clinic, estimator):
    array = clinic.to_dense()
    array[0] = array[:, 0] = array[:, :, 0] = 0
    page = sd.report(estimator.fit(labelled(array, **clinic.labels)), top=100)
    assert page.count("<article") == estimator.rank
    assert not re.search(r"\b(nan|inf)\b", re.sub(r"base64,[^\"]*", "", page))


def test_repeated_components_are_pointed_out():
    start = [np.ones((4, 2)), np.ones((3, 2))]
    page = sd.report(sd.CPAPR(2, init=start, max_iter=0).fit(np.ones((4, 3))))
    assert 'It resembles <a href="#component-1">#1</a> (1.00)' in page


def test_a_file_is_replaced_only_when_asked(clinic_model, tmp_path):
    path = tmp_path / "report.html"
    path.write_text("mine")
    with pytest.raises(ValueError, match="exists"):
        sd.report(clinic_model, path)
    assert path.read_text() == "mine"


def test_a_component_is_titled_by_what_sets_it_apart_and_not_by_what_is_everywhere():
    counts = np.kron([[9, 6, 0], [6, 0, 3]], np.ones((5, 1)))
    tensor = labelled(counts, patient=np.arange(10), drug=["saline", "insulin", "heparin"])
    start = [np.kron(np.eye(2), np.ones((5, 1))), counts[::5].T]
    page = sd.report(sd.CPAPR(2, init=start, max_iter=0).fit(tensor), top=1)
    assert re.findall(r"</span> drug: (\w+)</h3>", page) == ["insulin", "heparin"]
    assert re.search(r"Also distinctive:\s*<bdi>heparin</bdi> \(33.3%, ×2.7\)\.", page)


def test_stability_intervals_names_and_a_unit_are_shown(clinic, tmp_path):
    model = sd.CPAPR(3, n_jobs=1).fit(clinic).rename({0: MARKUP})
    found = sd.bootstrap(model, clinic, 3)
    page = sd.report(model, bootstrap=found, unit="orders")
    first = found.intervals.query("component == 0 and mode == 'drug'").nlargest(1, "loading").iloc[0]
    assert f"{100 * first['low']:.1f}–{100 * first['high']:.1f}%" in page
    assert f'Stability <span class="stable">{np.floor(100 * found.stability[0]) / 100:.2f}' in page
    assert f"{clinic.sum():,.0f} orders" in page
    assert html.unescape(page).count(MARKUP) == 2
    assert "<img src=x" not in page

    found.table.sample(frac=1, random_state=0).to_csv(tmp_path / "table.csv")
    saved = sd.report(model, bootstrap=pd.read_csv(tmp_path / "table.csv"), unit="orders")
    assert saved.partition("<h2>The fit")[0] == page.partition("<h2>The fit")[0]
    with pytest.raises(ValueError, match="not this model's"):
        sd.report(sd.CPAPR(2).fit(clinic), bootstrap=found)


@pytest.mark.parametrize("has_cost", [False, True])
def test_a_map_has_north_up_across_the_date_line_and_shows_no_sample(has_cost):
    places = pd.DataFrame({"lat": [-18, -14, -37], "lon": [178, -172, 175]}, ["Suva", "Apia", "AKL"])
    homes = pd.DataFrame({"lat": [1, 2], "lon": [3, 4]}, ["secret-1", "secret-2"])
    tables = {"home": homes, "port": places}
    tensor = labelled(np.array([[9, 4, 1], [9, 4, 1]]), home=homes.index, port=places.index)
    costs = {mode: sd.costs.Haversine(table) for mode, table in tables.items()} if has_cost else "auto"
    page = sd.report(sd.SWIFT(1, costs=costs).fit(tensor), coordinates=None if has_cost else tables)
    discs = re.findall(r'<circle cx="(\S+)" cy="(\S+)" r="(\S+)"><title>(\w+)', page)
    x, y, radius = (pd.Series({disc[3]: float(disc[place]) for disc in discs}) for place in range(3))
    assert x["AKL"] < x["Suva"] < x["Apia"]
    assert y["Apia"] < y["Suva"] < y["AKL"]
    assert (radius / radius["AKL"]).tolist() == pytest.approx([3, 2, 1], rel=0.03)
    assert "secret" not in page


@pytest.mark.parametrize("cost", ["auto", sd.costs.Hierarchy(separator="|")])
def test_a_hierarchy_is_rolled_up(cost):
    tensor = labelled(np.array([[5, 3, 2], [5, 3, 2]]), patient=[1, 2], code=["heart|a", "heart|b", "lung|c"])
    page = sd.report(sd.SWIFT(1, costs={"code": cost}).fit(tensor))
    assert re.search(r"By level 1:</b>\s*<bdi>heart</bdi> \(80.0%, ×1.0\), <bdi>lung</bdi> \(20.0%", page)


def test_the_effect_of_a_cost_is_that_of_the_plan_of_a_lone_entry():
    cost = np.array([[0, 0.5, 9], [0.5, 0, 9], [9, 9, 0]])
    tensor = labelled(np.array([[50, 30, 20], [50, 30, 20]]), patient=[1, 2], drug=["a", "b", "c"])
    model = sd.SWIFT(1, costs={"drug": cost}, rho=10).fit(tensor)
    plan = reference.optimal_plan(model.factors_[1][:, 0], np.eye(3)[0], cost, 10, model.lam_)
    assert f"<bdi>a</bdi> credited to <bdi>b</bdi>: {plan[1, 0] / plan.sum():.1%}" in sd.report(model)
    named = sd.report(model, names={1: {"a": "milk", "b": "milk"}})
    assert "<bdi>milk (a)</bdi> credited to <bdi>milk (b)</bdi>" in named


def test_curves_are_rates_under_an_exposure():
    exposure, dense = random_exposure("spans", (40, 3, 12), np.random.default_rng(0))
    X = sd.SparseTensor(
        np.argwhere(dense), dense[dense > 0], dense.shape, modes=["id", "code", "month"], exposure=exposure
    )
    model = sd.CPAPR(1).fit(X)
    for each in model, model.without_samples():
        page = sd.report(each)
        assert re.search(r"The rate peaks at <bdi>\d+</bdi> \(8.3%, ×1.0\)", page)
        assert f"about {dense.sum():,.0f} units" in page


def test_the_unit_and_the_rows_left_out_come_from_the_table():
    table = pd.DataFrame({"home": [1, 1, 2, 2], "item": ["a", "b", "a", None], "kilos": [100, 200, 300, 400]})
    page = sd.report(sd.CPAPR(1).fit(sd.read(table, ["home", "item"], value="kilos")))
    assert "add up to 600 units of kilos" in page
    assert "left out: 1." in page
