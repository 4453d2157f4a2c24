"""The step of the fibre solver: Newton's on the Hessian's diagonal, corrected by the last secant.

At large ρ the dual is nearly piecewise linear, and a local Hessian says little beyond the next kink. Each
entry therefore keeps its own trust radius, which shrinks when it overshoots and grows when it does not.
Full Newton steps cost more than the evaluations that they save, and so does a longer secant memory.
"""

import numpy as np

from swiftdask.native.jit import routine
from swiftdask.native.simd import LANES, if_positive, like, load, magnitude, maximum, minimum, store, total
from swiftdask.transport.state_kernels import Scratch

# Entries that trade mass with each other all move at once, and would overshoot together.
_DAMPING = 0.85
FIRST_RADIUS = 4.0
_LEAST_RADIUS = 2.0
_SHRINKING, _GROWTH = 0.3, 1.5
_NEGLIGIBLE = 1e-30


@routine
def take_step(scratch: Scratch, entries: int, q: float, kappa: float, before: float, after: float) -> float:
    """Move y, given the slopes at both ends of the last step, and return the slope along the new one."""
    _size_steps(scratch, entries, q, kappa)
    curvature = after - before
    slope = _draft_step(scratch, entries, after, 1 / curvature if curvature > _NEGLIGIBLE else 0.0)
    if not slope < 0:  # Clipping has turned the corrected step uphill. The plain one always leads down.
        slope = _draft_step(scratch, entries, 0.0, 0.0)
    for j in range(0, entries, LANES):
        step = load(scratch.draft, j)
        store(scratch.y, j, load(scratch.y, j) + step)
        store(scratch.step, j, step)
        store(scratch.gradient, j, load(scratch.receives, j) - load(scratch.wants, j))
    return slope


@routine
def take_back(scratch: Scratch, entries: int, before: float, after: float) -> float:
    """Shorten a step that went uphill to about its lowest point, and return the slope along what is left."""
    kept = min(max(before / (before - after), 0.1), 0.5)
    for j in range(0, entries, LANES):
        step = load(scratch.step, j)
        overshot = (load(scratch.receives, j) - load(scratch.wants, j)) * step
        shrunk = maximum(magnitude(step) * kept, _LEAST_RADIUS)
        store(scratch.radius, j, if_positive(overshot, shrunk, load(scratch.radius, j)))
        store(scratch.y, j, load(scratch.y, j) + step * (kept - 1))
        store(scratch.step, j, step * kept)
    return before * kept


@routine
def _size_steps(scratch: Scratch, entries: int, q: float, kappa: float) -> None:
    """Set each entry's `radius` and `gain`."""
    for j in range(0, entries, LANES):
        receives, shortfall = load(scratch.receives, j), magnitude(load(scratch.shortfall, j))
        gradient, last = receives - load(scratch.wants, j), load(scratch.step, j)
        shrunk = maximum(magnitude(last) * _SHRINKING, _LEAST_RADIUS)
        radius = if_positive(
            gradient * last, shrunk, maximum(load(scratch.radius, j), magnitude(last) * _GROWTH)
        )
        # Sinkhorn's own step never overshoots, however long it is.
        radius = maximum(radius, shortfall * (1 / (1 + kappa)))
        # How fast the shortfall falls as y rises: slowly for an entry that has its cells to itself.
        ownership = minimum(load(scratch.squares, j) / (receives + _NEGLIGIBLE), 1.0)
        response = (1.0 - ownership) * (1 - q) + (q + kappa)
        store(scratch.radius, j, radius)
        store(
            scratch.gain,
            j,
            minimum(shortfall / response, radius) * _DAMPING / (magnitude(gradient) + _NEGLIGIBLE),
        )


@routine
def _draft_step(scratch: Scratch, entries: int, slope: float, inverse_curvature: float) -> float:
    """Set `draft` to the BFGS step from `gain` and the last secant, and return the slope along it."""
    forward = -slope * inverse_curvature
    sums = like(scratch.y, 0)
    for j in range(0, entries, LANES):
        gradient = load(scratch.receives, j) - load(scratch.wants, j)
        change = gradient - load(scratch.gradient, j)
        draft = (0.0 - gradient - change * forward) * load(scratch.gain, j)
        store(scratch.draft, j, draft)
        sums += change * draft
    forward -= total(sums) * inverse_curvature
    sums = like(scratch.y, 0)
    for j in range(0, entries, LANES):
        radius = load(scratch.radius, j)
        draft = load(scratch.draft, j) + load(scratch.step, j) * forward
        draft = maximum(minimum(draft, radius), 0.0 - radius)
        store(scratch.draft, j, draft)
        sums += (load(scratch.receives, j) - load(scratch.wants, j)) * draft
    return np.float64(total(sums))
