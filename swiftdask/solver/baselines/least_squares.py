"""CP under the squared error, one mode at a time."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any, NamedTuple, Self, TypeAlias

import numpy as np
import scipy.linalg
import scipy.optimize

from swiftdask.cp.model import CPModel
from swiftdask.cp.products import NonzeroWork, Products, bind
from swiftdask.native.arrays import Array, Floats
from swiftdask.runners.base import Contribution, Rows, Runner
from swiftdask.solver.driver import Iterate, Memory
from swiftdask.tensor.base import Tensor
from swiftdask.tensor.blocks import FibreBlock

# A Gram matrix is singular when two components coincide or the rank is more than the tensor can use.
_RIDGE = 1e-12
# A multiplicative update could never move an entry from zero.
_FLOOR = 1e-20
_TINY = np.finfo(np.float64).tiny


class NormalEquations(NamedTuple):
    """The squared error as a function of one mode's factor A, whose minimum has ``A @ gram == target``.

    Attributes
    ----------
    gram, target
        The Gram matrix of the other factors' Khatri-Rao product, and the MTTKRP.
    squared_norm
        The sum of the tensor's squares.
    """

    gram: Floats
    target: Floats
    squared_norm: float

    def measure(self, factor: Floats) -> tuple[float, float]:
        """Return the squared error, and the sum of the model's squares."""
        explained = float(np.vdot(factor.T @ factor, self.gram))
        return max(self.squared_norm - 2 * float(np.vdot(factor, self.target)) + explained, 0.0), explained

    def definite_gram(self) -> Floats:
        """Return `gram`, made positive definite."""
        return self.gram + np.diag(_RIDGE * self.gram.diagonal() + _TINY)

    def cholesky(self) -> tuple[Floats, Floats]:
        """Return the Cholesky factor of `gram` and its inverse, which is faster than triangular solves."""
        lower = np.asarray(np.linalg.cholesky(self.definite_gram()), np.float64)
        return lower, scipy.linalg.lapack.dtrtri(lower, lower=True)[0]


class _MttkrpWork(NonzeroWork):
    def __call__(
        self, block: FibreBlock, rows: Rows, factors: Sequence[Floats], settings: int, state: Array | None
    ) -> Contribution:
        sums = Products(block, factors).mttkrp(block.values, settings)
        return Contribution(sums, np.array([block.values @ block.values]))


class SquaredError:
    """The squared error of CP models of one tensor."""

    def __init__(self, tensor: Tensor, runner: Runner) -> None:
        self._sweep = bind(_MttkrpWork(), tensor, runner)

    def along(self, mode: int, factors: Sequence[Floats]) -> NormalEquations:
        """Return the equations of one mode, in one round of the runner."""
        gathered = self._sweep(factors, mode)
        gram = reduce(np.multiply, (factor.T @ factor for m, factor in enumerate(factors) if m != mode))
        return NormalEquations(gram, gathered.sums[mode], float(gathered.totals[0]))


FactorUpdate: TypeAlias = Callable[[NormalEquations, Floats], Floats]
"""Given a mode's equations and its factor, returns a factor whose error is no larger."""


def solve(equations: NormalEquations, factor: Floats) -> Floats:
    """Return the factor of least error, of any sign."""
    _, inverse = equations.cholesky()
    return equations.target @ inverse.T @ inverse


def multiply(equations: NormalEquations, factor: Floats) -> Floats:
    """Return the multiplicative update of Lee and Seung."""
    factor = np.maximum(factor, _FLOOR * factor.max())
    return factor * equations.target / np.maximum(factor @ equations.gram, _TINY)


def solve_nonnegative(equations: NormalEquations, factor: Floats) -> Floats:
    """Return the nonnegative factor of least error."""
    lower, inverse = equations.cholesky()
    return np.array([scipy.optimize.nnls(lower.T, side)[0] for side in equations.target @ inverse.T])


class AlternatingStep:
    """Updates each mode in turn, with a round of the runner for each."""

    memory_type = Memory

    def __init__(self, tensor: Tensor, runner: Runner, update: FactorUpdate) -> None:
        self._error, self._update = SquaredError(tensor, runner), update

    def begin(self, model: CPModel) -> Iterate[Any]:
        factors = model.weighted_factors()
        return Iterate(model, *self._error.along(0, factors).measure(factors[0]), self.memory_type())

    def advance(self, current: Iterate[Any]) -> Iterate[Any]:
        return self._update_each(current.model.weighted_factors())

    def final_objective(self, current: Iterate[Any]) -> float:
        return current.objective

    def _update_each(self, factors: list[Floats]) -> Iterate[Any]:
        for mode in range(len(factors)):
            equations = self._error.along(mode, factors)
            factors[mode] = self._update(equations, factors[mode])
        return Iterate(CPModel.from_factors(factors), *equations.measure(factors[-1]), self.memory_type())


@dataclass(frozen=True)
class Momentum(Memory):
    """How many iterations have passed since an extrapolation failed, and the last move of each later mode."""

    run: int = 0
    moves: Sequence[Floats] = ()

    def to_arrays(self) -> dict[str, Array]:
        return {"run": np.array(self.run)} | {f"move{m}": move for m, move in enumerate(self.moves, start=1)}

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, Array], ndim: int) -> Self:
        run = int(arrays.get("run", 0))
        return cls(run, [arrays[f"move{mode}"] for mode in range(1, ndim)] if run else ())


class ExtrapolatedStep(AlternatingStep):
    """Alternating least squares that first repeats part of its last move, which halves the iterations.

    Where that would raise the error, it takes the plain iteration instead and builds up its momentum anew.
    """

    memory_type = Momentum

    def __init__(self, tensor: Tensor, runner: Runner) -> None:
        super().__init__(tensor, runner, solve)

    def advance(self, current: Iterate[Momentum]) -> Iterate[Momentum]:
        # The first mode is solved for first, so where its factor starts makes no difference.
        first, *others = current.model.factors
        run, following = current.memory.run, None
        if run > 1:
            pairs = zip(others, current.memory.moves, strict=True)
            extrapolated = [factor + (run - 1) / run * move for factor, move in pairs]
            following = self._update_each([first, *extrapolated])
        if following is None or following.objective > current.objective:
            following, run = self._update_each([first, *others]), min(run, 1)
        moves = [new - old for new, old in zip(following.model.factors[1:], others, strict=True)]
        return replace(following, memory=Momentum(run + 1, moves))


def project(model: CPModel, tensor: Tensor, mode: int, runner: Runner, solver: FactorUpdate) -> Floats:
    """Return the rows that `solver` finds for `mode`, with the other factors fixed."""
    factors = list(model.factors)
    factors[mode] = np.zeros((tensor.shape[mode], len(model.weights)))
    return solver(SquaredError(tensor, runner).along(mode, factors), factors[mode])
