"""Models from before defaults followed one rule."""

import pytest
from sklearn.base import clone

import swiftdask as sd
from tests.storage.test_released_formats import RELEASED, TENSOR


@pytest.fixture(params=RELEASED[:2], ids=lambda folder: folder.name)
def model(request):
    return sd.load_model(request.param / "smoothed")


def test_the_parameters_state_the_loss_that_was_chosen(model, tmp_path):
    assert (model.cap, model.smoothing, model.lam, model.rho_) == (None, 200, (1, 10), 10)
    model.save(tmp_path)
    again = clone(sd.load_model(tmp_path)).set_params(init=model.cp_, max_iter=0).fit(TENSOR)
    assert again.objective_ == pytest.approx(model.objective_, rel=1e-5)


def test_other_labels_get_a_cost_of_their_own(model):
    earlier = model.costs_
    model.update(TENSOR.sel(drug=["B.1", "A.1", "A.2"]))
    assert model.costs_[1].size == 3
    assert model.costs_[2].description == earlier[2].description
