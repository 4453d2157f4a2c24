"""Helpers of the recipes whose labels are points: a table's numbers, and a plain distance's scale."""

from dataclasses import replace

import numpy as np
import pandas as pd

from swiftdask.costs.base import Cost, sampled_moves
from swiftdask.costs.distances import PointCost
from swiftdask.costs.recipe import check_positive
from swiftdask.native.arrays import Floats
from swiftdask.tensor.labels import finite_numbers

_GAP = r"(?i)\s*(?:\\N|null|none|nan|#?n/?a|[-.?]|)\s*"


def without_gaps(rows: pd.DataFrame) -> pd.DataFrame:
    """Leave out the rows that have an empty cell, however their file spelt that."""
    text = rows.select_dtypes(exclude="number").astype(str)
    spelt_gaps = (cells.str.fullmatch(_GAP) for _, cells in text.items())
    gaps = np.any([rows.isna().any(axis=1), *spelt_gaps], axis=0)
    return rows[~gaps] if gaps.any() else rows


def numeric_rows(rows: pd.DataFrame, *, is_strict: bool) -> pd.DataFrame:
    """Return the rows without gaps as numbers. One that holds anything else is refused, or else left out."""
    rows = without_gaps(rows)
    if all(dtype in (np.float32, np.float64) for dtype in rows.dtypes) and np.isfinite(rows).all(axis=None):
        return rows.set_axis(range(rows.shape[1]), axis=1)  # A table of vectors may be too large to copy.
    if not is_strict:
        rows = rows[np.isfinite(rows.apply(pd.to_numeric, errors="coerce").to_numpy(float)).all(axis=1)]
    return pd.DataFrame(finite_numbers(rows), rows.index, copy=False)


def as_points(features: pd.DataFrame, total: int, missing: float = np.nan) -> Floats:
    """Return a new array with a row for each of `total` labels, whose positions index the `features`."""
    points = np.full((total, features.shape[1]), missing)
    points[features.index] = features.to_numpy()
    return points


def on_circle(angles: Floats) -> Floats:
    """Return the points at these angles on the unit circle."""
    return np.column_stack([np.cos(angles), np.sin(angles)])


def with_unplaced_far(cost: PointCost, size: int) -> PointCost:
    """Put each label without a position ten times as far from the others as any two of the model's are."""
    if not np.isnan(cost.points).any():
        return cost
    return replace(cost, far=10 * (replace(cost, points=cost.points[:size]).ceiling or 1))


def in_units(cost: PointCost, size: int, scale: float | None, unit: str = "") -> Cost:
    """Return the cost in units of `scale`, which by default is a typical distance to a near label."""
    if scale is None:
        scale = _typical_distance(cost, size)
    check_positive("scale", scale)
    lengths = {
        name: getattr(cost, name) / float(scale)
        for name in ("points", "far", "radius")
        if hasattr(cost, name)
    }
    return replace(cost, description=f"{cost.description}, at a cost of 1 for {scale:.4g}{unit}", **lengths)


def _typical_distance(cost: PointCost, size: int) -> float:
    """Return the median distance to the eighth nearest label. Labels in one place count once."""
    points = cost.points[:size]
    places = replace(cost, points=np.unique(points[~np.isnan(points[:, 0])], axis=0))
    if places.size < 2:
        return 1.0
    rank = int(np.clip((places.size - 1) // 2, 1, 8)) - 1
    return float(np.median(np.partition(sampled_moves(places), rank, axis=1)[:, rank]))
