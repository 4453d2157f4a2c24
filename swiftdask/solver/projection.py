"""Fits the rows of one factor with the others held fixed. Each row converges separately."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from swiftdask.cp.model import FLOOR, CPModel
from swiftdask.native.arrays import Array, Floats, frozen
from swiftdask.runners.base import Runner
from swiftdask.runners.progress import showing_progress
from swiftdask.solver.loss import Loss
from swiftdask.solver.poisson import PoissonLoss
from swiftdask.solver.rate_prior import charged_denominator
from swiftdask.solver.row_kernels import Search, step_rows
from swiftdask.tensor.base import Tensor

# A row starts from this many Poisson updates, which are cheap and end near its optimum. This share of its
# mass is then spread evenly, so that no component starts at zero.
_POISSON_UPDATES, _UNIFORM_SHARE = 12, 0.01
# A sweep's tolerance depends only on the number of sweeps before it, so that a row does not depend on its
# batch. The sums err by about its square root, and a row can converge only once that is below the row's own
# tolerance.
_FIRST_SWEEP_TOLERANCE, _SWEEP_TOLERANCE_RATIO, _MIN_SWEEP_TOLERANCE = 3e-3, 0.35, 1e-8
_MIN_ROW_TOLERANCE = 1e-4
# After this many sweeps, and each time that the count doubles, the unconverged slices are copied to a smaller
# tensor if they are the minority. The copy loses Sinkhorn's warm starts. They are dropped at these counts
# even when no copy is made, so that a row does not depend on its batch.
_FIRST_SWEEPS, _MAX_SWEEPS = 16, 384


class Prior(NamedTuple):
    """The (rows, rank) `shares` that rows are shrunk towards, and the (rows, 1) `weights` that those get."""

    shares: Floats
    weights: Floats


def project(
    loss: Loss,
    model: CPModel,
    mode: int,
    *,
    sizes: Sequence[int] | None = None,
    prior: Prior | None = None,
    rate_prior: float = 0.0,
) -> Floats:
    """Return the rows of `mode` that minimise `loss`, with the other factors fixed and unweighted.

    Parameters
    ----------
    sizes
        The lengths of the model's own modes, if its factors have further rows that stand for unseen labels.
        Those rows hold none of the model's mass.
    prior
        The shares towards which the rows are smoothed.
    rate_prior
        The strength of the prior on unobserved cells.
    """
    tensor, rank = loss.tensor, len(model.weights)
    if tensor.nnz == 0:
        return np.zeros((tensor.shape[mode], rank))
    factors = [
        np.empty((0, rank)) if other == mode else np.maximum(factor, FLOOR)
        for other, factor in enumerate(model.factors)
    ]
    rates = _rates(tensor, factors, mode, sizes or tensor.shape, rate_prior)
    row_rates = np.broadcast_to(rates, (tensor.shape[mode], rank))
    slices = _Slices(loss, factors, mode, row_rates, prior)
    with showing_progress(f"Fitting {tensor.shape[mode]:,} rows"):
        return slices.solve(*slices.start()) * rates


@dataclass(frozen=True)
class _Slices:
    """The slices whose rows are sought. A row is held as masses, which `rates` turn into loadings."""

    loss: Loss
    factors: list[Floats]
    mode: int
    rates: Floats
    prior: Prior | None

    def start(self) -> tuple[Search, Floats]:
        """Return the search at the shares of a few Poisson updates, and each row's mass."""
        poisson = replace(self, loss=PoissonLoss(self.loss.tensor, self.loss.runner))
        sums = np.ones(self.rates.shape)
        for _ in range(_POISSON_UPDATES):
            sums = poisson._sums_at(sums, 0)
        masses = sums.sum(axis=1)
        sums += _UNIFORM_SHARE / self.rates.shape[1] * masses[:, None]
        return Search.starting_at(_shares(blended(sums, self.prior))), masses

    def solve(self, search: Search, masses: Floats, done: int = 0) -> Floats:
        """Continue a search that has had `done` sweeps, and return the converged rows."""
        # A prior adds curvature, so the rows that it dominates reach a tighter tolerance in no more sweeps.
        data_weights = np.ones(len(masses)) if self.prior is None else 1 - self.prior.weights[:, 0]
        row_tolerances = frozen(np.maximum(self.loss.row_tolerance * data_weights**2, _MIN_ROW_TOLERANCE))
        moving, last = search.is_moving, max(2 * done, _FIRST_SWEEPS)
        while done < last and moving.any():
            tolerance = max(_FIRST_SWEEP_TOLERANCE * _SWEEP_TOLERANCE_RATIO**done, _MIN_SWEEP_TOLERANCE)
            sums = self._sums_at(search.roots**2 * (masses * moving)[:, None], tolerance)
            # Scaling a row by c scales its target by c^p. At the best c, the two have the same mass.
            ratios = sums.sum(axis=1)[moving] / masses[moving]
            masses[moving] *= ratios ** (1 / (1 - self.loss.target_power))
            step_rows(search, frozen(blended(sums, self.prior)), row_tolerances, done)
            done += 1
        if done < _MAX_SWEEPS and 2 * moving.sum() > len(moving):
            return replace(self, loss=self.loss.on(self.loss.tensor)).solve(search, masses, done)
        rows = search.roots**2 * masses[:, None]
        if done < _MAX_SWEEPS and moving.any():
            left = np.flatnonzero(moving)
            rows[left] = self._only(left).solve(Search(*(part[left] for part in search)), masses[left], done)
        return rows

    def _only(self, chosen: Array) -> "_Slices":
        tensor = self.loss.tensor.subset(self.mode, chosen, pd.RangeIndex(len(chosen)))
        prior = self.prior and Prior(self.prior.shares[chosen], self.prior.weights[chosen])
        return replace(self, loss=self.loss.on(tensor), rates=self.rates[chosen], prior=prior)

    def _sums_at(self, rows: Floats, tolerance: float) -> Floats:
        rows *= self.rates
        factors = [rows if mode == self.mode else factor for mode, factor in enumerate(self.factors)]
        return self.loss.row_sums(factors, self.mode, tolerance)


def project_poisson(
    model: CPModel, tensor: Tensor, mode: int, runner: Runner, sizes: Sequence[int] | None = None
) -> Floats:
    """Return the rows of `mode` that minimise the Poisson loss, as `project` does."""
    return project(PoissonLoss(tensor, runner), model, mode, sizes=sizes)


def _rates(
    tensor: Tensor, factors: Sequence[Floats], mode: int, sizes: Sequence[int], rate_prior: float
) -> Floats:
    """Return each slice's loading per unit of each component's mass, where mass is weighted by exposure."""
    if tensor.exposure is None:
        return np.ones((1, factors[mode].shape[1]))
    own = [f * (np.arange(len(f)) < size)[:, None] for f, size in zip(factors, sizes, strict=True)]
    observed = charged_denominator(tensor.exposure, rate_prior, own, mode)
    # Without the prior, a component that the slice did not observe at all would have no finite rate.
    observed = np.maximum(observed, 1e-9 * observed.max(axis=1, keepdims=True))
    return 1 / np.where(observed > 0, observed, 1)


def _shares(sums: Floats) -> Floats:
    masses = sums.sum(axis=1, keepdims=True)
    return sums / np.where(masses > 0, masses, 1)


def blended(sums: Floats, prior: Prior | None) -> Floats:
    """Mix each row's shares with the prior's, in place, and keep the row's mass."""
    if prior is not None:
        sums += prior.weights * (sums.sum(axis=1, keepdims=True) * prior.shares - sums)
    return sums
