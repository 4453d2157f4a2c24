import html
import json
import os
import re
import shutil
import subprocess

import numpy as np
import pytest

import swiftdask as sd
from tests.fixtures.clinic import labelled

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
