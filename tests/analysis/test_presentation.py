import re

import numpy as np
import pandas as pd
import pytest

import swiftdask as sd
from swiftdask.analysis.presentation import presented
from tests.fixtures.clinic import labelled

DRUGS = [f"drug {letter}" for letter in "cab"]


def view_of(mode, labels, estimator=None):
    tensor = labelled(np.ones((2, len(labels))), sample=["a", "b"], **{mode: labels})
    model = (estimator or sd.CPAPR()).set_params(rank=1, max_iter=0).fit(tensor)
    return model.summary().modes[1]


@pytest.mark.parametrize(
    ("mode", "labels", "is_ordered"),
    [
        ("when", pd.date_range("2024-01-01", periods=3), True),
        ("when", ["2024-01", "2024-02", "2024-03"], True),
        ("when", ["Mon", "Tue", "Wed"], True),
        ("stage", pd.CategoricalIndex(["low", "mid", "high"], ["low", "mid", "high"], ordered=True), True),
        ("dep_hour", ["5", "6", "10"], True),
        ("time:dayofyear", [1, 2, 3], True),
        ("year", [2001, 1999, 2000], False),
        ("movie", [1, 2, 3], False),
        ("page", [1, 2, 3], False),
        ("time_zone", ["CET", "EST", "UTC"], False),
    ],
)
def test_only_modes_that_plainly_have_an_order_are_curves(mode, labels, is_ordered):
    assert view_of(mode, labels).is_ordered == is_ordered


@pytest.mark.parametrize("cost", ["line", "cycle"])
def test_a_cost_along_a_track_gives_an_order(cost):
    assert view_of("dose", [1, 2, 3, 4], sd.SWIFT(costs={"dose": cost})).is_ordered


def test_a_long_curve_is_averaged():
    positions, heights = view_of("hour", np.arange(1000)).curve(np.arange(1000.0))
    assert len(positions) <= 400
    assert positions[-1] == 999
    assert heights == pytest.approx(positions)


@pytest.mark.parametrize(
    ("mode", "labels", "is_shown"),
    [
        ("when", pd.date_range("2024-01-01", periods=3), True),
        ("year", [2001, 2002, 2003], True),
        ("patient_day", [1, 2, 3], False),
        ("age", [1, 2, 3], False),
        ("patient", pd.CategoricalIndex(["a", "b", "c"], ordered=True), False),
    ],
)
def test_the_first_mode_is_shown_unasked_only_if_it_is_time(mode, labels, is_shown):
    model = sd.CPAPR(1, max_iter=0).fit(labelled(np.ones((3, 3)), **{mode: labels}, drug=DRUGS))
    assert (0 in presented(model, None, [mode], show_samples=False)[1]) == is_shown


@pytest.mark.parametrize(
    "names",
    [
        {"drug c": "C", "drug a": "A", "other": "X"},
        pd.Series(["C", "A", " "], DRUGS),
        pd.DataFrame({"code": DRUGS, "generic": ["C", "A", None]}),
        pd.DataFrame({"price": 1, "Title": ["C", "A", ""], "drug": DRUGS}),
        pd.DataFrame({"price": 1, "name": ["C", "A", "again"]}, ["drug c", "drug a", "drug a"]),
    ],
)
def test_names_are_matched_by_label_and_may_be_partial(clinic_model, names):
    view = presented(clinic_model, {"drug": names}, (), show_samples=False)[1][1]
    assert view.names.dropna().to_dict() == {0: "A", 2: "C"}


@pytest.mark.parametrize(
    ("names", "message"),
    [
        ({"drug": {"x": "X"}}, "labels of drug are 'drug a'"),
        ({"drug": pd.DataFrame({"drug": DRUGS, "brand": "b", "generic": "g"})}, "Say which"),
        ({"drugs": {}}, "no .*mode.* 'drugs'"),
    ],
)
def test_names_that_fit_nothing_are_refused(clinic_model, names, message):
    with pytest.raises(ValueError, match=message):
        presented(clinic_model, names, (), show_samples=False)


@pytest.mark.parametrize(
    ("labels", "middle"),
    [
        ([1954, 1992, 2000], 38 / 46),
        (["40", "30", "0"], 1 / 4),
        (pd.to_datetime(["2024-01-01", "2024-01-02", "2024-01-05"]), 1 / 4),
        (pd.PeriodIndex(["2024-01", "2024-02", "2024-04"], freq="M"), 31 / 91),
        (pd.to_timedelta([0, 1, 4], "h"), 1 / 4),
        (["2024-01-01", "2024-01-02", "2024-01-05"], 1 / 4),
        (["31.12.2023", "01.01.2024", "04.01.2024"], 1 / 4),
        ([20231231, 20240101, 20240104], 1 / 4),
        ([202312, 202401, 202402], 1 / 2),
        ([202351, 202352, 202401], 1 / 2),
        (["8:00", "8:30", "10:00"], 1 / 4),
        ([22, 23, 0], 1 / 2),
        (["low", "mid", "high"], 1 / 2),
    ],
)
def test_labels_are_spaced_by_value_where_they_have_one(labels, middle):
    assert view_of("when", labels).spacing == pytest.approx([0, middle, 1])


def test_curves_and_their_ticks_follow_the_spacing():
    tensor = labelled(np.ones((2, 4)), sample=["a", "b"], year=[1950, 1951, 1990, 2000])
    model = sd.CPAPR(1, max_iter=0).fit(tensor)
    page = sd.report(model)
    [points] = re.findall('<polyline points="(.*?)"', page)
    assert re.findall(r"(\d+),", points) == ["0", "20", "800", "1000"]
    assert re.findall(r'--at: ([\d.]+)%">(\d+)', page) == [
        ("0.0", "1950"),
        ("80.0", "1990"),
        ("100.0", "2000"),
    ]
    [axes] = sd.plot_components(model).axes
    assert axes.lines[0].get_xdata() == pytest.approx([0, 0.02, 0.8, 1])
    assert axes.get_xticks() == pytest.approx([0, 0.8, 1])
