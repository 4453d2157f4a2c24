"""Many samples: their rows go from the workers to a store, and from `transform` to a file."""

import shutil

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone

import swiftdask as sd
from swiftdask.estimators import transforming
from swiftdask.runners.partitioned import Partitioned
from swiftdask.tensor.shards import Sharded, stored
from tests.fixtures.toy_work import counts

pytestmark = pytest.mark.usefixtures("few_samples_are_partitioned")

LABELS = {"mode0": pd.Index([f"secret{number}" for number in range(300)])}
TENSOR = counts(labels=LABELS)
ESTIMATOR = sd.CPAPR(3, max_iter=4, tol=0, init="random")


@pytest.fixture
def gathered(few_samples_are_partitioned):
    return clone(ESTIMATOR).fit(TENSOR)


@pytest.fixture
def no_gathering(monkeypatch):
    monkeypatch.delattr(Partitioned, "__array__")


def is_unread(model):
    items = [(model.factors_, 0), (model.totals_, 0), (model.labels_, "mode0")]
    return all(isinstance(stored(*item), Sharded) for item in items)


@pytest.mark.parametrize("where", ["threads", "cluster"])
def test_rows_are_written_in_shards_and_read_when_first_used(
    gathered, no_gathering, where, request, tmp_path
):
    client = request.getfixturevalue("client") if where == "cluster" else None
    store = sd.write_tensor(TENSOR, tmp_path / "X")
    model = clone(ESTIMATOR).fit(store, client=client, output=tmp_path / "model")
    assert isinstance(stored(store.labels, "mode0"), Sharded)
    shutil.rmtree(tmp_path / "X")
    model.rename({0: "first"}).save(tmp_path / "model", overwrite=True)
    for each in model, sd.load_model(tmp_path / "model"):
        np.testing.assert_allclose(each.summary().sizes, gathered.summary().sizes, rtol=1e-5)
        np.testing.assert_allclose(each.transform(TENSOR[:5]), gathered.transform(TENSOR[:5]), atol=1e-4)
        assert each.score(TENSOR) == pytest.approx(gathered.score(TENSOR), rel=1e-4)
        assert is_unread(each)
        np.testing.assert_allclose(each.factors_[0], gathered.factors_[0], rtol=1e-5)
        np.testing.assert_allclose(each.calibrated().factors[0], gathered.calibrated().factors[0], rtol=1e-4)
        assert each.labels_["mode0"].equals(LABELS["mode0"])


def test_without_an_output_the_model_holds_arrays(gathered):
    assert {type(array) for array in (*gathered.factors_, *gathered.totals_)} == {np.ndarray}


def test_the_samples_can_be_left_out_of_the_output(no_gathering, tmp_path):
    model = sd.SWIFT(3, max_iter=1, tol=0, smoothing=50).fit(TENSOR, output=tmp_path, samples=False)
    assert not any(b"secret" in path.read_bytes() for path in tmp_path.rglob("*") if path.is_file())
    pd.testing.assert_frame_equal(sd.load_model(tmp_path).transform(TENSOR[:5]), model.transform(TENSOR[:5]))


def test_ctrl_c_saves_the_model_and_a_checkpoint_in_shards_from_which_the_fit_resumes(no_gathering, tmp_path):
    def interrupt(progress):
        if (progress.iteration, progress.start_number) == (2, 1):
            raise KeyboardInterrupt

    estimator = clone(ESTIMATOR).set_params(n_init=2)
    whole = clone(estimator).fit(TENSOR, output=tmp_path / "whole")
    places = {"checkpoint": tmp_path / "state", "output": tmp_path / "model"}
    with pytest.raises(KeyboardInterrupt):
        estimator.fit(TENSOR, observers=[interrupt], **places)
    assert sd.load_model(tmp_path / "model").objective_ == estimator.objective_
    estimator.fit(TENSOR, resume=True, overwrite=True, **places)
    np.testing.assert_array_equal(estimator.factors_[0], whole.factors_[0])


def test_an_update_replaces_the_store_that_it_starts_from(gathered, tmp_path):
    clone(ESTIMATOR).fit(TENSOR[:270], output=tmp_path)
    model = sd.load_model(tmp_path).update(TENSOR, output=tmp_path, overwrite=True)
    assert is_unread(model)
    assert model.factors_[0].shape == (300, 3)
    assert model.objective_ < gathered.objective_


@pytest.mark.parametrize("where", ["threads", "cluster"])
def test_an_update_takes_stored_rows_to_their_blocks_without_gathering_them(
    where, request, monkeypatch, tmp_path
):
    earlier = counts((280, 19, 15), labels={"mode0": LABELS["mode0"][:19:-1]})
    clone(ESTIMATOR).fit(earlier, output=tmp_path / "earlier")
    in_memory = sd.load_model(tmp_path / "earlier")
    in_memory.fitted_ = in_memory.fitted_.gathered()
    in_memory.update(TENSOR)

    monkeypatch.delattr(Partitioned, "__array__")
    client = request.getfixturevalue("client") if where == "cluster" else None
    model = sd.load_model(tmp_path / "earlier")
    factors = model.factors_
    model.update(TENSOR, client=client, output=tmp_path / "later")
    assert isinstance(stored(factors, 0), Sharded)
    np.testing.assert_allclose(model.factors_[0], in_memory.factors_[0], rtol=1e-5, atol=1e-12)


def test_the_fit_outlives_an_output_that_cannot_be_written(gathered, tmp_path):
    model = clone(ESTIMATOR)
    with pytest.raises(sd.StoreError, match="never replaced"):
        model.fit(TENSOR, output=tmp_path, observers=[lambda _: (tmp_path / "notes.txt").touch()])
    pd.testing.assert_frame_equal(model.factor(0), gathered.factor(0))


def test_saving_without_samples_over_the_output_leaves_the_estimator_its_own(gathered, tmp_path):
    model = clone(ESTIMATOR).fit(TENSOR, output=tmp_path)
    model.save(tmp_path, overwrite=True, samples=False)
    assert not any(b"secret" in path.read_bytes() for path in tmp_path.rglob("*") if path.is_file())
    pd.testing.assert_frame_equal(model.components(), gathered.components())


def test_a_taken_output_is_refused_before_the_fit(tmp_path):
    model = sd.CPALS(2, max_iter=0).fit(TENSOR[:50], output=tmp_path)
    assert sd.load_model(tmp_path).objective_ == model.objective_
    with pytest.raises(sd.StoreError, match="overwrite=True"):
        model.fit(TENSOR, output=tmp_path, observers=[pytest.fail])


@pytest.mark.parametrize("tensor", [TENSOR, counts()], ids=["labelled", "numbered"])
def test_transform_streams_the_rows_that_it_would_return(gathered, tensor, client, monkeypatch, tmp_path):
    expected = gathered.transform(tensor)
    monkeypatch.setattr(transforming, "_MOST_ROWS_AT_ONCE", 10)
    streamed = gathered.transform(tensor)
    assert type(streamed) is type(expected)
    np.testing.assert_allclose(streamed, expected, atol=1e-9)
    gathered.transform(
        sd.write_tensor(tensor, tmp_path / "X"), client=client, output=tmp_path / "rows.parquet"
    )
    written = pd.read_parquet(tmp_path / "rows.parquet")
    assert list(written.pop("mode0")) == list(tensor.labels["mode0"])
    np.testing.assert_allclose(written, expected, atol=1e-9)
