"""The relaxed transport problem of one fibre, solved in its dual.

With model values a, data values b and y = log v, the solver minimises the convex function

    φ(y) = log(Σ Δ) / q + log(Σ t) / κ,    Δ = a (Kv / a)^q,    t = b exp(−κy)

It does not change when y is shifted: the best shift has a closed form, and gives the plan the mass
exp(φ qκ / (q + κ)). Its gradient is the difference between two distributions over the entries: the shares
that they `receive` from the plan, and the shares of t that they `want`. docs/model.md has the derivation.
"""

import math
import os
from typing import NamedTuple

import numpy as np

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
    smallest,
    store,
    total,
)
from swiftdask.transport.product_kernels import GROUP, absorb, collect, spread

_P = lambda n, d: float(os.environ.get(n, d))
_MOST_EVALUATIONS = 1000


class Problem(NamedTuple):
    """What the fibres of a mode share.

    Attributes
    ----------
    table
        The columns of K / exp(log_scale), flat and `stride` apart, or their logarithms if `is_log`.
    span
        How far the logarithms of K or of v may range before their products leave the table's precision.
    tolerance
        The divergence between the shares received and wanted at which a fibre counts as solved. Times λ₂
        and the plan's mass, it bounds the duality gap.
    """

    table: Array
    stride: int
    is_log: bool
    log_scale: float
    span: float
    q: float
    kappa: float
    tolerance: float
    tune: Floats


class Scratch(NamedTuple):
    """Working arrays for one fibre. Those up to `pushed` are over its cells, the rest over its entries."""

    delta: Array
    inverse: Array  # 1 / Kv
    levels: Array
    pushed: Array
    b: Array
    y: Array
    v: Array
    anchor: Array  # The y that `own_table` has absorbed.
    receives: Array
    wants: Array
    squares: Array  # Σ Δ P² for each entry, where P is its share of each cell.
    gradient: Array
    radius: Array  # How far each y may move in one step.
    step: Array
    diagonal: Array
    damped: Array
    residual: Array
    search: Array
    product: Array
    spare: Array
    own_table: Array
    own_starts: Offsets
    starts: Offsets


@routine
def solve(
    problem: Problem,
    scratch: Scratch,
    targets: Indices | None,
    entries: int,
    cells: int,
    a: Array,
    ratios: Array,
) -> tuple[float, float, float, int]:
    """Solve the fibre whose `b`, `y` and `starts` are in `scratch`, and leave a better y there.

    `ratios` receives Δ / a up to a constant. Returns the sum of ``a * ratios``, the logarithm of the plan's
    mass, the divergence that remains, and the number of evaluations.
    """
    q, kappa = problem.q, problem.kappa
    table, starts = problem.table, scratch.starts
    if problem.is_log:
        table, starts = scratch.own_table, scratch.own_starts
    for j in range(entries, entries + GROUP):
        scratch.starts[j] = scratch.starts[0]
    for j in range(0, entries, LANES):
        store(scratch.anchor, j, np.inf if problem.is_log else 0.0)
        store(scratch.radius, j, problem.tune[0])
        store(scratch.step, j, 0)

    tune = problem.tune
    level = plan = value = slope = 0.0
    best = divergence = previous = np.inf
    evaluations = 0
    while True:
        evaluations += 1
        if not problem.is_log or _drift(scratch, entries) > problem.span:
            _lower_to_zero(scratch.y, entries)
            if problem.is_log:
                level = _anchor(problem, scratch, targets, entries, cells)
        log_wanted = _scalings(scratch, entries, kappa)
        spread(table, starts, targets, entries, cells, scratch.v, scratch.inverse)
        plan = _marginal(scratch, cells, q, a, ratios)
        value = math.log(plan) / q + level + problem.log_scale + log_wanted / kappa
        if entries == 1 or not plan > 0:
            divergence = 0.0
            break
        collect(
            table,
            starts,
            targets,
            entries,
            cells,
            scratch.inverse,
            scratch.delta,
            scratch.receives,
            scratch.squares,
        )
        divergence, new_slope = _compare(scratch, entries, plan)
        if divergence <= problem.tolerance or evaluations == _MOST_EVALUATIONS:
            if tune[1] > 0:
                _diagonal_step(scratch, entries, q, kappa, tune[1], tune)
                _move(scratch, entries, 1.0, 1.0)
            break
        # By convexity, a step that still slopes down has gained, whatever rounding says of the values.
        if new_slope > 0 and value > best + tune[6] * (1 / q + 1 / kappa):
            kept = min(max(slope / (slope - new_slope), tune[7]), 0.5)
            _shrink(scratch, entries, kept, tune)
            _move(scratch, entries, kept - 1, kept)
            slope *= kept
            continue
        best = value
        slope = _diagonal_step(scratch, entries, q, kappa, tune[2], tune)
        if evaluations > tune[3]:
            slope = _newton_step(table, starts, targets, scratch, entries, cells, (1 - q) / plan, tune)
        _move(scratch, entries, 1.0, 1.0)
    return plan, value * q * kappa / (q + kappa), divergence, evaluations


@routine
def _drift(scratch: Scratch, entries: int) -> float:
    """Return how far y has moved from the anchor."""
    drift = like(scratch.y, 0)
    for j in range(0, entries, LANES):
        drift = maximum(drift, first(entries - j, magnitude(load(scratch.y, j) - load(scratch.anchor, j)), 0))
    return float(largest(drift))


@routine
def _lower_to_zero(y: Array, entries: int) -> None:
    highest = like(y, -np.inf)
    for j in range(0, entries, LANES):
        highest = maximum(highest, first(entries - j, load(y, j), -np.inf))
    top = largest(highest)
    for j in range(0, entries, LANES):
        store(y, j, first(entries - j, load(y, j) - top, 0))


@routine
def _anchor(problem: Problem, scratch: Scratch, targets: Indices | None, entries: int, cells: int) -> float:
    for j in range(0, entries, LANES):
        store(scratch.anchor, j, load(scratch.y, j))
    own = scratch.own_table, scratch.own_starts
    return absorb(
        problem.table, scratch.starts, targets, entries, cells, scratch.y, own[0], own[1], scratch.levels
    )


@routine
def _scalings(scratch: Scratch, entries: int, kappa: float) -> float:
    """Set `v` and `wants` from y, and return log Σt."""
    lowest = like(scratch.y, np.inf)
    for j in range(0, entries, LANES):
        y = load(scratch.y, j)
        store(scratch.v, j, first(entries - j, exp(y - load(scratch.anchor, j)), 0))
        lowest = minimum(lowest, first(entries - j, y, np.inf))
    bottom = smallest(lowest)
    sums = like(scratch.y, 0)
    for j in range(0, entries, LANES):
        t = load(scratch.b, j) * exp((bottom - load(scratch.y, j)) * kappa)
        store(scratch.wants, j, t)
        sums += t
    wanted = float(total(sums))
    for j in range(0, entries, LANES):
        store(scratch.wants, j, load(scratch.wants, j) * (1 / wanted))
    return math.log(wanted) - kappa * bottom


@routine
def _marginal(scratch: Scratch, cells: int, q: float, a: Array, ratios: Array) -> float:
    """Turn the Kv in `inverse` into `ratios`, `delta` and its reciprocal, and return ΣΔ."""
    # Two short loops, because the processor overlaps more rounds of each than of one long one.
    for i in range(0, cells, LANES):
        kv = load(scratch.inverse, i)
        store(ratios, i, (log(kv / load(a, i)) + load(scratch.levels, i)) * q)
        store(scratch.inverse, i, 1.0 / kv)
    sums = like(a, 0)
    for i in range(0, cells, LANES):
        ratio = exp(load(ratios, i))
        delta = ratio * load(a, i)
        store(ratios, i, ratio)
        store(scratch.delta, i, delta)
        sums += delta
    return float(total(sums))


@routine
def _compare(scratch: Scratch, entries: int, plan: float) -> tuple[float, float]:
    """Finish `receives` and `squares`. Return the symmetric divergence, and the slope along the last step."""
    divergence = slope = like(scratch.y, 0)
    for j in range(0, entries, LANES):
        v, wants = load(scratch.v, j), load(scratch.wants, j)
        receives = first(entries - j, load(scratch.receives, j) * v * (1 / plan), 0)
        store(scratch.receives, j, receives)
        store(scratch.squares, j, first(entries - j, load(scratch.squares, j) * v * v * (1 / plan), 0))
        shortfall = log(wants) - log(receives)
        store(scratch.spare, j, shortfall)
        divergence += (wants - receives) * shortfall
        slope += (receives - wants) * load(scratch.step, j)
    return float(total(divergence)), float(total(slope))


@routine
def _diagonal_step(scratch: Scratch, entries: int, q: float, kappa: float, damping: float, tune) -> float:
    """Set `step` as if each entry moved alone, and return the slope along it."""
    slope = like(scratch.y, 0)
    for j in range(0, entries, LANES):
        receives, wants, squares = load(scratch.receives, j), load(scratch.wants, j), load(scratch.squares, j)
        shortfall, gradient = load(scratch.spare, j), receives - wants
        last, radius = load(scratch.step, j), load(scratch.radius, j)
        overshot = gradient * last
        radius = if_positive(
            overshot, maximum(magnitude(last) * tune[4], tune[9]), maximum(radius, magnitude(last) * tune[5])
        )
        store(scratch.radius, j, radius)
        # How fast the logarithm of what an entry receives, against what it wants, rises with its y.
        response = (1 + kappa) - minimum(squares / receives, 1.0) * (1 - q)
        response = if_positive(receives, response, 1 + kappa)
        reach = maximum(radius, magnitude(shortfall) * (1 / (1 + kappa)))
        step = maximum(minimum(shortfall / response, reach), 0.0 - reach)
        diagonal = receives + wants * kappa
        curvature = maximum(diagonal - squares * (1 - q), (receives * q + wants * kappa))
        damped = maximum(maximum(magnitude(gradient / step), curvature), 1e-30)
        store(scratch.damped, j, damped)
        store(scratch.diagonal, j, diagonal + (damped - curvature))
        store(scratch.gradient, j, gradient)
        store(scratch.step, j, step * damping)
        slope += gradient * step * damping
    return float(total(slope))


@routine
def _newton_step(
    table, starts, targets, scratch: Scratch, entries: int, cells: int, coupling: float, tune
) -> float:
    """Set `step` by preconditioned conjugate gradients on the damped Hessian, and return the slope along it."""
    sums = like(scratch.y, 0)
    for j in range(0, entries, LANES):
        residual = 0.0 - load(scratch.gradient, j)
        search = residual / load(scratch.damped, j)
        store(scratch.residual, j, residual)
        store(scratch.search, j, search)
        store(scratch.step, j, 0)
        sums += residual * search
    size = total(sums)
    enough = size * tune[8]
    slope = 0.0
    for _ in range(min(entries, int(tune[10]))):
        tune[15] += 1
        for j in range(0, entries, LANES):
            store(scratch.spare, j, load(scratch.search, j) * load(scratch.v, j))
        spread(table, starts, targets, entries, cells, scratch.spare, scratch.pushed)
        for i in range(0, cells, LANES):
            store(
                scratch.pushed, i, load(scratch.pushed, i) * load(scratch.inverse, i) * load(scratch.delta, i)
            )
        collect(
            table,
            starts,
            targets,
            entries,
            cells,
            scratch.inverse,
            scratch.pushed,
            scratch.product,
            scratch.spare,
        )
        sums = like(scratch.y, 0)
        for j in range(0, entries, LANES):
            search = load(scratch.search, j)
            coupled = first(entries - j, load(scratch.product, j) * load(scratch.v, j) * coupling, 0)
            product = load(scratch.diagonal, j) * search - coupled
            store(scratch.product, j, product)
            sums += product * search
        curvature = total(sums)
        if not curvature > 0:
            break
        length = size / curvature
        slope -= length * size
        sums = like(scratch.y, 0)
        for j in range(0, entries, LANES):
            store(scratch.step, j, load(scratch.step, j) + load(scratch.search, j) * length)
            residual = load(scratch.residual, j) - load(scratch.product, j) * length
            store(scratch.residual, j, residual)
            sums += residual * (residual / load(scratch.damped, j))
        previous, size = size, total(sums)
        if size <= enough:
            break
        for j in range(0, entries, LANES):
            search = load(scratch.residual, j) / load(scratch.damped, j)
            store(scratch.search, j, search + load(scratch.search, j) * (size / previous))
    return slope


@routine
def _shrink(scratch, entries, kept, tune):
    for j in range(0, entries, LANES):
        last = load(scratch.step, j)
        overshot = (load(scratch.receives, j) - load(scratch.wants, j)) * last
        radius = load(scratch.radius, j)
        store(scratch.radius, j, if_positive(overshot, maximum(magnitude(last) * kept, tune[9]), radius))


@routine
def _move(scratch: Scratch, entries: int, share: float, kept: float) -> None:
    """Add a share of `step` to y, and keep a share of it as the step taken."""
    for j in range(0, entries, LANES):
        step = load(scratch.step, j)
        store(scratch.y, j, load(scratch.y, j) + step * share)
        store(scratch.step, j, step * kept)
