"""The relaxed transport problem of one fibre, solved in its dual.

A fibre's *entries* are its nonzeros, and its *cells* are the model values that they reach. With model values
a, data values b and y = log v, the solver minimises the convex function

    φ(y) = log(Σ Δ) / q + log(Σ t) / κ,    Δ = a (Kv / a)^q,    t = b exp(−κy)

It does not change when y is shifted: the best shift has a closed form, and gives the plan the mass
exp(φ qκ / (q + κ)). Its gradient is the difference between two distributions over the entries: their shares
of the plan, which are *received*, and their shares of t, which are *wanted*. docs/model.md has the
derivation.
"""

import math
from typing import NamedTuple, Protocol

import numpy as np
from numba import boolean

from swiftdask.native.arrays import Array, Floats, aligned_zeros
from swiftdask.native.elementary import exp, log
from swiftdask.native.jit import routine
from swiftdask.native.simd import (
    LANES,
    first,
    if_positive,
    largest,
    like,
    load,
    magnitude,
    maximum,
    minimum,
    padded,
    reciprocal,
    smallest,
    store,
    total,
)

_MOST_EVALUATIONS = 5000
# All entries step at once on the Hessian's diagonal, so those that share cells would overshoot undamped.
_DAMPING = 0.85
_FIRST_RADIUS, _LEAST_RADIUS = 4.0, 2.0
_SHRINKING, _GROWTH = 0.3, 1.5
_NEGLIGIBLE = 1e-30
# Absorbed columns hold values down to exp(−5.3 bias) of their largest, and smaller ones underflow. Until y
# has drifted by this many times the bias, what underflowed stays below rounding.
_MOST_DRIFT = 4.5


class PlanArrays(NamedTuple):
    """The scalings of a plan T = u K v, and the arrays that receive its sums over each entry's cells."""

    v: Array
    u: Array
    inverse: Array  # 1 / Kv
    sums: Array  # Σ T
    squares: Array  # Σ T K v / Kv, from which the solver estimates the curvature.


class GibbsKernel(Protocol):
    """The part of K = exp(−ρC) between one fibre's cells and its entries. The solver knows no more of a cost.

    Each structure of cost implements it as a `NamedTuple` of arrays, `with_routines`.
    """

    def apply(self, entries: int, cells: int, v: Array, out: Array) -> None:
        """Set ``out = K @ v``, with positive numbers in its padding."""

    def sum_plan(self, entries: int, cells: int, with_squares: bool, arrays: PlanArrays) -> None:
        """Set the arrays' `sums`, and if asked their `squares`."""

    def absorb(self, entries: int, cells: int, y: Array, bias: float, levels: Array) -> None:
        """Replace K by exp(log K + y), with each cell's largest value scaled to exp(bias).

        That stays in range where K and v = exp(y) do not. `levels` receives the logarithms of those largest
        values. The solver calls this only if the problem `is_log`.
        """


class Problem(NamedTuple):
    """The constants that the fibres of a mode share.

    Attributes
    ----------
    is_log
        Whether K spans too wide a range for floats, so that its table holds −ρC and y must be absorbed.
    bias
        K is scaled to at most exp(bias), and v to at most exp(2 bias). They then use positive exponents as
        well as negative ones, which triples the range of ρC that needs no logarithms.
    log_scale
        The logarithm of K / exp(bias − ρC).
    q, kappa
        The relaxation's powers.
    max_divergence
        The divergence between the shares received and wanted at which a fibre counts as solved.
    """

    is_log: bool
    bias: float
    log_scale: float
    q: float
    kappa: float
    max_divergence: float


class Scratch(NamedTuple):
    """Working arrays for one fibre, in the table's precision and padded to whole vectors."""

    # One value for each cell:
    u: Array  # Δ / Kv, times the largest v.
    inverse: Array  # 1 / Kv
    levels: Array  # The logarithm of what the absorbed K was divided by.
    # One value for each entry. The shares are as in this module's docstring.
    y: Array
    v: Array
    absorbed: Array  # The y that K has absorbed.
    received: Array  # Its share of the plan.
    wanted: Array  # Its share of t.
    log_residual: Array  # log(wanted / received)
    dominance: Array  # Σ Δ P² / Σ Δ P over its cells, where P is its share of a cell's Δ.
    gradient: Array  # At the start of the last step.
    step: Array
    radius: Array  # How far its y can be trusted to move in one step.
    inverse_curvature: Array  # The inverse of its diagonal entry in the Hessian, damped.
    trial: Array  # The proposed step. It also receives the plan's `squares`.
    b: Floats  # In float64, as an error in Σt counts λ₂ / λ₁ times.


def new_scratch(entries: int, cells: int, precision: type) -> Scratch:
    """Allocate working arrays for fibres with up to so many entries and cells."""
    room = padded(entries) + LANES
    by_cell, by_entry = aligned_zeros((3, padded(cells)), precision), aligned_zeros((12, room), precision)
    return Scratch._make([*by_cell, *by_entry, np.zeros(room)])


class Dual(NamedTuple):
    """φ in parts, as ``log(plan) / q + log(wanted) / κ + offset``. Most fibres never need the logarithms."""

    plan: float
    wanted: float
    offset: float


class Cells(NamedTuple):
    """A fibre's model values, in the form Δ = weights (Kv / divisors)^q.

    Both are a, unless a cell merges many indices. It then has the weight Σ a^(1 − q), and the divisor one.
    `ratios` receives Δ / weights, up to a constant.
    """

    length: int
    weights: Array
    divisors: Array
    ratios: Array


@routine
def solve(
    problem: Problem, scratch: Scratch, gibbs: GibbsKernel, entries: int, cells: Cells
) -> tuple[Dual, float, int]:
    """Solve the fibre whose `b` and `y` are in `scratch`, and leave a better y there.

    Returns the dual, the divergence that remains, and the number of evaluations. The dual's `plan` is the sum
    of the cells' weights times their ratios.
    """
    q, kappa, v = problem.q, problem.kappa, scratch.v
    largest_v = np.float64(largest(exp(like(v, 2 * problem.bias))))  # It is rounded as v is.
    for j in range(0, entries, LANES):
        store(scratch.absorbed, j, 0)
        store(scratch.radius, j, _FIRST_RADIUS)
        store(scratch.step, j, 0)
        store(scratch.gradient, j, 0)

    dual = lowest = Dual(1.0, 1.0, np.inf)
    level = divergence = slope = 0.0
    evaluations, is_unsolved, needs_curvature = 0, True, boolean(True)
    while is_unsolved:
        evaluations += 1
        top, drift, bottom = _extremes(scratch.y, scratch.absorbed, entries)
        if problem.is_log and (evaluations == 1 or drift > _MOST_DRIFT * problem.bias):
            top, level = 0.0, _absorb(problem, scratch, gibbs, entries, cells)
        wanted = _set_scalings(scratch, entries, kappa, top, bottom, 2 * problem.bias)
        gibbs.apply(entries, cells.length, v, scratch.inverse)
        plan = _set_marginal(q, scratch, cells, largest_v)
        dual = Dual(plan, wanted, level + problem.log_scale + top - bottom)
        if entries == 1 or not plan > 0:
            break
        arrays = PlanArrays(v, scratch.u, scratch.inverse, scratch.received, scratch.trial)
        gibbs.sum_plan(entries, cells.length, needs_curvature, arrays)
        before = divergence
        divergence, end_slope = _compare_shares(scratch, entries, plan * largest_v, wanted, needs_curvature)
        # While steps succeed, the last curvature will do, and an evaluation without it is much cheaper.
        needs_curvature = evaluations > 1 and divergence > before / 4
        is_unsolved = divergence > problem.max_divergence and evaluations < _MOST_EVALUATIONS
        # By convexity, a step that still slopes down has gained, whatever rounding says of the values.
        if is_unsolved and end_slope > 0 and _rise(lowest, dual, q, kappa) > 0:
            slope = _backtrack(scratch, entries, slope, end_slope)
        else:
            # A step after the last evaluation costs little, and gives the next sweep a better start.
            lowest, slope = dual, _take_step(scratch, entries, q, kappa, slope, end_slope)
    return dual, divergence, evaluations


@routine
def _rise(old: Dual, new: Dual, q: float, kappa: float) -> float:
    logs = math.log(new.plan / old.plan) / q + math.log(new.wanted / old.wanted) / kappa
    return logs + new.offset - old.offset


@routine
def _extremes(y: Array, absorbed: Array, entries: int) -> tuple[float, float, float]:
    """Return the largest of y − absorbed, the range of that, and the least of y."""
    highest, lowest, bottom = like(y, -np.inf), like(y, np.inf), like(y, np.inf)
    for j in range(0, entries, LANES):
        moved = load(y, j) - load(absorbed, j)
        highest = maximum(highest, first(entries - j, moved, -np.inf))
        lowest = minimum(lowest, first(entries - j, moved, np.inf))
        bottom = minimum(bottom, first(entries - j, load(y, j), np.inf))
    top = np.float64(largest(highest))
    return top, top - smallest(lowest), np.float64(smallest(bottom))


@routine
def _absorb(problem: Problem, scratch: Scratch, gibbs: GibbsKernel, entries: int, cells: Cells) -> float:
    """Absorb y into K. Subtract from `levels` their highest at a cell with mass, and return that value."""
    for j in range(0, entries, LANES):
        store(scratch.absorbed, j, load(scratch.y, j))
    levels = scratch.levels
    gibbs.absorb(entries, cells.length, scratch.y, problem.bias, levels)
    highest = like(levels, -np.inf)
    for i in range(0, cells.length, LANES):
        highest = maximum(highest, if_positive(load(cells.weights, i), load(levels, i), -np.inf))
    top = np.float64(largest(highest))
    for i in range(0, cells.length, LANES):
        store(levels, i, load(levels, i) - top)
    return top


@routine
def _set_scalings(
    scratch: Scratch, entries: int, kappa: float, top: float, bottom: float, log_largest: float
) -> float:
    """Set `v`, at most exp(`log_largest`). Set `wanted` to t at y − `bottom`, and return its sum."""
    if entries == 1:  # This is the commonest fibre, and its y is zero.
        store(scratch.v, 0, first(1, exp(like(scratch.v, log_largest)), 0))
        return np.float64(scratch.b[0])
    sums = like(scratch.b, 0)
    for j in range(0, entries, LANES):
        y = load(scratch.y, j)
        store(scratch.v, j, first(entries - j, exp(y - load(scratch.absorbed, j) - top + log_largest), 0))
        t = load(scratch.b, j) * exp(like(scratch.b, bottom - y) * kappa)
        store(scratch.wanted, j, t)
        sums += t
    return np.float64(total(sums))


@routine
def _set_marginal(q: float, scratch: Scratch, cells: Cells, largest_v: float) -> float:
    """Turn the Kv in `inverse` into its reciprocal, set the cells' `ratios` and `u`, and return ΣΔ."""
    length, weights, divisors, ratios = cells
    # There are two short loops, because the processor pipelines them better than one long one.
    for i in range(0, length, LANES):
        inverse = reciprocal(load(scratch.inverse, i))
        store(scratch.inverse, i, inverse)
        store(ratios, i, (load(scratch.levels, i) - log(inverse * largest_v * load(divisors, i))) * q)
    sums = like(weights, 0)
    for i in range(0, length, LANES):
        ratio = if_positive(load(weights, i), exp(load(ratios, i)), 0)
        delta = ratio * load(weights, i)
        store(ratios, i, ratio)
        store(scratch.u, i, load(scratch.inverse, i) * largest_v * delta)
        sums += delta
    return np.float64(total(sums))


@routine
def _compare_shares(
    scratch: Scratch, entries: int, all_received: float, all_wanted: float, has_squares: bool
) -> tuple[float, float]:
    """Normalise `received` and `wanted`. Return their symmetric KL divergence, and the last step's slope."""
    divergence = slope = like(scratch.y, 0)
    for j in range(0, entries, LANES):
        mass = first(entries - j, load(scratch.received, j), 0)
        if has_squares:
            store(scratch.dominance, j, if_positive(mass, minimum(load(scratch.trial, j) / mass, 1.0), 0))
        received, wanted = mass * (1 / all_received), load(scratch.wanted, j) * (1 / all_wanted)
        log_residual = log(wanted) - log(received)
        store(scratch.received, j, received)
        store(scratch.wanted, j, wanted)
        store(scratch.log_residual, j, log_residual)
        divergence += (wanted - received) * log_residual
        slope += (received - wanted) * load(scratch.step, j)
    return np.float64(total(divergence)), np.float64(total(slope))


@routine
def _take_step(scratch: Scratch, entries: int, q: float, kappa: float, before: float, after: float) -> float:
    """Move y, given the slopes at both ends of the last step, and return the slope along the new one.

    The step is Newton's on the Hessian's diagonal, corrected by the last secant. At large ρ the dual is
    nearly piecewise linear, and a local Hessian says little beyond the next kink. Each entry therefore keeps
    its own trust radius, which shrinks when it overshoots and grows when it does not. Full Newton steps cost
    more than the evaluations that they save, and so does a longer secant memory.
    """
    _size_steps(scratch, entries, q, kappa)
    curvature = after - before
    slope = _propose_step(scratch, entries, after, 1 / curvature if curvature > _NEGLIGIBLE else 0.0)
    if not slope < 0:  # Clipping has turned the corrected step uphill. The plain one always leads down.
        slope = _propose_step(scratch, entries, 0.0, 0.0)
    for j in range(0, entries, LANES):
        step = load(scratch.trial, j)
        store(scratch.y, j, load(scratch.y, j) + step)
        store(scratch.step, j, step)
        store(scratch.gradient, j, load(scratch.received, j) - load(scratch.wanted, j))
    return slope


@routine
def _backtrack(scratch: Scratch, entries: int, before: float, after: float) -> float:
    """Shorten a step that went uphill to about its lowest point, and return the slope along what is left."""
    kept = min(max(before / (before - after), 0.1), 0.5)
    for j in range(0, entries, LANES):
        step = load(scratch.step, j)
        overshot = (load(scratch.received, j) - load(scratch.wanted, j)) * step
        shrunk = maximum(magnitude(step) * kept, _LEAST_RADIUS)
        store(scratch.radius, j, if_positive(overshot, shrunk, load(scratch.radius, j)))
        store(scratch.y, j, load(scratch.y, j) + step * (kept - 1))
        store(scratch.step, j, step * kept)
    return before * kept


@routine
def _size_steps(scratch: Scratch, entries: int, q: float, kappa: float) -> None:
    """Set each entry's `radius` and `inverse_curvature`."""
    for j in range(0, entries, LANES):
        residual, last = magnitude(load(scratch.log_residual, j)), load(scratch.step, j)
        gradient = load(scratch.received, j) - load(scratch.wanted, j)
        shrunk = maximum(magnitude(last) * _SHRINKING, _LEAST_RADIUS)
        grown = maximum(load(scratch.radius, j), magnitude(last) * _GROWTH)
        radius = if_positive(gradient * last, shrunk, grown)
        # Sinkhorn's own step never overshoots, however long it is.
        radius = maximum(radius, residual * (1 / (1 + kappa)))
        # This is how fast the residual falls as y rises: slowly for an entry that has its cells to itself.
        response = (1.0 - load(scratch.dominance, j)) * (1 - q) + (q + kappa)
        length = minimum(residual / response, radius) * _DAMPING
        store(scratch.radius, j, radius)
        store(scratch.inverse_curvature, j, length / (magnitude(gradient) + _NEGLIGIBLE))


@routine
def _propose_step(scratch: Scratch, entries: int, slope: float, secant_weight: float) -> float:
    """Set `trial` to the BFGS step from the diagonal and the last secant, and return the slope along it.

    `secant_weight` is the inverse of the curvature along the last step, or zero to leave the secant out.
    """
    forward = -slope * secant_weight
    sums = like(scratch.y, 0)
    for j in range(0, entries, LANES):
        gradient = load(scratch.received, j) - load(scratch.wanted, j)
        change = gradient - load(scratch.gradient, j)
        trial = (0.0 - gradient - change * forward) * load(scratch.inverse_curvature, j)
        store(scratch.trial, j, trial)
        sums += change * trial
    forward -= total(sums) * secant_weight
    sums = like(scratch.y, 0)
    for j in range(0, entries, LANES):
        radius = load(scratch.radius, j)
        trial = load(scratch.trial, j) + load(scratch.step, j) * forward
        trial = maximum(minimum(trial, radius), 0.0 - radius)
        store(scratch.trial, j, trial)
        sums += (load(scratch.received, j) - load(scratch.wanted, j)) * trial
    return np.float64(total(sums))
