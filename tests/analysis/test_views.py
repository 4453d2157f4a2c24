import numpy as np
import pandas as pd
import pytest

import swiftdask as sd
from swiftdask.analysis.views import ModeView, mode_views
from tests.fixtures.clinic import labelled

DRUGS = [f"drug {letter}" for letter in "cab"]


def view_of(mode, labels, estimator=None):
    tensor = labelled(np.ones((2, len(labels))), sample=["a", "b"], **{mode: labels})
    model = (estimator or sd.CPAPR()).set_params(rank=1, max_iter=0).fit(tensor)
    return mode_views(model, None, (), show_samples=False)[0]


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
    positions, loadings, overall = view_of("hour", np.arange(1001)).curves(0)
    assert len(positions) <= 240
    assert positions[-1] == 1000
    assert overall == pytest.approx(1 / 1001)
    assert loadings.mean() == pytest.approx(1 / 1001, rel=0.05)


def test_lift_is_the_loading_over_the_share_of_all_the_data(clinic, clinic_model):
    shares = pd.Series(clinic.to_dense().sum(axis=(0, 2)) / clinic.sum(), clinic.labels["drug"])
    loadings = clinic_model.factor("drug")[1].nlargest(3)
    leaders = mode_views(clinic_model, None, (), show_samples=False)[0].leaders(1, top=3)
    assert [leader.label for leader in leaders] == loadings.index.tolist()
    assert [leader.lift for leader in leaders] == pytest.approx((loadings / shares[loadings.index]).tolist())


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
    view = mode_views(clinic_model, {"drug": names}, (), show_samples=False)[0]
    assert view.names.dropna().to_dict() == {0: "A", 2: "C"}


@pytest.mark.parametrize(
    ("names", "message"),
    [
        ({"drug": {"x": "X"}}, "its labels are 'drug a'"),
        ({"drug": pd.DataFrame({"drug": DRUGS, "brand": "b", "generic": "g"})}, "Say which"),
        ({"drugs": {}}, "no mode 'drugs'"),
    ],
)
def test_names_that_fit_nothing_are_refused(clinic_model, names, message):
    with pytest.raises(ValueError, match=message):
        mode_views(clinic_model, names, (), show_samples=False)


def test_a_label_with_next_to_no_data_sets_no_component_apart():
    factor = np.array([[0.5], [0.4999], [0.0001]])
    view = ModeView("drug", pd.Index(DRUGS), None, factor, np.array([0.5, 0.49999, 0.00001]), False)
    assert view.telling(0, top=3) == []
