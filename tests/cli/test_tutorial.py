"""The tutorial's commands, on the data that it makes up."""

import re
from pathlib import Path

import pandas as pd

import swiftdask as sd

PAGE = (Path(__file__).parents[2] / "docs/tutorial.md").read_text().partition("## The same in Python")[0]


def test_the_commands_go_from_files_to_a_report_and_through_an_update(run):
    exec(re.search(r"```python\n(.*?)```", PAGE, re.DOTALL)[1], {})
    lines = re.findall(r"^swiftdask (\w+ \w+\.(?:csv|zarr) .*)", PAGE, re.MULTILINE)
    said = {line.split()[0]: run(line).stdout for line in lines}

    assert "Recommended: rank 3" in said["select"]
    assert "3 of 3 components are stable" in said["bootstrap"]
    assert "ibuprofen" in said["fit"].partition("Component 1")[0]  # The page names component 0 for it.
    assert pd.read_csv("december-loadings.csv", index_col=0).sum(axis=1).min() > 0
    before, after = sd.load_model("model.zarr"), sd.load_model("updated.zarr")
    assert (before.shape_[-1], after.shape_[-1], after.names_) == (11, 12, {0: "Injury"})
