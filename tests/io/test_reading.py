import gzip

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import sparse

import swiftdask as sd
from swiftdask.io.locations import locate
from swiftdask.io.reading import read_table
from swiftdask.io.stores.tensor_store import write_tensor
from tests.fixtures.tables import cells

MODES = ["patient", "drug"]
EVENTS = pd.DataFrame({"patient": [10, 9, 10], "drug": ["x", "y", "x"]})
CELLS = {("9", "y"): 1, ("10", "x"): 2}


@pytest.mark.parametrize("convert", [np.array, list, scipy.sparse.csr_array, sparse.COO.from_numpy])
def test_arrays_are_read_and_their_modes_named(convert):
    dense = np.array([[0, 2.0, 0], [1, 0, 0]])
    tensor = sd.read(convert(dense), modes=MODES)
    assert tensor.modes == tuple(MODES)
    np.testing.assert_array_equal(tensor.to_dense(), dense)


def test_files_of_several_formats_are_put_together(folder_url):
    folder = locate(folder_url)
    (folder / "events/0.parquet").write(EVENTS[:1].to_parquet())
    (folder / "events/1.csv.gz").write(gzip.compress(EVENTS[1:2].to_csv().encode()))
    (folder / "events/2.tsv").write(EVENTS[2:].to_csv(sep="\t").encode())
    tensor = sd.read(f"{folder_url}/events/*", MODES)
    assert cells(tensor) == CELLS
    assert tensor.labels["patient"].tolist() == ["9", "10"]
    assert read_table(f"{folder_url}/events/0.parquet").to_numpy().tolist() == [["10", "x"]]


def test_a_folder_of_parquet_leaves_out_unfinished_parts(folder_url):
    for name in ("part-0.parquet", "_temporary/part-1.parquet"):
        (locate(folder_url) / f"events/{name}").write(EVENTS.to_parquet())
    assert cells(sd.read(f"{folder_url}/events", MODES)) == CELLS


def test_a_tensor_file_is_read_from_anywhere(folder_url):
    (locate(folder_url) / "x.tns").write(b"1 1 5\n2 3 6\n")
    assert sd.read(f"{folder_url}/x.tns").to_dense().tolist() == [[5, 0, 0], [0, 0, 6]]


def test_a_file_that_is_named_twice_counts_once(saved):
    path = saved(EVENTS.to_csv(), "events [1].csv")
    assert cells(sd.read([path, path.parent / "*.csv"], MODES)) == CELLS


@pytest.mark.parametrize(("name", "message"), [("none.csv", "not a file that exists"), ("*.csv", "no file")])
def test_missing_files_are_refused(folder_url, name, message):
    with pytest.raises(ValueError, match=message):
        sd.read(f"{folder_url}/{name}", MODES)


def test_a_store_takes_only_the_options_that_made_it(tmp_path):
    events = EVENTS.assign(time="2024-01-01", dose=1)
    options = {"modes": ["patient", "time:weekday"], "value": "dose"}
    write_tensor(sd.read(events, **options), tmp_path / "store")
    assert sd.read(tmp_path / "store").shape == sd.read(tmp_path / "store", **options).shape == (2, 7)
    with pytest.raises(ValueError, match="with the modes patient, time"):
        sd.read(tmp_path / "store", modes=["time", "patient"])
    with pytest.raises(ValueError, match="aggregate applies to tables"):
        sd.read(tmp_path / "store", aggregate="binary")


def test_modes_cannot_give_one_dimension_the_name_of_another():
    array = pd.Series([1.0], pd.MultiIndex.from_tuples([("x", "a")], names=["drug", "patient"])).to_xarray()
    with pytest.raises(ValueError, match="transpose the array first"):
        sd.read(array, modes=MODES)
    assert cells(sd.read(array.transpose(*MODES), modes=MODES)) == {("a", "x"): 1}


def test_the_first_append_makes_the_store(tmp_path):
    sd.ingest(EVENTS[1:2], tmp_path / "new.zarr", MODES, append=True)
    assert cells(sd.ingest(EVENTS[::2], tmp_path / "new.zarr", append=True)) == CELLS
