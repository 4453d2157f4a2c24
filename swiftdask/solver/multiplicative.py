"""The accelerated multiplicative step, for any `Loss`.

A plain multiplicative update adds a *log-step* to the logarithm of each entry. For SWIFT that step is far too
short, because transport makes the target resemble the current model. So this step extrapolates: it multiplies
the log-step by a step size, and adds momentum. The step size grows while successive log-steps point the same
way and shrinks when they oppose. Whenever the objective would rise, the plain update is taken instead.

All work on a factor goes through `map_rows` and `sum_rows`, so the samples' rows may stay on the workers. An
iteration is then three rounds: the extrapolated columns' sums, the sweep, and the angle between log-steps.
"""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Self, TypeAlias

import numpy as np

from swiftdask.cp.model import CPModel, floored, floored_columns, floored_weights
from swiftdask.cp.observed import observed_parts
from swiftdask.native.arrays import Array, Floats
from swiftdask.runners.partitioned import map_rows, sum_rows
from swiftdask.solver.driver import Iterate, Memory, drive
from swiftdask.solver.loss import Loss
from swiftdask.solver.updates import MultiplicativeUpdate
from swiftdask.tensor.exposure import Exposure

_MOMENTUM = 0.45
_FIRST_STEP_SIZE, _MAX_STEP_SIZE = 2.0, 8.0
_SHRINKAGE_AFTER_A_RISE = 0.7
# The most that extrapolation may add to a logarithm. The log-steps of entries with little mass are erratic.
_MAX_EXTRAPOLATION = 2.0
# A sweep's tolerance is this share of the last iteration's gain, within these bounds. Thirty times as much
# would still give descent, but the loss of a worker's warm starts would then change where a fit ends.
_TOLERANCE_PER_GAIN = 0.01
_MIN_TOLERANCE, _MAX_TOLERANCE = 1e-6, 1e-4
# The stopping rule of a rough fit, whose result only serves as a start.
_ROUGH_MAX_ITER, _ROUGH_TOL = 20, 1e-4


class Direction(NamedTuple):
    """Where one array of parameters is heading. The array is a factor, or the components' masses.

    Attributes
    ----------
    updated
        The array after a plain update.
    log_step
        The change that the plain update makes to the logarithms of the entries' shares.
    last_move
        The change that the last iteration made to them, or None if momentum starts afresh.
    """

    updated: Floats
    log_step: Array
    last_move: Array | None = None

    def extrapolated(self, step_size: float, momentum: float) -> Floats:
        """Return the array after `step_size` log-steps, and `momentum` times the last move."""
        last_move = 0.0 if self.last_move is None else self.last_move
        return map_rows(_extrapolated, self.updated, self.log_step, last_move, step_size, momentum)


@dataclass(frozen=True)
class MultiplicativeMemory(Memory):
    """What the multiplicative step carries from one iteration to the next.

    Attributes
    ----------
    masses
        Each component's mass in observed cells. The step moves these rather than the weights, which also
        swing with whatever the factors put in unobserved cells.
    directions
        That of the masses, and then that of each factor.
    step_size
        How many log-steps the next iteration tries.
    gain
        What the last iteration gained, as a share of the objective's scale. It is infinite at a start.
    """

    masses: Floats
    directions: list[Direction]
    step_size: float = _FIRST_STEP_SIZE
    gain: float = math.inf

    def with_samples(self, convert: Callable[[Any], Any]) -> Self:
        masses, samples, *others = self.directions
        converted = Direction._make(None if rows is None else convert(rows) for rows in samples)
        return replace(self, directions=[masses, converted, *others])

    def to_arrays(self) -> dict[str, Array]:
        arrays = {"masses": self.masses, "stride": np.array(self.step_size), "gain": np.array(self.gain)}
        for n, (updated, log_step, last_move) in enumerate(self.directions):
            arrays |= {f"updated{n}": updated, f"pull{n}": log_step}
            arrays |= {} if last_move is None else {f"move{n}": last_move}
        return arrays

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, Array], ndim: int) -> Self:
        directions = [
            Direction(arrays[f"updated{n}"], arrays[f"pull{n}"], arrays.get(f"move{n}"))
            for n in range(ndim + 1)
        ]
        return cls(arrays["masses"], directions, float(arrays["stride"]), float(arrays["gain"]))


_Iterate: TypeAlias = Iterate[MultiplicativeMemory]


@dataclass(frozen=True)
class MultiplicativeStep:
    """The driver's step for `loss`.

    Attributes
    ----------
    loss, update
        What is minimised, and the plain update under the user's constraints.
    guide
        A far cheaper loss with a similar optimum. The first iteration is a rough fit under it, which is kept
        if it lowers `loss`.
    """

    loss: Loss
    update: MultiplicativeUpdate = field(default_factory=MultiplicativeUpdate)
    guide: Loss | None = None

    memory_type = MultiplicativeMemory

    def begin(self, model: CPModel) -> _Iterate:
        return self._evaluate(floored(model), _MAX_TOLERANCE)

    def rough_fit(self, model: CPModel) -> CPModel:
        """Return `model` after enough iterations to come near an optimum."""
        return drive(self, model, max_iter=_ROUGH_MAX_ITER, tol=_ROUGH_TOL).iterate.model

    def advance(self, current: _Iterate) -> _Iterate:
        step_size, last_gain = current.memory.step_size, current.memory.gain
        if math.isinf(last_gain) and (guided := self._guided(current)):
            return guided
        tolerance = min(max(_TOLERANCE_PER_GAIN * last_gain, _MIN_TOLERANCE), _MAX_TOLERANCE)
        following = self._evaluate(self._extrapolated_model(current, step_size, _MOMENTUM), tolerance)
        if following.objective <= current.objective:
            following = _with_moves(following, current)
            step_size *= math.exp(0.5 * _log_step_cosine(following, current))
        else:
            del following  # On a long mode, each iterate takes much memory.
            following = self._evaluate(self._extrapolated_model(current, 1, 0), tolerance)
            if following.objective > current.objective and tolerance > _MIN_TOLERANCE:
                # An exact plain update cannot raise the objective, so the sweeps were too inexact. The
                # iteration stays where it was, and evaluates that model closely.
                del following
                following = self._evaluate(current.model, _MIN_TOLERANCE)
            step_size *= _SHRINKAGE_AFTER_A_RISE
        gain = abs(current.objective - following.objective) / following.scale
        return _remembering(following, step_size=min(max(step_size, 1.0), _MAX_STEP_SIZE), gain=gain)

    def final_objective(self, current: _Iterate) -> float:
        penalty = self.update.penalty(current.model, self._exposure)
        return self.loss.final_objective(current) + self.loss.mass_price * penalty

    @property
    def _exposure(self) -> Exposure | None:
        return self.loss.tensor.exposure

    def _guided(self, start: _Iterate) -> _Iterate | None:
        """Return the iterate that a rough fit under the guide leads to, if it is better than `start`."""
        if self.guide is None:
            return None
        weights, factors = MultiplicativeStep(self.guide, self.update).rough_fit(start.model)
        # The two losses prefer different total masses, so the models are compared at the start's.
        rescaling = start.memory.masses.sum() / (weights @ observed_parts(self._exposure, factors))
        guided = self.begin(CPModel(rescaling * weights, factors))
        gain = (start.objective - guided.objective) / guided.scale
        return _remembering(guided, gain=gain) if gain > 0 else None

    def _evaluate(self, model: CPModel, tolerance: float) -> _Iterate:
        objective, scale, sums, masses, power = self.loss.evaluate(model, tolerance)
        updated, updated_masses = self.update(model, sums, self._exposure)
        penalty = self.update.penalty(model, self._exposure)
        # The update is made as if the model had its best total mass. This is a Newton step towards that
        # mass, and reaches it if all modes have one ρ.
        rescaling = (sums[-1].sum() / (masses.sum() + penalty)) ** (power / (1 - power))
        pairs = zip([rescaling * updated_masses, *updated.factors], [masses, *model.factors], strict=True)
        memory = MultiplicativeMemory(
            masses, [Direction(new, map_rows(_log_ratio, new, old)) for new, old in pairs]
        )
        return Iterate(model, objective + self.loss.mass_price * penalty, scale, memory)

    def _extrapolated_model(self, current: _Iterate, step_size: float, momentum: float) -> CPModel:
        of_masses, *of_factors = current.memory.directions
        factors = list(current.model.factors)
        for mode, direction in enumerate(of_factors):
            if mode not in self.update.fixed_modes:
                factors[mode] = floored_columns(direction.extrapolated(step_size, momentum))
        # One log-step nearly settles the masses, and does settle their sum, so more would make them swing.
        masses = of_masses.extrapolated(1, momentum)
        masses *= of_masses.updated.sum() / masses.sum()
        return CPModel(floored_weights(masses / observed_parts(self._exposure, factors)), factors)


def _remembering(iterate: _Iterate, **changes: Any) -> _Iterate:
    return replace(iterate, memory=replace(iterate.memory, **changes))


def _with_moves(new: _Iterate, old: _Iterate) -> _Iterate:
    """Return `new` with the moves that led to it from `old`, which are the next iteration's momentum."""
    after, before = ([iterate.memory.masses, *iterate.model.factors] for iterate in (new, old))
    directions = [
        direction._replace(last_move=map_rows(_log_ratio, now, then))
        for direction, now, then in zip(new.memory.directions, after, before, strict=True)
    ]
    return _remembering(new, directions=directions)


def _extrapolated(
    updated: Floats, log_step: Array, last_move: Array | float, step_size: float, momentum: float
) -> Floats:
    extra = (step_size - 1) * log_step
    extra += momentum * last_move
    return updated * np.exp(np.clip(extra, -_MAX_EXTRAPOLATION, _MAX_EXTRAPOLATION, out=extra), out=extra)


def _log_ratio(new: Floats, old: Floats) -> Array:
    """Return the change in the logarithm of each entry's share of its column."""
    ratio = new / old
    if ratio.ndim == 1:  # A factor's columns sum to one, but the masses do not.
        ratio *= old.sum() / new.sum()
    # Single precision halves the memory, and these values only steer the extrapolation.
    return np.log(ratio, dtype=np.float32, casting="same_kind")


def _log_step_cosine(new: _Iterate, old: _Iterate) -> float:
    """Return the cosine between two iterates' log-steps of the factors, with entries weighted by mass."""
    products, shares = np.zeros(3), new.memory.masses / new.memory.masses.sum()
    by_mode = zip(new.model.factors, new.memory.directions[1:], old.memory.directions[1:], strict=True)
    for factor, now, then in by_mode:
        products += sum_rows(_inner_products, factor, now.log_step, then.log_step) @ shares
    lengths = math.sqrt(products[1] * products[2])
    return float(products[0] / lengths) if lengths > 0 else 0.0


def _inner_products(weights: Floats, left: Array, right: Array) -> Floats:
    pairs = (left, right), (left, left), (right, right)
    return np.array([np.einsum("ir,ir,ir->r", weights, *pair) for pair in pairs])
