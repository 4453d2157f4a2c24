import dataclasses
import json
import pickle
import re
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
import zarr

from swiftdask.io.errors import OutputExistsError, StoreError
from swiftdask.io.locations import locate
from swiftdask.io.stores import blocks
from swiftdask.io.stores.arrays import narrowed
from swiftdask.io.stores.blocks import write_blocks
from swiftdask.io.stores.tensor_store import (
    begin_tensor,
    commit_tensor,
    open_tensor,
    write_tensor,
)
from swiftdask.tensor.sparse_tensor import SparseTensor
from tests.fixtures.toy_work import counts


@pytest.fixture(scope="module")
def tensor():
    labels = {"drug": [f"d{n:02}" for n in range(20)], "month": pd.period_range("2020", periods=15, freq="M")}
    return counts(modes=["patient", "drug", "month"], labels=labels, attrs={"value": None, "modes": ["a"]})


def load_every_block(url):
    stored = open_tensor(url)
    return [block.load() for mode in range(stored.ndim) for block in stored.blocks(mode)]


def assert_same_entries(found, expected):
    assert found.shape == expected.shape
    np.testing.assert_array_equal(found.coords, expected.coords)
    np.testing.assert_array_equal(found.values, expected.values)


def test_a_tensor_and_its_blocks_come_back_exactly(tensor, folder_url):
    write_tensor(tensor, f"{folder_url}/x.zarr")
    stored = open_tensor(f"{folder_url}/x.zarr")
    assert stored.url == f"{folder_url}/x.zarr"
    assert (stored.modes, stored.attrs, stored.nnz) == (tensor.modes, tensor.attrs, tensor.nnz)
    assert (stored.sum(), stored.fingerprint()) == (tensor.sum(), tensor.fingerprint())
    assert_same_entries(stored.load(), tensor)
    for number, mode in enumerate(tensor.modes):
        pd.testing.assert_index_equal(stored.labels[mode], tensor.labels[mode], exact=True)
        for source, block in zip(stored.blocks(number), tensor.blocks(number), strict=True):
            found = source.load()
            np.testing.assert_equal(found.rows, block.rows)
            for part in ("keys", "offsets", "positions", "values"):
                np.testing.assert_array_equal(getattr(found, part), getattr(block, part), strict=True)


@pytest.mark.parametrize("values", [[1, 255], [256, 2**32], [0.1, 3], [1e-300, 1e300], [0, 0]])
def test_values_and_indices_are_never_narrowed_at_a_loss(values, tmp_path):
    shape = (2**31 - 1, 1, 2**31 - 1, 70000)
    tensor = SparseTensor([[2**31 - 2, 0, 0, 65536], [0, 0, 256, 0]], values, shape)
    assert_same_entries(write_tensor(tensor, tmp_path / "x").load(), tensor)


@pytest.mark.parametrize(
    ("numbers", "dtype"),
    [
        ([-1, 127], np.int8),
        ([-1, 128], np.int16),
        ([-129, 0], np.int16),
        ([0.0, 255.0], np.uint8),
        ([-1, 2**31], np.int64),
        ([2**32], np.int64),
        ([1.0, np.nan], np.float64),
        ([-0.5, 2.0], np.float64),
    ],
)
def test_numbers_take_the_narrowest_type_that_holds_them(numbers, dtype):
    np.testing.assert_array_equal(narrowed(np.array(numbers)), np.array(numbers, dtype), strict=True)


def test_a_stored_block_is_small_and_hashable(tensor, tmp_path):
    block = write_tensor(tensor, tmp_path / "x").blocks(1)[0]
    assert len(pickle.dumps(block)) < 1000
    assert {block} == {pickle.loads(pickle.dumps(block))}


def test_a_small_store_is_a_few_files_that_zarr_reads(tensor, tmp_path):
    write_tensor(tensor, tmp_path / "x")
    assert sum(path.is_file() for path in tmp_path.rglob("*")) <= 12
    group = zarr.open_group(tmp_path / "x", mode="r")
    manifest = group.attrs["swiftdask"]
    assert group[f"{manifest['generation']}/labels-1"][:].tolist() == list(range(600, 615))
    assert group[f"{manifest['generation']}/mode1-0"][:6].tobytes() == b"\x93NUMPY"


def test_blocks_may_be_written_apart_and_across_many_arrays(tensor, tmp_path, monkeypatch):
    monkeypatch.setattr(blocks, "_ARRAY_BYTES", 3000)
    with begin_tensor(tmp_path / "x") as draft, ThreadPoolExecutor(2) as pool:

        def write(mode):
            return write_blocks(pickle.loads(pickle.dumps(draft)), f"part{mode}", tensor.blocks(mode))

        records = [record for written in pool.map(write, (1, 2)) for record in written]
        with pytest.raises(ValueError, match="same entries"):
            commit_tensor(draft, records[1:], tensor.labels, attrs={})
        with pytest.raises(StoreError, match="do not share this file system"):
            commit_tensor(
                draft, [r._replace(chunk="else/where/c.0") for r in records], tensor.labels, attrs={}
            )
        stored = commit_tensor(draft, records, tensor.labels, attrs={})
    assert len({record.chunk for record in records}) > 4
    assert_same_entries(stored.load(), tensor)


@pytest.mark.parametrize("damage", ["missing", "truncated", "swapped", "flipped"])
def test_a_damaged_chunk_is_named(tensor, folder_url, damage):
    stored = write_tensor(tensor, f"{folder_url}/x")
    chunk, other = (locate(stored.url) / stored.blocks(mode)[0].record.chunk for mode in (1, 2))
    content = bytes(chunk.read())
    if damage == "missing":
        chunk.remove()
    else:
        flipped = content[:-1] + bytes([content[-1] ^ 1])
        chunk.write({"truncated": content[:100], "swapped": other.read(), "flipped": flipped}[damage])
    with pytest.raises(StoreError, match=r"damaged.*mode1-0"):
        stored.blocks(1)[-1].load()


def test_indices_out_of_range_reach_no_kernel(tensor, tmp_path):
    block = write_tensor(tensor, tmp_path / "x").blocks(1)[0]
    with pytest.raises(StoreError, match="out of range"):
        dataclasses.replace(block, shape=(300, int(block.load().rows[1].max()), 15)).load()


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda text: text[:200], "cannot be read"),
        (lambda text: text.replace(" 300,", " 299,"), "does not match its checksum"),
        (lambda text: re.sub(r'"version": \d+', '"version": 99', text), "version 99.*Upgrade"),
        (lambda text: text.replace("tensor store", "model"), "holds a model, not a tensor store"),
        (lambda text: json.dumps({"zarr_format": 3, "node_type": "group"}), "manifest.*is missing"),
    ],
)
def test_a_wrong_manifest_is_explained(tensor, tmp_path, edit, message):
    write_tensor(tensor, tmp_path)
    (tmp_path / "zarr.json").write_text(edit((tmp_path / "zarr.json").read_text()))
    with pytest.raises(StoreError, match=message):
        open_tensor(tmp_path)


def test_a_missing_store_is_explained(folder_url):
    with pytest.raises(StoreError, match="There is no tensor store"):
        open_tensor(f"{folder_url}/absent")


def test_a_half_written_store_is_refused_and_can_be_replaced(tensor, folder_url):
    url = f"{folder_url}/x"
    write_blocks(begin_tensor(url), "part", tensor.blocks(0))
    with pytest.raises(StoreError, match="unfinished"):
        open_tensor(url)
    write_tensor(tensor, url, overwrite=True)
    assert len(locate(url).names()) == 2


def test_a_store_is_replaced_only_on_request_and_only_by_a_whole_one(tensor, folder_url):
    url, other = f"{folder_url}/x", counts(seed=1)
    write_tensor(tensor, url)
    (locate(url) / "notes.txt").write(b"mine")
    with pytest.raises(OutputExistsError, match="overwrite=True"):
        write_tensor(other, url)
    with begin_tensor(url, overwrite=True) as draft:
        write_blocks(draft, "part", other.blocks(0))
        assert_same_entries(open_tensor(url).load(), tensor)
    assert_same_entries(write_tensor(open_tensor(url), url, overwrite=True).load(), tensor)
    assert_same_entries(write_tensor(other, url, overwrite=True).load(), other)
    assert locate(url).names()[1:] == ["notes.txt", "zarr.json"]


def test_a_failed_first_writing_leaves_nothing(tmp_path):
    with pytest.raises(ValueError, match="attrs holds a set"):
        write_tensor(counts(attrs={"bad": {1}}), tmp_path / "x")
    assert list(tmp_path.iterdir()) == []


def test_of_two_writers_the_later_to_commit_fails_and_harms_nothing(tensor, tmp_path):
    with begin_tensor(tmp_path) as slow:
        write_tensor(tensor, tmp_path, overwrite=True)
        with pytest.raises(StoreError, match="nother process replaced"):
            commit_tensor(slow, [], tensor.labels, attrs={})
    assert len(load_every_block(tmp_path)) > 3


@pytest.mark.parametrize("target", ["", "/thesis.tex"])
def test_what_is_not_ours_is_never_replaced(tensor, folder_url, target):
    thesis = locate(folder_url) / "thesis.tex"
    thesis.write(b"years of work")
    with pytest.raises(StoreError, match="never replaced"):
        write_tensor(tensor, folder_url + target, overwrite=True)
    assert (locate(folder_url).names(), bytes(thesis.read())) == (["thesis.tex"], b"years of work")
