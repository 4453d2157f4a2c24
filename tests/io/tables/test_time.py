"""Person-time, the meaning of ends, time zones, and time that is no mode."""

import numpy as np
import pandas as pd
import pytest

import swiftdask as sd
from swiftdask.io.released import current_options
from tests.fixtures.tables import cells, weights

MODES = "member,code,date:month"
CLAIMS = pd.DataFrame(
    {
        "member": list("aaab"),
        "code": list("xyxy"),
        "date": ["2023-01-30", "2023-01-28", "2023-03-10", "2023-04-30"],
    }
)


def spans(*rows):
    return pd.DataFrame(rows, columns=["member", "start", "end"])


SPANS = spans(("a", "2023-01-29", "2023-03-10"), ("b", "2023-04-16", None))


def as_released(tensor):
    """Return a tensor with the options that release 0.3.0 would have recorded."""
    new = (
        "dated_by",
        "undated",
        "whole_periods",
        "literal_times",
        "empty_as_zero",
        "annotations",
        "ignore_case",
    )
    tensor.attrs["read"] = {name: option for name, option in tensor.attrs["read"].items() if name not in new}
    return tensor


def test_exposure_is_person_time_and_an_event_outside_its_spans_is_left_out(either):
    tensor = either(CLAIMS, MODES, observed=SPANS)
    np.testing.assert_allclose(weights(tensor)[:, 0], [[3 / 31, 1, 10 / 31, 0], [0, 0, 0, 0.5]])
    assert ("a", "y", "2023-01-01") not in cells(tensor)
    assert tensor.attrs["ledger"]["left_out"] == {"unobserved": {"rows": 1, "sum": 1}}


def test_a_released_model_reads_new_data_in_whole_periods():
    earlier = as_released(sd.read(CLAIMS, MODES, observed=SPANS))
    for tensor in (
        sd.read(CLAIMS, like=earlier, observed=SPANS),
        sd.read(CLAIMS, MODES, observed=SPANS, whole_periods=True),
    ):
        assert (tensor.sum(), weights(tensor)[:, 0].tolist()) == (4, [[1, 1, 1, 0], [0, 0, 0, 1]])
        assert current_options(tensor.attrs["read"]) == tensor.attrs["read"]


@pytest.mark.parametrize("option", ["observed", "missing"])
@pytest.mark.parametrize("has_origin", [False, True])
@pytest.mark.parametrize("date_bin", ["week", "month", "quarter"])
def test_person_time_is_the_share_of_days_that_are_covered(option, has_origin, date_bin):
    rng, days = np.random.default_rng(0), pd.date_range("2019-12-30", periods=500)
    starts, members = rng.integers(480, size=12), rng.integers(3, size=12)
    ends = np.minimum(starts + rng.integers(70, size=12), 499)
    table = pd.DataFrame({"member": members, "start": days[starts], "end": days[ends]})
    is_covered = np.zeros((3, len(days)), bool)
    for member, start, end in zip(members, starts, ends, strict=True):
        is_covered[member, start : end + 1] = True
    daily = pd.DataFrame({"member": np.repeat(range(3), len(days)), "date": np.tile(days, 3)})
    origin = pd.Series(pd.to_datetime(["2020-01-31", "2020-02-29", "2020-03-15"])) if has_origin else None
    options = {"origin": origin, "window": (0, 4) if has_origin else ("2020-07-06", "2021-01-04")}
    if date_bin != "week" and not has_origin:
        options["window"] = "2020-04-01", "2021-01-01"

    seen = daily[is_covered.ravel() == (option == "observed")]
    every, expected = (sd.read(rows, f"member,date:{date_bin}", **options) for rows in (daily, seen))
    tensor = sd.read(daily, f"member,date:{date_bin}", **options, **{option: table})
    assert cells(tensor) == cells(expected)
    every = every.sel(member=tensor.labels["member"])
    np.testing.assert_allclose(weights(tensor) * every.to_dense(), tensor.to_dense(), atol=1e-6)


def test_missing_days_cost_only_themselves():
    outage = pd.DataFrame({"member": "a", "date": ["2023-01-27", "2023-01-28"]})
    tensor = sd.read(CLAIMS, MODES, missing=outage)
    assert (tensor.sum(), weights(tensor)[0, 0, 0]) == (3, pytest.approx(29 / 31))
    assert sd.read(CLAIMS, MODES, missing=outage[:1].assign(date="2023-01-01")).sum() == 2  # All January.


def test_a_missing_day_is_one_cell_of_weeks_by_weekdays():
    tensor = sd.read(CLAIMS, "member,date:week,date:weekday", missing=pd.DataFrame({"date": ["2023-01-30"]}))
    assert (tensor.sum(), weights(tensor)[0, 1].tolist()) == (3, [0, 1, 1, 1, 1, 1, 1])


def test_a_saved_table_of_spans_may_have_empty_rows_totals_and_serial_dates(saved):
    path = saved("member,start,end,exposure\na,44927,45016,2\n,,,\nTotal,,,2\n")
    with pytest.raises(ValueError, match=r"totals=\['Total'\]"):
        sd.read(CLAIMS, MODES, observed=path)
    with pytest.raises(ValueError, match="'start': 'excel'"):
        sd.read(CLAIMS, MODES, observed=path, totals="Total")
    tensor = sd.read(CLAIMS, MODES, observed=path, totals="Total", date_format={"start": "excel"})
    assert weights(tensor)[:, 0].tolist() == [[2, 2, 2]]


@pytest.mark.parametrize(
    ("end", "hours"),
    [
        ("2023-02-02", 48),
        ("2.2.2023", 48),
        (pd.Timestamp("2023-02-02"), 48),
        ("2023-02", 28 * 24),
        (pd.Period("2023-02"), 28 * 24),
        ("2023-02-02 23:59:59", 48),
        ("2023-02-02 12:30", 36.5),
        ("2023-02-02 12:00", 37),
    ],
)
def test_an_end_includes_all_that_it_names(end, hours):
    events = pd.DataFrame({"member": ["a"], "date": "2023-02-01 05:10"})
    tensor = sd.read(events, "member,date:datehour", observed=spans(("a", "2023-02-01", end)))
    assert weights(tensor).sum() == pytest.approx(hours)


def test_an_event_that_is_dated_by_its_day_counts_if_any_of_that_day_was_observed():
    stay = spans(("a", "2023-01-28 14:00", "2023-01-30 06:00"))
    tensor = sd.read(CLAIMS[:2], "member,date:day", observed=stay)
    np.testing.assert_allclose(weights(tensor), [[10 / 24, 1, 0.25]])
    assert tensor.sum() == 2


def test_spans_lie_along_the_mode_of_time_and_never_along_codes(either):
    tensor = either(CLAIMS, "member,date:month,code", observed=SPANS)
    assert (tensor.labels["code"].tolist(), tensor.exposure.modes) == (["x", "y"], (0, 1))
    for events in CLAIMS, CLAIMS.assign(code=["401", "250", "401", "V10"]), CLAIMS.assign(code=[1, 2, 3, 4]):
        with pytest.raises(ValueError, match="along"):
            either(events, "member,code", observed=SPANS)
    with pytest.raises(ValueError, match="bin dates"):
        either(CLAIMS, "member,date", observed=spans(("a", "2023-01", "2023-03")))


def test_spans_go_with_a_short_cycle_but_not_with_the_seasons():
    assert sd.read(CLAIMS, "member,date:weekday", along="date:day", observed=SPANS).sum() == 3
    for along in None, "date:day":
        with pytest.raises(ValueError, match="which labels of date:monthofyear"):
            sd.read(CLAIMS, "member,date:monthofyear", along=along, observed=SPANS)


def test_a_window_an_origin_and_spans_need_no_mode_of_time(either):
    options = {"modes": "member,code", "along": "date:month"}
    assert cells(either(CLAIMS, **options, window=("2023-02", "2023-05"))) == {("a", "x"): 1, ("b", "y"): 1}
    before = either(CLAIMS, **options, origin={"a": "2023-03-10", "b": "2023-04-01"}, window=(-2, 0))
    assert (before.to_dense().tolist(), before.exposure) == ([[1, 1], [0, 0]], None)
    assert sd.read(CLAIMS, like=before, origin={"b": "2023-05-01"}).to_dense().tolist() == [[1]]
    months = np.array([13 / 31 + 1, 0.5])
    np.testing.assert_allclose(weights(either(CLAIMS, **options, observed=SPANS))[:, 0], months)
    windowed = either(CLAIMS, **options, observed=SPANS, window=("2023-01", "2023-05"))
    np.testing.assert_allclose(weights(windowed)[:, 0], months / 4)
    assert windowed.sum() == 3
    np.testing.assert_allclose(weights(either(CLAIMS, **options, missing=SPANS))[:, 0], 1 - months / 4)


@pytest.mark.parametrize("never", ["9999-12-31", "2999-12-31", "2099-12-31", "infinity"])
@pytest.mark.parametrize("origin", [None, {"a": "2023-01-01", "b": "2023-01-01"}])
def test_a_date_that_stands_for_no_end_adds_no_periods(never, origin):
    table = spans(("a", "1900-01-01", never), ("b", "2023-02-01", never))
    assert weights(sd.read(CLAIMS, MODES, observed=table, origin=origin))[:, 0].tolist() == [
        [1] * 4,
        [0, 1, 1, 1],
    ]


@pytest.mark.parametrize("never", [99, 9999, 99999999, 2**31 - 1, np.inf])
@pytest.mark.parametrize("origin", [None, {"a": 3}])
def test_a_number_that_stands_for_no_end_adds_no_periods(never, origin):
    events = pd.DataFrame({"member": "a", "week": [3, 5]})
    assert weights(
        sd.read(events, "member,week", observed=spans(("a", 3, never)), origin=origin)
    ).tolist() == [[1] * 3]


@pytest.mark.parametrize(
    "time",
    [
        "2024-01-01T22:30:00-05:00",
        "20240102T0330Z",
        "2024-01-02 03:30:00.000 UTC",
        "2024-01-02T03:30z",
        "2024-01-02T03Z",
        "2024-01-02 09:00 +0530",
        "2024-01-02 04:30 GMT+1",
        "01/01/2024 10:30 PM -05:00",
        "2024-01-02T04:30+01:00[Europe/Paris]",
        "2024-01-02 04:30 Europe/Paris",
        "2024-01-01 22:30 EST",
        pd.Timestamp("2024-01-02 03:30", tz="UTC"),
    ],
)
def test_every_way_of_stating_a_zone_is_heeded(time):
    tensor = sd.read(pd.DataFrame({"p": ["a"], "t": time}), "p,t:datehour", timezone="Asia/Tokyo")
    assert list(cells(tensor)) == [("a", "2024-01-02 12:00:00")]


def test_hours_from_an_origin_are_those_that_passed(either):
    admitted = pd.Timestamp("2023-03-11 22:00", tz="America/Chicago")  # The clocks go forward that night.
    events = pd.DataFrame({"p": "a", "t": admitted + pd.to_timedelta([0.5, 10.5], "h")})
    for table in events, events.astype("str"):
        tensor = either(table, "p,t:datehour", origin={"a": admitted.tz_convert("UTC")})
        assert list(cells(tensor)) == [("a", "0"), ("a", "10")]


def test_side_tables_and_windows_are_read_by_the_clock_of_the_data():
    events = pd.DataFrame({"member": "a", "t": ["2023-06-01 21:00-05:00", "2023-06-02 09:00-05:00"]})
    evening = "2023-06-02T03:00Z"
    assert list(cells(sd.read(events, "member,t:day", origin={"a": evening}))) == [("a", "0"), ("a", "1")]
    assert sd.read(events, "member,t:day", window=(evening, "2023-07-01")).sum() == 1
    assert sd.read(events, "member,t:day", observed=spans(("a", None, evening))).sum() == 1
    with pytest.raises(ValueError, match=r"state no time zone.*timezone"):
        sd.read(events.assign(t="2023-06-01 21:00"), "member,t:day", origin={"a": evening})


def test_times_past_midnight_belong_to_the_next_day():
    clock = pd.DataFrame({"route": "r", "t": ["23:58:00", "24:03:00", "25:30:00"]})
    for table in clock, clock.assign(t=pd.to_timedelta(clock["t"])):
        assert [hour for _, hour in cells(sd.read(table, "route,t:hour"))] == ["0", "1", "23"]
    dated = sd.read(clock.assign(t="2024-02-28 " + clock["t"]), "route,t:day")
    assert cells(dated) == {("r", "2024-02-28"): 1, ("r", "2024-02-29"): 2}


DRUGS = pd.DataFrame({"member": "a", "drug": ["before", "after"], "date": ["2023-02-01", "2023-03-20"]})
BEFORE = {"origin": {"a": "2023-03-15"}, "window": (-3, 0)}


@pytest.mark.parametrize("timing", [BEFORE, {"window": ("2023-01", "2023-03-15")}, {"observed": SPANS}])
def test_every_table_of_a_join_is_filtered_by_its_own_dates(timing):
    given = DRUGS.rename(columns={"date": "given"})
    for tensor in (
        sd.read(CLAIMS, "member,code,drug", join=DRUGS, along="date:month", **timing),
        sd.read(CLAIMS, "member,code,drug,dx.date:month", join=DRUGS, tables="dx,rx", **timing),
        sd.read(CLAIMS, "member,code,drug,date:month", join=given, dated_by="given", **timing),
        sd.read(given, "member,code,drug,date:month", join=CLAIMS, dated_by="given", **timing),
    ):
        assert tensor.labels["drug"].tolist() == ["before"]
        assert sum(line["rows"] for line in tensor.attrs["ledger"]["left_out"].values()) >= 2


@pytest.mark.parametrize("drugs", [DRUGS.rename(columns={"date": "given"}), DRUGS.drop(columns="date")])
def test_a_joined_table_without_dates_is_refused_unless_it_is_to_be_joined_whole(drugs):
    with pytest.raises(ValueError, match=r"dated_by.*undated"):
        sd.read(CLAIMS, "member,code,drug,date:month", join=drugs, **BEFORE)
    whole = sd.read(CLAIMS, "member,code,drug,date:month", join=drugs, undated=True, **BEFORE)
    assert whole.labels["drug"].tolist() == ["after", "before"]
    assert cells(sd.read(CLAIMS, like=as_released(whole), join=drugs, origin=BEFORE["origin"])) == cells(
        whole
    )


def test_a_join_says_what_it_lost(caplog):
    sd.read(CLAIMS, "member,code,drug", join=DRUGS)
    assert "lost 1 of 2 samples" in caplog.text
    assert "pairs" in caplog.text


@pytest.mark.parametrize("name", [None, "id", "date", "origin"])
def test_the_index_of_an_origin_may_have_any_name(name, saved):
    origin = pd.Series(["2023-03-10"], pd.Index(["a"], name=name), name="diagnosed")
    for given in origin, origin.to_frame(), saved(origin.rename_axis(None).to_csv()):
        assert sd.read(CLAIMS, MODES, origin=given).labels["date"].tolist() == [-2, -1, 0]


LONDON = pd.DataFrame({"p": ["a", "b"], "t": ["2022-07-21T00:30+01:00", "2022-01-20T12:00+00:00"]})
IN_UTC = pd.Series({"a": "2022-07-20T23:30Z", "b": "2022-01-20T12:00Z"})


@pytest.mark.parametrize("events", [LONDON, LONDON.assign(t=["2022-07-21 00:30", "2022-01-20T12:00Z"])])
@pytest.mark.parametrize(
    "timing",
    [
        {"origin": IN_UTC},
        {"origin": {"a": 1658359800, "b": 1642680000}, "date_format": {"origin": "unix"}},
        {"observed": pd.DataFrame({"p": IN_UTC.index, "start": "2022-01-01T00:00Z", "end": IN_UTC.array})},
        {"window": ("2022-01-01T00:00Z", "2022-07-21T00:00Z")},
    ],
)
def test_times_in_several_zones_need_a_timezone_even_if_one_is_the_side_table_s(either, events, timing):
    with pytest.raises(ValueError, match="Give the data's zone as timezone"):
        either(events, "p,t:day", **timing)
    days = ["0", "0"] if "origin" in timing else ["2022-07-21", "2022-01-20"]
    tensor = either(events, "p,t:day", timezone="Europe/London", **timing)
    assert cells(tensor) == {("a", days[0]): 1, ("b", days[1]): 1}


def test_zones_that_one_reading_refuses_cannot_be_appended_or_joined(tmp_path):
    def ingest(rows, **options):
        return sd.ingest(rows, tmp_path, "p,t:day", origin=IN_UTC[rows["p"]], **options)

    ingest(LONDON[:1])
    with pytest.raises(ValueError, match=r"different clocks.*timezone"):
        ingest(LONDON[1:], append=True)
    ingest(LONDON[:1], overwrite=True, timezone="Europe/London")
    assert cells(ingest(LONDON[1:], append=True).load()) == {("a", "0"): 1, ("b", "0"): 1}
    drugs = pd.DataFrame({"p": ["a"], "drug": "x", "t": IN_UTC["a"]})
    with pytest.raises(ValueError, match="several time zones"):
        sd.read(LONDON[:1], "p,drug,t:day", join=drugs, origin=IN_UTC)


def test_a_window_does_not_change_the_hours_from_an_origin():
    events = pd.DataFrame({"p": "a", "t": ["2023-03-11T22:30-06:00", "2023-03-12T09:30-05:00"]})
    tensor = sd.read(events, "p,t:datehour", origin={"a": "2023-03-12T04:00Z"}, window=(0, 24))
    assert list(cells(tensor)) == [("a", "0"), ("a", "10")]


def test_the_dates_of_mail_headers_are_read(either):
    events = pd.DataFrame({"p": "a", "t": ["Tue, 20 Sep 2022 12:17:15 -0400", "Fri,  2 Sep 2022 01:00 GMT"]})
    tensor = either(events, "p,t:day", timezone="Asia/Tokyo")
    assert list(cells(tensor)) == [("a", "2022-09-02"), ("a", "2022-09-21")]
    with pytest.raises(ValueError, match="not a date in any format that is recognised"):
        either(events.assign(t="the day after"), "p,t:day")


@pytest.mark.parametrize("dtype", ["str", int, float])
def test_plain_years_are_read_under_yearly_bins(either, dtype):
    events = pd.DataFrame({"member": "a", "t": [2004, 2006, 2010]}).astype({"t": dtype})
    expected = {("a", "2004-01-01"): 1, ("a", "2006-01-01"): 1}
    for timing in {"window": ("2004", "2010")}, {"observed": spans(("a", "2004-07-01", "2006-03-31"))}:
        assert cells(either(events, "member,t:year", **timing)) == expected
    for modes, origin in ("member,t:month", None), ("member,t:year", {"a": "2004-07-01"}):
        with pytest.raises(ValueError, match="'%Y' for years"):
            either(events, modes, origin=origin)


def test_a_window_may_name_years_under_any_calendar_bins():
    assert sd.read(CLAIMS, MODES, window=(2023, "2024")).shape == (2, 2, 12)
    with pytest.raises(ValueError, match=r"ISO dates.*not 'soon'"):
        sd.read(CLAIMS, MODES, window=("2023", "soon"))


def test_new_data_that_are_refused_for_lack_of_spans_are_not_said_to_be_observed(caplog):
    earlier = sd.read(CLAIMS, "member,code", along="date:month", observed=SPANS)
    with pytest.raises(ValueError, match="Give observed"):
        sd.read(CLAIMS, like=earlier)
    assert "taken as observed" not in caplog.text
    sd.read(CLAIMS, like=earlier, window=("2023-01", "2023-05"))
    assert "taken as observed" in caplog.text


def test_spans_that_are_appended_without_events_must_be_on_the_store_s_clock(tmp_path):
    stay = pd.DataFrame({"p": ["a"], "start": "2022-07-20T10:00Z", "end": "2022-07-21T10:00Z"})
    sd.ingest(LONDON[:1], tmp_path, "p,t:day", observed=stay)
    with pytest.raises(ValueError, match="different clocks"):
        sd.ingest(LONDON[:0], tmp_path, observed=stay.assign(p="b"), append=True)
