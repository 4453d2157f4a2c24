"""What users do with an object store, and the tests of locations and stores again, on real servers."""

import dask.config
import numpy as np
import pandas as pd
import pytest

import swiftdask as sd
from swiftdask.io.errors import MissingStoreError
from swiftdask.io.locations import locate
from swiftdask.io.stores.archive import remove_archive
from tests.fixtures import writers
from tests.fixtures.cluster import local_client
from tests.io import test_locations
from tests.io.stores import test_appending, test_archive, test_tensor_store

# These ask for `folder_url`, which in this folder lies on each server in turn.
globals().update(
    (name, test)
    for module in (test_locations, test_appending, test_archive, test_tensor_store)
    for name, test in vars(module).items()
    if name.startswith("test_") and "folder_url" in test.__code__.co_varnames
)
race, tensor = test_archive.race, test_tensor_store.tensor

MODES = ["patient", "drug"]


@pytest.fixture
def events():
    return pd.DataFrame(np.random.default_rng(0).integers((40, 8), size=(400, 2)), columns=MODES)


def test_globs_are_ingested_and_a_model_is_checkpointed_saved_and_loaded(folder_url, events):
    for patient, rows in events.groupby(events["patient"] // 10):
        with locate(f"{folder_url}/batch{patient // 2}/{patient}.parquet").writing() as stream:
            rows.to_parquet(stream)
    for batch in range(2):
        X = sd.ingest(f"{folder_url}/batch{batch}/*.parquet", f"{folder_url}/x.zarr", MODES, append=True)
    np.testing.assert_array_equal(X.to_dense(), pd.crosstab(events["patient"], events["drug"]))

    sd.CPAPR(2, max_iter=2, tol=0).fit(X, checkpoint=f"{folder_url}/checkpoint", resume=True)
    model = sd.CPAPR(2, max_iter=4, tol=0).fit(X, checkpoint=f"{folder_url}/checkpoint", resume=True)
    model.save(f"{folder_url}/model")
    np.testing.assert_array_equal(sd.load_model(f"{folder_url}/model").factors_[1], model.factors_[1])


def test_a_job_writes_its_output(folder_url, events, tmp_path):
    X = sd.ingest(events, f"{folder_url}/x.zarr", MODES)
    with dask.config.set({"swiftdask.state-dir": str(tmp_path)}), local_client(n_workers=1) as client:
        job = sd.submit(sd.CPAPR(2), X.url, output=f"{folder_url}/model", client=client)
        assert job.result(timeout=200).objective_ == sd.load_model(f"{folder_url}/model").objective_


def test_replacing_and_removing_leave_no_empty_folders(folder_url):
    for number in range(3):
        writers.save(folder_url, number)
    assert len(locate(folder_url).names()) == 2
    remove_archive(folder_url, "model")
    with pytest.raises(MissingStoreError):
        sd.load_model(folder_url)


def test_zarr_can_describe_the_store_that_it_reads(folder_url):
    with locate(folder_url).zarr_store() as (store, _):
        assert str(store) in repr(store)
