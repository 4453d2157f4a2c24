"""Labels that are one, though they are written differently."""

from decimal import Decimal

import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import swiftdask as sd
from tests.fixtures.tables import cells

DRUGS = pd.DataFrame({"p": ["a", "a", "b", "b", "A"], "d": ["ASPIRIN", "Aspirin", "aspirin", "Aspirin", "x"]})


def test_ignoring_case_keeps_the_commonest_spelling(either):
    tensor = either(DRUGS, "p,d", ignore_case=True, min_count=4)
    assert cells(tensor) == {("a", "Aspirin"): 2, ("b", "Aspirin"): 2}
    assert sd.read(DRUGS[:1], like=tensor).labels["d"].tolist() == ["Aspirin"]
    assert either(DRUGS, "p,d", ignore_case="d").shape == (3, 2)


def test_other_tables_are_matched_in_any_case():
    classes = pd.DataFrame({"d": ["aspirin", "X"], "class": ["analgesic", "other"]})
    assert sd.read(DRUGS, "p,class", lookup=classes, ignore_case=True).sum() == 5
    assert sd.read(DRUGS, "p,d", observed={"B": 2}, ignore_case=True).labels["p"].tolist() == ["b"]
    wards = pd.DataFrame({"p": ["B"], "ward": "w"})
    assert cells(sd.read(DRUGS, "p,d,ward", join=wards, ignore_case=True)) == {("b", "Aspirin", "w"): 1}


def decimals(*numbers, scale=9, **columns):
    return pa.table({"p": pa.array(map(Decimal, numbers), pa.decimal128(38, scale)), **columns})


@pytest.mark.parametrize(
    "ids", [[101], ["101"], ["101.0"], [101.0], decimals(101, scale=2)["p"]], ids=range(5)
)
def test_a_decimal_identifier_is_its_integer(either, ids):
    events, other = decimals(101, d=["x"]), pa.table({"p": ids, "d": ["y"]})
    assert cells(either([events, other], "p,d")) == {("101", "x"): 1, ("101", "y"): 1}
    other = other.rename_columns(["p", "k"])
    assert cells(either(events, "p,k", lookup=other)) == {("101", "y"): 1}
    assert sd.read(events, "p,d", observed=other.select(["p"])).shape == (1, 1)


def test_a_side_table_may_have_the_decimal_identifiers():
    for ids in [101], ["101"]:
        assert sd.read(pd.DataFrame({"p": ids, "d": "x"}), "p,d", observed=decimals(101)).sum() == 1


def test_decimal_codes_keep_their_digits():
    tensor = sd.read(decimals("250", "250.1", scale=2, s=["a", "a"]), "s,p")
    assert tensor.labels["p"].tolist() == ["250.00", "250.10"]
    assert sd.read(decimals("250", scale=2, s=["b"]), like=tensor).labels["p"].tolist() == ["250.00"]


@pytest.mark.parametrize("cell", ["['I10', None, nan, 'None']", '{NULL,I10,"None"}', ["I10", None, "None"]])
def test_a_gap_among_several_codes_costs_only_itself(cell):
    tensor = sd.read(pd.DataFrame({"p": ["a"], "d": [cell]}), "p,d", split={"d": ","})
    assert list(cells(tensor)) == [("a", "I10"), ("a", "None")]


def test_a_side_table_may_be_several_files_or_any_frame(saved):
    files = saved("d,dose\n007,1\n", "a.csv"), saved("dose,d\n2,x\n", "b.csv")
    expected = {"d": ["007", "x"], "dose": ["1", "2"]}
    for source in files, pl.DataFrame(expected), pd.DataFrame(expected):
        assert sd.read_table(source).to_dict("list") == expected
