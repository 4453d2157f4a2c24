import numpy as np
import pytest

import swiftdask as sd
from benchmarks.planted import planted

TENSOR, TRUTH = planted((60, 30, 20), 3000, 6)


def model(n_init, kind=sd.CPAPR):
    return kind(6, init="random", n_init=n_init, max_iter=5, tol=0, n_jobs=1)


def observed(estimator, stop_after=None, **options):
    seen = []

    def observe(progress):
        seen.append(progress.iterate.objective)
        if len(seen) == stop_after:
            raise KeyboardInterrupt

    estimator.fit(TENSOR, observers=[observe], **options)
    return seen


@pytest.mark.parametrize("kind", [sd.CPAPR, sd.SWIFT, sd.CPALS])
def test_the_best_start_is_kept_and_the_first_is_that_of_a_single_fit(kind):
    several = model(4, kind)
    ends = observed(several)[5::6]
    assert len(set(ends)) == 4
    assert ends[0] == observed(model(1, kind))[-1]
    assert several.objective_ == pytest.approx(min(ends), rel=1e-3)
    assert several.objective_ == several.history_["objective"].iloc[-1]
    assert several.n_iter_ == 5


@pytest.mark.parametrize("stop_after", [3, 6, 9, 22])
def test_a_resumed_run_repeats_no_start_and_ends_the_same(stop_after, tmp_path):
    whole, stopped = model(4), model(4)
    expected = observed(whole)
    with pytest.raises(KeyboardInterrupt):
        observed(stopped, stop_after, checkpoint=tmp_path / "state")
    assert stopped.objective_ == min(expected[:stop_after])
    assert observed(stopped, checkpoint=tmp_path / "state", resume=True) == expected[stop_after - 1 :]
    np.testing.assert_array_equal(stopped.factors_[1], whole.factors_[1])


def test_a_given_start_is_not_repeated():
    with pytest.raises(ValueError, match="n_init=2 would repeat"):
        sd.SWIFT(6, init=TRUTH, n_init=2).fit(TENSOR)
