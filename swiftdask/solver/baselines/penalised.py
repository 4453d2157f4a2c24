"""Nonnegative CP under the squared error plus smooth penalties on the factors."""

from collections.abc import Mapping

import numpy as np

from swiftdask.cp.model import CPModel
from swiftdask.native.arrays import Array, Floats
from swiftdask.runners.base import Runner
from swiftdask.solver.baselines.least_squares import NormalEquations, SquaredError
from swiftdask.solver.baselines.penalties import Penalty
from swiftdask.solver.driver import Iterate
from swiftdask.tensor.base import Tensor

_COLUMN_SWEEPS = 3
_MOST_TRIALS = 30
# A column of zeros would leave its component undetermined in the other modes, and never come back.
_FLOOR = np.finfo(np.float64).eps


class PenalisedStep:
    """Block coordinate descent, which never raises the objective.

    A penalty depends on the scale of its factor's columns, so the iterate's memory holds those scales.

    Parameters
    ----------
    penalties
        By mode. Modes may be left out.
    """

    def __init__(self, tensor: Tensor, runner: Runner, penalties: Mapping[int, Penalty]) -> None:
        self._error, self._penalties = SquaredError(tensor, runner), penalties

    def begin(self, model: CPModel) -> Iterate:
        # A normalised similarity's largest eigenvalue is one, so columns of length one suit it.
        lengths = np.array([np.linalg.norm(factor, axis=0) for factor in model.factors[1:]])
        scales = [
            np.maximum(model.weights, _FLOOR * model.weights.max()) * lengths.prod(axis=0),
            *1 / lengths,
        ]
        factors = [factor * scale for factor, scale in zip(model.factors, scales, strict=True)]
        parameters = {mode: penalty.refit(factors[mode], None) for mode, penalty in self._penalties.items()}
        return self._iterate(factors, parameters, self._error.along(len(factors) - 1, factors))

    def advance(self, current: Iterate) -> Iterate:
        scales, parameters = current.memory["scales"], {}
        factors = [factor * scale for factor, scale in zip(current.model.factors, scales, strict=True)]
        for mode, factor in enumerate(factors):
            equations = self._error.along(mode, factors)
            if penalty := self._penalties.get(mode):
                parameters[mode] = penalty.refit(factor, current.memory[f"parameters{mode}"])
                factors[mode] = _descend_penalised(equations, factor, penalty, parameters[mode])
            else:
                factors[mode] = _descend(equations.definite_gram(), equations.target, factor)
        return self._iterate(factors, parameters, equations)

    def final_objective(self, current: Iterate) -> float:
        return current.objective

    def _iterate(
        self, factors: list[Floats], parameters: dict[int, Floats], last: NormalEquations
    ) -> Iterate:
        objective, explained = last.measure(factors[-1])
        memory: dict[str, Array] = {"scales": np.array([factor.sum(axis=0) for factor in factors])}
        for mode, penalty in self._penalties.items():
            objective += penalty.evaluate(factors[mode], parameters[mode])[0]
            memory[f"parameters{mode}"] = parameters[mode]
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
    """Descend with a quadratic in the penalty's place, made steeper until it bounds the penalty."""
    value, gradient = penalty.evaluate(factor, parameters)
    gram, curvature = equations.definite_gram(), 0.0
    for _ in range(_MOST_TRIALS):
        target = equations.target - gradient / 2 + curvature * factor
        trial = _descend(gram + curvature * np.eye(len(gram)), target, factor)
        move = trial - factor
        excess = penalty.evaluate(trial, parameters)[0] - value - float(np.vdot(gradient, move))
        squared_move = float(np.vdot(move, move))
        if excess <= curvature * squared_move or squared_move == 0:
            return trial
        # A quartic penalty makes a far trial look much steeper than a near one would.
        curvature = min(2 * excess / squared_move, 4 * max(curvature, gram.diagonal().min()))
    return factor
