"""Nonnegative CP under the squared error plus smooth penalties on the factors.

The penalties are those of Supervised CP and Similarity-based CP (Kim, El-Kareh, Sun, Yu and Jiang, 2017).
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Protocol, Self

import numpy as np
import scipy.sparse
import scipy.special

from swiftdask.costs.base import Cost
from swiftdask.costs.structure import NeighbourGraph
from swiftdask.cp.model import CPModel
from swiftdask.native.arrays import Array, Floats, Offsets
from swiftdask.runners.base import Runner
from swiftdask.solver.baselines.least_squares import NormalEquations, SquaredError
from swiftdask.solver.driver import Iterate, Memory
from swiftdask.tensor.base import Tensor

_REGRESSION_STEPS = 5

_COLUMN_SWEEPS = 3
_MAX_TRIALS = 30
# A column of zeros would leave its component undetermined in the other modes, and never come back.
_FLOOR = np.finfo(np.float64).eps


class Penalty(Protocol):
    """A smooth function of one factor, and of parameters of its own."""

    def refit(self, factor: Floats, parameters: Floats | None) -> Floats:
        """Return parameters that make the penalty no larger, or with None, those to start from."""

    def evaluate(self, factor: Floats, parameters: Floats) -> tuple[float, Floats]:
        """Return the penalty, and its gradient in the factor."""


@dataclass(frozen=True, eq=False)
class OutcomePenalty:
    """`strength` times the mean loss of a softmax regression of outcomes on a factor's rows.

    Its parameters are the (rank + 1, classes) coefficients, with the intercepts last.

    Attributes
    ----------
    rows, classes
        The rows that have an outcome, and the number of each one's class, from zero.
    """

    rows: Offsets
    classes: Offsets
    strength: float

    def refit(self, factor: Floats, parameters: Floats | None) -> Floats:
        if parameters is None:
            return np.zeros((factor.shape[1] + 1, self.classes.max() + 1))
        design = np.column_stack([factor[self.rows], np.ones(len(self.rows))])
        # A softmax's curvature is at most 1/2, so these steps cannot overshoot, whatever the columns' scales.
        inverse = 2 * np.linalg.pinv(design.T @ design, hermitian=True)
        for _ in range(_REGRESSION_STEPS):
            parameters = parameters - inverse @ (design.T @ self._errors(design @ parameters)[1])
        return parameters

    def evaluate(self, factor: Floats, parameters: Floats) -> tuple[float, Floats]:
        loss, errors = self._errors(factor[self.rows] @ parameters[:-1] + parameters[-1])
        weight, gradient = self.strength / len(self.rows), np.zeros(factor.shape)
        gradient[self.rows] = weight * errors @ parameters[:-1].T
        return weight * loss, gradient

    def _errors(self, scores: Floats) -> tuple[float, Floats]:
        """Return the summed loss, and its gradient in the scores."""
        truth = np.arange(len(scores)), self.classes
        logarithms = scipy.special.log_softmax(scores, axis=1)
        errors = np.exp(logarithms)
        errors[truth] -= 1
        return -float(logarithms[truth].sum()), errors


@dataclass(frozen=True, eq=False)
class SimilarityPenalty:
    """`strength` times ‖S − BBᵀ‖², for a sparse symmetric S and a factor B. It has no parameters."""

    similarity: scipy.sparse.csr_array
    strength: float

    @classmethod
    def from_cost(cls, cost: Cost, strength: float, runner: Runner) -> Self:
        """Keep each index's ⌊log₂ size⌋ + 2 largest similarities 1 − cost; symmetrise, and normalise."""
        kept = min(int(np.log2(cost.size)) + 2, cost.size)
        graph = cost.structure if isinstance(cost.structure, NeighbourGraph) else cost.nearest(kept, runner)
        cheapest = np.argsort(graph.costs, axis=1, kind="stable")[:, :kept]
        values = np.maximum(1 - np.take_along_axis(graph.costs, cheapest, axis=1), 0)
        rows = np.repeat(np.arange(cost.size), cheapest.shape[1])
        columns = np.take_along_axis(graph.neighbours, cheapest, axis=1).ravel()
        directed = scipy.sparse.csr_array((values.ravel(), (rows, columns)), shape=(cost.size, cost.size))
        similarity = directed.maximum(directed.T)
        degrees = similarity.sum(axis=1)
        scaling = scipy.sparse.diags_array(np.where(degrees > 0, degrees, 1) ** -0.5)
        return cls(scaling @ similarity @ scaling, strength)

    def refit(self, factor: Floats, parameters: Floats | None) -> Floats:
        return np.empty(0)

    def evaluate(self, factor: Floats, parameters: Floats) -> tuple[float, Floats]:
        gram, smoothed, entries = factor.T @ factor, self.similarity @ factor, self.similarity.data
        distance = entries @ entries - 2 * np.vdot(factor, smoothed) + np.vdot(gram, gram)
        return self.strength * float(distance), 4 * self.strength * (factor @ gram - smoothed)


@dataclass(frozen=True)
class PenalisedMemory(Memory):
    """The (modes, rank) scales of the columns, on which penalties depend, and each penalty's parameters."""

    scales: Floats
    parameters: Mapping[int, Floats]

    def to_arrays(self) -> dict[str, Array]:
        return {"scales": self.scales} | {f"parameters{mode}": own for mode, own in self.parameters.items()}

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, Array], ndim: int) -> Self:
        names = {mode: f"parameters{mode}" for mode in range(ndim)}
        return cls(arrays["scales"], {mode: arrays[name] for mode, name in names.items() if name in arrays})


class PenalisedStep:
    """Block coordinate descent, which never raises the objective.

    Parameters
    ----------
    penalties
        By mode. Modes may be left out.
    """

    memory_type = PenalisedMemory

    def __init__(self, tensor: Tensor, runner: Runner, penalties: Mapping[int, Penalty]) -> None:
        self._error, self._penalties = SquaredError(tensor, runner), penalties

    def begin(self, model: CPModel) -> Iterate[PenalisedMemory]:
        # A normalised similarity's largest eigenvalue is one, so columns of length one suit it.
        lengths = np.array([np.linalg.norm(factor, axis=0) for factor in model.factors[1:]])
        weights = np.maximum(model.weights, _FLOOR * model.weights.max())
        scales = [weights * lengths.prod(axis=0), *1 / lengths]
        factors = [factor * scale for factor, scale in zip(model.factors, scales, strict=True)]
        parameters = {mode: penalty.refit(factors[mode], None) for mode, penalty in self._penalties.items()}
        return self._iterate(factors, parameters, self._error.along(len(factors) - 1, factors))

    def advance(self, current: Iterate[PenalisedMemory]) -> Iterate[PenalisedMemory]:
        scales, parameters = current.memory.scales, {}
        factors = [factor * scale for factor, scale in zip(current.model.factors, scales, strict=True)]
        for mode, factor in enumerate(factors):
            equations = self._error.along(mode, factors)
            if penalty := self._penalties.get(mode):
                parameters[mode] = penalty.refit(factor, current.memory.parameters[mode])
                factors[mode] = _descend_penalised(equations, factor, penalty, parameters[mode])
            else:
                factors[mode] = _descend(equations.definite_gram(), equations.target, factor)
        return self._iterate(factors, parameters, equations)

    def final_objective(self, current: Iterate[PenalisedMemory]) -> float:
        return current.objective

    def _iterate(
        self, factors: list[Floats], parameters: dict[int, Floats], last: NormalEquations
    ) -> Iterate[PenalisedMemory]:
        objective, explained = last.measure(factors[-1])
        memory = PenalisedMemory(np.array([factor.sum(axis=0) for factor in factors]), parameters)
        for mode, penalty in self._penalties.items():
            objective += penalty.evaluate(factors[mode], parameters[mode])[0]
        return Iterate(CPModel.from_factors(factors), objective, explained, memory)


def _descend(gram: Floats, target: Floats, factor: Floats) -> Floats:
    """Lower ``<A @ gram - 2 target, A>`` from `factor`, by minimising over each positive column in turn."""
    columns, floors = factor.T.copy(), _FLOOR * factor.max()
    for _ in range(_COLUMN_SWEEPS):
        for r, column in enumerate(columns):
            np.maximum(column + (target[:, r] - gram[r] @ columns) / gram[r, r], floors, out=column)
    return columns.T


def _descend_penalised(
    equations: NormalEquations, factor: Floats, penalty: Penalty, parameters: Floats
) -> Floats:
    """Take a proximal gradient step on the penalty, raising the curvature until the quadratic bounds it."""
    value, gradient = penalty.evaluate(factor, parameters)
    gram, curvature = equations.definite_gram(), 0.0
    for _ in range(_MAX_TRIALS):
        target = equations.target - gradient / 2 + curvature * factor
        trial = _descend(gram + curvature * np.eye(len(gram)), target, factor)
        move = trial - factor
        excess = penalty.evaluate(trial, parameters)[0] - value - float(np.vdot(gradient, move))
        squared_move = float(np.vdot(move, move))
        if excess <= curvature * squared_move or squared_move == 0:
            return trial
        # After a long move a quartic penalty overstates the curvature needed, so that grows at most fourfold.
        curvature = min(2 * excess / squared_move, 4 * max(curvature, gram.diagonal().min()))
    return factor
