"""What a fit's gains are measured against."""

import numpy as np
import pytest
from scipy.special import kl_div

import swiftdask as sd
from tests import reference


def scales(estimator, data):
    seen = []
    estimator.fit(data, observers=[lambda progress: seen.append(progress.iterate.scale)])
    return seen


def on_a_background(noise):
    """Return profiles that are nearly all one curve, and the amount of a faint peak in each."""
    rng, at = np.random.default_rng(0), np.linspace(0, 1, 60)
    amounts = rng.random(30)
    means = 5 + np.sin(6 * at) + 2 * amounts[:, None] * np.exp(-(((at - 0.3) / 0.04) ** 2))
    return means * rng.lognormal(0, noise, means.shape), amounts


@pytest.mark.parametrize(("noise", "share"), [(0.001, 0.005), (0.2, None), (2, 1)])
def test_the_scale_falls_with_the_square_of_a_small_poisson_loss_down_to_a_floor(noise, share):
    data, model = on_a_background(noise)[0], sd.CPAPR(2)
    scale = scales(model, data)[-1]
    loss = kl_div(data, reference.reconstruct(model.factors_, model.weights_)).sum()
    assert scale == pytest.approx((share or (10 * loss / data.sum()) ** 2) * data.sum())


@pytest.mark.parametrize("estimator", [sd.CPAPR(2), sd.SWIFT(2, costs={1: "line"})], ids=str)
def test_a_faint_component_on_a_shared_background_is_found(estimator):
    data, amounts = on_a_background(0.003)
    rows = estimator.fit(data).factors_[0]
    assert estimator.converged_
    assert abs(np.corrcoef(rows[:, 0] / rows.sum(axis=1), amounts)[0, 1]) > 0.99


def test_swift_takes_its_share_of_the_scale_from_the_poisson_loss():
    first, *later = scales(sd.SWIFT(2, costs={1: "line"}, max_iter=3, tol=0), on_a_background(0.003)[0])
    np.testing.assert_allclose(later, first / 200, rtol=0.05)
