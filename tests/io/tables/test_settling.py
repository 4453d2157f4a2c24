"""A table's dialect and types are settled once, and kept for new data."""

from datetime import datetime
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import swiftdask as sd
from tests.fixtures.tables import cells


def frames(*columns):
    return [pd.DataFrame({"p": column, "d": "x"}) for column in columns]


def test_hashes_stay_whole_where_only_some_batches_pass_the_signed_range(either):
    hashes = np.sort(pd.util.hash_array(np.arange(12)))
    assert either(frames(hashes), "p,d").labels["p"].tolist() == hashes.tolist()
    assert either(frames([-1], hashes), "p,d").labels["p"].tolist() == ["-1", *map(str, hashes)]


@pytest.mark.parametrize("columns", [[[1e17, 2e17]], [[10**17, 10**17 + 1], [1.0]], [np.float32([2**25])]])
def test_long_identifiers_are_refused_as_floats(either, columns):
    with pytest.raises(ValueError, match="is a float with too few digits"):
        either(frames(*columns), "p,d")


def test_later_data_are_read_as_the_first_were_or_refused(saved):
    first = sd.read(saved("p\tt\tv\na\t13/02/2024\t2.000,5\n"), "p,t:day", "v")
    assert cells(sd.read(saved("p,t,v\nb,01/02/2024,1.250\n"), like=first)) == {("b", "2024-02-01"): 1250}
    with pytest.raises(ValueError, match=r"data row 1: v is '1\.5', but the decimal mark is ','"):
        sd.read(saved("p,t,v\nb,01/02/2024,1.5\n"), like=first)
    with pytest.raises(ValueError, match="not a date in the column's format, %d/%m/%Y"):
        sd.read(saved("p,t,v\nb,02/13/2024,1\n"), like=first)
    assert sd.read(saved("p,t,v\nb,01/02/2024,1.5\n"), like=first, decimal=".").sum() == 1.5


def test_a_decimal_mark_that_was_only_assumed_is_not_laid_over_commas(saved):
    first, later = sd.read(saved("p,d,v\na,x,1.250\n", "first.csv"), "p,d", "v"), saved("p;d;v\nb;x;1,250\n")
    with pytest.raises(ValueError, match=r"may mean 1250 or 1\.25"):
        sd.read(later, like=first)
    assert [sd.read(later, like=first, decimal=mark).sum() for mark in ".,"] == [1250, 1.25]


def test_a_format_that_the_data_do_not_show_is_not_kept(saved):
    read = sd.read(saved("p,t,v\na,01/01/2024,2\n"), "p,t:day", "v").attrs["read"]
    assert (read["decimal"], read["date_format"]) == (None, None)


def test_the_record_of_an_earlier_release_is_understood(saved):
    released = sd.read(np.ones((1, 1)))
    released.attrs["read"] = {"modes": ["p", "t:month"], "value": "v", "aggregate": "sum", "on": []}
    released.attrs["read"] |= {"skip_empty_values": False, "decimal": ",", "date_format": "%m/%d/%Y"}
    assert cells(sd.read(saved("p;t;v\nb;02/01/2024;1.250\n"), like=released)) == {("b", "2024-02-01"): 1250}


def test_files_that_contradict_each_other_are_refused(saved, either):
    paths = [saved("p\td\tv\na\tx\t1.5\n", "1.tsv"), saved("p\td\tv\nb\tx\t1,5\n", "2.tsv")]
    with pytest.raises(ValueError, match=r"2\.tsv, data row 1: v is '1,5', but the decimal mark"):
        either(paths, "p,d", "v")


def test_each_column_has_its_own_date_format(saved):
    tensor = sd.read(saved("a,b\n13/02/2024,02/13/2024\n01/03/2024,03/01/2024\n"), "a:month,b:month")
    assert tensor.to_dense().tolist() == [[1, 0], [0, 1]]


def test_years_of_two_digits_are_not_put_in_the_future(saved, either):
    path = saved("p,born\na,16-JUL-68\nb,17-JUL-69\nc,29-FEB-04\n")
    with pytest.raises(ValueError, match=r"2068 or 1968.*first_year"):
        either(path, "p,born:year")
    assert [year[:4] for _, year in cells(either(path, "p,born:year", first_year=1930))] == [
        "1968",
        "1969",
        "2004",
    ]


@pytest.mark.parametrize(
    ("times", "date_format"),
    [
        (["2024-01-01T03:30:00Z", "2024-07-01 05:30+02:00"], None),
        (pd.to_datetime(["2024-01-01 03:30", "2024-07-01 03:30"], utc=True), None),
        ([1704079800, 1719804600], "unix"),
        (["2023-12-31 22:30", "2024-06-30 23:30"], None),
    ],
)
def test_times_that_state_a_zone_are_binned_by_the_clock_of_timezone(times, date_format):
    table = pd.DataFrame({"p": [0, 1], "t": times})
    tensor = sd.read(table, "p,t:hour", timezone="America/New_York", date_format=date_format)
    assert list(cells(tensor)) == [("0", "22"), ("1", "23")]


@pytest.mark.parametrize("gap", [".", "NA", "NULL", "#N/A"])
def test_the_gaps_of_other_programs_can_be_skipped(saved, gap):
    assert sd.read(saved(f"p,d,v\na,x,1\nb,x,{gap}\n"), "p,d", "v", skip_empty_values=True).sum() == 1


@pytest.mark.parametrize(
    ("labels", "is_warned"),
    [(["101", "101.0"], True), (["Aspirin", "aspirin"], True), (["250.0", "250.00"], False)],
)
@pytest.mark.parametrize("modes", ["p,d", "d,p"])
def test_two_spellings_stay_apart_and_are_pointed_out(either, caplog, labels, is_warned, modes):
    assert either(frames(labels[:1] * 4, labels[1:] * 4), modes).labels["p"].tolist() == labels
    assert ("differ only in case" in caplog.text) == is_warned


def test_quotes_are_read_as_spark_escapes_them_or_as_text_on_request(saved):
    spark = saved('p,d\na,"gauze 4\\" pad"\nb,"C:\\\\x, \\"y\\""\nc,D:\\z\n')
    assert sd.read(spark, "p,d").labels["d"].tolist() == ['C:\\x, "y"', "D:\\z", 'gauze 4" pad']
    stray = saved('p\td\na\t"heparin\nb\taspirin\nc\tgauze 4"\n')
    with pytest.raises(ValueError, match=r"line 2, has a quote that runs on.*quoting"):
        sd.read(stray, "p,d")
    assert sd.read(stray, "p,d", quoting="none").labels["d"].tolist() == ['"heparin', "aspirin", 'gauze 4"']
    assert sd.read(stray, "p,d", quoting="double").shape == (1, 1)


def test_a_sheet_s_numbers_do_not_take_the_decimal_mark_of_its_text(tmp_path):
    pd.DataFrame({"p": ["a", "b"], "d": "x", "v": [1.125, "2,5"]}).to_excel(tmp_path / "e.xlsx", index=False)
    assert sd.read(tmp_path / "e.xlsx", "p,d", "v").values.tolist() == [1.125, 2.5]


LEVELS = ["none", "mild", "moderate", "severe"]


@pytest.mark.parametrize(
    "labels",
    [
        pd.CategoricalIndex(LEVELS, LEVELS, ordered=True),
        pd.period_range("2023-11", periods=4, freq="M"),
        pd.date_range("2024-01-01", periods=4, tz="Asia/Tokyo", unit="us"),
    ],
    ids=["ordered", "periods", "zoned"],
)
def test_parquet_s_types_survive_any_split(tmp_path, either, labels):
    table = pd.DataFrame({"p": labels[::-1], "d": labels[::-1]})
    table[:1].to_parquet(tmp_path / "0.parquet")
    table[1:].to_parquet(tmp_path / "1.parquet", row_group_size=1)
    for found in either(tmp_path / "?.parquet", "p,d").labels.values():
        assert found.equals(labels)
        assert found.dtype == labels.dtype


@pytest.mark.parametrize("index", [pd.RangeIndex(10, 18, 2), pd.Index([10, 12, 16, 14])])
def test_a_named_index_in_parquet_is_a_column(tmp_path, either, index):
    pd.DataFrame({"d": list("wxyz")}, index.rename("p")).to_parquet(tmp_path / "e.parquet")
    assert set(cells(either(tmp_path / "e.parquet", "p,d"))) == set(zip(map(str, index), "wxyz", strict=True))


def test_int96_times_and_small_decimals_keep_their_values(tmp_path, either):
    ends = pa.array([datetime(2020, 1, 1), datetime(9999, 12, 31)], pa.timestamp("us"))
    table = pa.table({"p": [Decimal("0.00000000"), Decimal("0.00000001")], "end": ends})
    pq.write_table(table, tmp_path / "e.parquet", use_deprecated_int96_timestamps=True, store_schema=False)
    tensor = either(tmp_path / "e.parquet", "p,end:year")
    assert list(cells(tensor)) == [("0.00000000", "2020-01-01"), ("0.00000001", "9999-01-01")]
