"""Other libraries' objects, wide tables, cells of several codes, and joins."""

import anndata
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import scipy.sparse
import xarray as xr

import swiftdask as sd
from tests.fixtures.tables import cells

EVENTS = pd.DataFrame({"p": ["b", "a", "b"], "d": ["x", "y", "x"], "v": [1, 2, 4]})
CELLS = {("a", "y"): 2, ("b", "x"): 5}


def test_small_files_may_differ_in_their_columns_and_encodings(saved):
    texts = [
        "p,d\na,é\n",
        "p,d\nb,é\n".encode("cp1252"),
        "d,p\né,c\n",
        "p,d\nd,é\n".encode("utf-16-le"),
        "p,d\n",
    ]
    paths = [saved(text, f"{number}.csv") for number, text in enumerate(texts)]
    assert cells(sd.read(paths, "p,d")) == {(patient, "é"): 1 for patient in "abcd"}


@pytest.mark.parametrize(
    "frame",
    [
        pa.table(EVENTS),
        pl.from_pandas(EVENTS),
        pl.from_pandas(EVENTS).lazy(),
        pl.from_pandas(EVENTS).cast({"d": pl.Categorical}),
    ],
    ids=["arrow", "polars", "lazy", "categorical"],
)
def test_other_libraries_frames_are_tables(either, frame):
    assert cells(either(frame, "p,d", "v")) == CELLS


def test_a_polars_enum_keeps_its_order():
    frame = pl.from_pandas(EVENTS).cast({"d": pl.Enum(["y", "z", "x"])})
    assert sd.read(frame, "p,d").labels["d"].tolist() == ["y", "x"]


def test_xarray_keeps_its_labels(either):
    data = xr.DataArray([[0, 2], [5, 0]], {"p": ["a", "b"], "d": ["x", "y"]})
    assert cells(either(data)) == cells(either(data.T.T.chunk(1))) == CELLS
    with pytest.raises(ValueError, match=r"fillna\(0\)"):
        either(data.where(data > 0))


def test_anndata_keeps_its_labels():
    names = {"obs": pd.DataFrame(index=["a", "b"]), "var": pd.DataFrame(index=["x", "y"])}
    assert cells(sd.read(anndata.AnnData(scipy.sparse.csr_matrix([[0, 2], [5, 0]]), **names))) == CELLS


@pytest.mark.parametrize(
    "text",
    ["p,x,y,z\na,0,2,0\nb,5,0,0\n", ",x,y,z\na,0,2,0\nb,5,0,0\n", '"x";"y";"z"\n"a";0;2,0;0\n"b";5;0;0\n'],
)
def test_a_wide_table_s_columns_label_a_mode(saved, either, text):
    tensor = either(saved(text), "p,d", wide="d")
    assert (cells(tensor), tensor.shape) == (CELLS, (2, 3))


def test_a_wide_frame_counts_only_its_nonzeros_and_names_a_bad_cell(either):
    wide = pd.DataFrame({"x": [1, 5], "y": [2.0, 0]}, ["a", "b"])
    assert cells(either(wide, "p,d", wide="d", min_count=2)) == {("a", "x"): 1, ("b", "x"): 5}
    with pytest.raises(ValueError, match="Row 1: note is 'ok', not a number"):
        either(wide.assign(note=["0", "ok"]), "p,d", wide="d")
    with pytest.raises(ValueError, match="totals"):
        either(wide.assign(Total=wide.sum(axis=1)), "p,d", wide="d")


@pytest.mark.parametrize(
    "codes", [["x| y|", "y", "|", None], [["x", None, "y"], ["y"], [], None]], ids=["text", "lists"]
)
def test_a_cell_may_hold_several_codes(either, codes):
    tensor = either(
        pd.DataFrame({"p": list("abcd"), "d": codes, "v": [1, 2, 4, 8]}), "p,d", "v", split={"d": "|"}
    )
    assert cells(tensor) == {("a", "x"): 1, ("a", "y"): 1, ("b", "y"): 2}
    assert tensor.attrs["ledger"]["left_out"] == {"empty_keys": {"rows": 2, "sum": 12}}


def test_a_lookup_keeps_repeats_and_counts_the_rows_that_it_misses(saved, either):
    classes = saved("class,code\nfirst,x\nfirst,x\nthird,z\n", "classes.csv")
    tensor = either(EVENTS, "p,class", lookup=classes, on="d=code")
    assert cells(tensor) == {("b", "first"): 2}
    assert tensor.attrs["ledger"]["left_out"] == {"no_match": {"rows": 1, "sum": 1}}
    prices = pd.DataFrame({"d": ["x", "y"], "price": ["1,5", "2"]})
    assert cells(either(EVENTS, "p,d", "price", lookup=prices)) == {("a", "y"): 2, ("b", "x"): 3}
    with pytest.raises(ValueError, match="Row 1 repeats the d of another row"):
        either(EVENTS, "p,d", "price", lookup=prices.assign(d="x"))


def test_joined_tables_may_name_their_columns_alike(saved):
    conditions = saved("PATIENT,ENCOUNTER,CODE\na,1,flu\na,2,flu\nb,3,gout\n", "conditions.csv")
    drugs = saved("PATIENT,ENCOUNTER,CODE,N\na,1,x,2\na,1,x,3\na,2,x,4\nb,4,y,1\n", "medications.csv")
    tensor = sd.read(conditions, "PATIENT,conditions.CODE,medications.CODE", "N", join=drugs, on="ENCOUNTER")
    assert cells(tensor) == {("a", "flu", "x"): 9}
    assert tensor.attrs["ledger"] == {
        "read": {"rows": 7, "sum": 10},
        "kept": {"rows": 5, "sum": 9},
        "left_out": {"no_match": {"rows": 2, "sum": 1}},
    }
    again = sd.read(pd.read_csv(conditions), join=pd.read_csv(drugs), like=tensor)
    np.testing.assert_array_equal(again.to_dense(), tensor.to_dense())
