import copy
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import pyttb
import tensorly
import xarray
from python_calamine import CalamineWorkbook

import swiftdask as sd
from swiftdask.io import exchange
from swiftdask.io.stores.tensor_store import write_tensor
from swiftdask.tensor.exposure import Exposure
from swiftdask.tensor.shards import Sharded

DRUGS = ["-1", "007", "1e5", "=1+1", "@café", "NA"]


@pytest.fixture(scope="module")
def tensor():
    rng = np.random.default_rng(0)
    events = pd.DataFrame(
        {
            "patient": rng.integers(5, size=200) + 2**40,
            "../drug": rng.choice(DRUGS, 200),
            "time": pd.Timestamp("2024-01-01") + pd.to_timedelta(rng.integers(20, size=200), "D"),
            "dose": rng.random(200),
        }
    )
    return sd.read(events, ["patient", "../drug", "time:week", "time:monthofyear"], "dose")


@pytest.fixture(scope="module")
def model(tensor):
    return sd.CPNMU(rank=2, max_iter=2, tol=0, init="random").fit(tensor)


def full(weights, factors):
    return np.einsum("r,ir,jr,kr,lr->ijkl", weights, *factors)


def test_one_table_holds_the_whole_model(model, tmp_path):
    exchange.export(model, tmp_path / "model.parquet", raw=True)
    table = pd.read_parquet(tmp_path / "model.parquet").set_index(["mode", "label"])
    assert table.columns.tolist() == ["component_0", "component_1"]
    np.testing.assert_array_equal(table.loc["", "weight"], model.weights_)
    for mode, factor in zip(model.modes_, model.factors_, strict=True):
        np.testing.assert_array_equal(table.loc[mode], factor)
    assert table.loc["../drug"].index.tolist() == DRUGS


def test_a_folder_holds_csv_that_a_spreadsheet_cannot_run(model, tmp_path):
    exchange.export(model, tmp_path / "factors", raw=True)
    assert {path.name for path in tmp_path.rglob("*.csv")} == {
        f"{stem}.csv" for stem in ("weights", "patient", "_drug", "time_week", "time_monthofyear")
    }
    path = tmp_path / "factors" / "_drug.csv"
    table = pd.read_csv(path, index_col=0, keep_default_na=False)
    assert table.index.tolist() == ["-1", "007", "1e5", "'=1+1", "'@café", "NA"]
    np.testing.assert_allclose(table, model.factors_[1], rtol=1e-12)
    assert path.read_bytes().startswith("\ufeff".encode())


def test_a_workbook_holds_labels_as_text(model, tmp_path):
    exchange.export(model.factor("../drug"), tmp_path / "drugs.xlsx")
    _, *rows = (
        CalamineWorkbook.from_path(tmp_path / "drugs.xlsx")
        .get_sheet_by_index(0, load_merged_cells=False)
        .to_python()
    )
    assert [row[0] for row in rows] == DRUGS
    np.testing.assert_allclose([row[1:] for row in rows], model.factors_[1], rtol=1e-14)


def test_xarray_has_the_labels_as_coordinates(model, tmp_path):
    dataset = exchange.to_xarray(model, raw=True)
    np.testing.assert_array_equal(dataset["../drug_factor"].sel({"../drug": "007"}), model.factors_[1][1])
    exchange.export(model, tmp_path / "model.nc", raw=True)
    loaded = xarray.load_dataset(tmp_path / "model.nc", engine="scipy")
    np.testing.assert_array_equal(
        loaded["time_week_factor"].sel(time_week="2024-01-08"), model.factors_[2][1]
    )
    assert loaded["_drug"].to_numpy().tolist() == DRUGS
    assert int(loaded["patient"][0]) == 2**40


def test_models_go_to_other_libraries_and_come_back_as_starts(model, tensor, tmp_path):
    expected = full(model.weights_, model.factors_)
    exchange.export(model, tmp_path / "model.tns", raw=True)
    ktensor, cp_tensor = exchange.to_pyttb(model, raw=True), exchange.to_tensorly(model, raw=True)
    np.testing.assert_allclose(ktensor.full().data, expected)
    np.testing.assert_allclose(tensorly.cp_to_tensor(cp_tensor), expected)
    np.testing.assert_allclose(pyttb.import_data(str(tmp_path / "model.tns")).full().data, expected)
    starts = [
        exchange.from_pyttb(ktensor.copy().normalize()),
        exchange.from_tensorly(tensorly.cp_normalize(cp_tensor)),
        exchange.read_ktensor(tmp_path / "model.tns"),
    ]
    for start in starts:
        started = sd.CPNMU(rank=2, init=start, max_iter=0).fit(tensor)
        np.testing.assert_allclose(full(started.weights_, started.factors_), expected, atol=1e-9)


def test_a_start_is_matched_to_new_data_by_label():
    old = sd.read(pd.DataFrame({"patient": list("abb"), "drug": list("yzz")}), "patient,drug")
    new = sd.read(pd.DataFrame({"patient": list("bcc"), "drug": list("xyz")}), "patient,drug")
    model = sd.CPNMU(rank=1, init=[[[0.2], [0.8]], [[0.1], [0.9]]], max_iter=0).fit(old)
    _, (patients, drugs) = exchange.start_from(model, new)
    np.testing.assert_allclose(patients[:, 0], np.array([0.8, 0.5]) / 1.3)
    np.testing.assert_allclose(drugs[:, 0], np.array([0.5, 0.1, 0.9]) / 1.5)


def test_tensors_go_to_pyttb_and_back(tensor):
    sptensor = exchange.to_pyttb(tensor)
    np.testing.assert_array_equal(sptensor.full().data, tensor.to_dense())
    assert exchange.from_pyttb(sptensor).fingerprint() == tensor.fingerprint()


@pytest.mark.parametrize("is_stored", [False, True])
def test_a_tns_file_gives_back_the_same_entries_and_shape(tensor, tmp_path, is_stored):
    exchange.export(write_tensor(tensor, tmp_path / "x.zarr") if is_stored else tensor, tmp_path / "x.tns")
    assert sd.read(tmp_path / "x.tns").fingerprint() == tensor.fingerprint()
    assert np.loadtxt(tmp_path / "x.tns")[:, :-1].min() == 1
    labels = pd.read_csv(tmp_path / "x.labels.csv").set_index(["mode", "index"])["label"]
    assert labels["time:monthofyear", 12] == "Dec"


def test_an_empty_tensor_keeps_its_shape(tmp_path):
    exchange.export(sd.SparseTensor([], [], (2, 3)), tmp_path / "x.tns")
    assert sd.read(tmp_path / "x.tns").shape == (2, 3)


def test_nothing_is_replaced_unasked(model, folder_url):
    exchange.export(model, f"{folder_url}/model.csv")
    with pytest.raises(ValueError, match="exists"):
        exchange.export(model, f"{folder_url}/model.csv")
    assert exchange.export(model, f"{folder_url}/model.csv", overwrite=True) == [f"{folder_url}/model.csv"]


def test_what_cannot_be_exported_is_refused(model, tmp_path):
    with pytest.raises(ValueError, match=r"suffixes \.csv"):
        exchange.export(model, tmp_path / "model.json")
    with pytest.raises(ValueError, match="fitted model"):
        exchange.export(sd.CPNMU(), tmp_path / "model.csv")


@pytest.mark.parametrize(
    "column",
    [
        pd.date_range("2024-01-01", periods=2, tz="Europe/Paris"),
        pd.cut([1, 9], 2),
        pd.to_timedelta([1, 2], "D"),
    ],
)
def test_labels_that_netcdf_lacks_become_text(tmp_path, column):
    tensor = sd.read(pd.DataFrame({"p": ["a", "b"], "d": column}), ["p", "d"])
    sd.export(sd.CPNMU(rank=1, max_iter=0).fit(tensor), tmp_path / "model.nc")
    assert list(xarray.load_dataset(tmp_path / "model.nc")["d"]) == list(tensor.labels["d"].astype("str"))


@pytest.mark.parametrize("modes", [["component", "weights"], ["a b", "a_b"], ["d", "d_factor"], ["人", "薬"]])
def test_any_names_of_modes_go_into_netcdf(tmp_path, modes):
    model = sd.CPNMU(rank=1, max_iter=0).fit(sd.read(np.ones((2, 3)), modes))
    sd.export(model, tmp_path / "model.nc")
    shapes = [array.shape for array in xarray.load_dataset(tmp_path / "model.nc").values()]
    assert sorted(shapes) == [(1,), (2, 1), (3, 1)]


@pytest.mark.parametrize("suffix", exchange.TABLE_SUFFIXES)
def test_every_result_goes_into_every_kind_of_table(tmp_path, suffix):
    results = [
        (pd.DataFrame({"label": ["a", 7, None], "x": 0.5}), {"label": ["a", "7", ""], "x": ["0.5"] * 3}),
        (pd.Series([0.5], pd.Index(["007"], name="p"), name="anomaly"), {"p": ["007"], "anomaly": ["0.5"]}),
        (np.array([[0.5, 1.5]]), {"0": ["0.5"], "1": ["1.5"]}),
    ]
    for result, expected in results:
        (path,) = sd.export(result, tmp_path / f"table{suffix}", overwrite=True)
        assert sd.read_table(path).to_dict("list") == expected


@pytest.mark.parametrize("suffix", exchange.TABLE_SUFFIXES)
def test_a_table_in_parts_is_written_as_the_whole_is(tmp_path, suffix):
    table = pd.DataFrame({0: [0.5, 1.5, 2.5]}, pd.Index(["a", "=b", "é"], name="p"))
    sd.export(table, tmp_path / f"whole{suffix}")
    sd.export(iter([table[:2], table[2:2], table[2:]]), tmp_path / f"parts{suffix}")
    whole, parts = (tmp_path / f"{name}{suffix}" for name in ("whole", "parts"))
    pd.testing.assert_frame_equal(sd.read_table(parts), sd.read_table(whole))
    assert parts.read_bytes()[:3] == whole.read_bytes()[:3]


def test_a_failed_export_leaves_the_earlier_file(tmp_path):
    def parts():
        yield np.ones((2, 2))
        raise OSError("The cluster is gone.")

    (tmp_path / "rows.parquet").write_bytes(b"earlier")
    with pytest.raises(OSError, match="cluster is gone"):
        sd.export(parts(), tmp_path / "rows.parquet", overwrite=True)
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [b"earlier"]


@pytest.mark.parametrize("name", ["model.csv", "model.tns", "folder"])
def test_rows_in_shards_are_exported_without_being_gathered(model, tmp_path, name):
    named = copy.copy(model).rename({1: "sepsis"})
    files = sd.export(named, tmp_path / "whole" / name)
    samples = named.fitted_.samples
    shards = {"factor": Sharded.of(samples.factor, 2), "labels": Sharded.of(samples.labels, 3)}
    named.fitted_ = replace(named.fitted_, samples=replace(samples, **shards))
    planned = exchange.export_paths(named, tmp_path / "parts" / name)
    assert sd.export(named, tmp_path / "parts" / name) == list(map(str, planned))
    assert [file.content() for file in planned] == [Path(file).read_bytes() for file in files]
    assert isinstance(named.factors_.stored(0), Sharded)
    assert isinstance(named.labels_.stored("patient"), Sharded)
    assert list(exchange.to_frame(named)) == ["mode", "label", "component_0", "sepsis"]


def test_an_exposure_is_exported_beside_the_entries(tmp_path, caplog):
    spans = Exposure.of((2, 4), modes=(0, 1), starts=[[0, 1], [0, 2]], lengths=[3, 2])
    tensor = sd.SparseTensor([[0, 1]], [5], (2, 4), modes=["member", "month"], exposure=spans)
    stored = write_tensor(tensor, tmp_path / "x.zarr")
    _, beside = sd.export(stored, tmp_path / "x.tns")
    assert pd.read_csv(beside).fillna(-1).to_numpy().tolist() == [[-1, -1, -1, 0], [1, 1, 3, 1], [2, 3, 2, 1]]
    assert sd.to_pyttb(stored).full().data[0, 1] == 5
    assert caplog.text.count("cannot hold the tensor's exposure") == 2


@pytest.mark.parametrize(
    "labels",
    [
        pd.Index([" a", "=b", "'=b", 'c,"\n', "NA", ""]),
        pd.Index([2**60 + 1, -7]),
        pd.Index([0.1, 1e-9]),
        pd.Index([True, False]),
        pd.date_range("2024-03-30", periods=3),
        pd.date_range("2024-10-27", periods=4, freq="h", tz="Europe/Paris"),
        pd.period_range("2024-01", periods=2, freq="M"),
        pd.CategoricalIndex(["low", "high"], ["low", "high"], ordered=True),
    ],
    ids=lambda labels: str(labels.dtype),
)
def test_a_tns_file_reads_back_with_its_labels_and_exposure(tmp_path, either, labels):
    shape, modes = (2, len(labels)), ["length", "=code"]
    spans = Exposure.of(shape, modes=(1, 0), starts=[[0], [1]], weights=0.1, fill=1)
    tensor = sd.SparseTensor([[0, 1]], [5], shape, modes=modes, labels={"=code": labels}, exposure=spans)
    sd.export(tensor, tmp_path / "x.tns")
    again = either(tmp_path / "x.tns")
    assert (again.modes, again.load().fingerprint()) == (tensor.modes, tensor.fingerprint())
    assert again.labels["=code"].dtype == tensor.labels["=code"].dtype
    assert either(tmp_path / "x.tns", "a,b").labels["b"].tolist() == labels.tolist()


def test_a_tns_file_takes_only_its_own_companions(tmp_path):
    spans = Exposure.of((1, 2), modes=(1,), starts=[[0]])
    sd.export(sd.SparseTensor([], [], (1, 2), labels={"mode0": ["a"]}, exposure=spans), tmp_path / "x.tns")
    (tmp_path / "x.exposure.csv").unlink()
    with pytest.raises(ValueError, match=r"exposure\.csv is missing.*second line"):
        sd.read(tmp_path / "x.tns")
    sd.export(sd.SparseTensor([], [], (1, 2)), tmp_path / "x.tns", overwrite=True)
    assert sd.read(tmp_path / "x.tns").labels["mode0"].tolist() == [0]


def test_a_stacked_tensor_reads_back_with_its_parts(tmp_path):
    events = pd.DataFrame({"p": ["a", "b"], "code": [7, 12], "drug": ["x", "y"]})
    parts = {"code": sd.read(events, "p,code"), "drug": sd.read(events[:1], "p,drug")}
    tensor = sd.stack(parts, unobserved=["drug"])
    sd.export(tensor, tmp_path / "x.tns")
    again = sd.read(tmp_path / "x.tns")
    assert again.fingerprint() == tensor.fingerprint()
    assert again.parts["code"].labels.tolist() == [7, 12]


@pytest.mark.parametrize("suffix", exchange.TABLE_SUFFIXES)
def test_labels_that_are_guarded_against_spreadsheets_read_back(tmp_path, suffix):
    labels = ["'-a", "-a", "=b", "@c", "d\ne", "-1"]
    sd.export(pd.DataFrame({"+x": [0.5, np.nan] * 3}, pd.Index(labels, name="p")), tmp_path / f"t{suffix}")
    assert sd.read_table(tmp_path / f"t{suffix}").to_dict("list") == {"p": labels, "+x": ["0.5", ""] * 3}


def test_exports_have_the_datas_totals_and_agree_with_the_components(tmp_path):
    counts = np.random.default_rng(0).poisson(2.0, (8, 5))
    model = sd.SWIFT(rank=2, costs={1: (1 - np.eye(5)) / 2}, rho=2, lam=(0.2, 1)).fit(counts)
    assert model.weights_.sum() != pytest.approx(counts.sum(), rel=0.003)
    sd.export(model, tmp_path / "model.tns")
    dataset, rows = sd.to_xarray(model), sd.to_frame(model).set_index("mode").drop(columns="label")
    for weights, factors in [
        sd.read_ktensor(tmp_path / "model.tns"),
        sd.from_pyttb(sd.to_pyttb(model)),
        sd.from_tensorly(sd.to_tensorly(model)),
        (dataset["weights"].data, [dataset[f"mode{mode}_factor"].data for mode in (0, 1)]),
        (rows.loc[""].to_numpy(), [rows.loc[f"mode{mode}"].to_numpy() for mode in (0, 1)]),
    ]:
        np.testing.assert_allclose(factors[1] @ weights, counts.sum(axis=0), rtol=1e-3)
        np.testing.assert_allclose(factors[1], model.summary().modes[1].loadings)
        assert weights[0] > weights[1]


def test_a_part_is_exported_as_a_mode_is(tmp_path):
    events = pd.DataFrame({"p": ["a", "b", "b"], "code": [7, 12, 12], "drug": ["x", "y", "z"]})
    tensor = sd.stack({name: sd.read(events, ["p", name]) for name in ("code", "drug")})
    model = sd.CPAPR(rank=1).fit(tensor)
    loadings = sd.to_frame(model).set_index(["mode", "label"])["component_0"]
    assert loadings["code"].to_dict() == pytest.approx({"7": 1 / 6, "12": 2 / 6})
    assert sd.to_xarray(model)["code_factor"].sel(code=12).item() == pytest.approx(2 / 6)
    assert [Path(file).stem for file in sd.export(model, tmp_path / "m")] == ["weights", "p", "code", "drug"]
    assert sd.read_table(tmp_path / "m/drug.csv")["drug"].tolist() == ["x", "y", "z"]
    sd.export(model, tmp_path / "m.nc")
    assert xarray.load_dataset(tmp_path / "m.nc")["drug"].data.tolist() == ["x", "y", "z"]


def test_a_model_without_samples_reads_back_and_leaves_none_in_a_folder(model, tmp_path):
    model.save(tmp_path / "model.zarr", samples=False)
    private = sd.load_model(tmp_path / "model.zarr")
    sd.export(private, tmp_path / "model.tns")
    weights, factors = sd.read_ktensor(tmp_path / "model.tns")
    np.testing.assert_allclose(weights, sd.to_xarray(model)["weights"])
    assert list(map(len, factors)) == [0, *model.shape_[1:]]
    for version in (model, private):
        sd.export(version, tmp_path / "folder", overwrite=True)
    assert pd.read_csv(tmp_path / "folder/patient.csv").empty


@pytest.mark.parametrize("raw", [False, True])
def test_leaving_out_the_samples_changes_no_other_row(model, tensor, tmp_path, raw):
    expected = sd.to_frame(model, raw=raw).query("mode != 'patient'").reset_index(drop=True)
    sd.export(model, tmp_path / "model.parquet", raw=raw, samples=False)
    pd.testing.assert_frame_equal(pd.read_parquet(tmp_path / "model.parquet"), expected)
    pd.testing.assert_frame_equal(sd.to_frame(model, raw=raw, samples=False), expected)
    assert sd.to_xarray(model, raw=raw, samples=False).sizes["patient"] == 0
    with pytest.raises(ValueError, match="Only a fitted model"):
        sd.export(tensor, tmp_path / "data.tns", samples=False)
