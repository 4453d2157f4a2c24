import numpy as np
import pandas as pd
import pytest
from sklearn.metrics.pairwise import cosine_distances, haversine_distances

from swiftdask.costs import CostWarning, Cycle, Features, Haversine, Line, Scaled
from swiftdask.costs.derived import with_unknown
from swiftdask.costs.structure import Band

POINTS = np.random.default_rng(0).normal(size=(6, 3))
NAMES = list("abcdef")


def gaps(positions):
    return np.abs(np.subtract.outer(positions, positions))


def test_cosine_features_are_matched_by_label(cost_for):
    points = POINTS * [[0], [1], [1], [1], [1], [1]]
    table = pd.DataFrame(points, NAMES).iloc[[3, 1, 0, 5, 1, 4, 2]]
    table.loc["unused"] = np.nan
    for given in (table, table.reset_index(names="item"), points * 1e200):
        np.testing.assert_allclose(cost_for(Features(given), NAMES).to_dense(), cosine_distances(points))


def test_euclidean_features_keep_their_precision_far_from_zero(cost_for):
    cost = cost_for(Features(POINTS + 1e9, "euclidean", scale=2), 6)
    np.testing.assert_allclose(
        cost.to_dense(), np.linalg.norm(POINTS - POINTS[:, None], axis=2) / 2, atol=1e-6
    )


def test_haversine_finds_its_columns_by_name(cost_for):
    degrees = np.array([[51.47, -0.45], [40.64, -73.78], [-33.95, 151.18], [0, 179.9], [0, -179.9], [90, 0]])
    table = pd.DataFrame({"name": "airport", "Lng": degrees[:, 1], "latitude_deg": degrees[:, 0]}, NAMES)
    kilometres = 6371.0088 * haversine_distances(np.radians(degrees))
    for given in (table[::-1], degrees):
        np.testing.assert_allclose(cost_for(Haversine(given, scale=100), NAMES).to_dense(), kilometres / 100)


@pytest.mark.parametrize(
    ("labels", "positions"),
    [
        (3, [0, 1, 2]),
        ([1.5, 2, 10], [1.5, 2, 10]),
        (["1", "02", "10"], [1, 2, 10]),
        (pd.to_datetime(["2024-02-28", "2024-03-01", "2024-03-02"]), [0, 2, 3]),
        (["2024-02-28", "2024-03-01 12:00"], [0, 2.5]),
        (pd.period_range("2024-01", periods=3, freq="M"), [0, 31, 60]),
        (pd.to_timedelta([0, 12], unit="h"), [0, 0.5]),
        (["Friday", "MON", "sunday"], [4, 0, 6]),
        (["Dec", "February", "May"], [12, 2, 5]),
        (["06:30", "23:00:36", "9:00"], [6.5, 23.01, 9]),
        (pd.CategoricalIndex(["low", "high"], ["low", "mid", "high"], ordered=True), [0, 2]),
    ],
)
def test_a_line_takes_its_positions_from_the_labels(cost_for, labels, positions):
    np.testing.assert_allclose(cost_for(Line(scale=2), labels).to_dense(), gaps(positions) / 2)


def test_a_line_takes_given_positions(cost_for):
    cost = cost_for(Line(pd.Series({"b": 5, "a": 1, "c": 2}), scale=1), list("abc"))
    np.testing.assert_allclose(cost.to_dense(), gaps([1, 5, 2]))


@pytest.mark.parametrize(("hours", "period"), [(range(24), None), ([0, 1, 5, 23], None), ([5, 6, 22], 24)])
def test_a_cycle_goes_the_shorter_way(cost_for, hours, period):
    cost = cost_for(Cycle(period=period, scale=1), list(hours))
    np.testing.assert_allclose(cost.to_dense(), np.minimum(gaps(hours), 24 - gaps(hours)), atol=1e-6)


@pytest.mark.parametrize(("period", "is_priced"), [(None, [False, True, True, False]), (24, [True] * 4)])
def test_a_cycle_of_unknown_period_does_not_wrap_unseen_labels(cost_for, period, is_priced):
    cost = cost_for(Cycle(period=period), list(range(6, 23)))
    assert cost.knowledge.extended(pd.Index([0, 6.5, 22.5, 23]))[1].tolist() == is_priced


@pytest.mark.parametrize("positions", [np.arange(50), [*range(50), 1e9], [*range(50), *[0] * 200]])
def test_the_default_scale_ignores_units_outliers_and_repeats(cost_for, positions):
    for unit in (1e-3, 1e6):
        cost = cost_for(Line(unit * np.array(positions)), len(positions))
        assert cost.to_dense()[0, 1] == pytest.approx(1 / 4)


@pytest.mark.parametrize(
    ("recipe", "message"),
    [
        (Features(POINTS[:5]), r"a row for each of 6 indices, but has shape \(5, 3\)"),
        (Features(pd.DataFrame(POINTS[:2], NAMES[:2])), "lack 4 of the mode's 6 labels: 'c'"),
        (Features(pd.DataFrame(POINTS)), "Index the table by label"),
        (Features(pd.DataFrame(np.arange(7), [*NAMES, "a"])), "'a' more than once"),
        (Features(pd.DataFrame({"x": [1, 2, "?!", 4, 5, 6]}, NAMES)), "row 'c', column 'x' holds .."),
        (Haversine(POINTS), "latitude and longitude"),
        (Haversine([[151, -33]] * 6), "swapped"),
        (Line(), "numbers or dates, unlike 'a'"),
        (Line(range(6), scale=0), "scale must be a positive number"),
        (Cycle(range(6), period=-1), "period must be a positive number"),
    ],
)
def test_bad_features_are_named(cost_for, recipe, message):
    with pytest.raises(ValueError, match=message):
        cost_for(recipe, NAMES)


@pytest.mark.parametrize(
    ("labels", "positions", "period"),
    [
        (["Mon", "Tue", "Fri"], [0, 1, 4], 7),
        (pd.CategoricalIndex(["Sun", "Mon", "Fri"], ["Sun", "Mon", "Fri"], ordered=True), [6, 0, 4], 7),
        (["08:00", "12:30", "17:00"], [8, 12.5, 17], 24),
        (["March", "April", "October"], [3, 4, 10], 12),
        (pd.CategoricalIndex(["N", "E", "S"], ["N", "E", "S", "W"], ordered=True), [0, 1, 2], 4),
    ],
)
def test_a_cycle_knows_the_period_of_the_calendar(cost_for, labels, positions, period):
    expected = np.minimum(gaps(positions), period - gaps(positions))
    for cost in cost_for(Cycle(scale=1), labels), cost_for(Cycle(pd.Series(labels), scale=1), 3):
        np.testing.assert_allclose(cost.to_dense(), expected, atol=1e-6)


def test_a_cycle_of_weekdays_prices_the_weekend(cost_for):
    cost = cost_for(Cycle(scale=1), ["Mon", "Tue", "Wed"])
    np.testing.assert_allclose(cost.knowledge.extended(pd.Index(["Sun"]))[0].to_dense()[:, -1], [1, 2, 3])


@pytest.mark.parametrize("make", [Line, lambda **options: Cycle(period=5, **options)])
def test_a_shift_makes_a_cost_that_cropping_does_not_change(cost_for, make):
    ppm = np.arange(600) / 1000
    whole, cropped = (cost_for(make(shift=0.01), labels, shaped=True) for labels in (ppm, ppm[100:200]))
    np.testing.assert_allclose(cropped.to_dense(), whole.to_dense()[100:200, 100:200], atol=1e-9)
    np.testing.assert_allclose(whole.to_dense()[0, [10, 40, 99]], [2 / 16, 2, 2])
    assert cropped.proposed_rho == pytest.approx(whole.proposed_rho) == 40**2 / 3


def band_matrix(band):
    matrix = np.full(band.shape, band.far)
    slots = (band.starts[:, None] + np.arange(band.costs.shape[1])) % len(band.order)
    matrix[band.order[slots], np.arange(len(slots))[:, None]] = band.costs
    return matrix


@pytest.mark.filterwarnings("ignore::swiftdask.costs.CostWarning")
@pytest.mark.parametrize("make", [Line, lambda table, **options: Cycle(table, 100, **options)])
@pytest.mark.parametrize(("seed", "shift", "widest"), [(0, 1.5, 30), (1, 1.5, 30), (2, 10, 80), (3, 40, 80)])
def test_a_band_is_the_whole_matrix(cost_for, make, seed, shift, widest):
    positions = pd.Series(np.random.default_rng(seed).uniform(0, 100, 90).round())  # Unsorted, with repeats.
    cost = cost_for(Scaled(make(positions.drop([3, 40]), shift=shift), 2), 80, shaped=True)
    extended = cost.knowledge.extended(pd.Index(range(80, 90)))[0]
    for each in (cost, extended, with_unknown(extended, cost.ceiling)):
        assert isinstance(each.structure, Band)
        assert each.structure.reach <= widest
        np.testing.assert_allclose(band_matrix(each.structure), each.to_dense(), atol=1e-12)


@pytest.mark.parametrize(
    "names", [("X", "Y"), ("decimalLongitude", "decimalLatitude"), ("stop_lon", "stop_lat")]
)
def test_haversine_knows_the_usual_names_in_any_order(cost_for, names):
    table = pd.DataFrame([[10, 60], [11, 60]], columns=names)
    assert cost_for(Haversine(table, scale=1), 2).to_dense()[0, 1] == pytest.approx(55.6, abs=0.1)


def test_haversine_does_not_guess_at_other_names(cost_for):
    table = pd.DataFrame({"east": [10, 11], "north": [60, 60]})
    with pytest.raises(ValueError, match="latitude=COLUMN"):
        cost_for(Haversine(table), 2)
    cost = cost_for(Haversine(table, scale=1, latitude="north", longitude="east"), 2)
    assert cost.to_dense()[0, 1] == pytest.approx(55.6, abs=0.1)


def test_zero_zero_is_no_place_except_in_a_grid(cost_for):
    stations = pd.DataFrame([[40.7, -74], [0, 0], [40.8, -74], [0, 0]])
    with pytest.warns(CostWarning, match="nothing of 1 of its 3"):
        known = cost_for(Haversine(stations), 3).knowledge
    assert np.isnan(known.places[1]).all()
    assert not known.extended(pd.Index([3]))[1].any()
    grid = cost_for(Haversine([[0, 0], [0, 1], [1, 1]], scale=1), 3)
    assert grid.to_dense()[0, 1] == pytest.approx(111.2, abs=0.1)


def test_euclidean_distances_in_many_dimensions_are_zero_between_copies(cost_for):
    points = np.random.default_rng(0).normal(size=(5, 40))[[0, 1, 2, 3, 4, 0]]
    matrix = cost_for(Features(points, "euclidean", scale=1), 6).to_dense()
    np.testing.assert_allclose(matrix, np.linalg.norm(points - points[:, None], axis=2), rtol=1e-9)


@pytest.mark.parametrize(
    ("options", "message"), [({"shift": 0}, "positive"), ({"shift": 1, "scale": 1}, "not both")]
)
def test_a_bad_shift_is_refused(options, message):
    with pytest.raises(ValueError, match=message):
        Line(**options)
