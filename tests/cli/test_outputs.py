"""No output replaces a file that its command reads."""

from pathlib import Path

import pytest

EVENTS = "events.csv --modes patient,drug"


@pytest.fixture(autouse=True)
def files(run, clinic_model):
    clinic_model.save("model.zarr")
    Path("parts").mkdir()
    for name in ("events.csv", "side.csv", "x.labels.csv", "parts/drug.csv", "page.html"):
        Path(name).write_text("patient,drug\na,x\nb,y\n")
    Path("link.csv").symlink_to("side.csv")
    Path("twin.csv").hardlink_to("side.csv")
    Path("parts/link.parquet").symlink_to("../side.csv")


@pytest.mark.parametrize(
    "line",
    [
        "transform model.zarr 'ev*.csv' -o events.csv",
        "transform model.zarr events.csv -o model.zarr/zarr.json",
        "transform model.zarr link.csv -o side.csv",
        "transform model.zarr twin.csv -o parts/../side.csv",
        "transform model.zarr parts -o side.csv",
        *(
            f"transform model.zarr events.csv --{option} side.csv -o side.csv"
            for option in ("join", "lookup", "observed", "missing", "origin")
        ),
        "transform model.zarr events.csv --sel patient=@side.csv -o side.csv",
        f"select {EVENTS} --ranks 2 --cost drug=neighbours:euclidean:side.csv:k=2 -o side.csv",
        f"select {EVENTS} --ranks 2 --init side.csv -o side.csv",
        f"fit {EVENTS} --rank 3 --init model.zarr -o model.zarr",
        f"submit {EVENTS} --rank 3 --init model.zarr -o model.zarr --scheduler tls://127.0.0.1:1",
        "update model.zarr events.csv -o model.zarr",
        "bootstrap model.zarr events.csv --consensus model.zarr",
        "phenotypes model.zarr events.csv --labels side.csv -o side.csv",
        "anomalies model.zarr events.csv --reference side.csv -o side.csv",
        "report model.zarr --names drug=page.html:drug -o page.html",
        "export x.labels.csv --modes patient,drug -o x.tns",
    ],
)
def test_force_never_replaces_what_is_read(run, line):
    def contents():
        return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}

    before = contents()
    assert "is also an input" in run(f"{line} --force", status=2).stderr
    assert contents() == before


def test_a_replaced_file_keeps_its_permissions(run):
    Path("side.csv").chmod(0o600)
    run("components model.zarr -o side.csv --force")
    assert Path("side.csv").read_text().startswith('"component"')
    assert Path("side.csv").stat().st_mode & 0o777 == 0o600
