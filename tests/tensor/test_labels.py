import datetime

import numpy as np
import pandas as pd
import pytest

from swiftdask.tensor.labels import locate

DAYS = pd.date_range("2024-03-01", periods=3)
HOURS = pd.date_range("2024-03-01", periods=3, freq="h", tz="Europe/Paris")
LONG = 2**60


@pytest.mark.parametrize(
    ("given", "labels", "expected"),
    [
        (["b", "z", "a"], ["a", "b"], [1, -1, 0]),
        (["250.00", "250.0", "250"], ["250.0", "250.00"], [1, 0, -1]),
        (["NA", None], ["NA", "nan"], [0, -1]),
        (["10", "2", "x"], [2, 10], [1, 0, -1]),
        (["10.0", "2.50"], [2.5, 10], [1, 0]),
        ([7, 10], ["007", "10", "x"], [0, 1]),
        ([10.0, 2.0], [2, 10], [1, 0]),
        ([7], ["007", "7"], [1]),
        ([LONG + 1, LONG, LONG + 2], [str(LONG), str(LONG + 1)], [1, 0, -1]),
        ([LONG + 2], [LONG + 1], [-1]),
        (["2024-03-03", "2024-03-01T00:00:00", "soon"], DAYS, [2, 0, -1]),
        (DAYS[::-1], ["2024-03-01", "2024-03-02 00:00"], [-1, 1, 0]),
        ([datetime.date(2024, 3, 2)], DAYS, [1]),
        (["2024-04", "2024-03-01"], pd.period_range("2024-03", periods=2, freq="M"), [1, 0]),
        (["2024-03-01 01:00"], HOURS, [1]),
        (["2024-03-01T01:00Z"], HOURS, [2]),
        (["Tue", "Mon"], pd.CategoricalIndex(["Mon", "Tue"], ordered=True), [1, 0]),
        (["007", "7", "7.0"], [7], [0, 0, 0]),
        (["TRUE", "f", "1", "maybe"], [False, True], [1, 0, 1, -1]),
        ([True, False], ["FALSE", "TRUE"], [1, 0]),
        ([2.0], pd.CategoricalIndex([1, 2]), [1]),
    ],
)
def test_labels_match_across_types(given, labels, expected):
    np.testing.assert_array_equal(locate(pd.Index(given), pd.Index(labels)), expected)


@pytest.mark.parametrize("number", [250, 250.0])
def test_a_number_that_fits_two_codes_is_refused(number):
    with pytest.raises(ValueError, match=r"'250.0', '250.00' cannot be told apart.*as text"):
        locate(pd.Index([number]), pd.Index(["250.0", "250.00"]))
