"""Jobs on one shared `dask scheduler`, which is not preloaded, and two `dask worker` processes."""

import json
import re
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning

import swiftdask as sd
from swiftdask.service import connection, versions
from swiftdask.service.client import JobError
from tests.fixtures.cluster import count_sessions
from tests.fixtures.commands import invoke
from tests.fixtures.daemons import Cluster, environment, until

ENDLESS = {"rank": 2, "max_iter": 10**6, "tol": 0}


@pytest.fixture(scope="module")
def cluster(tmp_path_factory, s3_server):
    with Cluster(tmp_path_factory.mktemp("cluster")) as cluster:
        cluster.start_scheduler(DASK_SWIFTDASK__MAX_RUNNING_JOBS=3, **s3_server)
        for _ in range(2):
            cluster.start_worker(**s3_server)
        yield cluster


@pytest.fixture(scope="module")
def client(cluster):
    client = cluster.connect()
    client.wait_for_workers(2, timeout=120)
    return client


def assert_same_fit(model, estimator, *data):
    expected = clone(estimator).fit(*data)
    assert type(model) is type(expected)
    np.testing.assert_allclose(model.history_["objective"], expected.history_["objective"], rtol=1e-6)
    pd.testing.assert_frame_equal(model.factor("drug"), expected.factor("drug"), atol=1e-6)


def command(cluster, *arguments):
    return invoke([*map(str, arguments), "--scheduler", cluster.address])


def test_a_second_client_collects_what_a_killed_one_submitted(cluster, client, visits, bucket, s3_server):
    sd.write_tensor(visits, f"{bucket}/visits.zarr")
    script = f"""
import os, signal, distributed, swiftdask as sd
distributed.Client({cluster.address!r})
job = sd.submit(sd.SWIFT(3, max_iter=8, tol=0), "{bucket}/visits.zarr", output="{bucket}/run.zarr")
print(job.id, flush=True)
os.kill(os.getpid(), signal.SIGKILL)
"""
    options = {"env": environment(**s3_server), "capture_output": True, "text": True}
    first = subprocess.run([sys.executable, "-c", script], **options)
    assert first.returncode == -signal.SIGKILL, first.stderr

    job = sd.Job(first.stdout.strip(), client)
    model = job.result(timeout=240)
    assert_same_fit(model, sd.SWIFT(3, max_iter=8, tol=0), visits)
    assert job.status() == "finished"
    assert job in sd.jobs(client)
    assert not job.cancel()
    pd.testing.assert_frame_equal(job.history(), model.history_)
    np.testing.assert_array_equal(sd.load_model(f"{bucket}/run.zarr").weights_, model.weights_)

    written = [*cluster.folder.glob("*.log"), *cluster.state.rglob("*")]
    secret = s3_server["AWS_SECRET_ACCESS_KEY"].encode()
    assert not [path for path in written if path.is_file() and secret in path.read_bytes()]
    with pytest.raises(ValueError, match="already exists"):
        sd.submit(sd.SWIFT(3), visits, output=f"{bucket}/run.zarr", client=client)


def test_three_jobs_share_the_cluster_and_one_is_cancelled(cluster, client, visits, monkeypatch):
    monkeypatch.setattr(connection, "_CHUNK_BYTES", 3000)
    outcomes = pd.Series(np.arange(30) % 2, visits.labels["patient"])
    costs = {"drug": 1 - np.eye(6), "diagnosis": sd.costs.Uniform(0.5)}
    paper = sd.SWIFT(2, method="paper", costs=costs, max_iter=5, tol=0)
    supervised = sd.SupervisedCP(2, max_iter=4, tol=1e-12)

    endless = sd.submit(sd.SWIFT(**ENDLESS), visits, client=client)
    others = [sd.submit(paper, visits, client=client), sd.submit(supervised, visits, outcomes, client=client)]
    fourth = sd.submit(sd.SWIFT(**ENDLESS), visits, client=client)
    assert [job.status() for job in (endless, *others, fourth)] == ["running"] * 3 + ["queued"]
    assert fourth.cancel()

    assert_same_fit(others[0].result(timeout=240), paper, visits)
    with pytest.warns(ConvergenceWarning):
        model = others[1].result(timeout=240)
    with pytest.warns(ConvergenceWarning):
        assert_same_fit(model, supervised, visits, outcomes)
    until(lambda: len(endless.history()) > 2)
    with pytest.raises(TimeoutError, match="still running"):
        endless.result(timeout=0)
    with pytest.raises(ValueError, match="Cancel it first"):
        endless.delete()

    assert count_sessions(client)
    assert command(cluster, "cancel", endless.id).stdout == f"{endless.id} is now cancelled\n"
    until(lambda: not count_sessions(client) and not any(client.has_what().values()))
    with pytest.raises(JobError, match="cancelled"):
        endless.result()
    assert not [*cluster.state.glob("jobs/*/request.zip"), *cluster.state.glob("jobs/*/scratch")]


def test_a_failed_job_gives_its_cause_and_can_be_retried(cluster, client, visits, tmp_path):
    store, output = tmp_path / "visits.zarr", tmp_path / "run.zarr"
    sd.write_tensor(visits, store)
    submitted = command(cluster, "submit", store, "--rank", 2, "--max-iter", 3, "--tol", 0, "-o", output)
    output.write_text("Someone else got here first.")
    job = sd.Job(submitted.stdout.strip(), client)

    with pytest.raises(JobError, match=r"StoreError: .*run\.zarr exists"):
        job.result(timeout=240)
    assert "Traceback" in command(cluster, "jobs", job.id, "--log").stdout
    assert command(cluster, "jobs", job.id, "--wait").exit_code == 1
    assert output.read_text() == "Someone else got here first."

    output.unlink()
    fetched = command(cluster, "jobs", job.id, "--retry", "-o", tmp_path / "copy.zarr", "--json")
    [facts] = json.loads(fetched.stdout)
    assert (facts["status"], facts["iteration"], facts["error"]) == ("finished", 3, None)
    assert "Resuming after iteration 3" in job.log()
    assert sd.load_model(output).objective_ == sd.load_model(tmp_path / "copy.zarr").objective_

    command(cluster, "jobs", "--clear", 1)
    assert f"{job.id}  finished" in command(cluster, "jobs").stdout
    command(cluster, "jobs", job.id, "--clear", 0)
    assert job not in sd.jobs(client)
    assert not (cluster.state / "jobs" / job.id).exists()
    assert output.exists()


def test_a_job_fits_what_was_submitted_or_fails(client, visits, tmp_path):
    store = sd.write_tensor(visits, tmp_path / "visits.zarr")
    job = sd.submit(sd.SWIFT(2), store.url, client=client)
    labels = visits.labels | {"drug": visits.labels["drug"][::-1]}
    relabelled = sd.SparseTensor(
        visits.coords, visits.values, visits.shape, modes=visits.modes, labels=labels
    )
    sd.write_tensor(relabelled, store.url, overwrite=True)  # A driver takes seconds to start.
    with pytest.raises(JobError, match="changed since the job was submitted"):
        job.result(timeout=240)
    with pytest.raises(ValueError, match="Read it again"):
        sd.submit(sd.SWIFT(2), store, client=client)


def test_no_sample_is_named_in_what_a_failed_job_leaves(cluster, client, visits):
    strangers = pd.Series([1.0, 2.0], ["stranger1", "stranger2"])
    job = sd.submit(sd.SWIFT(2, costs={"patient": sd.costs.Line(strangers)}), visits, client=client)
    with pytest.raises(JobError, match=r"cost of mode 'patient'.*<withheld>"):
        job.result(timeout=240)
    record = (cluster.state / "jobs" / job.id / "job.json").read_text()
    said = (
        record + job.log() + command(cluster, "jobs").stdout + (cluster.folder / "scheduler.log").read_text()
    )
    assert not re.search(r"(patient|stranger)\d", said)


def test_a_job_fits_parts_with_their_own_costs_and_pools(client, visits):
    X = sd.stack({"all": visits, "some": visits[::2]}, unobserved="some")
    estimator = sd.SWIFT(2, costs={"all": "names", "some": None}, resolution={"all": 3}, max_iter=2, tol=0)
    job = sd.submit(estimator, X, client=client)
    model, expected = job.result(timeout=240), estimator.fit(X)
    assert model.pools("all").nunique() <= 3 < len(model.pools("all"))
    pd.testing.assert_series_equal(model.pools("all"), expected.pools("all"))
    pd.testing.assert_frame_equal(model.factor("some"), expected.factor("some"), rtol=1e-3, atol=1e-6)
    assert "Cost of all: cosine" in job.log()


class Mine(sd.SWIFT):
    pass


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"estimator": sd.SWIFT(rank=0)}, "rank"),
        ({"estimator": Mine()}, "swiftdask's own"),
        ({"estimator": sd.SWIFT(costs=[len, len, len])}, "cannot be stored"),
        ({"X": np.zeros((2, 2))}, "no positive entries"),
        ({"X": "nowhere.zarr"}, "On the scheduler: There is no tensor store"),
        ({"X": "s3://id:key@bucket/x.zarr"}, "credentials"),
        ({"y": "run.zarr"}, "output="),
        ({"output": Path(__file__) / "run.zarr"}, "On the scheduler"),
        ({"client": "tcp://127.0.0.1:8786"}, r"distributed\.Client"),
    ],
)
def test_a_mistake_is_refused_at_submission(cluster, client, visits, changes, message):
    before = sd.jobs(client)
    with pytest.raises(ValueError, match=message):
        sd.submit(**{"estimator": sd.SWIFT(2), "X": visits, "client": client} | changes)
    assert sd.jobs(client) == before
    assert not list((cluster.state / "uploads").iterdir())


def test_an_unknown_id_is_a_short_mistake(cluster, client):
    result = command(cluster, "cancel", "../../state")
    assert result.exit_code == 2
    assert "has no job '../../state'" in result.stderr


def test_another_version_on_the_scheduler_is_named(client, visits, monkeypatch):
    monkeypatch.setattr(versions, "VERSION", "99.0")
    with pytest.raises(ValueError, match=r"The scheduler has swiftdask .* Install swiftdask 99\.0"):
        sd.submit(sd.SWIFT(2), visits, client=client)


@pytest.mark.parametrize("where", ["scheduler", "worker"])
def test_a_missing_swiftdask_is_named(client, visits, where):
    versions.check_scheduler(client)
    versions.check_workers(client)
    run, name = client.run_on_scheduler if where == "scheduler" else client.run, versions.__name__
    run(exec, f"from sys import modules as m; m['kept'], m[{name!r}] = m[{name!r}], None")
    try:
        with pytest.raises(ValueError, match=f"The {where} .*lacks swiftdask"):
            sd.submit(sd.SWIFT(2), visits, client=client)
    finally:
        run(exec, f"from sys import modules as m; m[{name!r}] = m.pop('kept')")
