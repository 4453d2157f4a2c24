"""The relaxed transport problem of one fibre, solved in its dual.

With model values a, data values b and y = log v, the solver minimises the convex function

    φ(y) = log(Σ Δ) / q + log(Σ t) / κ,    Δ = a (Kv / a)^q,    t = b exp(−κy)

It does not change when y is shifted: the best shift has a closed form, and gives the plan the mass
exp(φ qκ / (q + κ)). Its gradient is the difference between two distributions over the entries: the shares
that they `receive` from the plan, and the shares of t that they `want`. docs/model.md has the derivation.
"""

import math
from typing import NamedTuple

import numpy as np

from swiftdask.native.arrays import Array, Indices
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
from swiftdask.transport.column_kernels import GROUP, absorb, collect, spread
from swiftdask.transport.state_kernels import Problem, Scratch
from swiftdask.transport.step_kernels import FIRST_RADIUS, take_back, take_step

_MOST_EVALUATIONS = 5000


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
    entries: int,
    cells: int,
    a: Array,
    ratios: Array,
) -> tuple[Value, float, int]:
    """Solve the fibre whose `b`, `y` and `starts` are in `scratch`, and leave a better y there.

    `ratios` receives Δ / a up to a constant, and the value's `plan` is the sum of ``a * ratios``. Returns
    that value, the divergence that remains, and the number of evaluations.
    """
    q, kappa = problem.q, problem.kappa
    table, starts = problem.table, scratch.starts
    if problem.is_log:
        table, starts = scratch.own_table, scratch.own_starts
    for j in range(entries, entries + GROUP):
        scratch.starts[j] = scratch.starts[0]
    for j in range(0, entries, LANES):
        store(scratch.anchor, j, np.inf if problem.is_log else 0.0)
        store(scratch.radius, j, FIRST_RADIUS)
        store(scratch.step, j, 0)
        store(scratch.gradient, j, 0)

    value = lowest = Value(1.0, 1.0, np.inf)
    level = divergence = slope = 0.0
    evaluations, going = 0, True
    while going:
        evaluations += 1
        if not problem.is_log or _drift(scratch, entries) > problem.span:
            _lower_to_zero(scratch.y, entries)
            if problem.is_log:
                level = _anchor(problem, scratch, targets, entries, cells)
        wanted, bottom = _scalings(scratch, entries, kappa)
        spread(table, starts, targets, entries, cells, scratch.v, scratch.inverse)
        plan = _marginal(scratch, cells, q, a, ratios)
        value = Value(plan, wanted, level + problem.log_scale - bottom)
        if entries == 1 or not plan > 0:
            break
        sums = scratch.receives, scratch.squares
        collect(table, starts, targets, entries, cells, scratch.inverse, scratch.delta, sums[0], sums[1])
        divergence, end_slope = _compare(scratch, entries, plan)
        going = divergence > problem.tolerance and evaluations < _MOST_EVALUATIONS
        # By convexity, a step that still slopes down has gained, whatever rounding says of the values.
        if going and end_slope > 0 and _rise(lowest, value, q, kappa) > 0:
            slope = take_back(scratch, entries, slope, end_slope)
        else:
            # After the last evaluation, this gives the next sweep a better start for nothing.
            lowest, slope = value, take_step(scratch, entries, q, kappa, slope, end_slope)
    return value, divergence, evaluations


@routine
def _rise(old: Value, new: Value, q: float, kappa: float) -> float:
    return math.log(new.plan / old.plan) / q + math.log(new.wanted / old.wanted) / kappa + new.rest - old.rest


@routine
def _drift(scratch: Scratch, entries: int) -> float:
    """Return how far y has moved from the anchor."""
    drift = like(scratch.y, 0)
    for j in range(0, entries, LANES):
        drift = maximum(drift, first(entries - j, magnitude(load(scratch.y, j) - load(scratch.anchor, j)), 0))
    return np.float64(largest(drift))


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
def _scalings(scratch: Scratch, entries: int, kappa: float) -> tuple[float, float]:
    """Set `v` and `wants` from y. Return Σt with y measured from its least, and that least."""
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
    wanted = np.float64(total(sums))
    for j in range(0, entries, LANES):
        store(scratch.wants, j, load(scratch.wants, j) * (1 / wanted))
    return wanted, np.float64(bottom)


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
        ratio = if_positive(load(a, i), exp(load(ratios, i)), 0)
        delta = ratio * load(a, i)
        store(ratios, i, ratio)
        store(scratch.delta, i, delta)
        sums += delta
    return np.float64(total(sums))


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
        store(scratch.shortfall, j, shortfall)
        divergence += (wants - receives) * shortfall
        slope += (receives - wants) * load(scratch.step, j)
    return np.float64(total(divergence)), np.float64(total(slope))
