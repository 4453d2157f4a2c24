"""The choices that default settings make from the data: λ, the costs, the cap and the smoothing."""

import numpy as np
import pytest

import swiftdask as sd
from benchmarks.planted import planted
from swiftdask.costs.base import DenseCost, NeighbourCost
from swiftdask.runners.threads import ThreadRunner
from swiftdask.solver.diagnosis import Diagnosis, diagnose
from tests.fixtures.clumps import EVENTS, TRUTH, paired_labels
from tests.reference import match_score

SCATTERED, _ = planted((500, 200, 100), 4000, 4, law="flat")


def diagnosed(tensor):
    with ThreadRunner(1) as runner:
        return diagnose(tensor, 4, runner)


def with_outliers(tensor, count=600):
    rng = np.random.default_rng(0)
    coords = np.vstack([tensor.coords, rng.integers(tensor.shape, size=(count, 3))])
    return sd.SparseTensor(coords, np.append(tensor.values, rng.integers(1, 30, count)), tensor.shape)


@pytest.mark.parametrize("scale", [1.0, 0.37e-9])
def test_each_kind_of_data_is_told_apart_at_any_scale(scale):
    def found(tensor):
        return diagnosed(tensor.with_values(scale * tensor.values))

    assert found(EVENTS) == found(EVENTS[:15]) == Diagnosis(is_independent=True)
    assert found(SCATTERED) == Diagnosis(is_scattered=True, is_independent=True)
    assert found(with_outliers(EVENTS)) == Diagnosis(cap=scale)
    assert found(paired_labels()[0]) == Diagnosis(is_clumped=True)


def test_large_counts_that_the_components_explain_are_not_capped():
    tensor, _ = planted((100, 100, 100), 100_000, 2)
    assert tensor.sum() > 1.4 * tensor.nnz
    assert diagnosed(tensor) == Diagnosis(is_independent=True)


def test_measurements_small_tensors_and_dense_tensors_are_left_alone():
    rng = np.random.default_rng(0)
    dense = sd.SparseTensor(np.argwhere(np.ones((20, 20, 20))), 1 + rng.poisson(0.3, 8000), (20, 20, 20))
    for tensor in (EVENTS.with_values(rng.lognormal(size=EVENTS.nnz)), with_outliers(EVENTS)[:15], dense):
        assert diagnosed(tensor) == Diagnosis()


@pytest.mark.parametrize(
    ("shape", "events", "law"),
    [
        ((2000, 300, 200), 30_000, "zipf"),
        ((100, 100, 100), 10_000, "flat"),
        ((5000, 5000, 40), 10_000, "zipf"),
        ((2000, 1000, 500), 10_000, "flat"),
        ((50, 50, 40), 1000, "flat"),
        ((100, 100, 100), 10_000, "zipf"),
        ((500, 200, 100), 10_000, "dirichlet"),
        ((200, 200, 200), 80_000, "dirichlet"),
        ((100, 4200, 100), 100_000, "zipf"),  # Common labels of a long mode, which are near by chance alone.
    ],
)
def test_defaults_recover_planted_components_as_well_as_poisson_cp(shape, events, law):
    tensor, truth = planted(shape, events, 5, law=law)
    ours, theirs = (match_score(kind(5).fit(tensor).factors_, truth) for kind in (sd.SWIFT, sd.CPAPR))
    assert ours > max(theirs - 0.01, 0.75)


def test_only_automatic_costs_on_independent_events_become_graphs():
    def kinds(tensor, **options):
        return [type(cost) for cost in sd.SWIFT(4, max_iter=0, **options).fit(tensor).costs_[1:]]

    assert kinds(EVENTS) == [NeighbourCost, NeighbourCost]
    assert kinds(EVENTS, costs={1: "cosine"}) == [DenseCost, NeighbourCost]
    assert (
        kinds(EVENTS, lam=1) == kinds(with_outliers(EVENTS)) == kinds(paired_labels()[0]) == [DenseCost] * 2
    )


@pytest.mark.filterwarnings("error::swiftdask.costs.notes.CostWarning")
@pytest.mark.parametrize("size", [1, 2, 3])
def test_independent_events_may_have_a_tiny_mode_and_a_low_lam(size):
    tensor, truth = planted((400, 300, size), 4000, 3)
    model = sd.SWIFT(3, lam=(0.3, 100)).fit(tensor)
    assert isinstance(model.costs_[2], NeighbourCost)
    assert match_score(model.factors_, truth) > match_score(sd.CPAPR(3).fit(tensor).factors_, truth) - 0.01


def test_transfers_on_independent_events_are_few():
    moved = sd.transfers(sd.SWIFT(4).fit(EVENTS), EVENTS, 1, component=0)
    assert moved["mass"].sum() < 0.01 * EVENTS.sum()


def test_the_cap_keeps_outliers_from_taking_components():
    noisy = with_outliers(EVENTS)
    model = sd.SWIFT(4).fit(noisy)
    assert model.cap_ == 1
    assert match_score(model.factors_, TRUTH) > match_score(sd.SWIFT(4, cap=None).fit(noisy).factors_, TRUTH)
    assert model.calibrated().weights.sum() == pytest.approx(noisy.sum())


@pytest.mark.parametrize("stored", [False, True])
def test_a_cap_is_the_same_as_lowering_the_values(stored, client, tmp_path):
    noisy = given = with_outliers(EVENTS)
    lowered = noisy.with_values(np.minimum(noisy.values, 3))
    if stored:
        sd.write_tensor(noisy, tmp_path / "X.zarr")
        given = sd.read(tmp_path / "X.zarr")
    options = {"rank": 4, "lam": 1, "max_iter": 3, "tol": 0}
    expected = sd.SWIFT(**options).fit(lowered)
    model = sd.SWIFT(cap=3, **options).fit(given, client=client if stored else None)
    assert model.objective_ == pytest.approx(expected.objective_, rel=1e-5)
    np.testing.assert_allclose(model.transform(noisy[:9]), expected.transform(lowered[:9]), atol=0.01)


@pytest.mark.parametrize("stated", [{"lam": 1.0}, {"costs": [None, "uniform", "uniform"]}])
def test_a_stated_problem_is_solved_as_it_is(stated):
    for tensor in (with_outliers(EVENTS), paired_labels()[0]):
        model = sd.SWIFT(4, max_iter=0, **stated).fit(tensor)
        assert (model.cap_, model.smoothing_) == (None, 0)


def test_lam_rises_for_scattered_or_independent_counts_unless_they_are_noisy_or_it_is_given():
    def lam(tensor, **options):
        return sd.SWIFT(4, max_iter=0, **options).fit(tensor).lam_

    measured = SCATTERED.with_values(np.random.default_rng(0).uniform(1, 2, SCATTERED.nnz))
    assert lam(measured) == lam(EVENTS) == (1, 100)
    assert lam(paired_labels()[0]) == lam(with_outliers(SCATTERED)) == (1, 10)
    assert lam(SCATTERED, lam=(1, 10)) == lam(SCATTERED, costs=[None, "auto", "auto"]) == (1, 10)
