import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import swiftdask as sd
from swiftdask.io.stores.archive import archive_files
from swiftdask.io.stores.tensor_store import begin_tensor, commit_tensor
from swiftdask.tensor.exposure import Exposure
from tests.fixtures.exposures import KINDS, random_exposure

SHAPE = (12, 5, 6)
LABELS = {
    "patient": pd.Index([f"p{number:02}" for number in range(12)]),
    "drug": pd.Index(list("abcde")),
    "month": pd.period_range("2020", periods=6, freq="M"),
}


def tensor_of(dense, labels, **options):
    return sd.SparseTensor(
        np.argwhere(dense), dense[dense > 0], dense.shape, modes=list(labels), labels=labels, **options
    )


def pair(samples, codes, **options):
    return tensor_of(np.ones((len(samples), len(codes))), {"patient": samples, "drug": codes}, **options)


def test_new_samples_and_labels_give_the_tensor_of_all_the_data(folder_url):
    dense = np.random.default_rng(0).poisson(1.0, SHAPE)
    dense[:5, [0, 2]] = dense[:5, :, 4:] = dense[5:9, :, 0] = 0
    whole = tensor_of(dense, LABELS)
    first = sd.write_tensor(
        whole[:5].sel(drug=list("bde"), month=slice(None, "2020-04")), folder_url, append=True
    )
    blocks = [path for path in archive_files(folder_url, "tensor store") if "/mode" in path]
    sd.write_tensor(whole[5:9].sel(drug=list("edcba"), month=slice("2020-02", None)), folder_url, append=True)
    stored = sd.write_tensor(whole[9:], folder_url, append=True)

    assert set(blocks) < set(archive_files(folder_url, "tensor store"))
    assert (stored.nnz, stored.sum()) == (whole.nnz, whole.sum())
    assert (first.fingerprint(), first.sha256) != (stored.fingerprint(), stored.sha256)
    np.testing.assert_array_equal(stored.to_dense(), dense)
    np.testing.assert_array_equal(stored[3:7].to_dense(), dense[3:7])
    assert [partition.samples for partition in stored.partitions()] == [range(5), range(5, 9), range(9, 12)]
    for mode, labels in whole.labels.items():
        pd.testing.assert_index_equal(stored.labels[mode], labels)


def test_an_appended_store_fits_as_the_whole_does_even_with_a_cost_on_the_samples(tmp_path):
    whole = tensor_of(np.random.default_rng(0).poisson(1.0, SHAPE), LABELS)
    sd.write_tensor(whole[:7], tmp_path)
    stored = sd.write_tensor(whole[7:], tmp_path, append=True)
    model = sd.SWIFT(
        2, costs=[1 - np.eye(size) for size in SHAPE], init="random", max_iter=3, tol=0, n_jobs=1
    )
    assert model.fit(stored).objective_ == pytest.approx(model.fit(whole).objective_, rel=1e-4)


def test_unsorted_labels_keep_their_order_and_numbered_modes_grow(tmp_path):
    sd.write_tensor(pair([7], ["z", "a"]), tmp_path / "named")
    stored = sd.write_tensor(pair(["8"], ["m", "z"]), tmp_path / "named", append=True)
    assert [list(labels) for labels in stored.labels.values()] == [[7, 8], ["z", "a", "m"]]
    assert stored.to_dense().tolist() == [[1, 1, 0], [1, 0, 1]]
    sd.write_tensor(np.ones((1, 1)), tmp_path / "numbered")
    assert sd.write_tensor([[2, 3]], tmp_path / "numbered", append=True).to_dense().tolist() == [
        [1, 0],
        [2, 3],
    ]


@pytest.mark.parametrize("kind", KINDS)
def test_exposures_are_joined(kind, tmp_path):
    exposure, weights = random_exposure(kind, SHAPE, np.random.default_rng(0))
    whole = tensor_of(np.ceil(weights), LABELS, exposure=exposure)
    sd.write_tensor(whole[:7], tmp_path)
    stored = sd.write_tensor(whole[7:].sel(drug=list("edcba")), tmp_path, append=True)
    np.testing.assert_array_equal(stored.exposure.at(np.indices(SHAPE).reshape(3, -1)), weights.ravel())


WEIGHTS = [Exposure.of((1, 2), [1], [0, 1], weights=weights, fill=1) for weights in ([2, 3], [1, 3])]


@pytest.mark.parametrize(
    ("new", "message"),
    [
        (pair([2, 1], ["x"]), "already holds the patient '1'"),
        (pair(["02"], ["x"]), "of type int64"),
        (pair(pd.RangeIndex(1), ["x"]), "the new data has none"),
        (np.ones((1, 2)), "modes are patient, drug"),
        (pair([2], ["x", "y"], exposure=WEIGHTS[1]), "exposure differs"),
        (pair([2], ["x"], exposure=Exposure.of((1, 1), [0], [0])), "what was observed"),
    ],
)
def test_what_does_not_belong_is_refused_and_the_store_stays(new, message, tmp_path):
    before = sd.write_tensor(pair([1], ["x", "y"], exposure=WEIGHTS[0]), tmp_path).sha256
    with pytest.raises(ValueError, match=message):
        sd.write_tensor(new, tmp_path, append=True)
    assert (sd.read(tmp_path).sha256, len(list(tmp_path.iterdir()))) == (before, 2)


def test_of_two_appends_at_once_neither_is_lost_in_silence(tmp_path):
    sd.write_tensor(pair([1], ["x"]), tmp_path)
    with begin_tensor(tmp_path, append=True) as slow:
        sd.write_tensor(pair([2], ["x"]), tmp_path, append=True)
        with pytest.raises(sd.StoreError, match="nother process replaced"):
            commit_tensor(slow, [], pair([3], ["x"]).labels, attrs={})
    assert list(sd.read(tmp_path).load().labels["patient"]) == [1, 2]


def test_a_store_that_is_replaced_by_a_part_of_itself_keeps_nothing_else(tmp_path):
    sd.write_tensor(pair([1], ["x"]), tmp_path)
    earlier = sd.read(tmp_path)
    both = sd.write_tensor(pair([2], ["y"]), tmp_path, append=True)
    assert earlier.to_dense().tolist() == [[1]]
    assert list(sd.write_tensor(both[:1], tmp_path, overwrite=True).load().labels["patient"]) == [1]
    on_disk = {str(path.relative_to(tmp_path)) for path in tmp_path.rglob("*") if path.is_file()}
    assert on_disk == set(archive_files(tmp_path, "tensor store"))


def test_a_released_store_takes_new_samples_and_is_recut_by_a_copy(tmp_path):
    url = shutil.copytree(Path(__file__).parents[2] / "storage/released/version2/tensor", tmp_path / "old")
    old = sd.read(url).load()
    assert sd.write_tensor(sd.read(url), tmp_path / "copy").fingerprint() == old.fingerprint()
    np.testing.assert_array_equal(sd.read(tmp_path / "copy").to_dense(), old.to_dense())
    new = tensor_of(old.to_dense()[:1], {**old.labels, "patient": [50]})
    np.testing.assert_array_equal(
        sd.write_tensor(new, url, append=True).to_dense(), old.to_dense()[[0, 1, 2, 3, 0]]
    )
