import numpy as np
import pandas as pd
import pytest

import swiftdask as sd
from tests.fixtures.tables import cells, weights

EVENTS = pd.DataFrame({"member": [1, 1, 2, 2, 9], "code": list("xyxxz"), "month": [1, 2, 4, 0, 1]})
SPANS = pd.DataFrame({"member": [1, 1, 2, 3, 3], "start": [0, 1, 4, 0, 6], "end": [1, 2, 4, 0, 6]})
WEIGHTS = [[1, 1, 1, 0, 0, 0, 0], [0, 0, 0, 0, 1, 0, 0], [1, 0, 0, 0, 0, 0, 1]]


def as_dates(months, day):
    return [f"{day:02}/{month + 1:02}/2024" for month in months]


@pytest.mark.parametrize("form", ["frames", "files", "mixed", "dates"])
def test_spans_give_the_samples_and_periods_and_leave_out_other_events(saved, either, caplog, form):
    events, spans, time = EVENTS, SPANS, "month"
    if form == "dates":
        events, time = events.assign(month=as_dates(events["month"], 15)), "month:month"
        spans = spans.assign(
            start=as_dates(spans["start"], 1),
            end=pd.to_datetime(as_dates(spans["end"], 1), dayfirst=True) + pd.offsets.MonthEnd(),
        )
    if form != "frames":
        spans = saved(spans.to_csv(index=False), "spans.csv")
        events = events if form == "mixed" else saved(events.to_csv(index=False))
    tensor = either(events, ["member", "code", time], observed=spans)
    assert tensor.labels["member"].astype("str").tolist() == ["1", "2", "3"]
    assert tensor.labels["code"].tolist() == ["x", "y"]
    assert weights(tensor)[:, 1].tolist() == WEIGHTS
    assert np.argwhere(tensor.to_dense()).tolist() == [[0, 0, 1], [0, 1, 2], [1, 0, 4]]
    assert tensor.attrs["ledger"]["left_out"] == {"unobserved": {"rows": 2, "sum": 2}}
    assert "unobserved" in caplog.text
    assert "cover 3 periods before the first event or after the last" in caplog.text


@pytest.mark.parametrize("never", [None, "9999-12-31", "2199-12-31", "NA"])
def test_a_span_may_be_open_and_lie_along_any_mode(either, never):
    events = pd.DataFrame({"day": ["2024-01-01", "2024-01-04"], "station": ["a", "b"]})
    spans = pd.DataFrame({"station": ["a", "b"], "start": [None, "2024-01-03"], "end": ["2024-01-02", never]})
    tensor = either(events, "day:day,station", observed=spans, along="day")
    assert weights(tensor).T.tolist() == [[1, 1, 0, 0], [0, 0, 1, 1]]


def test_weights_for_labels_and_for_a_table_over_some_modes(either):
    by_label = either(
        EVENTS, "member,code", observed=pd.Series([0.5, 2, 1], pd.Index([1, 2, 5], name="member"))
    )
    assert weights(by_label)[:, 0].tolist() == [0.5, 2, 1]
    table = pd.DataFrame({"Month": [1, 4, 2], "code": list("xxy"), "exposure": [3, 0.25, 0]})
    tensor = either(EVENTS, "member,code,month", observed=table)
    assert weights(tensor)[0].tolist() == [[3, 0, 0.25], [0, 0, 0]]
    assert cells(tensor) == {("1", "x", "1"): 1, ("2", "x", "4"): 1}


def test_missing_cells_and_a_masked_array_agree(either):
    dense = np.arange(12.0).reshape(3, 4) + 1
    for mask in (dense % 5 == 0, dense % 5 != 0):
        table = pd.DataFrame(np.argwhere(dense), columns=["a", "b"]).assign(n=dense.ravel())
        missing = table[mask.ravel()].drop(columns="n")
        for tensor in (
            either(np.ma.array(np.where(mask, np.nan, dense), mask=mask)),
            sd.read(table, "a,b", "n", missing=missing),
            sd.read(dense, "a,b", missing=missing),
        ):
            np.testing.assert_array_equal(weights(tensor), ~mask)
            np.testing.assert_array_equal(tensor.to_dense(), dense * ~mask)


def test_an_outage_adds_no_periods(either):
    events = pd.DataFrame({"station": ["a", "b"], "day": ["2024-01-01", "2024-01-03"]})
    outages = pd.DataFrame({"station": ["b"], "start": ["2023-06-01"], "end": ["2024-01-02"]})
    assert weights(either(events, "station,day:day", missing=outages)).tolist() == [[1, 1, 1], [0, 0, 1]]
    assert weights(either(events, "station,day:day", missing=outages[:0])).all()


ORDERS = pd.DataFrame(
    {
        "patient": list("aaaabbz"),
        "drug": list("xxxwyyx"),
        "time": [
            "2023-03-14",
            "2023-03-15",
            "2024-03-14",
            "2024-03-15",
            "2020-02-29",
            "2020-02-28",
            "2024-01-01",
        ],
    }
)
ORIGINS = pd.Series(pd.to_datetime(["2024-03-15 14:00", "2020-03-31 00:00", "2021-01-01 00:00"]), list("abc"))


@pytest.mark.parametrize("is_saved", [False, True])
def test_the_twelve_months_before_an_index_date(saved, either, is_saved):
    origin = (
        saved(ORIGINS.rename_axis("patient").rename("diagnosed").to_csv(), "o.csv") if is_saved else ORIGINS
    )
    tensor = either(ORDERS, "patient,drug,time:month", origin=origin, window=(-12, 0))
    assert tensor.labels["time"].tolist() == list(range(-12, 0))
    assert tensor.shape == (3, 2, 12)
    assert set(cells(tensor)) == {("a", "x", "-12"), ("a", "x", "-1"), ("b", "y", "-1"), ("b", "y", "-2")}
    assert {reason: line["rows"] for reason, line in tensor.attrs["ledger"]["left_out"].items()} == {
        "no_origin": 1,
        "outside_window": 2,
    }
    assert sd.read(ORDERS[:2], like=tensor, origin=ORIGINS).shape == (3, 1, 12)
    with pytest.raises(ValueError, match="new samples' origin"):
        sd.read(ORDERS, like=tensor)


@pytest.mark.parametrize(
    "ends", [{"start": ["2024-01-15", "2010-01-01"], "end": None}, {"start": [-2, -9], "end": 5}]
)
def test_spans_are_counted_from_the_origin_too(either, ends):
    spans = pd.DataFrame({"patient": ["a", "b"], **ends})
    tensor = either(ORDERS, "patient,drug,time:month", origin=ORIGINS, window="-3,0", observed=spans)
    assert weights(tensor)[:, 0].tolist() == [[0, 1, 1], [1, 1, 1]]


def test_origins_and_windows_of_numbers_and_a_window_of_dates(either):
    counted = either(EVENTS, "member,month", origin={1: 3, 2: 2})
    assert counted.to_dense().tolist() == [[1, 1, 0, 0, 0], [1, 0, 0, 0, 1]]
    dated = either(ORDERS, "patient,time:month", window=("2023-12-01", "2024-03-01"))
    assert (cells(dated), dated.shape) == ({("z", "2024-01-01"): 1}, (1, 3))
    assert sd.read(ORDERS, like=dated).sum() == len(ORDERS)


def test_a_join_takes_an_origin_and_spans():
    diagnoses = pd.DataFrame({"patient": list("ab"), "diagnosis": "flu"})
    spans = pd.DataFrame({"patient": ["a", "b"], "start": -1, "end": -1})
    options = {"join": ORDERS, "origin": ORIGINS, "window": (-2, 0), "observed": spans}
    tensor = sd.read(diagnoses, "patient,diagnosis,time:month", **options)
    assert tensor.to_dense()[:, 0].tolist() == weights(tensor)[:, 0].tolist() == [[0, 1], [0, 1]]
    assert tensor.attrs["ledger"]["left_out"]["unobserved"]["rows"] == 1


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"observed": SPANS, "missing": SPANS}, "not both"),
        ({"observed": SPANS.drop(columns="end")}, "both start and end"),
        ({"observed": SPANS.rename(columns={"member": "id"})}, "needs columns for some of the modes.*'id'"),
        ({"observed": SPANS.assign(end=0)}, "ends before it starts: '1', '0'"),
        ({"observed": SPANS.assign(member="A")}, "where the data's are int64"),
        ({"observed": SPANS.assign(member=77)}, "No row is left"),
        ({"observed": SPANS.assign(member=[1, None, 1, 1, 1])}, "Row 1 of observed has no member"),
        ({"observed": SPANS.assign(exposure=-1)}, "nonnegative"),
        ({"observed": SPANS, "along": "ward"}, "no column 'ward'"),
        ({"origin": pd.DataFrame({"member": [1, 1], "origin": [2, 3]})}, "gives '1' several"),
        ({"window": (3, 3)}, "must start before its end"),
        ({"window": (0, 3), "along": "code"}, "need a whole number"),
    ],
)
def test_mistakes_are_named(options, message):
    with pytest.raises(ValueError, match=message):
        sd.read(EVENTS, "member,code,month", **options)


def test_a_window_that_ends_inside_periods_keeps_only_its_own_days(either):
    days = ["2024-03-14 23:59", "2024-03-15", "2024-06-14 23:59", "2024-06-15"]
    events = pd.DataFrame({"member": "a", "day": days, "paid": [1, 2, 4, 8]})
    tensor = either(events, "member,day:month", "paid", window=("2024-03-15", "2024-06-15"))
    assert tensor.to_dense().tolist() == [[2, 0, 0, 4]]
    assert tensor.attrs["ledger"]["left_out"] == {"outside_window": {"rows": 2, "sum": 9}}


def test_spans_may_be_named_start_date_and_end_date():
    spans = SPANS.rename(columns={"start": "Start Date", "end": "END_DATE"}).assign(plan="gold")
    assert weights(sd.read(EVENTS, "member,code,month", observed=spans))[:, 0].tolist() == WEIGHTS


@pytest.mark.parametrize("option", ["observed", "missing"])
@pytest.mark.parametrize("columns", [["joined", "left"], ["period"]])
def test_times_under_other_names_are_not_ignored(option, columns):
    table = pd.DataFrame({"member": [1], **dict.fromkeys(columns, 1)})
    with pytest.raises(ValueError, match=f"no column 'month', nor start and end, but has '{columns[0]}'"):
        sd.read(EVENTS, "member,code,month", **{option: table})


@pytest.mark.parametrize(("written", "weight"), [("1.250", 1250), ("1,250", 1.25), ("0.5", 0.5)])
def test_weights_take_the_decimal_mark_of_the_data_if_it_fits(saved, written, weight):
    table = saved(f"member;exposure\na;{written}\n", "weights.csv")
    tensor = sd.read(saved("member;code;paid\na;x;1,5\n"), "member,code", "paid", observed=table)
    assert weights(tensor).tolist() == [[weight]]
