"""The quasi-Newton step of a projection, for each row by itself.

A row's shares θ move as their roots u = √θ. A share at zero is then an ordinary minimum and not a bound, and
the plain multiplicative update is a step down the gradient. That update's curvature is one at most, but falls
to a hundredth where components resemble each other, so a few secants (L-BFGS) supply the rest.
"""

import math
from typing import NamedTuple

import numpy as np

from swiftdask.native.arrays import Array, Floats
from swiftdask.native.jit import kernel, routine

_SECANTS = 5
_LONGEST_STEP, _FIRST_CURVATURE, _MIN_CURVATURE = 0.5, 0.4, 0.02
# One step leaves at least this share of a root, as a root near zero takes many steps to grow again.
_MIN_SHARE_KEPT, _MIN_ROOT = 0.05, 1e-6
# A share below this takes at least the plain update, as the secants say little about its curvature.
_SMALL_SHARE = 1e-3


class Search(NamedTuple):
    """The state of every row's search.

    Attributes
    ----------
    roots, is_moving
        (rows, rank) roots of the shares, and whether each row has yet to converge.
    steps, changes
        (rows, secants, rank) rings of the last steps, and of the changes in the gradient over them. The
        newest step has yet to be evaluated, and its place in `changes` holds the negated gradient before it.
    curvatures, radii
        Each row's typical curvature, and the longest step that it trusts.
    """

    roots: Floats
    is_moving: Array
    steps: Array
    changes: Array
    curvatures: Floats
    radii: Floats

    @classmethod
    def starting_at(cls, shares: Floats) -> "Search":
        """Return the state before any step."""
        count, rank = shares.shape
        steps, changes = np.zeros((2, count, _SECANTS, rank), np.float32)
        numbers = np.full(count, _FIRST_CURVATURE), np.full(count, _LONGEST_STEP)
        return cls(np.sqrt(shares), shares.sum(axis=1) > 0, steps, changes, *numbers)


@kernel
def step_rows(search: Search, sums: Floats, tolerances: Floats, count: int) -> None:
    """Take step number `count`, from zero, given each component's share of the target at the present rows.

    A row's problem is convex in its shares, so the most that the plain update would raise one of them bounds
    how far its loss is from the least. Once that bound is within its tolerance, a row takes one last step and
    stops.
    """
    rank = sums.shape[1]
    growth, gradient, step, alphas = np.empty(rank), np.empty(rank), np.empty(rank), np.empty(_SECANTS)
    newest = (count - 1) % _SECANTS
    for row in range(len(sums)):
        roots, mass = search.roots[row], 0.0
        for r in range(rank if search.is_moving[row] else 0):
            mass += sums[row, r]
        if not mass > 0:
            search.is_moving[row] = False
            continue
        most = 0.0
        for r in range(rank):
            growth[r] = sums[row, r] / (mass * roots[r] * roots[r])
            gradient[r] = 2 * roots[r] * (1 - growth[r])
            search.changes[row, newest, r] += gradient[r] if count else 0.0
            most = max(most, growth[r])
        if count:
            _adapt(search, row, newest, gradient, growth)
        _direction(search, row, newest, gradient, growth, alphas, step)
        length = _move(roots, step, growth, search.radii[row])
        for r in range(rank):
            search.steps[row, count % _SECANTS, r] = step[r]
            search.changes[row, count % _SECANTS, r] = -gradient[r]
        search.is_moving[row] = max(most - 1, length) > tolerances[row]


@routine
def _dot(left: Array, right: Array) -> float:
    product = 0.0
    for r in range(len(left)):
        product += np.float64(left[r]) * right[r]
    return product


@routine
def _adapt(search: Search, row: int, newest: int, gradient: Floats, growth: Floats) -> None:
    """Update the curvature and the trust radius, and drop the last secant if it has no curvature."""
    step, change = search.steps[row, newest], search.changes[row, newest]
    secant_product, square = _dot(step, change), _dot(step, step)
    # A sweep gives no loss by row, but the mean of the slopes at the step's two ends says whether it rose.
    has_risen = _dot(step, gradient) > secant_product / 2
    radius = math.sqrt(square) / 2 if has_risen else max(search.radii[row], 2 * math.sqrt(square))
    search.radii[row] = min(radius, _LONGEST_STEP)
    if secant_product > 1e-3 * math.sqrt(square * _dot(change, change)):
        for r in range(len(step)):
            secant_product -= 2 * max(1 - growth[r], 0.0) * step[r] * step[r]
        search.curvatures[row] = min(max(secant_product / (4 * square), _MIN_CURVATURE), 1.0)
    else:
        for r in range(len(step)):
            step[r] = 0


@routine
def _direction(
    search: Search, row: int, newest: int, gradient: Floats, growth: Floats, alphas: Floats, step: Floats
) -> None:
    """Set `step` by the two loops of L-BFGS. A share that is shrinking adds its slope to the curvature."""
    steps, changes, rank = search.steps[row], search.changes[row], len(step)
    for r in range(rank):
        step[r] = -gradient[r]
    for age in range(_SECANTS):
        k = (newest - age) % _SECANTS
        alphas[k] = _dot(steps[k], step) / (_dot(steps[k], changes[k]) + 1e-300)
        for r in range(rank):
            step[r] -= alphas[k] * changes[k, r]
    for r in range(rank):
        step[r] /= 4 * search.curvatures[row] + 2 * max(1 - growth[r], 0.0)
    for age in range(1, _SECANTS + 1):
        k = (newest + age) % _SECANTS
        secant_product = _dot(steps[k], changes[k])
        if secant_product > 0:
            correction = alphas[k] - _dot(changes[k], step) / secant_product
            for r in range(rank):
                step[r] += correction * steps[k, r]


@routine
def _move(roots: Floats, step: Floats, growth: Floats, radius: float) -> float:
    """Move `roots` along `step` and back to length one, leave that move in `step`, and return its length."""
    shortening = min(radius / (math.sqrt(_dot(step, step)) + 1e-300), 1.0)
    for r in range(len(roots)):
        is_rising = growth[r] > 1 and roots[r] * roots[r] < _SMALL_SHARE
        least = roots[r] * (math.sqrt(growth[r]) if is_rising else _MIN_SHARE_KEPT)
        step[r] = max(abs(roots[r] + shortening * step[r]), least, _MIN_ROOT)
    length = math.sqrt(_dot(step, step))
    for r in range(len(roots)):
        roots[r], step[r] = step[r] / length, step[r] / length - roots[r]
    return math.sqrt(_dot(step, step))
