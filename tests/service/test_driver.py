import subprocess
import sys

import pytest

import swiftdask as sd
from swiftdask.service import driver
from swiftdask.service.records import Record

NOISY_DRIVER = """
import logging, os, sys, threading, warnings
from swiftdask.service import driver

driver._log_only_through(driver.PrivateFormatter())
print("patient17", flush=True)
os.write(2, b"patient17")
warnings.warn("patient17")
(thread := threading.Thread(target=int, args=["patient17"])).start(), thread.join()
logging.getLogger("distributed.client").error("patient17")
logging.getLogger("swiftdask.fit").info("Resuming after iteration %d, from %s", 3, "patient17")
"""


def test_only_what_the_formatter_words_reaches_the_log():
    done = subprocess.run([sys.executable, "-c", NOISY_DRIVER], capture_output=True, text=True, check=True)
    library, own = done.stderr.splitlines()
    assert "ERROR from distributed.client" in library
    assert own.endswith("Resuming after iteration 3, from <withheld>")
    assert "patient17" not in done.stdout + done.stderr


def test_a_second_driver_replaces_its_own_job_s_output_and_no_other(visits, tmp_path):
    ours, theirs = (sd.CPAPR(rank, max_iter=1, tol=0).fit(visits) for rank in (2, 3))
    record = Record("a1", "a fit", 1, str(tmp_path / "run.zarr"), overwrite=False, submitted=0)
    for _ in range(2):
        driver._write_output(ours, record, tmp_path / "marker")
    theirs.save(record.output, overwrite=True)
    with pytest.raises(sd.StoreError, match="already exists"):
        driver._write_output(ours, record, tmp_path / "marker")
    assert sd.load_model(record.output).rank == 3
