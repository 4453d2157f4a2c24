"""Several fits from different starts, of which the best is kept."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from swiftdask.cp.model import CPModel
from swiftdask.native.arrays import Array
from swiftdask.solver.driver import Iterate, Observer, Progress, Step

logger = logging.getLogger(__name__)

# Two sweeps at one model differ by a tenth of this share of the objective's scale, at most.
_SAME_LOSS = 1e-3


def drive_restarts(
    drive_from: Callable[..., Progress],
    starts: Sequence[Callable[[], CPModel]],
    resumed: Sequence[Progress],
    observers: Sequence[Observer],
) -> Progress:
    """Fit from each start in turn, and return the fit with the lowest objective.

    Observers find the number of the start, and the best fit before it, in the iterate's memory. A checkpoint
    therefore holds them, and a resumed run repeats no start.

    Parameters
    ----------
    drive_from
        `drive`, with its step and its stopping rule given.
    resumed
        The observed progress to go on from, if there is any. The caller may empty it to free the memory.
    """
    first, best = _unpacked(resumed[0].iterate.memory if resumed else {})
    for number in range(first, len(starts)):
        carried = {"start": np.array(number)} | ({} if best is None else _packed(best))
        progress = drive_from(
            resumed[0] if resumed and number == first else starts[number](),
            observers=[partial(_observe, observers, carried)],
        )
        if len(starts) > 1:
            logger.info("Start %d of %d reached %.7g", number + 1, len(starts), progress.iterate.objective)
        progress = replace(progress, iterate=replace(progress.iterate, memory={}))
        best = progress = _lower(best, progress)
    return progress


def best_so_far(progress: Progress) -> Progress:
    """Return observed progress, or an earlier start's result if that is better."""
    return _lower(_unpacked(progress.iterate.memory)[1], progress)


def under_present_loss(step: Step, progress: Progress) -> Progress:
    """Return a checkpoint's progress or, if `step` has another loss, a new fit from its best factors.

    The same settings give another loss if they leave choices to the data, and another version made those.
    """
    stored = progress.iterate
    if abs(step.begin(stored.model).objective - stored.objective) <= _SAME_LOSS * stored.scale:
        return progress
    logger.warning(
        "The checkpoint was made under another loss, as the automatic choices have changed since. "
        "Its factors are now the start of a new fit."
    )
    start = step.begin(best_so_far(progress).iterate.model)
    return Progress(start, (start.objective,), progress.seconds[-1:])


def _lower(earlier: Progress | None, later: Progress) -> Progress:
    return later if earlier is None or later.iterate.objective < earlier.iterate.objective else earlier


def _observe(observers: Sequence[Observer], carried: dict[str, Array], progress: Progress) -> None:
    shown = replace(progress, iterate=replace(progress.iterate, memory=progress.iterate.memory | carried))
    for observe in observers:
        observe(shown)


def _packed(best: Progress) -> dict[str, Array]:
    weights, factors = best.iterate.model
    return {
        "best_history": np.array([best.objectives, best.seconds]),
        "best_scale": np.array(best.iterate.scale),
        "best_weights": weights,
    } | {f"best_factor{mode}": factor for mode, factor in enumerate(factors)}


def _unpacked(memory: dict[str, Array]) -> tuple[int, Progress | None]:
    number = int(memory.get("start", 0))
    if number == 0:
        return 0, None
    modes = sum(name.startswith("best_factor") for name in memory)
    model = CPModel(memory["best_weights"], [memory[f"best_factor{mode}"] for mode in range(modes)])
    objectives, seconds = map(tuple, memory["best_history"].tolist())
    return number, Progress(Iterate(model, objectives[-1], float(memory["best_scale"])), objectives, seconds)
