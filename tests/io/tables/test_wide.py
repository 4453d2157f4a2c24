"""The empty cells and the annotations of wide tables."""

import numpy as np
import pandas as pd
import pytest

import swiftdask as sd
from tests.fixtures.tables import weights

ASSAY = "sample,x,y\na,1,NA\nb,2,4\nc,,\n"
WIDE = {"modes": "sample,marker", "wide": "marker"}


def test_an_empty_cell_is_refused_unobserved_or_zero(either, saved):
    with pytest.raises(ValueError, match=r"skip_empty_values.*empty_as_zero"):
        either(saved(ASSAY), **WIDE)
    unobserved = either(saved(ASSAY), **WIDE, skip_empty_values=True)
    assert weights(unobserved).tolist() == [[1, 0], [1, 1], [0, 0]]
    assert weights(sd.read(saved(ASSAY), like=unobserved)).tolist() == [[1, 0], [1, 1], [0, 0]]
    zeros = either(saved(ASSAY), **WIDE, empty_as_zero=True)
    assert (zeros.exposure, zeros.to_dense().tolist()) == (None, [[1, 0], [2, 4], [0, 0]])


def test_a_released_model_reads_empty_cells_as_zeros(saved):
    earlier = sd.read(np.ones((1, 2)), "sample,marker")
    earlier.attrs["read"] = {"modes": ["sample", "marker"], "wide": "marker", "skip_empty_values": True}
    tensor = sd.read(saved(ASSAY), like=earlier)
    assert (tensor.exposure, tensor.to_dense().tolist()) == (None, [[1, 0], [2, 4]])


def test_a_cell_of_several_rows_is_weighted_by_those_that_are_filled(either):
    days = ["2024-01-01", "2024-01-02", "2024-02-01"]
    table = pd.DataFrame({"site": "s", "day": days, "x": [1, None, 3], "y": [1, 2, None]})
    options = {"modes": "site,marker,day:month", "wide": "marker", "skip_empty_values": True}
    assert weights(either(table, **options)).tolist() == [[[0.5, 1], [1, 0]]]
    assert weights(either(table, **options, observed={"s": 4})).tolist() == [[[2, 4], [4, 0]]]


@pytest.mark.parametrize("columns", [["Chr", "Length"], ["Length"], ["Symbol"]])
def test_annotations_are_refused_until_they_are_named(either, columns):
    table = pd.DataFrame({"gene": ["g1", "g2"], "Chr": "chr1", "Length": 800, "Symbol": "TP53", "s1": [3, 0]})
    options = {"source": table[["gene", *columns, "s1"]], "modes": "sample,gene", "wide": "sample"}
    with pytest.raises(ValueError, match="annotations=") as refusal:
        either(**options)
    assert f"annotations={columns}" in str(refusal.value)
    assert either(**options, annotations=columns).to_dense().tolist() == [[3, 0]]


def test_a_measure_may_be_called_length():
    assert sd.read(pd.DataFrame({"sample": ["a"], "length": 2, "width": 1}), **WIDE).sum() == 3


OLD = pd.DataFrame({"sample": ["a", "b"], "x": [1, 2]})
NEW = pd.DataFrame({"sample": ["c"], "x": [3], "y": [4]})


def test_a_column_that_one_file_lacks_is_empty_in_it(either):
    with pytest.raises(ValueError, match="y is empty"):
        either([OLD, NEW], **WIDE)
    apart = either([OLD, NEW], **WIDE, skip_empty_values=True)
    whole = sd.read(pd.concat([OLD, NEW]), **WIDE, skip_empty_values=True)
    assert weights(apart).tolist() == weights(whole).tolist() == [[1, 0], [1, 0], [1, 1]]
    assert apart.attrs["ledger"] == whole.attrs["ledger"]
    assert weights(sd.read(OLD, like=whole)).tolist() == [[1, 0], [1, 0]]
    assert either([OLD, NEW], **WIDE, absent_as_zero=True).exposure is None


def test_files_may_divide_the_columns_among_them():
    tensor = sd.read([OLD, OLD.rename(columns={"x": "y"})], **WIDE)
    assert (tensor.exposure, tensor.to_dense().tolist()) == (None, [[1, 1], [2, 2]])


def test_a_released_model_reads_a_column_that_a_file_lacks_as_zeros():
    earlier = sd.read(NEW, **WIDE)
    earlier.attrs["read"] = {"modes": ["sample", "marker"], "wide": "marker"}
    assert sd.read([OLD, NEW], like=earlier).to_dense().tolist() == [[1, 0], [2, 0], [3, 4]]


def test_an_append_makes_no_zeros_of_a_column_that_one_side_lacks(tmp_path):
    sd.ingest(NEW, tmp_path / "full", **WIDE, skip_empty_values=True)
    assert weights(sd.ingest(OLD, tmp_path / "full", append=True)).tolist() == [[1, 1], [1, 0], [1, 0]]
    sd.ingest(OLD, tmp_path / "narrow", **WIDE, skip_empty_values=True)
    with pytest.raises(ValueError, match="would count as zeros"):
        sd.ingest(NEW, tmp_path / "narrow", append=True)
