"""Whole fits on worker processes that die, join and retire."""

import errno
import operator
import os
import signal
import threading

import dask
import numpy as np
import psutil
import pytest
from distributed import Client

import swiftdask as sd
from swiftdask.cluster import dispatch, runner, shelf
from swiftdask.cluster.errors import ClusterError
from swiftdask.cluster.runner import DaskRunner
from swiftdask.io.stores.tensor_store import write_tensor
from tests.fixtures.cluster import count_residents, eventually, local_client
from tests.fixtures.toy_work import Shares, assert_same_model, counts, random_factors

TENSOR = counts()


def swift(**options):
    return sd.SWIFT(rank=3, max_iter=25, tol=0, **options)


def after(iteration, action):
    return lambda progress: progress.iteration == iteration and action()


@pytest.fixture(scope="module")
def undisturbed():
    return swift().fit(TENSOR)


@pytest.fixture(scope="module")
def own_client():
    with local_client() as client:
        yield client


@pytest.fixture
def fragile(own_client):
    """A client whose workers a test may harm."""
    own_client.cluster.scale(2)
    own_client.wait_for_workers(2, timeout=60)
    return own_client


def test_two_workers_give_the_threads_model_and_the_same_bits_each_time(client, undisturbed, tmp_path):
    in_memory, stored = (
        swift().fit(TENSOR, client),
        swift().fit(write_tensor(TENSOR, tmp_path), client=client),
    )
    assert_same_model(in_memory, undisturbed)
    np.testing.assert_equal(stored.factors_, in_memory.factors_)


def test_a_client_in_the_place_of_y_is_used(client):
    held = []
    swift().fit(TENSOR, client, observers=[after(1, lambda: held.append(count_residents(client)))])
    assert held[0] >= 4


def test_the_client_talks_only_to_the_scheduler(client, undisturbed):
    with Client(client.scheduler.address, set_as_default=False) as remote:
        assert_same_model(swift().fit(TENSOR), undisturbed)
        assert set(remote.rpc.available) == {client.scheduler.address}


def test_a_worker_is_killed_in_the_middle_of_an_iteration(fragile, undisturbed, caplog):
    def doom():
        shelf.Share._load = lambda self, number: os.kill(os.getpid(), signal.SIGKILL)

    victim = min(fragile.nthreads())
    model = swift().fit(
        TENSOR, client=fragile, observers=[after(3, lambda: fragile.run(doom, workers=[victim]))]
    )
    assert victim not in fragile.nthreads()
    assert "Repeating a round" in caplog.text
    assert_same_model(model, undisturbed)


def test_all_workers_are_replaced(fragile, undisturbed, tmp_path):
    def replace_all():
        fragile.cluster.scale(0)
        assert eventually(lambda: not fragile.nthreads())
        threading.Timer(1, fragile.cluster.scale, [2]).start()

    before = set(fragile.nthreads())
    model = swift().fit(write_tensor(TENSOR, tmp_path), client=fragile, observers=[after(3, replace_all)])
    assert before.isdisjoint(fragile.nthreads())
    assert_same_model(model, undisturbed)


def test_a_worker_retires_and_one_that_joins_gets_work(fragile, undisturbed, monkeypatch):
    def join():
        fragile.cluster.scale(2)
        fragile.wait_for_workers(2, timeout=60)

    monkeypatch.setattr(dispatch, "_CHECK_SECONDS", 0.05)
    held = []
    events = [
        after(3, lambda: fragile.cluster.scale(1)),
        after(6, lambda: eventually(lambda: len(fragile.nthreads()) == len(fragile.cluster.workers) == 1)),
        after(9, join),
        after(20, lambda: held.extend(fragile.has_what().values())),
    ]
    assert_same_model(swift().fit(TENSOR, client=fragile, observers=events), undisturbed)
    assert [len(keys) >= 2 for keys in held] == [True, True]


def test_a_round_that_keeps_failing_ends_in_an_error_that_says_why(client, monkeypatch):
    def fail(block):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(runner, "_SECONDS_BETWEEN_ATTEMPTS", 0)
    with DaskRunner(client) as dask_runner, pytest.raises(ClusterError, match=r"6 times.*No space left"):
        dask_runner.fold(fail, TENSOR.blocks(1), operator.add)


def test_a_cluster_without_workers_ends_in_an_error():
    patience = dask.config.set({"swiftdask.worker-timeout": "200ms"})
    with patience, local_client(n_workers=0) as client, pytest.raises(ClusterError, match="no workers"):
        swift().fit(TENSOR, client=client)


def test_a_lost_scheduler_ends_in_an_error_and_a_checkpoint(undisturbed, tmp_path):
    with (
        dask.config.set({"distributed.comm.timeouts.connect": "2s"}),
        local_client(processes=False) as client,
    ):
        stop = after(5, lambda: client.cluster.sync(client.cluster.scheduler.close))
        with pytest.raises(ClusterError, match="scheduler"):
            swift().fit(TENSOR, client=client, checkpoint=tmp_path, observers=[stop])
    seen = []
    assert_same_model(
        swift().fit(TENSOR, checkpoint=tmp_path, resume=True, observers=[seen.append]), undisturbed
    )
    assert seen[0].iteration == 5


def test_workers_drop_what_a_vanished_client_left(client):
    leaving = Client(client.scheduler.address, set_as_default=False)
    sweep = DaskRunner(leaving).sweep(Shares(), TENSOR.blocks(1))
    sweep(random_factors(TENSOR.shape), None)
    assert count_residents(client) >= 4
    leaving.close()
    assert eventually(lambda: count_residents(client) == 0)


def test_memory_stays_flat_over_500_iterations(client):
    """The scheduler is in this process. To keep what travels in each round would take 400 MB."""
    tensor = counts((6000, 20, 15), 8000)
    processes = [psutil.Process(pid) for pid in (os.getpid(), *client.run(os.getpid).values())]
    scheduler, readings, tasks, spans = client.cluster.scheduler, [], [], []

    def measure(progress):
        if progress.iteration in (100, 500):
            readings.append([process.memory_info().rss for process in processes])
            tasks.append(len(scheduler.tasks))
            spans.append(len(scheduler.extensions["spans"].spans))

    sd.SWIFT(rank=16, max_iter=500, tol=0, init="random").fit(tensor, client=client, observers=[measure])
    assert np.diff(readings, axis=0).max() < 20e6
    assert tasks[1] - tasks[0] < 10  # The last round's tasks may or may not have been released yet.
    assert spans[0] == spans[1]
