"""What it takes to resume a checkpoint that another release wrote."""

import logging

import numpy as np

from swiftdask.cp.model import CPModel
from swiftdask.native.arrays import Array
from swiftdask.solver.driver import Progress, Step
from swiftdask.solver.restarts import best_so_far

logger = logging.getLogger(__name__)

# Two sweeps at one model differ by at most a tenth of this share of the objective's scale.
_SAME_LOSS = 1e-3


def implied_memory(model: CPModel) -> dict[str, Array]:
    """Return what the multiplicative step's memory may lack in a state of a released format.

    A checkpoint carries its older state along unchanged, so such a state may be in an archive of any format.
    """
    return {
        # Formats 1 and 2 had no exposure, so the masses were the weights.
        "masses": model.weights,
        # Up to format 3, gains were measured against the loss's whole scale.
        "scale_share": np.array(1.0),
    }


def under_present_loss(step: Step, progress: Progress) -> Progress:
    """Return a checkpoint's progress or, if `step` has another loss, a new fit from its best factors.

    The same settings give another loss if they leave choices to the data, and another release made those.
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
