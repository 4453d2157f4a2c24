"""Rates stay within reason for a member who was hardly there in a component's season."""

import numpy as np
import pytest

import swiftdask as sd
from swiftdask.runners.partitioned import Partitioned
from swiftdask.tensor.exposure import Exposure
from tests.fixtures.toy_work import FinelyCut

MEMBERS = 300
# Code 0 is a winter's and code 1 is even. The first member stays for the summer, and has one stray code 0.
DENSE = np.zeros((MEMBERS, 2, 4))
DENSE[1:, 0, :2], DENSE[:, 1, 2:], DENSE[1:, 1, :2], DENSE[0, 0, 2] = 10, 10, 10, 1
SUMMER = Exposure.of(DENSE.shape, (0, 2), [np.array([0, 0]), np.array([0, 1])], weights=0, fill=1)
TENSOR = FinelyCut(np.argwhere(DENSE), DENSE[DENSE > 0], DENSE.shape, exposure=SUMMER)
START = [np.ones((MEMBERS, 2)), np.eye(2) + 1e-6, np.array([[1, 1], [1, 1], [1e-5, 1], [1e-5, 1]])]


def fitted(**options):
    return sd.CPAPR(2, init=START, max_iter=20, tol=0).fit(TENSOR, **options)


@pytest.fixture(scope="module")
def model():
    return fitted()


def test_one_stray_event_does_not_fill_a_season_with_thousands(model):
    assert (model.weights_ * model.factors_[0][0]).max() > 10_000
    # The other members have 10 in each of these cells, and the stray event is a sign of somewhat more.
    winter, even = model.reconstruct([[0, 0, 0], [0, 1, 0]])
    assert 10 < winter < 20
    assert even == pytest.approx(10, rel=0.1)
    assert model.calibrated().weights.sum() == pytest.approx(60 * MEMBERS, rel=0.01)
    assert model.summary().sizes.sum() == pytest.approx(DENSE.sum(), rel=1e-4)


def test_a_row_is_bounded_by_its_own_data(model):
    rows = model.transform(TENSOR)
    # The member has 21 events, and saw none of one component and half of the other.
    assert rows[0].max() == pytest.approx(5 * 21 / 0.25, rel=0.01)
    np.testing.assert_allclose(model.transform(TENSOR[:1]), rows[:1])


def test_members_who_saw_every_component_keep_their_rates(model):
    np.testing.assert_allclose(np.sort(model.transform(TENSOR)[1:]), [[20, 40]] * (MEMBERS - 1), rtol=1e-3)
    np.testing.assert_allclose(model.reconstruct(TENSOR.coords[3:]), 10, rtol=1e-2)


def test_partitioned_rows_are_not_gathered(model, few_samples_are_partitioned, monkeypatch, tmp_path):
    monkeypatch.delattr(Partitioned, "__array__")
    written = fitted(output=tmp_path / "model")
    assert written.fitted_.kept_calibration is not None
    np.testing.assert_allclose(
        written.calibrated(samples=False).weights, model.calibrated().weights, rtol=1e-4
    )


@pytest.mark.parametrize("kind", [sd.SWIFT, sd.CPAPR])
def test_bursty_members_with_short_spans_are_filled_in_within_an_order_of_magnitude(kind):
    rng = np.random.default_rng(0)
    bursts = rng.gamma(0.5, 2, (150, 1, 12)) * rng.gamma(0.5, 2, (150, 20, 1))
    counts, starts, months = rng.poisson(bursts), rng.integers(10, size=150), np.arange(12)
    is_seen = (months >= starts[:, None]) & (months < starts[:, None] + 3)
    seen = counts * is_seen[:, None]
    spans = Exposure.of(counts.shape, (0, 2), np.nonzero(is_seen))
    tensor = sd.SparseTensor(np.argwhere(seen), seen[seen > 0], seen.shape, exposure=spans)
    model = kind(8).fit(tensor)
    assert model.weights_.sum() > 10 * counts.sum()
    assert seen.sum() < model.calibrated().weights.sum() < 5 * counts.sum()
    assert seen.sum() < model.transform(tensor).sum() < 10 * counts.sum()
