"""The one loop that every estimator runs: stopping, history, and the hook for progress and checkpoints."""

import math
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Generic, Protocol, Self, TypeAlias, TypeVar

import numpy as np

from swiftdask.cp.model import CPModel
from swiftdask.native.arrays import Array

# An accelerated step gains little just after it has dropped its momentum, so convergence takes this many
# small gains in a row.
PATIENCE = 3


@dataclass(frozen=True)
class Memory:
    """The state that a step carries between iterations, beside the model. This base class holds none.

    A checkpoint holds what `to_arrays` gives, so those names are part of the stored format and the fields'
    names are not.
    """

    def with_samples(self, convert: Callable[[Any], Any]) -> Self:
        """Return this memory with `convert` applied to the samples' rows, if workers may hold those."""
        return self

    def to_arrays(self) -> dict[str, Array]:
        """Return the memory as a checkpoint stores it."""
        return {}

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, Array], ndim: int) -> Self:
        """Return the memory that a checkpoint stored for a tensor of `ndim` modes."""
        return cls()


Memory_co = TypeVar("Memory_co", bound=Memory, covariant=True)


@dataclass(frozen=True)
class Iterate(Generic[Memory_co]):
    """A point on the way to a fit.

    Attributes
    ----------
    model, objective
        The model, and the objective at that model.
    scale
        The amount against which a change in the objective is measured.
    memory
        All else that the step needs in order to go on.
    error
        The most by which the objective may be too high, if that is known.
    """

    model: CPModel
    objective: float
    scale: float
    memory: Memory_co
    error: float = math.inf


class Step(Protocol):
    """One method's iteration. It may use any number of a runner's rounds."""

    @property
    def memory_type(self) -> type[Memory]:
        """The class of its iterates' memory."""

    def begin(self, model: CPModel) -> Iterate[Any]:
        """Evaluate the start. A resumed fit does not call this."""

    def advance(self, current: Iterate[Any]) -> Iterate[Any]:
        """Take one iteration, leaving `current` as it is."""

    def final_objective(self, current: Iterate[Any]) -> float:
        """Return the objective at `current` to the accuracy that is reported."""


@dataclass(frozen=True)
class Progress:
    """Where a fit stands.

    Attributes
    ----------
    iterate
        The latest iterate.
    objectives, seconds
        Entry k of each is after k iterations.
    start_number, earlier_best
        Which of several starts this is, from zero, and the best result of those before it.
    """

    iterate: Iterate[Any]
    objectives: tuple[float, ...]
    seconds: tuple[float, ...]
    start_number: int = 0
    earlier_best: "Progress | None" = None

    @property
    def iteration(self) -> int:
        """The number of iterations taken."""
        return len(self.objectives) - 1

    def with_samples(self, convert: Callable[[Any], Any]) -> "Progress":
        """Return this progress with `convert` applied to every array that has a row for each sample."""
        weights, (samples, *others) = self.iterate.model
        model = CPModel(weights, [convert(samples), *others])
        memory = self.iterate.memory.with_samples(convert)
        best = self.earlier_best and self.earlier_best.with_samples(convert)
        return replace(self, iterate=replace(self.iterate, model=model, memory=memory), earlier_best=best)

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
    del start  # On a long mode, each copy of the factors takes much memory.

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
