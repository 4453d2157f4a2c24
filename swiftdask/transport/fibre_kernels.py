"""The relaxed transport problem of one fibre, solved in its dual.

A fibre's *entries* are its nonzeros, and its *cells* are the model values that they reach. With model values
a, data values b and y = log v, the solver minimises the convex function

    φ(y) = log(Σ Δ) / q + log(Σ t) / κ,    Δ = a (Kv / a)^q,    t = b exp(−κy)

It does not change when y is shifted: the best shift has a closed form, and gives the plan the mass
exp(φ qκ / (q + κ)). Its gradient is the difference between two distributions over the entries: the shares
that they `receive` from the plan, and the shares of t that they `want`. docs/model.md has the derivation.
"""

import math
from typing import NamedTuple

import numpy as np
from numba import boolean

from swiftdask.native.arrays import Array, Floats, Indices, Offsets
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
    reciprocal,
    smallest,
    store,
    total,
)
from swiftdask.transport.column_kernels import GROUP, absorb, collect, spread
from swiftdask.transport.forest_kernels import Cover, collect_on_forest, spread_on_forest

_MOST_EVALUATIONS = 5000
# Entries that trade mass with each other all move at once, and would overshoot together.
_DAMPING = 0.85
_FIRST_RADIUS, _LEAST_RADIUS = 4.0, 2.0
_SHRINKING, _GROWTH = 0.3, 1.5
_NEGLIGIBLE = 1e-30


class Problem(NamedTuple):
    """What the fibres of a mode share.

    Attributes
    ----------
    table, stride, is_log
        The columns of exp(lift − ρC), flat and `stride` apart, or those of −ρC if `is_log`.
    lift
        K is scaled to at most exp(lift), and v to at most its *peak*, exp(2 lift). They then use the floats
        above one as well as those below, which triples the range of ρC that needs no logarithms.
    log_scale
        The logarithm of K / exp(lift − ρC).
    q, kappa
        The relaxation's powers.
    tolerance
        The divergence between the shares received and wanted at which a fibre counts as solved.
    """

    table: Array
    stride: int
    is_log: bool
    lift: float
    log_scale: float
    q: float
    kappa: float
    tolerance: float


class Scratch(NamedTuple):
    """Working arrays for one fibre, in the table's precision and padded to whole vectors."""

    # One value for each cell:
    u: Array  # Δ / Kv, times the peak of v.
    inverse: Array  # 1 / Kv
    levels: Array  # The logarithm of what `own_table` was divided by.
    # One value for each entry:
    y: Array
    v: Array
    anchor: Array  # The y that `own_table` has absorbed.
    receives: Array  # Its share of the plan.
    wants: Array  # Its share of t.
    shortfall: Array  # log(wants / receives)
    ownership: Array  # Σ Δ P² / Σ Δ P, where P is its share of each cell.
    gradient: Array  # At the start of the last step.
    step: Array
    radius: Array  # How far its y can be trusted to move in one step.
    gain: Array  # The step for a unit of gradient, were it to move alone.
    draft: Array
    b: Floats  # In float64, as an error in Σt counts λ₂ / λ₁ times.
    # Where each entry's column starts in the problem's table, and in the fibre's own:
    starts: Offsets
    own_starts: Offsets
    own_table: Array


class Value(NamedTuple):
    """φ in parts, as ``log(plan) / q + log(wanted) / κ + rest``. Most fibres never need the logarithms."""

    plan: float
    wanted: float
    rest: float


@routine
def solve(
    problem: Problem,
    scratch: Scratch,
    targets: Indices | None,
    cover: Cover | None,
    entries: int,
    cells: int,
    a: Array,
    ratios: Array,
) -> tuple[Value, float, int]:
    """Solve the fibre whose `b`, `y` and `starts` are in `scratch`, and leave a better y there.

    `ratios` receives Δ / a up to a constant, and the value's `plan` is the sum of ``a * ratios``. Returns
    that value, the divergence that remains, and the number of evaluations. A graph gives its `targets`. A
    forest gives its `cover`, whose cells merge many indices, and their Σ a^(1 − q) in place of a.
    """
    q, kappa, v = problem.q, problem.kappa, scratch.v
    peak = np.float64(largest(exp(like(v, 2 * problem.lift))))  # It is rounded as v is.
    table, starts = problem.table, scratch.starts
    if problem.is_log:
        table, starts = scratch.own_table, scratch.own_starts
    for j in range(entries, entries + GROUP):
        scratch.starts[j] = scratch.starts[0]
    for j in range(0, entries, LANES):
        store(scratch.anchor, j, 0)
        store(scratch.radius, j, _FIRST_RADIUS)
        store(scratch.step, j, 0)
        store(scratch.gradient, j, 0)

    value = lowest = Value(1.0, 1.0, np.inf)
    level = divergence = slope = 0.0
    evaluations, going, is_curving = 0, True, boolean(True)
    while going:
        evaluations += 1
        top, drift, bottom = _extremes(scratch.y, scratch.anchor, entries)
        # The fibre's own table spans 5.3 lifts, and what it cut off must stay below rounding.
        if cover is None and problem.is_log and (evaluations == 1 or drift > 4.5 * problem.lift):
            top, level = 0.0, _anchor(problem, scratch, targets, entries, cells, a)
        wanted = _scalings(scratch, entries, kappa, top, bottom, 2 * problem.lift)
        if cover is None:
            spread(table, starts, targets, entries, cells, v, scratch.inverse)
        else:
            kinds = spread_on_forest(table, problem.stride, cover, entries, cells, v, scratch.inverse)
        plan = _marginal(problem, scratch, cover, cells, peak, a, ratios)
        value = Value(plan, wanted, level + problem.log_scale + top - bottom)
        if entries == 1 or not plan > 0:
            break
        scalings, results = (v, scratch.u, scratch.inverse), (scratch.receives, scratch.draft)
        if cover is None:
            collect(table, starts, targets, entries, cells, is_curving, scalings, results)
        else:
            collect_on_forest(table, kinds, cover, entries, cells, scalings, results)
        before = divergence
        divergence, end_slope = _compare(scratch, entries, plan * peak, wanted, is_curving)
        # While steps succeed, the last curvature will do, and an evaluation without it is much cheaper.
        is_curving = evaluations > 1 and divergence > before / 4
        going = divergence > problem.tolerance and evaluations < _MOST_EVALUATIONS
        # By convexity, a step that still slopes down has gained, whatever rounding says of the values.
        if going and end_slope > 0 and _rise(lowest, value, q, kappa) > 0:
            slope = _take_back(scratch, entries, slope, end_slope)
        else:
            # After the last evaluation, this gives the next sweep a better start for nothing.
            lowest, slope = value, _take_step(scratch, entries, q, kappa, slope, end_slope)
    return value, divergence, evaluations


@routine
def _rise(old: Value, new: Value, q: float, kappa: float) -> float:
    return math.log(new.plan / old.plan) / q + math.log(new.wanted / old.wanted) / kappa + new.rest - old.rest


@routine
def _extremes(y: Array, anchor: Array, entries: int) -> tuple[float, float, float]:
    """Return the largest of y − anchor, the range of that, and the least of y."""
    highest, lowest, bottom = like(y, -np.inf), like(y, np.inf), like(y, np.inf)
    for j in range(0, entries, LANES):
        moved = load(y, j) - load(anchor, j)
        highest = maximum(highest, first(entries - j, moved, -np.inf))
        lowest = minimum(lowest, first(entries - j, moved, np.inf))
        bottom = minimum(bottom, first(entries - j, load(y, j), np.inf))
    top = np.float64(largest(highest))
    return top, top - smallest(lowest), np.float64(smallest(bottom))


@routine
def _anchor(
    problem: Problem, scratch: Scratch, targets: Indices | None, entries: int, cells: int, a: Array
) -> float:
    """Absorb y into the fibre's own table, and return what was taken from every one of the `levels`."""
    for j in range(0, entries, LANES):
        store(scratch.anchor, j, load(scratch.y, j))
    levels, own = scratch.levels, (scratch.own_table, scratch.own_starts)
    absorb(problem.table, scratch.starts, targets, entries, cells, scratch.y, problem.lift, own, levels)
    highest = like(levels, -np.inf)
    for i in range(0, cells, LANES):
        highest = maximum(highest, if_positive(load(a, i), load(levels, i), -np.inf))
    top = np.float64(largest(highest))
    for i in range(0, cells, LANES):
        store(levels, i, load(levels, i) - top)
    return top


@routine
def _scalings(scratch: Scratch, entries: int, kappa: float, top: float, bottom: float, lift: float) -> float:
    """Set `v`, with exp(lift) its largest. Put t in `wants`, with y measured from its least, and sum it."""
    if entries == 1:  # The commonest fibre. Its y is zero.
        store(scratch.v, 0, first(1, exp(like(scratch.v, lift)), 0))
        return np.float64(scratch.b[0])
    sums = like(scratch.b, 0)
    for j in range(0, entries, LANES):
        y = load(scratch.y, j)
        store(scratch.v, j, first(entries - j, exp(y - load(scratch.anchor, j) - top + lift), 0))
        t = load(scratch.b, j) * exp(like(scratch.b, bottom - y) * kappa)
        store(scratch.wants, j, t)
        sums += t
    return np.float64(total(sums))


@routine
def _marginal(
    problem: Problem, scratch: Scratch, cover: Cover | None, cells: int, peak: float, a: Array, ratios: Array
) -> float:
    """Turn the Kv in `inverse` into its reciprocal, `ratios` and `u`, and return ΣΔ."""
    # Two short loops, because the processor overlaps more rounds of each than of one long one.
    for i in range(0, cells, LANES):
        inverse = reciprocal(load(scratch.inverse, i))
        store(scratch.inverse, i, inverse)
        surplus = inverse * peak * load(a, i) if cover is None else inverse * peak
        store(ratios, i, (load(scratch.levels, i) - log(surplus)) * problem.q)
    sums = like(a, 0)
    for i in range(0, cells, LANES):
        ratio = if_positive(load(a, i), exp(load(ratios, i)), 0)
        delta = ratio * load(a, i)
        store(ratios, i, ratio)
        store(scratch.u, i, load(scratch.inverse, i) * peak * delta)
        sums += delta
    return np.float64(total(sums))


@routine
def _compare(
    scratch: Scratch, entries: int, plan: float, wanted: float, is_curving: bool
) -> tuple[float, float]:
    """Make `receives` and `wants` shares. Return their symmetric divergence, and the last step's slope."""
    divergence = slope = like(scratch.y, 0)
    for j in range(0, entries, LANES):
        received = first(entries - j, load(scratch.receives, j), 0)
        if is_curving:
            ownership = if_positive(received, minimum(load(scratch.draft, j) / received, 1.0), 0)
            store(scratch.ownership, j, ownership)
        receives, wants = received * (1 / plan), load(scratch.wants, j) * (1 / wanted)
        shortfall = log(wants) - log(receives)
        store(scratch.receives, j, receives)
        store(scratch.wants, j, wants)
        store(scratch.shortfall, j, shortfall)
        divergence += (wants - receives) * shortfall
        slope += (receives - wants) * load(scratch.step, j)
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
def _take_back(scratch: Scratch, entries: int, before: float, after: float) -> float:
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
        shortfall, last = magnitude(load(scratch.shortfall, j)), load(scratch.step, j)
        gradient = load(scratch.receives, j) - load(scratch.wants, j)
        shrunk = maximum(magnitude(last) * _SHRINKING, _LEAST_RADIUS)
        radius = if_positive(
            gradient * last, shrunk, maximum(load(scratch.radius, j), magnitude(last) * _GROWTH)
        )
        # Sinkhorn's own step never overshoots, however long it is.
        radius = maximum(radius, shortfall * (1 / (1 + kappa)))
        # How fast the shortfall falls as y rises: slowly for an entry that has its cells to itself.
        response = (1.0 - load(scratch.ownership, j)) * (1 - q) + (q + kappa)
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
