import logging
import sys

import pandas as pd
import pytest

import swiftdask as sd
from swiftdask.service import driver
from swiftdask.service.driver import PrivateFormatter
from swiftdask.service.records import Record
from swiftdask.tensor.labels import listing, positions_in

LABELS = [216951, "O'Brien", 'say "when"', "a'b\"c", "two\nlines", "end\\", pd.Timestamp("1970-03-04")]


@pytest.mark.parametrize("label", LABELS, ids=repr)
def test_a_label_is_withheld_and_the_rest_is_kept(label):
    formatter = PrivateFormatter()
    formatter.public = frozenset({"patient"})
    message = "The samples' cost, of 'patient', lacks 2 of the mode's labels: {0}, {0}. Give costs='auto'."
    assert formatter.text(message.format(listing(pd.Index([label])))) == message.format("<withheld>")


def logged(fail):
    try:
        try:
            pd.Series([1]).loc[216951]
        except KeyError:
            fail(pd.Index([216950 + 1]))
    except (ValueError, KeyError):
        return PrivateFormatter().format(
            logging.makeLogRecord({"msg": "Failed.", "exc_info": sys.exc_info()})
        )


def test_a_traceback_keeps_its_frames_and_no_label():
    ours = logged(lambda labels: positions_in(pd.Index([7]), labels, "the rows"))
    foreign = logged(lambda labels: pd.Series([1]).loc[labels])
    assert "in positions_in" in ours
    assert "ValueError: the rows lack 1 of" in ours
    assert foreign.endswith("KeyError: <withheld>")
    assert "216951" not in ours + foreign


def test_a_second_driver_replaces_its_own_job_s_output_and_no_other(visits, tmp_path):
    ours, theirs = (sd.CPAPR(rank, max_iter=1, tol=0).fit(visits) for rank in (2, 3))
    record = Record("a1", "a fit", 1, str(tmp_path / "run.zarr"), overwrite=False, submitted=0)
    for _ in range(2):
        driver._write_output(ours, record, tmp_path / "marker")
    theirs.save(record.output, overwrite=True)
    with pytest.raises(sd.StoreError, match="already exists"):
        driver._write_output(ours, record, tmp_path / "marker")
    assert sd.load_model(record.output).rank == 3
