"""Every later version must open what an earlier one wrote.

Each folder in ``released`` was written by ``python -m tests.storage.test_released_formats FOLDER`` at that
format version. Add one for a new version, and never write a released one again.
"""

import json
import shutil
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import swiftdask as sd
from swiftdask.costs.resolve import resolve_costs
from swiftdask.estimators.storing import CLASSES
from swiftdask.io.stores.archive import FORMAT_VERSION
from swiftdask.io.stores.encoding import decode, encode
from swiftdask.io.stores.tensor_store import open_tensor, write_tensor
from swiftdask.runners.threads import ThreadRunner
from swiftdask.tensor.exposure import Exposure
from tests.fixtures.tables import weights

RELEASED = sorted((Path(__file__).parent / "released").glob("version*"))

DENSE = np.arange(48).reshape(4, 4, 3) % 5 / 2
LABELS = {
    "patient": pd.Index([10, 20, 30, 40]),
    "drug": pd.Index(["A.1", "A.2", "B.1", "é.1"]),
    "month": pd.period_range("2024-11", periods=3, freq="M"),
}
TENSOR = sd.SparseTensor(
    np.argwhere(DENSE), DENSE[DENSE > 0], DENSE.shape, modes=list(LABELS), labels=LABELS, attrs={"note": 1}
)
SPANS = Exposure.of(DENSE.shape, modes=(0, 2), starts=[[0, 1, 2, 3], [0, 1, 0, 0]], lengths=[3, 2, 2, 3])
PANEL = TENSOR.with_values(TENSOR.values * SPANS.at(TENSOR.coords.T)).with_exposure(SPANS)

CODES = pd.DataFrame(
    {"stay": list("aabbccdd"), "code": ["A.1", "A.2", "A.1", "A.3", "B.1", "B.2", "B.1", "A.2"]}
)
DRUGS = pd.DataFrame(
    {"stay": list("abcde"), "drug": ["insulin", "insulins", "heparin", "heparins", "insulin"]}
)
STACKED = sd.stack({"code": sd.read(CODES, list(CODES)), "drug": sd.read(DRUGS, list(DRUGS))})


def ingest_visit(url, patient, date, **options):
    visit = pd.DataFrame({"patient": [patient], "date": [date]})
    return sd.ingest(visit, url, modes=["patient", "date:month"], **options)


def drug_cost(recipe):
    with ThreadRunner(1) as runner:
        return resolve_costs([None, recipe, None], TENSOR, runner)[1]


def write_formats(folder):
    write_tensor(TENSOR, folder / "tensor")
    model = sd.SWIFT(2, costs={"drug": 1 - np.eye(4), "month": sd.costs.Line()}, max_iter=2, tol=0)
    model.fit(TENSOR, checkpoint=folder / "checkpoint").save(folder / "model")

    smoothed = sd.SWIFT(2, smoothing=200, max_iter=20, tol=0).fit(TENSOR)
    smoothed.save(folder / "smoothed")
    (folder / "smoothed.json").write_text(json.dumps(smoothed.transform(TENSOR).to_numpy().tolist()))

    write_tensor(PANEL[:2], folder / "panel")
    panel = write_tensor(PANEL[2:].sel(drug=LABELS["drug"][::-1]), folder / "panel", append=True)
    named = sd.SWIFT(2, costs={"drug": "names"}, max_iter=2, tol=0).fit(panel, output=folder / "panel-model")
    (folder / "panel.json").write_text(json.dumps(named.transform(PANEL).to_numpy().tolist()))

    costs = sd.costs
    stacked = write_tensor(STACKED, folder / "stacked")
    by_part = {"code": costs.Hierarchy(separator="."), "drug": "names"}
    pooled = sd.SWIFT(2, costs=by_part, resolution=3, max_iter=2, tol=0)
    pooled.fit(stacked, checkpoint=folder / "pooled-checkpoint").save(folder / "pooled")
    pools = {part: pooled.pools(part).tolist() for part in by_part}
    loadings = pooled.transform(STACKED).to_numpy().tolist()
    (folder / "pooled.json").write_text(json.dumps({"pools": pools, "loadings": loadings}))

    outage = pd.DataFrame({"patient": ["a"], "start": ["2021-02-01"], "end": [None]})
    ingest_visit(folder / "outage", "a", "2021-01-09", missing=outage)
    ingest_visit(folder / "outage", "b", "2021-02-09", append=True, missing=outage[:0])

    places = pd.DataFrame({"lat": [1.0, 2, 3, 5], "lon": [4.0, 3, 1, 1]}, LABELS["drug"])
    recipes = [
        costs.Features(places),
        costs.Features(places, "euclidean"),
        costs.Haversine(places),
        costs.Cycle(np.arange(4)),
        costs.Hierarchy(separator="."),
        costs.Sets(pd.Series(["a|b", "b", "c", "a|c"], LABELS["drug"])),
        costs.Neighbours(costs.Cosine(), k=2),
        costs.Uniform(),
        costs.Names(),
        costs.Scaled(costs.Hierarchy(separator="."), 2),
    ]
    expected = {
        "objective": model.objective_,
        "factors": [factor.tolist() for factor in model.factors_],
        "loadings": model.transform(TENSOR).to_numpy().tolist(),
        "costs": encode(
            [[recipe, (cost := drug_cost(recipe)), cost.to_dense()] for recipe in recipes],
            "c",
            classes=CLASSES,
        ),
    }
    (folder / "expected.json").write_text(json.dumps(expected))


@pytest.fixture(params=RELEASED, ids=lambda folder: folder.name)
def folder(request):
    return request.param


@pytest.fixture
def expected(folder):
    return json.loads((folder / "expected.json").read_text())


def test_every_version_is_represented():
    assert {folder.name for folder in RELEASED} == {f"version{n + 1}" for n in range(FORMAT_VERSION)}


def test_the_store_opens(folder):
    stored = open_tensor(folder / "tensor")
    np.testing.assert_array_equal(stored.load().to_dense(), DENSE)
    assert stored.attrs == {"note": 1}
    for mode, labels in TENSOR.labels.items():
        pd.testing.assert_index_equal(stored.labels[mode], labels)


def test_the_model_loads_and_transforms_as_it_did(folder, expected):
    model = sd.load_model(folder / "model")
    assert model.objective_ == expected["objective"]
    assert [factor.tolist() for factor in model.factors_] == expected["factors"]
    assert set(model.components()["mode"]) == set(LABELS)
    np.testing.assert_allclose(model.transform(TENSOR), expected["loadings"], rtol=0.02, atol=0.02)


@pytest.mark.parametrize("later", RELEASED[2:], ids=lambda folder: folder.name)
def test_an_appended_store_with_an_exposure_opens_and_so_does_its_model(later):
    assert open_tensor(later / "panel").load().fingerprint() == PANEL.fingerprint()
    model, loadings = sd.load_model(later / "panel-model"), json.loads((later / "panel.json").read_text())
    assert list(model.factor("patient").index) == list(LABELS["patient"])
    np.testing.assert_allclose(model.transform(PANEL), loadings, rtol=0.02, atol=0.02)


@pytest.mark.parametrize("later", RELEASED[3:], ids=lambda folder: folder.name)
def test_a_stacked_store_opens_and_its_pooled_fit_goes_on(later, tmp_path):
    stored, model = open_tensor(later / "stacked"), sd.load_model(later / "pooled")
    assert (stored.load().fingerprint(), list(stored.parts)) == (STACKED.fingerprint(), ["code", "drug"])
    expected = json.loads((later / "pooled.json").read_text())
    np.testing.assert_allclose(model.transform(STACKED), expected["loadings"], rtol=0.02, atol=0.02)

    checkpoint = shutil.copytree(later / "pooled-checkpoint", tmp_path / "checkpoint")
    resumed = sd.SWIFT(**model.get_params() | {"max_iter": 4}).fit(stored, checkpoint=checkpoint, resume=True)
    pd.testing.assert_frame_equal(resumed.history_[:2], model.history_[:2])
    for each in (model, resumed):
        assert {part: each.pools(part).tolist() for part in stored.parts} == expected["pools"]


@pytest.mark.parametrize("later", RELEASED[3:], ids=lambda folder: folder.name)
def test_an_open_span_of_a_store_goes_on_into_appended_months(later, tmp_path):
    url = shutil.copytree(later / "outage", tmp_path / "outage")
    nothing = pd.DataFrame(columns=["patient", "start", "end"])
    stored = ingest_visit(url, "c", "2021-03-09", append=True, missing=nothing)
    assert weights(stored.load()).tolist() == [[1, 0, 0], [1, 1, 1], [1, 1, 1]]


def test_a_smoothed_model_gives_the_same_embeddings_even_if_saved_again(folder, tmp_path):
    loadings = json.loads((folder / "smoothed.json").read_text())
    sd.load_model(folder / "smoothed").save(tmp_path / "again", samples=False)
    for url in (folder / "smoothed", tmp_path / "again"):
        # The stored rows stopped within 3e-4 of their mass from the least loss.
        errors = abs(sd.load_model(url).transform(TENSOR).to_numpy() - loadings)
        assert (errors <= 3e-4 * np.sum(loadings, axis=1, keepdims=True)).all()


def test_a_checkpoint_of_format_1_goes_on_under_the_defaults_of_format_3(tmp_path, caplog):
    events = open_tensor(RELEASED[0] / "events")
    checkpoint = shutil.copytree(RELEASED[0] / "events-checkpoint", tmp_path / "checkpoint")
    resumed = sd.SWIFT(2, n_init=2).fit(events, checkpoint=checkpoint, resume=True)
    fresh = sd.SWIFT(2, n_init=2).fit(events)
    assert "another loss" in caplog.text
    # Release 0.3.0 resumes it to this objective. A new fit has other automatic costs, and so another one.
    assert resumed.objective_ == pytest.approx(7221.74, abs=1e-3 * events.sum())
    assert fresh.objective_ != pytest.approx(resumed.objective_, abs=1e-3 * events.sum())
    assert resumed.history_["objective"].diff().max() < 1e-3 * events.sum()
    assert sd.factor_match_score(resumed.factors_, fresh.factors_) > 0.99


@pytest.mark.parametrize("is_stored", [True, False])
def test_the_checkpoint_resumes(folder, tmp_path, is_stored):
    earlier = sd.load_model(folder / "model")
    checkpoint = shutil.copytree(folder / "checkpoint", tmp_path / "checkpoint")
    model = sd.SWIFT(**earlier.get_params() | {"max_iter": 5})
    model.fit(open_tensor(folder / "tensor") if is_stored else TENSOR, checkpoint=checkpoint, resume=True)
    pd.testing.assert_frame_equal(model.history_[:2], earlier.history_[:2])
    assert model.objective_ < earlier.objective_


def test_every_kind_of_cost_is_still_understood(expected):
    for recipe, cost, matrix in decode(expected["costs"], classes=CLASSES):
        np.testing.assert_allclose(cost.to_dense(), matrix, atol=1e-6)
        assert drug_cost(recipe).size == 4


if __name__ == "__main__":
    write_formats(Path(sys.argv[1]))
