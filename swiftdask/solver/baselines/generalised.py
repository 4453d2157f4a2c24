"""Generalised CP under the gamma or the Bernoulli loss (Hong, Kolda and Duersch, 2020).

With m the model's value, either loss is log(m + offset) at every cell, plus a term at each nonzero. The
nonzeros' part is exact, from a sweep of the blocks. The part over every cell depends on the model alone, and
is estimated from sampled cells. The fit is by Adam, in the logarithms of the factors.
"""

import logging
import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from swiftdask.cp.model import CPModel
from swiftdask.cp.products import CellWork, Products, bind
from swiftdask.native.arrays import Array, Floats
from swiftdask.runners.base import Runner
from swiftdask.solver.baselines.cell_sampling import draw_cells
from swiftdask.solver.driver import Iterate, Memory
from swiftdask.tensor.base import Tensor

logger = logging.getLogger(__name__)

EPSILON = 1e-10
"""Keeps the losses finite where the model is zero. The Tensor Toolbox and GenTen use the same value."""

# One iteration is this many steps. If they do not lower the estimate, they are retaken at half the rate.
_STEPS = 10
_FIRST_RATE, _MIN_RATE = 0.5, 0.005
# Adam's usual decay rates are too slow for these short fits, in which gradients shrink by many powers of ten.
_BETA_1, _BETA_2 = 0.8, 0.95
# The cells drawn for a gradient, and how many times as many are drawn for an estimate of the loss.
_MIN_CELLS, _CELLS_PER_ROW = 2**14, 2
_HISTORY_DRAWS, _FINAL_DRAWS = 4, 32
# The floor is this low because the gamma loss keeps falling until the model's value at an empty cell is ε.
_FLOOR = 1e-30

_MAX_UPDATES = 300
_TOLERANCE = 1e-4
_SLICE_CELLS = 2048
# The model's values at the cells of this many slices stay in the processor's cache.
_ROWS_AT_ONCE = 32
# Keeps a loading that dies away clear of subnormal numbers.
_ROW_FLOOR = 1e-100


class CellLoss(CellWork):
    """A loss, with its terms at the nonzeros as work on a block.

    Attributes
    ----------
    offset
        The constant in the term of every cell.
    safe_power
        The power of a multiplicative update that cannot raise the loss.
    """

    offset: float
    safe_power: float


class Gamma(CellLoss):
    """x / (m + ε) + log(m + ε)."""

    offset, safe_power = EPSILON, 0.5

    def at_nonzeros(self, values: Floats, model: Floats) -> tuple[Floats, Floats]:
        ratios = values / (model + EPSILON)
        return ratios, ratios / (model + EPSILON)


class Bernoulli(CellLoss):
    """log(m + 1) − [x > 0] log(m + ε), where m is the odds that the cell is not zero."""

    offset, safe_power = 1.0, 1.0

    def at_nonzeros(self, values: Floats, model: Floats) -> tuple[Floats, Floats]:
        return -np.log(model + EPSILON), 1 / (model + EPSILON)


LOSSES: dict[str, CellLoss] = {"gamma": Gamma(), "bernoulli": Bernoulli()}


@dataclass(frozen=True)
class AdamMemory(Memory):
    """The gradient's two running moments, the seed of the sampled cells, the learning rate, and the steps."""

    moments: Floats
    seed: int
    rate: float
    steps: int

    def to_arrays(self) -> dict[str, Array]:
        numbers = {"seed": self.seed, "rate": self.rate, "steps": self.steps}
        return {"moments": self.moments} | {name: np.array(number) for name, number in numbers.items()}

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, Array], ndim: int) -> Self:
        return cls(arrays["moments"], int(arrays["seed"]), float(arrays["rate"]), int(arrays["steps"]))


class GeneralisedStep:
    """Stochastic descent on a `CellLoss`. Its objective is an estimate."""

    memory_type = AdamMemory

    def __init__(self, tensor: Tensor, runner: Runner, loss: CellLoss, seed: int | None) -> None:
        self._loss, self._seed = loss, seed
        self._sweep = bind(loss, tensor, runner)
        self._cells = max(_MIN_CELLS, _CELLS_PER_ROW * sum(tensor.shape))
        self._all_cells = math.prod(map(float, tensor.shape))

    def begin(self, model: CPModel) -> Iterate[AdamMemory]:
        start = _positive(model.factors, model.weights)
        seed = np.random.default_rng(self._seed).integers(2**63)
        moments = np.zeros((2, sum(map(len, model.factors)), len(model.weights)))
        return self._iterate(start, AdamMemory(moments, int(seed), _FIRST_RATE, steps=0))

    def advance(self, current: Iterate[AdamMemory]) -> Iterate[AdamMemory]:
        while current.memory.rate >= _MIN_RATE:
            trial = self._iterate(*self._descend(current.model, current.memory))
            if trial.objective < current.objective:
                return trial
            trial.memory.moments[0] = 0
            current = replace(current, memory=replace(trial.memory, rate=trial.memory.rate / 2))
        return current

    def final_objective(self, current: Iterate[AdamMemory]) -> float:
        # Iterates were accepted on the history's sample, which biases its estimate low. So draw a new one.
        rng = np.random.default_rng([current.memory.seed, 0, 1])
        draws = self._cell_terms(current.model, _FINAL_DRAWS, rng)
        error = draws.std(ddof=1) / math.sqrt(len(draws))
        logger.info("The loss is an estimate from sampled cells, with a standard error of %.2g", error)
        return self._exact_terms(current.model) + float(draws.mean())

    def _iterate(self, model: CPModel, memory: AdamMemory) -> Iterate[AdamMemory]:
        # Common random numbers make the difference between two iterates' estimates precise.
        rng = np.random.default_rng(memory.seed)
        estimate = float(self._cell_terms(model, _HISTORY_DRAWS, rng).mean())
        # The scale is capped at one for each cell. The excess only measures how far the model is above ε.
        return Iterate(model, self._exact_terms(model) + estimate, min(estimate, self._all_cells), memory)

    def _exact_terms(self, model: CPModel) -> float:
        at_nonzeros = float(self._sweep(model.weighted_factors(), 0).totals[0])
        return at_nonzeros + self._all_cells * math.log(self._loss.offset)

    def _cell_terms(self, model: CPModel, draws: int, rng: np.random.Generator) -> Floats:
        """Return independent estimates of Σ log(1 + m / offset) over all cells."""
        offset, factors = self._loss.offset, model.weighted_factors()
        samples = (draw_cells(model, offset, self._cells, rng) for _ in range(draws))
        return np.array(
            [cells.values @ np.log1p(Products(cells, factors).model_values() / offset) for cells in samples]
        )

    def _descend(self, model: CPModel, memory: AdamMemory) -> tuple[CPModel, AdamMemory]:
        moments, taken = memory.moments.copy(), memory.steps
        mean, square = moments
        rng = np.random.default_rng([memory.seed, taken + 1])
        cuts = np.cumsum([len(factor) for factor in model.factors[:-1]])
        for step in range(taken + 1, taken + _STEPS + 1):
            descent = self._negative_gradient(model, rng)
            mean += (1 - _BETA_1) * (descent - mean)
            square += (1 - _BETA_2) * (np.square(descent) - square)
            rate = memory.rate * math.sqrt(1 - _BETA_2**step) / (1 - _BETA_1**step)
            growth = np.split(np.exp(rate * mean / np.sqrt(square + np.finfo(np.float64).tiny)), cuts)
            factors = [factor * part for factor, part in zip(model.factors, growth, strict=True)]
            model = _positive(factors, model.weights)
        return model, replace(memory, moments=moments, steps=taken + _STEPS)

    def _negative_gradient(self, model: CPModel, rng: np.random.Generator) -> Floats:
        """Estimate the negated gradient in the logarithms of the factors, with the modes' rows stacked."""
        factors, cells = model.weighted_factors(), draw_cells(model, self._loss.offset, self._cells, rng)
        products = Products(cells, factors)
        of_cells = products.mttkrp(cells.values / (products.model_values() + self._loss.offset))
        of_nonzeros = self._sweep(factors, None).sums
        return np.concatenate(
            [factor * (of_nonzeros[mode] - of_cells[mode]) for mode, factor in enumerate(factors)]
        )


def _positive(factors: list[Floats], weights: Floats) -> CPModel:
    """Return the model with its columns' scales in its weights, and no zero, which could never grow."""
    scaled, shares = CPModel.from_factors(factors, weights)
    return CPModel(np.maximum(scaled, _FLOOR * scaled.max()), [np.maximum(share, _FLOOR) for share in shares])


def project_generalised(model: CPModel, tensor: Tensor, mode: int, runner: Runner, loss: CellLoss) -> Floats:
    """Return the rows of `mode` that minimise an estimate of `loss`, with the other factors fixed.

    `model` is that of a typical slice: its factor along `mode` is one row of ones.
    These losses give a row's scale no closed form, so it is iterated too. Each row converges separately.
    """
    sweep, cells = bind(loss, tensor, runner), _SliceCells(model, loss.offset)
    factors = list(model.factors)
    factors[mode] = rows = np.tile(model.weights, (tensor.shape[mode], 1))
    moving = np.arange(len(rows))
    for _ in range(_MAX_UPDATES):
        current = rows[moving]
        of_nonzeros, of_cells = sweep(factors, mode).sums[mode][moving], cells.gradient(current)
        updated = current * (of_nonzeros / of_cells) ** loss.safe_power
        rows[moving] = np.maximum(updated, _ROW_FLOOR * updated.max(axis=1, keepdims=True))
        imbalance, scale = np.vecdot(current, np.abs(of_nonzeros - of_cells)), np.vecdot(current, of_cells)
        moving = moving[(imbalance > _TOLERANCE * scale) & updated.any(axis=1)]
        if len(moving) == 0:
            break
    return rows


class _SliceCells:
    """One sample of a slice's cells, which depends on the model alone and so serves every slice alike."""

    def __init__(self, model: CPModel, offset: float) -> None:
        cells = draw_cells(model, offset, _SLICE_CELLS, np.random.default_rng(0))
        loadings = [factor[cells.column(m)] for m, factor in enumerate(model.factors)]
        self._components = np.prod(loadings, axis=0)
        self._weights, self._offset = cells.values, offset

    def gradient(self, rows: Floats) -> Floats:
        """Estimate the gradient of Σ log(m + offset) over each row's slice."""
        parts = np.array_split(rows, 1 + len(rows) // _ROWS_AT_ONCE)
        slopes = (self._weights / (part @ self._components.T + self._offset) for part in parts)
        return np.concatenate([slope @ self._components for slope in slopes])
