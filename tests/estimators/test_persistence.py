import json

import numpy as np
import pandas as pd
import pytest
import zarr
from dask.base import tokenize
from sklearn.exceptions import NotFittedError

import swiftdask as sd
from swiftdask.estimators.persistence import estimator_from_json, estimator_to_json
from swiftdask.io.errors import OutputExistsError, StoreError
from swiftdask.io.stores.archive import open_archive
from swiftdask.io.stores.tensor_store import write_tensor
from tests.fixtures.toy_work import counts, random_factors

PATIENTS = pd.CategoricalIndex([f"secret-{n:03}" for n in range(60)])
DRUGS = pd.Index([f"drug{n:02}" for n in range(20)])
TENSOR = counts(
    (60, 20, 15),
    1500,
    modes=["patient", "drug", "day"],
    labels={"patient": PATIENTS, "drug": DRUGS, "day": pd.date_range("2024-01-01", periods=15)},
    attrs={"value": "dose"},
)


def line(labels):
    places = np.arange(len(labels)) / len(labels)
    return pd.DataFrame(abs(places[:, None] - places), labels, labels)


class Extended(sd.CPAPR):
    def __init__(self, rank=2, *, max_iter=2, tol=0, shade="blue"):
        super().__init__(rank, max_iter=max_iter, tol=tol)
        self.shade = shade


@pytest.fixture(scope="module")
def model():
    costs = {"patient": line(PATIENTS), "drug": line(DRUGS), "day": sd.costs.Line()}
    options = {"rho": np.float32(5), "init": random_factors(TENSOR.shape), "max_iter": 3, "tol": 0}
    return sd.SWIFT(np.int64(3), costs=costs, **options).fit(TENSOR)


def test_a_model_comes_back_equal(model, folder_url):
    model.save(f"{folder_url}/run.zarr")
    found = sd.load_model(f"{folder_url}/run.zarr")
    assert estimator_to_json(found) == estimator_to_json(model)
    assert (type(found), type(found.rank), type(found.rho)) == (sd.SWIFT, int, float)
    assert vars(found).keys() == vars(model).keys()
    assert (found.objective_, found.modes_, found.attrs_) == (model.objective_, TENSOR.modes, TENSOR.attrs)
    np.testing.assert_equal(found.factors_, model.factors_)
    pd.testing.assert_frame_equal(found.history_, model.history_)
    pd.testing.assert_frame_equal(found.components(), model.components())
    pd.testing.assert_frame_equal(found.transform(TENSOR), model.transform(TENSOR), check_exact=True)


@pytest.mark.parametrize("name", ["CPALS", "CPNMU", "CPAPR", "GCP", "SupervisedCP", "SimilarityCP"])
def test_every_baseline_comes_back(name, tmp_path):
    fitted = getattr(sd, name)(rank=2, max_iter=2, tol=0).fit(TENSOR, np.arange(60) % 2)
    fitted.save(tmp_path, samples=False)
    found = sd.load_model(tmp_path)
    assert (type(found), found.get_params()) == (type(fitted), fitted.get_params())
    pd.testing.assert_frame_equal(found.transform(TENSOR[:4]), fitted.transform(TENSOR[:4]))


def test_zarr_reads_the_factors(model, tmp_path):
    model.save(tmp_path)
    group = zarr.open_group(tmp_path, mode="r")
    records = group.attrs["swiftdask"]["contents"]["fitted"]["factors_"]
    np.testing.assert_equal([group[r["data"]["path"]][:] for r in records], model.factors_)


def test_a_model_without_samples_holds_nothing_of_them_and_still_transforms(model, tmp_path):
    model.save(tmp_path, samples=False)
    assert not any(b"secret" in path.read_bytes() for path in tmp_path.rglob("*") if path.is_file())
    members = zarr.open_group(tmp_path, mode="r").members(max_depth=None)
    assert not any(60 in getattr(member, "shape", ()) for _, member in members)
    pd.testing.assert_frame_equal(sd.load_model(tmp_path).transform(TENSOR), model.transform(TENSOR))
    assert len(model.factors_[0]) == len(model.labels_["patient"]) == model.costs_[0].size == 60


@pytest.mark.parametrize("estimator", [sd.SWIFT, sd.SimilarityCP])
def test_another_modes_table_does_not_give_the_samples_away(estimator, tmp_path):
    mode = TENSOR.modes[1]
    listed = [*TENSOR.labels["patient"], *TENSOR.labels[mode]]
    table = pd.DataFrame(np.random.default_rng(0).random((len(listed), 2)), listed)
    fitted = estimator(rank=2, costs={mode: sd.costs.Features(table)}, max_iter=2, tol=0).fit(TENSOR)
    fitted.save(tmp_path, samples=False)
    assert not any(b"secret" in path.read_bytes() for path in tmp_path.rglob("*") if path.is_file())
    pd.testing.assert_frame_equal(sd.load_model(tmp_path).transform(TENSOR), fitted.transform(TENSOR))


def test_without_samples_only_what_is_known_to_be_safe_is_kept(tmp_path):
    drugs = pd.CategoricalIndex(DRUGS, [*DRUGS, *PATIENTS])
    attrs = {"outliers": list(PATIENTS[:2]), "rows": 1500}
    tensor = counts(TENSOR.shape, 1500, labels={"mode0": PATIENTS, "mode1": drugs}, attrs=attrs)
    Extended(shade=dict.fromkeys(PATIENTS[:2], "red")).fit(tensor).save(tmp_path, samples=False)
    assert not any(b"secret" in path.read_bytes() for path in tmp_path.rglob("*") if path.is_file())
    found = sd.load_model(tmp_path)
    assert (found.shade, found.attrs_, list(found.labels_["mode1"])) == ("blue", {"rows": 1500}, list(DRUGS))


def test_a_cost_without_a_table_stays_a_recipe_without_the_samples():
    recipe = sd.costs.Hierarchy(prefixes=(4, 5))
    bare = sd.SWIFT(2, costs={"drug": recipe}, max_iter=0).fit(TENSOR).without_samples()
    assert bare.costs["drug"] is recipe


def test_replacing_a_model_with_one_without_samples_leaves_no_trace_of_them(model, tmp_path):
    model.save(tmp_path)
    with pytest.raises(OutputExistsError):
        model.save(tmp_path)
    model.save(tmp_path, overwrite=True, samples=False)
    assert not any(b"secret" in path.read_bytes() for path in tmp_path.rglob("*") if path.is_file())


def test_a_model_never_replaces_its_data(model, tmp_path):
    write_tensor(TENSOR, tmp_path)
    with pytest.raises(StoreError, match="holds a tensor store"):
        model.save(tmp_path, overwrite=True)


def test_the_loss_of_any_chunk_is_noticed(model, tmp_path):
    model.save(tmp_path)
    # A lost chunk of zeros reads as it was written.
    chunks = [chunk for chunk in tmp_path.rglob("c.*") if zarr.open_array(chunk.parent, mode="r")[...].any()]
    assert len(chunks) > 10
    for chunk in chunks:
        hidden = chunk.rename(tmp_path / "hidden")
        with pytest.raises(StoreError, match=f"{chunk.parent.name}.* missing"):
            sd.load_model(tmp_path)
        hidden.rename(chunk)


def test_fitted_attributes_cannot_be_assigned(model):
    with pytest.raises(AttributeError, match="read-only"):
        model.weights_ = np.ones(3)


def test_dask_tells_apart_two_fits_with_the_same_parameters():
    first, second = (sd.CPAPR(2, max_iter=0).fit(part) for part in (TENSOR[:30], TENSOR[30:]))
    assert tokenize(first) == tokenize(first) != tokenize(second)


def test_an_unfitted_model_is_not_saved(tmp_path):
    with pytest.raises(NotFittedError):
        sd.SWIFT().save(tmp_path)


def test_a_subclass_loads_and_a_parameter_that_it_has_gained_takes_its_default(tmp_path, monkeypatch):
    with monkeypatch.context() as earlier:
        earlier.setattr(Extended, "_get_param_names", classmethod(lambda cls: ["rank"]))
        Extended(rank=3, shade="red").fit(TENSOR).save(tmp_path)
    assert "shade" not in open_archive(tmp_path, "model").contents["parameters"]
    found = sd.load_model(tmp_path)
    assert (type(found), found.rank, found.shade) == (Extended, 3, "blue")


def test_parameters_travel_as_json_and_give_the_same_fit(model):
    rebuilt = estimator_from_json(json.loads(json.dumps(estimator_to_json(model), allow_nan=False)))
    assert not hasattr(rebuilt, "factors_")
    np.testing.assert_equal(rebuilt.fit(TENSOR).factors_, model.factors_)


@pytest.mark.parametrize("name", ["os.system", "read", "Nothing"])
def test_a_record_can_name_only_an_estimator(name):
    with pytest.raises(StoreError, match="not known here"):
        estimator_from_json({"estimator": name, "parameters": {}})
