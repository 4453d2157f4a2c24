"""The examples that need a cluster run in tests/deploy, on the Compose file's commands."""

import logging
import re
import runpy

from tests.fixtures.daemons import ROOT


def test_the_demo_finds_the_airlines_hubs(capsys, caplog):
    caplog.set_level(logging.INFO, "swiftdask")  # This also undoes the script's own setting.
    runpy.run_path(str(ROOT / "examples/flights.py"))
    printed = capsys.readouterr().out
    assert "Using 326,670 of 336,776 flights" in printed
    assert "Iteration   1" in printed
    leading = set(re.findall(r"carrier +(\w+) .*\n +dest +(\w+)", printed))
    assert {("DL", "ATL"), ("US", "CLT")} <= leading
