"""The accelerated multiplicative step, for any loss whose sweep gives the sums that `Update` needs.

A plain update moves each entry's logarithm by its *pull*. That is far too timid for SWIFT, where transport
makes the target resemble the current model. This step takes several pulls at once, and adds momentum. It
takes more while successive pulls agree and fewer when they oppose, and it falls back on the plain update
whenever the objective would rise.
"""

import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from swiftdask.cp.model import CPModel, floored, floored_columns, floored_weights
from swiftdask.cp.observed import observed_parts
from swiftdask.native.arrays import Array, Floats
from swiftdask.solver.driver import Iterate
from swiftdask.solver.loss import Loss
from swiftdask.solver.updates import Update
from swiftdask.tensor.exposure import Exposure

MOMENTUM = 0.45
FIRST_STRIDE = 2.0
_MOST_STRIDE = 8.0
_STRIDE_AFTER_A_RISE = 0.7
# The most that acceleration may add to a logarithm. Entries with little weight have wild pulls.
_MOST_EXTRA = 2.0
# A sweep may err by this share of the last gain, within these shares of the objective's scale. Descent would
# allow thirty times as much, but the loss of a worker's warm starts would then change where a fit ends.
_SLACK_SHARE = 0.01
_LEAST_SLACK, _MOST_SLACK = 1e-6, 1e-4


def next_stride(stride: Any, agreement: Any) -> Any:
    """Return how many pulls to take at once, given the cosine between the last two."""
    return np.clip(stride * np.exp(0.5 * agreement), 1, _MOST_STRIDE)


def accelerated(updated: Floats, extra: Array) -> Floats:
    """Return the plain update with `extra`, which is overwritten, added to its logarithms."""
    moved: Floats = updated * np.exp(np.clip(extra, -_MOST_EXTRA, _MOST_EXTRA, out=extra), out=extra)
    return moved


@dataclass(frozen=True)
class MultiplicativeStep:
    """The driver's step for `loss`.

    Its memory holds the stride and the last gain and, for the components' masses and each factor, the plain
    update, its pull, and the last move. The masses are those in observed cells. The data settle them, whereas
    the weights also swing with whatever the factors put in the other cells.
    """

    loss: Loss
    update: Update = field(default_factory=Update)

    def begin(self, model: CPModel) -> Iterate:
        start = self._evaluate(floored(model), _MOST_SLACK)
        start.memory.update(stride=np.array(FIRST_STRIDE), gain=np.array(1.0))
        return start

    def advance(self, current: Iterate) -> Iterate:
        slack = min(max(_SLACK_SHARE * float(current.memory["gain"]), _LEAST_SLACK), _MOST_SLACK)
        stride = float(current.memory["stride"])
        following = self._evaluate(self._leap(current, stride), slack)
        if following.objective <= current.objective:
            for n, (new, old) in enumerate(zip(_parts(following), _parts(current), strict=True)):
                following.memory[f"move{n}"] = _log_ratio(new, old)
            stride = next_stride(stride, _agreement(following, current))
        else:
            del following
            masses, *factors = (current.memory[f"updated{n}"] for n in range(len(_parts(current))))
            following = self._evaluate(self._model(masses, factors), slack)
            if following.objective > current.objective and slack > _LEAST_SLACK:
                # An exact plain update cannot raise the objective, so the sweeps were too rough. Look again.
                del following
                following = self._evaluate(current.model, _LEAST_SLACK)
            stride = max(stride * _STRIDE_AFTER_A_RISE, 1.0)
        gain = abs(current.objective - following.objective) / following.scale
        following.memory.update(stride=np.array(stride), gain=np.array(gain))
        return following

    def final_objective(self, current: Iterate) -> float:
        penalty = self.update.penalty(current.model, self._exposure)
        return self.loss.final_objective(current) + self.loss.mass_price * penalty

    @property
    def _exposure(self) -> Exposure | None:
        return self.loss.tensor.exposure

    def _masses(self, model: CPModel) -> Floats:
        return model.weights * observed_parts(self._exposure, model.factors)

    def _model(self, masses: Floats, factors: list[Floats]) -> CPModel:
        return CPModel(floored_weights(masses / observed_parts(self._exposure, factors)), factors)

    def _evaluate(self, model: CPModel, slack: float) -> Iterate:
        objective, scale, sums, power = self.loss.evaluate(model, slack)
        exposure, masses = self._exposure, self._masses(model)
        updated, penalty = self.update(model, sums, exposure), self.update.penalty(model, exposure)
        # The update is made as if from the model's best overall scale. This is a Newton step towards that,
        # and reaches it if all modes have one ρ.
        rescaling = (sums[-1].sum() / (masses.sum() + penalty)) ** (power / (1 - power))
        memory: dict[str, Array] = {"masses": masses}
        parts = [rescaling * self._masses(updated), *updated.factors]
        for n, (new, old) in enumerate(zip(parts, [masses, *model.factors], strict=True)):
            memory[f"updated{n}"], memory[f"pull{n}"] = new, _log_ratio(new, old)
        return Iterate(model, objective + self.loss.mass_price * penalty, scale, memory)

    def _leap(self, current: Iterate, stride: float) -> CPModel:
        memory = current.memory

        def leap(n: int, pulls: float) -> Floats:
            extra = (pulls - 1) * memory[f"pull{n}"]
            if f"move{n}" in memory:
                extra += MOMENTUM * memory[f"move{n}"]
            return accelerated(memory[f"updated{n}"], extra)

        factors = [
            factor if mode in self.update.fixed_modes else floored_columns(leap(mode + 1, stride))
            for mode, factor in enumerate(current.model.factors)
        ]
        # One pull nearly settles the masses, and does settle their sum, so more would make them swing.
        masses = leap(0, 1)
        return self._model(masses * (memory["updated0"].sum() / masses.sum()), factors)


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
        ours, theirs = new.memory[f"pull{n}"], old.memory[f"pull{n}"]
        pairs = (ours, theirs), (ours, ours), (theirs, theirs)
        products += [np.einsum("ir,ir,ir->r", factor, *pair) @ shares for pair in pairs]
    lengths = math.sqrt(products[1] * products[2])
    return float(products[0] / lengths) if lengths > 0 else 0.0
