"""Whole fits on worker processes that die, join and retire."""

import errno
import operator
import os
import signal
import threading
import time

import dask
import numpy as np
import psutil
import pytest
from distributed import Client, Status

import swiftdask as sd
from swiftdask.cluster import dispatch, runner, worker
from swiftdask.cluster.errors import ClusterError
from swiftdask.cluster.runner import DaskRunner
from swiftdask.io.stores.tensor_store import write_tensor
from tests.fixtures.cluster import count_sessions, eventually, local_client
from tests.fixtures.toy_work import Shares, assert_same_model, counts, random_factors

TENSOR = counts()


def swift(**options):
    return sd.SWIFT(rank=3, max_iter=12, tol=0, **options)


def after(iteration, action):
    return lambda progress: progress.iteration == iteration and action()


def die_at_the_next_block():
    worker.BoundWork.load = lambda self, number: os.kill(os.getpid(), signal.SIGKILL)


def set_status(name, dask_worker):
    dask_worker.memory_manager.memory_pause_fraction = False  # Or Dask would undo it at once.
    dask_worker.status = Status[name]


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
    swift().fit(TENSOR, client, observers=[after(1, lambda: held.append(count_sessions(client)))])
    assert held[0] == 2


def test_the_client_talks_only_to_the_scheduler(client, undisturbed):
    with Client(client.scheduler.address, set_as_default=False) as remote:
        assert_same_model(swift().fit(TENSOR), undisturbed)
        assert set(remote.rpc.available) == {client.scheduler.address}


def test_a_worker_is_killed_in_the_middle_of_an_iteration(fragile, undisturbed, caplog):
    victim = min(fragile.nthreads())
    model = swift().fit(
        TENSOR,
        client=fragile,
        observers=[after(3, lambda: fragile.run(die_at_the_next_block, workers=[victim]))],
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


@pytest.fixture
def disturbed(fragile, undisturbed, few_samples_are_partitioned, tmp_path):
    """Return a function that fits with the rows on the workers, and checks each row against the threads'."""
    store = write_tensor(TENSOR, tmp_path / "X")

    def fit(*observers, **options):
        model = swift().fit(store, client=fragile, observers=observers, output=tmp_path / "model", **options)
        assert_same_model(model, undisturbed)
        samples = undisturbed.factors_[0]
        np.testing.assert_allclose(model.factors_[0], samples, atol=0.01 * samples.max())

    return fit


def test_a_killed_workers_rows_are_computed_again(fragile, disturbed, caplog):
    victim = min(fragile.nthreads())
    disturbed(after(5, lambda: fragile.run(die_at_the_next_block, workers=[victim])))
    assert "Computing the rows of 4 of 8 partitions again" in caplog.text


def test_ctrl_c_in_a_round_leaves_a_checkpoint_from_which_lost_rows_come_back(
    fragile, disturbed, tmp_path, monkeypatch, caplog
):
    def interrupt_a_round():
        gather = dispatch.Dispatcher.gather

        def interrupted(*args):
            monkeypatch.setattr(dispatch.Dispatcher, "gather", gather)
            raise KeyboardInterrupt

        monkeypatch.setattr(dispatch.Dispatcher, "gather", interrupted)

    with pytest.raises(KeyboardInterrupt):
        disturbed(after(4, interrupt_a_round), checkpoint=tmp_path / "state")
    seen, victims = [], [min(fragile.nthreads())]
    kill = after(7, lambda: fragile.run(die_at_the_next_block, workers=victims))
    disturbed(seen.append, kill, checkpoint=tmp_path / "state", resume=True, overwrite=True)
    assert seen[0].iteration == 4
    assert "partitions again" in caplog.text


def test_rows_move_to_a_worker_that_joins(fragile, disturbed, caplog, monkeypatch):
    def resize(count):
        fragile.cluster.scale(count)
        assert eventually(lambda: len(fragile.nthreads()) == len(fragile.cluster.workers) == count)

    def count_partitions():
        return [len(session._rows) for session in worker._sessions.values()]

    monkeypatch.setattr(dispatch, "_CHECK_SECONDS", 0.01)
    held = []
    disturbed(
        after(2, lambda: resize(1)),
        after(5, lambda: (caplog.clear(), resize(2))),
        after(8, lambda: held.extend(fragile.run(count_partitions).values())),
    )
    assert held == [[4], [4]]
    assert "partitions again" not in caplog.text
    assert "move-rows" in str(
        fragile.run_on_scheduler(lambda dask_scheduler: [*dask_scheduler.task_prefixes])
    )


@pytest.mark.parametrize("stall", ["paused", "frozen"])
def test_a_fit_goes_on_without_a_stalled_worker(fragile, disturbed, caplog, monkeypatch, stall):
    monkeypatch.setattr(dispatch, "_STALL_SECONDS", 2.0)
    victim, pid = min(fragile.run(os.getpid).items())

    def set_stalled(is_stalled):
        if stall == "frozen":
            os.kill(pid, signal.SIGSTOP if is_stalled else signal.SIGCONT)
        else:
            fragile.run(set_status, "paused" if is_stalled else "running", workers=[victim])

    try:
        disturbed(after(3, lambda: set_stalled(True)))
    finally:
        set_stalled(False)
    assert f"{victim} has been {'silent' if stall == 'frozen' else 'paused'}" in caplog.text


def test_a_cluster_of_paused_workers_ends_in_an_error(fragile):
    patience, pause = {"swiftdask.worker-timeout": "500ms"}, lambda: fragile.run(set_status, "paused")
    try:
        with dask.config.set(patience), pytest.raises(ClusterError, match="but paused or silent"):
            swift().fit(TENSOR, client=fragile, observers=[after(1, pause)])
    finally:
        fragile.run(set_status, "running")


def test_a_frozen_scheduler_ends_in_a_warning_and_an_error(monkeypatch, caplog):
    monkeypatch.setattr(dispatch, "_STALL_SECONDS", 1.0)
    thaw = threading.Event()
    with (
        dask.config.set({"swiftdask.worker-timeout": "1.5s"}),
        local_client(processes=False) as own,
        Client(own.scheduler.address, set_as_default=False) as remote,
    ):
        freeze = after(1, lambda: own.loop.add_callback(thaw.wait, 60))
        try:
            with pytest.raises(ClusterError, match="scheduler has not answered"):
                swift().fit(TENSOR, client=remote, observers=[freeze])
        finally:
            thaw.set()
    assert "scheduler does not answer" in caplog.text


def test_an_adaptive_cluster_keeps_its_workers_until_the_fit_ends():
    def adapt():
        client.cluster.adapt(minimum=1, maximum=2, interval="50ms", wait_count=1)
        time.sleep(1)
        sizes.append(len(client.nthreads()))

    sizes = []
    with local_client(processes=False) as client:
        swift().fit(TENSOR, client=client, observers=[after(3, adapt)])
        assert sizes == [2]
        assert eventually(lambda: len(client.nthreads()) == 1)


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
    assert count_sessions(client) == 2
    leaving.close()
    assert eventually(lambda: count_sessions(client) == 0)


def test_memory_stays_flat_over_300_iterations(client):
    """The scheduler is in this process. To keep what travels in each round would take 200 MB."""
    tensor = counts((6000, 20, 15), 8000)
    processes = [psutil.Process(pid) for pid in (os.getpid(), *client.run(os.getpid).values())]
    scheduler, readings, tasks, spans = client.cluster.scheduler, [], [], []

    def measure(progress):
        if progress.iteration in (100, 300):
            readings.append([process.memory_info().rss for process in processes])
            tasks.append(len(scheduler.tasks))
            spans.append(len(scheduler.extensions["spans"].spans))

    sd.SWIFT(rank=16, max_iter=300, tol=0, init="random").fit(tensor, client=client, observers=[measure])
    assert np.diff(readings, axis=0).max() < 20e6
    assert tasks[1] - tasks[0] < 10  # The last round's tasks may or may not have been released yet.
    assert spans[0] == spans[1]


def test_a_client_that_closes_between_two_rounds_is_named():
    with local_client(n_workers=1) as client, DaskRunner(client) as on_workers:
        assert on_workers.map(abs, [-1]) == [1]
        assert on_workers.threads == 1  # The workers are then known, so the next round asks nothing first.
        client.close()
        with pytest.raises(ClusterError, match="closed"):
            on_workers.map(abs, [-1])
