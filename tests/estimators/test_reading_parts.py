"""A part's name serves wherever a mode's does, in all that a fitted model is asked."""

import copy

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import swiftdask as sd
from swiftdask.cp.observed import denominator

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

CODES = {"heart": [401, 402, 410], "lung": [512, 513, 518]}
DRUGS = {"heart": ["aspirin", "statin"], "lung": ["steroid", "oxygen"]}
TITLES = {"4": "Circulatory", "5": "Respiratory", "401": "Hypertension"}


def table(labels, draws, stays):
    rng = np.random.default_rng(draws)
    rows = [
        (f"secret {kind} {number}", label, rng.integers(3))
        for kind, size in stays.items()
        for number in range(size)
        for label in rng.choice(labels[kind], draws)
    ]
    return pd.DataFrame(rows, columns=["stay", "label", "day"])


def stacked(*further, codes=CODES, drugs=DRUGS, **options):
    modes = ["stay", "label", *further]
    diagnoses = sd.read(table(codes, 2, {"heart": 40, "lung": 20}), modes)
    return sd.stack(
        {"diagnosis": diagnoses, "drug": sd.read(table(drugs, 20, {"heart": 30, "lung": 20}), modes)},
        **options,
    )


TENSOR = stacked(unobserved=["drug"])


@pytest.fixture(scope="module", params=["CPAPR", "SWIFT", "pooled"])
def model(request):
    costs = {"diagnosis": sd.costs.Hierarchy(prefixes=(1, 2), names=TITLES), "drug": "names"}
    swift = sd.SWIFT(2, costs=costs, resolution={"diagnosis": 3 if request.param == "pooled" else None})
    return (sd.CPAPR(2) if request.param == "CPAPR" else swift).fit(TENSOR)


@pytest.mark.parametrize("mode", range(3))
def test_each_part_is_contracted_with_its_own_exposure(mode):
    tensor = stacked("day", unobserved=["drug"])
    factors = [np.random.default_rng(size).random((size, 2)) for size in tensor.shape]
    seen = np.ones(tensor.shape)
    seen[~tensor.labels["stay"].isin(table(DRUGS, 20, {"heart": 30, "lung": 20})["stay"]), 6:] = 0
    operands = [np.ones_like(factor) if number == mode else factor for number, factor in enumerate(factors)]
    expected = np.einsum(f"ijk,ir,jr,kr->{'ijk'[mode]}r", seen, *operands)
    assert_allclose(np.broadcast_to(denominator(tensor.exposure, factors, mode), expected.shape), expected)


def test_each_part_has_its_own_labels_and_loadings(model):
    assert model.factor("diagnosis").index.tolist() == [401, 402, 410, 512, 513, 518]
    assert_allclose(np.vstack([model.factor("diagnosis"), model.factor("drug")]), model.factor("feature"))
    table = model.components().query("component == 0")
    assert table["mode"].unique().tolist() == ["stay", "diagnosis", "drug"]
    assert set(table.query("mode == 'diagnosis'")["label"][:3]) == set(CODES["heart"])
    assert_allclose(table.query("mode != 'stay'").groupby("mode")["loading"].sum(), 1)
    summary = model.summary()
    assert_allclose(summary.mode("diagnosis").shares, 2 / 22, rtol=0.1)
    assert summary.title(1).startswith("diagnosis: ")
    assert " · drug: " in summary.title(1)


def test_a_parts_cells_are_reconstructed_by_its_own_labels(model):
    totals = model.reconstruct({"stay": "secret lung 0", "diagnosis": [401, 402, 410, 512, 513, 518]})
    assert totals.sum() == pytest.approx(2, rel=0.1)
    assert model.reconstruct({"drug": "oxygen"})[0] == model.reconstruct({"feature": "drug:oxygen"})[0]
    # The drugs of this stay were not observed, and are filled in from its diagnoses.
    assert model.reconstruct({"stay": "secret heart 39", "drug": DRUGS["heart"]}).sum() == pytest.approx(
        20, rel=0.15
    )
    with pytest.raises(ValueError, match="just one of the parts"):
        model.reconstruct({"diagnosis": 401, "drug": "oxygen"})


def test_a_parts_hierarchy_gives_levels_and_display_names(model):
    if not any(model.costs_):
        with pytest.raises(ValueError, match="Levels come from a cost"):
            model.components(level=1)
        return
    by_level = model.components(1, level=1).set_index(["mode", "component"])["label"]
    assert by_level["diagnosis"].tolist() == ["Circulatory", "Respiratory"]
    assert by_level["drug"][0] in DRUGS["heart"]
    assert model.components().query("label == 401")["description"].unique().tolist() == ["Hypertension"]


@pytest.mark.parametrize("samples", [True, False])
def test_a_saved_model_takes_new_labels_in_its_first_part(model, samples, tmp_path):
    model.save(tmp_path, samples=samples)
    assert samples == any(b"secret" in path.read_bytes() for path in tmp_path.rglob("*") if path.is_file())
    loaded = sd.load_model(tmp_path)
    assert loaded.summary().overview().equals(model.summary().overview())
    grown = stacked(codes=CODES | {"lung": [511, 512, 513, 518]}, unobserved=["drug"])
    loaded.set_params(**model.get_params()).update(grown)
    assert loaded.factor("diagnosis", raw=False).loc[511].argmax() == 1
    assert_allclose(loaded.factor("drug", raw=False), model.factor("drug", raw=False), atol=0.02)


def test_an_update_holds_a_fixed_part_while_another_grows():
    start = sd.CPAPR(2).fit(tensor := stacked())
    model = sd.SWIFT(2, init=start.cp_, fixed_modes=["drug"]).fit(tensor)
    model.update(stacked(codes=CODES | {"lung": [511, 512]}))
    held, given = model.factor("drug"), start.factor("drug")
    assert_allclose(held / held.sum(), given / given.sum(), atol=1e-9)
    with pytest.raises(ValueError, match="factor of drug is fixed"):
        model.update(stacked(drugs=DRUGS | {"lung": ["air"]}))


def test_an_update_needs_every_part(model):
    with pytest.raises(ValueError, match="lack the model's part diagnosis"):
        copy.copy(model).update(sd.stack({"drug": TENSOR.part("drug"), "other": TENSOR.part("diagnosis")}))
    drugs = table(DRUGS, 2, {"heart": 5})
    with pytest.raises(ValueError, match="lack the model's part diagnosis"):
        copy.copy(model).update(sd.read({"drug": drugs}, like=model))


def test_a_baseline_takes_a_cost_for_a_part():
    tensor = stacked()
    near = pd.DataFrame(np.zeros((4, 4)), *[tensor.parts["drug"].labels] * 2) + 0.1 - 0.1 * np.eye(4)
    plain, drawn = (
        sd.SimilarityCP(2, mu=1e5, costs={"diagnosis": None, "drug": cost}).fit(tensor).factor("drug")
        for cost in (1 - np.eye(4), near)
    )
    assert (drawn.max(axis=1) / drawn.sum(axis=1)).max() < (plain.max(axis=1) / plain.sum(axis=1)).max()
