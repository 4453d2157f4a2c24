"""What the solver of one fibre works on: its *entries*, or nonzeros, and the *cells* that they reach."""

from typing import NamedTuple

import numpy as np

from swiftdask.native.arrays import Array, Offsets
from swiftdask.native.jit import allocator
from swiftdask.native.simd import LANES, padded
from swiftdask.transport.column_kernels import GROUP


class Problem(NamedTuple):
    """What the fibres of a mode share.

    Attributes
    ----------
    table, stride, is_log, log_scale
        The columns of K / exp(log_scale), flat and `stride` apart, or their logarithms if `is_log`.
    span
        How far log v may move before products with it leave the range of the table's precision.
    q, kappa
        The relaxation's powers.
    tolerance
        The divergence between the shares received and wanted at which a fibre counts as solved.
    """

    table: Array
    stride: int
    is_log: bool
    log_scale: float
    span: float
    q: float
    kappa: float
    tolerance: float


class Scratch(NamedTuple):
    """Working arrays for one fibre, in the table's precision and padded to whole vectors."""

    # One value for each cell:
    delta: Array
    inverse: Array  # 1 / Kv
    levels: Array  # The logarithm of what `own_table` was divided by.
    # One value for each entry:
    b: Array
    y: Array
    v: Array
    anchor: Array  # The y that `own_table` has absorbed.
    receives: Array  # Its share of the plan.
    wants: Array  # Its share of t.
    shortfall: Array  # log(wants / receives)
    squares: Array  # Σ Δ P² / ΣΔ, where P is its share of each cell.
    gradient: Array  # At the start of the last step.
    step: Array
    radius: Array  # How far its y can be trusted to move in one step.
    gain: Array  # The step for a unit of gradient, were it to move alone.
    draft: Array
    # Where each entry's column starts in the problem's table, and in the fibre's own:
    starts: Offsets
    own_starts: Offsets
    own_table: Array


@allocator
def aligned_matrix(rows: int, columns: int, example: Array) -> Array:
    """Return zeros of the example's type that start on a cache line, as `aligned_zeros` does in Python."""
    room = np.zeros(rows * columns + LANES, example.dtype)
    skipped = -np.int64(room.ctypes.data) % 64 // room.itemsize
    return room[skipped : skipped + rows * columns].reshape(rows, columns)


@allocator
def new_scratch(problem: Problem, entries: int, cells: int) -> Scratch:
    """Allocate working arrays for fibres with up to so many entries and cells."""
    room = padded(entries + GROUP)
    c = aligned_matrix(3, padded(cells), problem.table)
    e = aligned_matrix(13, room, problem.table)
    own_table = aligned_matrix((entries + GROUP) * problem.is_log, problem.stride, problem.table).ravel()
    starts, own_starts = np.empty(room, np.int64), np.empty(room, np.int64)
    for j in range(room):
        own_starts[j] = j * problem.stride
    return Scratch(
        c[0], c[1], c[2],
        e[0], e[1], e[2], e[3], e[4], e[5], e[6], e[7], e[8], e[9], e[10], e[11], e[12],
        starts, own_starts, own_table,
    )  # fmt: skip
