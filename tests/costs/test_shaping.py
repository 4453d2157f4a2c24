"""The constants of each shape, against values worked out by hand from the manual's formulas."""

import numpy as np
import pandas as pd
import pytest

from swiftdask.costs import Features, Line, Names, Sets


def kernel(cost):
    return np.exp(-cost.to_dense() / (1 + 1 / cost.proposed_rho))


def test_spellings_fall_with_the_fourth_power_of_their_distance(cost_for):
    names = ["insulin", "insulin lispro", "oxygen"]
    distance = cost_for(Names(), names).to_dense()[0, 1]
    cost = cost_for(Names(), names, shaped=True)
    assert cost.proposed_rho == 1.5
    np.testing.assert_allclose(np.log(kernel(cost)[0]), [0, -3.8 * distance**4, -3.8], atol=1e-6)


def test_meanings_reach_four_thirds_of_their_near_distance(cost_for):
    # Of 72 directions 5° apart, the eighth nearest is 20° away.
    angles = np.radians(5 * np.arange(72))
    cost = cost_for(Features(np.c_[np.cos(angles), np.sin(angles)]), 72, shaped=True)
    assert cost.proposed_rho == pytest.approx(2 / 3)
    np.testing.assert_allclose(np.log(kernel(cost)[0, [4, 36]]), [-3.8 * 0.75**4, -3.8], rtol=1e-5)


def test_surroundings_cost_one_and_a_half_at_the_eighth_nearest(cost_for):
    cost = cost_for(Features(np.arange(60.0), "euclidean"), 60, shaped=True)
    assert cost.proposed_rho == 3.5
    np.testing.assert_allclose(cost.to_dense()[[31, 34, 59], 30], [0.375, 1.5, 8])


@pytest.mark.parametrize(("size", "counted"), [(100, 100), (900, 500)])
def test_a_shift_costs_its_square_over_three_times_the_length(cost_for, size, counted):
    cost = cost_for(Line(), size, shaped=True)
    assert cost.proposed_rho == 2 * counted
    np.testing.assert_allclose(cost.to_dense()[0, [10, 99]], [100 / (3 * counted), 2])


def test_sets_fall_from_their_twins_to_all_labels(cost_for):
    sets = pd.Series(["a", "a", "a", "a|b|c|d", *"efgh"])
    cost = cost_for(Sets(sets), 8, shaped=True)
    assert cost.proposed_rho == 5
    np.testing.assert_allclose(kernel(cost)[[0, 1, 3, 7], 0], [1, 1 / 3, (1 / 3 / 8) ** 0.5, 1 / 8])
