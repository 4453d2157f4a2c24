"""A model of format 3 had no prior, and bounds the rates of a member who was hardly there in a season."""

import numpy as np
import pytest

import swiftdask as sd
from swiftdask.estimators.released.models import upgraded
from swiftdask.estimators.storing import from_record, to_record
from swiftdask.tensor.exposure import Exposure
from tests.fixtures.toy_work import FinelyCut

MEMBERS = 300
# Code 0 is a winter's and code 1 is even. The first member stays for the summer, and has one stray code 0.
DENSE = np.zeros((MEMBERS, 2, 4))
DENSE[1:, 0, :2], DENSE[:, 1, 2:], DENSE[1:, 1, :2], DENSE[0, 0, 2] = 10, 10, 10, 1
SUMMER = Exposure.of(DENSE.shape, (0, 2), [np.array([0, 0]), np.array([0, 1])], weights=0, fill=1)
TENSOR = FinelyCut(np.argwhere(DENSE), DENSE[DENSE > 0], DENSE.shape, exposure=SUMMER)
# The model of least loss explains the stray event by a rate of 50,000 for the winter.
ROWS = np.vstack([[1e5, 40], np.tile([20, 40], (MEMBERS - 1, 1))])
FACTORS = [ROWS, np.eye(2), np.array([[0.5, 0.25], [0.5, 0.25], [5e-6, 0.25], [5e-6, 0.25]])]


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    """The model as it is loaded from format 3, saved again and loaded again."""
    model, folder = sd.CPAPR(2, init=FACTORS, max_iter=0).fit(TENSOR), tmp_path_factory.mktemp("model")
    _, record = upgraded({}, to_record(model.fitted_) | {"calibrated_": None}, version=3)
    model.fitted_ = from_record(record, ())
    model.save(folder)
    return sd.load_model(folder)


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
