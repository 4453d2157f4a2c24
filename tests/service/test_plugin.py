import subprocess
import sys
import threading
import zipfile

import dask.config
import numpy as np
import pytest
from distributed import Client, LocalCluster

import swiftdask as sd
from swiftdask.service import plugin
from swiftdask.service.connection import Connection
from swiftdask.tensor.exposure import Exposure
from tests.fixtures.cluster import local_client
from tests.fixtures.daemons import environment


@pytest.fixture(autouse=True)
def state_dir(tmp_path):
    with dask.config.set({"swiftdask.state-dir": str(tmp_path / "state")}):
        yield tmp_path / "state"


def test_a_cluster_of_threads_runs_a_job_from_a_store_that_it_is_sent(visits, tmp_path, monkeypatch):
    def store_digest(url):
        return "The scheduler has something else at that path."

    monkeypatch.setattr(plugin, "store_digest", store_digest)
    exposed = visits.with_exposure(
        Exposure.of(visits.shape, (2,), np.arange(6)[None], weights=np.arange(1.0, 7))
    )
    store = sd.write_tensor(exposed, tmp_path / "visits.zarr")
    (tmp_path / "visits.zarr" / "notes.txt").write_text("mine")
    monkeypatch.setattr("distributed.comm.inproc.get_ip", lambda: "127.0.0.1")
    pages = {"dashboard_address": "127.0.0.1:0", "worker_dashboard_address": "127.0.0.1:0"}
    with LocalCluster(processes=False, n_workers=1, **pages) as cluster, Client(cluster):
        job = sd.submit(sd.CPAPR(2, max_iter=3, tol=0), store)
        with zipfile.ZipFile(tmp_path / "state/jobs" / job.id / "request.zip") as request:
            assert "tensor/zarr.json" in request.namelist()
            assert "tensor/notes.txt" not in request.namelist()
        (tmp_path / "visits.zarr").rename(tmp_path / "gone")
        model = job.result(timeout=240)
    assert model.objective_ == pytest.approx(sd.CPAPR(2, max_iter=3, tol=0).fit(exposed).objective_)


def test_a_slow_store_does_not_hold_up_the_scheduler(monkeypatch):
    entered, may_leave = threading.Event(), threading.Event()

    def store_digest(url):
        entered.set()
        assert may_leave.wait(60)

    monkeypatch.setattr(plugin, "store_digest", store_digest)
    with local_client(n_workers=0) as client:
        call = Connection(client).call
        slow = threading.Thread(target=call, args=["store_digest"], kwargs={"url": ""})
        slow.start()
        assert entered.wait(60)
        assert call("describe_all", 30) == ()
        with (
            dask.config.set({"swiftdask.worker-timeout": 0.1}),
            pytest.raises(sd.ClusterError, match="answered"),
        ):
            call("store_digest", url="")
        may_leave.set()
        slow.join()


def test_an_unusable_state_folder_is_named_and_can_be_put_right(state_dir):
    state_dir.touch()
    with local_client(n_workers=0) as client:
        with pytest.raises(ValueError, match=r"cannot keep its jobs in .*swiftdask\.state-dir"):
            sd.jobs(client)
        state_dir.unlink()
        assert sd.jobs(client) == []


def test_the_scheduler_imports_no_numerical_library_for_the_service():
    script = """
import sys, distributed
before = set(sys.modules)
import swiftdask.service
print({"numpy", "pandas", "numba", "scipy", "sklearn", "zarr"} & (set(sys.modules) - before))
"""
    assert subprocess.check_output([sys.executable, "-c", script], env=environment(), text=True) == "set()\n"


def test_a_lost_scheduler_is_named():
    with local_client(n_workers=0) as client:
        connection = Connection(client)
        connection.call("describe_all")
    with pytest.raises(sd.ClusterError, match="connect a new client"):
        connection.call("describe_all")
