import math
import re

import pytest

from swiftdask.service.display import card

FACTS = {
    "id": "a1",
    "status": "running",
    "description": "a fit",
    "max_iter": 9,
    "iteration": 2,
    "objective": 1,
}


def curve(objectives):
    points = re.search(r'points="(.*?)"', card(FACTS, objectives, None))[1]
    return [tuple(map(float, point.split(","))) for point in points.split()]


def test_the_curve_falls_with_the_objective():
    assert curve([4, 1, -2]) == [(0, 0), (200, 50), (400, 100)]


@pytest.mark.parametrize("objectives", [[], [3], [3, 3], [math.inf, 1], range(100_000)])
def test_any_history_gives_a_small_finite_curve(objectives):
    points = curve(list(objectives))
    assert len(points) <= 400
    assert all(0 <= x <= 400 and 0 <= y <= 100 for x, y in points)


def test_text_stays_text():
    assert "<script>" not in card(FACTS | {"description": "<script>"}, [1], "<script>")
