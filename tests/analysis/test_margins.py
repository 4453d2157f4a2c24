import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.sparse import csr_array

from swiftdask.analysis.margins import Margin
from tests.fixtures.exposures import KINDS, random_exposure
from tests.reference import reconstruct


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(("scored", "mode"), [(0, 1), (0, 2), (1, 0), (1, 2), (2, 0), (2, 1)])
def test_expected_sums_are_those_of_the_dense_model(kind, scored, mode):
    rng, shape = np.random.default_rng(0), (7, 6, 5)
    exposure, dense = random_exposure(kind, shape, rng)
    factors = [rng.random((size, 2)) for size in shape]
    members = (rng.random((shape[mode], 4)) < 0.5).astype(float)
    margin = Margin("level", pd.RangeIndex(4), mode, csr_array(members), 4, None, members.T @ factors[mode])
    sums = np.einsum(dense * reconstruct(factors), [0, 1, 2], members, [mode, 3], [scored, 3])
    pairs = rng.permutation(np.argwhere(sums >= 0))[:15].T
    assert_allclose(margin.expected(factors, exposure, scored, *pairs), sums[tuple(pairs)], atol=1e-12)
