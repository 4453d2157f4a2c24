"""Several fits from different starts, of which the best is kept."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

from swiftdask.cp.model import CPModel
from swiftdask.runners.progress import Activity, showing_progress
from swiftdask.solver.driver import Memory, Observer, Progress

logger = logging.getLogger(__name__)


def drive_restarts(
    drive_from: Callable[..., Progress],
    starts: Sequence[Callable[[], CPModel]],
    resumed: Sequence[Progress],
    observers: Sequence[Observer],
) -> Progress:
    """Fit from each start in turn, and return the fit with the lowest objective.

    The progress that observers see has the number of its start, and the best fit before it. A checkpoint
    therefore holds both, and a resumed run repeats no start.

    Parameters
    ----------
    drive_from
        `drive`, with its step and its stopping rule given.
    resumed
        Empty, or one `Progress` to resume from. It is a list so that the caller can free that by emptying it.
    """
    first, best = (resumed[0].start_number, resumed[0].earlier_best) if resumed else (0, None)
    for number in range(first, len(starts)):
        with showing_progress("Fitting: the start") as activity:
            progress = drive_from(
                resumed[0] if resumed and number == first else starts[number](),
                observers=[partial(_describe, activity), partial(_observe, observers, number, best)],
            )
        if len(starts) > 1:
            logger.info("Start %d of %d reached %.7g", number + 1, len(starts), progress.iterate.objective)
        # A finished fit is never advanced again, so its step's memory is freed.
        progress = Progress(replace(progress.iterate, memory=Memory()), progress.objectives, progress.seconds)
        best = progress = _lower(best, progress)
    return progress


def best_so_far(progress: Progress) -> Progress:
    """Return observed progress, or an earlier start's result if that is better."""
    return _lower(progress.earlier_best, progress)


def _lower(earlier: Progress | None, later: Progress) -> Progress:
    return later if earlier is None or later.iterate.objective < earlier.iterate.objective else earlier


def _describe(activity: Activity, progress: Progress) -> None:
    objective = progress.objectives[-1]
    activity.description = f"Fitting: objective {objective:.7g} after iteration {progress.iteration}"


def _observe(observers: Sequence[Observer], number: int, best: Progress | None, progress: Progress) -> None:
    for observe in observers:
        observe(replace(progress, start_number=number, earlier_best=best))
