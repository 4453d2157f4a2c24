"""The accelerated multiplicative step, for any `Loss`.

A plain multiplicative update adds a *log-step* to the logarithm of each entry. For SWIFT that step is far too
short, because transport makes the target resemble the current model. So this step extrapolates: it multiplies
the log-step by a step size, and adds momentum. The step size grows while successive log-steps point the same
way and shrinks when they oppose. Whenever the objective would rise, the plain update is taken instead.

All work on a factor goes through `map_rows` and `sum_rows`, so the samples' rows may stay on the workers. An
iteration is then three rounds: the extrapolated columns' sums, the sweep, and the angle between log-steps.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self, TypeAlias

import numpy as np

from swiftdask.cp.model import CPModel, floored, floored_columns, floored_weights
from swiftdask.cp.observed import observed_parts
from swiftdask.native.arrays import Array, Floats
from swiftdask.runners.partitioned import map_rows, sum_rows
from swiftdask.solver.driver import Iterate, Memory, drive
from swiftdask.solver.loss import Loss
from swiftdask.solver.rate_prior import charged_exposure
from swiftdask.solver.updates import MultiplicativeUpdate

_MOMENTUM = 0.45
_FIRST_STEP_SIZE, _MAX_STEP_SIZE = 2.0, 8.0
_SHRINKAGE_AFTER_A_RISE = 0.7
# The most that extrapolation may add to a logarithm. The log-steps of entries with little mass are erratic.
_MAX_EXTRAPOLATION = 2.0
# A sweep's tolerance is this share of the last iteration's gain, within these bounds. Thirty times as much
# would still give descent, but a fit's result would then change if a worker died and lost its warm starts.
# The lower bound is about the least that single precision allows.
_TOLERANCE_PER_GAIN = 0.01
_MIN_TOLERANCE, _MAX_TOLERANCE = 2e-7, 1e-4
# The stopping rule of a rough fit, whose result only serves as a start.
_ROUGH_MAX_ITER, _ROUGH_TOL = 20, 1e-4
# Rough fits under the guide go on while its log-steps have at least this cosine with the loss's. The cosine
# is about 0.8 while components are still separating, and below 0.25 where the two losses disagree.
_MIN_GUIDE_COSINE, _MAX_ROUGH_FITS = 0.5, 10


class Direction(NamedTuple):
    """The plain update and the momentum of one array of parameters: a factor, or the components' masses.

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
        The masses' direction, and then each factor's.
    scale_share
        The share of the loss's scale against which gains are measured. It is below one on dense data.
    step_size
        How many log-steps the next iteration tries.
    gain
        What the last iteration gained, as a share of the objective's scale. It is infinite at a start.
    """

    masses: Floats
    directions: list[Direction]
    scale_share: float
    step_size: float = _FIRST_STEP_SIZE
    gain: float = math.inf

    def with_samples(self, convert: Callable[[Any], Any]) -> Self:
        masses, samples, *others = self.directions
        converted = Direction._make(None if rows is None else convert(rows) for rows in samples)
        return replace(self, directions=[masses, converted, *others])

    def to_arrays(self) -> dict[str, Array]:
        numbers = {"scale_share": self.scale_share, "stride": self.step_size, "gain": self.gain}
        arrays = {"masses": self.masses} | {name: np.array(number) for name, number in numbers.items()}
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
        numbers = (arrays[name].item() for name in ("scale_share", "stride", "gain"))
        return cls(arrays["masses"], directions, *numbers)


_Iterate: TypeAlias = Iterate[MultiplicativeMemory]


class MultiplicativeStep:
    """The driver's step for `loss`.

    Parameters
    ----------
    loss, update
        What is minimised, and the plain update under the user's constraints.
    guide
        The Poisson loss of the same data, which is far cheaper and has a similar optimum. The first iteration
        descends it, in rough fits that are kept only if they lower `loss`, for as long as the two losses'
        log-steps point the same way. It also sets the memory's `scale_share`.
    is_warm
        Whether the start is a fitted model, which needs no rough fit.
    rate_prior
        The strength of the prior on unobserved cells, which is added to the objective.
    """

    memory_type = MultiplicativeMemory

    def __init__(
        self,
        loss: Loss,
        update: MultiplicativeUpdate | None = None,
        guide: Loss | None = None,
        *,
        is_warm: bool = False,
        rate_prior: float = 0.0,
    ) -> None:
        self._loss, self._is_warm, self._rate_prior = loss, is_warm, rate_prior
        self._update = (update or MultiplicativeUpdate()).in_unit_of(loss.tensor.exposure)
        self._exposure = charged_exposure(loss.tensor.exposure, rate_prior)
        self._guide = None if guide is None else MultiplicativeStep(guide, update, rate_prior=rate_prior)

    def begin(self, model: CPModel) -> _Iterate:
        if self._guide is None or self._is_warm:
            return self._evaluate(floored(model), _MAX_TOLERANCE, scale_share=1.0)
        # The first iteration follows the guide, so it needs only the value of the loss.
        start = self._guide.begin(model)
        objective, scale, *_ = self._loss.measure(start.model, _MAX_TOLERANCE)
        return Iterate(
            start.model, objective + self._penalties(start), scale, start.memory, _MAX_TOLERANCE * scale
        )

    def rough_fit(self, model: CPModel) -> _Iterate:
        """Take enough iterations from `model` to come near an optimum."""
        return drive(self, model, max_iter=_ROUGH_MAX_ITER, tol=_ROUGH_TOL).iterate

    def advance(self, current: _Iterate) -> _Iterate:
        if math.isinf(current.memory.gain) and self._guide is not None:
            current = self._guided(current, self._guide)
            if math.isfinite(current.memory.gain):
                return current
        step_size, share = current.memory.step_size, current.memory.scale_share
        tolerance = _sweep_tolerance(current.memory.gain, share)
        following = self._evaluate(self._extrapolated_model(current, step_size, _MOMENTUM), tolerance, share)
        if following.objective <= current.objective:
            following = _with_moves(following, current)
            step_size *= math.exp(0.5 * _log_step_cosine(following, _log_steps(current)))
        else:
            del following  # On a long mode, each iterate takes much memory.
            following = self._evaluate(self._extrapolated_model(current, 1, 0), tolerance, share)
            if following.objective > current.objective and tolerance > _MIN_TOLERANCE:
                # An exact plain update cannot raise the objective, so the sweeps were too inexact. The
                # iteration stays where it was, and evaluates that model closely.
                del following
                following = self._evaluate(current.model, _MIN_TOLERANCE, share)
            step_size *= _SHRINKAGE_AFTER_A_RISE
        step_size = min(max(step_size, 1.0), _MAX_STEP_SIZE)
        gain = abs(current.objective - following.objective) / following.scale
        return _with_memory(following, step_size=step_size, gain=gain)

    def final_objective(self, current: _Iterate) -> float:
        penalties, scale = self._penalties(current), current.scale / current.memory.scale_share
        unpenalised = replace(current, objective=current.objective - penalties, scale=scale)
        return self._loss.final_objective(unpenalised) + penalties

    def _penalties(self, iterate: _Iterate) -> float:
        model = iterate.model
        observed = model.weights * observed_parts(self._loss.tensor.exposure, model.factors)
        unobserved = (iterate.memory.masses - observed).sum()
        return self._loss.mass_price * float(unobserved + self._update.penalty(model))

    def _guided(self, current: _Iterate, guide: "MultiplicativeStep") -> _Iterate:
        """Take rough fits under the guide while they lower the objective and the log-steps agree."""
        # The two losses prefer different total masses, so a model is rescaled between them.
        mass, data_mass = current.memory.masses.sum(), self._loss.tensor.sum()
        model = _rescaled(current.model, data_mass / mass)
        if self._is_warm:
            return _with_memory(current, scale_share=guide.begin(model).scale / data_mass)
        for _ in range(_MAX_ROUGH_FITS):
            rough = guide.rough_fit(model)
            model, guide_steps, share = rough.model, _log_steps(rough), rough.scale / data_mass
            rescaled = _rescaled(model, mass / rough.memory.masses.sum())
            del rough  # On a long mode, each iterate takes much memory.
            guided = self._evaluate(rescaled, _sweep_tolerance(current.memory.gain, share), share)
            if not guided.objective < current.objective:
                break
            current = _with_memory(guided, gain=(current.objective - guided.objective) / guided.scale)
            if _log_step_cosine(current, guide_steps) < _MIN_GUIDE_COSINE:
                break
        if math.isfinite(current.memory.gain):
            return current
        del guided
        return self._evaluate(current.model, _MAX_TOLERANCE, share)  # The start has the guide's directions.

    def _evaluate(self, model: CPModel, tolerance: float, scale_share: float) -> _Iterate:
        objective, scale, sums, observed, power = self._loss.evaluate(model, tolerance)
        is_charged = self._exposure is not self._loss.tensor.exposure
        masses = model.weights * observed_parts(self._exposure, model.factors) if is_charged else observed
        updated, updated_masses = self._update(model, sums, self._exposure)
        charged = masses.sum() + self._update.penalty(model)
        # Rescale towards the total mass of least loss. This Newton step is exact if all modes have one ρ.
        rescaling = (sums[-1].sum() / charged) ** (power / (1 - power))
        pairs = zip([rescaling * updated_masses, *updated.factors], [masses, *model.factors], strict=True)
        directions = [Direction(new, map_rows(_log_ratio, new, old)) for new, old in pairs]
        penalties = self._loss.mass_price * float(charged - observed.sum())
        memory = MultiplicativeMemory(masses, directions, scale_share)
        return Iterate(model, objective + penalties, scale_share * scale, memory, error=tolerance * scale)

    def _extrapolated_model(self, current: _Iterate, step_size: float, momentum: float) -> CPModel:
        of_masses, *of_factors = current.memory.directions
        factors = list(current.model.factors)
        for mode, direction in enumerate(of_factors):
            if mode not in self._update.fixed_modes:
                factors[mode] = floored_columns(direction.extrapolated(step_size, momentum))
        # One log-step brings the masses near their optimum, and their sum to it, so more would oscillate.
        masses = of_masses.extrapolated(1, momentum)
        masses *= of_masses.updated.sum() / masses.sum()
        return CPModel(floored_weights(masses / observed_parts(self._exposure, factors)), factors)


def _sweep_tolerance(last_gain: float, scale_share: float) -> float:
    return max(scale_share * min(_TOLERANCE_PER_GAIN * last_gain, _MAX_TOLERANCE), _MIN_TOLERANCE)


def _with_memory(iterate: _Iterate, **changes: Any) -> _Iterate:
    return replace(iterate, memory=replace(iterate.memory, **changes))


def _with_moves(new: _Iterate, old: _Iterate) -> _Iterate:
    """Return `new` with the moves that led to it from `old`, which are the next iteration's momentum."""
    after, before = ([iterate.memory.masses, *iterate.model.factors] for iterate in (new, old))
    directions = [
        direction._replace(last_move=map_rows(_log_ratio, now, then))
        for direction, now, then in zip(new.memory.directions, after, before, strict=True)
    ]
    return _with_memory(new, directions=directions)


def _extrapolated(
    updated: Floats, log_step: Array, last_move: Array | float, step_size: float, momentum: float
) -> Floats:
    extra = (step_size - 1) * log_step
    extra += momentum * last_move
    return updated * np.exp(extra.clip(-_MAX_EXTRAPOLATION, _MAX_EXTRAPOLATION, out=extra), out=extra)


def _log_ratio(new: Floats, old: Floats) -> Array:
    """Return the change in the logarithm of each entry's share of its column."""
    ratio = new / old
    if ratio.ndim == 1:  # A factor's columns sum to one, but the masses do not.
        ratio *= old.sum() / new.sum()
    # Single precision halves the memory, and these values only steer the extrapolation.
    return np.log(ratio, dtype=np.float32, casting="same_kind")


def _rescaled(model: CPModel, factor: float) -> CPModel:
    return CPModel(factor * model.weights, model.factors)


def _log_steps(iterate: _Iterate) -> list[Array]:
    return [direction.log_step for direction in iterate.memory.directions[1:]]


def _log_step_cosine(iterate: _Iterate, others: Sequence[Array]) -> float:
    """Return the cosine between the factors' log-steps and some others, with entries weighted by mass."""
    products, shares = np.zeros(3), iterate.memory.masses / iterate.memory.masses.sum()
    for factor, own, other in zip(iterate.model.factors, _log_steps(iterate), others, strict=True):
        products += sum_rows(_inner_products, factor, shares, own, other)
    lengths = math.sqrt(products[1] * products[2])
    return float(products[0] / lengths) if lengths > 0 else 0.0


def _inner_products(factor: Floats, shares: Floats, left: Array, right: Array) -> Floats:
    masses, right = factor * shares, right.astype(np.float64)
    weighted_left = masses * left
    masses *= right
    return np.array([np.vdot(weighted_left, right), np.vdot(weighted_left, left), np.vdot(masses, right)])
