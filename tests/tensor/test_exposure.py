import pickle

import numpy as np
import pytest

from swiftdask.cp.observed import denominator, observed_parts
from swiftdask.tensor.exposure import Exposure
from tests.fixtures.exposures import KINDS, random_exposure


@pytest.fixture(params=[(7, 9), (6, 5, 8), (4, 3, 5, 6)], ids=str)
def shape(request):
    return request.param


@pytest.fixture(params=KINDS)
def pair(request, shape):
    return random_exposure(request.param, shape, np.random.default_rng(0))


def densified(exposure):
    return exposure.at(np.indices(exposure.shape).reshape(len(exposure.shape), -1)).reshape(exposure.shape)


def test_every_cell_has_its_weight(pair):
    exposure, dense = pair
    for same in [exposure, pickle.loads(pickle.dumps(exposure)), *map(exposure.along, exposure.modes)]:
        assert np.array_equal(densified(same), dense)
    assert exposure.mean() == pytest.approx(dense.mean())


def test_labels_are_taken_in_any_order_with_repeats_and_new_ones(pair, shape):
    exposure, dense = pair
    rng = np.random.default_rng(1)
    for mode, size in enumerate(shape):
        least = -1 if mode in exposure.modes else 0
        for indices in [np.arange(1, size), np.arange(0), *rng.integers(least, size, (5, 2 * size))]:
            expected = dense.take(indices, mode)
            np.moveaxis(expected, mode, 0)[indices < 0] = exposure.fill
            assert np.array_equal(densified(exposure.take(mode, indices)), expected)


def test_products_with_the_factors_match_dense_ones(pair, shape):
    exposure, dense = pair
    factors = [np.random.default_rng(size).random((size, 3)) for size in shape]
    operands = [[factor, [mode, 9]] for mode, factor in enumerate(factors)]

    def product(chosen, out):
        return np.einsum(dense, range(len(shape)), *(part for pair in chosen for part in pair), out)

    assert np.allclose(observed_parts(exposure, factors), product(operands, [9]))
    for mode in range(len(shape)):
        expected = product(operands[:mode] + operands[mode + 1 :], [mode, 9])
        assert np.allclose(denominator(exposure, factors, mode), expected)


def test_long_spans_of_a_vast_tensor_stay_one_run_each():
    size = 2**31 - 1
    spans = Exposure.of((size,) * 4, (0, 1, 2, 3), [[5, 5], [size - 1] * 2, [9, 9], [0, 50]], [100, 10**9])
    assert spans.lengths.tolist() == [10**9 + 50]
    assert spans.at(np.array([[5, 5], [size - 1] * 2, [9, 8], [10**9] * 2])).tolist() == [1, 0]
    months = Exposure.of((2, 1000), (0, 1), [[0], [10]], 900)
    assert months.take(1, np.arange(-1, 500)).lengths.tolist() == [490]


@pytest.mark.parametrize(
    ("runs", "cause"),
    [
        ({"starts": [[0, 0], [0, 1]], "lengths": 2, "weights": [1, 2]}, "both 1 and 2"),
        ({"starts": [[0], [2]], "lengths": 2}, "outside"),
        ({"starts": [[-1], [0]]}, "outside"),
        ({"starts": [[0], [0]], "weights": -1}, "nonnegative"),
        ({"starts": [[0], [0]], "weights": np.nan}, "finite"),
    ],
)
def test_bad_runs_are_refused(runs, cause):
    with pytest.raises(ValueError, match=cause):
        Exposure.of((3, 3), (0, 1), **runs)
