"""A job outlives its driver and its scheduler."""

import re

import numpy as np
import psutil
import pytest

import swiftdask as sd
from swiftdask.service.records import JobFolder
from tests.fixtures.daemons import Cluster, until

PRELOAD = ("--preload", "swiftdask.service")
IMPATIENT = {"DASK_SWIFTDASK__DRIVER_TIMEOUT": "3s", "DASK_SWIFTDASK__LEASE_TIMEOUT": 1}


def is_dead(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_a_job_finishes_by_itself_after_its_driver_freezes_and_its_scheduler_is_killed(tmp_path, visits):
    # Each round takes over 10 ms, so the fit outlasts two checkpoints, which are a second apart.
    estimator = sd.SWIFT(3, max_iter=300, tol=0)
    with Cluster(tmp_path) as cluster:
        scheduler, worker = cluster.start_scheduler(*PRELOAD, **IMPATIENT), cluster.start_worker()
        client = cluster.connect()
        job = sd.submit(estimator, visits, output=tmp_path / "run.zarr", client=client)
        folder = JobFolder(cluster.state / "jobs" / job.id)

        until(
            lambda: "contents" in "".join(p.read_text() for p in folder.scratch.glob("checkpoint/zarr.json"))
        )
        [driver] = psutil.Process(scheduler.pid).children()
        driver.suspend()
        until(lambda: "Resuming after" in job.log())
        assert job.status() == "running"
        assert "The driver froze for 3 seconds." in job.log()
        assert is_dead(driver)

        [driver] = psutil.Process(scheduler.pid).children()
        client.close()
        scheduler.kill()
        until(lambda: is_dead(driver), 10)
        worker.wait(60)
        assert not (tmp_path / "run.zarr").exists()

        cluster.start_scheduler(*PRELOAD, **IMPATIENT)
        cluster.start_worker()
        until(lambda: folder.read_record().ended, 240)
        job = sd.Job(job.id, cluster.connect())
        model, log = job.result(), job.log()

    resumed = [int(iteration) for iteration in re.findall(r"Resuming after iteration (\d+)", log)]
    assert len(resumed) == 2
    assert resumed[-1] < 300
    assert model.n_iter_ == 300
    assert model.objective_ == pytest.approx(estimator.fit(visits).objective_, rel=1e-4)
    np.testing.assert_array_equal(sd.load_model(tmp_path / "run.zarr").factors_[1], model.factors_[1])
