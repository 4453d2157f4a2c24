import dataclasses
import operator
import os
import sys
import warnings
from pathlib import Path

import numpy as np
import pytest

from swiftdask.cluster import dispatch, sessions, worker
from swiftdask.cluster.choice import open_runner
from swiftdask.cluster.runner import DaskRunner
from swiftdask.io.errors import StoreError
from swiftdask.io.locations import locate
from swiftdask.io.stores.tensor_store import StoredBlock, write_tensor
from swiftdask.runners.threads import ThreadRunner
from tests.fixtures.cluster import count_sessions, eventually, local_client
from tests.fixtures.toy_work import Shares, counts, random_factors

TENSOR = counts()
FACTORS = random_factors(TENSOR.shape)


def blocks_of(tensor):
    return [*tensor.blocks(1), *tensor.blocks(2)]


def assert_sweeps_as_threads_do(sweep, work=None, tensor=TENSOR, factors=FACTORS):
    with ThreadRunner(1) as threads:
        expected = threads.sweep(work or Shares(), blocks_of(tensor))(factors, None)
    found = sweep(factors, None)
    for mode, sums in expected.sums.items():
        np.testing.assert_allclose(found.sums[mode], sums, rtol=1e-12)
    np.testing.assert_array_equal(found.wholes, expected.wholes)
    return found


@pytest.fixture(scope="module")
def in_process():
    """Workers in this process, whose calls a test can count. They have several threads and little memory."""
    with local_client(processes=False, threads_per_worker=2, memory_limit="1TB") as client:
        yield client


def test_sweeps_match_threads_and_keep_their_warm_starts(client):
    with DaskRunner(client) as dask:
        sweep = dask.sweep(Shares(), blocks_of(TENSOR))
        totals = [assert_sweeps_as_threads_do(sweep).totals.tolist() for _ in range(3)]
    assert totals == [[2 * TENSOR.nnz, rounds * len(blocks_of(TENSOR))] for rounds in range(3)]


def test_work_may_touch_more_rows_than_its_block(client):
    class Wider(Shares):
        def rows(self, block):
            return (np.union1d(block.rows[0], np.int32([0, 299])), *block.rows[1:])

    with DaskRunner(client) as dask:
        assert_sweeps_as_threads_do(dask.sweep(Wider(), blocks_of(TENSOR)), Wider())


def test_a_fold_combines_in_order_and_uses_every_worker(client):
    blocks = blocks_of(TENSOR)
    with DaskRunner(client) as dask:
        seen = dask.fold(lambda block: [(block.mode, block.nnz, os.getpid())], blocks, operator.add)
    assert [entry[:2] for entry in seen] == [(block.mode, block.nnz) for block in blocks]
    assert {entry[2] for entry in seen} == set(client.run(os.getpid).values())


def test_a_map_keeps_its_order_and_large_values_make_no_large_graph(client):
    table = np.arange(2e6)
    with DaskRunner(client) as dask, warnings.catch_warnings(action="error"):
        assert dask.map(lambda item: table[item], range(100)) == list(range(100))
        assert dask.map(len, [table, table[1:]]) == [2e6, 2e6 - 1]
        assert dask.map(len, []) == []
        assert_sweeps_as_threads_do(dask.sweep(Shares(table), blocks_of(TENSOR)))


def test_workers_read_an_object_store_themselves(s3_client, bucket, monkeypatch):
    stored = write_tensor(TENSOR, f"{bucket}/x")
    monkeypatch.delattr(StoredBlock, "load")
    with DaskRunner(s3_client) as dask:
        assert_sweeps_as_threads_do(dask.sweep(Shares(), blocks_of(stored)))


@pytest.mark.skipif(sys.platform != "linux", reason="needs a path whose meaning depends on the process")
def test_blocks_are_sent_in_batches_to_workers_that_cannot_see_the_store(client, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sessions, "_BATCH_BYTES", 20_000)
    stored = write_tensor(TENSOR, "/proc/self/cwd/x")
    assert not any(client.run(os.path.exists, stored.url).values())
    with DaskRunner(client) as dask:
        assert_sweeps_as_threads_do(dask.sweep(Shares(), blocks_of(stored)))


def test_a_damaged_store_raises_its_own_error(client, tmp_path):
    stored = write_tensor(TENSOR, tmp_path)
    (locate(tmp_path) / stored.blocks(2)[0].record.chunk).write(b"short")
    with DaskRunner(client) as dask, pytest.raises(StoreError, match="truncated"):
        dask.sweep(Shares(), blocks_of(stored))(FACTORS, None)


def test_an_error_in_the_work_comes_back_as_it_is(client):
    with DaskRunner(client) as dask, pytest.raises(ZeroDivisionError):
        dask.fold(lambda block: 1 / 0, TENSOR.blocks(1), operator.add)


def test_a_round_sends_only_the_factor_rows_that_each_worker_touches(client, monkeypatch):
    tensor = counts((200_000, 20, 15))
    factors = random_factors(tensor.shape)
    shipped, send = [], dispatch.Dispatcher._send

    def spy(self, name, sent, *others):
        shipped.extend(value for values, _ in sent for value in values)
        return send(self, name, sent, *others)

    with DaskRunner(client) as dask:
        sweep = dask.sweep(Shares(), blocks_of(tensor))
        sweep(factors, None)
        monkeypatch.setattr(dispatch.Dispatcher, "_send", spy)
        assert_sweeps_as_threads_do(sweep, tensor=tensor, factors=factors)
    first, second = (value for value in shipped if isinstance(value, list))
    assert not any(dataclasses.is_dataclass(value) or isinstance(value, dict) for value in shipped)
    assert max(len(first[0]), len(second[0])) < 0.6 * len(np.unique(tensor.coords[:, 0]))


def test_workers_drop_a_sweep_when_the_next_comes_and_the_rest_with_the_runner(client):
    def count_sweeps():
        return [len(session._sweeps) for session in worker._sessions.values()]

    with DaskRunner(client) as dask:
        kept = dask.sweep(Shares(), blocks_of(TENSOR))
        kept(FACTORS, None)
        for _ in range(3):
            dask.sweep(Shares(), blocks_of(TENSOR))(FACTORS, None)
        assert eventually(lambda: list(client.run(count_sweeps).values()) == [[2], [2]])
    assert eventually(lambda: count_sessions(client) == 0)


def test_stored_blocks_are_loaded_once_for_all_folds_and_sweeps(in_process, tmp_path, monkeypatch):
    stored, loads, load = write_tensor(TENSOR, tmp_path), [], StoredBlock.load
    monkeypatch.setattr(StoredBlock, "load", lambda self: loads.append(self) or load(self))
    with DaskRunner(in_process) as dask:
        assert dask.fold(lambda block: block.nnz, stored.blocks(2), operator.add) == TENSOR.nnz
        sweep = dask.sweep(Shares(), blocks_of(stored))
        for _ in range(3):
            assert_sweeps_as_threads_do(sweep)
    assert len(loads) == len(blocks_of(stored))


@pytest.mark.parametrize("is_stored", [True, False])
def test_workers_keep_within_their_limit_and_stream_the_rest(in_process, tmp_path, monkeypatch, is_stored):
    monkeypatch.setattr(worker, "_resources", {})
    monkeypatch.setattr(worker, "cache_limit", lambda limit: 25_000)
    blocks = blocks_of(write_tensor(TENSOR, tmp_path) if is_stored else TENSOR)
    folders = in_process.run(lambda dask_worker: dask_worker.local_directory).values()

    def spilled():
        return [file for folder in folders for file in Path(folder).glob("swiftdask-*")]

    with DaskRunner(in_process) as dask:
        sweep = dask.sweep(Shares(), blocks)
        warm_blocks = [assert_sweeps_as_threads_do(sweep).totals[1] for _ in range(2)][-1]
        assert 0 < warm_blocks < len(blocks)
        assert bool(spilled()) != is_stored
        for pool, _ in worker._resources.values():
            assert 0 < sum(cache.nbytes for cache in pool.caches.values()) <= 25_000
    assert eventually(lambda: not spilled())


def test_the_current_client_is_used_unless_inside_a_task(client):
    assert isinstance(open_runner(None, 1), ThreadRunner)
    with client.as_current():
        assert isinstance(open_runner(None, 1), DaskRunner)
    assert client.submit(lambda: open_runner(None, -1).threads).result() == 1


def test_what_is_not_a_client_is_refused():
    with pytest.raises(ValueError, match=r"must be a distributed\.Client"):
        open_runner("tcp://127.0.0.1:1", 1)
