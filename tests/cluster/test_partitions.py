"""The samples' rows on worker processes."""

import os
import sys

import numpy as np
import pytest

import swiftdask as sd
from swiftdask.cluster import dispatch, worker
from swiftdask.cluster.memory import array_bytes
from swiftdask.cluster.runner import DaskRunner
from swiftdask.io.stores.tensor_store import write_tensor
from swiftdask.runners.partitioned import ancestry, map_rows, save_rows
from swiftdask.runners.threads import ThreadRunner
from swiftdask.tensor.shards import Sharded
from swiftdask.tensor.views import batches
from tests.fixtures.cluster import local_client
from tests.fixtures.toy_work import ShardFile, Shares, counts, fit_rows, random_factors

pytestmark = pytest.mark.usefixtures("few_samples_are_partitioned")

TENSOR = counts()
ROWS = random_factors(TENSOR.shape)[0]


@pytest.mark.parametrize("is_poisson", [False, True])
def test_workers_give_the_rows_that_threads_do(client, is_poisson):
    with ThreadRunner(1) as threads, DaskRunner(client) as dask:
        expected, found = (fit_rows(TENSOR, runner, is_poisson=is_poisson) for runner in (threads, dask))
    np.testing.assert_allclose(found.objectives, expected.objectives, rtol=1e-7)
    np.testing.assert_allclose(found.iterate.model.factors[0], expected.iterate.model.factors[0], atol=1e-6)


def test_an_iteration_is_three_rounds_whose_traffic_does_not_depend_on_the_samples(client, monkeypatch):
    traffic, send, gather = [], dispatch.Dispatcher._send, dispatch.Dispatcher.gather

    def sending(self, name, sent, needed):
        traffic.append(len(dispatch.cloudpickle.dumps(sent)))
        return send(self, name, sent, needed)

    def gathering(self, futures, needed):
        results = gather(self, futures, needed)
        traffic[-1] += len(dispatch.cloudpickle.dumps(results))
        return results

    def second_iteration(samples):
        marks = []
        with DaskRunner(client) as dask:
            tensor = counts((samples, 20, 15), 5 * samples)
            fit_rows(tensor, dask, is_poisson=True, observers=[lambda _: marks.append(len(traffic))])
        return traffic[marks[1] : marks[2]]

    monkeypatch.setattr(dispatch.Dispatcher, "_send", sending)
    monkeypatch.setattr(dispatch.Dispatcher, "gather", gathering)
    few, many = second_iteration(2000), second_iteration(20_000)
    assert len(few) == len(many) == 3
    assert sum(many) < 1.05 * sum(few)


def test_a_lineage_never_far_outgrows_the_rows(client):
    with DaskRunner(client) as dask:
        rows = dask.partition(TENSOR, ROWS)
        for _ in range(12):
            rows = map_rows(lambda own, ones: own + ones[0], rows, np.ones(ROWS.size // 4))
            rows.sum()
            assert array_bytes([node.values for node in ancestry([rows.node])]) <= ROWS.nbytes
        np.testing.assert_allclose(rows, ROWS + 12)


def test_a_round_that_fails_leaves_the_rows_in_use_as_they_were(client):
    class Failing(Shares):
        def rows(self, block):
            return block.rows if block.span.stop < 250 else 1 / 0

    with DaskRunner(client) as dask:
        rows = map_rows(np.square, map_rows(np.exp, dask.partition(TENSOR, ROWS)))
        with pytest.raises(ZeroDivisionError):
            dask.sweep(Failing(), TENSOR.blocks(1))([rows, *random_factors(TENSOR.shape)[1:]], None)
        np.testing.assert_allclose(rows, np.exp(ROWS) ** 2)


@pytest.mark.skipif(sys.platform != "linux", reason="needs a path whose meaning depends on the process")
@pytest.mark.parametrize("is_shared", [True, False])
def test_shards_are_written_and_read_by_the_workers_if_they_can(client, tmp_path, monkeypatch, is_shared):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "only-here").mkdir()
    folder = f"{tmp_path if is_shared else '/proc/self/cwd'}/only-here"

    def write(span, rows):
        np.save(f"{folder}/{span.start}.npy", rows)
        return os.getpid(), span

    with DaskRunner(client) as dask:
        writers, spans = zip(*save_rows(write, 2 * dask.partition(TENSOR, ROWS)), strict=True)
        assert set(writers) == (set(client.run(os.getpid).values()) if is_shared else {os.getpid()})
        stored = Sharded(ShardFile(f"{folder}/{span.start}.npy", span.stop - span.start) for span in spans)
        np.testing.assert_array_equal(dask.partition(TENSOR, stored), 2 * ROWS)
        tensor = write_tensor(TENSOR, f"{folder}/x")
        assert list(dask.stream(len, batches(tensor))) == [len(batch.samples) for batch in batches(tensor)]


@pytest.mark.skipif(sys.platform != "linux", reason="needs a path whose meaning depends on the process")
def test_a_fit_writes_and_resumes_where_the_workers_see_nothing(client, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    here = "/proc/self/cwd/only-here"
    store = write_tensor(TENSOR, f"{here}/X")
    options = {"client": client, "checkpoint": f"{here}/state", "output": f"{here}/model", "overwrite": True}
    for iterations in (2, 4):
        model = sd.CPAPR(3, max_iter=iterations, tol=0).fit(store, resume=True, **options)
    assert not any(client.run(os.path.exists, here).values())
    expected = sd.CPAPR(3, max_iter=4, tol=0).fit(TENSOR)
    np.testing.assert_allclose(model.factors_[0], expected.factors_[0], atol=1e-9)


def test_rows_that_workers_have_no_memory_for_go_to_disk(monkeypatch):
    monkeypatch.setattr(worker, "cache_limit", lambda limit: 0)
    spilled = []

    def note(progress):
        spilled.extend(
            rows.spilled_bytes for each in worker._sessions.values() for rows in each._rows.values()
        )

    with local_client(processes=False, threads_per_worker=2) as client, DaskRunner(client) as dask:
        found = fit_rows(TENSOR, dask, is_poisson=True, observers=[note])
    with ThreadRunner(1) as threads:
        expected = fit_rows(TENSOR, threads, is_poisson=True)
    assert min(spilled) > 0
    np.testing.assert_allclose(found.iterate.model.factors[0], expected.iterate.model.factors[0], atol=1e-9)
