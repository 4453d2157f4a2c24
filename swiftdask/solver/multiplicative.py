"""The accelerated multiplicative step, for any loss whose sweep gives the sums that `Update` needs.

A plain update moves each entry's logarithm by its *pull*. That is far too timid for SWIFT, where transport
makes the target resemble the current model. This step takes several pulls at once, and adds momentum. It
takes more while successive pulls agree and fewer when they oppose, and it falls back on the plain update
whenever the objective would rise.

All work on a factor goes through `map_rows` and `sum_rows`, so the samples' rows may stay on the workers. An
iteration is then three rounds: the leap's column sums, the sweep, and the agreement of the pulls.
"""

import math
from dataclasses import dataclass, field

import numpy as np

from swiftdask.cp.model import CPModel, floored, floored_columns, floored_weights
from swiftdask.cp.observed import observed_parts
from swiftdask.native.arrays import Array, Floats
from swiftdask.runners.partitioned import map_rows, sum_rows
from swiftdask.solver.driver import Iterate, drive
from swiftdask.solver.loss import Loss
from swiftdask.solver.updates import Update
from swiftdask.tensor.exposure import Exposure

_MOMENTUM = 0.45
_FIRST_STRIDE = 2.0
_MOST_STRIDE = 8.0
_STRIDE_AFTER_A_RISE = 0.7
# The most that acceleration may add to a logarithm. Entries with little weight have wild pulls.
_MOST_EXTRA = 2.0
# A sweep may err by this share of the last gain, within these shares of the objective's scale. Descent would
# allow thirty times as much, but the loss of a worker's warm starts would then change where a fit ends.
_SLACK_SHARE = 0.01
_LEAST_SLACK, _MOST_SLACK = 1e-6, 1e-4
_DESCENT_ITERATIONS, _DESCENT_TOLERANCE = 20, 1e-4


@dataclass(frozen=True)
class MultiplicativeStep:
    """The driver's step for `loss`.

    Its memory holds the stride and the last gain and, for the components' masses and each factor, the plain
    update, its pull, and the last move. The masses are those in observed cells. The data settle them, whereas
    the weights also swing with whatever the factors put in the other cells.

    A `guide` is a far cheaper loss with a like optimum. The first iteration descends it, and keeps the result
    if that lowers `loss`.
    """

    loss: Loss
    update: Update = field(default_factory=Update)
    guide: Loss | None = None

    def begin(self, model: CPModel) -> Iterate:
        start = self._evaluate(floored(model), _MOST_SLACK)
        start.memory.update(stride=np.array(_FIRST_STRIDE), gain=np.array(np.inf))
        return start

    def descended(self, model: CPModel) -> CPModel:
        """Return `model` after enough iterations to come near an optimum."""
        return drive(self, model, max_iter=_DESCENT_ITERATIONS, tol=_DESCENT_TOLERANCE).iterate.model

    def advance(self, current: Iterate) -> Iterate:
        if np.isinf(current.memory["gain"]) and (guided := self._guided(current)):
            return guided
        slack = min(max(_SLACK_SHARE * float(current.memory["gain"]), _LEAST_SLACK), _MOST_SLACK)
        stride = float(current.memory["stride"])
        following = self._evaluate(self._leap(current, stride, _MOMENTUM), slack)
        if following.objective <= current.objective:
            for n, (new, old) in enumerate(zip(_parts(following), _parts(current), strict=True)):
                following.memory[f"move{n}"] = map_rows(_log_ratio, new, old)
            stride = min(max(stride * math.exp(0.5 * _agreement(following, current)), 1), _MOST_STRIDE)
        else:
            del following
            following = self._evaluate(self._leap(current, 1, 0), slack)
            if following.objective > current.objective and slack > _LEAST_SLACK:
                # An exact plain update cannot raise the objective, so the sweeps were too rough. Look again.
                del following
                following = self._evaluate(current.model, _LEAST_SLACK)
            stride = max(stride * _STRIDE_AFTER_A_RISE, 1.0)
        gain = abs(current.objective - following.objective) / following.scale
        following.memory.update(stride=np.array(stride), gain=np.array(gain))
        return following

    def _guided(self, start: Iterate) -> Iterate | None:
        if self.guide is None:
            return None
        weights, factors = MultiplicativeStep(self.guide, self.update).descended(start.model)
        # The two losses prefer different scales, so the models are compared at the start's.
        scale = start.memory["masses"].sum() / (weights @ observed_parts(self._exposure, factors))
        guided = self.begin(CPModel(scale * weights, factors))
        guided.memory["gain"] = np.array((start.objective - guided.objective) / guided.scale)
        return guided if guided.objective < start.objective else None

    def final_objective(self, current: Iterate) -> float:
        penalty = self.update.penalty(current.model, self._exposure)
        return self.loss.final_objective(current) + self.loss.mass_price * penalty

    @property
    def _exposure(self) -> Exposure | None:
        return self.loss.tensor.exposure

    def _evaluate(self, model: CPModel, slack: float) -> Iterate:
        objective, scale, sums, masses, power = self.loss.evaluate(model, slack)
        updated, updated_masses = self.update(model, sums, self._exposure)
        penalty = self.update.penalty(model, self._exposure)
        # The update is made as if from the model's best overall scale. This is a Newton step towards that,
        # and reaches it if all modes have one ρ.
        rescaling = (sums[-1].sum() / (masses.sum() + penalty)) ** (power / (1 - power))
        memory: dict[str, Array] = {"masses": masses}
        parts = [rescaling * updated_masses, *updated.factors]
        for n, (new, old) in enumerate(zip(parts, [masses, *model.factors], strict=True)):
            memory[f"updated{n}"], memory[f"pull{n}"] = new, map_rows(_log_ratio, new, old)
        return Iterate(model, objective + self.loss.mass_price * penalty, scale, memory)

    def _leap(self, current: Iterate, stride: float, momentum: float) -> CPModel:
        memory = current.memory

        def leap(n: int, pulls: float) -> Floats:
            parts = memory[f"updated{n}"], memory[f"pull{n}"], memory.get(f"move{n}", 0.0)
            moved: Floats = map_rows(_accelerated, *parts, pulls, momentum)
            return moved

        factors = [
            factor if mode in self.update.fixed_modes else floored_columns(leap(mode + 1, stride))
            for mode, factor in enumerate(current.model.factors)
        ]
        # One pull nearly settles the masses, and does settle their sum, so more would make them swing.
        masses = leap(0, 1)
        masses *= memory["updated0"].sum() / masses.sum()
        return CPModel(floored_weights(masses / observed_parts(self._exposure, factors)), factors)


def _accelerated(updated: Floats, pull: Array, move: Array | float, pulls: float, momentum: float) -> Floats:
    """Return the plain update, with the other pulls and a part of the last move added to its logarithms."""
    extra = (pulls - 1) * pull
    extra += momentum * move
    moved: Floats = updated * np.exp(np.clip(extra, -_MOST_EXTRA, _MOST_EXTRA, out=extra), out=extra)
    return moved


def _parts(iterate: Iterate) -> list[Floats]:
    # A checkpoint from before exposures holds no masses, as they were the weights.
    return [iterate.memory.get("masses", iterate.model.weights), *iterate.model.factors]


def _log_ratio(new: Floats, old: Floats) -> Array:
    """Return how each entry's share of its column has changed."""
    ratio = new / old
    if ratio.ndim == 1:
        ratio *= old.sum() / new.sum()
    # Single precision halves the memory, and these only steer the acceleration.
    change: Array = np.log(ratio, dtype=np.float32, casting="same_kind")
    return change


def _agreement(new: Iterate, old: Iterate) -> float:
    """Return the cosine between two iterates' pulls on the factors, with each entry counted by its mass."""
    products = np.zeros(3)
    shares = new.memory["masses"] / new.memory["masses"].sum()
    for n, factor in enumerate(new.model.factors, start=1):
        products += sum_rows(_pull_products, factor, new.memory[f"pull{n}"], old.memory[f"pull{n}"]) @ shares
    lengths = math.sqrt(products[1] * products[2])
    return float(products[0] / lengths) if lengths > 0 else 0.0


def _pull_products(factor: Floats, ours: Array, theirs: Array) -> Floats:
    pairs = (ours, theirs), (ours, ours), (theirs, theirs)
    return np.array([np.einsum("ir,ir,ir->r", factor, *pair) for pair in pairs])
