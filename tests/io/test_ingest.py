import logging
import os
import signal
import subprocess
import sys
import threading
import time
import tracemalloc
from pathlib import Path

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import psutil
import pytest

import swiftdask as sd
from swiftdask.cluster.errors import ClusterError
from swiftdask.io import ingest, shuffle
from swiftdask.io.locations import locate
from swiftdask.io.stores.tensor_store import open_tensor
from tests.fixtures.cluster import local_client
from tests.fixtures.tables import cells

MODES = ["patient", "code", "drug"]
ROWS = 600


@pytest.fixture(autouse=True)
def small_parts():
    with dask.config.set({"swiftdask.ingest-rows": ROWS}):
        yield


def events(rows=2400, seed=0):
    """Rows in no order, with repeats, zeros, empty keys, and codes that sort as numbers."""
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(
        {
            "patient": rng.integers(60, size=rows),
            "code": rng.choice(["007", "7", "10", "NA", "é", "V1"], rows),
            "drug": [f"d{number}" for number in rng.zipf(1.6, rows).clip(max=40)],
            "day": pd.Timestamp("2024-01-01") + pd.to_timedelta(rng.integers(90, size=rows), "D"),
            "dose": rng.integers(8, size=rows) / 4,
        }
    )
    table.loc[::97, "code"] = None
    return table


def write_files(table, folder, suffix=".parquet", count=5):
    for number, rows in enumerate(np.array_split(np.arange(len(table)), count)):
        part = table.iloc[rows]
        content = part.to_parquet(index=False) if suffix == ".parquet" else part.to_csv(index=False).encode()
        (locate(folder) / f"part-{number}{suffix}").write(content)
    return f"{folder}/part-*{suffix}"


def assert_same(stored, expected):
    """Each mode's blocks, end to end, must be the expected entries in the order of that mode's keys."""
    assert (stored.shape, stored.modes, stored.attrs) == (expected.shape, expected.modes, expected.attrs)
    for mode in expected.modes:
        pd.testing.assert_index_equal(stored.labels[mode], expected.labels[mode], exact=True)
    for mode in range(1, expected.ndim):
        blocks = [source.load() for source in stored.blocks(mode)]
        keys = np.delete(expected.coords, mode, axis=1)
        order = np.lexsort([expected.coords[:, mode], *keys.T[::-1]])
        for other, column in enumerate(expected.coords[order].T):
            np.testing.assert_array_equal(np.concatenate([block.column(other) for block in blocks]), column)
        np.testing.assert_array_equal(np.concatenate([b.values for b in blocks]), expected.values[order])
        assert sum(block.n_fibres for block in blocks) == len(np.unique(keys, axis=0))


@pytest.mark.parametrize(
    ("suffix", "options"),
    [
        (".parquet", {"modes": MODES}),
        (".csv", {"modes": MODES, "value": "dose", "min_count": 9}),
        (".parquet", {"modes": [*MODES, "day:week"], "value": "dose", "aggregate": "binary"}),
        (".csv", {"modes": ["day:weekday", "day:day"]}),
    ],
)
def test_files_give_the_tensor_that_read_gives(client, tmp_path, suffix, options):
    files = write_files(events(), tmp_path, suffix)
    assert_same(sd.ingest(files, tmp_path / "x.zarr", client=client, **options), sd.read(files, **options))


def test_labels_of_different_types_meet_across_pieces(client, tmp_path, monkeypatch):
    monkeypatch.setattr("swiftdask.io.ingest.BLOCK_BYTES", 1)
    table = events()
    files = [write_files(table, tmp_path), write_files(table, tmp_path, ".csv"), table.astype("category")]
    assert_same(sd.ingest(files, tmp_path / "x.zarr", MODES, client=client), sd.read(files, MODES))


def test_lookups_and_spans_reach_the_workers(client, tmp_path):
    classes = pd.DataFrame({"drug": [f"d{number}" for number in range(30)], "class": list("abc") * 10})
    spans = pd.DataFrame({"patient": range(10, 70), "start": "2024-01-20", "end": "2024-03-05"})
    options = {"modes": "patient,class,day:week", "lookup": classes, "observed": spans}
    files = write_files(events(), tmp_path, ".csv")
    stored, expected = (
        sd.ingest(files, tmp_path / "x.zarr", client=client, **options),
        sd.read(files, **options),
    )
    assert_same(stored, expected)
    assert stored.shape == (60, 3, 8)
    assert stored.exposure.mean() == pytest.approx(46 / 56)  # The spans cover 46 days of eight weeks.


def test_input_and_store_may_be_in_an_object_store(s3_client, bucket):
    files = write_files(events(1500), bucket, count=2)
    assert_same(sd.ingest(files, f"{bucket}/x.zarr", MODES, client=s3_client), sd.read(files, MODES))
    (generation,) = set(locate(f"{bucket}/x.zarr").names()) - {"zarr.json"}
    assert not {"staged"} & set(locate(f"{bucket}/x.zarr/{generation}").names())


def test_a_dask_frame_may_keep_a_mode_in_its_index(client, tmp_path):
    table = events().set_index("patient")
    stored = sd.ingest(dd.from_pandas(table, 6), tmp_path, MODES, "dose", client=client)
    assert_same(stored, sd.read(table, MODES, "dose"))


def test_a_tensor_file_may_have_more_cells_than_an_integer_counts(client, tmp_path):
    rng = np.random.default_rng(0)
    coords = rng.choice([1, 2, 5, 2**20, 2**31 - 2], (2000, 4))
    np.savetxt(tmp_path / "x.tns", np.column_stack([coords, rng.integers(3, size=2000)]), fmt="%d")
    stored = sd.ingest(tmp_path / "x.tns", tmp_path / "x.zarr", list("abcd"), client=client)
    assert_same(stored, sd.read(tmp_path / "x.tns", list("abcd")))
    with pytest.raises(ValueError, match="value applies to tables"):
        sd.ingest(tmp_path / "x.tns", tmp_path / "y.zarr", value="dose")


def test_one_sample_may_hold_most_of_the_rows(client, tmp_path):
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.integers(20, size=(4000, 3)), columns=MODES)
    table.loc[rng.random(len(table)) < 0.9, "patient"] = 7
    assert_same(sd.ingest(table, tmp_path, MODES, client=client), sd.read(table, MODES))


@pytest.mark.parametrize("spelt", ["p{}", "{}", "{:05}", "{} mixed"])
def test_ranges_of_many_samples_keep_their_order_and_are_cut_alike(tmp_path, monkeypatch, spelt):
    monkeypatch.setattr(shuffle, "_SAMPLED_LABELS", 50)
    table = events()
    numbers = np.random.default_rng(1).integers(900, size=len(table))
    table["patient"] = [(spelt if n % 2 else spelt.removesuffix(" mixed")).format(n) for n in numbers]
    stored = sd.ingest(table, tmp_path, MODES, min_count={"patient": 2, "drug": 9})
    assert_same(stored, sd.read(table, MODES, min_count={"patient": 2, "drug": 9}))
    assert len(stored.partitions()) > 2
    assert [block.span for block in stored.blocks(1)] == [block.span for block in stored.blocks(2)]


@pytest.mark.parametrize("is_joined", [False, True])
def test_appended_samples_are_read_as_the_store_s_own_were(tmp_path, saved, is_joined):
    old, new = saved("p;d;v\na;x;2.000,5\nb;z;1\n;x;1\n", "old.csv"), saved("p;d;v\nc;y;1.250\n", "new.csv")
    join = {"join": saved("p,w\na,u\nb,u\nc,u\n", "w.csv")} if is_joined else {}
    first = sd.ingest(old, tmp_path / "x.zarr", "p,d,w" if is_joined else "p,d", "v", **join)
    written = {path: path.read_bytes() for path in tmp_path.glob("x.zarr/*/*-0/c*") if path.is_file()}
    grown = sd.ingest(new, first.url, append=True, **join)
    assert {key[:2]: value for key, value in cells(grown).items()} == {
        ("a", "x"): 2000.5,
        ("b", "z"): 1,
        ("c", "y"): 1250,
    }
    assert grown.attrs["ledger"]["kept"]["sum"] == 3251.5
    assert grown.attrs["empty_keys"] == 1
    assert written
    assert all(path.read_bytes() == content for path, content in written.items())
    with pytest.raises(ValueError, match="'c'"):
        sd.ingest(new, first.url, append=True, **join)
    assert cells(open_tensor(first.url)) == cells(grown)


@pytest.mark.parametrize("is_joined", [False, True])
@pytest.mark.parametrize("first", [["1.250"], ["7", "1.250"], ["1.250", "7"]])
def test_a_decimal_mark_that_no_value_showed_decides_no_later_comma(tmp_path, saved, is_joined, first):
    def ingest(sample, value, **options):
        join = {"join": saved(f"p,w\n{sample},u\n", "w.csv")} if is_joined else {}
        table, modes = saved(f"p\td\tv\n{sample}\tx\t{value}\n"), "p,d,w" if is_joined else "p,d"
        store = sd.ingest(table, tmp_path / "x.zarr", modes, "v", append=sample != "s0", **join, **options)
        return {key[0]: held for key, held in cells(store).items()}[sample]

    for number, value in enumerate(first):
        assert ingest(f"s{number}", value) == float(value)
    with pytest.raises(ValueError, match=r"may mean 1250 or 1\.25"):
        ingest("a", "1,250")
    assert ingest("a", "1,250", decimal=",") == 1.25
    with pytest.raises(ValueError, match=r"may mean 1250 or 1\.25"):
        ingest("b", "1,250")
    with pytest.raises(ValueError, match="but the decimal mark is"):
        ingest("b", "1,5")
    assert ingest("b", "0.5") == 0.5
    assert ingest("c", "1,250") == 1250


def test_termination_leaves_no_staged_rows(tmp_path):
    files = write_files(events(), tmp_path / "in")
    code = (
        "import os, signal, swiftdask as sd, swiftdask.io.shuffle as shuffle; deal = shuffle._deal\n"
        "shuffle._deal = lambda *given: (os.kill(os.getpid(), signal.SIGTERM), deal(*given))[1]\n"
        f"sd.ingest({files!r}, {str(tmp_path / 'x.zarr')!r}, {MODES})"
    )
    assert subprocess.run([sys.executable, "-c", code]).returncode == -signal.SIGTERM
    assert not [path for path in (tmp_path / "x.zarr").rglob("*") if path.is_file()]


def test_a_lost_scheduler_is_named_and_leaves_nothing(tmp_path, monkeypatch):
    files, refuse = write_files(events(), tmp_path / "in"), ingest.refuse_totals
    with local_client() as client:
        monkeypatch.setattr(ingest, "refuse_totals", lambda *given: (client.cluster.close(), refuse(*given)))
        with pytest.raises(ClusterError, match="scheduler"):
            sd.ingest(files, tmp_path / "x.zarr", MODES, client=client)
    assert not (tmp_path / "x.zarr").exists()


def test_the_store_does_not_depend_on_where_it_was_made(client, tmp_path, monkeypatch):
    table = events().assign(dose=np.random.default_rng(0).random(2400))
    files, listening, write = write_files(table, tmp_path), set(), shuffle._write_blocks

    def sockets():
        return {link.laddr for link in psutil.Process().net_connections() if link.status == "LISTEN"}

    def spy(*arguments):
        listening.update(sockets())
        return write(*arguments)

    there, before = sd.ingest(files, tmp_path / "there", MODES, "dose", client=client), sockets()
    monkeypatch.setattr(shuffle, "_write_blocks", spy)
    here = sd.ingest(files, tmp_path / "here", MODES, "dose")
    assert here.fingerprint() == there.fingerprint()
    np.testing.assert_allclose(here.load().values, sd.read(files, MODES, "dose").values, rtol=1e-14)
    assert listening == before


@pytest.mark.parametrize(("hidden", "notice"), [("input", "reads it for them"), ("store", "whole ingest")])
def test_the_caller_does_what_workers_cannot_see_to_do(client, tmp_path, monkeypatch, caplog, hidden, notice):
    monkeypatch.chdir(tmp_path)
    folders = {"input": tmp_path, "store": tmp_path, hidden: "/proc/self/cwd"}
    files = write_files(events(), folders["input"])
    with caplog.at_level(logging.WARNING):
        stored = sd.ingest(files, f"{folders['store']}/x.zarr", MODES, client=client)
    assert_same(stored, sd.read(files, MODES))
    assert notice in caplog.text


def test_a_dask_frame_needs_a_store_that_workers_see(client, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(ValueError, match="workers cannot see"):
        sd.ingest(dd.from_pandas(events(), 2), "/proc/self/cwd/x.zarr", MODES, client=client)
    assert not list(tmp_path.iterdir())


def test_a_bad_row_is_named_and_the_old_store_stays(client, tmp_path):
    old, table = sd.ingest(events(20), tmp_path / "x.zarr", MODES), events()
    table.loc[1000, "dose"] = -2
    files = write_files(table, tmp_path, ".csv")
    with pytest.raises(FileExistsError):
        sd.ingest(files, old.url, MODES, "dose", client=client)
    with pytest.raises(ValueError, match=r"part-2.csv, data row 41: dose is negative"):
        sd.ingest(files, old.url, MODES, "dose", client=client, overwrite=True)
    assert_same(open_tensor(old.url), sd.read(events(20), MODES))
    assert len(locate(old.url).names()) == 2


@pytest.mark.parametrize(
    ("table", "options", "message"),
    [
        (events(), {}, "Its columns are 'patient', 'code'"),
        (events(), {"modes": ["patient", "ward"]}, "no column 'ward'"),
        (events(), {"modes": MODES, "client": "tcp://127.0.0.1:1"}, "client must be"),
        (events().assign(dose=1e306), {"modes": MODES, "value": "dose"}, "sum of the values is infinite"),
        (dd.from_pandas(events(), 2), {"modes": MODES, "join": events()}, "is for ingest, without join"),
    ],
)
@pytest.mark.filterwarnings("ignore:overflow")
def test_mistakes_leave_nothing_behind(tmp_path, table, options, message):
    with pytest.raises(ValueError, match=message):
        sd.ingest(table, tmp_path / "x.zarr", **options)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("table", [events().assign(dose=0), events().iloc[:0]])
def test_a_table_without_positive_entries_makes_an_empty_store(tmp_path, table):
    stored = sd.ingest(dd.from_pandas(table, 2), tmp_path, MODES, "dose")
    assert (stored.nnz, stored.shape) == (0, sd.read(table, MODES, "dose").shape)


def test_small_input_starts_no_cluster(tmp_path):
    files = write_files(events(), tmp_path)
    call = f"sd.ingest({files!r}, {str(tmp_path / 'x.zarr')!r}, {MODES})"
    code = f"import sys, swiftdask as sd; {call}; assert 'distributed' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True)
    assert_same(open_tensor(tmp_path / "x.zarr"), sd.read(files, MODES))


def test_a_worker_may_die_in_the_shuffle(tmp_path):
    files = write_files(events(6000), tmp_path)
    with local_client() as client:
        pids = client.run(os.getpid)

        def kill_once_blocks_appear():
            deadline = time.monotonic() + 60
            while not any(Path(tmp_path).glob("x.zarr/*/range-*")) and time.monotonic() < deadline:
                time.sleep(0.002)
            psutil.Process(min(pids.values())).kill()

        killer = threading.Thread(target=kill_once_blocks_appear)
        killer.start()
        stored = sd.ingest(files, tmp_path / "x.zarr", MODES, client=client)
        killer.join()
        assert set(client.run(os.getpid).values()) != set(pids.values())
    assert_same(stored, sd.read(files, MODES))


def test_memory_is_that_of_a_few_parts(tmp_path, monkeypatch):
    monkeypatch.setattr("swiftdask.ingestion._MOST_THREADS", 1)
    rows = 1_500_000
    table = pd.DataFrame(np.random.default_rng(0).integers(1000, size=(rows, 3)), columns=MODES)
    sd.ingest(events(), tmp_path / "imports", MODES)
    tracemalloc.start()
    try:
        with dask.config.set({"swiftdask.ingest-rows": rows // 20}):
            stored = sd.ingest(table, tmp_path / "x.zarr", MODES)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert stored.sum() == rows
    assert peak < 20 * stored.nnz  # What the indices and values alone would take.
