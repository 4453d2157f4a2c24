"""Fits the rows of one factor with the others held fixed. Each row moves, and stops, by itself."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from swiftdask.cp.model import FLOOR, CPModel
from swiftdask.cp.observed import denominator
from swiftdask.native.arrays import Floats, frozen
from swiftdask.runners.base import Runner
from swiftdask.solver.loss import Loss
from swiftdask.solver.poisson import PoissonLoss
from swiftdask.tensor.base import Tensor

# Poisson updates cost a small part of a sweep of transport, and lead most of the way.
_POISSON_UPDATES, _FLAT_PART = 3, 0.05
# The slack falls by the count of sweeps alone, so that a row does not depend on its batch. The sums err by
# about its square root, and rows can settle only once that is below their tolerance.
_FIRST_SLACK, _SLACK_RATIO, _LEAST_SLACK = 3e-3, 0.35, 1e-8
_LEAST_TOLERANCE = 1e-4
_MOST_SWEEPS = 300


class Prior(NamedTuple):
    """The (rows, rank) shares towards which rows are drawn, and their (rows, 1) part against the data's."""

    shares: Floats
    parts: Floats


def project(
    loss: Loss, model: CPModel, mode: int, *, sizes: Sequence[int] | None = None, prior: Prior | None = None
) -> Floats:
    """Return the rows of `mode` that minimise `loss`, with the other factors fixed and unweighted.

    Parameters
    ----------
    sizes
        The lengths of the model's own modes, if its factors have further rows that stand for unseen labels.
        Those rows hold none of the model's mass.
    """
    from swiftdask.solver.row_kernels import Search, step_rows

    tensor, rank = loss.tensor, len(model.weights)
    if tensor.nnz == 0:
        return np.zeros((tensor.shape[mode], rank))
    factors = [
        np.empty((0, rank)) if other == mode else np.maximum(factor, FLOOR)
        for other, factor in enumerate(model.factors)
    ]
    rates = _rates(tensor, factors, mode, sizes or tensor.shape)

    def sums_at(loss: Loss, masses: Floats, slack: float) -> Floats:
        masses *= rates
        return loss.row_sums([*factors[:mode], masses, *factors[mode + 1 :]], mode, slack)

    sums, poisson = np.ones((tensor.shape[mode], rank)), PoissonLoss(tensor, loss.runner)
    for _ in range(_POISSON_UPDATES):
        sums = sums_at(poisson, sums, 0)
    scales, tolerances = sums.sum(axis=1), np.full(len(sums), loss.row_tolerance)
    sums += _FLAT_PART / rank * scales[:, None]
    if prior is not None:  # It steadies a row, which then settles closely for next to nothing.
        tolerances = np.maximum(tolerances * (1 - prior.parts[:, 0]) ** 2, _LEAST_TOLERANCE)
    search = Search.starting_at(_shares(blended(sums, prior)))
    for sweep in range(_MOST_SWEEPS):
        if not (moving := search.is_moving).any():
            break
        slack = max(_FIRST_SLACK * _SLACK_RATIO**sweep, _LEAST_SLACK)
        sums = sums_at(loss, search.roots**2 * (scales * moving)[:, None], slack)
        # Scaling a row by c scales its target by c^p, and at the best c they have one mass.
        scales[moving] *= (sums.sum(axis=1)[moving] / scales[moving]) ** (1 / (1 - loss.target_power))
        step_rows(search, frozen(blended(sums, prior)), frozen(tolerances), sweep)
    rows: Floats = search.roots**2 * scales[:, None] * rates
    return rows


def project_poisson(
    model: CPModel, tensor: Tensor, mode: int, runner: Runner, sizes: Sequence[int] | None = None
) -> Floats:
    """Return the rows of `mode` that minimise the Poisson loss, as `project` does."""
    return project(PoissonLoss(tensor, runner), model, mode, sizes=sizes)


def _rates(tensor: Tensor, factors: Sequence[Floats], mode: int, sizes: Sequence[int]) -> Floats:
    """Return the loading that gives a component a mass of one in a slice's observed cells."""
    if tensor.exposure is None:
        return np.ones((1, factors[mode].shape[1]))
    own = [f * (np.arange(len(f)) < size)[:, None] for f, size in zip(factors, sizes, strict=True)]
    observed = denominator(tensor.exposure, own, mode)
    # A component that was next to unobserved would otherwise explain a stray event by an enormous loading.
    observed = np.maximum(observed, 1e-9 * observed.max(axis=1, keepdims=True))
    rates: Floats = 1 / np.where(observed > 0, observed, 1)
    return rates


def _shares(sums: Floats) -> Floats:
    masses = sums.sum(axis=1, keepdims=True)
    shares: Floats = sums / np.where(masses > 0, masses, 1)
    return shares


def blended(sums: Floats, prior: Prior | None) -> Floats:
    """Give the prior's part of each row's mass to the prior's shares, in place."""
    if prior is not None:
        sums += prior.parts * (sums.sum(axis=1, keepdims=True) * prior.shares - sums)
    return sums
