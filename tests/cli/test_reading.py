import json
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import swiftdask as sd

READ = "events.csv --value doses"


@pytest.fixture(autouse=True)
def files(run, clinic, clinic_model):
    columns = {
        mode: clinic.labels[mode][column] for mode, column in zip(clinic.modes, clinic.coords.T, strict=True)
    }
    pd.DataFrame(columns | {"doses": clinic.values}).to_csv("events.csv", index=False)
    drugs = clinic.labels["drug"][::-1]
    pd.DataFrame({"code": drugs, "brand": drugs + "™", "name": drugs.str.upper()}).to_csv(
        "drugs.csv", index=False
    )
    clinic_model.save("model.zarr")


def test_select_recommends_the_planted_rank_and_writes_its_plot_and_table(run):
    result = run(
        "select events.csv --modes patient,drug,week --value doses --ranks 2-3,6 --lam 1,10 --rho 10 "
        "--restarts 2 -o sweep.png -o sweep.csv"
    )
    assert "Recommended: rank 3, rho 10.0, lam (1.0, 10.0)." in result.stdout
    assert "Cost of" not in result.stderr
    assert pd.read_csv("sweep.csv").query("recommended")["rank"].tolist() == [3]
    assert Path("sweep.png").read_bytes().startswith(b"\x89PNG")


def test_report_takes_names_from_a_table_and_shows_no_path(run, tmp_path):
    run(f"report {tmp_path}/model.zarr -o report.html --names drug={tmp_path}/drugs.csv")
    page = Path("report.html").read_text("utf-8")
    assert "DRUG " in page
    assert not any(private in page for private in ("secret", "model.zarr", "drugs.csv", tmp_path.name))

    run("report model.zarr -o report.html --names drug=drugs.csv:brand --show-samples --force")
    page = Path("report.html").read_text("utf-8")
    assert "™" in page
    assert "secret" in page


def test_every_listing_gives_the_model_s_own_numbers(run, clinic_model):
    summary = clinic_model.summary()
    listing = run("components model.zarr --top 2 --by lift -o top.csv").stdout
    expected = clinic_model.components(2, by="lift").query("mode != 'patient'")
    np.testing.assert_allclose(pd.read_csv("top.csv")[["loading", "lift"]], expected[["loading", "lift"]])
    first = expected.iloc[0]
    assert f"{first['label']} ({first['loading']:.1%}, {first['lift']:.1f}x)" in listing
    for text in (listing, run("info model.zarr").stdout):
        assert f"Component 1: {summary.shares[1]:.1%} of the data ({summary.sizes[1]:,.0f})" in text
        assert "secret" not in text
    assert first["label"].upper() in run("components model.zarr --by lift --names drug=drugs.csv:name").stdout
    described = json.loads(run("info model.zarr --json").stdout)["components"]
    assert [component["share"] for component in described] == pytest.approx(summary.shares)


def test_names_are_saved_and_used(run, clinic_model):
    run("rename model.zarr 0=Winter 2=a=b")
    run("rename model.zarr 0= 1=Summer")
    model = sd.load_model("model.zarr")
    assert model.names_ == {1: "Summer", 2: "a=b"}
    np.testing.assert_array_equal(model.factors_[0], clinic_model.factors_[0])
    run(f"transform model.zarr {READ} -o rows.csv")
    assert pd.read_csv("rows.csv").columns.tolist() == ["patient", "component_0", "Summer", "a=b"]


def test_a_bootstrap_reaches_the_report(run, clinic, clinic_model, clinic_store):
    wards = pd.Series(np.arange(80) // 2, clinic.labels["patient"], name="ward")
    wards.astype(str).to_csv("wards.csv")
    options = "-n 3 --seed 1 --labels wards.csv --group ward -j 1"
    run(f"bootstrap model.zarr {clinic_store.url} {options} -o found.csv --consensus agreed.zarr")
    found = sd.bootstrap(clinic_model, clinic, n=3, groups=wards.astype(str), random_state=1)
    np.testing.assert_allclose(pd.read_csv("found.csv")["high"], found.table["high"], atol=1e-6)
    assert sd.load_model("agreed.zarr").rank == 3

    run("report model.zarr --bootstrap found.csv --unit doses -o report.html")
    sd.report(sd.load_model("model.zarr"), "same.html", bootstrap=found, unit="doses")
    ours, same = (
        re.sub(r"base64,[^\"]*", "", Path(f"{name}.html").read_text("utf-8")) for name in ("report", "same")
    )
    assert ours == same


def test_a_model_of_dates_is_resampled_from_a_table_that_has_them_as_text(run, clinic, clinic_model):
    run(f"bootstrap model.zarr {READ} -n 2 --seed 1 -j 1 -o found.csv --consensus agreed.zarr")
    expected = sd.bootstrap(clinic_model, clinic, n=2, random_state=1).table
    assert pd.read_csv("found.csv")["high"].tolist() == pytest.approx(expected["high"].tolist(), abs=1e-4)
    run("report model.zarr --bootstrap found.csv -o report.html")
    run(f"transform agreed.zarr {READ} -o rows.csv")


def test_an_odd_sample_is_found_and_explained(run):
    events = pd.read_csv("events.csv")
    rare = events.groupby("drug")["doses"].sum().idxmin()
    events.loc[len(events)] = ["secret-07", rare, "2024-01-01", 200]
    events.to_csv("events.csv", index=False)
    header, first = run(f"anomalies model.zarr {READ} --top 1 -o scores.csv").stdout.splitlines()
    assert header.split()[:3] == ["patient", "score", "volume"]
    assert first.split()[0] == "secret-07"
    assert len(pd.read_csv("scores.csv")) == 80

    alone = "--sel patient=secret-07 --reference events.csv"
    run(f"explain model.zarr {READ} --sample secret-07 {alone} -o why.csv")
    assert rare in pd.read_csv("why.csv")["label"][:2].tolist()


def test_a_level_can_be_asked_for_and_resolutions_tried(run):
    events = pd.read_csv("events.csv")
    drugs = sorted(set(events["drug"]))
    pd.DataFrame({"drug": drugs, "kind": ["x", "y"] * 7}).to_csv("tree.csv", index=False)
    Path("kinds.csv").write_text("kind,name\nx,Pills\n")
    run(f"fit {READ} --modes patient,drug --rank 2 --cost drug=hierarchy:tree.csv --max-iter 2 -o tree.zarr")
    options = "--level drug=kind --names kind=kinds.csv"
    assert "Pills" in run(f"components tree.zarr {options}").stdout
    run(f"explain tree.zarr {READ} --sample secret-07 {options} -o why.csv")
    pills = pd.read_csv("why.csv").set_index("description").loc["Pills"]
    taken = events[(events["patient"] == "secret-07") & events["drug"].isin(drugs[::2])]
    assert pills["observed"] == taken["doses"].sum()
    run("report tree.zarr --level 1 -o tree.html")
    assert "<h4>drug by kind" in Path("tree.html").read_text("utf-8")

    sweep = "--ranks 2 --resolutions 2,none --restarts 2 --max-iter 2 -o sweep.csv"
    run(f"select {READ} --modes patient,drug --cost drug=hierarchy:tree.csv {sweep}")
    assert len(pd.read_csv("sweep.csv")["gain"].unique()) == 2


def test_an_empty_day_is_listed_for_its_volume(run):
    rng = np.random.default_rng(0)
    trips = pd.DataFrame({"date": rng.choice(pd.date_range("2024-03-01", periods=30).delete(13), 5000)})
    trips.assign(dock=rng.integers(5, size=5000)).to_csv("trips.csv")
    run("fit trips.csv --modes date:day,dock --rank 1 --model cp-apr -o trips.zarr")
    assert "2024-03-14" in run("anomalies trips.zarr trips.csv --top 2").stdout.partition("volume:")[2]


def test_transfers_are_those_of_the_library(run, clinic):
    model = sd.SWIFT(3, costs={"week": "line"}, n_jobs=1).fit(clinic)
    model.save("line.zarr")
    run(f"transfers line.zarr {READ} --mode week --sample secret-07 --component 1 -o moves.csv")
    expected = sd.transfers(model, clinic, "week", sample="secret-07", component=1)
    assert len(expected) > 0
    assert pd.read_csv("moves.csv")["mass"].sum() == pytest.approx(expected["mass"].sum(), rel=1e-3)


@pytest.mark.parametrize(("quiet", "has_bar"), [("", True), ("-q", False)])
def test_a_terminal_shows_a_bar_unless_quiet(run, monkeypatch, quiet, has_bar):
    monkeypatch.setattr("click.testing._NamedTextIOWrapper.isatty", lambda _: True)
    monkeypatch.setattr("swiftdask.runners.progress._SECONDS_BEFORE_BAR", 0)
    assert ("Fits" in run(f"{quiet} bootstrap model.zarr {READ} -n 2").stderr) == has_bar


def test_select_says_what_a_cost_is_worth(run):
    options = "--ranks 3 --cost week=line --strengths week=0,1 --restarts 2 --max-iter 3"
    run(f"select {READ} --modes patient,drug,week {options} -o sweep.csv")
    assert len(pd.read_csv("sweep.csv")) == 2


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("report model.zarr -o drugs.csv", "exists"),
        ("report model.zarr -o report.pdf", ".html"),
        ("rename model.zarr first=Flu", "NUMBER=NAME"),
        ("rename model.zarr 3=Flu", "3"),
        (f"explain model.zarr {READ} --sample nobody", "nobody"),
        (f"bootstrap model.zarr {READ} --group ward", "--labels"),
        ("report missing.zarr -o report.html", "missing.zarr"),
        ("report model.zarr -o report.html --names drugs.csv", "MODE=FILE"),
        ("report model.zarr -o report.html --names drug=drugs.csv:price", "no column 'price'"),
        ("report model.zarr -o report.html --ordered dose", "'dose'"),
        ("select events.csv --modes patient,drug --ranks 2,x", "--ranks"),
        ("select events.csv --modes patient,drug --ranks 5-2,7", "--ranks"),
        ("select events.csv --modes patient,drug --ranks 2 -o sweep.doc", ".png"),
        ("select events.csv --modes patient,drug --ranks 2 -o drugs.csv", "exists"),
    ],
)
def test_a_mistake_gets_a_message_and_writes_nothing(run, line, message):
    before = sorted(Path().iterdir())
    assert message in run(line, status=2).stderr
    assert sorted(Path().iterdir()) == before
