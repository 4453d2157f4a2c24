"""The one loop that every estimator runs: stopping, history, and the hook for progress and checkpoints."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Protocol, TypeAlias

import numpy as np

from swiftdask.cp.model import CPModel
from swiftdask.native.arrays import Array

# An accelerated step gains little just after a restart, so one small gain does not show convergence.
PATIENCE = 3
# What the multiplicative step, and the restarts, remember of each sample.
_BY_SAMPLE = ("updated1", "pull1", "move1", "best_factor0")


@dataclass(frozen=True)
class Iterate:
    """A point on the way to a fit.

    Attributes
    ----------
    model, objective
        The model, and the objective at that model.
    scale
        The amount against which a change in the objective is measured.
    memory
        All else that the step needs in order to go on. A checkpoint holds it.
    """

    model: CPModel
    objective: float
    scale: float
    memory: dict[str, Array] = field(default_factory=dict)


class Step(Protocol):
    """One method's iteration. It may use any number of a runner's rounds."""

    def begin(self, model: CPModel) -> Iterate:
        """Evaluate the start. A resumed fit does not call this."""

    def advance(self, current: Iterate) -> Iterate:
        """Take one iteration, leaving `current` as it is."""

    def final_objective(self, current: Iterate) -> float:
        """Return the objective at `current` to the accuracy that is reported."""


@dataclass(frozen=True)
class Progress:
    """Where a fit stands. Entry k of `objectives` and of `seconds` is after k iterations."""

    iterate: Iterate
    objectives: tuple[float, ...]
    seconds: tuple[float, ...]

    @property
    def iteration(self) -> int:
        """The number of iterations taken."""
        return len(self.objectives) - 1

    def with_samples(self, convert: Callable[[Any], Any]) -> "Progress":
        """Return this progress with `convert` applied to every array that has a row for each sample."""
        (weights, (samples, *others)), memory = self.iterate.model, self.iterate.memory
        converted = {name: convert(memory[name]) for name in _BY_SAMPLE if name in memory}
        model = CPModel(weights, [convert(samples), *others])
        return replace(self, iterate=replace(self.iterate, model=model, memory={**memory, **converted}))

    def has_converged(self, tol: float, patience: int = PATIENCE) -> bool:
        """Say whether the last `patience` iterations each gained under `tol` of the objective's scale."""
        changes = np.abs(np.diff(self.objectives[-patience - 1 :]))
        return len(changes) == patience and bool(changes.max() < tol * self.iterate.scale)


Observer: TypeAlias = Callable[[Progress], None]
"""Called at the start and after every iteration. It stops the fit by raising."""


def drive(
    step: Step,
    start: CPModel | Progress,
    *,
    max_iter: int,
    tol: float,
    patience: int = PATIENCE,
    observers: Sequence[Observer] = (),
) -> Progress:
    """Iterate from a start, or from where an earlier fit stood, until convergence or `max_iter`."""
    began = time.perf_counter()
    if isinstance(start, Progress):
        progress = start
        began -= start.seconds[-1]
    else:
        iterate = step.begin(start)
        progress = Progress(iterate, (iterate.objective,), (time.perf_counter() - began,))
    del start  # A long mode makes each copy of the factors count.

    while True:
        for observe in observers:
            observe(progress)
        if progress.iteration >= max_iter or progress.has_converged(tol, patience):
            break
        iterate = step.advance(progress.iterate)
        elapsed = time.perf_counter() - began
        progress = Progress(iterate, (*progress.objectives, iterate.objective), (*progress.seconds, elapsed))

    objective = step.final_objective(progress.iterate)
    final = replace(progress.iterate, objective=objective)
    return Progress(final, (*progress.objectives[:-1], objective), progress.seconds)
