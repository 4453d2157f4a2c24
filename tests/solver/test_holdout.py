import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.stats import entropy

from swiftdask.cp.model import CPModel
from swiftdask.runners.threads import ThreadRunner
from swiftdask.solver.holdout import dispersion, information_gain, split
from swiftdask.tensor.conversion import as_tensor
from tests.fixtures.clinic import planted_factors
from tests.fixtures.exposures import KINDS, random_exposure
from tests.reference import reconstruct


@pytest.fixture
def runner():
    with ThreadRunner(1) as opened:
        yield opened


def dense(tensor, mode):
    array = np.zeros(tensor.shape)
    for block in (source.load() for source in tensor.blocks(mode)):
        array[tuple(map(block.column, range(tensor.ndim)))] = block.values
    return array


@pytest.mark.parametrize("piece", [np.inf, 1, 0])
def test_a_split_loses_nothing_and_is_the_same_in_every_mode_of_a_store(clinic, clinic_store, runner, piece):
    kept, held_out = (part.to_dense() for part in split(clinic, 5, runner, piece))
    assert_allclose(kept + held_out, clinic.to_dense())
    assert held_out.sum() / clinic.sum() == pytest.approx(0.25, abs=0.04)
    assert (kept * held_out).any() == (piece < np.inf)
    stored = split(clinic_store, 5, runner, piece)[1]
    for mode in range(3):
        assert_allclose(dense(stored, mode), held_out)


def test_pieces_of_one_make_poisson_counts_independent(runner):
    counts = as_tensor(np.random.default_rng(0).poisson(20, (200, 200)))
    kept, held_out = (part.to_dense().ravel() for part in split(counts, 0, runner, 1))
    assert abs(np.corrcoef(kept, held_out)[0, 1]) < 0.02
    assert held_out.var() == pytest.approx(5, rel=0.05)


def test_gain_and_dispersion_match_their_definitions(runner):
    rng = np.random.default_rng(0)
    model = CPModel(np.array([3e4, 1e4]), planted_factors((9, 8, 7), 2, rng))
    means = reconstruct(model.factors, model.weights)
    counts = rng.poisson(means)
    independent = reconstruct([(f @ model.weights)[:, None] for f in model.factors]) / means.sum() ** 2
    expected = (counts * np.log2(means / independent)).sum() / counts.sum()
    assert information_gain(model, as_tensor(counts), runner) == pytest.approx(expected, rel=1e-3)
    assert dispersion(model, as_tensor(counts), runner) == pytest.approx(
        ((counts - means) ** 2).sum() / counts.sum()
    )


@pytest.mark.parametrize("kind", KINDS)
def test_under_an_exposure_they_count_observed_cells_alone(runner, kind):
    rng = np.random.default_rng(0)
    exposure, weights = random_exposure(kind, (9, 8, 7), rng)
    model = CPModel(np.array([3e4, 1e4]), planted_factors((9, 8, 7), 2, rng))
    means = weights * reconstruct(model.factors, model.weights)
    counts, independent = rng.poisson(means), weights.copy()
    for others in [(1, 2), (0, 2), (0, 1)] * 100:
        independent *= means.sum(others, keepdims=True) / (independent.sum(others, keepdims=True) + 1e-300)
    tensor, held = as_tensor(counts).with_exposure(exposure), counts > 0
    expected = counts[held] @ np.log2(means[held] / independent[held]) / counts.sum()
    assert information_gain(model, tensor, runner) == pytest.approx(expected, rel=2e-3)
    assert dispersion(model, tensor, runner) == pytest.approx(((counts - means) ** 2).sum() / counts.sum())


def test_the_gain_is_that_of_the_best_blend_with_the_overall_shares(runner):
    # Each of two samples is predicted to hold its own label alone, and a share of its data is the other's.
    # The best blend predicts the true shares, which gains one bit less their entropy.
    model = CPModel(np.array([100.0, 100.0]), [np.eye(2), np.eye(2)])
    for stray in (0.01, 0.1, 0.3):
        counts = 100 * np.array([[1 - stray, stray], [stray, 1 - stray]])
        expected = 1 - entropy([stray, 1 - stray], base=2)
        assert information_gain(model, as_tensor(counts), runner) == pytest.approx(expected, abs=3e-3)
    assert information_gain(model, as_tensor(100 * (1 - np.eye(2))), runner) == 0


def test_too_few_entries_are_refused(runner):
    with pytest.raises(ValueError, match="too few"):
        split(as_tensor([[1, 0], [0, 0]]), 0, runner)
