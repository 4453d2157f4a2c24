import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn.model_selection import cross_val_score

import swiftdask as sd
from swiftdask.runners.threads import ThreadRunner
from swiftdask.tensor import blocks, shards
from swiftdask.tensor.views import batches, capped, renumbered, revalued
from tests.fixtures.exposures import KINDS, random_exposure

SHAPE = (23, 5, 7)
LABELS = {
    "patient": pd.Index([f"p{number:02}" for number in range(SHAPE[0])]),
    "month": pd.period_range("2020", periods=SHAPE[2], freq="M"),
}


@pytest.fixture(autouse=True)
def small_pieces(monkeypatch):
    """Several partitions, which hold several blocks, and several shards of labels."""
    monkeypatch.setattr(blocks, "_LEAST_PARTITION_NONZEROS", 40)
    monkeypatch.setattr(blocks, "_LEAST_BLOCK_WORK", 500)
    monkeypatch.setattr(shards, "_SHARD_LENGTH", 6)


@pytest.fixture
def fold():
    with ThreadRunner(1) as runner:
        yield runner.fold


@pytest.fixture(params=["memory", "store"])
def make(request, tmp_path):
    """Returns a tensor, its entries and its exposure, both dense."""

    def make(kind=None):
        rng = np.random.default_rng(0)
        exposure, weights = random_exposure(kind, SHAPE, rng) if kind else (None, np.ones(SHAPE))
        dense = rng.poisson(0.8, SHAPE) * (weights > 0)
        dense[[0, 9, -1]] = 0
        names = {"modes": ["patient", "drug", "month"], "labels": LABELS}
        tensor = sd.SparseTensor(np.argwhere(dense), dense[dense > 0], SHAPE, **names, exposure=exposure)
        return tensor if request.param == "memory" else sd.write_tensor(tensor, tmp_path), dense, weights

    return make


def assert_is(tensor, dense, weights=None):
    """Every way of reading the tensor gives `dense`, in whole fibres."""
    np.testing.assert_array_equal(tensor.to_dense(), dense)
    assert (len(tensor), tensor.nnz, tensor.sum()) == (len(dense), np.count_nonzero(dense), dense.sum())
    for mode in range(tensor.ndim):
        found, loaded = np.zeros(dense.shape), [block.load() for block in tensor.blocks(mode)]
        for block in loaded:
            found[tuple(block.columns())] += block.values
        np.testing.assert_array_equal(found, dense)
        assert sum(block.n_fibres for block in loaded) == dense.any(axis=mode).sum()
    partitions = tensor.partitions()
    assert [sample for partition in partitions for sample in partition.samples] == list(range(len(dense)))
    for partition in partitions:
        for some in partition.blocks.values():
            assert sum(block.load().values.sum() for block in some) == dense[partition.samples].sum()
    if weights is not None:
        cells = np.indices(dense.shape, np.int32).reshape(dense.ndim, -1)
        np.testing.assert_allclose(tensor.exposure.at(cells), weights.ravel(), atol=1e-12)


@pytest.mark.parametrize(
    "key",
    [slice(4, 15), slice(None, None, -2), slice(5, 5), [20, 3, 4], [1, 1, -2], np.arange(23) % 3 == 0, []],
)
def test_samples_are_selected_as_numpy_selects_them(make, key):
    tensor, dense, _ = make()
    part = pickle.loads(pickle.dumps(tensor[key, ...]))
    assert_is(part, dense[key])
    names = LABELS["patient"][key]
    assert list(part.labels["patient"]) == list(names if names.is_unique else range(len(names)))
    assert_is(part[1:], dense[key][1:])


@pytest.mark.parametrize("key", [23, ["p03"], [True, False], (0, 1), [[0]]])
def test_other_keys_are_explained(make, key):
    with pytest.raises(IndexError, match=r"sel\(\)|no sample at position 23"):
        make()[0][key]


def test_numpy_is_told_how_to_make_a_tensor_dense(make):
    with pytest.raises(ValueError, match="to_dense"):
        np.asarray(make()[0])


def test_labels_are_selected_in_any_mode(make):
    tensor, dense, _ = make()
    part = tensor.sel({"drug": [3, 1]}, patient=["p21", "p02"], month=slice("2020-02", "2020-04"))
    assert_is(part, dense[np.ix_([21, 2], [3, 1], [1, 2, 3])])
    assert [list(labels) for labels in part.labels.values()][:2] == [["p21", "p02"], [3, 1]]
    assert_is(part.sel(month="2020-03", drug="1"), dense[np.ix_([21, 2], [1], [2])])


def test_numbers_slice_labels_that_were_read_as_text():
    hours = sd.SparseTensor([[0, 0]], [1], (1, 4), labels={"mode1": ["7", "8", "12", "13"]})
    assert list(hours.sel(mode1=slice(8, 12)).labels["mode1"]) == ["8", "12"]


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        ({"patient": ["p01", "q"]}, "no patient 'q'"),
        ({"patient": ["p01", "p01"]}, "more than once"),
        ({"ward": 1}, "no mode 'ward'"),
        ({"month": slice("spring", None)}, "cannot be sliced"),
    ],
)
def test_labels_that_cannot_be_selected_are_named(make, labels, message):
    with pytest.raises(ValueError, match=message):
        make()[0].sel(labels)


def test_values_are_capped_and_dropped(make, fold):
    tensor, dense, _ = make()
    assert_is(capped(tensor, 1.5, fold), np.minimum(dense, 1.5))
    odd = revalued(tensor, lambda columns, values: values * (columns[2] % 2), fold)
    assert_is(odd, dense * (np.arange(7) % 2))
    assert len({each.fingerprint() for each in (tensor, odd, capped(tensor, 2, fold), tensor[1:])}) == 4


@pytest.mark.parametrize("kind", KINDS)
def test_the_exposure_follows_the_entries(make, kind, fold):
    tensor, dense, weights = make(kind)
    assert "exposure by" in repr(tensor)
    assert_is(tensor[3:17], dense[3:17], weights[3:17])
    assert_is(tensor[[8, 2, 8]], dense[[8, 2, 8]], weights[[8, 2, 8]])
    assert_is(tensor.sel(drug=[4, 0]), dense[:, [4, 0]], weights[:, [4, 0]])
    assert_is(capped(tensor, 1, fold), np.minimum(dense, 1), weights)

    merged = renumbered(tensor, {2: np.array([1, 0, 1, -1, 0, 0, 1])}, {"month": pd.Index(["a", "b"])}, fold)
    groups = [[1, 4, 5], [0, 2, 6]]
    assert_is(merged, dense[..., groups].sum(axis=-1), weights[..., groups].mean(axis=-1))

    divided = pickle.loads(pickle.dumps(batches(tensor)))
    assert [sample for batch in divided for sample in batch.samples] == list(range(23))
    assert len(divided) > 3
    for batch in divided:
        assert_is(batch.load(), dense[batch.samples], weights[batch.samples])
        assert list(batch.load().labels["patient"]) == list(LABELS["patient"][batch.samples])


def test_the_exposure_is_checked_fingerprinted_and_never_dropped_in_silence(make, caplog):
    tensor, dense, _ = make(KINDS[0])
    bare = tensor.with_exposure(None)
    assert bare.fingerprint() != tensor.fingerprint() == bare.with_exposure(tensor.exposure).fingerprint()
    tensor.to_sparse()
    assert "cannot hold the tensor's exposure" in caplog.text
    with pytest.raises(ValueError, match="was not observed"):
        sd.SparseTensor(np.argwhere(dense >= 0), np.ones(dense.size), SHAPE, exposure=tensor.exposure)
    with pytest.raises(ValueError, match="exposure has the shape"):
        bare[1:].with_exposure(tensor.exposure)


def test_scikit_learn_splits_a_store_as_it_does_a_tensor_in_memory(tmp_path):
    dense = np.random.default_rng(0).poisson(1, SHAPE)
    stored, model = sd.write_tensor(dense, tmp_path), sd.CPAPR(2, max_iter=3, tol=0, n_jobs=1)
    scores = [cross_val_score(model, X, cv=2, error_score="raise") for X in (stored, stored.load())]
    np.testing.assert_allclose(*scores, rtol=1e-4, atol=1e-6)
