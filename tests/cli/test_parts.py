"""Several tables go to a stacked store, and new data come by part."""

from pathlib import Path

import pandas as pd
import pytest

import swiftdask as sd


@pytest.fixture(autouse=True)
def stacked(run):
    Path("dx.csv").write_text("stay,icd\n1,0389\n1,389\n2,0389\n")
    Path("rx.csv").write_text("stay,name,given\n2,NS,2024-01-01\n3,ns,2024-01-02\n3,NS,2024-03-01\n")
    Path("admitted.csv").write_text("stay,on\n2,2024-01-01\n3,2024-01-01\n")
    run("ingest dx.csv --modes stay,icd -o dx.zarr")
    timing = "--along given:day --origin admitted.csv --window 0,2"
    run(f"ingest rx.csv --modes stay,name --ignore-case {timing} -o rx.zarr")
    return run("stack diagnosis=dx.zarr drug=rx.zarr --unobserved drug -o x.zarr")


def test_stores_are_stacked_and_described_by_part(stacked):
    X = sd.read("x.zarr")
    assert X.labels["feature"].tolist() == ["diagnosis:0389", "diagnosis:389", "drug:NS"]
    assert X.load().coords.tolist() == [[0, 0], [0, 1], [1, 0], [1, 2], [2, 2]]
    assert X.exposure.mean() == pytest.approx(8 / 9)
    assert "0389, 389" in stacked.stdout


def test_a_model_takes_new_data_by_part(run):
    model = sd.CPAPR(1, n_jobs=1).fit(sd.read("x.zarr"))
    model.save("model.zarr")
    assert "Cost of drug: none" in run("info model.zarr").stdout
    run("transform model.zarr drug=rx.csv diagnosis=dx.csv --origin drug=admitted.csv -o rows.csv")
    expected = model.transform(sd.read("x.zarr")).to_numpy()
    assert pd.read_csv("rows.csv", index_col=0).to_numpy() == pytest.approx(expected)
    run("transform model.zarr diagnosis=dx.csv -o some.csv")
    assert pd.read_csv("some.csv")["stay"].tolist() == [1, 2]
    assert "PART=PATH" in run("transform model.zarr dx.csv -o none.csv", status=2).stderr
    run("transform model.zarr diagnosis=dx.csv -o dx.csv --force", status=2)


@pytest.mark.parametrize("parts", ["dx.zarr", "a=dx.zarr a=rx.zarr", "a=dx.csv", "a=x.zarr"])
def test_mistakes_get_a_message(run, parts):
    run(f"stack {parts} -o y.zarr", status=2)
    assert not Path("y.zarr").exists()
