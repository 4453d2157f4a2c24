import numpy as np
import pytest

import swiftdask as sd
from tests.reference import match_score


def test_the_match_score_is_that_of_the_reference():
    rng = np.random.default_rng(0)
    first, second = ([rng.random((size, rank)) ** 4 for size in (7, 5, 6)] for rank in (3, 5))
    assert sd.factor_match_score(first, second) == pytest.approx(match_score(first, second))


def test_factors_of_other_modes_are_refused():
    with pytest.raises(ValueError, match="same modes"):
        sd.factor_match_score([np.eye(2), np.eye(2)], [np.eye(2)])
