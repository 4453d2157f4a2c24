import dataclasses
import multiprocessing
import os
import pickle
import stat
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import pandas as pd
import pytest

from swiftdask.io.errors import StoreError
from swiftdask.io.locations import locate
from swiftdask.io.stores.archive import archive_files, begin_archive, open_archive
from swiftdask.tensor.shards import LazyList, Sharded, sharded
from tests.fixtures import writers

WRITERS = 3


@pytest.fixture(scope="module")
def race():
    """Runs a function in several processes, which start each of their rounds together."""
    context = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(WRITERS, context, writers.keep_barrier, (context.Barrier(WRITERS),)) as pool:

        def race(function, *arguments):
            environment = {
                name: value
                for name, value in os.environ.items()
                if name.startswith(("AWS_", "AZURE_", "NO_"))
            }
            futures = [pool.submit(writers.run, environment, function, n, *arguments) for n in range(WRITERS)]
            return [future.result() for future in futures]

        yield race


@pytest.mark.parametrize("overwrite", [False, True])
def test_of_processes_that_race_one_wins_whole(race, folder_url, overwrite):
    urls = [f"{folder_url}/{attempt}" for attempt in range(4 if "://" in folder_url else 25)]
    for url in urls[1::2] if overwrite else []:
        writers.save(url, -1)
    for url, succeeded in zip(urls, np.transpose(race(writers.save_each, urls, overwrite)), strict=True):
        archive = open_archive(url, "model")
        winner, *same = np.concatenate(archive.decode(archive.contents))
        assert succeeded[winner]
        assert same == [winner] * 2
        assert overwrite or succeeded.sum() == 1
        assert len(locate(url).names()) == 2


def test_no_swap_is_lost(race, folder_url):
    counter, times = locate(folder_url) / "counter", 5 if "://" in folder_url else 100
    race(writers.count, counter, times)
    assert int(counter.content()) == WRITERS * times
    assert locate(folder_url).names() == ["counter"]


def test_a_probe_or_a_failure_does_not_stop_another_writer(tmp_path):
    failing = begin_archive(tmp_path, "model", overwrite=False)
    with begin_archive(tmp_path, "model", overwrite=True) as draft:
        begin_archive(tmp_path, "model", overwrite=True).discard()
        failing.discard()
        draft.commit(draft.encode(np.arange(3), "numbers"))
    archive = open_archive(tmp_path, "model")
    assert archive.decode(archive.contents).tolist() == [0, 1, 2]


def test_the_new_manifest_is_on_the_disk_before_the_old_arrays_go(tmp_path, monkeypatch):
    writers.save(tmp_path, 1)
    old, synced = next(tmp_path.glob("data-*")), []

    def note(descriptor):
        if os.path.samestat(os.fstat(descriptor), tmp_path.stat()):
            synced.append((old.name not in (tmp_path / "zarr.json").read_text(), old.exists()))

    monkeypatch.setattr(os, "fsync", note)
    writers.save(tmp_path, 2)
    assert (True, True) in synced
    assert not old.exists()


def test_a_private_archive_stays_private(tmp_path):
    writers.save(tmp_path, 1)
    (tmp_path / "zarr.json").chmod(0o600)
    writers.save(tmp_path, 2)
    assert [stat.S_IMODE(path.stat().st_mode) for path in sorted(tmp_path.iterdir())] == [0o700, 0o600]


def test_an_archive_lists_its_own_files_and_no_others(folder_url, tmp_path_factory):
    writers.save(folder_url, 1)
    root, copy = locate(folder_url), locate(tmp_path_factory.mktemp("copy"))
    for name in ("notes.txt", f"{root.names()[0]}/notes.txt", "data-000000000000/zarr.json"):
        (root / name).write(b"mine")
    for path in archive_files(root, "model"):
        assert (root / path).content() != b"mine"
        (copy / path).write((root / path).read())
    archive = open_archive(copy, "model")
    assert np.concatenate(archive.decode(archive.contents)).tolist() == [1, 1, 1]


def test_shards_are_written_apart_read_on_use_and_copied_only_between_archives(tmp_path):
    rows, labels = np.arange(12.0).reshape(6, 2), pd.Index(list("abcdef"))
    with begin_archive(tmp_path / "a", "model", overwrite=False) as draft:
        elsewhere = pickle.loads(pickle.dumps(draft))
        written = Sharded(elsewhere.write_shard(f"rows-{start}", rows[start : start + 3]) for start in (0, 3))
        draft.commit(draft.encode([LazyList([written, 1]), {"patient": Sharded.of(labels, 4)}], "parts"))
    with pytest.raises(StoreError, match="is not there"):
        dataclasses.replace(draft, root=locate(tmp_path / "unseen")).write_shard("rows", rows)
    assert not (tmp_path / "unseen").exists()

    first = open_archive(tmp_path / "a", "model")
    for url in ("a", "b"):
        with begin_archive(tmp_path / url, "model", overwrite=True) as again:
            again.commit(again.encode(first.decode(first.contents), "parts"))
        archive = open_archive(tmp_path / url, "model")
        assert (archive.contents == first.contents) == (url == "a")
        factors, found = archive.decode(archive.contents)
        assert sharded(factors, 0).lengths == [3, 3]
        np.testing.assert_array_equal(factors[0], rows)
        pd.testing.assert_index_equal(found["patient"], labels)

    next((tmp_path / "a").glob("*/rows-3-0/c.0.0")).unlink()
    factors, _ = first.decode(first.contents)
    assert sharded(factors, 0)[:3].load().tolist() == rows[:3].tolist()
    with pytest.raises(StoreError, match="damaged"):
        factors[0]
