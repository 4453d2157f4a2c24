"""What the solver of one fibre works on: its *entries*, or nonzeros, and the *cells* that they reach."""

from typing import NamedTuple

from swiftdask.native.arrays import Array, Offsets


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
