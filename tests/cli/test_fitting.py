import json
import signal
from functools import partialmethod
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import swiftdask as sd
from swiftdask.estimators.names import ESTIMATORS, named_estimator

MODES = "patient,drug,time:weekday"
FIT = f"fit events.csv --modes {MODES} --value dose --rank 2 --max-iter 6 --tol 0"


@pytest.fixture(autouse=True)
def events(run):
    rng = np.random.default_rng(0)
    group = rng.integers(2, size=400)
    frame = pd.DataFrame(
        {
            "patient": [f"p{number:03}" for number in 2 * rng.integers(10, size=400) + group],
            "drug": np.array(["007", "aspirin", "insulin", "NA"])[2 * group + rng.integers(2, size=400)],
            "time": pd.Timestamp("2024-01-01") + pd.to_timedelta(rng.integers(30, size=400), "D"),
            "dose": rng.integers(1, 4, size=400),
        }
    )
    frame.to_csv("events.csv", index=False)
    return frame


def fitted(**parameters):
    return sd.SWIFT(rank=2, max_iter=6, tol=0, **parameters).fit(sd.read("events.csv", MODES, "dose"))


def test_fit_saves_the_model_that_python_fits_and_lists_it(run):
    result = run(f"{FIT} -o model.zarr")
    model = sd.load_model("model.zarr")
    assert model.get_params() == fitted().get_params()
    np.testing.assert_array_equal(model.factors_[1], fitted().factors_[1])
    assert "20 patient x 4 drug x 7 time" in result.stderr
    assert result.stdout.startswith("Component 0: ")
    assert "aspirin (" in result.stdout
    assert "p00" not in result.output
    assert sorted(map(str, Path().iterdir())) == ["events.csv", "model.zarr"]


def test_options_reach_the_estimator(run):
    Path("drugs.csv").write_text("drug;x\nNA;3,5\ninsulin;3\n007;0\naspirin;0,5\n")
    costs = "--cost drug=line:drugs.csv:scale=2 --cost time:weekday=cycle"
    others = "--rho drug=5,time=2 --lam 2,3 --seed 4 -j 1 --show-samples --no-samples"
    result = run(f"-q {FIT} -o model.zarr {costs} {others}")
    line = sd.costs.Line(pd.Series([0, 0.5, 3, 3.5], ["007", "aspirin", "insulin", "NA"]), scale=2)
    expected = fitted(
        costs={"drug": line, "time": sd.costs.Cycle()}, rho={"drug": 5, "time": 2}, lam=(2, 3), random_state=4
    )
    model = sd.load_model("model.zarr")
    assert model.objective_ == expected.objective_
    assert model.factors_[0].size == 0
    assert "p0" in result.stdout
    (warning,) = result.stderr.splitlines()  # A quiet run shows no progress, but still warns.
    assert warning.startswith("Warning: drug has 'NA'")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--cost drug", "MODE=SPEC"),
        ("--cost dose=cosine", "no mode 'dose'"),
        ("--cost drug=none --cost drug,time=none", "twice for drug"),
        ("--cost drug=absent.csv", "absent.csv"),
        ("--rho -1", "rho"),
        ("--cap auto", "--cap"),
        ("--rho nan", "rho"),
        ("--fix drug", "init"),
        ("--init events.csv", "not a ktensor file"),
        ("--lam 1,2,3", "--lam"),
        ("--model cp-als --rho 3", "no setting rho"),
        ("--scheduler tls://127.0.0.1:1", "needs certificates"),
    ],
)
def test_a_wrong_setting_leaves_nothing_behind(run, options, message):
    assert message in run(f"{FIT} -o model.zarr {options}", status=2).stderr
    assert list(Path().iterdir()) == [Path("events.csv")]


def test_outputs_are_checked_before_the_input_is_read(run):
    run(f"{FIT} -o model.zarr")
    Path("papers").mkdir()
    Path("papers/thesis.txt").write_text("mine")
    for output, message in [
        ("model.zarr", "--force"),
        ("model.zarr --resume", "--force"),
        ("papers --force", "never replaced"),
        ("events.csv/model.zarr", "Cannot write"),
    ]:
        assert message in run(f"fit absent.csv --rank 2 -o {output}", status=2).stderr
    run(f"{FIT} -o model.zarr --force --model cp-apr")
    assert isinstance(sd.load_model("model.zarr"), sd.CPAPR)


@pytest.mark.parametrize("option", ["--resume", "--force"])
def test_ctrl_c_saves_a_model_and_the_fit_can_be_finished(run, monkeypatch, option):
    def interrupt(progress):
        if progress.iteration == 3:
            signal.raise_signal(signal.SIGINT)

    with monkeypatch.context() as patch:
        patch.setattr(sd.SWIFT, "fit", partialmethod(sd.SWIFT.fit, observers=[interrupt]))
        assert "--resume" in run(f"{FIT} -o model.zarr", status=130).stderr
    assert sd.load_model("model.zarr").n_iter_ == 3
    assert "--resume" in run(f"{FIT} -o model.zarr", status=2).stderr
    assert "rho" in run(f"{FIT} -o model.zarr --resume --rho 3", status=2).stderr

    result = run(f"{FIT} -o model.zarr {option}")
    assert ("Resuming after iteration 3" in result.stderr) == (option == "--resume")
    assert sd.load_model("model.zarr").objective_ == pytest.approx(fitted().objective_, rel=1e-3)
    assert not Path("model.zarr.checkpoint").exists()


def test_transform_reads_new_rows_as_the_model_s_were_read(run, events):
    run(f"{FIT} -o model.zarr --no-samples")
    events[events["patient"] < "p003"].iloc[::-1, ::-1].to_parquet("new.parquet")
    run("transform model.zarr new.parquet -o loadings.csv")
    loadings = pd.read_csv("loadings.csv", index_col="patient")
    expected = fitted().transform(sd.read("events.csv", MODES, "dose"))[:3]
    assert loadings.index.tolist() == ["p000", "p001", "p002"]
    np.testing.assert_allclose(loadings, expected, rtol=1e-5, atol=1e-9)
    assert "--force" in run("transform model.zarr new.parquet -o loadings.csv", status=2).stderr
    assert ".parquet" in run("transform model.zarr new.parquet -o loadings.json", status=2).stderr


def test_joined_tables_are_fitted_and_transformed(run, events):
    events[["patient", "time"]].assign(diagnosis=events["dose"]).to_csv("diagnoses.csv")
    tables = "diagnoses.csv --join events.csv"
    run(f"fit {tables} --on time:week --modes patient,diagnosis,drug --rank 2 --max-iter 2 -o model.zarr")
    run(f"transform model.zarr {tables} -o loadings.parquet")
    tensor = sd.read("diagnoses.csv", "patient,diagnosis,drug", join="events.csv", on="time:week")
    loadings = pd.read_parquet("loadings.parquet").set_index("patient")
    np.testing.assert_array_equal(loadings, sd.load_model("model.zarr").transform(tensor))


def test_a_fit_starts_from_a_model_and_keeps_its_fixed_modes(run, events):
    run(f"{FIT} -o first.zarr --no-samples --sparsity drug=0.1")
    events.assign(patient="new" + events["patient"]).to_csv("events.csv")
    run(f"{FIT} -o second.zarr --init first.zarr --fix drug,time")
    first, second = sd.load_model("first.zarr"), sd.load_model("second.zarr")
    assert first.sparsity == {"drug": 0.1}
    np.testing.assert_allclose(np.sort(second.factors_[1]), np.sort(first.factors_[1]), atol=1e-9)


def test_tensor_files_go_through_every_command(run):
    run(f"export events.csv --modes {MODES} --value dose -o x.tns")
    run("fit x.tns --rank 2 --max-iter 2 --tol 0 -o model.zarr")
    run("transform model.zarr x.tns --mode time -o loadings.parquet")
    assert pd.read_parquet("loadings.parquet")["time"].tolist()[:2] == ["Mon", "Tue"]
    assert run("export model.zarr -o factors").stdout.count(".csv") == 4
    assert "never replaced" in run("export x.tns -o model.zarr --force", status=2).stderr


def test_the_commands_work_on_a_cluster_and_an_object_store(run, events, bucket, s3_client):
    scheduler = f"--scheduler {s3_client.scheduler.address}"
    run(f"ingest events.csv --modes {MODES} --value dose -o {bucket}/events.zarr")
    assert json.loads(run(f"info {bucket}/events.zarr --json").stdout)["sum"] == events["dose"].sum()
    run(f"fit {bucket}/events.zarr --rank 2 --max-iter 6 --tol 0 -o {bucket}/model.zarr {scheduler}")
    assert sd.load_model(f"{bucket}/model.zarr").objective_ == pytest.approx(fitted().objective_, rel=1e-3)
    run(f"transform {bucket}/model.zarr events.csv -o {bucket}/loadings.csv {scheduler}")
    assert len(sd.read(f"{bucket}/loadings.csv", "patient,component_0")) == 20


def test_update_takes_in_new_data_and_keeps_the_names(run, events):
    events[events["patient"] < "p016"].to_csv("earlier.csv", index=False)
    run(f"{FIT.replace('events', 'earlier')} -o earlier.zarr")
    run("rename earlier.zarr '1=Type 2, treated'")
    expected = sd.load_model("earlier.zarr").update(sd.read("events.csv", MODES, "dose"))
    assert "Type 2, treated" in run("update earlier.zarr events.csv -o later.zarr").stdout
    later = sd.load_model("later.zarr")
    assert later.shape_[0] == 20
    np.testing.assert_allclose(later.factors_[1], expected.factors_[1], atol=1e-9)

    run("align earlier.zarr later.zarr -o pairs.csv")
    pairs = pd.read_csv("pairs.csv")
    assert sorted(pairs.iloc[:, :2].to_numpy().tolist()) == [[0, 0], [1, 1]]


def test_new_periods_and_new_spellings_are_scored(run, events):
    run(f"{FIT.replace('weekday', 'week')} --cost drug=names -o model.zarr")
    later = events.assign(time=events["time"] + pd.Timedelta(weeks=9)).replace("insulin", "INSULIN 10 ML")
    later.to_csv("later.csv", index=False)
    model, X = sd.load_model("model.zarr"), sd.read(later, "patient,drug,time:week", "dose")

    run("transform model.zarr later.csv --over time -o rows.csv")
    rows = pd.read_csv("rows.csv", index_col=0)
    np.testing.assert_allclose(rows, model.transform(X, over="time"), rtol=1e-6, atol=1e-9)
    assert rows.sum(axis=1).min() > 0
    assert "p0" not in run("coverage model.zarr later.csv --over time -o used.csv").output
    np.testing.assert_allclose(pd.read_csv("used.csv")["coverage"], model.coverage(X, over="time"))
    score = model.score(sd.read(events, "patient,drug,time:week", "dose"))
    assert float(run("score model.zarr events.csv").stdout) == pytest.approx(score, abs=1e-4)


@pytest.mark.parametrize("name", [n for n in ESTIMATORS if n != "supervised-cp"])
def test_fit_takes_every_model(run, name):
    run(f"{FIT} --model {name} --aggregate binary -o model.zarr")
    expected = named_estimator(name).set_params(rank=2, max_iter=6, tol=0)
    expected.fit(sd.read("events.csv", MODES, "dose", aggregate="binary"))
    assert sd.load_model("model.zarr").objective_ == expected.objective_


def test_fit_and_select_take_outcomes_by_label(run, events):
    y = events.groupby("patient")["drug"].first()[::-1]
    y.replace("NA", "none").reset_index().rename(columns=str.upper).to_csv("y.csv")
    assert "go together" in run(f"{FIT} --model supervised-cp -o model.zarr", status=2).stderr
    run(f"{FIT} --model supervised-cp --labels y.csv -o model.zarr")
    expected = sd.SupervisedCP(2, max_iter=6, tol=0).fit(sd.read("events.csv", MODES, "dose"), y)
    assert sd.load_model("model.zarr").objective_ == expected.objective_
    line = f"select events.csv --modes {MODES} --ranks 2 --max-iter 2 --model supervised-cp --labels y.csv"
    assert "Recommended: rank 2" in run(line).stdout


@pytest.mark.parametrize(
    ("written", "resolution"),
    [("2", 2), ("none", None), ("drug=2,time:weekday=none", {"drug": 2, "time": None})],
)
def test_the_resolution_is_a_number_or_none_for_all_modes_or_each(run, written, resolution):
    run(f"{FIT} -o model.zarr --cost drug=names --resolution {written}")
    assert sd.load_model("model.zarr").resolution == resolution


def test_a_part_takes_options_as_a_mode_does(run, events):
    parts = {name: sd.read(events, ["patient", name]) for name in ("drug", "dose")}
    sd.write_tensor(sd.stack(parts), "stacked.zarr")
    options = "--cost drug=names --cost dose=line --rho dose=7 --sparsity drug=0.1 --resolution drug=2"
    run(f"fit stacked.zarr --rank 2 --max-iter 2 -o model.zarr {options}")
    model = sd.load_model("model.zarr")
    assert (model.rho, model.sparsity, model.pools("drug").nunique()) == ({"dose": 7}, {"drug": 0.1}, 2)
