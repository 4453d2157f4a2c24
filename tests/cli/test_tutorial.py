"""The guide's commands, in their order, on the tutorial's made-up export."""

from pathlib import Path

import swiftdask as sd
from tests.fixtures.manual import GUIDE, blocks, write_export


def follow(page, run):
    """Run a page's commands, and return what each printed, by its name."""
    lines = blocks(page, "sh").replace("\\\n", "").replace("swiftdask ", "").splitlines()
    return {line.split()[0]: run(line).stdout for line in lines if line}


def test_the_commands_go_from_raw_tables_to_a_report_and_through_an_update(run, tmp_path):
    write_export(tmp_path)
    said = follow(GUIDE[0], run)
    assert "Recommended: rank 4" in said["select"]
    assert "furosemide" in said["fit"].partition("Component 1")[0]  # A later page names component 0 for it.
    assert "4 of 4 components are stable" in said["bootstrap"]
    report = Path("report.html").read_text()
    assert "Sepsis, unspecified" in report
    assert "S0001" not in report

    for page in GUIDE[1:]:
        follow(page, run)
    updated = sd.load_model("updated.zarr")
    assert (updated.shape_[0], updated.names_) == (640, {0: "Heart failure"})
