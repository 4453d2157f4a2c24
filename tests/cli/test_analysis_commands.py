from pathlib import Path

import pandas as pd
import pytest


@pytest.fixture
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


@pytest.mark.usefixtures("files")
def test_select_recommends_the_planted_rank_and_writes_its_plot_and_table(run):
    result = run(
        "select events.csv --modes patient,drug,week --value doses --ranks 2-3,6 --lam 1,10 --rho 10 "
        "--restarts 2 -o sweep.png -o sweep.csv"
    )
    assert "Recommended: rank 3, rho 10.0, lam (1.0, 10.0)." in result.stdout
    assert "Cost of" not in result.stderr
    assert pd.read_csv("sweep.csv").query("recommended")["rank"].tolist() == [3]
    assert Path("sweep.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.usefixtures("files")
def test_report_takes_names_from_a_table_and_shows_no_path(run, tmp_path):
    run(f"report {tmp_path}/model.zarr -o report.html --names drug={tmp_path}/drugs.csv")
    page = Path("report.html").read_text("utf-8")
    assert "DRUG " in page
    assert not any(private in page for private in ("secret", "model.zarr", "drugs.csv", tmp_path.name))

    run("report model.zarr -o report.html --names drug=drugs.csv:brand --show-samples --force")
    page = Path("report.html").read_text("utf-8")
    assert "™" in page
    assert "secret" in page


@pytest.mark.usefixtures("files")
@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("report model.zarr -o drugs.csv", "exists"),
        ("report model.zarr -o report.pdf", ".html"),
        ("report missing.zarr -o report.html", "missing.zarr"),
        ("report model.zarr -o report.html --names drugs.csv", "MODE=FILE"),
        ("report model.zarr -o report.html --names drug=drugs.csv:price", "no column 'price'"),
        ("report model.zarr -o report.html --ordered dose", "no mode 'dose'"),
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
