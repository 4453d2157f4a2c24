"""The parts of a mode against a dense reference that solves each as a tensor of its own."""

import pickle

import numpy as np
import pytest

import swiftdask as sd
from swiftdask.costs.base import DenseCost, NeighbourCost, identity
from swiftdask.costs.parts import PartsCost
from swiftdask.runners.threads import ThreadRunner
from swiftdask.tensor.conversion import as_tensor
from swiftdask.tensor.stacked_exposure import StackedExposure
from swiftdask.transport.contraction import TransportSettings, TransportWork
from swiftdask.transport.relaxation import Relaxation
from tests import reference
from tests.fixtures.exposures import KINDS, random_exposure

LAM, RHOS = (1, 10), (2, 40, 7)
SPANS = {"first": slice(0, 5), "second": slice(5, 9), "third": slice(9, 15)}


def parts_cost(rng):
    costs = DenseCost(rng.random((5, 5))), identity(4), DenseCost(3 * rng.random((6, 6)))
    return PartsCost.of(dict(zip(SPANS, costs, strict=True)), RHOS)


def stacked_exposure(shape, kinds, rng):
    """Return an exposure with a table of another kind in each part, and its weights."""
    shapes = [(shape[0], span.stop - span.start, *shape[2:]) for span in SPANS.values()]
    tables, weights = zip(*map(random_exposure, kinds, shapes, [rng] * 3), strict=True)
    return StackedExposure(tuple(SPANS), tables), np.concatenate(weights, axis=1)


def expected_plans(data, model, mode, matrix, rho):
    """Return Δ along one mode, and the loss."""
    pairs = list(zip(reference.fibres(model, mode), reference.fibres(data, mode), strict=True))
    deltas = [
        reference.optimal_plan(a, b, matrix, rho, LAM).sum(1) if a.any() and b.any() else 0 * a
        for a, b in pairs
    ]
    loss = sum(reference.fibre_loss(a, b, matrix, rho, LAM) for a, b in pairs)
    return np.moveaxis(np.reshape(deltas, np.moveaxis(data, mode, -1).shape), -1, mode), loss


def assert_sweep_gives(work, data, factors, weights, deltas, loss):
    model, (mode,) = reference.reconstruct(factors), work.modes
    with ThreadRunner(1) as runner:
        sweep = runner.sweep(pickle.loads(pickle.dumps(work)), as_tensor(data).blocks(mode))
        found, again = (sweep(factors, TransportSettings(1e-10)) for _ in range(2))
    plans = work.summarise(found.totals)
    assert LAM[0] * (model * weights).sum() + LAM[1] * data.sum() - plans.gain == pytest.approx(
        loss, rel=1e-8
    )
    assert plans.mass == pytest.approx(deltas.sum(), rel=1e-7)
    assert work.summarise(again.totals).evaluations <= 0.7 * plans.evaluations  # The warm starts were kept.
    operands = [part for axis, factor in enumerate(factors) for part in (factor, [axis, data.ndim])]
    for axis in range(data.ndim):
        expected = np.einsum(deltas / model, range(data.ndim), *operands, [axis, data.ndim])
        np.testing.assert_allclose(found.sums[axis], expected, 2e-4, 1e-9)
    return plans


@pytest.mark.parametrize("shape", [(7, 15), (4, 15, 3)])
@pytest.mark.parametrize("exposed", [None, "whole", "by part"])
def test_each_part_has_its_own_cost_and_rho(shape, exposed):
    rng = np.random.default_rng(0)
    data, _, factors = reference.random_problem(shape)
    exposure, weights = None, np.ones(shape)
    if exposed:
        is_whole = exposed == "whole"
        exposure, weights = (
            random_exposure(KINDS[0], shape, rng) if is_whole else stacked_exposure(shape, KINDS[:3], rng)
        )
    data *= weights > 0
    data[0, SPANS["first"]] = 0
    cost, model = parts_cost(rng), reference.reconstruct(factors) * weights
    deltas, losses = zip(
        *(
            expected_plans(data[:, span], model[:, span], 1, part.to_dense(), rho)
            for span, part, rho in zip(SPANS.values(), cost.parts.values(), RHOS, strict=True)
        ),
        strict=True,
    )
    work = TransportWork([None, cost, None][: len(shape)], [Relaxation.of(999, LAM)] * len(shape), exposure)
    plans = assert_sweep_gives(work, data, factors, weights, np.concatenate(deltas, axis=1), sum(losses))

    powers = [LAM[0] / (sum(LAM) + 1 / rho) for rho in RHOS]
    assert work.model_power == pytest.approx(np.mean(powers))
    assert plans.model_power == pytest.approx(np.average(powers, weights=[each.sum() for each in deltas]))


@pytest.mark.parametrize("mode", [0, 1, 2])
def test_a_cost_without_parts_sees_each_parts_exposure(mode):
    rng, shape = np.random.default_rng(1), (4, 15, 3)
    data, matrices, factors = reference.random_problem(shape)
    exposure, weights = stacked_exposure(shape, KINDS[2:], rng)
    data *= weights > 0
    cost = identity(15) if mode == 1 else DenseCost(matrices[mode])
    deltas, loss = expected_plans(data, reference.reconstruct(factors) * weights, mode, cost.to_dense(), 5)
    work = TransportWork(
        [cost if n == mode else None for n in range(3)], [Relaxation.of(5, LAM)] * 3, exposure
    )
    assert_sweep_gives(work, data, factors, weights, deltas, loss)


def test_a_label_sees_the_exposure_of_the_part_that_it_reaches():
    """The index that stands for unknown labels reaches a row in another part than its own."""
    rng, (data, _, factors) = np.random.default_rng(2), reference.random_problem((6, 15))
    exposure, weights = stacked_exposure(data.shape, ["table"] * 3, rng)
    data[:, 1:], data[:, 0] = 0, weights[:, -1] > 0
    cost = NeighbourCost(np.full((15, 1), 14, np.int32), np.zeros((15, 1)))
    deltas, loss = expected_plans(data, reference.reconstruct(factors) * weights, 1, cost.to_dense(), 5)
    assert_sweep_gives(
        TransportWork([None, cost], [Relaxation.of(5, LAM)] * 2, exposure),
        data,
        factors,
        weights,
        deltas,
        loss,
    )


def test_mass_cannot_move_between_parts_with_exposures_of_their_own():
    data, matrices, factors = reference.random_problem((4, 15))
    exposure, _ = stacked_exposure(data.shape, KINDS[:3], np.random.default_rng(0))
    work = TransportWork([None, DenseCost(matrices[1])], [Relaxation.of(5, LAM)] * 2, exposure)
    with ThreadRunner(1) as runner, pytest.raises(ValueError, match="Give each part its own cost"):
        runner.sweep(work, as_tensor(data).blocks(1))(factors, TransportSettings(1e-4))


def stacked(array):
    return sd.stack({name: as_tensor(array[:, span]) for name, span in SPANS.items()})


@pytest.mark.parametrize("lam", [None, LAM])
def test_the_distance_between_stacked_tensors_is_the_sum_over_their_parts(lam):
    rng = np.random.default_rng(0)
    model, data = rng.random((2, 3, 15))
    for span in SPANS.values():
        model[:, span] *= data[:, span].sum(1, keepdims=True) / model[:, span].sum(1, keepdims=True)
    costs = {name: rng.random((span.stop - span.start,) * 2) for name, span in SPANS.items()}
    alone = [
        sd.wasserstein_distance(model[:, span], data[:, span], [None, costs[name]], 4, lam)
        for name, span in SPANS.items()
    ]
    assert sd.wasserstein_distance(stacked(model), stacked(data), costs | {0: None}, 4, lam) == pytest.approx(
        sum(alone)
    )


def test_the_published_iteration_refuses_parts():
    with pytest.raises(ValueError, match="method='newton'"):
        sd.SWIFT(2, method="paper").fit(stacked(reference.random_problem((4, 15))[0]))
