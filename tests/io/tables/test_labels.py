import numpy as np
import pandas as pd
import pytest

import swiftdask as sd
from tests.fixtures.tables import cells


def labels_of(values, mode="x", **options):
    tensor = sd.read(pd.DataFrame({"sample": 0, "x": values}), modes=["sample", mode], **options)
    return tensor.labels["x"].astype("str").tolist()


@pytest.mark.parametrize(
    "ordered",
    [
        ["-2", "0.5", "007", "7", "10", "250.0", "250.00", "1e5", "NA"],
        ["1,5", "2", "10,25"],
        ["B", "a", "b10", "b2"],
        ["2023-12-31", "2024-1-5", "2024-01-20 08:00", "unknown"],
        ["31/12/2023", "05/01/2024", "01/02/2024"],
        ["12/31/23", "1/5/24", "10/2/24"],
        ["9 Dec 2023", "10 Apr 2024"],
        ["9:30", "10:00"],
        ["Monday", "Tuesday", "Friday"],
        ["Jan", "Feb", "Dec"],
        ["9007199254740992", "9007199254740993", "10000000000000000000000"],
    ],
)
def test_text_stays_text_and_sorts_as_what_it_spells(ordered):
    assert labels_of(ordered[::-1]) == ordered


def test_dates_in_a_doubtful_order_are_reported(caplog):
    assert labels_of(["01/02/2024", "02/01/2024"], date_format="%m/%d/%Y") == ["01/02/2024", "02/01/2024"]
    assert not caplog.text
    labels_of(["01/02/2024", "02/01/2024"])
    assert "date_format" in caplog.text


def test_only_an_ordered_categorical_keeps_its_order():
    levels = ["low", "mid", "high"]
    assert labels_of(pd.Categorical(["high", "low"], levels, ordered=True)) == ["low", "high"]
    assert labels_of(pd.Categorical(["high", "low"], levels)) == ["high", "low"]


@pytest.mark.parametrize("backend", ["numpy_nullable", "pyarrow"])
@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ([10, None, 9], ["9", "10"]),
        ([1.5, None, 0.5], ["0.5", "1.5"]),
        (["b", None, "", "a"], ["a", "b"]),
        ([True, None, False], ["False", "True"]),
        (pd.to_datetime(["2024-01-02", None, "2024-01-01"]), ["2024-01-01", "2024-01-02"]),
    ],
)
def test_nullable_columns_give_plain_labels(backend, values, expected):
    assert labels_of(pd.Series(values).convert_dtypes(dtype_backend=backend)) == expected


def test_a_column_of_mixed_types_is_text():
    assert labels_of(pd.Series([10, "10", "a", 9], dtype=object)) == ["9", "10", "a"]


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ([0.0, -0.0], ["0.0"]),
        ([(1, 2), (1, 2)], ["(1, 2)"]),
        ([None, None], []),
        (pd.Categorical(["", "a"], ["a", ""], ordered=True), ["a"]),
        (pd.cut([15, 7], [5, 10, 20]), ["(5, 10]", "(10, 20]"]),
    ],
)
def test_labels_that_arrow_holds_otherwise_than_pandas(values, expected):
    assert labels_of(values) == expected


def test_integer_labels_count_as_labels():
    tensor = sd.read(pd.DataFrame({"a": [0, 1, 2], "b": [2, 1, 0]}), modes="a,b")
    assert not any(isinstance(labels, pd.RangeIndex) for labels in tensor.labels.values())


TIMES = ["2023-12-31 23:30", "2024-01-01 00:15", "2024-01-21 23:59"]


@pytest.mark.parametrize(
    ("date_bin", "size", "expected"),
    [
        ("datehour", 505, ["2023-12-31 23:00:00", "2024-01-01 00:00:00", "2024-01-21 23:00:00"]),
        ("day", 22, ["2023-12-31", "2024-01-01", "2024-01-21"]),
        ("week", 4, ["2023-12-25", "2024-01-01", "2024-01-15"]),
        ("month", 2, ["2023-12-01", "2024-01-01", "2024-01-01"]),
        ("quarter", 2, ["2023-10-01", "2024-01-01", "2024-01-01"]),
        ("year", 2, ["2023-01-01", "2024-01-01", "2024-01-01"]),
        ("hour", 24, ["23", "0", "23"]),
        ("weekday", 7, ["Sun", "Mon", "Sun"]),
        ("dayofmonth", 31, ["31", "1", "21"]),
        ("dayofyear", 366, ["365", "1", "21"]),
        ("weekofyear", 53, ["52", "1", "3"]),
        ("monthofyear", 12, ["Dec", "Jan", "Jan"]),
    ],
)
def test_dates_fall_in_their_bins_and_empty_bins_are_kept(date_bin, size, expected):
    for times in (TIMES, pd.to_datetime(TIMES), pd.to_datetime(TIMES).tz_localize("Asia/Tokyo")):
        tensor = sd.read(pd.DataFrame({"row": [0, 1, 2], "time": times}), modes=["row", f"time:{date_bin}"])
        assert tensor.modes == ("row", "time")
        assert tensor.shape == (3, size)
        assert [label for _, label in cells(tensor)] == expected


@pytest.mark.parametrize(
    ("texts", "date_format"),
    [
        (["2024-02-01T23:00:00+01:00", "2024-02-13T01:00:00Z"], None),
        (["2024/02/01", "2024/02/13"], None),
        ([20240201, 20240213], None),
        ([20240201, 20240213, np.nan], None),
        (["01/02/2024", "13/02/2024 08:30"], None),
        (["2/1/24 1:05 PM", "2/13/24 11:00 AM"], None),
        (["01.02.2024", "13.02.2024"], None),
        (["01FEB2024", "13FEB2024"], None),
        (["Feb 1, 2024", "Feb 13, 2024"], None),
        (["01/02/2024 10:30", "13/02/2024"], "%d/%m/%Y"),
        (["24|032", "24|044"], "%y|%j"),
        ([1706745600, 1707782400], "unix"),
        (["45323", "45335.5"], "excel"),
    ],
)
def test_dates_are_read_as_people_write_them(texts, date_format):
    days = labels_of(texts, "x:day", date_format=date_format)
    assert (days[0], days[-1]) == ("2024-02-01", "2024-02-13")


@pytest.mark.parametrize(
    ("texts", "mode", "message"),
    [
        (["01/02/2024", "03/04/2024"], "x:day", "day or the month comes first"),
        (["2024-02-01", "2024-02-30"], "x:day", "'2024-02-30', which is not a date"),
        (["2024-02-01", "today"], "x:day", "'today', which is not a date"),
        ([1706745600], "x:day", "'unix'"),
        ([1230, 1545], "x:hour", "not a date"),
        (["2024-02-01", "9999-12-31"], "x:day", "more than 1,000,000 periods"),
        (["2024-02-01"], "x:fortnight", "no column 'x:fortnight'.*week, month"),
        ([[1], [2]], "x", "holds lists"),
    ],
)
def test_doubtful_labels_are_refused(texts, mode, message):
    with pytest.raises(ValueError, match=message):
        labels_of(texts, mode)


def test_times_alone_can_be_binned_by_hour():
    tensor = sd.read(pd.DataFrame({"row": [0, 1], "time": ["9:30", "23:05:10"]}), modes="row,time:hour")
    assert list(cells(tensor)) == [("0", "9"), ("1", "23")]


def test_one_column_can_label_two_modes():
    tensor = sd.read(pd.DataFrame({"time": TIMES}), modes=["time:week", "time:weekday"])
    assert tensor.modes == ("time:week", "time:weekday")
    assert tensor.shape == (4, 7)
