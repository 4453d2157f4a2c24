from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import swiftdask as sd

COMPARE = "compare events.csv --modes patient,diagnosis,drug --labels labels.csv --ranks 3 --folds 3"


@pytest.fixture(autouse=True)
def files(cohort, tmp_path):
    cohort.events.to_csv(tmp_path / "events.csv", index=False)
    labels = cohort.kinds.reset_index().assign(ward=[number // 2 for number in range(90)])
    labels.loc[0, "kind"] = "NA"
    labels[["ward", "kind", "patient"]][::-1].to_csv(tmp_path / "labels.csv", index=False)


def test_the_command_gives_the_librarys_table(run, cohort, tmp_path):
    result = run(
        f"{COMPARE} --group ward --models swift,cp-als,marginals --rho 5 --max-iter 2 -o t.csv -o p.svg"
    )
    models = {"swift": sd.SWIFT(rho=5, max_iter=2), "cp-als": sd.CPALS(max_iter=2), "marginals": "marginals"}
    groups = [number // 2 for number in range(90)]
    found = sd.compare(cohort.tensor, cohort.kinds[1:], [3], models=models, groups=groups, folds=3)
    assert result.stdout.strip() == repr(found).strip()
    assert list(pd.read_csv("t.csv")["score"]) == pytest.approx(list(found.table["score"]))
    assert "Left out 1 of 90 samples" in result.stderr
    assert "<svg" in (tmp_path / "p.svg").read_text()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("", "with --outcome"),
        ("--outcome kind --outcome=ward", "--outcome is given 2 times. Give it once, as --outcome COLUMN."),
        ("--rho drug=1 --rho diagnosis=2", "--rho is given 2 times"),
        ("--outcome knid", "no column 'knid'"),
        ("--outcome kind --models swfit", "not 'swfit'"),
        ("--outcome kind -o labels.csv --force", "also an input"),
    ],
)
def test_mistakes_get_a_message(run, options, message):
    assert message in run(f"{COMPARE} {options}", status=2).stderr


def test_samples_without_labels_are_matched_by_number(run, cohort):
    sd.write_tensor(cohort.tensor.to_dense(), "X.zarr")
    numbered = pd.DataFrame({"row": range(1, 91), "kind": cohort.kinds.to_numpy()}).sample(
        frac=1, random_state=0
    )
    numbered.to_csv("rows.csv", index=False)
    run("compare X.zarr --labels rows.csv --models marginals --folds 3 -o t.csv")
    assert pd.read_csv("t.csv")["score"][0] > 0.9
    numbered[1:].to_csv("rows.csv", index=False)
    assert "must number all 90" in run("compare X.zarr --labels rows.csv", status=2).stderr


def test_phenotypes_are_listed_for_a_saved_model(run):
    run("fit events.csv --modes patient,diagnosis,drug --rank 3 -o model.zarr")
    lines = run(
        "phenotypes model.zarr events.csv --labels labels.csv --outcome kind --group ward -o t.csv"
    ).stdout.splitlines()
    table = pd.read_csv("t.csv")
    assert len(table) == 9
    assert len(lines) == 3 * (1 + 3 + 2)
    assert lines[0].startswith(f"Component {table['component'][0]}: {table['samples'][0]} of 89 samples.")
    assert lines[1].startswith("  kind = cardiac: odds ratio not estimable.")
    assert f"The rate is {table['rate'][0]:.0%} ({table['rate_low'][0]:.0%} to " in lines[1]
    assert lines[4].startswith(f"  diagnosis  {table['outcome'][0]} diagnosis")


def test_adjusted_outcomes_and_amounts_reach_the_report(run, cohort):
    rng = np.random.default_rng(0)
    table = pd.DataFrame(
        {"died": rng.random(90) < 0.4, "days": rng.gamma(3, 2, 90), "type": rng.choice(["a", "b"], 90)},
        cohort.kinds.index,
    ).assign(
        person=np.arange(90) // 2, zip=["01", "02", "10"] * 30, age=["NA", *range(89)], store=[1, 2] * 45
    )
    table.to_csv("stays.csv")
    run("fit events.csv --modes patient,diagnosis,drug --rank 3 -o model.zarr")
    command = "phenotypes model.zarr events.csv --labels stays.csv --group person --outcome"
    run(f"{command} died --adjust type,days -o died.csv")
    adjusted = run(f"{command} died --adjust zip --adjust age,store --adjust-classes store").stdout
    assert "adjusted for zip (as classes), age (as a number), store (as classes)." in adjusted
    assert "The mean is" in run(f"{command} days -o days.csv").stdout
    model = sd.load_model("model.zarr")
    expected = sd.phenotypes(
        model, cohort.tensor, table["died"], adjust=table[["type", "days"]], groups=table["person"]
    )
    assert pd.read_csv("died.csv")["high"].tolist() == pytest.approx(expected["high"].tolist(), rel=1e-3)

    run("report model.zarr -o r.html --outcomes Death=died.csv --outcomes days.csv --groups stays.csv:person")
    page = Path("r.html").read_text("utf-8")
    assert "<bdi>Death</bdi>" in page
    assert f"{expected['odds_ratio'][0]:.2f} ({expected['low'][0]:.2f} to" in page
    assert "<bdi>days</bdi>" in page
    assert (
        "NAME=FILE"
        in run("report model.zarr -o s.html --outcomes days.csv --outcomes days.csv", status=2).stderr
    )


def test_compare_splits_by_time(run, cohort):
    days = pd.Series(pd.date_range("2024-01-01", periods=90), cohort.kinds.index, name="day")
    cohort.kinds.to_frame().join(days).to_csv("labels.csv")
    result = run(f"{COMPARE} --time day --models marginals")
    found = sd.compare(cohort.tensor, cohort.kinds, [3], models=["marginals"], times=days, folds=3)
    assert result.stdout.strip() == repr(found).strip()
