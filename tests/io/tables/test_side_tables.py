"""Side tables as users have them, and the unit of the exposure that follows from them."""

import pandas as pd
import pytest

import swiftdask as sd
from swiftdask.tensor.keying import keyed
from tests.fixtures.tables import weights

EVENTS = pd.DataFrame({"p": ["a", "b"], "dx": "x", "ts": ["2024-01-02", "2024-01-05"]})
SPANS = pd.DataFrame({"p": ["a", "b"], "start": "2024-01-01", "end": ["2024-01-05", "2024-01-10"]})
TIMELESS = {"modes": "p,dx", "along": "ts:day"}
TEN_DAYS, TWENTY_DAYS = ("2024-01-01", "2024-01-11"), ("2024-01-01", "2024-01-21")
DRUGS = pd.DataFrame({"p": ["a", "b"], "rx": ["later", "earlier"], "given": ["2024-03-01", "2024-01-07"]})
PAIRS = {"modes": "p,dx,rx", "along": "ts:day", "window": TEN_DAYS}


def by_sample(tensor):
    return pytest.approx(weights(tensor)[:, 0].tolist())


def test_a_lookup_with_dates_of_its_own_is_refused_with_remedies_that_work():
    alike = DRUGS.rename(columns={"given": "ts"})
    indexed = {"lookup": DRUGS, "origin": {"a": "2024-02-01", "b": "2024-02-01"}, "window": (-31, 0)}
    assert sd.read(EVENTS, **PAIRS | indexed | {"lookup": DRUGS.assign(given=7)}).sum() == 2
    for options in ({"lookup": DRUGS, "dated_by": "given"}, {"lookup": alike}, indexed):
        with pytest.raises(ValueError, match="lookups are not filtered"):
            sd.read(EVENTS, **PAIRS | options, on="p")
    assert list(sd.read(EVENTS, **PAIRS, join=alike).labels["rx"]) == ["earlier"]
    assert sd.read(EVENTS, **PAIRS, on="p", lookup=alike, undated=True).sum() == 2
    assert list(sd.read(EVENTS[["p", "dx"]], **PAIRS, lookup=alike).labels["rx"]) == ["earlier"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"join": DRUGS, "dated_by": "nosuch"}, "dated_by names 'nosuch'"),
        ({"join": DRUGS, "dated_by": "given", "window": None}, "would do nothing"),
        ({"undated": True}, "would do nothing"),
    ],
)
def test_options_for_dating_are_never_ignored(options, message):
    with pytest.raises(ValueError, match=message):
        sd.read(EVENTS, **PAIRS | options)


def test_joined_rows_without_a_date_are_called_so(caplog):
    sd.read(EVENTS, **PAIRS, join=DRUGS.assign(given=[None, "2024-01-07"]), dated_by="given")
    assert "or ts or given" in caplog.text


@pytest.mark.parametrize(("window", "days"), [(TEN_DAYS, 10), (None, 1)])
def test_new_data_come_in_the_earlier_unit_of_exposure(window, days, either):
    earlier = sd.read(EVENTS, **TIMELESS, observed=SPANS, window=window)
    for new_window in (None, TEN_DAYS, TWENTY_DAYS):
        new = either(EVENTS, like=earlier, observed=SPANS, window=new_window)
        assert by_sample(new) == [5 / days, 10 / days]
    away = pd.DataFrame({"p": ["a"], "start": "2024-01-16", "end": "2024-01-20"})
    for options, observed in [
        ({"missing": away}, [15, 20]),
        ({"missing": away.iloc[:, 1:]}, [15, 15]),
        ({}, [20, 20]),
    ]:
        new = either(EVENTS, like=earlier, window=TWENTY_DAYS, **options)
        assert by_sample(new) == [count / days for count in observed]


def test_joins_and_stacks_keep_the_unit_of_exposure():
    timing = {"along": "ts:day", "observed": SPANS, "window": TEN_DAYS}
    drugs = EVENTS.rename(columns={"dx": "rx"})
    joined = sd.read(EVENTS, "p,dx,rx", join=drugs, **timing)
    assert weights(sd.read(EVENTS, like=joined, join=drugs, observed=SPANS)).ravel().tolist() == [0.5, 1]
    stacked = sd.read({"a": EVENTS, "b": EVENTS}, "p,dx", **timing)
    assert by_sample(sd.read({"a": EVENTS}, like=stacked, observed=SPANS)) == [0.5, 1]


def test_an_append_says_that_a_held_sample_may_be_only_in_a_side_table(tmp_path):
    sd.ingest(EVENTS[:1], tmp_path / "s", **TIMELESS, observed=SPANS[:1])
    with pytest.raises(ValueError, match="in observed counts even without events"):
        sd.ingest(EVENTS[1:], tmp_path / "s", append=True, observed=SPANS)
    assert by_sample(sd.ingest(EVENTS[1:], tmp_path / "s", append=True, observed=SPANS[1:])) == [5, 10]


def test_a_unit_that_new_data_cannot_be_put_in_is_refused():
    earlier = sd.read(EVENTS, **TIMELESS, observed=SPANS)
    with pytest.raises(ValueError, match="for how many"):
        sd.read(EVENTS, like=earlier)
    with pytest.raises(ValueError, match="same bins"):
        sd.read(EVENTS, like=earlier, observed=SPANS, along="ts:week")


@pytest.mark.parametrize(
    ("start", "end", "months"),
    [
        *(("2024-01-01", never, [1, 1, 1]) for never in ("1900-01-01", "1753-01-01", "1970-01-01")),
        ("2023", "2024", [1, 1, 1]),
        (2023, 9999, [1, 1, 1]),
        (202401, 202402, [1, 1, 0]),
    ],
)
def test_an_end_may_be_an_early_placeholder_a_year_or_a_month(start, end, months):
    spans = SPANS.assign(start=start, end=end)
    tensor = sd.read(EVENTS, "p,dx,ts:month", observed=spans, window=("2024-01", "2024-04"))
    assert weights(tensor)[0, 0].tolist() == months


def test_years_are_not_taken_for_months_from_an_origin():
    options = {"origin": {"a": "2024-01-01", "b": "2024-01-01"}, "window": (-1, 1)}
    tensor = sd.read(EVENTS, "p,dx,ts:month", missing=SPANS.assign(start=2022, end=2023), **options)
    assert weights(tensor)[0, 0].tolist() == [0, 1]


def test_an_early_placeholder_is_open_along_dates_without_bins():
    spans = SPANS.assign(start="2024-01-02", end=["1900-01-01", "2024-01-05"])
    assert weights(sd.read(EVENTS, "p,dx,ts", observed=spans))[0, 0].tolist() == [1, 1]


def test_a_path_names_the_columns_of_spans_and_origins(saved):
    stays = saved("id,in,out,ward\na,2024-01-01,2024-01-05,3\nb,2024-01-03,2024-01-10,4\n")
    assert by_sample(sd.read(EVENTS, **TIMELESS, observed=f"{stays}:id,in,out")) == [5, 8]
    assert list(sd.read(EVENTS, "p,ts:day", origin=[f"{stays}:id,in"]).labels["ts"]) == [1, 2]
    assert sd.read(EVENTS.rename(columns={"p": "id"}), "id,ts:day", origin=f"{stays}:out").shape == (2, 3)
    with pytest.raises(ValueError, match="no column 'left'"):
        sd.read(EVENTS, **TIMELESS, observed=f"{stays}:id,in,left")


@pytest.mark.parametrize("key", ["drug", "code"])
def test_saved_row_numbers_are_no_column_of_a_keyed_table(key, saved):
    table = sd.read_table(saved(f",{key},dose\n1,x,5\n0,y,7\n"))
    assert keyed(table, pd.Index(["x", "y"], name="drug")).to_dict() == {"dose": {"x": "5", "y": "7"}}


def test_decimal_commas_become_points_but_labels_stay(saved):
    table = sd.read_table(saved("ppm;code;a;b\n0,5;007;-1,5;1,250\n1,5;008;NA;2,500\n"))
    assert table.to_numpy().tolist() == [["0,5", "007", "-1.5", "1,250"], ["1,5", "008", "NA", "2,500"]]
    assert sd.read_table(saved("a;drug\n1,250;x\n"), decimal=",")["a"].tolist() == ["1.25"]
